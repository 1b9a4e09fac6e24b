// From a Node to its VM.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { parseProviderId, type MachineRef } from "../../../shared/azure/resource-id.ts";
import { quote } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import { computeOf, machineNamed, MANAGED_LABEL, mayHaveInstance } from "../model/node-vms.ts";
import type { ScaleSet } from "../model/resources.ts";
import type { Machine, BatchReader } from "./batch-reader.ts";

/** Throws an error that says what to do if there is no such machine. */
export async function locate(reader: BatchReader, config: AzureConfig, node: Node): Promise<MachineRef> {
  if (node.providerId) {
    const machine = parseProviderId(node.providerId, config.subscriptionId);
    if (machine) return machine;
    throw new Error(
      `its provider ID ${quote(node.providerId)} names no Azure VM. If it is not one, label the Node ${MANAGED_LABEL}=false`,
    );
  }
  const machine = await findByName(reader, config, node.name, computeOf(config, node));
  if (machine) return machine;
  throw new Error("it has no provider ID and no VM has its name. Check that the agent runs on it");
}

/** `compute` is the Microsoft.Compute provider of a resource group, or of the whole subscription. */
export async function findByName(
  reader: BatchReader,
  config: AzureConfig,
  name: string,
  compute: string,
): Promise<MachineRef | undefined> {
  const refOf = (machine?: Machine) =>
    machine && parseProviderId(`azure://${machine.id}`, config.subscriptionId);

  const sets =
    config.vmType === "standard" ? [] : await reader.list<ScaleSet>(`${compute}/virtualMachineScaleSets`);
  for (const { id } of (sets ?? []).filter((set) => mayHaveInstance(set, name))) {
    const instance = machineNamed((await reader.list<Machine>(`${id}/virtualMachines`)) ?? [], name);
    if (instance) return refOf(instance);
  }
  return refOf(machineNamed((await reader.list<Machine>(`${compute}/virtualMachines`)) ?? [], name));
}
