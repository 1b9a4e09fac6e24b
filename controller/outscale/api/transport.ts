// Signs and sends calls to both APIs. This is the only layer that paces or repeats a call.
import { setTimeout as sleep } from "node:timers/promises";
import { AwsV4Signer } from "aws4fetch";
import { XMLParser } from "fast-xml-parser";
import pRetry from "p-retry";
import { request, type Dispatcher } from "undici";
import { z } from "zod";
import { errorCode } from "../../../shared/errors.ts";
import type { Logger } from "../../../shared/log.ts";
import { LOAD_BALANCER_BUSY, isKind, OutscaleError } from "./errors.ts";
import { observeCall } from "./metrics.ts";

export interface Credentials {
  readonly accessKey: string;
  readonly secretKey: string;
  readonly region: string;
}

export interface Limits {
  readonly callsPerSecond: number;
  readonly retries: number;
  readonly waitMinMs: number;
  readonly waitMaxMs: number;
}

export interface TransportOptions {
  readonly credentials: Credentials;
  readonly endpoints: { readonly api: string; readonly lbu: string };
  readonly dispatcher: Dispatcher;
  readonly limits: Limits;
  readonly userAgent: string;
  /** Runs just before each attempt at a write, and throws if we may no longer write. */
  readonly beforeWrite: () => void;
  readonly log: Logger;
}

/** A "once" call is not sent again if it may have taken effect. The next read shows whether it did. */
export type Effect = "read" | "idempotent" | "once";

export interface Call<T> {
  readonly operation: string;
  readonly effect: Effect;
  readonly reply: z.ZodType<T>;
}

const TIMEOUT_MS = 60_000;
const MAX_RETRY_AFTER_MS = 5 * 60_000;
/** Failures that come before any of the request is sent. */
const UNSENT = new Set(["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"]);

const xml = new XMLParser({
  parseTagValue: false,
  removeNSPrefix: true,
  isArray: (name) => name === "member",
});

const text = z.string().catch("");
const oapiRefusal = z
  .object({ Errors: z.tuple([z.object({ Code: z.string(), Type: text, Details: text })], z.unknown()) })
  .transform(({ Errors: [{ Code, Type, Details }] }) => ({ code: Code, detail: Details || Type }));
const elbRefusal = z
  .object({ ErrorResponse: z.object({ Error: z.object({ Code: z.string(), Message: text }) }) })
  .transform(({ ErrorResponse: { Error: error } }) => ({ code: error.Code, detail: error.Message }));

/** The headers that authenticate a POST of `body`. */
export async function sign(
  { accessKey, secretKey, region }: Credentials,
  message: { url: string; service: string; body: string; datetime?: string },
): Promise<Record<string, string>> {
  const signer = new AwsV4Signer({ ...message, accessKeyId: accessKey, secretAccessKey: secretKey, region });
  return { authorization: await signer.authHeader(), "x-amz-date": signer.datetime };
}

/** The document in either API's format, or undefined for anything else, such as a proxy's error page. */
function decode(body: string): unknown {
  try {
    return body.trimStart().startsWith("<") ? xml.parse(body) : JSON.parse(body);
  } catch {
    return undefined;
  }
}

function mayRepeat(error: unknown, effect: Effect): boolean {
  if (error instanceof OutscaleError) {
    if (error.kind === "throttled" || error.code === LOAD_BALANCER_BUSY) return true;
    return error.kind === "unavailable" && effect !== "once";
  }
  if (!(error instanceof NetworkError)) return false;
  const code = errorCode(error.cause) ?? "";
  return UNSENT.has(code) || (effect !== "once" && !/CERT|SSL|TLS|VERIFY/.test(code));
}

export class NetworkError extends Error {
  override readonly name = "NetworkError";
}

interface Message {
  readonly url: string;
  readonly service: string;
  readonly type: string;
  readonly body: string;
}

export class Transport {
  readonly #options: TransportOptions;
  #nextTurn = 0;
  #pausedUntil = 0;

