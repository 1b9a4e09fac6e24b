// Pools of network interfaces. The load balancer reports its members, so machines are read only when it disagrees.
import { groupOf, keyOf, parentOf, same } from "../../../../shared/azure/resource-id.ts";
import { EXCLUDE_LABEL, type Node } from "../../../cluster/node.ts";
import { isManaged } from "../../model/node-vms.ts";
import { stateOf } from "../../model/resources.ts";
import * as carriers from "../../model/pool-members.ts";
import { kindOf, scopeOf, type Carrier } from "../../model/pool-members.ts";
import { evictions } from "../desired/nodes.ts";
import { locate, NO_MACHINE, type Machine } from "../current/vms.ts";
import { joinObstacle, poolsHeldBy } from "./memberships.ts";
import { listOf, type Pass, type Stop } from "../builder.ts";
import { carrierMembers, note, type Filling, type Pool } from "../../model/backend-pool.ts";
import { NODES } from "../types.ts";

interface Wish {
  readonly carrier: Carrier;
  readonly join: Pool[];
  readonly leave: Set<string>;
  /** Its last write failed, so what it shows did not take effect. */
  again: boolean;
  /** The model that has to be written first. */
  readonly scaleSetId: string | undefined;
}

/** Collects what every pool wants of each machine and model, so that each gets one write. */
export class InterfacePools {
  readonly #pass: Pass;
  readonly #wishes = new Map<string, Wish>();

  constructor(pass: Pass) {
    this.#pass = pass;
  }

  fill(pool: Pool, filling: Filling): void {
    const pass = this.#pass;
    const members = carrierMembers(pool.current);
    const scaleSets = new Map<string, { id: string; since: number }>();
    for (const node of pool.wanted) {
      const location = locate(pass, node);
      if ("stop" in location) note(filling, location.stop);
      else if ("exclusion" in location) {
        filling.unable.set(node, location.exclusion);
        if (location.missingFrom) pass.recheck(location.missingFrom);
      } else {
        const { carrier, scaleSetId: id } = location.machine;
        if (id && !scaleSets.has(keyOf(id)))
          scaleSets.set(keyOf(id), { id, since: pass.history.seenAt(node.uid) });
        if (!members.has(keyOf(carrier))) this.#join(pool, node, location.machine, filling);
      }
    }
    for (const { id, since } of scaleSets.values()) this.#joinModel(pool, id, since, filling);
    this.#evict(pool, members);
    if (pass.config.removeExcludedScaleSetsFromPools) this.#evictModels(pool);
  }

