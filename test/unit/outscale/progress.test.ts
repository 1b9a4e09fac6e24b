// What a Service waits for and what it does not, and what it is told meanwhile.
import { describe, expect, test } from "vitest";
import { addGoBalancer, CERTIFICATE, makeNode, nodeOf } from "../../support/outscale/objects.ts";
import {
  contentsOf,
  NARROW,
  narrowed,
  newRig,
  numbered,
  refuse,
  saying,
  warningsOf,
} from "../../support/outscale/rig.ts";
import { toTags } from "../../support/outscale/simulator/account.ts";

describe("narrowing does not wait", () => {
  test("for new Services whose writes hang", async () => {
    const rig = await newRig();
    await rig.serve();
    rig.cloud.intercept = ({ operation }) =>
      operation === "CreateSecurityGroup" ? new Promise(() => {}) : undefined;
    for (let at = 0; at < 12; at++) rig.put(numbered(at));
    await rig.pass(1000);
    rig.put(NARROW);
    await narrowed(rig, 1000);
    expect(rig.verdict("default/svc-11")).toMatchObject(
      saying("waiting", "create security group k8s-elb-lb-11"),
    );
  });

  test.each([
    "ReadLoadBalancers",
    "ReadVms",
    "ReadSubnets",
    "DescribeLoadBalancers",
    "DescribeLoadBalancerAttributes",
  ])("for %s, and takes no backend out", async (operation) => {
    const rig = await newRig();
    await rig.serve();
    rig.cloud.intercept = refuse(operation, 500, "2000");
    await rig.passes();
    rig.newWrites();
    rig.put(NARROW);
    await narrowed(rig, 2000);
    expect(rig.newWrites()).toEqual(["CreateSecurityGroupRule", "DeleteSecurityGroupRule"]);
  });

  test("long for a call of its own that hangs", async () => {
    const rig = await newRig();
    await rig.serve();
    const { send } = rig.cloud.connection;
    const hang = (signal) => new Promise((_, reject) => signal.addEventListener("abort", reject));
    rig.cloud.connection.send = (message, beforeSend, signal) =>
      message.operation === "UpdateLoadBalancer" ? hang(signal) : send(message, beforeSend, signal);
    const annotations = { "healthcheck-interval": "30" };
    rig.put({ annotations });
    await rig.pass(1000);
    rig.put({ ...NARROW, annotations });
    await narrowed(rig, 11_000);
  });

  test("for a load balancer that is busy, which the Service is told", async () => {
    const rig = await newRig();
    await rig.serve();
    rig.cloud.intercept = refuse(/Listeners|VmsIn|^Update/, 409, "6031");
    rig.put({ ports: { 80: 8080, 81: 8081 } });
    await rig.passes();
    expect(rig.verdict()).toMatchObject(saying("waiting", "load balancer lb-foo, which is busy"));
    rig.put({ ...NARROW, ports: { 80: 8080, 81: 8081 } });
    await narrowed(rig, 1000);
  });
});

test("an edit that narrows stops a plan that would open more", async () => {
  const rig = await newRig();
  rig.cloud.afterWrite = ({ operation }) => operation === "CreateLoadBalancer" && rig.put(NARROW);
  await rig.serve();
  expect(rig.sent("CreateSecurityGroupRule").flatMap(({ Rules }) => Rules[0].IpRanges ?? [])).toEqual([
    "192.0.2.0/24",
  ]);
});

test("no client is admitted to a listener whose node port was given up", async () => {
  const rig = await newRig();
  await rig.serve({ ...NARROW, ports: { 80: 8080, 81: 8081 } });
  rig.cloud.intercept = refuse("DeleteLoadBalancerListeners");
  await rig.apply({ ports: { 80: 9090, 81: 8081 } });
  expect(rig.account.rules("k8s-elb-lb-foo")).toEqual(["tcp 81 0.0.0.0/0"]);
});

