import type { ArmResource } from "../../../../shared/azure/arm/arm.ts";
import { isAzureStack, type AzureConfig } from "../../../../shared/azure/config/config.ts";
import { same } from "../../../../shared/azure/resource-id.ts";
import { single, type ReadTarget } from "../../model/read-targets.ts";
import type { PlanBuilder } from "../builder.ts";

interface Provider extends ArmResource {
  readonly resourceTypes?: readonly {
    readonly resourceType?: string;
    readonly zoneMappings?: readonly { readonly location?: string; readonly zones?: readonly string[] }[];
  }[];
}

/** What a new load balancer, public IP or Private Link service says about where it is. */
export function placeOf({ location, extendedLocationName: name, extendedLocationType: type }: AzureConfig) {
  return { location, ...(name && type && { extendedLocation: { name, type: "EdgeZone" } }) };
}

/** Undefined where there are no zones to ask about. */
export function zoneScope({ config, ids }: PlanBuilder): ReadTarget | undefined {
  return isAzureStack(config) || placeOf(config).extendedLocation ? undefined : single(ids.computeProvider);
}

/** Zones cannot be changed later, so a failed read stops a creation rather than make it zoneless. */
export function regionZones(builder: PlanBuilder): readonly string[] {
  const scope = zoneScope(builder);
  const [provider] = scope ? builder.require<Provider>(scope).values() : [];
  const mappings = provider?.resourceTypes?.find(({ resourceType }) =>
    same(resourceType, "virtualMachines"),
  )?.zoneMappings;
  const here = builder.config.location.replaceAll(" ", "");
  return mappings?.find(({ location }) => same(location?.replaceAll(" ", ""), here))?.zones?.toSorted() ?? [];
}
