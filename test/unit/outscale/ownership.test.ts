// What a Service may adopt and delete, beside the Go provider's leavings, a twin cluster and a user's look-alikes.
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  addGoBalancer,
  addV0Balancer,
  listenersOf,
  makeNode,
  makeService,
  nodeOf,
  UID,
} from "../../support/outscale/objects.ts";
import { contentsOf, newRig, NODE_NAME, refuse, saying, warningsOf } from "../../support/outscale/rig.ts";
import { tagsOf, toTags } from "../../support/outscale/simulator/account.ts";

const OTHER = { name: "other", uid: "0e5c1f0a-0000-4000-8000-000000000002", ports: { 80: 8081 } };
const NAMESAKE = { ...OTHER, name: "svc-foo", namespace: "other", annotations: { name: "two" } };
const FOO = { "OscK8sClusterID/foo": "owned" };
const V1 = { ...FOO, OscK8sService: "svc-foo" };
const RESTORED = { ...V1, OscK8sServiceNamespace: "default", OscK8sServiceUID: "earlier" };
const namesOf = ({ account }) => account.balancers.map(({ LoadBalancerName }) => LoadBalancerName);
const published = ({ DnsName }) => ({ ingress: [{ hostname: DnsName }] });
const removing = (rig, leftovers, onDone = () => {}) =>
  rig.inspect((_, signal) => leftovers.remove(onDone, signal));

