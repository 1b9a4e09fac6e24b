import { demand, demandAtMost, demandBetween, demandUnique, oneOf } from "../errors.ts";
import { lower, parentOf, same } from "../ids.ts";
import { interfaceMembers } from "./backend-pool.ts";

export const RULE_LISTS = ["loadBalancingRules", "outboundRules", "inboundNatRules", "inboundNatPools"];

/** The frontends, pool and probe that any kind of rule refers to. */
export function ruleTargets({ properties: p }) {
  const targets = [
    p.frontendIPConfiguration,
    p.backendAddressPool,
    p.probe,
    ...(p.frontendIPConfigurations ?? []),
  ];
  return targets.filter(Boolean);
}

export function checkRules(balancer, store) {
  const p = balancer.properties;
  const parts = [...p.frontendIPConfigurations, ...p.backendAddressPools, ...p.probes];
  const byId = new Map(parts.map((part) => [lower(part.id), part]));
  for (const probe of p.probes) checkProbe(probe, balancer);
  for (const rule of p.loadBalancingRules) checkRule(rule);
  for (const rule of RULE_LISTS.flatMap((key) => p[key])) {
    for (const { id } of ruleTargets(rule)) {
      demand(
        byId.has(lower(id)),
        "InvalidResourceReference",
        `${id}, which ${rule.id} refers to, was not found.`,
      );
    }
  }

  const outbound = new Set(p.outboundRules.flatMap(ruleTargets).map(({ id }) => lower(id)));
  for (const { id, properties: rule } of p.loadBalancingRules) {
    const frontend = lower(rule.frontendIPConfiguration.id);
    const allowed =
      rule.protocol !== "All" || (byId.get(frontend).properties.subnet && balancer.sku.name !== "Basic");
    demand(allowed, "ProtocolAllNeedsInternalStandardLoadBalancer", `${id} cannot have the protocol All.`);
    demand(
      rule.disableOutboundSnat || !outbound.has(frontend),
      "LoadBalancingRuleMustDisableSNATSinceSameFrontendIPConfigurationIsReferencedByOutboundRule",
      `${id} shares its frontend with an outbound rule.`,
    );
  }
  checkPorts(p);
  checkSizes(balancer, byId, store);
}

function checkProbe({ id, properties: p }, balancer) {
  const protocols = balancer.sku.name === "Basic" ? ["Tcp", "Http"] : ["Tcp", "Http", "Https"];
  p.protocol = oneOf(p.protocol, protocols, `The protocol of ${id}`);
  p.intervalInSeconds ??= 15;
  p.numberOfProbes ??= 2;
  p.probeThreshold ??= 1;
  p.noHealthyBackendsBehavior ??= "AllProbedDown";
  demandBetween(p.port, 1, 65_535, "PortValueIsOutOfRange", `The port of ${id}`);
  demandBetween(p.intervalInSeconds, 5, 120, "ProbeIntervalIsOutOfRange", `The interval of ${id}`);
  demandAtMost(p.intervalInSeconds * p.probeThreshold, 120, "ProbeTimeoutIsOutOfRange", `seconds in ${id}`);
  if (p.protocol === "Tcp")
    demand(!p.requestPath, "ProbeRequestPathNotAllowed", `${id} is TCP and has a path.`);
  else demand(p.requestPath, "ProbeRequestPathIsRequired", `${id} needs a request path.`);
}

