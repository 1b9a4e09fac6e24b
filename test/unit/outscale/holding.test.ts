// A setting that cannot be applied keeps its last good state, and all the others go on.
import { describe, expect, test } from "vitest";
import { addGoBalancer, CERTIFICATE, listenersOf, nodeOf } from "../../support/outscale/objects.ts";
import { newRig, refuse, saying, warningsOf } from "../../support/outscale/rig.ts";

const RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges";
const [A, B] = ["192.0.2.0/24", "198.51.100.0/24"];
const rulesOf = ({ account }) => account.rules("k8s-elb-lb-foo");

/** All that the cloud has of the Service, but for its ports and sources. */
function settingsIn({ account }, ingress) {
  const { Listeners, HealthCheck, BackendVmIds } = account.balancer("lb-foo");
  const { attributes, backendPolicies } = account.extras["lb-foo"];
  const Port = HealthCheck.Port === Listeners[0].BackendPort ? "the node port" : HealthCheck.Port;
  const listeners = Listeners.map((item) => ({ ...item, BackendPort: backendPolicies[item.BackendPort] }));
  return structuredClone([listeners, { ...HealthCheck, Port }, BackendVmIds, attributes, ingress]);
}

const CHECK = { "healthcheck-port": "9000" };
const BAD = [
  ["connection-idle-timeout", "300", "5m"],
  ["connection-draining-enabled", "true", "yes"],
  ["access-log-enabled", "true", "on", { "access-log-oos-bucket-name": "logs" }],
  ["healthcheck-interval", "30", "1"],
  ["healthcheck-timeout", "8", "20"],
  ["healthcheck-healthy-threshold", "5", "x"],
  ["healthcheck-unhealthy-threshold", "5", "x"],
  ["healthcheck-port", "9000", "http", { "healthcheck-path": "/ok" }],
  ["healthcheck-protocol", "https", "grpc", { ...CHECK, "healthcheck-path": "/ok" }],
  ["healthcheck-path", "/ok", "/a b", CHECK],
  ["ssl-cert", CERTIFICATE, "MY_CERTIFICATE"],
  ["ssl-ports", "443", "4 43", { "ssl-cert": CERTIFICATE }],
  ["backend-protocol", "http", "htp"],
  ["proxy-protocol", "*", "**"],
  ["target-node-labels", "pool=edge", "pool=a=b"],
  ["ingress-address", "ip", "IPs"],
  ["ingress-address", "both", "all"],
  ["ingress-address", "hostname", "name"],
  ["ingress-ipmode", "VIP", "virtual", { "ingress-address": "ip" }],
  ["additional-resource-tags", "a=b", "a=b=c"],
  ["name", "lb-foo", "no good"],
  ["instances", "1", "many"],
  ["subnet-id", "subnet-service", "public"],
];

test.each(BAD)(
  "%s stays %s when it becomes %s, while sources narrow and the node port moves",
  async (key, good, bad, more = {}) => {
    const rig = await newRig();
    rig.setNodes([nodeOf(rig.vm, { labels: { pool: "edge" } }), nodeOf(rig.account.addVm())]);
    const { ingress } = await rig.serve({ annotations: { ...more, [key]: good } });
    const before = settingsIn(rig, ingress);
    const verdict = await rig.apply({
      annotations: { ...more, [key]: bad },
      ports: { 80: 9090 },
      loadBalancerSourceRanges: [A],
    });
    expect(verdict).toMatchObject({ ...saying("held", key), overexposed: false });
    expect(settingsIn(rig, verdict.ingress)).toEqual(before);
    expect([rulesOf(rig), rig.account.balancer("lb-foo").Listeners[0].BackendPort]).toEqual([
      [`tcp 80 ${A}`],
      9090,
    ]);
  },
);

