// What identifies us to the API server, and it to us. Files are read again while we run, because they rotate.
import { existsSync } from "node:fs";
import { createSecureContext } from "node:tls";
import { describeError, errorCode, UsageError } from "../errors.ts";
import { quote } from "../text.ts";
import { decodeLeniently, readPemFile, readUserFile } from "../user-file.ts";
import type { Access, Account, Cluster, Credentials, CredentialSource, PemSource } from "./settings.ts";

const REREAD_MS = 10_000;

/** Throws a UsageError if the files can't be read now. Later, the last good reading stays in use. */
export async function credentialSource({ cluster, account }: Access): Promise<CredentialSource> {
  let stored = readStored(cluster, account);
  // As in kubectl, any other credential wins over a plugin.
  const plugin =
    account.plugin && !stored.authorization && !stored.cert
      ? (await import("./exec-plugin.ts")).execPlugin(account.plugin, cluster, stored.ca)
      : undefined;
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
      return plugin ? { ...stored, ...(await plugin.current(signal)) } : stored;
    },
    expire(refused) {
      readAt = -Infinity;
      plugin?.expire(refused);
    },
  };
}

function readStored(cluster: Cluster, account: Account): Credentials {
  // The file is the fresher of the two.
  const tokenFile = account.token && !existsSync(account.tokenFile ?? "") ? undefined : account.tokenFile;
  const token = tokenFile ? readUserFile(tokenFile, "the token file") : account.token;
  const basic = account.username && Buffer.from(`${account.username}:${account.password ?? ""}`);
  const cert = readPem("client-certificate", account.cert);
  const key = readPem("client-key", account.key);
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
      token !== undefined
        ? bearer(token, tokenFile ?? "the kubeconfig")
        : basic
          ? `Basic ${basic.toString("base64")}`
          : undefined,
    ca: readPem("certificate-authority", cluster.ca),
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

function readPem(field: string, { data, file }: PemSource = {}): string | undefined {
  const text = data
    ? decodeLeniently(Buffer.from(data, "base64"))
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
