// Azure checks an action on each resource that a written one refers to, be the reference new or old.
import { groupOf, keyOf, parseProviderId } from "../../../../shared/azure/resource-id.ts";
import { isRecord } from "../../../../shared/json.ts";
import type { Node } from "../../../cluster/node.ts";
import type { AzureContext } from "../../context.ts";
import { BatchReader, unlessForbidden } from "../../instances/batch-reader.ts";
import { isManaged } from "../../model/node-vms.ts";
import { resourceIdsOf } from "../../model/resource-ids.ts";
import { byInterface, LINKED_ACTIONS, makesPrivateLinks, type Usage } from "./permissions.ts";

export interface Need {
  readonly purpose: string;
  readonly action: string;
  readonly subscription: string;
  readonly group: string;
}

/** For the resources that the controller would write back. What cannot be read is reported as a missing read action. */
export async function linkedNeeds(
  azure: AzureContext,
  usage: Usage,
  nodes: readonly Node[],
  signal: AbortSignal,
): Promise<Need[]> {
  const { config } = azure;
  const reader = new BatchReader(azure.arm, signal, azure.clock);
  const machines = (byInterface(usage) ? nodes.filter(isManaged) : []).flatMap(
    ({ providerId }) => parseProviderId(providerId, config.subscriptionId) ?? [],
  );
  const sets = new Set(
    machines.flatMap((machine) => (machine.kind === "instance" ? keyOf(machine.scaleSetId) : [])),
  );
  const subnets = new Set(
    makesPrivateLinks(usage) ? [config.subnetName, ...usage.values("subnet")].filter(Boolean) : [],
  );
  const written = await Promise.all(
    [
      ...machines.map((machine) =>
        machine.kind === "vm" ? reader.primaryInterface(machine) : reader.read(machine.id),
      ),
      ...Array.from(sets, (id) => reader.read(id)),
      ...Array.from(subnets, (name) => reader.read(resourceIdsOf(config).subnet(name))),
    ].map((read) => unlessForbidden<unknown>(read)),
  );
  const prefixes = usage.loops.services ? usage.values("azure-pip-prefix-id") : [];
  return [...needsIn([written, prefixes.map((id) => ({ publicIPPrefix: { id } }))])];
}

function* needsIn(value: unknown): Generator<Need> {
  if (typeof value !== "object" || value === null) return;
  for (const [field, part] of Object.entries(value)) {
    const action = LINKED_ACTIONS.get(field);
    if (!action) yield* needsIn(part);
    for (const link of action ? [part].flat() : []) {
      const id = isRecord(link) && typeof link.id === "string" ? link.id : "";
      const [subscription = "", group] = [id.split("/")[2], groupOf(id)];
      if (action && group)
        yield { purpose: "keeping what machines, subnets and IPs refer to", action, subscription, group };
    }
  }
}
