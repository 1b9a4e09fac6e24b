// What one plan leaves for the next.
import { keyOf } from "../../../shared/azure/resource-id.ts";
import type { Clock } from "../../../shared/time.ts";
import type { Plan, Write } from "../plan/types.ts";

export class PlanMemory {
  trails: Plan["trails"] = new Map();
  /** A load balancer that comes or goes moves no node by itself: it may be about to be undone. */
  spreadOver: ReadonlySet<string> | undefined;
  /** When a timer of the last plan runs out, by the clock. */
  dueAt = Infinity;
  readonly #clock: Clock;
  #timers = new Map<string, number>();
  readonly #filling = new Set<string>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  waitedMs(timer: string, now: number): number {
    return now - (this.#timers.get(timer) ?? now);
  }

  isFilling(pool: string): boolean {
    return this.#filling.has(pool);
  }

  /** `now` is when the plan was made, and `started` has those of its writes that have begun. */
  learn(plan: Plan, now: number, started: readonly Write[], quiet: boolean): void {
    this.trails = plan.trails;
    this.spreadOver = plan.spreadOver;
    if (quiet) this.#filling.clear();
    for (const pool of started.flatMap(({ createsPools = [] }) => createsPools))
      this.#filling.add(keyOf(pool));
    this.dueAt = plan.dueAt ? now + plan.dueAt.getTime() - this.#clock.date().getTime() : Infinity;
    const timers = new Map<string, number>();
    for (const [timer, ms] of plan.timers) {
      const since = this.#timers.get(timer) ?? now;
      timers.set(timer, since);
      if (now - since < ms) this.dueAt = Math.min(this.dueAt, since + ms + 1);
    }
    this.#timers = timers;
  }
}
