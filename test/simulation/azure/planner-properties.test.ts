import * as fc from "fast-check";
import { expect, test } from "vitest";
import { namePrefixFor } from "../../../controller/azure/model/names.ts";
import { plan } from "../../../controller/azure/plan/plan.ts";
import {
  covers,
  GROUP_ID,
  isPrivate,
  Model,
  NETWORK,
  node,
  resource,
  service,
  userIp,
} from "../../unit/azure/model.ts";

const RUNS = { seed: Number(process.env.FAULT_SEED ?? 20), numRuns: Number(process.env.RUNS ?? 30) };
const NAMES = ["a", "b", "c", "d"];
const RANGES = [
  "192.0.2.0/25",
  "192.0.2.128/25",
  "192.0.2.0/24",
  "198.51.100.0/24",
  "10.0.9.0/24",
  "2001:db8::/32",
];
const SOURCES = {
  4: ["192.0.2.1", "192.0.2.200", "198.51.100.1", "203.0.113.200", "10.0.9.1", "10.0.8.1"],
  6: ["2001:db8::1", "2001:db9::1", "fd00::999"],
};

const sometimes = (...values) =>
  fc.oneof({ weight: 3, arbitrary: fc.constant(undefined) }, fc.constantFrom(...values));

const change = fc.record({
  ports: fc.subarray([80, 443, 53], { minLength: 1 }),
  ipFamilies: sometimes(["IPv4", "IPv6"], ["IPv6"]),
  ranges: fc.oneof(fc.constant([]), fc.subarray(RANGES)),
  local: fc.boolean(),
  annotations: fc.record({
    "azure-load-balancer-internal": sometimes("true"),
    "azure-load-balancer-internal-subnet": sometimes("other"),
    "azure-pip-name": sometimes("mine", "yours"),
    "azure-load-balancer-ipv4": fc.oneof(
      { weight: 3, arbitrary: fc.constant(undefined) },
      sometimes("10.0.5.5"),
    ),
    "azure-deny-all-except-load-balancer-source-ranges": sometimes("true"),
    "azure-pip-ip-tags": sometimes("RoutingPreference=Internet", ""),
    "azure-pls-create": fc.oneof({ weight: 2, arbitrary: fc.constant(undefined) }, sometimes("true")),
    "azure-disable-load-balancer-floating-ip": sometimes("true"),
    "azure-load-balancer-tcp-idle-timeout": fc.oneof(
      { weight: 2, arbitrary: fc.constant(undefined) },
      sometimes("9", "bad"),
    ),
  }),
});

const round = fc.record({
  changes: fc.array(fc.option(change, { freq: 4 }), { minLength: NAMES.length, maxLength: NAMES.length }),
  nodes: fc.subarray([0, 1, 2, 3], { minLength: 1 }),
  excluded: sometimes(0, 1),
});

const SEVERAL = [
  { name: "k8s", primaryVMSet: "set0" },
  { name: "second", primaryVMSet: "set1" },
];

const story = fc.record({
  config: fc.constantFrom(
    {},
    { clusterServiceLoadBalancerHealthProbeMode: "shared", tags: "env=test" },
    { loadBalancerBackendPoolConfigurationType: "nodeIP" },
    {
      loadBalancerBackendPoolConfigurationType: "nodeIP",
      multipleStandardLoadBalancerConfigurations: SEVERAL,
    },
  ),
  foreign: fc.boolean(),
  // That check costs two more plans for each write.
  mirrored: fc.constantFrom(false, false, false, false, true),
  rounds: fc.array(round, { minLength: 1, maxLength: 3 }),
  order: fc.array(fc.nat(11), { minLength: 1 }),
});

const LB = `${NETWORK}/loadBalancers/k8s`;
const FOREIGN = {
  frontend: {
    name: "egress",
    properties: { publicIPAddress: { id: `${NETWORK}/publicIPAddresses/egress` } },
  },
  pool: { name: "theirs", properties: { novel: 1 } },
  outbound: {
    name: "out",
    properties: { frontendIPConfigurations: [{ id: `${LB}/frontendIPConfigurations/egress` }] },
  },
  rule: {
    name: "ssh",
    properties: {
      priority: 500,
      access: "Allow",
      protocol: "Tcp",
      sourceAddressPrefix: "*",
      destinationAddressPrefix: "*",
      destinationPortRange: "22",
    },
  },
};

function modelOf({ config, foreign }) {
  const lb = {
    frontendIPConfigurations: [FOREIGN.frontend],
    backendAddressPools: [FOREIGN.pool],
    outboundRules: [FOREIGN.outbound],
    loadBalancingRules: [],
    novel: 2,
  };
  const resources = [
    userIp("mine", "203.0.113.1"),
    userIp("yours", "203.0.113.2"),
    userIp("egress", "203.0.113.3"),
    resource(GROUP_ID, { securityRules: [FOREIGN.rule], novel: 3 }, { tags: { owner: "them" } }),
    ...(foreign ? [resource(LB, lb, { tags: { owner: "them" } })] : []),
  ];
  return new Model({ config, resources });
}

