// The Services in a file of manifests, read as kubectl reads them, with the line of each field.
import {
  Composer,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  type CST,
  type Document,
  type Tags,
} from "yaml";
import { UsageError } from "../../../shared/errors.ts";
import { isRecord } from "../../../shared/json.ts";

/** A CRD's schema can be 40 levels deep. */
const MAX_DEPTH = 100;
const MAX_ALIASES = 10_000;

export type FieldPath = readonly (string | number)[];

export interface Manifest {
  readonly object: Readonly<Record<string, unknown>>;
  /** Of the field, or else of the nearest one around it that is there. */
  lineOf(path: FieldPath): number;
}

export class ManifestError extends UsageError {
  readonly line: number;

  constructor(line: number, message: string) {
    super(message);
    this.line = line;
  }
}

/** kubectl reads YAML 1.1, where yes and on are true, but leaves dates and times as text. */
const OPTIONS = {
  version: "1.1",
  customTags: (tags: Tags) =>
    tags.filter(
      (tag) => typeof tag === "string" || !(tag.format === "TIME" || tag.tag.endsWith(":timestamp")),
    ),
  uniqueKeys: false,
  logLevel: "error",
} as const;

/** `objects` counts the objects of every kind. Throws a ManifestError if the text cannot be read. */
export function readManifests(text: string): { services: Manifest[]; objects: number } {
  const lines = new LineCounter();
  const lineAt = (offset: number) => lines.linePos(offset).line;
  // kubectl also takes JSON objects one after another, as jq prints them.
  const stream = /^\s*\{/.test(text) ? text.replace(/(?<=\}\s*\n)\{/g, "--- {") : text;
  const services: Manifest[] = [];
  let objects = 0;

  for (const document of new Composer(OPTIONS).compose(tokensOf(stream, lines))) {
    const [error] = document.errors;
    if (error) throw syntaxError(stream, lineAt(error.pos[0]), error.code);
    const visit = (value: unknown, path: FieldPath, listKind?: string): void => {
      if (path.length > MAX_DEPTH) throw new Error("a List holds itself");
      if (Array.isArray(value)) value.forEach((item, at) => visit(item, [...path, at], listKind));
      if (!isRecord(value)) return;
      const kind = typeof value.kind === "string" ? value.kind : listKind;
      if (kind?.endsWith("List") || Array.isArray(value.items))
        return visit(value.items, [...path, "items"], /^(.+)List$/.exec(kind ?? "")?.[1]);
      if (kind) objects++;
      // Knative has a kind of this name too.
      if (!meansService(kind) || (typeof value.apiVersion === "string" && value.apiVersion.includes("/")))
        return;
      services.push({ object: value, lineOf: (field) => lineAt(offsetOf(document, [...path, ...field])) });
    };
    try {
      visit(document.toJS({ maxAliasCount: MAX_ALIASES }), []);
    } catch {
      const message =
        "An alias here is not defined, refers to itself or is repeated too often. Write its value out.";
      throw new ManifestError(lineAt(document.range[0]), message);
    }
  }
  return { services, objects };
}

/** Also when mistyped, so that the Service is refused and not passed over. */
function meansService(kind = ""): boolean {
  return /^\W*services?\W*$/i.test(kind.normalize("NFKC"));
}

/** The parser recurses only once a document is complete, so its depth is watched while it grows. */
function* tokensOf(text: string, lines: LineCounter): Generator<CST.Token> {
  const parser = new Parser(lines.addNewLine);
  lines.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    // The document and the scalar being read are on the stack too.
    if (parser.stack.length > MAX_DEPTH + 2)
      throw new ManifestError(
        lines.linePos(parser.offset).line,
        `It is nested over the limit of ${MAX_DEPTH} levels.`,
      );
  }
  yield* parser.end();
}

/** The parser's own message quotes the line, which may be a Secret's. */
function syntaxError(text: string, line: number, code: string): ManifestError {
  const hint = /\{\{.*\}\}/.test(text)
    ? "If it is a template, check the output of helm template."
    : "Look for a tab, an odd space, a missing quote or pasted text there or just before.";
  return new ManifestError(
    line,
    `It is not valid YAML or JSON (${code.replaceAll("_", " ").toLowerCase()}). ${hint}`,
  );
}

function offsetOf(document: Document.Parsed, path: FieldPath): number {
  let node: unknown = document.contents;
  let offset = document.contents?.range[0] ?? 0;
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node)
      ? node.items.findLast(({ key }) => isScalar(key) && String(key.value) === step)
      : undefined;
    node = isSeq(node) ? node.items[Number(step)] : pair?.value;
    const marker = pair ? pair.key : node;
    if (!isNode(marker)) break;
    offset = marker.range?.[0] ?? offset;
  }
  return offset;
}
