// The Go provider's behaviour, which this one keeps.
import { expect, test } from "vitest";
import {
  addGoBalancer,
  CERTIFICATE,
  listenersOf,
  makeNode,
  nodeOf,
  UID,
} from "../../support/outscale/objects.ts";
import { newRig, NODE_NAME } from "../../support/outscale/rig.ts";
import { tagsOf, toTags } from "../../support/outscale/simulator/account.ts";

async function existing(options = {}, rigOptions = {}) {
  const rig = await newRig(rigOptions);
  const balancer = addGoBalancer(rig.cloud, options);
  Object.assign(balancer, { DnsName: "foo.example.com" }, !options.internal && { PublicIp: "198.51.100.42" });
  return { ...rig, balancer };
}

test("a stopped VM is shut down, and a terminated or missing one is gone", async () => {
  const { inspect, vm } = await newRig();
  const stateOf = async (node) =>
    (await inspect(({ instances }, signal) => instances.states([node], signal))).get(node.name);
  const expected = {
    stopped: "shutdown",
    terminated: "gone",
    stopping: "running",
    "shutting-down": "running",
  };
  for (const [State, state] of Object.entries(expected)) {
    vm.State = State;
    expect([await stateOf(nodeOf(vm)), await stateOf(makeNode(NODE_NAME))]).toEqual([state, state]);
  }
  expect(await stateOf(makeNode("missing", "aws:///eu-west-2a/i-missing"))).toBe("gone");
});

test("a load balancer is created, and is not ready until it has its address", async () => {
  const rig = await newRig();
  const { account } = rig;
  account.delays.addressMs = Infinity;
  rig.put();
  await rig.waitFor("the wait for an address", () => /its address/.test(rig.verdict()?.message));

  const group = account.group("k8s-elb-lb-foo");
  const balancer = account.balancer("lb-foo");
  expect([group.NetId, tagsOf(group)]).toEqual(["net-foo", { "OscK8sClusterID/foo": "owned" }]);
  expect(account.rules(group.SecurityGroupId)).toEqual(["tcp 80 0.0.0.0/0"]);
  expect(account.rules("sg-worker")).toEqual([`tcp 8080 ${group.SecurityGroupId}`]);
  expect(account.rules("sg-node")).toEqual([]);
  expect(listenersOf(balancer)).toEqual(["TCP 80 TCP 8080"]);
  expect(balancer).toMatchObject({
    LoadBalancerType: "internet-facing",
    Subnets: ["subnet-service"],
    SecurityGroups: [group.SecurityGroupId],
    BackendVmIds: ["i-foo"],
    HealthCheck: {
      Protocol: "TCP",
      Port: 8080,
      CheckInterval: 10,
      Timeout: 5,
      HealthyThreshold: 2,
      UnhealthyThreshold: 3,
    },
    Tags: toTags({
      "OscK8sClusterID/foo": "owned",
      OscK8sService: "svc-foo",
      OscK8sServiceNamespace: "default",
      OscK8sServiceUID: UID,
    }),
  });
  expect(rig.newWrites()).toHaveLength(7);

  account.extras["lb-foo"].addressAt = 0;
  expect(await rig.outcome("default/svc-foo")).toMatchObject({
    state: "ready",
    ingress: [{ hostname: balancer.DnsName }],
  });
  expect(rig.newWrites()).toEqual([]);
});

test("our security group is reused when its name is taken", async () => {
  const rig = await newRig();
  // It appears after the reading, so that the creation is answered with 9008.
  rig.cloud.intercept = ({ operation }) => {
    if (operation === "CreateSecurityGroup")
      rig.account.addGroup("sg-foo", { name: "k8s-elb-lb-foo", tags: rig.account.clusterTag });
  };
  await rig.serve();
  expect(rig.account.balancer("lb-foo").SecurityGroups).toEqual(["sg-foo"]);
  expect(rig.sent("CreateSecurityGroup")).toHaveLength(1);
  expect(rig.sent("CreateTags")).toEqual([]);
});

