// Which load balancer a Service belongs on. Nothing is stored: where it is now is read back from Azure.
import type { AzureConfig, LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { nearest } from "../../../../shared/spelling.ts";
import { quote } from "../../../../shared/text.ts";
import { placement } from "../../annotations/catalogue.ts";
import { baseOf, INTERNAL_SUFFIX } from "../../model/names.ts";
import type { Balancer } from "../../model/load-balancer.ts";
import type { Bookings } from "./reservations.ts";
import type { Claim } from "./service.ts";
import { Obstacle, type Pass } from "../builder.ts";
import { selects } from "../../model/label-selector.ts";
import type { Site } from "../current/network.ts";

export function hasSeveralBalancers(config: AzureConfig): boolean {
  return config.multipleStandardLoadBalancerConfigurations.length > 0;
}

/** Whether the config gives a load balancer of this name, public or internal, to the cluster. */
export function isConfiguredName(config: AzureConfig, clusterName: string, name: string): boolean {
  const names = hasSeveralBalancers(config)
    ? config.multipleStandardLoadBalancerConfigurations.map((entry) => entry.name)
    : [config.loadBalancerName || clusterName];
  return names.some((ours) => same(ours, name) || same(ours + INTERNAL_SUFFIX, name));
}

export function place(pass: Pass, site: Site, claim: Claim, bookings: Bookings): Balancer {
  const { config, clusterName, history } = pass;
  const balancerOf = (name: string) => site.balancer(name + (claim.settings.internal ? INTERNAL_SUFFIX : ""));
  if (!hasSeveralBalancers(config)) return balancerOf(config.loadBalancerName || clusterName);

  const own = claim.holdings
    .filter(
      ({ rules, frontends }) => rules.length > 0 || frontends.some(({ name }) => baseOf(name) === claim.base),
    )
    .map(({ balancer }) => balancer);
  const running = history.placedOn(claim.uid);
  if (running !== undefined) own.push(site.balancer(nameOf(running)));
  const eligible = eligibleEntries(pass, claim, ({ name }) => own.includes(balancerOf(name))).map(
    ({ name }) => balancerOf(name),
  );

  const pinnedTo = pinnedBalancer(site, claim, bookings);
  if (pinnedTo && !eligible.includes(pinnedTo)) {
    throw new Obstacle(
      "held",
      `The pinned address is on load balancer ${pinnedTo.name}, which does not take this Service. Change its labels, or the address.`,
    );
  }
  const wanted = eligible.filter((balancer) => bookings.isWanted(balancer));
  return (
    pinnedTo ??
    eligible.find((balancer) => own.includes(balancer)) ??
    wanted.find((balancer) => bookings.ruleCount(balancer) === 0) ??
    eligible.find((balancer) => !wanted.includes(balancer)) ??
    wanted
      .toSorted((a, b) => (a.name < b.name ? -1 : 1))
      .reduce((a, b) => (bookings.ruleCount(b) < bookings.ruleCount(a) ? b : a))
  );
}

function pinnedBalancer(
  site: Site,
  { service, settings, chosenIps }: Claim,
  bookings: Bookings,
): Balancer | undefined {
  const choices = service.spec.families.map((family) => settings.address[family]);
  if (!choices.some(({ pinned, pipName }) => pinned ?? pipName)) return undefined;
  if (settings.configurations) {
    throw new Obstacle(
      "held",
      `Annotation ${placement.configurations.key} cannot be used with a pinned address or public IP name. Remove one.`,
    );
  }
  const keys = settings.internal
    ? choices.flatMap(({ pinned }) => pinned ?? [])
    : chosenIps.map(({ id }) => id);
  return keys
    .map((key) => site.frontendAt(key)?.balancer ?? bookings.balancerFor(key))
    .find((balancer) => balancer !== undefined);
}

/** Never empty. */
function eligibleEntries(
  pass: Pass,
  { service, settings, uid }: Claim,
  isThere: (entry: LoadBalancerEntry) => boolean,
): LoadBalancerEntry[] {
  const all = pass.config.multipleStandardLoadBalancerConfigurations;
  const named = all.filter(({ name }) => settings.configurations?.some((item) => same(item, name)) ?? true);
  const unknown = settings.configurations?.find((item) => !all.some(({ name }) => same(item, name)));
  if (unknown !== undefined) {
    const names = all.map(({ name }) => name);
    const meant = nearest(unknown, names);
    const message = `Annotation ${placement.configurations.key} has the bad value ${quote(unknown)}. Allowed: ${names.join(", ")}.${meant ? ` Did you mean ${quote(meant)}?` : ""}`;
    pass.warn(uid, "InvalidAnnotation", message);
    if (named.length === 0) throw new Obstacle("held", message);
  }

  const namespaceLabels = pass.cluster.namespaceLabels?.get(service.namespace);
  if (!namespaceLabels && named.some((entry) => entry.serviceNamespaceSelector)) {
    throw new Obstacle("waiting", `the labels of namespace ${service.namespace}`);
  }
  const matching = named.filter(
    (entry) =>
      (entry.allowServicePlacement || isThere(entry)) &&
      selects(entry.serviceLabelSelector, service.spec.labels) &&
      selects(entry.serviceNamespaceSelector, namespaceLabels ?? {}),
  );
  const selective = matching.filter((entry) => entry.serviceLabelSelector ?? entry.serviceNamespaceSelector);
  if (matching.length > 0) return selective.length > 0 ? selective : matching;
  throw new Obstacle(
    "held",
    `No load balancer takes this Service: each of ${named.map(({ name }) => name).join(", ")} has allowServicePlacement off or a selector that does not match.`,
  );
}
