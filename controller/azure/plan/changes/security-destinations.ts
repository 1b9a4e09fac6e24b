// Which Services use which destination address, and what each wants there. An address that none uses is not ours.
import { familyOf, canonicalAddress } from "../../../../shared/cidr.ts";
import { same } from "../../../../shared/azure/resource-id.ts";
import { readManaged, portKey, isDeny, withPorts, type RuleSpec } from "../../model/security-rules.ts";
import { LIMITS } from "../../model/limits.ts";
import { namePrefixOf } from "../../model/names.ts";
import type { Rule, PublicIp } from "../../model/resources.ts";
import { userOf, namedFor, addressOfIp } from "../../model/ownership.ts";
import { INTERNET } from "../../annotations/access.ts";
import { loadBalancerOf, poolsOf } from "../../model/load-balancer.ts";
import { addressMembers } from "../../model/backend-pool.ts";
import { usesNodePorts, portsOfService, ruleSpecsOf, type Ports } from "../desired/allowed-traffic.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import {
  awaitsAddressToDeny,
  ownFrontends,
  isLeavingOnNodePorts,
  type ServiceModel,
} from "../desired/service.ts";
import { reportedBy } from "../desired/trail.ts";
import { addressesOf } from "../desired/nodes.ts";
import { forNodes } from "../types.ts";
import type { Pools } from "./backend-pools.ts";

export interface DestinationUse extends Ports {
  readonly uid: string;
  /** Who asks for what is missing here: the Service, unless it does not wait for this node. */
  readonly requester: string;
  /** Undefined when whatever the Service has there must stay. */
  readonly wants: readonly RuleSpec[] | undefined;
  /** What it wants at its own nodes. The same at another node is only left over, and exposes nothing more. */
  readonly asks?: readonly RuleSpec[];
  /** Unset, all that it wants may be added. Otherwise only sources on ports that are open already, or also forwarded. */
  readonly adds?: "on forwarded ports" | "on open ports" | "nothing";
  /** Set if Azure has confirmed only these of the forwarded ports. */
  readonly confirmed?: ReadonlySet<string>;
  /** Whether a deny rule that exists must stay, because a load balancer may still forward from the address. */
  readonly needsDeny: boolean;
  /** Whether it serves there as an internal Service, so that the virtual network reaches it unless a deny rule stands. */
  readonly internal?: boolean;
  /** Ports that it had until lately. */
  readonly earlier: ReadonlySet<string>;
  /** Whether no other cluster can have the address. If one can, only these ports are ours. */
  readonly exclusive: boolean;
}

type Placed = readonly [address: string, use: DestinationUse];

const NONE: ReadonlySet<string> = new Set();

export function findUses(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
  pools: Pools,
) {
  const uses = new Map<string, DestinationUse[]>();
  const noRoom: string[] = [];
  const isOnNodes = (model: ServiceModel) =>
    usesNodePorts(model) || model.trail.nodePorts.size > 0 || model.trail.denyAtNodes === true;
  const onNodes = models.filter(isOnNodes);
  const atNodes = onNodes.length > 0 ? rulesAtNodes(builder, network, onNodes) : undefined;
  const named = oldRulesByService(network);
  let room = LIMITS.securityAddresses - network.rulesAt.values().reduce((sum, { length }) => sum + length, 0);
  for (const model of models) {
    const own = new Map([
      ...(named.get(model.namePrefix) ?? []).flatMap((address) => oldUse(model, address)),
    ]);
    for (const [address, use] of frontendUses(builder, network, model, pools)) own.set(address, use);
    if (atNodes && isOnNodes(model)) {
      // Each such Service needs an entry for every node. Those that cannot fit are not worked out at all.
      const need =
        atNodes.on(portsOfService(model).nodes.declared).length > 0 ? 0 : entriesNeeded(model, pools);
      if (need > Math.max(room, 0)) noRoom.push(model.uid);
      else {
        room -= need;
        for (const [address, use] of nodeUses(builder, network, model, atNodes, pools)) own.set(address, use);
      }
    }
    for (const [address, use] of own) {
      if (uses.has(address)) uses.get(address)?.push(use);
      else uses.set(address, [use]);
    }
  }
  return { uses, noRoom };
}

/** The destinations of old rules, by the name prefix of the Service that each is named for. */
function oldRulesByService({ securityGroup }: Network): Map<string | undefined, string[]> {
  const old = (securityGroup?.properties.securityRules ?? [])
    .flatMap((rule) => readManaged(rule) ?? [])
    .filter((rule) => rule.old);
  return new Map(
    Array.from(
      Map.groupBy(old, ({ name }) => namePrefixOf(name)),
      ([prefix, rules]) => [prefix, rules.flatMap(({ destinations }) => destinations)],
    ),
  );
}

