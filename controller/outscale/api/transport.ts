// Sends calls to both APIs and reads their replies. This is the only layer that paces or repeats a call.
import { XMLParser } from "fast-xml-parser";
import { z } from "zod";
import { errorCode } from "../../../shared/errors.ts";
import { isRecord } from "../../../shared/json.ts";
import type { Logger } from "../../../shared/log.ts";
import { backoff, pause, type Clock } from "../../../shared/time.ts";
import type { Connection, Message, Reply } from "./connection.ts";
import { CALL_THROTTLED, LOAD_BALANCER_BUSY, NetworkError, OutscaleError } from "./errors.ts";
import { observeCall } from "./metrics.ts";

export interface Limits {
  readonly callsPerSecond: number;
  readonly retries: number;
  readonly waitMinMs: number;
  readonly waitMaxMs: number;
}

export interface TransportOptions {
  readonly connection: Connection;
  readonly limits: Limits;
  /** Runs just before each attempt at a write, and throws if we may no longer write. */
  readonly beforeWrite: () => void;
  readonly clock: Clock;
  readonly log: Logger;
}

/** A "once" call is not sent again if it may have taken effect. The next read shows whether it did. */
export type Effect = "read" | "idempotent" | "once";

export interface Call<T> {
  readonly operation: string;
  readonly effect: Effect;
  readonly reply: z.ZodType<T>;
  /** Gets the ID of the request that succeeded. */
  readonly onRequestId?: (id: string | undefined) => void;
}

/** Only so that one absurd header cannot stop the controller for good. */
const MAX_RETRY_AFTER_MS = 60 * 60_000;
/** Failures that come before any of the request is sent. */
const UNSENT = new Set(["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN", "UND_ERR_CONNECT_TIMEOUT"]);
const WHOLE_ACCOUNT = "";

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
const refusal = oapiRefusal.or(elbRefusal);

const identified = z.object({ RequestId: z.string() });
const requestIdOf = (document: unknown): string | undefined =>
  Object.values(document ?? {})
    .flatMap((part: unknown) => [part, isRecord(part) && part.ResponseMetadata])
    .map((part) => identified.safeParse(part).data?.RequestId)
    .find(Boolean);

