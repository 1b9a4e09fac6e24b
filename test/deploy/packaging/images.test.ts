// "make image" with buildah, on a base that is made here.
import { spawnSync } from "node:child_process";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { CLOUDS } from "../../demo/clouds.ts";
import { CLOSED_URL, outputOf, ROOT, tempDir, tempFile } from "../../support/harness/index.ts";
import manifest from "../../../package.json" with { type: "json" };
import { baseImageContext } from "./base-image.ts";

const canBuild = process.getuid() === 0 && spawnSync("buildah", ["--version"]).status === 0;
const VERSION = `v${manifest.version}`;

describe.skipIf(!canBuild)("the images", () => {
  const containers = {};
  let env;
  const buildah = (...args) => outputOf("buildah", args, { env });
  const run = (container, command, flags = []) =>
    buildah("run", `--env=IMDS_ENDPOINT=${CLOSED_URL}`, ...flags, containers[container], "--", ...command);

  beforeAll(async () => {
    const storage = `[storage]\ndriver = "vfs"\ngraphroot = "${tempDir()}"\nrunroot = "${tempDir()}"\n`;
    env = { BUILDAH_ISOLATION: "chroot", CONTAINERS_STORAGE_CONF: tempFile("storage.conf", storage) };
    await buildah("build", "--tag=localhost/base", baseImageContext());
    const settings = [
      "CONTAINER_TOOL=buildah",
      "BASE_IMAGE=localhost/base",
      "IMAGE_REGISTRY=registry.example/cloud",
    ];
    await outputOf("make", ["image", ...settings], { cwd: ROOT, env });
    for (const [key, name] of Object.entries({ agent: "node", controller: "controller" })) {
      const image = `registry.example/cloud/azure-cloud-${name}-manager:${VERSION}`;
      containers[key] = (await buildah("from", "--pull-never", image)).trim();
    }
  }, 900_000);

  test.each([
    ["agent", "cloud-node-manager", "azure-cloud-node-manager"],
    ["agent", "osc-cloud-node-manager", "osc-cloud-node-manager"],
    ["agent", "cloud-node-manager --cloud-provider=osc", "osc-cloud-node-manager"],
    ["controller", "cloud-controller-manager", "azure-cloud-controller-manager"],
    ["controller", "/bin/osc-cloud-controller-manager", "osc-cloud-controller-manager"],
  ])("in the %s's, %s is %s", async (container, command, name) => {
    const output = await run(container, [...command.split(" "), "--version"], ["--user=65532"]);
    expect(output).toBe(`${name} ${VERSION}\n`);
  });

  test("the probe proxy is where the Go chart looks for it", async () => {
    expect(await run("agent", ["/usr/local/bin/health-probe-proxy", "--help"])).toContain("--target-port");
  });

  test.each(Object.keys(CLOUDS))("dump describes a machine on %s", async (name) => {
    const cloud = await CLOUDS[name]();
    onTestFinished(() => cloud.stop());
    const [machine] = await cloud.addMachines(1);
    const endpoint = `--metadata-endpoint=${machine.env.IMDS_ENDPOINT}`;
    expect(await run("agent", [`${name}-cloud-node-manager`, "dump", endpoint])).toContain(machine.ip);
  });

  test("a root-only azure.json is read under the Go chart, and explained under ours", async () => {
    const dir = tempDir();
    tempFile("azure.json", { cloud: "AzureStackCloud", vmType: 7 }, dir);
    spawnSync("chmod", ["-R", "go-rw,go+X", dir]);
    const start = (flags) =>
      run(
        "controller",
        [
          "cloud-controller-manager",
          "--cloud-config=/etc/kubernetes/azure.json",
          "--configure-cloud-routes=false",
          `--master=${CLOSED_URL}`,
        ],
        [`--volume=${dir}:/etc/kubernetes:ro`, ...flags],
      );
    await expect(start([])).rejects.toThrow(/subscriptionId/);
    await expect(start(["--user=65532"])).rejects.toThrow(/65532/);
  });
});
