import { describe, expect, test } from "vitest";
import { conditionOf, FINALIZER } from "../../support/harness/services.ts";
import { GO_CONTROLLER_RULES, rule } from "../../support/harness/index.ts";
import { SUBSCRIPTION } from "../../support/azure/simulator/index.ts";
import {
  addressOf,
  content,
  DUAL_STACK,
  handMadeRule,
  INTERNAL,
  INTERNAL_LB,
  ipsOf,
  LB,
  madeIn,
  namesOf,
  NSG,
  partsOf,
  POOL,
  publicIpOf,
  reached,
  refusals,
  securityRules,
} from "./lookups.ts";
import { baseOf } from "./wanted.ts";
import { useWorlds } from "./worlds.ts";

const { newWorld, runningWorld } = useWorlds();

const reasonsOf = async (services, name) => (await services.events(name)).map(({ reason }) => reason).sort();

test("a public Service's life, with the Go provider's names, tags and Events", async () => {
  const { azure, services, machines, converged, expectNoWrite, restartController } = await runningWorld();
  const web = await services.serve("web", { ports: [80, 443] });
  const base = baseOf(web);

  expect(web.metadata.finalizers).toEqual([FINALIZER]);
  expect(azure.get(publicIpOf(web))).toMatchObject({
    sku: { name: "Standard" },
    zones: expect.arrayContaining(["1", "2", "3"]),
    tags: { "k8s-azure-service": "default/web", "k8s-azure-cluster-name": "kubernetes" },
    properties: { ipAddress: addressOf(web), publicIPAllocationMethod: "Static" },
  });
  expect(partsOf(azure, "frontendIPConfigurations")).toEqual([base]);
  expect(partsOf(azure, "loadBalancingRules")).toEqual([`${base}-TCP-443`, `${base}-TCP-80`]);
  expect(azure.get(`${LB}/loadBalancingRules/${base}-TCP-80`).properties).toMatchObject({
    ...{ protocol: "Tcp", frontendPort: 80, backendPort: 80, enableFloatingIP: true, enableTcpReset: true },
    probe: { id: azure.id(`${LB}/probes/${base}-TCP-80`) },
  });
  expect(azure.get(`${LB}/probes/${base}-TCP-80`).properties).toMatchObject({
    ...{ protocol: "Tcp", port: web.spec.ports[0].nodePort, intervalInSeconds: 5, probeThreshold: 2 },
  });
  expect(securityRules(azure)).toEqual([
    {
      name: "k8s-azure-lb_allow_IPv4_556f7044ec033071ec0dfcf7cd85bc93",
      ...{ priority: 500, sources: ["Internet"], destinations: [addressOf(web)], ports: ["443", "80"] },
    },
  ]);
  await expect.poll(() => reached(azure, web)).toEqual(ipsOf(machines));
  await expect
    .poll(() => reasonsOf(services, "web"))
    .toEqual(["EnsuredLoadBalancer", "EnsuringLoadBalancer"]);
  await converged();
  await expectNoWrite(restartController);

  await services.change("web", { ports: [{ port: 53, protocol: "UDP" }] });
  await expect.poll(() => reached(azure, web, { port: 53, protocol: "Udp" })).toEqual(ipsOf(machines));
  await expect.poll(() => securityRules(azure).map(({ ports }) => ports)).toEqual([["53"]]);
  expect([partsOf(azure, "loadBalancingRules"), partsOf(azure, "probes")]).toEqual([[`${base}-UDP-53`], []]);

  await services.remove("web");
  await expect.poll(() => madeIn(azure)).toEqual([]);
  expect(azure.modelPools("pool")).toEqual([]);
  await services.event("web", /^DeletingLoadBalancer/);
  await services.event("web", /^DeletedLoadBalancer/);
  expect([await services.events("web", "Warning"), refusals(azure)]).toEqual([[], []]);
  await converged();
});

