// Which rules, listeners and backends are added and removed, on inputs given as plain data.
import { describe, expect, test } from "vitest";
import { backendFinder, withoutRefused } from "../../../controller/outscale/plan/backends.ts";
import {
  planAttributes,
  planListeners,
  planProxyProtocol,
  sameCheck,
} from "../../../controller/outscale/plan/load-balancer.ts";
import { admitsLoadBalancer, chooseNodeGroups } from "../../../controller/outscale/plan/node-rules.ts";
import { planCloud } from "../../../controller/outscale/plan/plan.ts";
import { insideOf, isSinglePort, tcp } from "../../../controller/outscale/plan/rules.ts";
import { CERTIFICATE, makeNode } from "../../support/outscale/objects.ts";
import {
  ALL,
  balancer,
  CHECK,
  FOO,
  group,
  lineOf,
  listener,
  node,
  NODES,
  observed,
  ownGroup,
  service,
  vm,
  workers,
} from "./plain.ts";

const [A, B] = ["192.0.2.0/24", "198.51.100.0/24"];
const [ONE, TWO] = ["i-00000001", "i-00000002"];
const TWO_PORTS = { ports: { 80: 8080, 81: 8081 } };
const LISTENING_ON_TWO = [balancer({ listeners: [listener(80), listener(81)] })];
const V0 = { ...FOO, "kubernetes.io/service-name": "default/svc-foo" };
const role = (name) => ({ [`OscK8sRole/${name}`]: "" });
const from = (...loadBalancerSourceRanges) => ({ loadBalancerSourceRanges });
const planned = (spec, given = {}) =>
  planCloud(
    { services: [service(spec)], nodes: given.vms?.map(({ id }) => node(id)) ?? NODES },
    observed(given),
  ).services[0];
const rulesOf = (id, spec, given) =>
  planned(spec, given)
    .writes.filter((write) => write.group === id)
    .map(lineOf);

test("only a TCP rule for one real port is a single port", () => {
  const rules = [tcp(1, A), tcp(0, A), tcp(-1, A), { ...tcp(80, A), protocol: "udp" }];
  expect(rules.map(isSinglePort)).toEqual([true, false, false, false]);
});

test.each(["::/120", "sg-foo"])("%s is inside no IPv4 range", (source) => {
  expect(insideOf([ALL])(source)).toBe(false);
});

describe("rules for clients", () => {
  test("a port that is given up closes first, although its source is still asked for", () => {
    expect(rulesOf("sg-foo", {}, { groups: [ownGroup({ rules: [tcp(80, ALL), tcp(81, ALL)] })] })).toEqual([
      `close DeleteSecurityGroupRule sg-foo 81 ${ALL}`,
    ]);
  });

  test("a port whose node port has gone to another of the Service's opens only after its listener is replaced", () => {
    const groups = [ownGroup({ rules: [] })];
    expect(rulesOf("sg-foo", { ports: { 80: 8081, 81: 8080 } }, { groups })).toEqual([
      `CreateSecurityGroupRule sg-foo 80 ${ALL} 81 ${ALL}`,
    ]);
  });

  test("a user's range of ports that covers one of the Service's is reported", () => {
    const groups = [group("sg-foo", { rules: [{ ...tcp(79, ALL), to: 80 }] })];
    expect(planned({ ...TWO_PORTS, ...from(A) }, { groups }).verdict.overexposed).toBe(true);
  });

  test.each([
    [
      "a rule on a port without a listener narrows nothing",
      [tcp(80, B), tcp(80, A), tcp(81, "192.0.2.0/25")],
      [A, B],
    ],
    ["no rule means nobody", [], []],
  ])("while the sources are unclear, %s", (_, rules, ranges) => {
    expect(
      planned({ ...TWO_PORTS, ...from("x") }, { groups: [ownGroup({ rules })] }).serving.desired.sourceRanges,
    ).toEqual(ranges);
  });
});

test("a live port's new range does not wait for another port's listener to be replaced", () => {
  const groups = [ownGroup({ rules: [tcp(81, ALL)] })];
  expect(
    rulesOf("sg-foo", { ports: { 80: 8080, 81: 9091 } }, { groups, loadBalancers: LISTENING_ON_TWO }),
  ).toEqual([`follow CreateSecurityGroupRule sg-foo 80 ${ALL}`]);
});

