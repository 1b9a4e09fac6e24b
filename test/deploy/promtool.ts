// What Prometheus would make of a program that went on for an hour as it did between two scrapes.
import { runProcess, tempFile, toolPath } from "../support/harness/index.ts";

export type Scrapes = readonly [earlier: string, later: string];

const MINUTES = 60;

export const promtool = (...args: string[]) => runProcess(toolPath("promtool"), args);

const samplesIn = (page: string) =>
  new Map(
    Array.from(page.matchAll(/^(\w\S*?(?:\{.*\})?) (\S+)$/gm), ([, key, value]) => [key, Number(value)]),
  );

/** A sample a minute, in promtool's notation. Its clock starts at 0. */
function extend([earlier, later]: Scrapes, instance: string) {
  const before = samplesIn(earlier);
  return Array.from(samplesIn(later), ([key, value]) => {
    const [, name, labels = ""] = /^(\w+)(?:\{(.*)\})?$/.exec(key);
    const growth = value - (before.get(key) ?? 0);
    const isGauge = later.includes(`# TYPE ${name} gauge`);
    // A gauge in seconds that grows is an age or a time, and so keeps pace with the clock.
    const step = isGauge ? (name.endsWith("_seconds") && growth > 0 ? 60 : 0) : growth;
    const start = name.endsWith("_timestamp_seconds") ? 0 : value;
    return {
      series: `${name}{instance="${instance}",${labels}}`,
      values: `${start.toFixed(3)}+${step.toFixed(3)}x${MINUTES}`,
    };
  });
}

/** The names of the alerts that fire at the end of the hour. */
export async function firing(rules: object, ...programs: Scrapes[]): Promise<string[]> {
  const query = { expr: 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: `${MINUTES}m` };
  const input_series = programs.flatMap((scrapes, index) => extend(scrapes, `program-${index}`));
  const { code, log } = await promtool(
    "test",
    "rules",
    tempFile("test.yaml", {
      rule_files: [tempFile("rules.yaml", rules)],
      tests: [{ interval: "1m", input_series, promql_expr_test: [{ ...query, exp_samples: [] }] }],
    }),
  );
  // promtool shows a result only where it differs from the expected one, which is none.
  const names = Array.from(log.matchAll(/alertname="(\w+)"/g), ([, name]) => name);
  if (code !== 0 && names.length === 0) throw new Error(`promtool failed:\n${log}`);
  return names.sort();
}
