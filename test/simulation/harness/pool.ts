// Runs scenarios on several cores. A thread can run only one at a time, as each takes over the timers.
import { once } from "node:events";
import { isMainThread, parentPort, Worker } from "node:worker_threads";
import type { Rule } from "./checks/rules.ts";
import { runScenario, type Outcome } from "./run.ts";
import type { Scenario } from "./scenario.ts";

export async function runAll(
  scenarios: Iterator<Scenario>,
  { jobs, until }: { jobs: number; until?: Rule },
  onOutcome: (scenario: Scenario, outcome: Outcome) => void,
) {
  async function work() {
    const worker = new Worker(import.meta.filename);
    for (let next; !(next = scenarios.next()).done;) {
      worker.postMessage([next.value, { until }]);
      const [outcome] = await once(worker, "message");
      onOutcome(next.value, outcome);
    }
    await worker.terminate();
  }
  await Promise.all(Array.from({ length: jobs }, work));
}

if (!isMainThread) {
  parentPort.on("message", async ([scenario, options]) =>
    parentPort.postMessage(await runScenario(scenario, options)),
  );
}