describe("what v0 made", () => {
  const EXTRA = { "extra-security-groups": "sg-x,sg-y" };
  const CASES = [
    ["its own group", {}, ["sg-foo"], []],
    ["extra groups", EXTRA, ["sg-foo", "sg-x", "sg-y"], ["sg-x", "sg-y"]],
    ["a user's group, beside the unused one that v0 made", { "security-group": "sg-x" }, ["sg-x"], ["sg-x"]],
  ];

  test.each(CASES)(
    "with %s is adopted with no write, and goes whole",
    async (_, annotations, groups, left) => {
      const rig = await newRig();
      const balancer = addV0Balancer(rig.cloud, { groups });
      balancer.SecurityGroups = groups.toReversed();
      await rig.serve({ annotations, ...published(balancer) });
      await rig.passes();
      expect(rig.newWrites()).toEqual([]);
      await rig.remove();
      expect(contentsOf(rig)).toEqual(left);
    },
  );

  test.each(CASES)(
    "with %s goes whole in cleanup, and at a change of type that takes the annotations along",
    async (_, annotations, groups, left) => {
      const [changed, cleaned] = [await newRig(), await newRig()];
      for (const rig of [changed, cleaned]) addV0Balancer(rig.cloud, { groups });
      await changed.changeType();
      await removing(cleaned, await cleaned.leftovers());
      expect([changed, cleaned].map(contentsOf)).toEqual([left, left]);
    },
  );

  test.each([
    [
      "another load balancer has the group",
      ({ cloud }) =>
        addGoBalancer(cloud, { name: "x", group: "sg-z", tags: {}, nodeGroup: "" }).SecurityGroups.push(
          "sg-y",
        ),
    ],
    ["a VM that is no Node has the group", ({ account }) => account.addVm({ groups: ["sg-y"], tags: {} })],
    ["v1 made the load balancer", ({ account }) => account.balancer("lb-foo").Tags.push(...toTags(V1))],
  ])("leaves the rule for all ports if %s", async (_, arrange) => {
    const rig = await newRig();
    addV0Balancer(rig.cloud, { groups: ["sg-foo", "sg-x", "sg-y"] });
    arrange(rig);
    await rig.changeType({ annotations: EXTRA });
    expect([rig.account.balancer("lb-foo"), rig.account.rules("sg-node")]).toEqual([
      undefined,
      ["-1 -1 sg-y"],
    ]);
  });

  test("loses that rule only in the cluster's groups, and no other rule", async () => {
    const rig = await newRig();
    const { account } = rig;
    addV0Balancer(rig.cloud, { groups: ["sg-foo", "sg-x", "sg-y"] });
    account.group("sg-node").Tags = [];
    account.addGroup("sg-database");
    account.addVm({ groups: ["sg-database"], tags: {} });
    for (const id of ["sg-database", "sg-controlplane", "sg-y"]) account.addRule(id, "sg-y", -1, -1, "-1");
    account.group("sg-y").Tags = toTags(FOO);
    account.addRule("sg-node", "sg-x", -1, -1, "-1");
    account.addRule("sg-node", "sg-y", 22);
    await rig.changeType({ annotations: EXTRA });
    expect(["sg-node", "sg-controlplane", "sg-database", "sg-y"].map(account.rules)).toEqual([
      ["-1 -1 sg-x", "tcp 22 sg-y"],
      [],
      ["-1 -1 sg-y"],
      ["-1 -1 sg-y"],
    ]);
  });

  test.each(["https", "ssl"])(
    "goes on passing %s through and checking by TLS, also on a new node port",
    async (protocol) => {
      const rig = await newRig();
      const balancer = addV0Balancer(rig.cloud);
      balancer.HealthCheck.Protocol = "SSL";
      const annotations = { "backend-protocol": protocol };
      await rig.serve({ annotations });
      expect(rig.newWrites()).toEqual([]);
      await rig.serve({ annotations, ports: { 80: 9090, 81: 9091 } });
      expect([listenersOf(balancer), balancer.HealthCheck.Protocol]).toEqual([
        ["TCP 80 TCP 9090", "TCP 81 TCP 9091"],
        "SSL",
      ]);
      await rig.serve({
        annotations: { ...annotations, "healthcheck-port": "9", "healthcheck-protocol": "http" },
      });
      expect(balancer.HealthCheck.Protocol).toBe("HTTP");
      balancer.HealthCheck.Protocol = "SSL";
      await rig.serve({ annotations: { "backend-protocol": "http" } });
      expect([listenersOf(balancer), balancer.HealthCheck.Protocol]).toEqual([["HTTP 80 HTTP 8080"], "TCP"]);
    },
  );

  test("keeps a listener that v1 has since rewritten", async () => {
    const rig = await newRig();
    addV0Balancer(rig.cloud).Listeners[0].BackendProtocol = "HTTPS";
    await rig.serve({ annotations: { "backend-protocol": "https" } });
    expect(rig.newWrites()).toEqual([]);
  });

  test("keeps an access log that was switched on by hand, until an annotation says otherwise", async () => {
    const rig = await newRig();
    addV0Balancer(rig.cloud);
    const { AccessLog, ConnectionSettings } = rig.account.extras["lb-foo"].attributes;
    AccessLog.Enabled = "true";
    await rig.serve({ annotations: { "connection-idle-timeout": "9" } });
    expect([AccessLog.Enabled, ConnectionSettings.IdleTimeout]).toEqual(["true", "9"]);
    await rig.serve({ annotations: { "access-log-enabled": "false" } });
    expect(AccessLog.Enabled).toBe("false");
  });

  test.each([
    ["5dbb147b", true],
    ["5dbb147", false],
    ["5dbb147b0", false],
  ])("under the name %s is known by its UID: %s", async (name, known) => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, { name, tags: FOO });
    await rig.changeType();
    expect(namesOf(rig)).toEqual(known ? [] : [name]);
  });
});

