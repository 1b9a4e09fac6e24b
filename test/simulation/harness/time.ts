// The virtual clock. It jumps to the next timer whenever nothing else is left to run.
import { install } from "@sinonjs/fake-timers";
import { systemClock, type Clock } from "../../../shared/time.ts";
import type { Random } from "./random.ts";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;

const EPOCH = Date.UTC(2030, 0, 1);
const RealDate = Date;
/** Node runs all that a callback has made ready before the next one, so many can share a turn of its loop. */
const STEPS_PER_TURN = 200;
const FAKED = ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "Date", "performance"] as const;

export interface Time extends Clock {
  sleep(ms: number): Promise<void>;
  /** Keeps the clock still until real work, such as an import or a hash, has ended. */
  hold<T>(work: T | Promise<T>): Promise<T>;
}

/** Runs `main` to its end. The globals are virtual too meanwhile, so runs in one process cannot overlap. */
export async function inVirtualTime<T>(random: Random, main: (time: Time) => Promise<T>): Promise<T> {
  const timers = install({ now: EPOCH, toFake: [...FAKED] });
  const held = new Set<Promise<unknown>>();
  const time: Time = {
    now: () => timers.now - EPOCH,
    date: () => new RealDate(timers.now),
    random: random.fraction,
    after(ms, callback) {
      // As in Node. A shorter wait would let a loop spin with the clock standing.
      const timer = timers.setTimeout(callback, Math.min(Math.max(Math.ceil(ms), 1), 2 ** 31 - 1));
      return () => timers.clearTimeout(timer);
    },
    sleep: (ms) => new Promise((resolve) => time.after(ms, resolve)),
    hold(work) {
      const promise = Promise.resolve(work);
      const ended = promise.catch(() => undefined).then(() => held.delete(ended));
      held.add(ended);
      return promise;
    },
  };
  const real = { random: Math.random, after: systemClock.after };
  Math.random = random.fraction;
  systemClock.after = time.after;
  try {
    let running = true;
    const result = main(time).finally(() => (running = false));
    result.catch(() => undefined);
    const step = () => running && held.size === 0 && timers.next();
    while (running) {
      for (let count = 0; count < STEPS_PER_TURN; count++) setImmediate(step);
      await new Promise((resolve) => setImmediate(resolve));
      await Promise.all(held);
    }
    return await result;
  } finally {
    Math.random = real.random;
    systemClock.after = real.after;
    timers.uninstall();
  }
}

/** Like "12:03.250". */
export function stamp(ms: number): string {
  const seconds = ((ms % MINUTE) / SECOND).toFixed(3).padStart(6, "0");
  return `${String(Math.floor(ms / MINUTE)).padStart(2, "0")}:${seconds}`;
}

/** A clock that stands still while something is the matter. */
export class CalmClock {
  #time: Clock;
  #before = 0;
  #until = 0;

  constructor(time: Clock) {
    this.#time = time;
  }

  stopFor(ms: number) {
    this.#before = this.now();
    this.#until = Math.max(this.#until, this.#time.now() + ms);
  }

  /** All the calm time so far. */
  now(): number {
    return this.#before + Math.max(this.#time.now() - this.#until, 0);
  }

  /** How long it has been calm without a break, counting from `time` at the earliest. */
  since(time = 0): number {
    return this.#time.now() - Math.max(time, this.#until);
  }
}
