// The figures come from docs/performance.json, which "make bench" writes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { AGENT_BENCHMARKS } from "../bench/agent.ts";
import { CONTROLLER_BENCHMARKS } from "../bench/controller.ts";
import { ROOT } from "../support/harness/tools.ts";
import { expectGenerated } from "./generated.ts";

const read = (path: string) => readFileSync(join(ROOT, path), "utf8");
const { machine, sizes, results } = JSON.parse(read("docs/performance.json"));

const UNITS = {
  seconds: "s",
  "CPU seconds": "s of CPU",
  "RSS MiB": "MiB RSS",
  "peak RSS MiB": "MiB at peak",
  "anonymous MiB": "MiB anonymous",
};
const show = (value: number) =>
  Number(value.toFixed(value < 1 ? 2 : value < 20 ? 1 : 0)).toLocaleString("en");

const figuresOf = (name: string) =>
  Object.entries(results[name].ours).map(([label, value]) => {
    const [topic, unit] = label.split(": ");
    return { topic, unit, value };
  });

const table = (head: string[], rows: string[][]) =>
  [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");

function tableOf(names: string[]) {
  const rows = Array.from(
    Map.groupBy(names.flatMap(figuresOf), ({ topic }) => topic),
    ([topic, figures]) => [
      topic,
      figures.map(({ unit, value }) => `${show(value)} ${UNITS[unit] ?? unit}`).join(", "),
    ],
  );
  return table(["Measurement", "Result"], rows);
}

const [tenth, whole] = ["tenth", "scale"].map(figuresOf);
const growth = whole.map(({ topic, unit, value }, at) => ({
  name: topic === whole[0].topic ? unit : `restart ${unit}`,
  values: [tenth[at].value, value],
  times: value / tenth[at].value,
}));

function chart() {
  const bars = growth.filter(({ name }) => !/^(RSS|restart [wr])/.test(name));
  return [
    "```mermaid",
    "xychart-beta",
    '  title "Growth from a tenth to the largest cluster. The line is tenfold."',
    `  x-axis ${JSON.stringify(bars.map(({ name }) => name))}`,
    `  y-axis "times" 0 --> ${Math.ceil(Math.max(10, ...bars.map(({ times }) => times))) + 1}`,
    `  bar [${bars.map(({ times }) => times.toFixed(1)).join(", ")}]`,
    `  line [${bars.map(() => 10).join(", ")}]`,
    "```",
  ].join("\n");
}

test("the performance page shows the benchmark's output", () =>
  expectGenerated("docs/performance.md", {
    machine: `The machine has ${machine}. Short measurements are medians of ${sizes.runs} runs, and the others are single runs.`,
    controller: tableOf(Object.keys(CONTROLLER_BENCHMARKS).filter((name) => !/tenth|scale/.test(name))),
    agent: tableOf(Object.keys(AGENT_BENCHMARKS)),
    scale: table(
      ["", tenth[0].topic, whole[0].topic],
      growth.map(({ name, values }) => [name, ...values.map(show)]),
    ),
    chart: chart(),
  }));

test("the README repeats the benchmark's figures for a burst", () => {
  const [seconds, writes] = figuresOf("burst").map(({ value }) => show(value));
  expect(read("README.md")).toContain(
    `${sizes.services} new Services get their addresses in ${seconds} s, with ${writes} writes`,
  );
});
