// Pools of network interfaces. The load balancer reports its members, so machines are read only when it disagrees.
import { groupOf, keyOf, parentOf, same } from "../../../../shared/azure/resource-id.ts";
import { EXCLUDE_LABEL, type Node } from "../../../cluster/node.ts";
import { isManaged } from "../../model/node-vms.ts";
import { stateOf } from "../../model/resources.ts";
import * as poolMembers from "../../model/pool-members.ts";
import { kindOf, scopeOf, type PoolMember } from "../../model/pool-members.ts";
import { attachedMembers, type Pool } from "../../model/backend-pool.ts";
import { poolsHeldBy, joinObstacle } from "../../model/memberships.ts";
import { listOf } from "../../model/read-targets.ts";
import { evictions, addressOfNode } from "../desired/nodes.ts";
import { locate, NO_MACHINE, type Machine } from "../current/vms.ts";
import { gravest, type PlanBuilder, type Blocker } from "../builder.ts";
import { NODES } from "../types.ts";
import { note, noteNode, type PoolProgress } from "./pool-progress.ts";

interface MembershipChange {
  readonly poolMember: PoolMember;
  /** With the address of the node that joins, if it is a machine. */
  readonly join: { readonly pool: Pool; readonly address?: string }[];
  readonly leave: Set<string>;
  /** Its last write failed, so what it shows did not take effect. */
  again: boolean;
  /** The model that has to be written first. */
  readonly scaleSetId: string | undefined;
}

/** Collects what every pool wants of each machine and model, so that each gets one write. */
export class InterfacePools {
  readonly #builder: PlanBuilder;
  readonly #changes = new Map<string, MembershipChange>();
  /** Scale sets that are newer than their list. */
  readonly #unreadModels = new Set<string>();

  constructor(builder: PlanBuilder) {
    this.#builder = builder;
  }

  fill(pool: Pool, progress: PoolProgress): void {
    const builder = this.#builder;
    const members = attachedMembers(pool.current);

    const scaleSets = new Map<string, { id: string; since: number }>();
    for (const node of pool.wanted) {
      const location = locate(builder, node);
      if ("blocker" in location) noteNode(builder, progress, node, location.blocker);
      else if ("exclusion" in location) {
        progress.unable.set(node, location.exclusion);
        if (location.missingFrom) builder.recheck(location.missingFrom);
      } else {
        const { poolMember, scaleSetId: id } = location.machine;
        if (id && !scaleSets.has(keyOf(id)))
          scaleSets.set(keyOf(id), { id, since: builder.history.seenAt(node.uid) });
        if (!members.has(keyOf(poolMember))) this.#join(pool, node, location.machine, progress);
      }
    }
    for (const { id, since } of scaleSets.values()) this.#joinModel(pool, id, since, progress);
    this.#evict(pool, members);
    if (builder.config.removeExcludedScaleSetsFromPools) this.#evictModels(pool);
  }

