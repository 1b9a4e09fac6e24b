// Files that people save: their encodings and line endings, and limits on size and depth.
import { closeSync, openSync, readSync } from "node:fs";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { describeError, errorCode, UsageError } from "./errors.ts";
import { quote } from "./text.ts";

const MAX_DEPTH = 32;

/** `what` names the file's role in messages: "the cloud config". Failures are UsageErrors with a `cause`. */
export function readUserFile(path: string, what: string): string {
  return decodeUserText(readUserBytes(path, what), `${what} ${quote(path)}`);
}

export function readPemFile(path: string, what: string): string {
  return decodeLeniently(readUserBytes(path, what));
}

export function readUserBytes(path: string, what: string, maxMib = 1): Buffer {
  const maxBytes = maxMib * 2 ** 20;
  const subject = `${what} ${quote(path)}`;
  const chunks: Buffer[] = [];
  let size = 0;
  let file: number | undefined;
  try {
    file = openSync(path, "r");
    // A pipe or a device has no size to ask for, so the limit is applied while reading.
    for (let count = 1; count > 0 && size <= maxBytes; size += count) {
      const chunk = Buffer.allocUnsafe(16_384);
      count = readSync(file, chunk);
      chunks.push(chunk.subarray(0, count));
    }
  } catch (cause) {
    throw new UsageError(`cannot read ${subject}: ${reasonFor(cause)}`, { cause });
  } finally {
    if (file !== undefined) closeSync(file);
  }
  if (size > maxBytes) throw tooLarge(subject, maxMib);
  return Buffer.concat(chunks);
}

export function tooLarge(subject: string, maxMib: number): UsageError {
  return new UsageError(`${subject} is over the limit of ${maxMib} MiB. Is it the right file?`);
}

function reasonFor(error: unknown): string {
  switch (errorCode(error)) {
    case "ENOENT":
      return "there is no such file. Check the path and, in a pod, the volume mount";
    case "EISDIR":
      return "it is a directory. Name the file in it";
    case "EACCES":
      return `permission denied for user ${process.getuid?.() ?? ""}. Let that user read it, or use a Secret`;
    default:
      return describeError(error);
  }
}

/** UTF-8, or UTF-16 with a byte order mark. The text has no mark, and "\n" line endings. */
export function decodeUserText(bytes: Uint8Array, subject: string): string {
  const text = decodeLeniently(bytes);
  const at = text.search(/[\0\uFFFD]/);
  if (at < 0) return text;
  const line = text.slice(0, at).split("\n").length;
  throw new UsageError(`${subject} is not UTF-8 text, at line ${line}. Save it as UTF-8`);
}

/** For PEM, where whatever stands between the blocks is ignored, in any encoding. */
export function decodeLeniently(bytes: Uint8Array): string {
  const text = legacyHookDecode(bytes, "utf-8");
  // DOS tools end a file with Ctrl-Z.
  const body = text.endsWith("\u001a") ? text.slice(0, -1) : text;
  return body.replace(/^\uFEFF+/, "").replace(/\r+\n|\r/g, "\n");
}

/** For JSON and YAML. The YAML parser recurses, so depth is measured before it runs. */
export function refuseDeepNesting(text: string, subject: string): void {
  let depth = 0;
  for (const [token] of text.matchAll(/"(?:[^"\\\n]|\\.)*"?|[[\]{}]/g)) {
    if (token === "[" || token === "{") depth++;
    else if (token === "]" || token === "}") depth = Math.max(depth - 1, 0);
    if (depth > MAX_DEPTH) break;
  }
  if (
    depth > MAX_DEPTH ||
    new RegExp(`^ *(?:[-?] +){${MAX_DEPTH + 1}}`, "m").test(text) ||
    nestsByIndent(text)
  ) {
    throw new UsageError(`${subject} is nested over the limit of ${MAX_DEPTH} levels`);
  }
}

function nestsByIndent(text: string): boolean {
  const open: number[] = [];
  for (const [indent] of text.matchAll(/^ *(?=\S)/gm)) {
    while ((open.at(-1) ?? -1) >= indent.length) open.pop();
    if (open.push(indent.length) > MAX_DEPTH + 1) return true;
  }
  return false;
}
