// What a key that is not in the catalogue was meant to be.
import { nearest } from "../../shared/spelling.ts";
import type { ServiceSpec } from "../cluster/service.ts";
import type { Annotation, Catalogue } from "./definition.ts";

/** The port number within a key. */
export const PORT = /(?<=port|[_-])\d+/i;
/** Charts often carry the annotations of several clouds, and some are only a letter or two from ours. */
const OTHER_CLOUD = /^(aws|azure|cce|do|ibm|oci|osc|ovh|scw)-/;

const lastPart = (key: string): string => key.replace(/^.*(\/|kubernetes\.io\W?)/, "").replaceAll("_", "-");

export const annotationsOf = ({ sections }: Catalogue): Annotation[] =>
  sections.flatMap(({ annotations }) => annotations);

export function likeliest(key: string, catalogue: Catalogue): Annotation | undefined {
  const all = annotationsOf(catalogue);
  const name = lastPart(key.replace(PORT, "{port}"));
  const byName = new Map(all.map((item) => [lastPart(item.key), item]));
  const within = (edits?: number) => byName.get(nearest(name, byName.keys(), edits) ?? "");
  if (catalogue.claims.test(key)) {
    return within(3) ?? all.find((item) => item.resembles?.test(name)) ?? within();
  }
  const unbranded = [...byName].find(([known]) => known.replace(OTHER_CLOUD, "") === name);
  if (unbranded && /^service\.(beta\.)?kubernetes\.io\//.test(key)) return unbranded[1];
  // The prefix itself may be what is misspelt, so anything very close counts.
  return OTHER_CLOUD.test(name) && !byName.has(name) ? undefined : within(2);
}

/** Whether the reader would have anything to say about a key. Other keys make no new version of a Service. */
export function concerns(catalogue: Catalogue): (key: string) => boolean {
  return (written) => {
    const key = catalogue.canonical?.(written) ?? written;
    return catalogue.claims.test(key) || likeliest(key, catalogue) !== undefined;
  };
}

/** Whether `key: value`, read as `meant`, could keep anyone out. */
export function wouldNarrow(meant: Annotation, key: string, value: string, spec: ServiceSpec): boolean {
  if (!meant.limitsExposure || value.trim() === "") return false;
  const parsed = meant.type.parse(value);
  if (meant.opposite?.test(lastPart(key))) return !/^\s*true\s*$/i.test(value);
  if (!parsed.ok) return true;
  return meant.narrows?.(parsed.value, spec) ?? parsed.value !== false;
}
