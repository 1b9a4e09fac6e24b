// What to ask of the cloud for a Service that has a load balancer: a setting that cannot be applied keeps its
// last good state, and so does whatever v0 set up differently and works.
import { isDeepStrictEqual } from "node:util";
import { DEFAULT_TIMINGS, type Settings } from "../annotations/settings.ts";
import {
  isRange,
  PROXY_POLICY,
  type Group,
  type HealthCheck,
  type Listener,
  type LoadBalancer,
} from "../api/resources.ts";
import { isFromV0 } from "../tags.ts";
import type { ServiceModel } from "./models.ts";
import { insideOf, isSinglePort } from "./rules.ts";
import type { Snapshot } from "./snapshot.ts";

export interface Desired extends Settings {
  readonly healthCheck: HealthCheck;
  /** Why the cloud would not take a listener that the Service asks for. */
  readonly refusal?: string;
}

/** `group` has the rules for clients. `closedPorts` get no listener. */
export function desiredOf(
  { service, settings, instances }: ServiceModel,
  { group, closedPorts }: { readonly group: Group | undefined; readonly closedPorts: ReadonlySet<number> },
  snapshot: Snapshot,
): Desired {
  const current = instances.find(Boolean);
  const { held } = settings;
  const refusals = instances.flatMap((item) => snapshot.refusedListeners.get(item?.name ?? "") ?? []);
  const refusalOf = (listener: Listener) =>
    refusals.find((item) => item.listeners.some((other) => isDeepStrictEqual(other, listener)))?.reason;
  const asked = settings.listeners
    .filter(({ port }) => !closedPorts.has(port))
    .map((listener) => (current ? keepListener(listener, settings, current) : listener));
  const listeners = asked.flatMap((listener) => {
    if (!refusalOf(listener)) return listener;
    // The node port still follows: the old one may be another Service's by now.
    const old = current && onPort(current, listener.port);
    return old ? { ...old, backendPort: listener.backendPort } : [];
  });
  const proxied = held.has("proxyPorts") && current && proxiedPorts(current, snapshot);
  const [entry] = service.ingress;
  const keepsLog = current && isFromV0(current) && !settings.mentionsLog;
  return {
    ...settings,
    listeners,
    refusal: asked.map(refusalOf).find(Boolean),
    sourceRanges: current && group ? sourceRangesOf(settings, current, group) : settings.sourceRanges,
    proxyPorts: listeners
      .filter(({ port, backendPort }) =>
        proxied ? proxied.has(port) : settings.proxyPorts.includes(backendPort),
      )
      .map(({ backendPort }) => backendPort),
    healthCheck: healthCheckOf(settings, current),
    attributes: Object.fromEntries(
      Object.entries(settings.attributes).filter(([name]) => !(keepsLog && name.startsWith("AccessLog"))),
    ),
    address: held.has("address") && entry?.ip ? (entry.hostname ? "both" : "ip") : settings.address,
    ipMode: (held.has("ipMode") && entry?.ipMode) || settings.ipMode,
  };
}

const onPort = ({ listeners }: LoadBalancer, port: number) => listeners.find((item) => item.port === port);

function keepListener(wanted: Listener, { held }: Settings, current: LoadBalancer): Listener {
  const old = onPort(current, wanted.port);
  if (old && (held.has("certificate") || held.has("backendProtocol")))
    return { ...old, backendPort: wanted.backendPort };
  // v0 passed TLS through on a port with no certificate.
  const passesThrough =
    isFromV0(current) && wanted.protocol === "TCP" && old?.backendProtocol !== wanted.backendProtocol;
  return passesThrough ? { ...wanted, backendProtocol: "TCP" } : wanted;
}

/** The front ports whose node port has the proxy protocol. */
function proxiedPorts({ name, listeners }: LoadBalancer, { backendPolicies }: Snapshot): Set<number> {
  const policies = backendPolicies?.get(name);
  const proxied = listeners.filter(({ backendPort }) => policies?.get(backendPort)?.includes(PROXY_POLICY));
  return new Set(proxied.map(({ port }) => port));
}

/** While it is unclear who may connect, nobody is admitted who is not admitted already. */
function sourceRangesOf(settings: Settings, current: LoadBalancer, group: Group): readonly string[] {
  if (!settings.unclear) return settings.sourceRanges;
  const ports = new Set([...current.listeners, ...settings.listeners].map(({ port }) => port));
  const rules = group.rules.filter((rule) => isRange(rule.source) && isSinglePort(rule));
  const listening = rules.filter(({ from }) => onPort(current, from));
  // Between the two writes that replace a listener, its rules are all that is left of it.
  const known = listening.length > 0 ? listening : rules.filter(({ from }) => ports.has(from));
  const byPort = [...Map.groupBy(known, ({ from }) => from).values()].map((list) =>
    list.map(({ source }) => source),
  );
  const limits = settings.held.has("sourceRanges") ? byPort : [...byPort, settings.sourceRanges];
  const tests = limits.map(insideOf);
  const ranges =
    byPort.length === 0 ? [] : limits.flat().filter((range) => tests.every((inside) => inside(range)));
  return [...new Set(ranges)].sort();
}

function healthCheckOf(settings: Settings, current: LoadBalancer | undefined): HealthCheck {
  const { healthCheck: given, held } = settings;
  const actual = current?.healthCheck;
  if (!actual) return { ...given, ...timingsOf(settings, DEFAULT_TIMINGS) };
  const isV0 = isFromV0(current);
  const kept = Object.entries(DEFAULT_TIMINGS).map(([key, value]) => {
    const name = key as keyof typeof DEFAULT_TIMINGS;
    return [name, isV0 || held.has(name) ? actual[name] : value] as const;
  });
  const timings = timingsOf(settings, { ...DEFAULT_TIMINGS, ...Object.fromEntries(kept) });
  const isGivenUp =
    current.listeners.some(({ backendPort }) => backendPort === actual.port) &&
    !settings.listeners.some(({ backendPort }) => backendPort === actual.port);
  if (settings.listeners.length === 0 || (held.has("port") && !isGivenUp)) return { ...actual, ...timings };
  // v0 checked by TLS where the nodes speak it.
  const checksTls =
    isV0 &&
    actual.protocol === "SSL" &&
    given.protocol === "TCP" &&
    settings.listeners.some(({ backendProtocol }) => ["SSL", "HTTPS"].includes(backendProtocol));
  const protocol = checksTls || held.has("protocol") || held.has("path") ? actual.protocol : given.protocol;
  const path = held.has("path") ? actual.path : given.path;
  return { ...timings, protocol, port: given.port, path: protocol.startsWith("HTTP") ? path : "" };
}

function timingsOf({ healthCheck: given }: Settings, base: typeof DEFAULT_TIMINGS): typeof DEFAULT_TIMINGS {
  const interval = given.interval ?? base.interval;
  return {
    interval,
    // OUTSCALE refuses a timeout above the interval.
    timeout: Math.min(given.timeout ?? base.timeout, interval),
    healthyThreshold: given.healthyThreshold ?? base.healthyThreshold,
    unhealthyThreshold: given.unhealthyThreshold ?? base.unhealthyThreshold,
  };
}
