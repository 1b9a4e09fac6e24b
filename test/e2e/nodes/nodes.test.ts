// Pod ranges and node lifecycle, through the built controller.
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { faults, SUBSCRIPTION } from "../../support/azure/simulator/index.ts";
import { nodeOf, startWorld } from "../../support/azure/world.ts";
import { startCluster } from "../../support/harness/index.ts";

let cluster, world, azure;
beforeAll(async () => void (cluster = await startCluster()));
afterAll(() => cluster.stop());
beforeEach(async () => void ({ azure } = world = await startWorld({ cluster })));
afterEach(() => world.stop());

const path = ({ name }) => `/api/v1/nodes/${name}`;
const join = (machine, fields) => cluster.post("/api/v1/nodes", nodeOf(machine, fields));
const reasons = async ({ name }) =>
  (await cluster.list(`/api/v1/events?fieldSelector=involvedObject.name=${name}`)).map(
    ({ reason }) => reason,
  );

describe("pod ranges", () => {
  const flags = ["--allocate-node-cidrs=true", "--cluster-cidr=10.244.0.0/22"];
  const ranges = async (machine) => (await cluster.get(path(machine))).spec.podCIDRs;

  test("go round those that are taken, and a node waits for one to be freed", async () => {
    const [a, b, c, d] = azure.addScaleSet("pool", 4);
    await join(a);
    await join(b, { podCIDRs: ["10.244.0.0/24"] });
    await join(c);
    world.startController({ flags: [...flags, "--service-cluster-ip-range=10.244.1.128/25"] });
    await expect.poll(() => Promise.all([a, c].map(ranges))).toEqual([["10.244.2.0/24"], ["10.244.3.0/24"]]);
    await join(d);
    await expect.poll(() => reasons(d)).toContain("CIDRNotAvailable");
    await cluster.delete(path(b));
    await expect.poll(() => ranges(d)).toEqual(["10.244.0.0/24"]);
    expect(azure.writes()).toEqual([]);
  });

  test("CloudAllocator takes sizes from tags, and waits out an error instead of guessing", async () => {
    const [small] = azure.addScaleSet("small", 1, { tags: { kubernetesNodeCIDRMaskIPV4: "26" } });
    const [grouped, lone] = [azure.addVm("grouped", { availabilitySet: "set" }), azure.addVm("lone")];
    azure.edit("availabilitySets/set", (set) => (set.tags = { kubernetesNodeCIDRMaskIPV4: "23" }));
    const outage = azure.inject({ id: /ScaleSets\/small$/ }, faults.refused(403, "AuthorizationFailed"));
    await join(small);
    await join({ ...lone, providerId: undefined });
    await join(grouped);
    world.startController({ flags: [...flags, "--cidr-allocator-type=CloudAllocator"] });
    await expect.poll(() => ranges(grouped)).toEqual(["10.244.0.0/23"]);
    await expect.poll(() => reasons(small)).toContain("CIDRAssignmentFailed");
    expect([await ranges(small), await ranges(lone)]).toEqual([undefined, undefined]);
    outage.clear();
    await expect.poll(() => ranges(small)).toEqual(["10.244.2.0/26"]);
    await cluster.patch(path(lone), { spec: { providerID: lone.providerId } });
    await expect.poll(() => ranges(lone)).toEqual(["10.244.3.0/24"]);
  });
});

