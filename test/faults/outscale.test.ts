import { expect, test } from "vitest";
import { OUTAGES, surviveOutage } from "./drivers/api-server.ts";
import { churn } from "./drivers/churn.ts";
import { interrupt, killAtEveryWrite, PHASES, randomInterruption, WHILE_DOWN } from "./drivers/kills.ts";
import { loseLeader, LOSSES } from "./drivers/replicas.ts";
import { seededRandom, seeds, SOAK } from "./drivers/seeds.ts";
import { outscaleSubject } from "./outscale-subject.ts";
import { useWorlds } from "../support/outscale/world.ts";

const newWorld = useWorlds();
const newSubject = async () => outscaleSubject(await newWorld());
const LONG = { timeout: 900_000 };

test.each(SOAK ? [false, true] : [false])(
  "killed before and after every write of a Service's life (internal: %s)",
  LONG,
  async (internal) => {
    await killAtEveryWrite(await newSubject(), { internal });
  },
);

test.each(seeds(2, 30))("killed, and the Service changes meanwhile: FAULT_SEED=%i", LONG, async (seed) => {
  const interruption = randomInterruption(seededRandom(seed));
  const subject = await newSubject();
  while (!(await interrupt(subject, interruption))) interruption.write >>= 1;
});

const everyCase = PHASES.flatMap((phase) =>
  ["before", "after"].flatMap((side) =>
    WHILE_DOWN.slice(1, 3).map((whileDown) => ({ phase, side, whileDown })),
  ),
);
test.runIf(SOAK).each(everyCase)("killed at each single write: %j", LONG, async (interruption) => {
  const subject = await newSubject();
  let write = 0;
  while (await interrupt(subject, { ...interruption, write, internal: false })) write++;
  expect(write).toBeGreaterThan(0);
});

test.each(seeds(1, 15))(
  "the invariants hold through churn on a faulty cloud: FAULT_SEED=%i",
  LONG,
  async (seed) => {
    await churn(await newSubject(), seededRandom(seed), { rounds: SOAK ? 4 : 1, steps: 50 });
  },
);

test.each(SOAK ? Object.keys(OUTAGES) : ["a connection reset"])(
  "changes made during %s are carried out",
  LONG,
  async (outage) => {
    await surviveOutage(await newSubject(), outage);
  },
);

test.each(SOAK ? Object.keys(LOSSES) : ["paused past its lease"])(
  "a standby finishes the work of a leader that is %s",
  LONG,
  async (loss) => {
    await loseLeader(await newSubject(), loss);
  },
);
