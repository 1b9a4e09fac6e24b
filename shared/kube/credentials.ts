// What identifies us to the API server, and it to us. Files are read again while we run, because they rotate.
import { createSecureContext } from "node:tls";
import type { Cluster, User } from "@kubernetes/client-node";
import { describeError, errorCode, UsageError } from "../errors.ts";
import { quote, truncate } from "../text.ts";
import { readPemFile, readUserFile } from "../user-file.ts";

const REREAD_MS = 10_000;
const PLUGIN_TIMEOUT_MS = 60_000;

export type Account = User & { readonly tokenFile?: string };

export interface Credentials {
  readonly authorization?: string;
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
}

export interface CredentialSource {
  current(signal: AbortSignal): Promise<Credentials>;
  /** Forgets what the API server has just refused. */
  expire(refused: Credentials): void;
}

/** Throws a UsageError if the files can't be read now. Later, the last good reading stays in use. */
export async function credentialSource(cluster: Cluster, account: Account): Promise<CredentialSource> {
  const plugin = account.exec ? await execPlugin(account) : undefined;
  let stored = readStored(cluster, account);
  let readAt = performance.now();
  return {
    async current(signal) {
      if (performance.now() - readAt > REREAD_MS) {
        readAt = performance.now();
        try {
          stored = readStored(cluster, account);
        } catch {
          // A file is briefly absent or empty while it is replaced.
        }
      }
      return plugin && !stored.authorization ? { ...stored, ...(await plugin.current(signal)) } : stored;
    },
    expire(refused) {
      readAt = -Infinity;
      plugin?.expire(refused);
    },
  };
}

function readStored(cluster: Cluster, account: Account): Credentials {
  const token = account.tokenFile ? readUserFile(account.tokenFile, "the token file") : account.token;
  const basic = account.username && Buffer.from(`${account.username}:${account.password ?? ""}`);
  const cert = readPem("client-certificate", account.certData, account.certFile);
  const key = readPem("client-key", account.keyData, account.keyFile);
  if (Boolean(cert) !== Boolean(key)) {
    throw new UsageError("The kubeconfig's user needs both client-certificate and client-key, or neither.");
  }
  try {
    if (cert) createSecureContext({ cert, key });
  } catch (error) {
    const reason = errorCode(error) ?? describeError(error);
    throw new UsageError(
      `The kubeconfig's client-certificate and client-key are damaged or no pair: ${reason}.`,
    );
  }
  return {
    authorization:
      token || account.tokenFile
        ? bearer(token ?? "", account.tokenFile ?? "the kubeconfig")
        : basic
          ? `Basic ${basic.toString("base64")}`
          : undefined,
    ca: readPem("certificate-authority", cluster.caData, cluster.caFile),
    cert,
    key,
  };
}

function bearer(text: string, origin: string): string {
  const token = text.trim();
  if (!/^[\x21-\x7e]+$/.test(token)) {
    throw new UsageError(`The token in ${origin} is empty or is not one word. Put only the token there.`);
  }
  return `Bearer ${token}`;
}

function readPem(field: string, data: string | undefined, file: string | undefined): string | undefined {
  const text = data
    ? Buffer.from(data, "base64").toString()
    : file
      ? readPemFile(file, `the ${field} file`)
      : undefined;
  if (text === undefined || /-----BEGIN [\s\S]+-----END /.test(text)) return text;
  throw new UsageError(
    data
      ? `The kubeconfig's ${field}-data is not a PEM file in base64. Encode the whole file with "base64 -w0".`
      : `The ${field} ${quote(file ?? "")} is not a PEM file. It must have BEGIN and END lines.`,
  );
}

interface PluginConfig {
  readonly apiVersion?: string;
  readonly command: string;
  readonly env?: readonly { name: string; value: string }[] | null;
}

async function execPlugin(account: Account): Promise<CredentialSource> {
  const { ExecAuth } = await import("@kubernetes/client-node/dist/exec_auth.js");
  const config = account.exec as PluginConfig;
  const info = { apiVersion: config.apiVersion, kind: "ExecCredential", spec: { interactive: false } };
  const env = [...(config.env ?? []), { name: "KUBERNETES_EXEC_INFO", value: JSON.stringify(info) }];
  const subject = `The kubeconfig's credential plugin ${quote(config.command)}`;
  let auth = new ExecAuth();
  let issued: Credentials | undefined;
  let running: Promise<Credentials> | undefined;

  async function run(): Promise<Credentials> {
    const result: { headers?: Record<string, string>; cert?: string; key?: string } = {};
    try {
      await auth.applyAuthentication({ ...account, exec: { ...config, env } }, result);
    } catch (error) {
      auth = new ExecAuth();
      // A parser's message would quote the output, which may hold a token.
      const garbled = error instanceof SyntaxError || error instanceof TypeError;
      const reason = garbled ? "it printed no ExecCredential" : truncate(describeError(error).trim(), 500);
      throw new UsageError(`${subject} failed: ${reason}. Check that kubectl works with this kubeconfig.`);
    }
    const { headers, ...certificate } = result;
    return (issued = { authorization: headers?.Authorization, ...certificate });
  }

  return {
    async current(signal) {
      signal.throwIfAborted();
      const { promise, reject } = Promise.withResolvers<never>();
      const abort = () => reject(signal.reason);
      const timeout = setTimeout(() => {
        running = undefined;
        reject(new UsageError(`${subject} did not finish in a minute. Sign in with kubectl first.`));
      }, PLUGIN_TIMEOUT_MS);
      signal.addEventListener("abort", abort);
      try {
        return await Promise.race([promise, (running ??= run().finally(() => (running = undefined)))]);
      } finally {
        clearTimeout(timeout);
        signal.removeEventListener("abort", abort);
      }
    },
    expire({ authorization, cert }) {
      // Many requests are refused together, and one new run serves them all.
      if (!issued || issued.authorization !== authorization || (issued.cert && issued.cert !== cert)) return;
      issued = undefined;
      auth = new ExecAuth();
    },
  };
}
