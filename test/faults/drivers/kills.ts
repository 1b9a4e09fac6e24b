// The controller is killed at the worst moments: just before a cloud write, and before it hears the reply.
import assert from "node:assert/strict";
import { guardAddresses } from "./addresses.ts";
import { converge, hasConverged, type Subject } from "./subject.ts";

const NAME = "victim";
/** For one step. Several times what any needs, so that only a controller that gets nowhere reaches it. */
const MOST_KILLS = 80;

function life(subject: Subject) {
  const { services } = subject;
  const addresses = guardAddresses(subject);
  const steps = {
    create: () => services.create(NAME, subject.exposure(false)),
    change: () => services.change(NAME, { ports: [80, 443], loadBalancerSourceRanges: ["198.51.100.0/24"] }),
    switch() {
      addresses.release(NAME);
      return services.change(NAME, subject.exposure(true));
    },
    delete: () => services.delete(NAME).then(() => services.waitFor("the deletion to start", leaving)),
  };
  const leaving = () => !services.get(NAME) || services.get(NAME).metadata.deletionTimestamp;
  return { steps, settle: () => converge(subject).then(addresses.check) };
}

/** One Service's whole life, in which every write is cut off once before it arrives and once after. */
export async function killAtEveryWrite(subject: Subject) {
  const { steps, settle } = life(subject);
  const dropped = new Set<string>();
  let kills = 0;
  let restarting: Promise<unknown> | undefined;
  const restart = () =>
    (restarting ??= subject.kill().then(() => {
      kills++;
      subject.start();
      restarting = undefined;
    }));

  const undo = subject.onWrite(
    async (label) => {
      if (dropped.has(label) && !restarting) return false;
      if (!restarting) dropped.add(label);
      await restart();
      return true;
    },
    async (label) => {
      dropped.delete(label);
      await restart();
    },
  );
  subject.start();
  for (const [phase, step] of Object.entries(steps)) {
    const before = kills;
    await step();
    // A start takes longer on a busy machine, so the time limit counts from the last one.
    for (let seen = -1; seen < kills;) {
      seen = kills;
      assert.ok(
        kills - before <= MOST_KILLS,
        `${MOST_KILLS} starts did not get the controller through ${phase}.`,
      );
      const progress = () => kills > seen || hasConverged(subject);
      await subject.services.waitFor("convergence or another write", progress, { intervalMs: 50 });
    }
    await settle();
    assert.ok(kills >= before + 2, `The controller was not killed during ${phase}.`);
  }
  await restarting;
  undo();
  await subject.expectQuiet();
}
