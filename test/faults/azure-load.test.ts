// Many Services at once, with Azure's documented rate limits in force.
import { expect, test } from "vitest";
import { ipsOf, madeIn, reached } from "../e2e/azure/lookups.ts";
import { baseOf } from "../e2e/azure/wanted.ts";
import { useWorlds } from "../e2e/azure/worlds.ts";
import { faults } from "../support/azure/simulator/index.ts";
import { sleep } from "../support/harness/index.ts";
import { seededRandom, seeds, SOAK } from "./drivers/seeds.ts";

const { newWorld } = useWorlds();
const LONG = { timeout: 900_000 };

/** The controller is running, and has looked at Azure. */
async function limitedWorld(settings = {}) {
  const flags = ["--cloud-resync-period=700ms", "--kube-api-qps=200", "--kube-api-burst=400"];
  const world = await newWorld({ exposure: false, flags, settings: { rateLimits: true, ...settings } });
  const machines = await world.addScaleSet();
  world.startController();
  await world.waitFor("a first look", () => world.azure.reads({ type: "loadBalancers" }).length > 0);
  return { ...world, machines };
}

const numbered = (count: number) => Array.from({ length: count }, (_, at) => `web-${at}`);

async function serveAll({ services }, names: string[]) {
  await Promise.all(names.map((name) => services.create(name)));
  for (const name of names) await services.ready(name, { timeoutMs: 240_000 });
}

/** Calls that came during a wait that Azure had asked for. Those already on their way are excused. */
function impatient(azure) {
  const kindOf = ({ method, type }) => `${method} ${type}`;
  const waits = azure.calls.filter(({ code }) => code === "TooManyRequests");
  return azure.calls.filter((call) =>
    waits.some(
      (wait) =>
        kindOf(wait) === kindOf(call) &&
        call.at > wait.answeredAt + 2000 &&
        call.at < wait.at + wait.retryAfter * 1000 - 20,
    ),
  );
}

test("F11: thirty Services share at most four load balancer writes", LONG, async () => {
  const slow = SOAK ? 20_000 : 2500;
  const world = await limitedWorld({
    latencyMs: ({ type }) => (type === "loadBalancers" ? slow : slow / 10),
  });
  await serveAll(world, numbered(30));
  expect(world.azure.writes({ type: "loadBalancers" }).length).toBeLessThanOrEqual(4);
  await world.converged();
});

test(
  "F13, F12: 250 Services come up through the buckets, and then cost a restart nothing",
  LONG,
  async () => {
    const world = await limitedWorld({ pageSize: 1000 });
    const { azure, services } = world;
    await serveAll(world, numbered(250));
    expect([impatient(azure), azure.writes({ method: "DELETE" })]).toEqual([[], []]);
    await world.converged();

    await world.stopControllers();
    azure.clearCalls();
    const fresh = await services.create("fresh");
    world.startController({ flags: ["--cloud-resync-period=1m"] });
    await services.ready("fresh");
    const written = azure.writes({ outcome: "Succeeded" }).map(({ name }) => name);
    expect(written.sort()).toEqual(["kubernetes", `kubernetes-${baseOf(fresh)}`, "nsg"]);
    expect(azure.reads().length).toBeLessThanOrEqual(40);
  },
);

test("F13: nothing is sent during a Retry-After, and throttled reads make nothing absent", LONG, async () => {
  const [wait, lasting] = SOAK ? [30, 120_000] : [4, 3000];
  const world = await limitedWorld();
  const { azure, services, machines } = world;
  const resident = await services.serve("resident");
  await world.settle();

  const writes = azure.inject({ kind: "write" }, faults.throttled(wait));
  const coming = serveAll(world, numbered(SOAK ? 200 : 10));
  await expect.poll(() => writes.hits).toBeGreaterThan(0);
  const reads = azure.inject({ kind: "read" }, faults.throttled(wait));
  await sleep(lasting);
  await services.create("late");
  azure.clearFaults();
  await coming;
  await services.ready("late");
  await world.converged();
  expect(reads.hits).toBeGreaterThan(0);
  expect([impatient(azure), azure.writes({ method: "DELETE" })]).toEqual([[], []]);
  expect(reached(azure, resident)).toEqual(ipsOf(machines));
});

// Azure's refusal names no culprit here, so the controller has to find it.
const REJECTIONS = {
  loadBalancers: faults.refused(400, "RequestDisallowedByPolicy"),
  networkSecurityGroups: faults.refused(400, "SecurityRuleInvalidAddressPrefix"),
  "loadBalancers, by a failed operation": faults.failedOperation({ code: "InvalidRequestFormat" }),
};

test.each(seeds(2, 9))(
  "one Service that Azure rejects among 50 stops no other: FAULT_SEED=%i",
  LONG,
  async (seed) => {
    const [where, fault] = Object.entries(REJECTIONS)[(seed + 2) % 3];
    const world = await limitedWorld();
    const { azure, services, machines } = world;
    const names = numbered(50);
    const culprit = seededRandom(seed).pick(names);
    const rejects = ({ type, body }) =>
      where.startsWith(type) && /["\s:]6666\b/.test(JSON.stringify(body ?? ""));
    const rejection = azure.inject(rejects, fault);
    await Promise.all(names.map((name) => services.create(name, { ports: [name === culprit ? 6666 : 80] })));

    const others = names.filter((name) => name !== culprit);
    for (const name of others) await services.ready(name);
    await services.warning(culprit, new RegExp((fault.refusal ?? fault.error).code));
    expect(services.addresses(culprit)).toEqual([]);
    await expect.poll(() => reached(azure, services.get(others[0]))).toEqual(ipsOf(machines));
    expect(rejection.hits).toBeLessThan(25);

    await Promise.all(names.map(services.remove));
    await expect.poll(() => madeIn(azure)).toEqual([]);
  },
);
