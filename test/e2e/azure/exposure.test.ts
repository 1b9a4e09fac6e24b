import { describe, expect, test } from "vitest";
import { faults } from "../../support/azure/simulator/index.ts";
import {
  addressOf,
  content,
  DENY_ALL,
  handMadeRule,
  INTERNAL,
  IP_POOLS,
  ipsOf,
  LB,
  madeIn,
  NSG,
  reached,
  refusals,
  securityRules,
} from "./lookups.ts";
import { baseOf } from "./wanted.ts";
import { useWorlds } from "./worlds.ts";

const { runningWorld } = useWorlds();

/** `count` ranges of which no two are adjacent. */
const scattered = (count: number, first = 100) =>
  Array.from({ length: count }, (_, at) => `${first}.${at >> 7}.${(at & 127) * 2}.0/24`);

/** One plan for so many ranges or ports can take as long as the usual period. */
const LARGE = { exposure: false, flags: ["--cloud-resync-period=1s"] };

describe("the security group", () => {
  test("a rule goes with its last user, and a hand-made one never changes", async () => {
    const { azure, services, converged } = await runningWorld();
    const handMade = content(azure.put(`${NSG}/securityRules/ssh`, handMadeRule("ssh", 500)));
    const [a, b] = await Promise.all(["a", "b"].map((name) => services.serve(name)));
    const managed = () => securityRules(azure).filter(({ name }) => name !== "ssh");
    expect(managed()).toMatchObject([{ priority: 501, destinations: [a, b].map(addressOf).sort() }]);
    await services.remove("a");
    expect(managed()).toMatchObject([{ priority: 501, destinations: [addressOf(b)] }]);
    await services.remove("b");
    await converged();
    expect([content(azure.get(NSG).properties.securityRules), refusals(azure)]).toEqual([[handMade], []]);
  });

  test("1,200 ranges fit one rule, and more than Azure holds are refused for that Service alone", async () => {
    const { azure, services, machines, converged } = await runningWorld(LARGE);
    const many = await services.serve("many", { loadBalancerSourceRanges: scattered(1200) });
    expect(securityRules(azure)).toMatchObject([{ sources: scattered(1200).sort() }]);
    await expect.poll(() => reached(azure, many, { from: "100.9.2.7" })).toEqual(ipsOf(machines));
    expect([reached(azure, many, { from: "100.9.3.7" }), reached(azure, many)]).toEqual([[], []]);

    await services.create("too-many", { loadBalancerSourceRanges: scattered(4001) });
    await services.create("too-many-together", { loadBalancerSourceRanges: scattered(3000, 101) });
    const other = await services.serve("other");
    for (const name of ["too-many", "too-many-together"]) {
      await services.warning(name, /4,?000/);
      expect(services.addresses(name)).toEqual([]);
    }
    await converged();
    expect(securityRules(azure).map(({ destinations }) => destinations)).toEqual(
      [many, other].map((s) => [addressOf(s)]),
    );
    expect(refusals(azure)).toEqual([]);
  });

  test("a denied sender never gets through, from the first write to the last", async () => {
    // The invariants that every test checks do the work; unequal latencies give a wrong order its chance.
    const { azure, services, machines, converged } = await runningWorld();
    for (const slow of ["networkSecurityGroups", "loadBalancers"]) {
      azure.settings.latencyMs = ({ type }) => (type === slow ? 200 : 0);
      const db = await services.serve("db", {
        annotations: { ...INTERNAL, ...DENY_ALL },
        loadBalancerSourceRanges: ["10.2.0.0/16"],
      });
      await expect.poll(() => reached(azure, db, { from: "10.2.0.1" })).toEqual(ipsOf(machines));
      expect(reached(azure, db, { from: "10.3.0.1" })).toEqual([]);
      await services.change("db", {
        ports: [443],
        loadBalancerSourceRanges: null,
        annotations: { [Object.keys(DENY_ALL)[0]]: null },
      });
      await expect.poll(() => reached(azure, db, { from: "10.3.0.1", port: 443 })).toEqual(ipsOf(machines));
      await services.change("db", {
        ports: [80],
        loadBalancerSourceRanges: ["10.2.0.0/16"],
        annotations: DENY_ALL,
      });
      await expect.poll(() => reached(azure, db, { from: "10.2.0.1" })).toEqual(ipsOf(machines));
      await services.remove("db");
    }
    await converged();
    expect(madeIn(azure)).toEqual([]);
  });

  test("a deny rule stays until the write that closes the port is known to have succeeded", async () => {
    const latencyMs = ({ type }) => (type === "loadBalancers" ? 800 : 0);
    const { azure, services, settle } = await runningWorld({ config: IP_POOLS });
    const fields = { annotations: { ...INTERNAL, ...DENY_ALL }, loadBalancerSourceRanges: ["10.2.0.0/16"] };
    const cases = { lost: faults.lostReply(), failed: faults.failedOperation(), last: faults.lostReply() };
    await Promise.all(Object.keys(cases).map((name) => services.serve(name, fields)));
    await settle();
    azure.settings.latencyMs = latencyMs;
    for (const [name, fault] of Object.entries(cases)) {
      azure.inject({ kind: "write", type: "loadBalancers" }, fault, { times: 1 });
      await services.remove(name);
    }
    expect(madeIn(azure)).toEqual([]);
  });

  test("on node ports, a switch does not open the old frontend to the new one's sources", async () => {
    const latencyMs = ({ type }) => (type === "loadBalancers" ? 200 : 0);
    const { azure, services, machines } = await runningWorld({ settings: { latencyMs } });
    const annotations = { "azure-disable-load-balancer-floating-ip": "true" };
    await services.serve("web", { annotations, loadBalancerSourceRanges: ["203.0.113.0/24"] });
    await services.change("web", { annotations: INTERNAL, loadBalancerSourceRanges: ["198.51.100.0/24"] });
    await expect.poll(() => azure.get(LB)).toBeUndefined();
    await expect
      .poll(() => reached(azure, services.get("web"), { from: "198.51.100.1" }))
      .toEqual(ipsOf(machines));
  });

  test("a shared address stays in the deny rule while any of its Services needs that", async () => {
    const { azure, services, converged } = await runningWorld();
    const shared = { loadBalancerIP: "10.0.9.9", loadBalancerSourceRanges: ["10.2.0.0/16"] };
    const strict = await services.serve("strict", { ...shared, annotations: { ...INTERNAL, ...DENY_ALL } });
    await services.serve("lax", { ...shared, annotations: INTERNAL, ports: [443] });
    await services.remove("lax");
    await converged();
    expect(securityRules(azure).find(({ name }) => name === "k8s-azure-lb_deny-all_IPv4")).toMatchObject({
      priority: 4095,
      destinations: ["10.0.9.9"],
    });
    expect(reached(azure, strict, { from: "10.3.0.1" })).toEqual([]);
  });

  test("rules are compared as sets, and another cluster's entries survive", async () => {
    const { azure, services, converged, expectNoWrite, restartController } = await runningWorld({
      settings: { varyCase: true },
    });
    const web = await services.serve("web", {
      ports: [80, 443],
      loadBalancerSourceRanges: ["198.51.100.0/24", "203.0.113.0/24"],
    });
    const theirs = azure.addPublicIp("theirs", {
      tags: { "k8s-azure-service": "default/web", "k8s-azure-cluster-name": "another" },
    }).properties.ipAddress;
    await converged();
    await expectNoWrite(async () => {
      azure.edit(
        NSG,
        ({
          properties: {
            securityRules: [{ properties: rule }],
          },
        }) => {
          rule.sourceAddressPrefixes.reverse();
          rule.destinationPortRanges.reverse();
          Object.assign(rule, {
            priority: 777,
            destinationAddressPrefix: undefined,
            destinationAddressPrefixes: [theirs, addressOf(web)],
          });
        },
      );
      await restartController();
    });
    await services.remove("web");
    expect(securityRules(azure)).toMatchObject([{ priority: 777, destinations: [theirs] }]);
  });

  test("without floating IP, the rule follows the nodes", async () => {
    const { azure, services, machines, addNodes, converged } = await runningWorld();
    const web = await services.serve("web", {
      annotations: { "azure-disable-load-balancer-floating-ip": "true" },
    });
    const rules = () => securityRules(azure).map(({ destinations, ports }) => [destinations, ports]);
    await expect.poll(rules).toEqual([[ipsOf(machines), [String(web.spec.ports[0].nodePort)]]]);
    machines.push(...(await addNodes([azure.addInstance("pool")])));
    await expect.poll(() => reached(azure, web)).toEqual(ipsOf(machines));
    await services.change("web", { annotations: { "azure-disable-load-balancer-floating-ip": null } });
    await expect.poll(rules).toEqual([[[addressOf(web)], ["80"]]]);
    await converged();
  });

  test("a missing one is named, and blocks no deletion", async () => {
    const { azure, services } = await runningWorld({ config: { securityGroupName: "absent" } });
    await services.create("web");
    await services.warning("web", /absent/);
    expect(services.addresses("web")).toEqual([]);
    await services.remove("web");
    await expect.poll(() => madeIn(azure)).toEqual([]);
  });
});

