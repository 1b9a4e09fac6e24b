import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { collectionId } from "../../../shared/azure/resource-id.ts";

import { perObject } from "./reuse.ts";

/** Where the cluster's resources are. */
export type ResourceIds = ReturnType<typeof resourceIdsOf>;

export const resourceIdsOf = perObject((config: AzureConfig) => {
  const subscription = config.networkResourceSubscriptionID;
  const network = (group: string, type: string) =>
    collectionId(subscription, group, `Microsoft.Network/${type}`);
  const virtualNetwork = `${network(config.vnetResourceGroup, "virtualNetworks")}/${config.vnetName}`;
  const usualIps = network(config.resourceGroup, "publicIPAddresses");
  return {
    virtualNetwork,
    loadBalancers: network(config.loadBalancerResourceGroup, "loadBalancers"),
    securityGroup: `${network(config.securityGroupResourceGroup, "networkSecurityGroups")}/${config.securityGroupName}`,
    subnet: (name: string) => `${virtualNetwork}/subnets/${name}`,
    publicIps: (group?: string) => (group === undefined ? usualIps : network(group, "publicIPAddresses")),
    allPublicIps: `/subscriptions/${subscription}/providers/Microsoft.Network/publicIPAddresses`,
    privateLinks: (group = config.privateLinkServiceResourceGroup) => network(group, "privateLinkServices"),
    scaleSets: (group = config.resourceGroup) =>
      collectionId(config.subscriptionId, group, "Microsoft.Compute/virtualMachineScaleSets"),
    computeProvider: `/subscriptions/${subscription}/providers/Microsoft.Compute`,
  };
});
