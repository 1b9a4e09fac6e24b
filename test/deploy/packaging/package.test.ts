// The commands, installed outside the checkout.
import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { CLOUDS } from "../../demo/clouds.ts";
import { outputOf, ROOT, startCluster, startProcess, tempDir } from "../../support/harness/index.ts";
import { isInitialised, registerNode } from "../../support/harness/nodes.ts";
import { addressesOf, watchServices } from "../../support/harness/services.ts";

// npm needs the developer's own registry settings and cache.
const npm = (cwd, ...args) => outputOf("npm", [...args, "--prefer-offline"], { cwd, env: process.env });

let cluster, clone;

beforeAll(async () => {
  cluster = await startCluster();
  // A repository of the files as they are now, committed or not.
  clone = tempDir("clone");
  const parts = [
    "agent",
    "controller",
    "shared",
    "deploy",
    "README.md",
    "tsconfig.json",
    ".npmrc",
    ".gitignore",
  ];
  for (const name of readdirSync(ROOT).filter((name) => parts.includes(name) || name.startsWith("package"))) {
    cpSync(join(ROOT, name), join(clone, name), { recursive: true });
  }
  const commit = "git -c user.name=test -c user.email=test@example.com commit -qm test";
  await outputOf("sh", ["-c", `git init -q && git add . && ${commit}`], { cwd: clone });
});
afterAll(() => cluster?.stop());

async function expectMainJob(bin: string, cloudName: string) {
  const cloud = await CLOUDS[cloudName]();
  const [{ name, env }] = await cloud.addMachines(1);
  await registerNode(cluster, name);
  const start = (program, args, env) =>
    startProcess(join(bin, `${cloudName}-${program}`), [...args, `--kubeconfig=${cluster.kubeconfig}`], {
      env,
    });
  const agent = start("cloud-node-manager", [`--node-name=${name}`], env);
  const controller = start(
    "cloud-controller-manager",
    [...cloud.controllerArgs, "--secure-port=0"],
    cloud.env,
  );
  const services = await watchServices(cluster, controller.log);
  onTestFinished(() => cloud.stop());
  try {
    await agent.waitFor("initialised Node", async () =>
      isInitialised(await cluster.get(`/api/v1/nodes/${name}`)),
    );
    expect(addressesOf(await services.serve("web"))).toHaveLength(1);
  } finally {
    services.stop();
    await Promise.all([agent.stop(), controller.stop()]);
    await cluster.reset();
  }
}

test("from npm pack, the commands of both clouds do the main job", async () => {
  const prefix = tempDir("prefix");
  const tarball = (await npm(clone, "pack", "--silent")).trim();
  await npm(prefix, "install", "--global", "--prefix", prefix, join(clone, tarball));
  for (const cloud of Object.keys(CLOUDS)) await expectMainJob(join(prefix, "bin"), cloud);
});

test("from a git URL too", async () => {
  const prefix = tempDir("prefix");
  await npm(prefix, "install", "--global", "--prefix", prefix, `git+file://${clone}`);
  await expectMainJob(join(prefix, "bin"), "azure");
});