describe("a load balancer of the wanted name", () => {
  /** What else the account holds: a twin's VM has the cluster's tag, and is no Node. */
  const VMS = {
    nothing: () => {},
    "a twin": ({ account }) => account.addVm({ id: "i-twin" }),
    "a terminated twin": ({ account }) => (account.addVm({ id: "i-twin" }).State = "terminated"),
    "an untagged twin": ({ account }) => account.addVm({ id: "i-twin", tags: {} }),
    "a twin in another Net": ({ account }) =>
      account.addVm({ id: "i-twin", subnet: account.addSubnet("subnet-far", { net: "net-far" }).SubnetId }),
  };

  test.each([
    [V1, ["i-foo"], "a twin", undefined],
    [V1, ["i-twin", "i-foo"], "a twin", undefined],
    [V1, [], "nothing", undefined],
    [V1, [], "an untagged twin", undefined],
    [V1, [], "a twin in another Net", undefined],
    [RESTORED, ["i-foo"], "a twin", undefined],
    [RESTORED, ["i-twin"], "a terminated twin", undefined],
    [{ ...RESTORED, OscK8sServiceUID: UID }, ["i-twin"], "a twin", undefined],
    [V1, ["i-twin"], "a twin", "serves VM i-twin, which is no Node"],
    [RESTORED, ["i-twin"], "an untagged twin", "serves VM i-twin, which is no Node"],
    [RESTORED, [], "a twin", "VM i-twin has the same cluster ID"],
    [
      { ...RESTORED, OscK8sServiceNamespace: "other" },
      ["i-foo"],
      "nothing",
      'Service "other/svc-foo" of cluster "foo"',
    ],
    [
      { ...FOO, "kubernetes.io/service-name": "other/svc-foo" },
      ["i-foo"],
      "nothing",
      'Service "other/svc-foo"',
    ],
    [
      { ...FOO, "kubernetes.io/service-name": "default/other" },
      ["i-foo"],
      "nothing",
      'Service "default/other"',
    ],
    [{ "OscK8sClusterID/bar": "owned" }, ["i-foo"], "nothing", 'belongs to cluster "bar"'],
  ])("tagged %j, serving %j, beside %s", async (tags, vmIds, vms, refusal) => {
    const rig = await newRig();
    VMS[vms](rig);
    addGoBalancer(rig.cloud, { tags, vmIds });
    const before = JSON.stringify([rig.account.balancers, rig.account.groups]);
    expect(await rig.apply()).toMatchObject(refusal ? saying("held", refusal) : { state: "ready" });
    await rig.remove();
    if (refusal) expect(JSON.stringify([rig.account.balancers, rig.account.groups])).toBe(before);
    else expect(contentsOf(rig)).toEqual([]);
  });

  test.each([
    ["Go's by its DNS name is proof", V1, "hostname", "ready"],
    ["Go's by its IP is not", V1, "ip", "held"],
    ["one with another UID is not, as a status can be copied", RESTORED, "hostname", "held"],
  ])("a status that names %s", async (_, tags, field, state) => {
    const rig = await newRig();
    VMS["a twin"](rig);
    const { DnsName, PublicIp } = addGoBalancer(rig.cloud, { tags, vmIds: ["i-twin"] });
    expect(
      (await rig.apply({ ingress: [field === "ip" ? { ip: PublicIp } : { hostname: DnsName }] })).state,
    ).toBe(state);
  });

  test.each([false, true])(
    "is found by the IP in the status after a rename (internal: %s)",
    async (internal) => {
      const rig = await newRig();
      const { PublicIp, PrivateIp } = addGoBalancer(rig.cloud, { internal, tags: RESTORED });
      const annotations = { name: "renamed", "ingress-address": "ip", internal: "true" };
      const ingress = [{ ip: PublicIp ?? PrivateIp }];
      expect(await rig.apply({ annotations, ingress })).toMatchObject({ ingress });
      expect(rig.newWrites()).toEqual([]);
    },
  );

  test("is neither adopted nor given up while the VMs that would decide cannot be read", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, { vmIds: [] });
    rig.cloud.intercept = (call) => !call.request.Filters && refuse("ReadVms", 500, "2000")(call);
    for (const deleting of [false, true])
      expect(await rig.apply({ deleting })).toMatchObject(saying("failed", "api:ReadVms"));
    expect(rig.newWrites()).toEqual([]);
  });

  test.each([
    ["foo", RESTORED, "ready"],
    ["neighbour", RESTORED, "held"],
    ["neighbour", V1, "ready"],
  ])("under the subnet's ID %s, tagged %j, leaves the Service %s", async (id, tags, state) => {
    const rig = await newRig();
    const balancer = addGoBalancer(rig.cloud, { tags });
    balancer.Tags[0].Key = `OscK8sClusterID/${id}`;
    // Another Service's load balancer makes the ID a further one.
    addGoBalancer(rig.cloud, {
      name: "x",
      group: "sg-x",
      tags: { "OscK8sClusterID/neighbour": "owned", OscK8sServiceUID: OTHER.uid },
    });
    await rig.restart({ allowIdentityChange: true });
    rig.put({ ...OTHER, annotations: { name: "x" } });
    expect((await rig.apply()).state).toBe(state);
  });
});

