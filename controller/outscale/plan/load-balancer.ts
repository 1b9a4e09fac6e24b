// The differences between one load balancer and what its Service asks for.
import { isDeepStrictEqual } from "node:util";
import type { Settings } from "../annotations/settings.ts";
import {
  PROXY_POLICY,
  type Attributes,
  type BackendPolicies,
  type LoadBalancer,
  type HealthCheck,
  type Listener,
} from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { SERVICE_TAG } from "../tags.ts";
import type { Lookups } from "./snapshot.ts";

const DEFAULT_TIMINGS = { interval: 10, timeout: 5, healthyThreshold: 2, unhealthyThreshold: 3 };

const sameRoute = (a: Listener, b: Listener): boolean =>
  isDeepStrictEqual({ ...a, certificate: "" }, { ...b, certificate: "" });

export function planListeners(
  { name: loadBalancer, listeners }: LoadBalancer,
  wanted: readonly Listener[],
): Write[] {
  const stale = listeners.filter((listener) => !wanted.some((other) => sameRoute(listener, other)));
  const missing = wanted.filter((listener) => !listeners.some((other) => sameRoute(listener, other)));
  const recertified = wanted.filter(
    (listener) =>
      listener.certificate !== "" &&
      listeners.some((other) => sameRoute(listener, other) && other.certificate !== listener.certificate),
  );
  const writes: Write[] = [];
  if (stale.length > 0) writes.push({ call: "DeleteLoadBalancerListeners", loadBalancer, listeners: stale });
  if (missing.length > 0)
    writes.push({ call: "CreateLoadBalancerListeners", loadBalancer, listeners: missing });
  for (const { port, certificate } of recertified)
    writes.push({ call: "UpdateLoadBalancer", loadBalancer, port, certificate });
  return writes;
}

/** Why the cloud refused these very changes, if it did. Each try takes a working listener down for a moment. */
export function listenerRefusal(writes: readonly Write[], { refusedListeners }: Lookups): string | undefined {
  for (const write of writes) {
    if (write.call !== "CreateLoadBalancerListeners") continue;
    const refusal = refusedListeners.get(write.loadBalancer);
    if (refusal && isDeepStrictEqual(refusal.listeners, write.listeners))
      return `${refusal.reason} Load balancer ${write.loadBalancer} keeps its old listeners.`;
  }
  return undefined;
}

/** Policies that others put on a backend port stay. */
export function planProxyProtocol(
  loadBalancer: string,
  actual: BackendPolicies,
  ports: readonly number[],
): Write[] {
  const enabled = [...actual].flatMap(([port, policies]) => (policies.includes(PROXY_POLICY) ? [port] : []));
  const set = (port: number, ...ours: string[]): Write => ({
    call: "SetLoadBalancerPoliciesForBackendServer",
    loadBalancer,
    port,
    policies: [...(actual.get(port) ?? []).filter((name) => name !== PROXY_POLICY), ...ours],
  });
  const missing = [...new Set(ports)].filter((port) => !enabled.includes(port));
  return [
    ...(missing.length > 0 && enabled.length === 0
      ? [{ call: "CreateLoadBalancerPolicy", loadBalancer } as const]
      : []),
    ...missing.map((port) => set(port, PROXY_POLICY)),
    ...enabled.filter((port) => !ports.includes(port)).map((port) => set(port)),
  ];
}

export function wantedHealthCheck(
  { healthCheck: given }: Settings,
  loadBalancer: LoadBalancer | undefined,
): HealthCheck {
  // What v0 made, known by its lack of a Service tag, keeps the timings that v0 gave it.
  const base =
    (loadBalancer && !loadBalancer.tags[SERVICE_TAG] && loadBalancer.healthCheck) || DEFAULT_TIMINGS;
  return {
    ...given,
    interval: given.interval ?? base.interval,
    timeout: given.timeout ?? base.timeout,
    healthyThreshold: given.healthyThreshold ?? base.healthyThreshold,
    unhealthyThreshold: given.unhealthyThreshold ?? base.unhealthyThreshold,
  };
}

export function planHealthCheck(loadBalancer: LoadBalancer, settings: Settings): Write[] {
  const healthCheck = wantedHealthCheck(settings, loadBalancer);
  const effective = (check: HealthCheck) => ({
    ...check,
    path: check.protocol.startsWith("HTTP") ? check.path || "/" : "",
  });
  if (
    loadBalancer.healthCheck &&
    isDeepStrictEqual(effective(loadBalancer.healthCheck), effective(healthCheck))
  )
    return [];
  return [{ call: "UpdateLoadBalancer", loadBalancer: loadBalancer.name, healthCheck }];
}

/** The access log goes by itself, so that a bad bucket holds up nothing else. */
export function planAttributes(loadBalancer: string, actual: Attributes, wanted: Attributes): Write[] {
  return ["Connection", "AccessLog"].flatMap((prefix): Write[] => {
    const entries = Object.entries(wanted).filter(([name]) => name.startsWith(prefix));
    const differs = entries.some(([name, value]) => (actual[name] ?? "false") !== value);
    return differs
      ? [{ call: "ModifyLoadBalancerAttributes", loadBalancer, attributes: Object.fromEntries(entries) }]
      : [];
  });
}

/** A VM that this load balancer `refused` is not offered again. That is never a reason to take one out. */
export function planMembers(
  { name: loadBalancer, vmIds }: LoadBalancer,
  wanted: ReadonlySet<string>,
  refused?: ReadonlyMap<string, string>,
): Write[] {
  const actual = new Set(vmIds);
  const changes = [
    {
      call: "RegisterVmsInLoadBalancer",
      loadBalancer,
      vmIds: [...wanted.difference(actual)].filter((id) => !refused?.has(id)),
    },
    { call: "DeregisterVmsInLoadBalancer", loadBalancer, vmIds: [...actual.difference(wanted)] },
  ] as const;
  return changes.filter((change) => change.vmIds.length > 0);
}
