// Which nodes belong in a pool, and why the others do not.
import type { AzureConfig } from "../../../../shared/azure/config/config.ts";
import { same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, familyOf, type Family } from "../../../../shared/cidr.ts";
import {
  EXCLUDE_LABEL,
  exclusionsOf,
  isControlPlane,
  LABELLED_OUT,
  type Exclusion,
  type Node,
} from "../../../cluster/node.ts";
import { GROUP_LABEL, isManaged, MANAGED_LABEL } from "../../model/node-vms.ts";
import { perObject, Reuse } from "../../model/reuse.ts";
import { usesAddresses } from "../../model/load-balancer-config.ts";

const UNMANAGED: Exclusion = { reason: `has the label ${MANAGED_LABEL}=false` };
const OTHER_GROUP: Exclusion = { reason: `is in another resource group (label ${GROUP_LABEL})` };
const CONTROL_PLANE: Exclusion = {
  reason: "is a control-plane node",
  remedy: "set excludeMasterFromStandardLB: false in the cloud config",
};

export const addressOfNode = (node: Node, family: Family): string | undefined => firstAddresses(node)[family];

const firstAddresses = perObject(({ internalIps }: Node) => {
  const first = (family: Family) => {
    const address = internalIps.find((item) => familyOf(item) === family);
    return address && canonicalAddress(address);
  };
  return { IPv4: first("IPv4"), IPv6: first("IPv6") };
});

/** Empty for a node that belongs. */
export function poolExclusions(config: AzureConfig, node: Node, family: Family): Exclusion[] {
  const controlPlane = config.excludeMasterFromStandardLB && isControlPlane(node) ? [CONTROL_PLANE] : [];
  const general = [...controlPlane, ...exclusionsOf(node)];
  if (!usesAddresses(config)) return [...new Set([...general, ...evictions(config, node)])];
  return [
    ...general,
    ...(isManaged(node) ? [] : [UNMANAGED]),
    ...(addressOfNode(node, family) ? [] : [{ reason: `has no ${family} InternalIP` }]),
  ];
}

/** The reasons that take a node out of a pool of interfaces. The others only keep it from joining. */
export function evictions({ resourceGroup }: AzureConfig, node: Node): Exclusion[] {
  const { labels } = node;
  return [
    // With any value, "false" included: the Go controller would take the node out again after a hand-back.
    ...(EXCLUDE_LABEL in labels ? [LABELLED_OUT] : []),
    ...(isManaged(node) ? [] : [UNMANAGED]),
    ...(labels[GROUP_LABEL] && !same(labels[GROUP_LABEL], resourceGroup) ? [OTHER_GROUP] : []),
  ];
}

export const addressesOf = (nodes: readonly Node[]): string[] =>
  nodes.flatMap(({ internalIps }) => internalIps.map(canonicalAddress));

const eligible = new Reuse<Record<Family | "either", readonly Node[]>>();

/** The nodes that belong in a pool of each family. */
export function eligibleNodes(config: AzureConfig, nodes: readonly Node[]) {
  return eligible.get(nodes, [config], () => {
    const of = (family: Family) => nodes.filter((node) => poolExclusions(config, node, family).length === 0);
    const [IPv4, IPv6] = [of("IPv4"), of("IPv6")];
    return { IPv4, IPv6, either: [...new Set([...IPv4, ...IPv6])] };
  });
}

const byAddress = perObject((nodes: readonly Node[]) => {
  const index = (family: Family) =>
    Map.groupBy(nodes.keys(), (at) => addressOfNode(nodes[at] as Node, family));
  return { IPv4: index("IPv4"), IPv6: index("IPv6") };
});

/** The nodes that have one of these addresses, in the cluster's order. */
export function nodesAt(
  addresses: ReadonlyMap<string, unknown>,
  nodes: readonly Node[],
  family: Family,
): Node[] {
  const index = byAddress(nodes)[family];
  return [...addresses.keys()]
    .flatMap((address) => index.get(address) ?? [])
    .sort((a, b) => a - b)
    .map((at) => nodes[at] as Node);
}
