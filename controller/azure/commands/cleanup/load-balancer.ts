// What to take off one load balancer.
import { keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { namePrefixOf, isInternalName, SHARED_PROBE } from "../../model/names.ts";
import type {
  ForeignRule,
  Frontend,
  LoadBalancerResource,
  PrivateLink,
  PublicIp,
  Rule,
} from "../../model/resources.ts";
import { CLUSTER_TAG, tagValue } from "../../model/tags.ts";
import { isPreconfigured, hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
import { ourPrefixes, clusterPools } from "../../model/ownership.ts";
import { frontendsOf, poolsOf } from "../../model/load-balancer.ts";
import { portKey } from "../../model/security-rules.ts";
import { deletion, update, type Kept, type CleanupScope, type Step } from "./types.ts";
import type { Destinations } from "./security-group.ts";

export interface Stripped {
  readonly step: Step | undefined;
  readonly kept: readonly Kept[];
  /** The name prefixes of the Services whose parts go. */
  readonly services: readonly string[];
  /** The addresses on which no Service is left. */
  readonly vacated: Destinations;
  /** The private addresses on which one is. */
  readonly forwarding: readonly string[];
  /** As `portKey`s, the node ports that are no longer forwarded to. */
  readonly nodePorts: readonly string[];
  /** The IDs of the frontends and pools that go. */
  readonly frontends: readonly string[];
  readonly pools: readonly string[];
}

export interface Lookups {
  readonly ipOf: (frontend: Frontend) => PublicIp | undefined;
  readonly linksOn: (frontendId: string) => readonly PrivateLink[];
}

/** By the lower-case name of each thing that the rules refer to, the rules that do. */
function usersOf<T extends Rule | ForeignRule>(
  rules: readonly T[],
  targets: (rule: T) => string[],
): Map<string, T[]> {
  const uses = rules.flatMap((rule) => targets(rule).map((target) => ({ rule, target: keyOf(target) })));
  return new Map(
    Array.from(
      Map.groupBy(uses, ({ target }) => target),
      ([target, group]) => [target, group.map(({ rule }) => rule)],
    ),
  );
}

export function stripLoadBalancer(
  scope: CleanupScope,
  loadBalancer: LoadBalancerResource,
  { ipOf, linksOn }: Lookups,
): Stripped {
  const { config, clusterName, living } = scope;
  const {
    frontendIPConfigurations = [],
    loadBalancingRules = [],
    probes = [],
    backendAddressPools = [],
  } = loadBalancer.properties;
  const { inboundNatRules = [], inboundNatPools = [], outboundRules = [] } = loadBalancer.properties;
  const dead = new Set(
    [...ourPrefixes(scope, loadBalancer, ipOf)].filter(
      (namePrefix) => !living?.namePrefixes.has(namePrefix) && scope.approved(namePrefix),
    ),
  );
  const isDead = ({ name }: { name: string }): boolean => dead.has(namePrefixOf(name) ?? "");
  const rules = loadBalancingRules.filter(isDead);
  const rulesLeft = loadBalancingRules.filter((rule) => !isDead(rule));
  const allLeft = [...rulesLeft, ...inboundNatRules, ...inboundNatPools, ...outboundRules];
  const kept: Kept[] = [];

  const [served, current] = [usersOf(rules, frontendsOf), usersOf(allLeft, frontendsOf)];
  const frontendId = ({ name }: Frontend): string => `${loadBalancer.id}/frontendIPConfigurations/${name}`;
  const frontends: Frontend[] = [];
  const vacated = new Map<string, ReadonlySet<string> | "all">();
  for (const frontend of frontendIPConfigurations.filter(
    (item) => isDead(item) || served.has(keyOf(item.name)),
  )) {
    const ip = ipOf(frontend);
    const address = canonicalAddress(ip?.properties.ipAddress ?? frontend.properties.privateIPAddress ?? "");
    const holders = current.get(keyOf(frontend.name)) ?? [];
    const wanted =
      living?.namePrefixes.has(namePrefixOf(frontend.name) ?? "") === true ||
      [address, keyOf(ip?.name ?? "")].some((text) => living?.mentions.has(text));
    if (wanted) continue;
    const ports = (served.get(keyOf(frontend.name)) ?? []).map(({ properties }) =>
      portKey(properties.protocol, properties.frontendPort),
    );
    // An HA rule forwards every port.
    const whole = ip !== undefined || ports.includes(portKey("All", 0));
    if (!holders.some(({ name }) => namePrefixOf(name))) vacated.set(address, whole ? "all" : new Set(ports));
    const link = linksOn(frontendId(frontend)).find(
      ({ tags }) => !same(tagValue(tags, CLUSTER_TAG), clusterName),
    );
    const keep = (reason: string) => kept.push({ id: frontendId(frontend), reason });
    if (!isDead(frontend)) keep("This cluster used the frontend, but did not make it.");
    else if (holders[0]) keep(`Rule ${holders[0].name} uses it, and is not this cluster's to remove.`);
    else if (link) keep(`Private Link service ${link.name} uses it, and this cluster did not make that.`);
    else frontends.push(frontend);
  }

  const probeOf = ({ properties }: Rule): string[] => (properties.probe ? [nameOf(properties.probe.id)] : []);
  const [probed, stillProbed] = [usersOf(rules, probeOf), usersOf(rulesLeft, probeOf)];
  const deadProbes = probes.filter((probe) => {
    const ours = isDead(probe) || (same(probe.name, SHARED_PROBE) && probed.has(SHARED_PROBE));
    return ours && !stillProbed.has(keyOf(probe.name));
  });

  const preconfigured = isPreconfigured(config, { internal: isInternalName(loadBalancer.name) });
  const shared = preconfigured ? [] : clusterPools(loadBalancer, clusterName);
  const [targeted, stillTargeted] = [usersOf(rules, poolsOf), usersOf(allLeft, poolsOf)];
  const local = backendAddressPools.filter(({ name, properties }) => {
    const ours = targeted.has(keyOf(name)) || (!living && rulesLeft.length === 0);
    const plain = !clusterPools(loadBalancer, clusterName).some((pool) => pool.name === name);
    // Nothing but its use tells a Local Service's pool from one that a user made.
    return (
      plain &&
      !properties.backendIPConfigurations?.length &&
      hasSeveralLoadBalancers(config) &&
      ours &&
      dead.size > 0
    );
  });

  const emptied =
    frontends.length === frontendIPConfigurations.length &&
    deadProbes.length === probes.length &&
    allLeft.length === 0 &&
    shared.length + local.length === backendAddressPools.length;
  const whole =
    emptied && !preconfigured && dead.size + shared.length > 0 && scope.approved(keyOf(loadBalancer.id));
  const candidates = living && !whole ? local : [...shared, ...local];
  const pools = candidates.filter(({ name }) => !stillTargeted.has(keyOf(name)));
  const details = [
    ...frontends.map(({ name }) => `- frontend ${name}`),
    ...rules.map(({ name }) => `- rule ${name}`),
    ...deadProbes.map(({ name }) => `- probe ${name}`),
    ...pools.map(({ name }) => `- backend pool ${name}`),
  ];

  if (!whole && !living) {
    for (const { name } of candidates) {
      const [user] = stillTargeted.get(keyOf(name)) ?? [];
      if (user)
        kept.push({
          id: `${loadBalancer.id}/backendAddressPools/${name}`,
          reason: `Rule ${user.name} uses it, and is not this cluster's to remove.`,
        });
    }
    const reason = preconfigured
      ? "preConfiguredBackendPoolLoadBalancerTypes says that it and its pools are yours."
      : "It has frontends, rules, probes or pools that are not this cluster's.";
    kept.push({ id: loadBalancer.id, reason });
  }
  const without = <T>(all: readonly T[], gone: readonly T[]): T[] => [
    ...new Set(all).difference(new Set(gone)),
  ];
  const properties = {
    ...loadBalancer.properties,
    frontendIPConfigurations: without(frontendIPConfigurations, frontends),
    loadBalancingRules: rulesLeft,
    probes: without(probes, deadProbes),
    backendAddressPools: without(backendAddressPools, pools),
  };
  const edit =
    details.length > 0
      ? update("load balancer", loadBalancer, details, { ...loadBalancer, properties })
      : undefined;
  return {
    step: whole ? deletion("load balancer", loadBalancer, details) : edit,
    kept,
    services: [...dead],
    vacated,
    forwarding: frontendIPConfigurations
      .filter(({ name }) => current.get(keyOf(name))?.some((rule) => namePrefixOf(rule.name)))
      .flatMap(({ properties: { privateIPAddress } }) =>
        privateIPAddress ? canonicalAddress(privateIPAddress) : [],
      ),
    nodePorts: rules.flatMap(({ properties: rule }) =>
      rule.enableFloatingIP ? [] : portKey(rule.protocol, rule.backendPort ?? 0),
    ),
    frontends: frontends.map(frontendId),
    pools: pools.map(({ name }) => `${loadBalancer.id}/backendAddressPools/${name}`),
  };
}