  constructor(options: TransportOptions) {
    this.#options = options;
  }

  oapi<T>(call: Call<T>, fields: object, signal: AbortSignal): Promise<T> {
    const url = `${this.#options.endpoints.api}/${call.operation}`;
    const message = { url, service: "api", type: "application/json", body: JSON.stringify(fields) };
    return this.#send(call, message, signal);
  }

  elb<T>(call: Call<T>, fields: Record<string, string>, signal: AbortSignal): Promise<T> {
    const message = {
      url: `${this.#options.endpoints.lbu}/`,
      service: "elasticloadbalancing",
      type: "application/x-www-form-urlencoded",
      body: new URLSearchParams({ Action: call.operation, Version: "2012-06-01", ...fields }).toString(),
    };
    return this.#send(call, message, signal);
  }

  #send<T>(call: Call<T>, message: Message, signal: AbortSignal): Promise<T> {
    const { limits, beforeWrite } = this.#options;
    const attempt = async () => {
      await this.#awaitTurn(signal);
      const headers = await sign(this.#options.credentials, message);
      if (call.effect !== "read") beforeWrite();
      return observeCall(call.operation, this.#exchange(call, message, headers, signal));
    };
    return pRetry(attempt, {
      signal,
      retries: limits.retries,
      minTimeout: limits.waitMinMs,
      maxTimeout: limits.waitMaxMs,
      randomize: true,
      onFailedAttempt: ({ error }) => {
        if (!isKind(error, "throttled")) return;
        // The limit is the account's, so every other call waits too.
        const waitMs = Math.min(error.retryAfterMs || limits.waitMinMs, MAX_RETRY_AFTER_MS);
        this.#pausedUntil = Math.max(this.#pausedUntil, performance.now() + waitMs);
      },
      shouldRetry: ({ error }) => mayRepeat(error, call.effect),
    });
  }

  /** Calls are evenly spaced, because the cloud counts per second and allows no burst. */
  async #awaitTurn(signal: AbortSignal): Promise<void> {
    let turn: number;
    do {
      const now = performance.now();
      turn = Math.max(now, this.#nextTurn, this.#pausedUntil);
      this.#nextTurn = turn + 1000 / this.#options.limits.callsPerSecond;
      if (turn > now) await sleep(turn - now, undefined, { signal });
    } while (turn < this.#pausedUntil);
  }

  async #exchange<T>(
    { operation, reply }: Call<T>,
    { url, service, type, body }: Message,
    signature: Record<string, string>,
    signal: AbortSignal,
  ): Promise<T> {
    const { dispatcher, userAgent, log } = this.#options;
    const action = `${service}:${operation}`;
    const { host } = new URL(url);
    const { statusCode, headers, document } = await request(url, {
      method: "POST",
      headers: { ...signature, "content-type": type, "user-agent": userAgent },
      body,
      dispatcher,
      signal,
      headersTimeout: TIMEOUT_MS,
      bodyTimeout: TIMEOUT_MS,
    })
      .then(async (response) => ({ ...response, document: decode(await response.body.text()) }))
      .catch((cause: unknown) => {
        signal.throwIfAborted();
        throw new NetworkError(`No answer to ${action} from ${host}`, { cause });
      });
    log.debug({ action, status: statusCode }, "Called OUTSCALE");

    if (statusCode !== 200) {
      const refusal = oapiRefusal.or(elbRefusal).safeParse(document).data;
      const retryAfterMs = Number(headers["retry-after"]) * 1000 || 0;
      throw new OutscaleError(action, statusCode, { ...refusal, retryAfterMs });
    }
    const parsed = reply.safeParse(document);
    if (parsed.success) return parsed.data;
    const where = parsed.error.issues[0]?.path.join(".");
    throw new NetworkError(
      `The answer to ${action} from ${host} is not OUTSCALE's${where ? ` (at ${where})` : ""}. Check the endpoint and any proxy.`,
    );
  }
}
