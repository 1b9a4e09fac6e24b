// OUTSCALE's OpenAPI description, as checks.
import { readFileSync } from "node:fs";
import { z } from "zod";
import { recordingPath } from "./recordings.ts";

const text = readFileSync(recordingPath("spec", "outscale-openapi.json"), "utf8");
const $defs = JSON.parse(text.replaceAll("#/components/schemas/", "#/$defs/")).components.schemas;
// The real cloud sends it, though the description lacks it.
$defs.LoadBalancer.properties.PrivateIp = { type: "string" };
const compiled = new Map();

/** What is wrong with `value` as the schema `name`, if anything. */
export function schemaProblem(name: string, value: unknown): string | undefined {
  if (!$defs[name]) return `There is no schema ${name}`;
  if (!compiled.has(name)) compiled.set(name, z.fromJSONSchema({ ...$defs[name], $defs }));
  const { error } = compiled.get(name).safeParse(value);
  return error && `${name}: ${z.prettifyError(error)}`;
}