/** The oldest rules name any destination, and so open the port of every other Service too. */
function oldUse(model: ServiceModel, address: string): Placed[] {
  const { uid, mode, desired } = model;
  const replaced = mode === "release" || desired?.frontends.every((frontend) => frontend.address);
  const use = { uid, requester: uid, needsDeny: false, earlier: NONE, exclusive: address === "*" };
  return [[address, { ...use, ...portsOfService(model).frontend, wants: replaced ? [] : undefined }]];
}

function wantsAt(
  { service, settings }: ServiceModel,
  address: string,
  on?: "port" | "nodePort",
): readonly RuleSpec[] {
  const family = familyOf(address);
  return family && service.spec.families.includes(family) ? ruleSpecsOf(settings, family, on) : [];
}

const isInternal = ({ service, settings }: ServiceModel): boolean =>
  service.spec.intent === "ensure" && settings.internal;

/** Whether Azure may still forward a port that the Service no longer asks for. */
function forwardsOldPort({ currents, desired, doubted }: ServiceModel): boolean {
  const keyOfRule = ({ properties }: Rule) => portKey(properties.protocol, properties.frontendPort);
  const wanted = new Set(desired?.rules.map(keyOfRule));
  return (
    doubted.length > 0 || currents.some(({ rules }) => rules.some((rule) => !wanted.has(keyOfRule(rule))))
  );
}

/**
 * At a private address only a load balancing rule shows that a port is ours. So it opens after that rule is there,
 * and closes before the rule goes, and no leader finds a port that it cannot account for.
 */
function addsAtPrivateAddress(
  network: Network,
  { desired, namePrefix, service }: ServiceModel,
  on: "frontendPort" | "backendPort",
): Pick<DestinationUse, "adds" | "confirmed"> {
  if (!desired) return { adds: "on forwarded ports" };
  const { id, current, confirmed } = desired.loadBalancer;
  // The new rules of a failed write are about to be taken out again.
  if (current && !confirmed) {
    const reported = reportedBy(service);
    if (!desired.frontends.some(({ address = "" }) => reported.includes(address)))
      return { adds: "on open ports" };
    const before = network.lastConfirmed(id);
    const rules = before && loadBalancerOf(id, before).namedFor(namePrefix).rules;
    if (rules && !rules.some(({ properties }) => properties.frontendPort === 0)) {
      const ports = rules.map(({ properties }) => portKey(properties.protocol, properties[on] ?? 0));
      return { adds: "on forwarded ports", confirmed: new Set(ports) };
    }
  }
  const keyOfRule = ({ properties: rule }: Rule) =>
    `${portKey(rule.protocol, rule.frontendPort)} ${rule.backendPort ?? 0}`;
  const present = new Set(desired.loadBalancer.namedFor(namePrefix).rules.map(keyOfRule));
  return desired.rules.every((rule) => present.has(keyOfRule(rule))) ? {} : { adds: "on forwarded ports" };
}

