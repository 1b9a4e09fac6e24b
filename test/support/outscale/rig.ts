// The OUTSCALE reconciler and client in this process and in virtual time, between the simulator and a host that
// holds Services in memory. Unlike an API server, it lets a test choose UIDs and node ports.
import { expect, onTestFinished } from "vitest";
import { loadInspector } from "../../../controller/outscale/cloud.ts";
import { prepare } from "./client.ts";
import { makeNode, makeService } from "./objects.ts";
import { Refusal } from "./simulator/account.ts";
import { createCloud } from "./simulator/cloud.ts";
import { virtualTime } from "./virtual-time.ts";

await loadInspector();

export const NODE_NAME = "10.0.0.10.eu-west-2.compute.internal";

/**
 * The cluster "foo" with one Node, which has no provider ID and is VM i-foo. The reconciler starts on first use.
 * With `beside`, it is a twin of that rig's cluster in the same account, whose Node is VM i-twin.
 */
export async function newRig({ resyncMs = 60_000, beside = undefined, env = {}, ...options } = {}) {
  const clock = beside?.clock ?? virtualTime();
  const cloud = beside?.cloud ?? createCloud({ now: clock.now });
  const vm = cloud.account.addVm(
    beside ? { id: "i-twin" } : { id: "i-foo", ip: "10.0.0.10", dnsName: NODE_NAME },
  );
  const [dns, logs, announced, reports] = [{}, [], [], []];
  let state = {
    services: [],
    nodes: [beside ? makeNode(NODE_NAME, "aws:///eu-west-2a/i-twin") : makeNode(NODE_NAME)],
  };
  /** By Service key. */
  const [verdicts, fields] = [new Map(), new Map()];
  let onChange, running, stop, opened;

  async function open(more = {}) {
    stop?.abort();
    [stop, running, onChange] = [new AbortController(), undefined, undefined];
    const flags = ["--oapi-rate-limit=1e30", ...(options.flags ?? [])];
    const settings = { connection: cloud.connection, ...options, ...more, flags, dns, logs, clock };
    opened = (await prepare({ ...cloud.env, ...env, ...more.env }, settings).open(stop.signal)).cloud;
    verdicts.clear();
  }
  await open();

  function change(part) {
    state = { ...state, ...part };
    onChange?.();
  }
  const replace = (key, next) =>
    change({ services: state.services.flatMap((s) => (s.key === key ? next(s) : s)) });

  const host = {
    resyncMs,
    watch: async (listener) => void (onChange = listener),
    state: () => state,
    announce: (service, notice) => announced.push(notice),
    report({ key, spec }, verdict) {
      const service = state.services.find((item) => item.key === key);
      if (service?.spec !== spec) return;
      verdicts.set(key, verdict);
      reports.push(verdict);
      const { ingress } = verdict;
      if (verdict.state === "released") queueMicrotask(() => replace(key, (s) => (s.spec === spec ? [] : s)));
      else if (ingress && JSON.stringify(ingress) !== JSON.stringify(service.ingress))
        queueMicrotask(() => replace(key, (s) => ({ ...s, ingress })));
    },
  };
  const waitFor = (what, probe, withinMs = undefined) => {
    running ??= opened.runLoadBalancers(host, stop.signal);
    return clock.until(probe, withinMs).catch((error) => {
      throw new Error(
        `${error.message}: ${what}\n${JSON.stringify([...verdicts])}\n${logs.slice(-12).join("")}`,
      );
    });
  };
  onTestFinished(() => {
    stop.abort();
    expect(cloud.violations).toEqual([]);
  });

  /** Creates or changes a Service, which keeps its status unless its type changes. The default is svc-foo, named lb-foo. */
  function put({ annotations, ...rest } = {}) {
    const all = { ...rest, annotations: { name: "lb-foo", ...annotations } };
    const service = makeService(all);
    const { key } = service;
    verdicts.delete(key);
    fields.set(key, all);
    if (state.services.some((other) => other.key === key))
      replace(key, ({ ingress }) => ({ ...service, ingress: rest.type ? [] : ingress }));
    else change({ services: [...state.services, service] });
    return key;
  }
  const outcome = (key) =>
    waitFor(`a verdict on ${key}`, () => verdicts.get(key)?.state !== "waiting" && verdicts.get(key));
  const released = (key) =>
    waitFor(`${key} to be released`, () => verdicts.get(key)?.state === "released" && verdicts.get(key));
  let told = 0;
  const untold = () => cloud.writes().slice(told, (told = cloud.writes().length));
  const pass = (ms) => {
    let done = false;
    clock.after(ms, () => (done = true));
    return waitFor("time to pass", () => done, ms + 1);
  };

  return {
    clock,
    cloud,
    account: cloud.account,
    vm,
    dns,
    logs,
    announced,
    /** Every verdict so far. */
    reports,
    state: () => state,
    verdict: (key = "default/svc-foo") => verdicts.get(key),
    setNodes: (nodes) => change({ nodes }),
    /** Kills the controller. The next has these options, and starts on first use. */
    restart: open,
    /** Runs a command's work against the cloud's `inspector` or `instances`. */
    inspect: (work) => clock.finish(work(opened, stop.signal)),
    /** What `plan` would say of the Services and Nodes as they are. */
    plan: () => clock.finish(opened.inspector.plan(state, stop.signal)),
    /** What `cleanup` would remove: with `orphans` beside the cluster, and with `gone` after it. */
    leftovers: ({ orphans = false, gone = false, nodes = state.nodes } = {}) =>
      clock.finish(
        opened.inspector.leftovers(orphans ? state.services : undefined, stop.signal, gone ? {} : { nodes }),
      ),
    waitFor,
    put,
    outcome,
    /** Waits for any verdict but "waiting". */
    apply: (service = {}) => outcome(put(service)),
    async serve(service = {}) {
      const verdict = await outcome(put(service));
      expect(verdict).toMatchObject({ state: "ready" });
      return verdict;
    },
    remove: (key = "default/svc-foo") => released(put({ ...fields.get(key), deleting: true })),
    /** Makes it a ClusterIP Service, which loses its status, and here its name annotation too. */
    changeType: (service = {}) =>
      released(put({ annotations: { name: undefined }, ...service, type: "ClusterIP" })),
    /** The operations that took effect since this or `newRequests` was last called. */
    newWrites: () => untold().map(({ operation }) => operation),
    /** The same as [operation, request]. */
    newRequests: () => untold().map(({ operation, request }) => [operation, request]),
    sent: (name) => cloud.calls.filter(({ operation }) => operation === name).map(({ request }) => request),
    pass,
    /** Lets whole periodic passes go by. */
    passes: (count = 2) => pass(count * resyncMs + 1000),
  };
}

