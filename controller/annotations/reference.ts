import type { Annotation, Catalogue } from "./definition.ts";

function entryOf(
  { key, type, meaning, limitsExposure, fallback, ...rest }: Annotation,
  prefix: string,
): string {
  const facts = [type.allowed, ...(rest.default === "none" ? [] : [`default: ${rest.default}`])];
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
