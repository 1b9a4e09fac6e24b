// Changes that no node waits for: removing stale routes, and the table's own upkeep.
import { backoff, type Clock } from "../../shared/time.ts";

export type Chore = "removals" | "upkeep";

const SLOWEST_MS = 120_000;

/** A chore that fails, or that something undoes, backs off and stays out of the nodes' writes meanwhile. */
export class Chores {
  readonly #clock: Clock;
  readonly #setbacks = new Map<Chore, { readonly count: number; readonly retryAt: number }>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** When it may be tried again. */
  dueAt(chore: Chore): number {
    return this.#setbacks.get(chore)?.retryAt ?? 0;
  }

  /** Whether it has gone wrong, and so may be what spoils a write. */
  isSuspect(chore: Chore): boolean {
    return this.#setbacks.has(chore);
  }

  /** Returns how many setbacks there have been in a row. */
  setBack(chore: Chore): number {
    const count = (this.#setbacks.get(chore)?.count ?? 0) + 1;
    const waitMs = backoff(count, chore === "upkeep" ? 2000 : 500, SLOWEST_MS, this.#clock);
    this.#setbacks.set(chore, { count, retryAt: this.#clock.now() + waitMs });
    return count;
  }

  done(chore: Chore): void {
    this.#setbacks.delete(chore);
  }
}
