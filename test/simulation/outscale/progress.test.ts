// A cluster that never rests, lists that lag, and a cloud that refuses, throttles or undoes.
import { describe, expect, test } from "vitest";
import { CLUSTER_EXTRAS } from "../../../controller/outscale/annotations/settings.ts";
import { addGoBalancer, nodeOf } from "../../support/outscale/objects.ts";
import {
  contentsOf,
  NARROW,
  narrowed,
  newRig,
  numbered,
  refuse,
  saying,
} from "../../support/outscale/rig.ts";

describe("while something changes during every reading", () => {
  const duringReadings = (rig, change) => {
    rig.cloud.intercept = async ({ operation }) => {
      if (operation === "ReadLoadBalancers") change();
      await rig.clock.sleep(100);
    };
  };

  test("new Services get their addresses although nodes keep joining", async () => {
    const rig = await newRig();
    duringReadings(rig, () => rig.setNodes([...rig.state().nodes, nodeOf(rig.account.addVm())]));
    const keys = Array.from({ length: 10 }, (_, at) => rig.put(numbered(at)));
    await rig.waitFor(
      "the addresses",
      () => keys.every((key) => rig.verdict(key)?.state === "ready"),
      10_000,
    );
    expect(rig.account.balancers.map(({ BackendVmIds }) => BackendVmIds[0])).not.toContain(undefined);
  });

  test("sources narrow although one of our own annotations keeps changing", async () => {
    const rig = await newRig();
    await rig.serve();
    let edits = 0;
    const edit = () => rig.put({ ...NARROW, annotations: { "connection-idle-timeout": String(++edits) } });
    duringReadings(rig, edit);
    edit();
    await narrowed(rig, 1000);
    expect(edits).toBe(2);
  });

  test("another operator's annotation is not even read", () => {
    const keys = [
      "example.com/last-seen",
      "osc-load-balancer-internal",
      "service.beta.kubernetes.io/ocs-load-balancer-internal",
    ];
    expect(keys.map(CLUSTER_EXTRAS.serviceAnnotation)).toEqual([false, true, true]);
  });
});

describe("with lists that lag by 20 s", () => {
  test("a Service takes the same writes, and says what it waits for", async () => {
    const rig = await newRig();
    rig.cloud.lagMs = 20_000;
    await rig.serve({ annotations: { "proxy-protocol": "*" } });
    expect(rig.cloud.calls.filter(({ write }) => write)).toHaveLength(9);
    expect(rig.reports).toContainEqual(
      expect.objectContaining(saying("waiting", "to list the changes to security group k8s-elb-lb-foo")),
    );
  });

  test("an edit that is taken back at once is not mistaken for the old state", async () => {
    const rig = await newRig();
    await rig.serve(NARROW);
    rig.cloud.lagMs = 20_000;
    rig.put();
    await rig.pass(1000);
    expect(rig.account.rules("k8s-elb-lb-foo")).toEqual(["tcp 80 0.0.0.0/0"]);
    rig.put(NARROW);
    await narrowed(rig, 1000);
  });

  test.each([
    ["its own group", {}, []],
    ["a user's group", { "security-group": "sg-node" }, ["tcp 80 0.0.0.0/0"]],
  ])(
    "a Service with %s that is deleted at once leaves nothing, however short the resync period",
    async (_, annotations, left) => {
      const rig = await newRig({ resyncMs: 5000 });
      rig.cloud.lagMs = 20_000;
      rig.account.delays.deleteMs = 10_000;
      rig.put({ annotations });
      await rig.pass(1000);
      await rig.remove();
      expect(contentsOf(rig)).toEqual(left);
    },
  );

  test.each(["a lost reply", "a new leader"])("nothing leaks after %s either", async (fault) => {
    const rig = await newRig();
    rig.cloud.lagMs = 20_000;
    rig.cloud.intercept = ({ operation }) => (operation === "CreateLoadBalancer" ? "lose-reply" : undefined);
    rig.put();
    await rig.waitFor("the creation", () => rig.account.balancers.length);
    if (fault === "a new leader") await rig.restart();
    rig.put({
      deleting: true,
      conditions: [{ type: "LoadBalancerReady", status: "False", reason: "Waiting" }],
    });
    await rig.outcome("default/svc-foo");
    await rig.waitFor("the release", () => rig.verdict().state === "released");
    expect(contentsOf(rig)).toEqual([]);
  });
});

