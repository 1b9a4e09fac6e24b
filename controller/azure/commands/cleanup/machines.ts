// What Azure's machines say about a cluster: whether it is gone, and which routes are its own.
import { parseProviderId } from "../../../../shared/azure/resource-id.ts";
import { parseCidr } from "../../../../shared/cidr.ts";
import type { Hints } from "../../../cloud/inspector.ts";
import type { Route } from "../../../cloud/routes.ts";
import { isInside, signature, orUnknown } from "../../../cloud/route-proof.ts";
import type { AzureContext } from "../../context.ts";
import { BatchReader } from "../../instances/batch-reader.ts";
import { findClusterMachines } from "../../instances/cluster-machines.ts";
import { destinationFinder } from "../../instances/destinations.ts";
import { namePrefixOf } from "../../model/names.ts";
import { toRoute } from "../../routes.ts";
import { isOurLoadBalancer, clusterPools } from "../../model/ownership.ts";
import type { ClusterResources } from "./cluster-resources.ts";

export async function readMachines(
  azure: AzureContext,
  { loadBalancers, routeTable }: ClusterResources,
  { podRanges, nodes = [] }: Hints,
  signal: AbortSignal,
) {
  const reader = new BatchReader(azure.arm, signal, azure.clock);
  const ours = loadBalancers
    .filter(({ name }) => isOurLoadBalancer(azure, name))
    .flatMap((item) => clusterPools(item, azure.clusterName));
  // An installer's load balancer for the API server holds this cluster's control plane, so only Services' pools count.
  const others = loadBalancers
    .filter(({ properties }) => properties.frontendIPConfigurations?.some(({ name }) => namePrefixOf(name)))
    .flatMap(({ properties }) => properties.backendAddressPools ?? [])
    .filter((pool) => !ours.includes(pool));
  const machines = await findClusterMachines(azure, reader, { ours, others });

  const named = nodes.flatMap(
    ({ providerId }) => parseProviderId(providerId, azure.config.subscriptionId) ?? [],
  );
  const find = destinationFinder(azure, reader, [...(machines?.members ?? []), ...named]);
  const routes = (routeTable?.properties.routes ?? []).map(toRoute);
  const inRange = routes.filter(({ prefix }) => isInside(parseCidr(prefix), podRanges));
  const destinations = new Map(
    await Promise.all(
      inRange.map(async (route) => [signature(route), await orUnknown(find(route))] as const),
    ),
  );
  return {
    liveMachines: machines && [...machines.members, ...machines.possible].map(({ id }) => id),
    destinationOf: (route: Route) => destinations.get(signature(route)),
  };
}
