// The planner's choices and guards, each from one plan over an account that is arranged for it.
import { describe, expect, test } from "vitest";
import { addGoBalancer, addV0Balancer, makeNode, nodeOf, UID } from "../../support/outscale/objects.ts";
import { contentsOf, newRig, refuse, saying, warningsOf } from "../../support/outscale/rig.ts";
import { toTags } from "../../support/outscale/simulator/account.ts";

const FOO = { "OscK8sClusterID/foo": "owned" };
const OURS = { ...FOO, OscK8sService: "svc-foo", OscK8sServiceUID: UID };
const [A, B, ALL] = ["192.0.2.0/24", "198.51.100.0/24", "0.0.0.0/0"];
const from = (...loadBalancerSourceRanges) => ({ loadBalancerSourceRanges });
const other = (name, annotations = {}, more = {}) => ({
  name,
  uid: `uid-${name}`,
  ports: { 80: 8081 },
  annotations: { name, ...annotations },
  ...more,
});

/** What `plan` says for these Services: a line for each change, and the last Service's verdict. */
async function planned(rig, ...services) {
  const keys = services.map((service) => rig.put(service));
  const { changes, verdicts } = await rig.plan();
  const lines = changes.flatMap(({ action, name, details }) =>
    action === "delete" ? `delete ${name}` : details.map((line) => `${name} ${line}`),
  );
  return {
    lines,
    verdict: verdicts.get(keys.at(-1)),
    matching: (pattern) => lines.filter((line) => pattern.test(line)),
  };
}

describe("a group that is shared", () => {
  const SHARED = { "security-group": "sg-foo" };
  /** Another cluster's load balancer listens on port 80 of sg-foo, which admits `ranges` there. */
  async function besideStranger(...ranges) {
    const rig = await newRig();
    addGoBalancer(rig.cloud, { name: "theirs", tags: {} });
    Object.assign(rig.account.group("sg-foo"), { SecurityGroupName: "shared", InboundRules: [] });
    for (const range of ranges) rig.account.addRule("sg-foo", range, 80);
    rig.account.addRule("sg-foo", ALL, 22);
    rig.account.addRule("sg-foo", "sg-node", 80);
    return rig;
  }

  test.each([
    [[A, B], [A], `(${A}, ${B})`],
    [[A], [A, B], `(${A})`],
    [[], [A], "(none)"],
  ])("that admits %j takes no Service that asks for %j", async (admitted, asked, words) => {
    const { lines, verdict } = await planned(await besideStranger(...admitted), {
      annotations: SHARED,
      ...from(...asked),
    });
    expect(verdict).toMatchObject(
      saying(
        "held",
        `Load balancer theirs also uses port 80 of security group sg-foo, with other source ranges ${words}`,
      ),
    );
    expect(lines).toEqual([]);
  });

  test("is opened only within what a stranger admits already, and loses none of its rules", async () => {
    const rig = await besideStranger(A);
    await rig.serve({ annotations: SHARED, ports: { 80: 8081 }, ...from(A) });
    const { lines, verdict } = await planned(rig, {
      annotations: SHARED,
      ports: { 80: 8081 },
      ...from("192.0.2.0/25", B),
    });
    expect(lines).toEqual(["shared + rule tcp 80 from 192.0.2.0/25"]);
    const remedy = "It is shared with Load balancer theirs: give all the same source ranges.";
    expect(verdict.notices.map(({ message }) => message)).toEqual([
      `Security group sg-foo also admits ${A}, which is outside the Service's source ranges. ${remedy}`,
      `Security group sg-foo is not opened to ${B}. ${remedy}`,
    ]);
  });

  test("keeps a node port that a stranger uses, when ours moves away or goes", async () => {
    const rig = await besideStranger(ALL);
    await rig.serve({ annotations: SHARED });
    for (const edit of [{ ports: { 80: 9090 } }, { deleting: true }])
      expect((await planned(rig, { annotations: SHARED, ...edit })).matching(/- rule/)).toEqual([]);
  });

  test.each([
    ["asks for other sources", {}, "held"],
    ["cannot be created", { internal: "yes" }, "waiting"],
    ["lacks its name", { name: "taken" }, "waiting"],
  ])("is spoken for by an older new Service that %s: %j, %s", async (_, annotations, state) => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine");
    addGoBalancer(rig.cloud, { name: "taken", tags: {} });
    const mine = { "security-group": "sg-mine" };
    const { verdict, matching } = await planned(rig, other("older", { ...mine, ...annotations }, from(A)), {
      annotations: mine,
    });
    expect(verdict.state).toBe(state);
    expect(matching(/^sg-mine/)).toEqual([`sg-mine + rule tcp 80 from ${state === "held" ? A : ALL}`]);
  });

  test("holds an added port beside a bad value, and the other ports go on", async () => {
    const rig = await besideStranger(ALL);
    await rig.serve({ annotations: SHARED, ports: { 81: 8081 }, ...from(A) });
    const annotations = { ...SHARED, "healthcheck-interval": "x" };
    const { matching, verdict } = await planned(rig, {
      annotations,
      ports: { 80: 9090, 81: 8081 },
      ...from(B),
    });
    expect(verdict).toMatchObject({
      ...saying("held", "fixed. Load balancer theirs also uses port 80"),
      ingress: [{}],
    });
    expect(matching(/^shared|listener/)).toEqual([
      `shared + rule tcp 81 from ${B}`,
      `shared - rule tcp 81 from ${A}`,
    ]);
  });
});