test("a load balancer that is deleted before any list shows it is made again", async () => {
  const rig = await newRig();
  rig.cloud.afterWrite = ({ operation }) => {
    if (operation !== "RegisterVmsInLoadBalancer") return;
    rig.cloud.oapi.DeleteLoadBalancer({ LoadBalancerName: "lb-foo" });
    rig.cloud.afterWrite = undefined;
  };
  rig.put();
  await rig.waitFor("the address", () => rig.verdict()?.state === "ready");
  expect(rig.verdict().ingress).toEqual([{ hostname: rig.account.balancer("lb-foo").DnsName }]);
});

test.each([
  [
    "undoes",
    (rig) => (rig.cloud.afterWrite = () => (rig.account.balancer("lb-foo").HealthCheck.CheckInterval = 10)),
    "does not show",
  ],
  ["refuses", (rig) => (rig.cloud.intercept = refuse("UpdateLoadBalancer")), "raise the quota"],
])(
  "what the cloud %s is written about once a period, with a Warning, and nodes are still followed at once",
  async (_, spoil, words) => {
    const rig = await newRig();
    await rig.serve();
    spoil(rig);
    rig.put({ annotations: { "healthcheck-interval": "30" } });
    await rig.passes(4);
    const before = rig.sent("UpdateLoadBalancer").length;
    await rig.passes(4);
    expect([1, 2, 3, 4, 5]).toContain(rig.sent("UpdateLoadBalancer").length - before);
    expect(rig.verdict()).toMatchObject(saying("failed", words));
    const next = rig.account.addVm();
    rig.setNodes([nodeOf(next)]);
    await rig.waitFor(
      "the new node",
      () => String(rig.account.balancer("lb-foo").BackendVmIds) === next.VmId,
      1000,
    );
  },
);

test.each([
  ["SetLoadBalancerPoliciesForBackendServer", 400, { "proxy-protocol": "*" }],
  ["ModifyLoadBalancerAttributes", 400, { "connection-idle-timeout": "9" }],
  ["ModifyLoadBalancerAttributes", 500, { "connection-idle-timeout": "9" }],
  ["DescribeLoadBalancerAttributes", 500, { "connection-idle-timeout": "9" }],
])(
  "%s that keeps failing with %i backs off, and so does all that goes with it",
  async (operation, status, annotations) => {
    const rig = await newRig({ flags: ["--oapi-retry-count=0"] });
    addGoBalancer(rig.cloud);
    rig.cloud.intercept = refuse(operation, status, "2000");
    rig.put({ annotations });
    await rig.passes(3);
    const before = rig.cloud.calls.length;
    await rig.passes(3);
    expect(rig.sent(operation).length).toBeLessThan(20);
    expect(rig.cloud.calls.length - before).toBeLessThan(120);
    expect(rig.reports).toContainEqual(
      expect.objectContaining({ message: expect.stringContaining(`${operation} with HTTP`) }),
    );
  },
);

test.each([
  ["the account's", "24", []],
  ["one operation's", "25", ["DeleteSecurityGroupRule"]],
])("%s limit pauses its scope until Retry-After, and no more", async (_, code, meanwhile) => {
  const rig = await newRig();
  await rig.serve({ loadBalancerSourceRanges: ["192.0.2.0/24", "10.0.0.0/8"] });
  rig.cloud.intercept = refuse("CreateSecurityGroup", 429, code, "90");
  const key = rig.put(numbered(1));
  await rig.pass(1000);
  rig.cloud.intercept = undefined;
  const since = rig.cloud.calls.length;
  rig.put(NARROW);
  await rig.pass(88_000);
  expect(rig.verdict(key)).toMatchObject({ state: "waiting", reason: "Throttled" });
  const calls = rig.cloud.calls.slice(since);
  expect(calls.filter(({ write }) => write || code === "24").map(({ operation }) => operation)).toEqual(
    meanwhile,
  );
  expect((await rig.outcome(key)).state).toBe("ready");
});
