// "make bench": measures our commands, and optionally another provider's, on a simulated Azure.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism, cpus } from "node:os";
import yargs from "yargs";
import { commandPath, startCluster } from "../support/harness/index.ts";
import { AGENT_BENCHMARKS } from "./agent.ts";
import { CONTROLLER_BENCHMARKS } from "./controller.ts";
import { ours, theirs } from "./subject.ts";

const PROGRAMS = {
  controller: { command: "azure-cloud-controller-manager", benchmarks: CONTROLLER_BENCHMARKS },
  agent: { command: "azure-cloud-node-manager", benchmarks: AGENT_BENCHMARKS },
};
const NAMES = Object.entries(PROGRAMS).flatMap(([name, { benchmarks }]) => [
  name,
  ...Object.keys(benchmarks).filter((word) => word !== "tenth"),
]);

const SIZES = {
  services: [50, "Services in a burst"],
  "large-services": [2000, "Services for scale, which also runs a tenth of them"],
  nodes: [20, "Nodes during a burst"],
  "large-nodes": [5000, "Nodes for memory and scale"],
  "latency-ms": [1000, "Time that each Azure write takes"],
  "idle-seconds": [60, "Length of the idle periods"],
  "outage-seconds": [20, "Length of the outages"],
  runs: [5, "Repeats of the short measurements; the median is shown"],
};

const options = yargs(process.argv.slice(2))
  .usage('make bench ARGS="OPTIONS"')
  .options({
    only: {
      describe: "What to measure, separated by commas",
      string: true,
      default: "controller,agent",
      choices: NAMES,
      coerce: (text) => String(text).split(","),
    },
    "other-controller": { string: true, describe: "Another provider's controller command, to compare with" },
    "other-agent": { string: true, describe: "The same for the agent. It must honour IMDS_ENDPOINT" },
    output: { choices: ["text", "json"], default: "text" },
    save: { string: true, describe: "A JSON file in which to replace the results that were measured" },
  })
  .options(
    Object.fromEntries(
      Object.entries(SIZES).map(([name, [size, describe]]) => [
        name,
        { number: true, default: size, describe },
      ]),
    ),
  )
  .check((given) => {
    const bad = Object.keys(SIZES).find((name) => !(Number.isInteger(given[name]) && given[name] > 0));
    return !bad || `--${bad} must be a whole number above 0.`;
  })
  .showHelpOnFail(false, "See --help.")
  .version(false)
  .strict()
  .parseSync();

const show = (value = "") => String(value && Number(value.toFixed(value < 100 ? 2 : 0))).padStart(9);
const say = (line) => options.output === "text" && console.log(line);

const showRatio = (value, base) => (base > 0 ? `${(value / base).toFixed(1)}×` : "").padStart(9);

function sayGrowth(tenth, whole) {
  const bases = Object.values(tenth);
  for (const [at, [label, value]] of Object.entries(whole).entries())
    say(`  ${label.replace(/^.* Nodes/, "Ten times the size").padEnd(62)}${showRatio(value, bases[at])}`);
}

/** A cluster for each measurement, so that none pays for what an earlier one left in etcd. */
async function measure(benchmark, subject, program) {
  const cluster = await startCluster({ audit: program === "agent" });
  try {
    return await benchmark(cluster, subject, options);
  } finally {
    await cluster.stop();
  }
}

const machine = `${availableParallelism()} cores of ${cpus()[0].model}, Node ${process.versions.node}`;
const results = {};
say(`${machine}. Azure is simulated: each write takes ${options.latencyMs} ms, and reads are instant.`);

try {
  for (const [program, { command, benchmarks }] of Object.entries(PROGRAMS)) {
    const chosen = Object.keys(benchmarks).filter((name) =>
      [program, name === "tenth" ? "scale" : name].some((word) => options.only.includes(word)),
    );
    if (chosen.length === 0) continue;
    // Builds now, outside every timing.
    commandPath(command);
    const other = options[`other-${program}`];
    say(
      `\n${program.padEnd(64)}${"ours".padStart(9)}${other ? "other".padStart(9) + "ratio".padStart(9) : ""}`,
    );
    for (const name of chosen) {
      const result = (results[name] = {
        ours: await measure(benchmarks[name], ours(command), program),
        other: other && (await measure(benchmarks[name], theirs(other), program)),
      });
      for (const [label, value] of Object.entries(result.ours)) {
        const compared = other ? show(result.other[label]) + showRatio(result.other[label], value) : "";
        say(`  ${label.padEnd(62)}${show(value)}${compared}`);
      }
      if (name === "scale") sayGrowth(results.tenth.ours, result.ours);
    }
  }
} catch (error) {
  console.error(`The benchmark stopped. ${error.message}`);
  process.exit(1);
}

const sizes = Object.fromEntries(Object.keys(SIZES).map((name) => [name, options[name]]));
const round = (_, value) => (typeof value === "number" ? Number(value.toFixed(2)) : value);
if (options.output === "json") console.log(JSON.stringify({ machine, sizes, results }, undefined, 2));
if (options.save) {
  const earlier = existsSync(options.save) && JSON.parse(readFileSync(options.save, "utf8")).results;
  writeFileSync(
    options.save,
    `${JSON.stringify({ machine, sizes, results: { ...earlier, ...results } }, round, 2)}\n`,
  );
}
