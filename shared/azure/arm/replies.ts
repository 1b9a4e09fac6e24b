// What Resource Manager's errors and headers mean.
import { printable, truncate } from "../../text.ts";
import { ArmError } from "./arm.ts";
import { isRecord } from "../config/types.ts";
import { jsonOf, type HttpReply } from "../http.ts";

const MAX_WAIT_MS = 3_600_000;

/** With these, a 429 says that one resource is locked, and other requests may go on. */
const BUSY_CODES = [
  "RetryableError",
  "RetryableErrorDueToAnotherOperation",
  "AnotherOperationInProgress",
  "ReferencedResourceNotProvisioned",
];
const THROTTLED_CODE = /throttl|toomanyrequests/i;

/** With these, a 404 says that the question was wrong, not that the resource is gone. */
const MISDIRECTED_CODE = /^(Subscription|Invalid|NoRegisteredProvider|MissingSubscription)/;

/** An error and its details, outermost first. */
function flatten(error: unknown, depth = 0): Record<string, unknown>[] {
  if (!isRecord(error) || depth > 4) return [];
  const details: unknown[] = Array.isArray(error.details) ? error.details : [];
  return [error, ...details.flatMap((detail) => flatten(detail, depth + 1))];
}

function partsOf(body: unknown, field: "code" | "message"): string[] {
  const errors = flatten(isRecord(body) ? (body.error ?? body) : undefined);
  return [...new Set(errors.map((error) => error[field]).filter((part) => typeof part === "string"))];
}

export const codesOf = (reply: HttpReply): string[] => partsOf(jsonOf(reply), "code");

/** `outcome` is like "Azure refused PUT loadBalancers/x". It stands in for the code if `body` has none. */
export function armError(status: number, outcome: string, body: unknown, fallbackCode?: string): ArmError {
  const given = partsOf(body, "code");
  const codes = given.length === 0 && fallbackCode ? [fallbackCode] : given;
  const label = [...(status ? [status] : []), ...codes].join(" ");
  const said = partsOf(body, "message").join(" ").replace(/\s+/g, " ").trim();
  return new ArmError(status, codes, printable(truncate(`${outcome} (${label})${said && `: ${said}`}`, 900)));
}

export function isThrottled(reply: HttpReply): boolean {
  if (reply.status !== 429) return false;
  const codes = codesOf(reply);
  return codes.some((code) => THROTTLED_CODE.test(code)) || !codes.some((code) => BUSY_CODES.includes(code));
}

/** A proxy's 404 page, or a mistyped subscription, proves nothing about a resource. */
export function isAbsence(reply: HttpReply): boolean {
  const [code] = reply.status === 404 ? codesOf(reply) : [];
  return code !== undefined && !MISDIRECTED_CODE.test(code);
}

export const isTransient = (status: number): boolean => [408, 429, 500, 502, 503, 504].includes(status);

export function retryAfterMs({ headers }: HttpReply): number | undefined {
  const text = headers["retry-after"]?.trim() ?? "";
  const ms = /^\d+(\.\d+)?$/.test(text) ? Number(text) * 1000 : Date.parse(text) - Date.now();
  return ms > 0 ? Math.min(ms, MAX_WAIT_MS) : undefined;
}
