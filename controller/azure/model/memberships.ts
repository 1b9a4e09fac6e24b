// Pool memberships as instances, interfaces and scale set models hold them: in an IP configuration.
import { keyOf, same, nameOf, parentOf } from "../../../shared/azure/resource-id.ts";
import { familyOf, type Family } from "../../../shared/cidr.ts";
import type { Exclusion } from "../../cluster/node.ts";
import type { Pool } from "./backend-pool.ts";
import {
  primaryOf,
  type IpConfiguration,
  type NetworkProfile,
  type InterfaceProperties,
} from "./resources.ts";

export interface MembershipChange {
  readonly join: readonly Pool[];
  /** Lower-case pool IDs. */
  readonly leave: ReadonlySet<string>;
}

const poolIdsOf = ({ properties }: IpConfiguration): string[] =>
  (properties.loadBalancerBackendAddressPools ?? []).map(({ id }) => keyOf(id));

export const interfacesOf = (profile: NetworkProfile | undefined): InterfaceProperties[] =>
  (profile?.networkInterfaceConfigurations ?? []).map(({ properties }) => properties);

export const primaryInterfaceOf = (profile: NetworkProfile | undefined): InterfaceProperties | undefined =>
  primaryOf(profile?.networkInterfaceConfigurations)?.properties;

export function poolsHeldBy(interfaces: readonly InterfaceProperties[]): Set<string> {
  return new Set(interfaces.flatMap(({ ipConfigurations = [] }) => ipConfigurations.flatMap(poolIdsOf)));
}

function configurationFor(
  { ipConfigurations = [] }: InterfaceProperties,
  family: Family,
): IpConfiguration | undefined {
  const ofFamily = ipConfigurations.filter(
    ({ properties: { privateIPAddress = "", privateIPAddressVersion = "IPv4" } }) =>
      same(familyOf(privateIPAddress) ?? privateIPAddressVersion, family),
  );
  return primaryOf(ofFamily) ?? ofFamily[0];
}

/** Why the interface cannot join the pool. */
export function joinObstacle(
  nic: InterfaceProperties | undefined,
  { family, excludes }: Pool,
): Exclusion | undefined {
  const configuration = nic && configurationFor(nic, family);
  if (!configuration) return { reason: `has no ${family} address on its primary network interface` };
  const other = nameOf(poolIdsOf(configuration).map(parentOf).find(excludes) ?? "");
  return other
    ? { reason: `is behind another load balancer, ${other}`, remedy: `take it out of the pools of ${other}` }
    : undefined;
}

/** The same object if nothing changes. */
export function withMemberships<T extends InterfaceProperties>(nic: T, { join, leave }: MembershipChange): T {
  const held = poolsHeldBy([nic]);
  const joining = join.filter(
    (pool) => !held.has(keyOf(pool.id)) && !leave.has(keyOf(pool.id)) && !joinObstacle(nic, pool),
  );
  if (joining.length === 0 && held.isDisjointFrom(leave)) return nic;
  const ipConfigurations = nic.ipConfigurations?.map((configuration) => {
    const before = configuration.properties.loadBalancerBackendAddressPools ?? [];
    const kept = before.filter(({ id }) => !leave.has(keyOf(id)));
    const added = joining
      .filter(({ family }) => configurationFor(nic, family) === configuration)
      .map(({ id }) => ({ id }));
    if (kept.length === before.length && added.length === 0) return configuration;
    return {
      ...configuration,
      properties: { ...configuration.properties, loadBalancerBackendAddressPools: [...kept, ...added] },
    };
  });
  return { ...nic, ipConfigurations };
}

/** Pools are joined on the primary interface, and left on any. The same object if nothing changes. */
export function profileWithMemberships(profile: NetworkProfile, change: MembershipChange): NetworkProfile {
  const before = profile.networkInterfaceConfigurations ?? [];
  const after = before.map((nic) => {
    const properties = withMemberships(
      nic.properties,
      nic === primaryOf(before) ? change : { ...change, join: [] },
    );
    return properties === nic.properties ? nic : { ...nic, properties };
  });
  return after.every((nic, at) => nic === before[at])
    ? profile
    : { ...profile, networkInterfaceConfigurations: after };
}
