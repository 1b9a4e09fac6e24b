// The parts of ARM's JSON that we read. Objects are spread, never rebuilt, so all other properties survive.
import type { ArmResource } from "../../../shared/azure/arm/arm.ts";

export interface Ref {
  readonly id: string;
}

export interface Child<P> {
  readonly name: string;
  readonly properties: Readonly<P>;
}

export type Resource<P> = ArmResource & { readonly properties: Readonly<P> };

export type Frontend = Child<{
  publicIPAddress?: Ref;
  subnet?: Ref;
  privateIPAddress?: string;
  privateIPAddressVersion?: string;
  privateIPAllocationMethod?: string;
}> & { readonly zones?: readonly string[] };

export type Rule = Child<{
  protocol: string;
  frontendPort: number;
  backendPort?: number;
  frontendIPConfiguration?: Ref;
  backendAddressPool?: Ref;
  backendAddressPools?: readonly Ref[];
  probe?: Ref;
  loadDistribution?: string;
  enableFloatingIP?: boolean;
  enableTcpReset?: boolean;
  disableOutboundSnat?: boolean;
  idleTimeoutInMinutes?: number;
}>;

export type Probe = Child<{
  protocol: string;
  port: number;
  requestPath?: string;
  intervalInSeconds?: number;
  probeThreshold?: number;
  numberOfProbes?: number;
}>;

export type BackendAddress = Child<{
  ipAddress?: string;
  virtualNetwork?: Ref;
  subnet?: Ref;
  adminState?: string;
}>;

export type BackendPool = Child<{
  virtualNetwork?: Ref;
  loadBalancerBackendAddresses?: readonly BackendAddress[];
  backendIPConfigurations?: readonly Ref[];
}>;

/** An inbound NAT rule, a NAT pool or an outbound rule: never ours, but each can hold a frontend or a pool. */
export type ForeignRule = Child<{
  protocol?: string;
  frontendPort?: number;
  frontendPortRangeStart?: number;
  frontendPortRangeEnd?: number;
  frontendIPConfiguration?: Ref;
  frontendIPConfigurations?: readonly Ref[];
  backendAddressPool?: Ref;
}>;

export type LoadBalancerResource = Resource<{
  frontendIPConfigurations?: readonly Frontend[];
  loadBalancingRules?: readonly Rule[];
  probes?: readonly Probe[];
  backendAddressPools?: readonly BackendPool[];
  inboundNatRules?: readonly ForeignRule[];
  inboundNatPools?: readonly ForeignRule[];
  outboundRules?: readonly ForeignRule[];
}> & { readonly sku?: { readonly name?: string } };

export interface IpTag {
  readonly ipTagType: string;
  readonly tag: string;
}

export type PublicIp = Resource<{
  ipAddress?: string;
  publicIPAddressVersion?: string;
  ipConfiguration?: Ref;
  natGateway?: Ref;
  publicIPPrefix?: Ref;
  ipTags?: readonly IpTag[];
  dnsSettings?: { readonly domainNameLabel?: string };
}> & { readonly sku?: { readonly name?: string } };

export type SecurityRule = Child<{
  priority: number;
  access: string;
  direction: string;
  protocol: string;
  sourcePortRange?: string;
  sourcePortRanges?: readonly string[];
  sourceAddressPrefix?: string;
  sourceAddressPrefixes?: readonly string[];
  destinationPortRange?: string;
  destinationPortRanges?: readonly string[];
  destinationAddressPrefix?: string;
  destinationAddressPrefixes?: readonly string[];
  destinationApplicationSecurityGroups?: readonly Ref[];
}>;

export type SecurityGroup = Resource<{ securityRules?: readonly SecurityRule[]; subnets?: readonly Ref[] }>;

export type Subnet = Resource<{
  addressPrefix?: string;
  addressPrefixes?: readonly string[];
  privateLinkServiceNetworkPolicies?: string;
}>;

export type IpConfiguration = Child<{
  primary?: boolean;
  subnet?: Ref;
  privateIPAddress?: string;
  privateIPAddressVersion?: string;
  privateIPAllocationMethod?: string;
  loadBalancerBackendAddressPools?: readonly Ref[];
}>;

export type PrivateLink = Resource<{
  loadBalancerFrontendIpConfigurations?: readonly Ref[];
  ipConfigurations?: readonly IpConfiguration[];
  privateEndpointConnections?: readonly Ref[];
  enableProxyProtocol?: boolean;
  fqdns?: readonly string[];
  visibility?: { readonly subscriptions?: readonly string[] };
  autoApproval?: { readonly subscriptions?: readonly string[] };
}>;

export interface InterfaceProperties {
  readonly primary?: boolean;
  readonly ipConfigurations?: readonly IpConfiguration[];
}

export type NetworkInterface = Resource<InterfaceProperties>;

export interface NetworkProfile {
  readonly networkInterfaceConfigurations?: readonly Child<InterfaceProperties>[];
}

export type ScaleSet = Resource<{
  orchestrationMode?: string;
  virtualMachineProfile?: {
    readonly osProfile?: { readonly computerNamePrefix?: string };
    readonly networkProfile?: NetworkProfile;
    readonly storageProfile?: { readonly imageReference?: { readonly id?: string } };
  };
}> & { readonly extendedLocation?: unknown };

export type Instance = Resource<{
  hardwareProfile?: unknown;
  networkProfileConfiguration?: NetworkProfile;
  instanceView?: { readonly statuses?: readonly { readonly code?: string }[] };
}>;

export type VirtualMachine = Resource<{
  virtualMachineScaleSet?: Ref;
  availabilitySet?: Ref;
  networkProfile?: { readonly networkInterfaces?: readonly (Ref & { properties?: { primary?: boolean } })[] };
}>;

/** The only one, or the one flagged as primary. */
export function primaryOf<T extends { readonly properties?: { readonly primary?: boolean } }>(
  items: readonly T[] = [],
): T | undefined {
  return items.length === 1 ? items[0] : items.find((item) => item.properties?.primary);
}

/** Unset counts as succeeded: not every resource has a state. */
export function stateOf({ properties }: ArmResource): "succeeded" | "failed" | "busy" {
  const state = properties.provisioningState?.toLowerCase() ?? "succeeded";
  return state === "succeeded" ? state : state === "failed" || state === "canceled" ? "failed" : "busy";
}

export type Kind =
  | "public IP"
  | "load balancer"
  | "backend pool"
  | "security group"
  | "subnet"
  | "Private Link service"
  | "scale set"
  | "scale set instance"
  | "network interface";
