// Backend pools: which there are, which nodes each should have, and what that means for its Services.
import type { AzureConfig } from "../../../../shared/azure/config/config.ts";
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, FAMILIES, type Family } from "../../../../shared/cidr.ts";
import { summarise } from "../../../../shared/text.ts";
import type { ExcludedNode } from "../../../cloud/load-balancers.ts";
import type { Exclusion, Node } from "../../../cluster/node.ts";
import { clusterPoolName, pairName } from "../../model/names.ts";
import { clearAddresses, convertInPlace, fillWithAddresses } from "./ip-pools.ts";
import { poolsOf, type Balancer } from "../../model/load-balancer.ts";
import { isMade, type Claim } from "../desired/service.ts";
import { addressOfNode, poolExclusions, usesAddresses } from "../desired/nodes.ts";
import { locate } from "../current/vms.ts";
import { InterfacePools } from "./nic-pools.ts";
import { placeNodes, type NodePlacement } from "../desired/node-placement.ts";
import { listOf, type Pass, type Stop } from "../builder.ts";
import { hasSeveralBalancers, isConfiguredName } from "../desired/placement.ts";
import {
  addressMembers,
  carrierMembers,
  hasMembers,
  newFilling,
  note,
  type Filling,
  type Pool,
} from "../../model/backend-pool.ts";
import type { Site } from "../current/network.ts";

export function isPreconfigured(
  { preConfiguredBackendPoolLoadBalancerTypes: types }: AzureConfig,
  { internal }: Pick<Balancer, "internal">,
): boolean {
  return types === "all" || types === (internal ? "internal" : "external");
}

interface Entry {
  readonly pool: Pool;
  readonly users: Claim[];
  readonly filling: Filling;
  /** Whether its members are ours to choose. */
  readonly managed: boolean;
}

export class Pools {
  readonly #pass: Pass;
  readonly #site: Site;
  readonly #interfaces: InterfacePools;
  readonly #entries = new Map<string, Entry>();
  readonly #byClaim = new Map<Claim, Entry[]>();
  readonly #eligible = new Map<Family, Node[]>();
  readonly #members = new Map<Entry, readonly Node[] | undefined>();
  /** Services whose pools are still being filled for the first time. */
  readonly #unserved = new Set<Claim>();
  readonly #excluded = new Map<string, ExcludedNode[]>();
  readonly #vacated = new Set<Balancer>();
  #placement: NodePlacement | undefined;

  /** Plans the joins. Departures from a load balancer that is going come later, through `vacate`. */
  constructor(pass: Pass, site: Site, claims: readonly Claim[]) {
    this.#pass = pass;
    this.#site = site;
    this.#interfaces = new InterfacePools(pass);
    const uses = claims.flatMap((claim) => this.#poolsUsedBy(claim).map((use) => ({ claim, ...use })));
    for (const [id, group] of Map.groupBy(uses, ({ balancer, name }) =>
      keyOf(balancer.idOf("backendAddressPools", name)),
    )) {
      const { balancer, name, family } = group[0] as (typeof uses)[number];
      const entry = this.#entryFor(balancer, name, family, [...new Set(group.map(({ claim }) => claim))]);
      this.#entries.set(id, entry);
      for (const claim of entry.users) this.#byClaim.set(claim, [...(this.#byClaim.get(claim) ?? []), entry]);
    }
    if (hasSeveralBalancers(pass.config) && uses.length > 0) this.#addIdleClusterPools();
    for (const entry of this.#entries.values()) {
      this.#fill(entry);
      this.#tellUsers(entry);
    }
  }

  /** Whether the Service is reachable at its new place, so that its old one may go. */
  hasArrived(claim: Claim): boolean {
    return isMade(claim) && !this.#unserved.has(claim);
  }

  /** The nodes that get the Service's traffic, or are about to. Undefined while that is not known. */
  backendsOf(claim: Claim): Node[] | undefined {
    const lists = (this.#byClaim.get(claim) ?? []).map((entry) => {
      const members = this.#membersOf(entry);
      const { joining, unable } = entry.filling;
      const coming = entry.managed
        ? entry.pool.wanted.filter((node) => joining.has(node) || (node.ready && !unable.has(node)))
        : [];
      return members && [...members, ...coming];
    });
    if (lists.every((list) => list !== undefined)) return lists.flat();
    const failure = this.#byClaim.get(claim)?.find(({ filling }) => filling.failure)?.filling.failure;
    this.#pass.stop(claim.uid, failure ?? { state: "waiting", message: "the list of VMs" });
    return undefined;
  }

