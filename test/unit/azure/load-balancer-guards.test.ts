// What keeps a frontend, a pool or a whole load balancer from going, and what a write takes back.
import { describe, expect, test } from "vitest";
import { LoadBalancer } from "../../../controller/azure/model/load-balancer.ts";
import { SHARED_PROBE } from "../../../controller/azure/model/names.ts";
import {
  applyEdits,
  editOf,
  NO_DROPS,
  undoOf,
} from "../../../controller/azure/plan/changes/load-balancer-edits.ts";
import { portsOfService } from "../../../controller/azure/plan/desired/allowed-traffic.ts";
import { GROUP_ID, NETWORK, node, resource } from "./model.ts";
import {
  after,
  BY_ADDRESS,
  cluster,
  DENY,
  DUAL,
  due,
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
  refusing,
  standing,
  svc,
  uidOf,
  upTo,
  waiting,
} from "./story.ts";

const AT = { ...INTERNAL, ...pinned("10.0.5.5") };
const LINKED = { ...AT, "azure-pls-create": "true" };
const LOCAL = { externalTrafficPolicy: "Local", healthCheckNodePort: 32000 };
const SEVERAL = {
  config: {
    ...BY_ADDRESS,
    multipleStandardLoadBalancerConfigurations: [
      { name: "k8s", primaryVMSet: "set0" },
      { name: "edge", primaryVMSet: "set1" },
    ],
  },
};
const onLoadBalancer = (name) => ({ "azure-load-balancer-configurations": name });
const served = (...services) => cluster({ config: BY_ADDRESS }, ...services);
const change = (model, id, edit) => (model.edit(id, ({ properties }) => void edit(properties)), model);
const dropRulesOf = (model, id, name) =>
  change(
    model,
    id,
    (lb) =>
      (lb.loadBalancingRules = lb.loadBalancingRules.filter((rule) => !rule.name.startsWith(prefixOf(name)))),
  );

describe("a shared frontend that its last rule leaves", () => {
  test.each([
    ["stays for a waiting Service that it is named after", ["b", "a"], [], ["<b>"]],
    ["stays for one that has its address in the status", ["a", "b"], [{ ip: "10.0.5.5" }], ["<a>"]],
    ["goes if that one has only another address", ["a", "b"], [{ ip: "10.0.5.6" }], undefined],
  ])("%s", (_, order, ingress, frontends) => {
    const model = dropRulesOf(
      served(...order.map((name) => svc(name, AT, ports(name === "a" ? 80 : 81)))),
      ILB,
      "b",
    );
    model.services = model.services.map((item) => ({ ...item, ingress }));
    after(model, gone("a", AT), waiting("b", AT, ports(81)));
    expect(namesIn(model, ILB, "frontendIPConfigurations")).toEqual(frontends);
  });

  test.each([
    [
      "keeps its link for a Service that is about to join",
      svc("b", AT, ports(81)),
      ["PUT k8s-internal for a b"],
    ],
    ["but not for one that may never come", waiting("b", AT, ports(81)), ["DELETE pls-<a> for a"]],
  ])("%s", (_, joiner, writes) => {
    expect(due(served(svc("a", LINKED)), gone("a", LINKED), joiner)).toEqual(writes);
  });

  test("keeps its link, and holds nobody, while another leaving Service still has rules on it", () => {
    for (const annotations of [AT, LINKED]) {
      const model = served(svc("a", annotations), svc("b", AT, { ...FRIENDS, ...ports(81) }));
      model.history = refusing(GROUP_ID, uidOf("b"));
      model.put(gone("a", annotations));
      model.put(gone("b", AT, { ...FRIENDS, ...ports(81) }));
      expect(model.settle().map(({ method, id }) => `${method} ${id}`)).toEqual([`PUT ${ILB}`]);
      expect(model.services.map(({ name }) => name)).toEqual(["b"]);
    }
  });
});

