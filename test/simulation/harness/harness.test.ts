import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PLANTED } from "../azure/planted.ts";
import { CLOUDS, modelOf, runScenario } from "./run.ts";
import { randomScenario } from "./scenario.ts";
import { describeFailure, shrink } from "./shrink.ts";

const scenarioOf = async (cloud: string, seed: number) => randomScenario(cloud, await modelOf(cloud), seed);
const traceOf = async (cloud: string, seed: number) =>
  (await runScenario(await scenarioOf(cloud, seed), { until: "end" })).lines.join("\n");

test.each(CLOUDS)(
  "a seed gives the same trace on %s, after other runs and in a new process",
  { timeout: 600_000 },
  async (cloud) => {
    const first = await traceOf(cloud, 3);
    expect(first).toContain("Became the leader");
    expect(await traceOf(cloud, 4)).not.toBe(first);
    expect(await traceOf(cloud, 3)).toBe(first);

    const args = [
      join(import.meta.dirname, "../soak.ts"),
      `--cloud=${cloud}`,
      "--seed=3",
      "--trace",
      "--rule=crash",
    ];
    expect(execFileSync(process.execPath, args, { encoding: "utf8" }).slice(0, first.length)).toBe(first);
  },
);

test("a failure is cut down to the steps that it needs, and told with its seed", async () => {
  const { rule, ...plant } = PLANTED["ignores a source range"];
  const scenario = await scenarioOf("azure", 1);
  const outcome = await runScenario(scenario, { plant, until: rule });
  const failure = await shrink({ scenario, outcome, rule }, plant);

  expect(scenario.steps.length).toBeGreaterThan(15);
  expect(failure.scenario.steps).toMatchObject([
    { do: "apply", fields: { loadBalancerSourceRanges: expect.any(Array) } },
  ]);
  expect(describeFailure(failure)).toMatch(/^Seed 1 on azure breaks invariant 7 .* gets through/);
});
