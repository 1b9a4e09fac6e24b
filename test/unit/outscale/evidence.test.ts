// What counts as proof that a resource is ours, and what is then removed, on inputs given as plain data.
import { describe, expect, test } from "vitest";
import { PlanContext } from "../../../controller/outscale/plan/context.ts";
import { isSameCluster, liveMachines, planLeftovers } from "../../../controller/outscale/plan/leftovers.ts";
import { settingsOf } from "../../../controller/outscale/plan/models.ts";
import { hasUidOf, isPublished, Ownership } from "../../../controller/outscale/plan/ownership.ts";
import { planCloud } from "../../../controller/outscale/plan/plan.ts";
import { tcp } from "../../../controller/outscale/plan/rules.ts";
import { makeNode, UID } from "../../support/outscale/objects.ts";
import {
  ALL,
  balancer,
  FOO,
  group,
  lineOf,
  NAMED,
  node,
  NODES,
  NOW,
  observed,
  OURS,
  ownGroup,
  service,
  vm,
  workers,
} from "./plain.ts";

const BAR = { "OscK8sClusterID/bar": "owned" };
const [OWN, TWIN] = ["i-00000001", "i-00000002"];
const WITH_TWIN = { strangers: [vm(TWIN)] };
const retained = (until = NOW + 1000, more = {}) => ({
  ...FOO,
  "OscK8sRetained/lb-foo": "lb-foo.test",
  OscK8sRetainedFor: "default/svc-foo",
  OscK8sRetainedUntil: new Date(until).toISOString(),
  OscK8sRetainedBy: OWN,
  ...more,
});
const ownershipOf = ({ nodes, ...given }) => {
  const { snapshot, identity } = observed(given);
  return new Ownership(nodes === null ? undefined : (nodes ?? NODES), snapshot, identity.clusterIds);
};

test("another address in the status, or a short name that starts like the UID, proves nothing", () => {
  expect(isPublished(service({ ingress: [{ ip: "203.0.113.9" }] }), balancer())).toBe(false);
  expect(hasUidOf(service(), balancer({ name: UID.slice(0, 7), tags: FOO }))).toBe(false);
});

describe("a load balancer with the cluster's ID", () => {
  const SERVES_NODE = `ours: it serves VM ${OWN}, which is a Node of this cluster`;
  const ALONE = "ours: only this cluster's VMs have its cluster ID in its Net";
  const noNode = (id) => `not: it serves VM ${id}, which is no Node of this cluster`;
  const twinBeside = `not: it serves no Node of this cluster, and VM ${TWIN} has the same cluster ID but is no Node`;
  const UNREAD = "not: the account's VMs have not been read.";
  const byName = (...more) => ({
    nodes: [makeNode("a")],
    vms: [vm(OWN, { privateDnsName: "a" }), vm(TWIN, { privateDnsName: "a", ...more[0] })],
  });
  const TWO_IDS = { clusterIds: ["foo", "bar"], strangers: [vm(TWIN, { tags: BAR })] };
  test.each([
    ["that serves a Node whose name a terminated VM had", {}, byName({ state: "terminated" }), SERVES_NODE],
    ["that serves a Node whose name two VMs have", {}, byName(), noNode(OWN)],
    [
      "that serves strangers, in whatever order they are listed",
      { vmIds: ["i-b", "i-a"] },
      { strangers: [vm("i-b"), vm("i-a")] },
      noNode("i-a"),
    ],
    [
      "that serves a stranger, whoever retained it once",
      { vmIds: [TWIN] },
      { ...WITH_TWIN, groups: [ownGroup({ tags: retained() })] },
      noNode(TWIN),
    ],
    [
      "that is marked in a group without the cluster's tag",
      { vmIds: [] },
      {
        ...WITH_TWIN,
        groups: [ownGroup({ tags: { "OscK8sRetained/lb-foo": "lb-foo.test", OscK8sRetainedBy: OWN } })],
      },
      twinBeside,
    ],
    [
      "whose marker names no VM",
      { vmIds: [] },
      { groups: [ownGroup({ tags: { ...FOO, "OscK8sRetained/lb-foo": "lb-foo.test" } })] },
      ALONE,
    ],
    ["with no VM, beside a neighbour with a further ID", { vmIds: [] }, TWO_IDS, ALONE],
    ["with no VM, before the account's are read", { vmIds: [] }, { accountVms: undefined }, UNREAD],
    [
      "with no VM, if the account's cannot be read",
      { vmIds: [] },
      { accountVms: undefined, unreadable: { accountVms: "Denied." } },
      `${UNREAD} Denied.`,
    ],
    ["of a cluster that is gone", {}, { nodes: null }, "ours: it has the ID of the cluster that is gone"],
    [
      "of a cluster whose VMs are gone too",
      {},
      { nodes: null, vms: [] },
      "ours: the VMs that it served are gone",
    ],
  ])("%s", (_, fields, given, expected) => {
    const item = balancer(fields);
    const { ours, reason } = ownershipOf({ ...given, loadBalancers: [item] }).ofLoadBalancer(item);
    expect(`${ours ? "ours" : "not"}: ${reason}`).toBe(expected);
  });
});

