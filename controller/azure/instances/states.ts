// Whether a node's VM exists and runs. "gone" deletes a Node, so every doubt is "unknown".
import { parseProviderId, same, type MachineRef } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import { summarise } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import type { InstanceState } from "../../cloud/instances.ts";
import type { AzureContext } from "../context.ts";
import { computeOf, isManaged } from "../model/node-vms.ts";
import { findByName } from "./locate.ts";
import { BatchReader, WITH_INSTANCE_VIEW, type Machine } from "./batch-reader.ts";

/** As the agent writes it. A provider ID in any other form was set by someone whose node it is. */
const OWN_PROVIDER_ID =
  /^azure:\/\/\/subscriptions\/([^/]+)\/resourceGroups\/[^/]+\/providers\/Microsoft\.Compute\//;

const POWERED_OFF = ["PowerState/stopped", "PowerState/deallocated", "PowerState/deallocating"];

export async function machineStates(
  azure: AzureContext,
  nodes: readonly Node[],
  signal: AbortSignal,
): Promise<Map<string, InstanceState>> {
  const reader = new BatchReader(azure.arm, signal, azure.clock);
  const graceMs = azure.config.nodeInstanceNotFoundGracePeriodInSeconds * 1000;
  const states = new Map<string, InstanceState>();
  const failures: { node: string; error: string }[] = [];
  await Promise.all(
    nodes.filter(isManaged).map(async (node) => {
      try {
        const state = await stateOfNode(azure, reader, node, signal);
        const young = graceMs > 0 && azure.clock.date().getTime() - node.createdAt < graceMs;
        states.set(node.name, state === "gone" && young ? "unknown" : state);
      } catch (error) {
        failures.push({ node: node.name, error: describeError(error) });
      }
    }),
  );
  if (failures[0] && !signal.aborted) {
    const fields = { nodes: summarise(failures.map(({ node }) => node)), error: failures[0].error };
    azure.log.warn(fields, "Could not read the VMs of nodes that are not ready; leaving them as they are");
  }
  return states;
}

async function stateOfNode(
  azure: AzureContext,
  reader: BatchReader,
  node: Node,
  signal: AbortSignal,
): Promise<InstanceState> {
  const { config } = azure;
  if (node.providerId) {
    const machine = parseProviderId(node.providerId, config.subscriptionId);
    // Absence from our subscription says nothing about a VM in another.
    const ours = same(OWN_PROVIDER_ID.exec(node.providerId)?.[1], config.subscriptionId);
    return machine && ours ? stateOfMachine(await read(azure, reader, machine, signal), machine) : "unknown";
  }
  const machine = await findByName(reader, config, node.name, computeOf(config, node));
  if (machine) return stateOfMachine(await read(azure, reader, machine, signal), machine);
  // Until the agent has run, nothing says which resource group a new node is in.
  const anywhere = `/subscriptions/${config.subscriptionId}/providers/Microsoft.Compute`;
  const searchable = await reader.list(`${anywhere}/virtualMachines`);
  return searchable && !(await findByName(reader, config, node.name, anywhere)) ? "gone" : "unknown";
}

async function read(azure: AzureContext, reader: BatchReader, { id, kind }: MachineRef, signal: AbortSignal) {
  // Only a scale set's list can carry power states. Lists lag, so absence from one is checked by a GET.
  const listable = kind === "instance" && !azure.config.listVmssVirtualMachinesWithoutInstanceView;
  const listed = listable ? await reader.read<Machine>(id, WITH_INSTANCE_VIEW) : undefined;
  return listed ?? azure.arm.get<Machine>(id, signal, WITH_INSTANCE_VIEW);
}

function stateOfMachine(machine: Machine | undefined, { kind }: MachineRef): InstanceState {
  if (!machine) return "gone";
  const { provisioningState, virtualMachineScaleSet, instanceView } = machine.properties;
  const flexible = kind === "vm" && virtualMachineScaleSet !== undefined;
  if (same(provisioningState, "Deleting") && !flexible) return "gone";
  const off = instanceView?.statuses?.some(({ code }) => POWERED_OFF.some((state) => same(state, code)));
  return off && same(provisioningState, "Succeeded") ? "shutdown" : "running";
}