test.each([
  ["deleted", (rig) => rig.remove(), []],
  ["edited", (rig, annotations) => rig.serve({ annotations, ports: { 80: 9090 } }), ["tcp 9090 sg-users"]],
])("a rule from the user's group whose reply was lost goes when the Service is %s", async (_, act, left) => {
  const rig = await newRig();
  const annotations = { "security-group": "sg-users" };
  let isLost = false;
  rig.account.addGroup("sg-users");
  rig.cloud.lagMs = 20_000;
  rig.cloud.intercept = ({ request }) => {
    if (isLost || request.SecurityGroupId !== "sg-worker") return;
    isLost = true;
    return "lose-reply";
  };
  rig.put({ annotations });
  await rig.waitFor("the rule", () => isLost);
  await act(rig, annotations);
  await rig.passes();
  expect(rig.account.rules("sg-worker")).toEqual(left);
});

test("a rule from the user's group goes although its Service was deleted between two listeners", async () => {
  const rig = await newRig();
  const service = (more = {}) => ({
    ports: { 80: 8080, 81: 8081 },
    annotations: { "security-group": "sg-users", ...more },
  });
  rig.account.addGroup("sg-users");
  await rig.serve(service());
  await rig.serve(service({ "ssl-cert": CERTIFICATE }));
  expect(rig.account.rules("sg-worker")).toEqual(["tcp 8080 sg-users", "tcp 8081 sg-users"]);
  rig.cloud.intercept = refuse("CreateLoadBalancerListeners", 500, "2000");
  await rig.apply(service());
  await rig.remove();
  expect(rig.account.rules("sg-worker")).toEqual([]);
});

test("no listener is added behind a wide rule that cannot be removed", async () => {
  const rig = await newRig();
  await rig.serve();
  rig.account.addRule("k8s-elb-lb-foo", "0.0.0.0/0", 81);
  rig.cloud.intercept = refuse("DeleteSecurityGroupRule");
  expect(await rig.apply({ ...NARROW, ports: { 80: 8080, 81: 8081 } })).toMatchObject({
    state: "failed",
    overexposed: true,
  });
  expect(rig.sent("CreateLoadBalancerListeners")).toEqual([]);
});

test("a load balancer that stays deleting is named, holds up no other, and then makes way for its namesake", async () => {
  const rig = await newRig();
  await rig.serve();
  rig.account.delays.deleteMs = 100_000;
  rig.put({ deleting: true });
  await rig.serve(numbered(1));
  const key = rig.put({ ...numbered(2), annotations: {} });
  await rig.pass(60_000);
  expect([rig.verdict(), rig.verdict(key)]).toMatchObject([
    saying("waiting", "load balancer lb-foo, which is deleting"),
    saying("waiting", "the old load balancer lb-foo to be deleted"),
  ]);
  expect([rig.sent("DeleteLoadBalancer").length, rig.sent("DeleteSecurityGroup").length]).toEqual([1, 1]);
  await rig.waitFor("the namesake", () => rig.verdict(key).state === "ready");
});

test("a load balancer with no address yet is named with its state", async () => {
  const rig = await newRig();
  rig.account.delays.addressMs = Infinity;
  rig.put();
  await rig.pass(1000);
  expect(rig.verdict()).toMatchObject(
    saying("waiting", "load balancer lb-foo, which is provisioning, to get its address"),
  );
});

