// Reference pages are written by hand around generated blocks. `make docs` refreshes the blocks.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { format, resolveConfig } from "prettier";
import { expect } from "vitest";
import type { FlagTable } from "../../shared/cli/flags.ts";
import { ROOT } from "../support/harness/tools.ts";

const BLOCK = /<!-- generated:([\w-]+) -->[^]*?<!-- \/generated -->/g;

/** Fails unless each `<!-- generated:NAME -->` to `<!-- /generated -->` of `page` holds `blocks[NAME]`. */
export async function expectGenerated(page: string, blocks: Record<string, string>) {
  const filepath = join(ROOT, page);
  const text = readFileSync(filepath, "utf8");
  const names = Array.from(text.matchAll(BLOCK), ([, name]) => name);
  expect(names.toSorted(), `the blocks of ${page}`).toEqual(Object.keys(blocks).toSorted());
  const filled = text.replace(
    BLOCK,
    (_, name) => `<!-- generated:${name} -->\n\n${blocks[name].trim()}\n\n<!-- /generated -->`,
  );
  const formatted = await format(filled, { ...(await resolveConfig(filepath)), filepath });
  await expect(formatted, `${page} is stale: run make docs`).toMatchFileSnapshot(filepath);
}

export const code = (text: unknown) => (text === "" ? "" : `\`${text}\``);

/** One item of a reference list. Tables of these would be too wide to read. */
export function entry(name: string, facts: unknown[], meaning: string) {
  const shown = facts.filter((fact) => fact && fact !== "string").join(", ");
  return `- ${code(name)}${shown && ` (${shown})`}: ${meaning}`;
}

/** The flags that have an effect. */
export function flagList(flags: FlagTable) {
  const marked = (help: string) => help.replace(/--[\w-]+(=\w+)?|(?<= )(\*|-NAME)(?= )/g, code);
  return Object.entries(flags)
    .filter(([, { ignored }]) => !ignored)
    .map(([name, { type, short, defaultValue, help }]) =>
      entry(
        `${short ? `-${short}, ` : ""}--${name}`,
        [type, defaultValue !== "false" && code(defaultValue)],
        marked(help),
      ),
    )
    .join("\n");
}

export function ignoredFlags(flags: FlagTable) {
  const names = Object.keys(flags).filter((name) => flags[name].ignored);
  return `${names
    .toSorted()
    .map((name) => code(`--${name}`))
    .join(", ")}.`;
}
