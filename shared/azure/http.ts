// HTTP to Azure's services. No redirect is followed and nothing is retried.
import type { Dispatcher } from "undici";
import Agent from "undici/lib/dispatcher/agent.js";
import { UsageError } from "../errors.ts";
import { CONNECTING } from "../http/connecting.ts";
import { createDispatcher } from "../http/dispatcher.ts";
import { describeProxy, proxyFor, type Environment } from "../http/proxy.ts";
import type { TlsSettings } from "../http/trust.ts";
import { parseQuietly } from "../json.ts";

const TIMEOUT_MS = 60_000;
/** Azure takes seconds to accept a write, so a burst of public IPs needs many connections. */
const CONNECTIONS = 64;

export interface HttpRequest {
  readonly method: string;
  readonly url: URL;
  readonly headers: Readonly<Record<string, string>>;
  readonly body?: string;
  readonly timeoutMs?: number;
  /** A longer reply is a UsageError. Default: no limit. */
  readonly maxBytes?: number;
  /** Called when a connection is ready and the first byte is about to go. If it throws, nothing is sent. */
  readonly beforeSend?: () => void;
}

export interface HttpReply {
  readonly status: number;
  readonly headers: Readonly<Record<string, string | undefined>>;
  readonly text: string;
}

export type Http = (request: HttpRequest, signal: AbortSignal) => Promise<HttpReply>;

/** For the metadata service, which must never be reached through a proxy. */
export function directHttp(): Http {
  return httpOver(new Agent(CONNECTING), {});
}

export function proxiedHttp(env: Environment, tls?: TlsSettings): Http {
  return httpOver(createDispatcher({ env, tls, connections: CONNECTIONS }), env);
}

function httpOver(dispatcher: Dispatcher, env: Environment): Http {
  return (
    { method, url, headers, body, beforeSend, timeoutMs = TIMEOUT_MS, maxBytes = Infinity },
    signal,
  ) => {
    signal.throwIfAborted();
    const { promise, resolve, reject } = Promise.withResolvers<HttpReply>();
    const chunks: Buffer[] = [];
    let size = 0;
    let head: Omit<HttpReply, "text"> = { status: 0, headers: {} };
    let exchange: Dispatcher.DispatchController | undefined;
    const cancel = (reason: unknown) => {
      reject(reason);
      exchange?.abort(reason as Error);
    };
    const onAbort = () => cancel(signal.reason);
    const destination = url.host + describeProxy(proxyFor(url, env));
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
        onResponseData(_, chunk) {
          if ((size += chunk.length) <= maxBytes) chunks.push(chunk);
          else
            cancel(new UsageError(`the reply of ${url.host} is over the limit of ${maxBytes / 2 ** 20} MiB`));
        },
        onResponseEnd: () => resolve({ ...head, text: new TextDecoder().decode(Buffer.concat(chunks)) }),
        onResponseError: (_, cause) => reject(new Error(`no reply from ${destination}`, { cause })),
      },
    );
    return promise.finally(() => signal.removeEventListener("abort", onAbort));
  };
}

/** Undefined for anything but JSON, such as a proxy's error page. */
export const jsonOf = ({ text }: { readonly text: string }): unknown => parseQuietly(text);
