// With several load balancers, which one each node is behind.
import type { LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, FAMILIES } from "../../../../shared/cidr.ts";
import type { Node } from "../../../cluster/node.ts";
import { clusterPoolName, INTERNAL_SUFFIX } from "../../model/names.ts";
import { locate } from "../current/vms.ts";
import type { PlanBuilder, Blocker } from "../builder.ts";
import { isEmptySelector, selects } from "../../model/label-selector.ts";
import type { Network } from "../current/network.ts";

export interface NodePlacement {
  /** The lower-case name of each node's entry. A node that none takes is absent. */
  readonly entryOf: ReadonlyMap<Node, string>;
  readonly homeless: readonly Node[];
  readonly spreadOver: ReadonlySet<string>;
  /** Set while some node's VM could not be read. That node stays where it is. */
  readonly blocker: Blocker | undefined;
}

/** Only load balancers that exist count, so that no node leaves a pool for one that may never come. */
export function placeNodes(builder: PlanBuilder, network: Network, nodes: readonly Node[]): NodePlacement {
  const entries = builder.config.multipleStandardLoadBalancerConfigurations
    .map((entry) => ({
      entry,
      loadBalancers: [entry.name, entry.name + INTERNAL_SUFFIX].map((name) => network.loadBalancer(name)),
    }))
    .filter(
      ({ entry, loadBalancers }) =>
        builder.history.spreadOver?.has(keyOf(entry.name)) ?? loadBalancers.some(({ current }) => current),
    )
    .map(({ entry, loadBalancers }) => {
      const pools = loadBalancers.flatMap((loadBalancer) =>
        FAMILIES.flatMap((family) => loadBalancer.pool(clusterPoolName(builder.clusterName, family)) ?? []),
      );
      const members = pools.flatMap(({ properties }) => properties.loadBalancerBackendAddresses ?? []);
      return {
        entry,
        size: 0,
        addresses: new Set(members.map(({ properties }) => canonicalAddress(properties.ipAddress ?? ""))),
      };
    });
  type Slot = (typeof entries)[number];
  const entryOf = new Map<Node, string>();
  const assign = (node: Node, slot: Slot) => {
    slot.size++;
    entryOf.set(node, keyOf(slot.entry.name));
  };

  let blocker: Blocker | undefined;
  const unplaced: { node: Node; choices: Slot[] }[] = [];
  for (const node of nodes) {
    const location = locate(builder, node);
    const holds = ({ addresses }: Slot) =>
      node.internalIps.some((address) => addresses.has(canonicalAddress(address)));
    const allowed =
      "blocker" in location
        ? undefined
        : choicesFor(node, "machine" in location ? location.machine.setName : undefined, entries);
    const present = (allowed ?? entries).find(holds);
    if ("blocker" in location) blocker = location.blocker;
    if (present) assign(node, present);
    else if (allowed) unplaced.push({ node, choices: allowed });
  }
  for (const { node, choices } of unplaced.sort(
    (a, b) => a.choices.length - b.choices.length || (a.node.name < b.node.name ? -1 : 1),
  )) {
    if (choices.length > 0)
      assign(
        node,
        choices.reduce((a, b) => (b.size < a.size ? b : a)),
      );
  }
  const homeless =
    entries.length === 0
      ? []
      : unplaced.filter(({ choices }) => choices.length === 0).map(({ node }) => node);
  return { entryOf, homeless, blocker, spreadOver: new Set(entries.map(({ entry }) => keyOf(entry.name))) };
}

function choicesFor<T extends { entry: LoadBalancerEntry }>(
  node: Node,
  setName: string | undefined,
  entries: readonly T[],
): T[] {
  const primary = entries.filter(({ entry }) => same(entry.primaryVMSet, setName));
  if (primary.length > 0) return primary;
  const selecting = entries.filter(
    ({ entry }) => !isEmptySelector(entry.nodeSelector) && selects(entry.nodeSelector, node.labels),
  );
  return selecting.length > 0
    ? selecting
    : entries.filter(({ entry }) => isEmptySelector(entry.nodeSelector));
}
