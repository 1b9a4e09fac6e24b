// "make image" with buildah, on a base that is made here.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { CLOUDS } from "../../demo/clouds.ts";
import { CLOSED_URL, outputOf, ROOT, tempDir, tempFile } from "../../support/harness/index.ts";
import manifest from "../../../package.json" with { type: "json" };
import { bareImageContext, baseImageContext } from "./base-image.ts";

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
    await buildah("build", "--tag=localhost/bare", bareImageContext());
    const settings = [
      "AGENT_BASE_IMAGE=localhost/bare",
      "CONTROLLER_BASE_IMAGE=localhost/bare",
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
    ["agent", "/bin/azure-cloud-node-manager", "azure-cloud-node-manager"],
    ["agent", "/opt/cloud-provider/osc-cloud-node-manager", "osc-cloud-node-manager"],
    ["controller", "/bin/azure-cloud-controller-manager", "azure-cloud-controller-manager"],
    ["controller", "cloud-controller-manager", "azure-cloud-controller-manager"],
    ["controller", "/bin/osc-cloud-controller-manager", "osc-cloud-controller-manager"],
  ])("in the %s's, %s is %s", async (container, command, name) => {
    const output = await run(container, [...command.split(" "), "--version"], ["--user=65532"]);
    expect(output).toBe(`${name} ${VERSION}\n`);
  });

  test.each(["agent", "controller"])("the %s's has OCI labels and licence notices", async (container) => {
    const { config } = JSON.parse(await buildah("inspect", containers[container])).OCIv1;
    expect(config.Labels).toMatchObject({
      "org.opencontainers.image.title": `azure-${config.Entrypoint[0]}`,
      "org.opencontainers.image.version": VERSION,
    });
    const root = (await buildah("mount", containers[container])).trim();
    expect(readFileSync(join(root, "opt/cloud-provider/THIRD-PARTY-NOTICES.txt"), "utf8")).toMatch(
      /^undici /m,
    );
  });

  test.each(["agent", "controller"])(
    "the chart's init container can copy a file in the %s's, which has no shell",
    async (container) => {
      const dir = tempDir();
      tempFile("azure.json", "{}", dir);
      await run(
        container,
        ["install", "-m", "0444", "/files/azure.json", "/files/copy"],
        [`--volume=${dir}:/files`],
      );
      expect(readFileSync(join(dir, "copy"), "utf8")).toBe("{}");
      await expect(run(container, ["sh", "-c", ":"])).rejects.toThrow(/not found/);
    },
  );

  test("for Windows, the agent's has the two programs that the charts start", async () => {
    const native = `linux/${process.arch.replace("x64", "amd64")}`;
    const args = ["BUILD_IMAGE=localhost/base", `BUILDPLATFORM=${native}`].map((arg) => `--build-arg=${arg}`);
    const file = `--file=${join(ROOT, "Dockerfile.agent")}`;
    await buildah("build", file, "--platform=windows/amd64", ...args, "--tag=localhost/windows", ROOT);
    const container = (
      await buildah("from", "--pull-never", "--platform=windows/amd64", "localhost/windows")
    ).trim();
    const { os, config } = JSON.parse(await buildah("inspect", container)).OCIv1;
    expect([os, config.Entrypoint]).toEqual(["windows", ["cloud-node-manager.exe"]]);
    const root = (await buildah("mount", container)).trim();
    expect(readdirSync(root)).toEqual([
      "THIRD-PARTY-NOTICES.txt",
      "cloud-node-manager.exe",
      "health-probe-proxy.exe",
    ]);
    expect(readFileSync(join(root, "health-probe-proxy.exe")).toString("latin1", 0, 2)).toBe("MZ");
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
