// Which routes should exist, as a merge onto the table.
import { canonicalAddress, parseCidr, type Cidr } from "../../shared/cidr.ts";
import type { Node } from "../cluster/node.ts";
import { oldestFirst } from "../cluster/node-api.ts";
import type { Destination, NextHops, Route, RouteEdit, RouteNaming } from "../cloud/routes.ts";
import { doubtAbout, isInside } from "../cloud/route-proof.ts";

/** What the cloud said about a node's addresses. */
export type HopAnswer = { readonly hops: NextHops } | { readonly problem: string };

export interface RouteInput {
  readonly nodes: readonly Node[];
  readonly routes: readonly Route[];
  readonly clusterRanges: readonly Cidr[];
  readonly naming: RouteNaming;
  /** Undefined while the answer is awaited. */
  hopsOf(node: Node): HopAnswer | undefined;
  /** Likewise. */
  destinationOf(route: Route): Destination | undefined;
}

export type RouteVerdict =
  /** The table has all that the node needs, which is nothing for an unmanaged one. */
  | { readonly state: "routed"; readonly routes: readonly Route[] }
  | { readonly state: "pending" }
  | { readonly state: "unroutable"; readonly problem: string }
  /** The node has routes, left by an earlier Node of its name, but no pod range. */
  | { readonly state: "rangeless" };

export interface NodeEdit extends RouteEdit {
  /** By how many routes the table grows. */
  readonly added: number;
}

export interface RoutePlan {
  /** The cluster's own routes that no node needs. */
  readonly stale: readonly Route[];
  /** Other routes in the cluster's range that no node needs, and why each stays. */
  readonly unproven: ReadonlyMap<Route, string>;
  /** The routes whose destination the plan depends on, and whether one is in a node's way. */
  readonly asked: ReadonlyMap<Route, { readonly blocking: boolean }>;
  /** By node name, oldest node first. Each can be applied without the others. */
  readonly edits: ReadonlyMap<string, NodeEdit>;
  /** By node name. A node with neither a pod range nor a route has none. */
  readonly verdicts: ReadonlyMap<string, RouteVerdict>;
}

type Step = { readonly keep: Route } | RouteEdit | { readonly problem: string } | undefined;

const keyOf = ({ family, first, length }: Cidr): string => `${family} ${first}/${length}`;

export function describeUnproven({ name, prefix }: Route, doubt: string): string {
  return `Route ${name} for ${prefix} is in --cluster-cidr and no Node needs it, but it stays: it ${doubt}. Delete it if it is not needed`;
}

