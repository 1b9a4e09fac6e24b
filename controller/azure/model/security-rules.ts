// Managed security rules: reading them, and writing them in the Go controller's form.
import { createHash } from "node:crypto";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import {
  aggregate,
  canonicalAddress,
  formatCidr,
  parseCidr,
  familyOf,
  type Family,
} from "../../../shared/cidr.ts";
import { allowRuleName, denyRuleName } from "./names.ts";
import type { SecurityRule, SecurityGroup } from "./resources.ts";
import { perObject } from "./reuse.ts";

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
  /** Whether it has one of the names that Go releases up to 1.28 gave: one rule for each port and source. */
  readonly old: boolean;
}

/** What a group says about one destination. Old rules appear in today's form. */
export interface PlacedRule extends RuleSpec {
  /** For a deny rule made of old ones, the only ports that they cover, as `portKey`s. */
  readonly deniedPorts?: ReadonlySet<string>;
}

export const portKey = (protocol: string, port: string | number): string =>
  `${protocol.toLowerCase().replace("all", "*")} ${port}`;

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

export const isDeny = ({ effect }: RuleSpec): boolean => effect === DENY.IPv4.effect;

/** PREFIX[-SUBNET][-TCP]-80-SOURCE, or "shared" for the prefix. People use that word too, so there the source must fit. */
function hasOldName(rule: SecurityRule): boolean {
  if (/^a[0-9a-f]{31}-(.+-)?\d+-./i.test(rule.name)) return true;
  const [, source] = /^shared-(?:TCP|UDP|SCTP)-\d+-(.+?)(?:-IPv6)?$/i.exec(rule.name) ?? [];
  const plain = (text = "") => text.replace(/[/:_]/g, ".");
  return (
    source !== undefined && (source === "deny_all" || same(plain(source), plain(sourcesOf(rule).join())))
  );
}

/** Undefined for a rule that no cloud provider wrote. Whose each destination is, the name does not tell. */
export const readManaged = perObject((rule: SecurityRule): ManagedRule | undefined => {
  const { name, properties } = rule;
  const old = hasOldName(rule);
  const inRange = properties.priority >= FIRST_PRIORITY && properties.priority <= LAST_PRIORITY;
  if (!inRange || !(old || name.startsWith("k8s-azure-lb"))) return undefined;
  const allow = same(properties.access, "Allow");
  const sources = sourcesOf(rule);
  // A rule that was edited in any other field no longer does what its name says.
  const edited =
    !same(properties.direction, "Inbound") ||
    merged(properties.sourcePortRange, properties.sourcePortRanges).join() !== "*";
  return {
    rule,
    name,
    old,
    family: /_IPv6/i.test(name) ? "IPv6" : "IPv4",
    allow,
    protocol: properties.protocol,
    sources,
    ports: portsOf(rule),
    effect: effectOf(allow, properties.protocol, sources) + (edited ? " edited" : ""),
    destinations: destinationsOf(rule).map(canonicalAddress),
  };
});

export const rulesByAddress = perObject(
  (group: SecurityGroup): ReadonlyMap<string, readonly PlacedRule[]> => {
    const entries = (group.properties.securityRules ?? [])
      .flatMap((rule) => readManaged(rule) ?? [])
      .flatMap((rule) => rule.destinations.map((address) => ({ address, rule })));
    return new Map(
      Array.from(
        Map.groupBy(entries, ({ address }) => address),
        ([address, here]) => {
          const rules = here.map(({ rule }) => rule);
          const old = rules.filter((rule) => rule.old);
          return [
            address,
            [...rules.filter((rule) => !rule.old), ...modernise(old, familyOf(address) ?? "IPv4")],
          ];
        },
      ),
    );
  },
);

/** Old rules as those that would replace them: a port's ranges in one rule, and one deny rule for all ports. */
function modernise(old: readonly ManagedRule[], family: Family): PlacedRule[] {
  const entries = old.flatMap((rule) =>
    rule.ports.flatMap((port) => rule.sources.map((source) => ({ ...rule, port, source }))),
  );
  const allowing = Map.groupBy(
    entries.filter(({ allow }) => allow),
    ({ protocol, port, source }) => `${portKey(protocol, port)} ${parseCidr(source) ? "" : source}`,
  );
  const allows = Array.from(allowing.values(), (alike) => {
    const { protocol, port, source } = alike[0] as (typeof entries)[number];
    const ranges = aggregate(alike.flatMap((entry) => parseCidr(entry.source) ?? []));
    return allowSpec(family, protocol, ranges.length > 0 ? ranges.map(formatCidr).sort() : [source], [port]);
  });
  const denied = entries.filter(({ allow }) => !allow).map(({ protocol, port }) => portKey(protocol, port));
  return denied.length > 0 ? [...allows, { ...DENY[family], deniedPorts: new Set(denied) }] : allows;
}

/** The rule without some of its ports. Only an allow rule can be divided. */
export function withPorts<T extends RuleSpec>(rule: T, keep: (port: string) => boolean): (T | RuleSpec)[] {
  const ports = rule.ports.filter(keep);
  if (ports.length === rule.ports.length) return [rule];
  return ports.length > 0 && rule.allow ? [allowSpec(rule.family, rule.protocol, rule.sources, ports)] : [];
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

  const ranks = new Map(order.map(({ name }, at) => [keyOf(name), at] as const).reverse());
  const rankOf = (name: string) => ranks.get(name) ?? order.length;
  for (const [, { ruleSpec, destinations }] of [...added].sort(
    ([a], [b]) => rankOf(a) - rankOf(b) || (a < b ? -1 : 1),
  )) {
    const priority = freePriority(ruleSpec.allow ? "Allow" : "Deny", taken);
    taken.add(priority);
    rules.push({
      name: ruleSpec.name,
      properties: { priority, ...ruleFields(ruleSpec), ...destinationFields(destinations) },
    });
  }
  return rules;
}

/** Allow rules count up from 500, deny rules down from 4095. */
function freePriority(access: "Allow" | "Deny", taken: ReadonlySet<number>): number {
  const step = access === "Allow" ? 1 : -1;
  let priority = access === "Allow" ? FIRST_PRIORITY : LAST_PRIORITY - 1;
  while (taken.has(priority)) priority += step;
  return priority;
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