describe("a group of the wanted name", () => {
  const description = "Security group for Kubernetes service svc-foo";
  test.each([
    [
      "a twin is making",
      { description: `${description} (theirs)`, tags: FOO },
      true,
      "may be another cluster's",
    ],
    ["a twin has yet to tag", { description: `${description} (theirs)` }, false, "belongs to no cluster"],
    ["a user made", { description: "Mine" }, false, "belongs to no cluster"],
    [
      "is of the cluster's earlier life",
      { description: `${description} (earlier)`, tags: FOO },
      false,
      undefined,
    ],
  ])("that %s", async (_, group, twin, refusal) => {
    const rig = await newRig();
    if (twin) rig.account.addVm();
    rig.account.addGroup("sg-foo", { name: "k8s-elb-lb-foo", ...group });
    expect(await rig.apply()).toMatchObject(refusal ? saying("failed", refusal) : { state: "ready" });
    const verdict = await rig.remove();
    expect(contentsOf(rig)).toEqual(refusal ? ["k8s-elb-lb-foo"] : []);
    expect(warningsOf(verdict).includes("Security group k8s-elb-lb-foo looks like this Service's")).toBe(
      twin,
    );
  });

  test("is not ours in another Net, and is ours by a UID in its name even beside a twin", async () => {
    const rig = await newRig();
    rig.account.addVm();
    rig.account.addGroup("sg-far", { name: "k8s-elb-lb-foo", net: "net-far", tags: FOO });
    addGoBalancer(rig.cloud);
    for (const name of ["5dbb147b38784d10bf2d96b2b463b8eb", "5dbb147b38784d10bf2d96b2b463b8-a"])
      rig.account.addGroup(`sg-${name}`, { name: `k8s-elb-${name}`, tags: FOO });
    await rig.changeType();
    expect(rig.account.groups.slice(3).map(({ SecurityGroupId }) => SecurityGroupId)).toEqual(["sg-far"]);
  });

  test.each([
    ["Go marked", {}, false],
    ["a twin's Service waits for", { OscK8sServiceUID: "theirs" }, true],
  ])("that %s is kept: %j %s", async (_, tags, stays) => {
    const rig = await newRig();
    const marked = { ...FOO, OscK8sToDelete: "" };
    rig.account.addVm();
    rig.account.addGroup("sg-old", { tags: { ...marked, ...tags } });
    rig.account.addGroup("sg-ours", { tags: { ...marked, OscK8sServiceUID: "gone" } });
    rig.account.addRule("sg-worker", "sg-ours", 8080);
    rig.account.addGroup("sg-bastion", { tags: marked });
    rig.account.addRule("sg-node", "sg-bastion", 22);
    rig.account.addVm({ groups: ["sg-bastion"], tags: {} });
    await rig.passes(1);
    expect(contentsOf(rig)).toEqual([...(stays ? ["sg-old"] : []), "sg-bastion", "tcp 22 sg-bastion"]);
  });
});

