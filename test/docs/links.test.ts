import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { parsers } from "prettier/plugins/markdown";
import { expect, test } from "vitest";
import { ROOT } from "../support/harness/tools.ts";

const flat = (node) => [node, ...(node.children ?? []).flatMap(flat)];

async function readPage(path: string) {
  const nodes = flat(await parsers.markdown.parse(readFileSync(join(ROOT, path), "utf8"), {}));
  const attributes = (pattern: RegExp) =>
    nodes.flatMap(({ type, value }) =>
      type === "html" ? [...value.matchAll(pattern)].map(([, v]) => v) : [],
    );
  const anchors = new Set(attributes(/\b(?:id|name)="([^"]+)"/g));
  // GitHub's rule, with its numbering of repeated headings.
  for (const heading of nodes.filter(({ type }) => type === "heading")) {
    const words = flat(heading).map(({ value = "" }) => value);
    const slug = words
      .join("")
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, "")
      .replaceAll(" ", "-");
    let anchor = slug;
    for (let repeat = 1; anchors.has(anchor); repeat++) anchor = `${slug}-${repeat}`;
    anchors.add(anchor);
  }
  const urls = [...nodes.flatMap(({ url }) => url ?? []), ...attributes(/\b(?:href|src)="([^"]+)"/g)];
  return { anchors, links: urls.filter((url) => !/^[a-z]+:/i.test(url)) };
}

test("every relative link and anchor in the manual resolves", async () => {
  const paths = globSync(["*.md", "docs/**/*.md"], { cwd: ROOT });
  const pages = new Map(await Promise.all(paths.map(async (path) => [path, await readPage(path)])));
  const links = [...pages].flatMap(([path, { links }]) => links.map((link) => ({ path, link })));
  const broken = links.filter(({ path, link }) => {
    const [file, anchor] = link.split("#").map(decodeURIComponent);
    const target = file ? join(dirname(path), file) : path;
    if (!existsSync(join(ROOT, target))) return true;
    return anchor && pages.has(target) && !pages.get(target).anchors.has(anchor);
  });
  expect(links.length).toBeGreaterThan(paths.length);
  expect(broken.map(({ path, link }) => `${path}: ${link}`)).toEqual([]);
});
