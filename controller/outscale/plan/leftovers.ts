// What cleanup may remove: all that carries the cluster's own ID, or with Services given, what none of them owns.
import { quote } from "../../../shared/text.ts";
import type { ClusterState } from "../../cloud/load-balancers.ts";
import type { Service } from "../../cluster/service.ts";
import type { Balancer, Group } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { vmIdsOf } from "../node-vms.ts";
import * as tag from "../tags.ts";
import { Context } from "./context.ts";
import { hasUidOf, isMadeGroup, isPublished } from "./ownership.ts";
import { closeNodePorts, removeGroup } from "./release.ts";
import type { Home, Snapshot } from "./snapshot.ts";

export interface Sweep {
  readonly writes: readonly Write[];
  readonly kept: readonly { readonly id: string; readonly reason: string }[];
}

/** Whether anything shows that these Services and Nodes are those of the cluster whose leftovers would go. */
export function isSameCluster({ services, nodes }: ClusterState, snapshot: Snapshot, home: Home): boolean {
  const ids = home.clusterIds.slice(0, 1);
  const balancers = [...snapshot.balancers.values()].filter((balancer) => tag.inCluster(balancer, ids));
  const ourVms = new Set([
    ...snapshot.vms.filter((vm) => tag.inCluster(vm, ids)).map(({ id }) => id),
    ...balancers.flatMap(({ vmIds }) => vmIds),
  ]);
  // Names prove nothing: another cluster may well have the same ones.
  return (
    vmIdsOf(nodes).some((id) => ourVms.has(id)) ||
    services.some((service) =>
      balancers.some((balancer) => hasUidOf(service, balancer) || isPublished(service, balancer)),
    )
  );
}

/** `only` limits it to these load balancer names and security group IDs. */
export function planLeftovers(
  live: readonly Service[],
  snapshot: Snapshot,
  home: Home,
  only?: ReadonlySet<string>,
): Sweep {
  const context = new Context({ services: live, nodes: [] }, snapshot, home);
  // Further IDs come from the subnet, and may be those of a neighbouring cluster.
  const [id] = home.clusterIds;
  const kept: { id: string; reason: string }[] = [];
  const keep = (name: string, reason: string): false => {
    kept.push({ id: name, reason });
    return false;
  };
  const otherCluster = ({ tags }: Balancer | Group) => tag.clusterIdsOf(tags).find((other) => other !== id);

  const balancers = [...snapshot.balancers.values()].filter((balancer) => {
    if (!tag.inCluster(balancer, [id]) || context.ownerOf(balancer) || only?.has(balancer.name) === false)
      return false;
    const other = otherCluster(balancer);
    return other === undefined || keep(balancer.name, `It also has the tag of cluster ${quote(other)}.`);
  });
  const isLeaving = (balancer: Balancer) => balancers.includes(balancer);
  const attached = new Set(balancers.flatMap(({ groupIds }) => groupIds));
  const owned = new Set(context.holdings.flatMap(({ groups }) => groups));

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
    if (balancers.some(({ publicIp }) => publicIp === ip.address))
      keep(ip.id, `The public IP ${ip.address} is yours; the controller creates none.`);
  }
  const writes = [
    ...closeNodePorts(balancers, ({ groupIds }) => groupIds[0], groups, isLeaving, context),
    ...balancers
      .filter(({ deleting }) => !deleting)
      .map(({ name }): Write => ({ call: "DeleteLoadBalancer", balancer: name })),
    ...groups.flatMap((group) => removeGroup(group, context)),
  ];
  return { writes, kept };
}
