// Finds the API server and the account to use: in a kubeconfig, or from the pod's service account.
import { existsSync } from "node:fs";
import { isIPv6 } from "node:net";
import { homedir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import type { Cluster, Context } from "@kubernetes/client-node";
import { newClusters, newContexts, newUsers } from "@kubernetes/client-node/dist/config_types.js";
import { describeError, UsageError } from "../errors.ts";
import { quote, summarise } from "../text.ts";
import { readUserFile, refuseDeepNesting } from "../user-file.ts";
import type { Account } from "./credentials.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";

export interface KubeLocation {
  readonly kubeconfig?: string;
  /** Overrides the server's URL. */
  readonly master?: string;
  /** With no `kubeconfig`, look where kubectl does: KUBECONFIG, then ~/.kube/config. */
  readonly searchHome?: boolean;
}

export interface Access {
  readonly cluster: Cluster;
  readonly account: Account;
  readonly inCluster: boolean;
}

/** Nothing names a cluster. Commands that can do without one catch this. */
export class NoClusterError extends UsageError {}

export async function findAccess(
  { kubeconfig, master, searchHome }: KubeLocation,
  env = process.env,
): Promise<Access> {
  const files = kubeconfig ? [kubeconfig] : searchHome ? homeFiles(env) : [];
  if (files.length > 0) {
    return selectContext(await Promise.all(files.map(readKubeconfig)), files.join(delimiter), master);
  }
  if (master) {
    const cluster = { name: "", server: serverUrl(master, "--master"), skipTLSVerify: false };
    return { cluster, account: { name: "" }, inCluster: false };
  }
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  if (!host || !port) {
    throw new NoClusterError(
      `No cluster to connect to: this is not a pod${searchHome ? ", and neither KUBECONFIG nor ~/.kube/config names a file that exists" : ""}. Pass --kubeconfig FILE.`,
    );
  }
  const tokenFile = join(SERVICE_ACCOUNT, "token");
  if (!existsSync(tokenFile)) {
    throw new NoClusterError(
      `The pod has no service account token at ${tokenFile}. Set automountServiceAccountToken: true, or pass --kubeconfig FILE.`,
    );
  }
  const server = serverUrl(`https://${isIPv6(host) ? `[${host}]` : host}:${port}`, "KUBERNETES_SERVICE_HOST");
  return {
    cluster: { name: "", server, caFile: join(SERVICE_ACCOUNT, "ca.crt"), skipTLSVerify: false },
    account: { name: "", tokenFile },
    inCluster: true,
  };
}

function homeFiles(env: NodeJS.ProcessEnv): string[] {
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

interface Kubeconfig {
  readonly current?: string;
  readonly contexts: readonly Context[];
  readonly clusters: readonly Cluster[];
  readonly accounts: readonly Account[];
}

interface RawKubeconfig {
  readonly "current-context"?: string;
  readonly contexts?: unknown;
  readonly clusters?: unknown;
  readonly users?: readonly { user?: { tokenFile?: string } }[];
}

async function readKubeconfig(file: string): Promise<Kubeconfig> {
  const raw = (await parseDocument(readUserFile(file, "the kubeconfig"), file)) ?? {};
  if (typeof raw !== "object" || Array.isArray(raw)) {
    throw new UsageError(`${file} is not a kubeconfig: it has no clusters, users or contexts.`);
  }
  const { "current-context": current, contexts, clusters, users } = raw as RawKubeconfig;
  const beside = (path: string | undefined) => (path ? resolve(dirname(file), path) : undefined);
  try {
    return {
      current,
      contexts: newContexts(contexts, { onInvalidEntry: "filter" }),
      clusters: newClusters(clusters).map((cluster) => ({ ...cluster, caFile: beside(cluster.caFile) })),
      accounts: newUsers(users).map((user, at) => {
        const exec = user.exec as { command?: string } | undefined;
        return {
          ...user,
          certFile: beside(user.certFile),
          keyFile: beside(user.keyFile),
          tokenFile: beside(users?.[at]?.user?.tokenFile),
          exec: exec?.command?.includes("/") ? { ...exec, command: beside(exec.command) } : exec,
        };
      }),
    };
  } catch (error) {
    const problem = error instanceof TypeError ? "an entry has the wrong type" : describeError(error);
    throw new UsageError(`${file}: ${problem}. Compare it with "kubectl config view".`);
  }
}

async function parseDocument(text: string, file: string): Promise<unknown> {
  refuseDeepNesting(text, file);
  try {
    return JSON.parse(text);
  } catch {
    // The YAML parser is large, so it is loaded only when needed.
    const { parse, YAMLParseError } = await import("yaml");
    try {
      return parse(text, { merge: true, uniqueKeys: false, logLevel: "error" });
    } catch (error) {
      // The parser's own message quotes the line, which may hold a key or token.
      const at = error instanceof YAMLParseError ? error.linePos?.[0] : undefined;
      const place = at ? ` at line ${at.line}, column ${at.col}` : "";
      throw new UsageError(
        `${file} is not valid YAML or JSON${place}. Look for a tab, an odd space or pasted text there.`,
      );
    }
  }
}

/** As in kubectl, the first file to set a name wins. */
function selectContext(files: readonly Kubeconfig[], origin: string, master: string | undefined): Access {
  function find<T extends { name: string }>(kind: string, name: string, entries: readonly T[]): T {
    const entry = entries.find((candidate) => candidate.name === name);
    if (entry) return entry;
    const known = summarise(entries.map((candidate) => JSON.stringify(candidate.name))) || "none";
    throw new UsageError(`${origin} has no ${kind} named ${JSON.stringify(name)}. It has: ${known}.`);
  }

  const contexts = files.flatMap((file) => file.contexts);
  const current = files.find((file) => file.current)?.current;
  if (!current && contexts.length === 0) {
    throw new UsageError(`${origin} is not a kubeconfig: it has no context that names a cluster.`);
  }
  if (!current) {
    throw new UsageError(`${origin} has no current-context. Set one with "kubectl config use-context".`);
  }
  const context = find("context", current, contexts);
  const clusters = files.flatMap((file) => file.clusters);
  const accounts = files.flatMap((file) => file.accounts);
  const cluster = find("cluster", context.cluster, clusters);
  const account = context.user ? find("user", context.user, accounts) : { name: "" };
  if (account.authProvider) {
    throw new UsageError(
      `${origin}: user ${quote(account.name)} has an auth-provider, which is not supported. Use an exec plugin (for Azure, "kubelogin convert-kubeconfig"), a token or a client certificate.`,
    );
  }
  if (!isWellTyped(cluster, account)) {
    throw new UsageError(`${origin}: an entry has the wrong type. Compare it with "kubectl config view".`);
  }
  const server = master ? serverUrl(master, "--master") : serverUrl(cluster.server, origin);
  return { cluster: { ...cluster, server }, account, inCluster: false };
}

/** client-node passes on whatever the file holds. */
function isWellTyped({ caData, tlsServerName, proxyUrl }: Cluster, account: Account): boolean {
  const { token, certData, keyData, username, impersonateUser } = account;
  const exec = account.exec as { command?: unknown; args?: unknown; env?: unknown } | undefined;
  const texts: unknown[] = [
    caData,
    tlsServerName,
    proxyUrl,
    token,
    certData,
    keyData,
    username,
    impersonateUser,
  ];
  return (
    texts.every((value) => !value || typeof value === "string") &&
    (!exec ||
      (typeof exec.command === "string" &&
        [exec.args, exec.env].every((list) => !list || Array.isArray(list))))
  );
}
