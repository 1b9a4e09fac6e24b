// One request to Resource Manager: its turn, its token, and the last check before it leaves.
import type { Logger } from "../../log.ts";
import { codesOf, isThrottled } from "./replies.ts";
import type { Target } from "./target.ts";
import type { Http, HttpReply } from "../http.ts";
import type { RequestKind, Throttle } from "./throttle.ts";
import type { TokenCache } from "../auth/token-cache.ts";

export interface ArmRequest {
  readonly method: "GET" | "PUT" | "DELETE" | "POST";
  readonly url: URL;
  readonly target: Target;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string;
}

export interface Exchange {
  readonly request: ArmRequest;
  readonly seconds: number;
  /** How long rate limits held it back. */
  readonly waitedSeconds: number;
  /** 0 when no reply came. */
  readonly status: number;
  readonly code: string;
  readonly throttled: boolean;
}

export interface SenderOptions {
  readonly http: Http;
  readonly endpoint: string;
  readonly userAgent: string;
  readonly throttle: Throttle;
  readonly tokensFor: (target: Target) => { readonly main: TokenCache; readonly auxiliary?: TokenCache };
  readonly mayWrite: () => boolean;
  readonly onExchange?: (exchange: Exchange) => void;
  readonly timeoutMs?: number;
  readonly log: Logger;
}

/** A request that was held back for good. Trying again cannot help. */
export class NotSentError extends Error {
  override readonly name = "NotSentError";
}

class GateClosed extends Error {}

export type Send = (request: ArmRequest, signal: AbortSignal) => Promise<HttpReply>;

export function createSender(options: SenderOptions): Send {
  const { http, throttle, tokensFor, mayWrite, log, timeoutMs } = options;
  const { origin } = new URL(options.endpoint);

  async function attempt(request: ArmRequest, signal: AbortSignal): Promise<HttpReply> {
    const { method, url, target, body } = request;
    const kind: RequestKind = method === "GET" ? "read" : method === "DELETE" ? "delete" : "write";
    const queuedAt = performance.now();
    await throttle.admit(kind, target, signal);
    const waitedSeconds = (performance.now() - queuedAt) / 1000;

    const { main, auxiliary } = tokensFor(target);
    const [token, second] = await Promise.all([main.get(signal), auxiliary?.get(signal)]);
    const headers = {
      ...request.headers,
      accept: "application/json",
      authorization: `Bearer ${token}`,
      "user-agent": options.userAgent,
      ...(second && { "x-ms-authorization-auxiliary": `Bearer ${second}` }),
      ...(body && { "content-type": "application/json" }),
    };
    let sentAt = performance.now();
    const beforeSend = () => {
      if (kind !== "read" && !mayWrite()) throw new NotSentError("not sent: this process may not write now");
      if (throttle.closedForMs(kind, target) > 0) throw new GateClosed();
      sentAt = performance.now();
    };
    const record = (status: number, code = "", throttled = false) => {
      const seconds = (performance.now() - sentAt) / 1000;
      log.trace({ status, ms: Math.round(seconds * 1000) }, `${method} ${url.pathname}`);
      options.onExchange?.({ request, seconds, waitedSeconds, status, code, throttled });
    };

    // Checked early as well, because holding a request back at the last moment costs its connection.
    beforeSend();
    const sending = http({ method, url, headers, body, beforeSend, timeoutMs }, signal);
    const reply = await sending.catch((error: unknown) => {
      if (!signal.aborted && !(error instanceof GateClosed || error instanceof NotSentError)) record(0);
      throw error;
    });
    const throttled = isThrottled(reply);
    if (throttled) {
      const wasOpen = throttle.closedForMs(kind, target) === 0;
      const waitMs = throttle.close(kind, target, reply);
      if (wasOpen) log.warn(`Azure is throttling ${kind}s, so they pause for ${Math.ceil(waitMs / 1000)}s`);
    }
    if (reply.status === 401) {
      main.discard(token);
      if (second) auxiliary?.discard(second);
    }
    record(reply.status, reply.status >= 400 ? codesOf(reply)[0] : "", throttled);
    return reply;
  }

  return async (request, signal) => {
    if (request.url.origin !== origin) {
      throw new NotSentError(
        `Azure's reply points to ${request.url.origin}, but tokens go only to ${origin}`,
      );
    }
    for (let signedInAgain = false; ;) {
      try {
        const reply = await attempt(request, signal);
        // A request with a refused token was not carried out, so even a write may go again.
        if (reply.status !== 401 || signedInAgain) return reply;
        signedInAgain = true;
      } catch (error) {
        if (!(error instanceof GateClosed)) throw error;
      }
    }
  };
}
