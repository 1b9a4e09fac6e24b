// What only shows across several requests. Each test reads a fact from the recordings, then asks the simulator.
import { beforeEach, describe, expect, test } from "vitest";
import { rawAzure } from "../support/azure/raw-client.ts";
import { faults } from "../support/azure/simulator/faults.ts";
import { SUBSCRIPTION } from "../support/azure/simulator/settings.ts";
import { recordedTiming, TIMINGS } from "../support/azure/simulator/timing.ts";
import { exchangesOf, recorded, replyOf } from "./azure-simulator-recordings.ts";

let azure, send, poll, outcome, timers;
beforeEach(async () => void ({ azure, send, poll, outcome, timers } = await rawAzure({ actions: ["*"] })));

const SET = "virtualMachineScaleSets/set";
const POOL = "loadBalancers/lb/backendAddressPools/pool";
const GROUP = "networkSecurityGroups/nsg";

function addLoadBalancer(name = "Standard") {
  const ip = azure.addPublicIp("ip", { sku: { name } });
  const frontend = { name: "front", properties: { publicIPAddress: { id: ip.id } } };
  const properties = { frontendIPConfigurations: [frontend], backendAddressPools: [{ name: "pool" }] };
  return { ip, loadBalancer: azure.put("loadBalancers/lb", { sku: { name }, properties }) };
}
const join = ({ ipConfigurations }) =>
  (ipConfigurations[0].properties.loadBalancerBackendAddressPools = [{ id: azure.id(POOL) }]);
const joinInterface = ({ nicId }) => azure.edit(nicId, ({ properties }) => join(properties));
const rewrite = (path: string) => send("PUT", path, { ...azure.get(path), tags: { at: String(timers.now) } });

describe("etags", () => {
  const changed = (name: string, first: number, second: number) =>
    replyOf(name, first).body.etag !== replyOf(name, second).body.etag;
  async function changes(path: string, action: () => unknown) {
    const { etag } = azure.get(path);
    await action();
    return azure.get(path).etag !== etag;
  }

  test("a load balancer's changes when an interface or a scale set joins", async () => {
    const { loadBalancer } = addLoadBalancer();
    const vm = azure.addVm("vm");
    azure.addScaleSet("set", 0);
    expect(await changes(loadBalancer.id, () => joinInterface(vm))).toBe(changed("timed-nat-rules", 57, 59));
    const joinModel = ({ properties }) =>
      join(properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations[0].properties);
    expect(await changes(loadBalancer.id, () => azure.edit(SET, joinModel))).toBe(
      changed("timed-scale-set-behind-standard-balancer", 9, 12),
    );
  });

  test("an interface's changes when another joins its Basic pool", async () => {
    addLoadBalancer("Basic");
    const [first, second] = [azure.addVm("first"), azure.addVm("second")];
    joinInterface(first);
    expect(await changes(first.nicId, () => joinInterface(second))).toBe(
      changed("timed-interfaces-join-pool", 12, 13),
    );
  });

  test("a public IP's changes once a frontend uses it", () => {
    const { ip } = addLoadBalancer();
    expect(azure.get(ip.id).etag !== ip.etag).toBe(changed("timed-interfaces-join-pool", 38, 39));
  });

  test("the one in an Updating reply is not the last", async () => {
    const reply = await rewrite(azure.addPublicIp("ip").id);
    await outcome(reply);
    expect(azure.get(reply.body.id).etag !== reply.body.etag).toBe(changed("timed-public-ip", 1, 4));
  });

  test("a Compute PUT that changes nothing keeps it", async () => {
    azure.addScaleSet("set", 0);
    expect(await changes(SET, async () => outcome(await send("PUT", SET, azure.get(SET))))).toBe(
      changed("scale-set", 7, 10),
    );
    expect(await changes(SET, async () => outcome(await rewrite(SET)))).toBe(true);
  });
});

