// The writes that remove a cluster's leftovers. Each stage leaves the evidence that the later ones need,
// so planning again after any of them finds the rest.
import { keyOf, nameOf, parentOf } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { namePrefixOf } from "../../model/names.ts";
import { bodyOf, interfacesIn, kindOf, laneOf, type PoolMember } from "../../model/pool-members.ts";
import { stateOf, type Frontend, type LoadBalancerResource } from "../../model/resources.ts";
import { poolsHeldBy } from "../../model/memberships.ts";
import { addressOfIp, isOurLoadBalancer, clusterPools, type ClusterIdentity } from "../../model/ownership.ts";
import { stripLoadBalancer } from "./load-balancer.ts";
import { isInstanceInterface, type ClusterResources } from "./cluster-resources.ts";
import { releaseIps } from "./public-ips.ts";
import { deletion, update, type Kept, type CleanupScope, type Step } from "./types.ts";
import { stripSecurityGroup, type Destinations } from "./security-group.ts";
import { stripRouteTable } from "./route-table.ts";

export interface CleanupPlan {
  /** The steps of one stage are independent of each other. */
  readonly stages: readonly (readonly Step[])[];
  readonly kept: readonly Kept[];
}

export function planCleanup(scope: CleanupScope, resources: ClusterResources): CleanupPlan {
  const ips = new Map(resources.publicIps.map((ip) => [keyOf(ip.id), ip]));
  const ipOf = ({ properties }: Frontend) => ips.get(keyOf(properties.publicIPAddress?.id ?? ""));
  const linksOn = (frontend: string) =>
    resources.links.filter(({ properties }) =>
      properties.loadBalancerFrontendIpConfigurations?.some(({ id }) => keyOf(id) === keyOf(frontend)),
    );
  const { ours = [], others = [] } = Object.groupBy(resources.loadBalancers, ({ name }) =>
    isOurLoadBalancer(scope, name) ? "ours" : "others",
  );
  const stripped = ours.map((loadBalancer) => stripLoadBalancer(scope, loadBalancer, { ipOf, linksOn }));
  const frontends = stripped.flatMap((item) => item.frontends);
  const pools = new Set(stripped.flatMap((item) => item.pools).map(keyOf));
  const links = [...new Set(frontends.flatMap(linksOn))];
  const released = releaseIps(scope, resources.publicIps, {
    frontends: new Set(frontends.map(keyOf)),
    services: new Set(stripped.flatMap(({ services }) => services)),
  });

  const nodeAddresses = new Set(scope.living ? [] : membersOf(scope, ours, resources));
  const nodePorts = new Set(stripped.flatMap((item) => item.nodePorts));
  const addresses: Destinations = new Map([
    ...(nodePorts.size > 0 && !scope.living ? [...nodeAddresses, ...(scope.nodeAddresses ?? [])] : []).map(
      (address) => [address, nodePorts] as const,
    ),
    ...stripped.flatMap(({ vacated }) => [...vacated]),
    ...released.addresses.map((address) => [address, "all"] as const),
  ]);
  const security = stripSecurityGroup(scope, resources.securityGroup, addresses, {
    forwarding: new Set([
      ...stripped.flatMap(({ forwarding }) => forwarding),
      ...(scope.living?.mentions ?? []),
    ]),
    publicAddresses: new Set(resources.publicIps.map(addressOfIp)),
  });
  // After a failed write, a load balancer goes on forwarding what it no longer shows.
  const repairs = ours
    .filter((item, at) => security.last.length > 0 && !stripped[at]?.step && stateOf(item) !== "succeeded")
    .map((item) => ({ ...update("load balancer", item, [], item), unlisted: true }));
  const routes = stripRouteTable(scope, resources.routeTable, nodeAddresses);
  const connections = links.flatMap(({ properties }) => properties.privateEndpointConnections ?? []);
  const { models, members } = leavePools(scope, resources, pools);

  return {
    stages: [
      [...security.steps, ...routes.steps, ...released.marks],
      connections.map(({ id }) =>
        deletion("private endpoint connection", { id, name: nameOf(id), properties: {} }),
      ),
      // The models go before their instances, so that no new instance joins a pool meanwhile.
      [...links.map((link) => deletion("Private Link service", link)), ...models],
      members,
      [...stripped.flatMap(({ step }) => step ?? []), ...repairs],
      [...security.last, ...released.deletions],
    ],
    kept: [
      ...stripped.flatMap(({ kept }) => kept),
      ...others.flatMap((loadBalancer) => lookAlike(scope, loadBalancer)),
      ...released.kept,
      ...security.kept,
      ...routes.kept,
    ],
  };
}

function lookAlike({ clusterName }: CleanupScope, loadBalancer: LoadBalancerResource): Kept[] {
  const hasServices = loadBalancer.properties.frontendIPConfigurations?.some(({ name }) =>
    namePrefixOf(name),
  );
  if (!hasServices || clusterPools(loadBalancer, clusterName).length === 0) return [];
  const reason = `It serves a cluster named ${clusterName}, but the config does not name it. If it is this cluster's, set loadBalancerName.`;
  return [{ id: loadBalancer.id, reason }];
}

/** The addresses of the nodes in the cluster's pools. */
export function membersOf(
  { clusterName }: ClusterIdentity,
  loadBalancers: readonly LoadBalancerResource[],
  { interfaces }: ClusterResources,
): string[] {
  const pools = loadBalancers
    .flatMap((loadBalancer) => clusterPools(loadBalancer, clusterName))
    .map(({ properties }) => properties);
  const nics = new Set(
    pools.flatMap((pool) => pool.backendIPConfigurations ?? []).map(({ id }) => keyOf(parentOf(id))),
  );
  return [
    ...pools
      .flatMap((pool) => pool.loadBalancerBackendAddresses ?? [])
      .flatMap(({ properties }) => properties.ipAddress ?? []),
    ...interfaces
      .filter(({ id }) => nics.has(keyOf(id)))
      .flatMap(({ properties }) => properties.ipConfigurations ?? [])
      .flatMap(({ properties }) => properties.privateIPAddress ?? []),
  ].map(canonicalAddress);
}

function leavePools({ config }: CleanupScope, resources: ClusterResources, pools: ReadonlySet<string>) {
  const scaleSets = new Map(resources.scaleSets.map((set) => [keyOf(set.id), set]));
  const leave = (poolMember: PoolMember): Step[] => {
    const body = bodyOf(poolMember, { join: [], leave: pools });
    if (!body) return [];
    const held = [...poolsHeldBy(interfacesIn(poolMember)).intersection(pools)];
    const details = held.map((id) => `- backend pool ${nameOf(parentOf(id))}/${nameOf(id)}`);
    const { change, write } = update(kindOf(poolMember.id), poolMember, details, body);
    return [
      {
        change,
        write: {
          ...write,
          lane: laneOf(config, poolMember.id, scaleSets.get(keyOf(parentOf(poolMember.id)))),
        },
      },
    ];
  };
  const writable = resources.interfaces.filter(({ id }) => !isInstanceInterface(id));
  return {
    models: resources.scaleSets.flatMap(leave),
    members: [...resources.instances, ...writable].flatMap(leave),
  };
}
