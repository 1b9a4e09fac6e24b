// What a Node's labels and name say about its VM.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { collectionId, same } from "../../../shared/azure/resource-id.ts";
import { hasComputerName, mayHoldInstance } from "../../../shared/azure/vm-names.ts";
import type { Node } from "../../cluster/node.ts";
import type { Resource, ScaleSet } from "./resources.ts";

export const MANAGED_LABEL = "kubernetes.azure.com/managed";
export const GROUP_LABEL = "kubernetes.azure.com/resource-group";

export type NamedMachine = Resource<{ osProfile?: { readonly computerName?: string } }>;

export const isManaged = (node: Node): boolean => !same(node.labels[MANAGED_LABEL], "false");

/** The Microsoft.Compute provider of the group in which to look for a node by name. */
export function computeOf(config: AzureConfig, node: Node): string {
  const group = node.labels[GROUP_LABEL] ?? "";
  return collectionId(
    config.subscriptionId,
    group === "" ? config.resourceGroup : group,
    "Microsoft.Compute",
  );
}

export function mayHaveInstance({ name, properties }: ScaleSet, nodeName: string): boolean {
  return mayHoldInstance(name, properties, nodeName);
}

/** A flexible scale set's VM has a name that differs from its computer name. */
export function machineNamed<T extends NamedMachine>(
  machines: readonly T[],
  nodeName: string,
): T | undefined {
  return (
    machines.find(({ name }) => same(name, nodeName)) ??
    machines.find(({ properties }) => hasComputerName(properties, nodeName))
  );
}
