// A kubeconfig's credential plugin. client-node's runner gives it no terminal and no cluster, and hides its prompts.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { isatty } from "node:tty";
import { describeError, errorCode, UsageError } from "../errors.ts";
import { isRecord, parseQuietly } from "../json.ts";
import { quote, truncate } from "../text.ts";
import { issuedCredentials, type Issued } from "./issued-credentials.ts";
import type { Cluster, CredentialSource, Plugin } from "./settings.ts";

/** Long enough to sign in with a device code. At a terminal there is no limit. */
const TIMEOUT_MINUTES = 5;

export function execPlugin(plugin: Plugin, cluster: Cluster, ca: string | undefined): CredentialSource {
  const failure = (reason: string) =>
    new UsageError(
      `The kubeconfig's credential plugin ${quote(plugin.command)} failed: ${reason}. Check that kubectl works with this kubeconfig.`,
    );

  async function run(): Promise<Issued> {
    const interactive = plugin.interactiveMode !== "Never" && isatty(0);
    if (plugin.interactiveMode === "Always" && !interactive) throw failure("it needs a terminal");
    const spec = { interactive, cluster: plugin.provideClusterInfo ? clusterInfo(cluster, ca) : undefined };
    const info = JSON.stringify({ apiVersion: plugin.apiVersion, kind: "ExecCredential", spec });
    const output = await outputOf(plugin, info, interactive).catch((error: unknown) => {
      const hint = plugin.installHint ? ` (${truncate(plugin.installHint.trim(), 500)})` : "";
      throw failure(errorCode(error) === "ENOENT" ? `it is not installed${hint}` : describeError(error));
    });
    const issued = readCredential(output);
    if (!issued) throw failure("it printed no ExecCredential");
    return issued;
  }
  return issuedCredentials(run);
}

function clusterInfo(cluster: Cluster, ca: string | undefined) {
  return {
    server: cluster.server,
    "tls-server-name": cluster.serverName,
    "insecure-skip-tls-verify": cluster.skipVerify || undefined,
    "certificate-authority-data": ca && Buffer.from(ca).toString("base64"),
    "proxy-url": cluster.proxyUrl,
    config: cluster.pluginConfig ?? null,
  };
}

async function outputOf({ command, args, env }: Plugin, info: string, interactive: boolean): Promise<string> {
  const child = spawn(command, args, {
    env: { ...process.env, ...env, KUBERNETES_EXEC_INFO: info },
    stdio: [interactive ? "inherit" : "ignore", "pipe", "inherit"],
  });
  const signal = interactive ? undefined : AbortSignal.timeout(TIMEOUT_MINUTES * 60_000);
  const stop = () => void child.kill("SIGKILL");
  process.once("exit", stop);
  try {
    const [output] = await Promise.all([text(child.stdout), once(child, "close", { signal })]);
    if (child.exitCode === 0) return output;
  } catch (error) {
    if (!signal?.aborted) throw error;
  } finally {
    process.off("exit", stop);
    stop();
  }
  throw new Error(
    signal?.aborted
      ? `it did not finish in ${TIMEOUT_MINUTES} minutes`
      : `it ended with ${child.signalCode ?? `code ${String(child.exitCode)}`}`,
  );
}

function readCredential(output: string): Issued | undefined {
  const reply = parseQuietly(output.trim());
  const status = isRecord(reply) && isRecord(reply.status) ? reply.status : {};
  const field = (name: string) => (typeof status[name] === "string" && status[name]) || undefined;
  const [token, cert, key] = [field("token")?.trim(), field("clientCertificateData"), field("clientKeyData")];
  if (!token && !(cert && key)) return undefined;
  const until = Date.parse(field("expirationTimestamp") ?? "") || Infinity;
  return { credentials: { authorization: token && `Bearer ${token}`, cert, key }, until };
}
