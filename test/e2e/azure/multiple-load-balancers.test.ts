import { expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import {
  addressOf,
  INTERNAL,
  IP_POOLS,
  ipsOf,
  madeIn,
  namesOf,
  partsOf,
  reached,
  refusals,
} from "./lookups.ts";
import { baseOf } from "./wanted.ts";
import { useWorlds } from "./worlds.ts";

const { newWorld } = useWorlds();

const on = (names: string | null) => ({ "azure-load-balancer-configurations": names });

/** The entries "kubernetes" and "second", whose primary scale sets are `first` and `second`. */
async function twoEntries(more = {}, config = {}) {
  const entries = (secondEntry) => ({
    multipleStandardLoadBalancerConfigurations: [
      { name: "kubernetes", primaryVMSet: "first" },
      { name: "second", primaryVMSet: "second", ...secondEntry },
    ],
  });
  const world = await newWorld({
    config: { ...IP_POOLS, loadBalancerBackendPoolUpdateIntervalInSeconds: 1, ...entries(more), ...config },
  });
  const homeOf = (service) =>
    world.azure
      .list("loadBalancers")
      .filter(({ properties }) =>
        namesOf(properties.loadBalancingRules).some((name) => name.startsWith(baseOf(service))),
      )
      .map(({ name }) => name)
      .join();
  const [first, second] = [await world.addScaleSet("first", 2), await world.addScaleSet("second", 2)];
  return { ...world, entries, homeOf, first, second };
}

test("Services and nodes are spread, and a restart reads their places back from Azure", async () => {
  const world = await twoEntries();
  const { azure, services, homeOf } = world;
  world.startController();
  const a = await services.serve("a", { ports: [80, 81, 82] });
  await expect.poll(() => reached(azure, a)).toEqual(ipsOf([...world.first, ...world.second]));
  const later = [await services.serve("b"), await services.serve("c")];
  expect([a, ...later].map(homeOf)).toEqual(["kubernetes", "second", "second"]);
  await expect
    .poll(() => [reached(azure, a), reached(azure, later[0])])
    .toEqual([ipsOf(world.first), ipsOf(world.second)]);

  const loose = await world.addScaleSet("loose", 2);
  await expect.poll(() => [reached(azure, a).length, reached(azure, later[0]).length]).toEqual([3, 3]);
  await services.remove("a").then(() => services.serve("d"));
  const pools = () =>
    ["kubernetes", "second"].map((name) =>
      azure.poolAddresses(`loadBalancers/${name}/backendAddressPools/kubernetes`),
    );
  const all = ipsOf([...world.first, ...world.second, ...loose]);
  await expect.poll(() => pools().flat().sort()).toEqual(all);
  await world.settle();
  expect(pools().flat().sort()).toEqual(all);
  await world.expectNoWrite(() =>
    world.restartController({ config: world.entries({ allowServicePlacement: false }) }),
  );
  expect(homeOf(await services.serve("e", { ports: [80] }))).toBe("kubernetes");
});

test.each([
  ["public", {}, ""],
  ["internal", INTERNAL, "-internal"],
])("a Service moves with its %s address", async (_, annotations, suffix) => {
  const { azure, services, homeOf, startController, converged } = await twoEntries();
  startController();
  const web = await services.serve("web", { annotations: { ...annotations, ...on("kubernetes") } });
  await services.change("web", { annotations: on(" Second ") });
  await expect
    .poll(() => [homeOf(web), namesOf(azure.list("loadBalancers"))])
    .toEqual([`second${suffix}`, [`second${suffix}`]]);
  await converged();
  expect([services.addresses("web"), azure.listeners()[0].address]).toEqual([
    [addressOf(web)],
    addressOf(web),
  ]);
  expect(refusals(azure)).toEqual([]);
});

test("a placement that cannot be made warns, and changes nothing", async () => {
  const world = await twoEntries();
  const { services, homeOf } = world;
  world.startController();
  const host = await services.serve("host", { annotations: on("second") });
  const guest = await services.serve("guest", { loadBalancerIP: addressOf(host), ports: [443] });
  expect(homeOf(guest)).toBe("second");
  await world.settle();
  await world.expectNoWrite(async () => {
    await services.change("host", { annotations: on("kubernetes") });
    await services.create("nowhere", { annotations: on("third") });
    await services.create("both", {
      annotations: on("second"),
      loadBalancerIP: addressOf(host),
      ports: [8080],
    });
    await services.warning("host", /guest|use|shar/);
    await services.warning("nowhere", /third/);
    await services.warning("both", /azure-load-balancer-configurations/);
  });
  await Promise.all(["nowhere", "both", "guest"].map(services.remove));
  await expect.poll(() => homeOf(host)).toBe("kubernetes");
});

test("selectors place Services by their namespace, and nodes by their labels", async () => {
  const world = await twoEntries({
    serviceNamespaceSelector: { matchExpressions: [{ key: "tier", operator: "In", values: ["gold"] }] },
    nodeSelector: { matchLabels: { edge: "yes" } },
  });
  const { azure, cluster, services, homeOf } = world;
  await cluster.post("/api/v1/namespaces", { metadata: { name: "shop", labels: { tier: "gold" } } });
  const edge = await world.addScaleSet("edge", 1, { node: { labels: { edge: "yes" } } });
  // The Go chart grants no access to namespaces.
  world.startController({ kubeconfig: cluster.kubeconfig });
  const placed = [await services.serve("shop/web"), await services.serve("a"), await services.serve("b")];
  expect(placed.map(homeOf)).toEqual(["second", "kubernetes", "kubernetes"]);
  await expect.poll(() => reached(azure, placed[0])).toEqual(ipsOf([...world.second, ...edge]));
  await world.converged();
});

test("a Local Service's pool follows all its slices, in the load balancer's group, and goes with it", async () => {
  const world = await twoEntries({}, { loadBalancerResourceGroup: "balancers" });
  const { azure, cluster, services, first, second } = world;
  azure.addGroup("balancers");
  const balancer = azure.id("loadBalancers/kubernetes", { group: "balancers" });
  const members = () => azure.poolAddresses(`${balancer}/backendAddressPools/default-web`);
  const slicePath = (name) => `/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/${name}`;
  const slice = (name, machines) =>
    cluster.apply(slicePath(name), {
      ...{ apiVersion: "discovery.k8s.io/v1", kind: "EndpointSlice", addressType: "IPv4" },
      metadata: { name, labels: { "kubernetes.io/service-name": "web" } },
      endpoints: machines.map(({ name }, at) => ({
        addresses: [`10.244.0.${at + 1}`],
        nodeName: name,
        conditions: { ready: false },
      })),
    });
  world.startController();
  await services.serve("resident");
  await services.serve("web", { externalTrafficPolicy: "Local", annotations: on("kubernetes") });
  expect(members()).toEqual(ipsOf([...first, ...second]));

  await slice("one", first);
  await slice("two", [first[0], second[0]]);
  await expect.poll(members).toEqual(ipsOf([...first, second[0]]));
  const fault = azure.inject({ kind: "write" }, faults.serverError(), { times: 1 });
  await slice("one", []);
  await expect.poll(members).toEqual(ipsOf([first[0], second[0]]));
  expect(fault.hits).toBe(1);
  await slice("one", [first[1]]);
  await cluster.delete(slicePath("two"));
  await expect.poll(members).toEqual([first[1].ip]);
  await world.converged();

  const pools = () => partsOf(azure, "backendAddressPools", balancer);
  await services.change("web", { externalTrafficPolicy: "Cluster" });
  await expect.poll(pools).toEqual(["kubernetes"]);
  await services.change("web", { externalTrafficPolicy: "Local" });
  await expect.poll(pools).toEqual(["default-web", "kubernetes"]);
  await services.remove("web");
  expect(pools()).toEqual(["kubernetes"]);
  await services.remove("resident");
  await expect.poll(() => madeIn(azure)).toEqual([]);
});
