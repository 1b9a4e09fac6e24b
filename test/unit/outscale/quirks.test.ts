// Where the Go provider goes wrong, and what it left in live accounts.
import { describe, expect, test } from "vitest";
import { addGoBalancer, CERTIFICATE, listenersOf, makeNode, nodeOf } from "../../support/outscale/objects.ts";
import { newRig, NODE_NAME, warningsOf } from "../../support/outscale/rig.ts";
import { Refusal, tagsOf, toTags } from "../../support/outscale/simulator/account.ts";

const OTHER = { name: "other", uid: "0e5c1f0a-0000-4000-8000-000000000002", ports: { 80: 8081 } };
const groupIdOf = ({ account }, name = "lb-foo") => account.group(`k8s-elb-${name}`).SecurityGroupId;
const groupNames = ({ account }) => account.groups.map(({ SecurityGroupName }) => SecurityGroupName);
const BASE_GROUPS = ["sg-worker", "sg-controlplane", "sg-node"];

describe("adoption writes nothing", () => {
  test("for v0: a shortened name, its own timings, an ICMP rule and one rule for all node ports", async () => {
    const rig = await newRig();
    const balancer = addGoBalancer(rig.cloud, {
      name: "5dbb147b3878",
      tags: rig.account.clusterTag,
      nodeGroup: "",
      internal: true,
    });
    balancer.HealthCheck.UnhealthyThreshold = 6;
    rig.account.addRule("sg-foo", "0.0.0.0/0", 3, 4, "icmp");
    rig.account.addRule("sg-node", "sg-foo", -1, -1, "-1");
    const annotations = {
      name: undefined,
      "service.beta.kubernetes.io/aws-load-balancer-internal": "0.0.0.0/0",
      "service.beta.kubernetes.io/aws-load-balancer-name-length": "12",
    };
    await rig.serve({ annotations, ingress: [{ hostname: balancer.DnsName }] });
    await rig.passes();
    expect(rig.newWrites()).toEqual([]);
    await rig.remove();
    expect([rig.account.balancers, groupNames(rig), rig.account.rules("sg-node")]).toEqual([
      [],
      BASE_GROUPS,
      [],
    ]);
  });

  test("for v1 rules that are in the main group although a group has the role", async () => {
    const rig = await newRig();
    rig.account.group("sg-node").Tags = toTags({ "OscK8sMainSG/foo": "" });
    addGoBalancer(rig.cloud, { nodeGroup: "sg-node" });
    await rig.serve();
    expect(rig.newWrites()).toEqual([]);
    await rig.serve({ ...OTHER, annotations: { name: "new" } });
    expect(rig.account.rules("sg-worker")).toEqual([`tcp 8081 ${groupIdOf(rig, "new")}`]);
  });

  test("for a health check port that the nodes already admit from the Net", async () => {
    const rig = await newRig();
    Object.assign(addGoBalancer(rig.cloud).HealthCheck, { Protocol: "HTTP", Port: 31000, Path: "/healthz" });
    rig.account.addRule("sg-node", "10.0.0.0/16", 30000, 32767);
    await rig.serve({ externalTrafficPolicy: "Local", healthCheckNodePort: 31000 });
    expect(rig.newWrites()).toEqual([]);
  });

  test("for an internal one that was renamed and shows only its IP", async () => {
    const rig = await newRig();
    const { DnsName } = Object.assign(addGoBalancer(rig.cloud, { internal: true }), { PrivateIp: undefined });
    rig.dns[DnsName] = ["10.0.2.9", "10.0.2.5"];
    const annotations = { name: "renamed", internal: "true", "ingress-address": "ip" };
    expect((await rig.serve({ annotations, ingress: [{ ip: "10.0.2.5" }] })).ingress[0].ip).toBe("10.0.2.5");
    expect(rig.newWrites()).toEqual([]);
  });
});

