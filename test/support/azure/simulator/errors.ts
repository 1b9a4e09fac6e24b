/** Whose limit a request ran into. Compute names its `policy`. */
export type Limit = { by: "resource manager" | "network" | "compute"; policy?: string };

/** What ARM answers when it refuses. `details` are nested under the main error. */
export class Refusal extends Error {
  status: number;
  code: string;
  details: { code: string; message?: string; target?: string }[];
  retryAfter: number | undefined;
  limit: Limit | undefined;

  constructor(status, code, message, { details = [], retryAfter = undefined, limit = undefined } = {}) {
    super(message);
    Object.assign(this, { status, code, details, retryAfter, limit });
  }

  get body() {
    const { code, message } = this;
    return { error: { code, message, details: this.details.map((detail) => ({ message, ...detail })) } };
  }
}

/** Refuses with 400 unless `condition` holds. */
export function demand(condition: unknown, code: string, message: string) {
  if (!condition) throw new Refusal(400, code, message);
}

export function demandAtMost(count: number, limit: number, code: string, what: string) {
  demand(count <= limit, code, `There would be ${count} ${what}; the limit is ${limit}.`);
}

export function demandBetween(value: unknown, low: number, high: number, code: string, what: string) {
  const valid = Number.isInteger(value) && value >= low && value <= high;
  demand(valid, code, `${what} is ${value}; it must be from ${low} to ${high}.`);
}

export function demandUnique(keys: unknown[], code: string, what: string) {
  const seen = new Set();
  for (const key of keys) {
    demand(!seen.has(key), code, `Two ${what}: ${key}.`);
    seen.add(key);
  }
}

/** The member of an enumeration that `value` spells in any case. */
export function oneOf(value: unknown, members: string[], what: string): string {
  const member = members.find((member) => member.toLowerCase() === String(value).toLowerCase());
  demand(member, "InvalidRequestFormat", `${what} is ${value}; it must be one of ${members.join(", ")}.`);
  return member;
}

export const notFound = (id, code = "ResourceNotFound") =>
  new Refusal(404, code, `The resource ${id} was not found.`);

export const busy = (id) =>
  /\/Microsoft\.Compute\//i.test(id)
    ? new Refusal(409, "Conflict", "The request failed due to conflict with a concurrent request.")
    : new Refusal(409, "AnotherOperationInProgress", `Another operation on ${id} is in progress.`);

/** Microsoft.Network's 429, where only the detail tells a locked resource from throttling. */
export const retryable = (code: string, message: string, retryAfter: number, limit?: Limit) =>
  new Refusal(429, "RetryableError", "A retryable error occurred.", {
    details: [{ code, message }],
    retryAfter,
    limit,
  });

export const locked = (id) =>
  retryable("RetryableErrorDueToAnotherOperation", `Another operation is updating resource ${id}.`, 1);

/** A passing fault of Microsoft.Network's gateway, whose keys have capitals. */
export class GatewayRefusal extends Refusal {
  constructor() {
    super(429, "GatewayError", "Error occurred in resource provider infrastructure services.");
  }

  get body() {
    const Details = [{ Code: this.code, Message: this.message, Target: null }];
    return { Error: { Details, InnerError: "A retryable error occurred." } };
  }
}

export function staleEtag(id: string) {
  const details = /\/Microsoft\.Compute\//i.test(id) ? [] : [{ code: "PreconditionFailedEtagMismatch" }];
  return new Refusal(412, "PreconditionFailed", "The etag is not the resource's present one.", { details });
}

/** Each of the three spells throttling in its own way. */
export function throttled(retryAfter: number, { by, policy }: Limit) {
  const limit = { by, policy };
  const wait = `The call can be retried in ${retryAfter} seconds.`;
  if (by === "network") {
    const message = `The number of calls exceeds Microsoft.Network throttling limit. ${wait}`;
    return retryable("RetryableErrorDueToTooManyCalls", message, retryAfter, limit);
  }
  if (by === "resource manager") {
    const message = `Number of requests for the subscription exceeded the limit. ${wait}`;
    return new Refusal(429, "SubscriptionRequestsThrottled", message, { retryAfter, limit });
  }
  const message = "The server rejected the request because too many requests have been received.";
  const detail = {
    code: "TooManyRequests",
    message: JSON.stringify({ operationGroup: policy }),
    target: policy,
  };
  return new Refusal(429, "OperationNotAllowed", message, { details: [detail], retryAfter, limit });
}

export const superseded = () =>
  new Refusal(409, "Canceled", "A later operation replaced this one.", {
    details: [{ code: "CanceledAndSupersededDueToAnotherOperation" }],
  });