export function planRoutes(input: RouteInput): RoutePlan {
  const { routes, clusterRanges, naming } = input;
  const parsed = routes.map((route) => ({ route, range: parseCidr(route.prefix) }));
  const byRange = new Map(parsed.flatMap(({ route, range }) => (range ? [[keyOf(range), route]] : [])));
  const nodes = input.nodes.toSorted(oldestFirst).map((node) => ({
    node,
    wanted: node.podCidrs.flatMap((prefix) => {
      const range = parseCidr(prefix);
      return range ? [{ prefix, range, key: keyOf(range) }] : [];
    }),
  }));

  // Of two nodes with one range, the one that has the route keeps it. Otherwise the older gets it.
  const owners = new Map<string, Node>();
  for (const { node, wanted } of nodes) {
    for (const { key } of wanted) {
      if (!owners.has(key) || byRange.get(key)?.node === node.name) owners.set(key, node);
    }
  }

  const byName = new Map(input.nodes.map((node) => [node.name, node]));
  const asked = new Map<Route, { blocking: boolean }>();

  /** Undefined while the answer is awaited. */
  function judge(route: Route, blocking: boolean): { readonly doubt: string | undefined } | undefined {
    const known = knownDestination(route, byName.get(route.node));
    if (!known) asked.set(route, { blocking });
    const destination = known ?? input.destinationOf(route);
    // A route that has one of our Nodes' names and ranges is not someone's own idea, whatever its name's form.
    const named = blocking && byName.has(route.node) ? { isNodeRoute: () => true } : naming;
    return destination && { doubt: doubtAbout(route, destination, named) };
  }

  function step(node: Node, prefix: string, range: Cidr, key: string): Step {
    const owner = owners.get(key);
    if (owner !== node) {
      return { problem: `node ${owner?.name ?? ""} has the same pod range. Delete one of the two Nodes` };
    }
    const answer = input.hopsOf(node);
    if (!answer) return undefined;
    const existing = byRange.get(key);
    const own = existing?.node === node.name ? existing : undefined;
    if ("problem" in answer) {
      if (!own) return answer;
      return node.internalIps.some((ip) => sameAddress(ip, own.nextHop)) ? { keep: own } : undefined;
    }
    const nextHop = answer.hops[range.family];
    if (!nextHop) return { problem: `its primary network interface has no ${range.family} address. Add one` };
    const arrives = existing !== undefined && sameAddress(existing.nextHop, nextHop);
    // Under a dead node's name, a right route is still renamed. Under a name of the user's, it is left.
    if (arrives && (own || !naming.isNodeRoute(existing.name))) return { keep: existing };
    if (existing && !own && !isInside(range, clusterRanges)) {
      return {
        problem: `route ${existing.name} has this range, which is outside --cluster-cidr. Delete that route`,
      };
    }
    if (existing && !arrives) {
      const judged = judge(existing, true);
      if (!judged) return undefined;
      const remedy = "Delete that route if it is not needed, or give the clusters ranges that don't overlap";
      if (judged.doubt)
        return { problem: `route ${existing.name} has this range, and ${judged.doubt}. ${remedy}` };
    }
    if (own) return { remove: [], put: [{ ...own, nextHop }] };
    const name = naming.routeName(node.name, prefix);
    const problem = naming.nameProblem(name);
    if (problem) return { problem };
    return { remove: existing ? [existing] : [], put: [{ name, node: node.name, prefix, nextHop }] };
  }

  const names = new Set(routes.map(({ name }) => name));
  const named = new Set(routes.map(({ node }) => node));
  const edits = new Map<string, NodeEdit>();
  const verdicts = new Map<string, RouteVerdict>();
  for (const { node, wanted } of nodes) {
    if (wanted.length === 0) {
      if (named.has(node.name) && naming.manages(node)) verdicts.set(node.name, { state: "rangeless" });
      continue;
    }
    const [kept, remove, put, problems]: [Route[], Route[], Route[], string[]] = [[], [], [], []];
    const needed = naming.manages(node) ? wanted : [];
    for (const { prefix, range, key } of needed) {
      const next = step(node, prefix, range, key);
      if (!next) continue;
      if ("keep" in next) kept.push(next.keep);
      else if ("problem" in next) problems.push(`No route for ${prefix}: ${next.problem}`);
      else {
        remove.push(...next.remove);
        put.push(...next.put);
      }
    }
    const added = put.filter(({ name }) => !names.has(name)).length - remove.length;
    if (put.length > 0) edits.set(node.name, { remove, put, added });
    if (problems.length > 0) verdicts.set(node.name, { state: "unroutable", problem: problems.join(". ") });
    else if (kept.length < needed.length) verdicts.set(node.name, { state: "pending" });
    else verdicts.set(node.name, { state: "routed", routes: kept });
  }

  // A route for a node's range goes only in the write that replaces it, so that no traffic is lost in between.
  const stale: Route[] = [];
  const unproven = new Map<Route, string>();
  for (const { route, range } of parsed) {
    if (!range || !isInside(range, clusterRanges) || owners.has(keyOf(range))) continue;
    const judged = judge(route, false);
    if (judged?.doubt) unproven.set(route, judged.doubt);
    else if (judged) stale.push(route);
  }
  return { stale, unproven, asked, edits, verdicts };
}

/** What needs no question to the cloud. `node` is the one that the route is named after. */
function knownDestination({ nextHop }: Route, node: Node | undefined): Destination | undefined {
  if (nextHop === "") return { owner: "nobody" };
  return node?.internalIps.some((ip) => sameAddress(ip, nextHop)) ? { owner: "us" } : undefined;
}

/** The plan's removals and the edits of the named nodes, as one write. */
export function combine(
  plan: Pick<RoutePlan, "stale" | "edits">,
  names: Iterable<string> = plan.edits.keys(),
): RouteEdit {
  const edits = [...names].flatMap((name) => plan.edits.get(name) ?? []);
  return {
    remove: [...plan.stale, ...edits.flatMap(({ remove }) => remove)],
    put: edits.flatMap(({ put }) => put),
  };
}

function sameAddress(a: string, b: string): boolean {
  return a === b || canonicalAddress(a) === canonicalAddress(b);
}
