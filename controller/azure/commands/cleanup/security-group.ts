// Our entries in the security group, which may serve other clusters too.
import { summarise } from "../../../../shared/text.ts";
import { same } from "../../../../shared/azure/resource-id.ts";
import { familyOf, type Family } from "../../../../shared/cidr.ts";
import { markedDenyRuleName } from "../../model/names.ts";
import type { SecurityGroup, SecurityRule } from "../../model/resources.ts";
import {
  DENY,
  isDeny,
  readManaged,
  portKey,
  renderRules,
  type RuleSpec,
} from "../../model/security-rules.ts";
import { isContested, markOf } from "../../model/ownership.ts";
import { update, type CleanupScope, type TableEdit, type Kept, type Step } from "./types.ts";

/** By address, the ports that were ours there, as `portKey`s. Only a public address is ours as a whole. */
export type Destinations = ReadonlyMap<string, ReadonlySet<string> | "all">;

/**
 * A deny rule has to outlast the load balancing rules that it guards, and only those show whose it is. So `steps`
 * give it a name that proves that, and `last` removes it, except where someone is still `forwarding`.
 */
export function stripSecurityGroup(
  scope: CleanupScope,
  group: SecurityGroup | undefined,
  ours: Destinations,
  { forwarding, publicAddresses }: Record<"forwarding" | "publicAddresses", ReadonlySet<string>>,
): TableEdit & { readonly last: readonly Step[] } {
  if (!group) return { steps: [], kept: [], last: [] };
  const markedName = (family: Family) => markedDenyRuleName(family, markOf(scope));
  const isMarked = ({ name, family }: RuleSpec) => same(name, markedName(family));
  const current = group.properties.securityRules ?? [];
  const managed = current.flatMap((rule) => readManaged(rule) ?? []);
  const rulesAt = Map.groupBy(
    managed.flatMap((rule) => rule.destinations.map((address) => ({ address, rule }))),
    ({ address }) => address,
  );
  const staying = new Map<string, RuleSpec[]>();
  for (const [address, ports] of ours) {
    const rules = (rulesAt.get(address) ?? []).map(({ rule }) => rule);
    // A rule has the ports of one Service.
    const others = rules.filter(
      (rule) =>
        ports !== "all" && rule.allow && !rule.ports.some((port) => ports.has(portKey(rule.protocol, port))),
    );
    const contested = ports !== "all" && isContested(scope, group, others, () => false);
    const { stay = [], go = [] } = Object.groupBy(rules, (rule) =>
      (rule.allow ? others.includes(rule) : contested || isMarked(rule)) ? "stay" : "go",
    );
    const family = familyOf(address) ?? "IPv4";
    // A public address is closed to all once its allow rules have gone.
    const guards = !publicAddresses.has(address) && go.some(isDeny);
    staying.set(address, [...stay, ...(guards ? [{ ...DENY[family], name: markedName(family) }] : [])]);
  }

  const details: string[] = [];
  const kept: Kept[] = [];
  for (const rule of managed) {
    const { gone, left } = Object.groupBy(rule.destinations, (address) =>
      staying.get(address)?.includes(rule) === false ? "gone" : "left",
    );
    if (gone) details.push(`- ${left ? `${summarise(gone)} from ` : ""}rule ${rule.name}`);
    const unknown = left?.filter((address) => !isMarked(rule) && !scope.living?.mentions.has(address)) ?? [];
    const reason = `Nothing shows that ${summarise(unknown)} is this cluster's. Another may share the group.`;
    if (unknown.length > 0) kept.push({ id: `${group.id}/securityRules/${rule.name}`, reason });
  }
  const edit = (lines: readonly string[], securityRules: readonly SecurityRule[]) =>
    lines.length > 0
      ? [
          update("security group", group, lines, {
            ...group,
            properties: { ...group.properties, securityRules },
          }),
        ]
      : [];
  const next = renderRules(current, staying);
  const after = next.flatMap((rule) => readManaged(rule) ?? []);
  const marked = after.filter(isMarked).filter((rule) => rule.destinations.some((at) => !forwarding.has(at)));
  const unguarded = new Map(
    marked
      .flatMap(({ destinations }) => destinations.filter((address) => !forwarding.has(address)))
      .map((address) => [
        address,
        after.filter((rule) => !isMarked(rule) && rule.destinations.includes(address)),
      ]),
  );
  const last = edit(
    marked.map(({ name }) => `- rule ${name}, which denies until nothing is forwarded`),
    renderRules(next, unguarded),
  );
  return { steps: edit(details, next), kept, last };
}
