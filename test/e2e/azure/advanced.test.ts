import { describe, expect, test } from "vitest";
import { SUBSCRIPTION, TENANT } from "../../support/azure/simulator/index.ts";
import {
  addressOf,
  INTERNAL,
  INTERNAL_LB,
  IP_POOLS,
  ipsOf,
  LB,
  madeIn,
  namesOf,
  NSG,
  partsOf,
  POOL,
  publicIpOf,
  refusals,
  securityRules,
} from "./lookups.ts";
import { baseOf } from "./wanted.ts";
import { useWorlds } from "./worlds.ts";

const { newWorld, runningWorld } = useWorlds();

const LINKED = { ...INTERNAL, "azure-pls-create": "true" };

describe("a private link service", () => {
  const linkOf = (service) => `privateLinkServices/pls-${baseOf(service)}`;

  test("follows its annotations, outlasts them, and goes with its frontend, connections first", async () => {
    const { azure, services, converged } = await runningWorld();
    const db = await services.serve("db", { annotations: LINKED });
    const link = linkOf(db);
    expect(azure.get(link)).toMatchObject({
      tags: { "k8s-azure-cluster-name": "kubernetes", "k8s-azure-owner-service": "default/db" },
      properties: {
        ipConfigurations: [{ name: `nodes-pls-${baseOf(db)}-dynamic-0`, properties: { primary: true } }],
      },
    });
    expect(azure.get("virtualNetworks/vnet/subnets/nodes").properties).toMatchObject({
      privateLinkServiceNetworkPolicies: "Disabled",
      networkSecurityGroup: { id: azure.id(NSG) },
    });
    for (const name of ["one", "two"]) azure.put(`${link}/privateEndpointConnections/${name}`, {});

    await services.change("db", {
      annotations: {
        "azure-pls-ip-configuration-subnet": "other",
        "azure-pls-ip-configuration-ip-address-count": "2",
        "azure-pls-ip-configuration-ip-address": "10.1.0.7",
        "azure-pls-visibility": "a *",
      },
    });
    await expect.poll(() => azure.get(link).properties.visibility).toEqual({ subscriptions: ["*"] });
    expect(namesOf(azure.get(link).properties.ipConfigurations)).toEqual(
      ["dynamic-0", "static-10.1.0.7"].map((end) => `other-pls-${baseOf(db)}-${end}`),
    );

    azure.setState(link, "Failed");
    await expect.poll(() => azure.get(link).properties.provisioningState).toBe("Succeeded");
    await services.change("db", { annotations: { "azure-pls-create": null } });
    await converged();
    expect(azure.get(link).properties.privateEndpointConnections).toHaveLength(2);

    await services.remove("db");
    await expect.poll(() => madeIn(azure)).toEqual([]);
    expect(refusals(azure)).toEqual([]);
  });

  test("is shared on a shared frontend, where only its owner may shape it", async () => {
    const { azure, services, converged } = await runningWorld();
    const loadBalancerIP = "10.0.9.9";
    const owner = await services.serve("owner", { annotations: LINKED, loadBalancerIP });
    await services.serve("guest", { annotations: LINKED, loadBalancerIP, ports: [443] });
    await services.create("pushy", {
      annotations: { ...LINKED, "azure-pls-fqdns": "x.example" },
      loadBalancerIP,
      ports: [8080],
    });
    await services.warning("pushy", /default\/owner/);
    await services.change("owner", { annotations: { "azure-pls-name": "renamed" } });
    await services.warning("owner", /renamed/);

    // In this order, so that it is never left to ask without the owner.
    await services.delete("pushy");
    await Promise.all([services.remove("owner"), services.gone("pushy")]);
    await converged();
    expect(azure.list("privateLinkServices").map(({ id }) => id)).toEqual([azure.id(linkOf(owner))]);
    expect(azure.get(linkOf(owner)).properties.fqdns ?? []).toEqual([]);
    await services.remove("guest");
    await expect.poll(() => madeIn(azure)).toEqual([]);
  });

  // The Go provider deletes it, and with it its consumers' connections.
  test("that a user made is never deleted: it is reported, and keeps the frontend", async () => {
    const { azure, services, converged } = await runningWorld();
    const db = await services.serve("db", { annotations: INTERNAL });
    const subnet = azure.edit(
      "virtualNetworks/vnet/subnets/other",
      ({ properties }) => (properties.privateLinkServiceNetworkPolicies = "Disabled"),
    );
    azure.put("privateLinkServices/mine", {
      properties: {
        loadBalancerFrontendIpConfigurations: [
          { id: azure.id(`${INTERNAL_LB}/frontendIPConfigurations/${baseOf(db)}`) },
        ],
        ipConfigurations: [{ name: "nat", properties: { primary: true, subnet: { id: subnet.id } } }],
      },
    });
    await services.delete("db");
    await services.warning("db", /mine/);
    await converged();
    expect(partsOf(azure, "frontendIPConfigurations", INTERNAL_LB)).toEqual([baseOf(db)]);
    expect(azure.writes({ type: /^privateLink/ })).toEqual([]);
    azure.remove("privateLinkServices/mine");
    await services.gone("db");
  });

  test("is refused as the ninth of a load balancer before a write, until there is room", async () => {
    const { azure, services } = await runningWorld();
    await Promise.all(
      Array.from({ length: 8 }, (_, at) => services.serve(`db-${at}`, { annotations: LINKED })),
    );
    await services.create("ninth", { annotations: LINKED });
    await services.warning("ninth", /\b8\b/);
    await services.remove("db-0");
    expect(azure.get(linkOf(await services.ready("ninth")))).toBeDefined();
    expect(refusals(azure)).toEqual([]);
  });
});

