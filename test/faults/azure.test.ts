import { describe, expect, test } from "vitest";
import { useWorlds } from "../e2e/azure/worlds.ts";
import { azureSubject, LAYOUTS } from "./azure-subject.ts";
import { churn } from "./drivers/churn.ts";
import { interrupt, killAtEveryWrite, PHASES, randomInterruption } from "./drivers/kills.ts";
import { seededRandom, seeds, SOAK } from "./drivers/seeds.ts";

const { newWorld } = useWorlds();
const LONG = { timeout: 900_000 };
const layouts = Object.keys(LAYOUTS);

describe("a killed controller converges, with no leak and no changed address", LONG, () => {
  test("before and after every write of a Service's life", async () => {
    await killAtEveryWrite(await azureSubject(newWorld, { latencyMs: 20 }));
  });

  const lives = layouts
    .slice(0, 2)
    .flatMap((layout) => [true, false].map((internal) => ({ layout, internal })));
  test.runIf(SOAK).each(lives)("while its operations are still running: %j", async ({ layout, internal }) => {
    await killAtEveryWrite(await azureSubject(newWorld, { layout, latencyMs: 1500 }), { internal });
  });

  test.each(seeds(3, 30))("when the Service changes while it is down: FAULT_SEED=%i", async (seed) => {
    const random = seededRandom(seed);
    const interruption = randomInterruption(random);
    const subject = await azureSubject(newWorld, {
      layout: random.pick(layouts),
      latencyMs: random.pick([20, 20, 600]),
    });
    // Phases differ in their number of writes, so one that has too few is run again.
    while (!(await interrupt(subject, interruption))) interruption.write >>= 1;
  });

  const cases = PHASES.flatMap((phase) =>
    ["before", "after"].flatMap((side) =>
      ["change", "delete"].map((whileDown) => ({ phase, side, whileDown })),
    ),
  );
  test.runIf(SOAK).each(cases)("at each single write: %j", async (interruption) => {
    const subject = await azureSubject(newWorld, { latencyMs: 20 });
    let write = 0;
    while (await interrupt(subject, { ...interruption, write, internal: false })) write++;
    expect(write).toBeGreaterThan(1);
  });
});

test.each(seeds(3, 24))(
  "the invariants hold through churn on a faulty cloud: FAULT_SEED=%i",
  LONG,
  async (seed) => {
    const subject = await azureSubject(newWorld, { layout: layouts[seed % layouts.length], more: true });
    await churn(subject, seededRandom(seed), { rounds: SOAK ? 3 : 1, steps: 40 });
  },
);
