// Microsoft.Network refuses a write while something that the resource depends on is not provisioned.
import { Refusal, retryable } from "./errors.ts";
import { rootOf } from "./ids.ts";
import { interfaceMembers } from "./kinds/backend-pool.ts";
import { kindOf } from "./kinds/index.ts";
import type { Store } from "./store.ts";

const CODE = "ReferencedResourceNotProvisioned";

function dependenciesOf({ id, properties: p }, store: Store): string[] {
  const { type } = kindOf(id);
  if (type === "networkInterfaces") {
    const links = [p.networkSecurityGroup, ...p.ipConfigurations.map(({ properties }) => properties.subnet)];
    return links.flatMap((link) => link?.id ?? []);
  }
  if (type !== "loadBalancers") return [];
  return [
    ...p.frontendIPConfigurations.flatMap(({ properties }) => properties.publicIPAddress?.id ?? []),
    ...p.backendAddressPools
      .flatMap((pool) => interfaceMembers(pool.id, store))
      .flatMap(({ owner, from }) => (kindOf(owner).compute ? [] : from)),
  ];
}

/** Why this version of a resource cannot be provisioned now, if it cannot. */
export function unprovisionedDependency(next, store: Store): Refusal | undefined {
  for (const id of dependenciesOf(next, store)) {
    const state = store.get(rootOf(id))?.properties.provisioningState ?? "Succeeded";
    if (state === "Succeeded") continue;
    const message =
      `Cannot proceed with operation because resource ${id} used by resource ${next.id} ` +
      `is not in Succeeded state. Resource is in ${state} state.`;
    return state === "Failed" ? new Refusal(400, CODE, message) : retryable(CODE, message, 1);
  }
}
