// The connection to both APIs, with the profile's client certificate.
import type { Dispatcher } from "undici";
import { UsageError } from "../../../shared/errors.ts";
import { createDispatcher as dispatcherWith } from "../../../shared/http/dispatcher.ts";
import { certificatesIn } from "../../../shared/http/trust.ts";
import { quote } from "../../../shared/text.ts";
import { decodeLeniently, readPemFile } from "../../../shared/user-file.ts";
import type { Environment, Profile } from "./profile.ts";

function pem(path: string, base64: string, what: string): string | undefined {
  if (base64) return decodeLeniently(Buffer.from(base64, "base64"));
  return path ? readPemFile(path, what) : undefined;
}

/** Throws a UsageError for a file or variable that cannot be used. */
export function createDispatcher(profile: Profile, env: Environment): Dispatcher {
  // The chart sets it for a bundle that the user has supplied.
  const bundle = env.SSL_CERT_FILE;
  if (bundle && certificatesIn(readPemFile(bundle, "the CA bundle")).length === 0) {
    throw new UsageError(`the CA bundle ${quote(bundle)} (SSL_CERT_FILE) holds no PEM certificate`);
  }
  const cert = pem(profile.x509_client_cert, profile.x509_client_cert_b64, "the client certificate");
  const key = pem(profile.x509_client_key, profile.x509_client_key_b64, "the client key");
  if ((cert === undefined) !== (key === undefined)) {
    throw new UsageError(
      "a client certificate needs both OSC_X509_CLIENT_CERT and OSC_X509_CLIENT_KEY, as paths or with _B64",
    );
  }
  try {
    return dispatcherWith({
      env,
      tls: { cert, key, skipVerify: /^(true|yes)$/i.test(profile.tls_skip_verify) },
    });
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    throw new UsageError(
      "the client certificate and key (OSC_X509_CLIENT_CERT, OSC_X509_CLIENT_KEY) must be a matching pair in PEM, with no password",
      { cause },
    );
  }
}
