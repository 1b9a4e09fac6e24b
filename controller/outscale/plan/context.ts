// What every Service's plan looks at, indexed once so that planning grows no faster than the cluster.
import type { ClusterState, Verdict } from "../../cloud/load-balancers.ts";
import type { Balancer, Group, Tags, Vm } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { exists } from "../node-vms.ts";
import { backendFinder, type Backends } from "./backends.ts";
import { findHoldings, type Holding } from "./ownership.ts";
import { backendPortsOf, type Sharer } from "./security.ts";
import type { Extra, Home, Snapshot } from "./snapshot.ts";

export interface ServicePlan {
  readonly holding: Holding;
  /** In order. */
  readonly writes: readonly Write[];
  /** Whether the writes only remove spares, which is no repair. */
  readonly tidying?: boolean;
  /** How things stand once the writes are made. */
  readonly verdict: Verdict;
  /** The extra lists that the plan depends on. */
  readonly needs?: readonly Extra[];
  readonly backends?: Backends;
  /** The security group that has the rules for clients, and the one that has those for the load balancer. */
  readonly group?: Group;
  readonly nodeGroup?: Group;
}

export class Context {
  readonly snapshot: Snapshot;
  readonly home: Home;
  readonly holdings: readonly Holding[];
  readonly backendsFor: (labels: Tags) => Backends;
  /** Public IPs, by address or ID, that exist on a load balancer, are named by a Service or are planned. */
  readonly takenIps: Set<string>;
  readonly #owners = new Map<Balancer, Holding>();
  readonly #attached: Index<Balancer>;
  readonly #naming: Index<Holding>;
  readonly #citing: Index<Group>;
  readonly #vms: Index<Vm>;

  constructor({ services, nodes }: ClusterState, snapshot: Snapshot, home: Home) {
    const balancers = [...snapshot.balancers.values()];
    this.snapshot = snapshot;
    this.home = home;
    this.holdings = findHoldings(services, snapshot, home.clusterIds);
    this.backendsFor = backendFinder(nodes, snapshot, home);
    this.takenIps = new Set([
      ...balancers.map(({ publicIp }) => publicIp),
      ...this.holdings.flatMap(({ settings }) => settings.ips),
    ]);
    for (const holding of this.holdings)
      for (const balancer of holding.balancers) this.#owners.set(balancer, holding);
    this.#attached = index(balancers, ({ groupIds }) => groupIds);
    this.#naming = index(
      this.holdings.filter(({ service }) => service.spec.intent === "ensure"),
      ({ settings }) => [...settings.groupIds, ...settings.extraGroupIds],
    );
    this.#vms = index(snapshot.vms.filter(exists), ({ groupIds }) => groupIds);
    this.#citing = index(snapshot.groups.values(), ({ rules }) => rules.map(({ source }) => source));
  }

  ownerOf(balancer: Balancer): Holding | undefined {
    return this.#owners.get(balancer);
  }

  /** The groups with a rule whose source is this one. */
  citing({ id }: Group): readonly Group[] {
    return this.#citing(id);
  }

  attachedTo({ id }: Group): readonly Balancer[] {
    return this.#attached(id);
  }

  /** The Services that name the group in an annotation. */
  naming({ id }: Group): readonly Holding[] {
    return this.#naming(id);
  }

  /** What keeps the group from being deleted, if anything, as the start of a sentence. */
  userOf(group: Group, isLeaving: (balancer: Balancer) => boolean = () => false): string | undefined {
    const balancer = this.attachedTo(group).find((item) => !isLeaving(item));
    const holding = balancer ? this.ownerOf(balancer) : this.naming(group)[0];
    const [vm] = this.#vms(group.id);
    if (holding) return `Service ${holding.service.key}`;
    return balancer ? `Load balancer ${balancer.name}` : vm && `VM ${vm.id}`;
  }

  /** The other users of a group. One that is yet to be created counts only against Services younger than it. */
  sharersOf(group: Group, holding: Holding): Sharer[] {
    const present = this.attachedTo(group).flatMap((balancer) => {
      const owner = this.ownerOf(balancer);
      return owner === holding ? [] : [toSharer(owner, balancer)];
    });
    const naming = this.naming(group);
    const planned = naming
      .slice(0, holding.balancers.length > 0 ? 0 : Math.max(naming.indexOf(holding), 0))
      .filter(
        ({ balancers, settings, conflict }) => balancers.length + settings.holds.length === 0 && !conflict,
      );
    return [...present, ...planned.map((other) => toSharer(other, undefined))];
  }
}

type Index<T> = (key: string) => readonly T[];

function index<T>(items: Iterable<T>, keysOf: (item: T) => readonly string[]): Index<T> {
  const pairs = [...items].flatMap((item) => [...new Set(keysOf(item))].map((key) => ({ key, item })));
  const groups = Map.groupBy(pairs, ({ key }) => key);
  return (key) => groups.get(key)?.map(({ item }) => item) ?? [];
}

function toSharer(owner: Holding | undefined, balancer: Balancer | undefined): Sharer {
  const clear = owner?.service.spec.intent === "ensure" && owner.settings.holds.length === 0;
  const shapes = [...(balancer ? [balancer] : []), ...(clear ? [owner.settings] : [])];
  return {
    label: owner ? `Service ${owner.service.key}` : `Load balancer ${balancer?.name ?? ""}`,
    ports: new Set(shapes.flatMap(({ listeners }) => listeners.map(({ port }) => port))),
    backendPorts: new Set(shapes.flatMap(backendPortsOf)),
    ranges: clear ? owner.settings.sourceRanges : undefined,
  };
}

/** The group that carries a load balancer's rules. The cloud need not list groups in the order they were given. */
export function managedGroup(
  { groups, settings }: Holding,
  { groupIds }: Balancer,
  snapshot: Snapshot,
): string | undefined {
  const preferred = [...groups.map(({ id }) => id), ...settings.groupIds].find(
    (id) => groupIds.includes(id) && snapshot.groups.has(id),
  );
  return preferred ?? groupIds.find((id) => !settings.extraGroupIds.includes(id));
}
