// Every key of azure.json. The reference page is generated from these.
import { key, type KeyValues } from "./types.ts";

const group = (what: string) => key.string(`Resource group of ${what}. Default: \`resourceGroup\`.`);

export const CLUSTER_KEYS = {
  subscriptionId: key.string("Subscription of the machines. Required."),
  resourceGroup: key.string("Resource group of the machines and public IPs. Required."),
  location: key.string("Region, such as `eastus2`. Required for load balancers and routes."),
  vmType: key.choice(["vmss", "vmssflex", "standard"], "Kind of machine; `vmss` allows a mix.", "standard"),
  disableAvailabilitySetNodes: key.bool("With `vmss`: no Node is a VM outside a scale set."),
  enableVmssFlexNodes: key.bool("With `vmss`: some Nodes are in flexible scale sets."),
  useInstanceMetadata: key.bool("The agent's ARM mode reads the metadata service after all."),
  nodeInstanceNotFoundGracePeriodInSeconds: key.int("A Node younger than this is never deleted.", 0),
  listVmssVirtualMachinesWithoutInstanceView: key.bool("List scale set instances without their power state."),
  extendedLocationName: key.string("Edge zone of new resources. Needs `extendedLocationType`."),
  extendedLocationType: key.string("Any value means `EdgeZone`."),
  tags: key.verbatim("Tags for managed resources, as `a=b,c=d`."),
  tagsMap: key.map("More tags, which win over `tags`."),
  systemTags: key.string("Comma list of tag name prefixes. If set, any other unwanted tag is removed."),
  disableCloudProvider: key.bool("Stop every loop until the config changes."),
};

export const NETWORK_KEYS = {
  vnetName: key.string("Virtual network. Required for internal load balancers and `nodeIP` pools."),
  vnetResourceGroup: group("the virtual network"),
  subnetName: key.string("Default subnet of internal load balancers and Private Link services."),
  securityGroupName: key.string("Network security group. Required for load balancers."),
  securityGroupResourceGroup: group("the security group"),
  routeTableName: key.string("Route table. Required for routes."),
  routeTableResourceGroup: group("the route table"),
  routeUpdateWaitingInSeconds: key.int("Wait between a new route and `NetworkUnavailable=False`.", 30),
  privateLinkServiceResourceGroup: group("Private Link services"),
  networkResourceSubscriptionID: key.string("Subscription of network resources. Default: `subscriptionId`."),
  networkResourceTenantID: key.string("Tenant of that subscription, if it is not `tenantId`."),
};

const REQUIREMENT_KEYS = {
  key: key.string("Label name."),
  operator: key.choice(["", "In", "NotIn", "Exists", "DoesNotExist"], "How to compare."),
  values: key.list(key.string(""), "For `In` and `NotIn`."),
};

const SELECTOR_KEYS = {
  matchLabels: key.map("Labels that must be present."),
  matchExpressions: key.list(key.object(REQUIREMENT_KEYS, ""), "Further conditions."),
};

// A selector whose keys were ignored would match everything.
const selector = (help: string) => key.object(SELECTOR_KEYS, help, { strict: true });

export type LabelSelector = KeyValues<typeof SELECTOR_KEYS>;

export const LOAD_BALANCER_ENTRY_KEYS = {
  name: key.string("Name of the public load balancer; the internal one adds `-internal`. Required."),
  primaryVMSet: key.string("Scale set or availability set whose nodes always go here. Required."),
  allowServicePlacement: key.bool("Whether new Services may be placed here.", true),
  serviceLabelSelector: selector("Label selector for Services."),
  serviceNamespaceSelector: selector("Label selector for Services' namespaces."),
  nodeSelector: selector("Label selector for Nodes."),
};

export type LoadBalancerEntry = KeyValues<typeof LOAD_BALANCER_ENTRY_KEYS>;

