// From a manifest to the Service that the API server would store, as far as the clouds read it.
import { createHash } from "node:crypto";
import type { V1Service } from "@kubernetes/client-node";
import { z } from "zod";
import { FAMILIES } from "../../../shared/cidr.ts";
import { isRecord } from "../../../shared/json.ts";
import { toService, type Service, type ServiceSpec } from "../../cluster/service.ts";
import type { FieldPath } from "./documents.ts";

/** Stand-ins for the node ports that the API server has yet to choose count down from here. */
const FIRST_STAND_IN = 64_000;

/** A field that is null is absent. */
const optional = <T extends z.ZodType>(type: T) => type.nullish().transform((value) => value ?? undefined);
const text = z.string("must be text. Put its value in quotes");
const integer = (min: number) => {
  const message = `must be a whole number from ${min} to 65535, without quotes`;
  return z.int(message).min(min, message).max(65535, message);
};
const oneOf = <const T extends readonly string[]>(...values: T) =>
  optional(z.enum([...values, ""], `must be ${values.join(" or ")}`)).transform(
    (value) => value || undefined,
  );
const list = <T extends z.ZodType>(item: T) => optional(z.array(item, "must be a list"));
const mapping = <Shape extends z.ZodRawShape>(shape: Shape) => z.object(shape, "must be a mapping");
const texts = optional(
  z.record(
    z.string(),
    text.nullable().transform((value) => value ?? ""),
    "must be a mapping",
  ),
);

const OTHER_TYPES = ["ClusterIP", "NodePort", "ExternalName"] as const;

const SERVICE = mapping({
  kind: oneOf("Service"),
  metadata: mapping({ name: optional(text), namespace: optional(text), annotations: texts, labels: texts }),
  spec: mapping({
    type: oneOf(...OTHER_TYPES, "LoadBalancer"),
    ports: list(
      mapping({
        name: optional(text),
        port: integer(1),
        nodePort: optional(integer(0)),
        protocol: oneOf("TCP", "UDP", "SCTP"),
        appProtocol: optional(text),
      }),
    ),
    ipFamilies: list(z.enum(FAMILIES, "must be IPv4 or IPv6")),
    ipFamilyPolicy: oneOf("SingleStack", "PreferDualStack", "RequireDualStack"),
    externalTrafficPolicy: oneOf("Cluster", "Local"),
    healthCheckNodePort: optional(integer(0)),
    sessionAffinity: oneOf("None", "ClientIP"),
    allocateLoadBalancerNodePorts: optional(z.boolean("must be true or false, without quotes")),
    loadBalancerIP: optional(text),
    loadBalancerClass: optional(text),
    loadBalancerSourceRanges: list(text),
  }),
});

export interface Admission {
  /** "namespace/name". */
  readonly key: string;
  /** Undefined if it is refused. */
  readonly service?: Service;
  /** Node ports that were made up for it, and must not be shown. */
  readonly standIns?: ReadonlySet<string>;
  /** Why the API server would refuse it. */
  readonly refusals: readonly { readonly path: FieldPath; readonly message: string }[];
}

function refusal(path: FieldPath, problem: string) {
  return { path, message: `The API server would refuse this Service: ${path.join(".")} ${problem}.` };
}

const nameOf = (value: unknown) =>
  typeof value === "string" || typeof value === "number" ? String(value) : "";

export function keyOfManifest(
  { metadata }: Readonly<Record<string, unknown>>,
  defaultNamespace: string,
): string {
  const given = isRecord(metadata) ? metadata : {};
  return `${nameOf(given.namespace) || defaultNamespace}/${nameOf(given.name) || nameOf(given.generateName)}`;
}

/**
 * Undefined for a Service that gets no load balancer from us. What the API server chose for `live` stays, and no
 * stand-in is one of those `taken`.
 */
export function admit(
  object: Readonly<Record<string, unknown>>,
  defaultNamespace: string,
  { live, taken }: { live?: ServiceSpec; taken?: ReadonlySet<string> } = {},
): Admission | undefined {
  const asked = isRecord(object.spec) ? object.spec : {};
  if (!asked.type || OTHER_TYPES.some((type) => type === asked.type) || asked.loadBalancerClass)
    return undefined;
  const key = keyOfManifest(object, defaultNamespace);
  const [namespace, name] = key.split("/");

  const { data, error } = SERVICE.safeParse(object);
  if (!data)
    return { key, refusals: error.issues.map(({ path, message }) => refusal(path as FieldPath, message)) };
  if (!name) return { key, refusals: [refusal(["metadata", "name"], "is missing")] };
  const { metadata, spec } = data;
  const allocates = spec.allocateLoadBalancerNodePorts !== false;
  const written = new Set(JSON.stringify(data).match(/\d+/g));
  const standIns = new Set<string>();
  let next = FIRST_STAND_IN;
  const standIn = (): number => {
    while (written.has(String(next)) || taken?.has(String(next))) next--;
    standIns.add(String(next));
    return next--;
  };
  const single = spec.ipFamilyPolicy === "SingleStack";
  const families = spec.ipFamilies ?? live?.families.slice(0, single ? 1 : 2) ?? [];
  // The API server knows a port by its name, and kubectl by its number.
  const unclaimed = live?.ports.filter(
    ({ nodePort }) => !spec.ports?.some((port) => port.nodePort === nodePort),
  );
  const allocated = ({
    name = "",
    port,
    protocol = "TCP",
  }: {
    name?: string;
    port: number;
    protocol?: string;
  }) =>
    (
      unclaimed?.find((old) => old.name === name) ??
      unclaimed?.find((old) => old.port === port && old.protocol === protocol)
    )?.nodePort ?? 0;
  const stored = {
    metadata: { ...metadata, namespace, uid: createHash("sha256").update(key).digest("hex").slice(0, 32) },
    spec: {
      ...spec,
      loadBalancerClass: undefined,
      ports: spec.ports?.map((port) => ({
        ...port,
        nodePort: port.nodePort || allocated(port) || (allocates ? standIn() : 0),
      })),
      ipFamilies:
        spec.ipFamilyPolicy === "RequireDualStack" ? [...new Set([...families, ...FAMILIES])] : families,
      healthCheckNodePort:
        spec.healthCheckNodePort ||
        (spec.externalTrafficPolicy === "Local" ? (live?.healthCheckNodePort ?? 0) || standIn() : 0),
    },
  };
  return { key, service: toService(JSON.parse(JSON.stringify(stored)) as V1Service), standIns, refusals: [] };
}
