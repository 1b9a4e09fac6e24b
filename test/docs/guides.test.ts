// Every command that the manual shows, typed as it stands, against a real API server and simulated clouds.
import { symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { once } from "node:events";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startImds } from "../support/azure/imds.ts";
import { azScript } from "../support/azure/cli.ts";
import { startWorld } from "../support/azure/world.ts";
import { reserveBuildFolder } from "../support/harness/commands.ts";
import {
  freePort,
  GO_CONTROLLER_RULES,
  outputOf,
  ROOT,
  startCluster,
  startCommand,
  startProcess,
} from "../support/harness/index.ts";
import { isInitialised, registerNode } from "../support/harness/nodes.ts";
import { watchServices } from "../support/harness/services.ts";
import { FAST, newSimulator } from "../support/outscale/client.ts";
import { completeRollout, containerOf, WORKLOADS, writeGoChart } from "./go-provider.ts";
import { nodesOf, PAGES } from "./pages.ts";
import { MAKE, NOT_RUN, SHOWN } from "./shown.ts";
import { openTerminal } from "./terminal.ts";
import { useExample } from "./terraform.ts";

let cluster, demo;
beforeAll(async () => {
  // The demo mostly waits, so it runs beside the other pages.
  const env = { TEST_BUILD_DIR: reserveBuildFolder(), KUBEBUILDER_ASSETS: process.env.KUBEBUILDER_ASSETS };
  demo = startProcess(process.execPath, [join(ROOT, "test/demo/demo.ts"), "--keep"], { env });
  cluster = await startCluster({ flags: ["--runtime-config=apps/v1=true"] });
});
afterAll(() => Promise.all([cluster?.stop(), demo?.stop("SIGINT")]));

const guided = new Set();

/** The test fails unless `follow` types all of the page's commands. */
function guide(page: string, follow) {
  guided.add(page);
  test(page, async () => {
    const terminal = openTerminal(page);
    terminal.env.KUBECONFIG = cluster.kubeconfig;
    await follow(terminal);
    expect(terminal.pending(), "run these here, or add them to NOT_RUN").toEqual([]);
  });
}

/** A simulated Azure with one Node, and its azure.json in the terminal's folder. */
async function onAzure(terminal, options = {}) {
  const world = await startWorld({ cluster, config: { routeUpdateWaitingInSeconds: 1 }, ...options });
  onTestFinished(() => world.stop());
  const [machine] = world.azure.addScaleSet("pool", 1);
  await world.addNodes([machine], { podCIDRs: ["10.244.0.0/24"] });
  symlinkSync(world.configFile(), join(terminal.cwd, "azure.json"));
  Object.assign(terminal.env, world.azure.env);
  return { ...world, machine };
}

/** Makes the terminal a shell on the VM "worker". */
async function onNode(terminal, { azure }) {
  const imds = await startImds({ machine: azure.addVm("worker") });
  onTestFinished(() => imds.stop());
  terminal.install("hostname", "#!/bin/sh\necho worker");
  Object.assign(terminal.env, { IMDS_ENDPOINT: imds.url, NODE_NAME: "worker" });
}

/** Lifts the limit on calls to OUTSCALE. */
const QUICKLY = { flags: FAST.join(" ") };

/** A simulated OUTSCALE with one Node, and a controller that holds the Lease. */
async function onOutscale(terminal) {
  const cloud = await newSimulator();
  const vm = cloud.account.addVm();
  await cluster.post("/api/v1/nodes", {
    metadata: { name: "worker" },
    spec: { providerID: `aws:///eu-west-2a/${vm.VmId}` },
    status: { conditions: [{ type: "Ready", status: "True" }] },
  });
  const args = [`--kubeconfig=${cluster.kubeconfig}`, "--secure-port=0", ...FAST];
  const controller = startCommand("osc-cloud-controller-manager", args, { env: cloud.env });
  const services = await watchServices(cluster, controller.log);
  async function stop() {
    services.stop();
    await controller.stop();
    await cluster.reset();
  }
  onTestFinished(stop);
  Object.assign(terminal.env, cloud.env);
  return { cloud, vm, services, stop };
}

