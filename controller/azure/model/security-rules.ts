// Managed security rules: reading them, and writing them in the Go controller's form.
import { createHash } from "node:crypto";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import { aggregate, canonicalAddress, formatCidr, parseCidr, type Family } from "../../../shared/cidr.ts";
import { LIMITS } from "./limits.ts";
import { allowRuleName, denyRuleName } from "./names.ts";
import type { SecurityRule } from "./resources.ts";

const FIRST_PRIORITY = 500;
const LAST_PRIORITY = 4096;
export const SECURITY_PROTOCOLS = { TCP: "Tcp", UDP: "Udp", SCTP: "*" } as const;

/** A rule without its destinations. Services that want the same spec share a rule. */
export interface RuleSpec {
  readonly name: string;
  readonly family: Family;
  readonly allow: boolean;
  readonly protocol: string;
  readonly sources: readonly string[];
  readonly ports: readonly string[];
  /** Equal for rule specs that differ only in their ports, however they are spelt. */
  readonly effect: string;
}

export interface ManagedRule extends RuleSpec {
  readonly rule: SecurityRule;
  readonly destinations: readonly string[];
}

export const securityProtocol = (protocol: keyof typeof SECURITY_PROTOCOLS): string =>
  SECURITY_PROTOCOLS[protocol];

const merged = (one: string | undefined, many: readonly string[] = []): string[] => [
  ...(one ? [one] : []),
  ...many,
];

export const sourcesOf = ({ properties: p }: SecurityRule) =>
  merged(p.sourceAddressPrefix, p.sourceAddressPrefixes);
export const destinationsOf = ({ properties: p }: SecurityRule) =>
  merged(p.destinationAddressPrefix, p.destinationAddressPrefixes);
export const portsOf = ({ properties: p }: SecurityRule) =>
  merged(p.destinationPortRange, p.destinationPortRanges);

function effectOf(allow: boolean, protocol: string, sources: readonly string[]): string {
  const ranges = sources.map((source) => parseCidr(source));
  const spelt = ranges.every((range) => range !== undefined)
    ? aggregate(ranges).map(formatCidr)
    : sources.map(keyOf).sort();
  return `${allow ? "allow" : "deny"} ${keyOf(protocol)} ${createHash("sha256").update(spelt.join()).digest("base64")}`;
}

export function allowSpec(
  family: Family,
  protocol: string,
  sources: readonly string[],
  ports: readonly string[],
): RuleSpec {
  const name = allowRuleName(family, protocol, sources, ports);
  return {
    name,
    family,
    allow: true,
    protocol,
    sources,
    ports: ports.toSorted(),
    effect: effectOf(true, protocol, sources),
  };
}

const denySpec = (family: Family): RuleSpec => ({
  name: denyRuleName(family),
  family,
  allow: false,
  protocol: "*",
  sources: ["*"],
  ports: ["*"],
  effect: effectOf(false, "*", ["*"]),
});

export const DENY = { IPv4: denySpec("IPv4"), IPv6: denySpec("IPv6") };

const managedRules = new WeakMap<SecurityRule, ManagedRule>();

/** Undefined for a rule that is someone else's. */
export function readManaged(rule: SecurityRule): ManagedRule | undefined {
  const { name, properties } = rule;
  if (
    !name.startsWith("k8s-azure-lb") ||
    properties.priority < FIRST_PRIORITY ||
    properties.priority > LAST_PRIORITY
  )
    return undefined;
  const known = managedRules.get(rule);
  if (known) return known;
  const allow = same(properties.access, "Allow");
  const sources = sourcesOf(rule);
  // A rule that was edited in any other field no longer does what its name says.
  const edited =
    !same(properties.direction, "Inbound") ||
    merged(properties.sourcePortRange, properties.sourcePortRanges).join() !== "*";
  const managed: ManagedRule = {
    rule,
    name,
    family: /_IPv6/i.test(name) ? "IPv6" : "IPv4",
    allow,
    protocol: properties.protocol,
    sources,
    ports: portsOf(rule),
    effect: effectOf(allow, properties.protocol, sources) + (edited ? " edited" : ""),
    destinations: destinationsOf(rule).map(canonicalAddress),
  };
  managedRules.set(rule, managed);
  return managed;
}

export function rulesByAddress(managed: readonly ManagedRule[]): Map<string, ManagedRule[]> {
  const entries = managed.flatMap((rule) => rule.destinations.map((address) => ({ address, rule })));
  const groups = Map.groupBy(entries, ({ address }) => address);
  return new Map(groups.entries().map(([address, group]) => [address, group.map(({ rule }) => rule)]));
}

