import { existsSync, globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../support/harness/tools.ts";
import { flat, nodesOf, PAGES } from "./pages.ts";

async function readPage(path: string) {
  const nodes = await nodesOf(path);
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

const pages = new Map(await Promise.all(PAGES.map(async (path) => [path, await readPage(path)])));

function resolves(from: string, link: string) {
  const [file, anchor] = link.split("#").map(decodeURIComponent);
  const target = file ? join(dirname(from), file) : from;
  return (
    existsSync(join(ROOT, target)) && !(anchor && pages.has(target) && !pages.get(target).anchors.has(anchor))
  );
}

test("every relative link and anchor in the manual resolves", () => {
  const links = [...pages].flatMap(([path, { links }]) => links.map((link) => ({ path, link })));
  expect(links.length).toBeGreaterThan(PAGES.length);
  expect(links.filter(({ path, link }) => !resolves(path, link))).toEqual([]);
});

test("every page that the source names resolves", () => {
  const sources = globSync("{agent,controller,shared,deploy}/**/*.{ts,mjs,cjs,sh,mk,tpl,txt,yaml,json}", {
    cwd: ROOT,
  });
  const links = sources.flatMap((path) =>
    Array.from(
      readFileSync(join(ROOT, path), "utf8").matchAll(/\bdocs\/[\w/-]+\.md\b(#[\w-]+)?/g),
      ([link]) => ({ path, link }),
    ),
  );
  expect(links).not.toEqual([]);
  expect(links.filter(({ link }) => !resolves("README.md", link))).toEqual([]);
});

test("the page that release 0.1.0 names still leads to the chart's values and the images' settings", () => {
  const { links, anchors } = pages.get("docs/install.md");
  expect(links).toContain("chart.md");
  expect(anchors).toContain("images");
});

test("the index lists every page", () => {
  const listed = pages.get("docs/README.md").links.map((link) => join("docs", link.split("#")[0]));
  expect(PAGES.filter((path) => /^docs\/(?!README)/.test(path) && !listed.includes(path))).toEqual([]);
});

test.each(PAGES)("%s has no table that is too wide for a terminal", async (path) => {
  const tables = (await nodesOf(path)).filter(({ type }) => type === "table");
  const lines = readFileSync(join(ROOT, path), "utf8").split("\n");
  const rows = tables.flatMap(({ position: { start, end } }) => lines.slice(start.line - 1, end.line));
  expect(
    rows.filter((row) => row.length > 120),
    "shorten the cells, or make it a list",
  ).toEqual([]);
});
