// Cuts a failing scenario down to what the failure needs.
import { RULES, type Rule } from "./checks/rules.ts";
import type { Plant } from "./cloud.ts";
import { modelOf, runScenario, type Outcome } from "./run.ts";
import { describeScenario, type Scenario } from "./scenario.ts";

const MOST_RUNS = 150;
const TRACE_LINES = 30;

export type Failure = { scenario: Scenario; outcome: Outcome; rule: Rule };

const violationOf = ({ outcome, rule }: Failure) => outcome.violations.find((found) => found.rule === rule);
const without = (object, key: string) =>
  Object.fromEntries(Object.entries(object).filter(([name]) => name !== key));

/** The smallest scenario found that breaks the same rule. */
export async function shrink(failure: Failure, plant?: Plant): Promise<Failure> {
  const { rule } = failure;
  let best = failure;
  let runs = 0;
  async function attempt(change: Partial<Scenario>): Promise<boolean> {
    if (runs++ >= MOST_RUNS) return false;
    const scenario = { ...best.scenario, ...change };
    const next = { scenario, rule, outcome: await runScenario(scenario, { plant, until: rule }) };
    if (violationOf(next)) best = next;
    return best === next;
  }
  const steps = () => best.scenario.steps;

  async function dropSteps(largest: number) {
    for (let size = largest; size >= 1; size = size === 1 ? 0 : Math.ceil(size / 2)) {
      for (let end = steps().length; end > 0; end -= size)
        await attempt({ steps: steps().toSpliced(Math.max(end - size, 0), Math.min(size, end)) });
    }
  }

  await attempt({ steps: steps().filter(({ at }) => at <= violationOf(best).at) });
  await dropSteps(Math.ceil(steps().length / 2));
  const plain = { ...(await modelOf(best.scenario.cloud)).plainLayout, replicas: 1, generations: false };
  for (const [key, value] of Object.entries(plain)) {
    const { layout } = best.scenario;
    if (JSON.stringify(layout[key]) !== JSON.stringify(value))
      await attempt({ layout: { ...layout, [key]: value } });
  }
  await dropSteps(1);
  for (let at = 0; at < steps().length; at++) {
    const simplify = (fields) => attempt({ steps: steps().with(at, { ...steps()[at], fields }) });
    const fields = () => steps()[at].fields ?? {};
    for (const key of Object.keys(fields())) await simplify(without(fields(), key));
    for (const key of Object.keys(fields().annotations ?? {}))
      await simplify({ ...fields(), annotations: without(fields().annotations, key) });
  }
  return best;
}

export function describeFailure(failure: Failure): string {
  const { cloud, seed } = failure.scenario;
  const { rule, text, traceLength } = violationOf(failure);
  const trace = failure.outcome.lines.slice(0, traceLength).filter((line) => !line.includes(" logs info: "));
  return [
    `Seed ${seed} on ${cloud} breaks invariant ${RULES[rule]} (${rule}): ${text}`,
    describeScenario(failure.scenario),
    "The end of the trace:",
    ...trace.slice(-TRACE_LINES).map((line) => `  ${line}`),
  ].join("\n");
}
