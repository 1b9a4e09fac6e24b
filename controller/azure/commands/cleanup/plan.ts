// The writes that remove a cluster's leftovers. Each stage leaves the evidence that the later ones need,
// so planning again after any of them finds the rest.
import { keyOf, nameOf, parentOf } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { baseOf } from "../../model/names.ts";
import { bodyOf, interfacesIn, kindOf, laneOf, type Carrier } from "../../model/pool-members.ts";
import { poolsHeldBy } from "../../plan/changes/memberships.ts";
import type { Frontend, LoadBalancer } from "../../model/resources.ts";
import { stripBalancer } from "./load-balancer.ts";
import { isInstanceInterface, type Estate } from "./cluster-resources.ts";
import { clusterPools, isOurName, type Identity } from "./ownership.ts";
import { releaseIps } from "./public-ips.ts";
import { stripRouteTable, stripSecurityGroup } from "./shared-tables.ts";
import { deletion, update, type Kept, type Remit, type Step } from "./types.ts";

export interface CleanupPlan {
  /** The steps of one stage are independent of each other. */
  readonly stages: readonly (readonly Step[])[];
  readonly kept: readonly Kept[];
}

export function planCleanup(remit: Remit, estate: Estate): CleanupPlan {
  const ips = new Map(estate.publicIps.map((ip) => [keyOf(ip.id), ip]));
  const ipOf = ({ properties }: Frontend) => ips.get(keyOf(properties.publicIPAddress?.id ?? ""));
  const linksOn = (frontend: string) =>
    estate.links.filter(({ properties }) =>
      properties.loadBalancerFrontendIpConfigurations?.some(({ id }) => keyOf(id) === keyOf(frontend)),
    );
  const { ours = [], others = [] } = Object.groupBy(estate.balancers, ({ name }) =>
    isOurName(remit, name) ? "ours" : "others",
  );
  const stripped = ours.map((balancer) => stripBalancer(remit, balancer, { ipOf, linksOn }));
  const frontends = stripped.flatMap((item) => item.frontends);
  const pools = new Set(stripped.flatMap((item) => item.pools).map(keyOf));
  const links = [...new Set(frontends.flatMap(linksOn))];
  const released = releaseIps(remit, estate.publicIps, new Set(frontends.map(keyOf)));

  const nodeAddresses = new Set(remit.living ? [] : membersOf(remit, ours, estate));
  const addresses = new Set([
    ...stripped.flatMap(({ vacated }) => vacated),
    ...released.addresses,
    ...nodeAddresses,
  ]);
  const security = stripSecurityGroup(remit, estate.securityGroup, addresses);
  const routes = stripRouteTable(remit, estate.routeTable, nodeAddresses);
  const connections = links.flatMap(({ properties }) => properties.privateEndpointConnections ?? []);
  const { models, members } = leavePools(remit, estate, pools);

  return {
    stages: [
      [...security.steps, ...routes.steps, ...released.marks],
      connections.map(({ id }) =>
        deletion("private endpoint connection", { id, name: nameOf(id), properties: {} }),
      ),
      // The models go before their instances, so that no new instance joins a pool meanwhile.
      [...links.map((link) => deletion("Private Link service", link)), ...models],
      members,
      stripped.flatMap(({ step }) => step ?? []),
      released.deletions,
    ],
    kept: [
      ...stripped.flatMap(({ kept }) => kept),
      ...others.flatMap((balancer) => lookAlike(remit, balancer)),
      ...released.kept,
      ...security.kept,
      ...routes.kept,
    ],
  };
}

function lookAlike({ clusterName }: Remit, balancer: LoadBalancer): Kept[] {
  const hasServices = balancer.properties.frontendIPConfigurations?.some(({ name }) => baseOf(name));
  if (!hasServices || clusterPools(balancer, clusterName).length === 0) return [];
  const reason = `It serves a cluster named ${clusterName}, but the config does not name it. If it is this cluster's, set loadBalancerName.`;
  return [{ id: balancer.id, reason }];
}

/** The addresses of the nodes in the cluster's pools. */
export function membersOf(
  { clusterName }: Identity,
  balancers: readonly LoadBalancer[],
  { interfaces }: Estate,
): string[] {
  const pools = balancers
    .flatMap((balancer) => clusterPools(balancer, clusterName))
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

function leavePools({ config }: Remit, estate: Estate, pools: ReadonlySet<string>) {
  const scaleSets = new Map(estate.scaleSets.map((set) => [keyOf(set.id), set]));
  const leave = (carrier: Carrier): Step[] => {
    const body = bodyOf(carrier, { join: [], leave: pools });
    if (!body) return [];
    const held = [...poolsHeldBy(interfacesIn(carrier)).intersection(pools)];
    const details = held.map((id) => `- backend pool ${nameOf(parentOf(id))}/${nameOf(id)}`);
    const { change, write } = update(kindOf(carrier.id), carrier, details, body);
    return [
      {
        change,
        write: { ...write, lane: laneOf(config, carrier.id, scaleSets.get(keyOf(parentOf(carrier.id)))) },
      },
    ];
  };
  const writable = estate.interfaces.filter(({ id }) => !isInstanceInterface(id));
  return {
    models: estate.scaleSets.flatMap(leave),
    members: [...estate.instances, ...writable].flatMap(leave),
  };
}
