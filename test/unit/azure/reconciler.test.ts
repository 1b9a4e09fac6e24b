// The reconciler's parts, and the whole of it, against a few resources held in memory and a clock that the test moves.
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { Cache } from "../../../controller/azure/reconcile/cache.ts";
import { extrasFor } from "../../../controller/azure/reconcile/extras.ts";
import { failureOf } from "../../../controller/azure/reconcile/failures.ts";
import { Fetcher } from "../../../controller/azure/reconcile/fetch.ts";
import { ClusterHistory } from "../../../controller/azure/reconcile/history.ts";
import { Pacing } from "../../../controller/azure/reconcile/pacing.ts";
import { runLoadBalancers } from "../../../controller/azure/reconcile/reconciler.ts";
import { ArmError } from "../../../shared/azure/arm/arm.ts";
import { systemClock } from "../../../shared/time.ts";
import { GROUP_ID, Model, NETWORK, resource } from "./model.ts";
import { BY_ADDRESS, FRIENDS, gone, instance, LB, securityRule, svc, uidOf } from "./story.ts";

const clock = { ...systemClock, random: () => 0.5 };

let stop;
beforeEach(() => {
  vi.useFakeTimers();
  stop = new AbortController();
});
afterEach(() => {
  stop.abort();
  vi.useRealTimers();
});
const after = (ms) => vi.advanceTimersByTimeAsync(ms);

/** `stale` is what reads show instead, while it is set. `react` may throw, or change a write's body. */
function fakeAzure(...resources) {
  const azure = {
    items: new Map(resources.map((item) => [item.id.toLowerCase(), item])),
    calls: [],
    logged: [],
    react: () => {},
    versions: 0,
  };
  const note = (method, id) => azure.calls.push(`${method} ${id.split("/").at(-1)}`);
  azure.arm = {
    pausedUntil: (method) => (method === "GET" ? undefined : azure.paused),
    msUntilRoom: () => 0,
    async get(id) {
      note("GET", id);
      return (azure.stale ?? azure.items).get(id.toLowerCase());
    },
    async list(id) {
      note("LIST", id);
      if (azure.failing) throw new ArmError(500, [], "down");
      const items = azure.staleLists ?? azure.stale ?? azure.items;
      return [...items]
        .filter(([key]) => key.slice(0, key.lastIndexOf("/")) === id.toLowerCase())
        .map(([, item]) => item);
    },
    async write({ method, id, body, onAccepted }) {
      note(method, id);
      const item = body && {
        ...structuredClone(body),
        id,
        name: id.split("/").at(-1),
        etag: `w${++azure.versions}`,
      };
      if (item && id.includes("/publicIPAddresses/")) item.properties.ipAddress ??= "198.51.100.1";
      const lost = azure.react(method, item);
      if (item) onAccepted?.(azure.items.set(id.toLowerCase(), item).get(id.toLowerCase()));
      else azure.items.delete(id.toLowerCase());
      if (lost) throw new Error("socket hang up");
      return { requestIds: { requestId: "r1", correlationId: "c1" } };
    },
  };
  const record = (fields, message) => azure.logged.push({ ...fields, message });
  azure.log = { debug() {}, info: record, warn: record, error: record };
  azure.count = (call) => azure.calls.filter((item) => item === call).length;
  return azure;
}

