// Our entries in the security group, which may serve other clusters too.
import { summarise } from "../../../../shared/text.ts";
import type { SecurityGroup } from "../../model/resources.ts";
import { readManaged, portKey, renderRules, type ManagedRule } from "../../model/security-rules.ts";
import { isContested } from "../../model/ownership.ts";
import { update, type CleanupScope, type TableEdit, type Kept } from "./types.ts";

/** By address, the ports that were ours there, as `portKey`s. Only a public address is ours as a whole. */
export type Destinations = ReadonlyMap<string, ReadonlySet<string> | "all">;

export function stripSecurityGroup(
  scope: CleanupScope,
  group: SecurityGroup | undefined,
  ours: Destinations,
): TableEdit {
  if (!group) return { steps: [], kept: [] };
  const current = group.properties.securityRules ?? [];
  const managed = current.flatMap((rule) => readManaged(rule) ?? []);
  const rulesAt = Map.groupBy(
    managed.flatMap((rule) => rule.destinations.map((address) => ({ address, rule }))),
    ({ address }) => address,
  );
  const staying = new Map<string, ManagedRule[]>();
  for (const [address, ports] of ours) {
    const rules = (rulesAt.get(address) ?? []).map(({ rule }) => rule);
    // A rule has the ports of one Service.
    const others = rules.filter(
      (rule) =>
        ports !== "all" && rule.allow && !rule.ports.some((port) => ports.has(portKey(rule.protocol, port))),
    );
    const contested = ports !== "all" && isContested(scope, group, others, () => false);
    staying.set(
      address,
      rules.filter((rule) => (rule.allow ? others.includes(rule) : contested)),
    );
  }

  const details: string[] = [];
  const kept: Kept[] = [];
  for (const rule of managed) {
    const { gone, left } = Object.groupBy(rule.destinations, (address) =>
      staying.get(address)?.includes(rule) === false ? "gone" : "left",
    );
    if (gone) details.push(`- ${left ? `${summarise(gone)} from ` : ""}rule ${rule.name}`);
    const unknown = left?.filter((address) => !scope.living?.mentions.has(address)) ?? [];
    const reason = `Nothing shows that ${summarise(unknown)} is this cluster's. Another may share the group.`;
    if (unknown.length > 0) kept.push({ id: `${group.id}/securityRules/${rule.name}`, reason });
  }
  const body = {
    ...group,
    properties: { ...group.properties, securityRules: renderRules(current, staying) },
  };
  return { steps: details.length > 0 ? [update("security group", group, details, body)] : [], kept };
}
