// What to change on the Node, given the machine's facts. Pure.
import { canonicalAddress, familyOf } from "../shared/cidr.ts";
import { quote, summarise } from "../shared/text.ts";
import { INSTANCE_TYPE_LABEL, REGION_LABEL, ZONE_LABEL } from "./facts.ts";
import type { Address, Facts, Labels } from "./facts.ts";

export const UNINITIALISED_TAINT = "node.cloudprovider.kubernetes.io/uninitialized";

const BETA_LABELS = {
  [INSTANCE_TYPE_LABEL]: "beta.kubernetes.io/instance-type",
  [REGION_LABEL]: "failure-domain.beta.kubernetes.io/region",
  [ZONE_LABEL]: "failure-domain.beta.kubernetes.io/zone",
};

const LABEL_WORD = /^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$/;
const LABEL_PREFIX = /^(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;

/** The part of a Node that planning reads. */
export interface NodeState {
  readonly providerId: string;
  readonly labels: Labels;
  readonly taintKeys: readonly string[];
  readonly addresses: readonly Address[];
  /** The kubelet's --node-ip. */
  readonly providedIps: string;
  readonly networkUnavailable: boolean;
}

/** As a kubelet registers it. */
export const NEW_NODE: NodeState = {
  providerId: "",
  labels: {},
  taintKeys: [UNINITIALISED_TAINT],
  addresses: [],
  providedIps: "",
  networkUnavailable: false,
};

export interface Policy {
  readonly waitRoutes: boolean;
  /** Copy the instance type, region and zone to their deprecated beta labels: never, at first, or always. */
  readonly betaLabels: "never" | "initially" | "always";
  /** A --node-ip is checked, or also put first in place of the other addresses of its type. */
  readonly nodeIp: "check" | "prefer";
}

/** Only what differs from the Node. */
export interface Changes {
  readonly addresses?: readonly Address[];
  readonly markNetworkUnavailable: boolean;
  readonly providerId?: string;
  readonly labels: Labels;
  readonly liftTaint: boolean;
  /** Why the addresses can't be set. While there is one, the taint stays. */
  readonly nodeIpProblem?: string;
  readonly warnings: readonly string[];
}

export function isUninitialised(node: Pick<NodeState, "taintKeys">): boolean {
  return node.taintKeys.includes(UNINITIALISED_TAINT);
}

export function planChanges(node: NodeState, facts: Facts, policy: Policy): Changes {
  const nodeIps = node.providedIps.split(",").flatMap((text) => text.trim() || []);
  const known = withKeptAddresses(facts, node.addresses);
  const nodeIpProblem = checkNodeIps(nodeIps, known, facts.secondaryIps ?? []);
  const wanted = policy.nodeIp === "prefer" ? preferring(nodeIps, known) : known;
  const initialising = isUninitialised(node) && !nodeIpProblem;
  const { labels, refused } = planLabels(node, facts, policy, initialising);
  return {
    addresses: nodeIpProblem || sameAddresses(wanted, node.addresses) ? undefined : wanted,
    markNetworkUnavailable: initialising && policy.waitRoutes && !node.networkUnavailable,
    providerId: initialising && !node.providerId ? facts.providerId : undefined,
    labels: isUninitialised(node) && !initialising ? {} : labels,
    liftTaint: initialising,
    nodeIpProblem,
    warnings: [...(facts.warnings ?? []), ...refused],
  };
}

function planLabels(node: NodeState, facts: Facts, policy: Policy, initialising: boolean) {
  const defaults = Object.entries(facts.defaultLabels ?? {}).filter(
    ([key]) => !Object.hasOwn(node.labels, key),
  );
  const offered = [
    ...(initialising ? [...defaults, ...Object.entries(facts.labels)] : []),
    ...Object.entries(facts.refreshedLabels ?? {}),
  ];
  const wanted = new Map(offered.filter(([key, value]) => isLabel(key, value)));
  if (policy.betaLabels === "always" || (policy.betaLabels === "initially" && initialising)) {
    for (const [stable, beta] of Object.entries(BETA_LABELS)) {
      const value = wanted.get(stable) ?? node.labels[stable];
      if (value !== undefined) wanted.set(beta, value);
    }
  }
  return {
    labels: Object.fromEntries([...wanted].filter(([key, value]) => node.labels[key] !== value)),
    refused: offered
      .filter(([key, value]) => !isLabel(key, value))
      .map(
        ([key, value]) =>
          `Label ${quote(key)} with value ${quote(value)} is left out. A label's name and value have at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end.`,
      ),
  };
}

function isLabel(key: string, value: string): boolean {
  const slash = key.indexOf("/");
  return (
    (slash < 0 || LABEL_PREFIX.test(key.slice(0, slash))) &&
    LABEL_WORD.test(key.slice(slash + 1)) &&
    (value === "" || LABEL_WORD.test(value))
  );
}

const identity = ({ type, address }: Address) => `${type} ${canonicalAddress(address)}`;

/** Order alone is never worth a write. */
function sameAddresses(a: readonly Address[], b: readonly Address[]): boolean {
  return a.map(identity).sort().join() === b.map(identity).sort().join();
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

const isIp = (ip: string) => (other: string) => canonicalAddress(other) === canonicalAddress(ip);

function checkNodeIps(
  nodeIps: readonly string[],
  addresses: readonly Address[],
  secondaryIps: readonly string[],
): string | undefined {
  const own = addresses.map(({ address }) => address).filter((address) => familyOf(address));
  const wrong = nodeIps.find((ip) => !own.some(isIp(ip)));
  if (wrong === undefined) return undefined;
  const cause = !familyOf(wrong)
    ? "is not an IP address"
    : secondaryIps.some(isIp(wrong))
      ? "is a secondary address of this VM, and only primary ones are published"
      : "is not an address of this VM";
  return `The kubelet's --node-ip ${quote(wrong)} ${cause}. Restart the kubelet without --node-ip, or with one of: ${summarise(own, 6)}.`;
}

function preferring(nodeIps: readonly string[], addresses: readonly Address[]): Address[] {
  const first = [...new Set(nodeIps.flatMap((ip) => addresses.filter(({ address }) => isIp(ip)(address))))];
  return [...first, ...addresses.filter(({ type }) => !first.some((chosen) => chosen.type === type))];
}
