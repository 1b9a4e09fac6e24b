// What a new leader reads back from Azure as the last good state of a setting that is held.
import { describe, expect, test } from "vitest";
import { NETWORK, resource } from "./model.ts";
import {
  access,
  after,
  BY_ADDRESS,
  cluster,
  DENY,
  DIRECT,
  DUAL,
  FRIENDS,
  gone,
  ILB,
  INTERNAL,
  LB,
  namesIn,
  on,
  pinned,
  ports,
  prefixOf,
  standing,
  svc,
} from "./story.ts";

const BAD_RANGES = { "azure-allowed-ip-ranges": "x" };
const BAD_ADDRESS = { "azure-load-balancer-resource-group": "a/b" };
const HA = { ...INTERNAL, "azure-load-balancer-enable-high-availability-ports": "true" };
const NO_RULE = { port_81_no_lb_rule: "true" };
const PROBE = "azure-load-balancer-health-probe";

function served(...services) {
  const model = cluster({ config: BY_ADDRESS }, ...services);
  model.restart();
  return model;
}

describe("while the sources are unclear", () => {
  test.each([
    ["HA ports", { ...HA, ...DENY }, ports(80, 81)],
    ["a port that has no load balancing rule", NO_RULE, ports(80, 81)],
    ["node ports", DIRECT, {}],
    ["an internal address", INTERNAL, {}],
  ])("the rules for %s stay", (_, annotations, spec) => {
    const model = served(svc("web", annotations, { ...FRIENDS, ...spec }));
    model.put(svc("web", { ...annotations, ...BAD_RANGES }, spec));
    expect(access(model)).toContainEqual(expect.stringContaining("from 192.0.2.0/24"));
    expect(model.settle()).toEqual([]);
  });

  test("a Service that turns internal does not take the internet with it", () => {
    const model = after(served(svc("web")), svc("web", { ...INTERNAL, ...BAD_RANGES }));
    expect([standing(model, "web"), access(model)]).toEqual(["held 240.0.0.2", []]);
  });

  test("a new Service does not take over another's deny rule at the nodes", () => {
    const model = after(
      served(svc("old", { ...DIRECT, ...DENY }, FRIENDS)),
      svc("web", { ...INTERNAL, ...DIRECT, ...BAD_RANGES }, ports(81)),
    );
    expect(access(after(model, gone("old", { ...DIRECT, ...DENY }, FRIENDS)))).toEqual([]);
  });

  test("a sharer's sources are not taken for those of a port that is forwarded at another address", () => {
    const model = served(svc("a", on("x")), svc("b", on("x"), { ...FRIENDS, ...ports(81) }));
    model.edit(LB, ({ properties }) => {
      const frontend = {
        name: prefixOf("b"),
        properties: { publicIPAddress: { id: `${NETWORK}/publicIPAddresses/y` } },
      };
      const frontendIPConfiguration = { id: `${LB}/frontendIPConfigurations/${frontend.name}` };
      properties.frontendIPConfigurations.push(frontend);
      properties.loadBalancingRules.push({
        name: `${prefixOf("b")}-TCP-80`,
        properties: { ...properties.loadBalancingRules[0].properties, frontendIPConfiguration },
      });
    });
    expect(access(after(model, svc("b", { ...on("x"), ...BAD_RANGES }, ports(81))))).toEqual([
      "Allow Tcp 80 from Internet to 203.0.113.1",
      "Allow Tcp 81 from 192.0.2.0/24 to 203.0.113.2",
    ]);
  });

  test("a frontend that has never served is not put to use", () => {
    const model = served();
    model.put(svc("web", { ...INTERNAL, ...DENY }, FRIENDS));
    model.apply(model.step().writes[0]);
    expect(standing(after(model, svc("web", { ...INTERNAL, ...DENY, ...BAD_RANGES })), "web")).toBe("held");
  });
});

test("a bad value that limits nothing does not keep a deny rule", () => {
  const model = after(
    served(svc("web", DENY, FRIENDS)),
    svc("web", { "azure-load-balancer-tcp-idle-timeout": "x" }, FRIENDS),
  );
  expect(access(model)).toEqual(["Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1"]);
});

test("a Service that is on both sides when its side becomes unclear ends up internal", () => {
  const model = served(svc("web"));
  model.put(svc("web", INTERNAL));
  while (!model.find(ILB)) model.apply(model.step().writes[0]);
  expect(standing(after(model, svc("web", { "azure-load-balancer-internal": "yes" })), "web")).toBe(
    "held 240.0.0.2",
  );
});