test.each([
  ["is the older one's", {}, "held"],
  ["is free if the older one cannot be created", { internal: "yes" }, "waiting"],
  [
    "is free if the older one lacks another of its names",
    { instances: "2", name: "lb-foo,taken" },
    "waiting",
  ],
])("a name that two new Services want %s", async (_, annotations, state) => {
  const rig = await newRig();
  addGoBalancer(rig.cloud, { name: "taken", tags: {} });
  const { verdict } = await planned(rig, other("older", { name: "lb-foo", ...annotations }), {});
  expect(verdict).toMatchObject(
    state === "held" ? saying(state, "lb-foo belongs to Service default/older") : { state },
  );
});

describe("the nodes' group", () => {
  const MAIN = { Name: "x", "OscK8sMainSG/foo": "" };
  const WORKER = { "OscK8sRole/worker": "" };
  test.each([
    ["our main one, before the first", [{}, MAIN], "sg-1"],
    ["not another cluster's main one", [{}, { "OscK8sMainSG/bar": "" }], "sg-0"],
    ["the role's, before the main one", [MAIN, { ...WORKER, "OscK8sRole/x": "" }], "sg-1"],
    [
      "the one with the fewest roles",
      [
        { ...WORKER, "OscK8sRole/x": "" },
        { ...WORKER, a: "", b: "" },
      ],
      "sg-1",
    ],
  ])("is %s", async (_, tagSets, chosen) => {
    const rig = await newRig();
    const groups = tagSets.map((tags, at) => rig.account.addGroup(`sg-${at}`, { tags }).SecurityGroupId);
    rig.setNodes([nodeOf(rig.account.addVm({ groups: [...groups, "sg-unlisted"] }))]);
    expect((await planned(rig, {})).matching(/^sg-/)).toEqual([
      `${chosen} + rule tcp 8080 from k8s-elb-lb-foo`,
    ]);
  });

  test("among equals is the one that has our rules, whose stale ports alone are closed", async () => {
    const rig = await newRig();
    const { account } = rig;
    for (const id of ["sg-0", "sg-1", "sg-database"]) account.addGroup(id);
    rig.setNodes([nodeOf(account.addVm({ id: "i-a", groups: ["sg-0", "sg-1"] }))]);
    addGoBalancer(rig.cloud, { nodeGroup: "sg-1", vmIds: ["i-a"] });
    account.addRule("sg-1", "sg-foo", 7000);
    account.addRule("sg-1", "sg-foo", 7100, 7200);
    account.addRule("sg-1", "sg-0", 7000);
    account.addRule("sg-database", "sg-foo", 5432);
    expect((await planned(rig, { ports: { 80: 8080, 81: 8081 } })).matching(/^sg-/)).toEqual([
      "sg-1 - rule tcp 7000 from sg-foo",
      "sg-1 + rule tcp 8081 from sg-foo",
    ]);
  });

  test("need not be opened where a main group of another role has the rule", async () => {
    const rig = await newRig();
    rig.account.group("sg-node").Tags = toTags({ ...MAIN, "OscK8sRole/x": "" });
    addGoBalancer(rig.cloud, { nodeGroup: "sg-node" });
    expect((await planned(rig, {})).lines).toEqual([]);
  });

  test.each([
    ["10.0.0.0/16", [8080]],
    ["10.0.1.0/24", [8080, 9000]],
    ["sg-extra", [8080]],
  ])("that admits %s gets rules for %j", async (source, ports) => {
    const rig = await newRig();
    rig.account.addGroup("sg-extra");
    rig.account.addRule("sg-worker", source, 1, 65535);
    const fixed = {
      instances: "2",
      name: "a,b",
      "subnet-id": "subnet-service,subnet-nodes",
      "extra-security-groups": "sg-extra",
    };
    const { matching } = await planned(rig, { annotations: { ...fixed, "healthcheck-port": "9000" } });
    expect(matching(/^sg-/)).toEqual(ports.map((port) => `sg-worker + rule tcp ${port} from k8s-elb-a`));
  });

  test("is not that of a node in another Net", async () => {
    const rig = await newRig();
    rig.account.addSubnet("subnet-far", { net: "net-far", tags: {} });
    rig.account.addGroup("sg-far", { net: "net-far" });
    rig.setNodes([
      nodeOf(rig.vm),
      nodeOf(rig.account.addVm({ subnet: "subnet-far", groups: ["sg-far"], tags: {} })),
    ]);
    expect((await planned(rig, {})).matching(/^sg-|backends/)).toEqual([
      expect.stringMatching(/^lb-foo \+ backends i-1\w+, i-foo$/),
      "sg-worker + rule tcp 8080 from k8s-elb-lb-foo",
    ]);
  });
});