const withoutRequestId = (body: string): string => body.replace(/("RequestId":"|<RequestId>)[\w-]+/, "$1");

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

/** What all calls of the process share. */
interface Pace {
  nextTurn: number;
  /** By operation, or WHOLE_ACCOUNT. */
  readonly pauses: Map<string, { readonly until: number; readonly error: OutscaleError }>;
}

export class Transport {
  readonly #options: TransportOptions;
  readonly #patienceMs: number;
  readonly #pace: Pace;
  /** By operation, the last reply to a read. Most say the same as the one before, and are not parsed again. */
  readonly #lastRead = new Map<string, { content: string; schema: z.ZodType; value: unknown }>();

  constructor(options: TransportOptions, patienceMs = Infinity, pace?: Pace) {
    this.#options = options;
    this.#patienceMs = patienceMs;
    this.#pace = pace ?? { nextTurn: -Infinity, pauses: new Map() };
  }

  /** For a caller that has other work and comes back by itself: a call fails sooner than wait longer than this. */
  withPatience(patienceMs: number): Transport {
    return new Transport(this.#options, patienceMs, this.#pace);
  }

  oapi<T>(call: Call<T>, fields: object, signal: AbortSignal): Promise<T> {
    const { operation } = call;
    return this.#send(call, { service: "api", operation, body: JSON.stringify(fields) }, signal);
  }

  elb<T>(call: Call<T>, fields: Record<string, string>, signal: AbortSignal): Promise<T> {
    const { operation } = call;
    const body = new URLSearchParams({ Action: operation, Version: "2012-06-01", ...fields }).toString();
    return this.#send(call, { service: "elasticloadbalancing", operation, body }, signal);
  }

  async #send<T>(call: Call<T>, message: Message, signal: AbortSignal): Promise<T> {
    const { limits, clock } = this.#options;
    const deadline = clock.now() + this.#patienceMs;
    for (let failures = 1; ; failures++) {
      await this.#awaitTurn(call.operation, deadline, signal);
      try {
        return await this.#exchange(call, message, signal);
      } catch (error) {
        if (error instanceof OutscaleError) this.#notePause(call.operation, error);
        const waitMs = backoff(failures, limits.waitMinMs, limits.waitMaxMs, clock);
        if (failures > limits.retries || !mayRepeat(error, call.effect) || clock.now() + waitMs > deadline)
          throw error;
        await pause(waitMs, signal, clock);
      }
    }
  }

  #notePause(operation: string, error: OutscaleError): void {
    const { limits, clock } = this.#options;
    const throttled = error.kind === "throttled";
    if (!throttled && error.retryAfterMs === 0) return;
    const scope = throttled && error.code !== CALL_THROTTLED ? WHOLE_ACCOUNT : operation;
    const until = clock.now() + (error.retryAfterMs || limits.waitMinMs);
    if (until > (this.#pace.pauses.get(scope)?.until ?? -Infinity))
      this.#pace.pauses.set(scope, { until, error });
  }

  /** Calls are evenly spaced, because the cloud counts per second and allows no burst. */
  async #awaitTurn(operation: string, deadline: number, signal: AbortSignal): Promise<void> {
    const { limits, clock } = this.#options;
    const pace = this.#pace;
    for (let turn: number | undefined; ;) {
      signal.throwIfAborted();
      const now = clock.now();
      const paused = [WHOLE_ACCOUNT, operation]
        .map((scope) => pace.pauses.get(scope))
        .find((item) => item && item.until > now);
      if (paused && paused.until > deadline) throw paused.error;
      if (paused) turn = undefined;
      else if (turn === undefined) {
        turn = Math.max(now, pace.nextTurn);
        pace.nextTurn = turn + 1000 / limits.callsPerSecond;
      }
      const until = paused?.until ?? turn ?? now;
      if (until <= now) return;
      await pause(Math.ceil(until - now), signal, clock);
    }
  }

  async #exchange<T>(call: Call<T>, message: Message, signal: AbortSignal): Promise<T> {
    const { connection, beforeWrite, clock, log } = this.#options;
    const action = `${message.service}:${call.operation}`;
    const host = connection.hostOf(message);
    const finish = observeCall(call.operation);
    const progress = { forbidden: false };
    const beforeSend = () => {
      progress.forbidden = true;
      if (call.effect !== "read") beforeWrite();
      progress.forbidden = false;
    };
    const reply = await connection.send(message, beforeSend, signal).catch((cause: unknown) => {
      signal.throwIfAborted();
      if (progress.forbidden) throw cause;
      finish("no-answer");
      throw new NetworkError(`No answer to ${action} from ${host}`, { cause });
    });
    log.debug({ action, status: reply.status }, "Called OUTSCALE");

    const isPlainRead = call.effect === "read" && reply.status === 200 && !call.onRequestId;
    const content = isPlainRead ? withoutRequestId(reply.body) : undefined;
    const last = this.#lastRead.get(call.operation);
    if (last?.schema === call.reply && last.content === content) {
      finish("ok");
      return last.value as T;
    }

    const document = decode(reply.body);
    if (reply.status !== 200) {
      const said = { ...refusal.safeParse(document).data, retryAfterMs: retryAfterMs(reply, clock) };
      const error = new OutscaleError(action, reply.status, { ...said, requestId: requestIdOf(document) });
      finish(error.kind);
      throw error;
    }
    call.onRequestId?.(requestIdOf(document));
    const parsed = call.reply.safeParse(document);
    finish(parsed.success ? "ok" : "no-answer");
    if (parsed.success && content)
      this.#lastRead.set(call.operation, { content, schema: call.reply, value: parsed.data });
    if (parsed.success) return parsed.data;
    const where = parsed.error.issues[0]?.path.join(".");
    throw new NetworkError(
      `The answer to ${action} from ${host} is not OUTSCALE's${where ? ` (at ${where})` : ""}. Check the endpoint and any proxy.`,
    );
  }
}

/** The header holds seconds or a date. */
function retryAfterMs({ retryAfter = "" }: Reply, clock: Clock): number {
  const ms = Number.isNaN(Number(retryAfter))
    ? Date.parse(retryAfter) - clock.date().getTime()
    : Number(retryAfter) * 1000;
  return ms > 0 ? Math.min(ms, MAX_RETRY_AFTER_MS) : 0;
}
