import {
  collectionOf,
  keyOf,
  nameOf,
  parseProviderId,
  type MachineRef,
} from "../../../../shared/azure/resource-id.ts";
import { quote } from "../../../../shared/text.ts";
import type { Exclusion, Node } from "../../../cluster/node.ts";
import { computeOf, machineNamed, mayHaveInstance, type NamedMachine } from "../../model/node-vms.ts";
import { primaryOf, type ScaleSet, type VirtualMachine } from "../../model/resources.ts";
import { Reuse } from "../../model/reuse.ts";
import { instancesOf } from "../../model/pool-members.ts";
import { listOf, type ReadTarget } from "../../model/read-targets.ts";
import type { PlanBuilder, Blocker } from "../builder.ts";

export interface Machine {
  /** What holds its pool memberships: a scale set instance, or a VM's primary interface. */
  readonly poolMember: string;
  readonly scaleSetId: string | undefined;
  /** The name of its scale set or availability set. */
  readonly setName: string | undefined;
}

export type Location =
  { machine: Machine } | { blocker: Blocker } | { exclusion: Exclusion; missingFrom?: ReadTarget };

export const NO_MACHINE: Exclusion = { reason: "has no VM in Azure" };

const references = new Reuse<MachineRef | undefined>();

/** Finds a node's machine. A scale set instance needs no read; VMs need one list for each resource group. */
export function locate(builder: PlanBuilder, node: Node): Location {
  const { subscriptionId } = builder.config;
  const ref = references.get(node, [subscriptionId], () => parseProviderId(node.providerId, subscriptionId));
  if (ref) return locateRef(builder, node, ref);
  if (!node.providerId) return locateByName(builder, node);
  return {
    exclusion: { reason: `has the provider ID ${quote(node.providerId)}, which is not an Azure VM's` },
  };
}

/** For a Node that its agent has yet to initialise. Its provider ID will come, so a failed read is no fault. */
function locateByName(builder: PlanBuilder, node: Node): Location {
  const { config, history } = builder;
  const compute = computeOf(config, node);
  const since = history.seenAt(node.uid);
  const scaleSets =
    config.vmType === "standard"
      ? undefined
      : builder.read<ScaleSet>(listOf(`${compute}/virtualMachineScaleSets`), since);
  const likely = [...(scaleSets?.items.values() ?? [])].filter((scaleSet) =>
    mayHaveInstance(scaleSet, node.name),
  );
  let blocker = scaleSets?.blocker;
  for (const scope of [
    ...likely.map(({ id }) => instancesOf(config, id)),
    listOf(`${compute}/virtualMachines`),
  ]) {
    const reading = builder.read<NamedMachine>(scope, since);
    const machine = machineNamed([...reading.items.values()], node.name);
    const ref = machine && parseProviderId(`azure://${machine.id}`, config.subscriptionId);
    if (ref) return locateRef(builder, node, ref);
    blocker ??= reading.blocker;
    if (blocker?.state === "waiting") return { blocker };
  }
  return { exclusion: { reason: "has no provider ID yet", remedy: "run the node agent on it" } };
}

function locateRef(builder: PlanBuilder, node: Node, ref: MachineRef): Location {
  if (ref.kind === "instance")
    return { machine: { poolMember: ref.id, scaleSetId: ref.scaleSetId, setName: nameOf(ref.scaleSetId) } };

  const scope = listOf(collectionOf(ref.id));
  const { items, blocker } = builder.read<VirtualMachine>(scope, builder.history.seenAt(node.uid));
  const properties = items.get(keyOf(ref.id))?.properties;
  const poolMember = primaryOf(properties?.networkProfile?.networkInterfaces)?.id;
  if (!poolMember) {
    if (blocker) return { blocker };
    return {
      exclusion: properties ? { reason: "has no primary network interface" } : NO_MACHINE,
      missingFrom: scope,
    };
  }
  const scaleSetId = properties?.virtualMachineScaleSet?.id;
  const setId = scaleSetId ?? properties?.availabilitySet?.id;
  return {
    machine: {
      poolMember,
      scaleSetId: builder.config.vmType === "standard" ? undefined : scaleSetId,
      setName: setId && nameOf(setId),
    },
  };
}
