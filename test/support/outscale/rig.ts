// The OUTSCALE reconciler in this process, with its production client, between the simulator and a host that
// holds Services in memory. Unlike an API server, it lets a test choose UIDs and node ports.
import { expect, onTestFinished } from "vitest";
import { createDispatcher } from "../../../controller/outscale/api/dispatcher.ts";
import { endpointsOf, readProfile } from "../../../controller/outscale/api/profile.ts";
import { Transport } from "../../../controller/outscale/api/transport.ts";
import { OUTSCALE, prepareOutscale } from "../../../controller/outscale/cloud.ts";
import { parseFlags } from "../../../shared/cli/flags.ts";
import { systemClock } from "../../../shared/time.ts";
import { createLogger } from "../../../shared/log.ts";
import { CLOSED_URL } from "../harness/ports.ts";
import { until } from "../harness/wait.ts";
import { makeNode, makeService } from "./objects.ts";
import { startOutscale } from "./simulator/index.ts";

export const FAST = ["--oapi-rate-limit=10000", "--oapi-retry-wait-min=5ms", "--oapi-retry-wait-max=20ms"];
export const NODE_NAME = "10.0.0.10.eu-west-2.compute.internal";

export async function newSimulator(options = {}) {
  const cloud = await startOutscale(options);
  onTestFinished(() => {
    cloud.stop();
    expect(cloud.violations).toEqual([]);
  });
  return cloud;
}

export function newTransport(env: object, limits = {}) {
  const { profile } = readProfile({ HOME: "/nonexistent", ...env }, "");
  return new Transport({
    credentials: { accessKey: profile.access_key, secretKey: profile.secret_key, region: profile.region },
    endpoints: endpointsOf(profile, profile.region),
    dispatcher: createDispatcher(profile, {}),
    limits: { callsPerSecond: 10_000, retries: 3, waitMinMs: 1, waitMaxMs: 5, ...limits },
    userAgent: "test",
    beforeWrite: () => undefined,
    log: createLogger({ format: "text", verbosity: 0 }),
  });
}

export function prepare(
  env: object,
  {
    flags = [],
    clusterName = "kubernetes",
    mayWrite = () => true,
    dns = {},
    logs = [],
    kube = undefined,
  } = {},
) {
  const log = createLogger({ format: "text", verbosity: 5 }, (line) => logs.push(line));
  const context = {
    flags: parseFlags(OUTSCALE.flags, [...FAST, ...flags]).flags,
    options: { clusterName },
    log,
    clock: systemClock,
    mayWrite,
    kube,
  };
  return prepareOutscale(context, {
    env: { HOME: "/nonexistent", IMDS_ENDPOINT: CLOSED_URL, ...env },
    resolve: async (name) => dns[name] ?? Promise.reject(new Error("ENOTFOUND")),
  });
}

/** The cluster "foo" with one Node, which has no provider ID and is VM i-foo. The reconciler starts on first use. */
export async function newRig({ resyncMs = 60_000, ...options } = {}) {
  const cloud = await newSimulator();
  const vm = cloud.account.addVm({ id: "i-foo", ip: "10.0.0.10", dnsName: NODE_NAME });
  const stop = new AbortController();
  const [dns, logs, announced] = [{}, [], []];
  const opened = await prepare(cloud.env, { ...options, dns, logs }).open(stop.signal);
  let state = { services: [], nodes: [makeNode(NODE_NAME)] };
  /** By Service key. */
  const [verdicts, fields] = [new Map(), new Map()];
  let onChange, running;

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
      if (state.services.find((service) => service.key === key)?.spec !== spec) return;
      verdicts.set(key, verdict);
      if (verdict.state === "released") queueMicrotask(() => replace(key, () => []));
      if (verdict.state === "ready")
        queueMicrotask(() => replace(key, (s) => ({ ...s, ingress: verdict.ingress })));
    },
  };
  const start = () => void (running ??= opened.cloud.runLoadBalancers(host, stop.signal));
  const waitFor = (what, probe) => {
    start();
    return until(what, probe, { intervalMs: 5, timeoutMs: 40_000 }).catch((error) => {
      throw new Error(`${error.message}\n${JSON.stringify([...verdicts])}\n${logs.slice(-20).join("")}`);
    });
  };
  onTestFinished(() => (stop.abort(), running));

  /** Creates or changes a Service, which keeps its status. The default is svc-foo, with the name lb-foo. */
  function put({ annotations, ...rest } = {}) {
    const all = { ...rest, annotations: { name: "lb-foo", ...annotations } };
    const service = makeService(all);
    const { key } = service;
    verdicts.delete(key);
    fields.set(key, all);
    if (state.services.some((other) => other.key === key))
      replace(key, ({ ingress }) => ({ ...service, ingress }));
    else change({ services: [...state.services, service] });
    return key;
  }
  const outcome = (key) =>
    waitFor(`a verdict on ${key}`, () => verdicts.get(key)?.state !== "waiting" && verdicts.get(key));
  const readings = () => cloud.calls.filter(({ operation }) => operation === "ReadLoadBalancers").length;
  let told = 0;

  return {
    cloud,
    account: cloud.account,
    vm,
    dns,
    logs,
    announced,
    signal: stop.signal,
    inspector: opened.cloud.inspector,
    instances: opened.cloud.instances,
    state: () => state,
    verdict: (key = "default/svc-foo") => verdicts.get(key),
    setNodes: (nodes) => change({ nodes }),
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
    remove(key = "default/svc-foo") {
      put({ ...fields.get(key), deleting: true });
      return waitFor(`${key} to be released`, () => verdicts.get(key)?.state === "released");
    },
    /** The operations that took effect since this was last called. */
    newWrites: () =>
      cloud
        .writes()
        .slice(told, (told = cloud.writes().length))
        .map(({ operation }) => operation),
    sent: (name) => cloud.calls.filter(({ operation }) => operation === name).map(({ request }) => request),
    /** Waits for whole periodic passes, which needs a short `resyncMs`. */
    async passes(count = 2) {
      const before = readings();
      await waitFor("further readings", () => readings() > before + count);
    },
  };
}

export const warningsOf = ({ notices }) => notices.map(({ message }) => message).join("\n");
