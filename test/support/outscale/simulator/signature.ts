// Checks Signature Version 4 by its published steps, sharing no code with the client.
import { createHash, createHmac } from "node:crypto";
import { REGION, Refusal } from "./account.ts";

const HEADER = /^AWS4-HMAC-SHA256 Credential=([^/]+)\/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)$/;

const sha256 = (text) => createHash("sha256").update(text).digest("hex");
const hmac = (key, text) => createHmac("sha256", key).update(text).digest();

export function verifySignature({ method, url, headers }, body: string, service: string, keys): void {
  const [, accessKey, scope, signed, signature] = HEADER.exec(headers.authorization ?? "") ?? [];
  if (!Object.hasOwn(keys, accessKey)) throw new Refusal(401, "1", "The access key is not known.");

  const date = headers["x-amz-date"] ?? "";
  const sentAt = Date.parse(date.replace(/^(....)(..)(..)T(..)(..)/, "$1-$2-$3T$4:$5:"));
  if (!(Math.abs(Date.now() - sentAt) < 300_000)) throw new Refusal(401, "20", "The request has expired.");

  const parts = [date.slice(0, 8), REGION, service, "aws4_request"];
  const names = signed.split(";");
  const lines = names.map((name) => `${name}:${headers[name]}\n`).join("");
  const canonical = [method, url, "", lines, signed, sha256(body)].join("\n");
  const key = parts.reduce(hmac, `AWS4${keys[accessKey]}`);
  const expected = hmac(key, ["AWS4-HMAC-SHA256", date, scope, sha256(canonical)].join("\n")).toString("hex");
  if (scope !== parts.join("/") || !names.includes("host") || signature !== expected) {
    throw new Refusal(401, "1", "The signature does not match.");
  }
}
