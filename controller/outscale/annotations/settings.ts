// What a Service asks for, read once from its spec and annotations.
import { formatCidr } from "../../../shared/cidr.ts";
import { plural, quote } from "../../../shared/text.ts";
import type { Notice } from "../../cloud/load-balancers.ts";
import type { Port, Service, ServiceSpec } from "../../cluster/service.ts";
import { AnnotationReader } from "../../annotations/reader.ts";
import { concerns } from "../../annotations/typos.ts";
import { range } from "../../annotations/values.ts";
import type { ClusterExtras } from "../../cluster/state.ts";
import {
  DEFAULT_ATTRIBUTES,
  type Attributes,
  type HealthCheck,
  type Listener,
  type Tags,
} from "../api/resources.ts";
import { attributes, catalogue, health, ignored, placement, status, traffic } from "./catalogue.ts";

type Target = Pick<HealthCheck, "protocol" | "port" | "path">;

/** A setting that cannot be read, and so keeps what the cloud has. Its field in `Settings` holds the default. */
export type Held =
  | "names"
  | "sourceRanges"
  | "nodeLabels"
  | "certificate"
  | "backendProtocol"
  | "proxyPorts"
  | "address"
  | "ipMode"
  | keyof HealthCheck;

export interface Settings {
  /** One for each instance. */
  readonly names: readonly string[];
  readonly internal: boolean;
  /** These three are empty, or go by instance. */
  readonly subregions: readonly string[];
  readonly subnetIds: readonly string[];
  readonly ips: readonly string[];
  readonly ipPool: string | undefined;
  readonly groupIds: readonly string[];
  readonly extraGroupIds: readonly string[];
  readonly tags: Tags;
  readonly role: string;
  readonly nodeLabels: Tags;
  readonly sourceRanges: readonly string[];
  readonly listeners: readonly Listener[];
  readonly proxyPorts: readonly number[];
  /** Timings are present only where annotated. */
  readonly healthCheck: Target & Partial<HealthCheck>;
  /** Those that are held are left out. */
  readonly attributes: Attributes;
  readonly mentionsLog: boolean;
  readonly address: "hostname" | "ip" | "both";
  readonly ipMode: string;
  readonly notices: readonly Notice[];
  /** One message for each fault that holds a setting. */
  readonly holds: readonly string[];
  readonly held: ReadonlySet<Held>;
  /** Who may reach the Service is in doubt, so it may admit fewer clients than it does but no more. */
  readonly unclear: boolean;
  /** False while that is so, or while a held setting is one that could not be corrected afterwards. */
  readonly mayCreate: boolean;
}

/** Other keys make no new version of a Service. */
export const CLUSTER_EXTRAS: ClusterExtras = {
  serviceAnnotation: concerns(catalogue),
  serviceLabel: concerns(catalogue),
  nodeLabelsOf: (service) => Object.keys(readSettings(service).nodeLabels),
};

const SPEC_RANGES = { key: "spec.loadBalancerSourceRanges", limitsExposure: true };
const SPEC_IP = { key: "spec.loadBalancerIP" };
export const DEFAULT_TIMINGS = { interval: 10, timeout: 5, healthyThreshold: 2, unhealthyThreshold: 3 };

const SOURCES: Readonly<Record<Held, readonly { readonly key: string }[]>> = {
  names: [placement.name, placement.instances],
  sourceRanges: [SPEC_RANGES, traffic.sourceRanges],
  nodeLabels: [traffic.nodeLabels],
  certificate: [traffic.certificate, traffic.tlsPorts],
  backendProtocol: [traffic.backendProtocol],
  proxyPorts: [traffic.proxyPorts],
  address: [status.address],
  ipMode: [status.ipMode],
  interval: [health.interval],
  timeout: [health.timeout],
  healthyThreshold: [health.healthy],
  unhealthyThreshold: [health.unhealthy],
  port: [health.port],
  protocol: [health.protocol],
  path: [health.path],
};

