// One scenario from start to end: the churn, coming to rest, a restart, and deleting every Service.
import { existsSync, readdirSync } from "node:fs";
import { describeError } from "../../../shared/errors.ts";
import type { Rule } from "./checks/rules.ts";
import type { CloudModel, Plant } from "./cloud.ts";
import { seededRandom } from "./random.ts";
import { describeStep, stepKindsOf, type Scenario } from "./scenario.ts";
import { addNode } from "./steps.ts";
import { inVirtualTime, MINUTE, SECOND } from "./time.ts";
import { World } from "./world.ts";

/** Longer than a resync period, so that a write which only a resync brings is seen. */
const QUIET_MS = 70 * SECOND;

export type Outcome = Pick<World, "violations" | "lines" | "worst" | "counts"> & { simulatedMs: number };
export type RunOptions = {
  plant?: Plant;
  /** Goes on past other violations, and ends at this one. Without it, the first one ends the run. */
  until?: Rule | "end";
};

const folder = new URL("..", import.meta.url);
export const CLOUDS = readdirSync(folder).filter(
  (name) => name !== "harness" && existsSync(new URL(`${name}/cloud.ts`, folder)),
);

export async function modelOf(cloud: string): Promise<CloudModel> {
  return (await import(`../${cloud}/cloud.ts`)).default;
}

/** Throws only if the simulation itself is at fault. */
export async function runScenario(
  scenario: Scenario,
  { plant = {}, until }: RunOptions = {},
): Promise<Outcome> {
  const model = await modelOf(scenario.cloud);
  return inVirtualTime(seededRandom(scenario.seed, "globals"), async (time) => {
    const world = new World(model, scenario, time, plant);
    const onRejection = (error) => world.violate("crash", `unhandled: ${describeError(error)}`);
    process.on("unhandledRejection", onRejection);
    try {
      const ended = () => world.error || world.violations.some(({ rule }) => rule === (until ?? rule));
      let playing = true;
      void play(world, scenario)
        .catch((error) => world.crashed(error))
        .then(() => (playing = false));
      while (playing && !ended()) {
        await time.sleep(SECOND);
        world.checker.tick();
      }
      for (const running of [...world.controllers.processes, ...world.commands]) running.kill();
      await world.controllers.scale(0);
      world.cloud.stop();
    } finally {
      process.off("unhandledRejection", onRejection);
    }
    if (world.error)
      throw new Error(`The simulation failed on seed ${scenario.seed}`, { cause: world.error });
    const { violations, lines, worst, counts } = world;
    return { violations, lines, worst, counts, simulatedMs: time.now() };
  });
}

async function play(world: World, { steps, layout }: Scenario) {
  const { time, model, checker, api, cloud } = world;
  const kinds = stepKindsOf(model);
  for (const group of model.machineGroups(layout)) addNode(world, group);
  await world.controllers.scale(layout.replicas);
  for (const step of steps) {
    if (step.at > time.now()) await time.sleep(step.at - time.now());
    world.trace(`>> ${describeStep(step).replace(/^\S+ /, "")}`);
    world.count(step.do);
    Promise.resolve(kinds[step.do].run(world, step)).catch((error) => world.crashed(error));
  }
  while (time.now() <= world.busyUntil || checker.uninstalled) await time.sleep(SECOND);

  // With every fault over, only a Service that asks for what the cloud will never give is still obstructed.
  for (const service of checker.services.values())
    if (service.object && cloud.obstacle(service)) api.delete("services", `default/${service.name}`);
  if (!(await comeToRest(world))) return;

  world.trace(">> restart at rest");
  checker.atRest = true;
  world.disturb(30 * SECOND);
  world.controllers.leader()?.kill();
  await time.sleep(20 * SECOND + QUIET_MS);
  checker.atRest = false;

  world.trace(">> delete every Service");
  for (const { metadata } of api.list("services")) api.delete("services", `default/${metadata.name}`);
  if (!(await comeToRest(world))) return;
  const [leak] = cloud.leaks();
  if (leak) world.violate("leak", `no Service is left, but the cloud still has ${leak}`);
}

/** Whatever stays undone breaks a bound on progress, so only writes can keep this waiting in silence. */
async function comeToRest(world: World): Promise<boolean> {
  const { time, checker, cloud } = world;
  const began = time.now();
  while (world.steady.since(began) < 2 * world.bounds.settleMs + 5 * MINUTE) {
    await time.sleep(2 * SECOND);
    const done = checker.progress.undone.length === 0 && !cloud.busy() && world.commands.size === 0;
    if (done && world.steady.since(checker.lastWriteAt) > QUIET_MS) return true;
  }
  if (checker.progress.undone.length === 0) world.violate("endless-writes", "the writes never end");
  else if (world.violations.length === 0) world.violate("service-late", checker.progress.undone[0]);
  return false;
}
