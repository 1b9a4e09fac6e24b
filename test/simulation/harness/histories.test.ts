// Short histories that once broke a rule.
import { globSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { runScenario } from "./run.ts";
import { describeFailure } from "./shrink.ts";

const folder = new URL("..", import.meta.url);

test.each(globSync("*/histories/*.json", { cwd: folder.pathname }))("%s breaks no rule", async (file) => {
  const scenario = JSON.parse(readFileSync(new URL(file, folder), "utf8"));
  const outcome = await runScenario(scenario);
  expect(outcome.violations.map(({ rule }) => describeFailure({ scenario, outcome, rule })).join("\n")).toBe(
    "",
  );
});
