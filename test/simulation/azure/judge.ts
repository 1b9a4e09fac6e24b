// What the simulated Azure does with packets, set against what Services and Nodes ask for.
import type { SimulatedAzure } from "../../support/azure/simulator/azure.ts";
import type { Machine } from "../../support/azure/simulator/fixtures.ts";
import { lastSegment, lower, same } from "../../support/azure/simulator/ids.ts";
import { valuesOf } from "../../support/azure/simulator/kinds/security-group.ts";
import { firewallOf } from "../../support/azure/simulator/traffic.ts";
import { conditionOf } from "../../support/harness/services.ts";
import { isUnclear, type NodeRecord, type ServiceRecord } from "../harness/checks/records.ts";
import type { NodeFact, Opening } from "../harness/cloud.ts";
import type { World } from "../harness/world.ts";
import { admitsSender, PAIRS, SENDERS, type AzureWish } from "./workload.ts";

export type Machines = Map<string, Machine & { group: string }>;

/** The start of the name of all that a Service owns. */
export const baseOf = (uid: string) => `a${uid.replaceAll("-", "")}`.slice(0, 32);

const FIRST_NODE_PORT = 30_000;

const familyOf = (address: string) => (address.includes(":") ? "IPv6" : "IPv4");
const pairOf = (loadBalancer: string) => loadBalancer.replace(/-internal$/, "");
/** With several load balancers, a Local Service has a pool to itself. */
const isOwnPool = (pool: string) => !/\/kubernetes(-ipv6)?$/.test(pool);
const addressIn = ({ ip, ipv6 }: Machine, family: string) => (family === "IPv6" ? ipv6 : ip);

/** Stored versions never change, so each is looked at once. */
function perVersion<T>(compute: (version) => T): (version) => T {
  const known = new WeakMap<object, T>();
  return (version) => known.get(version) ?? known.set(version, compute(version)).get(version);
}

const firewall = perVersion(firewallOf);
const namesIn = perVersion(({ properties: p }) =>
  [...p.frontendIPConfigurations, ...p.loadBalancingRules, ...p.probes].map(({ id }) =>
    id.split("/").slice(8).join("/"),
  ),
);

export class Judge {
  /** The IDs of what is not this cluster's, in lower case. */
  foreign = new Set<string>();
  #world: World;
  #azure: SimulatedAzure;
  #machines: Machines;
  #byBase = new Map<string, ServiceRecord>();
  #cache = new Map<string, unknown>();
  #unproven = new Set<string>();

