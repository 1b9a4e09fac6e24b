import { keyOf, parentOf } from "../../../shared/azure/resource-id.ts";
import { canonicalAddress, type Family } from "../../../shared/cidr.ts";
import type { Node } from "../../cluster/node.ts";
import type { BackendAddress, BackendPool } from "./resources.ts";
import type { LoadBalancer } from "./load-balancer.ts";
import { perObject } from "./reuse.ts";

/** A backend pool of ours, existing or not. */
export interface Pool {
  readonly id: string;
  readonly name: string;
  readonly family: Family;
  readonly loadBalancer: LoadBalancer;
  readonly current: BackendPool | undefined;
  readonly wanted: readonly Node[];
  /** Whether being behind that other load balancer keeps an interface from joining. */
  readonly excludes: (loadBalancerId: string) => boolean;
}

/** Entries without an address only mirror the members that are interfaces. */
export const addressMembers = (pool: BackendPool | undefined): readonly BackendAddress[] =>
  pool ? withAddress(pool) : [];

const withAddress = perObject(({ properties }: BackendPool) =>
  (properties.loadBalancerBackendAddresses ?? []).filter(({ properties }) => properties.ipAddress),
);

/** The same by their canonical addresses. */
export const membersByAddress = perObject(
  (pool: BackendPool): ReadonlyMap<string, BackendAddress> =>
    new Map(withAddress(pool).map((member) => [canonicalAddress(member.properties.ipAddress ?? ""), member])),
);

/** The instances and interfaces in a pool, by lower-case ID, as the load balancer reports them. */
export const attachedMembers = (pool: BackendPool | undefined): ReadonlyMap<string, string> =>
  pool ? attachedTo(pool) : new Map();

const attachedTo = perObject(({ properties }: BackendPool) => {
  const poolMembers = (properties.backendIPConfigurations ?? []).map(({ id }) =>
    /\/virtualMachineScaleSets\//i.test(id) ? parentOf(parentOf(id)) : parentOf(id),
  );
  return new Map(poolMembers.map((id) => [keyOf(id), id]));
});

export function hasMembers(pool: BackendPool | undefined): boolean {
  const { loadBalancerBackendAddresses = [], backendIPConfigurations = [] } = pool?.properties ?? {};
  return (
    backendIPConfigurations.length > 0 ||
    loadBalancerBackendAddresses.some(({ properties }) => properties.ipAddress)
  );
}
