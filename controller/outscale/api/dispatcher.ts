// The connection to both APIs: proxy, trusted authorities and client certificate.
import { existsSync } from "node:fs";
import { createSecureContext, getCACertificates } from "node:tls";
import { EnvHttpProxyAgent, type Dispatcher } from "undici";
import { UsageError } from "../../../shared/errors.ts";
import { quote } from "../../../shared/text.ts";
import { decodeUserText, readUserFile } from "../../../shared/user-file.ts";
import type { Environment, Profile } from "./profile.ts";

/** Where Go programs find their authorities, and so where the Go chart mounts its CA bundle. */
const SYSTEM_BUNDLE = "/etc/ssl/certs/ca-certificates.crt";

function authorities(env: Environment): string[] {
  const path = env.SSL_CERT_FILE || (existsSync(SYSTEM_BUNDLE) ? SYSTEM_BUNDLE : undefined);
  const bundle = path === undefined ? "" : readUserFile(path, "the CA bundle");
  if (env.SSL_CERT_FILE && !bundle.includes("-----BEGIN CERTIFICATE-----")) {
    throw new UsageError(
      `the CA bundle ${quote(env.SSL_CERT_FILE)} (SSL_CERT_FILE) holds no PEM certificate`,
    );
  }
  return [...getCACertificates(), bundle];
}

function pem(path: string, base64: string, what: string): string | undefined {
  if (base64) return decodeUserText(Buffer.from(base64, "base64"), what);
  return path ? readUserFile(path, what) : undefined;
}

function secureContextOf(profile: Profile, env: Environment) {
  const ca = authorities(env);
  const cert = pem(profile.x509_client_cert, profile.x509_client_cert_b64, "the client certificate");
  const key = pem(profile.x509_client_key, profile.x509_client_key_b64, "the client key");
  if ((cert === undefined) !== (key === undefined)) {
    throw new UsageError(
      "a client certificate needs both OSC_X509_CLIENT_CERT and OSC_X509_CLIENT_KEY, as paths or with _B64",
    );
  }
  try {
    return createSecureContext({ ca, cert, key });
  } catch (cause) {
    throw new UsageError(
      "the client certificate and key (OSC_X509_CLIENT_CERT, OSC_X509_CLIENT_KEY) must be a matching pair in PEM, with no password",
      { cause },
    );
  }
}

function proxyOf(env: Environment, name: string): string {
  const text = (env[name] || env[name.toLowerCase()] || "").trim();
  const url = text.includes("://") ? text : `http://${text}`;
  // The value is not shown: it may hold a password.
  if (text && !/^https?:$/.test(URL.parse(url)?.protocol ?? ""))
    throw new UsageError(`${name} must be a URL such as http://HOST:PORT`);
  return text && url;
}

/** Throws a UsageError for a file or variable that cannot be used. */
export function createDispatcher(profile: Profile, env: Environment): Dispatcher {
  const tls = {
    secureContext: secureContextOf(profile, env),
    rejectUnauthorized: !/^(true|yes)$/i.test(profile.tls_skip_verify),
  };
  return new EnvHttpProxyAgent({
    httpProxy: proxyOf(env, "HTTP_PROXY"),
    httpsProxy: proxyOf(env, "HTTPS_PROXY"),
    noProxy: env.NO_PROXY || env.no_proxy || "",
    connect: tls,
    requestTls: tls,
    proxyTls: { secureContext: tls.secureContext },
  });
}
