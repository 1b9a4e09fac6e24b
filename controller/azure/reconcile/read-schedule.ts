// When one scope is due to be read. Times are by the clock, and ticks as in `CacheEntry`.
import { backoff, type Clock } from "../../../shared/time.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import type { ReadRequest } from "../plan/types.ts";

const RECHECK_MS = { first: 500, max: 60_000 };
const GAP_MS = { min: 20, shared: 120, perPage: 1000, max: 3000 };

export type ReadOutcome = "fresh" | "behind" | "failed";

export class ReadSchedule {
  readonly scope: ReadTarget;
  reading = false;
  /** Reads in a row that have failed, or have not shown one of our writes. */
  setbacks = 0;
  /** About how many requests it takes to read it whole. */
  pages = 1;
  readonly #clock: Clock;
  /** A whole read that began after this tick is wanted. */
  #since = 0;
  /** When the last whole read began, whether or not it succeeded. */
  #tried = 0;
  /** Whether a write of ours has ended since a read last began. */
  #written = false;
  /** The same for a resync. */
  #resynced = false;
  #endedAt = -Infinity;
  #retryAt = Infinity;
  /** When reads began to follow closely on each other. The gap grows with that, so that a burst of Services shares them. */
  #busySince = 0;
  #gap = 0;
  #recheckingSince: number | undefined;

  constructor(scope: ReadTarget, clock: Clock) {
    this.scope = scope;
    this.#clock = clock;
  }

  get dueAt(): number {
    const isOutdated = this.#tried <= this.#since;
    if (this.setbacks > 0)
      return isOutdated || this.#written ? this.#endedAt + GAP_MS.perPage : this.#retryAt;
    // Writes and resyncs pace themselves.
    if (this.#written || this.#resynced) return this.#endedAt + GAP_MS.min;
    if (isOutdated) return this.#endedAt + this.#gap;
    if (this.#recheckingSince === undefined) return Infinity;
    const waitMs = (this.#endedAt - this.#recheckingSince) / 2;
    return this.#endedAt + Math.min(Math.max(waitMs, RECHECK_MS.first), RECHECK_MS.max);
  }

  /** Whether nothing but the results of our own writes is wanted. */
  get isForWritesAlone(): boolean {
    return this.#written && this.#tried > this.#since && this.setbacks === 0;
  }

  need({ since, recheck }: ReadRequest): void {
    if (since > this.#since || !recheck) this.#recheckingSince = undefined;
    if (recheck) this.#recheckingSince ??= this.#clock.now();
    this.#since = Math.max(this.#since, since);
  }

  outdate(tick: number): void {
    this.#since = tick;
  }

  resync(tick: number): void {
    this.#since = tick;
    this.#resynced = true;
  }

  /** A write to something in the scope has ended. */
  written(): void {
    this.#written = true;
    this.hurry();
  }

  /** Makes rechecks frequent again, when there is reason to think that something has changed. */
  hurry(): void {
    if (this.#recheckingSince !== undefined) this.#recheckingSince = this.#clock.now();
  }

  /** `tick` is unset for a read of only a part. */
  begin(tick: number | undefined): void {
    const now = this.#clock.now();
    if (this.#resynced || now - this.#endedAt > this.#gap + 200) this.#busySince = now;
    const longest = Math.min(this.pages * GAP_MS.perPage, GAP_MS.max);
    this.#gap = Math.min(Math.max((now - this.#busySince) / 2, GAP_MS.shared), longest);
    this.#tried = tick ?? this.#tried;
    this.#written = this.#resynced = false;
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
