import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { reserveBuildFolder } from "../support/harness/commands.ts";
import { outputOf, ROOT, runProcess, startProcess, toolPath } from "../support/harness/index.ts";

const DEMO = join(ROOT, "test/demo/demo.ts");
const options = {
  env: { TEST_BUILD_DIR: reserveBuildFolder(), KUBEBUILDER_ASSETS: process.env.KUBEBUILDER_ASSETS },
};

test("on Azure it shows Nodes, routes, an address and explain, and ends by itself", async () => {
  const output = await outputOf(process.execPath, [DEMO], options);
  expect(output.match(/is initialised: 10\./g)).toHaveLength(3);
  expect(output.match(/route 10\.244\.\d+\.0\/24 via 10\./g)).toHaveLength(3);
  const [, address] = output.match(/default\/web has the address (\S+)/);
  expect(output.split("explain service default/web")[1]).toContain(address);
  expect(output).toMatch(/Warning: .*azure-load-balancer-internal/);
  expect(output).toContain("DELETE publicIPAddresses");
});

test("on OUTSCALE with KEEP, the printed commands work, and Ctrl-C leaves nothing", async () => {
  const demo = startProcess(process.execPath, [DEMO, "--cloud=osc", "--keep"], options);
  await demo.waitForLog("Writes to the cloud:");
  const [, kubeconfig] = demo.log().match(/export KUBECONFIG=(\S+)/);
  const [, setPath, create, get, explain] = demo.log().split("export KUBECONFIG=")[1].split("\n");
  const type = (line) => outputOf("sh", ["-c", `${setPath}; ${line}`], { env: { KUBECONFIG: kubeconfig } });

  await type(create);
  await expect.poll(() => type(get)).toMatch(/mine .*lbu/);
  await expect.poll(() => type(explain)).toContain("443");

  const server = await type(`${toolPath("kubectl")} config view -o jsonpath={..server}`);
  expect(await demo.stop("SIGINT")).toMatchObject({ code: 0 });
  await expect.poll(() => existsSync(kubeconfig)).toBe(false);
  await expect(fetch(server)).rejects.toMatchObject({ cause: { code: "ECONNREFUSED" } });
});

test("an unknown cloud is refused", async () => {
  expect(await runProcess(process.execPath, [DEMO, "--cloud=aws"], options)).toMatchObject({
    code: 2,
    log: 'CLOUD is "aws": choose azure or osc.\n',
  });
});
