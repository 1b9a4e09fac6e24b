const MAX_TIMER_MS = 2 ** 31 - 1;

/** Time and chance. Whatever waits or jitters takes one, so that a simulation can supply its own. */
export interface Clock {
  /** Milliseconds that never run backwards. Only differences mean anything. */
  now(): number;
  /** The time of day, for what others read. It can jump. */
  date(): Date;
  /** From 0 up to 1. */
  random(): number;
  /** Calls back once, unless the function that it returns is called first. */
  after(ms: number, callback: () => void): () => void;
}

export const systemClock: Clock = {
  now: () => performance.now(),
  date: () => new Date(),
  random: () => Math.random(),
  after(ms, callback) {
    const timer = setTimeout(callback, Math.min(Math.max(ms, 0), MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
};

/** Waits, but returns early and quietly when `signal` aborts: for loops that test the signal themselves. */
export function pause(ms: number, signal: AbortSignal, clock = systemClock): Promise<void> {
  return new Trigger(clock).wait(signal, ms);
}

/** The wait after `failures` failures in a row: doubling, capped, and jittered down by up to a quarter. */
export function backoff(failures: number, firstMs: number, maxMs: number, clock = systemClock): number {
  return Math.min(firstMs * 2 ** Math.max(failures - 1, 0), maxMs) * (1 - clock.random() / 4);
}

/** A signal searches all its listeners for each one that comes or goes, so thousands of waits share one. */
const waits = new WeakMap<AbortSignal, Set<() => void>>();

function wakeAll(this: AbortSignal): void {
  for (const wake of waits.get(this) ?? []) wake();
}

/** Wakes a loop. Firings that come while the loop is busy count as one. */
export class Trigger {
  readonly #clock: Clock;
  #fired = false;
  #wake: (() => void) | undefined;

  constructor(clock = systemClock) {
    this.#clock = clock;
  }

  readonly fire = (): void => {
    this.#fired = true;
    this.#wake?.();
  };

  /** Returns at the next firing, after `timeoutMs`, or when `signal` aborts. */
  async wait(signal: AbortSignal, timeoutMs = Infinity): Promise<void> {
    if (!this.#fired && !signal.aborted) {
      const cancel = this.#clock.after(Math.min(Math.max(timeoutMs, 0), MAX_TIMER_MS), this.fire);
      const waiting = waits.get(signal) ?? new Set();
      waits.set(signal, waiting.add(this.fire));
      if (waiting.size === 1) signal.addEventListener("abort", wakeAll);
      await new Promise<void>((resolve) => (this.#wake = resolve));
      cancel();
      waiting.delete(this.fire);
      if (waiting.size === 0) signal.removeEventListener("abort", wakeAll);
    }
    this.#fired = false;
    this.#wake = undefined;
  }
}
