// What is wrong with the Services of some files, each by itself and all together.
import type { Claim, ManifestRules } from "../../cloud/manifest-rules.ts";
import type { Service } from "../../cluster/service.ts";
import { admit } from "./admit.ts";
import { ManifestError, readManifests, type FieldPath, type Manifest } from "./documents.ts";

export interface Problem {
  readonly file: string;
  readonly line?: number;
  /** An error holds a setting, or keeps a Service or the controller from starting. */
  readonly severity: "error" | "warning";
  readonly service?: string;
  readonly reason: string;
  readonly message: string;
}

export const UNREADABLE = "Unreadable";

interface Holder {
  readonly service: string;
  readonly place: string;
  readonly sharedIf: string | undefined;
}

export class Reviewer {
  readonly problems: Problem[] = [];
  services = 0;
  readonly #rules: ManifestRules;
  readonly #namespace: string;
  readonly #holders = new Map<string, Holder>();

  constructor(rules: ManifestRules, namespace: string) {
    this.#rules = rules;
    this.#namespace = namespace;
  }

  /** Returns how many Kubernetes objects it holds, or undefined if it cannot be read. */
  addFile(file: string, text: string): number | undefined {
    try {
      const { services, objects } = readManifests(text);
      for (const manifest of services) this.#addService(file, manifest);
      return objects;
    } catch (error) {
      if (!(error instanceof ManifestError)) throw error;
      this.problems.push({
        file,
        line: error.line,
        severity: "error",
        reason: UNREADABLE,
        message: error.message,
      });
      return undefined;
    }
  }

  #addService(file: string, manifest: Manifest): void {
    const admission = admit(manifest.object, this.#namespace);
    if (!admission) return;
    this.services++;
    const { key, service, standIns, refusals } = admission;
    const found = refusals.map(({ path, message }) => ({
      path,
      message,
      reason: "InvalidService",
      holds: true,
    }));
    if (service) {
      const { notices, holds, claims } = this.#rules(service);
      const place = `${file}:${manifest.lineOf(["metadata", "name"])}`;
      const clashes = new Set(claims.flatMap((claim) => this.#clashOver(claim, key, place) ?? []));
      const said = [
        ...notices.map(({ reason, message }) => ({ reason, message, holds: holds.includes(message) })),
        ...Array.from(clashes, (message) => ({ reason: "Clash", message, holds: true })),
      ];
      found.push(...said.map((item) => ({ ...item, path: fieldNamedIn(item.message, service) })));
    }
    const problems = found.map(({ path, reason, message, holds }) => ({
      file,
      line: manifest.lineOf(path),
      severity: holds ? ("error" as const) : ("warning" as const),
      service: key,
      reason,
      message: message.replace(/\b\d{5}\b/g, (port) => (standIns?.has(port) ? "(not yet assigned)" : port)),
    }));
    this.problems.push(...problems.sort((a, b) => a.line - b.line));
  }

  /** The first to claim a thing has it. Overlays define one Service several times, which is no clash. */
  #clashOver({ key, sharedIf, what, remedy }: Claim, service: string, place: string): string | undefined {
    const holder = this.#holders.get(key);
    if (!holder) this.#holders.set(key, { service, place, sharedIf });
    if (!holder || holder.service === service || (sharedIf !== undefined && holder.sharedIf === sharedIf))
      return undefined;
    return `${what} is also asked for by Service ${holder.service} (${holder.place}). ${remedy}`;
  }
}

/** The readers' messages name the setting at fault before any other. */
function fieldNamedIn(message: string, { spec }: Service): FieldPath {
  const ranges = ["spec", "loadBalancerSourceRanges"];
  const badRange = spec.sourceRanges.findIndex((range) => message.includes(JSON.stringify(range.trim())));
  const names: (readonly [text: string, path: FieldPath])[] = [
    ...Object.keys(spec.annotations).map((key) => [key, ["metadata", "annotations", key]] as const),
    ...Object.keys(spec.labels).map(
      (key) => [`${key} is set as a label`, ["metadata", "labels", key]] as const,
    ),
    ...spec.ports.flatMap(({ port }, at) =>
      [" ", "/"].map((end) => [`Port ${port}${end}`, ["spec", "ports", at]] as const),
    ),
    [ranges.join("."), badRange < 0 ? ranges : [...ranges, badRange]],
    ...Array.from(
      message.matchAll(/\bspec\.(\w+)/g),
      ([text, field = ""]) => [text, ["spec", field]] as const,
    ),
  ];
  const [first] = names
    .map(([text, path]) => ({ at: indexOfWord(message, text), length: text.length, path }))
    .filter(({ at }) => at >= 0)
    .sort((a, b) => a.at - b.at || b.length - a.length);
  return first?.path ?? ["metadata", "name"];
}

function indexOfWord(message: string, text: string): number {
  const at = ` ${message}`.indexOf(` ${text}`);
  return /[\w/-]/.test(message.charAt(at + text.length)) && /\w$/.test(text) ? -1 : at;
}
