import { describe, expect, test } from "vitest";
import { useWorlds } from "../azure/e2e/worlds.ts";
import { azureSubject } from "./azure-subject.ts";
import { churn } from "./drivers/churn.ts";
import { interrupt, killAtEveryWrite, PHASES, randomInterruption, WHILE_DOWN } from "./drivers/kills.ts";
import { seededRandom, seeds, SOAK } from "./drivers/seeds.ts";

const { newWorld } = useWorlds();
const LONG = { timeout: 900_000 };
const POOL_TYPES = ["nodeIPConfiguration", "nodeIP"];

const subjectWith = async (poolType: string, latencyMs: number, machines = {}) =>
  azureSubject(
    await newWorld({
      config: { loadBalancerBackendPoolConfigurationType: poolType },
      settings: { latencyMs },
    }),
    machines,
  );

describe("a killed controller converges, with no leak and no changed address", LONG, () => {
  const lives = [{ poolType: "nodeIPConfiguration", internal: false, latencyMs: 20 }];
  if (SOAK) {
    // With slow operations, the successor starts while its predecessor's are still running.
    const all = POOL_TYPES.flatMap((poolType) => [true, false].map((internal) => ({ poolType, internal })));
    lives.push(...all.map((life) => ({ ...life, latencyMs: 1500 })));
  }
  test.each(lives)("before and after every write of a Service's life: %j", async (life) => {
    await killAtEveryWrite(await subjectWith(life.poolType, life.latencyMs), life);
  });

  test.each(seeds(3, 40))("when the Service changes while it is down: FAULT_SEED=%i", async (seed) => {
    const random = seededRandom(seed);
    const interruption = randomInterruption(random);
    const subject = await subjectWith(random.pick(POOL_TYPES), random.pick([20, 20, 600]));
    // Phases differ in their number of writes, so one that has too few is run again.
    while (!(await interrupt(subject, interruption))) interruption.write >>= 1;
  });

  const cases = PHASES.flatMap((phase) =>
    ["before", "after"].flatMap((side) =>
      WHILE_DOWN.slice(0, 3).map((whileDown) => ({ phase, side, whileDown })),
    ),
  );
  test.runIf(SOAK).each(cases)("at each single write: %j", async (interruption) => {
    const subject = await subjectWith("nodeIPConfiguration", 20);
    let write = 0;
    while (await interrupt(subject, { ...interruption, write, internal: false })) write++;
    expect(write).toBeGreaterThan(1);
  });
});

test.each(seeds(2, 20))(
  "the invariants hold through churn on a faulty cloud: FAULT_SEED=%i",
  LONG,
  async (seed) => {
    const subject = await subjectWith(POOL_TYPES[seed % 2], 0, { nodes: 2, loneVm: true });
    await churn(subject, seededRandom(seed), { rounds: SOAK ? 4 : 1, steps: 40 });
  },
);