describe("Compute's budgets", () => {
  const policies = ({ headers = {} }) =>
    headers["x-ms-ratelimit-remaining-resource"]?.replace(/;\d+/g, "").split(",");

  test.each([
    ["compute-budgets", 6, SET],
    ["compute-budgets", 7, `${SET}/virtualMachines/0/instanceView`],
    ["compute-budgets", 8, `${SET}/virtualMachines`],
    ["compute-budgets", 9, `${SET}/virtualMachines/0`],
    ["timed-scale-set-interfaces", 47, `${SET}/networkInterfaces`],
    ["timed-scale-set-interfaces", 78, `${SET}/virtualMachines/0/networkInterfaces`],
  ])("are those of %s %i for %s", async (name, entry, path) => {
    azure.addScaleSet("set", 1);
    expect(policies(await send("GET", path))).toEqual(policies(replyOf(name, entry)));
  });

  // Entry 18 is charged for four: a new scale set is overprovisioned, and the spare instances are not shown.
  test("charge a list for each instance", async () => {
    const { headers, body } = replyOf("timed-instance-update", 19);
    azure.addScaleSet("set", body.value.length);
    const reply = await send("GET", `${SET}/virtualMachines`);
    expect(reply.headers["x-ms-request-charge"]).toBe(headers["x-ms-request-charge"]);
  });

  test("allow 30 lists of one scale set and then 10 a minute, whatever else is read", async () => {
    azure.addScaleSet("set", 1);
    azure.addScaleSet("other", 1);
    async function drain() {
      let lists = 0;
      while (lists < 100 && (await send("GET", `${SET}/virtualMachines`)).status === 200) lists++;
      return lists;
    }
    expect(await drain()).toBe(30);
    expect((await send("GET", "virtualMachineScaleSets/other/virtualMachines")).status).toBe(200);
    expect((await send("GET", `${SET}/virtualMachines/0`)).status).toBe(200);
    timers.tick(60_500);
    expect(await drain()).toBe(10);
  });
});

describe("errors are spelt as in the reports", () => {
  /** The keys and codes, without the prose. */
  function spelling({ status, body }) {
    const { code, details = [], Details = [] } = body.error ?? body.Error;
    const codes = [code, ...details.map((detail) => detail.code), ...Details.map((detail) => detail.Code)];
    return { status, outcome: body.status, key: "error" in body, codes };
  }
  const injected = (fault, path: string) => () => {
    azure.addScaleSet("set", 1);
    azure.inject({}, fault);
    return send("GET", path);
  };
  async function whileBusy(path: string, next: () => Promise<unknown>, settings = {}) {
    Object.assign(azure.settings, { latencyMs: 1000, ...settings });
    const first = await rewrite(path);
    timers.tick(1);
    return (await next()) ?? poll(first);
  }

  const PROVOKE = {
    "network-throttled-for-the-subscription": injected(faults.throttled(), GROUP),
    "compute-throttled": injected(faults.throttled(), `${SET}/virtualMachines`),
    "resource-manager-throttled": injected(faults.subscriptionThrottled(), GROUP),
    "network-gateway-error-with-capital-keys": injected(faults.gatewayError(), GROUP),
    "resource-locked": () => whileBusy(GROUP, () => rewrite(GROUP), { whenBusy: "locked" }),
    "operation-superseded": () =>
      whileBusy(GROUP, async () => void (await rewrite(GROUP)), { whenBusy: "supersede" }),
    "compute-conflict"() {
      azure.addScaleSet("set", 1);
      return whileBusy(SET, () => rewrite(SET));
    },
    "balancer-waits-for-a-member"() {
      const { loadBalancer } = addLoadBalancer();
      return whileBusy(joinInterface(azure.addVm("vm")).id, () => rewrite(loadBalancer.id));
    },
    "interface-waits-for-its-security-group"() {
      const { nicId } = azure.addVm("vm");
      azure.edit(nicId, ({ properties }) => (properties.networkSecurityGroup = { id: azure.id(GROUP) }));
      return whileBusy(GROUP, () => rewrite(nicId));
    },
    "operation-waits-for-a-subnet"() {
      const { nicId } = azure.addVm("vm");
      async function failure() {
        const reply = await rewrite(nicId);
        await outcome(reply);
        return poll(reply);
      }
      return whileBusy("virtualNetworks/vnet", failure, { whenDependencyIsBusy: "fail" });
    },
    "linked-action-missing"() {
      addLoadBalancer();
      azure.deny("", ["*/backendAddressPools/join/action"]);
      return rewrite(joinInterface(azure.addVm("vm")).id);
    },
    "frontend-limit"() {
      const { loadBalancer } = addLoadBalancer();
      azure.settings.limits.frontends = 0;
      return rewrite(loadBalancer.id);
    },
  };

  test.each(Object.keys(PROVOKE))("%s", async (name) => {
    const report = recorded("errors.json").find((entry) => entry.name === name);
    expect(spelling(await PROVOKE[name]())).toEqual(spelling(report));
  });
});

