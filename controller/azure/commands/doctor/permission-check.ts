// Whether the identity has the actions that this config, these Services and these machines need.
import { ArmError } from "../../../../shared/azure/arm/arm.ts";
import { collectionId, groupOf, keyOf, parseProviderId } from "../../../../shared/azure/resource-id.ts";
import type { Finding } from "../../../cloud/inspector.ts";
import type { Node } from "../../../cluster/node.ts";
import type { AzureContext } from "../../context.ts";
import { isManaged } from "../../model/node-vms.ts";
import { linkedNeeds, type Need } from "./linked-actions.ts";
import { allows, PERMISSIONS, type Grant, type Usage } from "./permissions.ts";

/** The table's needs, in the config's groups and in those that Nodes and annotations add. */
function directNeeds(usage: Usage, nodes: readonly Node[]): Need[] {
  const { config } = usage;
  const nodeGroups = nodes
    .filter(isManaged)
    .flatMap(({ providerId }) => parseProviderId(providerId, "")?.group ?? []);
  const furtherGroups = (action: string, onMachines: boolean): readonly string[] => {
    if (onMachines) return nodeGroups;
    if (action.includes("/publicIPAddresses/")) return usage.values("azure-load-balancer-resource-group");
    return action.includes("/privateLinkServices/") ? usage.values("azure-pls-resource-group") : [];
  };
  return PERMISSIONS.filter(({ needed }) => needed(usage)).flatMap(({ purpose, group: key, actions }) =>
    actions.flatMap((action) => {
      const onMachines = /^Microsoft\.Compute\/|\/networkInterfaces\//.test(action);
      const subscription = onMachines ? config.subscriptionId : config.networkResourceSubscriptionID;
      const groups = new Set(
        [key ? config[key] : "", ...furtherGroups(action, onMachines)].filter(isGroupName),
      );
      return Array.from(groups, (group) => ({ purpose, action, subscription, group }));
    }),
  );
}

const isGroupName = (text: string): boolean => /^[^/]*[^/.]$/.test(text);

export async function checkPermissions(
  azure: AzureContext,
  usage: Usage,
  nodes: readonly Node[],
  signal: AbortSignal,
): Promise<Finding[]> {
  const check = "permissions";
  const needs = [...directNeeds(usage, nodes), ...(await linkedNeeds(azure, usage, nodes, signal))].map(
    (need) => ({
      ...need,
      scope: collectionId(need.subscription, need.group, "Microsoft.Authorization/permissions"),
    }),
  );
  const findings = await Promise.all(
    [...Map.groupBy(needs, ({ scope }) => keyOf(scope)).values()].map(async (group): Promise<Finding[]> => {
      const scope = group[0]?.scope ?? "";
      const grants = await azure.arm.list<Grant>(scope, signal).catch((error: unknown) => {
        // That is the answer for an identity with no role there.
        if (error instanceof ArmError && error.status === 403) return [];
        throw error;
      });
      if (!grants) {
        const message = `Azure lists no permissions for resource group ${groupOf(scope)}`;
        return [{ check, severity: "warning", message, remedy: "Check that it exists" }];
      }
      const missing = group.filter(({ action }) => !allows(grants, action));
      if (missing.length === 0) return [];
      const listed = (field: "action" | "purpose") =>
        [...new Set(missing.map((need) => need[field]))].join(", ");
      return [
        {
          check,
          severity: "error",
          message: `In resource group ${groupOf(scope)} the identity lacks ${listed("action")}. Needed for: ${listed("purpose")}`,
          remedy: `Assign it a role with those actions on ${scope.split("/providers/")[0] ?? ""}. A role on a single resource is not seen here`,
        },
      ];
    }),
  );
  return findings.flat().length > 0
    ? findings.flat()
    : [{ check, severity: "ok", message: "The identity has all that it needs" }];
}
