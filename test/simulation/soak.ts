// `make soak`: runs the simulation on many seeds, or replays one.
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import yargs from "yargs";
import { RULES } from "./harness/checks/rules.ts";
import { runAll } from "./harness/pool.ts";
import { CLOUDS, modelOf, type Outcome } from "./harness/run.ts";
import { randomScenario, type Scenario } from "./harness/scenario.ts";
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
    jobs: { type: "number", default: availableParallelism(), describe: "How many seeds at once" },
  })
  .check(({ seeds, from, jobs, seed = 1 }) => {
    if ([seeds, from, jobs, seed].every((value) => Number.isInteger(value) && value > 0)) return true;
    throw new Error("--seeds, --from, --seed and --jobs take whole numbers from 1");
  })
  .strict()
  .version(false)
  .parse();

const models = Object.fromEntries(await Promise.all(CLOUDS.map(async (name) => [name, await modelOf(name)])));
const [first, count] = args.seed || args.history ? [args.seed, 1] : [args.from, args.seeds];

function* scenarios() {
  if (args.history) return yield JSON.parse(readFileSync(args.history, "utf8"));
  for (let seed = first; seed < first + count; seed++) {
    const cloud = args.cloud ?? CLOUDS[seed % CLOUDS.length];
    yield randomScenario(cloud, models[cloud], seed);
  }
}

/** By cloud and rule: the first failure, and every seed. */
const failed = new Map<string, { failure: Failure; seeds: number[] }>();
const total = { runs: 0, failures: 0, simulatedMs: 0, counts: {}, worst: {} };

function record(scenario: Scenario, outcome: Outcome) {
  const { cloud, seed, layout } = scenario;
  if (args.trace) console.log(outcome.lines.join("\n"));
  total.simulatedMs += outcome.simulatedMs;
  for (const [name, times] of Object.entries(outcome.counts))
    total.counts[name] = (total.counts[name] ?? 0) + times;
  const { rule, text } = outcome.violations.find(({ rule }) => rule === (args.rule ?? rule)) ?? {};
  if (rule) {
    const key = `${cloud} ${rule}`;
    if (!failed.has(key)) failed.set(key, { failure: { scenario, outcome, rule }, seeds: [] });
    failed.get(key).seeds.push(seed);
    total.failures++;
    if (count > 1) console.log(`${cloud} ${seed} ${rule}: ${text}`);
  } else {
    for (const [name, value] of Object.entries(outcome.worst)) {
      const key = `${cloud} ${name}, of ${models[cloud].bounds(layout)[name]}`;
      total.worst[key] = Math.max(total.worst[key] ?? 0, value);
    }
  }
  if (++total.runs % 100 === 0) console.log(`${total.runs} seeds, ${total.failures} failed`);
}

async function report(found: Failure) {
  const failure = args.shrink && !args.history ? await shrink(found) : found;
  const { cloud, seed } = failure.scenario;
  const replay = args.history
    ? `--history=${args.history}`
    : `--cloud=${cloud} --seed=${seed} --rule=${failure.rule}`;
  console.log(`\n${describeFailure(failure)}\nReplay: make soak ARGS="${replay}"\n`);
  if (!args.save) return;
  mkdirSync(args.save, { recursive: true });
  writeFileSync(join(args.save, `${cloud}-${failure.rule}-${seed}.json`), JSON.stringify(failure.scenario));
}

function printTable(title: string, pairs: object) {
  console.log(title);
  for (const name of Object.keys(pairs).sort()) console.log(`  ${name}: ${pairs[name]}`);
}

await runAll(scenarios(), { jobs: Math.min(args.jobs, count), until: args.rule }, record);
const { user, system } = process.cpuUsage();
for (const { failure } of failed.values()) await report(failure);

if (count > 1) {
  printTable("What happened:", total.counts);
  printTable("The longest waits, and their bounds:", total.worst);
}
for (const [key, { seeds }] of failed)
  console.log(`${key}: ${seeds.length}, such as ${seeds.slice(0, 10).join(" ")}`);
const speed = Math.round(total.simulatedMs / ((user + system) / 1000));
console.log(`${Math.round(total.simulatedMs / MINUTE)} simulated minutes, ${speed} in a minute of CPU`);
console.log(`${total.runs - total.failures} passed, ${total.failures} failed`);
process.exitCode = total.failures > 0 ? 1 : 0;