describe("a new Service", () => {
  test.each([
    [{ "connection-idle-timeout": "5m" }, {}],
    [{ "healthcheck-timeout": "20" }, {}],
    [{ "target-node-labels": "a=b=c" }, {}],
    [{ "proxy-protocol": "true" }, {}],
    [{ "additional-resource-tags": "a=b=c" }, {}],
    [{}, { sessionAffinity: "ClientIP" }],
  ])("with %j %j gets its address and the default", async (annotations, spec) => {
    const [rig, plain] = [await newRig(), await newRig()];
    const verdict = await rig.apply({ annotations, ...spec });
    expect(verdict.state).toBe("held");
    expect(settingsIn(rig, verdict.ingress)).toEqual(settingsIn(plain, (await plain.serve()).ingress));
  });

  test("hears of a timeout above the interval before anything is created, and the cloud never does", async () => {
    const rig = await newRig();
    rig.cloud.afterWrite = () =>
      expect(warningsOf(rig.reports[0])).toContain("no more than the interval, which is 10");
    await rig.apply({ annotations: { "healthcheck-timeout": "20" } });
    rig.cloud.afterWrite = undefined;
    await rig.serve({ annotations: { "healthcheck-timeout": "20", "healthcheck-interval": "30" } });
    await rig.apply({ annotations: { "healthcheck-timeout": "x", "healthcheck-interval": "6" } });
    expect(rig.sent("UpdateLoadBalancer").map(({ HealthCheck }) => HealthCheck.Timeout)).toEqual([5, 20, 6]);
  });

  test.each([
    [{ internal: "yes" }, {}],
    [{ interal: "true" }, {}],
    [{ external: "false" }, {}],
    [{ [RANGES]: "10.0.0.0/33" }, {}],
    [{}, { loadBalancerSourceRanges: [A, "MY_CIDR"] }],
    [{ name: "a_b" }, {}],
    [{ "ip-id": "mine" }, {}],
    [{ "security-group": "web" }, {}],
    [{}, { loadBalancerIP: "192.0.2.1" }],
    [{}, { protocol: "UDP" }],
  ])("with %j %j gets nothing, as that could expose it or could not be undone", async (annotations, spec) => {
    const rig = await newRig();
    const { state, ingress, notices } = await rig.apply({ annotations, ...spec });
    expect([state, ingress, notices.length, rig.newWrites()]).toEqual(["held", undefined, 1, []]);
  });

  test("that is unclear does not get the address of a load balancer that it finds", async () => {
    const rig = await newRig();
    addGoBalancer(rig.cloud);
    expect((await rig.apply({ annotations: { internal: "yes" } })).ingress).toBeUndefined();
  });

  test("gets its address although the cloud refuses its access log, and the rest is set", async () => {
    const rig = await newRig();
    const verdict = await rig.apply({
      annotations: { "access-log-enabled": "true", "connection-idle-timeout": "9" },
    });
    expect(verdict).toMatchObject({ ...saying("held", "No bucket"), ingress: [expect.anything()] });
    expect(rig.account.extras["lb-foo"].attributes.ConnectionSettings.IdleTimeout).toBe("9");
    expect(rig.account.balancer("lb-foo").BackendVmIds).toEqual(["i-foo"]);
  });
});

