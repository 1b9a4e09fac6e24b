// The chart's alerts and dashboard, against what the built programs serve when things really go wrong.
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { renderMetrics } from "../../agent/metrics.ts";
import { registry } from "../../controller/metrics.ts";
import { agentRig } from "../e2e/agent/rig.ts";
import { probe } from "../e2e/runtime/secure-port.ts";
import { faults } from "../support/azure/simulator/index.ts";
import { startWorld } from "../support/azure/world.ts";
import { freePort, ROOT, startCluster, tempFile, until } from "../support/harness/index.ts";
import { Refusal } from "../support/outscale/simulator/account.ts";
import { useWorlds } from "../support/outscale/world.ts";
import { CHART, render } from "./chart.ts";
import { firing, promtool, type Scrapes } from "./promtool.ts";

const OPEN = "--authorization-always-allow-paths=/*";
const ON = { prometheusRule: { enabled: true }, grafanaDashboard: { enabled: true } };

let rules, dashboardMap;
beforeAll(async () => {
  const { ofKind } = await render(ON);
  rules = ofKind("PrometheusRule")[0].spec;
  [dashboardMap] = ofKind("ConfigMap");
});

async function metricsPort() {
  const port = await freePort();
  return {
    flags: [`--secure-port=${port}`, "--bind-address=127.0.0.1", OPEN],
    scrape: async () => (await probe(port, "/metrics")).text,
  };
}

/** Scrapes before and after `progress` has grown by two, so that at least one step lies wholly between. */
async function record(scrape, progress: () => number): Promise<Scrapes> {
  const earlier = await scrape();
  const from = progress();
  await until("progress", () => progress() >= from + 2);
  return [earlier, await scrape()];
}

const shows = (scrape, pattern: RegExp) => expect.poll(scrape).toMatch(pattern);

describe("the chart", () => {
  const queries = () =>
    JSON.parse(dashboardMap.data["cloud-provider.json"]).panels.flatMap(({ targets }) =>
      targets.map(({ expr }) => expr.replaceAll("$__rate_interval", "5m")),
    );

  test("installs the rule file as it is, and a dashboard that Grafana's sidecar finds", () => {
    expect(rules).toEqual(parse(readFileSync(join(CHART, "monitoring/alerts.yaml"), "utf8")));
    expect(dashboardMap.metadata.labels.grafana_dashboard).toBe("1");
  });

  test("leaves out the alerts that are named, and refuses a name that is none", async () => {
    const without = (...names) => render({ prometheusRule: { enabled: true, without: names } });
    const { ofKind } = await without("ServiceHeld");
    expect(ofKind("PrometheusRule")[0].spec.groups[0].rules).toEqual(
      rules.groups[0].rules.filter(({ alert }) => alert !== "ServiceHeld"),
    );
    await expect(without("ServiceHold")).rejects.toThrow(/names no alert.*ServiceHold/);
  });

  test("has only valid queries in its dashboard", async () => {
    const recorded = queries().map((expr, index) => ({ record: `query${index}`, expr }));
    const file = tempFile("queries.yaml", { groups: [{ name: "dashboard", rules: recorded }] });
    expect(await promtool("check", "rules", file)).toMatchObject({ code: 0 });
  });

  test("names only series and labels that the programs serve", async () => {
    for (const path of globSync("controller/**/*metrics.ts", { cwd: ROOT })) await import(join(ROOT, path));
    const served = new Map(
      renderMetrics(true)
        .match(/^\w+/gm)
        .map((name) => [name, []]),
    );
    for (const { name, type, labelNames } of registry.getMetricsAsArray()) {
      if (type !== "histogram") served.set(name, labelNames);
      else served.set(`${name}_count`, labelNames).set(`${name}_bucket`, [...labelNames, "le"]);
    }
    const alerts = rules.groups.flatMap((group) => group.rules.map(({ expr }) => expr));
    for (const expr of [...alerts, ...queries()]) {
      // What is left without texts, ranges, functions and keywords is a series or a label.
      const bare = expr.replace(/"[^"]*"|\[\w+\]|\w+\(|\b(sum|min|max|by|without|and|ignoring|job)\b/g, " ");
      const words = bare.match(/[a-z]\w*/gi);
      const labels = words.flatMap((word) => served.get(word) ?? []);
      expect(
        words.filter((word) => !served.has(word) && !labels.includes(word)),
        expr,
      ).toEqual([]);
    }
  });

  test("raises the alarm when no controller is scraped", async () => {
    expect(await firing(rules)).toEqual(["CloudControllerHasNoLeader"]);
  });
});

