import { text } from "node:stream/consumers";
import pLimit from "p-limit";
import { parseQuietly } from "../json.ts";
import type { Clock } from "../time.ts";
import type { KubeClient } from "./client.ts";
import { findAccess } from "./access.ts";
import { credentialSource } from "./credentials.ts";
import type { Access, KubeLocation } from "./settings.ts";
import { TokenBucket } from "../http/rate-limit.ts";
import { openTransport, type KubeRequest, type Transport, type TransportOptions } from "./transport.ts";

export { NoClusterError } from "./access.ts";

export interface ClientOptions {
  readonly qps: number;
  readonly burst: number;
  /** How long a request may go unanswered. Default: 30 s. */
  readonly timeoutMs?: number;
  readonly clock?: Clock;
}

export type KubeOptions = KubeLocation & ClientOptions & TransportOptions;

/** Each request in flight takes a connection, and a TLS handshake costs both sides more than many patches do. */
const AT_ONCE = 32;

const PATCH_TYPES = {
  strategic: "application/strategic-merge-patch+json",
  merge: "application/merge-patch+json",
  json: "application/json-patch+json",
};

/** Reads the settings and throws a UsageError if they are wrong. No request is made yet. */
export async function connectKube(options: KubeOptions): Promise<KubeClient> {
  return createKubeClient(await transportFor(await findAccess(options), options), options);
}

export async function transportFor(access: Access, options: TransportOptions): Promise<Transport> {
  return openTransport(access, await credentialSource(access), options);
}

export function createKubeClient(transport: Transport, options: ClientOptions): KubeClient {
  const { qps, burst, timeoutMs = 30_000 } = options;
  const bucket = new TokenBucket(qps, burst, options.clock);
  const inTurn = pLimit(AT_ONCE);

  async function call<T>(
    method: KubeRequest["method"],
    path: string,
    signal: AbortSignal,
    body?: unknown,
    contentType = "application/json",
  ): Promise<T> {
    await bucket.take(signal);
    const content = body === undefined ? {} : { contentType, body: JSON.stringify(body) };
    const request = { method, path, signal, idleMs: timeoutMs, ...content };
    const reply = parseQuietly(await inTurn(async () => text(await transport(request))));
    if (reply === undefined) throw new Error(`the API server's reply to ${method} ${path} is not JSON`);
    return reply as T;
  }

  return {
    get: (path, signal) => call("GET", path, signal),
    create: (path, body, signal) => call("POST", path, signal, body),
    replace: (path, body, signal) => call("PUT", path, signal, body),
    patch: (path, kind, body, signal) => call("PATCH", path, signal, body, PATCH_TYPES[kind]),
    async delete(path, deleteOptions, signal) {
      await call("DELETE", path, signal, deleteOptions);
    },
    stream: (path, idleMs, signal) => transport({ method: "GET", path, idleMs, signal }),
    fork: () => createKubeClient(transport, options),
  };
}
