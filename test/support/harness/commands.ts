// The project's own commands, as built bundles.
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { runProcess, startProcess, type ProcessOptions } from "./process.ts";
import { tempDir } from "./reaper.ts";
import { ROOT } from "./tools.ts";

/** The folder that this run's bundles go to. Workers and child scripts inherit it. */
export function reserveBuildFolder(): string {
  return (process.env.TEST_BUILD_DIR ??= tempDir("build"));
}

/** Builds on first use, so that a run of unit tests builds nothing. Returns what the build printed. */
function buildOnce(dir: string): string {
  const log = join(dir, "build.log");
  // Making the folder is the lock: it reports a path only to the worker that made it.
  if (mkdirSync(join(dir, "dist"), { recursive: true })) {
    const build = spawnSync(process.execPath, [join(ROOT, "deploy/build.mjs"), join(dir, "dist")]);
    writeFileSync(`${log}.partial`, build.stderr);
    renameSync(`${log}.partial`, log);
  }
  for (let polls = 0; polls < 3000 && !existsSync(log); polls++) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100);
  }
  return readFileSync(log, "utf8");
}

/** The executable bundle of a command such as "azure-cloud-node-manager". COMMANDS names a folder of others to test. */
export function commandPath(command: string): string {
  if (process.env.COMMANDS) return join(process.env.COMMANDS, command);
  const dir = reserveBuildFolder();
  const log = buildOnce(dir);
  const path = join(dir, "dist", command);
  if (!existsSync(path)) throw new Error(`${command} was not built:\n${log}`);
  return path;
}

export function startCommand(command: string, args: string[] = [], options: ProcessOptions = {}) {
  return startProcess(commandPath(command), args, options);
}

export function runCommand(command: string, args: string[] = [], options: ProcessOptions = {}) {
  return runProcess(commandPath(command), args, options);
}
