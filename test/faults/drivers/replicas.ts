// Two replicas, and the leader is lost in the middle of a write.
import assert from "node:assert/strict";
import { startProxy } from "../../support/harness/index.ts";
import { guardAddresses } from "./addresses.ts";
import { converge, type Subject } from "./subject.ts";

const flags = ["=true", "-lease-duration=7s", "-renew-deadline=6s", "-retry-period=500ms"].map(
  (rest) => `--leader-elect${rest}`,
);

export const LOSSES = {
  killed: (leader) => leader.signal("SIGKILL"),
  "paused past its lease": (leader) => leader.signal("SIGSTOP"),
  "cut off from the API server": (leader, proxy) => proxy.silence(),
};

/** The standby also undoes part of the old leader's plan, so a late write from that one would show. */
export async function loseLeader(subject: Subject, loss: keyof typeof LOSSES) {
  const { cluster, services } = subject;
  const addresses = guardAddresses(subject);
  const proxy = await startProxy(cluster.url);
  try {
    const { token } = await cluster.user("first-replica");
    const leader = subject.start({ flags, kubeconfig: cluster.writeKubeconfig({ token }, proxy.url) });
    await services.serve("resident");
    const standby = subject.start({ flags });
    await standby.waitForLog("Standing by");

    let writes = 0;
    const stopCounting = subject.onWrite(
      async () => false,
      async () => void (writes++ === 0 && LOSSES[loss](leader, proxy)),
    );
    await Promise.all(["kept", "dropped"].map((name) => services.create(name)));
    await standby.waitForLog("Became the leader");
    await services.delete("dropped");
    await converge(subject);
    await subject.expectQuiet();

    const before = writes;
    leader.signal("SIGCONT");
    assert.equal((await leader.exited).code, loss === "killed" ? null : 1);
    assert.equal(writes, before);
    stopCounting();
    await converge(subject);
    addresses.check();
  } finally {
    await subject.kill();
    await proxy.stop();
  }
}
