import { parseCidr } from "../../../../../shared/cidr.ts";
import { demand, demandAtMost, demandBetween, demandUnique, oneOf } from "../errors.ts";
import { showUsers } from "./common.ts";

/** A few of Azure's service tags. Any other word is refused, as a misspelt tag would be. */
const SERVICE_TAG = /^(\*|Internet|VirtualNetwork|(Azure|Api|App|Gateway|Storage|Sql|Event)[\w.]*)$/i;

/** The values of a field that has a singular and a plural form. */
export function valuesOf(rule, field: string): string[] {
  const plural = rule[field + (field.endsWith("x") ? "es" : "s")] ?? [];
  return rule[field] ? [rule[field], ...plural] : plural;
}

const defaultRule = (name, priority, access, sourceAddressPrefix, destinationAddressPrefix) => ({
  name,
  properties: {
    ...{
      priority,
      access,
      direction: "Inbound",
      protocol: "*",
      sourceAddressPrefix,
      destinationAddressPrefix,
    },
    ...{ sourcePortRange: "*", destinationPortRange: "*" },
  },
});

export const DEFAULT_RULES = [
  defaultRule("AllowVnetInBound", 65_000, "Allow", "VirtualNetwork", "VirtualNetwork"),
  defaultRule("AllowAzureLoadBalancerInBound", 65_001, "Allow", "AzureLoadBalancer", "*"),
  defaultRule("DenyAllInBound", 65_500, "Deny", "*", "*"),
];

export const securityGroups = {
  type: "networkSecurityGroups",
  children: ["securityRules"],
  readOnly: () => ["defaultSecurityRules", "subnets", "networkInterfaces"],

  prepare(next, previous, store) {
    const { limits } = store.settings;
    next.properties.securityRules.forEach(checkRule);
    const rules = next.properties.securityRules.map(({ properties }) => properties);
    demandAtMost(rules.length, limits.securityRules, "SecurityRuleCountLimitReached", "security rules");
    const priorities = rules.map(({ direction, priority }) => `${direction} ${priority}`);
    demandUnique(priorities, "SecurityRuleConflict", "rules have the priority");
    for (const side of ["source", "destination"]) {
      const count = rules.flatMap((rule) => valuesOf(rule, `${side}AddressPrefix`)).length;
      demandAtMost(count, limits.securityAddresses, "SecurityGroupAddressLimitReached", `${side} addresses`);
    }
  },

  view(shown, store) {
    shown.properties.defaultSecurityRules = DEFAULT_RULES;
    const users = Object.groupBy(store.users(shown.id), ({ from }) => /\/subnets\//i.test(from));
    showUsers(shown, "subnets", users.true ?? []);
    showUsers(shown, "networkInterfaces", users.false ?? []);
  },
};

function checkRule({ id, properties: p }) {
  p.access = oneOf(p.access, ["Allow", "Deny"], `The access of ${id}`);
  p.direction = oneOf(p.direction, ["Inbound", "Outbound"], `The direction of ${id}`);
  p.protocol = oneOf(p.protocol, ["Tcp", "Udp", "Icmp", "Esp", "Ah", "*"], `The protocol of ${id}`);
  demandBetween(p.priority, 100, 4096, "SecurityRuleInvalidPriority", `The priority of ${id}`);
  demandAtMost(
    p.description?.length ?? 0,
    140,
    "SecurityRuleDescriptionTooLong",
    "characters in a description",
  );
  const families = new Set();
  for (const side of ["source", "destination"]) {
    checkPorts(id, p[`${side}PortRange`], (p[`${side}PortRanges`] ??= []));
    const [single, list] = [p[`${side}AddressPrefix`], (p[`${side}AddressPrefixes`] ??= [])];
    const forms = [single, list.length, p[`${side}ApplicationSecurityGroups`]?.length].filter(Boolean);
    demand(forms.length === 1, "SecurityRuleParametersMissing", `${id} needs exactly one form of ${side}.`);
    if (SERVICE_TAG.test(single ?? "")) continue;
    for (const { family } of checkRanges(id, single ? [single] : list)) families.add(family);
  }
  demand(
    families.size <= 1,
    "ResourceCannotContainAddressPrefixesFromDifferentAddressFamilies",
    `${id} has both.`,
  );
}

function checkPorts(id, single, list) {
  const code = "SecurityRuleParametersUnsupportedForPortRanges";
  demand(
    !single !== (list.length === 0),
    code,
    `${id} must fill exactly one of the single and plural port fields.`,
  );
  demandUnique(list, "SecurityRuleOverlappingPortRanges", `ports of ${id} are`);
  for (const text of single === "*" ? [] : single ? [single] : list) {
    const valid =
      typeof text === "string" && /^\d+(-\d+)?$/.test(text) && text.split("-").every((n) => n < 65_536);
    demand(valid, "SecurityRuleInvalidPortRange", `${id} has the invalid port range ${text}.`);
  }
}

function checkRanges(id, texts) {
  const ranges = texts.map((text) => {
    const range = parseCidr(text.includes("/") ? text : `${text}/${text.includes(":") ? 128 : 32}`, {
      strict: true,
    });
    demand(range, "SecurityRuleInvalidAddressPrefix", `${id} has the invalid address prefix ${text}.`);
    return range;
  });
  ranges.sort((a, b) => Number(a.first - b.first));
  const apart = ranges.every((range, at) => at === 0 || ranges[at - 1].last < range.first);
  demand(apart, "OverlappingSubnetsNotPermittedInSecurityRule", `Address prefixes of ${id} overlap.`);
  return ranges;
}