test("while one of two instances forwards to an old node port, nobody new is admitted", async () => {
  const rig = await newRig();
  const annotations = { instances: "2", name: "lb-foo,b" };
  await rig.serve({ annotations, ...from(A) });
  rig.account.balancer("b").Listeners[0].BackendPort = 7000;
  rig.cloud.intercept = refuse("DeleteLoadBalancerListeners");
  await rig.apply({ annotations, ...from(A, B) });
  expect(rig.account.rules("k8s-elb-lb-foo")).toEqual([`tcp 80 ${A}`]);
});

test("no listener changes while the load balancer's group is not listed", async () => {
  const rig = await newRig();
  addGoBalancer(rig.cloud).SecurityGroups = ["sg-unlisted"];
  expect(await planned(rig, { ports: { 81: 8081 } })).toMatchObject({
    lines: [],
    verdict: saying("waiting", "security group sg-unlisted to be listed"),
  });
});

test("a load balancer with only an extra group has no rule changed, also while its Service is unclear", async () => {
  const rig = await newRig();
  addGoBalancer(rig.cloud);
  const { lines, verdict } = await planned(rig, {
    annotations: { "extra-security-groups": "sg-foo", internal: "yes" },
    ...from(A),
  });
  expect([lines, verdict.overexposed, warningsOf(verdict)]).toEqual([
    [],
    true,
    expect.stringContaining("load balancer lb-foo has no security group"),
  ]);
});

test.each([
  ["v1's SSL check", addGoBalancer, "SSL", "https"],
  ["v0's HTTP check", addV0Balancer, "HTTP", "https"],
  ["v0's SSL check of nodes that no longer speak TLS", addV0Balancer, "SSL", "tcp"],
])("%s becomes a TCP check", async (_, add, Protocol, backend) => {
  const rig = await newRig();
  add(rig.cloud).HealthCheck.Protocol = Protocol;
  expect(
    (await planned(rig, { annotations: { "backend-protocol": backend } })).matching(/check TCP 8080 /),
  ).toHaveLength(1);
});

