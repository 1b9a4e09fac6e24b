import { describe, expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import { nodeOf } from "../../support/azure/world.ts";
import { sleep } from "../../support/harness/index.ts";
import { conditionOf } from "../../support/harness/services.ts";
import {
  computeWrites,
  DUAL_STACK,
  EXCLUDE,
  INTERNAL,
  INTERNAL_LB,
  IP_POOLS,
  ipsOf,
  labelNode,
  LB,
  madeIn,
  patchNode,
  POOL,
  refusals,
} from "./lookups.ts";
import { useWorlds } from "./worlds.ts";

const { newWorld, runningWorld } = useWorlds();

const expectPool = (azure, machines, pool = POOL) =>
  expect.poll(() => azure.poolAddresses(pool)).toEqual(ipsOf(machines));

/** A running world whose one Service has every node in its pool. */
async function servingWorld(options = {}, fields = {}) {
  const world = await runningWorld(options);
  await world.services.serve("web", fields);
  await expectPool(world.azure, world.machines);
  return world;
}

describe("pools of NICs", () => {
  test("nodes that are not Ready stay in the pool", async () => {
    const { azure, cluster, machines, settle, expectNoWrite } = await servingWorld();
    const status = { conditions: [{ type: "Ready", status: "False" }] };
    await settle();
    for (const down of [machines.slice(0, 1), machines]) {
      await expectNoWrite(() =>
        Promise.all(down.map(({ name }) => cluster.patch(`/api/v1/nodes/${name}/status`, { status }))),
      );
    }
    expect(azure.poolAddresses(POOL)).toEqual(ipsOf(machines));
  });

  test("the model is written first, so upgrades and new instances stay in the pool", async () => {
    const { azure, services, machines, expectNoWrite, addNodes, settle } = await runningWorld({
      settings: { latencyMs: 100 },
    });
    const modelReady = [];
    azure.beforeWrite(({ type }) => {
      if (type === "virtualMachineScaleSets/virtualMachines") {
        modelReady.push(
          JSON.stringify(azure.live("virtualMachineScaleSets/pool")).includes("backendAddressPools"),
        );
      }
    });
    await services.serve("web");
    await expectPool(azure, machines);
    expect(new Set(modelReady)).toEqual(new Set([true]));
    await settle();
    await expectNoWrite(async () => {
      azure.upgradeToModel("pool");
      machines.push(...(await addNodes([azure.addInstance("pool")])));
    });
    expect(azure.poolAddresses(POOL)).toEqual(ipsOf(machines));
  });

  test("a node whose instance has gone stops no other from joining", async () => {
    const { azure, services, addScaleSet, addNodes, startController, converged } = await newWorld();
    const [a, ...others] = await addScaleSet();
    const d = azure.addInstance("pool");
    // A goes between the listing and its own write, and keeps its Node.
    const undo = azure.beforeWrite(({ id }) => {
      if (id.toLowerCase() !== a.id.toLowerCase()) return;
      azure.removeMachine(a);
      undo();
    });
    startController();
    await services.serve("web");
    await expectPool(azure, others);
    await addNodes([d]);
    await expectPool(azure, [...others, d]);
    await converged();
    expect(await services.events("web", "Warning")).toEqual([]);
  });

  test("a pool is not called empty while the load balancer's list lags behind its machines", async () => {
    const { azure, services, addScaleSet, startController } = await newWorld();
    await addScaleSet("pool", 1);
    const undo = azure.beforeWrite(async ({ type }) => {
      if (type !== "virtualMachineScaleSets/virtualMachines") return;
      undo();
      // The list that is shown from here on is one from before the machine joined.
      const lists = () => azure.reads({ type: "loadBalancers", status: 200 }).length;
      const earlier = lists();
      await services.waitFor("a list", () => lists() > earlier);
      const before = Date.now();
      await sleep(40);
      azure.inject({ kind: "read", type: "loadBalancers" }, () => faults.staleRead(Date.now() - before));
    });
    startController();
    await services.serve("web");
    const path = await services.waitFor("a trace", () =>
      conditionOf(services.get("web"), "LoadBalancerPath"),
    );
    expect(path).toMatchObject({ status: "True" });
  });

  test("a node joins as soon as it has a providerID", async () => {
    const world = await newWorld();
    const { azure, cluster, services } = world;
    const [late, ...others] = azure.addScaleSet("pool", 3);
    await world.addNodes(others);
    world.startController({ flags: ["--cloud-resync-period=1h"] });
    await services.serve("web", { externalTrafficPolicy: "Local" });
    await expectPool(azure, others);
    await cluster.post("/api/v1/nodes", nodeOf(late, { providerID: undefined }));
    await services.serve("barrier");
    await patchNode(world, late, { spec: { providerID: late.providerId } });
    await expectPool(azure, [late, ...others]);
    await world.expectNoWrite(world.restartController);
  });

  test("every kind of machine joins, and leaves with the last Service", async () => {
    const { azure, services, addNodes, startController, converged } = await newWorld();
    const machines = await addNodes([
      ...azure.addScaleSet("uniform", 1),
      ...azure.addScaleSet("flexible", 1, { flexible: true }),
      azure.addVm("in-set", { availabilitySet: "set" }),
      azure.addVm("lone"),
    ]);
    startController();
    await services.serve("web");
    await expectPool(azure, machines);
    await converged();
    expect([azure.modelPools("uniform"), azure.modelPools("flexible")]).toEqual(
      Array(2).fill(["kubernetes/kubernetes"]),
    );
    await services.remove("web");
    await expect.poll(() => madeIn(azure)).toEqual([]);
    expect(JSON.stringify(azure.list())).not.toContain("/loadBalancers/");
    await converged();
  });

  test("a new node makes the controller list no other scale set's instances", async () => {
    const { azure, services, addNodes, startController, converged } = await newWorld();
    const machines = Array.from({ length: 50 }, (_, at) =>
      azure.addScaleSet(`set${at}x`, at % 5 === 4 ? 0 : 1),
    ).flat();
    const spare = azure.addInstance("set7x");
    await addNodes(machines);
    startController();
    await services.serve("web");
    await expectPool(azure, machines);
    await converged();
    azure.clearCalls();
    await addNodes([spare]);
    await expectPool(azure, [...machines, spare]);
    await converged();
    const listed = azure.reads({ type: /^virtualMachineScaleSets\// }).map(({ name }) => name);
    expect(new Set(listed)).toEqual(new Set(["set7x"]));
  });

  test("a scale set whose nodes are all excluded loses the pool from its model, if asked", async () => {
    const world = await servingWorld();
    const { azure, machines } = world;
    const second = await world.addScaleSet("second", 2);
    await expectPool(azure, [...machines, ...second]);
    await Promise.all(second.map((machine) => labelNode(world, machine, { [EXCLUDE]: "" })));
    await expectPool(azure, machines);
    await world.converged();
    expect(azure.modelPools("second")).toEqual(["kubernetes/kubernetes"]);

    await world.restartController({ config: { removeExcludedScaleSetsFromPools: true } });
    await expect.poll(() => azure.modelPools("second")).toEqual([]);
    await world.settle();
    await world.expectNoWrite(async () => {
      second.push(...(await world.addNodes([azure.addInstance("second")], { labels: { [EXCLUDE]: "" } })));
    });
    expect(azure.poolAddresses(POOL)).toEqual(ipsOf(machines));

    await Promise.all(second.map((machine) => labelNode(world, machine, { [EXCLUDE]: null })));
    await expectPool(azure, [...machines, ...second]);
    await world.converged();
    expect(azure.modelPools("second")).toEqual(["kubernetes/kubernetes"]);
  });

  test("machines that cannot join are skipped and stop no others, and a Failed interface is repaired", async () => {
    const { azure, services, addScaleSet, addNodes, startController, converged } = await newWorld();
    const frontendIPConfigurations = [
      { name: "front", properties: { publicIPAddress: { id: azure.addPublicIp("other").id } } },
    ];
    const other = azure.put("loadBalancers/other", {
      sku: { name: "Standard" },
      properties: { frontendIPConfigurations, backendAddressPools: [{ name: "other" }] },
    });
    await addScaleSet("a-tied", 1);
    azure.edit("virtualMachineScaleSets/a-tied", ({ properties }) => {
      const [nic] = properties.virtualMachineProfile.networkProfile.networkInterfaceConfigurations;
      nic.properties.ipConfigurations[0].properties.loadBalancerBackendAddressPools = [
        { id: other.properties.backendAddressPools[0].id },
      ];
    });
    azure.upgradeToModel("a-tied");
    const [stopped, ...running] = await addScaleSet("pool", 3);
    azure.setPower(stopped, "deallocated");
    const [broken] = await addNodes([azure.addVm("broken")]);
    azure.setState(broken.nicId, "Failed");
    // The same name in another group, where it is none of the pool's business.
    azure.addGroup("elsewhere");
    const [namesake] = azure.addScaleSet("pool", 1, { group: "elsewhere" });
    await addNodes([{ ...namesake, name: "namesake" }], {
      labels: { "kubernetes.azure.com/resource-group": "elsewhere" },
    });

    startController();
    await services.serve("web");
    await expectPool(azure, [...running, broken]);
    await converged();
    expect([azure.modelPools("a-tied"), azure.modelPools("pool")]).toEqual([
      ["other/other"],
      ["kubernetes/kubernetes"],
    ]);
    expect([refusals(azure), azure.writes({ group: "elsewhere" })]).toEqual([[], []]);

    azure.setPower(stopped, "running");
    await expectPool(azure, [stopped, ...running, broken]);
  });

  test("a scale set write that hangs holds up no Service", async () => {
    const world = await servingWorld();
    const { azure, services } = world;
    azure.settings.latencyMs = ({ type }) => (type.startsWith("virtualMachineScaleSets") ? 600_000 : 0);
    await world.addScaleSet("slow", 1);
    await expect.poll(() => azure.busy("virtualMachineScaleSets/slow")).toBe(true);
    await services.serve("second");
    await services.remove("web");
  });

  test("a preconfigured pool keeps its members, and its load balancer stays", async () => {
    const config = { preConfiguredBackendPoolLoadBalancerTypes: "external" };
    const { azure, services, addScaleSet, startController, converged } = await newWorld({ config });
    const machines = await addScaleSet();
    azure.put(LB, {
      sku: { name: "Standard" },
      properties: { backendAddressPools: [{ name: "kubernetes" }] },
    });
    const chosen = azure.addVm("chosen");
    azure.edit(
      chosen.nicId,
      (nic) =>
        (nic.properties.ipConfigurations[0].properties.loadBalancerBackendAddressPools = [
          { id: azure.id(POOL) },
        ]),
    );
    startController();
    await services.serve("web");
    await converged();
    expect(computeWrites(azure)).toEqual([]);

    await services.serve("db", { annotations: INTERNAL });
    await expectPool(azure, machines, `${INTERNAL_LB}/backendAddressPools/kubernetes`);
    await Promise.all(["web", "db"].map(services.remove));
    await expect.poll(() => madeIn(azure)).toEqual(["kubernetes"]);
    await converged();
    expect(azure.poolAddresses(POOL)).toEqual([chosen.ip]);
  });
});

describe("pools of addresses", () => {
  test("a node that is out of service is set Down, if asked, and a cordon changes nothing", async () => {
    const world = await servingWorld({ config: IP_POOLS });
    const { azure, cluster, machines } = world;
    const states = () =>
      machines.map(
        ({ ip }) =>
          azure
            .get(POOL)
            .properties.loadBalancerBackendAddresses.find(({ properties }) => properties.ipAddress === ip)
            ?.properties.adminState,
      );
    const taints = [{ key: "node.kubernetes.io/out-of-service", effect: "NoExecute" }];
    await world.settle();
    await world.expectNoWrite(() => patchNode(world, machines[0], { spec: { taints } }));

    await world.restartController({ config: { drainNodesWithAdminState: true } });
    await expect.poll(states).toEqual(["Down", "None", "None"]);
    await world.settle();
    await world.expectNoWrite(() => patchNode(world, machines[1], { spec: { unschedulable: true } }));

    await patchNode(world, machines[0], { spec: { taints: null } });
    const conditions = [{ type: "VMScheduledEvent", status: "True", reason: "Preempt" }];
    await cluster.patch(`/api/v1/nodes/${machines[2].name}/status`, { status: { conditions } });
    await expect.poll(states).toEqual(["None", "None", "Down"]);
    await world.converged();
  });

  test("unmanaged and addressless nodes stay out, an exclusion of false stays in, and nothing flaps", async () => {
    const { azure, services, addNodes, startController, converged } = await newWorld({ config: IP_POOLS });
    const [dual, unmanaged, notExcluded] = azure.addScaleSet("pool", 3, { ipv6: true });
    const single = azure.addVm("single");
    await addNodes([dual, single]);
    await addNodes([unmanaged], { labels: { "kubernetes.azure.com/managed": "false" } });
    await addNodes([notExcluded], { labels: { [EXCLUDE]: "false" } });
    startController();
    await services.serve("web", DUAL_STACK);
    await converged();
    expect(azure.poolAddresses(POOL)).toEqual(ipsOf([dual, single, notExcluded]));
    expect(azure.poolAddresses(`${POOL}-IPv6`)).toEqual([dual.ipv6, notExcluded.ipv6]);
    expect([computeWrites(azure), refusals(azure)]).toEqual([[], []]);
  });

  test("a failed pool write is tried again", async () => {
    const { azure, machines, addNodes, converged } = await servingWorld({ config: IP_POOLS });
    const fault = azure.inject({ kind: "write" }, faults.failedOperation(), { times: 1 });
    machines.push(...(await addNodes([azure.addInstance("pool")])));
    await expect.poll(() => azure.live(POOL).properties.loadBalancerBackendAddresses).toHaveLength(4);
    expect(fault.hits).toBe(1);
    await converged();
  });
});

describe("a change of pool type", () => {
  const nicMembers = (azure, pool = POOL) => azure.get(pool).properties.backendIPConfigurations?.length ?? 0;

  test("goes from NICs to addresses and back, keeping the Service's address", async () => {
    const world = await servingWorld();
    const { azure, services } = world;
    const machines = [...world.machines, ...(await world.addNodes([azure.addVm("lone")]))];
    const addresses = services.addresses("web");
    await expectPool(azure, machines);

    await world.restartController({ config: IP_POOLS });
    await expect.poll(() => [nicMembers(azure), azure.poolAddresses(POOL)]).toEqual([0, ipsOf(machines)]);
    await world.converged();
    expect(azure.modelPools("pool")).toEqual([]);

    await world.restartController();
    await expect.poll(() => nicMembers(azure)).toBe(4);
    await world.converged();
    expect([azure.modelPools("pool"), services.addresses("web")]).toEqual([
      ["kubernetes/kubernetes"],
      addresses,
    ]);
    expect(refusals(azure)).toEqual([]);
  });

  test("drops no traffic with the migration call, which goes to the load balancer's own group", async () => {
    const world = await newWorld({ config: { loadBalancerResourceGroup: "balancers" } });
    const { azure, services } = world;
    const pool = azure.id(POOL, { group: "balancers" });
    azure.addGroup("balancers");
    const machines = await world.addScaleSet();
    world.startController();
    await services.serve("web");
    await expectPool(azure, machines, pool);
    await world.settle();

    const sizes = new Set();
    azure.afterWrite(() => sizes.add(azure.poolAddresses(pool).length));
    await world.restartController({ config: { ...IP_POOLS, enableMigrateToIPBasedBackendPoolAPI: true } });
    await expect.poll(() => [nicMembers(azure, pool), azure.modelPools("pool")]).toEqual([0, []]);
    await world.converged();
    expect(azure.writes({ method: "POST" })).toMatchObject([
      { group: "balancers", body: { pools: ["kubernetes"] } },
    ]);
    expect(sizes).toEqual(new Set([3]));
  });
});