describe("names and ownership", () => {
  test("the flag's tags need no annotation, and yield to it and to ours", async () => {
    const rig = await newRig({ flags: ["--extra-loadbalancer-tags=a=1,b=1,OscK8sService=x"] });
    await rig.serve();
    await rig.serve({ ...OTHER, annotations: { name: "two", "additional-resource-tags": "b=2, c" } });
    expect(rig.account.balancers.map(tagsOf)).toMatchObject([
      { a: "1", b: "1", OscK8sService: "svc-foo" },
      { a: "1", b: "2", c: "" },
    ]);
  });

  test("an edit of a fixed annotation warns, keeps the address and orphans nothing", async () => {
    const rig = await newRig();
    const { ingress } = await rig.serve();
    rig.newWrites();
    const verdict = await rig.apply({ annotations: { name: "renamed", internal: "true" } });
    expect(warningsOf(verdict)).toMatch(
      /name counts only at creation.*\n.*internal counts only.*stays public/,
    );
    expect([verdict.ingress, rig.newWrites()]).toEqual([ingress, []]);
    await rig.remove();
    expect([rig.account.balancers, groupNames(rig)]).toEqual([[], BASE_GROUPS]);
  });

  test("what a rename under Go left behind is reported, and goes with the Service", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud, { name: "5dbb147b38784d10bf2d96b2b463b8eb", group: "sg-old" });
    const verdict = await rig.serve({ ingress: [{ hostname: addGoBalancer(rig.cloud).DnsName }] });
    expect([warningsOf(verdict), rig.newWrites()]).toEqual([expect.stringContaining("no longer serves"), []]);
    await rig.remove();
    expect([rig.account.balancers, groupNames(rig)]).toEqual([[], BASE_GROUPS]);
  });

  test("our own load balancer is kept too, if Go has since replaced it", async () => {
    const rig = await newRig();
    await rig.serve({ annotations: { name: "first" } });
    const { DnsName } = addGoBalancer(rig.cloud);
    rig.state().services[0].ingress = [{ hostname: DnsName }];
    expect(warningsOf(await rig.serve())).toContain("first was made for this Service but no longer serves");
    await rig.passes();
    expect(rig.account.balancers).toHaveLength(2);
  });

  test.each(["ours", "Go's"])(
    "a namesake in another namespace can neither use nor delete %s",
    async (maker) => {
      const rig = await newRig();
      await rig.serve(maker === "ours" ? {} : { ingress: [{ hostname: addGoBalancer(rig.cloud).DnsName }] });
      rig.newWrites();
      const verdict = await rig.apply({ ...OTHER, name: "svc-foo", namespace: "other" });
      expect(verdict).toMatchObject({
        state: "held",
        message: expect.stringContaining("Service default/svc-foo"),
      });
      await rig.remove("other/svc-foo");
      expect(rig.newWrites()).toEqual([]);
    },
  );

  test("of two new Services with one name, the older gets it, and the other once it is free", async () => {
    const rig = await newRig();
    rig.put();
    expect((await rig.apply(OTHER)).state).toBe("held");
    await rig.outcome("default/svc-foo");
    await rig.remove();
    await rig.waitFor("the other", () => rig.verdict("default/other").state === "ready");
    expect(listenersOf(rig.account.balancer("lb-foo"))).toEqual(["TCP 80 TCP 8081"]);
  });

  test("every instance's ownership is checked", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    addGoBalancer(rig.cloud, {
      name: "theirs",
      group: "sg-theirs",
      tags: { "OscK8sClusterID/bar": "owned" },
    });
    expect((await rig.apply({ annotations: { instances: "2", name: "lb-foo,theirs" } })).state).toBe("held");
    await rig.remove();
    expect(rig.account.balancers).toMatchObject([{ LoadBalancerName: "theirs", BackendVmIds: ["i-foo"] }]);
    expect(rig.account.rules("sg-worker")).toEqual(["tcp 8080 sg-theirs"]);
  });

  test("a partial set is completed", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    await rig.serve({ annotations: { instances: "2", name: "lb-foo,second" } });
    expect(rig.sent("CreateLoadBalancer")).toMatchObject([
      { LoadBalancerName: "second", SecurityGroups: ["sg-foo"] },
    ]);
  });

  test("an internal Service does not adopt a public load balancer", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    expect(await rig.apply({ annotations: { internal: "true" } })).toMatchObject({
      state: "held",
      message: expect.stringContaining("is public"),
    });
  });
});

