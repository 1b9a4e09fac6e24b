// Authenticated HTTP to the API server.
import type { Readable } from "node:stream";
import type { Dispatcher } from "undici";
import request from "undici/lib/api/api-request.js";
import Pool from "undici/lib/dispatcher/pool.js";
import { errorCode } from "../errors.ts";
import { CONNECTING } from "../http/connecting.ts";
import { describeProxy, parseProxy, proxyFor, type Environment, type Proxy } from "../http/proxy.ts";
import { tlsOptions } from "../http/trust.ts";
import { truncate } from "../text.ts";
import { parseQuietly } from "../json.ts";
import { KubeError } from "./client.ts";
import type { Access, Account, Cluster, Credentials, CredentialSource } from "./settings.ts";

const MAX_RETRY_AFTER_S = 60;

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

export interface KubeExchange {
  readonly method: string;
  readonly host: string;
  /** 0 when no reply came. */
  readonly status: number;
  readonly seconds: number;
}

export interface TransportOptions {
  readonly userAgent: string;
  readonly onExchange?: (exchange: KubeExchange) => void;
}

export async function openTransport(
  { cluster, account }: Pick<Access, "cluster" | "account">,
  source: CredentialSource,
  { userAgent, onExchange }: TransportOptions,
): Promise<Transport> {
  const { env } = process;
  const { origin, host, pathname } = new URL(cluster.server);
  const prefix = pathname.replace(/\/$/, "");
  const proxy = proxyOf(cluster, env);
  const createDispatcher = await dispatcherFactory(cluster, proxy, env);
  const server = `the API server at ${origin}${describeProxy(proxy)}`;
  const impersonation = impersonationHeaders(account);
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
      ...impersonation,
      "user-agent": userAgent,
    };
    const timeouts = { headersTimeout: idleMs, bodyTimeout: idleMs };
    const sentAt = performance.now();
    const record = (status: number) =>
      onExchange?.({ method, host, status, seconds: (performance.now() - sentAt) / 1000 });
    try {
      const options = { origin, method, path: prefix + path, headers, body, signal, ...timeouts };
      const reply = await request.call(dispatcherFor(credentials), options);
      record(reply.statusCode);
      return reply;
    } catch (error) {
      signal.throwIfAborted();
      record(0);
      throw errorCode(error) === "UND_ERR_HEADERS_TIMEOUT"
        ? new Error(`${server} did not answer${proxy ? " in time" : ` in ${Math.round(idleMs / 1000)} s`}`)
        : new Error(`cannot reach ${server}`, { cause: error });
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

function proxyOf({ server, proxyUrl, direct }: Cluster, env: Environment): Proxy | undefined {
  if (proxyUrl) return parseProxy(proxyUrl, "the kubeconfig's proxy-url");
  return direct ? undefined : proxyFor(new URL(server), env);
}

async function dispatcherFactory(
  { server, serverName, skipVerify }: Cluster,
  proxy: Proxy | undefined,
  env: Environment,
): Promise<(credentials: Credentials) => Dispatcher> {
  // Loaded late, because an agent in a pod needs no proxy.
  const proxied = proxy && (await import("../http/dispatcher.ts"));
  return ({ ca, cert, key }) => {
    const tls = { ca, cert, key, serverName, skipVerify };
    return proxied
      ? proxied.createDispatcher({ env, tls, proxy })
      : new Pool(new URL(server).origin, { ...CONNECTING, connect: tlsOptions(tls, env) });
  };
}

function impersonationHeaders({ impersonates }: Account): Record<string, string[]> {
  const { user, uid, groups = [], extra = {} } = impersonates ?? {};
  const fields: [string, readonly string[]][] = [
    ["user", user ? [user] : []],
    ["uid", uid ? [uid] : []],
    ["group", groups],
    ...Object.entries(extra).map(([key, values]): [string, readonly string[]] => [
      `extra-${encodeURIComponent(key.toWellFormed())}`,
      values,
    ]),
  ];
  // Go sends a name's UTF-8 bytes, and Node one byte for each character.
  const asBytes = (text: string) => Buffer.from(text).toString("latin1");
  return Object.fromEntries(
    fields.flatMap(([name, values]) =>
      values.length > 0 ? [[`impersonate-${name}`, values.map(asBytes)]] : [],
    ),
  );
}

async function refusal({ statusCode, headers, body }: Dispatcher.ResponseData): Promise<KubeError> {
  const text = await body.text().catch(() => "");
  if (statusCode === 401) {
    return new KubeError(401, "Unauthorized: the API server does not accept this token or certificate");
  }
  const { message } = (parseQuietly(text) ?? {}) as { message?: unknown };
  // Without a Status it is a proxy, or a server that is still starting.
  const reason =
    typeof message === "string"
      ? truncate(message, 1000)
      : `the API server answered ${statusCode} ${truncate(text, 200)}`.trim();
  const seconds = statusCode === 429 || statusCode >= 500 ? Number(headers["retry-after"]) : NaN;
  return new KubeError(
    statusCode,
    reason,
    seconds >= 0 ? Math.min(seconds, MAX_RETRY_AFTER_S) * 1000 : undefined,
  );
}
