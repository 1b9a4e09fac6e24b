// Traffic recorded from the real clouds. It is not in this repository, so RECORDINGS names its folder.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Throws if it is missing: a check that has nothing to check must not pass. */
export function recordingPath(...parts: string[]): string {
  const path = join(process.env.RECORDINGS ?? "", ...parts);
  if (!process.env.RECORDINGS || !existsSync(path)) {
    throw new Error(
      `${path} is missing. Run make test-recorded RECORDINGS=FOLDER, where FOLDER holds ${parts[0]}`,
    );
  }
  return path;
}

export const readRecording = (...parts: string[]) =>
  JSON.parse(readFileSync(recordingPath(...parts), "utf8"));

/** Each JSON file of a folder, as `[name, content]` for `test.each`. */
export function readRecordings(...parts: string[]) {
  const names = readdirSync(recordingPath(...parts)).filter((name) => name.endsWith(".json"));
  if (names.length === 0) throw new Error(`${recordingPath(...parts)} holds no recording`);
  return names.sort().map((name) => [name.replace(/\.json$/, ""), readRecording(...parts, name)]);
}
