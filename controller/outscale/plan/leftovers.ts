// What cleanup may remove: all that carries the cluster's own ID, or with Services given, what none of them owns.
import { quote } from "../../../shared/text.ts";
import type { ClusterState } from "../../cloud/load-balancers.ts";
import type { Service } from "../../cluster/service.ts";
import type { LoadBalancer, Group } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { vmIdsOf } from "../node-vms.ts";
import * as tag from "../tags.ts";
import { PlanContext } from "./context.ts";
import { hasUidOf, isMadeGroup, isPublished } from "./ownership.ts";
import { closeNodePorts, removeGroup } from "./release.ts";
import type { ClusterIdentity, Snapshot } from "./snapshot.ts";

export interface Sweep {
  readonly writes: readonly Write[];
  readonly kept: readonly { readonly id: string; readonly reason: string }[];
}

/** Whether anything shows that these Services and Nodes are those of the cluster whose leftovers would go. */
export function isSameCluster(
  { services, nodes }: ClusterState,
  snapshot: Snapshot,
  identity: ClusterIdentity,
): boolean {
  const ids = identity.clusterIds.slice(0, 1);
  const loadBalancers = [...snapshot.loadBalancers.values()].filter((loadBalancer) =>
    tag.inCluster(loadBalancer, ids),
  );
  const ourVms = new Set([
    ...snapshot.vms.filter((vm) => tag.inCluster(vm, ids)).map(({ id }) => id),
    ...loadBalancers.flatMap(({ vmIds }) => vmIds),
  ]);
  // Names prove nothing: another cluster may well have the same ones.
  return (
    vmIdsOf(nodes).some((id) => ourVms.has(id)) ||
    services.some((service) =>
      loadBalancers.some(
        (loadBalancer) => hasUidOf(service, loadBalancer) || isPublished(service, loadBalancer),
      ),
    )
  );
}

/** `only` limits it to these load balancer names and security group IDs. */
export function planLeftovers(
  live: readonly Service[],
  snapshot: Snapshot,
  identity: ClusterIdentity,
  only?: ReadonlySet<string>,
): Sweep {
  const context = new PlanContext({ services: live, nodes: [] }, snapshot, identity);
  // Further IDs come from the subnet, and may be those of a neighbouring cluster.
  const [id] = identity.clusterIds;
  const kept: { id: string; reason: string }[] = [];
  const keep = (name: string, reason: string): false => {
    kept.push({ id: name, reason });
    return false;
  };
  const otherCluster = ({ tags }: LoadBalancer | Group) =>
    tag.clusterIdsOf(tags).find((other) => other !== id);

  const loadBalancers = [...snapshot.loadBalancers.values()].filter((loadBalancer) => {
    if (
      !tag.inCluster(loadBalancer, [id]) ||
      context.ownerOf(loadBalancer) ||
      only?.has(loadBalancer.name) === false
    )
      return false;
    const other = otherCluster(loadBalancer);
    return other === undefined || keep(loadBalancer.name, `It also has the tag of cluster ${quote(other)}.`);
  });
  const isLeaving = (loadBalancer: LoadBalancer) => loadBalancers.includes(loadBalancer);
  const attached = new Set(loadBalancers.flatMap(({ groupIds }) => groupIds));
  const owned = new Set(context.models.flatMap(({ groups }) => groups));

  const groups = [...snapshot.groups.values()].filter((group) => {
    if (owned.has(group) || only?.has(group.id) === false) return false;
    const tagged = tag.inCluster(group, [id]);
    if (!(tagged && (isMadeGroup(group, [id]) || tag.DELETE_TAG in group.tags))) {
      if (attached.has(group.id))
        return keep(group.id, "It was supplied to a load balancer, not made for it.");
      return (
        isMadeGroup(group, []) &&
        keep(
          group.id,
          `${group.name} has no cluster tag, so it may be another cluster's. Delete it if it is unused.`,
        )
      );
    }
    const other = otherCluster(group);
    if (other !== undefined) return keep(group.id, `It also has the tag of cluster ${quote(other)}.`);
    const user = context.userOf(group, isLeaving);
    return user === undefined || keep(group.id, `${user} still uses it.`);
  });

  for (const ip of snapshot.publicIps ?? []) {
    if (loadBalancers.some(({ publicIp }) => publicIp === ip.address))
      keep(ip.id, `The public IP ${ip.address} is yours; the controller creates none.`);
  }
  const writes = [
    ...closeNodePorts(loadBalancers, ({ groupIds }) => groupIds[0], groups, isLeaving, context),
    ...loadBalancers
      .filter(({ deleting }) => !deleting)
      .map(({ name }): Write => ({ call: "DeleteLoadBalancer", loadBalancer: name })),
    ...groups.flatMap((group) => removeGroup(group, context)),
  ];
  return { writes, kept };
}