describe("operations", () => {
  test("have URLs as long as Azure's, which work only whole", async () => {
    const real = exchangesOf("signed-poll-urls").map(({ request }) => request.url.length);
    const url = (await rewrite(GROUP)).headers["azure-asyncoperation"];
    expect([url.length > 3000, Math.max(...real) > 3000]).toEqual([true, true]);
    expect((await send("GET", url)).status).toBe(200);
    expect((await send("GET", url.slice(0, 2048))).status).toBe(400);
  });

  test("that fail answer their poll with 200", async () => {
    const real = exchangesOf("timed-failed-operation").at(-1).reply;
    azure.inject({ method: "PUT" }, faults.failedOperation({ code: real.body.error.code }));
    const reply = await rewrite(GROUP);
    await outcome(reply);
    expect(await poll(reply)).toMatchObject({
      status: real.status,
      body: { status: real.body.status, error: { code: real.body.error.code } },
    });
  });

  /** Each write that Azure did not finish at once, with the polls of its operation. */
  function timedWrites(name: string) {
    const exchanges = exchangesOf(name);
    return exchanges.flatMap(({ request: { method, url }, reply }) => {
      const link = reply.headers?.["azure-asyncoperation"];
      const polls = exchanges.filter(({ request }) => request.url === link).map((poll) => poll.reply);
      const path = new URL(url).pathname.split("/").slice(7);
      const type = path.filter((_, at) => at % 2 === 0).join("/");
      const creates = reply.body?.properties?.provisioningState === "Creating";
      const known = `${method} ${type}`.toLowerCase() in TIMINGS;
      return known && !creates && polls.length > 0
        ? [{ call: { method, type }, replies: [reply, ...polls] }]
        : [];
    });
  }

  test.each([
    ...["public-ip", "security-group", "route-table", "private-link"],
    ...["interfaces-join-pool", "nat-rules", "instance-update"],
  ])("in the recorded profile take as long as in timed-%s, with its Retry-After", (name) => {
    const writes = timedWrites(`timed-${name}`);
    expect(writes.length).toBeGreaterThan(0);
    for (const { call, replies } of writes) {
      const label = `${call.method} ${call.type}`;
      const running = replies.slice(0, -1);
      const { retryAfterSeconds } = recordedTiming(Math.random);
      expect
        .soft(
          running.map((_, polls) => retryAfterSeconds(call, polls, 1)),
          label,
        )
        .toEqual(running.map(({ headers }) => Number(headers["retry-after"] ?? 0)));
      // The dates are in whole seconds, and the operation ended after the last poll that found it running.
      const atLeastMs = Date.parse(running.at(-1).headers.date) - Date.parse(replies[0].headers.date) - 1000;
      expect.soft(recordedTiming(() => 0.9999).latencyMs(call), label).toBeGreaterThanOrEqual(atLeastMs);
    }
  });
});

describe("replies", () => {
  test("leave out `primary` on an instance's only IP configuration", async () => {
    azure.addScaleSet("set", 1);
    const keysOf = ({ body }) => {
      const [nic] = body.value[0].properties.networkProfileConfiguration.networkInterfaceConfigurations;
      return Object.keys(nic.properties.ipConfigurations[0].properties).sort();
    };
    expect(keysOf(await send("GET", `${SET}/virtualMachines`))).toEqual(
      keysOf(replyOf("scale-set-instance", 8)),
    );
  });

  test("give an interface every property that Azure does", async () => {
    const { body } = await send("GET", azure.addVm("vm").nicId);
    const real = Object.keys(replyOf("interface", 5).body.properties);
    expect(Object.keys(body.properties)).toEqual(expect.arrayContaining(real));
  });

  test("name regions for display, with zones that are unsorted or none", async () => {
    function traits(...bodies) {
      const mappings = bodies
        .flatMap(({ resourceTypes }) => resourceTypes)
        .flatMap(({ zoneMappings = [] }) => zoneMappings);
      return {
        displayNames: mappings.some(({ location }) => location === "East US"),
        unsorted: mappings.some(({ zones }) => String(zones) !== String(zones.toSorted())),
        empty: mappings.some(({ zones }) => zones.length === 0),
      };
    }
    const real = ["compute-provider", "china-compute-provider"].map(
      (name) => exchangesOf(name)[0].reply.body,
    );
    const { body } = await send("GET", `/subscriptions/${SUBSCRIPTION}/providers/Microsoft.Compute`);
    expect(traits(body)).toEqual(traits(...real));
  });
});
