// Whether the controller was started with the ID and the account that its Services' load balancers have.
import { quote } from "../../../shared/text.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { vmIdsOf } from "../node-vms.ts";
import { clusterIdsOf, inCluster, UID_TAG } from "../tags.ts";
import { hasUidOf, isPublished } from "./ownership.ts";
import { index, type ClusterIdentity, type Snapshot } from "./snapshot.ts";

export interface Mismatch {
  readonly message: string;
  /** The IDs that the Services' load balancers have instead. */
  readonly formerIds: readonly string[];
}

export function findMismatch(
  { services, nodes }: ClusterState,
  snapshot: Snapshot,
  { clusterIds, region }: ClusterIdentity,
): Mismatch | undefined {
  const loadBalancers = [...snapshot.loadBalancers.values()];
  const nodeVms = new Set(vmIdsOf(nodes).filter((id) => !snapshot.badVmIds.has(id)));
  const candidates = index(loadBalancers, ({ name, dnsName, publicIp, privateIp, tags }) => [
    name.slice(0, 8),
    dnsName,
    publicIp,
    privateIp,
    tags[UID_TAG],
  ]);
  const found = services.map((service) => {
    const addresses = service.ingress.map(({ hostname, ip }) => hostname ?? ip);
    return { service, all: [service.uid, service.uid.slice(0, 8), ...addresses].flatMap(candidates) };
  });
  const misplaced = found.flatMap(({ service, all }) => {
    // A status alone may have been copied from another cluster.
    const own = all.filter(
      (item) =>
        hasUidOf(service, item) || (isPublished(service, item) && item.vmIds.some((id) => nodeVms.has(id))),
    );
    if (own.some((item) => inCluster(item, clusterIds))) return [];
    return own.flatMap(({ name, tags }) => clusterIdsOf(tags).map((id) => ({ service, name, id })));
  });
  const stop = "Nothing is written until then.";
  if (misplaced[0]) {
    const { service, name, id } = misplaced[0];
    const remedy = id ? `Set OSC_CLUSTER_ID=${id}` : "Unset OSC_CLUSTER_ID and pass --allow-untagged-cloud";
    return {
      message: `The cluster ID is ${quote(clusterIds[0])}, but load balancer ${name} of Service ${service.key} has the ID ${quote(id)}. ${remedy}, or pass --allow-identity-change to serve both IDs. ${stop}`,
      formerIds: [...new Set(misplaced.map((item) => item.id))],
    };
  }
  const served = services.find(({ ingress }) => ingress.length > 0);
  const isElsewhere = nodeVms.size > 0 && snapshot.vms.length === 0 && !snapshot.unreadable.machines;
  if (!served || !isElsewhere || found.some(({ all }) => all.length > 0)) return undefined;
  return {
    message: `Neither the Nodes' VMs nor the load balancer of Service ${served.key} is in this account and in ${region}. Correct the access key and OSC_REGION, or pass --allow-identity-change to make new load balancers here. ${stop}`,
    formerIds: [],
  };
}