export const LOAD_BALANCER_KEYS = {
  loadBalancerSku: key.choice(["standard", "basic", "service"], "Only `standard` is supported."),
  loadBalancerName: key.string("Name of the public load balancer. Default: `--cluster-name`."),
  loadBalancerResourceGroup: group("load balancers"),
  loadBalancerBackendPoolConfigurationType: key.choice(
    ["nodeIPConfiguration", "nodeIP", "podIP"],
    "Pool members are network interfaces or addresses. `podIP` is refused.",
  ),
  preConfiguredBackendPoolLoadBalancerTypes: key.choice(
    ["", "internal", "external", "all"],
    "Load balancers whose pools someone else fills.",
    "",
  ),
  excludeMasterFromStandardLB: key.bool("Keep control-plane nodes out of pools.", true),
  disableOutboundSNAT: key.bool("Rules give no outbound connectivity."),
  clusterServiceLoadBalancerHealthProbeMode: key.choice(
    ["servicenodeport", "shared"],
    "A probe for each port, or one for all Services with the Cluster traffic policy.",
  ),
  clusterServiceSharedLoadBalancerHealthProbePort: key.int("Port of the shared probe.", 10256, 65535),
  clusterServiceSharedLoadBalancerHealthProbePath: key.string("Path of the shared probe.", "/healthz"),
  enableMigrateToIPBasedBackendPoolAPI: key.bool("Move pools to `nodeIP` without a gap in traffic."),
  enableIPTagMutationForExistingPublicIP: key.bool("Change a public IP's IP tags in place."),
  putVMSSVMBatchSize: key.int("Scale set instance writes that are sent at once.", 1),
  drainNodesWithAdminState: key.bool("With `nodeIP`: set nodes that are about to go `adminState: Down`."),
  removeExcludedScaleSetsFromPools: key.bool("Take the pool off a scale set whose nodes are all excluded."),
  multipleStandardLoadBalancerConfigurations: key.list(
    key.object(LOAD_BALANCER_ENTRY_KEYS, ""),
    "Several load balancers. Needs `nodeIP`, and an entry named after the cluster.",
  ),
  serviceGatewayEnabled: key.bool("Refused if true."),
};

export const VAULT_KEYS = {
  subscriptionID: key.string("Subscription of the key vault."),
  resourceGroup: key.string("Its resource group."),
  vaultName: key.string("Its name."),
  secretName: key.string("The secret that holds the token."),
};

export const SIGN_IN_KEYS = {
  tenantId: key.string("Entra tenant. `AZURE_TENANT_ID` wins."),
  aadClientId: key.string("Application ID. `AZURE_CLIENT_ID` wins."),
  useFederatedWorkloadIdentityExtension: key.bool("Sign in with workload identity."),
  aadFederatedTokenFile: key.string("Its token file. `AZURE_FEDERATED_TOKEN_FILE` wins, and turns it on."),
  useManagedIdentityExtension: key.bool("Sign in with the VM's managed identity."),
  userAssignedIdentityID: key.string("Its client ID or resource ID. Empty for the system-assigned one."),
  aadClientSecret: key.string("Client secret. `AZURE_CLIENT_SECRET` wins."),
  aadClientCertPath: key.string("Client certificate with its RSA key, as PEM or PKCS#12."),
  aadClientCertPassword: key.verbatim("Password of that file."),
  aadMSIDataPlaneIdentityPath: key.string("Refused if it is the only credential."),
  auxiliaryTokenProvider: key.object(VAULT_KEYS, "With managed identity: the network tenant's token."),
};

export const ENDPOINT_KEYS = {
  cloud: key.string(
    "`AzurePublicCloud` (the default), `AzureChinaCloud`, `AzureUSGovernment` or `AzureStackCloud`.",
  ),
  resourceManagerEndpoint: key.string("URL whose `/metadata/endpoints` describes the cloud."),
  disableAzureStackCloud: key.bool("With `AzureStackCloud`: use the public cloud's API versions and zones."),
  userAgent: key.string("User-Agent of requests to Azure."),
  enableMinimumRetryAfter: key.bool("Poll an operation at most every 5 seconds."),
};

const each = (names: string, spell: (name: string) => string) => names.split(" ").map(spell);

/** The Go controller's caches, batching timers and Basic SKU settings, and what other programs read here. */
export const IGNORED_KEYS = key.ignored(
  "cloudConfigType",
  "disableAPICallCache",
  "identitySystem",
  "loadBalancerBackendPoolUpdateIntervalInSeconds",
  "maximumLoadBalancerRuleCount",
  "primaryAvailabilitySetName",
  "primaryScaleSetName",
  "routeUpdateIntervalInSeconds",
  ...each(" Retries Duration Exponent Jitter Mode", (end) => `cloudProviderBackoff${end}`),
  ...each(" QPS Bucket QPSWrite BucketWrite", (end) => `cloudProviderRateLimit${end}`),
  ...each(
    "attachDetachDisk availabilitySet containerService deployment disk interface loadBalancer privateDNS " +
      "privateDNSZoneGroup privateEndpoint privateLinkService publicIPAddress route routeTable securityGroup " +
      "snapshot storageAccount subnets virtualMachine virtualMachineScaleSet virtualMachineSizes virtualNetwork",
    (client) => `${client}RateLimit`,
  ),
  ...each(
    "availabilitySets loadBalancer nonVmssUniformNodes nsg pls publicIP routeTable vm vmss vmssFlex " +
      "vmssFlexVM vmssVirtualMachines",
    (cache) => `${cache}CacheTTLInSeconds`,
  ),
  ...each("Name Version", (end) => `providerKey${end}`),
  "providerVaultName",
);

export const KEYS = {
  ...CLUSTER_KEYS,
  ...NETWORK_KEYS,
  ...LOAD_BALANCER_KEYS,
  ...SIGN_IN_KEYS,
  ...ENDPOINT_KEYS,
  ...IGNORED_KEYS,
};