test("an internal Service's life: a subnet, a pinned address, a spell as public, and a change of type", async () => {
  const { azure, services, machines, converged } = await runningWorld();
  const subnet = "snet-production-westeurope-kubernetes-01234567";
  azure.put(`virtualNetworks/vnet/subnets/${subnet}`, { properties: { addressPrefix: "10.1.1.0/24" } });
  const db = await services.serve("db", {
    annotations: { ...INTERNAL, "azure-load-balancer-internal-subnet": subnet },
  });
  const base = baseOf(db);

  expect(addressOf(db)).toMatch(/^10\.1\.1\./);
  expect(madeIn(azure)).toEqual(["kubernetes-internal"]);
  expect(azure.get(INTERNAL_LB).properties).toMatchObject({
    frontendIPConfigurations: [
      {
        name: `${base}-snet-production-westeurope-kubernetes-012_`,
        zones: expect.arrayContaining(["1", "2", "3"]),
      },
    ],
    loadBalancingRules: [{ name: `${base}-snet-production-westeurope-kubernet-TCP-80` }],
  });
  await expect.poll(() => reached(azure, db, { from: "10.2.0.1" })).toEqual(ipsOf(machines));

  await services.change("db", { loadBalancerIP: "10.1.1.77" });
  await expect.poll(() => services.addresses("db")).toEqual(["10.1.1.77"]);

  await services.change("db", {
    loadBalancerIP: null,
    annotations: { "azure-load-balancer-internal": null, "azure-load-balancer-internal-subnet": null },
  });
  await expect.poll(() => reached(azure, services.get("db"))).toEqual(ipsOf(machines));
  await expect.poll(() => azure.get(INTERNAL_LB)).toBeUndefined();

  await services.change("db", { type: "ClusterIP", ports: [80] });
  await expect.poll(() => services.get("db").metadata.finalizers).toBeUndefined();
  expect([services.addresses("db"), conditionOf(services.get("db")), refusals(azure)]).toEqual([
    [],
    undefined,
    [],
  ]);
  await expect.poll(() => madeIn(azure)).toEqual([]);
  await converged();
});

test("a switch makes the new frontend before it removes the old", async () => {
  const { azure, services, machines, converged } = await runningWorld({ settings: { latencyMs: 50 } });
  const web = await services.serve("web");
  await expect.poll(() => reached(azure, web)).toEqual(ipsOf(machines));
  const served = [];
  azure.afterOperation(() => served.push(azure.listeners("get").some(({ backends }) => backends.length > 0)));
  await services.change("web", { annotations: INTERNAL });
  await expect.poll(() => madeIn(azure)).toEqual(["kubernetes-internal"]);
  await converged();
  expect(new Set(served)).toEqual(new Set([true]));
});

test("a half-made Service warns, harms no other, and is cleaned up, also after a restart", async () => {
  const world = await runningWorld({ settings: { limits: { frontends: 1 } } });
  const { azure, services } = world;
  const first = await services.serve("first");
  for (const restart of [false, true]) {
    const name = restart ? "restarted" : "half";
    const half = await services.create(name);
    await services.warning(name, /LoadBalancerFrontendIPConfigurationCountLimitReached|limit is 1/);
    expect([Boolean(azure.get(publicIpOf(half))), services.addresses(name)]).toEqual([true, []]);
    if (restart) await world.stopControllers();
    await services.delete(name);
    if (restart) world.startController();
    await services.gone(name);
    expect(azure.get(publicIpOf(half))).toBeUndefined();
  }
  expect(reached(azure, first)).toEqual(ipsOf(world.machines));
  expect(securityRules(azure).map(({ destinations }) => destinations)).toEqual([[addressOf(first)]]);
  expect(await services.events("first", "Warning")).toEqual([]);
  await world.converged();
});

