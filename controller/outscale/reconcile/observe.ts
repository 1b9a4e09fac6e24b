// One reading of the cloud, and the plan that follows from it.
import { describeError } from "../../../shared/errors.ts";
import type { ClusterState } from "../../cloud/load-balancers.ts";
import type { OutscaleContext } from "../context.ts";
import { vmIdsOf } from "../node-vms.ts";
import { planCloud, type Plan } from "../plan/plan.ts";
import type { Extra, ClusterIdentity, Lookups, Snapshot } from "../plan/snapshot.ts";
import { CLUSTER_TAG, DELETE_TAG, inCluster } from "../tags.ts";

export interface Reading {
  readonly cluster: ClusterState;
  readonly identity: ClusterIdentity;
  readonly snapshot: Snapshot;
  readonly plan: Plan;
}

/** The number of calls does not depend on the number of Services. `lookups` may go on changing. */
export async function readCloud(
  { reads, identity: findIdentity, log }: OutscaleContext,
  cluster: ClusterState,
  lookups: Lookups,
  signal: AbortSignal,
): Promise<Reading> {
  const identity = await findIdentity(signal);
  const readVms = async () => {
    const unnamed = cluster.nodes.some(({ providerId }) => !providerId);
    const tagKeys = identity.clusterIds.map((id) => CLUSTER_TAG + id);
    const lists = [
      reads.vmsById(vmIdsOf(cluster.nodes), signal),
      ...(unnamed ? [reads.vms(tagKeys, signal)] : []),
    ];
    return (await Promise.all(lists)).flat();
  };
  // The first call goes alone: if the keys are bad, more calls would only count as more failed logins.
  const loadBalancers = await reads.loadBalancers(signal);
  const [groups, subnets, backends] = await Promise.all([
    reads.groups(signal),
    reads.subnets(signal),
    cluster.services.length > 0 ? readVms() : undefined,
  ]);
  // With no Services, the VMs only show whether a marked group is still on a node.
  const marked = groups.some((group) => DELETE_TAG in group.tags && inCluster(group, identity.clusterIds));
  const vms = backends ?? (marked ? await readVms() : []);
  let snapshot: Snapshot = {
    attributes: lookups.attributes,
    addresses: lookups.addresses,
    refusedVms: lookups.refusedVms,
    refusedListeners: lookups.refusedListeners,
    loadBalancers: new Map(loadBalancers.map((loadBalancer) => [loadBalancer.name, loadBalancer])),
    groups: new Map(groups.map((group) => [group.id, group])),
    vms,
    subnets,
    unreadable: {},
  };

  const isUnread = (extra: Extra) => !snapshot[extra] && !snapshot.unreadable[extra];
  for (;;) {
    const plan = planCloud(cluster, snapshot, identity);
    const needed = new Set(plan.services.flatMap(({ needs = [] }) => needs.filter(isUnread)));
    if (needed.size === 0) return { cluster, identity, snapshot, plan };
    for (const extra of needed) {
      try {
        snapshot = { ...snapshot, [extra]: await reads[extra](signal) };
      } catch (error) {
        signal.throwIfAborted();
        log.warn(`Going on without a list that some Services need: ${describeError(error)}`);
        snapshot = { ...snapshot, unreadable: { ...snapshot.unreadable, [extra]: describeError(error) } };
      }
    }
  }
}
