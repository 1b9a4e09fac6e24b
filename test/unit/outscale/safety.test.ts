// One Service or one refusal must not take down, expose or leak anything else.
import { describe, expect, test } from "vitest";
import { addGoBalancer, CERTIFICATE, listenersOf, nodeOf } from "../../support/outscale/objects.ts";
import { newRig, refuse, saying, warningsOf } from "../../support/outscale/rig.ts";
import { toTags } from "../../support/outscale/simulator/account.ts";

const OTHER = { name: "other", uid: "0e5c1f0a-0000-4000-8000-000000000002", ports: { 80: 8081 } };
const NARROW = { loadBalancerSourceRanges: ["192.0.2.0/24"] };
const shared = (name, more = {}, annotations = {}) => ({
  annotations: { name, "security-group": "sg-mine", ...annotations },
  ...more,
});

describe("refusals", () => {
  test("a load balancer that refuses every VM fails, and the others keep them", async () => {
    const rig = await newRig();
    await rig.serve();
    rig.account.addSubnet("subnet-far", { net: "net-far", tags: {} });
    const verdict = await rig.apply({ ...OTHER, annotations: { name: "far", "subnet-id": "subnet-far" } });
    expect(verdict).toMatchObject(saying("failed", "far takes none of the nodes"));
    await rig.passes();
    expect(rig.sent("DeregisterVmsInLoadBalancer")).toEqual([]);
    expect(rig.verdict()).toMatchObject({ state: "ready", notices: [] });
  });

  test("a refused listener is put back, nodes are still followed, and a corrected one goes through", async () => {
    const rig = await newRig();
    await rig.serve();
    const balancer = rig.account.balancer("lb-foo");
    rig.put({ annotations: { "ssl-cert": CERTIFICATE.replace("foo", "missing") } });
    await rig.waitFor("the verdict", () => /does not exist.*keeps its old/.test(rig.verdict()?.message));
    const next = rig.account.addVm();
    rig.setNodes([nodeOf(next)]);
    await rig.waitFor("the new node", () => String(balancer.BackendVmIds) === next.VmId);
    await rig.passes(1);
    expect([listenersOf(balancer), rig.sent("DeleteLoadBalancerListeners").length]).toEqual([
      ["TCP 80 TCP 8080"],
      1,
    ]);
    await rig.serve({ annotations: { "ssl-cert": CERTIFICATE } });
    expect(listenersOf(balancer)).toEqual(["SSL 80 TCP 8080 foo"]);
  });

  test("a refused listener is tried again in time", async () => {
    const rig = await newRig();
    await rig.serve();
    rig.cloud.intercept = (call) => {
      if (call.request.Listeners?.[0].ServerCertificateId) refuse("CreateLoadBalancerListeners")(call);
    };
    expect((await rig.apply({ annotations: { "ssl-cert": CERTIFICATE } })).state).toBe("failed");
    rig.cloud.intercept = undefined;
    await rig.waitFor("recovery", () => rig.verdict().state === "ready");
    expect(listenersOf(rig.account.balancer("lb-foo"))).toEqual(["SSL 80 TCP 8080 foo"]);
  });

  test.each([
    ["CreateSecurityGroupRule", [], 2],
    ["RegisterVmsInLoadBalancer", ["tcp 80 192.0.2.0/24"], 1],
  ])("narrowing closes the old range although %s is refused", async (operation, rules, members) => {
    const rig = await newRig();
    await rig.serve();
    rig.cloud.intercept = refuse(operation);
    rig.setNodes([nodeOf(rig.vm), nodeOf(rig.account.addVm())]);
    expect(await rig.apply(NARROW)).toMatchObject(saying("failed", operation));
    expect(rig.account.rules("k8s-elb-lb-foo")).toEqual(rules);
    expect(rig.account.balancer("lb-foo").BackendVmIds).toHaveLength(members);
  });

  test("a refused widening keeps the clients that were already admitted", async () => {
    const rig = await newRig();
    await rig.serve(NARROW);
    rig.cloud.intercept = refuse("CreateSecurityGroupRule");
    expect((await rig.apply()).state).toBe("failed");
    expect(rig.account.rules("k8s-elb-lb-foo")).toEqual(["tcp 80 192.0.2.0/24"]);
  });
});

describe("security groups", () => {
  test("a held sharer is opened no wider, by a new Service or an existing one", async () => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine");
    await rig.serve(shared("one", NARROW));
    expect((await rig.apply(shared("one", NARROW, { "healthcheck-interval": "x" }))).state).toBe("held");
    expect(await rig.apply({ ...OTHER, ...shared("two") })).toMatchObject(saying("held", "192.0.2.0/24"));
    await rig.serve({ ...OTHER, ...shared("two", NARROW) });
    expect(warningsOf(await rig.serve({ ...OTHER, ...shared("two") }))).toContain("not opened to 0.0.0.0/0");
    expect(rig.account.rules("sg-mine")).toEqual(["tcp 80 192.0.2.0/24"]);
  });

  test("an added port gets no listener behind a sharer's wider rule", async () => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine");
    await rig.serve(shared("one"));
    const two = (ports) => ({ ...OTHER, ...shared("two", { ...NARROW, ports }) });
    await rig.serve(two({ 443: 8443 }));
    expect(await rig.apply(two({ 443: 8443, 80: 8081 }))).toMatchObject(saying("held", "port 80"));
    const balancer = rig.account.balancer("two");
    const next = rig.account.addVm();
    rig.setNodes([nodeOf(next)]);
    await rig.waitFor("the new node", () => String(balancer.BackendVmIds) === next.VmId);
    expect(listenersOf(balancer)).toEqual(["TCP 443 TCP 8443"]);
  });

  test("a recreated Service is told who keeps its old group alive", async () => {
    const rig = await newRig();
    await rig.serve();
    const id = rig.account.group("k8s-elb-lb-foo").SecurityGroupId;
    await rig.serve({ ...OTHER, ports: { 443: 8443 }, annotations: { name: "two", "security-group": id } });
    await rig.remove();
    expect(await rig.apply({ uid: "new-uid" })).toMatchObject(
      saying("failed", "Service default/other still uses"),
    );
  });

  test("a marked group that is on a node is left alone, with no Services and by cleanup", async () => {
    const rig = await newRig();
    const { account } = rig;
    account.group("sg-worker").Tags.push(...toTags({ OscK8sToDelete: "" }));
    account.addRule("sg-controlplane", "sg-worker", 6443);
    await rig.passes();
    expect(rig.cloud.calls.filter(({ write }) => write)).toEqual([]);
    expect(
      await rig.inspect(({ inspector }, signal) =>
        inspector.leftovers([], signal, { nodes: [nodeOf(rig.vm)] }),
      ),
    ).toMatchObject({
      removals: [],
      kept: [{ id: "sg-worker", reason: "VM i-foo still uses it." }],
    });
  });

  test("source ranges that no group can enforce get a Warning", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud).SecurityGroups = [];
    expect((await rig.serve()).notices).toEqual([]);
    expect(warningsOf(await rig.serve(NARROW))).toContain("not enforced");
  });
});