describe("node lifecycle", () => {
  const flags = ["--controllers=cloud-node-lifecycle", "--node-monitor-period=50ms"];
  const down = { ready: false };
  const names = async () => (await cluster.list("/api/v1/nodes")).map(({ metadata }) => metadata.name).sort();
  const taints = async (machine) =>
    ((await cluster.get(path(machine))).spec.taints ?? [])
      .map(({ key }) => key.split("/").at(-1))
      .filter((key) => key !== "not-ready");

  /** Waits until a node whose machine is gone has been deleted: every other has been judged by then. */
  async function round() {
    const canary = azure.addVm("canary");
    azure.removeMachine(canary);
    for (let times = 0; times < 2; times++) {
      await join(canary, down);
      await expect.poll(names).not.toContain("canary");
    }
  }

  test("a stopped machine of any kind is tainted until it runs or its node is Ready", async () => {
    const machines = [
      ...azure.addScaleSet("pool", 3),
      ...azure.addScaleSet("flex", 1, { flexible: true }),
      azure.addVm("lone"),
    ];
    const [stopping, ...stopped] = machines;
    for (const machine of stopped) azure.setPower(machine, "deallocated");
    azure.setPower(stopping, "stopping");
    await world.addNodes(machines, { ...down, taints: [{ key: "theirs", effect: "NoSchedule" }] });
    world.startController({ flags });
    for (const machine of stopped)
      await expect.poll(() => taints(machine)).toEqual(["theirs", "shutdown", "out-of-service"]);
    expect(await taints(stopping)).toEqual(["theirs"]);
    await cluster.patch(`${path(stopped[0])}/status`, {
      status: { conditions: [{ type: "Ready", status: "True" }] },
    });
    await expect.poll(() => taints(stopped[0])).toEqual(["theirs"]);
    for (const machine of stopped.slice(1)) azure.setPower(machine, "running");
    for (const machine of stopped.slice(1)) await expect.poll(() => taints(machine)).toEqual(["theirs"]);
  });

  test("only a Node that is not Ready and whose own machine is definitely gone is deleted", async () => {
    azure.addGroup("elsewhere");
    const [gone, ready, alive, deleting] = azure.addScaleSet("pool", 4);
    // A scale set of the same name in another group, which has no label to say so.
    const far = { ...azure.addScaleSet("pool", 1, { group: "elsewhere" })[0], name: "far" };
    const newcomer = azure.addVm("newcomer", { group: "elsewhere" });
    for (const machine of [gone, ready]) azure.removeMachine(machine);
    azure.setState(deleting.id, "Deleting");
    await world.addNodes([gone, alive, deleting, far, { name: newcomer.name }, { name: "nameless" }], down);
    await join(ready);
    await join(
      { ...gone, name: "unmanaged" },
      { ...down, labels: { "kubernetes.azure.com/managed": "false" } },
    );
    await join({ name: "metal", providerId: "metal://1" }, down);
    await join({ name: "abroad", providerId: gone.providerId.replace(SUBSCRIPTION, "another") }, down);
    world.startController({ flags });
    const survivors = ["abroad", "far", "metal", "newcomer", ready.name, alive.name, "unmanaged"];
    await expect.poll(names).toEqual(survivors);
    await round();
    expect(await names()).toEqual(survivors);
    await expect.poll(() => reasons(gone)).toEqual(["DeletingNode"]);
  });

  test("a machine made again under its old name keeps its Node, and no error deletes one", async () => {
    const old = azure.addVm("vm");
    await join(old, down);
    azure.removeMachine(old);
    world.startController({ flags });
    await expect.poll(names).toEqual([]);
    const reborn = azure.addVm("vm");
    await join(reborn, down);
    await round();
    expect(await names()).toEqual(["vm"]);

    for (const fault of [
      faults.refused(403, "AuthorizationFailed"),
      faults.serverError(),
      faults.throttled(0.05),
    ]) {
      const trouble = azure.inject({ id: /virtualMachines\/vm$/ }, fault);
      if (azure.get(reborn.id)) azure.removeMachine(reborn);
      await world.waitFor("Azure to be asked", () => trouble.hits >= 5);
      expect(await names()).toEqual(["vm"]);
      trouble.clear();
    }
    await expect.poll(names).toEqual([]);
  });

  test("a machine that a list leaves out is looked up before its Node is deleted", async () => {
    const machines = await world.addScaleSet("pool", 3, { node: down });
    const stale = azure.inject({ id: /pool\/virtualMachines$/ }, faults.staleRead(3_600_000));
    world.startController({ flags });
    await round();
    expect(stale.hits).toBeGreaterThan(0);
    expect(azure.reads({ id: machines[0].id })).not.toEqual([]);
    expect(await names()).toEqual(machines.map(({ name }) => name));
  });

  test("a new Node is kept for the grace period", async () => {
    const machine = azure.addVm("vm");
    azure.removeMachine(machine);
    await join(machine, down);
    world.startController({ flags, config: { nodeInstanceNotFoundGracePeriodInSeconds: 3600 } });
    await world.waitFor("Azure to be asked", () => azure.reads({ id: /virtualMachines\/vm$/ }).length >= 3);
    expect(await names()).toEqual(["vm"]);
    await world.restartController({ flags, config: { nodeInstanceNotFoundGracePeriodInSeconds: 1 } });
    await expect.poll(names).toEqual([]);
  });
});
