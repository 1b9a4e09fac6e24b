// More public IPs than Azure's write budget has room for go in large rounds, each once there is room for all of it.
// Trickled out, they would keep every other write queueing, and each few would cost a plan, a list and a write of
// the load balancer. The budget fills meanwhile, so the last one is no later.
import type { Arm } from "../../../shared/azure/arm/arm.ts";
import type { Clock } from "../../../shared/time.ts";
import type { Write } from "../plan/types.ts";

/** Somewhat less than the budget holds, so that none of it is lost while the next plan is made. */
const ROUND = 160;
/** Left over for the writes that follow a round. They then end together, and share a read and a plan. */
const SPARE = 15;
/** So few take their turn in the queue. */
const FEW = 20;
/** Other writes may never leave room. */
const LONGEST_MS = 60_000;

const alike = (writes: readonly Write[], by: (write: Write) => string): Write[][] => [
  ...Map.groupBy(writes, by).values(),
];

/** So that a round leads to a list of few resource groups, and to writes of few load balancers. The oldest stays first. */
const together = (writes: readonly Write[]): Write[] =>
  alike(writes, ({ outdates }) => outdates[0].id)
    .flatMap((group) => alike(group, ({ precedes, id }) => precedes ?? id))
    .flat();

export class Rounds {
  /** When a round that is being held back may go, by the clock. */
  dueAt = Infinity;
  /** The IDs of the public IPs that wait for a later round. */
  queued: ReadonlySet<string> = new Set();
  readonly #arm: Arm;
  readonly #clock: Clock;
  #heldSince: number | undefined;

  constructor(arm: Arm, clock: Clock) {
    this.#arm = arm;
    this.#clock = clock;
  }

  /** Of the writes that could start, those that do. `running` counts the public IPs that are being written. */
  admit(writes: readonly Write[], running: number): Write[] {
    const now = this.#clock.now();
    const since = this.#heldSince ?? now;
    const ips = writes.filter(({ kind }) => kind === "public IP");
    const going: Write[] = [];
    this.dueAt = Infinity;
    // Deletions have a budget of their own.
    for (const due of Map.groupBy(ips, ({ method }) => method).values()) {
      const { method, id } = due[0] as Write;
      const room = Math.min(due.length, ROUND + SPARE);
      const waitMs = due.length > FEW ? this.#arm.msUntilRoom(method, id, room) : 0;
      const at = Math.min(now + waitMs, since + LONGEST_MS);
      if (at > now) this.dueAt = Math.min(this.dueAt, at);
      else going.push(...together(due).slice(0, Math.max(ROUND - running - going.length, 0)));
    }
    this.#heldSince = this.dueAt < Infinity ? since : undefined;
    const admitted = new Set(going);
    this.queued = new Set(ips.filter((write) => !admitted.has(write)).map(({ id }) => id));
    return writes.filter((write) => write.kind !== "public IP" || admitted.has(write));
  }
}
