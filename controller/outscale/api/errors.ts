import { printable, truncate } from "../../../shared/text.ts";

export type ErrorKind =
  "throttled" | "unavailable" | "denied" | "not-found" | "conflict" | "quota" | "invalid";

export const LOAD_BALANCER_BUSY = "6031";
export const GROUP_IN_USE = "9085";
export const NO_SUCH_GROUP = "5020";
export const NO_SUCH_LOAD_BALANCER = ["5030", "LoadBalancerNotFound"];
/** The limit of one operation, where code 24 is the account's. */
export const CALL_THROTTLED = "25";

const DENIED =
  /^(1|5|7|14|20|4000|4120|AccessDenied|AuthFailure|InvalidClientTokenId|SignatureDoesNotMatch)$/;

function kindOf(status: number, code: string): ErrorKind {
  const number = Number(code);
  if (status === 429 || (status === 503 && code === "6") || code === "Throttling") return "throttled";
  if (status >= 500) return "unavailable";
  if (status === 401 || status === 403 || DENIED.test(code)) return "denied";
  if ((number >= 5000 && number < 6000) || code.endsWith("NotFound")) return "not-found";
  if (number >= 10_000 && number < 11_000) return "quota";
  if (status === 409 || (number >= 6000 && number < 7000) || (number >= 9000 && number < 10_000)) {
    return "conflict";
  }
  return "invalid";
}

/** A refusal by either API. `action` is the call's name in an access policy, such as "api:ReadVms". */
export class OutscaleError extends Error {
  override readonly name = "OutscaleError";
  readonly code: string;
  readonly kind: ErrorKind;
  readonly retryAfterMs: number;
  /** Kept out of the message, where it would make every attempt's failure look new. */
  readonly requestId: string;

  constructor(action: string, status: number, { code = "", detail = "", retryAfterMs = 0, requestId = "" }) {
    const kind = kindOf(status, code);
    const remedies: Partial<Record<ErrorKind, string>> = {
      denied: `Check the access key, the secret key, the region and this machine's clock, and that the access policy allows ${action}.`,
      quota: "Free some resources, or ask OUTSCALE to raise the quota.",
      throttled: "Lower --oapi-rate-limit if this goes on.",
    };
    const said = printable(truncate(detail.replace(/\.$/, ""), 400));
    const cause = `OUTSCALE refused ${action} with HTTP ${status}${code && `, code ${printable(code)}`}${said && `: ${said}`}.`;
    super([cause, remedies[kind]].filter(Boolean).join(" "));
    this.code = code;
    this.kind = kind;
    this.retryAfterMs = retryAfterMs;
    this.requestId = printable(truncate(requestId, 100));
  }
}

/** The call may or may not have taken effect. */
export class NetworkError extends Error {
  override readonly name = "NetworkError";
}

/** Whether the call surely changed nothing, and would be refused again. */
export const isRefusal = (error: unknown): error is OutscaleError =>
  isKind(error, "denied", "invalid", "quota", "not-found");

export function isKind(error: unknown, ...kinds: ErrorKind[]): error is OutscaleError {
  return error instanceof OutscaleError && kinds.includes(error.kind);
}
