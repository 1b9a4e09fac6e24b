// Which requesters the security group has room for.
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import { LIMITS } from "../../model/limits.ts";
import type { SecurityRule } from "../../model/resources.ts";
import { sourcesOf, destinationsOf, type ManagedRule, type RuleSpec } from "../../model/security-rules.ts";
import type { Difference } from "./security-differences.ts";

const MEASURES = [
  { what: "rules", limit: LIMITS.securityRules, of: () => 1 },
  {
    what: "source ranges",
    limit: LIMITS.securityAddresses,
    of: (rule: SecurityRule) => sourcesOf(rule).length,
  },
  {
    what: "destinations",
    limit: LIMITS.securityAddresses,
    of: (rule: SecurityRule) => destinationsOf(rule).length,
  },
];

export const DESTINATION_LIMIT = `${LIMITS.securityAddresses} destinations`;

const sizeOf = (rules: readonly SecurityRule[]): number[] =>
  MEASURES.map(({ of }) => rules.reduce((sum, rule) => sum + of(rule), 0));

/** A group that is already past a limit may still shrink. */
function brokenLimit(size: readonly number[], before: readonly number[]): string | undefined {
  const broken = MEASURES.find(({ limit }, at) => (size[at] ?? 0) > Math.max(limit, before[at] ?? 0));
  return broken && `${broken.limit} ${broken.what}`;
}

/** The requesters that do not fit, with the limit that each would break. Earlier ones go first. */
export function overLimit(
  current: readonly SecurityRule[],
  differences: readonly Difference[],
  requesters: readonly string[],
  render: (admitted: ReadonlySet<string>) => SecurityRule[],
): Map<string, string> {
  const before = sizeOf(current);
  const refused = new Map<string, string>();
  const broken = () => brokenLimit(sizeOf(render(new Set(requesters).difference(refused))), before);
  if (requesters.length === 0 || !broken()) return refused;

  // Rendering the group once for each requester would take minutes, so they are chosen by an estimate.
  const added = Map.groupBy(
    differences.flatMap(({ missing }) => missing),
    ({ requester }) => requester,
  );
  const removed = Map.groupBy(
    differences.flatMap(({ excess }) => excess),
    ({ requesters: [first] }) => first,
  );
  const names = new Set(current.map(({ name }) => keyOf(name)));
  const growing = requesters.filter((requester) => added.has(requester));
  let size = sizeOf(render(new Set(requesters).difference(added)));
  for (const requester of growing) {
    const entries = added.get(requester) ?? [];
    const fresh = [...new Map(entries.map(({ ruleSpec }) => [keyOf(ruleSpec.name), ruleSpec]))].filter(
      ([name]) => !names.has(name),
    );
    const going = (removed.get(requester) ?? []).filter(({ rule, port }) => port === rule.ports[0]);
    const emptied = [...Map.groupBy(going, ({ rule }) => rule)].filter(
      ([rule, { length }]) => "destinations" in rule && (rule as ManagedRule).destinations.length === length,
    );
    const sources = (specs: readonly RuleSpec[]) => specs.reduce((sum, spec) => sum + spec.sources.length, 0);
    const growth = [
      fresh.length - emptied.length,
      sources(fresh.map(([, spec]) => spec)) - sources(emptied.map(([rule]) => rule)),
      entries.length - going.length,
    ];
    const after = size.map((count, at) => count + (growth[at] ?? 0));
    const limit = brokenLimit(after, before);
    if (limit) refused.set(requester, limit);
    else {
      size = after;
      for (const [name] of fresh) names.add(name);
    }
  }
  for (const requester of growing.filter((item) => !refused.has(item)).reverse()) {
    const limit = broken();
    if (!limit) break;
    refused.set(requester, limit);
  }
  return refused;
}
