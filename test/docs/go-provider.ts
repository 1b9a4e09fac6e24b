// What a cluster has of a Go provider: its workloads and its Helm release. No Go program runs.
const KUBE_SYSTEM = "/apis/apps/v1/namespaces/kube-system";

export const WORKLOADS = {
  agent: `${KUBE_SYSTEM}/daemonsets/cloud-node-manager`,
  controller: `${KUBE_SYSTEM}/deployments/cloud-controller-manager`,
};

function workload(kind: string, name: string, labels: object, args: string[]) {
  const containers = [{ name, image: `registry.example/go/${name}:v1.34.0`, command: [name], args }];
  return {
    apiVersion: "apps/v1",
    kind,
    metadata: { name, namespace: "kube-system" },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: { containers } } },
  };
}

/** Writes the chart into the terminal's folder "go". */
export function writeGoChart(terminal, { controllerArgs, withAgent }) {
  const labels = { component: "cloud-controller-manager", tier: "control-plane" };
  terminal.write("go/Chart.yaml", { apiVersion: "v2", name: "go", version: "1.0.0" });
  terminal.write(
    "go/templates/controller.yaml",
    workload("Deployment", labels.component, labels, controllerArgs),
  );
  if (!withAgent) return;
  const agent = workload("DaemonSet", "cloud-node-manager", { "k8s-app": "cloud-node-manager" }, []);
  terminal.write("go/templates/agent.yaml", agent);
}

export const containerOf = async (cluster, path: string) =>
  (await cluster.find(path))?.spec.template.spec.containers[0];

/** No kubelet runs, so the test says when a rollout is complete. */
export async function completeRollout(cluster, path: string) {
  const { kind, metadata } = await cluster.get(path);
  const counts = kind === "Deployment" && {
    replicas: 1,
    updatedReplicas: 1,
    readyReplicas: 1,
    availableReplicas: 1,
  };
  await cluster.patch(`${path}/status`, { status: { observedGeneration: metadata.generation, ...counts } });
}