const imageOf = async (workload) => (await containerOf(cluster, WORKLOADS[workload]))?.image;
const images = () => Promise.all(["agent", "controller"].map(imageOf));
const ours = (cloud) =>
  ["node", "controller"].map((part) =>
    expect.stringContaining(`registry.example/cloud/${cloud}-cloud-${part}-manager:`),
  );

const service = (name, annotations = "{}", ports = "[{ port: 80 }]") => `apiVersion: v1
kind: Service
metadata:
  name: ${name}
  annotations: ${annotations}
spec: { type: LoadBalancer, ports: ${ports} }
`;
const annotation = (name, value) => `{ service.beta.kubernetes.io/azure-load-balancer-${name}: "${value}" }`;

guide("README.md", async (terminal) => {
  const world = await onAzure(terminal);
  world.startController();
  await terminal.next("helm install");
  expect(await images()).toEqual(ours("azure"));
  await world.services.serve("web");
  expect(await terminal.next("explain")).toContain(world.services.addresses("web")[0]);
  await onNode(terminal, world);
  symlinkSync("dist/azure-cloud-node-manager", join(terminal.cwd, "azure-cloud-node-manager"));
  expect(await terminal.next("dump")).toContain("virtualMachines/worker");
  await terminal.type("helm uninstall cloud-provider");
});

guide("docs/install.md", async (terminal) => {
  const world = await onAzure(terminal);
  await terminal.next("helm install");
  expect(await images()).toEqual(ours("azure"));
  expect((await containerOf(cluster, WORKLOADS.controller)).args).toContain("--cluster-name=prod");
  await cluster.post("/api/v1/namespaces/kube-system/configmaps", {
    metadata: { name: "cloud-provider-azure-scripts" },
  });
  await terminal.next("resource-policy=keep");

  await terminal.type("helm upgrade cloud-provider deploy/chart --set annotationPolicy.enabled=true");
  terminal.write("web.yaml", service("web", annotation("interal", "true")));
  await expect.poll(() => terminal.type("kubectl apply -f web.yaml --dry-run=server")).toContain("Warning");
  await terminal.next("kubectl apply");
  await terminal.type("helm uninstall cloud-provider");
  await cluster.reset();

  await onNode(terminal, world);
  await registerNode(cluster, "worker");
  symlinkSync(cluster.kubeconfig, join(terminal.cwd, "kubeconfig"));
  const worker = () => cluster.get("/api/v1/nodes/worker");
  const agent = terminal.start("azure-cloud-node-manager");
  await agent.waitFor("an initialised Node", async () => isInitialised(await worker()));
  const controller = terminal.start("azure-cloud-controller-manager", { flags: "--secure-port=0" });
  await controller.waitFor("a route", () => world.azure.live("routeTables/routes").properties.routes?.length);
  expect((await worker()).spec.podCIDR).toBe("10.240.0.0/24");
});

guide("docs/distributions.md", async (terminal) => {
  const world = await onAzure(terminal);
  const { value } = (await nodesOf("docs/distributions.md")).find(({ lang }) => lang === "yaml");
  terminal.write("values.yaml", value);
  await terminal.next("helm install");
  expect(await images()).toEqual(ours("azure"));
  await terminal.next("create secret");
  const { data } = await cluster.get("/api/v1/namespaces/kube-system/secrets/azure-cloud-config");
  expect(JSON.parse(atob(data["cloud-config"])).resourceGroup).toBe(world.azure.config.resourceGroup);
  await terminal.type("helm uninstall cloud-provider");
});