describe("placement", () => {
  test("the main route table counts", async () => {
    const rig = await newRig();
    rig.account.subnets.splice(1);
    rig.account.addRouteTable("igw-foo");
    await rig.serve();
    expect(rig.account.balancer("lb-foo").Subnets).toEqual(["subnet-nodes"]);
  });

  test("Services that are created together take different IPs from a pool", async () => {
    const rig = await newRig();
    const addresses = ["192.0.2.1", "192.0.2.2", "192.0.2.3"];
    for (const address of addresses) rig.account.addPublicIp(address, { pool: "pool" });
    const keys = ["a", "b", "c"].map((name, at) =>
      rig.put({ name, uid: name, ports: { 80: 8080 + at }, annotations: { name, "ip-pool": "pool" } }),
    );
    await Promise.all(keys.map(rig.outcome));
    expect(
      rig
        .sent("CreateLoadBalancer")
        .map(({ PublicIp }) => PublicIp)
        .sort(),
    ).toEqual(addresses);
  });
});

describe("security groups", () => {
  const shared = (name, more = {}) => ({ annotations: { name, "security-group": "sg-mine" }, ...more });

  test("Services that share a user's group leave each other's and the user's rules alone", async () => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine");
    rig.account.addRule("sg-mine", "192.0.2.0/24", 22);
    rig.account.addRule("sg-worker", "sg-mine", 22);
    await rig.serve(shared("one"));
    await rig.serve({ ...OTHER, ...shared("two", { ports: { 443: 8443 } }) });
    rig.newWrites();
    await rig.passes();
    expect(rig.newWrites()).toEqual([]);
    await rig.serve(shared("one", { ports: { 81: 8081 } }));
    expect(rig.account.rules("sg-mine")).toEqual([
      "tcp 22 192.0.2.0/24",
      "tcp 443 0.0.0.0/0",
      "tcp 81 0.0.0.0/0",
    ]);
    await rig.remove();
    expect(rig.account.rules("sg-worker")).toEqual(["tcp 22 sg-mine", "tcp 8443 sg-mine"]);
    expect(tagsOf(rig.account.group("sg-mine"))).toEqual({});
  });

  test("sharing a port never admits one Service's clients to the other", async () => {
    const rig = await newRig();
    const narrow = { loadBalancerSourceRanges: ["192.0.2.0/24"] };
    rig.account.addGroup("sg-mine");
    await rig.serve(shared("one", narrow));
    expect(await rig.apply({ ...OTHER, ...shared("two") })).toMatchObject({
      state: "held",
      message: expect.stringContaining("other source ranges"),
    });
    await rig.serve({ ...OTHER, ...shared("two", narrow) });
    expect(warningsOf(await rig.serve({ ...OTHER, ...shared("two") }))).toContain(
      "is not opened to 0.0.0.0/0",
    );
    expect(rig.account.rules("sg-mine")).toEqual(["tcp 80 192.0.2.0/24"]);
  });

  test("a user's group is not deleted after its annotation was removed", async () => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine", { tags: rig.account.clusterTag });
    await rig.serve(shared("lb-foo"));
    await rig.serve();
    await rig.remove();
    expect([groupNames(rig), rig.account.rules("sg-worker")]).toEqual([[...BASE_GROUPS, "sg-mine"], []]);
  });

  test("a separate health check port is opened, and closed again", async () => {
    const rig = await newRig();
    await rig.serve({ externalTrafficPolicy: "Local", healthCheckNodePort: 31000 });
    expect(rig.account.balancer("lb-foo").HealthCheck).toMatchObject({
      Protocol: "HTTP",
      Port: 31000,
      Path: "/healthz",
    });
    expect(rig.account.rules("sg-worker")).toEqual([
      `tcp 31000 ${groupIdOf(rig)}`,
      `tcp 8080 ${groupIdOf(rig)}`,
    ]);
    await rig.serve();
    expect(rig.account.rules("sg-worker")).toEqual([`tcp 8080 ${groupIdOf(rig)}`]);
  });

  test("a change of role moves the node rules", async () => {
    const rig = await newRig();
    rig.setNodes([nodeOf(rig.vm), nodeOf(rig.account.addVm({ groups: ["sg-node", "sg-controlplane"] }))]);
    await rig.serve();
    await rig.serve({ annotations: { "target-role": "controlplane" } });
    expect(BASE_GROUPS.map(rig.account.rules)).toEqual([[], [`tcp 8080 ${groupIdOf(rig)}`], []]);
  });
});