describe("a group is not ours", () => {
  test.each([
    [
      "if a twin's load balancer has it, even though our nodes admit it",
      ownGroup(),
      { loadBalancers: [balancer({ vmIds: [TWIN] })] },
    ],
    [
      "if it is untagged beside a twin, whose own group is not listed yet",
      ownGroup({ tags: {} }),
      { loadBalancers: [], groups: [] },
    ],
  ])("%s", (_, item, given) => {
    expect(ownershipOf({ ...WITH_TWIN, ...given }).ofGroup(item).ours).toBe(false);
  });
});

describe("a Service that names another load balancer", () => {
  const ELSEWHERE = { annotations: { name: "other" } };
  const STRANGERS = { tags: NAMED, vmIds: [TWIN] };
  const hostnames = (...names) => names.map((name) => ({ hostname: `${name}.test` }));
  test.each([
    ["owns one of the two in its status", { ingress: hostnames("other", "lb-foo") }, STRANGERS, {}, true],
    [
      "does not own one for a name that starts with its UID",
      {},
      { ...STRANGERS, name: `${UID.slice(0, 8)}-x` },
      {},
      false,
    ],
    [
      "does not own one for its UID on a further group",
      {},
      { ...STRANGERS, groupIds: ["sg-extra"] },
      { groups: [group("sg-extra", { tags: OURS })] },
      false,
    ],
    [
      "gets back one that is retained",
      { uid: "new" },
      { tags: NAMED },
      { groups: [ownGroup({ tags: retained() })] },
      true,
    ],
    [
      "but not once that is being deleted",
      { uid: "new" },
      { tags: NAMED, deleting: true },
      { groups: [ownGroup({ tags: retained() })] },
      false,
    ],
    [
      "owns one that has its name and it leaves, whatever other Services there are",
      { deleting: true },
      { tags: { ...FOO, OscK8sService: "svc-foo" } },
      {},
      true,
    ],
  ])("%s", (_, spec, fields, given, owned) => {
    const services = [
      service({ ...ELSEWHERE, ...spec }),
      service({ name: "bystander", uid: "b", annotations: { name: "b" } }),
    ];
    const context = new PlanContext(
      { services, nodes: NODES },
      observed({ ...WITH_TWIN, loadBalancers: [balancer(fields)], ...given }),
    );
    expect(context.models[0].loadBalancers).toHaveLength(owned ? 1 : 0);
  });

  test("does not own one for a UID that is only in the name's first characters", () => {
    const item = balancer({
      ...STRANGERS,
      tags: { ...NAMED, OscK8sServiceUID: "other" },
      name: "shortuid-x",
    });
    const context = new PlanContext(
      { services: [service({ ...ELSEWHERE, uid: "shortuid" })], nodes: NODES },
      observed({ ...WITH_TWIN, loadBalancers: [item] }),
    );
    expect(context.models[0].loadBalancers).toEqual([]);
  });

  test("takes none by its tag alone while its status has a host name", () => {
    const loadBalancers = ["a", "b"].map((name) => balancer({ name, internal: true, tags: NAMED }));
    const services = [service({ ...ELSEWHERE, ingress: [{ hostname: "gone.test" }, { ip: "10.0.0.9" }] })];
    expect(
      new PlanContext({ services, nodes: NODES }, observed({ loadBalancers })).models[0].loadBalancers,
    ).toEqual([]);
  });

  test("does not take what may be a namesake's, wherever that is among the Services", () => {
    const services = [
      service({ name: "bystander", uid: "b", annotations: { name: "b" } }),
      service({ ...ELSEWHERE, deleting: true }),
      service({ namespace: "other", uid: "n", annotations: { name: "n" } }),
    ];
    const { models } = new PlanContext(
      { services, nodes: NODES },
      observed({ loadBalancers: [balancer({ tags: NAMED })] }),
    );
    expect(models[1].unproven[0].evidence.reason).toBe("its tags fit Service other/svc-foo just as well");
  });
});

