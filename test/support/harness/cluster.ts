import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { connectApi, type Api } from "./api.ts";
import { makeCertificate } from "./certificates.ts";
import { apiserverStarter, startEtcd, startWorkloadControllers } from "./control-plane.ts";
import { freePort } from "./ports.ts";
import { outputOf } from "./process.ts";
import { ALL_RULES, grant } from "./rbac.ts";
import { tempDir, tempFile } from "./reaper.ts";
import { toolPath } from "./tools.ts";
import { until } from "./wait.ts";

export type Cluster = Awaited<ReturnType<typeof startCluster>>;

export type ClusterOptions = {
  /** Record the requests of every `user()`, for `audit()`. */
  audit?: boolean;
  /** Also run kube-controller-manager and kube-scheduler, and serve the apps, policy and storage APIs. */
  workloads?: boolean;
  /** A minor release such as "1.33". */
  version?: string;
  /** More flags for kube-apiserver. */
  flags?: string[];
};

/** A real etcd and kube-apiserver on loopback, with dual-stack Services. Its client methods act as admin. */
export async function startCluster({ audit, workloads, version, flags = [] }: ClusterOptions = {}) {
  const dir = tempDir("cluster");
  const port = await freePort();
  const url = `https://127.0.0.1:${port}`;
  const tls = makeCertificate();
  const adminToken = randomUUID();
  const auditFile = audit && tempFile("audit.log", "", dir);
  const api = connectApi(url, tls.cert, adminToken);

  /** Writes a kubeconfig. `user` is its user entry, such as `{token}` or `{tokenFile}`. */
  function writeKubeconfig(user: object, server = url): string {
    return tempFile("kubeconfig", {
      apiVersion: "v1",
      kind: "Config",
      clusters: [{ name: "local", cluster: { server, "certificate-authority": tls.certFile } }],
      users: [{ name: "local", user }],
      contexts: [{ name: "local", context: { cluster: "local", user: "local" } }],
      "current-context": "local",
    });
  }
  const kubeconfig = writeKubeconfig({ token: adminToken });

  /** A token of a service account in kube-system. One bound to an object stops working once that is deleted. */
  async function token(account: string, boundObjectRef?: object): Promise<string> {
    const path = `/api/v1/namespaces/kube-system/serviceaccounts/${account}/token`;
    return (await api.post(path, { spec: { expirationSeconds: 7 * 86_400, boundObjectRef } })).status.token;
  }

  const etcd = await startEtcd(dir);
  const settings = { dir, port, etcdUrl: etcd.url, tls, adminToken, auditFile, workloads, version, flags };
  const launchApiserver = apiserverStarter(settings);
  let apiserver;

  async function startApiserver() {
    apiserver = launchApiserver();
    await apiserver.waitFor(
      "ready API server",
      async () => (await api.get("/readyz")) && api.get("/api/v1/namespaces/default/services/kubernetes"),
      { timeoutMs: 170_000, intervalMs: 200 },
    );
  }

  async function stopApiserver() {
    await apiserver.stop();
    api.disconnect();
  }

  await startApiserver();
  const controllers = workloads ? startWorkloadControllers(kubeconfig, version) : [];
  const client = (tool: string) => (args: string[]) =>
    outputOf(toolPath(tool), args, { env: { KUBECONFIG: kubeconfig, KUBECACHEDIR: join(dir, "cache") } });

  return {
    ...api,
    url,
    /** The server's certificate. It is also the CA that the server trusts for client certificates. */
    tls,
    /** The admin's. */
    kubeconfig,
    writeKubeconfig,
    token,
    kubectl: client("kubectl"),
    helm: client("helm"),

    /** A service account of kube-system with these rules. Calling it again replaces the rules. */
    async user(name: string, rules: unknown[] = ALL_RULES) {
      const username = await grant(api, name, rules);
      const secret = await token(name);
      const client = connectApi(url, tls.cert, secret);
      return { username, token: secret, kubeconfig: writeKubeconfig({ token: secret }), api: client };
    },

    /** The answered requests of one `user()`, or of all, oldest first. A watch counts once, when it opens. */
    audit: (name?: string) => readAudit(auditFile).filter(({ user }) => name === undefined || user === name),

    /** Removes Services, Nodes, Events, Leases, Secrets and EndpointSlices. Stop the programs first. */
    reset: () => removeObjects(api),

    stopApiserver,
    startApiserver,
    async restartApiserver() {
      await stopApiserver();
      await startApiserver();
    },
    async stop() {
      await Promise.all([stopApiserver(), ...[etcd.process, ...controllers].map((child) => child.stop())]);
    },
  };
}

function readAudit(file: string | undefined) {
  if (!file) throw new Error("Start the cluster with { audit: true }.");
  const entries = readFileSync(file, "utf8").split("\n").slice(0, -1);
  return [...new Map(entries.map((line) => JSON.parse(line)).map((e) => [e.auditID, e])).values()].map(
    ({ user, verb, requestURI, objectRef, responseStatus, requestReceivedTimestamp }) => ({
      user: user.username.split(":").at(-1),
      verb,
      write: !["get", "list", "watch"].includes(verb),
      uri: requestURI,
      /** Such as "nodes" or "nodes/status". */
      resource: [objectRef?.resource, objectRef?.subresource].filter(Boolean).join("/"),
      name: objectRef?.name,
      status: responseStatus?.code,
      at: Date.parse(requestReceivedTimestamp),
    }),
  );
}

async function removeObjects(api: Api) {
  const collections = [
    ["/api/v1", "services"],
    ["/api/v1", "nodes"],
    ["/api/v1", "secrets"],
    ["/apis/discovery.k8s.io/v1", "endpointslices"],
    ["/apis/coordination.k8s.io/v1", "leases"],
    ["/api/v1", "events"],
  ];
  for (const [group, resource] of collections) {
    // A stopped program's last request can still land, and add a finalizer or take one off.
    await until(
      `the ${resource} to go`,
      async () => {
        const objects = await api.list(`${group}/${resource}?fieldSelector=metadata.name!=kubernetes`);
        const removals = await Promise.allSettled(
          objects.map(async ({ metadata: { namespace, name, finalizers } }) => {
            const path = `${group}${namespace ? `/namespaces/${namespace}` : ""}/${resource}/${name}`;
            if (finalizers) await api.patch(path, { metadata: { finalizers: null } });
            await api.delete(path);
          }),
        );
        for (const removal of removals) if (removal.status === "rejected") throw removal.reason;
        return objects.length === 0;
      },
      { intervalMs: 5 },
    );
  }
}
