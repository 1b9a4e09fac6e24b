import type { ArmResource } from "../../../shared/azure/arm/arm.ts";
import { keyOf, parseProviderId } from "../../../shared/azure/resource-id.ts";
import type { Node } from "../../cluster/node.ts";
import type { Instances, Masks } from "../../cloud/instances.ts";
import type { AzureContext } from "../context.ts";
import { isManaged } from "../model/node-vms.ts";
import { machineStates } from "./states.ts";
import type { Machine } from "./batch-reader.ts";

/** Azure allows 12 reads of one scale set a minute, so nodes that join together share a read. */
const SHARE_TAGS_MS = 5000;

export function azureInstances(azure: AzureContext): Instances {
  const { arm, config, clock } = azure;
  const recent = new Map<string, { readonly set: Promise<ArmResource>; readonly at: number }>();

  async function mustGet<T>(id: string, signal: AbortSignal): Promise<T> {
    const resource = await arm.get<T>(id, signal);
    // A range is for life, so a default is never given in place of an answer.
    if (!resource) throw new Error(`${id} was not found`);
    return resource;
  }

  async function setOf(node: Node, signal: AbortSignal): Promise<string | undefined> {
    const machine = isManaged(node) ? parseProviderId(node.providerId, config.subscriptionId) : undefined;
    if (machine?.kind !== "vm") return machine?.scaleSetId;
    const { virtualMachineScaleSet, availabilitySet } = (await mustGet<Machine>(machine.id, signal))
      .properties;
    return (virtualMachineScaleSet ?? availabilitySet)?.id;
  }

  async function masks(node: Node, signal: AbortSignal): Promise<Masks> {
    const id = await setOf(node, signal);
    if (!id) return {};
    for (const [key, { at }] of recent) if (clock.now() - at >= SHARE_TAGS_MS) recent.delete(key);
    const read = recent.get(keyOf(id)) ?? { set: mustGet<ArmResource>(id, signal), at: clock.now() };
    recent.set(keyOf(id), read);
    const { tags = {} } = await read.set;
    const mask = (tag: string): number | undefined => {
      const value = tags[tag];
      if (value === undefined) return undefined;
      if (/^\d{1,3}$/.test(value)) return Number(value);
      azure.log.warn({ node: node.name, id, tag, value }, "A mask tag is not a number; using the default");
      return undefined;
    };
    return { IPv4: mask("kubernetesNodeCIDRMaskIPV4"), IPv6: mask("kubernetesNodeCIDRMaskIPV6") };
  }

  return {
    states: (nodes, signal) => machineStates(azure, nodes, signal),
    // With draining on, an administrator's taint on a Ready node is how its traffic is stopped.
    liftsOutOfService: config.drainNodesWithAdminState ? "own" : "any",
    masks,
  };
}
