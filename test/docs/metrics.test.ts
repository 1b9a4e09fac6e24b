import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { registry } from "../../controller/metrics.ts";
import { ROOT } from "../support/harness/tools.ts";
import { code, expectGenerated, table } from "./generated.ts";

for (const path of globSync("controller/**/*metrics.ts", { cwd: ROOT })) await import(join(ROOT, path));
const metrics = registry.getMetricsAsArray().toSorted((a, b) => (a.name < b.name ? -1 : 1));

test("docs/metrics.md is current", () => {
  const rows = metrics.map(({ name, type, labelNames, help }) => [
    code(name),
    type,
    labelNames.map(code).join(", "),
    help,
  ]);
  return expectGenerated("docs/metrics.md", { metrics: table(["Name", "Type", "Labels", "Meaning"], rows) });
});

test("the alert rules use only metrics and labels that exist", () => {
  const [, text] = /```yaml\n(groups:[^`]+)```/.exec(readFileSync(join(ROOT, "docs/metrics.md"), "utf8"));
  for (const { expr } of parse(text).groups[0].rules) {
    const used = [...expr.matchAll(/\b([a-z]+_\w+)\b(?!\()(?:\{([^}]*)\})?/g)];
    expect(used, expr).toHaveLength(1);
    const [, name, selector = ""] = used[0];
    const metric = metrics.find((each) => name === each.name + (each.type === "histogram" ? "_bucket" : ""));
    expect(metric?.labelNames, expr).toEqual(expect.arrayContaining(selector.match(/\w+(?==)/g) ?? []));
  }
});