describe("when the type changes, and the status and annotations go with it", () => {
  test("all that Go or an earlier UID left goes", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    addGoBalancer(rig.cloud, { name: "before-a-rename", group: "sg-old" });
    addGoBalancer(rig.cloud, { name: "restored", group: "sg-restored", tags: RESTORED });
    expect((await rig.changeType()).notices).toEqual([]);
    expect(contentsOf(rig)).toEqual([]);
  });

  test("what was seen to serve it goes, even beside a namesake", async () => {
    const rig = await newRig();
    await rig.serve(published(addGoBalancer(rig.cloud)));
    await rig.serve(NAMESAKE);
    await rig.changeType();
    expect(namesOf(rig)).toEqual(["two"]);
  });

  test.each([
    ["its tags fit Service other/svc-foo", V1, true],
    ['it has the tag of cluster "bar"', { ...V1, "OscK8sClusterID/bar": "shared" }, false],
    [undefined, RESTORED, true],
  ])("what was not seen stays if %s", async (reason, tags, namesake) => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, { tags });
    await rig.serve(namesake ? NAMESAKE : { ...OTHER, annotations: { name: "two" } });
    const { notices } = await rig.changeType();
    expect(namesOf(rig)).toEqual(reason ? ["lb-foo", "two"] : ["two"]);
    const message = expect.stringContaining(
      `Load balancer lb-foo looks like this Service's but is left, because ${reason}`,
    );
    expect(notices).toEqual(reason ? [{ type: "Warning", reason: "UnprovenResource", message }] : []);
  });

  test("a leader that is killed after taking the backends out leaves proof for the next", async () => {
    const rig = await newRig();
    rig.account.addVm();
    addGoBalancer(rig.cloud);
    rig.cloud.intercept = refuse("DeleteLoadBalancer");
    await rig.apply({ type: "ClusterIP" });
    rig.cloud.intercept = undefined;
    await rig.restart();
    await rig.changeType();
    expect(contentsOf(rig)).toEqual([]);
  });
});

describe("a wrong identity", () => {
  const WRONG = { env: { OSC_CLUSTER_ID: "typo" } };

  test.each(["ours", "Go's"])(
    "stops all writes for a load balancer that is %s, and names the right ID",
    async (maker) => {
      const rig = await newRig();
      rig.setNodes([nodeOf(rig.vm)]);
      const { ingress } = await rig.serve(maker === "ours" ? {} : published(addGoBalancer(rig.cloud)));
      rig.newWrites();
      rig.account.addGroup("sg-old", { tags: { "OscK8sClusterID/typo": "owned", OscK8sToDelete: "" } });
      await rig.restart(WRONG);
      const stopped = saying(
        "held",
        'is "typo", but load balancer lb-foo of Service default/svc-foo has the ID "foo". Set OSC_CLUSTER_ID=foo, or pass --allow-identity-change',
      );
      expect(await rig.apply({ ...OTHER, annotations: { name: "new" } })).toMatchObject(stopped);
      expect(await rig.plan()).toMatchObject({ changes: [], wrongIdentity: stopped.message });
      await rig.passes(1);
      expect([rig.verdict(), rig.newWrites()]).toMatchObject([stopped, []]);

      await rig.restart({ ...WRONG, allowIdentityChange: true });
      expect((await rig.outcome("default/other")).state).toBe("ready");
      expect(rig.verdict()).toMatchObject({ state: "ready", ingress });
      expect(tagsOf(rig.account.balancer("new"))).toHaveProperty(["OscK8sClusterID/typo"]);
    },
  );

  test("keeps the finalizer of a Service that is deleted meanwhile", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, {
      name: "5dbb147b38784d10bf2d96b2b463b8eb",
      tags: { "OscK8sClusterID/": "owned" },
    });
    expect(await rig.apply({ deleting: true })).toMatchObject(saying("held", "--allow-untagged-cloud"));
  });

  test("is not inferred from a status that was copied from another cluster", async () => {
    const rig = await newRig();
    rig.setNodes([nodeOf(rig.vm)]);
    const theirs = addGoBalancer(rig.cloud, {
      name: "theirs",
      tags: { "OscK8sClusterID/bar": "owned" },
      vmIds: ["i-bar"],
    });
    expect((await rig.serve(published(theirs))).ingress).toEqual([
      { hostname: rig.account.balancer("lb-foo").DnsName },
    ]);
  });

  test("is an account that has neither the Nodes' VMs nor the load balancers", async () => {
    const rig = await newRig();
    const gone = [makeNode("a", "aws:///z/i-elsewher")];
    const ingress = [{ hostname: "old.lbu.test" }];
    rig.put();
    const verdictWith = async (nodes) => (rig.setNodes(nodes), (await rig.plan()).wrongIdentity);
    expect(await verdictWith(gone)).toBeUndefined();
    rig.put({ ...OTHER, annotations: { name: "old" }, ingress });
    expect(await verdictWith(gone)).toContain(
      "Service default/other is in this account and in eu-west-2. Correct the access key",
    );
    for (const nodes of [[], [...gone, nodeOf(rig.vm)], [makeNode("b", "aws:///z/i-0123456789abcdef0")]])
      expect(await verdictWith(nodes)).toBeUndefined();
    addGoBalancer(rig.cloud, { tags: { ...V1, OscK8sServiceUID: UID } });
    expect(await verdictWith(gone)).toBeUndefined();
  });
});

