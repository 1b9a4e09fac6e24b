// Holds requests and replies to OUTSCALE's OpenAPI description, where a copy lies beside the checkout.
import { existsSync, readFileSync } from "node:fs";
import { z } from "zod";

const FILE = new URL("../../../../../shared/spec/outscale-openapi.json", import.meta.url);

export const hasOpenApi = existsSync(FILE);

const $defs =
  hasOpenApi &&
  JSON.parse(readFileSync(FILE, "utf8").replaceAll("#/components/schemas/", "#/$defs/")).components.schemas;
const compiled = new Map();

/** What is wrong with `value` as the schema `name`, if anything. */
export function schemaProblem(name: string, value: unknown): string | undefined {
  if (!hasOpenApi) return undefined;
  if (!compiled.has(name)) compiled.set(name, z.fromJSONSchema({ ...$defs[name], $defs }));
  const { error } = compiled.get(name).safeParse(value);
  return error && `${name}: ${z.prettifyError(error)}`;
}
