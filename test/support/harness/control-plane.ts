// The Kubernetes programs and their flags.
import { generateKeyPairSync } from "node:crypto";
import { join } from "node:path";
import { freePort } from "./ports.ts";
import { startProcess } from "./process.ts";
import { tempFile } from "./reaper.ts";
import { toolPath } from "./tools.ts";

// Start-up is mostly allocation, so collecting less often saves much of its CPU time.
const env = { GOGC: "400" };

const UNUSED_APIS = ["autoscaling/v1", "autoscaling/v2", "batch/v1", "certificates.k8s.io/v1"];
const WORKLOAD_APIS = ["apps/v1", "policy/v1", "storage.k8s.io/v1", "resource.k8s.io/v1"];
// These need the storage API, or a controller manager to make accounts and lift taints.
const WORKLOAD_ADMISSION = [
  "DefaultStorageClass",
  "PersistentVolumeClaimResize",
  "ServiceAccount",
  "TaintNodesByCondition",
];

const CONTROLLERS = [
  "daemonset",
  "deployment",
  "replicaset",
  "serviceaccount",
  "garbagecollector",
  "validatingadmissionpolicy-status-controller",
];

const AUDIT_POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["RequestReceived"],
  rules: [{ level: "Metadata", userGroups: ["system:serviceaccounts"] }, { level: "None" }],
};

export async function startEtcd(dir: string) {
  const url = `http://127.0.0.1:${await freePort()}`;
  const peerUrl = `http://127.0.0.1:${await freePort()}`;
  const args = [
    `--data-dir=${join(dir, "etcd")}`,
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=default=${peerUrl}`,
    "--unsafe-no-fsync",
  ];
  return { url, process: startProcess(toolPath("etcd"), args, { env }) };
}

/** Returns a function that starts the same API server each time that it is called. */
export function apiserverStarter({
  dir,
  port,
  etcdUrl,
  tls,
  adminToken,
  auditFile,
  workloads,
  version,
  flags,
}) {
  const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const signingKey = tempFile("signing.key", privateKey.export({ type: "sec1", format: "pem" }), dir);
  const disabledApis = workloads ? UNUSED_APIS : [...UNUSED_APIS, ...WORKLOAD_APIS];
  const args = [
    `--etcd-servers=${etcdUrl}`,
    `--secure-port=${port}`,
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    `--tls-cert-file=${tls.certFile}`,
    `--tls-private-key-file=${tls.keyFile}`,
    `--client-ca-file=${tls.certFile}`,
    `--token-auth-file=${tempFile("tokens.csv", `${adminToken},admin,admin,system:masters\n`, dir)}`,
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    `--service-account-key-file=${signingKey}`,
    `--service-account-signing-key-file=${signingKey}`,
    "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/108",
    "--enable-priority-and-fairness=false",
    "--profiling=false",
    "--allow-privileged=true",
    "--feature-gates=APIServerIdentity=false",
    `--runtime-config=${disabledApis.map((api) => `${api}=false`)}`,
    workloads ? [] : `--disable-admission-plugins=${WORKLOAD_ADMISSION}`,
    auditFile
      ? [`--audit-log-path=${auditFile}`, `--audit-policy-file=${tempFile("audit.json", AUDIT_POLICY, dir)}`]
      : [],
    flags,
  ].flat();
  const path = toolPath("kube-apiserver", version);
  return () => startProcess(path, args, { env });
}

/** kube-controller-manager and kube-scheduler: enough to turn DaemonSets and Deployments into bound Pods. */
export function startWorkloadControllers(kubeconfig: string, version?: string) {
  const common = [`--kubeconfig=${kubeconfig}`, "--leader-elect=false", "--secure-port=0"];
  const controllers = `--controllers=${CONTROLLERS}`;
  return [
    startProcess(toolPath("kube-controller-manager", version), [...common, controllers], { env }),
    startProcess(toolPath("kube-scheduler", version), common, { env }),
  ];
}
