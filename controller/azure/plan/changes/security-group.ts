// The security group. Rules are compared by what they admit at each address, never by how they are grouped.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES } from "../../../../shared/cidr.ts";
import { clusterPoolName } from "../../model/names.ts";
import { stateOf } from "../../model/resources.ts";
import { CLUSTER_TAG, ownershipTag, withClusterTags } from "../../model/tags.ts";
import { poolsOf } from "../../model/load-balancer.ts";
import type { Claim } from "../desired/service.ts";
import { waitingFor, type Pass } from "../builder.ts";
import type { Pools } from "./backend-pools.ts";
import {
  allowGrant,
  brokenLimit,
  inPriorityOrder,
  readManaged,
  renderRules,
  rulesByAddress,
  type Grant,
  type ManagedRule,
} from "../../model/security-rules.ts";
import { addressesOf, findStakes, isDeny, portKey, type Stake } from "./security-destinations.ts";
import type { Site } from "../current/network.ts";
import { UPKEEP } from "../types.ts";

export interface SecurityState {
  /** Services for which the group is not yet confirmed to be right. */
  readonly unsettled: ReadonlySet<string>;
  /** Those that would get traffic they have not asked for, if the load balancer forwarded it now. */
  readonly exposed: ReadonlySet<string>;
}

/** How the rules at one address differ from what its Services want. */
interface Difference {
  readonly address: string;
  readonly rules: readonly ManagedRule[];
  readonly stakes: readonly Stake[];
  readonly excess: readonly { rule: ManagedRule; port: string; parties: readonly string[] }[];
  readonly missing: readonly { grant: Grant; party: string }[];
}

const partiesTo = ({ excess, missing }: Difference): string[] => [
  ...excess.flatMap(({ parties }) => parties),
  ...missing.map(({ party }) => party),
];

export function planSecurityGroup(
  pass: Pass,
  site: Site,
  claims: readonly Claim[],
  pools: Pools,
): SecurityState {
  const group = site.securityGroup;
  const active = claims.filter(({ mode }) => mode !== "frozen");
  if (!group) return { unsettled: new Set(), exposed: new Set() };
  const current = group.properties.securityRules ?? [];
  const managed = current.flatMap((rule) => readManaged(rule) ?? []);
  const { differences, strays } = compare(
    pass,
    site,
    managed,
    findStakes(pass, site, claims, pools, managed),
  );
  const parties = new Set(differences.flatMap(partiesTo));
  const exposed = new Set(differences.flatMap(exposedBy));
  const unsettled = new Set(parties);

  const releasing = active.filter(({ mode }) => mode === "release").map(({ uid }) => uid);
  // A stray may be all that is left of a Service whose frontend went just before a crash.
  if (strays.length > 0) for (const party of releasing) parties.add(party);
  if (strays.length > 0 && pass.history.tidy) parties.add(UPKEEP);
  const tags = active.length > 0 ? withClusterTags(pass.config, group.tags) : group.tags;
  if (tags !== group.tags) parties.add(UPKEEP);
  if (stateOf(group) !== "succeeded") {
    for (const { uid, settings, service, mode } of active) {
      if (
        settings.internal &&
        !settings.access.denyOthers &&
        Object.values(settings.access.sources).flat().length === 0
      )
        continue;
      unsettled.add(uid);
      if (settings.access.denyOthers) exposed.add(uid);
      if (mode === "release" || service.ingress.length === 0 || pass.history.failure(keyOf(group.id), uid))
        parties.add(uid);
      parties.add(UPKEEP);
    }
  }

  const render = (admitted: ReadonlySet<string>) =>
    renderRules(
      current,
      new Map([
        ...strays.map((address): [string, Grant[]] => [address, []]),
        ...differences.flatMap((item) => resolve(item, admitted)),
      ]),
      active.flatMap(({ uid, service, settings }) =>
        admitted.has(uid) ? inPriorityOrder(service.spec, settings) : [],
      ),
    );
  for (const { uid, limit } of overLimit(claims, parties, (some) => brokenLimit(render(some), current))) {
    parties.delete(uid);
    exposed.add(uid);
    pass.stop(uid, {
      state: "held",
      message: `Security group ${group.name} has no room for this Service: Azure's limit is ${limit}. Use fewer or wider source ranges, or remove other rules.`,
    });
  }
  const admitted = pass.request("security group", group.id, parties);
  for (const uid of unsettled) pass.stop(uid, waitingFor("security group", group.id));
  if (!pass.busy(group, site.scopes.securityGroup) && admitted.size > 0) {
    const body = {
      ...group,
      tags: admitted.has(UPKEEP) ? tags : group.tags,
      properties: { ...group.properties, securityRules: render(admitted) },
    };
    const { id, etag } = group;
    pass.writes.push({
      kind: "security group",
      method: "PUT",
      id,
      resource: id,
      etag,
      body,
      parties: [...admitted],
      outdates: [site.scopes.securityGroup],
    });
  }
  return { unsettled, exposed };
}

/** Oldest first, the Services that do not fit. */
function overLimit(
  claims: readonly Claim[],
  parties: ReadonlySet<string>,
  broken: (parties: ReadonlySet<string>) => string | undefined,
) {
  if (parties.size === 0 || !broken(parties)) return [];
  const ensuring = claims
    .filter(({ uid, mode }) => mode === "ensure" && parties.has(uid))
    .map(({ uid }) => uid);
  const fitting = parties.difference(new Set(ensuring));
  return ensuring.flatMap((uid) => {
    const limit = broken(fitting.add(uid));
    if (limit) fitting.delete(uid);
    return limit ? [{ uid, limit }] : [];
  });
}

