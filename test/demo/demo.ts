// "make demo": the real commands and a real API server, on a simulated cloud.
import { chmodSync } from "node:fs";
import { dirname } from "node:path";
import { parseArgs, styleText } from "node:util";
import {
  commandPath,
  runCommand,
  sleep,
  startCluster,
  startCommand,
  tempFile,
  toolPath,
} from "../support/harness/index.ts";
import { internalIpOf, isInitialised, registerNode } from "../support/harness/nodes.ts";
import { addressesOf, watchServices } from "../support/harness/services.ts";
import { CLOUDS } from "./clouds.ts";

const { values: options } = parseArgs({
  options: { cloud: { type: "string", default: "azure" }, keep: { type: "boolean" } },
});
if (!Object.hasOwn(CLOUDS, options.cloud)) {
  console.error(`CLOUD is ${JSON.stringify(options.cloud)}: choose ${Object.keys(CLOUDS).join(" or ")}.`);
  process.exit(2);
}
const AGENT = `${options.cloud}-cloud-node-manager`;
const CONTROLLER = `${options.cloud}-cloud-controller-manager`;

let stepStart;
function step(title: string) {
  stepStart = performance.now();
  console.log(`\n${styleText("bold", title)}`);
}
const say = (text: string) => console.log(text.trimEnd().replace(/^(?=.)/gm, "  "));
function happened(text: string) {
  const seconds = ((performance.now() - stepStart) / 1000).toFixed(1);
  say(`${styleText("dim", `${seconds.padStart(4)} s`)}  ${text}`);
}

async function initialiseNodes(cluster, cloud) {
  step("Three machines join. Each Node is tainted until its agent has described it.");
  const machines = await cloud.addMachines(3);
  await Promise.all(machines.map(({ name }) => registerNode(cluster, name)));
  return Promise.all(
    machines.map(async ({ name, env }) => {
      const args = [
        `--node-name=${name}`,
        `--wait-routes=${cloud.hasRoutes}`,
        `--kubeconfig=${cluster.kubeconfig}`,
      ];
      const agent = startCommand(AGENT, args, { env });
      const node = await agent.waitFor(`initialised ${name}`, async () =>
        [await cluster.get(`/api/v1/nodes/${name}`)].find(isInitialised),
      );
      const { "topology.kubernetes.io/zone": zone, "node.kubernetes.io/instance-type": type } =
        node.metadata.labels;
      happened(`${name} is initialised: ${internalIpOf(node)}, ${zone}, ${type}`);
      return agent;
    }),
  );
}

async function showRoutes(cluster, cloud, controller) {
  step("The controller gives each Node a pod range and a route.");
  const routes = await controller.waitFor("routes", () => cloud.routes().length === 3 && cloud.routes());
  for (const route of routes) happened(`route ${route}`);
  const hasNetwork = ({ status }) =>
    status.conditions.some(({ type, status }) => type === "NetworkUnavailable" && status === "False");
  await controller.waitFor("usable network", async () =>
    (await cluster.list("/api/v1/nodes")).every(hasNetwork),
  );
  happened("every Node has NetworkUnavailable=False (the demo cuts the 30 s wait for routes to 1 s)");
}

/** Shows each write to the cloud that `action` leads to. */
async function showWrites(cloud, action) {
  const stop = cloud.onWrite(happened);
  return action().finally(stop);
}

async function showService(cloud, services, explain) {
  step("A Service of type LoadBalancer is created.");
  const service = await showWrites(cloud, () => services.serve("web"));
  happened(styleText("green", `default/web has the address ${addressesOf(service).join(", ")}`));

  step(`$ ${CONTROLLER} explain service default/web`);
  say(await explain("default/web"));

  step(`A private Service is created with a typo: ${cloud.typo}.`);
  await services.create("database", { ports: [5432], annotations: { [cloud.typo]: "true" } });
  await services.reaches("database", "Held");
  happened("default/database is held, and gets no public address");
  say(styleText("yellow", `Warning: ${(await services.warning("database", /interal/)).message}`));
  await services.remove("database");
}

const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/** A script that runs the controller's subcommands against the demo. */
function writeLauncher(args: string[], env: Record<string, string>) {
  const start = [
    ...Object.entries(env).map((pair) => pair.join("=")),
    process.execPath,
    commandPath(CONTROLLER),
  ];
  const line = `exec env -i ${start.map(quote).join(" ")} "$@" ${args.map(quote).join(" ")}`;
  const path = tempFile(CONTROLLER, `#!/bin/sh\n${line}\n`);
  chmodSync(path, 0o755);
  return path;
}

async function main() {
  step("Building the commands, and starting etcd, kube-apiserver and a simulated cloud.");
  commandPath(CONTROLLER);
  const [cluster, cloud] = await Promise.all([startCluster(), CLOUDS[options.cloud]({ latencyMs: 300 })]);
  happened(`Kubernetes ${(await cluster.get("/version")).gitVersion} and ${cloud.title} are up, on loopback`);

  const agents = await initialiseNodes(cluster, cloud);
  const args = [...cloud.controllerArgs, "--cluster-name=kubernetes", `--kubeconfig=${cluster.kubeconfig}`];
  const controller = startCommand(CONTROLLER, [...args, "--secure-port=0"], { env: cloud.env });
  const services = await watchServices(cluster, controller.log);
  if (cloud.hasRoutes) await showRoutes(cluster, cloud, controller);

  await showService(cloud, services, async (name) => {
    const { code, log } = await runCommand(CONTROLLER, ["explain", "service", name, ...args], {
      env: cloud.env,
    });
    if (code !== 0) throw new Error(`explain ended with code ${code}:\n${log}`);
    return log;
  });

  if (options.keep) {
    step("The cluster stays up until you press Ctrl-C. In another terminal:");
    say(`export KUBECONFIG=${cluster.kubeconfig}`);
    const programs = [writeLauncher(args, cloud.env), toolPath("kubectl")];
    say(`export PATH=${programs.map((path) => quote(dirname(path))).join(":")}:"$PATH"`);
    say("kubectl create service loadbalancer mine --tcp=443");
    say("kubectl get services");
    say(`${CONTROLLER} explain service default/mine`);
    step("Writes to the cloud:");
    cloud.onWrite(happened);
    await controller.exited;
    // Ctrl-C reaches the controller too; give our own handler the time to see it.
    await sleep(500);
    throw new Error(`The controller ended:\n${controller.log().slice(-2000)}`);
  }

  step("The Service is deleted.");
  await showWrites(cloud, () => services.remove("web"));
  happened("default/web is gone");
  await Promise.all([controller, ...agents].map((child) => child.stop()));
  await Promise.all([cluster.stop(), cloud.stop()]);
  console.log("\nEverything is stopped. To try your own Services, run this again with KEEP=1.");
}

// Whichever way this process ends, the harness ends its children and removes its files.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(options.keep ? 0 : 130));
await main().catch((error) => {
  console.error(`\nThe demo failed. ${error.message}`);
  process.exit(1);
});
