// Ends this process's children and removes its files, however it ends: exit handlers don't run on SIGKILL.
import { spawn } from "node:child_process";
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

// Each line lists the live children. The pipe closes only when this process is gone.
const SCRIPT = `
while read -r line; do pids=$line; done
if [ -n "$pids" ]; then kill -9 $pids; sleep 1; fi
[ -n "$KEEP_TEST_FILES" ] || rm -rf "$1"`;

const live = new Set<number>();
let reaper;

function start() {
  const dir = mkdtempSync(join(tmpdir(), "cloud-provider-"));
  const shell = spawn("/bin/sh", ["-c", SCRIPT, "reaper", dir], {
    stdio: ["pipe", "ignore", "ignore"],
    detached: true,
  });
  shell.unref();
  shell.stdin.unref();
  return { dir, report: () => shell.stdin.write(`${[...live].join(" ")}\n`) };
}

export function adopt(child) {
  if (child.pid === undefined) return;
  reaper ??= start();
  live.add(child.pid);
  reaper.report();
  child.once("exit", () => {
    live.delete(child.pid);
    reaper.report();
  });
}

/** A new folder that goes when this process does, unless KEEP_TEST_FILES is set. */
export function tempDir(prefix = "files"): string {
  reaper ??= start();
  return mkdtempSync(join(reaper.dir, `${prefix}-`));
}

/** Writes text or bytes as they are and anything else as JSON. Returns the path. */
export function tempFile(name: string, content: unknown, dir = tempDir()): string {
  const path = join(dir, name);
  writeFileSync(
    path,
    typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content, null, 2),
  );
  return path;
}
