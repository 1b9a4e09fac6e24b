// Two replicas, and the leader is paused past its Lease in the middle of a write.
import assert from "node:assert/strict";
import { guardAddresses } from "./addresses.ts";
import { converge, type Subject } from "./subject.ts";

const flags = ["=true", "-lease-duration=7s", "-renew-deadline=6s", "-retry-period=500ms"].map(
  (rest) => `--leader-elect${rest}`,
);

const LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";

/**
 * No process can take back a write that it has checked its lead for and is about to send. Writes begin in bursts,
 * so this lets the burst arrive first: two renewals show that the leader has had its turn since.
 */
async function pauseBetweenRequests({ cluster }: Subject, leader) {
  const renewals = new Set();
  await leader.waitFor(
    "two renewals",
    async () => renewals.add((await cluster.get(LEASE)).spec.renewTime).size > 2,
  );
  leader.signal("SIGSTOP");
}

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
    let pausing: Promise<void> | undefined;
    const stopCounting = subject.onWrite(
      async () => false,
      async () => {
        writes++;
        await (pausing ??= pauseBetweenRequests(subject, leader));
      },
    );
    await Promise.all(["kept", "dropped"].map((name) => services.create(name)));
    await standby.waitForLog("Became the leader");
    await services.remove("dropped");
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