describe("while it is unclear who may connect", () => {
  const UNCLEAR = { annotations: { internal: "yes" } };
  test.each([
    ["bad ranges keep the old ones", [A], { loadBalancerSourceRanges: [B, "x"] }, [A]],
    ["a bad annotation keeps the old ones", [A, B], { annotations: { [RANGES]: "x" } }, [A, B]],
    ["good ranges narrow", [], { ...UNCLEAR, loadBalancerSourceRanges: [A] }, [A]],
    [
      "good ranges in the spec narrow beside a bad annotation",
      [],
      { annotations: { [RANGES]: "x" }, loadBalancerSourceRanges: [A] },
      [A],
    ],
    ["good ranges do not widen", [A], UNCLEAR, [A]],
    [
      "of other ranges, only what is in both stays",
      [A, "10.0.0.0/8"],
      { ...UNCLEAR, loadBalancerSourceRanges: [B, "10.1.0.0/16"] },
      ["10.1.0.0/16"],
    ],
  ])("%s, also on a new port", async (_, before, edit, ranges) => {
    const rig = await newRig();
    const { ingress } = await rig.serve({ loadBalancerSourceRanges: before });
    expect(await rig.apply({ ...edit, ports: { 80: 9090, 81: 8081 } })).toMatchObject({
      state: "held",
      ingress,
    });
    expect(rulesOf(rig)).toEqual([80, 81].flatMap((port) => ranges.map((range) => `tcp ${port} ${range}`)));
    expect(listenersOf(rig.account.balancer("lb-foo"))).toEqual(["TCP 80 TCP 9090", "TCP 81 TCP 8081"]);
  });

  test("a rule of the user's on another port, or on many, says nothing of who is admitted", async () => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine");
    const annotations = { "security-group": "sg-mine" };
    await rig.serve({ annotations, loadBalancerSourceRanges: [A] });
    rig.account.addRule("sg-mine", "0.0.0.0/0", 81);
    rig.account.addRule("sg-mine", B, 80, 90);
    rig.account.addRule("sg-mine", "sg-node", 80);
    await rig.apply({ annotations, loadBalancerSourceRanges: ["x"], ports: { 80: 8080, 81: 8081 } });
    expect(rig.account.rules("sg-mine")).toEqual([
      `tcp 80 ${A}`,
      "tcp 80 sg-node",
      `tcp 80-90 ${B}`,
      `tcp 81 ${A}`,
    ]);
  });

  test("a listener that is missing gets its old clients back, and with no rule left, none", async () => {
    const rig = await newRig();
    await rig.serve({ loadBalancerSourceRanges: [A] });
    rig.account.balancer("lb-foo").Listeners = [];
    rig.account.addRule("k8s-elb-lb-foo", B, 22);
    await rig.apply(UNCLEAR);
    expect(rulesOf(rig)).toEqual([`tcp 80 ${A}`]);
    rig.account.group("k8s-elb-lb-foo").InboundRules = [];
    await rig.apply(UNCLEAR);
    expect(rulesOf(rig)).toEqual([]);
  });

  test("a load balancer that is deleted by hand is not made again, and the loss is told", async () => {
    const rig = await newRig();
    const [{ hostname, ip }] = (await rig.serve({ annotations: { "ingress-address": "both" } })).ingress;
    rig.cloud.oapi.DeleteLoadBalancer({ LoadBalancerName: "lb-foo" });
    const { notices } = await rig.apply(UNCLEAR);
    expect(notices[1]).toEqual({
      type: "Warning",
      reason: "AddressLost",
      message: expect.stringContaining(`${hostname}, ${ip}`),
    });
    expect(rig.account.balancers).toEqual([]);
  });
});

test("a Service that is left with no port that can be served forwards nothing, and keeps its address", async () => {
  const rig = await newRig();
  const { ingress } = await rig.serve();
  rig.newWrites();
  expect(await rig.apply({ protocol: "UDP" })).toMatchObject({ ...saying("held", "only TCP"), ingress });
  expect(rig.newWrites()).toEqual([
    "DeleteSecurityGroupRule",
    "DeleteSecurityGroupRule",
    "DeleteLoadBalancerListeners",
  ]);
});

test("a held check port that was a node port follows it", async () => {
  const rig = await newRig();
  await rig.serve({ annotations: { "healthcheck-port": "8443" }, ports: { 80: 8080, 443: 8443 } });
  await rig.apply({ annotations: { "healthcheck-port": "x" }, ports: { 80: 9090, 443: 8443 } });
  expect(rig.account.balancer("lb-foo").HealthCheck.Port).toBe(8443);
  await rig.apply({ annotations: { "healthcheck-port": "x" }, ports: { 80: 9090 } });
  expect(rig.account.balancer("lb-foo").HealthCheck.Port).toBe(9090);
});

test("with the choice of nodes held, one that leaves goes, none joins, and all do once the last has left", async () => {
  const rig = await newRig();
  const [second, third] = [rig.account.addVm(), rig.account.addVm()];
  rig.setNodes([nodeOf(rig.vm), nodeOf(second)]);
  await rig.serve();
  const members = async (...vms) => {
    rig.setNodes(vms.map((vm) => nodeOf(vm)));
    await rig.apply({ annotations: { "target-node-labels": "a=b=c" } });
    return rig.account.balancer("lb-foo").BackendVmIds;
  };
  expect([await members(second, third), await members(third)]).toEqual([[second.VmId], [third.VmId]]);
});

test.each([{ instances: "1" }, { instances: "x" }, { instances: "3" }])(
  "two instances both narrow under %j",
  async (edit) => {
    const rig = await newRig();
    const { ingress } = await rig.serve({ annotations: { instances: "2", name: undefined } });
    const verdict = await rig.apply({ annotations: { ...edit, name: undefined }, ports: { 81: 8081 } });
    expect(verdict).toMatchObject({ state: "held", ingress });
    expect(rig.account.balancers.map(listenersOf)).toEqual([["TCP 81 TCP 8081"], ["TCP 81 TCP 8081"]]);
  },
);

