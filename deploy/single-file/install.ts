// The one form of coreutils' install that the chart's init container runs, for an image that has no other program.
import { chmod, copyFile, rm } from "node:fs/promises";
import { runProgram } from "../../shared/cli/program.ts";
import { UsageError } from "../../shared/errors.ts";

runProgram("install", async ([option, mode = "", source, target, ...rest]) => {
  if (option !== "-m" || !/^[0-7]{3,4}$/.test(mode) || !source || !target || rest.length > 0) {
    throw new UsageError("this image has only the form: install -m MODE SOURCE TARGET");
  }
  // An init container runs again when its node restarts, and finds its read-only copy.
  await rm(target, { force: true });
  await copyFile(source, target);
  await chmod(target, mode);
  return 0;
});
