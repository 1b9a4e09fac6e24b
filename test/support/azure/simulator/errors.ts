/** What ARM answers when it refuses. `details` are the codes nested under the main one. */
export class Refusal extends Error {
  status: number;
  code: string;
  details: string[];
  retryAfter: number | undefined;

  constructor(status, code, message, { details = [], retryAfter = undefined } = {}) {
    super(message);
    this.status = status;
    this.code = code;
    this.details = details;
    this.retryAfter = retryAfter;
  }

  get body() {
    const { code, message } = this;
    return { error: { code, message, details: this.details.map((code) => ({ code, message })) } };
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

export const notFound = (id) => new Refusal(404, "ResourceNotFound", `The resource ${id} was not found.`);

export const busy = (id) =>
  new Refusal(409, "AnotherOperationInProgress", `Another operation on ${id} is in progress.`);

export const locked = (id, detail = "RetryableErrorDueToAnotherOperation") =>
  new Refusal(429, "RetryableError", `Another operation holds ${id}.`, { details: [detail], retryAfter: 1 });

export const staleEtag = (details = ["PreconditionFailedEtagMismatch"]) =>
  new Refusal(412, "PreconditionFailed", "The etag is not the resource's present one.", { details });

export const throttled = (retryAfter) =>
  new Refusal(429, "TooManyRequests", `Too many requests. Try again in ${retryAfter} s.`, { retryAfter });

export const superseded = () =>
  new Refusal(409, "Canceled", "A later operation replaced this one.", {
    details: ["CanceledAndSupersededDueToAnotherOperation"],
  });
