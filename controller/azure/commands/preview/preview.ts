// The reconciler's work without its writes: reads Azure, and plays the plan forward on a copy until nothing is left to do.
import type { ArmResource } from "../../../../shared/azure/arm/arm.ts";
import { keyOf, nameOf } from "../../../../shared/azure/resource-id.ts";
import { UsageError } from "../../../../shared/errors.ts";
import { RISKS, type Change, type Risk } from "../../../cloud/inspector.ts";
import type { ClusterState } from "../../../cluster/state.ts";
import type { AzureContext } from "../../context.ts";
import { plan, type WorkedPlan } from "../../plan/plan.ts";
import { NO_HISTORY, type CacheEntry, type Observed } from "../../plan/types.ts";
import { readError, Fetcher } from "../../reconcile/fetch.ts";
import type { Kind } from "../../model/resources.ts";
import { describeChange } from "../../model/changes.ts";
import { hideStandIns } from "../../model/wording.ts";
import { Simulation } from "./simulation.ts";
import { Interruptions, servicesOf, losingAddresses, widened } from "./risks.ts";

/** No change has nearly this many stages, so reaching it means that the plan does not settle. */
const MAX_STAGES = 40;

export interface ResourceChange {
  readonly kind: Kind;
  readonly id: string;
  readonly before: ArmResource | undefined;
  /** Addresses that Azure has yet to choose match `STAND_IN_ADDRESS`. */
  readonly after: ArmResource | undefined;
  readonly services: readonly string[];
  readonly risks: readonly Risk[];
}

export interface LoadBalancerPreview {
  /** Azure as it is, and the planner's view of that. */
  readonly actual: { readonly observed: Observed; readonly plan: WorkedPlan };
  /** The same once every write is done. */
  readonly wanted: { readonly observed: Observed; readonly plan: WorkedPlan };
  /** In the order of their first writes. */
  readonly changes: readonly ResourceChange[];
}

export async function previewLoadBalancers(
  azure: Omit<AzureContext, "log">,
  state: ClusterState,
  signal: AbortSignal,
): Promise<LoadBalancerPreview> {
  const cluster = {
    ...state,
    services: state.services.map((service) => ({ ...service, hasFinalizer: true })),
  };
  const read = new Map<string, CacheEntry>();
  const simulation = new Simulation(read);
  const filling = new Set<string>();
  const touched = new Map<string, { kind: Kind; id: string; services: Set<string> }>();
  const fetcher = new Fetcher(azure, signal);
  const date = azure.clock.date();
  let trails = NO_HISTORY.trails;
  const planOn = (observed: Observed) => {
    // What the controller leaves for its first resync is shown too.
    const history = {
      ...NO_HISTORY,
      removeOrphans: true,
      trails,
      isFilling: (pool: string) => filling.has(pool),
    };
    return plan({ ...azure, date, cluster, observed, history });
  };
  const planAfterReading = async (): Promise<WorkedPlan> => {
    for (;;) {
      const result = planOn(simulation.observed);
      const unread = result.needs.map(({ scope }) => scope).filter(({ id }) => !read.has(keyOf(id)));
      if (unread.length === 0) return result;
      const fetches = unread.map(async (scope) => {
        const entry = await fetcher.read(scope).then(
          (items): CacheEntry => ({ items, asOf: Infinity }),
          (error: unknown): CacheEntry => ({ items: undefined, asOf: 0, error: readError(error, Infinity) }),
        );
        read.set(keyOf(scope.id), entry);
      });
      await Promise.all(fetches);
      signal.throwIfAborted();
      simulation.learn(read);
    }
  };

  const first = await planAfterReading();
  // Without these, "no changes" would only mean that nothing could be seen.
  for (const { id } of Object.values(first.network.scopes)) {
    const error = read.get(keyOf(id))?.error;
    if (error) throw new UsageError(`Cannot read ${id}: ${error.message}`);
  }
  const interruptions = new Interruptions(first);
  let last = first;
  for (let stage = 0; last.writes.length > 0; stage++) {
    if (stage > MAX_STAGES + cluster.services.length)
      throw new Error(`The plan for ${last.writes[0]?.id ?? ""} does not settle`);
    const writes = oneForEachResource(last.writes);
    for (const write of writes) {
      simulation.apply(write);
      for (const pool of write.createsPools ?? []) filling.add(keyOf(pool));
      const kind = write.kind === "backend pool" ? "load balancer" : write.kind;
      const entry = touched.get(keyOf(write.resource)) ?? { kind, id: write.resource, services: new Set() };
      touched.set(keyOf(write.resource), entry);
      for (const key of servicesOf(write, last)) entry.services.add(key);
    }
    trails = last.trails;
    last = await planAfterReading();
    interruptions.after(writes, last);
  }
  const untouched = new Simulation(read);
  const [losing, wider] = touched.size > 0 ? [losingAddresses(first, last), widened(first, last)] : [];
  const changes = Array.from(touched, ([key, { kind, id, services }]): ResourceChange => {
    const has = {
      "address-loss": losing?.has(key),
      exposure:
        (kind === "security group" || kind === "load balancer") && wider?.isDisjointFrom(services) === false,
      interruption: interruptions.resources.has(key),
    };
    const risks = RISKS.filter((risk) => has[risk]);
    return {
      kind,
      id,
      before: untouched.find(id),
      after: simulation.find(id),
      services: [...services].sort(),
      risks,
    };
  });
  return {
    actual: { observed: read, plan: first },
    wanted: { observed: simulation.observed, plan: last },
    changes,
  };
}

export function toChange({ kind, id, before, after, services, risks }: ResourceChange): Change {
  return {
    action: !before ? "create" : !after ? "delete" : "update",
    kind,
    name: (before ?? after)?.name ?? nameOf(id),
    id,
    details: describeChange(kind, before, after).map(hideStandIns),
    services,
    risks,
  };
}

function oneForEachResource<T extends { resource: string }>(writes: readonly T[]): T[] {
  return [...new Map(writes.map((write) => [keyOf(write.resource), write])).values()];
}