const properties = [];
/** `check` runs after each round, `eachWrite` gives a check for each of a round's writes, and `atEnd` runs last. */
const property = (name, checks) => properties.push({ name, ...checks });

function checkAll(checks) {
  for (const [at, check] of checks.entries()) {
    try {
      check?.();
    } catch (cause) {
      throw new Error(`It is not so that ${properties[at].name}`, { cause });
    }
  }
}

/** Plays the rounds, and one more that deletes every Service. */
function play(given) {
  const model = modelOf(given);
  const uids = NAMES.map(() => 0);
  let turn = 0;
  const pick = (count) => given.order[turn++ % given.order.length] % count;
  model.plan();
  const last = { changes: NAMES.map(() => null), nodes: [0] };
  for (const { changes, nodes, excluded } of [...given.rounds, last]) {
    const writeChecks = properties.map(({ eachWrite }) => eachWrite?.(model, given));
    model.departed = [...model.departed, ...model.nodes];
    model.nodes = nodes.map((at) =>
      node(at, at === excluded ? { "node.kubernetes.io/exclude-from-external-load-balancers": "" } : {}),
    );
    changes.forEach((item, at) => {
      if (!item) return void (model.remove(NAMES[at]), uids[at]++);
      const ports = item.ports.map((port) => ({
        port,
        protocol: port === 53 ? "UDP" : "TCP",
        nodePort: 30000 + at * 500 + port,
      }));
      const policy = item.local && { externalTrafficPolicy: "Local", healthCheckNodePort: 32700 + at };
      const { annotations, ipFamilies, ranges } = item;
      model.put(
        service(NAMES[at], {
          uid: NAMES[at] + uids[at],
          annotations,
          ports,
          ipFamilies,
          loadBalancerSourceRanges: ranges,
          ...policy,
        }),
      );
    });
    model.settle({ pick, afterWrite: () => checkAll(writeChecks) });
    checkAll(
      properties.map(
        ({ check }) =>
          () =>
            check?.(model),
      ),
    );
  }
  checkAll(
    properties.map(
      ({ atEnd }) =>
        () =>
          atEnd?.(model, given),
    ),
  );
}

const annotation = ({ spec }, name) => spec.annotations[`service.beta.kubernetes.io/${name}`];
const ownerOf = (model, flow) => model.services.find(({ uid }) => flow.name.startsWith(namePrefixFor(uid)));

/** Azure admits the virtual network by default, until a Service asks otherwise. */
function asksFor(item, source) {
  const { sourceRanges } = item.spec;
  if (sourceRanges.some((range) => covers(range, source))) return true;
  if (isPrivate(source))
    return !(
      sourceRanges.length > 0 && annotation(item, "azure-deny-all-except-load-balancer-source-ranges")
    );
  return sourceRanges.length === 0 && !annotation(item, "azure-load-balancer-internal");
}

/** Every combination of flow and source, with whether it gets through. */
function probe(model) {
  return model.flows().flatMap((flow) => {
    const family = flow.address.includes(":") ? 6 : 4;
    const owner = ownerOf(model, flow);
    const member = flow.pool.properties.loadBalancerBackendAddresses?.[0]?.properties.ipAddress;
    const instance = flow.pool.properties.backendIPConfigurations
      ?.map(({ id }) => Number(id.split("/")[10]))
      .find((at) => model.nodes.some(({ name }) => name === `node-${at}`));
    const nodeAddress =
      member ?? (instance === undefined ? undefined : node(instance).internalIps[family === 6 ? 1 : 0]);
    const destination = flow.enableFloatingIP ? flow.address : nodeAddress;
    // Internal IPv6 never floats, yet its rules name the frontend, as the Go controller's do.
    const comparable =
      flow.enableFloatingIP ||
      (model.nodes.some(({ internalIps }) => internalIps.includes(destination)) &&
        !(flow.internal && family === 6));
    return (comparable ? SOURCES[family] : []).map((source) => ({
      owner,
      declared: owner.spec.ports.some(({ port }) => port === flow.frontendPort),
      source,
      destination,
      key: [source, flow.address, flow.protocol, flow.frontendPort].join(" "),
      admitted: model.admits(source, destination, flow.protocol, flow.backendPort),
    }));
  });
}

property("every Service ends up ready or held, and planning again changes nothing", {
  check(model) {
    const { writes, verdicts } = model.plan();
    expect(writes).toEqual([]);
    expect([...verdicts.values()].filter(({ state }) => state !== "ready" && state !== "held")).toEqual([]);
    expect(model.services.filter(({ spec }) => spec.intent === "release")).toEqual([]);
  },
});