test("a security group of that name is tagged if a controller made it, and refused if it is another's", async () => {
  const rig = await newRig();
  const group = rig.account.addGroup("sg-foo", {
    name: "k8s-elb-lb-foo",
    tags: { "OscK8sClusterID/bar": "owned" },
  });
  expect(await rig.apply()).toMatchObject({
    state: "failed",
    message: expect.stringContaining('cluster "bar"'),
  });
  expect(rig.newWrites()).toEqual([]);
  group.Tags = [];
  expect((await rig.apply()).message).toContain("belongs to no cluster");
  group.Description = "Security group for Kubernetes service svc-foo";
  await rig.serve();
  expect(tagsOf(group)).toEqual(rig.account.clusterTag);
});

test("a given security group is used", async () => {
  const rig = await newRig();
  for (const id of ["sg-existing", "sg-extra"]) rig.account.addGroup(id);
  await rig.serve({ annotations: { "security-group": "sg-existing", "extra-security-groups": "sg-extra" } });
  expect(rig.newWrites()).not.toContain("CreateSecurityGroup");
  expect(rig.account.balancer("lb-foo").SecurityGroups).toEqual(["sg-existing", "sg-extra"]);
  expect(["sg-existing", "sg-extra", "sg-worker"].map(rig.account.rules)).toEqual([
    ["tcp 80 0.0.0.0/0"],
    [],
    ["tcp 8080 sg-existing"],
  ]);
});

test("an internal load balancer goes into the internal subnet", async () => {
  const rig = await newRig();
  await rig.serve({ annotations: { internal: "true" } });
  expect(rig.account.balancer("lb-foo")).toMatchObject({
    LoadBalancerType: "internal",
    Subnets: ["subnet-service.internal"],
  });
});

test("a subnet in another subregion will do", async () => {
  const rig = await newRig();
  for (const subnet of rig.account.subnets.slice(1)) subnet.SubregionName = "eu-west-2b";
  await rig.serve();
  expect(rig.account.balancer("lb-foo").Subnets).toEqual(["subnet-service"]);
});

test.each([
  { internal: "false", gateway: "igw-foo", subnet: "subnet-public" },
  { internal: "true", gateway: "igw-foo", subnet: "subnet-private" },
  { internal: "false", gateway: "nat-foo", subnet: undefined },
])("without roles, routes decide the subnet: %j", async ({ internal, gateway, subnet }) => {
  const rig = await newRig();
  const { account } = rig;
  account.subnets.length = 0;
  for (const [id, target] of [
    ["subnet-private", "nat-foo"],
    ["subnet-public", gateway],
  ]) {
    account.addSubnet(id);
    account.addRouteTable(target, [id]);
  }
  const verdict = await rig.apply({ annotations: { internal } });
  expect(account.balancer("lb-foo")?.Subnets[0]).toBe(subnet);
  if (!subnet)
    expect([verdict.state, verdict.message, rig.newWrites()]).toEqual([
      "failed",
      expect.stringContaining("OscK8sRole/service"),
      [],
    ]);
});

test.each([
  { "ip-pool": "pool-foo" },
  { "ip-id": "ipalloc-foo" },
  { "ip-id": "1.2.3.4", "ip-pool": "other" },
])("the public IP comes from %j", async (annotations) => {
  const rig = await newRig();
  rig.account.addPublicIp("1.2.3.3", { pool: "pool-foo", linked: true });
  rig.account.addPublicIp("1.2.3.4", { pool: "pool-foo", id: "ipalloc-foo" });
  rig.account.addPublicIp("1.2.3.5", { pool: "other" });
  await rig.serve({ annotations });
  expect(rig.account.balancer("lb-foo").PublicIp).toBe("1.2.3.4");
});

test.each(["pool-empty", "pool-linked"])("%s fails with no write", async (pool) => {
  const rig = await newRig();
  rig.account.addPublicIp("1.2.3.4", { pool: "pool-linked", linked: true });
  expect(await rig.apply({ annotations: { "ip-pool": pool } })).toMatchObject({
    state: "failed",
    message: expect.stringContaining(pool),
  });
  expect(rig.newWrites()).toEqual([]);
});

