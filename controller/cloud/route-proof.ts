// What the route loop and cleanup both ask about a route.
import { overlaps, canonicalAddress, type Cidr } from "../../shared/cidr.ts";
import { describeError } from "../../shared/errors.ts";
import type { Route, Destination, RouteNaming } from "./routes.ts";

/** A wider route, such as a default route that happens to start where the cluster's range does, is not inside. */
export function isInside(range: Cidr | undefined, clusterRanges: readonly Cidr[]): boolean {
  return !!range && clusterRanges.some((outer) => overlaps(outer, range) && range.length >= outer.length);
}

/** Why a route is not proven to be the cluster's, or undefined if it is. A pod range is no proof. */
export function doubtAbout(
  route: Route,
  destination: Destination,
  naming: Pick<RouteNaming, "isNodeRoute">,
): string | undefined {
  switch (destination.owner) {
    case "us":
      return undefined;
    case "nobody":
      return naming.isNodeRoute(route.name) ? undefined : "may have been made by hand";
    case "another":
      return `leads to ${destination.machine}, which no Node shows to be this cluster's`;
    case "unknown":
      return `may lead to another cluster's machine: ${destination.reason}`;
  }
}

export const signature = ({ name, prefix, nextHop }: Route): string =>
  `${name} ${prefix} ${canonicalAddress(nextHop)}`.toLowerCase();

export function orUnknown(lookup: Promise<Destination>): Promise<Destination> {
  return lookup.catch((error: unknown) => ({
    owner: "unknown",
    reason: describeError(error).replace(/\.$/, ""),
  }));
}

export const describeRoute = ({ name, prefix, nextHop }: Route): string =>
  `route ${name}: ${prefix}${nextHop && ` via ${nextHop}`}`;