  /** Takes every machine and model out of a pool. Returns undefined once none is left in it. */
  empty(
    pool: Pick<Pool, "id" | "current">,
    { interfaces, thorough }: { interfaces: boolean; thorough: boolean },
  ): Blocker | undefined {
    const builder = this.#builder;
    const key = keyOf(pool.id);
    const holds = (poolMember: PoolMember) => poolsHeldBy(poolMembers.interfacesIn(poolMember)).has(key);
    const members = [...attachedMembers(pool.current).values()];
    const blockers: (Blocker | undefined)[] = [];
    const reported = new Set(
      members.filter((id) => kindOf(id) === "scale set instance").map((id) => keyOf(parentOf(id))),
    );
    const groups = new Set([builder.config.resourceGroup, ...[...reported].map(groupOf)].map(keyOf));

    for (const group of builder.config.vmType === "standard" && reported.size === 0 ? [] : groups) {
      const scaleSets = builder.read<PoolMember>(listOf(builder.ids.scaleSets(group)));
      blockers.push(scaleSets.blocker);
      for (const scaleSet of scaleSets.items.values()) {
        if (holds(scaleSet)) blockers.push(this.#leave(scaleSet, key));
        const scope = poolMembers.instancesOf(builder.config, scaleSet.id);
        const suspect =
          reported.has(keyOf(scaleSet.id)) ||
          holds(scaleSet) ||
          builder.observed.has(keyOf(scope.id)) ||
          (thorough && this.#hasNodes(scaleSet.id));
        if (!suspect || same(scaleSet.properties.orchestrationMode, "Flexible")) continue;
        // The list only says where to look. It is not read again after each write.
        const instances = builder.read<PoolMember>(scope);
        blockers.push(instances.blocker);
        for (const { id } of instances.items.values().filter(holds)) {
          const { poolMember, blocker } = this.#read(id);
          blockers.push(
            blocker ?? (poolMember && holds(poolMember) ? this.#leave(poolMember, key) : undefined),
          );
        }
      }
    }
    for (const id of members.filter((item) => interfaces || kindOf(item) !== "network interface")) {
      blockers.push(this.#leaveReported(id, key));
    }
    return gravest(blockers);
  }

  /** A model goes before its machines, so that an upgrade in between loses nothing. */
  planWrites(mayJoin: (pool: Pool, address?: string) => boolean): void {
    const builder = this.#builder;
    const { config, history } = builder;
    for (const id of history.failedNodeWrites.filter((item) => !item.includes("/loadbalancers/")))
      this.#repair(id);
    // One failed interface in a pool makes Azure refuse every write to its load balancer.
    for (const { poolMember } of this.#machinesOf(
      history.unprovisioned.length > 0 ? builder.cluster.nodes : [],
    ))
      if (history.unprovisioned.some((id) => `${id}/`.startsWith(`${keyOf(poolMember)}/`)))
        this.#repair(poolMember);
    const changes = [...this.#changes].flatMap(([key, change]) => {
      const body = poolMembers.bodyOf(
        change.poolMember,
        {
          ...change,
          join: change.join.filter(({ pool, address }) => mayJoin(pool, address)).map(({ pool }) => pool),
        },
        change,
      );
      return body ? [{ key, body, ...change }] : [];
    });
    const changing = new Set(changes.map(({ key }) => key));
    for (const { poolMember, body, scaleSetId } of changes) {
      const { id, etag } = poolMember;
      const scope = scopeOf(config, id);
      const model = scaleSetId && keyOf(scaleSetId);
      const scaleSet = scaleSetId && this.#modelGroup(scaleSetId) ? this.#read(scaleSetId) : undefined;
      const modelFirst =
        model &&
        ((changing.has(model) && !history.failure(model, NODES)) ||
          this.#unreadModels.has(model) ||
          scaleSet?.blocker?.state === "waiting");
      // A scale set is busy for as long as any instance is, and takes a write all the same.
      const busy =
        (kindOf(id) !== "scale set" || poolMembers.isDeleting(poolMember)) && builder.busy(poolMember, scope);
      if (modelFirst || busy) {
        builder.request(kindOf(id), id, [NODES]);
        continue;
      }
      const lane = poolMembers.laneOf(config, id, scaleSet?.poolMember);
      const outdates = [scope, listOf(builder.ids.loadBalancers)] as const;
      builder.propose({
        kind: kindOf(id),
        method: "PUT",
        id,
        resource: id,
        etag,
        body,
        lane,
        requesters: [NODES],
        outdates,
      });
    }
  }

  /** A failed operation leaves its change showing, and Azure repairs that with another write. */
  #repair(id: string): void {
    const { poolMember } = this.#read(id);
    if (poolMember && stateOf(poolMember) === "failed" && !poolMembers.unfitness(poolMember))
      this.#change(poolMember).again = true;
  }

  #read(id: string, since = 0): { poolMember: PoolMember | undefined; blocker: Blocker | undefined } {
    const { items, blocker } = this.#builder.read<PoolMember>(scopeOf(this.#builder.config, id), since);
    return { poolMember: items.get(keyOf(id)), blocker };
  }

