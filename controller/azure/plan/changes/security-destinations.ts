// Which Services have a stake in which destination address, and what each wants there.
import { canonicalAddress, familyOf } from "../../../../shared/cidr.ts";
import type { Node } from "../../../cluster/node.ts";
import type { Rule } from "../../model/resources.ts";
import { targetOf } from "../../model/load-balancer.ts";
import { isMovingOnNodePorts, type Claim } from "../desired/service.ts";
import type { Pass } from "../builder.ts";
import type { Pools } from "./backend-pools.ts";
import {
  allowGrant,
  DENY,
  grantsOf,
  rulesByAddress,
  securityProtocol,
  type Grant,
  type ManagedRule,
} from "../../model/security-rules.ts";
import type { Site } from "../current/network.ts";

export interface Stake {
  readonly uid: string;
  /** Undefined when whatever the Service has there must stay. */
  readonly wants: readonly Grant[] | undefined;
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

export function findStakes(
  pass: Pass,
  site: Site,
  claims: readonly Claim[],
  pools: Pools,
  managed: readonly ManagedRule[],
): Map<string, Stake[]> {
  const stakes = new Map<string, Stake[]>();
  let atNodes: NodeRules | undefined;
  for (const claim of claims) {
    const own = new Map(frontStakes(site, claim, pools));
    if (!claim.settings.floatingIp || nodePortRules(claim).length > 0) {
      atNodes ??= rulesAtNodes(pass, managed);
      const held = claim.mode === "frozen" && pass.stops.get(claim.uid)?.state === "held";
      for (const [address, stake] of nodeStakes(site, claim, atNodes, pools, held)) own.set(address, stake);
    }
    for (const [address, stake] of own) {
      if (stakes.has(address)) stakes.get(address)?.push(stake);
      else stakes.set(address, [stake]);
    }
  }
  return stakes;
}

/** The managed rules at each node address that has any. */
type NodeRules = ReadonlyMap<string, readonly ManagedRule[]>;

function rulesAtNodes({ cluster, history }: Pass, managed: readonly ManagedRule[]): NodeRules {
  const nodes = new Set(addressesOf([...cluster.nodes, ...history.departed]));
  return new Map(
    rulesByAddress(managed)
      .entries()
      .filter(([address]) => nodes.has(address)),
  );
}

function nodePortRules({ holdings }: Claim): Rule[] {
  return holdings.flatMap(({ rules }) => rules).filter(({ properties }) => !properties.enableFloatingIP);
}

function wantsAt({ service, settings }: Claim, address: string): readonly Grant[] {
  const family = familyOf(address);
  return family && service.spec.families.includes(family) ? grantsOf(service.spec, settings, family) : [];
}

/** Whether Azure may still forward a port that the Service no longer asks for. */
function forwardsOldPort({ holdings, target }: Claim): boolean {
  const keyOf = ({ properties }: Rule) => portKey(properties.protocol, properties.frontendPort);
  const wanted = new Set(target?.rules.map(keyOf));
  return holdings.some(
    ({ balancer, rules }) => !balancer.confirmed || rules.some((rule) => !wanted.has(keyOf(rule))),
  );
}

function frontStakes(site: Site, claim: Claim, pools: Pools): [string, Stake][] {
  const { uid, service, settings, mode, target, holdings } = claim;
  const rules = holdings.flatMap((holding) => holding.rules);
  const forwarded = new Set(
    rules.map(({ properties }) => portKey(properties.protocol, properties.frontendPort)),
  );
  const declared = new Set(
    service.spec.ports.map(({ protocol, port }) => portKey(securityProtocol(protocol), port)),
  );
  const reported = service.ingress.flatMap(({ ip }) => (ip ? [canonicalAddress(ip)] : []));
  const frontends = holdings.flatMap(({ balancer, frontends: held, rules: heldRules }) =>
    held.map((frontend) => ({
      address: site.addressOf(frontend),
      internal: balancer.internal,
      serving: heldRules.some(
        ({ properties }) => targetOf(properties.frontendIPConfiguration) === frontend.name.toLowerCase(),
      ),
    })),
  );
  const ips = [...claim.taggedIps, ...claim.chosenIps].map(
    ({ properties }) => properties.ipAddress && canonicalAddress(properties.ipAddress),
  );
  const fronts = settings.floatingIp ? (target?.fronts ?? []).map(({ address }) => address) : [];
  const wanted = mode === "ensure" ? [...fronts, ...settings.additionalIps] : [];
  const all = new Set([
    ...wanted,
    ...reported,
    ...settings.additionalIps,
    ...frontends.map(({ address }) => address),
    ...ips,
  ]);
  // The old address goes on serving until the new one does, unless the new one cannot come before it has gone.
  const bridging =
    mode === "ensure" && !pools.hasArrived(claim) && !target?.fronts.some(({ ip }) => ip?.recreate);

  return [...all].flatMap((address): [string, Stake][] => {
    if (!address) return [];
    const frontend = frontends.find((item) => item.address === address && item.serving);
    const there = frontend !== undefined || reported.includes(address);
    const stake = {
      uid,
      needsDeny: there && forwardsOldPort(claim),
      forwarded: there ? forwarded : new Set<string>(),
      declared: there || mode !== "frozen" ? declared : new Set<string>(),
    };
    if (mode === "frozen") return [[address, { ...stake, wants: undefined, needsDeny: there }]];
    if (wanted.includes(address)) return [[address, { ...stake, wants: wantsAt(claim, address) }]];
    if (bridging && frontend) {
      const alike = frontend.internal === settings.internal && settings.floatingIp;
      return [
        [
          address,
          {
            ...stake,
            wants: alike ? wantsAt(claim, address) : undefined,
            needsDeny: !alike || stake.needsDeny,
          },
        ],
      ];
    }
    const current = target?.fronts.some((front) => front.address === address) ?? false;
    const stillForwarding = current
      ? rules.some(({ properties }) => properties.enableFloatingIP)
      : frontend !== undefined;
    return [
      [
        address,
        {
          ...stake,
          wants: [],
          needsDeny: stillForwarding || stake.needsDeny,
        },
      ],
    ];
  });
}

/** Without floating IP, packets arrive addressed to the nodes and their node ports. */
function nodeStakes(
  site: Site,
  claim: Claim,
  atNodes: NodeRules,
  pools: Pools,
  held: boolean,
): [string, Stake][] {
  const { uid, service, settings, mode, holdings } = claim;
  const rules = nodePortRules(claim);
  const ports = {
    uid,
    forwarded: new Set(
      rules.map(({ properties }) => portKey(properties.protocol, properties.backendPort ?? 0)),
    ),
    declared: new Set(
      service.spec.ports.map(({ protocol, nodePort }) => portKey(securityProtocol(protocol), nodePort)),
    ),
  };
  const everywhere = (stake: Stake) =>
    Array.from(atNodes.keys(), (address): [string, Stake] => [address, stake]);
  const backends = (mode === "ensure" && !settings.floatingIp) || held ? pools.backendsOf(claim) : [];
  if (mode === "frozen" || !backends) {
    // A held Service's pool follows the nodes, so a new node gets the rules that the others have.
    const standing = held ? standingGrants(atNodes, ports.forwarded) : [];
    const newcomers = addressesOf(standing.length > 0 ? (backends ?? []) : []).flatMap(
      (address): [string, Stake][] => {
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
  const switching = holdings.some(
    ({ balancer, rules: own }) =>
      balancer.internal !== settings.internal && own.some((rule) => rules.includes(rule)),
  );
  const narrowsOnly = switching || (site.inDoubt && isMovingOnNodePorts(claim));
  const needsDeny =
    rules.length > 0 && (forwardsOldPort(claim) || (settings.floatingIp && settings.access.denyOthers));
  return [
    ...everywhere({ ...ports, wants: [], needsDeny }),
    ...addressesOf(backends).map((address): [string, Stake] => [
      address,
      { ...ports, wants: wantsAt(claim, address), needsDeny, narrowsOnly },
    ]),
  ];
}

/** What the nodes now admit on some node ports, with their deny rule. */
function standingGrants(atNodes: NodeRules, forwarded: ReadonlySet<string>): Grant[] {
  return [...new Set([...atNodes.values()].flat())].flatMap((rule) => {
    const ports = rule.ports.filter((port) => forwarded.has(portKey(rule.protocol, port)));
    if (isDeny(rule)) return [DENY[rule.family]];
    return rule.allow && ports.length > 0
      ? [allowGrant(rule.family, rule.protocol, rule.sources, ports)]
      : [];
  });
}

export const isDeny = (grant: Grant): boolean => grant.effect === DENY.IPv4.effect;