describe("the Service's own group", () => {
  const NAMING = { name: "other", "security-group": "sg-foo" };
  const older = service({ name: "other", uid: "other", annotations: NAMING, ...from(A) });
  const theirs = (more) =>
    balancer({ name: "other", tags: { ...FOO, OscK8sService: "other", OscK8sServiceUID: "other" }, ...more });

  test("keeps the rules of another port once another load balancer has it", () => {
    const loadBalancers = [balancer(), theirs({ listeners: [listener(81)] })];
    expect(
      rulesOf("sg-foo", {}, { loadBalancers, groups: [ownGroup({ rules: [tcp(80, ALL), tcp(81, ALL)] })] }),
    ).toEqual([]);
  });

  test.each([
    [
      "is not held back by an older Service that is yet to be created with it",
      [balancer()],
      { "security-group": "sg-foo" },
      /^$/,
    ],
    [
      "is free for a new Service although an older one, which has another, names it",
      [theirs({ groupIds: [] })],
      { "security-group": "sg-foo" },
      /^$/,
    ],
    [
      "is not free if that one has it",
      [theirs()],
      { "security-group": "sg-foo" },
      /^Service default\/other also uses port 80/,
    ],
  ])("%s", (_, loadBalancers, annotations, hold) => {
    const given = observed({
      loadBalancers,
      groups: [ownGroup({ rules: [] }), workers()],
      routeTables: [{ netId: "net", main: true, subnetIds: [], reachesInternet: true }],
    });
    const [, { verdict, writes }] = planCloud(
      {
        services: [older, service({ annotations })],
        nodes: NODES,
      },
      given,
    ).services;
    expect(verdict.state === "held" ? verdict.message : "").toMatch(hold);
    expect(writes.map(lineOf).some((line) => line.endsWith(`sg-foo 80 ${ALL}`))).toBe(
      verdict.state !== "held",
    );
  });
});

