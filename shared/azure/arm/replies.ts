// What Resource Manager's errors and headers mean.
import { isRecord } from "../../json.ts";
import { printable, truncate } from "../../text.ts";
import type { Clock } from "../../time.ts";
import { jsonOf, type HttpReply } from "../http.ts";
import { ArmError, type RequestIds } from "./arm.ts";
import { natureOf } from "./nature.ts";

const MAX_WAIT_MS = 3_600_000;
const DEFAULT_THROTTLE_MS = 5000;

/** With these, a 404 says that the question was wrong, not that the resource is gone. */
const MISDIRECTED_CODE = /^(Subscription|Invalid|NoRegisteredProvider|MissingSubscription)/;

/** Microsoft.Network writes the keys of some errors with capitals. */
function fieldOf(value: unknown, name: string): unknown {
  return isRecord(value) ? Object.entries(value).find(([key]) => key.toLowerCase() === name)?.[1] : undefined;
}

/** An error and its details, outermost first. */
function flatten(error: unknown, depth = 0): unknown[] {
  const details = depth < 4 ? fieldOf(error, "details") : undefined;
  return [error, ...(Array.isArray(details) ? details.flatMap((detail) => flatten(detail, depth + 1)) : [])];
}

export function partsOf(reply: HttpReply, name: "code" | "message" | "target"): string[] {
  const body = jsonOf(reply);
  const parts = flatten(fieldOf(body, "error") ?? body).map((error) => fieldOf(error, name));
  return [...new Set(parts.filter((part) => typeof part === "string"))];
}

export const codesOf = (reply: HttpReply): string[] => partsOf(reply, "code");

const saidIn = (reply: HttpReply) => partsOf(reply, "message").join(" ").replace(/\s+/g, " ").trim();

export function requestIdsOf({ headers }: HttpReply): RequestIds {
  const [requestId, correlationId] = [headers["x-ms-request-id"], headers["x-ms-correlation-request-id"]].map(
    (id) => id && printable(truncate(id, 80)),
  );
  return { ...(requestId && { requestId }), ...(correlationId && { correlationId }) };
}

/** `outcome` is like "Azure refused PUT loadBalancers/x". For an operation, `reply` is the one that ended it. */
export function armError(
  outcome: string,
  reply: HttpReply,
  operation?: { readonly accepted: HttpReply; readonly state: string },
): ArmError {
  const status = operation ? 0 : reply.status;
  const given = codesOf(reply);
  const codes = given.length === 0 && operation ? [operation.state] : given;
  const label = [...(status ? [status] : []), ...codes].join(" ");
  const said = saidIn(reply);
  const message = printable(truncate(`${outcome} (${label})${said && `: ${said}`}`, 900));
  const ids = requestIdsOf(operation?.accepted ?? reply);
  return new ArmError(status, codes, message, ids, natureOf(status, codes, said));
}

export function isThrottled(reply: HttpReply): boolean {
  return reply.status === 429 && natureOf(429, codesOf(reply), saidIn(reply)) === "throttled";
}

/** A proxy's 404 page, or a mistyped subscription, proves nothing about a resource. */
export function isAbsence(reply: HttpReply): boolean {
  const [code] = reply.status === 404 ? codesOf(reply) : [];
  return code !== undefined && !MISDIRECTED_CODE.test(code);
}

/** Whether a read that got this reply is worth sending again. */
export function isTransient(reply: HttpReply): boolean {
  return reply.status >= 400 && natureOf(reply.status, codesOf(reply), saidIn(reply)) !== "refused";
}

export function retryAfterMs({ headers }: HttpReply, clock: Clock): number | undefined {
  const text = headers["retry-after"]?.trim() ?? "";
  // A date is on the server's clock, which ours may differ from.
  const sentAt = Date.parse(headers.date ?? "") || clock.date().getTime();
  const ms = /^\d+(\.\d+)?$/.test(text) ? Number(text) * 1000 : Date.parse(text) - sentAt;
  return ms > 0 ? Math.min(ms, MAX_WAIT_MS) : undefined;
}

/** How long a throttled reply asks for. Without the header, its message may say. */
export function throttleMs(reply: HttpReply, clock: Clock): number {
  const seconds = Number(/(?:retried in|try again after) '?(\d+)'? seconds/.exec(saidIn(reply))?.[1]);
  return retryAfterMs(reply, clock) ?? Math.min(seconds * 1000 || DEFAULT_THROTTLE_MS, MAX_WAIT_MS);
}
