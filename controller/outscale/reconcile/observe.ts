// One reading of the cloud, and the plan that follows from it.
import { describeError } from "../../../shared/errors.ts";
import type { Node } from "../../cluster/node.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { isKind } from "../api/errors.ts";
import type { OutscaleContext } from "../context.ts";
import { vmIdsOf } from "../node-vms.ts";
import type { Observation } from "../plan/context.ts";
import { planCloud, type Plan } from "../plan/plan.ts";
import type { Extra, Snapshot } from "../plan/snapshot.ts";
import { CLUSTER_TAG } from "../tags.ts";
import type { Cache } from "./cache.ts";

export interface Reading extends Observation {
  readonly plan: Plan;
  /** As the cloud listed it, without the confirmed writes that it does not show yet. */
  readonly listed: Snapshot;
}

export interface Request {
  readonly nodes: readonly Node[];
  /** Stands in for a list that cannot be read. Without it, such a list fails the reading. */
  readonly fallback?: Partial<Snapshot>;
}

/** The lists that every plan needs. The number of calls does not depend on the number of Services. */
export async function observe(
  { reads, identity: findIdentity, policy, clock }: OutscaleContext,
  { nodes, fallback }: Request,
  { attributes, addresses, owners, refusedVms, refusedListeners }: Cache,
  signal: AbortSignal,
): Promise<Observation> {
  const identity = await findIdentity(signal);
  const unreadable: { loadBalancers?: string; machines?: string } = {};
  const readMachines = async () => {
    const unnamed = nodes.some(({ providerId }) => !providerId);
    const tagKeys = identity.clusterIds.map((id) => CLUSTER_TAG + id);
    const [subnets, { vms, refused }, tagged] = await Promise.all([
      reads.subnets(signal),
      reads.vmsById(vmIdsOf(nodes), signal),
      unnamed ? reads.vms(tagKeys, signal) : [],
    ]);
    return { subnets, vms: [...vms, ...tagged], badVmIds: refused };
  };
  // The first call goes alone: if the keys are bad, more calls would only count as more failed logins.
  const loadBalancers = await reads.loadBalancers(signal).then(
    (list) => new Map(list.map((item) => [item.name, item])),
    (error: unknown) => {
      if (!fallback?.loadBalancers || isKind(error, "denied", "throttled")) throw error;
      unreadable.loadBalancers = describeError(error);
      return fallback.loadBalancers;
    },
  );
  const [groups, machines] = await Promise.all([
    reads.groups(signal),
    readMachines().catch((error: unknown) => {
      if (!fallback) throw error;
      unreadable.machines = describeError(error);
      const { subnets = [], vms = [], badVmIds = new Map<string, string>() } = fallback;
      return { subnets, vms, badVmIds };
    }),
  ]);
  signal.throwIfAborted();
  const snapshot: Snapshot = {
    ...{ attributes, addresses, owners, refusedVms, refusedListeners },
    ...machines,
    loadBalancers,
    groups: new Map(groups.map((group) => [group.id, group])),
    unreadable,
    takenAt: clock.date().getTime(),
  };
  return { snapshot, identity, policy };
}

/**
 * `services` is asked once the lists are in, so that a Service which keeps changing still gets a current plan.
 * The `expected` extras are read before the first plan, which then need not be a draft.
 */
export async function readCloud(
  outscale: OutscaleContext,
  request: Request & {
    readonly services: () => ClusterState["services"];
    readonly expected?: readonly Extra[];
  },
  cache: Cache,
  signal: AbortSignal,
): Promise<Reading> {
  const { reads, log } = outscale;
  const observation = await observe(outscale, request, cache, signal);
  let listed = observation.snapshot;
  const isUnread = (extra: Extra) => !listed[extra] && !listed.unreadable[extra];
  for (let needed = request.expected ?? []; ;) {
    for (const extra of needed) {
      try {
        listed = { ...listed, [extra]: await reads[extra](signal) };
      } catch (error) {
        signal.throwIfAborted();
        log.warn(`Going on without a list that some Services need: ${describeError(error)}`);
        listed = { ...listed, unreadable: { ...listed.unreadable, [extra]: describeError(error) } };
      }
    }
    const seen = { ...observation, snapshot: cache.confirmed.overlay(listed) };
    const plan = planCloud({ services: request.services(), nodes: request.nodes }, seen);
    needed = [...plan.needs].filter(isUnread);
    if (needed.length === 0) return { ...seen, plan, listed };
  }
}