describe("cleanup", () => {
  const listed = ({ removals, kept }) => [
    removals.map(({ action, id }) => `${action} ${id}`),
    kept.map(({ id, reason }) => `${id}: ${reason}`),
  ];

  test("--orphans needs evidence that the kubeconfig is this cluster's", async () => {
    const rig = await newRig();
    const { account } = rig;
    const [stranger, member] = [account.addVm({ tags: {} }), account.addVm({ tags: {} })];
    const balancer = addGoBalancer(rig.cloud, { vmIds: [] });
    addGoBalancer(rig.cloud, { name: "dead", group: "sg-dead", vmIds: [member.VmId], tags: FOO });
    addGoBalancer(rig.cloud, {
      name: "bar",
      group: "sg-bar",
      vmIds: [stranger.VmId],
      tags: { "OscK8sClusterID/bar": "owned" },
    });
    const list = (services, nodes) =>
      rig.inspect(({ inspector }, signal) => inspector.leftovers(services, signal, { nodes }));
    const namesake = makeService({ annotations: { name: "lb-foo" } });
    for (const nodes of [[], [makeNode("minikube")], [makeNode(NODE_NAME)], [nodeOf(stranger)]])
      await expect(list([namesake], nodes)).rejects.toThrow("orphans cannot be told");
    for (const evidence of [
      [[], [nodeOf(rig.vm)]],
      [[], [nodeOf(member)]],
      [[makeService(published(balancer))], []],
    ])
      await expect(list(...evidence)).resolves.toBeDefined();
  });

  test("lists what it keeps with the reason", async () => {
    const rig = await newRig();
    const { account, cloud } = rig;
    rig.setNodes([nodeOf(rig.vm)]);
    await rig.serve({ annotations: { name: "live" } });
    account.addVm({ id: "i-twin", groups: [] });
    account.addPublicIp("192.0.2.1", { id: "eipalloc-1" });
    account.addPublicIp("192.0.2.2", { id: "eipalloc-2" });
    account.addGroup("sg-mine", { tags: FOO });
    const dead = addGoBalancer(cloud, { tags: { ...FOO, OscK8sService: "dead" } });
    Object.assign(dead, { PublicIp: "192.0.2.1", SecurityGroups: ["sg-foo", "sg-mine"] });
    addGoBalancer(cloud, { name: "twins", group: "sg-twins", tags: FOO, vmIds: ["i-twin"], nodeGroup: "" });
    addGoBalancer(cloud, {
      name: "both",
      group: "sg-both",
      tags: { ...FOO, "OscK8sClusterID/bar": "shared" },
      nodeGroup: "",
    });
    account.addGroup("sg-untagged", {
      name: "k8s-elb-x",
      description: "Security group for Kubernetes ELB x (a/b)",
    });
    account.addGroup("sg-unused", { name: "k8s-elb-y", tags: FOO });
    account.addGroup("sg-users", { name: "k8s-elb-z" });
    expect(listed(await rig.leftovers({ orphans: true }))).toEqual([
      ["delete lb-foo", "update sg-worker", "delete sg-foo"],
      [
        "twins: It may be another cluster's, because it serves VM i-twin, which is no Node of this cluster.",
        'both: It also has the tag of cluster "bar".',
        "sg-mine: It was supplied to a load balancer, not made for it.",
        "sg-twins: Load balancer twins still uses it.",
        "sg-both: Load balancer both still uses it.",
        "sg-untagged: k8s-elb-x has no cluster tag, so it may be another cluster's. Delete it if it is unused.",
        "sg-unused: It may be another cluster's, because it serves no Node of this cluster, and VM i-twin has the same cluster ID but is no Node.",
        "eipalloc-1: The public IP 192.0.2.1 is yours; the controller creates none.",
      ],
    ]);
  });

  test("shows which machines are left, and once the cluster is gone spares what serves another's", async () => {
    const rig = await newRig();
    const { account, cloud } = rig;
    const BAR = { "OscK8sClusterID/bar": "owned" };
    account.addVm({ id: "i-backend", tags: {}, groups: [] });
    account.addVm({ id: "i-reached", tags: {} });
    account.addVm({ id: "i-bastion", tags: {}, groups: ["sg-node"] });
    account.addVm({ id: "i-bar", tags: BAR });
    addGoBalancer(cloud, { vmIds: ["i-backend", "i-foo"] });
    addGoBalancer(cloud, {
      name: "bars",
      group: "sg-bars",
      tags: BAR,
      vmIds: ["i-bastion"],
      nodeGroup: "sg-node",
    });
    expect(await rig.leftovers({ gone: true })).toMatchObject({
      liveMachines: ["i-foo", "i-backend", "i-reached"],
      removals: { length: 3 },
    });
    for (const vm of account.vms.slice(0, 3)) vm.State = "terminated";
    expect((await rig.leftovers({ gone: true })).liveMachines).toEqual([]);
    account.balancer("lb-foo").BackendVmIds.push("i-bar");
    expect(listed(await rig.leftovers({ gone: true }))[1][0]).toContain('serves VM i-bar of cluster "bar"');
  });

  test("once the cluster's VMs are gone, spares what serves a twin's, or might", async () => {
    const rig = await newRig();
    const { account, cloud } = rig;
    account.addVm({ id: "i-twin", groups: [] });
    addGoBalancer(cloud, { name: "twins", group: "sg-twins", vmIds: ["i-twin"], nodeGroup: "" });
    addGoBalancer(cloud, { name: "empty", group: "sg-empty", vmIds: [], nodeGroup: "" });
    addGoBalancer(cloud, { name: "bars", group: "sg-bars", tags: {}, vmIds: ["i-gone"], nodeGroup: "" });
    addGoBalancer(cloud, { vmIds: ["i-foo", "i-gone"] });
    const deleted = async () =>
      (await rig.leftovers({ gone: true })).removals
        .filter(({ kind }) => kind === "load balancer")
        .map(({ id }) => id);
    expect(await deleted()).toEqual(["twins", "empty", "lb-foo"]);
    rig.vm.State = "terminated";
    expect(await deleted()).toEqual(["lb-foo"]);
  });

  test("waits for a load balancer that is deleting, deletes it once, and adds nothing to its list", async () => {
    const rig = await newRig({ clusterName: "foo" });
    rig.account.addVm();
    addGoBalancer(rig.cloud);
    Object.assign(rig.account.delays, { deleteMs: 20_000, releaseMs: 20_000 });
    const leftovers = await rig.leftovers();
    addGoBalancer(rig.cloud, { name: "later", group: "sg-later" });
    await removing(rig, leftovers);
    expect([contentsOf(rig), rig.sent("DeleteLoadBalancer").length]).toEqual([
      ["later", "k8s-elb-later", "tcp 8080 sg-later"],
      1,
    ]);
  });

  test("--orphans spares a load balancer that takes a listed name while it runs", async () => {
    const rig = await newRig();
    rig.setNodes([nodeOf(rig.vm)]);
    addGoBalancer(rig.cloud);
    const leftovers = await rig.leftovers({ orphans: true });
    rig.cloud.oapi.DeleteLoadBalancer({ LoadBalancerName: "lb-foo" });
    await rig.serve();
    rig.newWrites();
    await removing(rig, leftovers);
    expect(rig.newWrites()).toEqual([]);
  });
});