describe("a Service's groups", () => {
  const NAMED_FOR_IT = "sg-foo: it is named for its load balancer";
  const SECOND = balancer({ name: "second", netId: "far", groupIds: [] });
  const UID_NAME = `k8s-elb-${UID.replaceAll("-", "")}`;
  const marker = (more) => ownGroup({ tags: retained(NOW + 1000, more) });
  test.each([
    [
      "include the one that marks its load balancer",
      [marker()],
      [balancer()],
      ["sg-foo: it marks the Service's load balancer"],
    ],
    [
      "include those with its UID, by ID",
      ["sg-b", "sg-a"].map((id) => ownGroup({ id, tags: OURS })),
      [],
      ["sg-a: it carries the Service's UID", "sg-b: it carries the Service's UID"],
    ],
    [
      "include one that is named for its UID",
      [ownGroup({ name: UID_NAME })],
      [],
      ["sg-foo: it is named for the Service's UID"],
    ],
    [
      "include one that any of its load balancers has",
      [ownGroup({ netId: "" })],
      [balancer(), SECOND],
      [NAMED_FOR_IT],
    ],
    [
      "include one in the Net of any of them",
      [ownGroup()],
      [balancer({ groupIds: [] }), SECOND],
      [NAMED_FOR_IT],
    ],
    [
      "leave out one that is retained for another, whatever its UID",
      [marker({ OscK8sRetainedFor: "default/other", OscK8sServiceUID: UID })],
      [],
      [],
    ],
  ])("%s", (_, groups, loadBalancers, expected) => {
    const owner = { service: service(), settings: settingsOf(service()), loadBalancers };
    const found = ownershipOf({ groups, loadBalancers }).assignGroups([owner]);
    expect(found.map(({ resource, evidence }) => `${resource.id}: ${evidence.reason}`)).toEqual(expected);
  });
});

describe("cleanup", () => {
  const TWO_IDS = { clusterIds: ["foo", "bar"], loadBalancers: [], vms: [vm(OWN, { tags: BAR })] };

  test("takes no neighbour's VM under a further ID for the cluster's", () => {
    expect(liveMachines(observed(TWO_IDS))).toEqual([]);
    expect(isSameCluster({ services: [], nodes: NODES }, observed(TWO_IDS))).toBe(false);
  });

  test("counts an untagged VM as live if any rule of any of its groups admits a load balancer", () => {
    const groups = [workers({ rules: [tcp(22, ALL), tcp(8080, "sg-foo")] })];
    expect(
      liveMachines(
        observed({ groups, vms: [vm(TWIN, { tags: {}, groupIds: ["sg-unlisted", "sg-worker"] })] }),
      ),
    ).toEqual([TWIN]);
  });

  test("removes what is retained from the moment that its time is up", () => {
    const { writes } = planLeftovers(
      { services: [], nodes: NODES },
      observed({ groups: [ownGroup({ tags: retained(NOW) })] }),
    );
    expect(writes.map(lineOf)).toEqual(["DeleteLoadBalancer lb-foo", "DeleteSecurityGroup sg-foo"]);
  });

  test("says what it leaves, and why", () => {
    const groups = [
      group("sg-bare", { name: "k8s-elb-x", description: "Security group for Kubernetes service x" }),
    ];
    const loadBalancers = [balancer(), balancer({ name: "second", publicIp: "203.0.113.2" })];
    const publicIps = [{ id: "eipalloc-1", address: "203.0.113.1" }];
    expect(planLeftovers({ nodes: NODES }, observed({ groups, loadBalancers, publicIps })).kept).toEqual([
      {
        id: "sg-bare",
        kind: "unproven",
        reason: "k8s-elb-x has no cluster tag, so it may be another cluster's. Delete it if it is unused.",
      },
      { id: "eipalloc-1", reason: "The public IP 203.0.113.1 is yours; the controller creates none." },
    ]);
  });
});

