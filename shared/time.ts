import { setTimeout as timer } from "node:timers/promises";

const MAX_TIMER_MS = 2 ** 31 - 1;

/** Waits, but returns early and quietly when `signal` aborts: for loops that test the signal themselves. */
export async function pause(ms: number, signal: AbortSignal): Promise<void> {
  await timer(Math.min(Math.max(ms, 0), MAX_TIMER_MS), undefined, { signal }).catch(() => undefined);
}

/** The wait after `failures` failures in a row: doubling, capped, and jittered down by up to a quarter. */
export function backoff(failures: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** Math.max(failures - 1, 0), maxMs) * (1 - Math.random() / 4);
}

/** Wakes a loop. Rings that come while the loop is busy count as one. */
export class Trigger {
  #rung = false;
  #wake: (() => void) | undefined;

  readonly ring = (): void => {
    this.#rung = true;
    this.#wake?.();
  };

  /** Returns at the next ring, after `timeoutMs`, or when `signal` aborts. */
  async wait(signal: AbortSignal, timeoutMs = Infinity): Promise<void> {
    if (!this.#rung && !signal.aborted) {
      const timeout = setTimeout(this.ring, Math.min(Math.max(timeoutMs, 0), MAX_TIMER_MS));
      signal.addEventListener("abort", this.ring);
      await new Promise<void>((resolve) => (this.#wake = resolve));
      clearTimeout(timeout);
      signal.removeEventListener("abort", this.ring);
    }
    this.#rung = false;
    this.#wake = undefined;
  }
}
