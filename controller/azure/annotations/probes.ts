// How each port's health is checked.
import { quote } from "../../../shared/text.ts";
import type { Port, ServiceSpec } from "../../cluster/service.ts";
import { onPort, type AnnotationReader } from "../../annotations/reader.ts";
import type { Annotation } from "../../annotations/definition.ts";
import { probes } from "./catalogue.ts";

export interface ProbeSettings {
  readonly protocol: "Tcp" | "Http" | "Https";
  readonly port: number;
  readonly path: string | undefined;
  readonly interval: number;
  readonly count: number;
  /** These have their defaults here, and keep what Azure has if the probe exists. */
  readonly held?: Readonly<Partial<Record<"port" | "path" | "interval" | "count", boolean>>>;
}

export const MAX_DETECTION_SECONDS = 120;
export const DEFAULT_TIMING = { interval: 5, count: 2 };

const keyFor = ({ key }: { key: string }, port: number): string => key.replace("{port}", String(port));

function timing(reader: AnnotationReader, port: number): Pick<ProbeSettings, "interval" | "count" | "held"> {
  const interval = readEither(reader, probes.portInterval, probes.interval, port);
  const count = readEither(reader, probes.portCount, probes.count, port);
  const [seconds, times] = [interval.value ?? DEFAULT_TIMING.interval, count.value ?? DEFAULT_TIMING.count];
  if (seconds * times < MAX_DETECTION_SECONDS)
    return { interval: seconds, count: times, held: { interval: interval.held, count: count.held } };
  reader.hold(
    `Annotations ${interval.key} (${seconds}) and ${count.key} (${times}) multiply to ` +
      `${seconds * times} seconds. Allowed: under ${MAX_DETECTION_SECONDS}.`,
  );
  return { ...DEFAULT_TIMING, held: { interval: true, count: true } };
}

/** The port's own annotation, or else the Service's. */
function readEither<T>(reader: AnnotationReader, own: Annotation<T>, common: Annotation<T>, port: number) {
  const chosen = reader.held(own, port) || reader.get(own, port) !== undefined ? own : common;
  return { key: keyFor(chosen, port), value: reader.get(chosen, port), held: reader.held(chosen, port) };
}

/** The probe of kube-proxy's answer to "does this node have an endpoint". */
export function readLocalProbe(
  reader: AnnotationReader,
  { healthCheckNodePort: port }: ServiceSpec,
): ProbeSettings {
  return { protocol: "Http", port, path: "/healthz", ...timing(reader, port) };
}

/** The probe that a TCP port has to itself. */
export function readPortProbe(reader: AnnotationReader, spec: ServiceSpec, port: Port): ProbeSettings {
  const annotated = reader.get(probes.portProtocol, port.port);
  const appProtocol = port.appProtocol?.trim().toLowerCase();
  const implied = appProtocol === "http" ? "Http" : appProtocol === "https" ? "Https" : "Tcp";
  const protocol =
    annotated ?? (appProtocol === undefined ? (reader.get(probes.protocol) ?? "Tcp") : implied);
  const { value: givenPath, held: pathHeld } = readEither(reader, probes.portPath, probes.path, port.port);
  const target = readTarget(reader, spec, port);
  if (protocol !== "Tcp" && !annotated && appProtocol !== undefined && givenPath === undefined) {
    reader.notices.push({
      type: "Normal",
      reason: "HealthProbeFromAppProtocol",
      message:
        `Port ${port.port} has appProtocol ${appProtocol}, so Azure probes ${protocol.toUpperCase()} / on node port ${target} ` +
        `and sends traffic only if the answer is 200. Annotation ${probes.path.key} changes the path; ` +
        `${keyFor(probes.portProtocol, port.port)}: tcp makes it a TCP probe.`,
    });
  }
  const { held, ...pace } = timing(reader, port.port);
  return {
    protocol,
    port: target,
    path: protocol === "Tcp" ? undefined : (givenPath ?? "/"),
    ...pace,
    held: { ...held, path: pathHeld && protocol !== "Tcp", port: reader.held(probes.portTarget, port.port) },
  };
}

/** 0 if there is nothing to probe. */
function readTarget(reader: AnnotationReader, spec: ServiceSpec, port: Port): number {
  const given = reader.get(probes.portTarget, port.port);
  const named = spec.ports.find(
    (item) => item.name.toLowerCase() === given?.toLowerCase() || item.port === Number(given),
  );
  const target =
    given === undefined ? port.nodePort : (named?.nodePort ?? (/^\d+$/.test(given) ? Number(given) : 0));
  if (target >= 1 && target <= 65535) return target;
  if (given === undefined || named) {
    reader.hold(
      `Port ${(named ?? port).port} has no node port for Azure to probe. Set allocateLoadBalancerNodePorts: true, ` +
        `or use annotation ${keyFor(probes.portTarget, port.port)} or ${keyFor(probes.noProbe, port.port)}.`,
      "InvalidService",
      onPort(probes.portTarget, port.port),
    );
  } else {
    const names = spec.ports.flatMap(({ name }) => (name ? [quote(name)] : []));
    reader.hold(
      `Annotation ${keyFor(probes.portTarget, port.port)} has the bad value ${quote(given)}. ` +
        `Allowed: ${[...names, "a number from 1 to 65535"].join(", ")}.`,
      undefined,
      onPort(probes.portTarget, port.port),
    );
  }
  return port.nodePort;
}