describe("a held probe", () => {
  const BAD_PORT = { "port_80_health-probe_port": "none" };
  const at = (nodePort) => ({ ports: [{ port: 80, nodePort }] });
  test.each([
    ["of a new Service has the default port", [], svc("web", BAD_PORT), { port: 30080 }],
    [
      "stays on another of the Service's node ports",
      [svc("web", { "port_80_health-probe_port": "81" }, ports(80, 81))],
      svc("web", BAD_PORT, ports(80, 81)),
      { port: 30081 },
    ],
    [
      "leaves even the lowest node port",
      [svc("web", {}, at(30000))],
      svc("web", BAD_PORT, at(31000)),
      { port: 31000 },
    ],
    [
      "gives up an interval that would take two minutes to notice a fault",
      [svc("web", { [`${PROBE}-interval`]: "40" })],
      svc("web", { [`${PROBE}-interval`]: "x", [`${PROBE}-num-of-probe`]: "3" }),
      { intervalInSeconds: 5, probeThreshold: 3 },
    ],
  ])("%s", (_, before, service, probe) => {
    expect(after(served(...before), service).find(LB).properties.probes[0].properties).toMatchObject(probe);
  });
});

describe("while the address is unclear", () => {
  const V6 = { ipFamilies: ["IPv6"] };
  test.each([
    ["a family that is given up goes", DUAL, {}, "held 240.0.0.1"],
    ["a family that is added waits", V6, DUAL, "held 100::1"],
    ["a Service with none of its families gets the default", V6, {}, "held 240.0.0.2"],
  ])("%s", (_, before, spec, expected) => {
    expect(standing(after(served(svc("web", {}, before)), svc("web", BAD_ADDRESS, spec)), "web")).toBe(
      expected,
    );
  });

  test("the frontend that serves is kept before one that only the status has", () => {
    const model = served(svc("web", on("x")));
    model.edit(LB, ({ properties }) => {
      const frontend = {
        name: `${prefixOf("web")}-IPv4`,
        properties: { publicIPAddress: { id: `${NETWORK}/publicIPAddresses/y` } },
      };
      properties.frontendIPConfigurations.push(frontend);
      properties.loadBalancingRules[0].properties.frontendIPConfiguration.id += "-IPv4";
    });
    expect(standing(after(model, svc("web", BAD_ADDRESS)), "web")).toBe("held 203.0.113.2");
  });

  test("the frontends that are kept are all on one load balancer", () => {
    const model = served(svc("web", {}, DUAL));
    const [four, six] = model.find(LB).properties.frontendIPConfigurations;
    model.edit(LB, ({ properties }) => {
      properties.frontendIPConfigurations = [four];
      properties.loadBalancingRules.length = 1;
    });
    const other = resource(`${LB}2`, { frontendIPConfigurations: [six] });
    model.apply({
      kind: "load balancer",
      method: "PUT",
      create: true,
      id: other.id,
      resource: other.id,
      body: other,
      outdates: [{ id: `${NETWORK}/loadBalancers` }],
    });
    model.put(svc("web", BAD_ADDRESS, DUAL));
    expect(model.settle().find(({ id }) => id === LB).body.properties.loadBalancingRules).toHaveLength(1);
    expect(standing(model, "web")).toBe("held 240.0.0.1");
  });

  const inSubnet = (name) => ({ ...INTERNAL, "azure-load-balancer-internal-subnet": name });
  test("rules keep the name of a subnet that is named like a port", () => {
    const subnet = resource(`${NETWORK}/virtualNetworks/vnet/subnets/TCP-1`, {
      addressPrefix: "10.2.0.0/24",
    });
    const model = cluster({ config: BY_ADDRESS, resources: [subnet] }, svc("web", inSubnet("TCP-1")));
    expect(namesIn(after(model, svc("web", inSubnet("a/b"))), ILB, "loadBalancingRules")).toEqual([
      "<web>-TCP-1-TCP-80",
    ]);
  });

  test("rules that were deleted come back under their plain names", () => {
    const model = served(svc("web", { ...INTERNAL, ...pinned("10.0.5.5") }));
    model.edit(ILB, ({ properties }) => (properties.loadBalancingRules = []));
    expect(namesIn(after(model, svc("web", inSubnet("a/b"))), ILB, "loadBalancingRules")).toEqual([
      "<web>-TCP-80",
    ]);
  });
});
