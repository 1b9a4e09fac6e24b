// What cleanup may remove: all that is proven to be the cluster's, or with Services given, what none of them owns.
import { quote } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import type { Service } from "../../cluster/service.ts";
import type { ClusterState } from "../../cluster/state.ts";
import type { LoadBalancer, Group, Vm } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { exists, vmIdsOf } from "../node-vms.ts";
import * as tag from "../tags.ts";
import { PlanContext, type Observation } from "./context.ts";
import { hasUidOf, isMadeGroup, isPublished, type Evidence } from "./ownership.ts";
import { closeNodePorts, deletionOf, removeGroup } from "./release.ts";

export interface Kept {
  readonly id: string;
  readonly reason: string;
  /** It has the cluster's ID and no Service, but may be a twin's; or it is kept for its address. */
  readonly kind?: "unproven" | "retained";
}

export interface Sweep {
  readonly writes: readonly Write[];
  readonly kept: readonly Kept[];
}

/** The VMs that may be the cluster's: they have its ID, are its backends, or have no ID and admit its load balancers. */
export function liveMachines({ snapshot, identity }: Observation): string[] {
  const ids = identity.clusterIds.slice(0, 1);
  const loadBalancers = [...snapshot.loadBalancers.values()].filter((item) => tag.inCluster(item, ids));
  const backends = new Set(loadBalancers.flatMap(({ vmIds }) => vmIds));
  const sources = new Set(loadBalancers.flatMap(({ groupIds }) => groupIds));
  const admits = (id: string) => snapshot.groups.get(id)?.rules.some(({ source }) => sources.has(source));
  const isReached = ({ tags, groupIds }: Vm) => tag.clusterIdsOf(tags).length === 0 && groupIds.some(admits);
  return (snapshot.accountVms ?? [])
    .filter((vm) => exists(vm) && (tag.inCluster(vm, ids) || backends.has(vm.id) || isReached(vm)))
    .map(({ id }) => id);
}

/** Whether anything shows that these Services and Nodes are those of the cluster whose leftovers would go. */
export function isSameCluster({ services, nodes }: ClusterState, observation: Observation): boolean {
  const { snapshot, identity } = observation;
  const ids = identity.clusterIds.slice(0, 1);
  const loadBalancers = [...snapshot.loadBalancers.values()].filter((item) => tag.inCluster(item, ids));
  const machines = new Set([
    ...snapshot.vms.filter((vm) => tag.inCluster(vm, ids)).map(({ id }) => id),
    ...loadBalancers.flatMap(({ vmIds }) => vmIds),
  ]);
  const isServing = (item: LoadBalancer) =>
    services.some((service) => hasUidOf(service, item) || isPublished(service, item));
  // Names prove nothing: another cluster may well have the same ones.
  return vmIdsOf(nodes).some((id) => machines.has(id)) || loadBalancers.some(isServing);
}

export interface CleanupScope {
  /** Unset unless the cluster goes on running, and what these own must stay. */
  readonly services?: readonly Service[];
  /** Unset if the cluster is gone. */
  readonly nodes?: readonly Node[];
  /** Limits it to these load balancer names and group IDs, which were proven before their evidence was removed. */
  readonly only?: ReadonlySet<string>;
}

export function planLeftovers({ services, nodes, only }: CleanupScope, observation: Observation): Sweep {
  const { snapshot, identity } = observation;
  const context = new PlanContext({ services: services ?? [], nodes }, observation);
  const { ownership } = context;
  // Further IDs come from the subnet, and may be those of a neighbouring cluster.
  const [id] = identity.clusterIds;
  const kept: Kept[] = [];
  const keep = (name: string, reason: string, kind?: Kept["kind"]): false => {
    kept.push({ id: name, reason, ...(kind && { kind }) });
    return false;
  };
  const mayGo = (name: string, { tags }: LoadBalancer | Group, evidence: Evidence): boolean => {
    const other = tag.clusterIdsOf(tags).find((item) => item !== id);
    if (other !== undefined) return keep(name, `It also has the tag of cluster ${quote(other)}.`);
    if (only) return only.has(name);
    return (
      evidence.ours || keep(name, `It may be another cluster's, because ${evidence.reason}.`, "unproven")
    );
  };
  const isRetained = (until: number | undefined): until is number =>
    services !== undefined && until !== undefined && until > snapshot.takenAt;

  const loadBalancers = [...snapshot.loadBalancers.values()].filter((item) => {
    const { name, dnsName, publicIp } = item;
    if (!tag.inCluster(item, [id]) || context.ownerOf(item)) return false;
    if (!mayGo(name, item, ownership.ofLoadBalancer(item))) return false;
    const until = ownership.retainedUntil(item);
    if (!isRetained(until)) return true;
    const service = quote(ownership.markerOf(item)?.tags[tag.RETAINED.service] ?? "");
    const reason = `Its address (${dnsName}, ${publicIp}) is retained for Service ${service} until ${new Date(until).toISOString()}.`;
    return keep(name, reason, "retained");
  });
  const isLeaving = (loadBalancer: LoadBalancer) => loadBalancers.includes(loadBalancer);
  const attached = new Set(loadBalancers.flatMap(({ groupIds }) => groupIds));
  const owned = new Set(context.models.flatMap(({ groups }) => groups));

  const groups = [...snapshot.groups.values()].filter((group) => {
    if (owned.has(group) || isRetained(tag.retainedUntil(group))) return false;
    if (!(tag.inCluster(group, [id]) && (isMadeGroup(group, [id]) || tag.DELETE_TAG in group.tags))) {
      if (attached.has(group.id))
        return keep(group.id, "It was supplied to a load balancer, not made for it.");
      const reason = `${group.name} has no cluster tag, so it may be another cluster's. Delete it if it is unused.`;
      return isMadeGroup(group, []) && keep(group.id, reason, "unproven");
    }
    const user = context.userOf(group, isLeaving);
    if (user !== undefined) return keep(group.id, `${user} still uses it.`);
    // v0 leaves a group beside a load balancer that was given another.
    const namesake = loadBalancers.find(
      ({ name, netId }) => tag.GROUP_PREFIX + name === group.name && netId === group.netId,
    );
    return mayGo(group.id, group, namesake ? ownership.ofLoadBalancer(namesake) : ownership.ofGroup(group));
  });

  for (const ip of snapshot.publicIps ?? []) {
    if (loadBalancers.some(({ publicIp }) => publicIp === ip.address))
      keep(ip.id, `The public IP ${ip.address} is yours; the controller creates none.`);
  }
  const writes = [
    ...closeNodePorts(loadBalancers, undefined, groups, isLeaving, context),
    ...loadBalancers.filter(({ deleting }) => !deleting).map(deletionOf),
    ...groups.flatMap((group) => removeGroup(group, context)),
  ];
  return { writes, kept };
}