test("an HTTPS check keeps its path, and a check of / is the same as one with no path", async () => {
  const rig = await newRig();
  Object.assign(addGoBalancer(rig.cloud).HealthCheck, { Protocol: "HTTPS", Path: "/" });
  const annotations = { "healthcheck-port": "8080", "healthcheck-protocol": "https" };
  expect((await planned(rig, { annotations })).lines).toEqual([]);
  expect((await planned(rig, { annotations: { ...annotations, "healthcheck-path": "/ok" } })).lines).toEqual([
    expect.stringContaining("HTTPS 8080/ok"),
  ]);
});

describe("the subnet", () => {
  const ROLE = { ...FOO, "OscK8sRole/service": "" };
  const FAR = { net: "net-far" };
  test.each([
    [
      "is in the nodes' Net, among the tagged",
      { a: { ...FAR, tags: ROLE }, b: { tags: ROLE } },
      {},
      "subnet-b",
    ],
    [
      "is a tagged one elsewhere, before an untagged one",
      { a: { tags: { "OscK8sRole/service": "" } }, b: { ...FAR, tags: ROLE } },
      {},
      "subnet-b",
    ],
    [
      "is any of the nodes' Net, if none is tagged",
      { a: { ...FAR, tags: {} }, b: { tags: {} } },
      {},
      "subnet-b",
    ],
    [
      "is in the Net of the given group",
      { a: { tags: ROLE }, b: { ...FAR, tags: { "OscK8sRole/service": "" } }, c: { ...FAR, tags: ROLE } },
      { "security-group": "sg-far" },
      "subnet-c",
    ],
    [
      "is an untagged one in the Net of the given group",
      { a: { tags: {} }, b: { ...FAR, tags: { "OscK8sRole/loadbalancer": "" } } },
      { "security-group": "sg-far" },
      "subnet-b",
    ],
    [
      "has the first role",
      { a: { tags: ROLE }, b: { tags: { ...FOO, "kubernetes.io/role/elb": "" } } },
      {},
      "subnet-b",
    ],
    [
      "has the first internal role",
      { a: { tags: ROLE }, b: { tags: { ...FOO, "kubernetes.io/role/internal-elb": "" } } },
      { internal: "true" },
      "subnet-b",
    ],
    ["has the lowest ID", { b: { tags: ROLE }, a: { tags: ROLE }, c: { tags: ROLE } }, {}, "subnet-a"],
    [
      "has the lowest name, with no roles",
      {
        a: { tags: { ...FOO, Name: "y" } },
        b: { tags: { ...FOO, Name: "x" } },
        c: { tags: { ...FOO, Name: "z" } },
      },
      {},
      "subnet-b",
    ],
    [
      "is not behind another Net's main table",
      { a: FAR },
      {},
      "None of the cluster's subnets is routed to an internet service. Give a subnet the cluster's tag and the tag OscK8sRole/service,",
    ],
    [
      "is not public for an internal Service",
      { a: {} },
      { internal: "true" },
      "None of the cluster's subnets is private. Give a subnet the cluster's tag and the tag OscK8sRole/service.internal,",
    ],
    ["has to exist", {}, {}, "No subnet has the cluster's tag, and no node is in a Net"],
    [
      "has to be in the given group's Net",
      { a: {} },
      { "security-group": "sg-far", "subnet-id": "subnet-a" },
      "other subnets are in net-far.",
    ],
  ])("%s", async (_, subnets, annotations, outcome) => {
    const rig = await newRig();
    const { account } = rig;
    account.subnets.length = account.routeTables.length = 0;
    account.addRouteTable("nat-foo", ["subnet-other"]);
    account.addRouteTable("igw-foo");
    account.addGroup("sg-far", FAR);
    for (const [name, options] of Object.entries(subnets)) account.addSubnet(`subnet-${name}`, options);
    const { matching, verdict } = await planned(rig, { annotations });
    expect(matching(/ in subnet-/)[0] ?? verdict.message).toContain(outcome);
  });
});

