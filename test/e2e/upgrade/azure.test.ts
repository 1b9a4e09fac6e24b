// Today's build, started on what a release left behind. record-azure.ts made the files with that release's build.
import { readdirSync } from "node:fs";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startWorld } from "../../support/azure/world.ts";
import { startCluster } from "../../support/harness/index.ts";
import { madeIn } from "../azure/lookups.ts";
import { LEASES, objectsIn, restore, startAgents } from "./azure-release.ts";

const LEADER = "cloud-controller-manager";
/** The release had no such Lease, so a later build makes it. */
const NODE_LIST = "cloud-controller-manager-nodes";
const FILES = readdirSync(import.meta.dirname).flatMap((name) => /^(azure-.*)\.jsonl$/.exec(name)?.[1] ?? []);

let cluster;
beforeAll(async () => void (cluster = await startCluster()));
afterAll(() => cluster?.stop());

/** The first resync gives each Service the condition LoadBalancerPath, which the release did not have. */
function withoutPath({ object }) {
  if (!object.status?.loadBalancer) return object;
  const conditions = object.status.conditions?.filter(({ reason }) => reason !== "Traced");
  const metadata = { ...object.metadata, resourceVersion: undefined, managedFields: undefined };
  return { ...object, metadata, status: { ...object.status, conditions } };
}

test.each(FILES)("takes over %s with no write, and knows all of it for its own", async (file) => {
  const world = await startWorld({ cluster });
  onTestFinished(world.stop);
  const { azure, services } = world;
  const { config, flags, machines } = await restore(file, world);
  const stored = async () =>
    (await objectsIn(world)).filter(({ object }) => ![LEADER, NODE_LIST].includes(object.metadata.name));
  const [before, oldLease] = [await stored(), await cluster.get(`${LEASES}/${LEADER}`)];

  const { agents, stop } = await startAgents(world, machines);
  onTestFinished(stop);
  await world.startController({ config, flags }).waitForLog("Became the leader");
  const { spec } = await cluster.get(`${LEASES}/${LEADER}`);
  expect(spec.leaseTransitions).toBe(oldLease.spec.leaseTransitions + 1);
  await world.waitFor("the routes to be read", () => azure.reads({ type: "routeTables" }).length > 2);
  await world.converged();

  expect(agents.map(({ agent, imds }) => [agent.running(), imds.requests.length > 0])).toEqual(
    machines.map(() => [true, true]),
  );
  expect(azure.writes()).toEqual([]);
  expect((await stored()).map(withoutPath)).toEqual(before.map(withoutPath));

  await Promise.all(services.all().map(({ metadata }) => services.remove(metadata.name)));
  await cluster.delete(`/api/v1/nodes/${machines[0].name}`);
  const routes = () => azure.get("routeTables/routes").properties.routes.length;
  await expect.poll(() => [madeIn(azure), routes()]).toEqual([["users"], 2 * (machines.length - 1)]);
});
