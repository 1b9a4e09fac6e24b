// The public IPs of a burst end close together. Ending them as one costs one list and one plan, and their Services
// then share one write of the load balancer, instead of all sitting through the first one's.
import type { Clock } from "../../../shared/time.ts";
import type { Write } from "../plan/types.ts";

const LONGEST_MS = 5000;
/** Of the time that a write took, how much it may wait on top. A deletion has only a plan to share. */
const PATIENCE = { PUT: 1, POST: 1, DELETE: 1 / 8 };

export class Gathering {
  readonly #clock: Clock;
  /** When each write of a public IP that is still running began. */
  readonly #running = new Map<Write, number>();
  /** The ends of the waits in this round, and what cancels its timer. */
  readonly #waiting: (() => void)[] = [];
  #cancel: (() => void) | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Settles as `operation` does, once the others of its burst have too or have had their time. A lone one never waits. */
  async join<T>(write: Write, operation: Promise<T>): Promise<T> {
    if (write.kind !== "public IP") return operation;
    const began = this.#clock.now();
    this.#running.set(write, began);
    try {
      return await operation;
    } finally {
      this.#running.delete(write);
      // One that began much earlier is stuck, and worth no wait.
      if (this.#running.values().some((at) => at > began - LONGEST_MS))
        await this.#wait((this.#clock.now() - began) * PATIENCE[write.method]);
      else this.#endRound();
    }
  }

  #wait(ms: number): Promise<void> {
    this.#cancel ??= this.#clock.after(Math.min(ms, LONGEST_MS), () => this.#endRound());
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  #endRound(): void {
    this.#cancel?.();
    this.#cancel = undefined;
    for (const resolve of this.#waiting.splice(0)) resolve();
  }
}
