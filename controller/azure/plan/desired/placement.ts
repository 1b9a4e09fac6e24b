// Which load balancer a Service belongs on. Nothing is stored: where it is now is read back from Azure.
import type { LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { namePrefixOf, INTERNAL_SUFFIX } from "../../model/names.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";
import { selects } from "../../model/label-selector.ts";
import { hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
import { placementProblem, pinsAddress } from "../../annotations/placement.ts";
import { heldError, waitError, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import type { Reservations } from "./reservations.ts";
import type { ServiceModel } from "./service.ts";

export function place(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  reservations: Reservations,
): LoadBalancer {
  const { config, clusterName, history } = builder;
  if (!hasSeveralLoadBalancers(config))
    return network.loadBalancer(
      (config.loadBalancerName || clusterName) + (model.settings.internal ? INTERNAL_SUFFIX : ""),
    );

  const problem = placementProblem(model.service.spec, model.settings, config);
  if (problem && !pinsAddress(model.service.spec, model.settings))
    builder.warn(model.uid, "InvalidAnnotation", problem.message);
  if (problem?.holds) throw heldError(problem.message);

  const own = model.currents
    .filter(
      ({ rules, frontends }) =>
        rules.length > 0 || frontends.some(({ name }) => namePrefixOf(name) === model.namePrefix),
    )
    .map(({ loadBalancer }) => loadBalancer);
  const running = history.placedOn(model.uid);
  if (running !== undefined) own.push(network.loadBalancer(nameOf(running)));
  const all = network.configured(model.settings.internal);
  const eligible = eligibleEntries(builder, model, (entry) =>
    own.includes(all.get(entry) as LoadBalancer),
  ).map((entry) => all.get(entry) as LoadBalancer);

  const pinnedTo = pinnedLoadBalancer(network, model, reservations);
  if (pinnedTo && !eligible.includes(pinnedTo)) {
    throw heldError(
      `The pinned address is on load balancer ${pinnedTo.name}, which does not take this Service. Change its labels, or the address.`,
    );
  }
  return (
    pinnedTo ??
    eligible.find((loadBalancer) => own.includes(loadBalancer)) ??
    // Or each write would deal the waiting Services out anew, and a round of public IPs would reach them all.
    eligible.find(({ name }) => name === model.trail.boundFor) ??
    leastUsed(eligible, reservations)
  );
}

/** An empty one, else one that has yet to be made, else the first by name of those with the fewest rules. */
function leastUsed(eligible: readonly LoadBalancer[], reservations: Reservations): LoadBalancer {
  const count = (loadBalancer: LoadBalancer) => reservations.ruleCount(loadBalancer);
  return (
    eligible.find((loadBalancer) => reservations.isWanted(loadBalancer) && count(loadBalancer) === 0) ??
    eligible.find((loadBalancer) => !reservations.isWanted(loadBalancer)) ??
    eligible.reduce((a, b) => ((count(b) - count(a) || (b.name < a.name ? -1 : 1)) < 0 ? b : a))
  );
}

function pinnedLoadBalancer(
  network: Network,
  { service, settings, chosenIps }: ServiceModel,
  reservations: Reservations,
): LoadBalancer | undefined {
  if (!pinsAddress(service.spec, settings)) return undefined;
  const keys = settings.internal
    ? service.spec.families.flatMap((family) => settings.address[family].pinned ?? [])
    : chosenIps.map(({ id }) => id);
  return keys
    .map((key) => network.frontendAt(key)?.loadBalancer ?? reservations.loadBalancerFor(key))
    .find((loadBalancer) => loadBalancer !== undefined);
}

/** Never empty. */
function eligibleEntries(
  builder: PlanBuilder,
  { service, settings }: ServiceModel,
  isThere: (entry: LoadBalancerEntry) => boolean,
): LoadBalancerEntry[] {
  const all = builder.config.multipleStandardLoadBalancerConfigurations;
  const named = all.filter(({ name }) => settings.configurations?.some((item) => same(item, name)) ?? true);

  const namespaceLabels = builder.cluster.namespaceLabels?.get(service.namespace);
  if (!namespaceLabels && named.some((entry) => entry.serviceNamespaceSelector)) {
    throw waitError(`the labels of namespace ${service.namespace}`);
  }
  const matching = named.filter(
    (entry) =>
      (entry.allowServicePlacement || isThere(entry)) &&
      selects(entry.serviceLabelSelector, service.spec.labels) &&
      selects(entry.serviceNamespaceSelector, namespaceLabels ?? {}),
  );
  const selective = matching.filter((entry) => entry.serviceLabelSelector ?? entry.serviceNamespaceSelector);
  if (matching.length > 0) return selective.length > 0 ? selective : matching;
  throw heldError(
    `No load balancer takes this Service: each of ${named.map(({ name }) => name).join(", ")} has allowServicePlacement off or a selector that does not match.`,
  );
}