describe("the cache", () => {
  const IPS = { id: `${NETWORK}/publicIPAddresses`, list: true };
  const id = `${IPS.id}/a`;
  const write = (more) => ({
    kind: "public IP",
    method: "PUT",
    id,
    resource: id,
    requesters: [],
    outdates: [IPS],
    ...more,
  });
  const DONE = { succeeded: true, newVersion: true };

  function open(...resources) {
    const azure = fakeAzure(...resources);
    const cache = new Cache({ ...azure, clock, signal: stop.signal, onChange() {} });
    const run = async (ms = 0, need = {}) => {
      for (let at = 0; at <= ms; at += 250) {
        cache.satisfy([{ scope: IPS, since: 0, recheck: false, ...need }]);
        await after(250);
      }
    };
    const entry = () => cache.observed.get(IPS.id.toLowerCase());
    const put = (etag, properties = {}) =>
      azure.items.set(id.toLowerCase(), resource(id, properties, { etag }));
    return { azure, cache, run, entry, put, shown: () => entry().items.get(id.toLowerCase())?.etag };
  }

  test("reads once, again for a later need, and forgets what is no longer needed", async () => {
    const { azure, cache, run } = open();
    await run(5000);
    expect(azure.calls).toHaveLength(1);
    await run(5000, { since: cache.tick() });
    expect(azure.calls).toHaveLength(2);
    cache.satisfy([]);
    expect(cache.observed.size).toBe(0);
  });

  test("rechecks ever more slowly", async () => {
    const { azure, run } = open();
    await run(60_000, { recheck: true });
    expect(azure.calls.length).toBeGreaterThan(8);
    expect(azure.calls.length).toBeLessThan(16);
  });

  test("keeps what it knew through a failed read", async () => {
    const { azure, cache, run, entry, shown } = open(resource(id));
    await run();
    azure.failing = true;
    await run(0, { since: cache.tick() });
    expect([shown(), entry().error.status]).toEqual(["v0", 500]);
    azure.failing = false;
    await run(2000);
    expect(entry().error).toBeUndefined();
  });

  test("shows a resource as it was until its write has ended and been read", async () => {
    const { cache, run, put, shown } = open(resource(id));
    await run();
    cache.begin(write());
    put("v1");
    await run(0, { since: cache.tick() });
    expect(shown()).toBe("v0");
    cache.end(write(), DONE);
    expect(cache.writing(id)).toBe(true);
    await run();
    expect([shown(), cache.writing(id), cache.changedByOthers.size]).toEqual(["v1", false, 0]);
  });

  test.each([
    ["a change", [resource(id)], {}],
    ["a creation", [], { create: true }],
  ])("holds %s for a fact for as long as reads lag", async (_, resources, more) => {
    const { azure, cache, run, put, shown } = open(...resources);
    await run();
    azure.stale = new Map(azure.items);
    cache.begin(write(more));
    put("v1");
    cache.end(write(more), DONE);
    await run(120_000);
    expect([cache.writing(id), cache.lags(id)]).toEqual([true, true]);
    azure.stale = undefined;
    await run(6000);
    expect([shown(), cache.writing(id)]).toEqual(["v1", false]);
  });

  test("asks for the one public IP that a write changed, and not for the list", async () => {
    const { azure, cache, run, put, shown, entry } = open(resource(id));
    await run();
    const { asOf } = entry();
    cache.begin(write());
    put("v1");
    cache.end(write(), DONE);
    await run();
    expect([shown(), entry().asOf, ...azure.calls]).toEqual(["v1", asOf, "LIST publicIPAddresses", "GET a"]);
    await run(0, { since: asOf });
    expect(azure.count("LIST publicIPAddresses")).toBe(2);
  });

  test.each([
    ["a creation that has succeeded", true, "Succeeded", true],
    ["no creation that still runs", true, "Updating", false],
    ["no change, as the version may be an older one", false, "Succeeded", false],
  ])("takes from a read the result of %s", async (_, create, provisioningState, ends) => {
    const { azure, cache, run, put } = open(...(create ? [] : [resource(id)]));
    await run();
    const { shown, accepted } = cache.begin(write({ create }));
    accepted();
    put("v1", { provisioningState });
    await run(0, { since: cache.tick() });
    expect(shown.aborted).toBe(ends);
    cache.end(write({ create }), DONE);
    await run();
    expect(azure.calls).toHaveLength(ends ? 2 : 3);
  });

  test("keeps the objects that a new read shows unchanged", async () => {
    const { cache, run, put, entry } = open(resource(id));
    await run();
    const { items } = entry();
    put("v0");
    await run(0, { since: cache.tick() });
    expect(entry().items).toBe(items);
    put("v0", { ipAddress: "192.0.2.1" });
    await run(0, { since: cache.tick() });
    expect(entry().items.get(id.toLowerCase()).properties.ipAddress).toBe("192.0.2.1");
  });

  test("does not wait for a new etag after a write that changed nothing", async () => {
    const { cache, run } = open(resource(id));
    await run();
    cache.begin(write());
    cache.end(write(), { succeeded: true, newVersion: false });
    await run();
    expect(cache.writing(id)).toBe(false);
  });

  test("asks by name for what vanishes from a list", async () => {
    const { azure, cache, run, shown } = open(resource(id));
    await run();
    azure.staleLists = new Map();
    await run(0, { since: cache.tick() });
    expect(shown()).toBe("v0");
    azure.items.clear();
    await run(0, { since: cache.tick() });
    expect([shown(), ...cache.changedByOthers]).toEqual([undefined, id.toLowerCase()]);
  });

  test("needs no read to know of a deletion, and no lagging one undoes it", async () => {
    const { azure, cache, run, shown } = open(resource(id));
    await run();
    cache.begin(write({ method: "DELETE" }));
    cache.end(write({ method: "DELETE" }), DONE);
    await run(1000);
    expect([shown(), azure.calls.length]).toEqual([undefined, 1]);
    await run(0, { since: cache.tick() });
    expect([shown(), azure.calls.length]).toEqual([undefined, 2]);
  });

  test("expects nothing more of a creation whose resource has come and gone", async () => {
    const { azure, cache, run, put } = open();
    const made = write({ create: true });
    await run();
    cache.begin(made);
    put("1");
    cache.end(made, DONE);
    await run(40_000);
    azure.items.clear();
    await run(0, { since: cache.tick() });
    cache.begin(made);
    cache.end(made, { succeeded: false, newVersion: false });
    await run(2000);
    expect(cache.writing(id)).toBe(false);
  });

  test("keeps the last confirmed version beside a Failed one", async () => {
    const { cache, run, put, entry } = open(resource(id));
    await run();
    for (const provisioningState of ["Updating", "Failed"]) {
      put(provisioningState, { provisioningState });
      await run(0, { since: cache.tick() });
    }
    expect(entry().lastConfirmed.get(id.toLowerCase()).etag).toBe("v0");
  });
});

