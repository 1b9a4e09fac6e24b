// cleanup: all that is the cluster's goes, and nothing else changes.
import { describe, expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import { CLOSED_URL, sleep, tempFile } from "../../support/harness/index.ts";
import { ROUTES, useShell } from "./shell.ts";

let world, azure, cluster, services;
const { run, start, json } = useShell((started) => ({ azure, cluster, services } = world = started));

const CLEANUP = ["cleanup", "--cluster-name=kubernetes"];
const GONE = { kubeconfig: "none" };
const INTERNAL = { "azure-load-balancer-internal": "true" };

/** Everything in Azure, without what changes by itself at each write. */
function estate() {
  const byId = (a, b) => String(a.id).localeCompare(String(b.id));
  const text = JSON.stringify(azure.list(), (key, value) => {
    if (Array.isArray(value)) return value.length > 0 ? value.toSorted(byId) : undefined;
    return key === "etag" ? undefined : value;
  });
  return Object.fromEntries(JSON.parse(text).map((resource) => [resource.id, resource]));
}

/** Runs a cluster's controller until its Services are served, and stops it. */
async function abandon(wanted, options = {}) {
  world.startController(options);
  await Promise.all(Object.entries(wanted).map(([name, fields]) => services.serve(name, fields)));
  await world.settle();
  await world.stopControllers();
}

async function forget(name) {
  await cluster.patch(services.path(name), { metadata: { finalizers: null } });
  await services.remove(name);
}

/** A cluster with something of every kind. Returns Azure as it was before. */
async function busyCluster() {
  azure.addGroup("ips");
  azure.addPublicIp("mine");
  azure.edit(
    "virtualNetworks/vnet/subnets/nodes",
    ({ properties }) => (properties.privateLinkServiceNetworkPolicies = "Disabled"),
  );
  azure.put("routeTables/routes/routes/default", {
    properties: { addressPrefix: "0.0.0.0/0", nextHopType: "Internet" },
  });
  const machines = [...azure.addScaleSet("pool", 2), azure.addVm("lone")];
  for (const [at, machine] of machines.entries())
    await world.addNodes([machine], { podCIDRs: [`10.244.${at}.0/24`] });
  const before = estate();
  await abandon(
    {
      web: {},
      named: { annotations: { "azure-pip-name": "mine" } },
      far: { annotations: { "azure-load-balancer-resource-group": "ips" } },
      direct: { ports: [8080], annotations: { "azure-disable-load-balancer-floating-ip": "true" } },
      linked: {
        loadBalancerSourceRanges: ["10.0.0.0/8"],
        annotations: {
          ...INTERNAL,
          "azure-pls-create": "true",
          "azure-deny-all-except-load-balancer-source-ranges": "true",
        },
      },
    },
    { flags: ROUTES },
  );
  return before;
}

test("lists without writing, and with --yes leaves Azure as it was before the cluster", async () => {
  const before = await busyCluster();
  azure.clearCalls();
  const [listing] = await Promise.all([run(CLEANUP, GONE), run([...CLEANUP, "--yes", "--dry-run"], GONE)]);
  expect([listing.code, azure.writes()]).toEqual([0, []]);
  expect(listing.stdout).toMatch(
    /delete Private Link service.*delete load balancer kubernetes\n.*delete public IP/s,
  );
  expect(listing.stdout).toMatch(/= keep \S+\/mine\n +It is your own/);

  const { code, removals, removed } = await json([...CLEANUP, "--yes"], GONE);
  expect(code).toBe(0);
  expect(estate()).toEqual(before);
  expect(removed.map(({ id }) => id).sort()).toEqual(removals.map(({ id }) => id).sort());
  expect(azure.writes().filter(({ status }) => status >= 400)).toEqual([]);
  expect((await run([...CLEANUP, "--yes"], GONE)).stdout).toBe("Nothing to remove for cluster kubernetes.\n");
});

test("killed after every write, and with others writing too, it still finishes", async () => {
  const before = await busyCluster();
  azure.inject({ method: "PUT", type: "networkSecurityGroups" }, faults.staleEtag(), { times: 1 });
  azure.inject({ method: "DELETE", type: "loadBalancers" }, faults.conflict(), { times: 1 });
  let attempt;
  azure.afterWrite(() => attempt.stop());
  let runs = 0;
  do {
    attempt = start([...CLEANUP, "--yes"], GONE);
    runs++;
    await attempt.exited;
    await world.waitFor("operations to end", () => !azure.busy());
  } while ((await attempt.exited).code === null && runs < 30);
  expect((await attempt.exited).code).toBe(0);
  expect(runs).toBeGreaterThan(5);
  expect(estate()).toEqual(before);
});

test("a write that Azure forbids stops it with the reason, and a second run carries on", async () => {
  await world.addScaleSet("pool", 1);
  const before = estate();
  await abandon({ web: {} });
  const allow = azure.deny("", ["Microsoft.Network/loadBalancers/delete"]);
  const stopped = await run([...CLEANUP, "--yes"], GONE);
  expect([stopped.code, stopped.stderr]).toEqual([
    1,
    expect.stringMatching(/loadBalancers\/delete.*again to carry on/),
  ]);
  allow();
  await run([...CLEANUP, "--yes"], GONE);
  expect(estate()).toEqual(before);
});

describe("other clusters", () => {
  const NSG = "networkSecurityGroups/nsg";
  const destinationsOf = (rule) =>
    [rule.destinationAddressPrefix ?? [], rule.destinationAddressPrefixes ?? []].flat();
  const nodeIP = { loadBalancerBackendPoolConfigurationType: "nodeIP" };

  /** Another cluster that uses the same virtual network, security group and route table. */
  async function neighbour(name, range, config = {}) {
    const machine = azure.addVm(`of-${range}`, { group: config.resourceGroup });
    await world.addNodes([machine], { podCIDRs: [`10.${range}.0.0/24`] });
    const wanted = { web: {}, inside: { annotations: INTERNAL, loadBalancerSourceRanges: ["10.0.0.0/8"] } };
    const flags = [
      `--cluster-name=${name}`,
      "--configure-cloud-routes=true",
      `--cluster-cidr=10.${range}.0.0/16`,
    ];
    await abandon(wanted, { flags, config: { ...nodeIP, ...config } });
    await cluster.reset();
    await world.waitFor("the Services to go", () => services.all().length === 0);
  }

  /** The neighbour's resources as they are must be all that is left after ours have come and gone. */
  async function expectUntouched(config = {}) {
    const before = estate();
    const theirs = azure.get(NSG).properties.securityRules;
    await neighbour("kubernetes", 244, config);
    // A controller expects the group to itself, so the neighbour's entries are put back as its own would.
    azure.edit(NSG, ({ properties }) => {
      for (const { name, properties: rule } of properties.securityRules) {
        const both = [rule, theirs.find((item) => item.name === name).properties].flatMap(destinationsOf);
        Object.assign(rule, {
          destinationAddressPrefix: undefined,
          destinationAddressPrefixes: [...new Set(both)],
        });
      }
    });
    for (const path of ["virtualMachines/of-244", "networkInterfaces/of-244-nic"]) azure.remove(path);
    const result = await run([...CLEANUP, "--yes"], { ...GONE, config });
    expect(result.code).toBe(0);
    expect(estate()).toEqual(before);
    return result.stdout;
  }

  test("one whose name starts with ours keeps everything, and is said to", async () => {
    await neighbour("kubernetes-2", 245);
    const output = await expectUntouched();
    expect(output).toContain("Another may share the group");
    expect(output).toMatch(/Routes of-245____\d+ lead to no node/);
  });

  test("one that shares our load balancers keeps its part of them", async () => {
    await neighbour("other", 245, { loadBalancerName: "shared" });
    await expectUntouched({ loadBalancerName: "shared" });
  });

  test("one of the same name in another resource group keeps even an unused IP", async () => {
    azure.addGroup("theirs");
    const shared = {
      vnetResourceGroup: "rg",
      securityGroupResourceGroup: "rg",
      routeTableResourceGroup: "rg",
    };
    await neighbour("kubernetes", 245, { resourceGroup: "theirs", ...shared });
    const tags = { "k8s-azure-service": "default/new", "k8s-azure-cluster-name": "kubernetes" };
    azure.addPublicIp(azure.id("publicIPAddresses/half-made", { group: "theirs" }), { tags });
    expect(await expectUntouched()).toContain("may be a namesake's");
  });
});

test("a load balancer with a user's outbound rule loses only the Services, and old tags and routes are recognised", async () => {
  const [machine] = await world.addScaleSet("pool", 1);
  await abandon({ web: {} });
  const outbound = azure.addPublicIp("outbound");
  azure.edit("loadBalancers/kubernetes", ({ id, properties }) => {
    properties.loadBalancingRules[0].properties.disableOutboundSnat = true;
    properties.frontendIPConfigurations.push({
      name: "out",
      properties: { publicIPAddress: { id: outbound.id } },
    });
    const frontendIPConfigurations = [{ id: `${id}/frontendIPConfigurations/out` }];
    const backendAddressPool = { id: `${id}/backendAddressPools/kubernetes` };
    properties.outboundRules = [
      { name: "egress", properties: { protocol: "All", frontendIPConfigurations, backendAddressPool } },
    ];
  });
  azure.addPublicIp(`kubernetes-a${"1".repeat(31)}`, { tags: { service: "default/ancient" } });
  azure.addPublicIp(`kubernetes-2-a${"1".repeat(31)}`, { tags: { service: "default/ancient" } });
  const route = (name, addressPrefix, nextHopIpAddress) =>
    azure.put(`routeTables/routes/routes/${name}`, {
      properties: { addressPrefix, nextHopType: "VirtualAppliance", nextHopIpAddress },
    });
  route(machine.name, "10.244.0.0/24", machine.ip);
  route("gone____102441024", "10.244.1.0/24", "10.0.9.9");
  route("vpn", "10.244.2.0/24", "10.1.0.4");

  const { stdout } = await run([...CLEANUP, "--yes", ...ROUTES], GONE);
  const names = (items) => items.map(({ name }) => name).sort();
  const { properties } = azure.get("loadBalancers/kubernetes");
  expect(
    [properties.frontendIPConfigurations, properties.loadBalancingRules, properties.probes].map(names),
  ).toEqual([["out"], [], []]);
  expect(azure.poolAddresses("loadBalancers/kubernetes/backendAddressPools/kubernetes")).toEqual([
    machine.ip,
  ]);
  expect(names(azure.list("publicIPAddresses"))).toEqual([
    `kubernetes-2-a${"1".repeat(31)}`,
    `kubernetes-a${"1".repeat(31)}`,
    "outbound",
  ]);
  expect(stdout).toMatch(/keep \S+\/kubernetes-a1+\n.*may be a namesake's/);
  expect(names(azure.get("routeTables/routes").properties.routes)).toEqual(["vpn"]);
  expect(stdout).toContain("Rule egress uses it");
});

test("several load balancers go with their Local Services' pools", async () => {
  await world.addScaleSet("one", 1);
  await world.addScaleSet("two", 1);
  const before = estate();
  const config = {
    loadBalancerBackendPoolConfigurationType: "nodeIP",
    multipleStandardLoadBalancerConfigurations: [
      { name: "kubernetes", primaryVMSet: "one" },
      { name: "second", primaryVMSet: "two" },
    ],
  };
  const local = {
    externalTrafficPolicy: "Local",
    annotations: { ...INTERNAL, "azure-load-balancer-configurations": "second" },
  };
  await abandon({ web: {}, local }, { config });
  await run([...CLEANUP, "--yes"], { ...GONE, config });
  expect(estate()).toEqual(before);
});

test("--orphans removes what dead Services left, beside a live leader, and nothing that a live one uses", async () => {
  await world.addScaleSet("pool", 1);
  await abandon({ stays: {}, dies: {}, reborn: {}, lender: {}, inside: { annotations: INTERNAL } });
  const [lent] = services.addresses("lender");
  await abandon({ borrower: { ports: [443], loadBalancerIP: lent } });
  for (const name of ["dies", "reborn", "lender", "inside"]) await forget(name);
  world.startController({ flags: ["--leader-elect=true"] });
  await services.serve("reborn");
  await world.settle();

  const { code } = await run([...CLEANUP, "--orphans", "--yes"]);
  expect(code).toBe(0);
  const live = ["stays", "reborn", "borrower"].flatMap(services.addresses).sort();
  expect(
    azure
      .list("publicIPAddresses")
      .map(({ properties }) => properties.ipAddress)
      .sort(),
  ).toEqual(live);
  expect(azure.list("loadBalancers").map(({ properties }) => properties.loadBalancingRules.length)).toEqual([
    3,
  ]);
  await world.converged();
  expect((await json([...CLEANUP, "--orphans"])).removals).toEqual([]);

  const elsewhere = await run([...CLEANUP, "--orphans", "--yes"], { config: { resourceGroup: "another" } });
  expect([elsewhere.code, elsewhere.stderr]).toEqual([1, expect.stringContaining("for the same cluster")]);
  expect((await run([...CLEANUP, "--orphans", "--yes"], GONE)).code).toBe(1);
});

test("it refuses while the cluster has a leader, or may have one", async () => {
  await world.addScaleSet("pool", 1);
  await abandon({ web: {} });
  azure.clearCalls();
  const lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";
  // A leader whose clock is far behind ours: its Lease looks expired, but keeps being renewed.
  let second = 0;
  const renew = () =>
    cluster.apply(lease, {
      apiVersion: "coordination.k8s.io/v1",
      kind: "Lease",
      metadata: { name: "cloud-controller-manager" },
      spec: {
        holderIdentity: "slow",
        renewTime: new Date(second++ * 1000).toISOString().replace("Z", "000Z"),
      },
    });
  await renew();
  let leading = true;
  const renewing = (async () => {
    while (leading) await renew().then(() => sleep(200));
  })();
  const args = [...CLEANUP, "--yes"];
  const refusals = await Promise.all([
    run(args),
    run(args, { kubeconfig: cluster.writeKubeconfig({ token: "expired" }) }),
    run([...args, "--kubeconfig=mistyped"]),
  ]).finally(() => (leading = false));
  await renewing;
  expect(refusals).toMatchObject(
    ["live leader, slow", "Cannot tell whether", "mistyped"].map((text) => ({
      code: 1,
      stderr: expect.stringContaining(text),
    })),
  );
  expect(azure.writes()).toEqual([]);
  expect((await run(args)).code).toBe(0);
  expect(azure.list("publicIPAddresses")).toEqual([]);
});

describe("a cluster that cannot be asked", () => {
  const args = [...CLEANUP, "--yes"];
  const silent = () => ({
    kubeconfig: cluster.writeKubeconfig({ token: "t" }, CLOSED_URL.replace("http:", "https:")),
  });

  test.each(["nodeIPConfiguration", "nodeIP"])(
    "is gone only once its machines are, with pools of %s",
    async (type) => {
      const config = { loadBalancerBackendPoolConfigurationType: type };
      const machines = await world.addScaleSet("pool", 1);
      machines.push(azure.addVm("control-plane"));
      await abandon({ web: {} }, { config });
      azure.clearCalls();
      for (const machine of machines) {
        for (const access of [silent(), { kubeconfig: null }, { kubeconfig: "/misspelt" }]) {
          const { code, stderr } = await run(args, { ...access, config });
          expect([code, stderr]).toEqual([
            1,
            expect.stringMatching(/still shows.*control-plane.*--cluster-is-gone/),
          ]);
        }
        azure.removeMachine(machine);
      }
      const broken = await run(args, { kubeconfig: tempFile("config", "{"), config });
      expect([broken.code, broken.stderr]).toEqual([1, expect.stringContaining("not valid YAML")]);
      expect(azure.writes()).toEqual([]);

      expect((await run(args, { ...silent(), config })).code).toBe(0);
      expect(azure.list("publicIPAddresses")).toEqual([]);
    },
  );

  test("is gone on the user's word, but a twin's route in the same range stays", async () => {
    azure.addGroup("twin");
    const twin = azure.addVm("twin", { group: "twin" });
    await world.addScaleSet("pool", 1, { node: { podCIDRs: ["10.244.0.0/24"] } });
    await abandon({ web: {} }, { flags: ROUTES });
    azure.put("routeTables/routes/routes/twin____102441024", {
      properties: {
        addressPrefix: "10.244.1.0/24",
        nextHopType: "VirtualAppliance",
        nextHopIpAddress: twin.ip,
      },
    });
    const { code, stdout } = await run([...args, ...ROUTES, "--cluster-is-gone"], silent());
    expect([code, stdout]).toEqual([0, expect.stringMatching(/keep \S+twin____102441024\n +It leads to/)]);
    expect(azure.get("routeTables/routes").properties.routes).toMatchObject([{ name: "twin____102441024" }]);
    expect(azure.list("loadBalancers")).toEqual([]);
  });
});

test("another cluster's kubeconfig does not vouch for this one's having no leader", async () => {
  await world.addScaleSet("pool", 1);
  await abandon({ web: {} });
  await cluster.reset();
  await cluster.post("/api/v1/nodes", { metadata: { name: "laptop" } });
  azure.clearCalls();
  const { code, stderr } = await run([...CLEANUP, "--yes"]);
  expect([code, stderr, azure.writes()]).toEqual([1, expect.stringContaining("another cluster"), []]);
});
