// Our routes. The table belongs to the installer and may serve other clusters.
import { same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, formatCidr, parseCidr } from "../../../../shared/cidr.ts";
import { summarise } from "../../../../shared/text.ts";
import type { Route } from "../../../cloud/routes.ts";
import { isInside, doubtAbout, describeRoute } from "../../../cloud/route-proof.ts";
import { isNodeRoute, routeName, toRoute, type ArmRouteTable } from "../../routes.ts";
import { update, type Kept, type CleanupScope, type TableEdit } from "./types.ts";

/** A route is ours if it leads to one of our nodes, or has a node route's name, lies in our pod range and leads nowhere. */
export function stripRouteTable(
  scope: CleanupScope,
  table: ArmRouteTable | undefined,
  nodeAddresses: ReadonlySet<string>,
): TableEdit {
  if (!table || scope.living) return { steps: [], kept: [] };
  const details: string[] = [];
  const doubtful: Route[] = [];
  const foreign: Kept[] = [];
  const routes = (table.properties.routes ?? []).filter((raw) => {
    const route = toRoute(raw);
    const named = same(route.name, routeName(route.node, route.prefix));
    const inRange = isInside(parseCidr(route.prefix), scope.podRanges);
    const toNode = nodeAddresses.has(canonicalAddress(route.nextHop));
    // Twin clusters share ranges and names, so without a node of ours the route must lead to no other's machine.
    const destination = inRange && !toNode ? scope.destinationOf?.(route) : undefined;
    const doubt = destination && doubtAbout(route, destination, { isNodeRoute });
    if (doubt && destination.owner !== "nobody") {
      foreign.push({ id: `${table.id}/routes/${route.name}`, reason: `It ${doubt}.` });
      return true;
    }
    const ours = toNode ? named || inRange : destination !== undefined && !doubt;
    if (ours) details.push(`- ${describeRoute(route)}`);
    else if (named || inRange) doubtful.push(route);
    return !ours;
  });
  const names = summarise(doubtful.map(({ name }) => name));
  const reason =
    scope.podRanges.length > 0
      ? `Routes ${names} are made by hand, or outside ${scope.podRanges.map(formatCidr).join(" and ")}.`
      : `Routes ${names} lead to no node in this cluster's pools. If they are its own, pass --cluster-cidr.`;
  const body = { ...table, properties: { ...table.properties, routes } };
  return {
    steps: details.length > 0 ? [update("route table", table, details, body)] : [],
    kept: [
      ...foreign,
      ...(doubtful.length > 0 ? [{ id: `${table.id}/routes`, reason }] : []),
      ...(details.length > 0
        ? [{ id: table.id, reason: "The table itself has no mark of who made it." }]
        : []),
    ],
  };
}
