import { userOf, claimedBy, namedFor } from "../../model/ownership.ts";
import { namePrefixOf } from "../../model/names.ts";
import type { Network } from "./network.ts";

/** What is named for a Service that is not there: parts of our load balancers, and unused IPs with our cluster's name. */
export function countLeaks(network: Network): number {
  const isGone = (prefix: string | undefined) => prefix !== undefined && !network.namePrefixes.has(prefix);
  const parts = network.existing
    .filter((loadBalancer) => network.isOurs(loadBalancer))
    .flatMap((loadBalancer) => [
      ...loadBalancer.rules,
      ...loadBalancer.frontends.filter(({ name }) => loadBalancer.rulesOn(name).length === 0),
    ]);
  const managed = [...network.ipsIn(network.scopes.ips.id).byClaim.values()].flat();
  const ips = managed.filter((ip) => !userOf(ip) && isGone(claimedBy(ip) ?? namedFor(ip)));
  return parts.filter(({ name }) => isGone(namePrefixOf(name))).length + ips.length;
}
