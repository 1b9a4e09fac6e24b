// Orphans are judged by a cluster's Services. With another cluster's, everything would look like one.
import { keyOf, parseProviderId, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { UsageError } from "../../../../shared/errors.ts";
import { quote } from "../../../../shared/text.ts";
import type { Node } from "../../../cluster/node.ts";
import type { ClusterState } from "../../../cluster/state.ts";
import { namePrefixFor } from "../../model/names.ts";
import type { Frontend } from "../../model/resources.ts";
import { isOurLoadBalancer, ourPrefixes, type ClusterIdentity } from "../../model/ownership.ts";
import type { ClusterResources } from "./cluster-resources.ts";
import { membersOf } from "./plan.ts";

const REMEDY = "Check that --kubeconfig and --cloud-config are for the same cluster.";

function isHere({ config }: ClusterIdentity, { providerId }: Node): boolean {
  return (
    same(parseProviderId(providerId, "")?.group, config.resourceGroup) &&
    same(providerId.split("/")[4], config.subscriptionId)
  );
}

/** What can be told before Azure is read. */
export function checkNodesAreHere(identity: ClusterIdentity, nodes: readonly Node[]): void {
  const placed = nodes.filter(({ providerId }) => providerId !== "");
  if (placed.length === 0 || placed.some((node) => isHere(identity, node))) return;
  throw new UsageError(
    `No Node of this cluster is in the config's resource group, ${identity.config.resourceGroup}, so its Services cannot show what is an orphan there. ${REMEDY}`,
  );
}

/** Throws unless a Service or a Node is shown to be the named cluster's. */
export function checkSameCluster(
  identity: ClusterIdentity,
  { services, nodes }: ClusterState,
  resources: ClusterResources,
): void {
  const loadBalancers = resources.loadBalancers.filter(({ name }) => isOurLoadBalancer(identity, name));
  const ips = new Map(resources.publicIps.map((ip) => [keyOf(ip.id), ip]));
  const ipOf = ({ properties }: Frontend) => ips.get(keyOf(properties.publicIPAddress?.id ?? ""));
  const namePrefixes = new Set(
    loadBalancers.flatMap((loadBalancer) => [...ourPrefixes(identity, loadBalancer, ipOf)]),
  );
  if (services.some(({ uid }) => namePrefixes.has(namePrefixFor(uid)))) return;

  // Clusters can share a resource group, so where there are addresses to compare, they must agree too.
  const members = new Set(membersOf(identity, loadBalancers, resources));
  const fits = ({ internalIps }: Node) =>
    members.size === 0 ||
    internalIps.length === 0 ||
    internalIps.some((ip) => members.has(canonicalAddress(ip)));
  if (nodes.some((node) => isHere(identity, node) && fits(node))) return;
  throw new UsageError(
    `No Node or Service shows that the kubeconfig leads to cluster ${quote(identity.clusterName)}, so orphans cannot be told. ${REMEDY} If the cluster is gone, leave out --orphans.`,
  );
}
