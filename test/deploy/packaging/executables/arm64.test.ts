// The arm64 executable under QEMU. On Debian: apt-get install qemu-user libc6-arm64-cross
import { expect, test } from "vitest";
import { outputOf } from "../../../support/harness/index.ts";
import { AGENT, built, machine } from "./built.ts";

test("dump describes the machine", async () => {
  const args = ["-L", "/usr/aarch64-linux-gnu", built("linux-arm64", AGENT), "dump"];
  expect(await outputOf("qemu-aarch64", args, { env: await machine() })).toMatch(/InternalIP +10\.0\.0\.4/);
});