test("a pool gives no IP that another Service names or a load balancer has", async () => {
  const rig = await newRig();
  for (const at of [1, 2, 3, 4])
    rig.account.addPublicIp(`192.0.2.${at}`, { id: `eipalloc-${at}`, pool: "blue" });
  addGoBalancer(rig.cloud, { name: "theirs", tags: {} }).PublicIp = "192.0.2.1";
  const pooled = { "ip-pool": "blue" };
  const { matching, verdict } = await planned(
    rig,
    other("a", pooled),
    other("b", { "ip-id": "192.0.2.2" }),
    other("c", { "ip-id": "eipalloc-3" }),
    other("d", pooled),
  );
  expect([matching(/^a .* at /), verdict.state]).toEqual([
    ["a + public in subnet-service at 192.0.2.4"],
    "failed",
  ]);
});

describe("a spare load balancer", () => {
  async function withSpare(options = {}) {
    const rig = await newRig(options);
    const serving = addGoBalancer(rig.cloud, { tags: OURS });
    const spare = addGoBalancer(rig.cloud, { name: "spare", group: "sg-spare", tags: OURS });
    rig.account.group("sg-spare").Description += ` (${UID})`;
    return { ...rig, spare, ingress: [{ hostname: serving.DnsName }] };
  }
  const MARK = ["k8s-elb-spare + tag OscK8sClusterID/foo=owned", "k8s-elb-spare + tag OscK8sToDelete="];

  test.each([
    ["goes once the status names the other", true, () => {}, [...MARK, "delete spare"]],
    ["stays until then", false, () => {}, []],
    ["is not deleted twice", true, ({ spare }) => (spare.State = "deleting"), MARK],
    [
      "leaves a group that a node has",
      true,
      ({ vm }) => vm.SecurityGroups.push({ SecurityGroupId: "sg-spare" }),
      ["sg-worker - rule tcp 8080 from sg-spare", "delete spare"],
    ],
    [
      "is none if Go made it",
      true,
      ({ spare }) => (spare.Tags = toTags({ ...FOO, OscK8sService: "svc-foo" })),
      MARK.slice(2),
    ],
  ])("%s", async (_, published, arrange, expected) => {
    const rig = await withSpare();
    arrange(rig);
    expect((await planned(rig, { ingress: published ? rig.ingress : [] })).lines).toEqual(expected);
  });

  test.each([
    [true, ["delete k8s-elb-spare", "delete spare"]],
    [false, []],
  ])("is not retained, if a status shows that it is one: %s", async (published, deleted) => {
    const rig = await withSpare({ retainAddressesMs: 60_000 });
    const { matching, verdict } = await planned(rig, {
      ingress: published ? rig.ingress : [],
      deleting: true,
    });
    expect([matching(/^delete/), verdict.notices]).toEqual([deleted, []]);
  });
});

test("a rule in a group of another role stays while the nodes need no new one", async () => {
  const rig = await newRig();
  addV0Balancer(rig.cloud);
  rig.account.addRule("sg-controlplane", "sg-foo", 8080);
  expect((await planned(rig, {})).lines).toEqual([]);
});