describe("updates", () => {
  test("a new certificate is set port by port, and only on secure listeners that stay", async () => {
    const rig = await newRig();
    const tls = (certificate) => ({ "ssl-cert": certificate, "ssl-ports": "443,p444" });
    await rig.serve({ ports: { 80: 8080, 443: 8443, 444: 8444 }, annotations: tls(CERTIFICATE) });
    await rig.serve({ ports: { 80: 8080, 443: 8443, 444: 9444 }, annotations: tls(`${CERTIFICATE}2`) });
    expect(rig.sent("UpdateLoadBalancer").filter((request) => request.ServerCertificateId)).toMatchObject([
      { LoadBalancerPort: 443 },
    ]);
    expect(listenersOf(rig.account.balancer("lb-foo"))).toEqual([
      "SSL 443 TCP 8443 foo2",
      "SSL 444 TCP 9444 foo2",
      "TCP 80 TCP 8080",
    ]);
  });

  test("a health check follows its port and protocol, and one with a path is written once", async () => {
    const rig = await newRig();
    const balancer = addGoBalancer(rig.cloud);
    await rig.serve({ annotations: { "healthcheck-port": "8080", "healthcheck-protocol": "ssl" } });
    expect(balancer.HealthCheck).toMatchObject({ Protocol: "SSL", Port: 8080 });
    await rig.serve({
      annotations: { "healthcheck-port": "9", "healthcheck-path": "/ok", "healthcheck-interval": "0x10" },
    });
    await rig.passes();
    expect(balancer.HealthCheck).toMatchObject({ Protocol: "HTTP", Port: 9, Path: "/ok", CheckInterval: 16 });
    expect(rig.sent("UpdateLoadBalancer")).toHaveLength(2);
  });

  test("the proxy protocol is moved and switched off port by port, and other policies stay", async () => {
    const rig = await newRig();
    const ports = { 80: 8080, 443: 8443 };
    await rig.serve({ ports, annotations: { "proxy-protocol": "8080" } });
    const { policies, backendPolicies } = rig.account.extras["lb-foo"];
    policies.push("theirs");
    backendPolicies[8080].push("theirs");
    await rig.serve({ ports, annotations: { "proxy-protocol": "8443" } });
    expect(backendPolicies).toEqual({ 8080: ["theirs"], 8443: ["k8s-proxyprotocol-enabled"] });
    await rig.serve({ ports });
    expect(backendPolicies).toEqual({ 8080: ["theirs"] });
    await rig.serve({ ports, annotations: { "proxy-protocol": "*" } });
    expect(Object.keys(backendPolicies)).toEqual(["8080", "8443"]);
  });

  test("draining and the idle timeout are set, and put back", async () => {
    const rig = await newRig();
    const annotations = {
      "connection-draining-enabled": "1",
      "connection-draining-timeout": "30",
      "connection-idle-timeout": "010",
    };
    await rig.serve({ annotations });
    const { attributes } = rig.account.extras["lb-foo"];
    expect(attributes).toMatchObject({
      ConnectionDraining: { Enabled: "true", Timeout: "30" },
      ConnectionSettings: { IdleTimeout: "8" },
    });
    await rig.serve();
    expect(attributes).toMatchObject({
      ConnectionDraining: { Enabled: "false" },
      ConnectionSettings: { IdleTimeout: "60" },
    });
  });
});

