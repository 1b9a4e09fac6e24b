// Whom a TLS client trusts, by the rules of Go's crypto/x509.
import { existsSync, readdirSync } from "node:fs";
import { isIP } from "node:net";
import { delimiter, join } from "node:path";
import {
  checkServerIdentity,
  createSecureContext,
  getCACertificates,
  type ConnectionOptions,
} from "node:tls";
import { readPemFile } from "../user-file.ts";
import type { Environment } from "./proxy.ts";

/** Where Linux distributions keep their authorities, and so where the Go charts mount the host's. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/pki/tls/cacert.pem",
  "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
const SYSTEM_FOLDERS = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

export interface TlsSettings {
  /** PEM. If given, only these authorities vouch for the server. */
  readonly ca?: string;
  readonly cert?: string;
  readonly key?: string;
  /** The name that the server's certificate must have, in place of the URL's. */
  readonly serverName?: string;
  readonly skipVerify?: boolean;
}

/** One by one, because Node ignores the rest of a bundle after a damaged certificate. */
export function certificatesIn(pem: string): string[] {
  return pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
}

/** Node's own, and those that Go would find. As there, a file that cannot be read is passed over. */
export function systemAuthorities(env: Environment): string[] {
  const bundle = env.SSL_CERT_FILE || SYSTEM_BUNDLES.find((path) => existsSync(path));
  const folders = env.SSL_CERT_DIR ? env.SSL_CERT_DIR.split(delimiter) : SYSTEM_FOLDERS;
  const inFolders = folders.flatMap((folder) =>
    orNone(() => readdirSync(folder)).map((file) => join(folder, file)),
  );
  const files = bundle ? [bundle, ...inFolders] : inFolders;
  const found = [
    ...getCACertificates("default"),
    // macOS and Windows keep theirs in a store.
    ...(process.platform === "linux" ? [] : getCACertificates("system")),
    ...files.flatMap((path) => orNone(() => certificatesIn(readPemFile(path, "the CA bundle")))),
  ];
  return [...new Map(found.map((pem) => [pem.replace(/\s/g, ""), pem])).values()];
}

function orNone(read: () => string[]): string[] {
  try {
    return read();
  } catch {
    return [];
  }
}

/** Node passes over a damaged certificate by itself. Bun, in the executables, would refuse the whole list. */
function undamaged(certificates: string[]): string[] {
  if (!process.versions.bun) return certificates;
  return certificates.flatMap((pem) => orNone(() => (createSecureContext({ ca: pem }), [pem])));
}

/** Throws if the client's certificate and key are no pair. */
export function tlsOptions({ ca, cert, key, serverName, skipVerify }: TlsSettings, env: Environment) {
  const trusted = skipVerify ? [] : ca ? certificatesIn(ca) : systemAuthorities(env);
  return {
    // Go ends a chain at any certificate that it was given, be it an intermediate or the server's own.
    secureContext: createSecureContext({ ca: undamaged(trusted), cert, key, allowPartialTrustChain: true }),
    rejectUnauthorized: !skipVerify,
    ...(serverName && {
      servername: isIP(serverName) ? undefined : serverName,
      checkServerIdentity: (_, certificate) => checkServerIdentity(serverName, certificate),
    }),
  } satisfies ConnectionOptions;
}