function checkRule({ id, properties: p }) {
  demand(p.frontendIPConfiguration?.id, "RuleHasNoFrontend", `${id} needs a frontend.`);
  // Replies name the pool twice, so a client that changes only one of the two is refused.
  const [plural] = p.backendAddressPools ?? [];
  p.backendAddressPool ??= plural;
  demand(
    !plural || same(plural.id, p.backendAddressPool.id),
    "LoadBalancingRuleBackendAdressPoolAndBackendAddressPoolsCannotBeSetAtTheSameTimeWithDifferentValue",
    `${id} names two pools.`,
  );
  if (p.backendAddressPool) p.backendAddressPools = [p.backendAddressPool];
  p.protocol = oneOf(p.protocol, ["Tcp", "Udp", "All"], `The protocol of ${id}`);
  const distributions = ["Default", "SourceIP", "SourceIPProtocol"];
  p.loadDistribution = oneOf(p.loadDistribution ?? "Default", distributions, `The distribution of ${id}`);
  p.idleTimeoutInMinutes ??= 4;
  p.enableFloatingIP ??= false;
  p.enableTcpReset ??= false;
  p.disableOutboundSnat ??= false;
  p.enableDestinationServiceEndpoint ??= false;
  p.allowBackendPortConflict ??= false;
  const lowest = p.protocol === "All" ? 0 : 1;
  demandBetween(p.frontendPort, lowest, 65_534, "PortValueIsOutOfRange", `The frontend port of ${id}`);
  demandBetween(p.backendPort, lowest, 65_535, "PortValueIsOutOfRange", `The backend port of ${id}`);
  demandBetween(p.idleTimeoutInMinutes, 4, 100, "IdleTimeoutIsOutOfRange", `The idle timeout of ${id}`);
}

function checkPorts({ loadBalancingRules, inboundNatRules, inboundNatPools }) {
  const listeners = [...loadBalancingRules, ...inboundNatRules].map(({ properties }) => properties);
  const front = (p) => lower(`${p.frontendIPConfiguration.id} ${p.protocol}`);
  demandUnique(
    listeners.map((p) => `${front(p)} ${p.frontendPort}`),
    "RulesUseSameFrontendPortAndProtocol",
    "rules listen on",
  );
  for (const { id, properties: range } of inboundNatPools) {
    const inside = (port) => port >= range.frontendPortRangeStart && port <= range.frontendPortRangeEnd;
    const clash = listeners.some((p) => front(p) === front(range) && inside(p.frontendPort));
    demand(!clash, "RulesUseSameFrontendPortAndProtocol", `A rule listens inside the range of ${id}.`);
  }
  demandUnique(
    loadBalancingRules
      .filter(({ properties: p }) => !p.enableFloatingIP && p.backendAddressPool)
      .map(({ properties: p }) => lower(`${p.backendAddressPool.id} ${p.protocol} ${p.backendPort}`)),
    "RulesOfSameLoadBalancerTypeUseSameBackendPortProtocolAndIPConfig",
    "rules without floating IP send to",
  );
}

function checkSizes(balancer, byId, store) {
  const { limits } = store.settings;
  const rules = balancer.properties.loadBalancingRules;
  demandAtMost(rules.length, limits.rules, "LoadBalancerRuleCountLimitReached", "rules");

  const sizes = new Map();
  for (const { id, properties } of balancer.properties.backendAddressPools) {
    const members = interfaceMembers(id, store);
    sizes.set(lower(id), members.length + (properties.loadBalancerBackendAddresses?.length ?? 0));
    if (members.length > 0) checkRulesPerInterface(members[0].pools, store, balancer);
  }
  const backends = (rules) =>
    rules.reduce(
      (sum, { properties }) => sum + (sizes.get(lower(properties.backendAddressPool?.id)) ?? 0),
      0,
    );
  const code = "BackendIPConfigurationCountLimitReached";
  demandAtMost(backends(rules), limits.backends, code, "backend IP configurations");
  for (const [id, own] of Map.groupBy(rules, ({ properties }) =>
    lower(properties.frontendIPConfiguration.id),
  )) {
    demandAtMost(backends(own), limits.backendsPerFrontend, code, `backends behind ${byId.get(id).name}`);
  }
}

/** Counts the rules of all the pools that one IP configuration is in. `changed` overrides what is stored. */
export function checkRulesPerInterface(poolIds: string[], store, changed?) {
  const rules = poolIds.flatMap((id) => {
    const balancer = same(parentOf(id), changed?.id) ? changed : store.get(parentOf(id));
    return balancer.properties.loadBalancingRules.filter((rule) =>
      same(rule.properties.backendAddressPool?.id, id),
    );
  });
  demandAtMost(
    rules.length,
    store.settings.limits.rulesPerNic,
    "RulesPerNicLimitReached",
    "rules on one NIC",
  );
}
