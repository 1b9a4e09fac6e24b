// Many Services at once, drift, and a cloud that fails.
import { expect, test } from "vitest";
import { addGoBalancer, CERTIFICATE, listenersOf } from "../../support/outscale/objects.ts";
import { newRig, refuse } from "../../support/outscale/rig.ts";

const numbered = (at, annotations = {}) => ({
  name: `svc-${at}`,
  uid: `uid-${at}`,
  ports: { 80: 30000 + at },
  annotations: { name: `lb-${at}`, ...annotations },
});
const range = (length) => Array.from({ length }, (_, at) => at);

test("nothing is created before the finalizer is on", async () => {
  const rig = await newRig();
  rig.put({ finalizer: false });
  await rig.passes();
  expect(rig.newWrites()).toEqual([]);
  await rig.serve();
});

test("nothing is written by a process that may not write", async () => {
  const rig = await newRig({ mayWrite: () => false });
  expect(await rig.apply()).toMatchObject({
    state: "failed",
    message: expect.stringContaining("may not write"),
  });
  expect(rig.cloud.calls.filter(({ write }) => write)).toEqual([]);
});

test("one Service that the cloud rejects among 20 stops none of the others", async () => {
  const rig = await newRig();
  const keys = range(20).map((at) =>
    rig.put(numbered(at, at === 3 ? { "ssl-cert": CERTIFICATE.replace("foo", "missing") } : {})),
  );
  await rig.waitFor("the verdicts", () =>
    keys.every((key, at) => rig.verdict(key)?.state === (at === 3 ? "failed" : "ready")),
  );
  expect(rig.verdict(keys[3]).message).toMatch(
    /server-certificate\/missing does not exist.* request ID request-\d+\.$/,
  );
  expect(rig.account.balancers).toHaveLength(19);
  await Promise.all(keys.map(rig.remove));
  expect([rig.account.balancers.length, rig.account.groups.length, rig.account.rules("sg-worker")]).toEqual([
    0,
    3,
    [],
  ]);
});

test("a Service whose write hangs holds up no other", async () => {
  const rig = await newRig();
  const hang = Promise.withResolvers();
  rig.cloud.intercept = ({ request }) => (request.LoadBalancerName === "lb-0" ? hang.promise : undefined);
  const slow = rig.put(numbered(0));
  await rig.serve(numbered(1));
  expect(rig.verdict(slow).state).toBe("waiting");
  hang.resolve();
  expect((await rig.outcome(slow)).state).toBe("ready");
});

test.each([10, 100])("taking over %i Services takes no write and at most 9 reads", async (count) => {
  const rig = await newRig();
  const keys = range(count).map((at) => {
    const tags = { ...rig.account.clusterTag, OscK8sService: `svc-${at}` };
    const { DnsName } = addGoBalancer(rig.cloud, {
      name: `lb-${at}`,
      group: `sg-${at}`,
      nodePort: 30000 + at,
      tags,
    });
    return rig.put({ ...numbered(at), ingress: [{ hostname: DnsName }] });
  });
  await rig.waitFor("the verdicts", () => keys.every((key) => rig.verdict(key)?.state === "ready"));
  await rig.pass(200);
  expect(rig.newWrites()).toEqual([]);
  expect(rig.cloud.calls.length).toBeLessThanOrEqual(9);
});

test("a cloud that allows fewer calls than we make slows us down, and nothing fails or is doubled", async () => {
  const rig = await newRig({
    flags: ["--oapi-retry-count=50", "--oapi-retry-wait-min=300ms", "--oapi-retry-wait-max=300ms"],
  });
  rig.cloud.callsPerSecond = 25;
  const verdicts = await Promise.all(range(5).map((at) => rig.apply(numbered(at))));
  expect(verdicts.map(({ state }) => state)).toEqual(Array(5).fill("ready"));
  expect(rig.newWrites()).toHaveLength(5 * 7);
});

test("what is changed by hand is put back, with an Event, and a Service's own change is not called drift", async () => {
  const rig = await newRig();
  const { account } = rig;
  await rig.serve();
  await rig.serve({ loadBalancerSourceRanges: ["192.0.2.0/24"] });
  expect(rig.announced).toEqual([]);
  const balancer = account.balancer("lb-foo");
  const group = account.group("k8s-elb-lb-foo");
  const state = () =>
    JSON.stringify([
      balancer,
      account.extras,
      account.rules(group.SecurityGroupId),
      account.rules("sg-worker"),
    ]);
  const before = state();
  const edits = {
    "+ rule tcp 80 from 192.0.2.0/24": () => (group.InboundRules = []),
    "- rule everything from 0.0.0.0/0": () => account.addRule(group.SecurityGroupId, "0.0.0.0/0", 0, 0, "-1"),
    "+ rule tcp 8080": () => (account.group("sg-worker").InboundRules = []),
    "+ listener TCP 80": () => (balancer.Listeners = []),
    "+ backends i-foo": () => (balancer.BackendVmIds = []),
    "IdleTimeout=60": () => (account.extras["lb-foo"].attributes.ConnectionSettings.IdleTimeout = "5"),
  };
  for (const [words, edit] of Object.entries(edits)) {
    edit();
    await rig.waitFor(words, () => rig.announced.length > 0);
    expect(rig.announced.splice(0)).toEqual([
      { type: "Warning", reason: "DriftRepaired", message: expect.stringContaining(words) },
    ]);
    expect(state()).toBe(before);
    await rig.passes(1);
  }
});

