// With several load balancers, which one each node is behind.
import type { LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES, type Family } from "../../../../shared/cidr.ts";
import type { Node } from "../../../cluster/node.ts";
import { clusterPoolName, INTERNAL_SUFFIX } from "../../model/names.ts";
import { membersByAddress } from "../../model/backend-pool.ts";
import type { BackendPool } from "../../model/resources.ts";
import { Reuse } from "../../model/reuse.ts";
import { locate } from "../current/vms.ts";
import type { PlanBuilder, Blocker } from "../builder.ts";
import { isEmptySelector, selects } from "../../model/label-selector.ts";
import type { Network } from "../current/network.ts";
import { addressesOf, eligibleNodes } from "./nodes.ts";

export interface NodePlacement {
  /** The lower-case name of each node's entry. A node that none takes is absent. */
  readonly entryOf: ReadonlyMap<Node, string>;
  /** By that name, the nodes that belong in its pool of each family. */
  readonly nodesOf: Readonly<Record<Family, ReadonlyMap<string | undefined, readonly Node[]>>>;
  readonly homeless: readonly Node[];
  readonly spreadOver: ReadonlySet<string>;
  /** Set while some node's VM could not be read. That node stays where it is. */
  readonly blocker: Blocker | undefined;
}

interface Slot {
  readonly entry: LoadBalancerEntry;
  readonly pools: readonly BackendPool[];
}

/** Stands for the name of a node's set while its VM cannot be read. */
const UNKNOWN = Symbol();
type SetName = string | undefined | typeof UNKNOWN;

const placements = new Reuse<Omit<NodePlacement, "blocker">>();

/** Only load balancers that exist count, so that no node leaves a pool for one that may never come. */
export function placeNodes(builder: PlanBuilder, network: Network): NodePlacement {
  const { config, clusterName, cluster, history } = builder;
  const slots = config.multipleStandardLoadBalancerConfigurations.flatMap((entry): Slot[] => {
    const pair = [entry.name, entry.name + INTERNAL_SUFFIX].map((name) => network.loadBalancer(name));
    const counts = history.spreadOver?.has(keyOf(entry.name)) ?? pair.some(({ current }) => current);
    const pools = pair.flatMap((loadBalancer) =>
      FAMILIES.flatMap((family) => loadBalancer.pool(clusterPoolName(clusterName, family)) ?? []),
    );
    return counts ? [{ entry, pools }] : [];
  });
  const eligible = eligibleNodes(config, cluster.nodes);
  let blocker: Blocker | undefined;
  const sets = eligible.either.map((node): SetName => {
    const location = locate(builder, node);
    if ("blocker" in location) blocker = location.blocker;
    return "blocker" in location ? UNKNOWN : "machine" in location ? location.machine.setName : undefined;
  });
  const inputs = [...slots.flatMap(({ entry, pools }) => [entry, ...pools]), ...sets];
  const placement = placements.get(eligible, inputs, () => {
    const { entryOf, homeless } = spread(eligible.either, sets, slots);
    const grouped = (family: Family) => Map.groupBy(eligible[family], (node) => entryOf.get(node));
    const spreadOver = new Set(slots.map(({ entry }) => keyOf(entry.name)));
    return { entryOf, homeless, spreadOver, nodesOf: { IPv4: grouped("IPv4"), IPv6: grouped("IPv6") } };
  });
  return { ...placement, blocker };
}

/** A node stays where it is if it may. The others go to the emptiest, those with the fewest choices first. */
function spread(nodes: readonly Node[], sets: readonly SetName[], slots: readonly Slot[]) {
  const entryOf = new Map<Node, string>();
  const sizes = new Map<Slot, number>();
  const sizeOf = (slot: Slot) => sizes.get(slot) ?? 0;
  const assign = (node: Node, slot: Slot) => {
    sizes.set(slot, sizeOf(slot) + 1);
    entryOf.set(node, keyOf(slot.entry.name));
  };
  const primaries = Map.groupBy(slots, ({ entry }) => keyOf(entry.primaryVMSet));

  const unplaced: { node: Node; choices: readonly Slot[] }[] = [];
  for (const [at, node] of nodes.entries()) {
    const set = sets[at];
    const choices =
      set === UNKNOWN ? undefined : ((set ? primaries.get(keyOf(set)) : undefined) ?? selecting(node, slots));
    const addresses = addressesOf([node]);
    const present = (choices ?? slots).find(({ pools }) =>
      pools.some((pool) => addresses.some((address) => membersByAddress(pool).has(address))),
    );
    if (present) assign(node, present);
    else if (choices) unplaced.push({ node, choices });
  }
  unplaced.sort((a, b) => a.choices.length - b.choices.length || (a.node.name < b.node.name ? -1 : 1));
  const homeless: Node[] = [];
  for (const { node, choices } of slots.length > 0 ? unplaced : []) {
    if (choices.length === 0) homeless.push(node);
    else
      assign(
        node,
        choices.reduce((a, b) => (sizeOf(b) < sizeOf(a) ? b : a)),
      );
  }
  return { entryOf, homeless };
}

/** Those whose selector matches the node, or else those without one. */
function selecting(node: Node, slots: readonly Slot[]): Slot[] {
  const matching = slots.filter(
    ({ entry }) => !isEmptySelector(entry.nodeSelector) && selects(entry.nodeSelector, node.labels),
  );
  return matching.length > 0 ? matching : slots.filter(({ entry }) => isEmptySelector(entry.nodeSelector));
}
