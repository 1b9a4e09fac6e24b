// With REQUEST_LOG_DIR set, the PUTs of every test are kept there for the check against Azure's schemas.
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { threadId } from "node:worker_threads";

const folder = process.env.REQUEST_LOG_DIR;

/** `body` is the JSON text as it was sent. */
export function logPut({ id, type, query }, body: string) {
  if (!folder) return;
  const line = `${JSON.stringify({ id, type, apiVersion: query["api-version"] })}\t${body}\n`;
  // Each time, as another run that starts meanwhile clears the folder.
  mkdirSync(folder, { recursive: true });
  appendFileSync(join(folder, `azure-${process.pid}-${threadId}.log`), line);
}
