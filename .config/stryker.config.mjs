// `make mutate` plants faults in one cloud's planner and runs that cloud's unit tests against each.
import { globSync } from "node:fs";

const CLOUDS = { azure: "azure", osc: "outscale" };

const cloud = CLOUDS[process.env.CLOUD ?? "azure"];
if (!cloud) throw new Error(`CLOUD must be one of ${Object.keys(CLOUDS).join(", ")}`);
const output = `.mutation/${cloud}`;

export default {
  mutate: [`controller/${cloud}/plan/**/*.ts`],
  testRunner: "resident",
  plugins: ["./test/mutation/runner.ts"],
  // The others try no planner, or are so slow that each survivor would take seconds.
  plannerTests: globSync(`test/unit/${cloud}/*.test.ts`)
    .filter((file) => !/(reconciler|batches|annotations|parsers|upgrade)\.test/.test(file))
    .sort(),
  warnings: { unknownOptions: false },
  ignorePatterns: ["/dist", "/.tools", "/docs", "/.mutation"],
  // Node strips types without checking them.
  disableTypeChecks: false,
  concurrency: 1,
  // A timeout counts as a kill, so a busy machine must not cause one. Stryker's hit limit ends most endless loops.
  timeoutMS: 60_000,
  dryRunTimeoutMinutes: 20,
  incremental: true,
  incrementalFile: `${output}/incremental.json`,
  tempDirName: `${output}/sandbox`,
  cleanTempDir: "always",
  reporters: ["clear-text", "progress-append-only", "html", "json"],
  clearTextReporter: { reportTests: false, reportMutants: false },
  htmlReporter: { fileName: `${output}/report.html` },
  jsonReporter: { fileName: `${output}/report.json` },
  thresholds: { high: 90, low: 85, break: 85 },
};
