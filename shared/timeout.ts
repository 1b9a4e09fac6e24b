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
  // AbortSignal.any costs several times as much, and leaves a weak reference on `stop` for each call.
  const onStop = () => timer.abort(stop?.reason);
  if (stop?.aborted) onStop();
  stop?.addEventListener("abort", onStop);
  try {
    return await work(timer.signal);
  } finally {
    cancel();
    stop?.removeEventListener("abort", onStop);
  }
}
