import type { Annotation, Catalogue } from "./definition.ts";

/** An Event has room for a sentence. The reference repeats these on most lines. */
const briefly = (allowed: string): string =>
  allowed
    .replace(/^"true" or "false"$/, "bool")
    .replace(/^a whole number from /, "")
    .replace(/; several are separated by (\w+)$/, ", or several with $1");

function entryOf(
  { key, type, meaning, limitsExposure, fallback, ...rest }: Annotation,
  prefix: string,
): string {
  const facts = [
    briefly(type.allowed),
    ...(/^(none|false)$/.test(rest.default) ? [] : [`default: ${rest.default}`]),
  ];
  const notes = [
    meaning,
    ...(limitsExposure ? ["**Limits exposure.**"] : []),
    ...(fallback === undefined ? [] : [`A bad value is read as \`${JSON.stringify(fallback)}\`.`]),
  ];
  return `- \`${key.replace(prefix, "")}\` (${facts.join("; ")}): ${notes.join(" ")}`;
}

/** The catalogue as Markdown lists. `prefix` is left off the keys; the page's introduction should give it. */
export function renderReference({ sections }: Catalogue, prefix: string): string {
  const lists = sections.map(({ title, annotations }) =>
    [`## ${title}`, "", ...annotations.map((annotation) => entryOf(annotation, prefix))].join("\n"),
  );
  return `${lists.join("\n\n")}\n`;
}
