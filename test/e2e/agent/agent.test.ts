import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, test } from "vitest";
import { stringify } from "yaml";
import { loneVm } from "../../support/azure/imds.ts";
import { SUBSCRIPTION } from "../../support/azure/simulator/settings.ts";
import {
  GO_AGENT_RULES,
  rule,
  sleep,
  startCluster,
  startProxy,
  tempFile,
  type Cluster,
} from "../../support/harness/index.ts";
import { startHttpProxy, stopGoBetweens } from "../kube/go-between.ts";
import { addressesOf, agentRig, conditionOf, isTainted, TAINT } from "./rig.ts";

const OFTEN = "--node-status-update-frequency=200ms";
const NODE_IP = "alpha.kubernetes.io/provided-node-ip";

let cluster: Cluster;
beforeAll(async () => void (cluster = await startCluster({ audit: true })));
afterAll(() => cluster?.stop());

const scenario = (title: string, name: string, body, options = {}) =>
  test(title, { timeout: 240_000 }, async (context) =>
    body(await agentRig(cluster, context, name, options), context.expect, context),
  );

describe.concurrent("the agent", () => {
  // The longest come first, so that the others run beside them.
  scenario(
    "the taint stays while IMDS is down, and goes when it is back",
    "imds-down",
    async (rig, expect) => {
      await rig.imds.stop();
      await rig.register();
      const agent = rig.start(rig.securePort);
      await agent.waitForLog(/stays tainted.*ECONNREFUSED/);
      rig.imds.fail(410);
      await rig.imds.resume();
      for (const [fault, cause] of [
        [410, "answered 410"],
        [429, "answered 429"],
        ["reset", "ECONNRESET"],
        ["hang", "timed out"],
        [{ body: "<html>" }, "with HTML"],
        [{ body: '{"compute":{"userData":"c2VjcmV0' }, "broken JSON"],
        [{ body: "null" }, 'no "compute"'],
        [{ body: `"${"x".repeat(2 ** 21)}"` }, "more than 1 MiB"],
        [500, "answered 500"],
      ]) {
        rig.imds.fail(fault);
        await agent.waitForLog(cause);
      }
      await rig.moreRequests(3);
      expect(agent.log().match(/answered 500/g)).toHaveLength(1);
      expect(agent.log()).not.toContain("c2VjcmV0");
      expect(await rig.ask("/readyz")).toMatch(/^503 Node imds-down stays tainted.*answered 500/);
      expect(await rig.ask("/healthz")).toBe("200 ok");
      await agent.waitFor("Event", async () => (await rig.events())[0].reason === "MetadataUnavailable");
      expect(rig.versions).toHaveLength(1);

      rig.imds.recover();
      const node = await rig.initialised();
      expect(node.spec.providerID).toMatch(/virtualMachines\/imds-down$/);
      expect(addressesOf(node)).toEqual(["Hostname imds-down", "InternalIP 10.0.0.4"]);
      const times = rig.imds.requests.map(({ at }) => at);
      expect(times.filter((at, index) => times[index + 5] - at < 1000)).toEqual([]);
      await agent.waitFor("readiness", async () => (await rig.ask("/readyz")) === "200 ok");
    },
  );

  scenario("a silent watch is replaced", "silent", async (rig, expect, context) => {
    const proxy = await startProxy(cluster.url);
    context.onTestFinished(proxy.stop);
    const agent = rig.start([`--master=${proxy.url}`]);
    await agent.waitFor("watch", () => cluster.audit("silent").some(({ verb }) => verb === "watch"));
    // The audit log can show the watch before its reply has crossed the proxy. This line comes seconds later.
    await agent.waitForLog("does not exist");
    proxy.silenceOpen();
    await rig.register();
    await agent.waitForLog("went silent", { timeoutMs: 120_000 });
    expect(addressesOf(await rig.initialised())).toContain("InternalIP 10.0.0.4");
  });

  scenario("an IMDS that is always slow is heard at last", "slow", async (rig, expect) => {
    rig.imds.fail({ delayMs: 4000 }, "/metadata/instance");
    await rig.register();
    const agent = rig.start();
    await rig.initialised();
    expect(agent.log()).toContain("timed out");
  });

  scenario(
    "initialises in two writes under the Go chart's RBAC, the addresses first",
    "plain",
    async (rig, expect) => {
      const own = { key: "dedicated", value: "gpu", effect: "NoExecute" };
      await rig.register({ spec: { taints: [TAINT, own, { key: TAINT.key, effect: "NoExecute" }] } });
      const agent = rig.start(["--wait-routes=true", "--log-format=json"]);
      const node = await rig.initialised();
      expect(node.metadata.labels).toEqual({
        "kubernetes.io/hostname": "plain",
        "node.kubernetes.io/instance-type": "Standard_D2s_v5",
        "topology.kubernetes.io/region": "eastus",
        "topology.kubernetes.io/zone": "eastus-1",
      });
      expect(node.spec.taints).toContainEqual(own);
      await agent.waitForLog("Initialised");
      await agent.waitFor("both writes in our watch", () => rig.versions.length >= 3);
      // Time for a request too many to show.
      await sleep(1000);
      const [, tainted, untainted] = rig.versions;
      expect([isTainted(tainted), isTainted(untainted)]).toEqual([true, false]);
      expect(addressesOf(tainted)).toEqual(["Hostname plain", "InternalIP 10.0.0.4"]);
      expect(conditionOf(tainted, "NetworkUnavailable")).toMatchObject({ status: "True" });
      const requests = cluster.audit("plain").map(({ verb, resource }) => `${verb} ${resource}`);
      expect(requests.sort()).toEqual(["list nodes", "patch nodes", "patch nodes/status", "watch nodes"]);
      expect(rig.imds.requests).toHaveLength(2);

      expect(await agent.stop("SIGTERM")).toEqual({ code: 0, signal: null });
      const lines = agent.log().trim().split("\n");
      expect(lines.map((line) => JSON.parse(line).level)).toEqual(["info", "info", "info"]);
    },
    { rules: GO_AGENT_RULES },
  );

  scenario("an answer with no address changes nothing", "no-address", async (rig, expect) => {
    await rig.register();
    const agent = rig.start([OFTEN]);
    await rig.initialised();
    const { network } = rig.imds.documents.instance;
    const [nic] = network.interface;
    network.interface = [];
    await agent.waitForLog(/keeps its addresses.*no private address/);
    nic.ipv4.ipAddress[0].privateIpAddress = "";
    network.interface = [nic];
    await rig.moreRequests(3);
    nic.ipv4.ipAddress[0].privateIpAddress = "10.0.0.9";
    await agent.waitFor("new address", () =>
      addressesOf(rig.versions.at(-1)).includes("InternalIP 10.0.0.9"),
    );
    const seen = new Set(rig.versions.slice(1).map((node) => addressesOf(node).join()));
    expect([...seen]).toEqual([
      "Hostname no-address,InternalIP 10.0.0.4",
      "Hostname no-address,InternalIP 10.0.0.9",
    ]);
  });

  const scaleSet = "providers/Microsoft.Compute/virtualMachineScaleSets/Pool-A/virtualMachines/0";
  const id = `/subscriptions/${SUBSCRIPTION.toUpperCase()}/resourceGroups/MC_Prod_westus2/${scaleSet}`;
  scenario(
    "only the subscription and the group are lower-cased",
    "capitals",
    async (rig, expect) => {
      await rig.register();
      rig.start();
      expect((await rig.initialised()).spec.providerID).toBe(
        `azure:///subscriptions/${SUBSCRIPTION}/resourceGroups/mc_prod_westus2/${scaleSet}`,
      );
    },
    { machine: { ...loneVm("capitals"), id } },
  );

  scenario(
    "a public IP that IMDS could not give follows soon, and outlasts errors",
    "public",
    async (rig, expect) => {
      const publicIpAddresses = [{ privateIpAddress: "10.0.0.4", frontendIpAddress: "203.0.113.7" }];
      rig.imds.documents.loadbalancer = { loadbalancer: { publicIpAddresses } };
      rig.imds.fail("hang", "/metadata/loadbalancer");
      await rig.register();
      const first = rig.start();
      expect(addressesOf(await rig.initialised())).toHaveLength(2);
      rig.imds.recover();
      await rig.nodeWhere("public IP", (node) => addressesOf(node).includes("ExternalIP 203.0.113.7"));
      await first.stop();

      rig.imds.fail(503, "/metadata/loadbalancer");
      rig.start([OFTEN]);
      await rig.moreRequests(5);
      expect(addressesOf(await rig.node())).toContain("ExternalIP 203.0.113.7");
      rig.imds.documents.loadbalancer = undefined;
      rig.imds.recover();
      await rig.nodeWhere("loss of the public IP", (node) => addressesOf(node).length === 2);
    },
  );

  scenario("a wrong --node-name shows in the log, an Event and /readyz", "nobody", async (rig, expect) => {
    const agent = rig.start(rig.securePort);
    await agent.waitForLog(/WARN +Node nobody does not exist.*--node-name/);
    expect(await rig.ask("/readyz")).toMatch(/^503 Node nobody does not exist/);
    await agent.waitFor("Event", async () => (await rig.events())[0].reason === "NodeNotFound");
    await rig.register();
    await agent.waitFor("readiness", async () => (await rig.ask("/readyz")) === "200 ok");
  });

  scenario("a wrong --node-ip keeps the taint until it is corrected", "node-ip", async (rig, expect) => {
    await rig.register({ metadata: { annotations: { [NODE_IP]: "10.9.9.9" } } });
    const agent = rig.start(rig.securePort);
    const event = await agent.waitFor("Event", async () => (await rig.events())[0]);
    expect(event).toMatchObject({ type: "Warning", reason: "NodeIPMismatch" });
    expect(event.message).toMatch(/"10.9.9.9" is not an address of this VM.*10.0.0.4/);
    expect(await rig.ask("/readyz")).toBe(`503 ${event.message}`);
    expect(rig.versions).toHaveLength(1);
    await cluster.patch(rig.path, { metadata: { annotations: { [NODE_IP]: "10.0.0.4" } } });
    await rig.initialised();
  });

  scenario(
    "says what is missing from its role, and carries on without Events",
    "no-rights",
    async (rig, expect) => {
      await rig.register();
      const agent = rig.start();
      await agent.waitForLog(/Cannot update Node.*forbidden.*needs the patch verb/);
      await agent.waitForLog("Carrying on without an Event");
      expect(rig.versions).toHaveLength(1);
      await cluster.user("no-rights", GO_AGENT_RULES);
      await rig.initialised();
    },
    { rules: [rule("nodes", "get list watch patch")] },
  );

  scenario(
    "initialises a Node that is tainted again or replaced, even with no labels",
    "again",
    async (rig, expect) => {
      await rig.register();
      rig.start();
      await rig.initialised();
      await cluster.patch(rig.path, { spec: { taints: [TAINT] } });
      await rig.initialised();
      await cluster.delete(rig.path);
      await rig.register({ metadata: { labels: undefined } });
      expect(Object.keys((await rig.initialised()).metadata.labels)).toHaveLength(3);
    },
  );

  scenario(
    "wins against a writer that never pauses and moves the taints",
    "contended",
    async (rig, expect) => {
      await rig.register();
      rig.start(["--wait-routes"]);
      let added = 0;
      for (let node = await rig.node(); isTainted(node); node = await rig.node()) {
        node.spec.taints.unshift({ key: `other-${added}`, effect: "NoSchedule" });
        await cluster.put(rig.path, node).then(
          () => added++,
          () => undefined,
        );
        await sleep(20);
      }
      const others = (await rig.node()).spec.taints.filter(({ key }) => key.startsWith("other-"));
      expect(others).toHaveLength(added);
    },
  );

  scenario("leaves an unmanaged Node and IMDS alone", "unmanaged", async (rig, expect) => {
    await rig.register({ metadata: { labels: { "kubernetes.azure.com/managed": "False" } } });
    const agent = rig.start([OFTEN, "--enable-scheduled-events", ...rig.securePort]);
    await agent.waitForLog("Leaving Node unmanaged alone");
    await sleep(1500);
    expect([rig.imds.requests, rig.writes()]).toEqual([[], []]);
    expect(await rig.ask("/readyz")).toBe("200 ok");
  });

  scenario("warns when the Node belongs to another VM", "other-vm", async (rig, expect) => {
    await rig.register({ spec: { providerID: `azure://${loneVm("elsewhere").id}` } });
    const agent = rig.start();
    await agent.waitFor("Event", async () => (await rig.events())[0].reason === "ProviderIDMismatch");
    expect((await rig.node()).spec.providerID).toMatch(/elsewhere$/);
  });

  scenario("this VM's scheduled events show as a condition and an Event", "evicted", async (rig, expect) => {
    const shown = (status: string) =>
      rig
        .nodeWhere(`condition ${status}`, (node) => conditionOf(node, "VMScheduledEvent")?.status === status)
        .then((node) => conditionOf(node, "VMScheduledEvent"));
    rig.imds.schedule("Reboot", { Resources: ["evicted-neighbour"] });
    await rig.register();
    const agent = rig.start(["--enable-scheduled-events"]);
    await rig.initialised();
    await rig.moreRequests(4);
    expect(rig.writes()).toHaveLength(2);

    rig.imds.schedule("Freeze");
    rig.imds.schedule("Preempt", { NotBefore: "Mon, 11 Apr 2033 22:26:58 GMT" });
    const condition = await shown("True");
    expect(condition.reason).toBe("Preempt");
    expect(condition.message).toMatch(/^Preempt .* not before 2033-04-11T22:26:58Z.* Freeze /);
    rig.imds.fail(500);
    await agent.waitForLog("answered 500");
    rig.imds.recover();
    await rig.moreRequests(2);
    expect(await shown("True")).toEqual(condition);
    await agent.waitFor("Events", async () => (await rig.events()).length >= 2);
    expect((await rig.events()).map(({ reason, count }) => [reason, count])).toEqual([
      ["PreemptScheduled", 1],
      ["FreezeScheduled", 1],
    ]);

    rig.imds.clearEvents();
    await shown("False");
    rig.imds.schedule("Terminate");
    await shown("True");
    await agent.stop();
    rig.start();
    await shown("Unknown");
    expect(rig.imds.requests.filter(({ method }) => method !== "GET")).toEqual([]);
  });

  scenario(
    "serves metrics to those who may read them",
    "metrics",
    async (rig, expect) => {
      await rig.register();
      const agent = rig.start(rig.securePort);
      await agent.waitForLog("Initialised");
      const { token } = await cluster.user("scraper");
      expect(await rig.ask("/metrics")).toMatch(/^40[13] /);
      const page = await rig.ask("/metrics", { authorization: `Bearer ${token}` });
      expect(page).toMatch(/^cloud_provider_agent_ready 1$/m);
    },
    { rules: [...GO_AGENT_RULES, rule("tokenreviews subjectaccessreviews", "create", "*")] },
  );

  scenario("never reaches IMDS through a proxy", "no-proxy", async (rig, expect, context) => {
    const proxy = await startProxy(rig.imds.url);
    context.onTestFinished(proxy.stop);
    await rig.register();
    rig.start([], { HTTP_PROXY: proxy.url, HTTPS_PROXY: proxy.url, NODE_USE_ENV_PROXY: "1" });
    await rig.initialised();
    expect(proxy.accepted()).toBe(0);
  });

  scenario("stops cleanly while IMDS or the API server hangs", "hanging", async (rig, expect, context) => {
    rig.imds.fail("hang");
    await rig.register();
    const agent = rig.start();
    await rig.moreRequests(1);
    expect(await agent.stop("SIGTERM")).toEqual({ code: 0, signal: null });

    const proxy = await startProxy(cluster.url);
    context.onTestFinished(proxy.stop);
    proxy.silence();
    const second = rig.start([`--master=${proxy.url}`]);
    await second.waitFor("connection", proxy.accepted);
    expect(await second.stop("SIGINT")).toEqual({ code: 0, signal: null });
    expect(second.log()).not.toMatch(/WARN|ERROR/);
  });

  scenario("outside a pod, KUBECONFIG names the cluster", "from-variable", async (rig, expect) => {
    await rig.register();
    rig.start(["--kubeconfig="], { KUBECONFIG: rig.user.kubeconfig });
    expect(addressesOf(await rig.initialised())).toContain("InternalIP 10.0.0.4");
  });
});

scenario(
  "loads the YAML parser, plugin runner and proxy client when its kubeconfig needs them",
  "yaml",
  async (rig, expect, context) => {
    const tunnel = await startHttpProxy();
    context.onTestFinished(stopGoBetweens);
    const config = JSON.parse(readFileSync(rig.user.kubeconfig, "utf8"));
    config.clusters[0].cluster["proxy-url"] = tunnel.url;
    const credential = tempFile("credential", { status: { token: rig.user.token } });
    config.users[0].user = { exec: { command: "cat", args: [credential] } };
    await rig.register();
    rig.start([`--kubeconfig=${tempFile("config", stringify(config))}`]);
    await rig.initialised();
    expect(tunnel.targets).toContain(new URL(cluster.url).host);
  },
);

scenario("outlasts an API server that is down at its start", "restart", async (rig, expect) => {
  await rig.register();
  await cluster.stopApiserver();
  const agent = rig.start(rig.securePort);
  await agent.waitForLog("ECONNREFUSED");
  await sleep(2000);
  expect(await rig.ask("/readyz")).toMatch(/^503 .*ECONNREFUSED/);
  expect(agent.log().match(/ECONNREFUSED/g)).toHaveLength(1);
  await cluster.startApiserver();
  await rig.initialised();
});
