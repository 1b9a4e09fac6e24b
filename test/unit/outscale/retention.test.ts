// --retain-addresses.
import { expect, test } from "vitest";
import { addGoBalancer, listenersOf, nodeOf, UID } from "../../support/outscale/objects.ts";
import { contentsOf, newRig, refuse, saying } from "../../support/outscale/rig.ts";
import { tagsOf } from "../../support/outscale/simulator/account.ts";

const TEN_MINUTES = { retainAddressesMs: 600_000 };
const AGAIN = { uid: "0e5c1f0a-0000-4000-8000-000000000002" };

/** A cluster, with a bastion that has its tag, whose Service has been deleted. */
async function afterDeletion(annotations = {}) {
  const rig = await newRig(TEN_MINUTES);
  rig.setNodes([nodeOf(rig.vm)]);
  rig.account.addVm({ groups: [] });
  if (annotations["security-group"]) rig.account.addGroup("sg-mine");
  const { ingress } = await rig.serve({ annotations });
  const { notices } = await rig.remove();
  return { ...rig, ingress, notices };
}

test("a deleted Service's load balancer is closed and marked, and released when the time is up", async () => {
  const rig = await afterDeletion({ "proxy-protocol": "*" });
  const { account } = rig;
  const { Listeners, BackendVmIds, DnsName, PublicIp } = account.balancer("lb-foo");
  const until = expect.stringMatching(/^2026-01-01T00:10:00/);
  expect([
    Listeners,
    BackendVmIds,
    account.rules("k8s-elb-lb-foo"),
    account.extras["lb-foo"].backendPolicies,
  ]).toEqual([[], [], [], {}]);
  expect(tagsOf(account.group("k8s-elb-lb-foo"))).toEqual({
    "OscK8sClusterID/foo": "owned",
    "OscK8sRetained/lb-foo": DnsName,
    OscK8sRetainedBy: "i-foo",
    OscK8sRetainedFor: "default/svc-foo",
    OscK8sRetainedUntil: until,
    OscK8sServiceUID: UID,
  });
  expect(rig.notices).toEqual([
    {
      type: "Normal",
      reason: "AddressRetained",
      message: expect.stringContaining(`${PublicIp}) is closed, and kept until 2026-01-01T00:10`),
    },
  ]);
  await rig.restart({ retainAddressesMs: 0 });
  await rig.pass(590_000);
  expect(contentsOf(rig)).toEqual(["lb-foo", "k8s-elb-lb-foo"]);
  account.delays.deleteMs = 5000;
  await rig.passes();
  expect([contentsOf(rig), rig.sent("DeleteLoadBalancer").length]).toEqual([[], 1]);
});

test.each([
  ["a name of its own", {}],
  ["a name from its UID", { name: undefined }],
  ["two instances", { name: undefined, instances: "2" }],
  ["a user's group", { name: undefined, "security-group": "sg-mine" }],
])("a Service with %s gets its address back after a restart, for good", async (_, annotations) => {
  const rig = await afterDeletion(annotations);
  const service = { ...AGAIN, annotations, ports: { 81: 8081 }, loadBalancerSourceRanges: ["192.0.2.0/24"] };
  await rig.restart();
  expect(await rig.serve(service)).toMatchObject({ ingress: rig.ingress, notices: [] });
  const [balancer] = rig.account.balancers;
  expect([listenersOf(balancer), balancer.BackendVmIds]).toEqual([["TCP 81 TCP 8081"], ["i-foo"]]);
  expect(rig.account.rules(balancer.SecurityGroups[0])).toContain("tcp 81 192.0.2.0/24");
  rig.newWrites();
  await rig.passes(11);
  expect([rig.verdict().ingress, rig.newWrites()]).toEqual([rig.ingress, []]);

  // With no backend, status or memory left, the marker is the proof.
  balancer.BackendVmIds = [];
  await rig.restart({ retainAddressesMs: 0 });
  await rig.changeType(service);
  expect(contentsOf(rig)).toEqual(annotations["security-group"] ? ["sg-mine"] : []);
});

test("a Service whose type changes and changes back keeps the address that Go gave it", async () => {
  const rig = await newRig(TEN_MINUTES);
  const { DnsName } = addGoBalancer(rig.cloud);
  await rig.changeType();
  expect((await rig.serve()).ingress).toEqual([{ hostname: DnsName }]);
});

