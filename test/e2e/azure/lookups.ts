// Short ways to name and look at what the tests are about.
import { addressesOf } from "../../support/harness/services.ts";
import type { Azure, Machine } from "../../support/azure/simulator/index.ts";
import { valuesOf } from "../../support/azure/simulator/kinds/security-group.ts";
import { baseOf, STRANGER } from "./wanted.ts";

export const LB = "loadBalancers/kubernetes";
export const INTERNAL_LB = "loadBalancers/kubernetes-internal";
export const POOL = `${LB}/backendAddressPools/kubernetes`;
export const NSG = "networkSecurityGroups/nsg";

export const INTERNAL = { "azure-load-balancer-internal": "true" };
export const exposure = (internal) => ({ annotations: { "azure-load-balancer-internal": String(internal) } });
export const DENY_ALL = { "azure-deny-all-except-load-balancer-source-ranges": "true" };
export const EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers";
export const IP_POOLS = { loadBalancerBackendPoolConfigurationType: "nodeIP" };
export const DUAL_STACK = { ipFamilyPolicy: "RequireDualStack", ipFamilies: ["IPv4", "IPv6"] };

export const ipsOf = (machines: Machine[]) => machines.map(({ ip }) => ip).sort();
export const addressOf = (service): string => addressesOf(service)[0];
export const publicIpOf = (service) => `publicIPAddresses/kubernetes-${baseOf(service)}`;
export const namesOf = (items = []) => items.map(({ name }) => name).sort();

/** The sorted names in one of a load balancer's lists. */
export const partsOf = (azure: Azure, list: string, balancer = LB) =>
  namesOf(azure.get(balancer)?.properties[list]);

/** Where a packet to a Service's first address ends up. By default it comes from anywhere, to TCP 80. */
export const reached = (azure: Azure, service, packet = {}) =>
  azure.reached({ from: STRANGER, to: addressOf(service), port: 80, ...packet });

export function securityRules(azure: Azure, path = NSG) {
  return azure.get(path).properties.securityRules.map(({ name, properties }) => ({
    name,
    priority: properties.priority,
    sources: valuesOf(properties, "sourceAddressPrefix"),
    destinations: valuesOf(properties, "destinationAddressPrefix").toSorted(),
    ports: valuesOf(properties, "destinationPortRange"),
  }));
}

/** What clusters make, in every group. */
export const madeIn = (azure: Azure) => [
  ...namesOf(
    ["loadBalancers", "publicIPAddresses", "privateLinkServices"].flatMap((type) => azure.list(type)),
  ),
  ...azure.list("networkSecurityGroups").flatMap(({ properties }) => namesOf(properties.securityRules)),
];

/** The writes that Azure refused, other than for losing a race. */
export const refusals = (azure: Azure) =>
  azure.writes({ status: 400 }).map(({ code, message }) => `${code}: ${message}`);

export const computeWrites = (azure: Azure) => azure.writes({ type: /^(virtualMachine|networkInterfaces)/ });

export const handMadeRule = (name: string, priority: number, more = {}) => ({
  name,
  properties: {
    ...{ priority, access: "Allow", direction: "Inbound", protocol: "Tcp", sourcePortRange: "*" },
    ...{
      sourceAddressPrefix: "*",
      destinationAddressPrefix: "10.1.0.200",
      destinationPortRange: "22",
      ...more,
    },
  },
});

/** A resource or child without what every write changes. */
export const content = (value) =>
  JSON.parse(JSON.stringify(value, (key, part) => (key === "etag" ? undefined : part)));

export const patchNode = ({ cluster }, { name }: Machine, patch) =>
  cluster.patch(`/api/v1/nodes/${name}`, patch);
export const labelNode = (world, machine: Machine, labels) =>
  patchNode(world, machine, { metadata: { labels } });
