import { clone, lower, parentOf } from "./ids.ts";
import { interfaceMembers } from "./kinds/backend-pool.ts";
import { providerOfType } from "./kinds/index.ts";
import { commit, locate, prepare, view, viewAt } from "./resources.ts";
import { GROUP, LOCATION, SUBSCRIPTION, TENANT } from "./settings.ts";
import type { Store } from "./store.ts";

export type Place = { group?: string; subscription?: string };

/**
 * A test's own access to the resources, as someone at the portal has. Changes are checked like any
 * other, take effect at once and are not in the call log. Wherever an ID is taken, a path in the default
 * group will do: "loadBalancers/kubernetes".
 */
export function estate(store: Store, isBusy: (id: string) => boolean) {
  function id(path: string, { group = GROUP, subscription = SUBSCRIPTION }: Place = {}): string {
    if (path.startsWith("/")) return path;
    const provider = providerOfType(path.split("/")[0]);
    return `/subscriptions/${subscription}/resourceGroups/${group}/providers/${provider}/${path}`;
  }

  const get = (path: string) => clone(viewAt(store, id(path), store.get(locate(id(path)).id)));

  function write(path: string, body?) {
    const target = locate(id(path)).id;
    const state = isBusy(target) ? store.get(target)?.properties.provisioningState : undefined;
    commit(store, target, prepare(store, id(path), body), state ?? "Succeeded");
  }

  function put(path: string, body = {}) {
    write(path, locate(id(path)).childKey ? body : { location: LOCATION, ...body });
    return get(path);
  }

  return {
    id,
    /** What a GET would answer, or undefined. */
    get,
    /** The version that last provisioned successfully. */
    live: (path: string) => clone(viewAt(store, id(path), store.live(locate(id(path)).id))),
    /** Every resource of a type such as "publicIPAddresses", or of all types, in every group. */
    list: (type?: string) => store.all(type).map((resource) => clone(view(store, resource))),
    put,
    /** Reads, lets `change` modify the copy, and writes it back. */
    edit(path: string, change: (resource) => unknown) {
      const resource = get(path);
      change(resource);
      return put(path, resource);
    },
    remove: (path: string) => write(path),
    setState: (path: string, provisioningState: string) => store.setState(id(path), provisioningState),

    /** The sorted addresses in a pool of either type. */
    poolAddresses(path: string): string[] {
      const entries =
        store.get(parentOf(id(path))) && store.find(id(path))?.properties.loadBalancerBackendAddresses;
      return [
        ...(entries ?? []).map(({ properties }) => properties.ipAddress),
        ...interfaceMembers(id(path), store).map(({ address }) => address),
      ].sort();
    },

    addSubscription: (subscription: string, tenant = TENANT) =>
      void store.subscriptions.set(subscription, tenant),
    addGroup: (group: string, subscription = SUBSCRIPTION) =>
      void store.groups.add(lower(`${subscription}/${group}`)),
  };
}