describe("a Service that is deleted", () => {
  const RETAINING = { retainAddressesMs: 1000 };
  const release = (given, nodes = NODES) =>
    planCloud({ services: [service({ deleting: true })], nodes }, observed(given));
  const linesOf = (given) => release(given).services[0].writes.map(lineOf);
  const DELETION = "DeleteLoadBalancer lb-foo";
  const EMPTYING = "tune DeregisterVmsInLoadBalancer lb-foo";

  test.each([
    ["is closed, emptied and removed, and nothing waits for the emptying", {}, [EMPTYING, DELETION]],
    [
      "keeps its load balancer beside a user's IP that is not its own",
      { ...RETAINING, publicIps: [{ address: "203.0.113.9" }] },
      ["DeleteLoadBalancerListeners lb-foo", EMPTYING],
    ],
    [
      "loses it when the time is just up",
      { ...RETAINING, groups: [ownGroup({ tags: retained(NOW) })] },
      [EMPTYING, DELETION],
    ],
    [
      "loses it if the flag was taken away meanwhile",
      { groups: [ownGroup({ tags: retained() })] },
      [EMPTYING, DELETION],
    ],
  ])("%s", (_, given, expected) => {
    expect(linesOf(given).filter((line) => line.endsWith("lb-foo"))).toEqual(expected);
  });

  test("names ten of the cluster's VMs on what is retained", () => {
    const ids = Array.from({ length: 11 }, (_, at) => `i-000000${10 + at}`);
    const [{ writes }] = release(
      { ...RETAINING, vms: ids.map((id) => vm(id)) },
      ids.map((id) => node(id)),
    ).services;
    expect(writes.find(({ tags }) => tags).tags.OscK8sRetainedBy).toBe(ids.slice(0, 10).join(" "));
  });

  test("needs no further list once its load balancer has gone, and collects its own group", () => {
    const groups = [ownGroup({ tags: { ...OURS, OscK8sToDelete: "" } })];
    const { needs, garbage } = release({ ...RETAINING, loadBalancers: [], groups });
    expect([needs.size, garbage.size]).toEqual([0, 0]);
  });
});

test("a retained load balancer is collected from the moment that its time is up", () => {
  const { garbage } = planCloud(
    { services: [], nodes: NODES },
    observed({ groups: [ownGroup({ tags: retained(NOW) })] }),
  );
  expect(garbage.get("sg-foo").map(lineOf)).toEqual(["DeleteLoadBalancer lb-foo"]);
});

test("a terminated VM does not keep a group", () => {
  const groups = [ownGroup({ tags: { ...FOO, OscK8sToDelete: "" } })];
  const strangers = [vm(TWIN, { state: "terminated", groupIds: ["sg-foo"] })];
  const { garbage } = planCloud(
    { services: [], nodes: NODES },
    observed({ groups, strangers, loadBalancers: [] }),
  );
  expect([...garbage.keys()]).toEqual(["sg-foo"]);
});

test("a Service that gets its address back ends the retention", () => {
  const { services } = planCloud(
    { services: [service({ uid: "new" })], nodes: NODES },
    observed({ groups: [ownGroup({ tags: retained() }), workers()] }),
  );
  expect(services[0].writes).toEqual([
    { call: "CreateTags", group: "sg-foo", tags: { OscK8sRetainedUntil: "", OscK8sServiceUID: "new" } },
  ]);
});

test.each([
  ["is deleted if we made it", OURS, {}, ["DeleteLoadBalancer"]],
  ["stays if Go made it", NAMED, {}, []],
  ["stays while the Service is held", OURS, { "healthcheck-interval": "x" }, []],
])("a Service's second load balancer %s", (_, tags, annotations, deletions) => {
  const second = balancer({ name: UID.replaceAll("-", ""), tags, vmIds: [] });
  const services = [service({ annotations, ingress: [{ hostname: "lb-foo.test" }] })];
  const [{ writes }] = planCloud(
    { services, nodes: NODES },
    observed({ loadBalancers: [balancer(), second] }),
  ).services;
  expect(writes.map(({ call }) => call)).toEqual(deletions);
});

test.each([
  [
    "only rules change, and only if some close",
    ["192.0.2.0/24"],
    [tcp(8080, "sg-foo")],
    [
      "follow CreateSecurityGroupRule sg-foo 80 192.0.2.0/24",
      `close DeleteSecurityGroupRule sg-foo 80 ${ALL}`,
    ],
  ],
  ["nothing opens", [ALL], [], []],
])("while the load balancers cannot be listed, %s", (_, loadBalancerSourceRanges, rules, lines) => {
  const services = [
    service({
      loadBalancerSourceRanges,
      ports: { 80: 8080, 81: 8081 },
      annotations: { "healthcheck-interval": "20" },
    }),
  ];
  const groups = [ownGroup(), workers({ rules })];
  const [{ writes, verdict }] = planCloud(
    { services, nodes: NODES },
    observed({ groups, unreadable: { loadBalancers: "Busy." } }),
  ).services;
  expect([writes.map(lineOf), verdict]).toEqual([lines, { state: "failed", message: "Busy.", notices: [] }]);
});
