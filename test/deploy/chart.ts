import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { outputOf, ROOT, tempFile, toolPath } from "../support/harness/index.ts";

export const CHART = join(ROOT, "deploy/chart");

export function parseManifests(text: string) {
  return parseAllDocuments(text)
    .map((document) => document.toJS())
    .filter(Boolean);
}

export async function render(values = {}, args: string[] = []) {
  const file = tempFile("values.yaml", values);
  const objects = parseManifests(
    await outputOf(toolPath("helm"), ["template", "cloud-provider", CHART, "--values", file, ...args]),
  );
  const ofKind = (kind) => objects.filter((object) => object.kind === kind);
  const podOf = (name) =>
    ofKind("DaemonSet").find(({ metadata }) => metadata.name === name)?.spec.template.spec;
  return {
    objects,
    ofKind,
    controller: ofKind("Deployment")[0]?.spec.template.spec,
    agent: podOf("cloud-node-manager"),
    windows: podOf("cloud-node-manager-windows"),
  };
}

/** Every value that cloud-provider-azure's chart knows, spelt as its values file spells them. */
export const GO_AZURE_VALUES = (() => {
  const common = {
    enabled: true,
    imageRepository: "registry.example/kubernetes",
    imageTag: "v1.2.3",
    imagePullPolicy: "Always",
    cloudConfig: "/etc/kubernetes/cloud/azure.json",
    kubeconfig: "/kubeconfig",
    master: "127.0.0.1:9",
    kubeAPIBurst: "100",
    kubeAPIContentType: "application/vnd.kubernetes.protobuf",
    kubeAPIQPS: "50.0",
    minResyncPeriod: "100m",
    nodeStatusUpdateFrequency: "10m",
    logVerbosity: "4",
  };
  const sizes = { requestsCPU: "100m", requestsMem: "200Mi", limitsCPU: 4, limitsMem: "2Gi" };
  const windowsSizes = Object.fromEntries(Object.entries(sizes).map(([key, size]) => [`${key}Win`, size]));
  return {
    infra: { clusterName: "prod" },
    cloudControllerManager: {
      ...common,
      imageName: "controller",
      allocateNodeCidrs: "false",
      bindAddress: "127.0.0.2",
      caCertDir: "/etc/pki",
      certDir: "/etc/kubernetes/serving",
      clusterCIDR: "10.1.0.0/16,fd00:1::/48",
      configureCloudRoutes: "true",
      contentionProfiling: "true",
      controllerStartInterval: "2m",
      enableDynamicReloading: "true",
      federatedTokenPath: "/var/run/tokens",
      hostNetworking: true,
      port: 10267,
      http2MaxStreamsPerConnection: "47",
      leaderElect: "true",
      leaderElectLeaseDuration: "30s",
      leaderElectRenewDeadline: "15s",
      leaderElectResourceLock: "leases",
      leaderElectRetryPeriod: "5s",
      profiling: "false",
      replicas: 2,
      routeReconciliationPeriod: "20s",
      securePort: 10267,
      useServiceAccountCredentials: "false",
      containerResourceManagement: sizes,
      nodeSelector: { "node-role.kubernetes.io/control-plane": "true" },
      tolerations: [{ key: "dedicated", effect: "NoSchedule" }],
      updateStrategy: { type: "Recreate" },
    },
    cloudNodeManager: {
      ...common,
      imageName: "agent",
      useInstanceMetadata: "true",
      waitRoutes: "false",
      containerResourceManagement: { ...sizes, ...windowsSizes },
      enableHealthProbeProxy: true,
      healthCheckPort: 10400,
      targetPort: 10300,
      healthProbeProxyImage: "registry.example/proxy:v1",
      healthProbeProxyImageWindows: "registry.example/proxy-windows:v1",
    },
  };
})();

/** Every value that cloud-provider-osc's chart knows. */
export const GO_OSC_VALUES = {
  oscSecretName: "keys",
  oscSecretFormat: "v0",
  oscCredentialsFromFile: false,
  customEndpoint: "http://127.0.0.1:9/api/v1",
  customEndpointLbu: "http://127.0.0.1:9/lbu",
  customEndpointFcu: "",
  customEndpointEim: "",
  customClusterID: "prod",
  httpsProxy: "http://127.0.0.1:9",
  noProxy: "localhost",
  extraLoadBalancerTags: { team: "a,b", year: 20260101 },
  extraNodeLabels: { "example.com/size": '{{ index .Tags "size" }}', "example.com/zone": "{{ .SubRegion }}" },
  verbose: 5,
  caBundle: { name: "ca", key: "roots.pem" },
  image: { repository: "registry.example:5000/cloud/ccm", tag: "v1.2.3", pullPolicy: "Always" },
  imagePullSecrets: [{ name: "pull" }],
  podLabels: { team: "network" },
  nodeSelector: { pool: "system" },
  affinity: {},
  tolerations: [{ key: "dedicated", effect: "NoSchedule" }],
  resources: { requests: { memory: "200Mi" } },
  replicaCount: 2,
};
