// From a Node to its VM.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { groupOf, keyOf, parseProviderId, type MachineRef } from "../../../shared/azure/resource-id.ts";
import { quote } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import { computeOf, machineNamed, MANAGED_LABEL, mayHaveInstance } from "../model/node-vms.ts";
import type { ScaleSet } from "../model/resources.ts";
import { unlessForbidden, type Machine, type BatchReader } from "./batch-reader.ts";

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
  return (await findAllByName(reader, config, name, compute))[0];
}

/** Scale sets' instances come first. With `thorough`, neither `vmType` nor a first find cuts the search short. */
export async function findAllByName(
  reader: BatchReader,
  config: AzureConfig,
  name: string,
  compute: string,
  thorough = false,
): Promise<MachineRef[]> {
  const hasSets = config.vmType !== "standard";
  const listing =
    hasSets || thorough ? reader.list<ScaleSet>(`${compute}/virtualMachineScaleSets`) : Promise.resolve([]);
  // A role for a cluster of plain VMs need not cover scale sets.
  const sets = (await (hasSets ? listing : unlessForbidden(listing))) ?? [];
  const found: MachineRef[] = [];
  for (const parent of [...sets.filter((set) => mayHaveInstance(set, name)).map(({ id }) => id), compute]) {
    if (found.length > 0 && !thorough) break;
    const machines = reader.list<Machine>(`${parent}/virtualMachines`);
    const setsOnly = thorough && parent === compute && config.disableAvailabilitySetNodes;
    const listed = (await (setsOnly ? unlessForbidden(machines) : machines)) ?? [];
    // A subscription can hold several of one name, each in its own group.
    for (const inGroup of Map.groupBy(listed, ({ id }) => keyOf(groupOf(id))).values()) {
      const machine = machineNamed(inGroup, name);
      const ref = machine && refOf(machine, config);
      if (ref) found.push(ref);
    }
  }
  return found;
}

export function refOf({ id }: Machine, config: AzureConfig): MachineRef | undefined {
  return parseProviderId(`azure://${id}`, config.subscriptionId);
}
