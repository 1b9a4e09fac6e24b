// What every Service's plan looks at, indexed once so that planning grows no faster than the cluster.
import type { Verdict } from "../../cloud/load-balancers.ts";
import type { Node } from "../../cluster/node.ts";
import type { Service } from "../../cluster/service.ts";
import type { LoadBalancer, Group, Vm } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { exists } from "../node-vms.ts";
import { backendFinder, type BackendFinder, type Backends } from "./backends.ts";
import type { Sharer } from "./client-rules.ts";
import type { Desired } from "./holding.ts";
import { buildModels, type ServiceModel } from "./models.ts";
import { Ownership } from "./ownership.ts";
import { backendPortsOf, frontPortsOf } from "./rules.ts";
import {
  index,
  type ClusterIdentity,
  type Extra,
  type Index,
  type Policy,
  type Snapshot,
} from "./snapshot.ts";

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
  /** Unset unless the Service has a load balancer or is about to get one. */
  readonly serving?: Serving;
}

export interface Serving {
  readonly desired: Desired;
  readonly backends: Backends;
  /** The security group that has the rules for clients, and those that have the rules for the load balancer. */
  readonly group: Group | undefined;
  readonly nodeGroups: readonly Group[];
}

export interface Observation {
  readonly snapshot: Snapshot;
  readonly identity: ClusterIdentity;
  readonly policy: Policy;
}

export class PlanContext implements Observation {
  readonly snapshot: Snapshot;
  readonly identity: ClusterIdentity;
  readonly policy: Policy;
  readonly nodes: readonly Node[];
  readonly ownership: Ownership;
  readonly models: readonly ServiceModel[];
  readonly backendsFor: BackendFinder;
  /** Public IPs, by address or ID, that exist on a load balancer, are named by a Service or are planned. */
  readonly takenIps: Set<string>;
  readonly #owners: Index<ServiceModel>;
  readonly #attached: Index<LoadBalancer>;
  readonly #naming: Index<ServiceModel>;
  readonly #citing: Index<Group>;
  readonly #vms: Index<Vm>;

  /** Without `nodes` the cluster is gone. */
  constructor(
    { services, nodes }: { readonly services: readonly Service[]; readonly nodes?: readonly Node[] },
    { snapshot, identity, policy }: Observation,
  ) {
    const loadBalancers = [...snapshot.loadBalancers.values()];
    this.snapshot = snapshot;
    this.identity = identity;
    this.policy = policy;
    this.nodes = nodes ?? [];
    this.ownership = new Ownership(nodes, snapshot, identity.clusterIds);
    this.models = buildModels(services, snapshot, this.ownership);
    this.backendsFor = backendFinder(this.nodes, snapshot, identity);
    this.takenIps = new Set([
      ...loadBalancers.map(({ publicIp }) => publicIp),
      ...this.models.flatMap(({ settings }) => settings.ips),
    ]);
    this.#owners = index(this.models, (model) => model.loadBalancers.map(({ name }) => name));
    this.#attached = index(loadBalancers, ({ groupIds }) => groupIds);
    this.#naming = index(
      this.models.filter(({ service }) => service.spec.intent === "ensure"),
      ({ settings }) => [...settings.groupIds, ...settings.extraGroupIds],
    );
    this.#vms = index((snapshot.accountVms ?? snapshot.vms).filter(exists), ({ groupIds }) => groupIds);
    this.#citing = index(snapshot.groups.values(), ({ rules }) => rules.map(({ source }) => source));
  }

  ownerOf({ name }: LoadBalancer): ServiceModel | undefined {
    return this.#owners(name)[0];
  }

  /** The groups with a rule whose source is this one. */
  citing({ id }: Group): readonly Group[] {
    return this.#citing(id);
  }

  attachedTo({ id }: Group): readonly LoadBalancer[] {
    return this.#attached(id);
  }

  /** Only Nodes', unless the account's VMs have been read. */
  vmsIn({ id }: Group): readonly Vm[] {
    return this.#vms(id);
  }

  /** What keeps the group from being deleted, if anything, as the start of a sentence. */
  userOf(group: Group, isLeaving: (loadBalancer: LoadBalancer) => boolean = () => false): string | undefined {
    const loadBalancer = this.attachedTo(group).find((item) => !isLeaving(item));
    const model = loadBalancer ? this.ownerOf(loadBalancer) : this.#naming(group.id)[0];
    const [vm] = this.vmsIn(group);
    if (model) return `Service ${model.service.key}`;
    return loadBalancer ? `Load balancer ${loadBalancer.name}` : vm && `VM ${vm.id}`;
  }

  /** The other users of a group. One that is yet to be created counts only against Services younger than it. */
  sharersOf(group: Group, model: ServiceModel): Sharer[] {
    const present = this.attachedTo(group).flatMap((loadBalancer) => {
      const owner = this.ownerOf(loadBalancer);
      return owner === model ? [] : [toSharer(owner, loadBalancer)];
    });
    const naming = this.#naming(group.id);
    const planned = naming
      .slice(0, model.loadBalancers.length > 0 ? 0 : Math.max(naming.indexOf(model), 0))
      .filter(
        ({ loadBalancers, settings, conflict }) =>
          loadBalancers.length === 0 && settings.mayCreate && !conflict,
      );
    return [...present, ...planned.map((other) => toSharer(other, undefined))];
  }
}

function toSharer(owner: ServiceModel | undefined, loadBalancer: LoadBalancer | undefined): Sharer {
  const asked = owner?.service.spec.intent === "ensure" ? owner.settings : undefined;
  const shapes = [loadBalancer, asked].filter((shape) => shape !== undefined);
  return {
    label: owner ? `Service ${owner.service.key}` : `Load balancer ${loadBalancer?.name ?? ""}`,
    ports: new Set(shapes.flatMap(frontPortsOf)),
    backendPorts: new Set(shapes.flatMap(backendPortsOf)),
    ranges: asked?.unclear ? undefined : asked?.sourceRanges,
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
