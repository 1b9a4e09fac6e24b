// From "helm install" to a Service with an address, on real control planes.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { describe, expect, onTestFinished, test } from "vitest";
import { CLOUDS } from "../demo/clouds.ts";
import { connectApi, ROOT, startCluster, tempFile, until } from "../support/harness/index.ts";
import { isInitialised, registerNode } from "../support/harness/nodes.ts";
import { addressesOf, watchServices } from "../support/harness/services.ts";
import { CHART } from "./chart.ts";
import { canRunPods, podToken, runPod } from "./kubelet.ts";

const controlPlane = (value, ...taints) => ({
  labels: { "node-role.kubernetes.io/control-plane": value },
  taints: [{ key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" }, ...taints],
});

/** The values that the page gives under a heading. */
function documentedValues(distribution: string) {
  const page = readFileSync(join(ROOT, "docs/distributions.md"), "utf8");
  return parse(/```yaml\n([^`]*)/.exec(page.split(`## ${distribution}\n`)[1])[1]);
}

async function createSecret(cluster, name, stringData) {
  await cluster.post("/api/v1/namespaces/kube-system/secrets", { metadata: { name }, stringData });
}

/** A cluster of tainted Nodes that are not Ready, the chart installed on it, and its pods running. */
async function rollOut({ version, cloudProvider = "azure", nodes, first = controlPlane(""), values }) {
  const cluster = await startCluster({ version, workloads: true, audit: true });
  const cloud = await CLOUDS[cloudProvider]();
  const running = [];
  onTestFinished(async () => {
    await Promise.all(running.map((child) => child.stop()));
    await Promise.all([cluster.stop(), cloud.stop()]);
  });
  expect((await cluster.get("/version")).gitVersion).toContain(`v${version}.`);

  const machines = await cloud.addMachines(nodes);
  for (const [index, { name }] of machines.entries()) {
    await registerNode(cluster, name, { ready: false, ...(index === 0 && first) });
  }
  const file = tempFile("values.json", { cloudProvider, ...(await values(cluster, cloud)) });
  const notes = await cluster.helm(["install", "cloud-provider", CHART, "--values", file]);

  const pods = await until("every pod to be scheduled", async () => {
    const scheduled = await cluster.list("/api/v1/pods?fieldSelector=spec.nodeName!=");
    return scheduled.length === nodes + 1 && scheduled;
  });
  const isAgent = (pod) => pod.spec.serviceAccountName === "cloud-node-manager";
  expect(pods.find((pod) => !isAgent(pod)).spec.nodeName).toBe(machines[0].name);
  await Promise.all(
    pods.map(async (pod) => {
      running.push(await runPod(cluster, pod, machines.find(({ name }) => name === pod.spec.nodeName).env));
    }),
  );
  for (const workload of ["daemonset/cloud-node-manager", "deployment/cloud-controller-manager"]) {
    await cluster.kubectl(["-n", "kube-system", "rollout", "status", workload, "--timeout=90s"]);
  }
  await until("initialised Nodes", async () => (await cluster.list("/api/v1/nodes")).every(isInitialised));

  const services = await watchServices(cluster, () => running.map((child) => child.log()).join("\n"));
  const refusals = () => cluster.audit().filter(({ status }) => status === 403);
  return { cluster, cloud, machines, notes, services, refusals, agents: pods.filter(isAgent) };
}

const envList = (env) => Object.entries(env).map(([name, value]) => ({ name, value }));