describe("rules for the nodes", () => {
  const OPENS_8080 = "follow CreateSecurityGroupRule sg-worker 8080 sg-foo";
  const inGroups = (...lists) => lists.map((groupIds, at) => vm([ONE, TWO][at], { groupIds }));
  const plain = (...rules) => group("sg-plain", { rules });
  const CLOSED = workers({ rules: [] });
  const BOTH_GROUPS = inGroups(["sg-worker", "sg-plain"]);

  test.each([
    [
      "one in a group without a role will do",
      {},
      { vms: BOTH_GROUPS, groups: [ownGroup(), CLOSED, plain(tcp(8080, "sg-foo"))] },
      [],
    ],
    [
      "but not for nodes that lack that group",
      {},
      {
        vms: inGroups(["sg-worker", "sg-plain"], ["sg-worker"]),
        groups: [ownGroup(), CLOSED, plain(tcp(8080, "sg-foo"))],
      },
      [OPENS_8080],
    ],
    [
      "a listener's port is opened as Go would, even if the subnet is admitted",
      TWO_PORTS,
      {
        loadBalancers: LISTENING_ON_TWO,
        groups: [ownGroup(), workers({ rules: [tcp(8080, "10.0.0.0/24"), tcp(8081, "sg-foo")] })],
      },
      [OPENS_8080],
    ],
    [
      "v0's rule from a further group will do, if any instance is from v0",
      { annotations: { instances: "2", name: "lb-foo,second" } },
      {
        loadBalancers: [
          balancer({ tags: V0, groupIds: ["sg-foo", "sg-extra"] }),
          balancer({ name: "second" }),
        ],
        groups: [ownGroup(), workers({ rules: [{ ...tcp(-1, "sg-extra"), protocol: "-1" }] })],
      },
      [],
    ],
  ])("%s", (_, spec, given, expected) => {
    expect(rulesOf("sg-worker", spec, given)).toEqual(expected);
  });

  test("another role's rule goes when the role changes to a group that has other rules", () => {
    const groups = [
      ownGroup(),
      workers({ rules: [tcp(22, ALL)] }),
      group("sg-edge", { tags: role("edge"), rules: [tcp(8080, "sg-foo")] }),
    ];
    expect(rulesOf("sg-edge", {}, { groups })).toEqual(["close DeleteSecurityGroupRule sg-edge 8080 sg-foo"]);
  });

  test.each([
    [[8080], ["SecurityGroupConflict"]],
    [[8080, 8081], []],
  ])("a node of another role that admits the load balancer on %j gives the Warnings %j", (open, reasons) => {
    const groups = [
      ownGroup(),
      workers(),
      group("sg-edge", { tags: role("edge"), rules: open.map((port) => tcp(port, "sg-foo")) }),
    ];
    const { verdict } = planned(TWO_PORTS, { groups, vms: inGroups(["sg-worker"], ["sg-edge"]) });
    expect(verdict.notices.map(({ reason }) => reason)).toEqual(reasons);
  });

  const choose = (groups, ...lists) =>
    chooseNodeGroups(
      lists.map((groupIds) => ({ groupIds, controlPlane: false })),
      { role: "worker", source: "sg-foo", clusterIds: ["foo", "bar"] },
      observed({ groups }).snapshot,
    );

  test("the main group of any of the cluster's IDs is chosen", () => {
    const { chosen } = choose(
      [plain(), group("sg-main", { tags: { "OscK8sMainSG/bar": "" } })],
      ["sg-plain", "sg-main"],
    );
    expect(Array.from(chosen.keys(), ({ id }) => id)).toEqual(["sg-main"]);
  });

  test("a pool with the control plane's group among others is not reported as left out", () => {
    const groups = [workers(), plain(), group("sg-control", { tags: role("controlplane") })];
    expect(choose(groups, ["sg-worker"], ["sg-plain", "sg-control"]).leftOut).toEqual([]);
  });

  test("while no group has the role, a pool of another role is opened too", () => {
    expect(
      choose([plain(), group("sg-edge", { tags: role("edge") })], ["sg-plain"], ["sg-edge"]).chosen.size,
    ).toBe(2);
  });

  test("a pool whose group is not listed gets no rule", () => {
    expect(choose([], ["sg-unlisted"])).toMatchObject({ chosen: new Map(), leftOut: [{}] });
  });

  test.each([
    ["on another port", 22, ["sg-foo"], ["subnet"]],
    ["from subnets that are not listed", 8080, [], ["unlisted"]],
  ])("a VM does not admit a load balancer %s", (_, port, groupIds, subnetIds) => {
    expect(
      admitsLoadBalancer(
        { groupIds: ["sg-unlisted", "sg-worker"] },
        port,
        { groupIds, subnetIds },
        observed().snapshot,
      ),
    ).toBe(false);
  });
});

describe("a setting that is held", () => {
  const BAD = { annotations: { "ingress-address": "x", "ingress-ipmode": "x" } };
  test.each([
    [[], "hostname"],
    [[{ hostname: "lb-foo.test", ip: "203.0.113.1" }], "both"],
  ])("shows the status %j as %s", (ingress, address) => {
    expect(planned({ ...BAD, ingress }).serving.desired).toMatchObject({ address, ipMode: "Proxy" });
  });

  test("gives a TCP check no path", () => {
    const loadBalancers = [balancer({ healthCheck: { ...CHECK, path: "/left-over" } })];
    const annotations = {
      "healthcheck-protocol": "http",
      "healthcheck-port": "8080",
      "healthcheck-path": "no slash",
    };
    expect(planned({ annotations }, { loadBalancers }).serving.desired.healthCheck).toEqual(CHECK);
  });
});

test("v0's check by TLS stays while any listener speaks TLS to the nodes", () => {
  const loadBalancers = [
    balancer({
      tags: V0,
      listeners: [listener(80), listener(81)],
      healthCheck: { ...CHECK, protocol: "SSL" },
    }),
  ];
  const annotations = { "backend-protocol": "ssl", "ssl-cert": CERTIFICATE, "ssl-ports": "80" };
  expect(planned({ ...TWO_PORTS, annotations }, { loadBalancers }).serving.desired.healthCheck.protocol).toBe(
    "SSL",
  );
});

