// Reads a Service's annotations, and has one Warning for each that is unknown or bad.
import { nearest } from "../../shared/spelling.ts";
import { quote } from "../../shared/text.ts";
import type { Notice } from "../cloud/load-balancers.ts";
import type { ServiceSpec } from "../cluster/service.ts";
import type { Annotation, Catalogue } from "./definition.ts";
import type { ValueType } from "./values.ts";

const PORT = /(?<=port|[_-])\d+/i;
/** Charts often carry the annotations of several clouds, and some are only a letter or two from ours. */
const OTHER_CLOUD = /^(aws|azure|cce|do|ibm|oci|osc|ovh|scw)-/;
const HELD = "None of the Service's settings is applied until that is fixed.";

const lastPart = (key: string): string => key.replace(/^.*(\/|kubernetes\.io\W?)/, "");

export class AnnotationReader {
  readonly notices: Notice[] = [];
  /** The messages of those notices that stop the Service. */
  readonly holds: string[] = [];
  /** By defined key, with the port filled in. */
  readonly #values = new Map<string, unknown>();

  constructor(spec: ServiceSpec, catalogue: Catalogue) {
    const all = catalogue.sections.flatMap((section) => section.annotations);
    const canonical = catalogue.canonical ?? ((key: string) => key);
    const ports = new Set([...spec.ports.map(({ port }) => port), spec.healthCheckNodePort]);
    const given = Object.entries(spec.annotations)
      .map(([written, value]) => ({ written, value, key: canonical(written) }))
      .sort(
        (a, b) =>
          Number(a.key === a.written) - Number(b.key === b.written) || (a.written < b.written ? 1 : -1),
      );
    const winners = new Map(given.map((entry) => [entry.key, entry]));

    for (const { written, value, key } of given.toReversed()) {
      const port = PORT.exec(key)?.[0];
      const annotation = all.find((item) => item.key === key.replace(PORT, "{port}"));
      const winner = winners.get(key);
      if (!annotation) {
        const meant = likeliest(key, all, catalogue.claims.test(key));
        const spelling = meant?.key.replace("{port}", port ?? "{port}");
        // With the right key beside it, saying the same, the wrong one does no harm.
        const harmless = spelling !== undefined && winners.get(spelling)?.value === value;
        if (!catalogue.claims.test(key) && (!meant || harmless)) continue;
        const advice = meant
          ? `Did you mean ${spelling ?? ""}? Allowed there: ${meant.type.allowed}.`
          : "Remove it, or see the annotation reference.";
        const message = `Annotation ${written} (value ${quote(value)}) is not known. ${advice}`;
        if (meant?.limitsExposure && !harmless) this.hold(message, "UnknownAnnotation");
        else this.warn(message, "UnknownAnnotation");
      } else if (winner && winner.written !== written) {
        if (winner.value === value) continue;
        const message = `Annotation ${written} (value ${quote(value)}) disagrees with ${winner.written} (value ${quote(winner.value)}). Remove one.`;
        if (annotation.limitsExposure) this.hold(message);
        else this.warn(message);
      } else if (port !== undefined && (!ports.has(Number(port)) || port.startsWith("0"))) {
        const known = spec.ports.map((item) => item.port).join(", ");
        this.warn(
          `Annotation ${written} (value ${quote(value)}) has no effect: the Service's ports are ${known}.`,
        );
      } else {
        this.#values.set(key, this.parse(`Annotation ${written}`, value, annotation));
      }
    }
    for (const key of Object.keys(spec.labels).filter((label) => !winners.has(canonical(label)))) {
      if (!all.some((item) => item.limitsExposure && item.key === canonical(key).replace(PORT, "{port}")))
        continue;
      this.hold(`${key} is set as a label, where it has no effect. Move it to metadata.annotations.`);
    }
  }

  /** Undefined when the annotation is absent, or bad and without a fallback. */
  get<T>(annotation: Annotation<T>, port?: number): T | undefined {
    return this.#values.get(annotation.key.replace("{port}", String(port))) as T | undefined;
  }

  /** Also for fields of the spec. `subject` is like "spec.loadBalancerIP". */
  parse<T>(
    subject: string,
    value: string,
    { type, fallback, reason }: { type: ValueType<T>; fallback?: T; reason?: string },
  ): T | undefined {
    const parsed = type.parse(value);
    if (parsed.ok) return parsed.value;
    const message = [
      `${subject} has the bad value ${quote(value)}${parsed.item === undefined ? "" : `, at ${quote(parsed.item)}`}.`,
      `Allowed: ${type.allowed}.`,
      ...(parsed.suggestion ? [`Did you mean ${quote(parsed.suggestion)}?`] : []),
    ].join(" ");
    if (fallback === undefined) this.hold(message, reason);
    else this.warn(`${message} It is read as ${JSON.stringify(fallback)} meanwhile.`, reason);
    return fallback;
  }

  warn(message: string, reason = "InvalidAnnotation"): void {
    this.notices.push({ type: "Warning", reason, message });
  }

  hold(problem: string, reason?: string): void {
    const message = `${problem} ${HELD}`;
    this.holds.push(message);
    this.warn(message, reason);
  }
}

function likeliest(key: string, all: readonly Annotation[], claimed: boolean): Annotation | undefined {
  const name = lastPart(key.replace(PORT, "{port}")).replaceAll("_", "-");
  const byName = new Map(all.map((item) => [lastPart(item.key).replaceAll("_", "-"), item]));
  if (claimed) {
    const close = byName.get(nearest(name, byName.keys(), 3) ?? "");
    return (
      close ??
      all.find((item) => item.resembles?.test(name)) ??
      byName.get(nearest(name, byName.keys()) ?? "")
    );
  }
  const unbranded = [...byName].find(([known]) => known.replace(OTHER_CLOUD, "") === name);
  if (unbranded && /^service\.(beta\.)?kubernetes\.io\//.test(key)) return unbranded[1];
  // The prefix itself may be what is misspelt, so anything very close counts.
  return byName.get(
    OTHER_CLOUD.test(name) && !byName.has(name) ? "" : (nearest(name, byName.keys(), 2) ?? ""),
  );
}
