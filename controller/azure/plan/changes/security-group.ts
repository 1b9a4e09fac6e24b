// The security group. Rules are compared by what they admit at each address, never by how they are grouped.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES } from "../../../../shared/cidr.ts";
import { clusterPoolName } from "../../model/names.ts";
import { stateOf } from "../../model/resources.ts";
import { CLUSTER_TAG, ownershipTag, withClusterTags } from "../../model/tags.ts";
import { poolsOf } from "../../model/load-balancer.ts";
import {
  allowSpec,
  brokenLimit,
  readManaged,
  renderRules,
  rulesByAddress,
  type RuleSpec,
  type ManagedRule,
} from "../../model/security-rules.ts";
import type { ServiceModel } from "../desired/service.ts";
import { waitingFor, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { UPKEEP } from "../types.ts";
import { inPriorityOrder } from "../desired/allowed-traffic.ts";
import type { Pools } from "./backend-pools.ts";
import { addressesOf, findUses, isDeny, portKey, type DestinationUse } from "./security-destinations.ts";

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
  readonly uses: readonly DestinationUse[];
  readonly excess: readonly { rule: ManagedRule; port: string; requesters: readonly string[] }[];
  readonly missing: readonly { ruleSpec: RuleSpec; requester: string }[];
}

const requestersFor = ({ excess, missing }: Difference): string[] => [
  ...excess.flatMap(({ requesters }) => requesters),
  ...missing.map(({ requester }) => requester),
];

export function planSecurityGroup(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
  pools: Pools,
): SecurityState {
  const group = network.securityGroup;
  const active = models.filter(({ mode }) => mode !== "unchanged");
  if (!group) return { unsettled: new Set(), exposed: new Set() };
  const current = group.properties.securityRules ?? [];
  const managed = current.flatMap((rule) => readManaged(rule) ?? []);
  const { differences, orphans } = compare(
    builder,
    network,
    managed,
    findUses(builder, network, models, pools, managed),
  );
  const requesters = new Set(differences.flatMap(requestersFor));
  const exposed = new Set(differences.flatMap(exposedBy));
  const unsettled = new Set(requesters);

  const releasing = active.filter(({ mode }) => mode === "release").map(({ uid }) => uid);
  // An orphan may be all that is left of a Service whose frontend went just before a crash.
  if (orphans.length > 0) for (const requester of releasing) requesters.add(requester);
  if (orphans.length > 0 && builder.history.removeOrphans) requesters.add(UPKEEP);
  const tags = active.length > 0 ? withClusterTags(builder.config, group.tags) : group.tags;
  if (tags !== group.tags) requesters.add(UPKEEP);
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
      if (mode === "release" || service.ingress.length === 0 || builder.history.failure(keyOf(group.id), uid))
        requesters.add(uid);
      requesters.add(UPKEEP);
    }
  }

  const render = (admitted: ReadonlySet<string>) =>
    renderRules(
      current,
      new Map([
        ...orphans.map((address): [string, RuleSpec[]] => [address, []]),
        ...differences.flatMap((item) => resolve(item, admitted)),
      ]),
      active.flatMap(({ uid, service, settings }) =>
        admitted.has(uid) ? inPriorityOrder(service.spec, settings) : [],
      ),
    );
  for (const { uid, limit } of overLimit(models, requesters, (some) => brokenLimit(render(some), current))) {
    requesters.delete(uid);
    exposed.add(uid);
    builder.block(uid, {
      state: "held",
      message: `Security group ${group.name} has no room for this Service: Azure's limit is ${limit}. Use fewer or wider source ranges, or remove other rules.`,
    });
  }
  const admitted = builder.request("security group", group.id, requesters);
  for (const uid of unsettled) builder.block(uid, waitingFor("security group", group.id));
  if (!builder.busy(group, network.scopes.securityGroup) && admitted.size > 0) {
    const body = {
      ...group,
      tags: admitted.has(UPKEEP) ? tags : group.tags,
      properties: { ...group.properties, securityRules: render(admitted) },
    };
    const { id, etag } = group;
    builder.writes.push({
      kind: "security group",
      method: "PUT",
      id,
      resource: id,
      etag,
      body,
      requesters: [...admitted],
      outdates: [network.scopes.securityGroup],
    });
  }
  return { unsettled, exposed };
}

/** Oldest first, the Services that do not fit. */
function overLimit(
  models: readonly ServiceModel[],
  requesters: ReadonlySet<string>,
  broken: (requesters: ReadonlySet<string>) => string | undefined,
) {
  if (requesters.size === 0 || !broken(requesters)) return [];
  const ensuring = models
    .filter(({ uid, mode }) => mode === "ensure" && requesters.has(uid))
    .map(({ uid }) => uid);
  const fitting = requesters.difference(new Set(ensuring));
  return ensuring.flatMap((uid) => {
    const limit = broken(fitting.add(uid));
    if (limit) fitting.delete(uid);
    return limit ? [{ uid, limit }] : [];
  });
}

