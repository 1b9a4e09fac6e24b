// explain, plan, --dry-run and doctor.
import { spawnSync } from "node:child_process";
import { chmodSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { describe, expect, test } from "vitest";
import { PERMISSIONS } from "../../../controller/azure/commands/doctor/permissions.ts";
import { azScript } from "../../support/azure/cli.ts";
import { CLIENT_SECRET, faults } from "../../support/azure/simulator/index.ts";
import { CONTROLLER, nodeOf } from "../../support/azure/world.ts";
import {
  CLOSED_URL,
  commandPath,
  GO_CONTROLLER_RULES,
  startProcess,
  tempFile,
} from "../../support/harness/index.ts";
import { conditionOf } from "../../support/harness/services.ts";
import { ROUTES, useShell } from "./shell.ts";

let world, azure, cluster, services;
const { run, json } = useShell((started) => ({ azure, cluster, services } = world = started));

const EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers";
const POOL = "loadBalancers/kubernetes/backendAddressPools/kubernetes";

const flat = (link) => [link, ...(link.children ?? []).flatMap(flat)];
const broken = ({ tree }) => flat(tree).filter(({ state }) => state === "broken");
const faultsIn = ({ findings }) => findings.filter(({ severity }) => severity !== "ok");
const addRule = (name, priority, access, fields = {}) =>
  azure.put(`networkSecurityGroups/nsg/securityRules/${name}`, {
    properties: {
      ...{ priority, access, direction: "Inbound", protocol: "*", sourcePortRange: "*" },
      ...{ sourceAddressPrefix: "*", destinationAddressPrefix: "*", destinationPortRange: "*", ...fields },
    },
  });

/** Serves the Services and stops the controller, so that what a test then breaks stays broken. */
async function served(wanted, options = {}) {
  world.startController(options);
  await Promise.all(Object.entries(wanted).map(([name, fields]) => services.serve(name, fields)));
  await world.settle();
  await world.stopControllers();
  azure.clearCalls();
}

test("a one-node cluster is told why its pool is empty, follows the remedy, and leaves nothing behind", async () => {
  // The identity has the documented actions and no others.
  azure.settings.actions = [
    ...PERMISSIONS.flatMap(({ actions }) => actions),
    "Microsoft.Authorization/*/read",
  ];
  const machine = azure.addVm("master-0");
  await world.addNodes([machine], { labels: { "node-role.kubernetes.io/control-plane": "", [EXCLUDE]: "" } });
  const installed = azure.list().map(({ id }) => id);
  const flags = ["--leader-elect=true"];
  world.startController({ flags });
  await services.create("web");
  const { message } = await services.warning("web", /No node is in the backend pool/);
  expect(message).toContain("Node master-0 is a control-plane node");
  await expect
    .poll(() => conditionOf(services.get("web"), "LoadBalancerBackends"))
    .toMatchObject({ status: "False", message });

  await expect.poll(() => services.addresses("web")).toHaveLength(1);

  const explained = await run(["explain", "service", "default/web"]);
  expect(explained.code).toBe(3);
  expect(explained.stdout).toMatch(/Backend pool kubernetes <- BROKEN/);
  expect(explained.stdout).toContain(message);
  expect(faultsIn(await json(["doctor"]))).toMatchObject([
    { check: "empty-pool", message: expect.stringContaining(message) },
  ]);

  const [, key, value] = /set (\w+): (\w+) in the cloud config/.exec(message);
  await cluster.kubectl(/\(kubectl ([^)]+)\)/.exec(message)[1].split(" "));
  const config = { [key]: JSON.parse(value) };
  await world.controller().stop("SIGTERM");
  world.startController({ flags, config });
  await expect.poll(() => azure.poolAddresses(POOL)).toEqual([machine.ip]);
  await expect.poll(() => conditionOf(services.get("web"), "LoadBalancerBackends")?.status).not.toBe("False");
  await services.ready("web");
  expect((await run(["explain", "service", "web"], { config })).code).toBe(0);
  expect((await run(["doctor"], { config })).stdout).toContain("No problems found.");

  const cleanup = ["cleanup", "--cluster-name", "kubernetes", "--yes"];
  const refused = await run(cleanup, { config });
  expect([refused.code, refused.stderr]).toEqual([1, expect.stringContaining("has a live leader")]);
  expect(azure.get("loadBalancers/kubernetes")).toBeDefined();

  // What terraform destroy does first: the machine goes, and the cluster with it.
  await world.stopControllers();
  azure.removeMachine(machine);
  expect(
    (await run(cleanup, { config, kubeconfig: cluster.writeKubeconfig({ token: "t" }, CLOSED_URL) })).code,
  ).toBe(0);
  expect(azure.list().map(({ id }) => id)).toEqual(installed.filter((id) => !id.includes("master-0")));
  expect(azure.get("networkSecurityGroups/nsg").properties.securityRules).toEqual([]);
  await cluster.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager");
});