describe("nodes", () => {
  test("that change while the account cannot be read make a served Service say so", async () => {
    const rig = await newRig();
    await rig.serve();
    rig.cloud.intercept = refuse("ReadSecurityGroups", 500, "2000");
    rig.setNodes([]);
    await rig.pass(1000);
    expect(rig.verdict()).toMatchObject(saying("waiting", "api:ReadSecurityGroups"));
  });

  test.each([{}, { "node.kubernetes.io/exclude-from-external-load-balancers": "" }])(
    "one with an ID that the API refuses, and the labels %j, is left out alone and is not called gone",
    async (labels) => {
      const rig = await newRig();
      const strangers = ["0", "1"].map((end) =>
        makeNode(`aws-${end}`, `aws:///z/i-0123456789abcdef${end}`, { labels }),
      );
      rig.setNodes([...strangers, nodeOf(rig.vm)]);
      expect((await rig.serve()).notices).toEqual([
        {
          type: "Warning",
          reason: "UnusableNode",
          message: expect.stringContaining('aws-0 has the provider ID "aws:///z/i-0123456789abcdef0"'),
        },
      ]);
      await rig.passes();
      expect(rig.account.balancer("lb-foo").BackendVmIds).toEqual(["i-foo"]);
      expect(rig.cloud.calls.filter(({ status }) => status === 400)).toHaveLength(2);
      for (const others of [[], [makeNode("unnamed")]]) {
        const states = await rig.inspect(({ instances }, signal) =>
          instances.states([...rig.state().nodes, ...others], signal),
        );
        expect([...states.values()].slice(0, 3)).toEqual(["unknown", "unknown", "running"]);
      }
    },
  );

  test("each that is no backend has its reason, and only a foreign one a Warning", async () => {
    const rig = await newRig();
    const untagged = rig.account.addVm({ tags: {} });
    const twins = [0, 1].map(() => rig.account.addVm({ dnsName: "twice" }));
    const excluded = { labels: { "node.kubernetes.io/exclude-from-external-load-balancers": "" } };
    rig.vm.State = "terminated";
    rig.setNodes([
      nodeOf(rig.vm),
      makeNode(untagged.PrivateDnsName),
      makeNode(twins[0].PrivateDnsName),
      makeNode("z", "rke2://z"),
      makeNode("y", "rke2://y", excluded),
    ]);
    const verdict = await rig.serve();
    expect(verdict.noBackends.map(({ exclusions }) => exclusions.at(-1).reason.slice(0, 19))).toEqual([
      "is a VM that is ter",
      "has no provider ID,",
      "has no provider ID,",
      "has the provider ID",
      "has the provider ID",
    ]);
    expect(warningsOf(verdict)).toBe(
      `Left out of the load balancer: node z has the provider ID "rke2://z", which is not an OUTSCALE VM's.`,
    );
  });

  test("while their VMs cannot be read, a Service is Ready only if no node has changed, and none is created", async () => {
    const rig = await newRig();
    await rig.serve();
    rig.newWrites();
    rig.cloud.intercept = refuse("ReadVms", 500, "2000");
    await rig.passes();
    expect(rig.verdict().state).toBe("ready");
    for (const nodes of [[...rig.state().nodes, nodeOf(rig.account.addVm())], []]) {
      rig.setNodes(nodes.length > 0 ? nodes : [makeNode("unknown")]);
      await rig.pass(1000);
      expect(rig.verdict()).toMatchObject({ ...saying("waiting", "api:ReadVms"), noBackends: undefined });
    }
    expect(await rig.apply(numbered(1))).toMatchObject(saying("failed", "api:ReadVms"));
    expect(rig.newWrites()).toEqual([]);
    await rig.remove();
    expect(contentsOf(rig)).toEqual([]);
  });

  const MAIN = { "OscK8sMainSG/foo": "True" };
  const WORKER = { "OscK8sRole/worker": "" };
  const CONTROL_PLANE = { labels: { "node-role.kubernetes.io/control-plane": "" } };
  test.each([
    ["two main groups are both opened", MAIN, MAIN, {}, ["sg-one", "sg-two"]],
    ["two groups of the role are both opened", WORKER, WORKER, {}, ["sg-one", "sg-two"]],
    ["a group with no tag is opened too", WORKER, {}, {}, ["sg-one", "sg-two"]],
    [
      "with no group of the role, one of another role will do",
      MAIN,
      { "OscK8sRole/gpu": "" },
      {},
      ["sg-one", "sg-two"],
    ],
    ["a control plane node's group stays closed", WORKER, MAIN, CONTROL_PLANE, ["sg-one"]],
    ["a control plane node's group is not the first choice", {}, {}, CONTROL_PLANE, ["sg-one"]],
    [
      "a group of the control plane's role stays closed",
      WORKER,
      { "OscK8sRole/controlplane": "" },
      {},
      ["sg-one"],
    ],
    [
      "a group of another role stays closed, and its node is named",
      WORKER,
      { "OscK8sRole/gpu": "" },
      {},
      ["sg-one"],
      "node two.",
    ],
  ])("in two pools, %s", async (_, first, second, more, opened, warning = "") => {
    const rig = await newRig();
    const { account } = rig;
    account.addGroup("sg-one", { tags: first });
    account.addGroup("sg-two", { tags: second });
    const nodeIn = (name, id, options = {}) =>
      makeNode(name, `aws:///z/${account.addVm({ id, groups: [`sg-${name}`] }).VmId}`, options);
    rig.setNodes([nodeIn("one", "i-b"), nodeIn("two", "i-a", more)]);
    const verdict = await rig.serve();
    expect(["sg-one", "sg-two"].filter((id) => account.rules(id).length > 0)).toEqual(opened);
    expect(/node \w+\./.exec(warningsOf(verdict))?.[0] ?? "").toBe(warning);
    await rig.serve({ ports: { 80: 9090 } });
    expect(opened.flatMap(account.rules)).toEqual(opened.map(() => expect.stringContaining("tcp 9090")));
  });

  test("a pool that joins later is opened, unless it admits the load balancer's subnet already", async () => {
    const rig = await newRig();
    const { account } = rig;
    addGoBalancer(rig.cloud);
    const pools = { "sg-open": "10.0.1.0/24", "sg-partly": "10.0.1.0/25", "sg-gpu": "10.0.0.0/16" };
    for (const [id, range] of Object.entries(pools)) {
      account.addGroup(id);
      account.addRule(id, range, 1, 65535);
    }
    account.group("sg-gpu").Tags = toTags({ "OscK8sRole/gpu": "" });
    await rig.serve();
    rig.setNodes(
      [rig.vm, ...Object.keys(pools).map((id) => account.addVm({ groups: [id] }))].map((vm) => nodeOf(vm)),
    );
    await rig.pass(1000);
    expect(rig.newRequests().map(([operation, { SecurityGroupId }]) => SecurityGroupId ?? operation)).toEqual(
      ["sg-partly", "RegisterVmsInLoadBalancer"],
    );
    expect(rig.verdict()).toMatchObject({ state: "ready", notices: [] });
  });
});

