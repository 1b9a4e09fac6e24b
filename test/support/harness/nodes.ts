// Nodes as a kubelet registers them.
import type { Cluster } from "./cluster.ts";

export const UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized";

/** The Node of a kubelet that runs with --cloud-provider=external. */
export function registerNode(
  cluster: Cluster,
  name: string,
  { labels = {}, taints = [], ready = true } = {},
) {
  const room = { cpu: "2", memory: "8Gi", pods: "110" };
  return cluster.post("/api/v1/nodes", {
    metadata: { name, labels: { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", ...labels } },
    spec: { taints: [{ key: UNINITIALIZED, value: "true", effect: "NoSchedule" }, ...taints] },
    status: {
      capacity: room,
      allocatable: room,
      conditions: [{ type: "Ready", status: ready ? "True" : "False" }],
    },
  });
}

export const internalIpOf = (node) =>
  node.status.addresses?.find(({ type }) => type === "InternalIP")?.address;

export const isInitialised = (node) =>
  Boolean(internalIpOf(node)) && !node.spec.taints?.some(({ key }) => key === UNINITIALIZED);