describe("explain", () => {
  test("follows a sound Service to each node, with the Go controller's RBAC, and marks what is then broken", async () => {
    const [a, b] = await world.addScaleSet("pool", 2);
    await served({ web: { ports: [80, { port: 53, protocol: "UDP" }] } });
    const { kubeconfig } = await cluster.user("go-controller", GO_CONTROLLER_RULES);
    const sound = await run(["explain", "service", "default/web"], { kubeconfig });
    expect(sound.code).toBe(0);
    const steps = [
      services.addresses("web")[0],
      "Frontend",
      "Rule",
      "Probe",
      "Security rule",
      "Backend pool",
      a.name,
      b.name,
      "Ready endpoints: none",
    ];
    expect(sound.stdout).toMatch(new RegExp(steps.join(".*"), "s"));
    expect(sound.log).not.toContain("\u001b");

    azure.edit("loadBalancers/kubernetes", ({ properties }) => (properties.probes[0].properties.port = 9));
    await world.addNodes([azure.addVm("late")]);
    const result = await json(["explain", "svc", "web"]);
    expect(result.code).toBe(3);
    expect(broken(result)).toMatchObject([
      { label: expect.stringMatching(/^Probe/), actual: expect.stringContaining("Tcp 9 ") },
      { label: "Node late", wanted: "in the pool" },
    ]);
    expect(azure.writes()).toEqual([]);
  });

  test("names a foreign security rule that shadows ours, blocks probes or lets others in", async () => {
    await world.addScaleSet("pool", 1);
    const annotations = { "azure-deny-all-except-load-balancer-source-ranges": "true" };
    await served({
      web: {},
      closed: { ports: [443], loadBalancerSourceRanges: ["198.51.100.0/24"], annotations },
    });
    addRule("corporate-block", 200, "Deny", {
      sourceAddressPrefix: "Internet",
      destinationPortRange: "1-100",
    });
    addRule("wide-open", 300, "Allow", { destinationPortRange: "443" });
    addRule("deny-the-rest", 4096, "Deny");
    const actuals = async (name) =>
      broken(await json(["explain", "service", name])).map(({ actual }) => actual);
    expect(await actuals("web")).toEqual([
      expect.stringContaining("denied by deny-the-rest"),
      expect.stringContaining("is shadowed by corporate-block (priority 200"),
    ]);
    expect((await actuals("closed"))[1]).toMatch(/wide-open .* shadows k8s-azure-lb_deny-all/);
  });

  test("shows a node's machine, route and pool, and why it is left out", async () => {
    const [a, b] = azure.addScaleSet("pool", 2);
    await world.addNodes([a], { podCIDRs: ["10.244.0.0/24"] });
    await world.addNodes([b], { labels: { [EXCLUDE]: "" }, podCIDRs: ["10.244.1.0/24"] });
    await served({ web: {} }, { flags: ROUTES });
    const first = await run(["explain", "node", a.name, ...ROUTES]);
    expect([first.code, first.stdout]).toEqual([
      0,
      expect.stringContaining(`Route for 10.244.0.0/24: via ${a.ip}`),
    ]);
    azure.remove(`routeTables/routes/routes/${b.name}____102441024`);
    const second = await json(["explain", "node", b.name, ...ROUTES]);
    expect(broken(second)).toMatchObject([{ label: "Route for 10.244.1.0/24", wanted: `via ${b.ip}` }]);
    expect(flat(second.tree).at(-1)).toMatchObject({
      remedy: expect.stringContaining(`kubectl label node ${b.name} `),
    });
  });

  test("passes on what Azure refused, which no plan can foresee", async () => {
    await world.addScaleSet("pool", 1);
    azure.inject(
      { method: "PUT", type: "publicIPAddresses" },
      faults.refused(400, "PublicIPCountLimitReached"),
    );
    world.startController();
    await services.create("web");
    await services.reaches("web", "CloudError");
    await world.stopControllers();
    for (const { stdout } of await Promise.all([run(["explain", "service", "web"]), run(["doctor"])])) {
      expect(stdout).toContain("PublicIPCountLimitReached");
    }
  });

  test("says what is wrong with a held Service, and keeps its text from the terminal", async () => {
    await services.create("typo", { annotations: { "azure-load-balancer-internal": "yes\u001b[2J\u009b" } });
    await services.create("plain", { type: "ClusterIP" });
    const [text, asJson, plain, missing] = await Promise.all([
      run(["explain", "service", "typo"]),
      run(["explain", "service", "typo", "-ojson"]),
      run(["explain", "service", "plain"]),
      run(["explain", "service", "tpyo"]),
    ]);
    expect([text.code, text.stdout]).toEqual([
      3,
      expect.stringMatching(/Held: .*azure-load-balancer-internal/),
    ]);
    expect(JSON.parse(asJson.stdout).broken).toBe(true);
    expect(text.stdout + asJson.stdout).not.toMatch(/[^\P{Cc}\n]/u);
    expect(plain.stdout).toContain("is of type ClusterIP");
    expect([missing.code, missing.stderr]).toEqual([
      1,
      expect.stringContaining("Did you mean default/typo?"),
    ]);
  });
});

