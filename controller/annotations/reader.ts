// Reads a Service's annotations, and has one Warning for each that is unknown or bad.
import { quote } from "../../shared/text.ts";
import type { Notice } from "../cloud/load-balancers.ts";
import type { ServiceSpec } from "../cluster/service.ts";
import type { Annotation, Catalogue } from "./definition.ts";
import { annotationsOf, likeliest, PORT, wouldNarrow } from "./typos.ts";
import type { ValueType } from "./values.ts";

const HELD = "That setting stays as it was until this is fixed.";
const UNCLEAR =
  "Until this is fixed, who may reach the Service stays as it was, and it gets no new public address.";

/** An annotation or a field of the spec. `key` may have "{port}" in it. */
export interface Setting {
  readonly key: string;
  readonly limitsExposure?: boolean;
}

interface Entry {
  readonly written: string;
  readonly key: string;
  readonly value: string;
}

const withPort = (key: string, port: number | string | undefined): string =>
  port === undefined ? key : key.replace("{port}", String(port));

export const onPort = (setting: Setting, port: number): Setting => ({
  key: withPort(setting.key, port),
  limitsExposure: setting.limitsExposure,
});

export class AnnotationReader {
  readonly notices: Notice[] = [];
  /** The messages of those notices that hold a setting. */
  readonly holds: string[] = [];
  /** By defined key, with the port filled in. */
  readonly #values = new Map<string, unknown>();
  readonly #held = new Map<string, Setting>();
  readonly #spec: ServiceSpec;
  readonly #catalogue: Catalogue;
  readonly #winners: ReadonlyMap<string, Entry>;

  constructor(spec: ServiceSpec, catalogue: Catalogue) {
    this.#spec = spec;
    this.#catalogue = catalogue;
    const all = new Map(annotationsOf(catalogue).map((item) => [item.key, item]));
    const defined = ({ key }: Entry) => all.get(key.replace(PORT, "{port}"));
    const entriesOf = (pairs: Readonly<Record<string, string>>): Entry[] =>
      Object.entries(pairs).map(([written, value]) => ({
        written,
        value,
        key: catalogue.canonical?.(written) ?? written,
      }));
    const given = entriesOf(spec.annotations)
      // Templates leave blanks. One means "unset", unless its type gives it a meaning.
      .filter((entry) => entry.value.trim() !== "" || (defined(entry)?.type.parse("").ok ?? true))
      .sort(
        (a, b) =>
          Number(a.key === a.written) - Number(b.key === b.written) || (a.written < b.written ? 1 : -1),
      );
    this.#winners = new Map(given.map((entry) => [entry.key, entry]));

    for (const entry of given.toReversed()) {
      const annotation = defined(entry);
      if (annotation) this.#readKnown(entry, annotation);
      else this.#readUnknown(entry);
    }
    for (const label of entriesOf(spec.labels).filter(({ key }) => !this.#winners.has(key))) {
      const annotation = defined(label);
      if (!annotation?.limitsExposure) continue;
      const message = `${label.written} is set as a label, where it has no effect. Move it to metadata.annotations.`;
      if (!wouldNarrow(annotation, label.key, label.value, spec)) this.warn(message);
      else this.hold(message, undefined, { ...annotation, key: label.key });
    }
  }

  /** Whether a setting that says who may reach the Service is held. */
  get unclear(): boolean {
    return this.#held.values().some(({ limitsExposure }) => limitsExposure);
  }

  /** Undefined when the annotation is absent, or bad and without a fallback. */
  get<T>(annotation: Annotation<T>, port?: number): T | undefined {
    return this.#values.get(withPort(annotation.key, port)) as T | undefined;
  }

  /** Whether the setting is to keep its last good state, or the default if it has none. */
  held(setting: Setting, port?: number): boolean {
    return this.#held.has(withPort(setting.key, port));
  }

  /** Also for fields of the spec. `subject` is like "spec.loadBalancerIP", and is then the setting's key. */
  parse<T>(
    subject: string,
    value: string,
    rule: Partial<Setting> & { type: ValueType<T>; fallback?: T; reason?: string },
  ): T | undefined {
    const { type, fallback, reason, key = subject, limitsExposure } = rule;
    const parsed = type.parse(value);
    if (parsed.ok) {
      for (const doubt of parsed.doubts ?? []) this.warn(`${subject}: ${doubt}`, reason);
      return parsed.value;
    }
    if (value.trim() === "" && !limitsExposure) return undefined;
    const message = [
      `${subject} has the bad value ${quote(value)}${parsed.item === undefined ? "" : `, at ${quote(parsed.item)}`}.`,
      `Allowed: ${type.allowed}.`,
      ...(parsed.suggestion ? [`Did you mean ${quote(parsed.suggestion)}?`] : []),
    ].join(" ");
    if (fallback === undefined) this.hold(message, reason, { key, limitsExposure });
    else this.warn(`${message} It is read as ${JSON.stringify(fallback)} meanwhile.`, reason);
    return fallback;
  }

  warn(message: string, reason = "InvalidAnnotation"): void {
    this.notices.push({ type: "Warning", reason, message });
  }

  /** Holds `settings`, which the problem is about. */
  hold(problem: string, reason?: string, ...settings: Setting[]): void {
    for (const setting of settings) this.#held.set(setting.key, setting);
    const message = `${problem} ${settings.some((item) => item.limitsExposure) ? UNCLEAR : HELD}`;
    if (this.holds.includes(message)) return;
    this.holds.push(message);
    this.warn(message, reason);
  }

  #readKnown({ written, key, value }: Entry, annotation: Annotation): void {
    const { ports, healthCheckNodePort } = this.#spec;
    const subject = `Annotation ${written} (value ${quote(value)})`;
    const port = PORT.exec(key)?.[0];
    const known = ports.map((item) => item.port);
    const winner = this.#winners.get(key);
    if (winner && winner.written !== written) {
      if (winner.value === value) return;
      const message = `${subject} disagrees with ${winner.written} (value ${quote(winner.value)}). Remove one.`;
      if (annotation.limitsExposure) this.hold(message, undefined, { ...annotation, key });
      else this.warn(message);
    } else if (port !== undefined && ![...known, healthCheckNodePort].map(String).includes(port)) {
      this.warn(`${subject} has no effect: the Service's ports are ${known.join(", ")}.`);
    } else {
      this.#values.set(key, this.parse(`Annotation ${written}`, value, { ...annotation, key }));
    }
  }

  #readUnknown({ written, key, value }: Entry): void {
    const meant = likeliest(key, this.#catalogue);
    const spelling = withPort(meant?.key ?? "", PORT.exec(key)?.[0]);
    const rightly = this.#winners.get(spelling);
    if (!this.#catalogue.claims.test(key) && (!meant || rightly?.value === value)) return;
    const advice = meant
      ? `Did you mean ${spelling}? Allowed there: ${meant.type.allowed}.`
      : "Remove it, or see the annotation reference.";
    const message = `Annotation ${written} (value ${quote(value)}) is not known. ${advice}`;
    if (meant && !rightly && wouldNarrow(meant, key, value, this.#spec)) {
      this.hold(message, "UnknownAnnotation", { ...meant, key: spelling });
    } else this.warn(message, "UnknownAnnotation");
  }
}
