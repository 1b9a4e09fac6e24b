// Our entries in the security group and the route table. Both belong to the installer and may serve other clusters.
import { same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress, formatCidr, parseCidr } from "../../../../shared/cidr.ts";
import { summarise } from "../../../../shared/text.ts";
import { describeRoute } from "../../../commands/forecast.ts";
import { doubtAbout, isInside } from "../../../routes/plan.ts";
import type { Route } from "../../../cloud/routes.ts";
import { readManaged, renderRules } from "../../model/security-rules.ts";
import type { SecurityGroup } from "../../model/resources.ts";
import { isNodeRoute, routeName, toRoute, type ArmRouteTable } from "../../routes.ts";
import { update, type Kept, type CleanupScope, type Step } from "./types.ts";

interface Edit {
  readonly steps: readonly Step[];
  readonly kept: readonly Kept[];
}

/** Rules carry no cluster name, so an entry is ours only if its address is. */
export function stripSecurityGroup(
  cleanupScope: CleanupScope,
  group: SecurityGroup | undefined,
  ours: ReadonlySet<string>,
): Edit {
  if (!group) return { steps: [], kept: [] };
  const current = group.properties.securityRules ?? [];
  const details: string[] = [];
  const kept: Kept[] = [];
  for (const { name, destinations } of current.flatMap((rule) => readManaged(rule) ?? [])) {
    const { gone, left } = Object.groupBy(destinations, (address) => (ours.has(address) ? "gone" : "left"));
    if (gone) details.push(`- ${left ? `${summarise(gone)} from ` : ""}rule ${name}`);
    const unknown = left?.filter((address) => !cleanupScope.living?.mentions.has(address)) ?? [];
    const reason = `Nothing shows that ${summarise(unknown)} is this cluster's. Another may share the group.`;
    if (unknown.length > 0) kept.push({ id: `${group.id}/securityRules/${name}`, reason });
  }
  const securityRules = renderRules(current, new Map(Array.from(ours, (address) => [address, []])));
  const body = { ...group, properties: { ...group.properties, securityRules } };
  return { steps: details.length > 0 ? [update("security group", group, details, body)] : [], kept };
}

/** A route is ours if it leads to one of our nodes, or has a node route's name, lies in our pod range and leads nowhere. */
export function stripRouteTable(
  cleanupScope: CleanupScope,
  table: ArmRouteTable | undefined,
  nodeAddresses: ReadonlySet<string>,
): Edit {
  if (!table || cleanupScope.living) return { steps: [], kept: [] };
  const details: string[] = [];
  const doubtful: Route[] = [];
  const foreign: Kept[] = [];
  const routes = (table.properties.routes ?? []).filter((raw) => {
    const route = toRoute(raw);
    const named = same(route.name, routeName(route.node, route.prefix));
    const inRange = isInside(parseCidr(route.prefix), cleanupScope.podRanges);
    const toNode = nodeAddresses.has(canonicalAddress(route.nextHop));
    // Twin clusters share ranges and names, so without a node of ours the route must lead to no other's machine.
    const destination = inRange && !toNode ? cleanupScope.destinationOf?.(route) : undefined;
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
    cleanupScope.podRanges.length > 0
      ? `Routes ${names} are made by hand, or outside ${cleanupScope.podRanges.map(formatCidr).join(" and ")}.`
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
