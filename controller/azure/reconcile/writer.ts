// Carries out the plan's writes: one at a time for each resource, and different resources side by side.
import { hash } from "node:crypto";
import { keyOf, nameOf, same } from "../../../shared/azure/resource-id.ts";
import { summarise } from "../../../shared/text.ts";
import { ArmError, type ArmResource } from "../../../shared/azure/arm/arm.ts";
import { pause } from "../../../shared/time.ts";
import { batchSize } from "../../metrics.ts";
import type { Kind, LoadBalancerResource } from "../model/resources.ts";
import { REPAIR, UPKEEP, type Write } from "../plan/types.ts";
import { tagChanges } from "../model/tags.ts";
import { describeChange } from "../model/changes.ts";
import { Batches } from "./batches.ts";
import { THROTTLE_POLL_MS, type CacheContext, type Cache } from "./cache.ts";
import { Gathering } from "./gathering.ts";
import { Rounds } from "./rounds.ts";
import { isDeletion } from "./stale-reads.ts";
import { mayHaveEffect, failureOf } from "./failures.ts";

/** So that a flood of these leaves room in Azure's write budget for the load balancer itself. */
const MAX_AT_ONCE: Partial<Record<Kind, number>> = {
  "scale set instance": 50,
  "network interface": 50,
};
/** The same change succeeding this often in a row means that Azure does not keep it. */
const MAX_REPEATS = 3;
const LOGGED_ITEMS = 20;

/** "lost" may have changed the resource, though Azure did not say that it succeeded. */
export type WriteOutcome = "succeeded" | "refused" | "lost";

/** The last write to a resource that still has changes due. */
interface LastWrite {
  readonly at: number;
  readonly upkeepUntil: number;
  readonly changes: Map<string, { readonly digest: string; readonly repeats: number }>;
}

export class Writer {
  readonly batches: Batches;
  readonly #context: CacheContext;
  readonly #cache: Cache;
  readonly #longestWaitMs: number;
  readonly #gathering: Gathering;
  readonly #rounds: Rounds;
  /** When each running write was planned. */
  readonly #plannedAt = new WeakMap<Write, number>();
  readonly #last = new Map<string, LastWrite>();

  constructor(context: CacheContext, cache: Cache, longestWaitMs: number) {
    this.#context = context;
    this.#cache = cache;
    this.#longestWaitMs = longestWaitMs;
    this.#gathering = new Gathering(context.clock);
    this.#rounds = new Rounds(context.arm, context.clock);
    this.batches = new Batches(context.clock, longestWaitMs);
  }

  plannedAt(write: Write): number {
    return this.#plannedAt.get(write) ?? 0;
  }

  get isRoundDue(): boolean {
    return this.#rounds.dueAt <= this.#context.clock.now();
  }

  isQueued(id: string): boolean {
    return this.#rounds.queued.has(id);
  }

