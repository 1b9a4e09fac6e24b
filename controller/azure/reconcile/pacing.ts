// Changes that come together are planned together. The dearer a plan and the longer they keep coming, the more share one.
import type { Clock } from "../../../shared/time.ts";

const CHEAP_MS = 40;

export class Pacing {
  readonly #clock: Clock;
  #endedAt = 0;
  #lastMs = 0;
  #spentMs = 0;
  #busySince: number;

  constructor(clock: Clock) {
    this.#clock = clock;
    this.#busySince = clock.now();
  }

  /** Runs a step, and notes what it costs. */
  time<T>(step: (now: number) => T): T {
    const began = this.#clock.now();
    const result = step(began);
    this.#endedAt = this.#clock.now();
    // One slow step, such as the first or a resync's, says nothing of the next.
    this.#spentMs = Math.min(this.#endedAt - began, this.#lastMs);
    this.#lastMs = this.#endedAt - began;
    return result;
  }

  /** The addresses that we wrote come back from the API server one by one, and can wait so long for a plan to share. */
  get echoMs(): number {
    return Math.min(Math.max(200 * this.#spentMs, 3000), 60_000);
  }

  /** How long a step that is called for now has to wait. */
  waitMs(): number {
    const [now, spent] = [this.#clock.now(), this.#spentMs];
    const idle = now - this.#endedAt;
    if (idle > Math.max(8 * spent, 50)) this.#busySince = now;
    const dear = spent - CHEAP_MS;
    const gap = Math.max(5, spent, Math.min((now - this.#busySince) / 8, 8 * spent), 3 * dear);
    // Writes that began together end a moment apart, and a dear plan is worth that moment.
    return Math.max(gap - idle, dear);
  }
}
