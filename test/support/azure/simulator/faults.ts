import { busy, GatewayRefusal, locked, Refusal, staleEtag, superseded, throttled } from "./errors.ts";
import { providerLimit } from "./rate-limits.ts";

/** What happens to one request in place of the usual. */
export type Fault = {
  /** The answer. The request has no effect. */
  refusal?: Refusal | ((call) => Refusal);
  /** The connection is reset before the request has had its effect, or after. */
  lose?: "request" | "reply";
  /** The answer, although the request has had its effect. */
  falseRefusal?: Refusal;
  /** How an accepted write's operation ends, and why. */
  operation?: "Failed" | "Canceled";
  error?: Refusal;
  notApplied?: boolean;
  /** How long the operation runs. */
  latencyMs?: number;
  /** The age of what a read shows, and whether a read by name may then miss a new resource. */
  staleMs?: number;
  missesNew?: boolean;
  emptyPage?: boolean;
};

const serverError = (status) => new Refusal(status, "InternalServerError", "An error occurred.");

export const faults = {
  refused: (status: number, code: string, message = `Refused with ${code}.`): Fault => ({
    refusal: new Refusal(status, code, message),
  }),
  /** By the provider that serves the request, in its words. */
  throttled: (seconds = 1): Fault => ({ refusal: (call) => throttled(seconds, providerLimit(call)) }),
  subscriptionThrottled: (seconds = 1): Fault => ({
    refusal: throttled(seconds, { by: "resource manager" }),
  }),
  /** These two 429s are not throttling. */
  locked: (): Fault => ({ refusal: ({ id }) => locked(id) }),
  gatewayError: (): Fault => ({ refusal: new GatewayRefusal() }),
  conflict: (): Fault => ({ refusal: ({ id }) => busy(id) }),
  staleEtag: (): Fault => ({ refusal: ({ id }) => staleEtag(id) }),
  serverError: (status = 500): Fault => ({ refusal: serverError(status) }),
  serverErrorAfterEffect: (): Fault => ({ falseRefusal: serverError(504) }),
  lostRequest: (): Fault => ({ lose: "request" }),
  lostReply: (): Fault => ({ lose: "reply" }),
  /** Leaves the resource Failed, showing what was asked for or, with `notApplied`, what it had. */
  failedOperation: ({ code = "InternalServerError", notApplied = false } = {}): Fault => ({
    operation: "Failed",
    error: new Refusal(500, code, `The operation failed with ${code}.`),
    notApplied,
  }),
  supersededOperation: (): Fault => ({ operation: "Canceled", error: superseded(), notApplied: true }),
  slowOperation: (latencyMs: number): Fault => ({ latencyMs }),
  staleRead: (staleMs = 1000, { missesNew = false } = {}): Fault => ({ staleMs, missesNew }),
  /** A page with no items and a link to the rest. */
  emptyPage: (): Fault => ({ emptyPage: true }),
};

/** A predicate, or the fields that a call must have: `{ method: "PUT", type: "loadBalancers" }`. */
export type Match = ((call) => unknown) | Record<string, string | number | RegExp>;

export function matcher(match: Match = {}) {
  if (typeof match === "function") return match;
  return (call) =>
    Object.entries(match).every(([field, wanted]) =>
      wanted instanceof RegExp
        ? wanted.test(call[field] ?? "")
        : String(call[field]).toLowerCase() === String(wanted).toLowerCase(),
    );
}

export class FaultPlan {
  #rules = new Set();

  /** `fault` may be a function of the call that returns a fault or nothing. */
  inject(match: Match, fault: Fault | ((call) => Fault | undefined), { times = Infinity } = {}) {
    const rule = {
      matches: matcher(match),
      fault,
      times,
      hits: 0,
      clear: () => void this.#rules.delete(rule),
    };
    this.#rules.add(rule);
    return rule as { hits: number; clear(): void };
  }

  clear() {
    this.#rules.clear();
  }

  pick(call): Fault | undefined {
    for (const rule of this.#rules) {
      if (rule.hits >= rule.times || !rule.matches(call)) continue;
      const fault = typeof rule.fault === "function" ? rule.fault(call) : rule.fault;
      if (!fault) continue;
      rule.hits++;
      return fault;
    }
  }
}
