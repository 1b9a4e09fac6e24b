import { writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { useWorlds } from "../e2e/azure/worlds.ts";
import { connectApi, startProxy, tempFile } from "../support/harness/index.ts";
import { azureSubject } from "./azure-subject.ts";
import { OUTAGES, surviveOutage } from "./drivers/api-server.ts";
import { killAtEveryWrite } from "./drivers/kills.ts";
import { pauseLeader } from "./drivers/replicas.ts";

const { newWorld } = useWorlds();

test(
  "a controller that is killed before and after every write of a Service's life leaks nothing",
  { timeout: 900_000 },
  async () => {
    await killAtEveryWrite(await azureSubject(newWorld));
  },
);

test.each(Object.keys(OUTAGES))(
  "no change to a Service is missed in %s",
  { timeout: 400_000 },
  async (outage) => {
    await surviveOutage(await azureSubject(newWorld), outage);
  },
);

test("after a token rotation, watches, status writes and the Lease go on with no restart", async () => {
  const world = await newWorld();
  const { cluster, services } = world;
  const secrets = "/api/v1/namespaces/kube-system/secrets";
  const lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";
  async function tokenBoundTo(name: string) {
    await cluster.post(secrets, { metadata: { name } });
    return cluster.token("cloud-controller-manager", { apiVersion: "v1", kind: "Secret", name });
  }
  const old = await tokenBoundTo("old");
  const tokenFile = tempFile("token", old);
  const proxy = await startProxy(cluster.url);
  onTestFinished(proxy.stop);
  await world.addScaleSet();
  const controller = world.startController({
    kubeconfig: cluster.writeKubeconfig({ tokenFile }, proxy.url),
    flags: ["--leader-elect=true"],
  });
  await services.serve("before");

  writeFileSync(tokenFile, await tokenBoundTo("new"));
  await cluster.delete(`${secrets}/old`);
  const withOldToken = connectApi(cluster.url, cluster.tls.cert, old);
  await expect.poll(() => withOldToken.get(lease).catch(({ status }) => status)).toBe(401);
  // A watch is authenticated only when it opens.
  proxy.cut();
  const { spec } = await cluster.get(lease);
  await services.serve("after");
  await expect.poll(async () => (await cluster.get(lease)).spec.renewTime).not.toBe(spec.renewTime);
  expect([(await cluster.get(lease)).spec.holderIdentity, controller.running()]).toEqual([
    spec.holderIdentity,
    true,
  ]);
  await world.converged();
});

test("a standby finishes the work of a leader that is paused past its Lease", async () => {
  await pauseLeader(await azureSubject(newWorld));
});
