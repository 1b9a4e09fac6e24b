// Two replicas under the Go chart's RBAC. A route stands for the leader's work.
import { writeFileSync } from "node:fs";
import { afterAll, afterEach, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { Election } from "../../../controller/manager/leader-election.ts";
import { connectKube } from "../../../shared/kube/connect.ts";
import { createLogger } from "../../../shared/log.ts";
import { systemClock } from "../../../shared/time.ts";
import { faults } from "../../support/azure/simulator/index.ts";
import { startWorld } from "../../support/azure/world.ts";
import {
  freePort,
  GO_CONTROLLER_RULES,
  startCluster,
  startProxy,
  tempFile,
  until,
} from "../../support/harness/index.ts";
import { probe } from "./secure-port.ts";

const LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const LEASE = `${LEASES}/cloud-controller-manager`;
const FLAGS = [
  ...[
    "--leader-elect=true",
    "--controllers=route",
    "--configure-cloud-routes",
    "--cluster-cidr=10.244.0.0/16",
  ],
  ...[
    "--leader-elect-lease-duration=7s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=500ms",
  ],
];

let cluster, account, world, nodes;

beforeAll(async () => {
  cluster = await startCluster();
  account = await cluster.user("replica", GO_CONTROLLER_RULES);
});
beforeEach(async () => {
  world = await startWorld({ cluster, flags: FLAGS, kubeconfig: account.kubeconfig });
  nodes = 0;
});
afterEach(() => world.stop());
afterAll(() => cluster.stop());

const lease = async () => (await cluster.get(LEASE)).spec;
const routes = () => world.azure.get("routeTables/routes").properties.routes ?? [];
const addNode = () =>
  world.addScaleSet(`pool${++nodes}`, 1, { node: { podCIDRs: [`10.244.${nodes}.0/24`] } });
const routed = () => world.waitFor("a route for each node", () => routes().length === nodes);

async function replica(line, options = {}) {
  const controller = world.startController(options);
  await controller.waitForLog(line);
  return controller;
}
const pair = async (options = {}) => [
  await replica("Became the leader", options),
  await replica("Standing by", { flags: options.flags }),
];

test("SIGTERM releases the Lease, so the standby need not wait for it to expire", async () => {
  const [leader, standby] = await pair({ flags: ["--leader-elect-lease-duration=1h"] });
  const before = await lease();
  expect(before).toMatchObject({
    holderIdentity: expect.stringMatching(/^.+_[\da-f-]{36}$/),
    leaseDurationSeconds: 3600,
  });
  expect(await leader.stop("SIGTERM")).toEqual({ code: 0, signal: null });
  await standby.waitForLog("Became the leader");
  expect((await lease()).leaseTransitions).toBe(before.leaseTransitions + 1);
  await addNode().then(routed);
});

test("the Lease is released although a renewal that was cut short lands meanwhile", async () => {
  const kube = await connectKube({ kubeconfig: account.kubeconfig, qps: -1, burst: 0, userAgent: "test" });
  const late = [];
  const get = (...args) => kube.get(...args).finally(() => late.pop()?.());
  const options = { namespace: "kube-system", name: "cloud-controller-manager" };
  const election = new Election(
    { ...kube, get },
    { ...options, leaseMs: 15_000, renewDeadlineMs: 10_000, retryMs: 100 },
    createLogger({ format: "text", verbosity: 0 }, () => undefined),
    // A busy machine must not use up the time that a release may take.
    { ...systemClock, after: (ms, callback) => systemClock.after(20 * ms, callback) },
  );
  await election.acquire(new AbortController().signal);
  late.push(() => cluster.patch(LEASE, { spec: { renewTime: "2001-01-01T00:00:00.000000Z" } }));
  await election.release();
  expect([late, (await lease()).holderIdentity]).toEqual([[], ""]);
});

test("the Go controller's term is waited out whatever its clock says, and a standby is ready and idle", async () => {
  const spec = {
    holderIdentity: "go_1",
    leaseDurationSeconds: 3600,
    renewTime: "2001-01-01T00:00:00.000000Z",
  };
  await cluster.post(LEASES, { metadata: { name: "cloud-controller-manager" }, spec });
  await addNode();
  const port = await freePort();
  const standby = await replica("Standing by", {
    flags: [`--secure-port=${port}`, "--bind-address=127.0.0.1"],
  });
  expect(await probe(port, "/readyz")).toEqual({ status: 200, text: "ok" });
  expect([(await lease()).holderIdentity, world.azure.reads(), world.azure.writes()]).toEqual([
    "go_1",
    [],
    [],
  ]);

  const shortenedAt = Date.now();
  await cluster.patch(LEASE, { spec: { leaseDurationSeconds: 2 } });
  await standby.waitForLog("Became the leader");
  expect(Date.parse((await lease()).acquireTime) - shortenedAt).toBeGreaterThanOrEqual(2000);
  await routed();
});

test("a standby that stops leaves the Lease alone, and one that stays replaces a killed leader", async () => {
  const [leader, standby] = await pair();
  const { holderIdentity } = await lease();
  expect((await (await replica("Standing by")).stop("SIGTERM")).code).toBe(0);
  await leader.stop("SIGKILL");
  const last = await lease();
  expect(last.holderIdentity).toBe(holderIdentity);
  await addNode().then(routed);
  expect(standby.log()).toContain("Became the leader");
  expect(world.azure.writes()[0].at - Date.parse(last.renewTime)).toBeGreaterThanOrEqual(7000);
});

test("a leader paused past its lease exits, and never sends the write that was waiting", async () => {
  const [leader] = await pair();
  world.azure.inject({ method: "PUT" }, faults.throttled(6), { times: 1 });
  await addNode();
  // The next attempt reads the table once and then waits, so that read is found by its place among the calls.
  await world.waitFor("the next attempt", () => {
    const calls = world.azure.calls.filter(({ type }) => type === "routeTables");
    return calls.slice(0, -1).some(({ status }) => status === 429);
  });
  await leader.waitForLog("throttling writes");
  leader.signal("SIGSTOP");
  await routed();
  const writes = world.azure.writes().length;
  leader.signal("SIGCONT");
  expect((await leader.exited).code).toBe(1);
  expect(leader.log()).toContain("lost the lead");
  expect(world.azure.writes()).toHaveLength(writes);
  expect((await lease()).holderIdentity).not.toBe("");
});

test("a leader cut off from the API server exits, and the standby takes over", async () => {
  const proxy = await startProxy(cluster.url);
  onTestFinished(proxy.stop);
  const [leader, standby] = await pair({
    kubeconfig: cluster.writeKubeconfig({ token: account.token }, proxy.url),
  });
  proxy.silence();
  await addNode();
  expect((await leader.exited).code).toBe(1);
  expect(leader.log()).toMatch(/lost the lead: the Lease was not renewed for 6s/);

  await routed();
  expect(standby.log()).toContain("Became the leader");
});

test("a leader whose Lease is taken exits and leaves it", async () => {
  const leader = await replica("Became the leader");
  await cluster.patch(LEASE, { spec: { holderIdentity: "another" } });
  expect((await leader.exited).code).toBe(1);
  expect(leader.log()).toContain("now held by another");
  expect((await lease()).holderIdentity).toBe("another");
});

test("the Lease is renewed with a rotated token", async () => {
  const secrets = "/api/v1/namespaces/kube-system/secrets";
  await cluster.post(secrets, { metadata: { name: "anchor" } });
  const old = await cluster.token("replica", { apiVersion: "v1", kind: "Secret", name: "anchor" });
  const tokenFile = tempFile("token", old);
  const leader = await replica("Became the leader", { kubeconfig: cluster.writeKubeconfig({ tokenFile }) });
  writeFileSync(tokenFile, account.token);
  await cluster.delete(`${secrets}/anchor`);
  const port = Number(new URL(cluster.url).port);
  await until("the old token to be refused", async () => (await probe(port, LEASE, old)).status === 401);
  const { renewTime, holderIdentity } = await lease();
  await leader.waitFor("a renewal", async () => (await lease()).renewTime > renewTime);
  expect((await lease()).holderIdentity).toBe(holderIdentity);
  await addNode().then(routed);
});