describe("a load balancer that only waiting Services are on", () => {
  test("is not tagged, even by a leaving Service that pins an address there", () => {
    const model = served(svc("a", on("x")));
    model.config = { ...model.config, tags: "env=test" };
    expect(due(model, waiting("a", on("x")), gone("b", on("x"), ports(81)))).toEqual(["PUT nsg for @upkeep"]);
  });

  test("is not repaired", () => {
    const model = served(svc("a"));
    model.setState(LB, "Failed");
    expect(due(model, waiting("a"))).toEqual([]);
  });
});

test("a load balancer that is only busy needs no repair", () => {
  const model = served(svc("a"));
  model.setState(LB, "Updating");
  expect(model.plan().outstanding.size).toBe(0);
});

describe("the write that repairs a load balancer", () => {
  function failedWith(service) {
    const model = served(svc("old"));
    const before = model.find(LB);
    after(model, service).setState(LB, "Failed", { before });
    return model;
  }
  const rulesSent = (model) =>
    model.plan().writes.find(({ id }) => id === LB).body.properties.loadBalancingRules;

  test("is also for a new Service, which stays on it", () => {
    const model = failedWith(svc("new"));
    model.services[1] = { ...model.services[1], ingress: [] };
    expect([due(model), rulesSent(model).length]).toEqual([["PUT k8s for new @repair"], 2]);
  });

  test("does not take a leaving Service off before its security rules have gone", () => {
    const model = failedWith(svc("new"));
    model.history = refusing(LB, uidOf("new"));
    model.put(gone("new"));
    expect(rulesSent(model)).toHaveLength(2);
  });
});

test("a write has, and tells of, only the changes of the Services whose turn it is", () => {
  const model = served(svc("old"));
  model.history = { selectBatch: (_, asking) => asking.filter((uid) => uid !== uidOf("b")) };
  for (const item of [svc("a", on("x")), svc("b", on("y"))]) model.put(item);
  const { body, changes } = model.plan().writes.find(({ id }) => id === LB);
  expect([body.properties.loadBalancingRules.length, [...changes.keys()]]).toEqual([
    2,
    [uidOf("a"), "@upkeep"],
  ]);
});

describe("a Service with a deny rule gets no load balancing rule", () => {
  const SHUT = { ...AT, ...DENY, "azure-disable-load-balancer-floating-ip": "true" };

  test("while one of its two addresses is unknown", () => {
    const model = upTo(ILB, served(), svc("web", SHUT, { ...FRIENDS, ...DUAL }));
    expect(model.plan().writes[0].body.properties.loadBalancingRules).toEqual([]);
  });

  test("and nothing is written while Azure has yet to show the address", () => {
    const model = served();
    model.put(svc("web", { ...INTERNAL, ...DENY }, FRIENDS));
    model.apply(model.step().writes[0]);
    change(model, ILB, (lb) => delete lb.frontendIPConfigurations[0].properties.privateIPAddress);
    expect(due(model).filter((line) => line.includes("for web"))).toEqual([]);
  });
});

test("a new frontend does not wait for the links to be read", () => {
  const model = served();
  model.reads = { privateLinkServices: "slow" };
  expect(standing(after(model, svc("web")), "web")).toBe("ready 240.0.0.1");
});

describe("a Local Service's own pool", () => {
  const K8S = onLoadBalancer("k8s");

  test("goes with the Service even at a takeover, when no rule leads to it", () => {
    const model = dropRulesOf(cluster(SEVERAL, svc("old", K8S), svc("web", K8S, LOCAL)), LB, "web");
    model.history = { removeOrphans: false };
    expect(namesIn(after(model, gone("web", K8S, LOCAL)), LB, "backendAddressPools")).toEqual(["k8s"]);
  });

  test("stays for someone else's load balancing rule", () => {
    const model = cluster(SEVERAL, svc("web", K8S, LOCAL));
    change(model, LB, ({ loadBalancingRules: rules }) =>
      rules.push({
        name: "theirs",
        properties: { ...rules[0].properties, frontendPort: 99, probe: undefined },
      }),
    );
    expect(namesIn(after(model, svc("web", K8S)), LB, "backendAddressPools")).toEqual(["default-web", "k8s"]);
  });

  test("does not keep the load balancer when its last Services go", () => {
    const model = cluster(SEVERAL, svc("a", K8S, LOCAL), svc("b", K8S, LOCAL));
    expect(due(upTo(LB, model, gone("a", K8S, LOCAL), gone("b", K8S, LOCAL)))).toEqual([
      "DELETE k8s for a b",
    ]);
  });
});

