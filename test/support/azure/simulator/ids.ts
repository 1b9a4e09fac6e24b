export const lower = (text?: string) => text?.toLowerCase();
export const same = (a?: string, b?: string) => lower(a) === lower(b);
export const lastSegment = (id: string) => id.slice(id.lastIndexOf("/") + 1);
/** The resource that a child belongs to. */
export const parentOf = memoised((id) => id.split("/").slice(0, -2).join("/"));
/** The top-level resource that `id` is, or lies in. */
export const rootOf = memoised((id) => id.split("/").slice(0, 9).join("/"));
export const within = (id: string, scope: string) => `${lower(id)}/`.startsWith(`${lower(scope)}/`);

/** The same few IDs are looked up over and over. */
export function memoised<T>(compute: (key: string) => T): (key: string) => T {
  const known = new Map<string, T>();
  return (key) => {
    const found = known.get(key);
    if (found !== undefined || known.has(key)) return found;
    if (known.size > 50_000) known.clear();
    known.set(key, compute(key));
    return known.get(key);
  };
}

const PATH = /^\/subscriptions\/([^/]+)(?:\/resourceGroups\/([^/]+))?(?:\/providers\/([^/]+)(?:\/(.+))?)?$/i;

/** Splits an ID or a collection's path. `type` is, for example, "loadBalancers/backendAddressPools". */
export const parsePath = memoised((path: string) => {
  const match = PATH.exec(path);
  if (!match) return undefined;
  const [, subscription, group, provider, rest] = match;
  const segments = rest?.split("/") ?? [];
  if (segments.includes("")) return undefined;
  return {
    subscription,
    group,
    provider,
    type: segments.filter((_, at) => at % 2 === 0).join("/"),
    /** The top-level resource's. */
    name: segments[1],
    collection: segments.length % 2 === 1,
  };
});

/** A deep copy of JSON data, many times faster than structuredClone. */
export function clone<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(clone) as T;
  const copy = {} as T;
  for (const key in value) if (value[key] !== undefined) copy[key] = clone(value[key]);
  return copy;
}