test.each([
  [
    { 80: 8080, 443: 8080 },
    { "ssl-ports": "443", "backend-protocol": "http" },
    ["HTTP 80 HTTP 8080", "HTTPS 443 HTTP 8080 foo"],
  ],
  [
    { 80: 8080, 443: 8080 },
    { "ssl-ports": "443", "backend-protocol": "HTTPS" },
    ["HTTPS 443 HTTPS 8080 foo", "TCP 80 HTTPS 8080"],
  ],
  [{ 465: 8080 }, {}, ["SSL 465 TCP 8080 foo"]],
])("TLS listeners for %j with %j, and one node rule", async (ports, annotations, listeners) => {
  const rig = await newRig();
  await rig.serve({ ports, annotations: { "ssl-cert": CERTIFICATE, ...annotations } });
  expect(listenersOf(rig.account.balancer("lb-foo"))).toEqual(listeners);
  expect(rig.account.rules("sg-worker")).toHaveLength(1);
  expect(rig.cloud.calls.filter(({ status }) => status > 200)).toEqual([]);
});

test.each([
  ["*", ["8080", "8443"]],
  ["8080", ["8080"]],
])("proxy protocol %s is set on %j", async (value, ports) => {
  const rig = await newRig();
  await rig.serve({ ports: { 80: 8080, 443: 8443 }, annotations: { "proxy-protocol": value } });
  expect(rig.account.extras["lb-foo"].backendPolicies).toEqual(
    Object.fromEntries(ports.map((port) => [port, ["k8s-proxyprotocol-enabled"]])),
  );
});

test("access logs take one modification", async () => {
  const rig = await newRig();
  await rig.serve({
    annotations: {
      "access-log-enabled": "true",
      "access-log-emit-interval": "30",
      "access-log-oos-bucket-name": "bucket",
      "access-log-oos-bucket-prefix": "prefix",
    },
  });
  expect(rig.sent("ModifyLoadBalancerAttributes")).toEqual([
    {
      LoadBalancerName: "lb-foo",
      "LoadBalancerAttributes.AccessLog.Enabled": "true",
      "LoadBalancerAttributes.AccessLog.EmitInterval": "30",
      "LoadBalancerAttributes.AccessLog.S3BucketName": "bucket",
      "LoadBalancerAttributes.AccessLog.S3BucketPrefix": "prefix",
    },
  ]);
});

test.each([
  [{}, { hostname: "foo.example.com" }],
  [{ "ingress-address": "ip" }, { ip: "198.51.100.42", ipMode: "Proxy" }],
  [{ "ingress-address": "both" }, { hostname: "foo.example.com", ip: "198.51.100.42", ipMode: "Proxy" }],
  [
    { "ingress-address": "ip", "ingress-ipmode": "VIP" },
    { ip: "198.51.100.42", ipMode: "VIP" },
  ],
  [
    { "ingress-address": "ip", internal: "true" },
    { ip: "10.0.0.1", ipMode: "Proxy" },
  ],
])("an existing load balancer with %j gets no write", async (annotations, entry) => {
  const rig = await existing({ internal: "internal" in annotations });
  rig.balancer.PrivateIp &&= "10.0.0.1";
  expect(await rig.serve({ annotations })).toMatchObject({ ingress: [entry], notices: [] });
  expect(Object.keys(rig.verdict().ingress[0])).toEqual(Object.keys(entry));
  expect(rig.newWrites()).toEqual([]);
});

test("a port changes", async () => {
  const rig = await existing();
  await rig.serve({ ports: { 8080: 8080 } });
  expect(listenersOf(rig.balancer)).toEqual(["TCP 8080 TCP 8080"]);
  expect(["sg-foo", "sg-worker"].map(rig.account.rules)).toEqual([
    ["tcp 8080 0.0.0.0/0"],
    ["tcp 8080 sg-foo"],
  ]);
});

test("source ranges change", async () => {
  const rig = await existing();
  await rig.serve({ loadBalancerSourceRanges: ["203.0.113.0/24", "198.51.100.0/24"] });
  expect(rig.newWrites()).toEqual(["CreateSecurityGroupRule", "DeleteSecurityGroupRule"]);
  expect(rig.sent("CreateSecurityGroupRule")[0].Rules).toEqual([
    {
      IpProtocol: "tcp",
      FromPortRange: 80,
      ToPortRange: 80,
      IpRanges: ["198.51.100.0/24", "203.0.113.0/24"],
    },
  ]);
  expect(rig.account.rules("sg-foo")).toEqual(["tcp 80 198.51.100.0/24", "tcp 80 203.0.113.0/24"]);
});

