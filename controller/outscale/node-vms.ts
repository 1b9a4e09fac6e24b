// Which VM each Node is.
import { vmIdOf } from "../../shared/outscale/provider-id.ts";
import type { Node } from "../cluster/node.ts";
import type { Vm } from "./api/resources.ts";
import { NODE_NAME_TAG } from "./tags.ts";

export const vmIdsOf = (nodes: readonly Node[]): string[] =>
  nodes.flatMap(({ providerId }) => vmIdOf(providerId) ?? []);

/** Returns a function that gives the VMs that a Node could be: by its provider ID, or without one by name. */
export function indexVms(vms: readonly Vm[]): (node: Node) => readonly Vm[] {
  const byId = new Map(vms.map((vm) => [vm.id, vm]));
  const byTag = Map.groupBy(byId.values(), ({ tags }) => tags[NODE_NAME_TAG]);
  const byDnsName = Map.groupBy(byId.values(), ({ privateDnsName }) => privateDnsName);
  return ({ name, providerId }) => {
    if (!providerId) return [...new Set([...(byTag.get(name) ?? []), ...(byDnsName.get(name) ?? [])])];
    const vm = byId.get(vmIdOf(providerId) ?? "");
    return vm ? [vm] : [];
  };
}

export const exists = (vm: Vm): boolean => vm.state !== "terminated";
