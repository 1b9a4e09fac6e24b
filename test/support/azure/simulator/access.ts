import { Refusal } from "./errors.ts";
import { lower, parsePath, within } from "./ids.ts";
import { CLIENT_ID } from "./settings.ts";
import type { Store } from "./store.ts";

const matches = (action: string) => (pattern: string) =>
  new RegExp(`^${pattern.replaceAll(".", "\\.").replaceAll("*", ".*")}$`, "i").test(action);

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

  /** Referring to a resource takes its join action, and a token of its tenant. */
  checkLinked(ids: string[], tenants: string[]) {
    for (const id of ids) {
      const { subscription, provider, type } = parsePath(id);
      if (!tenants.includes(this.#store.subscriptions.get(lower(subscription)))) {
        throw new Refusal(
          403,
          "LinkedAuthorizationFailed",
          `The request has no token for the tenant of ${id}.`,
        );
      }
      this.#demand(id, `${provider}/${type}/join/action`, "LinkedAuthorizationFailed");
    }
  }

  #demand(scope: string, action: string, code: string) {
    const { actions, notActions } = this.permissions(scope);
    if (actions.some(matches(action)) && !notActions.some(matches(action))) return;
    const message = `The client '${CLIENT_ID}' does not have authorization to perform action '${action}' over scope '${scope}'.`;
    throw new Refusal(403, code, message);
  }
}