describe("network resources in another subscription", () => {
  const place = { subscription: "0d0d0d0d-0000-4000-8000-000000000004" };
  const OTHER_TENANT = "0e0e0e0e-0000-4000-8000-000000000005";

  async function splitWorld(tenant: string, config = {}) {
    const world = await newWorld({
      exposure: false,
      config: {
        networkResourceSubscriptionID: place.subscription,
        networkResourceTenantID: tenant,
        ...config,
      },
    });
    const { azure } = world;
    azure.addSubscription(place.subscription, tenant);
    azure.addGroup("rg", place.subscription);
    const subnet = `${azure.addNetwork(place).id}/subnets/nodes`;
    const machines = await world.addNodes([
      ...azure.addScaleSet("pool", 2, { subnet }),
      azure.addVm("lone", { subnet }),
    ]);
    world.startController();
    return { ...world, machines };
  }

  test.each([
    ["the same", TENANT],
    ["another", OTHER_TENANT],
  ])("of %s tenant are made there, and machines join from here", async (_, tenant) => {
    const { azure, services, machines, converged } = await splitWorld(tenant);
    const web = await services.serve("web");
    await services.serve("db", { annotations: LINKED });
    await expect.poll(() => azure.poolAddresses(azure.id(POOL, place))).toEqual(ipsOf(machines));
    expect(securityRules(azure, azure.id(NSG, place))).toMatchObject([{ destinations: [addressOf(web)] }]);
    await converged();
    await Promise.all(["web", "db"].map(services.remove));
    await expect.poll(() => madeIn(azure)).toEqual([]);
    const here = azure.writes({ subscription: SUBSCRIPTION }).map(({ type }) => type.split("/")[0]);
    expect(new Set(here)).toEqual(new Set(["virtualMachineScaleSets", "networkInterfaces"]));
    expect(azure.calls.filter(({ status }) => status === 401 || status === 403)).toEqual([]);
  });

  test("give a pool of addresses their own virtual network, unless it already names one", async () => {
    const { azure, services, settle, expectNoWrite } = await splitWorld(TENANT, IP_POOLS);
    await services.serve("web");
    await settle();
    const pool = azure.id(POOL, place);
    expect(azure.get(pool).properties.virtualNetwork.id).toBe(azure.id("virtualNetworks/vnet", place));
    await expectNoWrite(() =>
      azure.edit(pool, ({ properties }) => (properties.virtualNetwork.id = azure.id("virtualNetworks/vnet"))),
    );
  });
});

test("in an extended location, new resources name it and have no zones", async () => {
  const config = { extendedLocationName: "losangeles", extendedLocationType: "edgezone" };
  const { azure, services, addScaleSet, startController, converged } = await newWorld({ config });
  const extendedLocation = { name: "losangeles", type: "EdgeZone" };
  await addScaleSet("pool", 1, { extendedLocation });
  startController();
  const [web, db] = await Promise.all([services.serve("web"), services.serve("db", { annotations: LINKED })]);
  await converged();
  for (const path of [LB, INTERNAL_LB, publicIpOf(web), `privateLinkServices/pls-${baseOf(db)}`]) {
    expect(azure.get(path).extendedLocation, path).toEqual(extendedLocation);
    expect(JSON.stringify(azure.get(path)), path).not.toMatch(/"zones":\["/);
  }
  expect(azure.writes({ type: "virtualMachineScaleSets" })[0].body.extendedLocation).toEqual(
    extendedLocation,
  );
});

test("the resource-locker Lease is held around writes, and another holder is waited for", async () => {
  const { azure, cluster, services, converged } = await runningWorld();
  const path = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/aks-managed-resource-locker";
  const holders = new Set();
  azure.beforeWrite(async () => void holders.add((await cluster.find(path))?.spec.holderIdentity));
  await services.serve("first");
  await converged();
  await expect
    .poll(() => cluster.get(path))
    .toMatchObject({
      metadata: {
        annotations: { "aks-managed-resource-locker-previous-holder": "cloud-controller-manager" },
      },
      spec: { holderIdentity: "", leaseDurationSeconds: 900 },
    });

  const now = new Date().toISOString().replace("Z", "000Z");
  await cluster.patch(path, { spec: { holderIdentity: "upgrader", acquireTime: now, renewTime: now } });
  await services.create("second");
  await expect.poll(() => JSON.stringify(services.get("second").status)).toContain("upgrader");
  await cluster.patch(path, {
    spec: { renewTime: "2020-01-01T00:00:00.000000Z", acquireTime: "2020-01-01T00:00:00.000000Z" },
  });
  await services.ready("second");
  expect(holders).toEqual(new Set(["cloud-controller-manager"]));
});
