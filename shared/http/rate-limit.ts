import { pause, systemClock, type Clock } from "../time.ts";

/** A token bucket. A rate of zero or less means no limit. */
export class TokenBucket {
  readonly #perMs: number;
  readonly #burst: number;
  readonly #clock: Clock;
  #tokens: number;
  #filledAt: number;

  constructor(perSecond: number, burst: number, clock = systemClock) {
    this.#clock = clock;
    this.#filledAt = clock.now();
    this.#perMs = perSecond / 1000;
    this.#burst = this.#tokens = Math.max(burst, 1);
  }

  /** Takes a token only if one is there now. */
  tryTake(): boolean {
    this.#refill();
    if (this.#tokens < 1) return false;
    this.#tokens--;
    return true;
  }

  /** How long until `count` tokens are there, or the bucket is full, if none is taken meanwhile. */
  msUntil(count: number): number {
    if (this.#perMs <= 0) return 0;
    this.#refill();
    return Math.max(Math.min(count, this.#burst) - this.#tokens, 0) / this.#perMs;
  }

  /** Waits for a token. Callers are served in order, because each reserves its own at once. */
  async take(signal: AbortSignal): Promise<void> {
    if (this.#perMs <= 0) return;
    this.#refill();
    if (--this.#tokens >= 0) return;
    await pause(-this.#tokens / this.#perMs, signal, this.#clock);
    if (signal.aborted) this.#tokens++;
    signal.throwIfAborted();
  }

  #refill(): void {
    const now = this.#clock.now();
    this.#tokens = Math.min(this.#burst, this.#tokens + (now - this.#filledAt) * this.#perMs);
    this.#filledAt = now;
  }
}
