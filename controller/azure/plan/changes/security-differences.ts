// Rules are compared by what they admit at each address, never by how they are grouped.
import { same } from "../../../../shared/azure/resource-id.ts";
import {
  rulesByAddress,
  portKey,
  withPorts,
  isDeny,
  type PlacedRule,
  type RuleSpec,
} from "../../model/security-rules.ts";
import { isContested, type ClusterIdentity } from "../../model/ownership.ts";
import type { SecurityGroup } from "../../model/resources.ts";
import { looksPrivate } from "../desired/trail.ts";
import { forNodes } from "../types.ts";
import type { DestinationUse } from "./security-destinations.ts";

/** How the rules at one address differ from what its Services want. */
export interface Difference {
  readonly address: string;
  readonly rules: readonly PlacedRule[];
  readonly uses: readonly DestinationUse[];
  readonly excess: readonly { rule: PlacedRule; port: string; requesters: readonly string[] }[];
  readonly missing: readonly { ruleSpec: RuleSpec; requester: string }[];
}

export const requestersFor = ({ excess, missing }: Difference): string[] => [
  ...excess.flatMap(({ requesters }) => requesters),
  ...missing.map(({ requester }) => requester),
];

const covers = (specs: readonly RuleSpec[], { effect }: RuleSpec, port: string): boolean =>
  specs.some((spec) => spec.effect === effect && spec.ports.includes(port));

/** To any source. */
const isOpen = (rules: readonly RuleSpec[], { protocol }: RuleSpec, port: string): boolean =>
  rules.some((rule) => rule.allow && same(rule.protocol, protocol) && rule.ports.includes(port));

const hasPort = (use: DestinationUse, key: string): boolean =>
  use.forwarded.has(key) || use.declared.has(key) || use.earlier.has(key);

export function compare(
  identity: ClusterIdentity,
  group: SecurityGroup,
  uses: ReadonlyMap<string, readonly DestinationUse[]>,
): Difference[] {
  const rulesAt = rulesByAddress(group);
  return [...uses].flatMap(([address, given]) => {
    const rules = rulesAt.get(address) ?? [];
    const limited = given.map((use) => (use.adds ? limit(use, rules, given) : use));
    const difference = {
      address,
      rules,
      uses: limited,
      missing: missingFrom(rules, limited),
      excess: excessIn(identity, group, rules, limited),
    };
    return difference.excess.length + difference.missing.length > 0 ? [difference] : [];
  });
}

/** A use that may not open more ports, or not add sources either. */
function limit(
  use: DestinationUse,
  rules: readonly RuleSpec[],
  all: readonly DestinationUse[],
): DestinationUse {
  // Azure's default rules have kept its ports open so far, and its deny rule is about to close them.
  const shutsDefault = use.internal === true && !rules.some(isDeny) && use.wants?.some(isDeny) === true;
  const mayHave = (spec: RuleSpec, port: string): boolean => {
    if (covers(rules, spec, port)) return true;
    const key = portKey(spec.protocol, port);
    const open =
      isOpen(rules, spec, port) || (shutsDefault && (use.forwarded.size === 0 || use.forwarded.has(key)));
    const own =
      use.forwarded.has(key) ||
      !all.some((other) => other !== use && (other.forwarded.has(key) || other.declared.has(key)));
    return (
      use.adds !== "nothing" &&
      ((open && own) ||
        (use.adds === "on forwarded ports" && use.forwarded.has(key) && (use.confirmed?.has(key) ?? true)))
    );
  };
  return {
    ...use,
    wants: use.wants?.flatMap((spec) => (spec.allow ? withPorts(spec, (port) => mayHave(spec, port)) : spec)),
  };
}

function missingFrom(rules: readonly PlacedRule[], uses: readonly DestinationUse[]): Difference["missing"] {
  const present = new Set(rules.flatMap(({ effect, ports }) => ports.map((port) => `${effect} ${port}`)));
  const denies = rules.filter(isDeny);
  return uses.flatMap(({ requester, declared, wants = [] }) =>
    wants
      .filter(({ allow, effect, ports }) =>
        allow
          ? !ports.every((port) => present.has(`${effect} ${port}`))
          : !denies.some(
              ({ deniedPorts, ports }) => deniedPorts?.isSupersetOf(declared) ?? ports.includes("*"),
            ),
      )
      .map((ruleSpec) => ({ ruleSpec, requester })),
  );
}