test("many machines share a list while its budget lasts, and are then read one by one", async () => {
  const azure = fakeAzure(...[0, 2, 4, 6].map((at) => resource(instance(at))));
  const fetcher = new Fetcher({ ...azure, clock }, stop.signal);
  const read = (...which) =>
    Promise.all(which.map((at) => fetcher.read({ id: instance(at), list: false, listable: true })));
  await read(0, 2);
  expect((await read(0, 2, 4, 8)).map(({ size }) => size)).toEqual([1, 1, 1, 0]);
  expect(azure.calls).toEqual(["GET 0", "GET 2", "LIST virtualMachines", "GET 8"]);
  for (let round = 0; round < 30; round++) await read(0, 2, 4, 6);
  expect(azure.count("LIST virtualMachines")).toBe(10);
  await after(18_000);
  await read(0, 2, 4, 6);
  expect(azure.count("LIST virtualMachines")).toBe(11);
});

const NIC = `${NETWORK}/networkInterfaces/nic`;
const waitsFor = (state) =>
  `Cannot proceed with operation because resource ${NIC} used by resource ${LB} is not in Succeeded state. Resource is in ${state} state`;

test.each([
  [429, ["RetryableError", "RetryableErrorDueToTooManyCalls"], "", "throttled"],
  [429, ["RetryableError", "RetryableErrorDueToAnotherOperation"], "", "race"],
  [0, ["RetryableError", "ReferencedResourceNotProvisioned"], waitsFor("Updating"), "race"],
  [400, ["ReferencedResourceNotProvisioned"], waitsFor("Failed"), "outage"],
  [412, ["PreconditionFailed"], "", "race"],
  [404, ["NotFound"], "", "race"],
  [503, [], "", "outage"],
  [0, ["InternalServerError"], "", "unclear"],
  [403, ["AuthorizationFailed"], "", "forbidden"],
  [400, ["InvalidRequestFormat"], "", "rejection"],
])("a %d with %j is of the right kind", (status, codes, message, kind) => {
  expect(
    failureOf({ kind: "load balancer", resource: LB, method: "PUT" }, new ArmError(status, codes, message)),
  ).toMatchObject({
    kind,
    unprovisioned: message ? NIC.toLowerCase() : undefined,
  });
});

