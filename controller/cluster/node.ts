import { isDeepStrictEqual } from "node:util";
import type { V1Node } from "@kubernetes/client-node";

export interface Taint {
  readonly key: string;
  readonly effect: string;
  readonly value?: string;
}

export interface Condition {
  readonly status: string;
  readonly reason: string;
}

/** The few fields of a Node that we read. A heartbeat changes none of them, so it wakes nothing. */
export interface Node {
  readonly name: string;
  readonly uid: string;
  readonly createdAt: number;
  readonly deleting: boolean;
  readonly labels: Readonly<Record<string, string>>;
  /** Empty until the agent has set it. */
  readonly providerId: string;
  readonly podCidrs: readonly string[];
  readonly taints: readonly Taint[];
  readonly internalIps: readonly string[];
  readonly ready: boolean;
  readonly networkUnavailable: Condition | undefined;
  /** The type of the maintenance or eviction that the agent has announced, such as "Preempt". */
  readonly scheduledEvent: string | undefined;
}

export const EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers";
const AUTOSCALER_TAINT = "ToBeDeletedByClusterAutoscaler";
export const OUT_OF_SERVICE_TAINT = "node.kubernetes.io/out-of-service";

export function toNode({ metadata, spec, status }: V1Node): Node {
  const condition = (type: string): Condition | undefined => {
    const found = status?.conditions?.find((item) => item.type === type);
    return found && { status: found.status, reason: found.reason ?? "" };
  };
  const scheduled = condition("VMScheduledEvent");
  return {
    name: metadata?.name ?? "",
    uid: metadata?.uid ?? "",
    createdAt: new Date(metadata?.creationTimestamp ?? 0).getTime(),
    deleting: metadata?.deletionTimestamp !== undefined,
    labels: metadata?.labels ?? {},
    providerId: spec?.providerID ?? "",
    podCidrs: spec?.podCIDRs ?? (spec?.podCIDR ? [spec.podCIDR] : []),
    taints: (spec?.taints ?? []).map(({ key, effect, value }) => ({ key, effect, value })),
    internalIps: (status?.addresses ?? []).filter(({ type }) => type === "InternalIP").map((a) => a.address),
    ready: condition("Ready")?.status === "True",
    networkUnavailable: condition("NetworkUnavailable"),
    scheduledEvent: scheduled?.status === "True" ? scheduled.reason : undefined,
  };
}

export function hasTaint(node: Node, key: string): boolean {
  return node.taints.some((taint) => taint.key === key);
}

export function isControlPlane({ labels }: Node): boolean {
  return (
    "node-role.kubernetes.io/control-plane" in labels ||
    "node-role.kubernetes.io/master" in labels ||
    labels["kubernetes.io/role"] === "master"
  );
}

/** Why a node gets no load balancer traffic, and what would change that. Reasons read "node X ...". */
export interface Exclusion {
  readonly reason: string;
  readonly remedy?: string;
}

export const LABELLED_OUT: Exclusion = {
  reason: `has the label ${EXCLUDE_LABEL}`,
  remedy: `remove the label (kubectl label node NODE ${EXCLUDE_LABEL}-)`,
};

/** Kubernetes' own rules, the same on every cloud. Readiness is not one: probes keep traffic off a sick node. */
export function exclusionsOf(node: Node): Exclusion[] {
  const label = node.labels[EXCLUDE_LABEL];
  return [
    ...(node.deleting ? [{ reason: "is being deleted" }] : []),
    ...(hasTaint(node, AUTOSCALER_TAINT) ? [{ reason: "is being removed by the cluster autoscaler" }] : []),
    ...(label !== undefined && !/^(false|False|FALSE|f|F|0)$/.test(label) ? [LABELLED_OUT] : []),
  ];
}

const KUBERNETES_LABELS = /^(node-role\.kubernetes\.io\/|kubernetes\.io\/role$)/;

/** A cordon, or the kubelet's taints for pressure, change no plan. */
const isOurTaint = (key: string) =>
  key === AUTOSCALER_TAINT ||
  key === OUT_OF_SERVICE_TAINT ||
  key.startsWith("node.cloudprovider.kubernetes.io/");

/** Whether a load balancer could tell the two apart. `label` says which of its own labels the cloud reads. */
export function differsForLoadBalancers(
  next: Node | undefined,
  previous: Node | undefined,
  label: (key: string) => boolean = () => true,
): boolean {
  const read = (key: string) => key === EXCLUDE_LABEL || KUBERNETES_LABELS.test(key) || label(key);
  const view = (node: Node | undefined) =>
    node && {
      ...node,
      labels: Object.fromEntries(Object.entries(node.labels).filter(([key]) => read(key))),
      taints: node.taints.filter(({ key }) => isOurTaint(key)),
      networkUnavailable: undefined,
    };
  return !isDeepStrictEqual(view(next), view(previous));
}