test("two first Services share one load balancer, and no write drops a frontend", async () => {
  const flags = ["--concurrent-service-syncs=10"];
  const { azure, services, converged } = await runningWorld({ flags, settings: { latencyMs: 100 } });
  const both = await Promise.all(["a", "b"].map((name) => services.serve(name)));
  expect(partsOf(azure, "loadBalancingRules")).toEqual(both.map((s) => `${baseOf(s)}-TCP-80`).sort());
  const written = azure
    .writes({ type: "loadBalancers", outcome: "Succeeded" })
    .map(({ body }) => namesOf(body.properties.frontendIPConfigurations));
  written.forEach((names, at) => expect(names).toEqual(expect.arrayContaining(written[at - 1] ?? [])));
  expect(written.at(-1)).toEqual(both.map(baseOf).sort());
  await converged();
});

test("appProtocol gives an HTTP probe and an Event that says how to change it", async () => {
  const { azure, services, converged } = await runningWorld();
  const web = await services.serve("web", { ports: [{ port: 80, appProtocol: "http" }] });
  const { nodePort } = web.spec.ports[0];
  const probes = () =>
    azure.get(LB).properties.probes.map(({ properties: p }) => [p.protocol, p.port, p.requestPath]);
  expect(probes()).toEqual([["Http", nodePort, "/"]]);
  await services.event("web", new RegExp(`HTTP / .*${nodePort}.*health-probe-request-path`));

  await services.change("web", {
    annotations: { "azure-load-balancer-health-probe-request-path": "/healthz" },
  });
  await expect.poll(probes).toEqual([["Http", nodePort, "/healthz"]]);
  await services.change("web", { annotations: { "port_80_health-probe_protocol": "tcp" } });
  await expect.poll(probes).toEqual([["Tcp", nodePort, undefined]]);
  const { spec } = await services.change("web", { externalTrafficPolicy: "Local" });
  await expect.poll(probes).toEqual([["Http", spec.healthCheckNodePort, "/healthz"]]);
  await converged();
});

test("what the controller has never heard of survives its writes", async () => {
  const { azure, services, addScaleSet, addNodes, startController, converged } = await newWorld();
  const [[instance], [vm]] = [await addScaleSet("pool", 1), await addNodes([azure.addVm("vm")])];
  const novel = { novelty: { nested: [1, null, "kept"] } };
  const frontend = { id: azure.id(`${LB}/frontendIPConfigurations/outbound`) };
  const before = azure.put(LB, {
    sku: { name: "Standard" },
    tags: { Owner: "network team" },
    ...novel,
    properties: {
      ...novel,
      frontendIPConfigurations: [
        { name: "outbound", properties: { publicIPAddress: { id: azure.addPublicIp("out").id }, ...novel } },
      ],
      backendAddressPools: [{ name: "kubernetes", properties: novel }],
      outboundRules: [
        {
          name: "egress",
          properties: {
            frontendIPConfigurations: [frontend],
            backendAddressPool: { id: azure.id(POOL) },
            protocol: "All",
            ...novel,
          },
        },
      ],
      inboundNatRules: [
        {
          name: "ssh",
          properties: {
            frontendIPConfiguration: frontend,
            protocol: "Tcp",
            frontendPort: 2222,
            backendPort: 22,
          },
        },
      ],
    },
  });
  const mark = (...parts) => parts.forEach((part) => Object.assign(part.properties, novel));
  const markProfile = ({ networkInterfaceConfigurations: [nic] }) =>
    mark(nic, nic.properties.ipConfigurations[0]);
  azure.edit(
    NSG,
    (group) => mark(group) ?? group.properties.securityRules.push(handMadeRule("ssh", 100, novel)),
  );
  azure.edit(vm.nicId, (nic) => mark(nic, nic.properties.ipConfigurations[0]));
  azure.edit(
    "virtualMachineScaleSets/pool",
    (set) => mark(set) ?? markProfile(set.properties.virtualMachineProfile.networkProfile),
  );
  azure.edit(instance.id, ({ properties }) => markProfile(properties.networkProfileConfiguration));
  const ids = [LB, NSG, vm.nicId, "virtualMachineScaleSets/pool", instance.id];
  const marks = () =>
    ids.map((id) => JSON.stringify(azure.get(id)).split(JSON.stringify(novel).slice(1, -1)).length - 1);
  expect(marks()).toEqual([5, 2, 2, 3, 2]);

  startController();
  const web = await services.serve("web");
  await expect.poll(() => reached(azure, web)).toEqual(ipsOf([instance, vm]));
  await converged();
  expect(marks()).toEqual([5, 2, 2, 3, 2]);

  await services.remove("web");
  await converged();
  const { tags, properties } = azure.get(LB);
  expect(tags).toEqual(before.tags);
  for (const list of ["frontendIPConfigurations", "outboundRules", "inboundNatRules"]) {
    expect(content(properties[list])).toEqual(content(before.properties[list]));
  }
  expect(azure.poolAddresses(POOL)).toEqual(ipsOf([instance, vm]));
});

