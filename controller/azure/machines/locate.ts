// From a Node to its VM.
import type { VirtualMachineScaleSetProperties } from "@azure/arm-compute";
import type { AzureConfig } from "../../../shared/azure/config.ts";
import { collectionId, parseProviderId, same, type MachineRef } from "../../../shared/azure/resource-id.ts";
import { quote } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import type { Resource } from "../resources.ts";
import type { Machine, Survey } from "./survey.ts";

export const MANAGED_LABEL = "kubernetes.azure.com/managed";
export const GROUP_LABEL = "kubernetes.azure.com/resource-group";

/** An instance's computer name is its scale set's prefix and this many base-36 digits. */
const INSTANCE_DIGITS = 6;

type ScaleSet = Resource<
  Pick<VirtualMachineScaleSetProperties, "orchestrationMode" | "virtualMachineProfile">
>;

export const isManaged = (node: Node): boolean => !same(node.labels[MANAGED_LABEL], "false");

export function computeOf(config: AzureConfig, node: Node): string {
  const group = node.labels[GROUP_LABEL] ?? "";
  return collectionId(
    config.subscriptionId,
    group === "" ? config.resourceGroup : group,
    "Microsoft.Compute",
  );
}

/** Throws an error that says what to do if there is no such machine. */
export async function locate(survey: Survey, config: AzureConfig, node: Node): Promise<MachineRef> {
  if (node.providerId) {
    const machine = parseProviderId(node.providerId, config.subscriptionId);
    if (machine) return machine;
    throw new Error(
      `its provider ID ${quote(node.providerId)} names no Azure VM. If it is not one, label the Node ${MANAGED_LABEL}=false`,
    );
  }
  const machine = await findByName(survey, config, node.name, computeOf(config, node));
  if (machine) return machine;
  throw new Error("it has no provider ID and no VM has its name. Check that the agent runs on it");
}

/** `compute` is the Microsoft.Compute provider of a resource group, or of the whole subscription. */
export async function findByName(
  survey: Survey,
  config: AzureConfig,
  name: string,
  compute: string,
): Promise<MachineRef | undefined> {
  const named = (machine: Machine): boolean => same(machine.properties.osProfile?.computerName, name);
  const refOf = (machine?: Machine) =>
    machine && parseProviderId(`azure://${machine.id}`, config.subscriptionId);

  const sets =
    config.vmType === "standard" ? [] : await survey.list<ScaleSet>(`${compute}/virtualMachineScaleSets`);
  for (const { id, name: setName, properties } of sets ?? []) {
    const prefix = properties.virtualMachineProfile?.osProfile?.computerNamePrefix ?? setName;
    if (same(properties.orchestrationMode, "Flexible") || !same(prefix, name.slice(0, -INSTANCE_DIGITS)))
      continue;
    const instance = (await survey.list<Machine>(`${id}/virtualMachines`))?.find(named);
    if (instance) return refOf(instance);
  }
  const vms = (await survey.list<Machine>(`${compute}/virtualMachines`)) ?? [];
  return refOf(vms.find((vm) => same(vm.name, name)) ?? vms.find(named));
}
