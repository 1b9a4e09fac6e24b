// What to change on the Node, given the machine's facts. Pure.
import { quote } from "../shared/text.ts";
import { planAddresses, type NodeIpPolicy } from "./addresses.ts";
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
  readonly nodeIp: NodeIpPolicy;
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
  const { addresses, nodeIpProblem } = planAddresses(node, facts, policy.nodeIp);
  const initialising = isUninitialised(node) && !nodeIpProblem;
  const { labels, refused } = planLabels(node, facts, policy, initialising);
  return {
    addresses,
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
    ...(initialising ? [...defaults, ...Object.entries(facts.labels)] : resizedLabels(node, facts)),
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

/**
 * A VM is resized while its Node stays. Only a label that the Node has is corrected, so that taking over from
 * another agent writes nothing. Zones are not: volumes are bound to the one that the Node first showed.
 */
function resizedLabels(node: NodeState, facts: Facts): [string, string][] {
  const size = facts.labels[INSTANCE_TYPE_LABEL];
  if (!size) return [];
  return [INSTANCE_TYPE_LABEL, BETA_LABELS[INSTANCE_TYPE_LABEL]]
    .filter((key) => (node.labels[key] ?? size).toLowerCase() !== size.toLowerCase())
    .map((key) => [key, size]);
}

function isLabel(key: string, value: string): boolean {
  const slash = key.indexOf("/");
  return (
    (slash < 0 || LABEL_PREFIX.test(key.slice(0, slash))) &&
    LABEL_WORD.test(key.slice(slash + 1)) &&
    (value === "" || LABEL_WORD.test(value))
  );
}