describe("a load balancer is not deleted", () => {
  test("if it had no frontend before", () => {
    const model = change(served(svc("web", INTERNAL)), ILB, (lb) =>
      Object.assign(lb, { frontendIPConfigurations: [], loadBalancingRules: [] }),
    );
    expect(due(model, gone("web", INTERNAL))).toEqual(["PUT k8s-internal for web"]);
  });

  test("if the config does not name it, and one of its frontends was an unknown Service's", () => {
    const model = cluster(
      { config: BY_ADDRESS, flags: { allowIdentityChange: true } },
      svc("web", INTERNAL, DUAL),
    );
    change(model, ILB, ({ frontendIPConfigurations: [frontend], loadBalancingRules: [rule] }) => {
      frontend.name = prefixOf("unknown");
      rule.properties.frontendIPConfiguration.id = `${ILB}/frontendIPConfigurations/${frontend.name}`;
    });
    model.config = { ...model.config, loadBalancerName: "other" };
    expect(due(model, gone("web", INTERNAL, DUAL))).toEqual(["PUT k8s-internal for web"]);
  });
});

describe("a load balancer's last Service", () => {
  test("does not wait for one that is leaving too", () => {
    const model = upTo(LB, served(svc("old")), gone("old"));
    model.history = { hasOlderWrite: (uid) => uid === uidOf("other") };
    expect(due(model, gone("other"))).toEqual(["DELETE k8s for old"]);
  });

  test("does not wait for one of whose addresses has first to leave another load balancer", () => {
    const [K8S, EDGE] = [onLoadBalancer("k8s"), onLoadBalancer("edge")];
    const model = upTo(LB, cluster(SEVERAL, svc("old", K8S), svc("web", EDGE)), gone("old", K8S));
    expect(due(model, svc("web", K8S, DUAL))).toContain("DELETE k8s for old");
  });

  test("lets nodes join while it waits for a successor", () => {
    const model = upTo(LB, served(svc("old")), gone("old"));
    model.nodes.push(node(2));
    expect(due(model, svc("new"))).toEqual(["PUT k8s-<new> for new", "PUT k8s for @nodes/10.0.0.6"]);
  });
});

test("nodes do not wait for a write to the load balancer that is no deletion", () => {
  const model = served(svc("web", INTERNAL));
  model.nodes.push(node(2));
  expect(due(model, svc("web", INTERNAL, ports(81)))).toEqual([
    "PUT k8s-internal for web",
    "PUT k8s for @nodes/10.0.0.6",
  ]);
});

test.each([
  ["is removed", gone("web", INTERNAL, DUAL), true],
  ["is replaced, even beside one that is new", svc("web", AT, DUAL), true],
  ["is only added", svc("web", INTERNAL, DUAL), false],
])("the public IPs are read again after a write in which a frontend %s", (_, service, again) => {
  const model = served(svc("web", INTERNAL));
  for (const item of [service, svc("new", INTERNAL)]) model.put(item);
  expect(model.plan().writes[0].outdates.map(({ id }) => id)).toEqual([
    `${NETWORK}/loadBalancers`,
    ...(again ? [`${NETWORK}/publicIPAddresses`] : []),
  ]);
});

