// Which packets the load balancers and the security group "nsg" would let through. None is ever sent.
import { BlockList, isIP } from "node:net";
import type { estate } from "./estate.ts";
import { memoised, same } from "./ids.ts";
import { DEFAULT_RULES, valuesOf } from "./kinds/security-group.ts";

export type Packet = { from: string; to: string; port: number; protocol?: "Tcp" | "Udp" | "All" };
/** "live" is what last provisioned; "get" is what was last asked for, and may be partly in effect. */
export type Version = "live" | "get";

const VIRTUAL_NETWORK = ["10.0.0.0/14", "fd00:10::/48"];

/** For a range, a function that says whether an address is in it. A bad range holds nothing. */
const rangeTest = memoised((range) => {
  const [start, given] = range.trim().split("/");
  const version = isIP(start);
  const length = Number(given ?? (version === 4 ? 32 : 128));
  if (!version || !(length <= (version === 4 ? 32 : 128))) return () => false;
  const list = new BlockList();
  list.addSubnet(start, length, `ipv${version}`);
  return memoised((address) => isIP(address) === version && list.check(address, `ipv${version}`));
});

export const inRanges = (ranges: string[], address: string): boolean =>
  ranges.some((range) => rangeTest(range)(address));

export const inVirtualNetwork = (address: string) => inRanges(VIRTUAL_NETWORK, address);

function covers(prefixes: string[], address: string): boolean {
  if (prefixes[0] === "*") return true;
  if (prefixes[0] === "Internet") return !inVirtualNetwork(address);
  return prefixes[0] === "VirtualNetwork" ? inVirtualNetwork(address) : inRanges(prefixes, address);
}

/** A function that says whether a version of a security group lets a packet in. */
export function firewallOf(group) {
  const rules = [...group.properties.securityRules, ...DEFAULT_RULES]
    .map(({ properties }) => properties)
    .filter(({ direction }) => direction === "Inbound")
    .sort((a, b) => a.priority - b.priority)
    .map((rule) => ({
      access: rule.access,
      protocol: rule.protocol,
      ports: valuesOf(rule, "destinationPortRange").map((range) =>
        range === "*" ? [0, 65_535] : range.split("-").map(Number),
      ),
      destinations: valuesOf(rule, "destinationAddressPrefix"),
      sources: valuesOf(rule, "sourceAddressPrefix"),
    }));
  return ({ from, to, port, protocol = "Tcp" }: Packet): boolean => {
    const matches = (rule) =>
      (rule.protocol === "*" || rule.protocol === protocol) &&
      rule.ports.some((range) => port >= range[0] && port <= range.at(-1)) &&
      covers(rule.destinations, to) &&
      covers(rule.sources, from);
    return to !== undefined && rules.find(matches).access === "Allow";
  };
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

  const firewall = (version: Version = "live", path = "networkSecurityGroups/nsg") =>
    firewallOf(azure[version](path));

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