export const saying = (state, text) => ({ state, message: expect.stringContaining(text) });

/** An `intercept` that refuses the operations that match. */
export const refuse =
  (operation, status = 400, code = "10023", retryAfter = undefined) =>
  (call) => {
    if (operation instanceof RegExp ? operation.test(call.operation) : operation === call.operation)
      throw new Refusal(status, code, "No.", retryAfter);
  };

/** The names of the account's load balancers and of the groups beside the nodes' three, and the nodes' rules. */
export const contentsOf = ({ account }) => [
  ...account.balancers.map(({ LoadBalancerName }) => LoadBalancerName),
  ...account.groups.slice(3).map(({ SecurityGroupName }) => SecurityGroupName),
  ...account.groups.slice(0, 3).flatMap(({ SecurityGroupId }) => account.rules(SecurityGroupId)),
];

export const warningsOf = ({ notices }) => notices.map(({ message }) => message).join("\n");

export const NARROW = { loadBalancerSourceRanges: ["192.0.2.0/24"] };

export const numbered = (at, more = {}) => ({
  name: `svc-${at}`,
  uid: `uid-${at}`,
  ports: { 80: 30000 + at },
  annotations: { name: `lb-${at}` },
  ...more,
});

export const narrowed = (rig, withinMs, name = "lb-foo") =>
  rig.waitFor(
    "the narrowing",
    () => String(rig.account.rules(`k8s-elb-${name}`)) === "tcp 80 192.0.2.0/24",
    withinMs,
  );