describe("on a load balancer that is given as it is", () => {
  const WEB = prefixOf("web");
  const ref = (name) => ({ id: `${LB}/part/${name}` });
  const named = (name, properties = {}) => ({ name, properties });
  const frontend = (name, ip = "x") =>
    named(name, { publicIPAddress: { id: `${NETWORK}/publicIPAddresses/${ip}` } });
  const rule = (port, more = {}) =>
    named(`${WEB}-TCP-${port}`, {
      protocol: "Tcp",
      enableFloatingIP: true,
      frontendIPConfiguration: ref(WEB),
      backendAddressPool: ref("k8s"),
      ...more,
    });
  const holding = (parts) =>
    new LoadBalancer(
      LB,
      resource(LB, {
        frontendIPConfigurations: [frontend(WEB)],
        backendAddressPools: [named("k8s")],
        loadBalancingRules: [rule(80)],
        ...parts,
      }),
    );
  const model = { namePrefix: WEB, service: svc("web"), currents: [] };
  const undo = (before, now = before) => undoOf(model, holding(now), holding(before));
  const only = (more) => ({ loadBalancingRules: [rule(80, more)] });

  test("taking back a write restores no frontend that is unchanged or was given up", () => {
    expect(
      undo({ frontendIPConfigurations: [frontend(WEB), frontend(`${WEB}-IPv6`)] }, {}).frontends,
    ).toEqual([]);
  });

  test("it takes out the Service's own pool, and not the cluster's", () => {
    const loadBalancingRules = [rule(80), rule(81, { backendAddressPool: ref("default-web") })];
    expect(undo({}, { loadBalancingRules }).drop.pools).toEqual(["default-web"]);
  });

  test("it leaves a new frontend that an outbound rule has come to use", () => {
    const outboundRules = [named("out", { frontendIPConfigurations: [ref(WEB)] })];
    expect(undo({ frontendIPConfigurations: [] }, { outboundRules }).drop.frontends).toEqual([]);
  });

  test.each([
    ["restores a rule for HA ports that does not float", { enableFloatingIP: false, backendPort: 0 }, true],
    ["keeps the new frontend if the old has gone", { frontendIPConfiguration: ref("gone") }, false],
    ["keeps the new pool if the old has gone", { backendAddressPools: [ref("gone")] }, false],
    ["goes back to no node port that was given up", { enableFloatingIP: false, backendPort: 31999 }, false],
  ])("it %s", (_, fields, restores) => {
    expect(undo(only(fields), {}).rules).toEqual([rule(80, restores ? fields : {})]);
  });

  test.each([
    ["its old probe", ref("old"), ["old", "new"], ref("old")],
    ["the new probe if the old has gone", ref("old"), ["new"], ref("new")],
    ["no probe if it had none", undefined, ["new"], undefined],
  ])("it gives a rule %s", (_, probe, names, expected) => {
    const now = {
      loadBalancingRules: [rule(79), rule(80, { probe: ref("new") })],
      probes: names.map((name) => named(name)),
    };
    expect(undo(only({ probe }), now).rules[0].properties.probe).toEqual(expected);
  });

  test("what is to go is worked out anew for new wishes, although the load balancer is the same", () => {
    const loadBalancer = holding({});
    const current = loadBalancer.namedFor(WEB);
    const wishes = (...names) => ({
      frontends: names.map((name) => ({ name })),
      rules: current.rules,
      probes: current.probes,
      pools: current.probes,
    });
    expect(
      [wishes(WEB), wishes()].map((desired) => editOf(model, loadBalancer, current, desired).drop.frontends),
    ).toEqual([[], [WEB]]);
    expect(
      [80, 81].map((port) => [
        ...portsOfService({ ...model, service: svc("web", {}, ports(port)) }).frontend.declared,
      ]),
    ).toEqual([["tcp 80"], ["tcp 81"]]);
  });

  test("no edit removes a frontend or a pool that a rule uses, or a shared probe that none of ours did", () => {
    const loadBalancer = holding({ probes: [named(SHARED_PROBE)] });
    const edit = {
      frontends: [],
      rules: [],
      probes: [],
      pools: [],
      drop: { ...NO_DROPS, frontends: [WEB], pools: ["k8s"] },
    };
    expect(applyEdits(loadBalancer, [edit])).toEqual(loadBalancer.current.properties);
  });
});
