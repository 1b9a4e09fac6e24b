import { expect, test } from "vitest";
import { freePort, sleep } from "../../support/harness/index.ts";
import { useWorlds } from "../../support/outscale/world.ts";
import { probe } from "../runtime/secure-port.ts";

const newWorld = useWorlds();

test("a dry run counts what it would write, and reads again only for a label that a Service selects by", async () => {
  const { cloud, cluster, services, addNode, startController } = await newWorld();
  await addNode("a");
  await addNode("b", { labels: { pool: "edge" } });
  const annotations = { "osc-load-balancer-target-node-labels": "pool=edge" };
  await services.create("web", { annotations });
  const port = await freePort();
  const serving = [
    `--secure-port=${port}`,
    "--bind-address=127.0.0.1",
    "--authorization-always-allow-paths=/*",
  ];
  const controller = startController({ flags: ["--dry-run", "--cloud-resync-period=1h", ...serving] });
  await controller.waitForLog("would create");
  expect((await probe(port, "/metrics")).text).toMatch(/dry_run_pending_writes\{action="create"\} [1-9]/);

  const before = cloud.calls.length;
  for (let at = 0; at < 10; at++) {
    const taints = at % 2 ? [{ key: "node.kubernetes.io/memory-pressure", effect: "NoSchedule" }] : [];
    await cluster.patch("/api/v1/nodes/a", { metadata: { labels: { noise: `${at}` } }, spec: { taints } });
  }
  // Longer than its rest between two rounds.
  await sleep(4000);
  expect(cloud.calls.slice(before).map(({ operation }) => operation)).toEqual([]);

  await cluster.patch("/api/v1/nodes/a", { metadata: { labels: { pool: "edge" } } });
  await controller.waitFor("a new plan", () => cloud.calls.length > before);
  expect(cloud.calls.filter(({ write }) => write)).toEqual([]);
});
