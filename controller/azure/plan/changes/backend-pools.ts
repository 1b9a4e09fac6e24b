// Backend pools: which there are, which nodes each should have, and what that means for its Services.
import { keyOf, same, collectionOf, nameOf } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, FAMILIES, type Family } from "../../../../shared/cidr.ts";
import { summarise } from "../../../../shared/text.ts";
import type { ExcludedNode } from "../../../cloud/load-balancers.ts";
import type { Exclusion, Node } from "../../../cluster/node.ts";
import { clusterPoolName, localPoolName, pairName } from "../../model/names.ts";
import { poolsOf, type LoadBalancer } from "../../model/load-balancer.ts";
import {
  addressMembers,
  attachedMembers,
  hasMembers,
  membersByAddress,
  type Pool,
} from "../../model/backend-pool.ts";
import {
  hasSeveralLoadBalancers,
  usesAddresses,
  isConfiguredName,
  isPreconfigured,
} from "../../model/load-balancer-config.ts";
import { listOf, single } from "../../model/read-targets.ts";
import type { LoadBalancerResource } from "../../model/resources.ts";
import { isMade, type ServiceModel } from "../desired/service.ts";
import { eligibleNodes, nodesAt, poolExclusions } from "../desired/nodes.ts";
import { locate } from "../current/vms.ts";
import { placeNodes, type NodePlacement } from "../desired/node-placement.ts";
import { gravest, type PlanBuilder, type Blocker } from "../builder.ts";
import type { Network } from "../current/network.ts";
import {
  clearAddresses,
  convertInPlace,
  writeAddresses,
  surveyAddresses,
  type AddressChange,
} from "./ip-pools.ts";
import { InterfacePools } from "./nic-pools.ts";
import { newPoolProgress, note, type PoolProgress } from "./pool-progress.ts";

interface Entry {
  readonly pool: Pool;
  readonly users: ServiceModel[];
  readonly progress: PoolProgress;
  /** Whether its members are ours to choose. */
  readonly managed: boolean;
}

/** How long a pool's first Services wait for its slowest nodes, once it has others. */
const STRAGGLERS_MS = 15_000;
const SLOW_NODE_MS = 5 * 60_000;

export class Pools {
  readonly #builder: PlanBuilder;
  readonly #network: Network;
  readonly #interfaces: InterfacePools;
  readonly #entries = new Map<string, Entry>();
  readonly #byModel = new Map<ServiceModel, Entry[]>();

  readonly #members = new Map<Entry, readonly Node[] | undefined>();
  /** Services whose pools are still being filled for the first time. */
  readonly #unserved = new Set<ServiceModel>();
  readonly #excluded = new Map<string, ExcludedNode[]>();
  readonly #addressChanges: AddressChange[] = [];
  #placement: NodePlacement | undefined;

  /** Works out who should join. The writes come last, from `planWrites`, as other steps may put some off. */
  constructor(builder: PlanBuilder, network: Network, models: readonly ServiceModel[]) {
    this.#builder = builder;
    this.#network = network;
    this.#interfaces = new InterfacePools(builder);
    const uses = models.flatMap((model) => this.#poolsUsedBy(model).map((use) => ({ model, ...use })));
    for (const [id, group] of Map.groupBy(uses, ({ loadBalancer, name }) =>
      keyOf(loadBalancer.idOf("backendAddressPools", name)),
    )) {
      const { loadBalancer, name, family } = group[0] as (typeof uses)[number];
      const entry = this.#entryFor(loadBalancer, name, family, [...new Set(group.map(({ model }) => model))]);
      this.#entries.set(id, entry);
      for (const model of entry.users) this.#byModel.set(model, [...(this.#byModel.get(model) ?? []), entry]);
    }
    if (hasSeveralLoadBalancers(builder.config) && uses.length > 0) this.#addIdleClusterPools();
    for (const entry of this.#entries.values()) {
      this.#fill(entry);
      this.#tellUsers(entry);
    }
  }

  /** Whether the Service is reachable at its new place, so that its old one may go. */
  hasArrived(model: ServiceModel): boolean {
    return isMade(model) && !this.#unserved.has(model);
  }

  /** The nodes that get the Service's traffic, or are about to. Undefined while that is not known. */
  backendsOf(model: ServiceModel): Node[] | undefined {
    const lists = (this.#byModel.get(model) ?? []).map((entry) => {
      const members = this.#membersOf(entry);
      const { joining, unable } = entry.progress;
      const coming = entry.managed
        ? entry.pool.wanted.filter((node) => joining.has(node) || (node.ready && !unable.has(node)))
        : [];
      return members && [...members, ...coming];
    });
    if (lists.every((list) => list !== undefined)) return [...new Set(lists.flat())];
    const failure = this.#byModel.get(model)?.find(({ progress }) => progress.failure)?.progress.failure;
    this.#builder.block(model.uid, failure ?? { state: "waiting", message: "the list of VMs" });
    return undefined;
  }

