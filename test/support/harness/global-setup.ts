import { rmSync } from "node:fs";
import { join } from "node:path";
import { reserveBuildFolder } from "./commands.ts";
import { ROOT } from "./tools.ts";

export function setup() {
  reserveBuildFolder();
  // `make test` leaves its requests here, and `make test-recorded` checks them.
  const requests = join(ROOT, ".requests");
  if (!process.env.RECORDINGS) rmSync(requests, { recursive: true, force: true });
  process.env.REQUEST_LOG_DIR ??= requests;
}
