// What a security group's rules admit.
import { aggregate, parseCidr, type Cidr } from "../../../shared/cidr.ts";
import { isRange, type Group, type Listener, type Rule } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";

export const tcp = (port: number, source: string): Rule => ({
  protocol: "tcp",
  from: port,
  to: port,
  source,
});

export const isSinglePort = ({ protocol, from, to }: Rule): boolean =>
  protocol === "tcp" && from === to && from > 0;

/** A rule that gives its protocol by number may have no ports, and then opens them all. */
export const opens = ({ protocol, from, to }: Rule, port: number): boolean =>
  protocol === "-1" || (protocol === "tcp" && from <= port && (port <= to || to === -1));

/** The ranges that the group lets in on a port. */
export const admittedOn = ({ rules }: Group, port: number): string[] =>
  rules.filter((rule) => isRange(rule.source) && opens(rule, port)).map(({ source }) => source);

/** Returns a test of whether a range lies wholly inside `ranges`. */
export function insideOf(ranges: readonly string[]): (range: string) => boolean {
  let merged: Cidr[] | undefined;
  return (range) => {
    // As a rule it is one of them, which takes no parsing.
    if (isRange(range) && ranges.includes(range)) return true;
    merged ??= aggregate(ranges.flatMap((text) => parseCidr(text) ?? []));
    const inner = parseCidr(range);
    return merged.some(
      ({ family, first, last }) => inner?.family === family && first <= inner.first && inner.last <= last,
    );
  };
}

export interface Forwarder {
  readonly listeners: readonly Listener[];
  readonly healthCheck: { readonly port: number } | undefined;
}

export const frontPortsOf = ({ listeners }: Forwarder): number[] => listeners.map(({ port }) => port);

export function backendPortsOf({ listeners, healthCheck }: Forwarder): number[] {
  const ports = listeners.map(({ backendPort }) => backendPort);
  return [...new Set(healthCheck ? [...ports, healthCheck.port] : ports)];
}

export function ruleWrites(
  call: "CreateSecurityGroupRule" | "DeleteSecurityGroupRule",
  { id }: Group,
  rules: readonly Rule[],
): Write[] {
  return rules.length > 0 ? [{ call, group: id, rules }] : [];
}

export function removals(groups: readonly Group[], isStale: (rule: Rule, group: Group) => boolean): Write[] {
  return groups.flatMap((group) =>
    ruleWrites(
      "DeleteSecurityGroupRule",
      group,
      group.rules.filter((rule) => isStale(rule, group)),
    ),
  );
}
