// The manual's pages, parsed.
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parsers } from "prettier/plugins/markdown";
import { ROOT } from "../support/harness/tools.ts";

export const PAGES = globSync(["*.md", "docs/**/*.md"], { cwd: ROOT }).toSorted();

export const flat = (node) => [node, ...(node.children ?? []).flatMap(flat)];

/** Every node of the page's Markdown, in order. */
export async function nodesOf(path: string) {
  return flat(await parsers.markdown.parse(readFileSync(join(ROOT, path), "utf8"), {}));
}