property("the order of Nodes and of Azure's lists does not matter", {
  eachWrite:
    (model, { mirrored }) =>
    () => {
      if (!mirrored) return;
      const sorted = (value) =>
        JSON.stringify(value, (_, item) => (Array.isArray(item) ? item.map(sorted).sort() : item));
      const reverse = (value) =>
        JSON.parse(JSON.stringify(value), (_, item) => (Array.isArray(item) ? item.toReversed() : item));
      const expected = model.plan();
      const mirror = Object.assign(modelOf({}), {
        config: model.config,
        services: model.services,
        nodes: model.nodes.toReversed(),
        trails: model.trails,
        departed: model.departed,
      });
      const listings = [...model.cloud.observed].map(([key, listing]) => [
        key,
        {
          ...listing,
          items: new Map([...listing.items].toReversed().map(([id, item]) => [id, reverse(item)])),
        },
      ]);
      mirror.cloud.learn(new Map(listings));
      expect(sorted(mirror.plan().writes)).toEqual(sorted(expected.writes));
    },
});

property("what others made survives every write", {
  eachWrite:
    (model, { foreign }) =>
    () => {
      if (foreign) {
        expect(model.cloud.find(LB)).toMatchObject({
          tags: { owner: "them" },
          properties: { novel: 2, outboundRules: [FOREIGN.outbound] },
        });
        expect(model.cloud.find(LB).properties.frontendIPConfigurations).toContainEqual(FOREIGN.frontend);
        expect(model.cloud.find(LB).properties.backendAddressPools).toContainEqual(FOREIGN.pool);
      }
      expect(model.cloud.find(GROUP_ID)).toMatchObject({
        tags: { owner: "them" },
        properties: { novel: 3 },
      });
      expect(model.securityRules).toContainEqual(FOREIGN.rule);
      expect(new Set(model.securityRules.map(({ properties }) => properties.priority)).size).toBe(
        model.securityRules.length,
      );
      expect(model.cloud.find(`${NETWORK}/publicIPAddresses/mine`)).toEqual(userIp("mine", "203.0.113.1"));
    },
});

property("the security rules admit exactly what ready Services ask for", {
  check(model) {
    const probes = probe(model);
    const { verdicts } = model.plan();
    for (const { owner, source, destination, admitted, key } of probes.filter(
      (item) => verdicts.get(item.owner.uid).state === "ready",
    )) {
      // One sharer's deny rule covers the whole address.
      const shared =
        model.services.length > 1 &&
        (destination.startsWith("10.0.0.") ||
          destination.startsWith("fd00::") ||
          probes.some((other) => other.destination === destination && other.owner !== owner));
      if (!(shared && isPrivate(source) && !admitted)) expect(admitted, key).toBe(asksFor(owner, source));
    }
  },
});

property("no write admits traffic that was neither admitted before nor is asked for now", {
  eachWrite(model) {
    const before = new Set(
      probe(model)
        .filter(({ admitted }) => admitted)
        .map(({ key }) => key),
    );
    const earlier = model.services;
    return () => {
      const widened = probe(model).filter(({ admitted, key, owner, source, declared }) => {
        const was = earlier.find(({ uid }) => uid === owner.uid);
        // Without floating IP, a flow is new whenever its node is. Only a served Service's rules follow the nodes.
        const byNode = was && annotation(was, "azure-disable-load-balancer-floating-ip") && isPrivate(source);
        const excused = () =>
          asksFor(was, source) ||
          owner.spec.intent === "release" ||
          model.verdict(owner.name).state === "held";
        return (
          admitted && !before.has(key) && !(declared && asksFor(owner, source)) && !(byNode && excused())
        );
      });
      expect(widened.map(({ key }) => key)).toEqual([]);
    };
  },
});

/** No copy is an object that a plan has seen, so nothing can be reused for it. */
function expectSameFromScratch(model) {
  const outcome = (result) => ({ ...result, network: undefined, models: undefined, pools: undefined });
  const reusing = model.plan();
  const { history, ...data } = model.input;
  const copy = { ...structuredClone(data), history: { ...history, trails: structuredClone(history.trails) } };
  expect(outcome(reusing)).toEqual(outcome(plan(copy)));
}

property("a plan that reuses earlier work equals one from scratch", {
  check: expectSameFromScratch,
  eachWrite: (model, { mirrored }) => (mirrored ? () => expectSameFromScratch(model) : undefined),
});

property("deleting every Service leaves nothing behind", {
  atEnd(model, given) {
    expect(model.services).toEqual([]);
    expect(model.securityRules).toEqual([FOREIGN.rule]);
    expect(model.list("privateLinkServices")).toEqual([]);
    expect(model.list("publicIPAddresses").map(({ name }) => name)).toEqual(["mine", "yours", "egress"]);
    const left = model
      .list("loadBalancers")
      .map(({ properties: p }) => [p.frontendIPConfigurations, p.loadBalancingRules, p.probes ?? []]);
    expect(left).toEqual(given.foreign ? [[[FOREIGN.frontend], [], []]] : []);
  },
});

// Playing a story costs far more than checking it, so each is played once for all properties.
test("every property holds through random edits, with the writes in any order", () =>
  fc.assert(fc.property(story, play), RUNS));
