import { KEYS } from "./keys.ts";
import type { Environment } from "../../http/proxy.ts";
import { parseSettings } from "./syntax.ts";
import { readKeys, type KeyValues } from "./types.ts";

export type { LabelSelector, LoadBalancerEntry } from "./keys.ts";

/** azure.json with the environment applied, defaults and fallbacks filled in, and enums in canonical case. */
export type AzureConfig = KeyValues<typeof KEYS>;

export type { Environment };

export interface ReadConfig {
  readonly config: AzureConfig;
  readonly problems: readonly string[];
  readonly warnings: readonly string[];
}

/** Throws for bad syntax. Bad values are listed, and give their defaults. */
export async function parseConfig(text: string, origin: string, env: Environment): Promise<ReadConfig> {
  return readConfig(await parseSettings(text, origin), env);
}

export function readConfig(settings: Record<string, unknown>, env: Environment = {}): ReadConfig {
  const place = { path: "", problems: [], warnings: [] };
  const given = readKeys(KEYS, settings, place);
  const variable = (name: string) => env[name]?.trim() ?? "";
  const resourceGroup = given.resourceGroup.toLowerCase();
  const tokenFile = variable("AZURE_FEDERATED_TOKEN_FILE");
  const config: AzureConfig = {
    ...given,
    resourceGroup,
    location: given.location.replaceAll(" ", "").toLowerCase(),
    vnetResourceGroup: given.vnetResourceGroup || resourceGroup,
    securityGroupResourceGroup: given.securityGroupResourceGroup || resourceGroup,
    routeTableResourceGroup: given.routeTableResourceGroup || resourceGroup,
    loadBalancerResourceGroup: given.loadBalancerResourceGroup || resourceGroup,
    privateLinkServiceResourceGroup: given.privateLinkServiceResourceGroup || resourceGroup,
    networkResourceSubscriptionID: given.networkResourceSubscriptionID || given.subscriptionId,
    tenantId: variable("AZURE_TENANT_ID") || given.tenantId,
    aadClientId: variable("AZURE_CLIENT_ID") || given.aadClientId,
    aadClientSecret: variable("AZURE_CLIENT_SECRET") || given.aadClientSecret,
    aadFederatedTokenFile: tokenFile || given.aadFederatedTokenFile,
    useFederatedWorkloadIdentityExtension: tokenFile !== "" || given.useFederatedWorkloadIdentityExtension,
  };
  return { config, problems: place.problems, warnings: place.warnings };
}

/** Azure Stack has older API versions and no zones. */
export function isAzureStack(config: AzureConfig): boolean {
  return config.cloud.toLowerCase() === "azurestackcloud" && !config.disableAzureStackCloud;
}
