// Which addresses a Node shows, and in which order. Pure.
import { canonicalAddress, familyOf } from "../shared/cidr.ts";
import { quote, summarise } from "../shared/text.ts";
import type { Address, Facts } from "./facts.ts";

/** A --node-ip is shown beside the machine's primary addresses ("check"), or in place of those of its type. */
export type NodeIpPolicy = "check" | "prefer";

export interface AddressPlan {
  /** Undefined when the Node's own are to stay. */
  readonly addresses?: readonly Address[];
  readonly nodeIpProblem?: string;
}

const identity = ({ type, address }: Address) => `${type} ${canonicalAddress(address)}`;
const isIp = (ip: string) => (other: string) => canonicalAddress(other) === canonicalAddress(ip);
const isInternal = ({ type }: Address) => type === "InternalIP";

export function planAddresses(
  node: { readonly addresses: readonly Address[]; readonly providedIps: string },
  facts: Facts,
  policy: NodeIpPolicy,
): AddressPlan {
  const known = withKeptAddresses(facts, node.addresses);
  const secondary = facts.secondaryIps ?? [];
  const own = [...known.map(({ address }) => address), ...secondary].filter((address) => familyOf(address));
  const nodeIps = nodeIpsOf(node.providedIps, known);
  const wrong = nodeIps.find((ip) => !own.some(isIp(ip)));
  if (wrong !== undefined) {
    const cause = familyOf(wrong) ? "is not an address of this VM" : "is not an IP address";
    return {
      nodeIpProblem: `The kubelet's --node-ip ${quote(wrong)} ${cause}. Restart the kubelet without --node-ip, or with one of: ${summarise(own, 6)}.`,
    };
  }

  const shown = node.addresses.filter(isInternal).map(({ address }) => address);
  // With no --node-ip, what the Node has stands in for one: its first address of each family.
  const chosen = nodeIps.length > 0 ? nodeIps : firstOfEachFamily(shown).filter((ip) => own.some(isIp(ip)));
  // Pods on the host's network get the first InternalIP, and the API server calls the kubelet there.
  const first = nodeIps.length === 1 ? nodeIps[0] : chosen.find(isIp(shown[0] ?? ""));
  const wanted =
    policy === "prefer"
      ? preferring(nodeIps, known)
      : leadingWith(first, including(chosen, known, secondary));
  return sameAddresses(wanted, node.addresses, nodeIps.length === 1) ? {} : { addresses: wanted };
}

/** "0.0.0.0" and "::" only choose a family. */
function nodeIpsOf(annotation: string, known: readonly Address[]): string[] {
  return annotation.split(",").flatMap((text) => {
    const ip = text.trim();
    if (!["0.0.0.0", "::"].some(isIp(ip))) return ip || [];
    const primary = known.filter(isInternal).find(({ address }) => familyOf(address) === familyOf(ip));
    return primary?.address ?? [];
  });
}

function firstOfEachFamily(ips: readonly string[]): string[] {
  return ips.filter((ip, at) => ips.findIndex((other) => familyOf(other) === familyOf(ip)) === at);
}

/** Order is worth a write only where the kubelet was told which address comes first. */
function sameAddresses(a: readonly Address[], b: readonly Address[], firstMatters: boolean): boolean {
  const describe = (addresses: readonly Address[]) => [
    ...addresses.map(identity).sort(),
    ...addresses.filter(isInternal).slice(0, Number(firstMatters)).map(identity),
  ];
  return describe(a).join() === describe(b).join();
}

/** A failed read never erases a known address. */
function withKeptAddresses(facts: Facts, current: readonly Address[]): Address[] {
  const result = [...new Map(facts.addresses.map((address) => [identity(address), address])).values()];
  for (const kept of current) {
    const family = familyOf(kept.address);
    const unknown = facts.unknownAddresses?.some(
      (kind) => kind.type === kept.type && (!kind.family || kind.family === family),
    );
    if (!unknown || result.some((address) => identity(address) === identity(kept))) continue;
    // Consumers take the first address of a type, so IPv4 must not fall behind IPv6.
    const firstIPv6 = result.findIndex(({ address }) => familyOf(address) === "IPv6");
    result.splice(family === "IPv4" && firstIPv6 >= 0 ? firstIPv6 : result.length, 0, kept);
  }
  return result;
}

/** A secondary address that is in use goes before the primary one of its family. */
function including(
  chosen: readonly string[],
  addresses: readonly Address[],
  secondary: readonly string[],
): Address[] {
  const result = [...addresses];
  for (const ip of secondary.filter((candidate) => chosen.some(isIp(candidate)))) {
    if (result.some(({ address }) => isIp(ip)(address))) continue;
    const at = result.findIndex((entry) => isInternal(entry) && familyOf(entry.address) === familyOf(ip));
    result.splice(at < 0 ? result.length : at, 0, { type: "InternalIP", address: ip });
  }
  return result;
}

function leadingWith(ip: string | undefined, addresses: readonly Address[]): readonly Address[] {
  const leader = addresses.filter(isInternal).find(({ address }) => ip && isIp(ip)(address));
  if (!leader) return addresses;
  return addresses.filter((entry) => entry !== leader).toSpliced(addresses.findIndex(isInternal), 0, leader);
}

function preferring(nodeIps: readonly string[], addresses: readonly Address[]): Address[] {
  const first = [...new Set(nodeIps.flatMap((ip) => addresses.filter(({ address }) => isIp(ip)(address))))];
  return [...first, ...addresses.filter(({ type }) => !first.some((chosen) => chosen.type === type))];
}