  #change(
    poolMember: PoolMember,
    scaleSetId = kindOf(poolMember.id) === "scale set instance" ? parentOf(poolMember.id) : undefined,
  ): MembershipChange {
    const change = this.#changes.get(keyOf(poolMember.id)) ?? {
      poolMember,
      join: [],
      leave: new Set(),
      again: false,
      scaleSetId,
    };
    this.#changes.set(keyOf(poolMember.id), change);
    return change;
  }

  #progress({ id }: PoolMember): Blocker {
    return this.#builder.progressOf(kindOf(id), id, NODES);
  }

  /** The load balancer and a machine's list disagree, so one of them is out of date. */
  #recheck(id: string): void {
    this.#builder.recheck(scopeOf(this.#builder.config, id));
    this.#builder.recheck(listOf(this.#builder.ids.loadBalancers));
  }

  #join(pool: Pool, node: Node, machine: Machine, progress: PoolProgress): void {
    const builder = this.#builder;
    const { poolMember, blocker } = this.#read(machine.poolMember, builder.history.seenAt(node.uid));
    if (blocker && (!poolMember || blocker.state === "failed"))
      return noteNode(builder, progress, node, blocker);
    const holds =
      poolMember !== undefined && poolsHeldBy(poolMembers.interfacesIn(poolMember)).has(keyOf(pool.id));
    const obstacle = poolMember
      ? (poolMembers.unfitness(poolMember) ??
        (holds ? undefined : joinObstacle(poolMembers.primaryInterfaceIn(poolMember), pool)))
      : NO_MACHINE;
    if (!poolMember || obstacle) {
      progress.unable.set(node, obstacle ?? NO_MACHINE);
      builder.recheck(scopeOf(builder.config, machine.poolMember));
    } else if (holds && stateOf(poolMember) !== "failed") {
      this.#recheck(poolMember.id);
      if (stateOf(poolMember) === "busy") noteNode(builder, progress, node, this.#progress(poolMember));
      else progress.present.push(node);
    } else if (!holds && kindOf(poolMember.id) === "network interface" && stateOf(poolMember) === "failed") {
      progress.unable.set(node, {
        reason: "has a network interface in the Failed state",
        remedy: `repair interface ${poolMember.name}`,
      });
      // Our own write may have left it so. It joins once repaired, as a failed member would stop the load balancer.
      this.#change(poolMember).again = true;
      builder.recheck(scopeOf(builder.config, poolMember.id));
    } else {
      const change = this.#change(poolMember, machine.scaleSetId);
      change.join.push({ pool, address: addressOfNode(node, pool.family) });
      change.again ||= holds;
      progress.joining.add(node);
      noteNode(builder, progress, node, this.#progress(poolMember));
    }
  }

  /** Models in other groups are not ours to change. */
  #modelGroup(scaleSetId: string): boolean {
    return same(groupOf(scaleSetId), this.#builder.config.resourceGroup);
  }

  #joinModel(pool: Pool, scaleSetId: string, since: number, progress: PoolProgress): void {
    if (!this.#modelGroup(scaleSetId)) return;
    const { poolMember, blocker } = this.#read(scaleSetId, since);
    if (!poolMember && blocker?.state === "waiting") this.#unreadModels.add(keyOf(scaleSetId));
    if (!poolMember)
      return blocker
        ? note(progress, blocker, since)
        : this.#builder.recheck(scopeOf(this.#builder.config, scaleSetId));
    const skipped =
      poolMembers.isDeleting(poolMember) ||
      (pool.family === "IPv6" && poolMembers.breaksWithIpv6(poolMember));
    if (skipped || !poolMembers.bodyOf(poolMember, { join: [pool], leave: new Set() })) return;
    this.#change(poolMember).join.push({ pool });
    note(progress, this.#progress(poolMember), since);
  }

  #leave(poolMember: PoolMember, poolKey: string): Blocker {
    this.#change(poolMember).leave.add(poolKey);
    return this.#progress(poolMember);
  }

  /** For a member that the load balancer reports. */
  #leaveReported(id: string, poolKey: string): Blocker | undefined {
    const { poolMember, blocker } = this.#read(id);
    if (blocker) return blocker;
    if (poolMember && poolsHeldBy(poolMembers.interfacesIn(poolMember)).has(poolKey))
      return this.#leave(poolMember, poolKey);
    this.#recheck(id);
    if (!poolMember || stateOf(poolMember) === "succeeded") return undefined;
    if (stateOf(poolMember) === "failed") this.#change(poolMember).again = true;
    return this.#progress(poolMember);
  }

  #evict(pool: Pool, members: ReadonlyMap<string, string>): void {
    const { config, cluster } = this.#builder;
    const { departed = [] } = cluster;
    // A Node that has registered again is on the same machine.
    const back = new Set(
      this.#machinesOf(departed.length > 0 ? cluster.nodes : []).map(({ poolMember }) => keyOf(poolMember)),
    );
    const unwelcome = [
      ...this.#machinesOf(cluster.nodes.filter((node) => evictions(config, node).length > 0)),
      ...this.#machinesOf(departed.filter(({ providerId }) => providerId)).filter(
        ({ poolMember }) => !back.has(keyOf(poolMember)),
      ),
    ];
    const leaving = new Set(unwelcome.map(({ poolMember }) => keyOf(poolMember))).intersection(members);
    // An empty pool may cut the nodes off from the internet, so the last members stay.
    if (leaving.size === members.size) return;
    for (const id of [...leaving].flatMap((key) => members.get(key) ?? [])) {
      const { poolMember } = this.#read(id);
      if (!poolMember || !poolMembers.unfitness(poolMember)) this.#leaveReported(id, keyOf(pool.id));
    }
  }

  /** A scale set whose nodes all have the exclusion label leaves as a whole, so that new instances stay out. */
  #evictModels(pool: Pool): void {
    const located = this.#builder.cluster.nodes.flatMap((node) =>
      this.#machinesOf([node]).map(({ scaleSetId }) => ({ node, scaleSetId })),
    );
    for (const [id, entries] of pool.wanted.length === 0
      ? []
      : Map.groupBy(located, ({ scaleSetId }) => keyOf(scaleSetId ?? ""))) {
      if (!id || !this.#modelGroup(id) || !entries.every(({ node }) => EXCLUDE_LABEL in node.labels))
        continue;
      const { poolMember } = this.#read(entries[0]?.scaleSetId ?? id);
      if (poolMember && poolsHeldBy(poolMembers.interfacesIn(poolMember)).has(keyOf(pool.id)))
        this.#leave(poolMember, keyOf(pool.id));
    }
  }

  #machinesOf(nodes: readonly Node[]): Machine[] {
    return nodes
      .filter((node) => node.providerId || isManaged(node))
      .map((node) => locate(this.#builder, node))
      .flatMap((location) => ("machine" in location ? [location.machine] : []));
  }

  #hasNodes(scaleSetId: string): boolean {
    const prefix = `${keyOf(scaleSetId.slice(scaleSetId.search(/\/resourceGroups\//i)))}/`;
    return this.#builder.cluster.nodes.some(({ providerId }) => keyOf(providerId).includes(prefix));
  }
}