describe("where the Go provider goes wrong", () => {
  test("a refused read is not taken for absence during a deletion", async () => {
    const { azure, services, converged } = await runningWorld();
    await services.serve("web");
    await converged();
    const allow = azure.deny(`/subscriptions/${SUBSCRIPTION}`, ["Microsoft.Network/loadBalancers/*"]);
    await services.delete("web");
    await services.warning("web", /AuthorizationFailed|authorization/);
    expect(services.get("web").metadata.finalizers).toEqual([FINALIZER]);
    allow();
    await services.gone("web");
    await expect.poll(() => madeIn(azure)).toEqual([]);
  });

  test("nothing is written until the list of Services is complete", async () => {
    const world = await runningWorld();
    const { cluster, services, azure } = world;
    await services.serve("web");
    await world.converged();
    const blind = GO_CONTROLLER_RULES.filter(({ resources }) => !resources.includes("services"));
    const { kubeconfig } = await cluster.user("blind", blind);
    await world.expectNoWrite(async () => {
      const controller = await world.restartController({ kubeconfig });
      await controller.waitForLog(/forbidden/i);
      await cluster.user("blind", [...blind, rule("services services/status", "list watch patch")]);
    });
    expect(reached(azure, services.get("web"))).toEqual(ipsOf(world.machines));
  });

  test("a load balancer with its own name is found although one has the cluster's", async () => {
    const config = { loadBalancerName: "named" };
    const { azure, services, converged, expectNoWrite, restartController } = await runningWorld({ config });
    const web = await services.serve("web");
    await converged();
    azure.put(INTERNAL_LB, { sku: { name: "Standard" } });
    await expectNoWrite(restartController);
    expect(partsOf(azure, "frontendIPConfigurations", "loadBalancers/named")).toEqual([baseOf(web)]);
    await services.remove("web");
    await expect.poll(() => azure.get("loadBalancers/named")).toBeUndefined();
  });

  test("an existing Basic load balancer is never changed or deleted", async () => {
    const { azure, services, addScaleSet, startController, converged } = await newWorld();
    await addScaleSet();
    const ip = azure.addPublicIp("old", { sku: { name: "Basic" } });
    const frontendIPConfigurations = [{ name: "old", properties: { publicIPAddress: { id: ip.id } } }];
    const basic = azure.put(LB, { sku: { name: "Basic" }, properties: { frontendIPConfigurations } });
    startController();
    await services.create("web");
    await services.warning("web", /Basic/);
    await converged();
    await services.remove("web");
    expect([azure.get(LB), madeIn(azure)]).toEqual([basic, ["kubernetes", "old"]]);
  });

  test("a pool that merely has a Service's name stays if something else uses it", async () => {
    const { azure, services, converged } = await runningWorld();
    await services.serve("first");
    const pool = azure.put(`${LB}/backendAddressPools/default-web`, {});
    const { nicId } = azure.addVm("bastion");
    azure.edit(
      nicId,
      (nic) =>
        (nic.properties.ipConfigurations[0].properties.loadBalancerBackendAddressPools = [{ id: pool.id }]),
    );
    await services.serve("web");
    await services.remove("web");
    await converged();
    expect(azure.poolAddresses(pool.id)).toHaveLength(1);
  });

  test("a wanted tag in another case is kept, while systemTags removes others", async () => {
    const config = { tags: "team=web,Cost=1", systemTags: "aks-" };
    const { azure, services, addScaleSet, startController, converged } = await newWorld({ config });
    await addScaleSet();
    azure.edit(NSG, (group) => (group.tags = { TEAM: "Web", "AKS-managed": "x", stale: "y" }));
    startController();
    const web = await services.serve("web");
    await converged();
    expect(azure.get(NSG).tags).toEqual({ TEAM: "Web", "AKS-managed": "x", Cost: "1" });
    expect(azure.get(LB).tags).toEqual({ team: "web", Cost: "1" });
    expect(azure.get(publicIpOf(web)).tags).toMatchObject({
      team: "web",
      "k8s-azure-service": "default/web",
    });
  });

  test("going from dual to single stack releases the other family's address", async () => {
    const { azure, services, machines, converged } = await runningWorld({ ipv6: true });
    const web = await services.serve("web", DUAL_STACK);
    expect(namesOf(azure.list("publicIPAddresses"))).toEqual(
      ["", "-IPv6"].map((end) => `kubernetes-${baseOf(web)}${end}`),
    );
    await services.change("web", {
      ipFamilyPolicy: "SingleStack",
      ipFamilies: ["IPv4"],
      clusterIPs: [web.spec.clusterIP],
    });
    await expect.poll(() => namesOf(azure.list("publicIPAddresses"))).toEqual([`kubernetes-${baseOf(web)}`]);
    await converged();
    expect(services.addresses("web")).toEqual([azure.get(publicIpOf(web)).properties.ipAddress]);
    expect(securityRules(azure).flatMap(({ destinations }) => destinations)).toEqual(
      services.addresses("web"),
    );
    expect(reached(azure, services.get("web"))).toEqual(ipsOf(machines));
  });

  test("an IPv6 Service that becomes dual keeps its address, and no IP's version is rewritten", async () => {
    const { azure, services, converged } = await runningWorld({ ipv6: true });
    const address = addressOf(await services.serve("web", { ipFamilies: ["IPv6"] }));
    await services.change("web", { ipFamilyPolicy: "RequireDualStack", ipFamilies: ["IPv6", "IPv4"] });
    await expect
      .poll(() => services.addresses("web").toSorted())
      .toEqual([expect.stringMatching(/^20\./), address]);
    await converged();
    await services.remove("web");
    await expect.poll(() => madeIn(azure)).toEqual([]);
    expect(refusals(azure)).toEqual([]);
  });
});

test("what is deleted by hand is put back, with an Event", async () => {
  const { azure, services, machines, converged } = await runningWorld();
  const web = await services.serve("web");
  const damages = [
    () => azure.remove(`${LB}/loadBalancingRules/${baseOf(web)}-TCP-80`),
    () => azure.edit(NSG, ({ properties }) => (properties.securityRules = [])),
    () =>
      azure.edit(machines[0].id, ({ properties }) => {
        const [nic] = properties.networkProfileConfiguration.networkInterfaceConfigurations;
        nic.properties.ipConfigurations[0].properties.loadBalancerBackendAddressPools = [];
      }),
  ];
  for (const damage of damages) {
    await expect.poll(() => azure.busy() || reached(azure, web)).toEqual(ipsOf(machines));
    damage();
    expect(reached(azure, web)).not.toEqual(ipsOf(machines));
  }
  await expect.poll(() => reached(azure, web)).toEqual(ipsOf(machines));
  await services.event("web", /^DriftRepaired/);
  expect(services.addresses("web")).toEqual([addressOf(web)]);
  await converged();
});