/** `strays` are destinations that no Service and no node accounts for. */
function compare(
  pass: Pass,
  site: Site,
  managed: readonly ManagedRule[],
  stakes: ReadonlyMap<string, readonly Stake[]>,
) {
  const rulesAt = rulesByAddress(managed);
  const { inDoubt } = site;
  const differences: Difference[] = [];
  const strays: string[] = [];
  let nodeAddresses: Set<string> | undefined;
  for (const address of new Set([...stakes.keys(), ...rulesAt.keys()])) {
    const rules = rulesAt.get(address) ?? [];
    if (stakes.has(address) || (nodeAddresses ??= new Set(addressesOf(pass.cluster.nodes))).has(address)) {
      const difference = differenceAt(address, rules, stakes.get(address) ?? [], inDoubt);
      if (difference.excess.length + difference.missing.length > 0) differences.push(difference);
    } else if (!isAnotherClusters(pass, site, address)) strays.push(address);
  }
  // An address that cannot be accounted for is only known to be a stray when every Service has been looked into.
  return { differences, strays: site.complete && !inDoubt ? strays : [] };
}

function isAnotherClusters(pass: Pass, site: Site, address: string): boolean {
  const ip = site.ipsIn(pass.layout.publicIps()).byAddress.get(address);
  const owner = ownershipTag(ip?.tags, CLUSTER_TAG);
  if (owner) return !same(owner, pass.clusterName);
  const holder = site.frontendAt(ip?.id ?? address);
  const ourPools = FAMILIES.map((family) => keyOf(clusterPoolName(pass.clusterName, family)));
  const pools = holder?.balancer.rulesOn(holder.frontend.name).flatMap(poolsOf);
  return pools !== undefined && !pools.some((pool) => ourPools.includes(pool));
}

function differenceAt(
  address: string,
  rules: readonly ManagedRule[],
  given: readonly Stake[],
  keepDeny: boolean,
): Difference {
  const effects = (grants: readonly Grant[]) =>
    new Set(grants.flatMap(({ effect, ports }) => ports.map((port) => `${effect} ${port}`)));
  const present = effects(rules);
  const isPresent = ({ effect, ports }: Grant) => ports.every((port) => present.has(`${effect} ${port}`));
  const stakes = given.map((stake) =>
    stake.narrowsOnly
      ? { ...stake, wants: stake.wants?.filter((grant) => !grant.allow || isPresent(grant)) }
      : stake,
  );
  const active = stakes.filter(({ wants }) => wants);
  const frozen = stakes.filter(({ wants }) => !wants);
  const wanted = effects(active.flatMap(({ wants }) => wants ?? []));

  const missing = active.flatMap(({ uid, wants = [] }) =>
    wants.filter((grant) => !isPresent(grant)).map((grant) => ({ grant, party: uid })),
  );
  const excess = (active.length === 0 && frozen.length > 0 ? [] : rules).flatMap((rule) =>
    rule.ports.flatMap((port) => {
      if (
        wanted.has(`${rule.effect} ${port}`) ||
        (isDeny(rule) && (keepDeny || stakes.some(({ needsDeny }) => needsDeny)))
      )
        return [];
      const key = portKey(rule.protocol, port);
      const owners = active.filter(({ forwarded, declared }) => forwarded.has(key) || declared.has(key));
      const forwarder = owners.some(({ forwarded }) => forwarded.has(key));
      if (frozen.some(({ forwarded, declared }) => forwarded.has(key) || (declared.has(key) && !forwarder)))
        return [];
      const parties = (owners.length > 0 ? owners : active).map(({ uid }) => uid);
      return [{ rule, port, parties: parties.length > 0 ? parties : [UPKEEP] }];
    }),
  );
  return { address, rules, stakes, excess, missing };
}

function exposedBy({ stakes, excess, missing }: Difference): string[] {
  const opened = excess
    .filter(({ rule }) => rule.allow)
    .map(({ rule, port }) => portKey(rule.protocol, port));
  return [
    ...missing.filter(({ grant }) => !grant.allow).map(({ party }) => party),
    ...stakes.filter(({ declared }) => opened.some((key) => declared.has(key))).map(({ uid }) => uid),
  ];
}

/** The grants that the address has once the admitted parties' differences are made good. */
function resolve(difference: Difference, admitted: ReadonlySet<string>): [string, Grant[]][] {
  const { address, rules, stakes, excess } = difference;
  const acting = new Set(partiesTo(difference)).intersection(admitted);
  if (acting.size === 0) return [];
  // Each Service gets a rule of its own ports, as it would from the Go controller.
  const fresh = stakes.flatMap(({ uid, wants = [] }) => (acting.has(uid) ? wants : []));
  const others = stakes.flatMap(({ uid, wants = [] }) => (acting.has(uid) ? [] : wants));
  const covers = (grants: readonly Grant[], rule: Grant, port: string) =>
    grants.some(({ effect, ports }) => effect === rule.effect && ports.includes(port));
  const remaining = rules.flatMap((rule): Grant[] => {
    const ports = rule.ports.filter(
      (port) =>
        !excess.some(
          (item) =>
            item.rule === rule && item.port === port && item.parties.some((party) => acting.has(party)),
        ) &&
        (!covers(fresh, rule, port) || covers(others, rule, port)),
    );
    if (ports.length === rule.ports.length) return [rule];
    return ports.length > 0 && rule.allow
      ? [allowGrant(rule.family, rule.protocol, rule.sources, ports)]
      : [];
  });
  return [[address, [...remaining, ...fresh]]];
}
