// The chart's reference: meanings from its schema, and defaults from its values file.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { CHART } from "../deploy/chart.ts";
import { code, expectGenerated } from "./generated.ts";

const [schema, defaults] = ["values.schema.json", "values.yaml"].map((file) =>
  parse(readFileSync(join(CHART, file), "utf8")),
);

/** A group's description stands for those of its members that have none. */
function valuesOf({ properties }, defaults = {}, inherited = undefined) {
  return Object.entries(properties).flatMap(([key, { description = inherited, ...rest }]) =>
    rest.properties
      ? valuesOf(rest, defaults[key], description).map((value) => ({ ...value, key: `${key}.${value.key}` }))
      : {
          key,
          description,
          shown: ["object", "undefined"].includes(typeof defaults[key]) ? "" : code(defaults[key]),
        },
  );
}

/** Values with one meaning share a line, as in "image.repository, .tag". */
function listOf(values) {
  expect(
    values.flatMap(({ key, description }) => (description ? [] : key)),
    "values with no description",
  ).toEqual([]);
  const lines = Array.from(
    Map.groupBy(values, ({ description }) => description),
    ([description, same]) => {
      const parents = same.map(({ key }) => key.slice(0, Math.max(key.lastIndexOf("."), 0)));
      const names = same.map(({ key, shown }, at) => {
        const name = parents[at] === parents[at - 1] ? key.slice(parents[at].length) : key;
        return code(name) + (shown && ` (${shown})`);
      });
      return `- ${names.join(", ")}: ${description}`;
    },
  );
  return lines.join("\n");
}

test("docs/chart.md is current", () => {
  const { cloudControllerManager, cloudNodeManager, ...properties } = schema.properties;
  const controller = valuesOf(cloudControllerManager, defaults.cloudControllerManager);
  const agent = valuesOf(cloudNodeManager, defaults.cloudNodeManager);
  // What both have is described once, under the controller.
  const twinOf = ({ key }, values) => values.find((other) => other.key === key);
  const both = controller.flatMap((value) => {
    const { shown } = twinOf(value, agent) ?? {};
    if (shown === undefined) return [];
    return shown && shown !== value.shown ? { ...value, shown: `${value.shown}; agent ${shown}` } : value;
  });
  // Azure's values all have a place in the values file, and Helm adds `global` itself.
  const top = Object.groupBy(valuesOf({ properties }, defaults), ({ key }) =>
    key.split(".")[0] in { ...defaults, global: {} } ? "common" : "osc",
  );
  return expectGenerated("docs/chart.md", {
    top: listOf(top.common),
    both: listOf(both),
    controller: listOf(controller.filter((value) => !twinOf(value, both))),
    agent: listOf(agent.filter((value) => !twinOf(value, both))),
    osc: listOf(top.osc),
  });
});