function frontendUses(builder: PlanBuilder, network: Network, model: ServiceModel, pools: Pools): Placed[] {
  const { uid, service, settings, mode, desired, trail } = model;
  const ports = portsOfService(model).frontend;
  const rules = model.currents.flatMap((current) => current.rules);
  const floats = rules.some(({ properties }) => properties.enableFloatingIP);
  const frontends = ownFrontends(model).map((item) => ({
    ...item,
    address: network.addressOf(item.frontend),
  }));
  const next = (desired?.frontends ?? []).map(({ address }) => address);
  const wanted = desired ? [...(settings.floatingIp ? next : []), ...settings.additionalIps] : [];
  const ips = [...model.ownIps, ...model.chosenIps];
  const all = new Set([
    ...wanted,
    ...trail.destinations,
    ...settings.additionalIps,
    ...frontends.map(({ address }) => address),
    ...ips.filter((ip) => !userOf(ip)).map(addressOfIp),
  ]);
  const reported = reportedBy(service);
  // Reads do not show a running write, which may already forward all that was last planned.
  const arriving = mode === "unchanged" && builder.history.placedOn(uid) !== undefined;
  const leaving = service.spec.intent === "release";
  // The old address goes on serving until the new one does, unless the new one cannot come before it has gone.
  const bridging = desired && !pools.hasArrived(model) && !desired.frontends.some(({ ip }) => ip?.recreate);

  return [...all].flatMap((address): Placed[] => {
    const holder = address ? holderOf(builder, network, address, ips) : "another";
    if (!address || (holder === "another" && !wanted.includes(address))) return [];
    const here = frontends.filter((item) => item.address === address);
    const serving = here.find((item) => item.serving);
    const idle = !serving && here.some(({ loadBalancer }) => loadBalancer.confirmed);
    const unseen = arriving && trail.destinations.has(address);
    const there = serving !== undefined || unseen || reported.includes(address);
    // A virtual network may have any range, so only a load balancer or an IP shows that an address is public.
    const isPublic = serving
      ? !serving.loadBalancer.internal
      : holder === "us" || (unseen && network.ipsIn(builder.ids.publicIps()).byAddress.has(address));
    const use = {
      uid,
      requester: uid,
      needsDeny: !idle && (there || model.doubted.length > 0) && forwardsOldPort(model),
      forwarded: unseen ? ports.forwarded.union(trail.ports) : there ? ports.forwarded : NONE,
      declared: there || mode !== "unchanged" ? ports.declared : NONE,
      internal: isInternal(model) && there && !isPublic,
      earlier: trail.ports,
      exclusive: holder === "us" && !settings.additionalIps.includes(address),
    };
    const place = (more: Pick<DestinationUse, "wants" | "needsDeny" | "adds">): Placed[] => [
      [address, { ...use, ...more }],
    ];
    if (wanted.includes(address)) {
      const isPrivate = settings.internal && next.includes(address);
      const opens = isPrivate && addsAtPrivateAddress(network, model, "frontendPort");
      return place({ wants: wantsAt(model, address), needsDeny: use.needsDeny, ...opens });
    }
    if (mode === "unchanged" && !there)
      return place({
        wants: undefined,
        needsDeny: settings.access.denyOthers && trail.destinations.has(address),
      });
    if (mode === "unchanged" || (bridging && (serving ?? (there && model.doubted.length > 0)))) {
      // An address that only the status still shows forwards nothing, and may be anyone's.
      const mayServe =
        !network.complete || unseen || model.doubted.length > 0 || settings.additionalIps.includes(address);
      const wants = leaving
        ? []
        : narrowed(network, model, address, {
            isPublic,
            floats: serving ? floats : mayServe && settings.floatingIp,
          });
      // New sources are meant for the side that it asks for.
      const leftBehind = serving?.loadBalancer.internal === true && !settings.internal;
      return place({ wants, adds: leftBehind ? "nothing" : "on open ports", needsDeny: true });
    }
    const stillForwarding = next.includes(address) ? floats : serving !== undefined;
    // A frontend that has vanished may only be missing from a late read. Its successor's address settles that.
    const vanished = here.length === 0 && awaitsAddressToDeny(model);
    return place({ wants: [], needsDeny: stillForwarding || vanished || use.needsDeny });
  });
}

/** Whatever keeps a Service from its new state, nobody whom it no longer admits reaches it at an address that it has. */
function narrowed(
  network: Network,
  model: ServiceModel,
  address: string,
  { isPublic, floats }: { isPublic: boolean; floats: boolean },
): readonly RuleSpec[] {
  const additional = model.settings.additionalIps.includes(address);
  const closed = model.settings.internal && isPublic && !additional;
  const asked = wantsAt(model, address, additional ? undefined : "port").filter(({ allow }) =>
    allow ? !closed : floats,
  );
  if (!asked.some(({ sources }) => sources.includes(INTERNET))) return asked;
  // It admits everyone, so only ports can have gone.
  const isAsked = (rule: RuleSpec, port: string) =>
    asked.some(({ protocol, ports }) => same(protocol, rule.protocol) && ports.includes(port));
  return (network.rulesAt.get(address) ?? []).flatMap((rule) =>
    withPorts(rule, (port) => rule.allow && isAsked(rule, port)),
  );
}

/** "us" only for a public IP that no other cluster can be using. A private address may be a twin network's too. */
function holderOf(
  builder: PlanBuilder,
  network: Network,
  address: string,
  known: readonly PublicIp[],
): "us" | "another" | "unknown" {
  const own = known.find((item) => addressOfIp(item) === address);
  const ip = own ?? network.ipsIn(builder.ids.publicIps()).byAddress.get(address);
  if (!ip) return "unknown";
  const at = network.frontendAt(ip.id);
  const rules = at?.loadBalancer.rulesOn(at.frontend.name) ?? [];
  const prefixes = rules.flatMap(({ name }) => namePrefixOf(name) ?? []);
  const ours = prefixes.filter((prefix) => network.namePrefixes.has(prefix));
  if (prefixes.length > 0)
    return ours.length === prefixes.length ? "us" : ours.length > 0 || own ? "unknown" : "another";
  if (own) return at || !userOf(ip) ? "us" : "unknown";
  const madeFor = namedFor(ip);
  return madeFor === undefined || network.namePrefixes.has(madeFor) ? "unknown" : "another";
}

