// The differences between one load balancer and what its Service asks for.
import { isDeepStrictEqual } from "node:util";
import {
  PROXY_POLICY,
  type Attributes,
  type BackendPolicies,
  type LoadBalancer,
  type HealthCheck,
  type Listener,
} from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { backendPortsOf } from "./rules.ts";

const sameRoute = (a: Listener, b: Listener): boolean =>
  a.port === b.port &&
  a.protocol === b.protocol &&
  a.backendPort === b.backendPort &&
  a.backendProtocol === b.backendProtocol;

/** The node ports that it names all the while that its listeners become `wanted`. */
export function lastingPortsOf(
  { listeners, healthCheck }: LoadBalancer,
  wanted: readonly Listener[],
): number[] {
  const kept = listeners.filter((listener) => wanted.some((other) => sameRoute(listener, other)));
  return backendPortsOf({ listeners: kept, healthCheck });
}

/** `policies` is undefined if they could not be read. */
export function planListeners(
  { name: loadBalancer, listeners }: LoadBalancer,
  wanted: readonly Listener[],
  policies: BackendPolicies | undefined,
): Write[] {
  const stale = listeners.filter((listener) => !wanted.some((other) => sameRoute(listener, other)));
  const missing = wanted.filter((listener) => !listeners.some((other) => sameRoute(listener, other)));
  const recertified = wanted.filter(
    (listener) =>
      listener.certificate !== "" &&
      listeners.some((other) => sameRoute(listener, other) && other.certificate !== listener.certificate),
  );
  // OUTSCALE refuses a policy call for a port that has no listener, so this cannot wait until after.
  const abandoned = backendPorts(stale).filter((port) => !backendPorts(wanted).includes(port));
  const writes = policies ? planProxyProtocol(loadBalancer, policies, [], abandoned) : [];
  if (stale.length > 0) writes.push({ call: "DeleteLoadBalancerListeners", loadBalancer, listeners: stale });
  if (missing.length > 0)
    writes.push({ call: "CreateLoadBalancerListeners", loadBalancer, listeners: missing });
  for (const { port, certificate } of recertified)
    writes.push({ call: "UpdateLoadBalancer", loadBalancer, port, certificate, role: "tune" });
  return writes;
}

export const backendPorts = (listeners: readonly Listener[]): number[] => [
  ...new Set(listeners.map(({ backendPort }) => backendPort)),
];

/** Of the node ports `within`, exactly `wanted` get the policy. Policies that others put there stay. */
export function planProxyProtocol(
  loadBalancer: string,
  actual: BackendPolicies,
  wanted: readonly number[],
  within: readonly number[],
): Write[] {
  const isOn = (port: number) => actual.get(port)?.includes(PROXY_POLICY) === true;
  const changed = within.filter((port) => isOn(port) !== wanted.includes(port));
  const isNew = !actual.keys().some(isOn);
  return changed.map((port, at) => {
    const others = (actual.get(port) ?? []).filter((name) => name !== PROXY_POLICY);
    const fields = {
      port,
      policies: isOn(port) ? others : [...others, PROXY_POLICY],
      createsPolicy: isNew && at === 0,
    };
    return { call: "SetLoadBalancerPoliciesForBackendServer", loadBalancer, ...fields, role: "tune" };
  });
}

export function sameCheck(actual: HealthCheck | undefined, wanted: HealthCheck): boolean {
  const effective = (check: HealthCheck) => ({
    ...check,
    path: check.protocol.startsWith("HTTP") ? check.path || "/" : "",
  });
  return actual !== undefined && isDeepStrictEqual(effective(actual), effective(wanted));
}

export function planHealthCheck(loadBalancer: LoadBalancer, healthCheck: HealthCheck): Write[] {
  if (sameCheck(loadBalancer.healthCheck, healthCheck)) return [];
  return [{ call: "UpdateLoadBalancer", loadBalancer: loadBalancer.name, healthCheck, role: "tune" }];
}

/** The access log goes by itself, so that a bad bucket holds up nothing else. */
export function planAttributes(loadBalancer: string, actual: Attributes, wanted: Attributes): Write[] {
  return ["Connection", "AccessLog"].flatMap((prefix): Write[] => {
    const entries = Object.entries(wanted).filter(([name]) => name.startsWith(prefix));
    const differs = entries.some(([name, value]) => (actual[name] ?? "false") !== value);
    const attributes = Object.fromEntries(entries);
    return differs ? [{ call: "ModifyLoadBalancerAttributes", loadBalancer, attributes, role: "tune" }] : [];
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
