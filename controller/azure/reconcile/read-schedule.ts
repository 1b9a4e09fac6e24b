// When one scope is due to be read. Times are by the clock, and ticks as in `CacheEntry`.
import { backoff, type Clock } from "../../../shared/time.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import type { ReadRequest } from "../plan/types.ts";

const RECHECK_MS = { first: 500, max: 60_000 };
/** For each page that the scope has. */
const GAP_MS = { min: 20, max: 1000 };
const PAGE = { items: 100, most: 5 };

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
  /** When a write of ours last ended. Writes pace themselves, so their results wait for no gap. */
  #writtenAt = 0;
  /** When reads began to follow closely on each other. The gap grows with that, so that a burst of Services shares them. */
  #busySince = -Infinity;
  #pages = 1;
  #recheckingSince: number | undefined;

  constructor(scope: ReadTarget, clock: Clock) {
    this.scope = scope;
    this.#clock = clock;
  }

  get dueAt(): number {
    if (this.#tried <= this.#since) {
      const gap = this.#tried < this.#writtenAt ? GAP_MS.min : this.#gap;
      return this.#endedAt + (this.setbacks > 0 ? GAP_MS.max : gap);
    }
    if (this.setbacks > 0 || this.#recheckingSince === undefined) return this.#retryAt;
    return (
      this.#endedAt +
      Math.min(Math.max((this.#endedAt - this.#recheckingSince) / 2, RECHECK_MS.first), RECHECK_MS.max)
    );
  }

  get #gap(): number {
    const busyMs = this.#endedAt - this.#busySince || 0;
    return Math.min(Math.max(busyMs / 2, GAP_MS.min), GAP_MS.max) * this.#pages;
  }

  need({ since, recheck }: ReadRequest): void {
    if (since > this.#since || !recheck) this.#recheckingSince = undefined;
    if (recheck) this.#recheckingSince ??= this.#clock.now();
    this.#since = Math.max(this.#since, since);
  }

  outdate(tick: number): void {
    this.#since = tick;
  }

  written(tick: number): void {
    this.#since = this.#writtenAt = tick;
    this.hurry();
  }

  /** Makes rechecks frequent again, when there is reason to think that something has changed. */
  hurry(): void {
    if (this.#recheckingSince !== undefined) this.#recheckingSince = this.#clock.now();
  }

  begin(tick: number): void {
    const now = this.#clock.now();
    if (now - this.#endedAt > this.#gap + 200) this.#busySince = now;
    this.#tried = tick;
    this.reading = true;
  }

  end(outcome: ReadOutcome, items?: number): void {
    if (items !== undefined) this.#pages = Math.min(Math.max(Math.ceil(items / PAGE.items), 1), PAGE.most);
    this.reading = false;
    this.#endedAt = this.#clock.now();
    this.setbacks = outcome === "fresh" ? 0 : this.setbacks + 1;
    const [first, max] = outcome === "failed" ? [1000, 60_000] : [250, 5000];
    this.#retryAt =
      outcome === "fresh" ? Infinity : this.#endedAt + backoff(this.setbacks, first, max, this.#clock);
  }
}