describe.skipIf(!canRunPods)("helm install", { timeout: 300_000 }, () => {
  test.each([
    { distribution: "kubeadm", version: "1.33", routes: 3 },
    { distribution: "Cluster API", version: "1.34", routes: 3, more: { useServiceAccountCredentials: true } },
    {
      distribution: "RKE2",
      version: "1.34",
      routes: 0,
      first: controlPlane("true", { key: "node-role.kubernetes.io/etcd", effect: "NoExecute" }),
    },
  ])("on Azure and Kubernetes $version, as documented for $distribution", async (setUp) => {
    const { infra, cloudControllerManager: documented } = documentedValues(setUp.distribution);
    const { cluster, cloud, machines, services, refusals, agents } = await rollOut({
      ...setUp,
      nodes: 3,
      async values(cluster, { config, env }) {
        const secret = documented.cloudConfigSecretName;
        if (secret) await createSecret(cluster, secret, { "cloud-config": JSON.stringify(config) });
        const file = !secret && { cloudConfig: tempFile("azure.json", config) };
        return {
          infra,
          cloudControllerManager: { ...documented, ...file, ...setUp.more, extraEnv: envList(env) },
        };
      },
    });
    if (documented.allocateNodeCidrs === false) {
      for (const [index, { name }] of machines.entries()) {
        await cluster.patch(`/api/v1/nodes/${name}`, { spec: { podCIDR: `10.244.${index}.0/24` } });
      }
    }
    await expect.poll(cloud.routes).toHaveLength(setUp.routes);
    expect(addressesOf(await services.serve("web"))).toHaveLength(1);
    await services.remove("web");
    expect(refusals()).toEqual([]);

    const policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    await expect.poll(async () => (await cluster.list(policies))[0].status.typeChecking).toEqual({});
    const [own, other] = agents;
    const agent = connectApi(cluster.url, cluster.tls.cert, await podToken(cluster, own));
    const relabel = (pod) =>
      agent.patch(`/api/v1/nodes/${pod.spec.nodeName}`, {
        metadata: { labels: { "topology.kubernetes.io/zone": "elsewhere" } },
      });
    await relabel(own);
    await expect(relabel(other)).rejects.toThrow(/403.*only the Node that its pod runs on/);
  });

  test("a shadow beside a working controller reports on a Service with its own rights", async () => {
    const valuesFor = ({ config, env }) => ({
      cloudControllerManager: { cloudConfig: tempFile("azure.json", config), extraEnv: envList(env) },
    });
    const { cluster, cloud, machines, services, refusals } = await rollOut({
      version: "1.34",
      nodes: 2,
      values: (_, cloud) => valuesFor(cloud),
    });
    const shadow = [CHART, "--values", tempFile("values.json", { ...valuesFor(cloud), shadow: true })];
    await expect(cluster.helm(["upgrade", "cloud-provider", ...shadow])).rejects.toThrow(
      /another release name/,
    );
    await cluster.helm(["install", "shadow", ...shadow]);
    await services.serve("web");
    const pod = await until("the shadow's pod", async () =>
      (await cluster.list("/api/v1/pods")).find(
        ({ metadata, spec }) => spec.nodeName && /shadow/.test(metadata.name),
      ),
    );
    const child = await runPod(cluster, pod, machines[0].env);
    onTestFinished(() => child.stop());
    await child.waitForLog("Dry run: no changes");
    expect(refusals()).toEqual([]);
  });

  test("on a single node and OUTSCALE, with its Go chart's values", async () => {
    const { cluster, machines, services, refusals } = await rollOut({
      version: "1.34",
      cloudProvider: "osc",
      nodes: 1,
      async values(cluster, { env }) {
        await createSecret(cluster, "keys", { key_id: env.OSC_ACCESS_KEY, access_key: env.OSC_SECRET_KEY });
        return {
          oscSecretName: "keys",
          oscSecretFormat: "v0",
          customEndpoint: env.OSC_ENDPOINT_API,
          customEndpointLbu: env.OSC_ENDPOINT_LBU,
          extraNodeLabels: { "example.com/zone": "{{ .SubRegion }}" },
        };
      },
    });
    const { labels } = (await cluster.get(`/api/v1/nodes/${machines[0].name}`)).metadata;
    expect(labels["example.com/zone"]).toBe("eu-west-2a");
    expect(addressesOf(await services.serve("web"))).toHaveLength(1);
    expect(refusals()).toEqual([]);
  });
});
