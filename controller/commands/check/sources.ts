// The files that -f names.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { UsageError } from "../../../shared/errors.ts";
import { quote } from "../../../shared/text.ts";
import { decodeUserText, readUserBytes, tooLarge } from "../../../shared/user-file.ts";

/** Far more than for a config: a rendered chart can hold megabytes of CRDs. */
const MAX_MIB = 16;

export const STDIN = "-";

/** Each path once. A folder stands for the manifests in and under it. */
export function listFiles(paths: readonly string[]): string[] {
  const isFolder = (path: string) =>
    path !== STDIN && statSync(path, { throwIfNoEntry: false })?.isDirectory();
  return [
    ...new Set(
      paths.flatMap((path) => {
        const files = isFolder(path) ? filesUnder(path) : [path];
        if (files.length === 0) throw new UsageError(`${quote(path)} holds no .yaml, .yml or .json file`);
        return files;
      }),
    ),
  ];
}

/** A link to a folder is not followed, as it may lead back. */
function filesUnder(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true })
    .filter(({ name }) => !name.startsWith(".") && name !== "node_modules")
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .flatMap((entry) => {
      const path = join(folder, entry.name);
      if (entry.isDirectory()) return filesUnder(path);
      return /\.(ya?ml|json)$/i.test(entry.name) ? [path] : [];
    });
}

export async function readSource(path: string, signal: AbortSignal): Promise<string> {
  const bytes = path === STDIN ? await readStdin(signal) : readUserBytes(path, "the manifest", MAX_MIB);
  return decodeUserText(bytes, path === STDIN ? "standard input" : `the manifest ${quote(path)}`);
}

async function readStdin(signal: AbortSignal): Promise<Buffer> {
  signal.addEventListener("abort", () => process.stdin.destroy());
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of process.stdin as AsyncIterable<Buffer>) {
    if ((size += chunk.length) > MAX_MIB * 2 ** 20) throw tooLarge("standard input", MAX_MIB);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
