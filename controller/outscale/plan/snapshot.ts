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
}

/** What the flags ask of every plan. */
export interface Policy {
  /** For new load balancers. */
  readonly extraTags: Tags;
  /** 0 releases an address at once. */
  readonly retainAddressesMs: number;
  readonly allowIdentityChange: boolean;
}

/** Lists that are read only when a plan asks for them. */
export interface Extras {
  readonly routeTables: readonly RouteTable[];
  readonly publicIps: readonly PublicIp[];
  /** Other clusters' too. */
  readonly accountVms: readonly Vm[];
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
  /** By DNS name, the UID of the Service that a load balancer was seen to serve. */
  readonly owners: ReadonlyMap<string, string>;
  /** By load balancer name, the listeners that it would not take. */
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
  /** By ID, why the API would not look up a Node's VM. */
  readonly badVmIds: ReadonlyMap<string, string>;
  readonly subnets: readonly Subnet[];
  /**
   * Why a list could not be read. An extra is then absent. The load balancers, and the "machines", which are
   * the VMs and subnets, are as they last were.
   */
  readonly unreadable: Readonly<Partial<Record<Extra | "loadBalancers" | "machines", string>>>;
  /** The time of day, in milliseconds since the epoch. */
  readonly takenAt: number;
}

export function byText<T>(textOf: (item: T) => string): (a: T, b: T) => number {
  return (a, b) => Number(textOf(a) > textOf(b)) - Number(textOf(a) < textOf(b));
}

export const byId = byText<{ readonly id: string }>(({ id }) => id);
export const byName = byText<{ readonly name: string }>(({ name }) => name);

export type Index<T> = (key: string | undefined) => readonly T[];

/** Empty keys find nothing. */
export function index<T>(items: Iterable<T>, keysOf: (item: T) => readonly (string | undefined)[]): Index<T> {
  const lists = new Map<string | undefined, T[]>();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (!key) continue;
      const list = lists.get(key);
      if (!list) lists.set(key, [item]);
      else if (list.at(-1) !== item) list.push(item);
    }
  }
  return (key) => lists.get(key) ?? [];
}
