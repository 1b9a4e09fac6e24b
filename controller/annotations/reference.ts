import type { Catalogue } from "./definition.ts";

const cell = (text: string): string => text.replaceAll("|", "\\|");

/** The catalogue as Markdown tables. `prefix` is left off the keys; the page's introduction should give it. */
export function renderReference({ sections }: Catalogue, prefix: string): string {
  const tables = sections.map(({ title, annotations }) => {
    const rows = annotations.map(({ key, type, meaning, limitsExposure, fallback, ...rest }) => {
      const notes = [
        meaning,
        ...(limitsExposure ? ["**Limits exposure.**"] : []),
        ...(fallback === undefined ? [] : [`A bad value is read as \`${JSON.stringify(fallback)}\`.`]),
      ];
      const cells = [`\`${key.replace(prefix, "")}\``, type.allowed, rest.default, notes.join(" ")];
      return `| ${cells.map(cell).join(" | ")} |`;
    });
    return [
      `## ${title}`,
      "",
      "| Annotation | Value | Default | Meaning |",
      "| --- | --- | --- | --- |",
      ...rows,
    ];
  });
  return `${tables.map((lines) => lines.join("\n")).join("\n\n")}\n`;
}
