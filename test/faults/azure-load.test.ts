// Many Services at once, with Azure's documented rate limits in force.
import { expect, test } from "vitest";
import { baseOf } from "../e2e/azure/wanted.ts";
import { useWorlds } from "../e2e/azure/worlds.ts";

const { newWorld } = useWorlds();
const LONG = { timeout: 900_000 };

/** The controller is running, and has looked at Azure. */
async function limitedWorld(settings = {}) {
  const flags = ["--cloud-resync-period=700ms", "--kube-api-qps=200", "--kube-api-burst=400"];
  const world = await newWorld({ exposure: false, flags, settings: { refillSpeed: 1, ...settings } });
  await world.addScaleSet();
  world.startController();
  await world.waitFor("a first look", () => world.azure.reads({ type: "loadBalancers" }).length > 0);
  return world;
}

const numbered = (count: number) => Array.from({ length: count }, (_, at) => `web-${at}`);

async function serveAll({ services }, names: string[]) {
  await Promise.all(names.map((name) => services.create(name)));
  for (const name of names) await services.ready(name, { timeoutMs: 240_000 });
}

test("thirty Services share at most four load balancer writes", LONG, async () => {
  const world = await limitedWorld({
    latencyMs: ({ type }) => (type === "loadBalancers" ? 2500 : 250),
  });
  await serveAll(world, numbered(30));
  expect(world.azure.writes({ type: "loadBalancers" }).length).toBeLessThanOrEqual(4);
  await world.converged();
});

test("250 Services come up through the buckets, and then cost a restart nothing", LONG, async () => {
  const world = await limitedWorld({ pageSize: 1000 });
  const { azure, services } = world;
  await serveAll(world, numbered(250));
  expect(azure.writes({ method: "DELETE" })).toEqual([]);
  await world.converged();

  await world.stopControllers();
  azure.clearCalls();
  const fresh = await services.create("fresh");
  world.startController({ flags: ["--cloud-resync-period=1m"] });
  await services.ready("fresh");
  const written = azure.writes({ outcome: "Succeeded" }).map(({ name }) => name);
  expect(written.sort()).toEqual(["kubernetes", `kubernetes-${baseOf(fresh)}`, "nsg"]);
  expect(azure.reads().length).toBeLessThanOrEqual(40);
});