  /** Takes every machine and model out of a pool. Returns undefined once none is left in it. */
  empty(
    pool: Pick<Pool, "id" | "current">,
    { interfaces, thorough }: { interfaces: boolean; thorough: boolean },
  ): Stop | undefined {
    const pass = this.#pass;
    const key = keyOf(pool.id);
    const holds = (carrier: Carrier) => poolsHeldBy(carriers.interfacesIn(carrier)).has(key);
    const members = [...carrierMembers(pool.current).values()];
    const stops: (Stop | undefined)[] = [];
    const reported = new Set(
      members.filter((id) => kindOf(id) === "scale set instance").map((id) => keyOf(parentOf(id))),
    );
    const groups = new Set([pass.config.resourceGroup, ...[...reported].map(groupOf)].map(keyOf));

    for (const group of pass.config.vmType === "standard" && reported.size === 0 ? [] : groups) {
      const scaleSets = pass.read<Carrier>(listOf(pass.layout.scaleSets(group)));
      stops.push(scaleSets.stop);
      for (const scaleSet of scaleSets.items.values()) {
        if (holds(scaleSet)) stops.push(this.#leave(scaleSet, key));
        const scope = carriers.instancesOf(pass.config, scaleSet.id);
        const loaded = [
          ...((pass.observed.get(keyOf(scope.id))?.items?.values() ?? []) as Iterable<Carrier>),
        ];
        const suspect =
          reported.has(keyOf(scaleSet.id)) ||
          holds(scaleSet) ||
          loaded.some(holds) ||
          (thorough && this.#hasNodes(scaleSet.id));
        if (!suspect || same(scaleSet.properties.orchestrationMode, "Flexible")) continue;
        const instances = pass.read<Carrier>(scope);
        stops.push(
          instances.stop,
          ...[...instances.items.values()].filter(holds).map((instance) => this.#leave(instance, key)),
        );
      }
    }
    for (const id of members.filter((item) => interfaces || kindOf(item) !== "network interface")) {
      stops.push(this.#leaveReported(id, key));
    }
    return stops.find((stop) => stop?.state === "failed") ?? stops.find((stop) => stop !== undefined);
  }

  /**
   * Proposes the writes, less any join of a `closed` pool.
   * A model goes before its machines, so that an upgrade in between loses nothing.
   */
  flush(closed: ReadonlySet<Pool>): void {
    const pass = this.#pass;
    const { config, history } = pass;
    for (const id of history.shaken.filter((item) => !item.includes("/loadbalancers/"))) {
      // A failed operation leaves its change showing, and Azure repairs that with another write.
      const { carrier } = this.#read(id);
      if (carrier && stateOf(carrier) === "failed") this.#wish(carrier).again = true;
    }
    const changes = [...this.#wishes].flatMap(([key, wish]) => {
      const body = carriers.bodyOf(
        wish.carrier,
        { ...wish, join: wish.join.filter((pool) => !closed.has(pool)) },
        wish,
      );
      return body ? [{ key, body, ...wish }] : [];
    });
    const changing = new Set(changes.map(({ key }) => key));
    for (const { carrier, body, scaleSetId } of changes) {
      const { id, etag } = carrier;
      const scope = scopeOf(config, id);
      const model = scaleSetId && keyOf(scaleSetId);
      const scaleSet = scaleSetId && this.#modelGroup(scaleSetId) ? this.#read(scaleSetId) : undefined;
      const modelFirst =
        model &&
        ((changing.has(model) && !history.failure(model, NODES)) || scaleSet?.stop?.state === "waiting");
      // A scale set is busy for as long as any instance is, and takes a write all the same.
      const busy = (kindOf(id) !== "scale set" || carriers.isDeleting(carrier)) && pass.busy(carrier, scope);
      if (modelFirst || busy) {
        pass.request(kindOf(id), id, [NODES]);
        continue;
      }
      const lane = carriers.laneOf(config, id, scaleSet?.carrier);
      const outdates = [scope, listOf(pass.layout.loadBalancers)] as const;
      pass.propose({
        kind: kindOf(id),
        method: "PUT",
        id,
        resource: id,
        etag,
        body,
        lane,
        parties: [NODES],
        outdates,
      });
    }
  }

  #read(id: string, since = 0): { carrier: Carrier | undefined; stop: Stop | undefined } {
    const { items, stop } = this.#pass.read<Carrier>(scopeOf(this.#pass.config, id), since);
    return { carrier: items.get(keyOf(id)), stop };
  }

  #wish(
    carrier: Carrier,
    scaleSetId = kindOf(carrier.id) === "scale set instance" ? parentOf(carrier.id) : undefined,
  ): Wish {
    const wish = this.#wishes.get(keyOf(carrier.id)) ?? {
      carrier,
      join: [],
      leave: new Set(),
      again: false,
      scaleSetId,
    };
    this.#wishes.set(keyOf(carrier.id), wish);
    return wish;
  }