/** The node addresses that have managed rules. */
interface NodeRules {
  /** Those with an allow rule for one of these ports. */
  on(ports: ReadonlySet<string>): string[];
  readonly denying: readonly string[];
}

function rulesAtNodes(
  { cluster }: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
): NodeRules {
  const pools = new Set(
    models.flatMap(({ currents }) =>
      currents.flatMap(({ loadBalancer, rules }) =>
        rules.flatMap(poolsOf).map((name) => loadBalancer.pool(name)),
      ),
    ),
  );
  const members = [...pools]
    .flatMap(addressMembers)
    .map(({ properties }) => canonicalAddress(properties.ipAddress ?? ""));
  const nodes = new Set([...addressesOf([...cluster.nodes, ...(cluster.departed ?? [])]), ...members]);
  const placed = [...network.rulesAt].filter(([address]) => nodes.has(address));
  const byPort = Map.groupBy(
    placed.flatMap(([address, rules]) =>
      rules.flatMap(({ protocol, ports }) =>
        ports.map((port) => ({ address, key: portKey(protocol, port) })),
      ),
    ),
    ({ key }) => key,
  );
  return {
    on: (ports) => [...ports].flatMap((key) => byPort.get(key) ?? []).map(({ address }) => address),
    denying: placed.filter(([, rules]) => rules.some(isDeny)).map(([address]) => address),
  };
}

function entriesNeeded(model: ServiceModel, pools: Pools): number {
  if (!model.desired || model.settings.floatingIp) return 0;
  const allows = model.service.spec.families
    .flatMap((family) => ruleSpecsOf(model.settings, family))
    .filter(({ allow }) => allow);
  return allows.length > 0 ? allows.length * (pools.backendsOf(model)?.length ?? 0) : 0;
}

function nodeUses(
  { history }: PlanBuilder,
  network: Network,
  model: ServiceModel,
  atNodes: NodeRules,
  pools: Pools,
): Placed[] {
  const { uid, service, settings, mode, currents, trail, blocker } = model;
  const ports = portsOfService(model).nodes;
  const forwards = ports.forwarded.size > 0;
  const arriving = mode === "unchanged" && history.placedOn(uid) !== undefined;
  const forwarded = arriving ? ports.forwarded.union(trail.nodePorts) : ports.forwarded;
  const common = {
    ...{ uid, requester: uid, ...ports, forwarded, earlier: trail.nodePorts, exclusive: false },
    internal: isInternal(model) && forwards && currents.every(({ loadBalancer }) => loadBalancer.internal),
  };
  const needsDeny =
    model.doubted.length > 0 ||
    (forwards && (forwardsOldPort(model) || (settings.floatingIp && settings.access.denyOthers)));
  const having = [
    ...atNodes.on(ports.forwarded.union(ports.declared).union(trail.nodePorts)),
    ...(trail.denyAtNodes !== false || settings.access.denyOthers || needsDeny ? atNodes.denying : []),
  ];
  const switching = currents.some(
    ({ loadBalancer, rules }) =>
      loadBalancer.internal !== settings.internal &&
      rules.some(({ properties }) => !properties.enableFloatingIP),
  );
  // Its old frontend sends to the same node ports.
  const adds = switching || isLeavingOnNodePorts(model) ? ("nothing" as const) : undefined;
  const leaving = service.spec.intent === "release";
  const specs = (address: string) => (leaving ? [] : wantsAt(model, address, "nodePort"));

  // The pool of a Service that is held as a whole follows the nodes, and so must its rules.
  const follows =
    !settings.floatingIp && (mode === "ensure" || (!leaving && forwards && blocker?.state !== "waiting"));
  const asks = follows ? service.spec.families.flatMap((family) => ruleSpecsOf(settings, family)) : [];
  const backends = asks.length > 0 ? pools.backendsOf(model) : [];
  if (!backends || (mode === "unchanged" && !follows)) {
    return having.map((address) => {
      const wants = specs(address).filter(({ allow }) => allow || (forwards && !settings.floatingIp));
      return [address, { ...common, wants, adds: adds ?? "on open ports", needsDeny: true }];
    });
  }
  const opens = adds ? { adds } : addsAtPrivateAddress(network, model, "backendPort");
  return [
    ...having.map((address): Placed => [address, { ...common, wants: [], asks, needsDeny }]),
    ...backends.flatMap((node) => {
      // Nodes may never stop coming, so a Service waits only for those that were there before it changed.
      const requester = history.seenAt(node.uid) > model.since ? forNodes(uid) : uid;
      return addressesOf([node]).map((address): Placed => [
        address,
        { ...common, requester, wants: specs(address), needsDeny, ...opens },
      ]);
    }),
  ];
}