test.each([
  ["another name", { name: "other" }, {}],
  ["another namespace", { namespace: "other" }, {}],
  ["the same name that is internal", {}, { internal: "true" }],
  ["the same name and UID that is internal", { uid: UID }, { internal: "true" }],
  ["the same name that has an IP of its own", {}, { "ip-id": "192.0.2.1" }],
  ["the same name that has a pool", {}, { "ip-pool": "blue" }],
])("a Service of %s does not get it", async (_, service, annotations) => {
  const rig = await afterDeletion();
  rig.newWrites();
  expect(await rig.apply({ ...AGAIN, ...service, annotations })).toMatchObject(
    saying("held", 'for the public address of Service "default/svc-foo"'),
  );
  await rig.remove(`${service.namespace ?? "default"}/${service.name ?? "svc-foo"}`);
  expect(rig.newWrites()).toEqual([]);
});

test("it stays closed while it is unclear who may reach the Service that has come back", async () => {
  const rig = await afterDeletion();
  rig.newWrites();
  expect((await rig.apply({ ...AGAIN, annotations: { internal: "yes" } })).state).toBe("held");
  expect(rig.newWrites()).toEqual([]);
});

test("a twin's namesake does not get it, nor release it", async () => {
  const rig = await afterDeletion({ name: undefined });
  await rig.restart();
  const twin = await newRig({ beside: rig, ...TEN_MINUTES });
  expect((await twin.serve({ ...AGAIN, annotations: { name: undefined } })).ingress).not.toEqual(rig.ingress);
  await twin.passes(12);
  expect(rig.account.balancers).toHaveLength(2);
});

test("if it was deleted by hand, the Service that comes back gets a new one", async () => {
  const rig = await afterDeletion();
  rig.cloud.oapi.DeleteLoadBalancer({ LoadBalancerName: "lb-foo" });
  const { ingress } = await rig.serve(AGAIN);
  await rig.passes(11);
  expect([rig.verdict().ingress, rig.sent("CreateSecurityGroup").length]).toEqual([ingress, 1]);
});

test.each([{ internal: "true" }, { "ip-id": "192.0.2.1" }, { "ip-pool": "blue" }])(
  "one with %j is not kept, even if the annotation goes first",
  async (annotations) => {
    const rig = await newRig(TEN_MINUTES);
    rig.account.addPublicIp("192.0.2.1", { pool: "blue" });
    await rig.serve({ annotations });
    await rig.changeType();
    expect(contentsOf(rig)).toEqual([]);
  },
);

test.each([
  ["began before the flag was set", 0, 600_000, "DeleteLoadBalancer"],
  ["outlasts the retention", 30_000, 30_000, "DeleteLoadBalancerListeners"],
])("a deletion that %s is finished", async (_, before, after, operation) => {
  const rig = await newRig({ retainAddressesMs: before });
  await rig.serve();
  rig.cloud.intercept = refuse(operation);
  rig.put({ deleting: true });
  await rig.pass(20_000);
  if (before === 0) rig.cloud.intercept = undefined;
  await rig.restart({ retainAddressesMs: after });
  await rig.remove();
  expect(contentsOf(rig)).toEqual([]);
});

test("closing it takes no rule from a Service that shares its group", async () => {
  const rig = await newRig(TEN_MINUTES);
  await rig.serve();
  const id = rig.account.group("k8s-elb-lb-foo").SecurityGroupId;
  await rig.serve({
    ...AGAIN,
    name: "other",
    ports: { 80: 8081 },
    annotations: { name: "two", "security-group": id },
  });
  rig.newRequests();
  await rig.remove();
  expect(
    rig
      .newRequests()
      .filter(([operation]) => operation.endsWith("Rule"))
      .map(([, { SecurityGroupId }]) => SecurityGroupId),
  ).toEqual(["sg-worker"]);
});

test("--orphans lists and leaves it until its time is up, and cleanup removes it", async () => {
  const rig = await afterDeletion({ "security-group": "sg-mine" });
  await rig.restart({ clusterName: "foo" });
  const told = expect.stringContaining(
    `${rig.account.balancer("lb-foo").PublicIp}) is retained for Service "default/svc-foo" until 2026-01-01T00:10`,
  );
  expect(await rig.leftovers({ orphans: true })).toMatchObject({
    removals: [],
    kept: [{ id: "lb-foo", reason: told, retained: true }],
  });
  const leftovers = await rig.leftovers();
  await rig.clock.pass(600_000);
  expect((await rig.leftovers({ orphans: true })).removals).toEqual(leftovers.removals);
  await rig.inspect((_, signal) => leftovers.remove(() => {}, signal));
  expect(contentsOf(rig)).toEqual(["sg-mine"]);
});
