// A seed's history, as data that can be printed, saved and cut down.
import type { CloudModel, Layout } from "./cloud.ts";
import { seededRandom, type Random } from "./random.ts";
import { COMMON_STEPS } from "./steps.ts";
import { stamp } from "./time.ts";
import type { World } from "./world.ts";

/** `at` is in milliseconds. The other fields are the kind's. */
export type Step = { at: number; do: string; [field: string]: unknown };
export type Scenario = { cloud: string; seed: number; layout: Layout; steps: Step[] };

export type StepKinds = Record<
  string,
  {
    /** A "change" is a user's daily work. A "fault" hinders everything, and a "trouble" one thing. */
    is: "change" | "trouble" | "fault";
    /** How often it is drawn, among those of its sort. */
    weight: number | ((layout: Layout) => number);
    draw?(random: Random, layout: Layout, model: CloudModel): object;
    /** Does nothing if its subject is not there, as after shrinking. */
    run(world: World, step): unknown;
  }
>;

export const stepKindsOf = (model: CloudModel): StepKinds => ({ ...COMMON_STEPS, ...model.steps });

/**
 * Changes never pause. Faults come only in the first half, so that whatever they left undone is seen to be
 * finished, within the bounds, while the changes go on.
 */
export function randomScenario(cloud: string, model: CloudModel, seed: number): Scenario {
  const random = seededRandom(seed, "scenario");
  const layout = {
    ...model.randomLayout(random),
    replicas: random.between(1, 2),
    generations: random.chance(0.5),
  };
  const kinds = stepKindsOf(model);
  const { settleMs } = model.bounds(layout);
  const halfMs = Math.round(settleMs / 2) + 240_000;

  const step = (name: string, at: number): Step => ({
    at,
    do: name,
    ...kinds[name].draw?.(random, layout, model),
  });
  function steps(sort: string, count: number, untilMs: number) {
    const weights = Object.entries(kinds)
      .filter(([, { is }]) => is === sort)
      .map(([name, { weight }]) => [name, typeof weight === "function" ? weight(layout) : weight]);
    return Array.from({ length: count }, () =>
      step(random.weighted(Object.fromEntries(weights)), random.below(untilMs)),
    );
  }
  const first = Array.from({ length: random.between(1, 4) }, () => step("apply", random.below(20_000)));
  const hindrances = [
    ...steps("trouble", random.below(3), halfMs),
    ...steps("fault", random.pick([0, 1, 2, 4, 6]), halfMs),
  ];
  // A fault finds most when there is work under way, and a change when it overtakes another.
  const changes = steps("change", random.between(15, 30), 2 * halfMs);
  const provoked = hindrances.flatMap(({ at, service }) => {
    const known = [...first, ...changes].filter((earlier) => earlier.do === "apply" && earlier.at < at);
    const edit = () => kinds.apply.draw(random, layout, model, service ?? random.pick(known)?.service);
    return [...steps("change", 1, 1), { do: "apply", ...edit() }, { do: "apply", ...edit() }].map((next) => ({
      ...next,
      at: at + random.below(15_000),
    }));
  });
  const hasty = [...first, ...changes, ...provoked]
    .filter((earlier) => earlier.do === "apply" && random.chance(0.3))
    .map(({ at, service }) => {
      const next = random.chance(0.5) ? { do: "delete" } : kinds.apply.draw(random, layout, model, service);
      return { at: at + random.below(8000), do: "apply", ...next, service };
    });
  const all = [...first, ...hindrances, ...changes, ...provoked, ...hasty];
  return { cloud, seed, layout, steps: all.sort((a, b) => a.at - b.at) };
}

function describeFields(fields: object): string {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value).replaceAll('"', ""));
  return Object.entries(fields)
    .flatMap(([name, value]) => (value === undefined ? [] : `${name}=${text(value)}`))
    .join(" ");
}

export const describeStep = ({ at, do: kind, ...fields }: Step) =>
  `${stamp(at)} ${kind} ${describeFields(fields)}`.trim();

export const describeScenario = ({ layout, steps }: Scenario) =>
  [`Layout: ${describeFields(layout)}`, "History:", ...steps.map((step) => `  ${describeStep(step)}`)].join(
    "\n",
  );