function excessIn(
  identity: ClusterIdentity,
  group: SecurityGroup,
  rules: readonly PlacedRule[],
  uses: readonly DestinationUse[],
): Difference["excess"] {
  const active = uses.filter(({ wants }) => wants);
  const unchanged = uses.filter(({ wants }) => !wants);
  const wanted = new Set(
    active.flatMap(({ wants = [] }) =>
      wants.flatMap(({ effect, ports }) => ports.map((port) => `${effect} ${port}`)),
    ),
  );
  const exclusive = active.some((use) => use.exclusive);

  const denyLingers =
    rules.some(isDeny) &&
    uses.some(({ needsDeny }) => needsDeny) &&
    !active.some(({ wants }) => wants?.some(isDeny));

  function ownersOf(rule: PlacedRule, port: string): readonly DestinationUse[] {
    if (!rule.allow) {
      if (isDeny(rule) && uses.some(({ needsDeny }) => needsDeny)) return [];
      const contested = () =>
        isContested(identity, group, rules, (key) => uses.some((use) => hasPort(use, key)));
      return exclusive || !contested() ? active : [];
    }
    const key = portKey(rule.protocol, port);
    const owners = active.filter((use) => hasPort(use, key));
    // Until the deny rule can go, this is all that lets in senders who are still asked for.
    const spares = denyLingers && owners.some((use) => use.internal && use.declared.has(key));
    if (spares && rule.sources.every((source) => looksPrivate(source.split("/")[0] ?? ""))) return [];
    const forwarder = owners.some(({ forwarded }) => forwarded.has(key));
    if (unchanged.some((use) => (forwarder ? use.forwarded.has(key) : hasPort(use, key)))) return [];
    return owners.length === 0 && exclusive ? active : owners;
  }

  return rules.flatMap((rule) =>
    rule.ports.flatMap((port) => {
      const owners = wanted.has(`${rule.effect} ${port}`) ? [] : ownersOf(rule, port);
      const leftOver = owners.filter(({ asks = [] }) => covers(asks, rule, port));
      const requesters =
        leftOver.length > 0 ? leftOver.map(({ uid }) => forNodes(uid)) : owners.map(({ uid }) => uid);
      return requesters.length > 0 ? [{ rule, port, requesters }] : [];
    }),
  );
}

/** The rules that the address has once the admitted requesters' differences are made good. */
export function resolve(difference: Difference, admitted: ReadonlySet<string>): [string, RuleSpec[]][] {
  const { address, rules, uses, excess } = difference;
  const acting = new Set(requestersFor(difference).filter((requester) => admitted.has(requester)));
  if (acting.size === 0) return [];
  const acts = ({ uid, requester }: DestinationUse) => acting.has(uid) || acting.has(requester);
  // Each Service gets a rule of its own ports, as it would from the Go controller.
  const fresh = uses.flatMap((use) => (acts(use) ? (use.wants ?? []) : []));
  const others = uses.flatMap((use) => (acts(use) ? [] : (use.wants ?? [])));
  const going = excess.filter(({ requesters }) => requesters.some((requester) => acting.has(requester)));
  const remaining = rules.flatMap((rule) =>
    withPorts(
      rule,
      (port) =>
        !going.some((item) => item.rule === rule && item.port === port) &&
        (!covers(fresh, rule, port) || covers(others, rule, port)),
    ),
  );
  return [[address, [...remaining, ...fresh]]];
}

/**
 * A use without the allow rules that it did not have in `before`. The rules that those replaced have gone, so on a
 * port that served, taking them out would cut off senders who are still asked for. Only `wholly` does that.
 */
export function withoutAdditions(
  use: DestinationUse,
  before: readonly RuleSpec[] = [],
  wholly = false,
): DestinationUse {
  const newlyDenies = use.wants?.some(isDeny) === true && !before.some(isDeny);
  const served = (spec: RuleSpec, port: string) =>
    newlyDenies ? use.forwarded.has(portKey(spec.protocol, port)) : isOpen(before, spec, port);
  return {
    ...use,
    wants: use.wants?.flatMap((spec) =>
      spec.allow
        ? withPorts(spec, (port) => covers(before, spec, port) || (!wholly && served(spec, port)))
        : spec,
    ),
  };
}