test("a version that comes while its Service waits for reads joins that step", () => {
  let ticks = 0;
  const history = new ClusterHistory(clock, () => ++ticks);
  const see = (service) => (
    history.observe({ services: [service], nodes: [] }),
    [history.seenAt(service.uid), history.changedAt(service.uid)]
  );
  expect([see(svc("web")), see(svc("web", {}, FRIENDS))]).toEqual([
    [1, 1],
    [1, 2],
  ]);
  history.learn({ planned: new Set([uidOf("web")]), verdicts: new Map() });
  expect([see(svc("web")), see(gone("web"))]).toEqual([
    [4, 4],
    [5, 5],
  ]);
});

test("only the keys that the planner reads make a new version", () => {
  const multipleStandardLoadBalancerConfigurations = [
    {
      name: "k8s",
      primaryVMSet: "a",
      nodeSelector: { matchLabels: { pool: "a" } },
      serviceLabelSelector: { matchExpressions: [{ key: "tier", operator: "Exists" }] },
    },
  ];
  const { serviceAnnotation, serviceLabel, nodeLabel } = extrasFor(
    new Model({ config: { ...BY_ADDRESS, multipleStandardLoadBalancerConfigurations } }),
  );
  const typo = "service.beta.kubernetes.io/azure-load-balancer-interal";
  const keys = [typo, "example.com/last-seen", "tier", "pool", "kubernetes.azure.com/managed"];
  expect([serviceAnnotation, serviceLabel, nodeLabel].map((reads) => keys.filter(reads))).toEqual([
    [typo],
    [typo, "tier"],
    keys.slice(3),
  ]);
});

test.each([
  [1, 3000],
  [100, 20_000],
  [5000, 60_000],
])("where a plan takes %i ms, the echo of our own addresses waits %i ms for one", (planMs, echoMs) => {
  const moved = { at: 0, now: () => moved.at };
  const pacing = new Pacing(moved);
  for (let plans = 0; plans < 2; plans++) pacing.time(() => (moved.at += planMs));
  expect(pacing.echoMs).toBe(echoMs);
});

test.each([
  [10, 0],
  [200, 160],
])("after a lull, a plan that takes %i ms waits %i ms for more news", (planMs, waitMs) => {
  const moved = { at: 0, now: () => moved.at };
  const pacing = new Pacing(moved);
  for (let plans = 0; plans < 2; plans++) pacing.time(() => (moved.at += planMs));
  moved.at += 60_000;
  expect(Math.max(pacing.waitMs(), 0)).toBe(waitMs);
});

