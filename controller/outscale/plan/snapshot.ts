// What the planner is given.
import type {
  Attributes,
  BackendPolicies,
  LoadBalancer,
  Group,
  Listener,
  PublicIp,
  RouteTable,
  Subnet,
  Tags,
  Vm,
} from "../api/resources.ts";
import type { ClusterIds } from "../tags.ts";

/** The controller's place in the account. */
export interface ClusterIdentity {
  readonly clusterIds: ClusterIds;
  readonly region: string;
  /** The Net of the controller's own VM, if it has one. */
  readonly netId: string | undefined;
  /** For new load balancers. */
  readonly extraTags: Tags;
}

/** Lists that are read only when a plan asks for them. */
export interface Extras {
  readonly routeTables: readonly RouteTable[];
  readonly publicIps: readonly PublicIp[];
  /** By load balancer name. */
  readonly backendPolicies: ReadonlyMap<string, BackendPolicies>;
}

export type Extra = keyof Extras;

/** What takes one request each, and so is remembered from one reading to the next. */
export interface Lookups {
  /** By load balancer name. */
  readonly attributes: ReadonlyMap<string, Attributes>;
  /** IPv4 addresses by DNS name. */
  readonly addresses: ReadonlyMap<string, readonly string[]>;
  /** By load balancer name and then VM ID, why the cloud would not take it as a backend. */
  readonly refusedVms: ReadonlyMap<string, ReadonlyMap<string, string>>;
  /** By load balancer name, the listeners that could not replace the ones it has. */
  readonly refusedListeners: ReadonlyMap<
    string,
    { readonly listeners: readonly Listener[]; readonly reason: string }
  >;
}

export interface Snapshot extends Partial<Extras>, Lookups {
  readonly loadBalancers: ReadonlyMap<string, LoadBalancer>;
  /** Every security group of the account, by ID. */
  readonly groups: ReadonlyMap<string, Group>;
  /** Those of the cluster's Nodes. */
  readonly vms: readonly Vm[];
  readonly subnets: readonly Subnet[];
  /** Why an extra list could not be read. */
  readonly unreadable: Readonly<Partial<Record<Extra, string>>>;
}

export const byId = (a: { readonly id: string }, b: { readonly id: string }): number =>
  a.id < b.id ? -1 : 1;