guide("docs/outscale.md", async (terminal) => {
  const { cloud, services } = await onOutscale(terminal);
  await terminal.next("create secret");
  const { data } = await cluster.get("/api/v1/namespaces/kube-system/secrets/osc-secret");
  expect(atob(data.secret_key)).toBe(cloud.env.OSC_SECRET_KEY);
  await terminal.next("helm install");
  expect(await images()).toEqual(ours("osc"));
  await terminal.next("kubectl apply");
  await services.ready("public");
  await terminal.next("doctor", QUICKLY);
  await terminal.type("helm uninstall cloud-provider");
});

/** Ours stands in for Go's controller too, with the Deployment's flags and the Go chart's rights. */
async function migrateAzureImages(terminal) {
  const { kubeconfig } = await cluster.user("go-chart", GO_CONTROLLER_RULES);
  const world = await onAzure(terminal, { kubeconfig });
  async function runDeployment() {
    await world.controller()?.stop("SIGTERM");
    world.startController({ flags: (await containerOf(cluster, WORKLOADS.controller)).args });
    await completeRollout(cluster, WORKLOADS.controller);
  }
  await terminal.type("kubectl apply -f go/templates");
  const goImages = await images();
  await runDeployment();
  await world.services.serve("web");
  await world.waitFor("a route", () => world.azure.live("routeTables/routes").properties.routes?.length);
  await world.settle();
  const addresses = world.services.addresses("web");

  await world.expectNoWrite(async () => {
    await terminal.next("> go-agent");
    await terminal.next("> go-controller");
    expect(await terminal.next("plan")).toMatch(/--cluster-name=prod[^]*Plan: no changes\./);
    await terminal.next("set image daemonset");
    await completeRollout(cluster, WORKLOADS.agent);
    await terminal.next("rollout status daemonset");
    await terminal.next("set image deployment");
    await runDeployment();
    await terminal.next("rollout status deployment");
  });
  expect(await images()).toEqual(ours("azure"));
  await terminal.next("doctor");
  expect(await terminal.next("verify")).toContain("Passed 4 steps.");

  await terminal.next("--fail-on=held");
  await terminal.next("set image deployment");
  await terminal.next("set image daemonset");
  expect(await images()).toEqual(goImages);
  expect(world.services.addresses("web")).toEqual(addresses);
  await terminal.type("kubectl delete -f go/templates");
  await world.stopControllers();
  await cluster.reset();
}

async function migrateAzureChart(terminal) {
  await terminal.type("helm install go go");
  const goImages = await images();
  terminal.write("values.yaml", { infra: { clusterName: "prod" } });
  await terminal.next("helm upgrade", { fill: { RELEASE: "go" } });
  expect(await images()).toEqual(ours("azure"));
  await terminal.next("helm rollback", { fill: { RELEASE: "go" } });
  expect(await images()).toEqual(goImages);
  await terminal.next("helm install shadow");
  expect((await containerOf(cluster, `${WORKLOADS.controller}-shadow`)).args).toContain("--dry-run=true");
  expect(await images()).toEqual(goImages);
  await terminal.type("helm uninstall go shadow && rm -r go");
}

async function migrateOutscale(terminal) {
  const { services } = await onOutscale(terminal);
  const fill = { GO_RELEASE: "go" };
  await terminal.type("helm install go go");
  const [, goImage] = await images();
  terminal.write("values.yaml", { oscSecretName: "keys" });
  await services.serve("web");
  await terminal.next("ours=(");
  await terminal.next("helm install");
  expect(await images()).toEqual([ours("osc")[0], goImage]);
  await completeRollout(cluster, WORKLOADS.agent);
  await terminal.next("rollout status");
  expect(await terminal.next("plan", QUICKLY)).toContain("Plan: no changes.");
  await terminal.next("helm uninstall", { fill });
  await terminal.next("helm upgrade");
  expect(await images()).toEqual(ours("osc"));
  await terminal.next("helm uninstall");
  await terminal.next("helm rollback", { fill });
  expect(await images()).toEqual([undefined, goImage]);
  await terminal.type("helm uninstall go");
}

