// Deletes what no Service waits for: marked security groups, and load balancers whose retention is over.
import { describeError } from "../../../shared/errors.ts";
import { backoff } from "../../../shared/time.ts";
import { leaks } from "../../metrics.ts";
import type { Write } from "../api/writes.ts";
import { describeWrite, inOneLine } from "../plan/describe.ts";
import type { Plan } from "../plan/plan.ts";
import { execute } from "./execute.ts";
import type { Reading } from "./observe.ts";
import type { Dependencies } from "./service-reconciler.ts";

export class Collector {
  /** When it wants another reading. */
  readAt = Infinity;
  /** Infinity while a collection is running. */
  #readAfter = -Infinity;
  /** Collections in a row. */
  #rounds = 0;
  /** Of the latest reading. */
  #garbage: Plan["garbage"] = new Map();
  readonly #dependencies: Dependencies;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
  }

  /** Returns the work, if there is any, for a reading that began at `from`. The work never throws. */
  consider(reading: Reading, from: number): (() => Promise<void>) | undefined {
    const { host, outscale } = this.#dependencies;
    const garbage = (this.#garbage = reading.plan.garbage);
    leaks.set(garbage.size);
    const early = from < this.#readAfter;
    this.readAt = garbage.size > 0 && early ? this.#readAfter : Infinity;
    if (garbage.size === 0) this.#rounds = 0;
    if (garbage.size === 0 || early) return undefined;
    this.#readAfter = Infinity;
    return async () => {
      for (const [id, writes] of garbage) await this.#remove(id, writes, reading);
      this.readAt = this.#readAfter =
        outscale.clock.now() + backoff(++this.#rounds, 500, host.resyncMs, outscale.clock);
    };
  }

  async #remove(id: string, writes: readonly Write[], { snapshot }: Reading): Promise<void> {
    const { outscale, cache, signal } = this.#dependencies;
    const describe = (write: Write) => inOneLine(describeWrite(write, writes, snapshot));
    const onDone = (write: Write, requestId?: string) =>
      outscale.log.info({ requestId }, `Done: ${describe(write)}`);
    // A Service may have come for it since.
    const proceed = () => this.#garbage.has(id);
    for (const [write, error] of await execute(outscale, cache, { writes, proceed, onDone }, signal))
      if (!signal.aborted) outscale.log.warn(`Cannot ${describe(write)} yet: ${describeError(error)}`);
  }
}
