import type { Clock } from "./time.ts";

/** Runs `work` with a signal that aborts after `ms` on `clock`, or with `stop`. */
export async function withTimeout<T>(
  ms: number,
  clock: Clock,
  work: (signal: AbortSignal) => Promise<T>,
  stop?: AbortSignal,
): Promise<T> {
  const timer = new AbortController();
  const cancel = clock.after(ms, () =>
    timer.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError")),
  );
  try {
    return await work(stop ? AbortSignal.any([stop, timer.signal]) : timer.signal);
  } finally {
    cancel();
  }
}