guide("docs/migration.md", async (terminal) => {
  const routes = ["--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16"];
  writeGoChart(terminal, {
    withAgent: true,
    controllerArgs: ["--cluster-name=prod", "--leader-elect=true", ...routes],
  });
  await migrateAzureImages(terminal);
  await migrateAzureChart(terminal);
  writeGoChart(terminal, { withAgent: false, controllerArgs: ["--cloud-provider=osc"] });
  await migrateOutscale(terminal);
});

guide("docs/commands.md", async (terminal) => {
  const world = await onAzure(terminal);
  const { azure, services } = world;
  await cluster.post("/api/v1/namespaces", { metadata: { name: "shop" } });
  world.startController();
  await services.serve("web");
  await services.serve("shop/web");

  await terminal.next("kubectl-azure");
  await terminal.next("kubectl_complete-azure");
  expect(await terminal.next("kubectl azure explain")).toContain("Service shop/web");
  expect(await terminal.type("kubectl __complete azure doc")).toMatch(/^doctor/m);
  await terminal.next("source <(");

  terminal.write("chart/Chart.yaml", { apiVersion: "v2", name: "shop", version: "1.0.0" });
  terminal.write("chart/templates/web.yaml", service("web", annotation("tcp-idle-timeout", "500")));
  await terminal.next("check -f -", { code: 3 });

  const block = "networkSecurityGroups/nsg/securityRules/corporate-block";
  const any = {
    protocol: "*",
    sourcePortRange: "*",
    destinationAddressPrefix: "*",
    destinationPortRange: "*",
  };
  await world.settle();
  await world.stopControllers();
  azure.put(block, {
    properties: {
      ...any,
      priority: 200,
      access: "Deny",
      direction: "Inbound",
      sourceAddressPrefix: "Internet",
    },
  });
  await terminal.next("explain", { code: 3 });
  azure.remove(block);

  await services.change("web", { annotations: { "azure-load-balancer-tcp-idle-timeout": "10" } });
  await terminal.next("plan", { code: 3 });
  terminal.write("prod/kustomization.yaml", "resources: [web.yaml]");
  terminal.write("prod/web.yaml", service("web", annotation("internal", "true")));
  expect(await terminal.next("--fail-on", { code: 3 })).toContain("address-loss");
});

guide("docs/load-balancers.md", async (terminal) => {
  const world = await onAzure(terminal);
  world.startController();
  await world.services.create("web");
  await terminal.next("kubectl wait");
  await expect.poll(() => world.services.addresses("web")).toHaveLength(1);
});

guide("docs/agent.md", async (terminal) => {
  await onNode(terminal, await onAzure(terminal));
  await terminal.next("dump");
  const kubeProxy = createServer((_, response) => response.end("healthy"));
  await once(kubeProxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void kubeProxy.close());
  const port = await freePort();
  const fill = { "=10356": `=${port}`, "=10256": `=${kubeProxy.address().port}` };
  const proxy = terminal.start("health-probe-proxy", { fill, flags: "--bind-address=127.0.0.1" });
  const probe = async () => (await fetch(`http://127.0.0.1:${port}`)).text();
  expect(await proxy.waitFor("an answer", probe)).toBe("healthy");
});

