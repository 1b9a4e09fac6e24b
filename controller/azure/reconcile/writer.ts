// Carries out the plan's writes: one at a time for each resource, and different resources side by side.
import { createHash } from "node:crypto";
import type { Arm } from "../../../shared/azure/arm/arm.ts";
import { keyOf, nameOf } from "../../../shared/azure/resource-id.ts";
import type { Logger } from "../../../shared/log.ts";
import { pause } from "../../../shared/time.ts";
import { batchSize } from "../../metrics.ts";
import type { Write } from "../plan/types.ts";
import type { Kind } from "../model/resources.ts";
import { Batches } from "./batches.ts";
import { classify, describeFailure } from "./failures.ts";
import type { Cache } from "./cache.ts";

/** So that a flood of these leaves room in Azure's write budget for the load balancer itself. */
const MAX_AT_ONCE: Partial<Record<Kind, number>> = {
  "public IP": 100,
  "scale set instance": 50,
  "network interface": 50,
};
/** The same write succeeding this often in a row means that Azure does not keep it. */
const MAX_REPEATS = 3;

interface Context {
  readonly arm: Arm;
  readonly cache: Cache;
  readonly log: Logger;
  readonly signal: AbortSignal;
  readonly onChange: () => void;
}

export class Writer {
  readonly batches = new Batches();
  readonly #context: Context;
  /** When each running write was planned. */
  readonly #plannedAt = new WeakMap<Write, number>();
  readonly #last = new Map<string, { digest: string; repeats: number; at: number }>();

  constructor(context: Context) {
    this.#context = context;
  }

  plannedAt(write: Write): number {
    return this.#plannedAt.get(write) ?? 0;
  }

  /** The writes that can start now. */
  select(writes: readonly Write[]): Write[] {
    const { cache } = this.#context;
    const running = new Map(
      Map.groupBy(cache.writes, ({ kind }) => kind)
        .entries()
        .map(([kind, { length }]) => [kind, length]),
    );
    const taken = new Set<string>();
    // A load balancer and its pools share one writer, so whichever has waited longest goes first.
    const turn = ({ id, kind }: Write) =>
      this.#last.get(keyOf(id))?.at ?? (kind === "load balancer" ? -1 : 0);
    return writes
      .toSorted((a, b) => turn(a) - turn(b))
      .filter(({ kind, resource }) => {
        const count = running.get(kind) ?? 0;
        if (cache.writing(resource) || taken.has(keyOf(resource)) || count >= (MAX_AT_ONCE[kind] ?? Infinity))
          return false;
        running.set(kind, count + 1);
        return taken.add(keyOf(resource));
      });
  }

  /** Resolves to whether the write succeeded. It never rejects: a failure goes into the next plan. */
  async run(write: Write): Promise<boolean> {
    const { arm, cache, log, signal, onChange } = this.#context;
    const { kind, method, id, requesters } = write;
    const began = Date.now();
    this.#plannedAt.set(write, cache.tick());
    cache.begin(write);
    const services = requesters.filter((requester) => !requester.startsWith("@")).length;
    if (services > 0) batchSize.observe({ kind }, services);

    let succeeded = true;
    try {
      await arm.write(write, signal);
      log.info(
        { resource: id, services, ms: Date.now() - began },
        `${method === "DELETE" ? "Deleted" : "Wrote"} ${kind} ${nameOf(write.resource)}`,
      );
      this.#recordSuccess(write);
    } catch (error) {
      if (signal.aborted) return false;
      succeeded = false;
      const [failure, message] = [classify(error), describeFailure(write, error)];
      log[failure === "race" ? "debug" : "warn"]({ resource: id, services }, message);
      const wait = this.batches.failed(keyOf(id), requesters, failure, message, Date.now());
      onChange();
      // The wait comes before the read, so that the next attempt has the freshest etag.
      await pause(wait, signal);
    }
    cache.end(write, succeeded);
    // What holds a load balancer in place, or was detached with it, may be any machine.
    if (kind === "load balancer" && method === "DELETE") cache.refresh(({ list }) => list);
    onChange();
    return succeeded;
  }

  /** Forgets resources that have come right. */
  retain(outstanding: ReadonlyMap<string, ReadonlySet<string>>): void {
    const running = this.#context.cache.writes.map(
      ({ id, requesters }) => [keyOf(id), new Set(requesters)] as const,
    );
    const wanted = new Map([...running, ...outstanding]);
    this.batches.retain(wanted);
    for (const key of this.#last.keys()) if (!wanted.has(key)) this.#last.delete(key);
  }

  #recordSuccess({ id, kind, method, body, requesters }: Write): void {
    const key = keyOf(id);
    const text = JSON.stringify([method, body], (name, value: unknown) =>
      name === "etag" ? undefined : value,
    );
    const digest = createHash("sha256").update(text).digest("base64");
    const last = this.#last.get(key);
    const repeats = last?.digest === digest ? last.repeats + 1 : 1;
    this.#last.set(key, { digest, repeats, at: Date.now() });
    if (repeats < MAX_REPEATS) return this.batches.succeeded(key, requesters);
    const message = `Azure accepts the change to ${kind} ${nameOf(id)}, but does not keep it. Look for a policy or another program that undoes it.`;
    this.batches.failed(key, requesters, "rejection", message, Date.now());
  }
}
