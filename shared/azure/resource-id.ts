// Azure names and IDs ignore case, and replies change it freely.

export const keyOf = (id: string): string => id.toLowerCase();

export function same(a: string | undefined, b: string | undefined): boolean {
  return a !== undefined && b !== undefined && (a === b || keyOf(a) === keyOf(b));
}

export const nameOf = (id: string): string => id.slice(id.lastIndexOf("/") + 1);

/** The resource that holds a child: a rule's load balancer, an instance's scale set. */
export const parentOf = (id: string): string => id.split("/").slice(0, -2).join("/");

export const collectionOf = (id: string): string => id.slice(0, id.lastIndexOf("/"));

export const groupOf = (id: string): string => id.split("/")[4] ?? "";

/** `type` is like "Microsoft.Network/loadBalancers". */
export function collectionId(subscription: string, group: string, type: string): string {
  return `/subscriptions/${subscription}/resourceGroups/${group}/providers/${type}`;
}

/** The VM that a Node's provider ID names. */
export type MachineRef =
  | { readonly kind: "instance"; readonly id: string; readonly group: string; readonly scaleSetId: string }
  | { readonly kind: "vm"; readonly id: string; readonly group: string };

const PROVIDER_ID =
  /^azure:\/\/\/subscriptions\/[^/]+\/resourceGroups\/([^/]+)\/providers\/Microsoft\.Compute\/(?:virtualMachineScaleSets\/([^/]+)\/)?virtualMachines\/([^/]+)$/i;

/** Compute calls go to the configured `subscription`, whatever the provider ID says. */
export function parseProviderId(providerId: string, subscription: string): MachineRef | undefined {
  const [, group, scaleSet, name] = PROVIDER_ID.exec(providerId) ?? [];
  if (!group || !name || [group, scaleSet, name].some((part) => part === "." || part === ".."))
    return undefined;
  const compute = collectionId(subscription, group, "Microsoft.Compute");
  if (!scaleSet) return { kind: "vm", group, id: `${compute}/virtualMachines/${name}` };
  const scaleSetId = `${compute}/virtualMachineScaleSets/${scaleSet}`;
  // An instance may be written "{set}_{id}".
  const instance = name.slice(name.lastIndexOf("_") + 1);
  return { kind: "instance", group, scaleSetId, id: `${scaleSetId}/virtualMachines/${instance}` };
}
