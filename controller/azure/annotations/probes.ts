// How each port's health is checked.
import { quote } from "../../../shared/text.ts";
import type { Port, ServiceSpec } from "../../cluster/service.ts";
import type { AnnotationReader } from "../../annotations/reader.ts";
import { probes } from "./catalogue.ts";

export interface ProbeSettings {
  readonly protocol: "Tcp" | "Http" | "Https";
  readonly port: number;
  readonly path: string | undefined;
  readonly interval: number;
  readonly count: number;
}

const MAX_DETECTION_SECONDS = 120;

const keyFor = ({ key }: { key: string }, port: number): string => key.replace("{port}", String(port));

function timing(reader: AnnotationReader, port: number): Pick<ProbeSettings, "interval" | "count"> {
  const interval = reader.get(probes.portInterval, port) ?? reader.get(probes.interval) ?? 5;
  const count = reader.get(probes.portCount, port) ?? reader.get(probes.count) ?? 2;
  if (interval * count >= MAX_DETECTION_SECONDS) {
    const intervalKey = reader.get(probes.portInterval, port) ? probes.portInterval : probes.interval;
    const countKey = reader.get(probes.portCount, port) ? probes.portCount : probes.count;
    reader.hold(
      `Annotations ${keyFor(intervalKey, port)} (${interval}) and ${keyFor(countKey, port)} (${count}) multiply to ` +
        `${interval * count} seconds. Allowed: under ${MAX_DETECTION_SECONDS}.`,
    );
  }
  return { interval, count };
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
  const givenPath = reader.get(probes.portPath, port.port) ?? reader.get(probes.path);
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
  return {
    protocol,
    port: target,
    path: protocol === "Tcp" ? undefined : (givenPath ?? "/"),
    ...timing(reader, port.port),
  };
}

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
    );
  } else {
    const names = spec.ports.flatMap(({ name }) => (name ? [quote(name)] : []));
    reader.hold(
      `Annotation ${keyFor(probes.portTarget, port.port)} has the bad value ${quote(given)}. ` +
        `Allowed: ${[...names, "a number from 1 to 65535"].join(", ")}.`,
    );
  }
  return target;
}
