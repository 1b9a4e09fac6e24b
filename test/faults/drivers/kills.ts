// The controller is killed at the worst moments: just before a cloud write, and before it hears the reply.
import assert from "node:assert/strict";
import { guardAddresses } from "./addresses.ts";
import type { Random } from "./seeds.ts";
import { converge, type Subject } from "./subject.ts";

const NAME = "victim";

export const PHASES = ["create", "change", "switch", "delete"] as const;
export const WHILE_DOWN = ["nothing", "change", "delete", "recreate"] as const;

export type Interruption = {
  phase: (typeof PHASES)[number];
  /** Which of the phase's writes, from 0. */
  write: number;
  side: "before" | "after";
  whileDown: (typeof WHILE_DOWN)[number];
  /** Whether the Service starts out internal. */
  internal: boolean;
};

function life(subject: Subject, internal: boolean) {
  const { services } = subject;
  const addresses = guardAddresses(subject);
  const steps = {
    create: () => services.create(NAME, subject.exposure(internal)),
    change: () => services.change(NAME, { ports: [80, 443], loadBalancerSourceRanges: ["198.51.100.0/24"] }),
    switch() {
      addresses.release(NAME);
      return services.change(NAME, subject.exposure(!internal));
    },
    delete: () => services.delete(NAME).then(() => services.waitFor("the deletion to start", leaving)),
  };
  const leaving = () => !services.get(NAME) || services.get(NAME).metadata.deletionTimestamp;
  return { steps, settle: () => converge(subject).then(addresses.check) };
}

/** One Service's whole life, in which every write is cut off once before it arrives and once after. */
export async function killAtEveryWrite(subject: Subject, { internal = false } = {}) {
  const { steps, settle } = life(subject, internal);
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
  for (const phase of PHASES) {
    const before = kills;
    await steps[phase]();
    await settle();
    assert.ok(kills >= before + 2, `The controller was not killed during ${phase}.`);
  }
  await restarting;
  undo();
  await subject.expectQuiet();
}

export function randomInterruption(random: Random): Interruption {
  return {
    phase: random.pick(PHASES),
    write: random.below(8),
    side: random.pick(["before", "after"]),
    whileDown: random.pick(WHILE_DOWN),
    internal: random.chance(0.3),
  };
}

/**
 * Kills once, acts while the controller is down, and lets its successor finish. Returns false, having
 * done none of that, if the phase has fewer writes.
 */
export async function interrupt(subject: Subject, { phase, write, side, whileDown, internal }: Interruption) {
  const { services } = subject;
  const { steps, settle } = life(subject, internal);
  subject.start();
  for (const earlier of PHASES.slice(0, PHASES.indexOf(phase))) await steps[earlier]().then(settle);

  let seen = 0;
  let killed: Promise<unknown> | undefined;
  const at = (here: string) => async () => {
    if (here !== side || killed || seen++ !== write) return false;
    await (killed = subject.kill());
    return true;
  };
  const undo = subject.onWrite(at("before"), at("after"));
  await steps[phase]();
  const done = async () => (await subject.differences()).length === 0 && seen > 0;
  await services.waitFor(`write ${write} of ${phase}`, async () => Boolean(killed) || done());
  undo();

  if (killed) {
    await killed;
    if (whileDown === "change") await services.change(NAME, { ports: [8080] });
    if (whileDown === "delete" || whileDown === "recreate") await steps.delete();
    subject.start();
    if (whileDown === "recreate") await services.gone(NAME).then(steps.create);
  }
  await settle();
  await subject.expectQuiet();
  await steps.delete().then(settle);
  await subject.kill();
  return Boolean(killed);
}
