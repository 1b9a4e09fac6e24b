import type { V1Service } from "@kubernetes/client-node";
import type { Family } from "../../shared/cidr.ts";

export const FINALIZER = "service.kubernetes.io/load-balancer-cleanup";
export const READY = "LoadBalancerReady";

export interface Port {
  readonly name: string;
  readonly protocol: "TCP" | "UDP" | "SCTP";
  readonly port: number;
  /** 0 when none is allocated. */
  readonly nodePort: number;
  readonly appProtocol: string | undefined;
}

export interface Ingress {
  readonly ip?: string;
  readonly hostname?: string;
  readonly ipMode?: string;
}

/** What a Service asks for. The object is replaced only when one of these changes, so identity is a version. */
export interface ServiceSpec {
  /** "release" once it is being deleted, has vanished, or is no longer a LoadBalancer of ours. */
  readonly intent: "ensure" | "release";
  readonly labels: Readonly<Record<string, string>>;
  readonly annotations: Readonly<Record<string, string>>;
  readonly ports: readonly Port[];
  readonly families: readonly Family[];
  readonly local: boolean;
  readonly healthCheckNodePort: number;
  readonly clientIpAffinity: boolean;
  readonly loadBalancerIp: string;
  readonly sourceRanges: readonly string[];
}

export interface ServiceCondition {
  readonly type: string;
  readonly status: string;
  readonly reason: string;
  readonly message: string;
  readonly observedGeneration?: number;
}

export interface Service {
  /** "namespace/name". */
  readonly key: string;
  readonly namespace: string;
  readonly name: string;
  readonly uid: string;
  readonly createdAt: number;
  /** Unset where the API server does not count a Service's generations. */
  readonly generation?: number;
  readonly spec: ServiceSpec;
  /** Why the intent is "release", if the object is to stay. */
  readonly leaving?: "type" | "class";
  /** Nothing may be created for a Service until this is true. */
  readonly hasFinalizer: boolean;
  readonly ingress: readonly Ingress[];
  readonly conditions: readonly ServiceCondition[];
}

/** Only the keys that these accept are kept, and so make a new version of a Service. Unset, all are. */
export interface ServiceKeys {
  readonly serviceAnnotation?: (key: string) => boolean;
  readonly serviceLabel?: (key: string) => boolean;
}

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

const pick = (pairs: Record<string, string> = {}, keep: (key: string) => boolean = () => true) =>
  Object.fromEntries(Object.entries(pairs).filter(([key]) => key !== LAST_APPLIED && keep(key)));

/** Undefined for a Service that is no concern of ours. */
export function toService({ metadata, spec, status }: V1Service, keys?: ServiceKeys): Service | undefined {
  const [namespace, name, uid] = [metadata?.namespace ?? "", metadata?.name ?? "", metadata?.uid ?? ""];
  const hasFinalizer = metadata?.finalizers?.includes(FINALIZER) ?? false;
  const deleting = metadata?.deletionTimestamp !== undefined;
  const classed = spec?.loadBalancerClass !== undefined;
  const wanted = spec?.type === "LoadBalancer" && !classed && !deleting;
  if (!wanted && !hasFinalizer) return undefined;
  // The class's controller may use the same finalizer. Our condition shows that we served the Service before.
  if (classed && !deleting && !status?.conditions?.some(({ type }) => type === READY)) return undefined;
  return {
    key: `${namespace}/${name}`,
    namespace,
    name,
    uid,
    createdAt: new Date(metadata?.creationTimestamp ?? 0).getTime(),
    generation: metadata?.generation,
    hasFinalizer,
    leaving: classed ? "class" : wanted || deleting ? undefined : "type",
    spec: {
      intent: wanted ? "ensure" : "release",
      labels: pick(metadata?.labels, keys?.serviceLabel),
      annotations: pick(metadata?.annotations, keys?.serviceAnnotation),
      ports: (spec?.ports ?? []).map((port) => ({
        name: port.name ?? "",
        protocol: (port.protocol ?? "TCP") as Port["protocol"],
        port: port.port,
        nodePort: port.nodePort ?? 0,
        appProtocol: port.appProtocol,
      })),
      families: (spec?.ipFamilies?.length ? spec.ipFamilies : ["IPv4"]) as Family[],
      local: spec?.externalTrafficPolicy === "Local",
      healthCheckNodePort: spec?.healthCheckNodePort ?? 0,
      clientIpAffinity: spec?.sessionAffinity === "ClientIP",
      loadBalancerIp: spec?.loadBalancerIP ?? "",
      sourceRanges: spec?.loadBalancerSourceRanges ?? [],
    },
    ingress: (status?.loadBalancer?.ingress ?? []).map(({ ip, hostname, ipMode }) => ({
      ip,
      hostname,
      ipMode,
    })),
    conditions: (status?.conditions ?? []).map(({ type, status, reason, message, observedGeneration }) => ({
      type,
      status,
      reason,
      message,
      observedGeneration,
    })),
  };
}

/** Creation times are whole seconds. Sorting is stable, so within one the order of arrival decides. */
export function oldestFirst(a: { createdAt: number }, b: { createdAt: number }): number {
  return a.createdAt - b.createdAt;
}
