import { globSync } from "node:fs";
import { join } from "node:path";
import { test } from "vitest";
import { registry } from "../../controller/metrics.ts";
import { ROOT } from "../support/harness/tools.ts";
import { entry, expectGenerated } from "./generated.ts";

for (const path of globSync("controller/**/*metrics.ts", { cwd: ROOT })) await import(join(ROOT, path));
const metrics = registry.getMetricsAsArray().toSorted((a, b) => (a.name < b.name ? -1 : 1));

test("docs/metrics.md is current", () => {
  const lines = metrics.map(({ name, type, labelNames, help }) =>
    entry(labelNames.length > 0 ? `${name}{${labelNames}}` : name, [type], help),
  );
  return expectGenerated("docs/metrics.md", { metrics: lines.join("\n") });
});
