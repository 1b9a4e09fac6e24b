import { describe, expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import {
  addressOf,
  content,
  INTERNAL,
  INTERNAL_LB,
  ipsOf,
  LB,
  madeIn,
  namesOf,
  partsOf,
  publicIpOf,
  reached,
  refusals,
  securityRules,
} from "./lookups.ts";
import { baseOf } from "./wanted.ts";
import { useWorlds } from "./worlds.ts";

const { runningWorld } = useWorlds();

test("a user's own IP is used, and never tagged or deleted", async () => {
  const { azure, services, machines, converged } = await runningWorld();
  azure.addGroup("mine");
  const ip = azure.addPublicIp(azure.id("publicIPAddresses/Own-IP", { group: "mine" }));
  const group = { "azure-load-balancer-resource-group": "mine" };
  const pinned = { loadBalancerIP: ip.properties.ipAddress, annotations: group };
  const named = { annotations: { ...group, "azure-pip-name": "Own-IP" } };
  // The Go provider does not find a name that is given in another case.
  const lowerCase = { annotations: { ...group, "azure-pip-name": "own-ip" }, externalTrafficPolicy: "Local" };
  for (const fields of [pinned, pinned, named, lowerCase]) {
    const web = await services.serve("web", fields);
    expect(addressOf(web)).toBe(ip.properties.ipAddress);
    await expect.poll(() => reached(azure, web)).toEqual(ipsOf(machines));
    await services.remove("web");
  }
  await converged();
  expect(content(azure.get(ip.id))).toEqual(content(ip));
  expect([madeIn(azure), azure.writes({ type: "publicIPAddresses" })]).toEqual([["Own-IP"], []]);
});

describe("a shared address", () => {
  test("two Services have one frontend, a third on a taken port warns, and the survivor keeps its own", async () => {
    const { azure, services, machines, converged, settle, expectNoWrite } = await runningWorld();
    const address = azure.addPublicIp("shared").properties.ipAddress;
    const annotations = { "azure-pip-name": "shared" };
    const a = await services.serve("a", { annotations });
    const b = await services.serve("b", { annotations, ports: [443] });
    expect([addressOf(a), addressOf(b)]).toEqual([address, address]);
    expect(partsOf(azure, "frontendIPConfigurations")).toEqual([baseOf(a)]);
    expect(partsOf(azure, "loadBalancingRules")).toEqual(
      [`${baseOf(a)}-TCP-80`, `${baseOf(b)}-TCP-443`].sort(),
    );

    await settle();
    await expectNoWrite(async () => {
      await services.create("clash", { annotations });
      await services.warning("clash", /80/);
      expect(services.addresses("clash")).toEqual([]);
      await services.remove("clash");
    });

    await services.remove("a");
    await converged();
    expect([reached(azure, b, { port: 443 }), reached(azure, b)]).toEqual([ipsOf(machines), []]);
    expect(partsOf(azure, "probes")).toEqual([`${baseOf(b)}-TCP-443`]);
    expect(securityRules(azure)).toMatchObject([{ destinations: [address], ports: ["443"] }]);
    await services.remove("b");
    await expect.poll(() => madeIn(azure)).toEqual(["shared"]);
  });

  test("that the controller made lists its users, and goes with the last", async () => {
    const { azure, services, converged } = await runningWorld();
    const first = await services.serve("first");
    const users = () => azure.get(publicIpOf(first))?.tags["k8s-azure-service"];
    await services.serve("second", { loadBalancerIP: addressOf(first), ports: [443] });
    await expect.poll(users).toBe("default/first,default/second");
    await services.remove("first");
    await converged();
    expect([users(), services.addresses("second")]).toEqual(["default/second", [addressOf(first)]]);
    await services.remove("second");
    await expect.poll(() => madeIn(azure)).toEqual([]);
  });

  // The Go provider replaces the frontend under the other Service's rules.
  test.each([
    ["public", {}, LB, "192.0.2.1"],
    ["internal", INTERNAL, INTERNAL_LB, "10.2.0.1"],
  ])(
    "stays for the other Service when its %s creator asks for another",
    async (kind, annotations, balancer, from) => {
      const { azure, services, machines, converged } = await runningWorld();
      const [one, two] =
        kind === "public"
          ? ["one", "two"].map((name) => azure.addPublicIp(name).properties.ipAddress)
          : ["10.0.9.1", "10.0.9.2"];
      await services.serve("creator", { annotations, loadBalancerIP: one });
      const guest = await services.serve("guest", { annotations, loadBalancerIP: one, ports: [443] });
      const guestReached = () => reached(azure, guest, { from, port: 443 });
      await expect.poll(guestReached).toEqual(ipsOf(machines));
      const sizes = new Set();
      azure.afterOperation(() => sizes.add(guestReached().length));

      await services.change("creator", { loadBalancerIP: two });
      const answered = async () =>
        addressOf(services.get("creator")) === two ||
        (await services.events("creator", "Warning")).length > 0;
      await expect.poll(answered).toBe(true);
      await converged();
      expect([guestReached(), services.addresses("guest"), sizes.has(0)]).toEqual([
        ipsOf(machines),
        [one],
        false,
      ]);

      await services.remove("guest");
      await expect.poll(() => services.addresses("creator")).toEqual([two]);
      await expect.poll(() => partsOf(azure, "frontendIPConfigurations", balancer)).toHaveLength(1);
      expect(refusals(azure)).toEqual([]);
    },
  );
});

test("a Failed public IP is written again, not replaced", async () => {
  const { azure, services, machines, converged } = await runningWorld();
  azure.inject({ method: "PUT", type: "publicIPAddresses" }, faults.failedOperation(), { times: 1 });
  const web = await services.serve("web");
  await services.warning("web", /fail/i);

  azure.setState(publicIpOf(web), "Failed");
  await services.change("web", { ports: [443] });
  await expect.poll(() => reached(azure, web, { port: 443 })).toEqual(ipsOf(machines));
  await converged();
  expect(azure.get(publicIpOf(web)).properties).toMatchObject({
    provisioningState: "Succeeded",
    ipAddress: addressOf(web),
  });
  expect(azure.writes({ method: "DELETE" })).toEqual([]);
});

test("after a 412 the IP is read again, and keeps someone else's tag", async () => {
  const { azure, services, converged } = await runningWorld();
  const ip = publicIpOf(await services.serve("web"));
  await converged();
  azure.clearCalls();
  const undo = azure.beforeWrite(() => {
    azure.edit(ip, ({ tags }) => (tags.auditor = "was here"));
    undo();
  });
  await services.change("web", { annotations: { "azure-dns-label-name": "shop" } });
  await expect.poll(() => azure.get(ip).properties.dnsSettings?.domainNameLabel).toBe("shop");
  await converged();
  expect(azure.get(ip).tags).toMatchObject({
    auditor: "was here",
    "k8s-azure-dns-label-service": "default/web",
  });
  const [stale, fresh, ...more] = azure.writes();
  expect([stale.status, fresh.status, fresh.ifMatch === stale.ifMatch, more]).toEqual([412, 200, false, []]);
  expect(await services.events("web", "Warning")).toEqual([]);
});

test("an address that cannot be had warns with the cause, and harms nobody", async () => {
  const { azure, services, machines } = await runningWorld();
  const holder = await services.serve("holder", { annotations: { "azure-dns-label-name": "taken" } });
  const { nicId } = azure.addVm("bastion");
  const { id } = azure.addPublicIp("attached");
  azure.edit(nicId, (nic) => (nic.properties.ipConfigurations[0].properties.publicIPAddress = { id }));
  const cases = {
    "no-such-name": [{ annotations: { "azure-pip-name": "missing" } }, /missing/],
    "no-such-address": [{ loadBalancerIP: "20.9.9.9" }, /20\.9\.9\.9/],
    "no-such-group": [{ annotations: { "azure-load-balancer-resource-group": "nowhere" } }, /nowhere/],
    "no-such-subnet": [
      { annotations: { ...INTERNAL, "azure-load-balancer-internal-subnet": "void" } },
      /void/,
    ],
    "outside-subnet": [{ annotations: INTERNAL, loadBalancerIP: "10.3.0.9" }, /10\.3\.0\.9/],
    "a-nodes-address": [
      { annotations: INTERNAL, loadBalancerIP: machines[0].ip },
      new RegExp(machines[0].ip),
    ],
    "in-use": [{ annotations: { "azure-pip-name": "attached" } }, /attached/],
    "label-in-use": [{ annotations: { "azure-dns-label-name": "taken" } }, /taken/],
  };
  await Promise.all(Object.entries(cases).map(([name, [fields]]) => services.create(name, fields)));
  const others = await Promise.all([
    services.serve("public"),
    services.serve("internal", { annotations: INTERNAL }),
  ]);
  for (const [name, [, cause]] of Object.entries(cases)) {
    await services.warning(name, cause);
    expect(services.addresses(name), name).toEqual([]);
  }
  await Promise.all(Object.keys(cases).map(services.remove));
  expect(namesOf(azure.list("publicIPAddresses"))).toEqual([
    "attached",
    ...[holder, others[0]].map((s) => `kubernetes-${baseOf(s)}`).sort(),
  ]);
  for (const name of ["holder", "public", "internal"])
    expect(await services.events(name, "Warning"), name).toEqual([]);
});

test("other IP tags mean a new address, unless they may change in place", async () => {
  const { azure, services, converged, restartController } = await runningWorld();
  const tagged = (tag) => ({ annotations: { "azure-pip-ip-tags": `RoutingPreference=${tag}` } });
  const web = await services.serve("web", tagged("Internet"));
  const tagOf = () => azure.live(publicIpOf(web))?.properties.ipTags[0].tag;
  await services.change("web", tagged("Microsoft"));
  await expect.poll(tagOf).toBe("Microsoft");
  const second = azure.get(publicIpOf(web)).properties.ipAddress;
  expect(second).not.toBe(addressOf(web));
  await expect.poll(() => services.addresses("web")).toEqual([second]);

  azure.settings.mutableIpTags = true;
  await restartController({ config: { enableIPTagMutationForExistingPublicIP: true } });
  await services.change("web", tagged("Internet"));
  await expect.poll(tagOf).toBe("Internet");
  await converged();
  expect([services.addresses("web"), refusals(azure)]).toEqual([[second], []]);
  expect(securityRules(azure)).toMatchObject([{ destinations: [second] }]);
});

test("an IP with the oldest tag names is recognised, and one of another cluster is not", async () => {
  const { azure, services, converged, stopControllers, startController } = await runningWorld();
  const web = await services.serve("web");
  await stopControllers();
  azure.edit(
    publicIpOf(web),
    (ip) => (ip.tags = { service: "default/web", "kubernetes-cluster-name": "kubernetes" }),
  );
  azure.addPublicIp("twin", {
    tags: { "k8s-azure-service": "default/web", "k8s-azure-cluster-name": "another" },
  });
  startController();
  await expect.poll(() => azure.get(publicIpOf(web)).tags["k8s-azure-service"]).toBe("default/web");
  await converged();
  expect(services.addresses("web")).toEqual([addressOf(web)]);
  await services.remove("web");
  await expect.poll(() => madeIn(azure)).toEqual(["twin"]);
});

test("an IP in a group that the annotation no longer names is not leaked", async () => {
  const { azure, services, converged } = await runningWorld();
  for (const group of ["one", "two"]) azure.addGroup(group);
  const groups = () => azure.list("publicIPAddresses").map(({ id }) => id.split("/")[4]);
  await services.serve("web", { annotations: { "azure-load-balancer-resource-group": "one" } });
  expect(groups()).toEqual(["one"]);
  await services.change("web", { annotations: { "azure-load-balancer-resource-group": "two" } });
  await expect.poll(groups).toEqual(["two"]);
  await converged();
  await services.remove("web");
  await expect.poll(() => madeIn(azure)).toEqual([]);
});
