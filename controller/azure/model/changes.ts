// A resource before and after, as the lines of a diff.
import type { ArmResource } from "../../../shared/azure/arm/arm.ts";
import { nameOf, parentOf, keyOf } from "../../../shared/azure/resource-id.ts";
import type { Kind, SecurityGroup, PublicIp, LoadBalancerResource, Child } from "./resources.ts";
import {
  describeSecurityRule,
  differences,
  describeFrontend,
  describeRule,
  describeProbe,
} from "./wording.ts";
import { poolsHeldBy } from "./memberships.ts";
import { interfacesIn } from "./pool-members.ts";
import { taggedServices } from "./tags.ts";
import { addressMembers } from "./backend-pool.ts";

/** Each line starts with "+ ", "- " or "~ ". */
export function describeChange(
  kind: Kind,
  before: ArmResource | undefined,
  after: ArmResource | undefined,
): string[] {
  const tags =
    before && after
      ? diffParts("tag", tagsOf(before), tagsOf(after), ({ properties }) => properties.value)
      : [];
  const details = [...detailsOf(kind, before, after), ...tags];
  return before && after && details.length === 0
    ? ["~ write it again, because its last update failed"]
    : details;
}

const tagsOf = ({ tags = {} }: ArmResource) =>
  Object.entries(tags).map(([name, value]) => ({ name, properties: { value } }));

function detailsOf(kind: Kind, before: ArmResource | undefined, after: ArmResource | undefined): string[] {
  switch (kind) {
    case "load balancer":
      return diffLoadBalancer(before?.properties ?? {}, after?.properties ?? {});
    case "security group": {
      const rules = (group: SecurityGroup | undefined) => group?.properties.securityRules;
      return diffParts("rule", rules(before), rules(after), describeSecurityRule);
    }
    case "scale set":
    case "scale set instance":
    case "network interface": {
      const [was, is] = [before, after].map((item) => poolsHeldBy(item ? interfacesIn(item) : [])) as [
        Set<string>,
        Set<string>,
      ];
      const line = (sign: string) => (id: string) =>
        `${sign} backend pool ${nameOf(parentOf(id))}/${nameOf(id)}`;
      return [...Array.from(was.difference(is), line("-")), ...Array.from(is.difference(was), line("+"))];
    }
    default: {
      if (kind === "public IP" && !(before && after)) {
        const ip: PublicIp | undefined = before ?? after;
        return [
          `${before ? "-" : "+"} ${ip?.properties.ipAddress ?? "an address"}, for ${taggedServices(ip?.tags).join(", ")}`,
        ];
      }
      const settings = (item: ArmResource | undefined) =>
        item && { ...item, tags: undefined, properties: { ...item.properties, ipConfiguration: undefined } };
      return after
        ? differences(settings(before), settings(after)).map((text) =>
            before ? `~ ${text}` : `+ ${text.replace(" unset ->", "")}`,
          )
        : [];
    }
  }
}

function diffLoadBalancer(
  before: LoadBalancerResource["properties"],
  after: LoadBalancerResource["properties"],
): string[] {
  // What joins a pool by its interface is shown with its machine.
  const pools = ({ backendAddressPools = [] }: typeof before) =>
    backendAddressPools.map(({ name }) => ({ name, properties: {} }));
  const untouched = new Set(before.backendAddressPools).intersection(new Set(after.backendAddressPools));
  const members = ({ backendAddressPools = [] }: typeof before) =>
    backendAddressPools
      .filter((pool) => !untouched.has(pool))
      .flatMap((pool) =>
        addressMembers(pool).map(({ name, properties: { ipAddress = "", adminState = "None" } }) => ({
          name: `${ipAddress} of pool ${pool.name}`,
          node: name,
          properties: { adminState },
        })),
      );
  return [
    ...diffParts(
      "frontend",
      before.frontendIPConfigurations,
      after.frontendIPConfigurations,
      describeFrontend,
    ),
    ...diffParts("rule", before.loadBalancingRules, after.loadBalancingRules, describeRule),
    ...diffParts("probe", before.probes, after.probes, describeProbe),
    ...diffParts("backend pool", pools(before), pools(after), () => ""),
    ...diffParts("member", members(before), members(after), ({ node }) => node),
  ];
}

function diffParts<T extends Child<unknown>>(
  noun: string,
  before: readonly T[] | undefined,
  after: readonly T[] | undefined,
  describe: (part: T) => string,
): string[] {
  const index = (parts: readonly T[] = []) => new Map(parts.map((part) => [keyOf(part.name), part]));
  const [was, is] = [index(before), index(after)];
  const line = (sign: string, part: T, text: string): string =>
    `${sign} ${noun} ${part.name}${text && `: ${text}`}`;
  return [
    ...[...was].flatMap(([key, part]) => (is.has(key) ? [] : line("-", part, describe(part)))),
    ...[...is].flatMap(([key, part]) => {
      const old = was.get(key);
      if (!old) return line("+", part, describe(part));
      const changed = old === part ? [] : differences(old.properties, part.properties);
      return changed.length > 0 ? line("~", part, changed.join("; ")) : [];
    }),
  ];
}
