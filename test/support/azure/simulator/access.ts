import { Refusal } from "./errors.ts";
import { lower, memoised, parsePath, rootOf, within } from "./ids.ts";
import { CLIENT_ID } from "./settings.ts";
import type { Store } from "./store.ts";

const expressionOf = memoised(
  (pattern) => new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`, "i"),
);
const matches = (action: string) => (pattern: string) => expressionOf(pattern).test(action);

/** The fields whose targets a writer must be allowed to use, and the action that this takes on each. */
const LINKS = new Map([
  ...[
    ...["subnet", "networkSecurityGroup", "routeTable", "natGateway", "applicationSecurityGroups"],
    ...["publicIPAddress", "publicIPPrefix"],
    ...["loadBalancerBackendAddressPools", "loadBalancerInboundNatRules", "loadBalancerInboundNatPools"],
  ].map((field) => [field, "join/action"] as const),
  ["virtualNetwork", "joinLoadBalancer/action"],
]);

/** By target, the action that each link in a body needs. */
function linksIn(value, found = new Map<string, string>()) {
  for (const field of Object.keys(value ?? {})) {
    const part = value[field];
    if (typeof part !== "object") continue;
    if (!LINKS.has(field)) linksIn(part, found);
    else for (const link of [part].flat()) if (link?.id) found.set(link.id, LINKS.get(field));
  }
  return found;
}

/** The identity's role: `settings.actions` everywhere, less what is denied in a scope. */
export class Access {
  #store: Store;
  #denials = new Set<{ scope: string; actions: string[] }>();

  constructor(store: Store) {
    this.#store = store;
  }

  /** Returns a function that lifts the denial. */
  deny(scope: string, actions: string[]) {
    const denial = { scope, actions };
    this.#denials.add(denial);
    return () => void this.#denials.delete(denial);
  }

  /** What Microsoft.Authorization lists for a scope. */
  permissions(scope: string) {
    const notActions = [...this.#denials].flatMap((denial) =>
      within(scope, denial.scope) ? denial.actions : [],
    );
    return { actions: this.#store.settings.actions, notActions };
  }

  checkTenant(call) {
    const tenant = this.#store.subscriptions.get(lower(call.subscription));
    if (!tenant) {
      throw new Refusal(
        404,
        "SubscriptionNotFound",
        `The subscription '${call.subscription}' could not be found.`,
      );
    }
    if (tenant !== call.tenant) {
      throw new Refusal(
        401,
        "InvalidAuthenticationTokenTenant",
        `The token must be from the tenant ${tenant}.`,
      );
    }
  }

  check(call) {
    const { provider, type, group } = parsePath(call.id);
    const verb = { GET: "read", PUT: "write", DELETE: "delete", POST: "action" }[call.method];
    const general = `Microsoft.Resources/subscriptions${group ? "/resourceGroups" : ""}`;
    // Anyone who has a role in a subscription may read its providers.
    if (provider && !type) return;
    this.#demand(call.id, `${provider ? `${provider}/${type}` : general}/${verb}`, "AuthorizationFailed");
  }

  /** Every link in a body, old or new, takes its join action and a token of its tenant. */
  checkLinked(call, tenants: string[]) {
    for (const [id, verb] of linksIn(call.body)) {
      // A link that is no ID is refused later, as a reference to nothing.
      if (!parsePath(id) || within(id, rootOf(call.id))) continue;
      const { subscription, provider, type } = parsePath(id);
      if (!tenants.includes(this.#store.subscriptions.get(lower(subscription)))) {
        throw new Refusal(
          403,
          "LinkedAuthorizationFailed",
          `The request has no token for the tenant of ${id}.`,
        );
      }
      this.#demand(id, `${provider}/${type}/${verb}`, "LinkedAuthorizationFailed");
    }
  }

  #demand(scope: string, action: string, code: string) {
    const { actions, notActions } = this.permissions(scope);
    if (actions.some(matches(action)) && !notActions.some(matches(action))) return;
    const message = `The client '${CLIENT_ID}' does not have authorization to perform action '${action}' over scope '${scope}'.`;
    throw new Refusal(403, code, message);
  }
}
