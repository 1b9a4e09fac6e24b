// What the controller's identity must be allowed to do. The permissions page is generated from this.
import type { AzureConfig } from "../../../../shared/azure/config/config.ts";
import type { Loops } from "../../../options/options.ts";

export interface Usage {
  readonly config: AzureConfig;
  readonly loops: Loops;
  /** The values of the Services' annotations whose names contain this. */
  readonly values: (part: string) => readonly string[];
}

export interface Permission {
  /** Completes "Needed for ...". */
  readonly purpose: string;
  /** The key of azure.json that names the resource group. Unset, it is that of the resource referred to. */
  readonly group?: keyof AzureConfig & (`${string}ResourceGroup` | "resourceGroup");
  readonly actions: readonly string[];
  readonly needed: (usage: Usage) => boolean;
}

const network = (type: string, ...verbs: string[]) =>
  verbs.map((verb) => `Microsoft.Network/${type}/${verb}`);
const compute = (type: string, ...verbs: string[]) =>
  verbs.map((verb) => `Microsoft.Compute/${type}/${verb}`);

const services = ({ loops }: Usage): boolean => loops.services;
const byAddress = ({ loops, config }: Usage): boolean =>
  loops.services && config.loadBalancerBackendPoolConfigurationType === "nodeIP";
export const byInterface = (usage: Usage): boolean => services(usage) && !byAddress(usage);
const hasSets = ({ config }: Usage): boolean => config.vmType !== "standard";
const hasVms = ({ config }: Usage): boolean =>
  !config.disableAvailabilitySetNodes || config.enableVmssFlexNodes;
const readsMachines = (usage: Usage): boolean =>
  byInterface(usage) || usage.loops.routes || usage.loops.lifecycle;

const annotated = (usage: Usage, part: string): boolean => services(usage) && usage.values(part).length > 0;
export const makesPrivateLinks = (usage: Usage): boolean => annotated(usage, "azure-pls-create");
/** For actions whose need the config does not show. */
const never = (): boolean => false;

/** By the field that refers to a resource, the action that writing the field back takes on that resource. */
export const LINKED_ACTIONS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    networkSecurityGroup: "networkSecurityGroups/join/action",
    routeTable: "routeTables/join/action",
    natGateway: "natGateways/join/action",
    applicationSecurityGroups: "applicationSecurityGroups/joinIpConfiguration/action",
    loadBalancerBackendAddressPools: "loadBalancers/backendAddressPools/join/action",
    loadBalancerInboundNatRules: "loadBalancers/inboundNatRules/join/action",
    loadBalancerInboundNatPools: "loadBalancers/inboundNatPools/join/action",
    applicationGatewayBackendAddressPools: "applicationGateways/backendAddressPools/join/action",
    publicIPAddress: "publicIPAddresses/join/action",
    publicIPPrefix: "publicIPPrefixes/join/action",
    serviceEndpointPolicies: "serviceEndpointPolicies/join/action",
    subnet: "virtualNetworks/subnets/join/action",
  }).map(([field, action]) => [field, `Microsoft.Network/${action}`]),
);

export const PERMISSIONS: readonly Permission[] = [
  {
    purpose: "load balancers",
    group: "loadBalancerResourceGroup",
    actions: network("loadBalancers", "read", "write", "delete"),
    needed: services,
  },
  {
    purpose: "public IPs",
    group: "resourceGroup",
    actions: network("publicIPAddresses", "read", "write", "delete", "join/action"),
    needed: services,
  },
  {
    purpose: "security rules",
    group: "securityGroupResourceGroup",
    actions: network("networkSecurityGroups", "read", "write"),
    needed: services,
  },
  {
    purpose: "internal load balancers and NIC-based pools",
    group: "vnetResourceGroup",
    actions: network("virtualNetworks/subnets", "read", "join/action"),
    needed: (usage) => byInterface(usage) || annotated(usage, "load-balancer-internal"),
  },
  {
    purpose: "NIC-based pools",
    group: "loadBalancerResourceGroup",
    actions: network("loadBalancers/backendAddressPools", "join/action"),
    needed: byInterface,
  },
  {
    purpose: "NIC-based pools of scale sets",
    group: "resourceGroup",
    actions: compute("virtualMachineScaleSets", "write", "virtualMachines/write"),
    needed: (usage) => byInterface(usage) && hasSets(usage),
  },
  {
    purpose: "NIC-based pools of other VMs",
    group: "resourceGroup",
    actions: network("networkInterfaces", "write"),
    needed: (usage) => byInterface(usage) && hasVms(usage),
  },
  {
    purpose: "IP-based pools",
    group: "loadBalancerResourceGroup",
    actions: network("loadBalancers/backendAddressPools", "read", "write"),
    needed: byAddress,
  },
  {
    purpose: "IP-based pools",
    group: "vnetResourceGroup",
    actions: network("virtualNetworks", "joinLoadBalancer/action"),
    needed: byAddress,
  },
  {
    purpose: "moving pools from NICs to IPs",
    group: "loadBalancerResourceGroup",
    actions: network("loadBalancers", "migrateToIpBased/action"),
    needed: (usage) => byAddress(usage) && usage.config.enableMigrateToIPBasedBackendPoolAPI,
  },
  {
    purpose: "finding nodes in scale sets",
    group: "resourceGroup",
    actions: compute(
      "virtualMachineScaleSets",
      "read",
      "virtualMachines/read",
      "virtualMachines/networkInterfaces/read",
    ),
    needed: (usage) => readsMachines(usage) && hasSets(usage),
  },
  {
    purpose: "fewer reads of large scale sets (optional)",
    group: "resourceGroup",
    actions: compute("virtualMachineScaleSets", "networkInterfaces/read"),
    needed: never,
  },
  {
    purpose: "finding other nodes",
    group: "resourceGroup",
    actions: [...compute("virtualMachines", "read"), ...network("networkInterfaces", "read")],
    needed: (usage) => readsMachines(usage) && hasVms(usage),
  },
  {
    purpose: "routes",
    group: "routeTableResourceGroup",
    actions: network("routeTables", "read", "write"),
    needed: ({ loops }) => loops.routes,
  },
  {
    purpose: "Private Link services",
    group: "privateLinkServiceResourceGroup",
    actions: network("privateLinkServices", "read", "write", "delete", "privateEndpointConnections/delete"),
    needed: makesPrivateLinks,
  },
  {
    purpose: "the subnet of Private Link services",
    group: "vnetResourceGroup",
    actions: network("virtualNetworks/subnets", "read", "write", "join/action"),
    needed: makesPrivateLinks,
  },
  {
    purpose: "pod range sizes from availability sets",
    group: "resourceGroup",
    actions: compute("availabilitySets", "read"),
    needed: never,
  },
  {
    purpose: "keeping what machines, subnets and IPs refer to",
    actions: [...LINKED_ACTIONS.values()],
    needed: never,
  },
];

/** One role's part of what ARM lists as the caller's permissions. */
export interface Grant {
  readonly actions?: readonly string[];
  readonly notActions?: readonly string[];
}

export function allows(grants: readonly Grant[], action: string): boolean {
  const covers = (pattern: string): boolean =>
    new RegExp(`^${pattern.replace(/[^\w*/]/g, "\\$&").replaceAll("*", ".*")}$`, "i").test(action);
  return grants.some(({ actions = [], notActions = [] }) => actions.some(covers) && !notActions.some(covers));
}
