// azure.json's syntax: JSON with comments and trailing commas, or YAML. Errors never quote the file.
import JSON5 from "json5";
import { UsageError } from "../../errors.ts";
import { refuseDeepNesting } from "../../user-file.ts";
import { isRecord } from "../../json.ts";

interface Attempt {
  readonly value?: unknown;
  readonly fault?: { readonly line: number; readonly column: number; readonly reason: string };
}

export async function parseSettings(text: string, origin: string): Promise<Record<string, unknown>> {
  if (text.trim() === "") throw new UsageError(`${origin} is empty`);
  refuseDeepNesting(text, origin);

  const json = parseJson(text);
  if (isRecord(json.value)) return json.value;

  const yaml = await parseYaml(text);
  const looksLikeJson = /^\s*(\{|\/[/*])/.test(text);
  // YAML reads much broken JSON as odd keys, and a setting would be lost without a word.
  const plausible = (value: object) => Object.keys(value).every((name) => /^[$\w-]+$/.test(name));
  if (isRecord(yaml.value) && (!looksLikeJson || plausible(yaml.value))) return yaml.value;

  const { fault } = looksLikeJson ? json : yaml;
  if (!fault) {
    const hint = /^[\w+/=\s]{40,}$/.test(text) ? ". It looks like base64: decode it first" : "";
    throw new UsageError(`${origin} must be a JSON or YAML object of settings${hint}`);
  }
  throw new UsageError(
    `${origin} has a syntax error at line ${fault.line}, column ${fault.column}: ${fault.reason}`,
  );
}

function parseJson(text: string): Attempt {
  try {
    return { value: JSON5.parse(text) };
  } catch (error) {
    const { lineNumber: line, columnNumber: column } = error as { lineNumber: number; columnNumber: number };
    const reason = "look for a missing comma, quote or brace there or just before";
    // The parser puts a line break at column 0 of the next line.
    if (column > 0 || line === 1) return { fault: { line, column, reason } };
    return { fault: { line: line - 1, column: (text.split("\n")[line - 2] ?? "").length + 1, reason } };
  }
}

async function parseYaml(text: string): Promise<Attempt> {
  const { parseDocument } = (await import("yaml")).default;
  const faultAt = (offset: number, code: string) => {
    const lines = text.slice(0, offset).split("\n");
    const reason = `not valid YAML (${code.replaceAll("_", " ").toLowerCase()})`;
    return { fault: { line: lines.length, column: (lines.at(-1) ?? "").length + 1, reason } };
  };
  // Copying from a web page brings no-break spaces along.
  const spaced = text.replace(/^[ \u00a0]*(?:[^\s:"']+:\u00a0)?/gm, (start) =>
    start.replaceAll("\u00a0", " "),
  );
  // Scalars stay text, so that a secret or a name such as 0123 or 1e5 is not read as a number.
  const document = parseDocument(spaced.replace(/\n---\s*$/, "\n"), {
    schema: "failsafe",
    customTags: ["null"],
    merge: true,
    uniqueKeys: false,
    prettyErrors: false,
    logLevel: "error",
  });
  const [error] = [...document.errors, ...document.warnings];
  if (error) return faultAt(error.pos[0], error.code);
  try {
    return { value: document.toJS() };
  } catch {
    return faultAt(Math.max(text.search(/(?<=\s)\*\S/), 0), "BAD_ALIAS");
  }
}
