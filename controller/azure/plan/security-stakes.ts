// Which Services have a stake in which destination address, and what each wants there.
import { canonicalAddress, familyOf } from "../../../shared/cidr.ts";
import type { Node } from "../../cluster/node.ts";
import type { Rule } from "../resources.ts";
import { targetOf } from "./balancer.ts";
import type { Claim } from "./claim.ts";
import type { Pass } from "./pass.ts";
import type { Pools } from "./pools.ts";
import { DENY, grantsOf, securityProtocol, type Grant } from "./security-rules.ts";
import type { Site } from "./site.ts";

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
): Map<string, Stake[]> {
  const stakes = new Map<string, Stake[]>();
  let nodeAddresses: string[] | undefined;
  for (const claim of claims) {
    const own = new Map(frontStakes(site, claim, pools));
    if (
      !claim.settings.floatingIp ||
      claim.holdings.some(({ rules }) => rules.some(({ properties }) => !properties.enableFloatingIP))
    ) {
      nodeAddresses ??= addressesOf([...pass.cluster.nodes, ...pass.history.departed]);
      for (const [address, stake] of nodeStakes(claim, nodeAddresses, pools)) own.set(address, stake);
    }
    for (const [address, stake] of own) stakes.set(address, [...(stakes.get(address) ?? []), stake]);
  }
  return stakes;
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
function nodeStakes(claim: Claim, nodeAddresses: readonly string[], pools: Pools): [string, Stake][] {
  const { uid, service, settings, mode, holdings } = claim;
  const rules = holdings
    .flatMap((holding) => holding.rules)
    .filter(({ properties }) => !properties.enableFloatingIP);
  const ports = {
    uid,
    forwarded: new Set(
      rules.map(({ properties }) => portKey(properties.protocol, properties.backendPort ?? 0)),
    ),
    declared: new Set(
      service.spec.ports.map(({ protocol, nodePort }) => portKey(securityProtocol(protocol), nodePort)),
    ),
  };
  const backends =
    mode === "frozen" ? undefined : mode === "ensure" && !settings.floatingIp ? pools.backendsOf(claim) : [];
  if (!backends)
    return nodeAddresses.map((address) => [address, { ...ports, wants: undefined, needsDeny: true }]);
  const narrowsOnly = holdings.some(
    ({ balancer, rules: held }) =>
      balancer.internal !== settings.internal && held.some((rule) => rules.includes(rule)),
  );
  const reached = new Set(addressesOf(backends));
  const needsDeny =
    rules.length > 0 && (forwardsOldPort(claim) || (settings.floatingIp && settings.access.denyOthers));
  const elsewhere: Stake = { ...ports, wants: [], needsDeny };
  return nodeAddresses.map((address) => [
    address,
    reached.has(address) ? { ...ports, wants: wantsAt(claim, address), needsDeny, narrowsOnly } : elsewhere,
  ]);
}

export const isDeny = (grant: Grant): boolean => grant.effect === DENY.IPv4.effect;
