// What an installed release allows, and what an upgrade does, on an API server with no running pods.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { connectApi, startCluster, tempDir, tempFile, until } from "../support/harness/index.ts";
import { registerNode, UNINITIALIZED } from "../support/harness/nodes.ts";
import { CHART } from "./chart.ts";
import { podToken } from "./kubelet.ts";

const NODE = "/api/v1/nodes/own";
const STATUS = `${NODE}/status`;
const WINDOWS = "/apis/apps/v1/namespaces/kube-system/daemonsets/cloud-node-manager-windows";
const DEDICATED = { key: "dedicated", effect: "NoSchedule" };

let cluster, agent;
const upgrade = (chart, ...args) => cluster.helm(["upgrade", "--install", "cloud-provider", chart, ...args]);
const asAgent = (path, body) => agent.request("PATCH", path, body, "application/strategic-merge-patch+json");
const condition = (type, status) => ({ status: { conditions: [{ type, status }] } });

/** A release with the Go chart's DaemonSets, by their names and selectors. */
function goChart() {
  const dir = tempDir("chart");
  mkdirSync(join(dir, "templates"));
  tempFile("Chart.yaml", { apiVersion: "v2", name: "cloud-provider-azure", version: "1.0.0" }, dir);
  for (const name of ["cloud-node-manager", "cloud-node-manager-windows"]) {
    const labels = { "k8s-app": name };
    const template = { metadata: { labels }, spec: { containers: [{ name, image: "go" }] } };
    const daemonSet = {
      apiVersion: "apps/v1",
      kind: "DaemonSet",
      metadata: { name, namespace: "kube-system" },
      spec: { selector: { matchLabels: labels }, template },
    };
    tempFile(`templates/${name}.yaml`, daemonSet, dir);
  }
  return dir;
}

beforeAll(async () => {
  cluster = await startCluster({ workloads: true, version: "1.34" });
  await upgrade(CHART);
  await registerNode(cluster, "own");
  const pod = await until("the agent's pod", async () =>
    (await cluster.list("/api/v1/pods")).find(({ spec }) => spec.nodeName === "own"),
  );
  agent = connectApi(cluster.url, cluster.tls.cert, await podToken(cluster, pod));
  await until("the policy", () =>
    asAgent(`${NODE}?dryRun=All`, { spec: { unschedulable: true } }).then(
      () => false,
      (error) => error.message.includes("ValidatingAdmissionPolicy"),
    ),
  );
});
afterAll(() => cluster?.stop());

beforeEach(() =>
  cluster.patch(NODE, { spec: { taints: [{ key: UNINITIALIZED, effect: "NoSchedule" }, DEDICATED] } }),
);

test.each([
  ["its provider ID", NODE, { spec: { providerID: "azure:///vm" } }],
  ["its taint", NODE, { spec: { taints: [DEDICATED] } }],
  ["its zone", NODE, { metadata: { labels: { "topology.kubernetes.io/zone": "eastus-1" } } }],
  ["its size", NODE, { metadata: { labels: { "node.kubernetes.io/instance-type": "Standard_D2s_v5" } } }],
  [
    "a new size",
    NODE,
    {
      metadata: {
        labels: { "node.kubernetes.io/instance-type": "D4", "beta.kubernetes.io/instance-type": "D4" },
      },
    },
  ],
  [
    "an Azure label",
    NODE,
    { metadata: { labels: { "topology.kubernetes.azure.com/sub-fault-domain": "1" } } },
  ],
  ["its addresses", STATUS, { status: { addresses: [{ type: "InternalIP", address: "10.0.0.4" }] } }],
  ["the wait for routes", STATUS, condition("NetworkUnavailable", "True")],
  ["a scheduled event", STATUS, condition("VMScheduledEvent", "True")],
  ["its end", STATUS, { status: { conditions: [{ type: "VMScheduledEvent", $patch: "delete" }] } }],
])("an agent may write %s", async (_, path, body) => {
  const before = await cluster.get(NODE);
  const after = await asAgent(path, body);
  expect(after.metadata.resourceVersion).not.toBe(before.metadata.resourceVersion);
});

test.each([
  ["another taint's removal", NODE, { spec: { taints: null } }],
  ["a new taint", NODE, { spec: { taints: [DEDICATED, { key: "new", effect: "NoExecute" }] } }],
  ["a cordon", NODE, { spec: { unschedulable: true } }],
  ["a pod range", NODE, { spec: { podCIDR: "10.0.0.0/24" } }],
  ["a role", NODE, { metadata: { labels: { "node-role.kubernetes.io/control-plane": "" } } }],
  ["a role, through the status", STATUS, { metadata: { labels: { "node-role.kubernetes.io/worker": "" } } }],
  ["a label's removal", NODE, { metadata: { labels: { "kubernetes.io/hostname": null } } }],
  ["an annotation", NODE, { metadata: { annotations: { a: "b" } } }],
  ["a finalizer", NODE, { metadata: { finalizers: ["example.com/hold"] } }],
  ["capacity", STATUS, { status: { capacity: { cpu: "64" } } }],
  ["readiness", STATUS, condition("Ready", "False")],
  ["the removal of readiness", STATUS, { status: { conditions: [{ type: "Ready", $patch: "delete" }] } }],
  ["that its route exists", STATUS, condition("NetworkUnavailable", "False")],
])("an agent may not write %s", async (_, path, body) => {
  await expect(asAgent(path, body)).rejects.toThrow(/403.*An agent may/);
});

test("a token that names no Node changes none", async () => {
  const unbound = connectApi(cluster.url, cluster.tls.cert, await cluster.token("cloud-node-manager"));
  const patch = unbound.patch(NODE, { spec: { taints: [DEDICATED] } });
  await expect(patch).rejects.toThrow(/only the Node that its pod runs on/);
});

test("an upgrade from the Go chart replaces the agent of Windows nodes, and never silently drops it", async () => {
  await cluster.helm(["uninstall", "cloud-provider"]);
  await cluster.patch(NODE, { spec: { taints: null } });
  await upgrade(goChart());
  const imageOf = async () =>
    (await cluster.get(WINDOWS)).spec.template.spec.containers.map(({ image }) => image);
  const before = await until("a Windows pod", () =>
    cluster.get(WINDOWS).then((found) => found.status.desiredNumberScheduled && found),
  );
  const off = "--set=cloudNodeManager.windows.enabled=false";
  await expect(upgrade(CHART, off)).rejects.toThrow(/would delete the agent.*resource-policy=keep/);

  const annotate = (policy) =>
    cluster.patch(WINDOWS, { metadata: { annotations: { "helm.sh/resource-policy": policy } } });
  await annotate("keep");
  expect(await upgrade(CHART)).toContain("keeps running on the Windows nodes");
  expect(await imageOf()).toEqual(["go"]);

  await annotate(null);
  await upgrade(CHART);
  expect(await imageOf()).toEqual([expect.stringContaining("azure-cloud-node-manager")]);
  expect((await cluster.get(WINDOWS)).metadata.uid).toBe(before.metadata.uid);
});
