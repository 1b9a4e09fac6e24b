// azure.json's syntax: JSON with comments and trailing commas, or YAML. Errors never quote the file.
import { parse, printParseErrorCode, type ParseError } from "jsonc-parser";
import { UsageError } from "../errors.ts";
import { isRecord } from "./config-types.ts";

const MAX_DEPTH = 32;

export async function parseSettings(text: string, origin: string): Promise<Record<string, unknown>> {
  if (text.trim() === "") throw new UsageError(`${origin} is empty`);
  if (nestsTooDeep(text)) throw new UsageError(`${origin} is nested over the limit of ${MAX_DEPTH} levels`);

  const errors: ParseError[] = [];
  const json: unknown = parse(text, errors, { allowTrailingComma: true });
  const [error] = errors;
  if (!error && isRecord(json)) return json;

  const yaml = await parseYaml(text);
  const looksLikeJson = /^\s*(\{|\/[/*])/.test(text);
  // YAML reads much broken JSON as odd keys, and a setting would be lost without a word.
  const plausible = (value: object) => Object.keys(value).every((name) => /^[$\w-]+$/.test(name));
  if (isRecord(yaml.value) && (!looksLikeJson || plausible(yaml.value))) return yaml.value;

  const fault =
    error && looksLikeJson ? { offset: error.offset, code: printParseErrorCode(error.error) } : yaml.fault;
  if (!fault) {
    const hint = /^[\w+/=\s]{40,}$/.test(text) ? ". It looks like base64: decode it first" : "";
    throw new UsageError(`${origin} must be a JSON or YAML object of settings${hint}`);
  }
  const lines = text.slice(0, fault.offset).split("\n");
  const reason = fault.code.replace(/(?<=[a-z])(?=[A-Z])|_/g, " ").toLowerCase();
  throw new UsageError(
    `${origin} has a syntax error at line ${lines.length}, column ${(lines.at(-1) ?? "").length + 1}: ${reason}`,
  );
}

async function parseYaml(
  text: string,
): Promise<{ value?: unknown; fault?: { offset: number; code: string } }> {
  const { parseDocument } = await import("yaml");
  // Scalars stay text, so that a secret or a name such as 0123 or 1e5 is not read as a number.
  const document = parseDocument(text.replace(/\n---\s*$/, "\n"), {
    schema: "failsafe",
    customTags: ["null"],
    merge: true,
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: "error",
  });
  const [error] = [...document.errors, ...document.warnings];
  if (error) return { fault: { offset: error.pos[0], code: error.code } };
  try {
    return { value: document.toJS() };
  } catch {
    return { fault: { offset: Math.max(text.search(/(?<=\s)\*\S/), 0), code: "BAD_ALIAS" } };
  }
}

/** Both parsers recurse, so depth is measured before they run. */
function nestsTooDeep(text: string): boolean {
  let depth = 0;
  for (const [token] of text.matchAll(/"(?:[^"\\\n]|\\.)*"?|[[\]{}]/g)) {
    if (token === "[" || token === "{") depth++;
    else if (token === "]" || token === "}") depth = Math.max(depth - 1, 0);
    if (depth > MAX_DEPTH) return true;
  }
  return new RegExp(`^ *(?:[-?] +){${MAX_DEPTH + 1}}`, "m").test(text);
}
