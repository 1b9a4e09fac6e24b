// A service principal's certificate file, turned into the one form that the sign-in library reads.
import { createPrivateKey, X509Certificate, type KeyObject } from "node:crypto";
import { UsageError } from "../../errors.ts";
import { quote } from "../../text.ts";
import { decodeLeniently, readUserBytes } from "../../user-file.ts";

const DER_SEQUENCE = 0x30;

/** Unencrypted PEM: the key, its certificate, then the rest of the chain. */
export async function readClientCertificate(path: string, password: string): Promise<string> {
  const subject = `aadClientCertPath ${quote(path)}`;
  const bytes = readUserBytes(path, "aadClientCertPath");
  let key: KeyObject;
  let chain: X509Certificate[];
  try {
    const pem = await asPem(bytes, password);
    const blocks = pem.match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g) ?? [];
    chain = blocks.map((block) => new X509Certificate(block));
    key = createPrivateKey({ key: pem, passphrase: password });
  } catch {
    throw new UsageError(
      `cannot open ${subject}. It must be PEM or PKCS#12 with a private key, and aadClientCertPassword must fit it`,
    );
  }
  const own = chain.find((certificate) => certificate.checkPrivateKey(key));
  if (!own) throw new UsageError(`${subject} has no certificate for its private key. Put both in the file`);
  if (key.asymmetricKeyType !== "rsa") throw new UsageError(`${subject} must hold an RSA key`);
  const ordered = [own, ...chain.filter((certificate) => certificate !== own)];
  return [key.export({ format: "pem", type: "pkcs8" }), ...ordered].join("");
}

async function asPem(bytes: Buffer, password: string): Promise<string> {
  if (bytes[0] === DER_SEQUENCE) return unpackPkcs12(bytes, password);
  const text = decodeLeniently(bytes).replace(/^[ \t]+|[ \t]+$/gm, "");
  // Key Vault hands PKCS#12 out as base64.
  return text.includes("-----BEGIN") ? text : unpackPkcs12(Buffer.from(text, "base64"), password);
}

/** Node can serve TLS from PKCS#12, but cannot export the key. */
async function unpackPkcs12(bytes: Buffer, password: string): Promise<string> {
  const { default: forge } = await import("node-forge");
  const structure = forge.asn1.fromDer(bytes.toString("binary"));
  let archive;
  try {
    archive = forge.pkcs12.pkcs12FromAsn1(structure, password);
  } catch {
    // Modern ciphers take the password as UTF-8 and the checksum takes UTF-16, but forge has one form for both.
    const unchecked = { ...structure, value: structure.value.slice(0, 2) };
    archive = forge.pkcs12.pkcs12FromAsn1(unchecked, forge.util.encodeUtf8(password));
  }
  return archive.safeContents
    .flatMap(({ safeBags }) => safeBags)
    .map(({ key, cert }) =>
      key ? forge.pki.privateKeyToPem(key) : cert ? forge.pki.certificateToPem(cert) : "",
    )
    .join("");
}