  /** Set if one of the Service's pools has no member and none on its way. */
  noBackends(model: ServiceModel): ExcludedNode[] | undefined {
    const empty = this.#byModel
      .get(model)
      ?.find(
        ({ pool, progress }) =>
          pool.current &&
          !hasMembers(pool.current) &&
          progress.present.length === 0 &&
          !progress.pending &&
          !progress.failure,
      );
    if (!empty) return undefined;
    // Every Local Service without endpoints has the same answer, and it is as long as the list of nodes.
    const { id, name, family, wanted } = empty.pool;
    const key = empty.managed && wanted.length === 0 && !this.#isClusterPool(name, family) ? family : id;
    const nodes =
      this.#excluded.get(key) ??
      this.#builder.cluster.nodes.map((node) => ({
        node: node.name,
        exclusions: this.#exclusions(empty, node),
      }));
    this.#excluded.set(key, nodes);
    return nodes;
  }

  /** Every pool in use, with each node's reasons for not being in it. */
  describe(): {
    pool: Pool;
    users: readonly ServiceModel[];
    members: readonly Node[] | undefined;
    exclusions: (node: Node) => Exclusion[];
  }[] {
    return Array.from(this.#entries.values(), (entry) => ({
      pool: entry.pool,
      users: entry.users,
      // Nothing is read for a node that stays out, so its machine may be unknown.
      members: this.#membersOf(entry) ?? this.#knownMembers(entry).members,
      exclusions: (node) => this.#exclusions(entry, node),
    }));
  }

  /** Takes all machines out of a load balancer's pools. Returns undefined once it can be deleted. */
  vacate(loadBalancer: LoadBalancer): Blocker | undefined {
    const { config } = this.#builder;

    const blockers = loadBalancer.pools
      .filter((current) => !usesAddresses(config) || attachedMembers(current).size > 0)
      .map((current) =>
        // Azure itself detaches plain interfaces from a load balancer that is deleted.
        this.#interfaces.empty(
          { id: loadBalancer.idOf("backendAddressPools", current.name), current },
          { interfaces: config.vmType !== "standard", thorough: true },
        ),
      );
    return gravest(blockers);
  }

  /**
   * Nothing joins a load balancer that is being vacated. And without floating IP a Service's deny rule names the
   * nodes, so a node joins only once that rule covers it.
   */
  planWrites(
    unguarded: ReadonlySet<string>,
    { vacated, broken }: Record<"vacated" | "broken", ReadonlySet<LoadBalancer>>,
  ): void {
    const closed = vacated.union(broken);
    for (const change of this.#addressChanges)
      if (!closed.has(change.pool.loadBalancer)) writeAddresses(this.#builder, change, unguarded);
    this.#interfaces.planWrites(
      (pool, address = "") => !vacated.has(pool.loadBalancer) && !unguarded.has(address),
    );
  }

  get spreadOver(): ReadonlySet<string> | undefined {
    return this.#network.complete ? this.#placement?.spreadOver : undefined;
  }

  get busy(): boolean {
    return [...this.#entries.values()].some(({ progress }) => progress.pending);
  }

  /** An unchanged Service's pools are kept up too: it keeps what it has, and that includes its nodes. */
  #poolsUsedBy({
    desired,
    currents,
    service,
  }: ServiceModel): { loadBalancer: LoadBalancer; name: string; family: Family }[] {
    if (desired) return desired.pools.map((pool) => ({ ...pool, loadBalancer: desired.loadBalancer }));
    if (service.spec.intent === "release") return [];
    return currents.flatMap(({ loadBalancer, rules }) =>
      [...new Set(loadBalancer.basic ? [] : rules.flatMap(poolsOf))]
        .flatMap((key) => loadBalancer.pool(key)?.name ?? [])
        .map((name) => ({
          loadBalancer,
          name,
          family: /-ipv6$/i.test(name) ? ("IPv6" as const) : ("IPv4" as const),
        }))
        .filter(
          ({ name, family }) =>
            this.#isClusterPool(name, family) ||
            (hasSeveralLoadBalancers(this.#builder.config) &&
              (service.spec.local || same(name, localPoolName(service, family)))),
        ),
    );
  }

  #isClusterPool(name: string, family: Family): boolean {
    return same(name, clusterPoolName(this.#builder.clusterName, family));
  }

  /** A node is behind exactly one load balancer, so it also has to leave pools that no Service uses. */
  #addIdleClusterPools(): void {
    const { config, clusterName } = this.#builder;
    for (const loadBalancer of this.#network.existing.filter(({ name }) =>
      isConfiguredName(config, clusterName, name),
    )) {
      for (const family of FAMILIES) {
        const name = loadBalancer.pool(clusterPoolName(this.#builder.clusterName, family))?.name;
        const id = name && keyOf(loadBalancer.idOf("backendAddressPools", name));
        if (name && id && !this.#entries.has(id))
          this.#entries.set(id, this.#entryFor(loadBalancer, name, family, []));
      }
    }
  }

  #entryFor(loadBalancer: LoadBalancer, name: string, family: Family, users: ServiceModel[]): Entry {
    const { config, cluster, history } = this.#builder;
    const id = loadBalancer.idOf("backendAddressPools", name);
    const current = loadBalancer.pool(name);
    const progress = newPoolProgress();
    let wanted = eligibleNodes(config, cluster.nodes)[family];
    if (!this.#isClusterPool(name, family)) {
      // Until a Service has a slice, any node may get its pods.
      const endpoints = users.map(({ service }) => cluster.endpointNodes?.get(service.key));
      wanted = wanted.filter((node) => endpoints.some((nodes) => nodes?.has(node.name) ?? true));
    } else if (hasSeveralLoadBalancers(config)) {
      const { nodesOf, blocker } = (this.#placement ??= placeNodes(this.#builder, this.#network));
      wanted = nodesOf[family].get(pairName(loadBalancer.name)) ?? [];
      if (blocker) note(progress, blocker);
    }
    const managed = !current || !isPreconfigured(config, loadBalancer) || history.isFilling(keyOf(id));
    const excludes = (other: string) => this.#isRival(loadBalancer, other, progress);
    return { pool: { id, name, family, loadBalancer, current, wanted, excludes }, users, progress, managed };
  }

  /** Azure lets an interface be behind one public and one internal load balancer. */
  #isRival(loadBalancer: LoadBalancer, id: string, progress: PoolProgress): boolean {
    const near = same(collectionOf(id), this.#builder.ids.loadBalancers);
    if (near && pairName(nameOf(id)) === pairName(loadBalancer.name)) return false;
    const { items, blocker } = this.#builder.read<LoadBalancerResource>(
      near ? this.#network.scopes.loadBalancers : single(id),
    );
    if (blocker?.state === "waiting") note(progress, blocker);
    const [frontend] = items.get(keyOf(id))?.properties.frontendIPConfigurations ?? [];
    return !frontend || (frontend.properties.subnet !== undefined) === loadBalancer.internal;
  }

  #fill({ pool, progress, managed }: Entry): void {
    const builder = this.#builder;
    const { config } = builder;
    const { current, loadBalancer } = pool;
    const wait = () => note(progress, builder.waitingFor("load balancer", loadBalancer.id));
    if (!managed) return;
    if (!current || same(loadBalancer.current?.properties.provisioningState, "Deleting")) wait();
    else if (!usesAddresses(config)) {
      if (addressMembers(current).length > 0) clearAddresses(builder, pool, current, progress);
      else this.#interfaces.fill(pool, progress);
    } else {
      const interfaces = attachedMembers(current).size;
      const addresses = addressMembers(current).length;
      const inPlace = config.enableMigrateToIPBasedBackendPoolAPI;
      if (interfaces > 0 && hasSeveralLoadBalancers(config)) return;
      if (inPlace && interfaces > 0 && addresses === 0) return convertInPlace(builder, pool, progress);
      if (inPlace && interfaces > addresses) {
        wait();
        return builder.recheck(listOf(builder.ids.loadBalancers));
      }
      const blocker =
        interfaces > 0 || inPlace
          ? this.#interfaces.empty(pool, { interfaces: true, thorough: false })
          : undefined;
      if (blocker && interfaces > 0) note(progress, blocker);
      else if (interfaces > 0 && addresses === 0) wait();
      else this.#addressChanges.push(...[surveyAddresses(builder, pool, current, progress) ?? []].flat());
    }
  }

  /** The first Services of a pool wait for the nodes that were there before them. Later ones need only that it has some. */
  #tellUsers({ pool, users, progress }: Entry): void {
    const builder = this.#builder;
    const empty = !hasMembers(pool.current) && progress.present.length === 0;
    const inService = users.some(({ service, currents }) =>
      currents.some(
        ({ loadBalancer, frontends }) =>
          loadBalancer === pool.loadBalancer &&
          frontends.some((frontend) =>
            service.ingress.some(({ ip = "" }) => canonicalAddress(ip) === this.#network.addressOf(frontend)),
          ),
      ),
    );
    const { pending, failure } = progress;
    const first =
      pending && !empty && !inService && !builder.hasWaited(`stragglers ${pool.id}`, STRAGGLERS_MS);
    const waiting = pending && {
      ...pending.blocker,
      message: `nodes to join backend pool ${pool.name} (${pending.blocker.message})`,
    };
    for (const model of users.filter(({ mode }) => mode === "ensure")) {
      const blocker = empty
        ? (waiting ?? failure)
        : first && pending.since <= model.since
          ? waiting
          : undefined;
      if (blocker) this.#unserved.add(model);
      // A pool that does not exist yet waits for its load balancer, which says so itself.
      if (blocker && pool.current) builder.block(model.uid, blocker);
    }
    // One Service is told, as the fault is the same for all.
    const [oldest] = users;
    if (oldest && failure && (!empty || pending))
      builder.warn(oldest.uid, "UpdateLoadBalancerFailed", failure.message);
    if (oldest && pending && !empty && builder.hasWaited(`slow ${pool.id} ${pending.since}`, SLOW_NODE_MS))
      builder.warn(oldest.uid, "SlowLoadBalancer", `Still waiting for ${waiting?.message ?? ""}.`);
    const homeless = this.#isClusterPool(pool.name, pool.family) ? (this.#placement?.homeless ?? []) : [];
    if (oldest && homeless.length > 0) {
      const names = summarise(homeless.map(({ name }) => name).sort());
      builder.warn(
        oldest.uid,
        "FailedToFindLoadBalancerForNode",
        `No load balancer takes node ${names}. Check each entry's nodeSelector and primaryVMSet.`,
      );
    }
  }

  #membersOf(entry: Entry): readonly Node[] | undefined {
    if (!this.#members.has(entry)) {
      const { members, complete } = this.#knownMembers(entry);
      this.#members.set(entry, complete ? members : undefined);
    }
    return this.#members.get(entry);
  }

  #knownMembers({ pool, progress }: Entry): { members: readonly Node[]; complete: boolean } {
    const { nodes } = this.#builder.cluster;
    const byAddress = pool.current ? nodesAt(membersByAddress(pool.current), nodes, pool.family) : [];
    const attached = attachedMembers(pool.current);
    const located = attached.size > 0 ? nodes.map((node) => ({ node, ...locate(this.#builder, node) })) : [];
    const byMachine = located.flatMap((item) =>
      "machine" in item && attached.has(keyOf(item.machine.poolMember)) ? item.node : [],
    );
    return {
      members: [...new Set([...byMachine, ...byAddress]), ...progress.present],
      complete: !located.some((item) => "blocker" in item),
    };
  }

  #exclusions({ pool, progress, managed }: Entry, node: Node): Exclusion[] {
    if (!managed)
      return [
        {
          reason: "is not added, as preConfiguredBackendPoolLoadBalancerTypes is set",
          remedy: `add it to pool ${pool.name} yourself`,
        },
      ];
    const general = poolExclusions(this.#builder.config, node, pool.family);
    const unable = progress.unable.get(node);
    if (general.length > 0 || unable) return unable ? [unable] : general;
    if (!this.#isClusterPool(pool.name, pool.family)) {
      return pool.wanted.includes(node)
        ? []
        : [{ reason: "has no endpoint of this Service", remedy: "run one of the Service's pods on it" }];
    }
    const elsewhere =
      this.#placement && this.#placement.entryOf.get(node) !== pairName(pool.loadBalancer.name);
    return elsewhere
      ? [
          {
            reason: "is not assigned to this load balancer",
            remedy: "give this one's primaryVMSet or nodeSelector a match for it",
          },
        ]
      : [];
  }
}