describe("tuning", () => {
  test("holds nothing else up", () => {
    const secure = (certificate) => listener(80, 8080, { protocol: "SSL", certificate });
    const writes = [
      ...planListeners(balancer({ listeners: [secure("old")] }), [secure("new")], undefined),
      ...planned({ annotations: { "healthcheck-interval": "20" } }).writes,
      ...planProxyProtocol("lb-foo", new Map(), [8080], [8080]),
    ];
    expect(writes.map((write) => write.role)).toEqual(["tune", "tune", "tune"]);
  });

  test("creates the proxy policy once for two ports", () => {
    expect(
      planProxyProtocol("lb-foo", new Map(), [1, 2], [1, 2]).map(({ createsPolicy }) => createsPolicy),
    ).toEqual([true, false]);
  });

  test("leaves what makes no difference", () => {
    expect(
      planListeners(
        balancer({ listeners: [listener(80, 8080, { certificate: "left-over" })] }),
        [listener(80)],
        undefined,
      ),
    ).toEqual([]);
    expect(sameCheck({ ...CHECK, path: "/left-over" }, CHECK)).toBe(true);
    expect(planAttributes("lb-foo", {}, { "AccessLog.Enabled": "false" })).toEqual([]);
  });
});

describe("backends", () => {
  function find(nodes, vms, ...asked) {
    const { snapshot, identity } = observed({ vms });
    return backendFinder(nodes, snapshot, identity)(...asked);
  }

  test("each node that is none has its reason and remedy", () => {
    const nodes = [
      node(ONE),
      node(TWO, { labels: { a: "b" } }),
      makeNode("i-foreign", "gce://x", { labels: { a: "b" } }),
      makeNode("i-untagged", undefined, { labels: { a: "b" } }),
    ];
    expect(
      find(nodes, [vm(ONE), vm(TWO), vm("i-untagged", { tags: {} })], { a: "b" }, [ONE]).excluded,
    ).toEqual([
      {
        exclusions: [
          {
            reason: "lacks the label a=b that target-node-labels asks for",
            remedy: "label it (kubectl label --overwrite node NODE a=b)",
          },
        ],
        node: "i-00000001",
      },
      {
        exclusions: [{ reason: "was no backend when target-node-labels could last be read" }],
        node: "i-00000002",
      },
      {
        exclusions: [
          {
            reason: `has the provider ID "gce://x", which is not an OUTSCALE VM's`,
            remedy:
              "delete the Node and let it register again with --cloud-provider=external and no provider ID",
          },
        ],
        node: "i-foreign",
      },
      {
        exclusions: [
          {
            reason: "has no provider ID, and its name identifies no VM with the cluster's tag",
            remedy:
              "run osc-cloud-node-manager on it, or give its VM the cluster's tag and OscK8sNodeName=NODE",
          },
        ],
        node: "i-untagged",
      },
    ]);
  });

  test("nodes that are alike make one pool, with or without the cluster's tag", () => {
    expect(find([node(ONE), node(TWO)], [vm(ONE), vm(TWO, { tags: {} })], {}).pools).toMatchObject([
      { nodes: [ONE, TWO] },
    ]);
  });

  describe("that a load balancer refuses", () => {
    const backends = () => find([node(ONE), node(TWO)], [vm(ONE), vm(TWO)], {});
    const refusing = (...ids) =>
      withoutRefused(backends(), [balancer({ vmIds: [] })], {
        refusedVms: new Map([["lb-foo", new Map(ids.map((id) => [id, "Wrong Net."]))]]),
      });

    test("are left out, and the others are not", () => {
      const { accepted, problem } = refusing(ONE);
      expect([[...accepted.vms.keys()], accepted.excluded, problem]).toEqual([
        [TWO],
        [{ node: ONE, exclusions: [{ reason: "was refused as a backend (Wrong Net.)" }] }],
        undefined,
      ]);
    });

    test("are a failure if they are all, in the cloud's words", () => {
      expect(refusing(ONE, TWO).problem).toMatch(/their Net\. Wrong Net\.$/);
    });
  });
});