describe("retention", () => {
  test("is written on the group that the load balancer has, and the Service's other group goes", async () => {
    const rig = await newRig({ retainAddressesMs: 60_000 });
    addGoBalancer(rig.cloud);
    rig.account.addGroup("sg-a", { name: "k8s-elb-5dbb147b38784d10bf2d96b2b463b8eb", tags: FOO });
    expect((await planned(rig, { deleting: true })).matching(/^delete|RetainedFor/)).toEqual([
      "k8s-elb-lb-foo + tag OscK8sRetainedFor=default/svc-foo",
      "delete k8s-elb-5dbb147b38784d10bf2d96b2b463b8eb",
    ]);
  });

  test("is not written on a group that is marked for deletion", async () => {
    const rig = await newRig({ retainAddressesMs: 60_000 });
    addV0Balancer(rig.cloud, { groups: ["sg-x"] });
    rig.account.group("sg-foo").Tags.push(...toTags({ OscK8sToDelete: "" }));
    const { matching } = await planned(rig, { annotations: { "security-group": "sg-x" }, deleting: true });
    expect(matching(/^delete|RetainedFor/)).toEqual([
      "k8s-elb-lb-foo-retained + tag OscK8sRetainedFor=default/svc-foo",
      "delete k8s-elb-lb-foo",
    ]);
  });

  test.each([
    [
      "has a load balancer already",
      (rig) => addGoBalancer(rig.cloud, { name: "new", tags: { ...OURS, OscK8sServiceUID: "again" } }),
      {},
    ],
    ["is being deleted", () => {}, { deleting: true }],
    ["finds it being deleted", (rig) => (rig.account.balancer("lb-foo").State = "deleting"), {}],
  ])("is not ended by a namesake that %s", async (_, arrange, more) => {
    const rig = await newRig({ retainAddressesMs: 60_000 });
    await rig.serve();
    await rig.remove();
    await rig.restart({ retainAddressesMs: 0 });
    arrange(rig);
    expect(
      (await planned(rig, { uid: "again", annotations: { name: "new" }, ...more })).matching(/lb-foo/),
    ).toEqual([]);
  });
});

test("its own group gets the rules, wherever the cloud lists it", async () => {
  const rig = await newRig();
  addGoBalancer(rig.cloud).SecurityGroups.unshift("sg-node");
  expect((await planned(rig, from(A))).lines).toEqual([
    `k8s-elb-lb-foo + rule tcp 80 from ${A}`,
    `k8s-elb-lb-foo - rule tcp 80 from ${ALL}`,
  ]);
});

test("an unclear Service opens a port to nobody whom only another port admits", async () => {
  const rig = await newRig();
  const ports = { 80: 8080, 81: 8081 };
  await rig.serve({ ports, ...from(A) });
  rig.account.addRule("k8s-elb-lb-foo", B, 81);
  expect((await planned(rig, { ports, ...from("x") })).lines).toEqual([
    `k8s-elb-lb-foo - rule tcp 81 from ${B}`,
  ]);
});

test("node ports are closed, and opened for a new pool, although the clients' rules cannot be changed", async () => {
  const rig = await newRig();
  await rig.serve({ ports: { 80: 8080, 81: 8081 } });
  const id = rig.account.group("k8s-elb-lb-foo").SecurityGroupId;
  rig.account.addGroup("sg-pool");
  rig.cloud.intercept = (call) => call.request.SecurityGroupId === id && refuse(/./)(call);
  rig.setNodes([nodeOf(rig.vm), nodeOf(rig.account.addVm({ groups: ["sg-pool"] }))]);
  await rig.apply();
  expect(["sg-worker", "sg-pool"].map(rig.account.rules)).toEqual([[`tcp 8080 ${id}`], [`tcp 8080 ${id}`]]);
});

test.each([
  [false, ["a", "b"]],
  [true, ["b"]],
])("with its names held and a status (%s), a Service keeps up %j", async (published, names) => {
  const rig = await newRig();
  const [, b] = ["a", "b"].map((name) =>
    addGoBalancer(rig.cloud, { name, group: `sg-${name}`, tags: OURS, vmIds: [] }),
  );
  const { matching, verdict } = await planned(rig, {
    annotations: { instances: "x" },
    ingress: published ? [{ hostname: b.DnsName }] : [],
  });
  expect([matching(/backends|^delete/), verdict.notices.length]).toEqual([
    names.map((name) => `${name} + backends i-foo`),
    1,
  ]);
});

test("beside an instance that Go made, none of ours is a spare", async () => {
  const rig = await newRig();
  const serving = [OURS, FOO].map((tags, at) =>
    addGoBalancer(rig.cloud, { name: `lb-${at}`, group: `sg-${at}`, tags }),
  );
  addGoBalancer(rig.cloud, { name: "third", tags: OURS });
  const ingress = serving.map(({ DnsName }) => ({ hostname: DnsName }));
  expect((await planned(rig, { annotations: { instances: "2", name: "lb-0,lb-1" }, ingress })).lines).toEqual(
    [],
  );
});

