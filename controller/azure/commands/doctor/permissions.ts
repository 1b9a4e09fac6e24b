// What the controller's identity must be allowed to do. The permissions page is generated from this.
import type { AzureConfig } from "../../../../shared/azure/config/config.ts";
import type { Loops } from "../../../options/options.ts";

export interface Usage {
  readonly config: AzureConfig;
  readonly loops: Loops;
  /** Whether any Service has an annotation whose name contains this. */
  readonly annotated: (part: string) => boolean;
}

export interface Permission {
  /** Completes "Needed for ...". */
  readonly purpose: string;
  /** The key of azure.json that names the resource group. */
  readonly group: keyof AzureConfig & (`${string}ResourceGroup` | "resourceGroup");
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
const byInterface = (usage: Usage): boolean => services(usage) && !byAddress(usage);
const hasSets = ({ config }: Usage): boolean => config.vmType !== "standard";
const hasVms = ({ config }: Usage): boolean =>
  !config.disableAvailabilitySetNodes || config.enableVmssFlexNodes;
const readsMachines = (usage: Usage): boolean =>
  byInterface(usage) || usage.loops.routes || usage.loops.lifecycle;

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
    needed: (usage) => byInterface(usage) || (services(usage) && usage.annotated("load-balancer-internal")),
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
    purpose: "finding nodes in scale sets",
    group: "resourceGroup",
    actions: compute(
      "virtualMachineScaleSets",
      "read",
      "virtualMachines/read",
      "networkInterfaces/read",
      "virtualMachines/networkInterfaces/read",
    ),
    needed: (usage) => readsMachines(usage) && hasSets(usage),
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
    needed: (usage) => services(usage) && usage.annotated("azure-pls-create"),
  },
  {
    purpose: "the subnet of Private Link services",
    group: "vnetResourceGroup",
    actions: network("virtualNetworks/subnets", "write"),
    needed: (usage) => services(usage) && usage.annotated("azure-pls-create"),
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