describe("plan", () => {
  test("names exactly the resources that the controller then writes, and afterwards has no changes", async () => {
    await world.addScaleSet("pool", 1, { node: { podCIDRs: ["10.244.0.0/24"] } });
    await services.create("web");
    await services.create("inside", { annotations: { "azure-load-balancer-internal": "true" } });
    const [before, text] = await Promise.all([json(["plan", ...ROUTES]), run(["plan", ...ROUTES])]);
    expect([before.code, azure.writes()]).toEqual([3, []]);
    expect(text.stdout).toMatch(
      /\+ create load balancer kubernetes\n.*Tcp 80 to port 80.*Plan: 3 to create, 4 to update\./s,
    );

    world.startController({ flags: ROUTES });
    await services.ready("web");
    await services.ready("inside");
    await world.settle();
    const idsOf = (items) => new Set(items.map(({ id }) => id.toLowerCase()));
    expect(idsOf(before.changes)).toEqual(idsOf(azure.writes()));
    expect(await run(["plan", ...ROUTES])).toMatchObject({ code: 0, stdout: "Plan: no changes.\n" });

    await world.stopControllers();
    await services.change("web", { annotations: { "azure-load-balancer-tcp-idle-timeout": "10" } });
    expect((await run(["plan"])).stdout).toMatch(/~ rule \S+-TCP-80: idleTimeoutInMinutes 4 -> 10\n/);
  });

  test("never says 'no changes' about a cloud that it cannot read", async () => {
    azure.deny("", ["Microsoft.Network/loadBalancers/read"]);
    expect(await run(["plan"])).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("loadBalancers/read"),
    });
  });

  test("from a laptop, takes the flags and the Secret of the controller's Deployment", async () => {
    const labels = { component: "cloud-controller-manager" };
    const args = [
      "--cluster-name=prod",
      "--cloud-config=",
      "--cloud-config-secret-name=azure",
      "--profiling=false",
      ...ROUTES,
    ];
    const containers = [{ name: "main", image: "go", command: ["cloud-controller-manager"], args }];
    const deployments = "/apis/apps/v1/namespaces/kube-system/deployments";
    const spec = {
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers } },
    };
    await cluster.post(deployments, { metadata: { name: "ccm" }, spec });
    const stringData = { "cloud-config": JSON.stringify(azure.config) };
    await cluster.post("/api/v1/namespaces/kube-system/secrets", { metadata: { name: "azure" }, stringData });
    await world.addScaleSet("pool", 1, { node: { podCIDRs: ["10.244.0.0/24"] } });
    await services.create("web");
    const { stdout, stderr } = await run(["plan"], { config: null });
    const orphans = await run(["cleanup", "--orphans", "--cluster-name=staging"]);
    const unnamed = await run(["cleanup", "--cluster-name=prod"], { config: null });
    await cluster.delete(`${deployments}/ccm`);
    expect(stderr).toContain("Using the flags of Deployment kube-system/ccm: --cluster-name=prod");
    expect(stdout).toContain("+ create load balancer prod");
    expect(stdout).toContain("+ route pool000000____102440024");
    expect([orphans.code, orphans.stderr]).toEqual([1, expect.stringContaining('leads to cluster "prod"')]);
    expect([unnamed.code, unnamed.stderr]).toEqual([1, expect.stringContaining("Pass --cloud-config")]);
  });

  test("from a laptop, signs in through the Azure CLI in place of the cluster's managed identity", async () => {
    const az = tempFile("az", azScript(azure));
    chmodSync(az, 0o755);
    const config = { useManagedIdentityExtension: true, aadClientSecret: "" };
    const options = { config, env: { PATH: [dirname(az), dirname(process.execPath)].join(":") } };
    const args = ["plan", "--use-azure-cli"];
    expect(await run(args, options)).toMatchObject({ code: 0, stdout: "Plan: no changes.\n" });
    writeFileSync(az, "#!/bin/sh\necho \"Please run 'az login' to setup account.\" >&2; exit 1");
    expect(await run(args, options)).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/Azure CLI: .*az login/),
    });
  });

  const POD = ["--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"];
  test.runIf(spawnSync("unshare", [...POD, "true"]).status === 0)(
    "in the controller's pod, needs no flags",
    async () => {
      await services.create("web");
      const flags = [
        `--cloud-config=${world.configFile()}`,
        `--kubeconfig=${cluster.kubeconfig}`,
        "--cluster-name=prod",
      ];
      // The controller becomes process 1, and the command starts once it has.
      const script = `(until grep -qv until /proc/1/cmdline; do sleep 0.1; done; "$0" plan) & exec "$0" "$@"`;
      const controller = [commandPath(CONTROLLER), ...flags, ...ROUTES, "--dry-run", "--secure-port=0"];
      const pod = startProcess("unshare", [...POD, "sh", "-c", script, ...controller], { env: azure.env });
      await pod.waitForLog(/^Plan: /m).finally(() => pod.stop());
      expect(pod.stdout()).toContain("+ create load balancer prod");
    },
  );

  test("--dry-run keeps logging the plan, and writes nothing anywhere", async () => {
    await world.addScaleSet("pool", 1, { node: { podCIDRs: ["10.244.0.0/24"] } });
    const controller = world.startController({ flags: ["--dry-run", "--leader-elect=true", ...ROUTES] });
    await controller.waitForLog("Dry run: would update route table routes");
    const created = await services.create("web");
    await controller.waitForLog("Dry run: would create load balancer kubernetes");
    expect(controller.log().match(/would update route table/g)).toHaveLength(1);
    expect(azure.writes()).toEqual([]);
    expect(await cluster.get(services.path("web"))).toEqual(created);
    expect(
      await cluster.find(
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager",
      ),
    ).toBeUndefined();
  });
});

