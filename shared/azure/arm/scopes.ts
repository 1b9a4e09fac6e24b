// Which requests one of Azure's limits covers.
import type { HttpReply } from "../http.ts";
import type { ArmMethod } from "./arm.ts";
import { codesOf, partsOf } from "./replies.ts";
import type { Target } from "./target.ts";

/** From widest to narrowest. "root" is a scale set or VM with all its parts. */
export type Scope = "subscription" | "provider" | "operation" | "root" | "resource";

/** Requests share a scope if they have the same key for it. Deletes count as writes, as in Network's limit. */
export function scopesOf(method: ArmMethod, target: Target): Record<Scope, string> {
  const { subscription, provider, type, isCollection, root, id } = target;
  const access = method === "GET" ? "read" : "write";
  return {
    subscription: `${access} ${subscription}`,
    provider: `${access} ${subscription} ${provider}`,
    operation: `${method} ${subscription} ${provider}/${type} ${isCollection}`,
    root: `${access} under ${root}`,
    resource: `${access} ${id}`,
  };
}

/** The scope of the limit that a throttled reply reports. One that names no limit is Resource Manager's own. */
export function throttledScope(target: Target, reply: HttpReply): Scope {
  const has = (pattern: RegExp) => codesOf(reply).some((code) => pattern.test(code));
  if (has(/^(Subscription|Tenant)\w*Throttled$/)) return "subscription";
  if (has(/ToThisOperation$/)) return "operation";
  if (has(/^(RetryableError|ResourceCollectionRequestsThrottled)/)) return "provider";
  if (!has(/^OperationNotAllowed$/) && budgetsOf(reply).size === 0) return "subscription";

  // Compute has a budget for each resource, and one for the subscription, of each kind of call.
  const spent = [...budgetsOf(reply)].flatMap(([name, left]) =>
    left === 0 && !/Queued/.test(name) ? name : [],
  );
  const budgets = [...spent, ...partsOf(reply, "target")];
  if (budgets.length === 0 || !budgets.every((name) => name.endsWith("Resource"))) return "provider";
  const ofInstance = !target.isCollection && budgets.every((name) => name.endsWith("ScaleSetVMResource"));
  return ofInstance ? "resource" : "root";
}

/** What is left of each of Compute's budgets that the request drew on. */
export function budgetsOf({ headers }: HttpReply): Map<string, number> {
  const pairs = headers["x-ms-ratelimit-remaining-resource"]?.matchAll(/([\w./]+);(\d+)/g);
  return new Map(pairs?.map(([, name = "", left]) => [name, Number(left)]));
}
