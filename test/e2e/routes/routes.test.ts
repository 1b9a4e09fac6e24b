// Routes, through the built controller.
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import { nodeOf, startWorld } from "../../support/azure/world.ts";
import { sleep, startCluster } from "../../support/harness/index.ts";

let cluster, world, azure;
beforeAll(async () => void (cluster = await startCluster()));
afterAll(() => cluster.stop());
beforeEach(async () => {
  world = await startWorld({
    cluster,
    config: { routeUpdateWaitingInSeconds: 1 },
    flags: ["--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16"],
  });
  ({ azure } = world);
});
afterEach(() => world.stop());

const TABLE = "routeTables/routes";

const join = (machine, ...podCIDRs) => cluster.post("/api/v1/nodes", nodeOf(machine, { podCIDRs }));
const routes = () =>
  Object.fromEntries(
    (azure.get(TABLE)?.properties.routes ?? []).map(({ name, properties }) => [
      name,
      properties.nextHopIpAddress,
    ]),
  );
const addRoute = (name, addressPrefix, nextHopIpAddress) =>
  azure.put(`${TABLE}/routes/${name}`, {
    properties: { addressPrefix, nextHopType: "VirtualAppliance", nextHopIpAddress },
  });
async function network({ name }) {
  const { status } = await cluster.get(`/api/v1/nodes/${name}`);
  const condition = status.conditions.find(({ type }) => type === "NetworkUnavailable");
  return condition && `${condition.status} ${condition.reason}`;
}
const routed = (machine) => expect.poll(() => network(machine)).toBe("False RouteCreated");
const warnings = async ({ name }) =>
  (await cluster.list(`/api/v1/events?fieldSelector=involvedObject.name=${name},reason=FailedToCreateRoute`))
    .map(({ message }) => message)
    .join();

/** Lets the controller read the table a few more times, and returns what else it asked of Azure meanwhile. */
async function idle() {
  azure.clearCalls();
  await world.waitFor("further passes", () => azure.reads({ type: "routeTables" }).length >= 3);
  const touchesRoutes = ({ kind, id }) => kind === "write" || /virtualMachine|networkInterfaces/i.test(id);
  return azure.calls.filter(touchesRoutes).map(({ method, id }) => `${method} ${id}`);
}

test("every kind of machine gets its routes in one write, and neither a heartbeat nor a restart costs another", async () => {
  azure.addGroup("elsewhere");
  const machines = [
    ...azure.addScaleSet("pool", 4, { ipv6: true }),
    ...azure.addScaleSet("flex", 1, { ipv6: true, flexible: true }),
    azure.addVm("lone", { ipv6: true }),
    azure.addVm("far", { ipv6: true, group: "elsewhere" }),
  ];
  for (const [at, machine] of machines.entries()) {
    await join(machine, `10.244.${at + 1}.0/24`, `fd00:244:0:${at + 1}::/64`);
  }
  const flags = ["--cluster-cidr=10.244.0.0/16,fd00:244::/56"];
  world.startController({ flags });
  for (const machine of machines) await routed(machine);
  expect(routes()).toEqual(
    Object.fromEntries(
      machines.flatMap(({ name, ip, ipv6 }, at) => [
        [`${name}____10244${at + 1}024`, ip],
        [`${name}____fd002440${at + 1}64`, ipv6],
      ]),
    ),
  );
  // A lookup that a loaded machine makes slow may miss the first write.
  expect(azure.writes().length).toBeLessThanOrEqual(2);
  expect(azure.reads({ id: /pool\/.*networkInterfaces/i })).toHaveLength(1);

  const heartbeat = { type: "Ready", status: "True", lastHeartbeatTime: "2030-01-01T00:00:00Z" };
  const patch = { status: { conditions: [heartbeat] } };
  const quiet = idle();
  await cluster.request(
    "PATCH",
    "/api/v1/nodes/lone/status",
    patch,
    "application/strategic-merge-patch+json",
  );
  expect([...(await quiet), ...(await idle())]).toEqual([]);

  await world.restartController({ flags });
  await idle();
  expect(azure.writes()).toEqual([]);
});

test("a new node is routed without waiting for a periodic pass or reading other scale sets", async () => {
  const [first] = azure.addScaleSet("one", 1);
  azure.addScaleSet("two", 0);
  await join(first, "10.244.0.0/24");
  world.startController({ flags: ["--cloud-resync-period=1h"] });
  await routed(first);
  azure.clearCalls();
  const second = azure.addInstance("two");
  await join(second, "10.244.1.0/24");
  await routed(second);
  expect(azure.reads({ id: /virtualMachineScaleSets/i }).map(({ id }) => id)).toEqual([
    `${second.id}/networkInterfaces`,
  ]);
});

test("the wait for propagation holds up no other route, and a restart does not skip it", async () => {
  const [a, b] = azure.addScaleSet("pool", 2);
  const config = { routeUpdateWaitingInSeconds: 3600 };
  await join(a, "10.244.0.0/24");
  world.startController({ config });
  await expect.poll(() => Object.keys(routes())).toHaveLength(1);
  await join(b, "10.244.1.0/24");
  await expect.poll(() => Object.keys(routes())).toHaveLength(2);
  await world.restartController({ config });
  await idle();
  await idle();
  expect([await network(a), await network(b)]).toEqual([undefined, undefined]);
  await world.restartController();
  await routed(a);
});

