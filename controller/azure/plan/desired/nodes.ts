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
import { usesAddresses } from "../../model/load-balancer-config.ts";

const UNMANAGED: Exclusion = { reason: `has the label ${MANAGED_LABEL}=false` };
const OTHER_GROUP: Exclusion = { reason: `is in another resource group (label ${GROUP_LABEL})` };
const CONTROL_PLANE: Exclusion = {
  reason: "is a control-plane node",
  remedy: "set excludeMasterFromStandardLB: false in the cloud config",
};

export function addressOfNode({ internalIps }: Node, family: Family): string | undefined {
  const address = internalIps.find((item) => familyOf(item) === family);
  return address && canonicalAddress(address);
}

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
