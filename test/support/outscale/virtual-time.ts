// A clock that moves only while a test waits, and then as fast as the code under test allows.
import { setImmediate as settle } from "node:timers/promises";
import { createClock } from "@sinonjs/fake-timers";

/** More timers than this in one wait is a loop that never rests. */
const MAX_STEPS = 3000;
const START = Date.UTC(2026, 0, 1);

export function virtualTime() {
  const timers = createClock(START);
  const waiters = new Set<{ probe; resolve; reject; deadline: number; steps: number }>();
  let seed = 1;

  async function run() {
    while (waiters.size > 0) {
      await settle();
      const before = waiters.size;
      for (const waiter of waiters) {
        try {
          const found = waiter.probe();
          if (found) waiter.resolve(found);
          else if (timers.now > waiter.deadline || timers.countTimers() === 0) throw new Error("Timed out");
          else if (++waiter.steps > MAX_STEPS) throw new Error("Too busy");
          else continue;
        } catch (error) {
          waiter.reject(error);
        }
        waiters.delete(waiter);
      }
      if (waiters.size === before) timers.next();
    }
  }

  const clock = {
    now: () => timers.now - START,
    date: () => new Date(timers.now),
    random: () => (seed = (seed * 48271) % 2147483647) / 2147483647,
    after(ms, callback) {
      const timer = timers.setTimeout(callback, ms);
      return () => timers.clearTimeout(timer);
    },

    /** Lets time pass until `probe` returns something, and returns that. */
    until(probe, withinMs = 300_000) {
      return new Promise((resolve, reject) => {
        waiters.add({ probe, resolve, reject, deadline: timers.now + withinMs, steps: 0 });
        if (waiters.size === 1) void run();
      });
    },

    /** Lets time pass until `promise` is settled. */
    async finish(promise) {
      let done = false;
      const end = () => (done = true);
      promise.then(end, end);
      await clock.until(() => done, 3_600_000);
      return promise;
    },

    sleep: (ms) => new Promise((resolve) => clock.after(ms, resolve)),
    pass: (ms) => clock.finish(clock.sleep(ms)),
  };
  return clock;
}
