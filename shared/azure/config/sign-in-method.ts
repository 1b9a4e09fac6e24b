// Which credential a config selects, and what it still lacks.
import type { AzureConfig } from "./config.ts";
import { same } from "../resource-id.ts";

export type SignInMethod = "workload identity" | "managed identity" | "client secret" | "client certificate";

/** The first that applies, with no fallback. */
export function methodOf(config: AzureConfig): SignInMethod | undefined {
  if (config.useFederatedWorkloadIdentityExtension) return "workload identity";
  if (config.useManagedIdentityExtension) return "managed identity";
  if (config.aadClientSecret) return "client secret";
  return config.aadClientCertPath ? "client certificate" : undefined;
}

/** Whether network calls need a token of their own. Workload identity uses its one token for both. */
export function hasNetworkTenant(config: AzureConfig): boolean {
  const tenant = config.networkResourceTenantID;
  return tenant !== "" && !same(tenant, config.tenantId) && methodOf(config) !== "workload identity";
}

export function signInProblems(config: AzureConfig): string[] {
  const method = methodOf(config);
  if (!method) {
    const remedy =
      "Set useManagedIdentityExtension, useFederatedWorkloadIdentityExtension, aadClientSecret or aadClientCertPath";
    const cause = config.aadMSIDataPlaneIdentityPath
      ? "aadMSIDataPlaneIdentityPath is not supported"
      : "there are no credentials";
    return [`${cause}. ${remedy}`];
  }
  const problems = (["tenantId", "networkResourceTenantID"] as const)
    .filter((name) => !/^([a-z0-9][a-z0-9.-]*)?$/i.test(config[name]))
    .map((name) => `${name} must be a tenant's ID or domain name`);
  const need = (name: keyof AzureConfig, variable: string) => {
    if (!config[name]) problems.push(`${name} is missing, which ${method} needs. Set it, or ${variable}`);
  };
  if (method !== "managed identity") {
    need("tenantId", "AZURE_TENANT_ID");
    need("aadClientId", "AZURE_CLIENT_ID");
  } else if (hasNetworkTenant(config)) {
    const vault = config.auxiliaryTokenProvider;
    if (!vault || Object.values(vault).includes("")) {
      problems.push(
        "a managed identity cannot sign in to networkResourceTenantID. Set auxiliaryTokenProvider " +
          "with subscriptionID, resourceGroup, vaultName and secretName",
      );
    } else if (![vault.vaultName, vault.secretName].every((name) => /^[a-z0-9-]+$/i.test(name))) {
      problems.push("auxiliaryTokenProvider: vaultName and secretName take only letters, digits and hyphens");
    }
  }
  if (method === "workload identity") need("aadFederatedTokenFile", "AZURE_FEDERATED_TOKEN_FILE");
  return problems;
}
