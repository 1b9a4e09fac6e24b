import { get } from "node:https";
import { text } from "node:stream/consumers";

/** One request to a program's secure port. `tls` may add a client certificate, or a CA to verify against. */
export async function probe(port: number, path: string, token = "", tls = {}) {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const options = { host: "127.0.0.1", port, path, headers, agent: false, rejectUnauthorized: false, ...tls };
  const response = await new Promise((resolve, reject) => get(options, resolve).on("error", reject));
  return { status: response.statusCode, text: await text(response) };
}
