// Addresses that survive mistakes, and a cleanup beside a controller, with the built commands.
import { expect, test } from "vitest";
import { addressesOf } from "../../support/harness/services.ts";
import { addGoBalancer, annotationsOf } from "../../support/outscale/objects.ts";
import { useWorlds } from "../../support/outscale/world.ts";

const newWorld = useWorlds();

test("an address is kept through a deletion and a restart, and a wrong ID changes nothing", async () => {
  const world = await newWorld();
  const { cloud, services, run } = world;
  const flags = ["--retain-addresses=1h"];
  await world.addNode("worker");
  world.startController({ flags });
  const address = addressesOf(
    await services.serve("shop", { annotations: annotationsOf({ name: "Shop-Web" }) }),
  );
  await services.remove("shop");
  await world.stopAll();
  const { findings } = JSON.parse((await run(["doctor", "--output=json"])).stdout);
  expect(findings).toContainEqual(
    expect.objectContaining({ check: "retained", message: expect.stringContaining(address[0]) }),
  );

  world.startController({ flags });
  expect(addressesOf(await services.serve("shop"))).toEqual(address);
  await world.stopAll();

  const writes = cloud.writes().length;
  world.startController({ env: { OSC_CLUSTER_ID: "typo" } });
  await services.warning("shop", /Set OSC_CLUSTER_ID=foo/);
  expect([cloud.writes().length, addressesOf(await services.reaches("shop", "Held"))]).toEqual([
    writes,
    address,
  ]);
});

test("cleanup --orphans spares an orphan that a Service comes for after the listing", async () => {
  const world = await newWorld();
  const { cloud, account, services, run } = world;
  const { VmId } = await world.addNode("worker");
  for (const name of ["first", "second"])
    addGoBalancer(cloud, {
      name,
      group: `sg-${name}`,
      vmIds: [VmId],
      tags: { ...account.clusterTag, OscK8sService: name },
    });
  cloud.afterWrite = async () => {
    cloud.afterWrite = undefined;
    await services.create("second", { annotations: annotationsOf({ name: "second" }) });
  };
  expect((await run(["cleanup", "--orphans", "--yes", "--cluster-name=foo"])).code).toBe(0);
  expect(account.balancers.map(({ LoadBalancerName }) => LoadBalancerName)).toEqual(["second"]);
  expect(account.rules("sg-worker")).toEqual(["tcp 8080 sg-second"]);
});