  /** Set if one of the Service's pools has no member and none on its way. */
  noBackends(claim: Claim): ExcludedNode[] | undefined {
    const empty = this.#byClaim
      .get(claim)
      ?.find(
        ({ pool, filling }) =>
          pool.current &&
          !hasMembers(pool.current) &&
          filling.present.length === 0 &&
          !filling.pending &&
          !filling.failure,
      );
    if (!empty) return undefined;
    // Every Local Service without endpoints has the same answer, and it is as long as the list of nodes.
    const { id, name, family, wanted } = empty.pool;
    const key = empty.managed && wanted.length === 0 && !this.#isClusterPool(name, family) ? family : id;
    const nodes =
      this.#excluded.get(key) ??
      this.#pass.cluster.nodes.map((node) => ({
        node: node.name,
        exclusions: this.#exclusions(empty, node),
      }));
    this.#excluded.set(key, nodes);
    return nodes;
  }

  /** Every pool in use, with each node's reasons for not being in it. */
  describe(): {
    pool: Pool;
    users: readonly Claim[];
    members: readonly Node[] | undefined;
    exclusions: (node: Node) => Exclusion[];
  }[] {
    return Array.from(this.#entries.values(), (entry) => ({
      pool: entry.pool,
      users: entry.users,
      members: this.#membersOf(entry),
      exclusions: (node) => this.#exclusions(entry, node),
    }));
  }

  /** Takes all machines out of a load balancer's pools. Returns undefined once it can be deleted. */
  vacate(balancer: Balancer): Stop | undefined {
    const { config } = this.#pass;
    this.#vacated.add(balancer);
    const stops = balancer.pools
      .filter((current) => !usesAddresses(config) || carrierMembers(current).size > 0)
      .map((current) =>
        // Azure itself detaches plain interfaces from a load balancer that is deleted.
        this.#interfaces.empty(
          { id: balancer.idOf("backendAddressPools", current.name), current },
          { interfaces: config.vmType !== "standard", thorough: true },
        ),
      );
    return stops.find((stop) => stop?.state === "failed") ?? stops.find((stop) => stop !== undefined);
  }

  /**
   * Nothing joins a load balancer that is being vacated. And without floating IP a Service's deny rule
   * names the nodes, so a node joins only once that rule covers it.
   */
  flush(exposed: ReadonlySet<string>): void {
    const pass = this.#pass;
    const group = keyOf(this.#site.securityGroup?.id ?? "");
    const awaitsDeny = ({ uid, settings }: Claim) =>
      !settings.floatingIp &&
      exposed.has(uid) &&
      pass.outstanding.get(group)?.has(uid) &&
      !pass.history.failure(group, uid);
    const closed = [...this.#entries.values()]
      .filter(({ pool, users }) => this.#vacated.has(pool.balancer) || users.some(awaitsDeny))
      .map(({ pool }) => pool);
    for (const { id } of closed) pass.withdraw(id);
    this.#interfaces.flush(new Set(closed));
  }

  get spreadOver(): ReadonlySet<string> | undefined {
    return this.#site.complete ? this.#placement?.spreadOver : undefined;
  }

  get busy(): boolean {
    return [...this.#entries.values()].some(({ filling }) => filling.pending);
  }

  /** A frozen Service's pools are kept up too: it keeps what it has, and that includes its nodes. */
  #poolsUsedBy({
    target,
    holdings,
    mode,
    service,
  }: Claim): { balancer: Balancer; name: string; family: Family }[] {
    if (target) return target.pools.map((pool) => ({ ...pool, balancer: target.balancer }));
    if (mode === "release" || service.spec.intent === "release") return [];
    return holdings.flatMap(({ balancer, rules }) =>
      [...new Set(balancer.basic ? [] : rules.flatMap(poolsOf))]
        .flatMap((key) => balancer.pool(key)?.name ?? [])
        .map((name) => ({
          balancer,
          name,
          family: /-ipv6$/i.test(name) ? ("IPv6" as const) : ("IPv4" as const),
        }))
        .filter(
          ({ name, family }) =>
            this.#isClusterPool(name, family) ||
            (hasSeveralBalancers(this.#pass.config) && service.spec.local),
        ),
    );
  }

  #isClusterPool(name: string, family: Family): boolean {
    return same(name, clusterPoolName(this.#pass.clusterName, family));
  }

  /** A node is behind exactly one load balancer, so it also has to leave pools that no Service uses. */
  #addIdleClusterPools(): void {
    const { config, clusterName } = this.#pass;
    for (const balancer of this.#site.existing.filter(({ name }) =>
      isConfiguredName(config, clusterName, name),
    )) {
      for (const family of FAMILIES) {
        const name = balancer.pool(clusterPoolName(this.#pass.clusterName, family))?.name;
        const id = name && keyOf(balancer.idOf("backendAddressPools", name));
        if (name && id && !this.#entries.has(id))
          this.#entries.set(id, this.#entryFor(balancer, name, family, []));
      }
    }
  }

  #eligibleNodes(family: Family): Node[] {
    const { config, cluster } = this.#pass;
    const nodes =
      this.#eligible.get(family) ??
      cluster.nodes.filter((node) => poolExclusions(config, node, family).length === 0);
    this.#eligible.set(family, nodes);
    return nodes;
  }

  #placeNodes(): NodePlacement {
    return (this.#placement ??= placeNodes(this.#pass, this.#site, [
      ...new Set(FAMILIES.flatMap((family) => this.#eligibleNodes(family))),
    ]));
  }

  #entryFor(balancer: Balancer, name: string, family: Family, users: Claim[]): Entry {
    const { config, cluster, history } = this.#pass;
    const id = balancer.idOf("backendAddressPools", name);
    const current = balancer.pool(name);
    const filling = newFilling();
    let wanted = this.#eligibleNodes(family);
    if (!this.#isClusterPool(name, family)) {
      // Until a Service has a slice, any node may get its pods.
      const endpoints = users.map(({ service }) => cluster.endpointNodes?.get(service.key));
      wanted = wanted.filter((node) => endpoints.some((nodes) => nodes?.has(node.name) ?? true));
    } else if (hasSeveralBalancers(config)) {
      const { entryOf, stop } = this.#placeNodes();
      const entry = pairName(balancer.name);
      wanted = wanted.filter((node) => entryOf.get(node) === entry);
      if (stop) note(filling, stop);
    }
    const managed = !current || !isPreconfigured(config, balancer) || history.filling(keyOf(id));
    return { pool: { id, name, family, balancer, current, wanted }, users, filling, managed };
  }

  #fill({ pool, filling, managed }: Entry): void {
    const pass = this.#pass;
    const { config } = pass;
    const { current, balancer } = pool;
    if (!managed) return;
    if (!current || same(balancer.current?.properties.provisioningState, "Deleting")) filling.pending = true;
    else if (!usesAddresses(config)) {
      if (addressMembers(current).length > 0) clearAddresses(pass, pool, current, filling);
      else this.#interfaces.fill(pool, filling);
    } else {
      const interfaces = carrierMembers(current).size;
      const addresses = addressMembers(current).length;
      const inPlace = config.enableMigrateToIPBasedBackendPoolAPI;
      if (interfaces > 0 && hasSeveralBalancers(config)) return;
      if (inPlace && interfaces > 0 && addresses === 0) return convertInPlace(pass, pool, filling);
      if (inPlace && interfaces > addresses) {
        filling.pending = true;
        return pass.recheck(listOf(pass.layout.loadBalancers));
      }
      const stop =
        interfaces > 0 || inPlace
          ? this.#interfaces.empty(pool, { interfaces: true, thorough: false })
          : undefined;
      if (stop && interfaces > 0) note(filling, stop);
      else if (interfaces > 0 && addresses === 0) filling.pending = true;
      else fillWithAddresses(pass, pool, current, filling);
    }
  }

  /** The first Services of a pool wait for all its nodes. Later ones need only that it has some. */
  #tellUsers({ pool, users, filling }: Entry): void {
    const pass = this.#pass;
    const empty = !hasMembers(pool.current) && filling.present.length === 0;
    const inService = users.some(({ service, holdings }) =>
      holdings.some(
        ({ balancer, frontends }) =>
          balancer === pool.balancer &&
          frontends.some((frontend) =>
            service.ingress.some(({ ip = "" }) => canonicalAddress(ip) === this.#site.addressOf(frontend)),
          ),
      ),
    );
    const waiting: Stop | undefined =
      filling.pending && (empty || !inService)
        ? { state: "waiting", message: `nodes to join backend pool ${pool.name}` }
        : undefined;
    const stop = empty && !filling.pending ? filling.failure : waiting;
    for (const claim of users.filter(({ mode }) => mode === "ensure")) {
      if (stop) this.#unserved.add(claim);
      // A pool that does not exist yet waits for its load balancer, which says so itself.
      if (stop && pool.current) pass.stop(claim.uid, stop);
    }
    // One Service is told, as the fault is the same for all.
    const [oldest] = users;
    if (oldest && filling.failure && stop !== filling.failure)
      pass.warn(oldest.uid, "UpdateLoadBalancerFailed", filling.failure.message);
    const homeless = this.#isClusterPool(pool.name, pool.family) ? (this.#placement?.homeless ?? []) : [];
    if (oldest && homeless.length > 0) {
      const names = summarise(homeless.map(({ name }) => name).sort());
      pass.warn(
        oldest.uid,
        "FailedToFindLoadBalancerForNode",
        `No load balancer takes node ${names}. Check each entry's nodeSelector and primaryVMSet.`,
      );
    }
  }

  #membersOf(entry: Entry): readonly Node[] | undefined {
    if (this.#members.has(entry)) return this.#members.get(entry);
    const { pool, filling } = entry;
    const addresses = new Set(
      addressMembers(pool.current).map(({ properties }) => canonicalAddress(properties.ipAddress ?? "")),
    );
    const carriers = carrierMembers(pool.current);
    const located = this.#pass.cluster.nodes.map((node) => ({
      node,
      location: carriers.size > 0 ? locate(this.#pass, node) : undefined,
    }));
    const known = !located.some(({ location }) => location && "stop" in location);
    const found = located.filter(
      ({ node, location }) =>
        addresses.has(addressOfNode(node, pool.family) ?? "") ||
        (location && "machine" in location && carriers.has(keyOf(location.machine.carrier))),
    );
    const members = known ? [...found.map(({ node }) => node), ...filling.present] : undefined;
    this.#members.set(entry, members);
    return members;
  }

  #exclusions({ pool, filling, managed }: Entry, node: Node): Exclusion[] {
    if (!managed)
      return [
        {
          reason: "is not added, as preConfiguredBackendPoolLoadBalancerTypes is set",
          remedy: `add it to pool ${pool.name} yourself`,
        },
      ];
    const general = poolExclusions(this.#pass.config, node, pool.family);
    const unable = filling.unable.get(node);
    if (general.length > 0 || unable) return unable ? [unable] : general;
    if (!this.#isClusterPool(pool.name, pool.family)) {
      return pool.wanted.includes(node)
        ? []
        : [{ reason: "has no endpoint of this Service", remedy: "run one of the Service's pods on it" }];
    }
    const elsewhere = this.#placement && this.#placement.entryOf.get(node) !== pairName(pool.balancer.name);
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
