// The token buckets of Resource Manager, Microsoft.Network and Microsoft.Compute.
import { throttled, type Limit } from "./errors.ts";
import { lower, parsePath, rootOf } from "./ids.ts";
import type { Store } from "./store.ts";

/** A bucket's size and its refill per second. */
type Bucket = [size: number, refill: number];
type Budget = Limit & { key: string; bucket: Bucket; charge?: number };

const ARM: Record<string, Bucket> = { reads: [250, 25], writes: [200, 10], deletes: [200, 10] };
const NETWORK: Record<string, Bucket> = { reads: [10_000, 10_000 / 300], changes: [1000, 1000 / 300] };

/** Compute's buckets hold three minutes' refill. */
const holding = (size: number): Bucket => [size, size / 180];
const INSTANCES = "virtualmachinescalesets/virtualmachines";

/** The policy's name, and the sizes of its buckets for one resource and for the subscription. */
const COMPUTE: Record<string, [policy: string, resource: number, subscription: number]> = {
  "get virtualmachines": ["LowCostGet", 36, 24_000],
  "list virtualmachines": ["HighCostGet", 0, 900],
  "get virtualmachinescalesets": ["GetVMScaleSet", 36, 2400],
  "list virtualmachinescalesets": ["HighCostGetVMScaleSet", 0, 1080],
  [`list ${INSTANCES}`]: ["HighCostGetVMScaleSet", 30, 1080],
  [`get ${INSTANCES}`]: ["GetVMScaleSetVM", 36, 6000],
  "get locations/operations": ["GetOperation", 45, 15_000],
  "put virtualmachines": ["UpdateVM", 12, 1500],
  "put virtualmachinescalesets": ["CreateVMScaleSet", 12, 375],
  [`put ${INSTANCES}`]: ["UpdateVMScaleSetVM", 12, 1500],
  "delete virtualmachines": ["DeleteVM", 12, 1500],
  "delete virtualmachinescalesets": ["DeleteVMScaleSet", 12, 525],
  [`delete ${INSTANCES}`]: ["DeleteVMScaleSetVM", 12, 1500],
};
const VIEWS = "VMScaleSetVMViewsSubscriptionMaximum";

export class RateLimits {
  #store: Store;
  #buckets = new Map<string, { tokens: number; at: number }>();

  constructor(store: Store) {
    this.#store = store;
  }

  /** Takes from every bucket that the call counts in, or refuses. Returns the reply's headers. */
  take(call) {
    const { clock, settings } = this.#store;
    const now = clock.now() / 1000;
    const category = { GET: "reads", DELETE: "deletes" }[call.method] ?? "writes";
    const budgets = budgetsOf(call, category, this.#store);
    const buckets = budgets.map(({ key, bucket: [size, refill] }) => {
      const name = lower(`${call.subscription} ${key}`);
      const bucket = this.#buckets.get(name) ?? { tokens: size, at: now };
      this.#buckets.set(name, bucket);
      bucket.tokens = Math.min(size, bucket.tokens + (now - bucket.at) * refill * settings.refillSpeed);
      bucket.at = now;
      return bucket;
    });
    for (const [at, budget] of budgets.entries()) {
      const wait = (1 - buckets[at].tokens) / (budget.bucket[1] * settings.refillSpeed);
      if (wait > 0) throw throttled(Math.ceil(wait), budget);
    }
    const remaining = [];
    for (const [at, { charge = 1, policy }] of budgets.entries()) {
      buckets[at].tokens -= charge;
      if (policy)
        remaining.push(`Microsoft.Compute/${policy};${Math.max(Math.floor(buckets[at].tokens), 0)}`);
    }
    const views = budgets.find(({ policy }) => policy === VIEWS);
    return {
      [`x-ms-ratelimit-remaining-subscription-${category}`]: String(Math.floor(buckets[0].tokens)),
      ...(remaining.length > 0 && { "x-ms-ratelimit-remaining-resource": remaining.join(",") }),
      ...(views && { "x-ms-request-charge": String(views.charge) }),
    };
  }
}

function computeAction({ id, method }): string {
  const { type, collection } = parsePath(id.replace(/\/instanceView$/i, ""));
  return lower(`${collection ? "list" : method} ${type}`);
}

/** The narrowest limit of the provider that serves a call. */
export function providerLimit(call): Limit {
  const provider = lower(parsePath(call.id)?.provider);
  if (provider === "microsoft.network") return { by: "network" };
  const [name, resource] = (provider === "microsoft.compute" && COMPUTE[computeAction(call)]) || [];
  if (!name) return { by: "resource manager" };
  return { by: "compute", policy: name + (resource ? "Resource" : "SubscriptionMaximum") };
}

function budgetsOf(call, category: string, store: Store): Budget[] {
  const provider = lower(parsePath(call.id)?.provider);
  const budgets: Budget[] = [{ by: "resource manager", key: category, bucket: ARM[category] }];
  if (provider === "microsoft.network") {
    const name = category === "reads" ? "reads" : "changes";
    budgets.push({ by: "network", key: `network ${name}`, bucket: NETWORK[name] });
  }
  if (provider !== "microsoft.compute") return budgets;

  // A scale set's interfaces are served by Microsoft.Network, and are in no budget of Compute's.
  const action = computeAction(call);
  const [name, resource, subscription] = COMPUTE[action] ?? [];
  const add = (policy: string, key: string, size: number, charge?: number) =>
    budgets.push({ by: "compute", policy, key: `${policy} ${key}`, bucket: holding(size), charge });
  if (subscription) add(`${name}SubscriptionMaximum`, "", subscription);
  if (resource) add(`${name}Resource`, call.id.replace(/\/instanceView$/i, ""), resource);
  if (action === `get ${INSTANCES}`) add(VIEWS, "", 30_000, 1);
  if (action === `list ${INSTANCES}`) {
    const left = store.list(`${rootOf(call.id)}/virtualMachines`).length - Number(call.query.$skiptoken ?? 0);
    add(VIEWS, "", 30_000, Math.max(Math.min(left, store.settings.pageSize), 1));
  }
  return budgets;
}