test("an instance that cannot be made does not keep the other from narrowing", async () => {
  const rig = await newRig();
  addGoBalancer(rig.cloud);
  const annotations = { instances: "2", name: "lb-foo,second", "subnet-id": "subnet-service,subnet-none" };
  expect(await rig.apply({ annotations, loadBalancerSourceRanges: [A] })).toMatchObject(
    saying("failed", "subnet-none"),
  );
  await rig.pass(1000);
  expect(rig.account.rules("sg-foo")).toEqual([`tcp 80 ${A}`]);
});

test("a refused listener keeps its protocol but follows its node port, and the other ports are made", async () => {
  const rig = await newRig();
  await rig.serve({ annotations: { "proxy-protocol": "*" } });
  const annotations = {
    "proxy-protocol": "*",
    "ssl-cert": CERTIFICATE.replace("foo", "missing"),
    "ssl-ports": "80,443",
  };
  expect(await rig.apply({ annotations, ports: { 80: 9090, 81: 8081, 443: 8443 } })).toMatchObject(
    saying("failed", "missing does not exist"),
  );
  await rig.pass(2000);
  expect(listenersOf(rig.account.balancer("lb-foo"))).toEqual(["TCP 80 TCP 9090", "TCP 81 TCP 8081"]);
  expect(Object.keys(rig.account.extras["lb-foo"].backendPolicies)).toEqual(["8081", "9090"]);
  expect(rulesOf(rig)).toEqual(["tcp 80 0.0.0.0/0", "tcp 81 0.0.0.0/0"]);
});

test("a policy that stays on a port with no listener blocks nothing", async () => {
  const rig = await newRig();
  const annotations = { "proxy-protocol": "*" };
  await rig.serve({ annotations });
  rig.cloud.intercept = (call) =>
    call.request.PolicyNames === "" && refuse(/./, 400, "InvalidConfigurationRequest")(call);
  await rig.serve({ annotations, ports: { 80: 9090 } });
  expect(rig.account.balancer("lb-foo").HealthCheck.Port).toBe(9090);
  expect(Object.keys(rig.account.extras["lb-foo"].backendPolicies)).toEqual(["8080", "9090"]);
});

describe("a Service is overexposed", () => {
  test("when it asks to be internal and its load balancer is public", async () => {
    const rig = await newRig();
    await rig.serve();
    const verdict = await rig.apply({ annotations: { internal: "true", name: "renamed" } });
    expect(verdict).toMatchObject({ state: "held", message: verdict.notices[1].message, overexposed: true });
  });

  test("when a rule that is not its own admits more on its port", async () => {
    const rig = await newRig();
    rig.account.addGroup("sg-mine");
    rig.account.addRule("sg-mine", "0.0.0.0/0", 81, 1000);
    rig.account.addRule("sg-mine", "0.0.0.0/0", 1, 79);
    rig.account.addRule("sg-mine", "0.0.0.0/0", 1, 1000, "udp");
    rig.account.addRule("sg-mine", A, 1, 1000);
    const service = { annotations: { "security-group": "sg-mine" }, loadBalancerSourceRanges: [A] };
    expect(await rig.serve(service)).toMatchObject({ overexposed: false, notices: [] });
    rig.account.addRule("sg-mine", B, -1, -1, "6");
    expect(await rig.serve(service)).toMatchObject({
      overexposed: true,
      notices: [
        {
          type: "Warning",
          reason: "SecurityGroupConflict",
          message: `Security group sg-mine also admits ${B}, which is outside the Service's source ranges. Narrow or remove its rule.`,
        },
      ],
    });
    expect(rig.account.rules("sg-mine")).toHaveLength(6);
  });

  test("until a rule that gives TCP as 6 is gone", async () => {
    const rig = await newRig();
    await rig.serve({ loadBalancerSourceRanges: [A] });
    rig.account.addRule("k8s-elb-lb-foo", "0.0.0.0/0", 80, 80, "6");
    rig.reports.length = 0;
    await rig.passes(1);
    expect(rig.reports.map(({ overexposed }) => overexposed).slice(0, 2)).toEqual([true, false]);
    expect(rulesOf(rig)).toEqual([`tcp 80 ${A}`]);
  });
});
