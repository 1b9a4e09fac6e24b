import { describeError } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";
import { backoff, Trigger, type Clock } from "../../shared/time.ts";
import { queueMetrics } from "./metrics.ts";

const WIDTH = 8;

/** Works on named Nodes a few at a time, never twice at once on one, and backs off from those that fail. */
export class NodeQueue {
  readonly #due = new Set<string>();
  readonly #active = new Set<string>();
  readonly #timers = new Map<string, () => void>();
  readonly #failures = new Map<string, number>();
  readonly #trigger: Trigger;
  readonly #clock: Clock;
  readonly #labels: { readonly name: string };
  #ended = false;

  /** `name` labels its metrics. */
  constructor(name: string, clock: Clock) {
    this.#labels = { name };
    this.#clock = clock;
    this.#trigger = new Trigger(clock);
  }

  add(name: string, delayMs = 0): void {
    if (this.#ended) return;
    this.#timers.get(name)?.();
    this.#timers.delete(name);
    if (delayMs > 0) {
      this.#timers.set(
        name,
        this.#clock.after(delayMs, () => this.add(name)),
      );
    } else {
      if (!this.#due.has(name)) queueMetrics.adds.inc(this.#labels);
      this.#due.add(name);
      this.#trigger.fire();
    }
  }

  /** `job` completes "Could not ..." in the log. */
  async run(
    job: string,
    work: (name: string) => Promise<void>,
    log: Logger,
    signal: AbortSignal,
  ): Promise<void> {
    const attempt = async (name: string): Promise<void> => {
      const began = this.#clock.now();
      try {
        await work(name);
        this.#failures.delete(name);
      } catch (error) {
        if (signal.aborted) return;
        const failures = (this.#failures.get(name) ?? 0) + 1;
        this.#failures.set(name, failures);
        queueMetrics.retries.inc(this.#labels);
        log.warn({ node: name, error: describeError(error) }, `Could not ${job}; will retry`);
        this.add(name, backoff(failures, 250, 30_000, this.#clock));
      } finally {
        queueMetrics.seconds.observe(this.#labels, (this.#clock.now() - began) / 1000);
        this.#active.delete(name);
        this.#trigger.fire();
      }
    };
    while (!signal.aborted) {
      for (const name of this.#due) {
        if (this.#active.size >= WIDTH) break;
        if (this.#active.has(name)) continue;
        this.#due.delete(name);
        this.#active.add(name);
        void attempt(name);
      }
      queueMetrics.depth.set(this.#labels, this.#due.size);
      await this.#trigger.wait(signal);
    }
    this.#ended = true;
    queueMetrics.depth.set(this.#labels, 0);
    for (const cancel of this.#timers.values()) cancel();
  }
}
