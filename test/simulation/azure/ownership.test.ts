import { expect, test } from "vitest";
import { seededRandom } from "../harness/random.ts";
import { runScenario } from "../harness/run.ts";
import { randomScenario, stepKindsOf } from "../harness/scenario.ts";
import { describeFailure, shrink } from "../harness/shrink.ts";
import { SECOND } from "../harness/time.ts";
import azure from "./cloud.ts";

const WEIGHTS = {
  ...{ apply: 8, delete: 3, "add-node": 1, "remove-node": 1, "twin-adds-a-service": 1 },
  ...{ restart: 1, kill: 1, "cleanup-orphans": 2, "cleanup-and-reinstall": 1 },
};

function scenarioOf(seed: number) {
  const random = seededRandom(seed, "ownership");
  const layout = {
    ...randomScenario("azure", azure, seed).layout,
    neighbours: true,
    routes: true,
    timing: "quick",
  };
  const kinds = Array.from({ length: 20 }, () => random.weighted(WEIGHTS));
  let at = 0;
  const steps = [...kinds, "cleanup-orphans", "cleanup-and-reinstall"].map((kind) => ({
    at: (at += random.between(1, 20) * SECOND),
    do: kind,
    ...stepKindsOf(azure)[kind].draw?.(random, layout, azure),
  }));
  return { cloud: "azure", seed, layout, steps };
}

test.each([1, 2, 3, 4, 5, 6, 7, 8])(
  "no edit, restart or cleanup changes what a twin cluster or a user has (seed %i)",
  async (seed) => {
    const [scenario, rule] = [scenarioOf(seed), "foreign-changed"] as const;
    const outcome = await runScenario(scenario, { until: rule });
    if (outcome.violations.some((violation) => violation.rule === rule))
      expect.fail(describeFailure(await shrink({ scenario, outcome, rule })));
    expect(outcome.lines.filter((line) => line.endsWith("cleanup is done"))).not.toEqual([]);
  },
);