/** A cluster named prod, with a Service and a route, whose controller and API server have gone. */
async function abandonedOnAzure(terminal) {
  const world = await onAzure(terminal);
  const { azure } = world;
  world.startController({
    flags: ["--cluster-name=prod", "--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16"],
  });
  await world.services.serve("web");
  const routes = () => azure.live("routeTables/routes").properties.routes ?? [];
  await world.waitFor("a route", () => routes().length > 0);
  await world.settle();
  await world.stopControllers();
  await cluster.reset();
  delete terminal.env.KUBECONFIG;
  return {
    azure,
    removeMachines() {
      azure.removeMachine(world.machine);
      azure.remove("virtualMachineScaleSets/pool");
    },
    leftovers: () =>
      [...azure.list().filter(({ id }) => /\/(loadBalancers|publicIPAddresses)\//i.test(id)), ...routes()]
        .length,
  };
}

guide("docs/teardown.md", async (terminal) => {
  const { removeMachines, leftovers } = await abandonedOnAzure(terminal);
  removeMachines();
  await terminal.next("cleanup");
  expect(leftovers()).toBe(3);
  await terminal.next("--yes");
  expect(leftovers()).toBe(0);

  const { cloud, vm, services, stop } = await onOutscale(terminal);
  await services.serve("web");
  await stop();
  vm.State = "terminated";
  const fill = { CLUSTER_ID: cloud.env.OSC_CLUSTER_ID };
  delete terminal.env.OSC_CLUSTER_ID;
  await terminal.next("osc-cloud-controller-manager cleanup", { fill, ...QUICKLY });
  expect(cloud.account.balancers).toEqual([]);
});

guide("docs/first-run.md", async (terminal) => {
  await demo.waitForLog("Writes to the cloud:", { timeoutMs: 100_000 });
  const exports = demo.log().match(/export .*/g);
  expect(exports).toHaveLength(2);
  for (const line of exports) await terminal.type(line);
  await terminal.next("create service");
  await terminal.next("kubectl wait");
  expect(await terminal.next("explain")).toContain("Tcp 443");
  expect(await terminal.next("plan -f", { code: 3 })).toContain("create load balancer kubernetes-internal");
});

test("the Terraform example cleans up after the machines and before the network, and not while they run", async () => {
  const terminal = openTerminal("docs/teardown.md");
  const { azure, removeMachines, leftovers } = await abandonedOnAzure(terminal);
  terminal.install("az", azScript(azure));
  const leftAt = {};
  const tofu = await useExample(terminal, "docs/teardown.md", {
    configFile: terminal.write("the cluster's/azure.json", azure.config),
    onDestroy(type) {
      leftAt[type] = leftovers();
      if (type.endsWith("scale_set")) removeMachines();
    },
  });
  await tofu("apply -auto-approve");
  expect(await tofu("apply -auto-approve -replace=terraform_data.cloud_cleanup", 1)).toMatch(/machine/);
  expect(leftovers()).toBe(3);
  await tofu("destroy -auto-approve");
  expect(leftAt).toEqual({
    azurerm_linux_virtual_machine_scale_set: 3,
    azurerm_network_security_group: 0,
    azurerm_route_table: 0,
    azurerm_subnet: 0,
    local_sensitive_file: 0,
  });
});

test("every command is run above, or has a reason not to be", () => {
  const unclassified = SHOWN.filter(({ page, excuse }) => !excuse && !guided.has(page));
  expect(unclassified.map(({ page, text }) => `${page}: ${text}`)).toEqual([]);
});

test.each(NOT_RUN)("not run, as it $why: $what", (excuse) => {
  expect(SHOWN.filter((command) => command.excuse === excuse)).not.toEqual([]);
});

test("every make target that the manual names exists", async () => {
  const targets = (await outputOf("make", ["help"], { cwd: ROOT })).match(/(?<=^ {2}make )[a-z\d-]+/gm);
  const inline = (await Promise.all(PAGES.map(nodesOf))).flat().filter(({ type }) => type === "inlineCode");
  const named = [...SHOWN.map(({ text }) => text), ...inline.map(({ value }) => value)]
    .filter((text) => MAKE.test(text))
    .flatMap((text) => /make((?: [a-z][a-z\d-]*)*)/.exec(text)[1].split(" ").slice(1));
  expect(named).toContain("demo");
  expect(named.filter((target) => !targets.includes(target))).toEqual([]);
});
