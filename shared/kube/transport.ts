// Authenticated HTTP to the API server.
import type { Readable } from "node:stream";
import { createSecureContext } from "node:tls";
import type { Dispatcher } from "undici";
import request from "undici/lib/api/api-request.js";
import Pool from "undici/lib/dispatcher/pool.js";
import { errorCode, UsageError } from "../errors.ts";
import { truncate } from "../text.ts";
import { parseQuietly } from "../json.ts";
import { KubeError } from "./client.ts";
import { credentialSource, type Credentials } from "./credentials.ts";
import type { Access } from "./kubeconfig.ts";
import { proxyFor } from "../http/proxy.ts";

const CONNECT_TIMEOUT_MS = 10_000;

export interface KubeRequest {
  readonly method: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  readonly path: string;
  readonly contentType?: string;
  readonly body?: string;
  /** The longest silence, before the reply or within it. */
  readonly idleMs: number;
  readonly signal: AbortSignal;
}

/** Gives the body of a successful reply, and throws a KubeError for any other reply. */
export type Transport = (request: KubeRequest) => Promise<Readable>;

export async function openTransport(access: Access, userAgent: string): Promise<Transport> {
  const { cluster, account } = access;
  const { origin, pathname } = new URL(cluster.server);
  const prefix = pathname.replace(/\/$/, "");
  const source = await credentialSource(cluster, account);
  const createDispatcher = await dispatcherFactory(access);
  let open: { readonly credentials: Credentials; readonly dispatcher: Dispatcher } | undefined;

  function dispatcherFor(credentials: Credentials): Dispatcher {
    if (!open || !sameCertificates(open.credentials, credentials)) {
      // Requests under way finish on the old connections.
      open?.dispatcher.close().catch(() => undefined);
      open = { credentials, dispatcher: createDispatcher(credentials) };
    }
    return open.dispatcher;
  }

  async function send(
    { method, path, contentType, body, idleMs, signal }: KubeRequest,
    credentials: Credentials,
  ): Promise<Dispatcher.ResponseData> {
    const headers = {
      accept: "application/json",
      authorization: credentials.authorization,
      "content-type": contentType,
      "impersonate-user": account.impersonateUser ?? undefined,
      "user-agent": userAgent,
    };
    const timeouts = { headersTimeout: idleMs, bodyTimeout: idleMs };
    try {
      const options = { origin, method, path: prefix + path, headers, body, signal, ...timeouts };
      return await request.call(dispatcherFor(credentials), options);
    } catch (error) {
      signal.throwIfAborted();
      throw errorCode(error) === "UND_ERR_HEADERS_TIMEOUT"
        ? new Error(`the API server at ${origin} did not answer in ${Math.round(idleMs / 1000)} s`)
        : new Error(`cannot reach the API server at ${origin}`, { cause: error });
    }
  }

  return async (kubeRequest) => {
    const used = await source.current(kubeRequest.signal);
    let reply = await send(kubeRequest, used);
    if (reply.statusCode === 401) {
      await reply.body.dump();
      source.expire(used);
      const fresh = await source.current(kubeRequest.signal);
      const rotated = fresh.authorization !== used.authorization || !sameCertificates(fresh, used);
      if (rotated) reply = await send(kubeRequest, fresh);
    }
    if (reply.statusCode >= 200 && reply.statusCode < 300) return reply.body;
    throw await refusal(reply);
  };
}

function sameCertificates(a: Credentials, b: Credentials): boolean {
  return a.ca === b.ca && a.cert === b.cert && a.key === b.key;
}

async function dispatcherFactory(access: Access): Promise<(credentials: Credentials) => Dispatcher> {
  const { cluster } = access;
  const url = new URL(cluster.server);
  // With HTTP/1.1 a dead connection takes one request with it, and a large list can't delay a Lease.
  const common = { allowH2: false, connectTimeout: CONNECT_TIMEOUT_MS };
  const tls = ({ ca, cert, key }: Credentials) => ({
    secureContext: createSecureContext({ ca, cert, key }),
    servername: cluster.tlsServerName,
    rejectUnauthorized: !cluster.skipTLSVerify,
  });
  // A pod's proxy is for the cloud, and its NO_PROXY seldom lists the API server's cluster IP.
  const uri = cluster.proxyUrl || (access.inCluster ? undefined : proxyFor(url, process.env));
  if (!uri) return (credentials) => new Pool(url.origin, { ...common, connect: tls(credentials) });
  if (!/^(https?|socks5):$/.test(URL.parse(uri)?.protocol ?? ""))
    throw new UsageError("The API server's proxy is not a URL like http://HOST:3128.");
  const { ProxyAgent } = await import("undici");
  return (credentials) => new ProxyAgent({ ...common, uri, requestTls: tls(credentials) });
}

async function refusal({ statusCode, body }: Dispatcher.ResponseData): Promise<KubeError> {
  const text = await body.text().catch(() => "");
  if (statusCode === 401) {
    return new KubeError(401, "Unauthorized: the API server does not accept this token or certificate");
  }
  const { message } = (parseQuietly(text) ?? {}) as { message?: unknown };
  if (typeof message === "string") return new KubeError(statusCode, truncate(message, 1000));
  // Not a Status: a proxy, or a server that is still starting.
  return new KubeError(statusCode, `the API server answered ${statusCode} ${truncate(text, 200)}`.trim());
}
