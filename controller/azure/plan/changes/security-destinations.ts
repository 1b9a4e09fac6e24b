// Which Services use which destination address, and what each wants there.
import { canonicalAddress, familyOf } from "../../../../shared/cidr.ts";
import type { Node } from "../../../cluster/node.ts";
import type { Rule } from "../../model/resources.ts";
import { targetOf } from "../../model/load-balancer.ts";
import {
  allowSpec,
  DENY,
  rulesByAddress,
  securityProtocol,
  type RuleSpec,
  type ManagedRule,
} from "../../model/security-rules.ts";
import { isMovingOnNodePorts, type ServiceModel } from "../desired/service.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { ruleSpecsOf } from "../desired/allowed-traffic.ts";
import type { Pools } from "./backend-pools.ts";

export interface DestinationUse {
  readonly uid: string;
  /** Undefined when whatever the Service has there must stay. */
  readonly wants: readonly RuleSpec[] | undefined;
  /** Whether a deny rule that exists must stay, because the load balancer still forwards from the address. */
  readonly needsDeny: boolean;
  /** Whether it may only lose sources for now, because its old frontend sends to this address too. */
  readonly narrowsOnly?: boolean;
  /** As `portKey`s: the ports that its load balancing rules forward, and those in its spec. */
  readonly forwarded: ReadonlySet<string>;
  readonly declared: ReadonlySet<string>;
}

export const portKey = (protocol: string, port: string | number): string =>
  `${protocol.toLowerCase().replace("all", "*")} ${port}`;

export const addressesOf = (nodes: readonly Node[]): string[] =>
  nodes.flatMap(({ internalIps }) => internalIps.map(canonicalAddress));

export function findUses(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
  pools: Pools,
  managed: readonly ManagedRule[],
): Map<string, DestinationUse[]> {
  const uses = new Map<string, DestinationUse[]>();
  let atNodes: NodeRules | undefined;
  for (const model of models) {
    const own = new Map(frontendUses(network, model, pools));
    if (!model.settings.floatingIp || nodePortRules(model).length > 0) {
      atNodes ??= rulesAtNodes(builder, managed);
      const held = model.mode === "unchanged" && builder.blockers.get(model.uid)?.state === "held";
      for (const [address, use] of nodeUses(network, model, atNodes, pools, held)) own.set(address, use);
    }
    for (const [address, use] of own) {
      if (uses.has(address)) uses.get(address)?.push(use);
      else uses.set(address, [use]);
    }
  }
  return uses;
}

/** The managed rules at each node address that has any. */
type NodeRules = ReadonlyMap<string, readonly ManagedRule[]>;

function rulesAtNodes({ cluster, history }: PlanBuilder, managed: readonly ManagedRule[]): NodeRules {
  const nodes = new Set(addressesOf([...cluster.nodes, ...history.departed]));
  return new Map(
    rulesByAddress(managed)
      .entries()
      .filter(([address]) => nodes.has(address)),
  );
}

function nodePortRules({ currents }: ServiceModel): Rule[] {
  return currents.flatMap(({ rules }) => rules).filter(({ properties }) => !properties.enableFloatingIP);
}

function wantsAt({ service, settings }: ServiceModel, address: string): readonly RuleSpec[] {
  const family = familyOf(address);
  return family && service.spec.families.includes(family) ? ruleSpecsOf(service.spec, settings, family) : [];
}

/** Whether Azure may still forward a port that the Service no longer asks for. */
function forwardsOldPort({ currents, desired }: ServiceModel): boolean {
  const keyOf = ({ properties }: Rule) => portKey(properties.protocol, properties.frontendPort);
  const wanted = new Set(desired?.rules.map(keyOf));
  return currents.some(
    ({ loadBalancer, rules }) => !loadBalancer.confirmed || rules.some((rule) => !wanted.has(keyOf(rule))),
  );
}

