import { setTimeout as sleep } from "node:timers/promises";

export { sleep };

/** Polls until `probe` gives a truthy value, and returns it. A throw counts as "not yet". */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  { timeoutMs = 90_000, intervalMs = 100, signal = undefined as AbortSignal | undefined } = {},
): Promise<NonNullable<T>> {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    signal?.throwIfAborted();
    let failure = "";
    try {
      const value = await probe();
      if (value) return value;
    } catch (error) {
      failure = `: ${error.message}`;
    }
    if (performance.now() > deadline) throw new Error(`Waited ${timeoutMs / 1000} s for ${what}${failure}`);
    await sleep(intervalMs);
  }
}
