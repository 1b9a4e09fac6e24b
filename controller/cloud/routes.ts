// What the route controller asks of a cloud.
import type { Family } from "../../shared/cidr.ts";
import type { Node } from "../cluster/node.ts";

export interface Route {
  readonly name: string;
  /** The node that the name refers to, which may not exist. */
  readonly node: string;
  /** As the cloud has it. Not always a range: it can be a service tag. */
  readonly prefix: string;
  /** Empty unless the route points at an address. */
  readonly nextHop: string;
}

export interface RouteEdit {
  readonly remove: readonly Route[];
  /** Each replaces the route of its name, if there is one. */
  readonly put: readonly Route[];
}

/** Whose machine a route leads to: the one that has the name of the route's node, and its next hop. */
export type Destination =
  | { readonly owner: "us" | "nobody" }
  | { readonly owner: "another"; readonly machine: string }
  | { readonly owner: "unknown"; readonly reason: string };

/** A machine's own addresses. */
export type NextHops = Readonly<Partial<Record<Family, string>>>;

export interface RouteNaming {
  /** False for a node that is routed by other means. */
  manages(node: Node): boolean;
  routeName(node: string, prefix: string): string;
  /** Whether the name has the form that only a controller gives. */
  isNodeRoute(name: string): boolean;
  /** Why the cloud would refuse a route of this name, if it would. */
  nameProblem(name: string): string | undefined;
}

export interface RouteTable extends RouteNaming {
  readonly id: string;
  readonly name: string;
  /** How long a written route takes to reach every machine. */
  readonly propagationMs: number;
  /** Never older than a write that the cloud has confirmed. */
  read(signal: AbortSignal): Promise<TableSnapshot>;
  /** By node name, read now. Answers come one by one, so a failing or slow machine holds up no other. */
  nextHops(nodes: readonly Node[], signal: AbortSignal): ReadonlyMap<string, Promise<NextHops>>;
  /** `nodes` are all of the cluster's. Routes that are asked about together share their reads. */
  destinations(nodes: readonly Node[], signal: AbortSignal): (route: Route) => Promise<Destination>;
}

export interface TableSnapshot {
  /** Only a "settled" table proves that its routes are in force. */
  readonly state: "absent" | "busy" | "failed" | "settled";
  readonly routes: readonly Route[];
  /** What a write with `upkeep` would change besides routes, as lines of a diff. */
  readonly upkeep: readonly string[];
  /** Succeeds only if the table is still as it was read. */
  write(edit: RouteEdit & { readonly upkeep: boolean }, signal: AbortSignal): Promise<void>;
}

/** A write that failed for a reason that calls for more than waiting. */
export class RouteWriteError extends Error {
  override readonly name = "RouteWriteError";
  /** "conflict": someone else wrote first. "refused": something in the edit is wrong. "full": it is too large. */
  readonly kind: "conflict" | "refused" | "full";

  constructor(kind: RouteWriteError["kind"], cause: Error) {
    super(cause.message, { cause });
    this.kind = kind;
  }
}