/** The group's rules, after giving each address in `changes` exactly those rule specs. A `ManagedRule` there stays as it is. */
export function renderRules(
  current: readonly SecurityRule[],
  changes: ReadonlyMap<string, readonly (RuleSpec | ManagedRule)[]>,
  order: readonly RuleSpec[] = [],
): SecurityRule[] {
  const added = new Map<string, { ruleSpec: RuleSpec; rewrite: boolean; destinations: string[] }>();
  for (const [address, ruleSpecs] of changes) {
    for (const ruleSpec of ruleSpecs) {
      const entry = added.get(keyOf(ruleSpec.name)) ?? { ruleSpec, rewrite: false, destinations: [] };
      if (!("rule" in ruleSpec)) Object.assign(entry, { ruleSpec, rewrite: true });
      entry.destinations.push(address);
      added.set(keyOf(ruleSpec.name), entry);
    }
  }

  const rules = current.flatMap((rule): SecurityRule[] => {
    const managed = readManaged(rule);
    const entry = managed && added.get(keyOf(rule.name));
    if (!managed || !(entry ?? managed.destinations.some((address) => changes.has(address)))) return [rule];
    added.delete(keyOf(rule.name));
    const destinations = [
      ...managed.destinations.filter((address) => !changes.has(address)),
      ...(entry?.destinations ?? []),
    ];
    if (destinations.length === 0 && !rule.properties.destinationApplicationSecurityGroups?.length) return [];
    const properties = {
      ...rule.properties,
      ...(entry?.rewrite && ruleFields(entry.ruleSpec)),
      ...destinationFields(destinations),
    };
    return [{ ...rule, properties }];
  });

  // Numbers freed in this write are not reused in it.
  const taken = new Set(current.map(({ properties }) => properties.priority));
  const next = { allow: FIRST_PRIORITY, deny: LAST_PRIORITY - 1 };
  const ranks = new Map(order.map(({ name }, at) => [keyOf(name), at] as const).reverse());
  const rankOf = (name: string) => ranks.get(name) ?? order.length;
  for (const [, { ruleSpec, destinations }] of [...added].sort(
    ([a], [b]) => rankOf(a) - rankOf(b) || (a < b ? -1 : 1),
  )) {
    while (taken.has(next.allow)) next.allow++;
    while (taken.has(next.deny)) next.deny--;
    const priority = ruleSpec.allow ? next.allow : next.deny;
    taken.add(priority);
    rules.push({
      name: ruleSpec.name,
      properties: { priority, ...ruleFields(ruleSpec), ...destinationFields(destinations) },
    });
  }
  return rules;
}

function ruleFields({ allow, protocol, sources, ports }: RuleSpec) {
  return {
    access: allow ? "Allow" : "Deny",
    direction: "Inbound",
    protocol,
    sourcePortRange: "*",
    sourcePortRanges: undefined,
    sourceAddressPrefix: sources.length === 1 ? sources[0] : undefined,
    sourceAddressPrefixes: sources.length === 1 ? undefined : sources,
    destinationPortRange: allow ? undefined : "*",
    destinationPortRanges: allow ? ports : undefined,
  };
}

function destinationFields(destinations: readonly string[]) {
  const unique = [...new Set(destinations)].sort();
  return {
    destinationAddressPrefix: unique.length === 1 ? unique[0] : undefined,
    destinationAddressPrefixes: unique.length === 1 ? undefined : unique,
  };
}

/** The limit that `rules` would break. A group that is already past one may still shrink. */
export function brokenLimit(
  rules: readonly SecurityRule[],
  current: readonly SecurityRule[],
): string | undefined {
  const total = (of: (rule: SecurityRule) => string[]) => (list: readonly SecurityRule[]) =>
    list.reduce((sum, rule) => sum + of(rule).length, 0);
  const limits = [
    { what: "rules", limit: LIMITS.securityRules, count: (list: readonly SecurityRule[]) => list.length },
    { what: "source ranges", limit: LIMITS.securityAddresses, count: total(sourcesOf) },
    { what: "destinations", limit: LIMITS.securityAddresses, count: total(destinationsOf) },
  ];
  const broken = limits.find(({ limit, count }) => count(rules) > Math.max(limit, count(current)));
  return broken && `${broken.limit} ${broken.what}`;
}
