import { expect, test } from "vitest";
import { runScenario } from "../harness/run.ts";
import { describeScenario, randomScenario } from "../harness/scenario.ts";
import azure from "./cloud.ts";
import { PLANTED } from "./planted.ts";

const MOST_RUNS = 15;

test.each(Object.keys(PLANTED))("a seed finds a controller that %s", { timeout: 600_000 }, async (name) => {
  const { rule, needs = /./, ...plant } = PLANTED[name];
  const breaks = async (scenario, options) =>
    (await runScenario(scenario, options)).violations.some((violation) => violation.rule === rule);
  const scenarios = Array.from({ length: 500 }, (_, at) => randomScenario("azure", azure, at + 1))
    .filter((scenario) => needs.test(describeScenario(scenario)))
    .slice(0, MOST_RUNS);

  for (const scenario of scenarios) {
    // It must be the planted fault that is found, and not one that was there already.
    if ((await breaks(scenario, { plant, until: rule })) && !(await breaks(scenario, {}))) return;
  }
  expect.fail(`None of ${scenarios.length} seeds broke the rule ${rule}.`);
});
