import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { tempDir } from "./reaper.ts";

export type Certificate = { cert: string; key: string; certFile: string; keyFile: string };

/** A certificate for loopback, good for servers and clients. With no `issuer` it is its own CA. */
export function makeCertificate({
  subject = "/CN=localhost",
  rsa = false,
  names = [] as string[],
  issuer = undefined as Certificate | undefined,
} = {}): Certificate {
  const dir = tempDir("certificate");
  const certFile = join(dir, "tls.crt");
  const keyFile = join(dir, "tls.key");
  const args = [
    ["req", "-x509", "-nodes", "-days", "30", "-subj", subject, "-out", certFile, "-keyout", keyFile],
    rsa ? ["-newkey", "rsa:2048"] : ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
    ["-addext", ["subjectAltName=DNS:localhost,IP:127.0.0.1,IP:::1,IP:0.0.0.0", ...names].join(",DNS:")],
    issuer ? ["-CA", issuer.certFile, "-CAkey", issuer.keyFile] : [],
  ];
  execFileSync("openssl", args.flat(), { stdio: "pipe" });
  return { cert: readFileSync(certFile, "utf8"), key: readFileSync(keyFile, "utf8"), certFile, keyFile };
}
