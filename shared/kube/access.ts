// Finds the API server and the account to use: in a kubeconfig, or from the pod's service account.
import { existsSync } from "node:fs";
import { isIPv6 } from "node:net";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { UsageError } from "../errors.ts";
import type { Environment } from "../http/proxy.ts";
import { quote } from "../text.ts";
import { readKubeconfigs } from "./kubeconfig.ts";
import type { Access, KubeLocation } from "./settings.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

/** Nothing names a cluster. Commands that can do without one catch this. */
export class NoClusterError extends UsageError {}

export async function findAccess(
  location: KubeLocation,
  env: Environment = process.env,
  accountFolder = serviceAccountFolder(env),
): Promise<Access> {
  const { kubeconfig, master, context, searchHome } = location;
  const files = kubeconfig ? [kubeconfig] : searchHome ? homeFiles(env) : [];
  if (files.length === 0 && context) {
    throw new UsageError(
      `--context is ${quote(context)}, but no kubeconfig was found. Pass --kubeconfig FILE.`,
    );
  }
  const found =
    files.length > 0 ? await readKubeconfigs(files, location) : podAccess(location, env, accountFolder);
  const server = master ? serverUrl(master, "--master") : serverUrl(found.cluster.server, found.origin);
  // As with kubectl, no credential crosses the network in the clear.
  const account = server.startsWith("https:") ? found.account : { impersonates: found.account.impersonates };
  return { ...found, cluster: { ...found.cluster, server }, account };
}

/** A HostProcess pod on Windows always has its volumes under its own folder, and on newer hosts at their paths too. */
function serviceAccountFolder({ CONTAINER_SANDBOX_MOUNT_POINT: sandbox }: Environment): string {
  const inSandbox = join(sandbox ?? "", SERVICE_ACCOUNT);
  return existsSync(inSandbox) ? inSandbox : SERVICE_ACCOUNT;
}

function podAccess({ master, searchHome }: KubeLocation, env: Environment, folder: string): Access {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  const tokenFile = join(folder, "token");
  const mounted = existsSync(tokenFile);
  const origin = "KUBERNETES_SERVICE_HOST";
  const ca = { file: join(folder, "ca.crt") };
  if (master) {
    return {
      origin,
      cluster: { server: master, ...(mounted && { ca }) },
      account: mounted ? { tokenFile } : {},
    };
  }
  if (!host || !port) {
    const named = env.KUBECONFIG ? `KUBECONFIG ${quote(env.KUBECONFIG)}` : "~/.kube/config";
    throw new NoClusterError(
      `No cluster to connect to: this is not a pod${searchHome ? `, and ${named} names no file that exists` : ""}. Pass --kubeconfig FILE.`,
    );
  }
  if (!mounted) {
    throw new NoClusterError(
      `The pod has no service account token at ${tokenFile}. Set automountServiceAccountToken: true, or pass --kubeconfig FILE.`,
    );
  }
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  // A pod's proxy is for the cloud, and its NO_PROXY seldom lists the API server's cluster IP.
  return { origin, cluster: { server, ca, direct: true }, account: { tokenFile } };
}

function homeFiles(env: Environment): string[] {
  const named = env.KUBECONFIG ? env.KUBECONFIG.split(delimiter) : [join(homedir(), ".kube", "config")];
  return named.filter((file) => existsSync(file));
}

function serverUrl(text: string, origin: string): string {
  const url = URL.parse(text.includes("://") ? text.trim() : `https://${text.trim()}`);
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new UsageError(`${origin}: the server is not a URL such as https://HOST:6443.`);
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}