describe("the reconciler", () => {
  async function start(config = {}) {
    const azure = fakeAzure(resource(GROUP_ID));
    let [state, changed, lease] = [{ services: [], nodes: [] }, () => {}, undefined];
    const verdicts = new Map();
    const [events, reported] = [[], []];
    const set = (services) => ((state = { ...state, services }), changed());
    const store = async (_, body) => (lease = body);
    const kube = { get: async () => lease, create: store, replace: store, fork: () => kube };
    const host = {
      ...{ kube, clock, log: azure.log, resyncMs: 60_000, state: () => state },
      watch: async (onChange) => (changed = onChange),
      announce: (_, { reason }) => events.push(reason),
      report(service, verdict) {
        verdicts.set(service.name, verdict);
        reported.push(service.name);
        if (verdict.state === "released" && state.services.includes(service))
          set(state.services.filter((item) => item !== service));
      },
    };
    const context = {
      ...azure,
      clock,
      clusterName: "k8s",
      retainAddressesMs: 0,
      config: new Model({ config: { ...BY_ADDRESS, ...config } }).config,
    };
    void runLoadBalancers(context, host, stop.signal);
    await after(200_000);
    const put = (service) => (
      set([...state.services.filter(({ uid }) => uid !== service.uid), service]),
      after(500)
    );
    return { azure, put, verdicts, events, reported, holder: () => lease?.spec.holderIdentity };
  }

  test("a resync that finds all as it was costs one plan", async () => {
    const { azure, put, reported } = await start();
    await put(svc("web"));
    await after(60_000);
    const [reads, plans] = [azure.calls.length, reported.length];
    await after(60_000);
    expect(azure.calls.slice(reads).sort()).toEqual([
      "GET nsg",
      "LIST loadBalancers",
      "LIST publicIPAddresses",
    ]);
    expect(reported.length - plans).toBe(1);
  });

  test("lets a burst's addresses gather for one write, but keeps no lone Service waiting", async () => {
    const { azure, put, verdicts } = await start();
    const { write } = azure.arm;
    azure.arm.write = (request) => new Promise((done) => setTimeout(done, 5000)).then(() => write(request));
    azure.react = (_, item) => {
      if (item.id.includes("/publicIPAddresses/")) item.properties.ipAddress = `198.51.100.${azure.versions}`;
    };
    const writes = () => ["PUT k8s", "PUT nsg"].map(azure.count);
    await put(svc("lone"));
    await after(10_000);
    expect(writes()).toEqual([1, 1]);

    for (const name of ["a", "b", "c"]) await put(svc(name));
    await after(10_000);
    expect(writes()).toEqual([2, 2]);
    expect([...verdicts.values()].map(({ state }) => state)).toEqual(["ready", "ready", "ready", "ready"]);
  });

  test("holds the locker only around its writes, and logs what each changed and for whom", async () => {
    const { azure, put, verdicts, holder } = await start();
    await put(svc("web"));
    expect([verdicts.get("web").state, holder()]).toEqual(["ready", "cloud-controller-manager"]);
    await after(2000);
    expect(holder()).toBe("");
    expect(azure.logged.find(({ resource: id }) => id === GROUP_ID)).toMatchObject({
      ...{ message: "Wrote security group nsg", for: "default/web", requestId: "r1", correlationId: "c1" },
      changes: expect.stringMatching(/^\+ rule .*: Allow Tcp 80 from Internet to 198\.51\.100\.1$/),
    });
  });

  test("sends nothing while Azure throttles, and says until when", async () => {
    const { azure, put, verdicts } = await start();
    azure.paused = new Date("2030-01-01T00:00:20Z");
    await put(svc("web"));
    expect(verdicts.get("web")).toMatchObject({
      reason: "Throttled",
      message: expect.stringMatching(/^public IP .* until 2030-01-01T00:00:20Z$/),
    });
    expect(azure.versions).toBe(0);
    azure.paused = undefined;
    await after(2000);
    expect(verdicts.get("web").state).toBe("ready");
  });

  test("tells a flood that it waits for Azure's write budget, and begins its round with one plan", async () => {
    const { azure, put, verdicts, reported } = await start();
    azure.paused = new Date(0);
    for (let at = 0; at < 21; at++) await put(svc(`web-${at}`));
    azure.arm.msUntilRoom = () => 5000;
    azure.paused = undefined;
    await after(2000);
    expect(azure.versions).toBe(0);
    expect(verdicts.get("web-20").message).toMatch(
      /^public IP .*: others are ahead of it in Azure's write budget$/,
    );
    azure.arm.msUntilRoom = () => 0;
    reported.length = 0;
    let earlierVerdicts;
    azure.react = () => void (earlierVerdicts ??= reported.length);
    await after(6000);
    expect(earlierVerdicts).toBe(0);
    expect(verdicts.get("web-20").state).toBe("ready");
  });

  test("backs off from a tag that a policy puts back, and says so", async () => {
    const { azure, put, verdicts } = await start({ tags: "env=prod" });
    azure.react = (_, item) =>
      void (item.tags = { ...item.tags, env: "Production", at: String(azure.versions) });
    await put(svc("web"));
    await after(300_000);
    expect(azure.count("PUT nsg")).toBeLessThan(16);
    expect(verdicts.get("web")).toMatchObject({
      state: "ready",
      notices: expect.arrayContaining([
        expect.objectContaining({ message: expect.stringContaining("the tags of security group nsg") }),
      ]),
    });
  });

  test("puts back what someone else changed, at the next resync", async () => {
    const { azure, put, events } = await start();
    await put(svc("web"));
    azure.items.set(GROUP_ID.toLowerCase(), resource(GROUP_ID, {}, { etag: "theirs" }));
    await after(61_000);
    expect([azure.count("PUT nsg"), ...events]).toEqual([2, "DriftRepaired"]);
  });

  test("traces a Service when it is first served, and at each resync", async () => {
    const { azure, put, verdicts } = await start();
    const pool = {
      name: "k8s",
      properties: { loadBalancerBackendAddresses: [{ name: "vm", properties: { ipAddress: "10.0.0.4" } }] },
    };
    azure.items.set(LB.toLowerCase(), resource(LB, { backendAddressPools: [pool] }));
    await put(svc("web"));
    expect(verdicts.get("web").path).toEqual({});
    const { properties } = azure.items.get(GROUP_ID.toLowerCase());
    const block = securityRule("lockdown", "Internet", "*", "*", { access: "Deny", priority: 200 });
    azure.items.set(
      GROUP_ID.toLowerCase(),
      resource(GROUP_ID, { securityRules: [...properties.securityRules, block] }, { etag: "theirs" }),
    );
    await after(61_000);
    expect(verdicts.get("web")).toMatchObject({
      state: "ready",
      path: {
        broken: expect.stringMatching(
          /^Security rule in nsg: wanted allow Tcp 80 .* shadowed by lockdown \(priority 200.* Narrow it, remove it/,
        ),
      },
    });
  });

  test("gives Azure's IDs for a refused request, and does not change its message with each retry", async () => {
    const { azure, put, verdicts } = await start();
    let requests = 0;
    azure.react = () => {
      throw new ArmError(400, ["PublicIPCountLimitReached"], "No more.", {
        requestId: `r${++requests}`,
        correlationId: "c",
      });
    };
    await put(svc("web"));
    await after(20_000);
    expect(requests).toBeGreaterThan(2);
    expect(verdicts.get("web").message).toMatch(
      /No more\. .*raise the quota.* request ID r1, correlation ID c\.$/,
    );
  });

  test("removes what a write with a lost reply made, even if reads show it only after its Service has gone", async () => {
    const { azure, put, verdicts } = await start();
    azure.stale = new Map(azure.items);
    azure.react = (method) => method === "PUT";
    await put(svc("web"));
    await put(gone("web"));
    expect(verdicts.get("web").state).toBe("waiting");
    await after(25_000);
    expect([verdicts.get("web").state, azure.items.size]).toEqual(["released", 2]);
    azure.stale = undefined;
    await after(30_000);
    expect([...azure.items.keys()]).toEqual([GROUP_ID.toLowerCase()]);
  });
});
