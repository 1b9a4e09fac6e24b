export const lower = (text?: string) => text?.toLowerCase();
export const same = (a?: string, b?: string) => lower(a) === lower(b);
export const lastSegment = (id: string) => id.slice(id.lastIndexOf("/") + 1);
/** The resource that a child belongs to. */
export const parentOf = (id: string) => id.split("/").slice(0, -2).join("/");
/** The top-level resource that `id` is, or lies in. */
export const rootOf = (id: string) => id.split("/").slice(0, 9).join("/");
export const within = (id: string, scope: string) => `${lower(id)}/`.startsWith(`${lower(scope)}/`);

const PATH = /^\/subscriptions\/([^/]+)(?:\/resourceGroups\/([^/]+))?(?:\/providers\/([^/]+)(?:\/(.+))?)?$/i;

/** Splits an ID or a collection's path. `type` is, for example, "loadBalancers/backendAddressPools". */
export function parsePath(path: string) {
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
}