describe("on Azure", () => {
  let cluster, world, scrape;
  const passes = () => world.azure.reads({ id: /\/loadBalancers$/ }).length;
  const alerts = async (progress = passes, ...others) =>
    firing(rules, await record(scrape, progress), ...others);

  beforeAll(async () => void (cluster = await startCluster()));
  afterAll(() => cluster.stop());
  beforeEach(async () => {
    world = await startWorld({ cluster });
    await world.addScaleSet("pool", 1);
    const port = await metricsPort();
    ({ scrape } = port);
    world.startController({ flags: port.flags });
    await shows(scrape, /^cloudprovider_last_successful_read_timestamp_seconds [1-9]/m);
  });
  afterEach(() => world.stop());

  async function startAgent(context, name, fault?) {
    const rig = await agentRig(cluster, context, name);
    const port = await metricsPort();
    if (fault) rig.imds.fail(fault);
    await rig.register();
    await rig.start(port.flags).waitForLog(fault ? "stays tainted" : "Initialised");
    return [await port.scrape(), await port.scrape()];
  }

  test("nothing fires while all is well, with a standby beside the leader", async (context) => {
    await world.services.serve("web");
    await world.settle();
    const standby = (await scrape())
      .replace(/^(leader_election_master_status\S*) .*/m, "$1 0")
      .replace(/^(\w+_timestamp_seconds) .*/m, "$1 0");
    const agent = await startAgent(context, "healthy");
    await shows(scrape, /^cloudprovider_node_oldest_uninitialised_seconds 0$/m);
    expect(await alerts(passes, agent, [standby, standby])).toEqual([]);
  });

  test("a secret that expires on an idle cluster fires", async () => {
    const expired = faults.refused(401, "invalid_client", "AADSTS7000222: The client secret has expired.");
    const signIns = world.azure.inject({ id: /\/token$/ }, expired);
    world.azure.expireTokens();
    await until("a refused sign-in", () => signIns.hits > 0);
    expect(await alerts(() => signIns.hits)).toEqual(["CloudNotRead", "CloudSignInFailing"]);
  });

  test("a load balancer whose operation never ends fires", async () => {
    const write = world.azure.inject(
      { method: "PUT", type: "loadBalancers" },
      faults.slowOperation(3_600_000),
    );
    await world.services.create("web");
    await until("the write", () => write.hits > 0);
    expect(await alerts()).toEqual(["ServiceStuck"]);
  });

  test("someone else's rule that blocks a Service fires", async () => {
    await world.services.serve("web");
    await world.settle();
    const properties = {
      ...{ priority: 200, access: "Deny", direction: "Inbound", protocol: "*", sourcePortRange: "*" },
      ...{ sourceAddressPrefix: "Internet", destinationAddressPrefix: "*", destinationPortRange: "*" },
    };
    world.azure.put("networkSecurityGroups/nsg/securityRules/corporate-block", { properties });
    await shows(scrape, /^cloudprovider_services_with_broken_path 1$/m);
    expect(await alerts()).toEqual(["ServicePathBroken"]);
  });

  test("throttling fires", async () => {
    const refusals = world.azure.inject({ method: "GET", type: "loadBalancers" }, faults.throttled());
    expect(await alerts(() => refusals.hits)).toContain("AzureIsThrottling");
  });

  test("an agent that cannot initialise its Node fires, also if it cannot be scraped", async (context) => {
    const agent = await startAgent(context, "stranded", 500);
    const controller = await record(scrape, passes);
    expect(await firing(rules, controller, agent)).toEqual(["NodeAgentNotReady", "NodeNotInitialised"]);
    expect(await firing(rules, controller)).toEqual(["NodeNotInitialised"]);
  });
});

describe("on OUTSCALE", () => {
  const newWorld = useWorlds();

  async function alertsWith(refusal?) {
    const { cloud, addNode, startController } = await newWorld();
    const { flags, scrape } = await metricsPort();
    const passes = () => cloud.calls.filter(({ operation }) => operation === "ReadLoadBalancers").length;
    await addNode("a");
    startController({ flags: [...flags, "--cloud-resync-period=200ms"] });
    await until("the first pass", () => passes() > 1);
    cloud.intercept = () => refusal && Promise.reject(refusal);
    return firing(rules, await record(scrape, passes));
  }

  test("nothing fires while all is well", async () => {
    expect(await alertsWith()).toEqual([]);
  });

  test("a key that expires on an idle cluster fires", async () => {
    expect(await alertsWith(new Refusal(401, "1", "Access denied."))).toContain("CloudSignInFailing");
  });

  test("throttling fires", async () => {
    expect(await alertsWith(new Refusal(429, "24", "Too many requests."))).toContain("OutscaleIsThrottling");
  });
});