test("an old route name is honoured and goes with its node, and a user's route never changes", async () => {
  const [a, ab] = [azure.addVm("node-a"), azure.addVm("node-ab")];
  addRoute("node-a", "10.244.1.0/24", a.ip);
  addRoute("default", "0.0.0.0/0", "10.1.0.4");
  azure.edit(TABLE, (table) => (table.properties.futureSetting = "kept"));
  await join(a, "10.244.1.0/24");
  await join(ab, "10.244.2.0/24");
  world.startController();
  await routed(a);
  await routed(ab);
  expect(routes()).toEqual({ "node-a": a.ip, default: "10.1.0.4", "node-ab____102442024": ab.ip });
  await cluster.delete("/api/v1/nodes/node-a");
  await expect.poll(routes).toEqual({ default: "10.1.0.4", "node-ab____102442024": ab.ip });
  expect(azure.get(TABLE).properties.futureSetting).toBe("kept");
  expect(azure.writes().filter(({ status }) => status >= 400)).toEqual([]);
  expect(await idle()).toEqual([]);
});

test("a node that returns with a new address, and a route deleted by hand, are both repaired", async () => {
  const old = azure.addVm("vm");
  await join(old, "10.244.1.0/24");
  world.startController();
  await routed(old);
  await world.stopControllers();
  await cluster.delete("/api/v1/nodes/vm");
  azure.removeMachine(old);
  azure.addVm("squatter");
  const reborn = azure.addVm("vm");
  expect(reborn.ip).not.toBe(old.ip);
  await join(reborn, "10.244.1.0/24");
  world.startController();
  await routed(reborn);
  expect(routes()).toEqual({ vm____102441024: reborn.ip });
  azure.remove(`${TABLE}/routes/vm____102441024`);
  await expect.poll(routes).toEqual({ vm____102441024: reborn.ip });
});

test("a missing table is made with the cluster's tags, for a node that has no provider ID yet", async () => {
  const [machine] = azure.addScaleSet("pool", 1);
  await join({ ...machine, providerId: undefined }, "10.244.0.0/24");
  world.startController({ config: { routeTableName: "new", tags: "env=test" } });
  await routed(machine);
  const { tags, properties } = azure.get("routeTables/new");
  expect([tags, properties.routes[0].properties.nextHopIpAddress]).toEqual([{ env: "test" }, machine.ip]);
});

test("someone else's edit, a failed operation and a lost reply lose nothing", async () => {
  const machine = azure.addVm("vm");
  await join(machine, "10.244.1.0/24");
  const script = [
    () => void addRoute("theirs", "192.0.2.0/24", "10.1.0.9"),
    faults.failedOperation,
    faults.lostReply,
  ];
  azure.beforeWrite(() => script.shift()?.());
  world.startController();
  await routed(machine);
  expect(azure.writes()[0].status).toBe(412);
  expect(azure.get(TABLE).properties.provisioningState).toBe("Succeeded");
  expect(routes()).toEqual({ theirs: "10.1.0.9", vm____102441024: machine.ip });
});

