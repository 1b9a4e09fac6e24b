// `make soak`: runs the simulation on many seeds, or replays one.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import yargs from "yargs";
import { RULES } from "./harness/checks/rules.ts";
import { CLOUDS, modelOf, runScenario } from "./harness/run.ts";
import { randomScenario } from "./harness/scenario.ts";
import { describeFailure, shrink, type Failure } from "./harness/shrink.ts";
import { MINUTE } from "./harness/time.ts";

const args = await yargs(process.argv.slice(2))
  .scriptName("make soak ARGS=...")
  .options({
    cloud: { choices: CLOUDS, describe: "Default: the seeds take turns at the clouds" },
    seeds: { type: "number", default: 10_000, describe: "How many seeds" },
    from: { type: "number", default: 1, describe: "The first seed" },
    seed: { type: "number", describe: "Only this seed" },
    history: { type: "string", describe: "Replay a history that --save wrote" },
    rule: { choices: Object.keys(RULES), describe: "Look only for this violation" },
    shrink: { type: "boolean", default: true, describe: "Cut down the first failure of each rule" },
    save: { type: "string", describe: "A folder for the history of each failure that is printed" },
    trace: { type: "boolean", describe: "Print all that happens" },
  })
  .check(({ seeds, from, seed = 1 }) => {
    if ([seeds, from, seed].every((value) => Number.isInteger(value) && value > 0)) return true;
    throw new Error("--seeds, --from and --seed take whole numbers from 1");
  })
  .strict()
  .version(false)
  .parse();

async function* scenarios() {
  if (args.history) return yield JSON.parse(readFileSync(args.history, "utf8"));
  const [first, count] = args.seed ? [args.seed, 1] : [args.from, args.seeds];
  for (let seed = first; seed < first + count; seed++) {
    const cloud = args.cloud ?? CLOUDS[seed % CLOUDS.length];
    yield randomScenario(cloud, await modelOf(cloud), seed);
  }
}

async function report(found: Failure) {
  const failure = args.shrink && !args.history ? await shrink(found) : found;
  const { cloud, seed } = failure.scenario;
  console.log(`\n${describeFailure(failure)}`);
  console.log(`Replay: make soak ARGS="--cloud=${cloud} --seed=${seed} --rule=${failure.rule}"\n`);
  if (!args.save) return;
  mkdirSync(args.save, { recursive: true });
  writeFileSync(join(args.save, `${cloud}-${failure.rule}-${seed}.json`), JSON.stringify(failure.scenario));
}

const failed = new Map<string, number[]>();
const total = { runs: 0, simulatedMs: 0, cpuMs: 0, counts: {}, worst: {} };

for await (const scenario of scenarios()) {
  const began = process.cpuUsage();
  const outcome = await runScenario(scenario, { until: args.rule });
  const { user, system } = process.cpuUsage(began);
  total.runs++;
  total.simulatedMs += outcome.simulatedMs;
  total.cpuMs += (user + system) / 1000;
  for (const [name, count] of Object.entries(outcome.counts))
    total.counts[name] = (total.counts[name] ?? 0) + count;
  if (args.trace) console.log(outcome.lines.join("\n"));

  const rule = outcome.violations.find(({ rule }) => rule === (args.rule ?? rule))?.rule;
  if (rule) {
    const key = `${scenario.cloud} ${rule}`;
    if (!failed.has(key)) await report({ scenario, outcome, rule });
    failed.set(key, [...(failed.get(key) ?? []), scenario.seed]);
  } else {
    const bounds = (await modelOf(scenario.cloud)).bounds(scenario.layout);
    for (const [name, value] of Object.entries(outcome.worst)) {
      const key = `${scenario.cloud} ${name}, of ${bounds[name]}`;
      total.worst[key] = Math.max(total.worst[key] ?? 0, value);
    }
  }
  if (total.runs % 100 === 0)
    console.log(`${total.runs} seeds, ${[...failed.values()].flat().length} failed`);
}

const listed = (pairs: object) =>
  Object.entries(pairs)
    .sort()
    .map(([name, value]) => `  ${name}: ${value}`);
const minutes = Math.round(total.simulatedMs / MINUTE);
const failures = [...failed.values()].flat().length;
if (total.runs > 1)
  console.log(["Happened:", ...listed(total.counts), "Longest waits:", ...listed(total.worst)].join("\n"));
for (const [key, seeds] of failed)
  console.log(`${key}: seeds ${seeds.slice(0, 12).join(" ")} (${seeds.length})`);
console.log(
  `${minutes} simulated minutes, ${Math.round(total.simulatedMs / total.cpuMs)} in a minute of CPU`,
);
console.log(`${total.runs - failures} passed, ${failures} failed`);
process.exitCode = failures > 0 ? 1 : 0;