/** A load balancer made with the default for any of these would have to be replaced, and its address with it. */
const IRREVERSIBLE = [...Object.values(placement).filter((item) => item !== placement.tags), SPEC_IP];

const MAX_NAME_LENGTH = 32;
/** How much of the UID starts every default name. */
export const UID_STEM_LENGTH = MAX_NAME_LENGTH - 2;

export const instanceLetter = (index: number): string => String.fromCharCode(97 + index);

export function defaultNames(uid: string, instances: number): string[] {
  const bare = uid.replaceAll("-", "").slice(0, MAX_NAME_LENGTH);
  if (instances === 1) return [bare];
  return Array.from(
    { length: instances },
    (_, at) => `${bare.slice(0, UID_STEM_LENGTH)}-${instanceLetter(at)}`,
  );
}

export function readSettings({ spec, uid }: Pick<Service, "spec" | "uid">): Settings {
  const reader = new AnnotationReader(spec, catalogue);
  const ports = readPorts(reader, spec);
  for (const { key, meaning } of ignored.filter((annotation) => reader.get(annotation))) {
    reader.warn(`Annotation ${key} has no effect. ${meaning.replaceAll("`", "")}`);
  }
  const settings = {
    ...readPlacement(reader, uid),
    role: reader.get(traffic.role) ?? "worker",
    nodeLabels: reader.get(traffic.nodeLabels) ?? {},
    sourceRanges: readSourceRanges(reader, spec),
    listeners: readListeners(reader, ports),
    proxyPorts: readProxyPorts(reader, ports),
    healthCheck: readHealthCheck(reader, spec, ports),
    attributes: readAttributes(reader),
    mentionsLog: reader.get(attributes.log) !== undefined,
    address: reader.get(status.address) ?? "hostname",
    ipMode: reader.get(status.ipMode) ?? "Proxy",
  };
  const { notices, holds, unclear } = reader;
  const isHeld = (setting: { key: string }) => reader.held(setting);
  const held = new Set((Object.keys(SOURCES) as Held[]).filter((name) => SOURCES[name].some(isHeld)));
  // Valid ranges in the spec win over the annotation, whatever that says.
  if (spec.sourceRanges.length > 0 && !isHeld(SPEC_RANGES)) held.delete("sourceRanges");
  const mayCreate = !unclear && ports.length > 0 && !IRREVERSIBLE.some(isHeld);
  return { ...settings, notices, holds, held, unclear, mayCreate };
}

/** The ports that can be served. */
function readPorts(reader: AnnotationReader, spec: ServiceSpec): Port[] {
  const reason = "InvalidService";
  const hold = (problem: string) => reader.hold(problem, reason);
  if (spec.clientIpAffinity)
    hold("OUTSCALE load balancers have no session affinity. Set spec.sessionAffinity: None.");
  if (spec.loadBalancerIp)
    reader.hold(`${SPEC_IP.key} is not supported. Use annotation ${placement.ips.key}.`, reason, SPEC_IP);
  for (const { port, protocol } of spec.ports.filter((item) => item.protocol !== "TCP")) {
    hold(`Port ${port} is ${protocol}, and OUTSCALE load balancers carry only TCP. Remove the port.`);
  }
  const skipped = spec.ports.filter(({ nodePort }) => nodePort === 0);
  if (skipped.length === spec.ports.length) {
    hold(
      "The Service has no node port to forward to. Give it a port and allocateLoadBalancerNodePorts: true.",
    );
  } else {
    for (const { port } of skipped)
      reader.warn(`Port ${port} gets no listener, because it has no node port. Give it one.`, reason);
  }
  if (!spec.families.includes("IPv4")) {
    hold("OUTSCALE load balancers have no IPv6. Add IPv4 to spec.ipFamilies.");
    return [];
  }
  if (spec.families.includes("IPv6"))
    reader.warn("OUTSCALE load balancers have no IPv6, so the Service gets only IPv4.", reason);
  return spec.ports.filter(({ protocol, nodePort }) => protocol === "TCP" && nodePort > 0);
}

function readPlacement(reader: AnnotationReader, uid: string) {
  const instances = reader.get(placement.instances) ?? 1;
  const internal = reader.get(placement.internal) ?? false;
  const given = reader.get(placement.name)?.slice(0, instances);
  const names = given?.map((name) => name.slice(0, MAX_NAME_LENGTH).replace(/^-+|-+$/g, ""));
  if (names && new Set(names.filter(Boolean)).size < instances) {
    reader.hold(
      `Annotation ${placement.name.key} needs ${plural(instances, "name")}, one for each instance, that differ in their first ${MAX_NAME_LENGTH} characters.`,
      undefined,
      placement.name,
    );
  }
  const [subregions = [], subnetIds = [], ips = []] = [
    placement.subregions,
    placement.subnets,
    placement.ips,
  ].map((annotation) => {
    const values = reader.get(annotation);
    if (values?.length && instances > 1 && values.length !== instances) {
      reader.hold(
        `Annotation ${annotation.key} has ${plural(values.length, "value")} for ${instances} instances. Give one for each.`,
        undefined,
        annotation,
      );
    }
    return values?.slice(0, instances);
  });
  if (new Set(ips).size < ips.length)
    reader.hold(
      `Annotation ${placement.ips.key} names one IP twice. Give each instance its own.`,
      undefined,
      placement.ips,
    );
  const ipPool = reader.get(placement.ipPool);
  if (internal && (ips.length > 0 || ipPool)) {
    reader.warn(
      `Annotation ${(ips.length > 0 ? placement.ips : placement.ipPool).key} has no effect on an internal load balancer. Remove it.`,
    );
  }
  return {
    names: names ?? defaultNames(uid, instances),
    internal,
    subregions,
    subnetIds,
    ips: internal ? [] : ips,
    ipPool: internal ? undefined : ipPool,
    groupIds: reader.get(placement.awsGroups) ?? reader.get(placement.groups) ?? [],
    extraGroupIds: reader.get(placement.extraGroups) ?? [],
    tags: reader.get(placement.tags) ?? {},
  };
}

function readSourceRanges(reader: AnnotationReader, spec: ServiceSpec): string[] {
  const reason = "InvalidSourceRanges";
  const annotated = reader.get(traffic.sourceRanges);
  if (spec.sourceRanges.length === 0 && !annotated) return ["0.0.0.0/0"];
  const fromSpec = spec.sourceRanges.flatMap(
    (text) => reader.parse(SPEC_RANGES.key, text, { ...SPEC_RANGES, type: range, reason }) ?? [],
  );
  const ranges = spec.sourceRanges.length > 0 ? fromSpec : (annotated ?? []);
  if (ranges.some(({ family }) => family === "IPv6")) {
    reader.warn("IPv6 source ranges have no effect, because OUTSCALE load balancers have no IPv6.", reason);
  }
  return [...new Set(ranges.filter(({ family }) => family === "IPv4").map(formatCidr))].sort();
}

function readListeners(reader: AnnotationReader, ports: readonly Port[]): Listener[] {
  const backendProtocol = reader.get(traffic.backendProtocol) ?? "TCP";
  const certificate = reader.get(traffic.certificate);
  const tlsPorts = reader.get(traffic.tlsPorts);
  const selects = (item: string, { port, name }: Port) => ["*", String(port), name].includes(item);
  if (tlsPorts && !certificate)
    reader.warn(`Annotation ${traffic.tlsPorts.key} has no effect without ${traffic.certificate.key}.`);
  for (const item of tlsPorts?.filter((one) => !ports.some((port) => selects(one, port))) ?? []) {
    const known = ports.map(({ port }) => port).join(", ");
    reader.warn(
      `Annotation ${traffic.tlsPorts.key} names ${quote(item)}, but the Service's ports are ${known}.`,
    );
  }
  const secure = backendProtocol.startsWith("HTTP") ? "HTTPS" : "SSL";
  const plain = backendProtocol === "HTTP" ? "HTTP" : "TCP";
  return ports.map((port) => {
    const tls = certificate !== undefined && (tlsPorts ?? ["*"]).some((item) => selects(item, port));
    return {
      port: port.port,
      protocol: tls ? secure : plain,
      backendPort: port.nodePort,
      backendProtocol,
      certificate: tls ? certificate : "",
    };
  });
}

function readProxyPorts(reader: AnnotationReader, ports: readonly Port[]): number[] {
  const items = reader.get(traffic.proxyPorts) ?? [];
  const nodePorts = ports.map(({ nodePort }) => nodePort);
  for (const item of items.filter((one) => one !== "*" && !nodePorts.includes(Number(one)))) {
    const meant = ports.find(({ port }) => port === Number(item))?.nodePort;
    reader.warn(
      `Annotation ${traffic.proxyPorts.key} names ${item}, which is not a node port of the Service. ` +
        (meant
          ? `Did you mean ${meant}, the node port of port ${item}?`
          : `Allowed: *, ${nodePorts.join(", ")}.`),
    );
  }
  return nodePorts.filter((port) => items.some((item) => item === "*" || Number(item) === port));
}

function readHealthCheck(
  reader: AnnotationReader,
  spec: ServiceSpec,
  ports: readonly Port[],
): Settings["healthCheck"] {
  const [interval, timeout] = [reader.get(health.interval), reader.get(health.timeout)];
  const limit = interval ?? DEFAULT_TIMINGS.interval;
  const tooLong = timeout !== undefined && timeout > limit && !reader.held(health.interval);
  if (tooLong) {
    reader.hold(
      `Annotation ${health.timeout.key} is ${timeout}, but OUTSCALE allows no more than the interval, which is ${limit}. Lower it, or raise ${health.interval.key}.`,
      undefined,
      health.timeout,
    );
  }
  const timings = {
    interval,
    timeout: tooLong ? undefined : timeout,
    healthyThreshold: reader.get(health.healthy),
    unhealthyThreshold: reader.get(health.unhealthy),
  };
  const port = reader.get(health.port);
  const path = reader.get(health.path) ?? "";
  if (port !== undefined) {
    const protocol = reader.get(health.protocol) ?? (path ? "HTTP" : "TCP");
    return { ...timings, protocol, port, path: protocol.startsWith("HTTP") ? path : "" };
  }
  for (const { key } of [health.protocol, health.path].filter(
    (item) => reader.get<unknown>(item) && !reader.held(health.port),
  )) {
    reader.warn(`Annotation ${key} has no effect without ${health.port.key}.`);
  }
  return spec.local && spec.healthCheckNodePort > 0
    ? { ...timings, protocol: "HTTP", port: spec.healthCheckNodePort, path: "/healthz" }
    : { ...timings, protocol: "TCP", port: ports[0]?.nodePort ?? 0, path: "" };
}

function readAttributes(reader: AnnotationReader): Attributes {
  const given = {
    ...(reader.get(attributes.log) && {
      "AccessLog.Enabled": true,
      "AccessLog.EmitInterval": reader.get(attributes.logInterval),
      "AccessLog.S3BucketName": reader.get(attributes.logBucket),
      "AccessLog.S3BucketPrefix": reader.get(attributes.logPrefix),
    }),
    ...(reader.get(attributes.draining) && {
      "ConnectionDraining.Enabled": true,
      "ConnectionDraining.Timeout": reader.get(attributes.drainingTimeout),
    }),
    "ConnectionSettings.IdleTimeout": reader.get(attributes.idleTimeout),
  };
  const set = Object.entries(given).filter(([, value]) => value !== undefined);
  const switches = {
    "AccessLog.Enabled": attributes.log,
    "ConnectionDraining.Enabled": attributes.draining,
    "ConnectionSettings.IdleTimeout": attributes.idleTimeout,
  };
  const defaults = Object.entries(switches).flatMap(([name, setting]) =>
    reader.held(setting) ? [] : [[name, DEFAULT_ATTRIBUTES[name]] as const],
  );
  return Object.fromEntries([...defaults, ...set].map(([name, value]) => [name, String(value)]));
}
