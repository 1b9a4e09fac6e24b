// The secure port's TLS settings, from its flags and files.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { createSecureContext, getCiphers, type SecureContextOptions } from "node:tls";
import { describeError, UsageError } from "../errors.ts";
import { quote } from "../text.ts";
import { readPemFile } from "../user-file.ts";
import type { ServingFlags } from "./flags.ts";
import { selfSigned } from "./self-signed.ts";

/** Checks the flags, and returns what reads the files as they are now. */
export function tlsSource(flags: ServingFlags, program: string): () => SecureContextOptions {
  const files = certificateFiles(flags, program);
  const fixed = {
    minVersion: flags["tls-min-version"],
    ciphers: flags["tls-cipher-suites"].map(opensslName).join(":") || undefined,
    ...(files ? {} : selfSigned()),
  };
  const clientCa = flags["client-ca-file"];
  return () => {
    const settings = {
      ...fixed,
      // With no list at all, Node would take any public CA's word for who a client is.
      ca: clientCa ? readClientCa(clientCa) : [],
      ...(files && {
        cert: readPemFile(files.cert, "the serving certificate"),
        key: readPemFile(files.key, "the serving key"),
      }),
    };
    try {
      if (files) createSecureContext(settings);
    } catch (error) {
      throw new UsageError(
        `${quote(files?.cert ?? "")} and ${quote(files?.key ?? "")} must be a PEM certificate and its key: ${describeError(error)}`,
      );
    }
    return settings;
  };
}

function readClientCa(path: string): string {
  const text = readPemFile(path, "--client-ca-file");
  if (text.includes("-----BEGIN CERTIFICATE-----")) return text;
  throw new UsageError(`--client-ca-file ${quote(path)} holds no PEM certificate`);
}

function certificateFiles(flags: ServingFlags, program: string): { cert: string; key: string } | undefined {
  const { "tls-cert-file": cert, "tls-private-key-file": key, "cert-dir": folder } = flags;
  if (cert && key) return { cert, key };
  if (cert || key) throw new UsageError("--tls-cert-file and --tls-private-key-file must be given together");
  const found = { cert: join(folder, `${program}.crt`), key: join(folder, `${program}.key`) };
  return folder && existsSync(found.cert) && existsSync(found.key) ? found : undefined;
}

function opensslName(iana: string): string {
  const name = iana.includes("_WITH_")
    ? iana
        .replace(/^TLS_(RSA_)?|WITH_|CBC_/g, "")
        .replace(/AES_(?=\d)/, "AES")
        .replace("POLY1305_SHA256", "POLY1305")
        .replaceAll("_", "-")
    : iana;
  if (getCiphers().includes(name.toLowerCase())) return name;
  throw new UsageError(`--tls-cipher-suites: ${quote(iana)} is not a cipher suite that can be offered`);
}