  /**
   * The writes that can start now, and when to ask again. One that would only sit out a Retry-After is better planned
   * anew after it.
   */
  select(writes: readonly Write[]): { ready: Write[]; dueAt: number } {
    const running = new Map(
      Array.from(
        Map.groupBy(this.#cache.writes, ({ kind }) => kind),
        ([kind, { length }]) => [kind, length],
      ),
    );
    const runningIps = running.get("public IP") ?? 0;
    const taken = new Set<string>();
    // Closing goes first. A load balancer and its pools share one writer, so whichever has waited longest is next.
    const turn = ({ id, kind }: Write) =>
      kind === "security group" ? -2 : (this.#last.get(keyOf(id))?.at ?? (kind === "load balancer" ? -1 : 0));
    // Azure fails a load balancer's write while one of its public IPs is updating. Tags are not worth that.
    const ipsChange = runningIps > 0 || writes.some(({ kind }) => kind === "public IP");
    const canWait = ({ kind, requesters }: Write) =>
      ipsChange && kind === "load balancer" && requesters.every((requester) => requester === UPKEEP);
    const ready: Write[] = [];
    let pollAt = Infinity;
    for (const write of writes.toSorted((a, b) => turn(a) - turn(b))) {
      const { kind, resource, method, id, requesters } = write;
      const count = running.get(kind) ?? 0;
      if (
        canWait(write) ||
        this.#cache.writing(resource) ||
        taken.has(keyOf(resource)) ||
        count >= (MAX_AT_ONCE[kind] ?? Infinity)
      )
        continue;
      if (this.#context.arm.pausedUntil(method, id)) pollAt = this.#context.clock.now() + THROTTLE_POLL_MS;
      else if (this.batches.isForegone(keyOf(id), requesters, () => digestOf(write, this.#cache.find(write))))
        this.#context.onChange();
      else {
        running.set(kind, count + 1);
        taken.add(keyOf(resource));
        ready.push(write);
      }
    }
    const admitted = this.#rounds.admit(ready, runningIps);
    return { ready: admitted, dueAt: Math.min(pollAt, this.#rounds.dueAt, this.batches.nextRetryAt) };
  }

  /** It never rejects: a failure goes into the next plan. `services` has the keys of those that it is for. */
  async run(write: Write, services: readonly string[]): Promise<WriteOutcome> {
    const { arm, log, clock, signal, onChange } = this.#context;
    const { kind, method, id, requesters } = write;
    const began = clock.now();
    const before = this.#cache.find(write);
    this.#plannedAt.set(write, this.#cache.tick());
    const { shown, accepted } = this.#cache.begin(write);
    if (services.length > 0) batchSize.observe({ kind }, services.length);
    const audit = () => ({
      resource: id,
      services: services.length,
      for: summarise(services, LOGGED_ITEMS),
      changes: summarise(describeWrite(write, before), LOGGED_ITEMS),
      ms: Math.round(clock.now() - began),
    });

    let outcome: WriteOutcome = "succeeded";
    let newVersion = isDeletion(write);
    try {
      const onAccepted = ({ etag }: ArmResource) => {
        newVersion = etag !== undefined && etag !== write.etag;
        accepted();
      };
      const operation = arm.write({ ...write, onAccepted, endWait: shown }, signal);
      const { requestIds } = await this.#gathering.join(write, operation);
      log.info(
        { ...audit(), ...requestIds },
        `${method === "DELETE" ? "Deleted" : "Wrote"} ${kind} ${nameOf(write.resource)}`,
      );
      this.#recordSuccess(write, before);
    } catch (error) {
      if (signal.aborted) return "lost";
      outcome = mayHaveEffect(error) ? "lost" : "refused";
      const failure = failureOf(write, error);
      const requestIds = error instanceof ArmError ? error.requestIds : {};
      log[failure.kind === "race" ? "debug" : "warn"]({ ...audit(), ...requestIds }, failure.message);
      const wait = this.batches.failed(keyOf(id), requesters, failure, digestOf(write, before));
      onChange();
      // The wait comes before the read, so that the next attempt has the freshest etag.
      await pause(wait, signal, clock);
      // One of its public IPs may have failed.
      if (kind === "load balancer" && failure.kind !== "race" && failure.kind !== "throttled")
        this.#cache.refresh((scope) => same(nameOf(scope.id), "publicIPAddresses"));
    }
    // What holds a load balancer in place, or was detached with it, may be any machine.
    if (kind === "load balancer" && method === "DELETE")
      this.#cache.refresh(({ list, listable = false }) => list || listable);
    this.#cache.end(write, { succeeded: outcome === "succeeded", newVersion });
    return outcome;
  }

  /** Forgets what has come right. */
  retain(outstanding: ReadonlyMap<string, ReadonlySet<string>>, undecided: (uid: string) => boolean): void {
    const wanted = new Map(outstanding);
    // Whether a repair is still needed shows only once the running write has ended.
    for (const { id, requesters } of this.#cache.writes)
      wanted.set(keyOf(id), new Set([...(wanted.get(keyOf(id)) ?? []), ...requesters, REPAIR]));
    // Tags are due only while a Service can be planned, and an edit of that must not begin their back-off anew.
    const now = this.#context.clock.now();
    for (const [key, { upkeepUntil }] of this.#last)
      if (now < upkeepUntil) wanted.set(key, new Set([...(wanted.get(key) ?? []), UPKEEP]));
    this.batches.retain(wanted, undecided);
    for (const [key, { changes }] of this.#last) {
      const wanting = wanted.get(key);
      if (!wanting) this.#last.delete(key);
      for (const requester of changes.keys()) if (!wanting?.has(requester)) changes.delete(requester);
    }
  }

  /** Each requester's change counts by itself, so that neither other changes nor a policy's stamps hide a repeat. */
  #recordSuccess(write: Write, before: ArmResource | undefined): void {
    const { id, kind, requesters } = write;
    const key = keyOf(id);
    const changes = new Map(this.#last.get(key)?.changes);
    const whole = write.changes ? "" : digestOf(write, before);
    for (const requester of requesters) {
      const digest = write.changes ? hash("sha256", write.changes.get(requester) ?? "") : whole;
      const last = changes.get(requester);
      changes.set(requester, { digest, repeats: last?.digest === digest ? last.repeats + 1 : 1 });
    }
    const upkeepUntil = requesters.includes(UPKEEP)
      ? this.#context.clock.now() + 2 * this.#longestWaitMs
      : this.#last.get(key)?.upkeepUntil;
    this.#last.set(key, { at: this.#cache.tick(), upkeepUntil: upkeepUntil ?? -Infinity, changes });
    const { undone = [], kept = [] } = Object.groupBy(requesters, (requester) =>
      (changes.get(requester)?.repeats ?? 0) < MAX_REPEATS ? "kept" : "undone",
    );
    this.batches.succeeded(key, kept, () => digestOf(write, before));
    if (undone.length === 0) return;
    const what = undone.includes(UPKEEP) && undone.length === 1 ? "the tags of" : "the change to";
    const message = `Azure accepts ${what} ${kind} ${nameOf(id)}, but does not keep it so. Look for a policy or another program that undoes it.`;
    this.batches.blame(key, undone, { kind: "rejection", message });
  }
}

/** The same for the same change, whatever Azure or a policy has stamped on the resource meanwhile. */
function digestOf({ method, body }: Write, before: ArmResource | undefined): string {
  const { tags, ...rest } = (body ?? {}) as Partial<ArmResource>;
  const text = JSON.stringify([method, tagChanges(before?.tags, tags), rest], (name, value: unknown) =>
    name === "etag" || name === "provisioningState" ? undefined : value,
  );
  return hash("sha256", text);
}

function describeWrite(
  { kind, id, resource, method, body }: Write,
  before: ArmResource | undefined,
): string[] {
  if (method !== "PUT")
    return isDeletion({ method, id, resource })
      ? describeChange(kind, before, undefined)
      : [`${method} ${nameOf(id)}`];
  if (kind !== "backend pool")
    return describeChange(kind, before, { ...before, ...(body as ArmResource), id });
  const loadBalancer: LoadBalancerResource | undefined = before;
  const pools = loadBalancer?.properties.backendAddressPools ?? [];
  const backendAddressPools = pools.map((pool) => (same(pool.name, nameOf(id)) ? body : pool));
  return describeChange("load balancer", before, {
    ...before,
    properties: { ...before?.properties, backendAddressPools },
  } as ArmResource);
}