describe("bad input", () => {
  const ranges = ["198.51.100.0/24"];
  const annotated = (annotations, more = {}) => ({ annotations, ...more });
  /** By Service name: its fields, and what the Warning has to say. */
  const HELD = {
    interal: [
      annotated({ "azure-load-balancer-interal": "true" }),
      /interal.*"true".*azure-load-balancer-internal\b/,
    ],
    "internal-yes": [
      annotated({ "azure-load-balancer-internal": "yes" }),
      /balancer-internal.*"yes".*Allowed.*Did you mean "true"/,
    ],
    "internal-capital": [annotated({ "azure-load-balancer-internal": "True" }), /"True".*"true"/],
    "wrong-prefix": [
      annotated({ "service.kubernetes.io/azure-load-balancer-internal": "true" }),
      /service\.beta\.kubernetes\.io/,
    ],
    "ip-range": [
      annotated({ "azure-allowed-ip-range": ranges[0] }),
      /allowed-ip-range .*azure-allowed-ip-ranges/,
    ],
    "service-tag": [annotated({ "azure-allowed-service-tag": "AzureCloud" }), /azure-allowed-service-tags/],
    "mask-33": [
      annotated({ "azure-allowed-ip-ranges": "10.0.0.0/33" }),
      /^InvalidAllowedIPRanges.*10\.0\.0\.0\/33.*Allowed/,
    ],
    "ranges-twice": [
      annotated({ "azure-allowed-ip-ranges": ranges[0] }, { loadBalancerSourceRanges: ranges }),
      /loadBalancerSourceRanges.*azure-allowed-ip-ranges/,
    ],
    "idle-timeout": [annotated({ "azure-load-balancer-tcp-idle-timeout": "3" }), /idle-timeout.*"3".*4.*100/],
    "probe-budget": [
      annotated({
        "azure-load-balancer-health-probe-interval": "30",
        "port_80_health-probe_num-of-probe": "4",
      }),
      /probe-interval.*120/,
    ],
    "probe-port": [annotated({ "port_80_health-probe_port": "nameless" }), /"nameless".*tcp-80/],
    "private-pin": [{ loadBalancerIP: "10.0.0.99" }, /10\.0\.0\.99.*internal/],
    "public-sctp": [{ ports: [{ port: 80, protocol: "SCTP" }] }, /SCTP.*internal/],
    "extra-address": [
      annotated({ "azure-additional-public-ips": "20.1.1.1,nonsense" }),
      /additional-public-ips.*nonsense/,
    ],
    "long-tag": [annotated({ "azure-pip-tags": `note=${"x".repeat(257)}` }), /256/],
    "dns-label": [annotated({ "azure-dns-label-name": "Not A Label" }), /dns-label-name.*Not A Label/],
    "path-in-name": [annotated({ "azure-pip-name": "../../loadBalancers/x?y" }), /azure-pip-name/],
    "public-link": [annotated({ "azure-pls-create": "true" }), /azure-pls-create.*internal/],
  };

  async function expectOneWarning(services, name: string, pattern: RegExp) {
    await services.warning(name, pattern);
    const warnings = await services.events(name, "Warning");
    expect(
      warnings.map(({ count = 1 }) => count),
      `${name}: ${warnings.map(({ message }) => message)}`,
    ).toEqual([1]);
  }

  /** These say nothing about who may reach the Service, so they take their defaults and it is served. */
  const HARMLESS = [
    "idle-timeout",
    "probe-budget",
    "probe-port",
    "extra-address",
    "long-tag",
    "dns-label",
    "path-in-name",
  ];
  const UNCLEAR = Object.keys(HELD).filter((name) => !HARMLESS.includes(name));

  test("gives a new Service one Warning, an address only if that exposes nothing, and lets it be deleted", async () => {
    const { azure, services, expectNoWrite } = await runningWorld();
    const create = async (names) => {
      await Promise.all(names.map((name) => services.create(name, HELD[name][0])));
      for (const name of names) await services.reaches(name, "Held");
    };
    await expectNoWrite(() => create(UNCLEAR));
    await create(HARMLESS);
    await expect
      .poll(() => HARMLESS.map((name) => services.addresses(name).length))
      .toEqual(HARMLESS.map(() => 1));
    const good = await services.serve("good");
    for (const [name, [, pattern]] of Object.entries(HELD)) await expectOneWarning(services, name, pattern);

    await services.change("interal", annotated({ "azure-load-balancer-interal": null, ...INTERNAL }));
    expect(addressOf(await services.ready("interal"))).toMatch(/^10\./);
    await Promise.all(Object.keys(HELD).map(services.remove));
    await expect
      .poll(() => madeIn(azure))
      .toEqual(["kubernetes", `kubernetes-${baseOf(good)}`, expect.stringContaining("allow")]);
  });

  test("leaves a working Service exactly as it is, also after a restart, and lets it be deleted", async () => {
    const { azure, services, settle, expectNoWrite, restartController } = await runningWorld();
    const names = Object.keys(HELD).filter((name) => name !== "public-sctp");
    const served = await Promise.all(names.map((name) => services.serve(name)));
    const inside = await services.serve("inside", annotated(INTERNAL));
    await settle();
    await expectNoWrite(async () => {
      await Promise.all(
        names.map((name) =>
          services.change(name, { ...(UNCLEAR.includes(name) && { ports: [80, 443] }), ...HELD[name][0] }),
        ),
      );
      await services.change("inside", annotated({ "azure-load-balancer-internal": "True" }));
      for (const name of names) await expectOneWarning(services, name, HELD[name][1]);
      await restartController();
    });
    expect([...names, "inside"].map(services.addresses)).toEqual(
      [...served, inside].map((s) => [addressOf(s)]),
    );
    await Promise.all([...names, "inside"].map(services.remove));
    await expect.poll(() => madeIn(azure)).toEqual([]);
  });

  test('of internal: "True", which the Go provider left public but closed, stays so and warns', async () => {
    const { azure, services, converged, expectNoWrite, stopControllers, startController } =
      await runningWorld();
    const web = await services.serve("web");
    await converged();
    await stopControllers();
    azure.edit(NSG, ({ properties }) => (properties.securityRules = []));
    await services.change("web", annotated({ "azure-load-balancer-internal": "True" }));
    await expectNoWrite(() => startController() && services.warning("web", /"True"/));
    await expectOneWarning(services, "web", /"True"/);
    expect([services.addresses("web"), reached(azure, web)]).toEqual([[addressOf(web)], []]);
  });

  test("that the Go provider tolerates warns once, and keeps the meaning that it has there", async () => {
    const { azure, services, converged } = await runningWorld();
    const cases = {
      htp: [
        annotated({ "azure-load-balancer-health-probe-protocol": "htp" }),
        /probe-protocol.*"htp".*Did you mean "http"/,
      ],
      reset: [annotated({ "azure-load-balancer-disable-tcp-reset": "yes" }), /tcp-reset.*"yes"/],
      unknown: [annotated({ "azure-load-balancer-tcp-idle-timout": "30" }), /timout.*tcp-idle-timeout/],
      "no-such-port": [annotated({ port_81_no_lb_rule: "true" }), /port_81_no_lb_rule/],
      "port-typo": [annotated({ "port_80_health-probe_protocl": "http" }), /port_80_health-probe_protocol/],
      "tags-and-ranges": [
        annotated({ "azure-allowed-service-tags": "AzureCloud" }, { loadBalancerSourceRanges: ranges }),
        /^ConflictConfiguration/,
      ],
    };
    await Promise.all(Object.entries(cases).map(([name, [fields]]) => services.serve(name, fields)));
    await converged();
    for (const [name, [, pattern]] of Object.entries(cases)) {
      await expectOneWarning(services, name, pattern);
      const rule = `${baseOf(services.get(name))}-TCP-80`;
      expect(azure.get(`${LB}/probes/${rule}`).properties.protocol).toBe("Tcp");
      expect(azure.get(`${LB}/loadBalancingRules/${rule}`).properties).toMatchObject({
        enableTcpReset: true,
        idleTimeoutInMinutes: 4,
      });
    }
  });

  test("beyond Azure's limits is found before a write", async () => {
    const { azure, services, converged } = await runningWorld(LARGE);
    const ports = (count) => Array.from({ length: count }, (_, at) => 1000 + at);
    const tags = (count) => Array.from({ length: count }, (_, at) => `tag${at}=x`).join();
    await services.create("rules", { ports: ports(301) });
    await services.create("tags", annotated({ "azure-pip-tags": tags(49) }));
    await services.serve("fits", { ports: ports(200), ...annotated({ "azure-pip-tags": tags(48) }) });
    await services.warning("rules", /300/);
    await services.warning("tags", /50/);

    // The tag that lists an address's Services holds 256 characters.
    const sharers = [1, 2, 3, 4].map((number) => `${"s".repeat(60)}${number}`);
    const loadBalancerIP = addressOf(services.get("fits"));
    for (const [at, name] of sharers.slice(0, 3).entries())
      await services.serve(name, { loadBalancerIP, ports: [80 + at] });
    await services.create(sharers[3], { loadBalancerIP, ports: [90] });
    await services.warning(sharers[3], /256/);
    await converged();
    expect(refusals(azure)).toEqual([]);
  });
});