test("beside a twin with the same ID and a user's look-alikes, no edit, restart or command changes anything of theirs", async () => {
  const wish = fc.record({
    name: fc.constantFrom("web", "api"),
    ports: fc.constantFrom({ 80: 30080 }, { 443: 30443 }),
    loadBalancerSourceRanges: fc.constantFrom([], ["192.0.2.0/24"]),
    annotations: fc.record({
      name: fc.constantFrom(undefined, "web", "api", "kept", "users", "half", "old"),
      "security-group": fc.constantFrom(undefined, "sg-shared"),
    }),
  });
  const step = fc.tuple(
    fc.constantFrom("put", "put", "put", "delete", "retype", "restart", "orphans", "cleanup", "wait"),
    wish,
  );

  async function check(steps) {
    const twin = await newRig({ retainAddressesMs: 1000 });
    const { account, cloud } = twin;
    const rig = await newRig({ beside: twin, retainAddressesMs: 30_000, clusterName: "foo" });
    account.addGroup("sg-shared");
    await twin.serve({
      name: "web",
      uid: "twin-1",
      annotations: { name: "web", "security-group": "sg-shared" },
      ports: { 80: 30080 },
    });
    await twin.serve({ name: "api", uid: "twin-2", annotations: { name: "kept" }, ports: { 80: 30081 } });
    await twin.remove("default/api");
    await twin.restart();
    addGoBalancer(cloud, { name: "api", tags: { ...FOO, OscK8sService: "api" } });
    addGoBalancer(cloud, {
      name: "old",
      group: "sg-old",
      tags: { ...FOO, "kubernetes.io/service-name": "default/web" },
      vmIds: [],
      nodeGroup: "",
    });
    addGoBalancer(cloud, {
      name: "users",
      group: "sg-users",
      tags: { OscK8sService: "web" },
      vmIds: ["i-twin"],
    });
    account.group("sg-users").Tags = [];
    account.addGroup("sg-half", {
      name: "k8s-elb-half",
      description: "Security group for Kubernetes service web (twin-3)",
      tags: FOO,
    });
    const [balancers, groups] = [[...account.balancers], account.groups.slice(4)];
    const shared = ["sg-worker", "sg-shared"].map((id) => [id, account.rules(id)]);
    const theirs = () =>
      JSON.stringify([
        account.balancers.filter((item) => balancers.includes(item)),
        account.groups.filter((item) => groups.includes(item)),
        shared.map(([id, rules]) => account.rules(id).filter((rule) => rules.includes(rule))),
      ]);
    const before = theirs();

    let made = 0;
    for (const [action, service] of steps) {
      const uid = rig.state().services.find(({ name }) => name === service.name)?.uid ?? `uid-${++made}`;
      if (action === "restart") await rig.restart();
      else if (action === "wait") await rig.pass(61_000);
      else if (action === "orphans" || action === "cleanup") {
        await rig.restart();
        await removing(rig, await rig.leftovers({ orphans: action === "orphans" }));
      } else
        await rig.apply({
          ...service,
          uid,
          deleting: action === "delete",
          ...(action === "retype" && { type: "ClusterIP" }),
        });
      expect(theirs()).toBe(before);
    }
    await rig.restart();
  }
  await fc.assert(fc.asyncProperty(fc.array(step, { minLength: 8, maxLength: 12 }), check), {
    seed: 12,
    numRuns: process.env.SOAK ? 300 : 6,
    endOnFailure: true,
  });
}, 900_000);
