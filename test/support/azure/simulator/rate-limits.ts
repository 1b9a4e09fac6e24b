import { throttled } from "./errors.ts";
import { lower, parsePath } from "./ids.ts";

// Each is a bucket's size and its refill per second.
const ARM = { reads: [250, 25], writes: [200, 10], deletes: [200, 10] };
const NETWORK = { reads: [10_000, 10_000 / 300], changes: [1000, 1000 / 300] };
const perMinute = (size, refill) => [size, refill / 60];
const COMPUTE = {
  "get virtualmachines": { resource: perMinute(36, 12), all: perMinute(24_000, 8000) },
  "list virtualmachines": { all: perMinute(900, 300) },
  "get virtualmachinescalesets": { resource: perMinute(36, 12), all: perMinute(2400, 800) },
  "list virtualmachinescalesets": { all: perMinute(1080, 360) },
  "get virtualmachinescalesets/virtualmachines": { resource: perMinute(36, 12), all: perMinute(6000, 2000) },
  "get locations/operations": { resource: perMinute(45, 15), all: perMinute(15_000, 5000) },
  update: { resource: perMinute(12, 4), all: perMinute(1500, 500) },
};

/** The token buckets of Resource Manager, Microsoft.Network and Microsoft.Compute. */
export class RateLimits {
  #buckets = new Map();

  /** Takes a token from every bucket that the call counts in, or refuses. Returns the reply's headers. */
  take(call) {
    const now = performance.now() / 1000;
    const category = { GET: "reads", DELETE: "deletes" }[call.method] ?? "writes";
    const buckets = limitsOf(call, category).map(([name, [size, refill]]) => {
      const key = lower(`${call.subscription} ${name}`);
      const bucket = this.#buckets.get(key) ?? { tokens: size, at: now, refill };
      this.#buckets.set(key, bucket);
      return Object.assign(bucket, {
        tokens: Math.min(size, bucket.tokens + (now - bucket.at) * refill),
        at: now,
      });
    });
    const wait = Math.max(...buckets.map(({ tokens, refill }) => (1 - tokens) / refill));
    if (wait > 0) throw throttled(Math.ceil(wait));
    for (const bucket of buckets) bucket.tokens--;
    return { [`x-ms-ratelimit-remaining-subscription-${category}`]: String(Math.floor(buckets[0].tokens)) };
  }
}

function limitsOf(call, category: string) {
  const { provider, type, collection } = parsePath(call.id) ?? {};
  const limits = [[category, ARM[category]]];
  if (lower(provider) === "microsoft.network") {
    const name = category === "reads" ? "reads" : "changes";
    limits.push([`network ${name}`, NETWORK[name]]);
  } else if (lower(provider) === "microsoft.compute") {
    const action = category === "reads" ? lower(`${collection ? "list" : "get"} ${type}`) : "update";
    const { resource, all } = COMPUTE[action] ?? {};
    if (resource) limits.push([`${action} ${call.id}`, resource]);
    if (all) limits.push([`${action} ${type}`, all]);
  }
  return limits;
}
