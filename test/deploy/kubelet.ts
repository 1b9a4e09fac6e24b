// Stands in for the kubelet: runs a scheduled Pod's rendered commands as local processes.
import { spawnSync } from "node:child_process";
import { mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { basename, join, relative } from "node:path";
import { commandPath, freePort, startProcess, tempDir, type Cluster } from "../support/harness/index.ts";

const PODS = "/api/v1/namespaces/kube-system/pods";

// Each Pod has its own /var/run, where in-cluster config and the chart's other volumes live.
const PRIVATE_MOUNTS = ["--map-root-user", "--mount"];
export const canRunPods = spawnSync("unshare", [...PRIVATE_MOUNTS, "true"]).status === 0;

/** A token as the kubelet gets it: bound to the Pod, and so naming its Node. */
export function podToken(cluster: Cluster, pod) {
  const { name, uid } = pod.metadata;
  return cluster.token(pod.spec.serviceAccountName, { apiVersion: "v1", kind: "Pod", name, uid });
}

async function secretData(cluster, name) {
  const { data } = await cluster.get(`/api/v1/namespaces/kube-system/secrets/${name}`);
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, atob(value)]));
}

async function volumeFiles(cluster, pod, { secret, projected }) {
  if (secret) return secretData(cluster, secret.secretName);
  const files = {};
  for (const { serviceAccountToken, configMap, downwardAPI } of projected?.sources ?? []) {
    if (serviceAccountToken) files[serviceAccountToken.path] = await podToken(cluster, pod);
    if (configMap) files["ca.crt"] = cluster.tls.cert;
    if (downwardAPI) files.namespace = pod.metadata.namespace;
  }
  return files;
}

/** Host paths need nothing: this machine is the host. */
async function layOutVolumes(cluster, pod) {
  const run = tempDir("run");
  for (const { name, mountPath } of pod.spec.containers.flatMap(({ volumeMounts }) => volumeMounts)) {
    const volume = pod.spec.volumes.find((volume) => volume.name === name);
    if (volume.hostPath) continue;
    if (!mountPath.startsWith("/var/run/")) throw new Error(`Cannot mount ${mountPath} here.`);
    const dir = join(run, relative("/var/run", mountPath));
    mkdirSync(dir, { recursive: true });
    for (const [file, content] of Object.entries(await volumeFiles(cluster, pod, volume))) {
      writeFileSync(join(dir, file), content);
    }
  }
  return run;
}

async function environment(cluster, pod, container) {
  const env = { KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBERNETES_SERVICE_PORT: new URL(cluster.url).port };
  for (const { name, value, valueFrom: { fieldRef, secretKeyRef } = {} } of container.env ?? []) {
    if (fieldRef) env[name] = fieldRef.fieldPath.split(".").reduce((at, key) => at[key], pod);
    else if (secretKeyRef) env[name] = (await secretData(cluster, secretKeyRef.name))[secretKeyRef.key];
    else env[name] = value;
  }
  return env;
}

/** A folder with the image's command in it: "localhost/osc-cloud-node-manager:v1" has cloud-node-manager. */
function imageCommands(image: string) {
  const name = basename(image).split(":")[0];
  const dir = tempDir("image");
  symlinkSync(commandPath(name), join(dir, name.replace(/^\w+-/, "")));
  return dir;
}

function probe({ httpGet: { host, path } }, port) {
  return new Promise((resolve, reject) => {
    get({ host, port, path, rejectUnauthorized: false, agent: false }, (response) =>
      resolve(response.resume().statusCode === 200),
    ).on("error", reject);
  });
}

/** Runs the Pod's first container, and reports the Pod ready once its probes pass. */
export async function runPod(cluster: Cluster, pod, machineEnv: Record<string, string>) {
  const run = await layOutVolumes(cluster, pod);
  async function start(container, extraArgs = []) {
    const env = { ...machineEnv, ...(await environment(cluster, pod, container)) };
    const words = [...container.command, ...(container.args ?? []), ...extraArgs];
    const argv = words.map((word) => word.replace(/\$\((\w+)\)/g, (all, name) => env[name] ?? all));
    const script = 'mount --bind "$1" /var/run && PATH=$2:$PATH && shift 2 && exec "$@"';
    const shell = ["sh", "-c", script, "pod", run, imageCommands(container.image), ...argv];
    return startProcess("unshare", [...PRIVATE_MOUNTS, ...shell], { env });
  }

  for (const container of pod.spec.initContainers ?? []) {
    const init = await start(container);
    if ((await init.exited).code !== 0) throw new Error(`${container.name} failed:\n${init.log()}`);
  }
  // All Nodes are this one machine, so their Pods cannot all have the same port.
  const port = await freePort();
  const [container] = pod.spec.containers;
  const child = await start(container, [`--secure-port=${port}`]);
  await child.waitFor(
    `ready ${pod.metadata.name}`,
    async () => (await probe(container.livenessProbe, port)) && probe(container.readinessProbe, port),
  );
  await cluster.patch(`${PODS}/${pod.metadata.name}/status`, {
    status: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] },
  });
  return { ...child, port };
}
