// Which packets the load balancers and the security group "nsg" would let through. None is ever sent.
import { BlockList, isIP } from "node:net";
import type { estate } from "./estate.ts";
import { same } from "./ids.ts";
import { valuesOf } from "./kinds/security-group.ts";

export type Packet = { from: string; to: string; port: number; protocol?: "Tcp" | "Udp" | "All" };
/** "live" is what last provisioned; "get" is what was last asked for, and may be partly in effect. */
export type Version = "live" | "get";

const VIRTUAL_NETWORK = ["10.0.0.0/14", "fd00:10::/48"];

export function inRanges(ranges: string[], address: string): boolean {
  const list = new BlockList();
  const version = isIP(address);
  for (const [start, length = version === 4 ? 32 : 128] of ranges.map((range) => range.trim().split("/"))) {
    const valid = isIP(start) === version && length <= (version === 4 ? 32 : 128);
    if (valid) list.addSubnet(start, Number(length), `ipv${version}`);
  }
  return list.check(address, `ipv${version}`);
}

export const inVirtualNetwork = (address: string) => inRanges(VIRTUAL_NETWORK, address);

function covers(prefixes: string[], address: string): boolean {
  if (prefixes[0] === "*") return true;
  if (prefixes[0] === "Internet") return !inVirtualNetwork(address);
  return prefixes[0] === "VirtualNetwork" ? inVirtualNetwork(address) : inRanges(prefixes, address);
}

export function traffic(azure: ReturnType<typeof estate>) {
  /** One for each load balancing rule. `target` is the packet as the security group sees it. */
  function listeners(version: Version = "live") {
    return azure.list("loadBalancers").flatMap(({ id }) => {
      const { frontendIPConfigurations = [], loadBalancingRules = [] } = azure[version](id)?.properties ?? {};
      return loadBalancingRules.map(({ name, properties: rule }) => {
        const front = frontendIPConfigurations.find(({ id }) =>
          same(id, rule.frontendIPConfiguration.id),
        ).properties;
        const address = front.privateIPAddress ?? azure.get(front.publicIPAddress.id).properties.ipAddress;
        const backends = rule.backendAddressPool ? azure.poolAddresses(rule.backendAddressPool.id) : [];
        const { protocol, frontendPort: port, backendPort, enableFloatingIP } = rule;
        const target = { to: enableFloatingIP ? address : backends[0], port: backendPort, protocol };
        return { name, address, port, protocol, internal: Boolean(front.subnet), backends, target };
      });
    });
  }

  /** A function that says whether the security group lets a packet in. */
  function firewall(version: Version = "live", path = "networkSecurityGroups/nsg") {
    const { securityRules, defaultSecurityRules } = azure[version](path).properties;
    const rules = [...securityRules, ...defaultSecurityRules]
      .map(({ properties }) => properties)
      .filter(({ direction }) => direction === "Inbound")
      .sort((a, b) => a.priority - b.priority);
    return ({ from, to, port, protocol = "Tcp" }: Packet): boolean => {
      const hasPort = (range) =>
        range === "*" || (port >= range.split("-")[0] && port <= range.split("-").at(-1));
      const matches = (rule) =>
        ["*", protocol].includes(rule.protocol) &&
        valuesOf(rule, "destinationPortRange").some(hasPort) &&
        covers(valuesOf(rule, "destinationAddressPrefix"), to) &&
        covers(valuesOf(rule, "sourceAddressPrefix"), from);
      return to !== undefined && rules.find(matches).access === "Allow";
    };
  }

  return {
    listeners,
    firewall,
    /** The addresses of the machines that a packet would be shared among. */
    reached({ from, to, port, protocol = "Tcp" }: Packet): string[] {
      const listener = listeners().find(
        (l) => l.address === to && l.port === port && l.protocol === protocol,
      );
      const admits = firewall();
      const destination = (backend) => (listener.target.to === to ? to : backend);
      return (
        listener?.backends.filter((backend) =>
          admits({ ...listener.target, from, to: destination(backend) }),
        ) ?? []
      );
    },
  };
}
