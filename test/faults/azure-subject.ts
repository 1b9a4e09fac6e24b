import { exposure } from "../e2e/azure/lookups.ts";
import { isWanted } from "../e2e/azure/wanted.ts";
import { faults } from "../support/azure/simulator/index.ts";
import { leaks, unserved } from "./azure-differences.ts";
import type { Subject } from "./drivers/subject.ts";

/** `newWorld` is from `useWorlds`. */
export async function azureSubject(newWorld): Promise<Subject> {
  const world = await newWorld({ settings: { latencyMs: 20 } });
  const { azure, cluster, services } = world;
  const [{ ip }] = await world.addScaleSet("pool", 1);

  return {
    cluster,
    services,
    exposure,
    start: world.startController,
    kill: world.stopControllers,
    expectQuiet: world.converged,
    violations: world.invariants.violations,

    onWrite(before, after) {
      const label = ({ method, id }) => `${method} ${id}`.toLowerCase();
      const undo = [
        azure.beforeWrite(async (call) => ((await before(label(call))) ? faults.lostRequest() : undefined)),
        azure.afterWrite((call) => after(label(call))),
      ];
      return () => undo.forEach((remove) => remove());
    },

    differences() {
      const wanted = services.all().filter(isWanted);
      return [...unserved(azure, wanted, [ip]), ...leaks(azure, wanted)];
    },
  };
}
