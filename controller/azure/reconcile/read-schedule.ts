// When one scope is due to be read. Times are by the clock, and ticks as in `CacheEntry`.
import { backoff, type Clock } from "../../../shared/time.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import type { ReadRequest } from "../plan/types.ts";

const RECHECK_MS = { first: 500, max: 60_000 };
const GAP_MS = { step: 20, max: 1000 };

export type ReadOutcome = "fresh" | "behind" | "failed";

export class ReadSchedule {
  readonly scope: ReadTarget;
  reading = false;
  /** Reads in a row that have failed, or have not shown one of our writes. */
  setbacks = 0;
  readonly #clock: Clock;
  /** A read that began after this tick is wanted. */
  #since = 0;
  /** When the last read began, whether or not it succeeded. */
  #tried = 0;
  #endedAt = -Infinity;
  #retryAt = Infinity;
  /** Reads in quick succession. Each lengthens the gap, so that a burst of writes shares them. */
  #streak = 0;
  #recheckingSince: number | undefined;

  constructor(scope: ReadTarget, clock: Clock) {
    this.scope = scope;
    this.#clock = clock;
  }

  get dueAt(): number {
    if (this.#tried <= this.#since) return this.#endedAt + (this.setbacks > 0 ? GAP_MS.max : this.#gap);
    if (this.setbacks > 0 || this.#recheckingSince === undefined) return this.#retryAt;
    return (
      this.#endedAt +
      Math.min(Math.max((this.#endedAt - this.#recheckingSince) / 2, RECHECK_MS.first), RECHECK_MS.max)
    );
  }

  get #gap(): number {
    return Math.min(this.#streak * GAP_MS.step, GAP_MS.max);
  }

  need({ since, recheck }: ReadRequest): void {
    if (since > this.#since || !recheck) this.#recheckingSince = undefined;
    if (recheck) this.#recheckingSince ??= this.#clock.now();
    this.#since = Math.max(this.#since, since);
  }

  outdate(tick: number): void {
    this.#since = tick;
  }

  /** Makes rechecks frequent again, when there is reason to think that something has changed. */
  hurry(): void {
    if (this.#recheckingSince !== undefined) this.#recheckingSince = this.#clock.now();
  }

  begin(tick: number): void {
    this.#tried = tick;
    this.#streak = this.#clock.now() - this.#endedAt < this.#gap + 200 ? this.#streak + 1 : 1;
    this.reading = true;
  }

  end(outcome: ReadOutcome): void {
    this.reading = false;
    this.#endedAt = this.#clock.now();
    this.setbacks = outcome === "fresh" ? 0 : this.setbacks + 1;
    const [first, max] = outcome === "failed" ? [1000, 60_000] : [250, 5000];
    this.#retryAt =
      outcome === "fresh" ? Infinity : this.#endedAt + backoff(this.setbacks, first, max, this.#clock);
  }
}