describe("doctor", () => {
  const doctor = ["doctor", "--leader-elect=false"];

  test("finds each fault of the network, the role and the Nodes in one run, each with a remedy", async () => {
    const [tainted, waiting] = azure.addScaleSet("pool", 2);
    const uninitialised = { key: "node.cloudprovider.kubernetes.io/uninitialized", effect: "NoSchedule" };
    await world.addNodes([tainted], { taints: [uninitialised], podCIDRs: ["10.244.0.0/24"] });
    const node = nodeOf(waiting);
    node.status.conditions.push({ type: "NetworkUnavailable", status: "True", reason: "NodeInitialization" });
    await cluster.post("/api/v1/nodes", node);
    azure.edit("virtualNetworks/vnet/subnets/nodes", ({ properties }) => {
      delete properties.routeTable;
      delete properties.networkSecurityGroup;
    });
    azure.deny("", ["Microsoft.Network/routeTables/write"]);
    const tags = { "k8s-azure-service": "default/gone", "k8s-azure-cluster-name": "kubernetes" };
    azure.addPublicIp(`kubernetes-a${"0".repeat(31)}`, { tags });

    const result = await json([...doctor, ...ROUTES], { config: { subnetName: "nodez", vnetNmae: "x" } });
    expect(result.code).toBe(3);
    expect(faultsIn(result).map(({ check, message, remedy }) => `${check}: ${message} / ${remedy}`)).toEqual(
      [
        /^config: .*vnetNmae.*vnetName/,
        /^node-initialisation: Node pool000000 still has the taint.*dump/,
        /^node-pod-range: Node pool000001 .*nobody will create.*--allocate-node-cidrs/,
        /^permissions: .*lacks Microsoft.Network\/routeTables\/write\./,
        /^subnet: .*nodez does not exist.*Did you mean nodes\?/,
        /^security-group-attached: .*not attached to subnet nodes.*az network vnet subnet update/,
        /^route-table-attached: .*--route-table/,
        /^routes: .*1 to update/,
        /^unproven: .*publicIPAddresses\/kubernetes-a0.*namesake/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
    expect(azure.writes()).toEqual([]);
    const noRoutes = await run([...doctor, "--configure-cloud-routes=false"]);
    expect(noRoutes.stdout).toMatch(/error +node-network: .*nobody will create.*\n.*--wait-routes=false/);
  });

  test("reports a bad config, a refused sign-in and a missing cluster, and shows no secret", async () => {
    const [incomplete, signedOut, alone] = await Promise.all([
      json(doctor, { config: { location: "", securityGroupName: "" } }),
      run(doctor, { config: { aadClientSecret: `${CLIENT_SECRET}-old` } }),
      json(doctor, { kubeconfig: null }),
    ]);
    expect(faultsIn(incomplete).map(({ message }) => message.split(" ")[0])).toEqual([
      "location",
      "securityGroupName",
    ]);
    expect([signedOut.code, signedOut.stdout]).toEqual([
      3,
      expect.stringMatching(/error +sign-in: .*AADSTS/),
    ]);
    expect(signedOut.log).not.toContain(CLIENT_SECRET);
    expect(faultsIn(alone).map(({ check }) => check)).toEqual(["cluster"]);
    expect(alone.findings.map(({ check }) => check)).toContain("security-group-attached");
  });
});

test("a bad command line exits with 2 and says what to type", async () => {
  const lines = [["explian"], ["explain", "pod", "x"], ["plan", "--output=yaml"], ["cleanup"]];
  expect(await Promise.all(lines.map((args) => run(args)))).toMatchObject(
    ["Did you mean explain?", "explain service NAMESPACE/NAME", "text or json", "needs --cluster-name"].map(
      (text) => ({
        code: 2,
        stderr: expect.stringContaining(text),
      }),
    ),
  );
});

test("doctor asks for the join action of each resource that a node's interface refers to, and of no other", async () => {
  azure.addGroup("guards");
  const guard = azure.put(azure.id("networkSecurityGroups/guard", { group: "guards" }), { properties: {} });
  await world.addNodes([azure.addVm("vm")]);
  azure.deny("", [
    "Microsoft.Network/networkSecurityGroups/join/action",
    "Microsoft.Network/natGateways/join/action",
  ]);
  const permissions = async () =>
    (await json(["doctor"])).findings.filter(({ check }) => check === "permissions");
  expect(await permissions()).toMatchObject([{ severity: "ok" }]);
  azure.edit(
    "networkInterfaces/vm-nic",
    ({ properties }) => (properties.networkSecurityGroup = { id: guard.id }),
  );
  expect(await permissions()).toMatchObject([
    {
      severity: "error",
      message: expect.stringMatching(/group guards .* lacks \S+networkSecurityGroups\/join\/action\. /),
    },
  ]);
});

test("explain takes kubectl's forms, and with no name traces every Service from one reading", async () => {
  await world.addScaleSet("pool", 1);
  world.startController();
  await Promise.all(["api", "web"].map((name) => services.serve(name)));
  await world.settle();
  await world.stopControllers();
  await services.create("new");
  azure.clearCalls();
  expect(await json(["explain", "svc/web", "-n", "default"])).toMatchObject({
    code: 0,
    tree: { label: "Service default/web" },
  });
  const readsForOne = azure.reads().length;
  azure.clearCalls();
  const { code, stdout } = await run(["explain"]);
  expect([code, azure.reads().length]).toEqual([3, readsForOne]);
  expect(stdout).toMatch(
    /3 LoadBalancer Services: 1 broken\n.*default\/api\n.*default\/new[^]*BROKEN[^]*default\/web\n$/,
  );
  expect((await run(["explain", "services", "-n", "kube-system"])).code).toBe(0);
});