test("a load balancer that was deleted by hand is made again", async () => {
  const rig = await newRig();
  await rig.serve();
  rig.cloud.oapi.DeleteLoadBalancer({ LoadBalancerName: "lb-foo" });
  await rig.waitFor(
    "the new address",
    () => rig.verdict().ingress?.[0].hostname === rig.account.balancer("lb-foo")?.DnsName,
  );
  expect(rig.verdict().addressCause).toBe(
    "its load balancer was no longer in the cloud, and lb-foo has taken its place",
  );
  expect(rig.sent("CreateSecurityGroup")).toHaveLength(1);
});

test.each(["ReadLoadBalancers", "ReadSecurityGroups"])(
  "while %s fails, nothing counts as absent",
  async (operation) => {
    const rig = await newRig({ flags: ["--oapi-retry-count=0"] });
    await rig.serve();
    await rig.serve(numbered(1));
    rig.newWrites();
    rig.cloud.intercept = refuse(operation, 500, "2000");
    rig.put({ ...numbered(1), deleting: true });
    expect(await rig.outcome("default/svc-1")).toMatchObject({
      state: "failed",
      message: expect.stringContaining(operation),
    });
    expect([rig.verdict().state, rig.newWrites()]).toEqual(["ready", []]);
  },
);

test("a stale list that lacks a new load balancer does not release its Service", async () => {
  const rig = await newRig();
  let stale = 0;
  rig.cloud.intercept = ({ operation }) => {
    if (operation === "CreateLoadBalancer") {
      stale = 6;
      rig.put({ deleting: true });
    }
    if (/^Read(LoadB|SecurityG)/.test(operation) && stale-- > 0) return "stale";
  };
  rig.put();
  await rig.waitFor("the release", () => rig.verdict()?.state === "released");
  expect([rig.account.balancers.length, rig.account.groups.length]).toEqual([0, 3]);
});

test("a rename by the next leader, whose list lacks the load balancer, leaves one of each", async () => {
  const rig = await newRig();
  rig.cloud.lagMs = 20_000;
  rig.put();
  await rig.waitFor("the first load balancer", () => rig.account.balancer("lb-foo")?.BackendVmIds.length);
  await rig.restart();
  await rig.serve({ annotations: { name: "renamed" } });
  expect(rig.sent("CreateLoadBalancer")).toHaveLength(2);
  await rig.passes();
  const [balancer] = rig.account.balancers;
  expect([rig.account.balancers.length, rig.account.groups.length]).toEqual([1, 4]);
  expect([rig.verdict().ingress, rig.verdict().notices, rig.announced]).toEqual([
    [{ hostname: balancer.DnsName }],
    [],
    [],
  ]);
  expect(rig.account.rules(balancer.SecurityGroups[0])).toEqual(["tcp 80 0.0.0.0/0"]);
  expect(rig.account.rules("sg-worker")).toEqual([expect.stringContaining(balancer.SecurityGroups[0])]);
});

test("without the ELB-compatible API, served Services still follow their nodes and can be deleted", async () => {
  const rig = await newRig();
  const balancer = addGoBalancer(rig.cloud, { vmIds: [] });
  rig.cloud.intercept = refuse(/^Describe/, 403, "AccessDenied");
  await rig.serve({ ingress: [{ hostname: balancer.DnsName }] });
  expect(balancer.BackendVmIds).toEqual(["i-foo"]);
  expect((await rig.apply({ annotations: { "proxy-protocol": "*" } })).message).toContain(
    "elasticloadbalancing:Describe",
  );
  await rig.remove();
  expect(rig.account.balancers).toEqual([]);
});

test("a write that never shows is reported", async () => {
  const rig = await newRig();
  const balancer = addGoBalancer(rig.cloud);
  const { Listeners } = balancer;
  rig.cloud.afterWrite = ({ operation }) =>
    operation.startsWith("Create") && (balancer.Listeners = Listeners);
  expect(await rig.apply({ annotations: { "backend-protocol": "http" } })).toMatchObject({
    state: "failed",
    message: expect.stringContaining("does not show"),
  });
  rig.cloud.afterWrite = undefined;
  await rig.waitFor("recovery", () => rig.verdict().state === "ready");
  expect(listenersOf(balancer)).toEqual(["HTTP 80 HTTP 8080"]);
});

test("an internal address that the list lacks follows DNS, and stays when DNS fails", async () => {
  const rig = await newRig();
  const { DnsName } = Object.assign(addGoBalancer(rig.cloud, { internal: true }), { PrivateIp: undefined });
  const address = () => rig.verdict().ingress?.[0].ip;
  expect((await rig.apply({ annotations: { internal: "true", "ingress-address": "ip" } })).message).toContain(
    "DNS has no address",
  );
  for (const ip of ["10.0.2.5", "10.0.2.6"]) {
    rig.dns[DnsName] = [ip];
    await rig.waitFor(ip, () => address() === ip);
  }
  delete rig.dns[DnsName];
  await rig.passes();
  expect(address()).toBe("10.0.2.6");
});