function frontendUses(network: Network, model: ServiceModel, pools: Pools): [string, DestinationUse][] {
  const { uid, service, settings, mode, desired, currents } = model;
  const rules = currents.flatMap((current) => current.rules);
  const forwarded = new Set(
    rules.map(({ properties }) => portKey(properties.protocol, properties.frontendPort)),
  );
  const declared = new Set(
    service.spec.ports.map(({ protocol, port }) => portKey(securityProtocol(protocol), port)),
  );
  const reported = service.ingress.flatMap(({ ip }) => (ip ? [canonicalAddress(ip)] : []));
  const frontends = currents.flatMap(({ loadBalancer, frontends: held, rules: heldRules }) =>
    held.map((frontend) => ({
      address: network.addressOf(frontend),
      internal: loadBalancer.internal,
      serving: heldRules.some(
        ({ properties }) => targetOf(properties.frontendIPConfiguration) === frontend.name.toLowerCase(),
      ),
    })),
  );
  const ips = [...model.taggedIps, ...model.chosenIps].map(
    ({ properties }) => properties.ipAddress && canonicalAddress(properties.ipAddress),
  );
  const addresses = settings.floatingIp ? (desired?.frontends ?? []).map(({ address }) => address) : [];
  const wanted = mode === "ensure" ? [...addresses, ...settings.additionalIps] : [];
  const all = new Set([
    ...wanted,
    ...reported,
    ...settings.additionalIps,
    ...frontends.map(({ address }) => address),
    ...ips,
  ]);
  // The old address goes on serving until the new one does, unless the new one cannot come before it has gone.
  const bridging =
    mode === "ensure" && !pools.hasArrived(model) && !desired?.frontends.some(({ ip }) => ip?.recreate);

  return [...all].flatMap((address): [string, DestinationUse][] => {
    if (!address) return [];
    const frontend = frontends.find((item) => item.address === address && item.serving);
    const there = frontend !== undefined || reported.includes(address);
    const use = {
      uid,
      needsDeny: there && forwardsOldPort(model),
      forwarded: there ? forwarded : new Set<string>(),
      declared: there || mode !== "unchanged" ? declared : new Set<string>(),
    };
    if (mode === "unchanged") return [[address, { ...use, wants: undefined, needsDeny: there }]];
    if (wanted.includes(address)) return [[address, { ...use, wants: wantsAt(model, address) }]];
    if (bridging && frontend) {
      const alike = frontend.internal === settings.internal && settings.floatingIp;
      return [
        [
          address,
          {
            ...use,
            wants: alike ? wantsAt(model, address) : undefined,
            needsDeny: !alike || use.needsDeny,
          },
        ],
      ];
    }
    const current =
      desired?.frontends.some((desiredFrontend) => desiredFrontend.address === address) ?? false;
    const stillForwarding = current
      ? rules.some(({ properties }) => properties.enableFloatingIP)
      : frontend !== undefined;
    return [
      [
        address,
        {
          ...use,
          wants: [],
          needsDeny: stillForwarding || use.needsDeny,
        },
      ],
    ];
  });
}

/** Without floating IP, packets arrive addressed to the nodes and their node ports. */
function nodeUses(
  network: Network,
  model: ServiceModel,
  atNodes: NodeRules,
  pools: Pools,
  held: boolean,
): [string, DestinationUse][] {
  const { uid, service, settings, mode, currents } = model;
  const rules = nodePortRules(model);
  const ports = {
    uid,
    forwarded: new Set(
      rules.map(({ properties }) => portKey(properties.protocol, properties.backendPort ?? 0)),
    ),
    declared: new Set(
      service.spec.ports.map(({ protocol, nodePort }) => portKey(securityProtocol(protocol), nodePort)),
    ),
  };
  const everywhere = (use: DestinationUse) =>
    Array.from(atNodes.keys(), (address): [string, DestinationUse] => [address, use]);
  const backends = (mode === "ensure" && !settings.floatingIp) || held ? pools.backendsOf(model) : [];
  if (mode === "unchanged" || !backends) {
    // A held Service's pool follows the nodes, so a new node gets the rules that the others have.
    const standing = held ? standingSpecs(atNodes, ports.forwarded) : [];
    const newcomers = addressesOf(standing.length > 0 ? (backends ?? []) : []).flatMap(
      (address): [string, DestinationUse][] => {
        const wants = standing.filter(({ family }) => family === familyOf(address));
        const lacking = wants.some(
          ({ effect }) =>
            !atNodes
              .get(address)
              ?.some(
                (rule) =>
                  rule.effect === effect &&
                  (!rule.allow ||
                    rule.ports.some((port) => ports.forwarded.has(portKey(rule.protocol, port)))),
              ),
        );
        return lacking ? [[address, { ...ports, wants, needsDeny: true }]] : [];
      },
    );
    return [...everywhere({ ...ports, wants: undefined, needsDeny: true }), ...newcomers];
  }
  const switching = currents.some(
    ({ loadBalancer, rules: own }) =>
      loadBalancer.internal !== settings.internal && own.some((rule) => rules.includes(rule)),
  );
  const narrowsOnly = switching || (network.inDoubt && isMovingOnNodePorts(model));
  const needsDeny =
    rules.length > 0 && (forwardsOldPort(model) || (settings.floatingIp && settings.access.denyOthers));
  return [
    ...everywhere({ ...ports, wants: [], needsDeny }),
    ...addressesOf(backends).map((address): [string, DestinationUse] => [
      address,
      { ...ports, wants: wantsAt(model, address), needsDeny, narrowsOnly },
    ]),
  ];
}

/** What the nodes now admit on some node ports, with their deny rule. */
function standingSpecs(atNodes: NodeRules, forwarded: ReadonlySet<string>): RuleSpec[] {
  return [...new Set([...atNodes.values()].flat())].flatMap((rule) => {
    const ports = rule.ports.filter((port) => forwarded.has(portKey(rule.protocol, port)));
    if (isDeny(rule)) return [DENY[rule.family]];
    return rule.allow && ports.length > 0 ? [allowSpec(rule.family, rule.protocol, rule.sources, ports)] : [];
  });
}

export const isDeny = (ruleSpec: RuleSpec): boolean => ruleSpec.effect === DENY.IPv4.effect;
