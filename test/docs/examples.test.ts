import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT, runCommand } from "../support/harness/index.ts";

test.each([
  ["azure", "azure-cloud-controller-manager"],
  ["outscale", "osc-cloud-controller-manager"],
])("check passes the examples for %s without a warning", async (cloud, command) => {
  const folder = join(ROOT, "deploy/examples", cloud);
  const { code, stdout } = await runCommand(command, ["check", "-f", folder, "--output=json"]);
  expect(JSON.parse(stdout)).toEqual({ services: readdirSync(folder).length, problems: [] });
  expect(code).toBe(0);
});
