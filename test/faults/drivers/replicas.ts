// Two replicas, and the leader is paused past its Lease in the middle of a write.
import assert from "node:assert/strict";
import { guardAddresses } from "./addresses.ts";
import { converge, type Subject } from "./subject.ts";

const flags = ["=true", "-lease-duration=7s", "-renew-deadline=6s", "-retry-period=500ms"].map(
  (rest) => `--leader-elect${rest}`,
);

/** The standby also undoes part of the old leader's plan, so a late write from that one would show. */
export async function pauseLeader(subject: Subject) {
  const { services } = subject;
  const addresses = guardAddresses(subject);
  try {
    const leader = subject.start({ flags });
    await services.serve("resident");
    const standby = subject.start({ flags });
    await standby.waitForLog("Standing by");

    let writes = 0;
    const stopCounting = subject.onWrite(
      async () => false,
      async () => void (writes++ === 0 && leader.signal("SIGSTOP")),
    );
    await Promise.all(["kept", "dropped"].map((name) => services.create(name)));
    await standby.waitForLog("Became the leader");
    await services.delete("dropped");
    await converge(subject);
    await subject.expectQuiet();

    const before = writes;
    leader.signal("SIGCONT");
    assert.equal((await leader.exited).code, 1);
    assert.equal(writes, before);
    stopCounting();
    await converge(subject);
    addresses.check();
  } finally {
    await subject.kill();
  }
}