test("beside a twin, --orphans takes v0's unused group with its load balancer, but no namesake in another Net", async () => {
  const rig = await newRig();
  const { account } = rig;
  rig.setNodes([nodeOf(rig.vm)]);
  account.addSubnet("subnet-far", { net: "net-far" });
  for (const subnet of ["subnet-nodes", "subnet-far"]) account.addVm({ subnet, groups: [] });
  addV0Balancer(rig.cloud, { groups: ["sg-x"] });
  account.addGroup("sg-far", { name: "k8s-elb-lb-foo", net: "net-far", tags: FOO });
  const { removals } = await rig.leftovers({ orphans: true });
  expect(removals.filter(({ action }) => action === "delete").map(({ id }) => id)).toEqual([
    "lb-foo",
    "sg-foo",
  ]);
});

test("one Service with its load balancer shows --orphans that the cluster is the right one", async () => {
  const rig = await newRig();
  addGoBalancer(rig.cloud, { tags: OURS });
  addGoBalancer(rig.cloud, { name: "dead", group: "sg-dead", tags: FOO });
  await planned(rig, {}, other("new"));
  await expect(rig.leftovers({ orphans: true, nodes: [] })).resolves.toMatchObject({ removals: [] });
});

describe("deletion", () => {
  test("needs no deregistration and no further list, and leaves a group's rule from itself to go with it", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    rig.account.addRule("sg-foo", "sg-foo", 22);
    rig.cloud.intercept = refuse(/^Deregister/);
    await rig.changeType();
    expect([contentsOf(rig), rig.sent("DeleteSecurityGroupRule").length, rig.sent("ReadPublicIps")]).toEqual([
      [],
      1,
      [],
    ]);
  });

  test.each([{ OscK8sToDelete: "" }, { OscK8sServiceUID: UID }])("completes a mark of %j", async (tags) => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    rig.account.group("sg-foo").Tags.push(...toTags(tags));
    await rig.changeType();
    expect(rig.newWrites()[0]).toBe("CreateTags");
  });

  test("of a spare waits until the status names every instance, and marks its group once", async () => {
    const rig = await newRig();
    const all = ["a", "b", "c"].map((name) =>
      addGoBalancer(rig.cloud, { name, group: `sg-${name}`, tags: OURS }),
    );
    const marked = toTags({ ...FOO, OscK8sToDelete: "" });
    Object.assign(rig.account.group("sg-c"), {
      Description: `Security group for Kubernetes service svc-foo (${UID})`,
      Tags: marked,
    });
    const annotations = { instances: "2", name: "a,b" };
    const linesWith = async (hostname) => {
      rig.state().services = [];
      return (await planned(rig, { annotations, ingress: [{ hostname: all[0].DnsName }, { hostname }] }))
        .lines;
    };
    expect([await linesWith("old.lbu.test"), await linesWith(all[1].DnsName)]).toEqual([[], ["delete c"]]);
  });

  test("takes v0's rule from an untagged group that a backend and another VM have", async () => {
    const rig = await newRig();
    addV0Balancer(rig.cloud, { groups: ["sg-x"] });
    addGoBalancer(rig.cloud, { name: "second", group: "sg-second", tags: OURS, vmIds: [] });
    rig.account.group("sg-node").Tags = [];
    rig.account.addVm({ tags: {} });
    await rig.changeType();
    expect(rig.account.rules("sg-node")).toEqual([]);
  });

  test("spares a group whose retention is over while another load balancer has it", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, { name: "other", tags: FOO });
    rig.account.group("sg-foo").Tags.push(...toTags({ OscK8sRetainedUntil: "2025-01-01T00:00:00Z" }));
    expect((await planned(rig)).lines).toEqual([]);
  });

  test("under retention shuts clients out first, even if the rest is refused", async () => {
    const rig = await newRig({ retainAddressesMs: 60_000 });
    addGoBalancer(rig.cloud);
    rig.cloud.intercept = refuse(/^(Create|Delete)/);
    expect(await rig.apply({ deleting: true })).toMatchObject({ state: "failed", overexposed: true });
  });

  test("keeps no name from a new Service", async () => {
    const rig = await newRig();
    expect(
      (await planned(rig, other("older", { name: "lb-foo" }, { deleting: true }), {})).verdict.state,
    ).toBe("waiting");
  });

  test("does not call unproven what its tags prove", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    const { matching, verdict } = await planned(rig, { annotations: { internal: "true" }, deleting: true });
    expect([matching(/^delete lb/), verdict.notices]).toEqual([["delete lb-foo"], []]);
  });

  test("knows both instances by their names alone", async () => {
    const rig = await newRig();
    for (const end of ["a", "b"])
      addGoBalancer(rig.cloud, {
        name: `5dbb147b38784d10bf2d96b2b463b8-${end}`,
        group: `sg-${end}`,
        tags: FOO,
      });
    await rig.changeType();
    expect(contentsOf(rig)).toEqual([]);
  });

  test("leaves a group that another Service names, and closes only its own node port", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    rig.account.addRule("sg-worker", "sg-foo", 22);
    rig.account.addRule("sg-worker", "sg-node", 8080);
    rig.account.addRule("sg-worker", "sg-foo", 8080, 8090);
    const { matching } = await planned(rig, other("next", { "security-group": "sg-foo", internal: "yes" }), {
      deleting: true,
    });
    expect(matching(/^delete|rule/)).toEqual(["sg-worker - rule tcp 8080 from sg-foo", "delete lb-foo"]);
  });

  test.each([
    [{ ip: "10.0.2.5" }, true, 1, "ready"],
    [{ ip: "10.0.2.5" }, true, 2, "waiting"],
    [{ ip: "10.0.2.5" }, false, 1, "waiting"],
    [{ hostname: "old.lbu.test" }, true, 1, "waiting"],
  ])(
    "and adoption go by the tag alone for %j, internal: %s, among %i: %s",
    async (entry, internal, count, state) => {
      const rig = await newRig();
      for (let at = 0; at < count; at++)
        addGoBalancer(rig.cloud, { name: `old-${at}`, group: `sg-${at}`, internal });
      expect(
        (await planned(rig, { annotations: { internal: String(internal) }, ingress: [entry] })).verdict.state,
      ).toBe(state);
    },
  );

  test("of an old group is awaited by a new Service of its name, while its load balancer is leaving", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, {
      name: "old",
      tags: { ...FOO, OscK8sService: "old", OscK8sServiceUID: "uid-old" },
    });
    Object.assign(rig.account.group("sg-foo"), {
      SecurityGroupName: "k8s-elb-lb-foo",
      Tags: toTags({ ...FOO, OscK8sToDelete: "" }),
    });
    const { verdict } = await planned(rig, other("old", {}, { deleting: true }), {});
    expect(verdict).toMatchObject(
      saying("waiting", "the old security group k8s-elb-lb-foo (sg-foo) to be deleted"),
    );
  });
});

test("an untagged VM that admits our load balancer among other sources may be the cluster's", async () => {
  const rig = await newRig();
  addGoBalancer(rig.cloud, { vmIds: [] });
  rig.account.addRule("sg-worker", A, 22);
  rig.vm.Tags = [];
  expect((await rig.leftovers({ gone: true })).liveMachines).toEqual(["i-foo"]);
});

test("while VMs cannot be read, nodes that could be no backends keep no Service waiting", async () => {
  const rig = await newRig();
  const excluded = { labels: { "node.kubernetes.io/exclude-from-external-load-balancers": "" } };
  rig.setNodes([nodeOf(rig.vm), makeNode("a", "rke2://a"), makeNode("b", "aws:///z/i-gone", excluded)]);
  await rig.serve();
  rig.cloud.intercept = refuse("ReadVms", 500, "2000");
  await rig.passes(1);
  expect(rig.verdict().state).toBe("ready");
});