  #progress({ id, name }: Carrier): Stop {
    const failure = this.#pass.history.failure(keyOf(id), NODES);
    return failure
      ? { state: "failed", message: failure }
      : { state: "waiting", message: `${kindOf(id)} ${name}` };
  }

  /** The load balancer and a machine's list disagree, so one of them is out of date. */
  #recheck(id: string): void {
    this.#pass.recheck(scopeOf(this.#pass.config, id));
    this.#pass.recheck(listOf(this.#pass.layout.loadBalancers));
  }

  #join(pool: Pool, node: Node, machine: Machine, filling: Filling): void {
    const pass = this.#pass;
    const { carrier, stop } = this.#read(machine.carrier, pass.history.seenAt(node.uid));
    if (stop && (!carrier || stop.state === "failed")) return note(filling, stop);
    const holds = carrier !== undefined && poolsHeldBy(carriers.interfacesIn(carrier)).has(keyOf(pool.id));
    const obstacle = carrier
      ? (carriers.unfitness(carrier) ??
        (holds ? undefined : joinObstacle(carriers.primaryInterfaceIn(carrier), pool)))
      : NO_MACHINE;
    if (!carrier || obstacle) {
      filling.unable.set(node, obstacle ?? NO_MACHINE);
      pass.recheck(scopeOf(pass.config, machine.carrier));
    } else if (holds && stateOf(carrier) !== "failed") {
      this.#recheck(carrier.id);
      if (stateOf(carrier) === "busy") filling.pending = true;
      else filling.present.push(node);
    } else if (!holds && kindOf(carrier.id) === "network interface" && stateOf(carrier) === "failed") {
      filling.unable.set(node, {
        reason: "has a network interface in the Failed state",
        remedy: `repair interface ${carrier.name}`,
      });
      pass.recheck(scopeOf(pass.config, carrier.id));
    } else {
      const wish = this.#wish(carrier, machine.scaleSetId);
      wish.join.push(pool);
      wish.again ||= holds;
      filling.joining.add(node);
      note(filling, this.#progress(carrier));
    }
  }

  /** Models in other groups are not ours to change. */
  #modelGroup(scaleSetId: string): boolean {
    return same(groupOf(scaleSetId), this.#pass.config.resourceGroup);
  }

  #joinModel(pool: Pool, scaleSetId: string, since: number, filling: Filling): void {
    if (!this.#modelGroup(scaleSetId)) return;
    const { carrier, stop } = this.#read(scaleSetId, since);
    if (!carrier)
      return stop ? note(filling, stop) : this.#pass.recheck(scopeOf(this.#pass.config, scaleSetId));
    const skipped =
      carriers.isDeleting(carrier) || (pool.family === "IPv6" && carriers.breaksWithIpv6(carrier));
    if (skipped || !carriers.bodyOf(carrier, { join: [pool], leave: new Set() })) return;
    this.#wish(carrier).join.push(pool);
    note(filling, this.#progress(carrier));
  }

  #leave(carrier: Carrier, poolKey: string): Stop {
    this.#wish(carrier).leave.add(poolKey);
    return this.#progress(carrier);
  }

  /** For a member that the load balancer reports. */
  #leaveReported(id: string, poolKey: string): Stop | undefined {
    const { carrier, stop } = this.#read(id);
    if (stop) return stop;
    if (carrier && poolsHeldBy(carriers.interfacesIn(carrier)).has(poolKey))
      return this.#leave(carrier, poolKey);
    this.#recheck(id);
    if (!carrier || stateOf(carrier) === "succeeded") return undefined;
    if (stateOf(carrier) === "failed") this.#wish(carrier).again = true;
    return this.#progress(carrier);
  }

  #evict(pool: Pool, members: ReadonlyMap<string, string>): void {
    const { config, cluster, history } = this.#pass;
    // A Node that has registered again is on the same machine.
    const back = new Set(
      this.#machinesOf(history.departed.length > 0 ? cluster.nodes : []).map(({ carrier }) => keyOf(carrier)),
    );
    const unwelcome = [
      ...this.#machinesOf(cluster.nodes.filter((node) => evictions(config, node).length > 0)),
      ...this.#machinesOf(history.departed.filter(({ providerId }) => providerId)).filter(
        ({ carrier }) => !back.has(keyOf(carrier)),
      ),
    ];
    const leaving = new Set(unwelcome.map(({ carrier }) => keyOf(carrier))).intersection(members);
    // An empty pool may cut the nodes off from the internet, so the last members stay.
    if (leaving.size === members.size) return;
    for (const id of [...leaving].flatMap((key) => members.get(key) ?? [])) {
      const { carrier } = this.#read(id);
      if (!carrier || !carriers.unfitness(carrier)) this.#leaveReported(id, keyOf(pool.id));
    }
  }

  /** A scale set whose nodes all have the exclusion label leaves as a whole, so that new instances stay out. */
  #evictModels(pool: Pool): void {
    const located = this.#pass.cluster.nodes.flatMap((node) =>
      this.#machinesOf([node]).map(({ scaleSetId }) => ({ node, scaleSetId })),
    );
    for (const [id, entries] of pool.wanted.length === 0
      ? []
      : Map.groupBy(located, ({ scaleSetId }) => keyOf(scaleSetId ?? ""))) {
      if (!id || !this.#modelGroup(id) || !entries.every(({ node }) => EXCLUDE_LABEL in node.labels))
        continue;
      const { carrier } = this.#read(entries[0]?.scaleSetId ?? id);
      if (carrier && poolsHeldBy(carriers.interfacesIn(carrier)).has(keyOf(pool.id)))
        this.#leave(carrier, keyOf(pool.id));
    }
  }

  #machinesOf(nodes: readonly Node[]): Machine[] {
    return nodes
      .filter((node) => node.providerId || isManaged(node))
      .map((node) => locate(this.#pass, node))
      .flatMap((location) => ("machine" in location ? [location.machine] : []));
  }

  #hasNodes(scaleSetId: string): boolean {
    const prefix = `${keyOf(scaleSetId.slice(scaleSetId.search(/\/resourceGroups\//i)))}/`;
    return this.#pass.cluster.nodes.some(({ providerId }) => keyOf(providerId).includes(prefix));
  }
}