describe("a route that no Node accounts for", () => {
  test("goes if it leads nowhere or into one of our scale sets, and stays if it is a twin's or a user's", async () => {
    azure.addGroup("twin");
    const [ours, left] = azure.addScaleSet("pool", 2);
    const [namesake, , twin] = azure.addScaleSet("pool", 3, { group: "twin" });
    const theirs = {
      [`${twin.name}____102442024`]: twin.ip,
      vpn: "10.1.0.4",
      [`${ours.name}____102440024`]: namesake.ip,
    };
    for (const [name, hop] of Object.entries(theirs))
      addRoute(name, `10.244.${name === "vpn" ? 7 : name.at(-4)}.0/24`, hop);
    addRoute(`${left.name}____102441024`, "10.244.1.0/24", left.ip);
    addRoute("dead____102449024", "10.244.9.0/24", "10.0.9.9");
    await join(ours, "10.244.0.0/24");
    const controller = world.startController();
    await expect.poll(routes).toEqual(theirs);
    await expect.poll(() => warnings(ours)).toMatch(/leads to .*resourceGroups\/twin.*don't overlap/);
    await controller.waitForLog(/Route vpn .* stays: it may have been made by hand/);
    expect(await idle()).toEqual([]);
  });

  test("stays if a resource group on its subnet cannot be read", async () => {
    azure.addGroup("hidden");
    const twin = azure.addVm("twin", { group: "hidden" });
    azure.deny(twin.id.split("/providers/")[0], ["*"]);
    azure.inject(
      { id: /^\/subscriptions\/[^/]+\/providers\/Microsoft.Compute\// },
      faults.refused(403, "AuthorizationFailed"),
    );
    addRoute("twin____102442024", "10.244.2.0/24", twin.ip);
    await world.startController().waitForLog("the machines of resource group hidden cannot be read");
    expect(azure.writes()).toEqual([]);
  });
});

describe("with a policy on the table", () => {
  const setPolicy = (alter) => azure.beforeWrite(({ body }) => void alter(body));

  test("a tag that is always put back is written ever less often, and routes still go through", async () => {
    setPolicy((body) => (body.tags = { env: "Production" }));
    const controller = world.startController({ config: { tags: "env=prod" } });
    await controller.waitForLog("keeps changing the route table's tags");
    const machine = azure.addVm("vm");
    await join(machine, "10.244.0.0/24");
    await routed(machine);
    expect(azure.writes().length).toBeLessThanOrEqual(6);
  });

  test("a tag that is forbidden holds up no route", async () => {
    azure.inject(({ body }) => body?.tags?.env, faults.refused(403, "RequestDisallowedByPolicy"));
    const machine = azure.addVm("vm");
    await join(machine, "10.244.0.0/24");
    world.startController({ config: { tags: "env=prod" } });
    await routed(machine);
    expect(await warnings(machine)).toBe("");
  });

  test("a route that is always altered backs off with a Warning, and others go on", async () => {
    const [altered, other] = azure.addScaleSet("pool", 2);
    setPolicy(({ properties }) => (properties.routes[0].properties.nextHopIpAddress = "10.1.0.4"));
    await join(altered, "10.244.0.0/24");
    world.startController();
    await expect.poll(() => warnings(altered)).toContain("something has changed it again");
    await join(other, "10.244.1.0/24");
    await routed(other);
    expect(azure.writes().length).toBeLessThan(7);
  });
});

test("a confirmed write counts while reads lag, and is not sent again", async () => {
  const machine = azure.addVm("vm");
  await join(machine, "10.244.0.0/24");
  await sleep(20);
  const since = Date.now();
  const lag = azure.inject(
    { method: "GET", type: "routeTables" },
    () => azure.writes().length > 0 && faults.staleRead(Date.now() - since),
  );
  world.startController();
  await routed(machine);
  expect([lag.hits > 0, azure.writes().length]).toEqual([true, 1]);
});

test("nodes are routed under a role that may not list a whole scale set's interfaces", async () => {
  azure.deny("", ["Microsoft.Compute/virtualMachineScaleSets/networkInterfaces/read"]);
  const machines = azure.addScaleSet("pool", 4);
  for (const [at, machine] of machines.entries()) await join(machine, `10.244.${at}.0/24`);
  world.startController();
  for (const machine of machines) await routed(machine);
  expect(azure.calls.filter(({ status }) => status === 403)).toHaveLength(1);
});

describe("nodes that cannot be routed are told why, and hold up no other", () => {
  test("with a refused route, no VM, too long a name or a foreign provider ID", async () => {
    const good = azure.addScaleSet("pool", 4);
    const [refused, lost] = [azure.addVm("refused"), azure.addVm("lost")];
    const long = { ...azure.addVm("long"), name: "n".repeat(70) };
    const metal = { name: "metal", providerId: "metal://1", ip: "192.0.2.1" };
    azure.removeMachine(lost);
    const isBad = (call) => JSON.stringify(call.body ?? "").includes("refused____");
    const refusal = azure.inject(isBad, faults.refused(400, "InvalidRoute", "No such luck."));
    for (const [at, machine] of [refused, lost, long, metal, ...good].entries())
      await join(machine, `10.244.${at}.0/24`);
    world.startController();
    for (const machine of good) await routed(machine);
    const reasons = [
      [refused, "No such luck"],
      [lost, "delete the Node"],
      [long, "80 characters"],
      [metal, "managed=false"],
    ];
    for (const [machine, reason] of reasons) {
      await expect.poll(() => warnings(machine)).toContain(reason);
      await expect.poll(() => network(machine)).toBe("True NoRouteCreated");
    }

    refusal.clear();
    await cluster.patch("/api/v1/nodes/metal", {
      metadata: { labels: { "kubernetes.azure.com/managed": "False" } },
    });
    await routed(refused);
    await routed(metal);
    expect(Object.keys(routes())).toHaveLength(5);
  });

  test("with a full table, until a route is freed", async () => {
    azure.settings.limits.routes = 3;
    const machines = azure.addScaleSet("pool", 4);
    for (const [at, machine] of machines.entries()) await join(machine, `10.244.${at}.0/24`);
    world.startController();
    await routed(machines[2]);
    await expect.poll(() => warnings(machines[3])).toContain("full at 3 routes");
    await cluster.delete(`/api/v1/nodes/${machines[0].name}`);
    await routed(machines[3]);
  });

  test("with a role that may not write the table", async () => {
    const machine = azure.addVm("vm");
    const allow = azure.deny(TABLE, ["Microsoft.Network/routeTables/write"]);
    await join(machine, "10.244.0.0/24");
    world.startController();
    await expect.poll(() => warnings(machine)).toContain("routeTables/write");
    allow();
    await routed(machine);
  });
});