describe("nodes", () => {
  test("with no eligible node, no VM is registered and each node's reason is given", async () => {
    const rig = await newRig();
    const balancer = addGoBalancer(rig.cloud);
    const labels = { "node.kubernetes.io/exclude-from-external-load-balancers": "", pool: "edge" };
    rig.setNodes([nodeOf(rig.vm, { labels }), nodeOf(rig.account.addVm())]);
    const { noBackends } = await rig.serve({ annotations: { "target-node-labels": "pool=edge" } });
    expect(noBackends.map(({ exclusions }) => exclusions[0].reason)).toEqual([
      expect.stringContaining("exclude-from"),
      expect.stringContaining("pool=edge"),
    ]);
    expect([balancer.BackendVmIds, rig.account.rules("sg-worker")]).toEqual([[], ["tcp 8080 sg-foo"]]);

    rig.setNodes([]);
    await rig.waitFor("an empty cluster", () => rig.verdict().noBackends.length === 0);
    expect(rig.sent("ReadVms").filter(({ Filters }) => !Filters.VmIds?.length)).toEqual([]);
    rig.setNodes([nodeOf(rig.vm, { labels: { pool: "edge" } })]);
    await rig.waitFor("a backend", () => rig.verdict().state === "ready" && !rig.verdict().noBackends);
    expect(balancer.BackendVmIds).toEqual(["i-foo"]);
  });

  test("a VM that the cloud refuses does not keep the others out", async () => {
    const rig = await newRig();
    rig.account.addSubnet("subnet-far", { net: "net-far", tags: {} });
    const vms = [
      rig.vm,
      rig.account.addVm({ subnet: "subnet-far", id: "i-far" }),
      rig.account.addVm({ id: "i-zoo" }),
    ];
    rig.setNodes(vms.map((vm) => nodeOf(vm)));
    expect(warningsOf(await rig.serve())).toMatch(/was refused as a backend.*i-far is in another Net/);
    expect(rig.account.balancer("lb-foo").BackendVmIds).toEqual(["i-foo", "i-zoo"]);
  });

  test("a Node is never called gone on weak evidence", async () => {
    const { inspect, vm, cloud } = await newRig();
    const statesOf = (nodes) => inspect(({ instances }, signal) => instances.states(nodes, signal));
    Object.assign(vm, { Tags: [], State: "terminated" });
    const nodes = [makeNode(NODE_NAME), makeNode("no-such-name"), makeNode("worker-1", "rke2://worker-1")];
    expect([...(await statesOf(nodes)).values()]).toEqual(["unknown", "unknown", "unknown"]);
    cloud.denied.add("ReadVms");
    await expect(statesOf([nodeOf(vm)])).rejects.toThrow("api:ReadVms");
  });
});

describe("deletion", () => {
  test("bad annotations do not block it", async () => {
    const rig = await newRig();
    await rig.serve();
    expect(
      (await rig.apply({ annotations: { name: "no good", instances: "many", internal: "yes" } })).state,
    ).toBe("held");
    await rig.remove();
    expect([rig.account.balancers, groupNames(rig), rig.account.rules("sg-worker")]).toEqual([
      [],
      BASE_GROUPS,
      [],
    ]);
  });

  test.each(["CreateTags", "CreateLoadBalancer"])(
    "a group made before %s failed goes too",
    async (operation) => {
      const rig = await newRig();
      rig.cloud.intercept = (call) => {
        if (call.operation === operation) throw new Refusal(400, "10023", "Too many.");
      };
      expect(await rig.apply()).toMatchObject({
        state: "failed",
        message: expect.stringContaining("raise the quota"),
      });
      rig.cloud.intercept = undefined;
      rig.put({ annotations: { name: "renamed" }, deleting: true });
      await rig.remove();
      expect(groupNames(rig)).toEqual(BASE_GROUPS);
    },
  );

  test("the Service is held until the cloud lets its group go", async () => {
    const rig = await newRig();
    await rig.serve();
    const id = groupIdOf(rig);
    rig.account.delays.releaseMs = Infinity;
    const removal = rig.remove();
    await rig.waitFor("the wait", () => /let go/.test(rig.verdict()?.message));
    rig.account.lingering[id] = 0;
    await removal;
    expect(groupNames(rig)).toEqual(BASE_GROUPS);
  });

  test("a group that Go marked is collected although an untagged group cites it, unless it is in use or another's", async () => {
    const rig = await newRig();
    const { account } = rig;
    const marked = { ...account.clusterTag, OscK8sToDelete: "" };
    account.addGroup("sg-old", { name: "k8s-elb-lb-foo", tags: marked });
    account.addGroup("sg-theirs", { tags: { "OscK8sClusterID/bar": "owned", OscK8sToDelete: "" } });
    addGoBalancer(rig.cloud, { name: "used", group: "sg-used", tags: {} });
    account.group("sg-used").Tags = toTags(marked);
    account.addGroup("sg-untagged");
    account.addRule("sg-untagged", "sg-old", 8080);
    await rig.serve();
    expect(["sg-old", "sg-theirs", "sg-used"].map((id) => Boolean(account.group(id)))).toEqual([
      false,
      true,
      true,
    ]);
    expect(account.rules("sg-untagged")).toEqual([]);
  });
});
