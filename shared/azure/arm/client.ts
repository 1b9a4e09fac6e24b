// Resource Manager as raw JSON. The SDK's serialisers drop unknown properties and send no If-Match.
import pLimit, { type LimitFunction } from "p-limit";
import { isRecord } from "../../json.ts";
import { backoff, pause } from "../../time.ts";
import { armError, isAbsence, isTransient, requestIdsOf } from "./replies.ts";
import {
  createSender,
  NotSentError,
  obeyLimit,
  type ArmRequest,
  type Send,
  type SenderOptions,
} from "./sender.ts";
import { apiVersionOf, targetOf, urlOf } from "./target.ts";
import type { Arm, ArmError, ArmMethod, ArmResource, ArmWrite, Query, WriteResult } from "./arm.ts";
import { SignInError } from "../auth/credentials.ts";
import { jsonOf, type HttpReply } from "../http.ts";
import { awaitOperation } from "./operations.ts";

const READ_RETRIES = 3;
/** Losing sight of an operation costs more than a failed read does. */
const POLL_RETRIES = 5;

export interface ArmOptions extends SenderOptions {
  readonly azureStack: boolean;
  readonly pollSlowly: boolean;
}

/** "GET loadBalancers/kubernetes": the subscription and provider would only lengthen an Event. */
const labelOf = (method: string, id: string) =>
  `${method} ${id.replace(/^.*\/providers\/[^/]+\/|^\/subscriptions\/[^/]+\//i, "")}`;

function refusal(label: string, reply: HttpReply): Error {
  const error = armError(`Azure refused ${label}`, reply);
  // Callers take an ArmError with 404 as "gone".
  return reply.status === 404 && !isAbsence(reply) ? new Error(error.message) : error;
}

export class ArmClient implements Arm {
  readonly #options: ArmOptions;
  readonly #send: Send;
  readonly #lanes = new Map<string, { readonly limit: LimitFunction; users: number }>();

  constructor(options: ArmOptions) {
    this.#options = options;
    this.#send = createSender(options);
  }

  async get<T>(id: string, signal: AbortSignal, query?: Query): Promise<T | undefined> {
    const reply = await this.#read(this.#request("GET", id, query), READ_RETRIES, signal);
    return isAbsence(reply) ? undefined : (bodyOf(labelOf("GET", id), reply) as T);
  }

  async list<T>(collection: string, signal: AbortSignal, query?: Query): Promise<T[] | undefined> {
    const label = labelOf("GET", collection);
    const request = this.#request("GET", collection, query);
    const pages: T[][] = [];
    const visited = new Set<string>();
    for (let { url } = request; !visited.has(url.href);) {
      visited.add(url.href);
      const reply = await this.#read({ ...request, url }, READ_RETRIES, signal);
      if (isAbsence(reply)) {
        if (pages.length === 0) return undefined;
        throw new Error(`a page of ${label} has vanished, so the list is incomplete`);
      }
      const { value, nextLink } = bodyOf(label, reply);
      if (!Array.isArray(value)) throw new Error(`the reply to ${label} is not a list`);
      pages.push(value as T[]);
      if (typeof nextLink !== "string" || nextLink === "") return pages.flat();
      url = new URL(nextLink, url);
    }
    throw new Error(`the pages of ${label} go round in a circle`);
  }

  async write(write: ArmWrite, signal: AbortSignal): Promise<WriteResult> {
    const { method, id, body, etag, create, lane, onAccepted, endWait } = write;
    const label = labelOf(method, id);
    const base = this.#request(method, id);
    const request = {
      ...base,
      headers: { ...(etag && { "if-match": etag }), ...(create && { "if-none-match": "*" }) },
      body: body === undefined ? undefined : JSON.stringify(body),
    };
    const accepted = await this.#inLane(lane, () => this.#send(request, signal));
    const requestIds = requestIdsOf(accepted);
    if (method === "DELETE" && isAbsence(accepted)) return { requestIds };
    if (accepted.status >= 300) throw refusal(label, accepted);
    const resourceIn = (reply?: HttpReply) => {
      const shown = reply && method === "PUT" ? jsonOf(reply) : undefined;
      return isResource(shown) ? shown : undefined;
    };
    const first = onAccepted && resourceIn(accepted);
    if (first) onAccepted(first);

    const { clock, pollSlowly: slowly } = this.#options;
    const read = (url: URL, waiting: AbortSignal) => {
      // An operation has a budget of its own, so a pause of its resource's reads does not cover it.
      const own = url.pathname === base.url.pathname ? {} : { id: url.pathname, root: url.pathname };
      return this.#read({ method: "GET", url, target: { ...base.target, ...own } }, POLL_RETRIES, waiting);
    };
    const onFailed = (error: ArmError, reply: HttpReply) => {
      if (error.nature === "throttled") obeyLimit(this.#options, base, reply);
    };
    const waiting = endWait ? AbortSignal.any([signal, endWait]) : signal;
    try {
      const last = await awaitOperation(
        { label, url: base.url, accepted, read, onFailed, slowly, clock },
        waiting,
      );
      return { resource: resourceIn(last), requestIds };
    } catch (error) {
      if (endWait?.aborted && error === endWait.reason) return { requestIds };
      throw error;
    }
  }

  pausedUntil(method: ArmMethod, id: string): Date | undefined {
    return this.#options.throttle.pausedUntil(method, targetOf(id));
  }

  msUntilRoom(method: ArmMethod, id: string, count: number): number {
    return this.#options.throttle.msUntilRoom(method, targetOf(id), count);
  }

  #request(method: ArmRequest["method"], id: string, query?: Query): ArmRequest {
    const target = targetOf(id);
    const version = apiVersionOf(target, this.#options.azureStack);
    return { method, target, url: urlOf(this.#options.endpoint, id, { "api-version": version, ...query }) };
  }

  /** Retries what may pass. The last reply is returned whatever it says. */
  async #read(request: ArmRequest, retries: number, signal: AbortSignal): Promise<HttpReply> {
    const { clock } = this.#options;
    for (let attempt = 1; ; attempt++) {
      try {
        const reply = await this.#send(request, signal);
        if (attempt > retries || !isTransient(reply)) return reply;
      } catch (error) {
        const hopeless = error instanceof NotSentError || (error instanceof SignInError && error.refused);
        if (attempt > retries || hopeless) throw error;
      }
      // Any Retry-After is waited out by the throttle.
      await pause(backoff(attempt, 300, 10_000, clock), signal, clock);
      signal.throwIfAborted();
    }
  }

  async #inLane<T>(lane: ArmWrite["lane"], work: () => Promise<T>): Promise<T> {
    if (!lane) return work();
    const entry = this.#lanes.get(lane.name) ?? { limit: pLimit(Math.max(lane.width, 1)), users: 0 };
    this.#lanes.set(lane.name, entry);
    entry.users++;
    try {
      return await entry.limit(work);
    } finally {
      if (--entry.users === 0) this.#lanes.delete(lane.name);
    }
  }
}

function isResource(body: unknown): body is ArmResource {
  return isRecord(body) && typeof body.id === "string" && isRecord(body.properties);
}

function bodyOf(label: string, reply: HttpReply): Record<string, unknown> {
  if (reply.status !== 200) throw refusal(label, reply);
  const body = jsonOf(reply);
  if (!isRecord(body)) throw new Error(`the reply to ${label} is not a JSON object`);
  return body;
}
