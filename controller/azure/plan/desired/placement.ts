// Which load balancer a Service belongs on. Nothing is stored: where it is now is read back from Azure.
import type { LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { nearest } from "../../../../shared/spelling.ts";
import { quote } from "../../../../shared/text.ts";
import { placement } from "../../annotations/catalogue.ts";
import { namePrefixOf, INTERNAL_SUFFIX } from "../../model/names.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";
import { selects } from "../../model/label-selector.ts";
import { hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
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
  const loadBalancerOf = (name: string) =>
    network.loadBalancer(name + (model.settings.internal ? INTERNAL_SUFFIX : ""));
  if (!hasSeveralLoadBalancers(config)) return loadBalancerOf(config.loadBalancerName || clusterName);

  const own = model.currents
    .filter(
      ({ rules, frontends }) =>
        rules.length > 0 || frontends.some(({ name }) => namePrefixOf(name) === model.namePrefix),
    )
    .map(({ loadBalancer }) => loadBalancer);
  const running = history.placedOn(model.uid);
  if (running !== undefined) own.push(network.loadBalancer(nameOf(running)));
  const eligible = eligibleEntries(builder, model, ({ name }) => own.includes(loadBalancerOf(name))).map(
    ({ name }) => loadBalancerOf(name),
  );

  const pinnedTo = pinnedLoadBalancer(network, model, reservations);
  if (pinnedTo && !eligible.includes(pinnedTo)) {
    throw heldError(
      `The pinned address is on load balancer ${pinnedTo.name}, which does not take this Service. Change its labels, or the address.`,
    );
  }
  const wanted = eligible.filter((loadBalancer) => reservations.isWanted(loadBalancer));
  return (
    pinnedTo ??
    eligible.find((loadBalancer) => own.includes(loadBalancer)) ??
    wanted.find((loadBalancer) => reservations.ruleCount(loadBalancer) === 0) ??
    eligible.find((loadBalancer) => !wanted.includes(loadBalancer)) ??
    wanted
      .toSorted((a, b) => (a.name < b.name ? -1 : 1))
      .reduce((a, b) => (reservations.ruleCount(b) < reservations.ruleCount(a) ? b : a))
  );
}

function pinnedLoadBalancer(
  network: Network,
  { service, settings, chosenIps }: ServiceModel,
  reservations: Reservations,
): LoadBalancer | undefined {
  const choices = service.spec.families.map((family) => settings.address[family]);
  if (!choices.some(({ pinned, pipName }) => pinned ?? pipName)) return undefined;
  if (settings.configurations) {
    throw heldError(
      `Annotation ${placement.configurations.key} cannot be used with a pinned address or public IP name. Remove one.`,
    );
  }
  const keys = settings.internal
    ? choices.flatMap(({ pinned }) => pinned ?? [])
    : chosenIps.map(({ id }) => id);
  return keys
    .map((key) => network.frontendAt(key)?.loadBalancer ?? reservations.loadBalancerFor(key))
    .find((loadBalancer) => loadBalancer !== undefined);
}

/** Never empty. */
function eligibleEntries(
  builder: PlanBuilder,
  { service, settings, uid }: ServiceModel,
  isThere: (entry: LoadBalancerEntry) => boolean,
): LoadBalancerEntry[] {
  const all = builder.config.multipleStandardLoadBalancerConfigurations;
  const named = all.filter(({ name }) => settings.configurations?.some((item) => same(item, name)) ?? true);
  const unknown = settings.configurations?.find((item) => !all.some(({ name }) => same(item, name)));
  if (unknown !== undefined) {
    const names = all.map(({ name }) => name);
    const meant = nearest(unknown, names);
    const message = `Annotation ${placement.configurations.key} has the bad value ${quote(unknown)}. Allowed: ${names.join(", ")}.${meant ? ` Did you mean ${quote(meant)}?` : ""}`;
    builder.warn(uid, "InvalidAnnotation", message);
    if (named.length === 0) throw heldError(message);
  }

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