describe("the status", () => {
  test("has the private IP from the list, with no DNS", async () => {
    const rig = await newRig();
    const { ingress } = await rig.serve({ annotations: { internal: "true", "ingress-address": "ip" } });
    expect(ingress).toEqual([{ ip: rig.account.balancer("lb-foo").PrivateIp, ipMode: "Proxy" }]);
  });

  test("has the host name in lower case, and finds its load balancer by that", async () => {
    const rig = await newRig();
    const tags = { ...rig.account.clusterTag, OscK8sService: "svc-foo" };
    const { DnsName } = addGoBalancer(rig.cloud, { name: "Shop-Web", tags });
    const ingress = [{ hostname: DnsName.toLowerCase() }];
    expect((await rig.serve({ annotations: { name: "renamed" }, ingress })).ingress).toEqual(ingress);
    expect([DnsName.slice(0, 8), rig.newWrites()]).toEqual(["Shop-Web", []]);
  });

  test.each([
    ["hostname", "both", false, undefined],
    ["both", "hostname", false, "ingress-address has changed"],
    ["hostname", "ip", false, "ingress-address has changed"],
    ["both", "ip", false, "ingress-address has changed"],
    ["both", "both", true, "load balancer lb-foo was given another IP"],
    ["ip", "ip", true, "load balancer lb-foo was made again or given another IP"],
  ])("going from %s to %s, with a new IP: %s, has the cause %j", async (before, after, moved, cause) => {
    const rig = await newRig();
    await rig.serve({ annotations: { "ingress-address": before } });
    if (moved) rig.account.balancer("lb-foo").PublicIp = "192.0.2.9";
    const { addressCause } = await rig.serve({ annotations: { "ingress-address": after } });
    expect(addressCause).toEqual(cause && expect.stringContaining(cause));
  });

  test.each([
    [
      { "subnet-id": "subnet-nodes" },
      "subnet-id counts only at creation, so load balancer lb-foo stays in subnet-service.",
    ],
    [{ "ip-id": "192.0.2.1" }, "ip-id counts only at creation, so load balancer lb-foo keeps 198."],
    [
      { "security-group": "sg-node" },
      "security-group counts only at creation, so load balancer lb-foo keeps sg-1",
    ],
    [
      { "extra-security-groups": "sg-node" },
      "extra-security-groups counts only at creation, so load balancer lb-foo keeps sg-1",
    ],
    [{ "additional-resource-tags": "a=b" }, 'does not get the tag "a=b"'],
  ])("stays under %j, with a Warning", async (annotations, words) => {
    const rig = await newRig();
    await rig.serve();
    rig.newWrites();
    const { notices } = await rig.serve({ annotations });
    expect([notices, rig.newWrites()]).toEqual([
      [{ type: "Warning", reason: "FixedAtCreation", message: expect.stringContaining(words) }],
      [],
    ]);
  });
});
