// From a Node's name to its VM, with the calls that Azure throttles least first.
import type { VirtualMachine, VirtualMachineScaleSetVM } from "@azure/arm-compute";
import type { ComputeManagementContext } from "@azure/arm-compute/api";
import { get as getVm, list as listVms } from "@azure/arm-compute/api/virtualMachines";
import { list as listScaleSets } from "@azure/arm-compute/api/virtualMachineScaleSets";
import { get as getInstance, list as listInstances } from "@azure/arm-compute/api/virtualMachineScaleSetVMs";
import { isRestError } from "@azure/core-rest-pipeline";
import type { AzureConfig } from "../../shared/azure/config/config.ts";
import { nameOf, parentOf } from "../../shared/azure/resource-id.ts";
import { hasComputerName, likelyInstanceId, mayHoldInstance } from "../../shared/azure/vm-names.ts";

const WITH_VIEW = { expand: "instanceView" } as const;

export type Vm = VirtualMachine & Pick<VirtualMachineScaleSetVM, "sku">;

export interface VmSearch {
  readonly compute: ComputeManagementContext;
  readonly config: AzureConfig;
  readonly nodeName: string;
}

/** `knownId` is where the VM was last time. */
export async function findVm(search: VmSearch, knownId: string | undefined): Promise<Vm | undefined> {
  const { compute, config, nodeName } = search;
  const known = knownId && (await readById(search, knownId));
  const found = known || (config.vmType === "vmss" && (await findInstance(search)));
  if (found) return found;
  const named = await orAbsent(getVm(compute, config.resourceGroup, nodeName, WITH_VIEW));
  if (named || config.vmType === "standard") return named;
  // A flexible scale set's VM has a name that differs from its computer name.
  return firstNamed(search, listVms(compute, config.resourceGroup));
}

async function findInstance(search: VmSearch): Promise<Vm | undefined> {
  const { compute, config, nodeName } = search;
  const instanceId = likelyInstanceId(nodeName);
  if (instanceId === undefined) return undefined;
  for await (const set of listScaleSets(compute, config.resourceGroup)) {
    const { name = "", id = "" } = set;
    if (!mayHoldInstance(name, set, nodeName)) continue;
    const likely = await readById(search, `${id}/virtualMachines/${instanceId}`);
    if (hasComputerName(likely, nodeName)) return likely;
    const listed = await firstNamed(search, listInstances(compute, config.resourceGroup, name));
    if (listed) return listed;
  }
  return undefined;
}

async function firstNamed(search: VmSearch, vms: AsyncIterable<Vm>): Promise<Vm | undefined> {
  for await (const vm of vms) {
    if (vm.id && hasComputerName(vm, search.nodeName)) return readById(search, vm.id);
  }
  return undefined;
}

function readById({ compute, config }: VmSearch, id: string): Promise<Vm | undefined> {
  return orAbsent<Vm>(
    /\/virtualMachineScaleSets\/[^/]+\/virtualMachines\/[^/]+$/i.test(id)
      ? getInstance(compute, config.resourceGroup, nameOf(parentOf(id)), nameOf(id), WITH_VIEW)
      : getVm(compute, config.resourceGroup, nameOf(id), WITH_VIEW),
  );
}

async function orAbsent<T>(read: Promise<T>): Promise<T | undefined> {
  try {
    return await read;
  } catch (error) {
    if (isRestError(error) && error.statusCode === 404) return undefined;
    throw error;
  }
}
