// With several load balancers, which one each node is behind.
import type { LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, FAMILIES } from "../../../../shared/cidr.ts";
import type { Node } from "../../../cluster/node.ts";
import { clusterPoolName, INTERNAL_SUFFIX } from "../../model/names.ts";
import { locate } from "../current/vms.ts";
import type { Pass, Stop } from "../builder.ts";
import { isEmptySelector, selects } from "../../model/label-selector.ts";
import type { Site } from "../current/network.ts";

export interface NodePlacement {
  /** The lower-case name of each node's entry. A node that none takes is absent. */
  readonly entryOf: ReadonlyMap<Node, string>;
  readonly homeless: readonly Node[];
  readonly spreadOver: ReadonlySet<string>;
  /** Set while some node's VM could not be read. That node stays where it is. */
  readonly stop: Stop | undefined;
}

/** Only load balancers that exist count, so that no node leaves a pool for one that may never come. */
export function placeNodes(pass: Pass, site: Site, nodes: readonly Node[]): NodePlacement {
  const entries = pass.config.multipleStandardLoadBalancerConfigurations
    .map((entry) => ({
      entry,
      balancers: [entry.name, entry.name + INTERNAL_SUFFIX].map((name) => site.balancer(name)),
    }))
    .filter(
      ({ entry, balancers }) =>
        pass.history.spreadOver?.has(keyOf(entry.name)) ?? balancers.some(({ current }) => current),
    )
    .map(({ entry, balancers }) => {
      const pools = balancers.flatMap((balancer) =>
        FAMILIES.flatMap((family) => balancer.pool(clusterPoolName(pass.clusterName, family)) ?? []),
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

  let stop: Stop | undefined;
  const unplaced: { node: Node; choices: Slot[] }[] = [];
  for (const node of nodes) {
    const location = locate(pass, node);
    const holds = ({ addresses }: Slot) =>
      node.internalIps.some((address) => addresses.has(canonicalAddress(address)));
    const allowed =
      "stop" in location
        ? undefined
        : choicesFor(node, "machine" in location ? location.machine.setName : undefined, entries);
    const present = (allowed ?? entries).find(holds);
    if ("stop" in location) stop = location.stop;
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
  return { entryOf, homeless, stop, spreadOver: new Set(entries.map(({ entry }) => keyOf(entry.name))) };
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
