// HTTP to Azure's services. No redirect is followed and nothing is retried.
import { createSecureContext, getCACertificates } from "node:tls";
import type { Dispatcher } from "undici";
import Agent from "undici/lib/dispatcher/agent.js";

import { UsageError } from "../errors.ts";
import { parseQuietly } from "../json.ts";
import type { Environment } from "./config/config.ts";

const TIMEOUT_MS = 60_000;
const CONNECT_TIMEOUT_MS = 10_000;
/** Azure takes seconds to accept a write, so a burst of public IPs needs many connections. */
const CONNECTIONS = 64;

export interface HttpRequest {
  readonly method: string;
  readonly url: URL;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
  readonly timeoutMs?: number;
  /** Called when a connection is ready and the first byte is about to go. If it throws, nothing is sent. */
  readonly beforeSend?: () => void;
}

export interface HttpReply {
  readonly status: number;
  readonly headers: Readonly<Record<string, string | undefined>>;
  readonly text: string;
}

export type Http = (request: HttpRequest, signal: AbortSignal) => Promise<HttpReply>;

const POOLING = { allowH2: false, connections: CONNECTIONS, connectTimeout: CONNECT_TIMEOUT_MS };

/** For the metadata service, which must never be reached through a proxy. */
export function directHttp(): Http {
  return httpOver(new Agent(POOLING), "");
}

/** Honours HTTPS_PROXY and NO_PROXY. */
export async function proxiedHttp(env: Environment): Promise<Http> {
  const proxy = proxyOf(env);
  // The Go chart mounts the host's CAs for private clouds and inspecting proxies; Node alone ignores them.
  const ca = [...new Set([...getCACertificates("default"), ...getCACertificates("system")])];
  const tls = { secureContext: createSecureContext({ ca }) };
  if (!proxy) return httpOver(new Agent({ ...POOLING, connect: tls }), "");
  // Tunnelling needs all of undici, which is much larger than its agent.
  const { EnvHttpProxyAgent } = (await import("undici")).default;
  const agent = new EnvHttpProxyAgent({
    ...POOLING,
    connect: tls,
    requestTls: tls,
    proxyTls: tls,
    httpProxy: "",
    httpsProxy: proxy.href,
    noProxy: env.NO_PROXY ?? env.no_proxy ?? "",
  });
  return httpOver(agent, ` (HTTPS_PROXY is ${proxy.host})`);
}

function proxyOf(env: Environment): URL | undefined {
  const text = (env.HTTPS_PROXY || env.https_proxy)?.trim();
  if (!text) return undefined;
  const url = URL.parse(text.includes("://") ? text : `http://${text}`);
  // The value may hold a password, so it is not shown.
  if (!url || !/^(https?|socks5):$/.test(url.protocol))
    throw new UsageError("HTTPS_PROXY is not a URL like http://proxy.example:3128");
  return url;
}

function httpOver(dispatcher: Dispatcher, route: string): Http {
  return ({ method, url, headers, body, beforeSend, timeoutMs = TIMEOUT_MS }, signal) => {
    signal.throwIfAborted();
    const { promise, resolve, reject } = Promise.withResolvers<HttpReply>();
    const chunks: Buffer[] = [];
    let head: Omit<HttpReply, "text"> = { status: 0, headers: {} };
    let exchange: Dispatcher.DispatchController | undefined;
    const cancel = (reason: unknown) => {
      reject(reason);
      exchange?.abort(reason as Error);
    };
    const onAbort = () => cancel(signal.reason);
    signal.addEventListener("abort", onAbort);
    const target = { origin: url.origin, path: url.pathname + url.search };
    dispatcher.dispatch(
      { ...target, method, headers, body, headersTimeout: timeoutMs, bodyTimeout: timeoutMs },
      {
        onRequestStart(controller) {
          exchange = controller;
          try {
            signal.throwIfAborted();
            beforeSend?.();
          } catch (error) {
            cancel(error);
          }
        },
        onResponseStart(_, status, received) {
          const pairs = Object.entries(received).map(([name, value]) => [name, String(value)] as const);
          head = { status, headers: Object.fromEntries(pairs) };
        },
        onResponseData: (_, chunk) => void chunks.push(chunk),
        onResponseEnd: () => resolve({ ...head, text: new TextDecoder().decode(Buffer.concat(chunks)) }),
        onResponseError: (_, cause) => reject(new Error(`no reply from ${url.host}${route}`, { cause })),
      },
    );
    return promise.finally(() => signal.removeEventListener("abort", onAbort));
  };
}

/** Undefined for anything but JSON, such as a proxy's error page. */
export const jsonOf = ({ text }: { readonly text: string }): unknown => parseQuietly(text);