  constructor(world: World, azure: SimulatedAzure, machines: Machines) {
    this.#world = world;
    this.#azure = azure;
    this.#machines = machines;
    azure.store.listeners.add(() => this.#cache.clear());
  }

  /** The Service that a name was made from. */
  ownerOf(name: string): ServiceRecord | undefined {
    const { services } = this.#world.checker;
    if (this.#byBase.size < services.size)
      for (const service of services.values()) this.#byBase.set(baseOf(service.uid), service);
    return this.#byBase.get(name.slice(0, 32));
  }

  ours(type: string) {
    return this.#cached(type, () =>
      this.#azure.store.all(type).filter(({ id }) => !this.foreign.has(lower(id))),
    );
  }

  /** One for each load balancing rule of a Service. "get" is what was last written, and "live" what succeeded. */
  listeners(service: ServiceRecord, state: "get" | "live") {
    const all = () =>
      this.ours("loadBalancers").flatMap(({ id }) => this.#listenersOf(this.#azure.store[state](id)));
    return this.#cached(state, () => Map.groupBy(all(), ({ owner }) => owner)).get(service) ?? [];
  }

  openings(): Opening[] {
    return this.#cached("openings", () =>
      [...this.#world.checker.services.values()].flatMap((service) => {
        const live = this.listeners(service, "live");
        const listeners = [...live, ...this.listeners(service, "get")];
        return [...new Map(listeners.map((listener) => [listener.text, listener])).values()].flatMap(
          (listener) => {
            const targets = listener.floating ? [listener.address] : this.#machineAddresses(listener.family);
            const passes = (from) =>
              targets.some((to) => ["live", "get"].some((state) => this.#admits(state, listener, from, to)));
            return listener.senders.filter(passes).map((sender) => ({
              uid: service.uid,
              text: `${sender} gets through ${listener.text}`,
              isAsked: (wish) => carries(listener, wish) && admitsSender(wish, sender),
              // What was only ever in a write that failed has served nobody.
              isKept: (wish) =>
                live.some(
                  (old) => old.text === listener.text && serves(old, { ...wish, idleTimeout: undefined }),
                ) && admitsSender(wish, sender),
              // Only a deny rule overrides the default that admits the virtual network.
              isClosable: (wish) => !listener.internal || (Boolean(wish?.denies) && carries(listener, wish)),
            }));
          },
        );
      }),
    );
  }

  missing(
    service: ServiceRecord,
    wish: AzureWish,
    addresses: string[],
    nodes: NodeRecord[],
    pending = false,
  ) {
    const state = pending ? "get" : "live";
    const listeners = this.listeners(service, state);
    return wish.families.flatMap((family) => {
      const address = addresses.find((shown) => familyOf(shown) === family);
      if (!address) return `an ${family} address`;
      return wish.ports.flatMap(({ port, protocol }) => {
        const listener = listeners.find(
          (l) => l.address === address && l.port === port && l.protocol === protocol && serves(l, wish),
        );
        if (!listener) return `its rule for ${address}:${port}`;
        const backends = () =>
          nodes
            .map((node) => this.#addressOf(node, family))
            .filter((to) => this.#members(listener.pool).has(to));
        return (listener.floating ? [address] : backends()).flatMap((to) => {
          const refused = this.#refusedSender(state, listener, wish, to);
          return refused ? `a way for ${refused} through ${listener.text} to ${to}` : [];
        });
      });
    });
  }

  surplus(service: ServiceRecord, wish: AzureWish | undefined): string[] {
    const base = baseOf(service.uid);
    const listeners = [...this.listeners(service, "get"), ...this.listeners(service, "live")];
    const rules = listeners
      .filter((listener) => !wish || !serves(listener, wish))
      .map(({ text }) => `the rule ${text}`);
    const ips = wish && !wish.internal ? [] : (this.#named("publicIPAddresses").get(base) ?? []);
    if (wish) return [...rules, ...ips];
    const open = [...service.everShown].filter(
      (address) => this.#destinations().has(address) && !this.#isInUse(address),
    );
    return [
      ...rules,
      ...(this.#parts().get(base) ?? []),
      ...ips,
      ...(this.#named("privateLinkServices").get(base) ?? []),
      ...open.map((address) => `a security rule for ${address}`),
    ];
  }

  hasPartsOn({ uid }: ServiceRecord, loadBalancer: string): boolean {
    return (
      this.#parts()
        .get(baseOf(uid))
        ?.some((part) => part.startsWith(`${loadBalancer}/`)) ?? false
    );
  }

  /** Whether it has to leave a load balancer that no Service wants any more. */
  isLastOnItsLoadBalancer(service: ServiceRecord): boolean {
    const wishes = [...this.#world.checker.services.values()].map(({ version }) => version.wish);
    const isWanted = (name: string) =>
      wishes.some((wish) => wish && !isUnclear(wish) && wish.internal === name.endsWith("-internal"));
    return this.ours("loadBalancers").some(({ name }) => !isWanted(name) && this.hasPartsOn(service, name));
  }

  nodeFacts(nodes: NodeRecord[], served: ServiceRecord[], isObstructed: (id: string) => boolean): NodeFact[] {
    const { pools, routes } = this.#world.layout;
    const listeners = served.flatMap((service) =>
      this.listeners(service, "live").filter(
        (l) => serves(l, service.version.wish) && (service.version.wish.local || !isOwnPool(l.pool)),
      ),
    );
    const byPool = Map.groupBy(listeners, ({ pool }) => pool);
    // An address outlives its machine in a pool of addresses, and a route does too.
    const known = nodes.filter(({ name }) => this.#machines.has(name));
    return known.flatMap((node) => {
      const machine = this.#machines.get(node.name);
      const facts = routes ? this.#routeFacts(node, machine) : [];
      for (const [pool, [{ family, loadBalancer }]] of byPool) {
        const address = addressIn(machine, family);
        const member = this.#members(pool).has(address);
        const obstructed = isObstructed(pool) || isObstructed(machine.id);
        const name = pool.split("/").slice(8).join("/");
        const belongs =
          pools !== "several" ||
          (isOwnPool(pool) ? this.#hasEndpoints(node) : PAIRS[machine.group] === pairOf(loadBalancer));
        if (!node.eligible && member && !(node.unnoticed && pools === "interfaces"))
          facts.push({ node, text: `be out of ${name}`, holds: false, obstructed, mayLapse: true });
        if (!node.eligible || !belongs) continue;
        facts.push({ node, text: `be in ${name}`, holds: member, obstructed });
        for (const listener of member ? byPool.get(pool).filter(({ floating }) => !floating) : []) {
          const holds = !this.#refusedSender("live", listener, listener.owner.version.wish, address);
          facts.push({ node, text: `be open for ${listener.text}`, holds });
        }
      }
      if (!node.machineExists && facts.length === 0) this.#machines.delete(node.name);
      return facts;
    });
  }

  /** Call it as a cleanup begins. Without the cluster, only a pool and a rule prove that a node port is its own. */
  noteUnproven() {
    const listeners = [...this.#world.checker.services.values()].flatMap((service) =>
      this.listeners(service, "get"),
    );
    for (const { key, address, ports } of this.#entries()) {
      const proves = ({ floating, backendPort, pool }) =>
        !floating && ports.includes(String(backendPort)) && this.#members(pool).has(address);
      if (ports.some((port) => Number(port) >= FIRST_NODE_PORT) && !listeners.some(proves))
        this.#unproven.add(key);
    }
  }

  /** One for each destination of each managed security rule. */
  #entries() {
    return this.#group("get")
      .properties.securityRules.filter(({ name }) => name.startsWith("k8s-azure-lb_"))
      .flatMap(({ name, properties }) =>
        valuesOf(properties, "destinationAddressPrefix").map((address) => ({
          ...{ address, key: `${name} ${address}` },
          ports: valuesOf(properties, "destinationPortRange"),
        })),
      );
  }

  leaks(foreignAddresses: string[]): string[] {
    const made = ["loadBalancers", "publicIPAddresses", "privateLinkServices"].flatMap((type) =>
      this.ours(type),
    );
    const open = this.#entries()
      .filter(({ key, address }) => !foreignAddresses.includes(address) && !this.#unproven.has(key))
      .map(({ address }) => address);
    return [
      ...made.map(({ id }) => id.split("/").slice(7).join("/")),
      ...open.map((address) => `a security rule for ${address}`),
    ];
  }

  #cached<T>(key: string, compute: () => T): T {
    if (!this.#cache.has(key)) this.#cache.set(key, compute());
    return this.#cache.get(key);
  }

  #listenersOf = (version) => (version ? this.#listenersIn(version) : []);

  #listenersIn = perVersion(({ name: loadBalancer, properties: p }) =>
    p.loadBalancingRules.flatMap(({ name, properties: rule }) => {
      const frontend = p.frontendIPConfigurations.find(({ id }) =>
        same(id, rule.frontendIPConfiguration.id),
      ).properties;
      const address =
        frontend.privateIPAddress ?? this.#azure.store.get(frontend.publicIPAddress.id)?.properties.ipAddress;
      const owner = this.ownerOf(name);
      if (!owner || !address) return [];
      const {
        frontendPort: port,
        backendPort,
        enableFloatingIP: floating,
        idleTimeoutInMinutes: idleTimeout,
      } = rule;
      const [internal, family, protocol] = [
        Boolean(frontend.subnet),
        familyOf(address),
        rule.protocol.toUpperCase(),
      ];
      return {
        ...{
          owner,
          loadBalancer,
          address,
          internal,
          family,
          port,
          protocol,
          backendPort,
          floating,
          idleTimeout,
        },
        pool: lower(rule.backendAddressPool.id),
        senders: SENDERS[internal ? "internal" : "public"][family],
        text: `${address}:${port}/${protocol}${floating ? "" : ` to node port ${backendPort}`} of ${owner.name}`,
      };
    }),
  );

  #group(state: string) {
    return this.#cached(`group ${state}`, () =>
      this.#azure.store[state](this.#azure.id("networkSecurityGroups/nsg")),
    );
  }

  #admits(state: string, { backendPort: port, protocol }, from: string, to: string): boolean {
    return firewall(this.#group(state))({ from, to, port, protocol: protocol === "UDP" ? "Udp" : "Tcp" });
  }

  #refusedSender(state: string, listener, wish: AzureWish, to: string): string | undefined {
    return listener.senders.find(
      (from) => admitsSender(wish, from) && !this.#admits(state, listener, from, to),
    );
  }

  #members(pool: string): Set<string> {
    return this.#cached(pool, () => new Set(this.#azure.poolAddresses(pool)));
  }

  #addressOf({ name }: NodeRecord, family: string) {
    return addressIn(this.#machines.get(name), family);
  }

  #machineAddresses(family: string): string[] {
    const { nodes } = this.#world.checker;
    const running = [...this.#machines.values()].filter(({ name }) => nodes.get(name)?.machineExists);
    return running.map((machine) => addressIn(machine, family));
  }

  #hasEndpoints({ name }: NodeRecord): boolean {
    return name === this.#machines.keys().next().value;
  }

  #destinations(): Set<string> {
    return this.#cached("destinations", () => new Set(this.#entries().map(({ address }) => address)));
  }

  /** Whether a shared address has another Service, or is about to. */
  #isInUse(address: string): boolean {
    const shared = this.#azure.store.get(this.#azure.id("publicIPAddresses/shared")).properties.ipAddress;
    const services = [...this.#world.checker.services.values()];
    return (
      address === shared &&
      services.some(({ object, versions }) => object && versions.some(({ wish }) => wish?.shares))
    );
  }

  /** By base name, the resources of a type that are named after it. */
  #named(type: string): Map<string, string[]> {
    const names = () => this.ours(type).map(({ name }) => `${type}/${name}`);
    return this.#cached(`named ${type}`, () =>
      Map.groupBy(names(), (name) => /a[0-9a-f]{31}/.exec(name)?.[0]),
    );
  }

  /** The same for the parts of load balancers. A shared frontend keeps the name of the Service that made it. */
  #parts(): Map<string, string[]> {
    return this.#cached("parts", () => {
      const { store } = this.#azure;
      const shared = store
        .users(this.#azure.id("publicIPAddresses/shared"))
        .map(({ from }) => lastSegment(from));
      const versions = this.ours("loadBalancers").flatMap(({ id }) =>
        [store.get(id), store.live(id) ?? []].flat(),
      );
      const names = versions.flatMap(namesIn).filter((name) => !shared.includes(lastSegment(name)));
      return Map.groupBy(names, (name) => lastSegment(name).slice(0, 32));
    });
  }

  #routeFacts(node: NodeRecord, machine: Machine): NodeFact[] {
    const hops = this.#cached("routes", () => {
      const { routes } = this.#azure.store.live(this.#azure.id("routeTables/routes")).properties;
      return new Map(routes.map(({ properties }) => [properties.addressPrefix, properties.nextHopIpAddress]));
    });
    const ranges = node.object.spec.podCIDRs ?? [];
    const isRouted = (range: string) => hops.get(range) === addressIn(machine, familyOf(range));
    if (!node.exists)
      return ranges
        .filter(isRouted)
        .map((range) => ({ node, text: `have no route for ${range}`, holds: false, mayLapse: true }));
    const routed = conditionOf(node.object, "NetworkUnavailable")?.status === "False";
    return [
      { node, text: "be said to be routed", holds: routed, mayLapse: true },
      ...ranges.map((range) => ({ node, text: `have a route for ${range}`, holds: isRouted(range) })),
    ];
  }
}

/** Whether a listener takes traffic where the Service wants it. */
function carries(listener, wish: AzureWish): boolean {
  const matches = ({ port, protocol, nodePort }) =>
    port === listener.port &&
    protocol === listener.protocol &&
    (listener.floating || nodePort === listener.backendPort);
  return listener.internal === wish.internal && wish.ports.some(matches);
}

/** Whether it is also in every other way as the Service wants it. */
function serves(listener, wish: AzureWish): boolean {
  return (
    carries(listener, wish) &&
    wish.families.includes(listener.family) &&
    // Azure has no floating IP for internal IPv6.
    listener.floating === (wish.floating && !(wish.internal && listener.family === "IPv6")) &&
    listener.idleTimeout === (wish.idleTimeout ?? listener.idleTimeout) &&
    pairOf(listener.loadBalancer) === (wish.pair ?? pairOf(listener.loadBalancer))
  );
}
