// One request to Resource Manager: its turn, its token, and the last check before it leaves.
import type { Logger } from "../../log.ts";
import type { Clock } from "../../time.ts";
import type { ArmMethod } from "./arm.ts";
import { codesOf, isThrottled, retryAfterMs, throttleMs } from "./replies.ts";
import { throttledScope, type Scope } from "./scopes.ts";
import type { Target } from "./target.ts";
import type { Http, HttpReply } from "../http.ts";
import type { Throttle } from "./throttle.ts";
import type { TokenCache } from "../auth/token-cache.ts";

export interface ArmRequest {
  readonly method: ArmMethod;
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
  readonly reply?: HttpReply;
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
  readonly clock: Clock;
}

/** A request that was held back for good. Trying again cannot help. */
export class NotSentError extends Error {
  override readonly name = "NotSentError";
}

class Paused extends Error {}

/** Pauses all that shares the limit which `reply` reports. */
export function obeyLimit(options: SenderOptions, { method, target }: ArmRequest, reply: HttpReply): void {
  const scope = throttledScope(target, reply);
  const waitMs = throttleMs(reply, options.clock);
  if (!options.throttle.pause(method, target, scope, waitMs)) return;
  const covered: Record<Scope, string> = {
    subscription: "the subscription",
    provider: target.provider,
    operation: target.type,
    root: target.root,
    resource: target.id,
  };
  options.log.warn(
    { scope: covered[scope] },
    `Azure is throttling ${method === "GET" ? "reads" : "writes"}, so they pause for ${Math.ceil(waitMs / 1000)}s`,
  );
}

export type Send = (request: ArmRequest, signal: AbortSignal) => Promise<HttpReply>;

export function createSender(options: SenderOptions): Send {
  const { http, throttle, tokensFor, mayWrite, log, clock, timeoutMs } = options;
  const { origin } = new URL(options.endpoint);

  async function attempt(request: ArmRequest, signal: AbortSignal): Promise<HttpReply> {
    const { method, url, target, body } = request;
    const queuedAt = clock.now();
    await throttle.admit(method, target, signal);
    const waitedSeconds = (clock.now() - queuedAt) / 1000;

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
    let sentAt = clock.now();
    const beforeSend = () => {
      if (method !== "GET" && !mayWrite()) throw new NotSentError("not sent: this process may not write now");
      if (throttle.pausedUntil(method, target)) throw new Paused();
      sentAt = clock.now();
    };
    const record = (reply?: HttpReply, throttled = false) => {
      const status = reply?.status ?? 0;
      const code = (reply && status >= 400 && codesOf(reply)[0]) || "";
      const seconds = (clock.now() - sentAt) / 1000;
      log.trace({ status, ms: Math.round(seconds * 1000) }, `${method} ${url.pathname}`);
      options.onExchange?.({ request, seconds, waitedSeconds, status, code, throttled, reply });
    };

    // Checked early as well, because holding a request back at the last moment costs its connection.
    beforeSend();
    const sending = http({ method, url, headers, body, beforeSend, timeoutMs }, signal);
    const reply = await sending.catch((error: unknown) => {
      if (!signal.aborted && !(error instanceof Paused || error instanceof NotSentError)) record();
      throw error;
    });
    const throttled = isThrottled(reply);
    const busyMs = reply.status >= 400 ? retryAfterMs(reply, clock) : undefined;
    if (throttled) obeyLimit(options, request, reply);
    else if (busyMs) throttle.pause(method, target, "resource", busyMs);
    if (reply.status === 401) {
      main.discard(token);
      if (second) auxiliary?.discard(second);
    }
    record(reply, throttled);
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
        if (!(error instanceof Paused)) throw error;
      }
    }
  };
}