test("a backend that is no node is deregistered", async () => {
  const rig = await existing({ vmIds: ["i-foo", "i-bar"] });
  await rig.serve();
  expect([rig.newWrites(), rig.balancer.BackendVmIds]).toEqual([["DeregisterVmsInLoadBalancer"], ["i-foo"]]);
});

test.each([
  [{ "OscK8sClusterID/bar": "owned", OscK8sService: "svc-foo" }, 'cluster "bar"'],
  [{ "OscK8sClusterID/foo": "owned", OscK8sService: "baz" }, 'Service "baz"'],
  [{}, "no cluster"],
])("a load balancer tagged %j is neither used nor deleted", async (tags, holder) => {
  const rig = await existing({ tags });
  expect(await rig.apply()).toMatchObject({ state: "held", message: expect.stringContaining(holder) });
  await rig.remove();
  expect(rig.newWrites()).toEqual([]);
});

test("one with no Service tag is updated", async () => {
  const rig = await existing({ tags: { "OscK8sClusterID/foo": "shared" } });
  await rig.serve({ ports: { 81: 8080 } });
  expect(listenersOf(rig.balancer)).toEqual(["TCP 81 TCP 8080"]);
});

test("deletion marks the security group, and then removes it and only the rules that cite it", async () => {
  const rig = await existing({ nodeGroup: "" });
  const { account } = rig;
  account.addGroup("sg-bar", { tags: account.clusterTag });
  account.addRule("sg-bar", "sg-foo", 8080);
  account.addRule("sg-bar", "sg-node", 8080);
  rig.put({ deleting: true });
  await rig.remove();
  expect(rig.newWrites()).toEqual([
    "CreateTags",
    "DeregisterVmsInLoadBalancer",
    "DeleteLoadBalancer",
    "DeleteSecurityGroupRule",
    "DeleteSecurityGroup",
  ]);
  expect(rig.sent("CreateTags")[0].Tags).toContainEqual({ Key: "OscK8sToDelete", Value: "" });
  expect([account.balancers, account.group("sg-foo"), account.rules("sg-bar")]).toEqual([
    [],
    undefined,
    ["tcp 8080 sg-node"],
  ]);
});

test.each([
  ["1", ["5dbb147b38784d10bf2d96b2b463b8eb"]],
  ["2", ["5dbb147b38784d10bf2d96b2b463b8-a", "5dbb147b38784d10bf2d96b2b463b8-b"]],
])("%s instances are named from the UID", async (instances, names) => {
  const rig = await newRig();
  const { account } = rig;
  account.addSubnet("subnet-b", {
    subregion: "eu-west-2b",
    tags: { ...account.clusterTag, "OscK8sRole/service": "" },
  });
  const { ingress } = await rig.serve({ annotations: { name: undefined, instances } });
  expect(
    account.balancers.map((item) => [item.LoadBalancerName, ...item.Subnets, ...item.SecurityGroups]),
  ).toEqual(
    names.map((name, at) => [
      name,
      ["subnet-service", "subnet-b"][at],
      account.group(`k8s-elb-${names[0]}`).SecurityGroupId,
    ]),
  );
  expect(ingress).toEqual(account.balancers.map(({ DnsName }) => ({ hostname: DnsName })));
});

test("two instances need two of everything", async () => {
  const rig = await existing();
  const long = "a".repeat(32);
  const cases = [
    { name: "one" },
    { name: "same,same" },
    { name: `${long}1,${long}2` },
    { name: "a,b", "ip-id": "1.2.3.4" },
    { name: "a,b", "subnet-id": "subnet-service" },
    { name: "a,b", subregions: "eu-west-2a" },
  ];
  for (const annotations of cases) {
    const verdict = await rig.apply({
      name: "other",
      uid: "other",
      annotations: { instances: "2", ...annotations },
    });
    expect(verdict).toMatchObject({
      state: "held",
      message: expect.stringContaining(Object.keys(annotations).at(-1)),
    });
  }
  const verdict = await rig.apply({
    annotations: { instances: "2", name: "lb-foo,b" },
    ingress: [{ hostname: "foo.example.com" }],
  });
  expect(verdict).toMatchObject({ state: "held", message: expect.stringContaining("fixed at 1") });
  expect(rig.newWrites()).toEqual([]);
});
