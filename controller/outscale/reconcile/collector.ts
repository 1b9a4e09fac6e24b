// Deletes the security groups that are marked for deletion and that no Service waits for.
import { describeError } from "../../../shared/errors.ts";
import { backoff } from "../../../shared/time.ts";
import type { Write } from "../api/writes.ts";
import { describeWrite, inOneLine } from "../plan/describe.ts";
import { execute } from "./execute.ts";
import type { Reading } from "./observe.ts";
import type { Dependencies } from "./service-reconciler.ts";

export class Collector {
  /** When it wants another reading. */
  readAt = Infinity;
  /** Infinity while a collection is running. */
  #readAfter = 0;
  #failures = 0;
  readonly #dependencies: Dependencies;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
  }

  /** Returns the work, if there is any, for a reading that began at `from`. The work never throws. */
  consider(reading: Reading, from: number): (() => Promise<void>) | undefined {
    const { garbage } = reading.plan;
    const early = from < this.#readAfter;
    this.readAt = garbage.size > 0 && early ? this.#readAfter : Infinity;
    if (garbage.size === 0 || early) return undefined;
    this.#readAfter = Infinity;
    return async () => {
      let complete = true;
      for (const writes of garbage.values()) complete = (await this.#remove(writes, reading)) && complete;
      this.#failures = complete ? 0 : this.#failures + 1;
      const waitMs = complete ? 0 : backoff(this.#failures, 1000, this.#dependencies.host.resyncMs);
      this.readAt = this.#readAfter = performance.now() + waitMs;
    };
  }

  async #remove(writes: readonly Write[], { snapshot }: Reading): Promise<boolean> {
    const { outscale, cache, signal } = this.#dependencies;
    const onDone = (write: Write) =>
      outscale.log.info(`Done: ${inOneLine(describeWrite(write, writes, snapshot))}`);
    try {
      return await execute(outscale, cache, { writes, onDone }, signal);
    } catch (error) {
      if (!signal.aborted)
        outscale.log.warn(`Cannot delete an unused security group yet: ${describeError(error)}`);
      return false;
    }
  }
}
