import { existsSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { startImds } from "../../../support/azure/imds.ts";

export const AGENT = "azure-cloud-node-manager";

/** The path of what "make binaries" wrote for a platform. */
export function built(platform: string, name = ""): string {
  const path = join(process.env.EXECUTABLES, platform, name);
  if (!existsSync(path)) throw new Error(`There is no ${path}: run "make binaries".`);
  return path;
}

export async function machine() {
  const imds = await startImds();
  onTestFinished(imds.stop);
  return { IMDS_ENDPOINT: imds.url, NODE_NAME: "worker" };
}