/** `orphans` are destinations that no Service and no node accounts for. */
function compare(
  builder: PlanBuilder,
  network: Network,
  managed: readonly ManagedRule[],
  uses: ReadonlyMap<string, readonly DestinationUse[]>,
) {
  const rulesAt = rulesByAddress(managed);
  const { inDoubt } = network;
  const differences: Difference[] = [];
  const orphans: string[] = [];
  let nodeAddresses: Set<string> | undefined;
  for (const address of new Set([...uses.keys(), ...rulesAt.keys()])) {
    const rules = rulesAt.get(address) ?? [];
    if (uses.has(address) || (nodeAddresses ??= new Set(addressesOf(builder.cluster.nodes))).has(address)) {
      const difference = differenceAt(address, rules, uses.get(address) ?? [], inDoubt);
      if (difference.excess.length + difference.missing.length > 0) differences.push(difference);
    } else if (!isAnotherClusters(builder, network, address)) orphans.push(address);
  }
  // An address that cannot be accounted for is only known to be an orphan when every Service has been looked into.
  return { differences, orphans: network.complete && !inDoubt ? orphans : [] };
}

function isAnotherClusters(builder: PlanBuilder, network: Network, address: string): boolean {
  const ip = network.ipsIn(builder.ids.publicIps()).byAddress.get(address);
  const owner = ownershipTag(ip?.tags, CLUSTER_TAG);
  if (owner) return !same(owner, builder.clusterName);
  const holder = network.frontendAt(ip?.id ?? address);
  const ourPools = FAMILIES.map((family) => keyOf(clusterPoolName(builder.clusterName, family)));
  const pools = holder?.loadBalancer.rulesOn(holder.frontend.name).flatMap(poolsOf);
  return pools !== undefined && !pools.some((pool) => ourPools.includes(pool));
}

function differenceAt(
  address: string,
  rules: readonly ManagedRule[],
  given: readonly DestinationUse[],
  keepDeny: boolean,
): Difference {
  const effects = (ruleSpecs: readonly RuleSpec[]) =>
    new Set(ruleSpecs.flatMap(({ effect, ports }) => ports.map((port) => `${effect} ${port}`)));
  const present = effects(rules);
  const isPresent = ({ effect, ports }: RuleSpec) => ports.every((port) => present.has(`${effect} ${port}`));
  const uses = given.map((use) =>
    use.narrowsOnly
      ? { ...use, wants: use.wants?.filter((ruleSpec) => !ruleSpec.allow || isPresent(ruleSpec)) }
      : use,
  );
  const active = uses.filter(({ wants }) => wants);
  const unchanged = uses.filter(({ wants }) => !wants);
  const wanted = effects(active.flatMap(({ wants }) => wants ?? []));

  const missing = active.flatMap(({ uid, wants = [] }) =>
    wants.filter((ruleSpec) => !isPresent(ruleSpec)).map((ruleSpec) => ({ ruleSpec, requester: uid })),
  );
  const excess = (active.length === 0 && unchanged.length > 0 ? [] : rules).flatMap((rule) =>
    rule.ports.flatMap((port) => {
      if (
        wanted.has(`${rule.effect} ${port}`) ||
        (isDeny(rule) && (keepDeny || uses.some(({ needsDeny }) => needsDeny)))
      )
        return [];
      const key = portKey(rule.protocol, port);
      const owners = active.filter(({ forwarded, declared }) => forwarded.has(key) || declared.has(key));
      const forwarder = owners.some(({ forwarded }) => forwarded.has(key));
      if (
        unchanged.some(({ forwarded, declared }) => forwarded.has(key) || (declared.has(key) && !forwarder))
      )
        return [];
      const requesters = (owners.length > 0 ? owners : active).map(({ uid }) => uid);
      return [{ rule, port, requesters: requesters.length > 0 ? requesters : [UPKEEP] }];
    }),
  );
  return { address, rules, uses, excess, missing };
}

function exposedBy({ uses, excess, missing }: Difference): string[] {
  const opened = excess
    .filter(({ rule }) => rule.allow)
    .map(({ rule, port }) => portKey(rule.protocol, port));
  return [
    ...missing.filter(({ ruleSpec }) => !ruleSpec.allow).map(({ requester }) => requester),
    ...uses.filter(({ declared }) => opened.some((key) => declared.has(key))).map(({ uid }) => uid),
  ];
}

/** The rule specs that the address has once the admitted requesters' differences are made good. */
function resolve(difference: Difference, admitted: ReadonlySet<string>): [string, RuleSpec[]][] {
  const { address, rules, uses, excess } = difference;
  const acting = new Set(requestersFor(difference)).intersection(admitted);
  if (acting.size === 0) return [];
  // Each Service gets a rule of its own ports, as it would from the Go controller.
  const fresh = uses.flatMap(({ uid, wants = [] }) => (acting.has(uid) ? wants : []));
  const others = uses.flatMap(({ uid, wants = [] }) => (acting.has(uid) ? [] : wants));
  const covers = (ruleSpecs: readonly RuleSpec[], rule: RuleSpec, port: string) =>
    ruleSpecs.some(({ effect, ports }) => effect === rule.effect && ports.includes(port));
  const remaining = rules.flatMap((rule): RuleSpec[] => {
    const ports = rule.ports.filter(
      (port) =>
        !excess.some(
          (item) =>
            item.rule === rule &&
            item.port === port &&
            item.requesters.some((requester) => acting.has(requester)),
        ) &&
        (!covers(fresh, rule, port) || covers(others, rule, port)),
    );
    if (ports.length === rule.ports.length) return [rule];
    return ports.length > 0 && rule.allow ? [allowSpec(rule.family, rule.protocol, rule.sources, ports)] : [];
  });
  return [[address, [...remaining, ...fresh]]];
}
