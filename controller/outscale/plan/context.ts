// What every Service's plan looks at, indexed once so that planning grows no faster than the cluster.
import type { ClusterState, Verdict } from "../../cloud/load-balancers.ts";
import type { LoadBalancer, Group, Tags, Vm } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { exists } from "../node-vms.ts";
import { backendFinder, type Backends } from "./backends.ts";
import { buildModels, type ServiceModel } from "./ownership.ts";
import { backendPortsOf, type Sharer } from "./security.ts";
import type { Extra, ClusterIdentity, Snapshot } from "./snapshot.ts";

export interface ServicePlan {
  readonly model: ServiceModel;
  /** In order. */
  readonly writes: readonly Write[];
  /** Whether the writes only remove spares, which is no repair. */
  readonly removesSpares?: boolean;
  /** How things stand once the writes are made. */
  readonly verdict: Verdict;
  /** The extra lists that the plan depends on. */
  readonly needs?: readonly Extra[];
  readonly backends?: Backends;
  /** The security group that has the rules for clients, and the one that has those for the load balancer. */
  readonly group?: Group;
  readonly nodeGroup?: Group;
}

export class PlanContext {
  readonly snapshot: Snapshot;
  readonly identity: ClusterIdentity;
  readonly models: readonly ServiceModel[];
  readonly backendsFor: (labels: Tags) => Backends;
  /** Public IPs, by address or ID, that exist on a load balancer, are named by a Service or are planned. */
  readonly takenIps: Set<string>;
  readonly #owners = new Map<LoadBalancer, ServiceModel>();
  readonly #attached: Index<LoadBalancer>;
  readonly #naming: Index<ServiceModel>;
  readonly #citing: Index<Group>;
  readonly #vms: Index<Vm>;

  constructor({ services, nodes }: ClusterState, snapshot: Snapshot, identity: ClusterIdentity) {
    const loadBalancers = [...snapshot.loadBalancers.values()];
    this.snapshot = snapshot;
    this.identity = identity;
    this.models = buildModels(services, snapshot, identity.clusterIds);
    this.backendsFor = backendFinder(nodes, snapshot, identity);
    this.takenIps = new Set([
      ...loadBalancers.map(({ publicIp }) => publicIp),
      ...this.models.flatMap(({ settings }) => settings.ips),
    ]);
    for (const model of this.models)
      for (const loadBalancer of model.loadBalancers) this.#owners.set(loadBalancer, model);
    this.#attached = index(loadBalancers, ({ groupIds }) => groupIds);
    this.#naming = index(
      this.models.filter(({ service }) => service.spec.intent === "ensure"),
      ({ settings }) => [...settings.groupIds, ...settings.extraGroupIds],
    );
    this.#vms = index(snapshot.vms.filter(exists), ({ groupIds }) => groupIds);
    this.#citing = index(snapshot.groups.values(), ({ rules }) => rules.map(({ source }) => source));
  }

  ownerOf(loadBalancer: LoadBalancer): ServiceModel | undefined {
    return this.#owners.get(loadBalancer);
  }

  /** The groups with a rule whose source is this one. */
  citing({ id }: Group): readonly Group[] {
    return this.#citing(id);
  }

  attachedTo({ id }: Group): readonly LoadBalancer[] {
    return this.#attached(id);
  }

  /** The Services that name the group in an annotation. */
  naming({ id }: Group): readonly ServiceModel[] {
    return this.#naming(id);
  }

  /** What keeps the group from being deleted, if anything, as the start of a sentence. */
  userOf(group: Group, isLeaving: (loadBalancer: LoadBalancer) => boolean = () => false): string | undefined {
    const loadBalancer = this.attachedTo(group).find((item) => !isLeaving(item));
    const model = loadBalancer ? this.ownerOf(loadBalancer) : this.naming(group)[0];
    const [vm] = this.#vms(group.id);
    if (model) return `Service ${model.service.key}`;
    return loadBalancer ? `Load balancer ${loadBalancer.name}` : vm && `VM ${vm.id}`;
  }

  /** The other users of a group. One that is yet to be created counts only against Services younger than it. */
  sharersOf(group: Group, model: ServiceModel): Sharer[] {
    const present = this.attachedTo(group).flatMap((loadBalancer) => {
      const owner = this.ownerOf(loadBalancer);
      return owner === model ? [] : [toSharer(owner, loadBalancer)];
    });
    const naming = this.naming(group);
    const planned = naming
      .slice(0, model.loadBalancers.length > 0 ? 0 : Math.max(naming.indexOf(model), 0))
      .filter(
        ({ loadBalancers, settings, conflict }) =>
          loadBalancers.length + settings.holds.length === 0 && !conflict,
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

function toSharer(owner: ServiceModel | undefined, loadBalancer: LoadBalancer | undefined): Sharer {
  const clear = owner?.service.spec.intent === "ensure" && owner.settings.holds.length === 0;
  const shapes = [...(loadBalancer ? [loadBalancer] : []), ...(clear ? [owner.settings] : [])];
  return {
    label: owner ? `Service ${owner.service.key}` : `Load balancer ${loadBalancer?.name ?? ""}`,
    ports: new Set(shapes.flatMap(({ listeners }) => listeners.map(({ port }) => port))),
    backendPorts: new Set(shapes.flatMap(backendPortsOf)),
    ranges: clear ? owner.settings.sourceRanges : undefined,
  };
}

/** The group that carries a load balancer's rules. The cloud need not list groups in the order they were given. */
export function managedGroup(
  { groups, settings }: ServiceModel,
  { groupIds }: LoadBalancer,
  snapshot: Snapshot,
): string | undefined {
  const preferred = [...groups.map(({ id }) => id), ...settings.groupIds].find(
    (id) => groupIds.includes(id) && snapshot.groups.has(id),
  );
  return preferred ?? groupIds.find((id) => !settings.extraGroupIds.includes(id));
}
