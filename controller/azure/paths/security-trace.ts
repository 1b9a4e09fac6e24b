// What a security group does with one kind of packet, worked out as Azure does: lowest priority number first.
import ipaddr from "ipaddr.js";
import { same } from "../../../shared/azure/resource-id.ts";
import { BITS, familyOf, overlaps, parseCidr, type Cidr } from "../../../shared/cidr.ts";
import { destinationsOf, portsOf, sourcesOf, readManaged } from "../model/security-rules.ts";
import type { SecurityRule } from "../model/resources.ts";
import { perObject } from "../model/reuse.ts";

export const PROBE_SOURCE = "AzureLoadBalancer";
export const VNET_SOURCE = "VirtualNetwork";
const PROBE_ADDRESS = "168.63.129.16";

export interface Flow {
  /** A range or a service tag. */
  readonly source: string;
  readonly destination: string;
  readonly protocol: string;
  readonly port: number;
}

export interface Trace {
  /** The first rule that covers every source. Without one, Azure's default rules decide. */
  readonly decider: SecurityRule | undefined;
  readonly allowed: boolean;
  /** Earlier rules that cover only some of the sources. */
  readonly partial: readonly SecurityRule[];
}

export const isAllow = ({ properties }: SecurityRule): boolean => same(properties.access, "Allow");

function rangeOf(text: string): Cidr | undefined {
  const family = familyOf(text);
  return parseCidr(family ? `${text}/${BITS[family]}` : text);
}

/** The tag that an address falls under. Which private ranges are peered is not known, so all count as the network's. */
function tagOf(text: string): string {
  const kind = ipaddr.parse(text.replace(/\/.*/, "")).range();
  return ["private", "uniqueLocal", "carrierGradeNat"].includes(kind) ? VNET_SOURCE : "Internet";
}

/** How much of `subject` a rule's address prefix takes in. The members of other service tags are not known. */
export function coverage(prefix: string, subject: string, destination: string): "all" | "some" | "none" {
  if (prefix === "*" || same(prefix, "Any") || same(prefix, subject)) return "all";
  const outer = rangeOf(prefix);
  const inner = rangeOf(same(subject, PROBE_SOURCE) && outer ? PROBE_ADDRESS : subject);
  if (outer && outer.family !== familyOf(destination)) return "none";
  if (outer?.length === 0) return "all";
  if (outer && inner) return !overlaps(outer, inner) ? "none" : outer.length <= inner.length ? "all" : "some";
  if (outer) return same(tagOf(prefix), subject) ? "some" : "none";
  return inner && same(prefix, tagOf(subject)) ? "all" : "none";
}

function coversPort(ports: string, port: number): boolean {
  const [first = 0, last = first] = ports.split("-").map(Number);
  return ports === "*" || (first <= port && port <= last);
}

/** Every Service's probes go to the same nodes, so the rules for each destination are picked once. */
const byDestination = perObject<readonly SecurityRule[], Map<string, SecurityRule[]>>(() => new Map());

/** Ours can have thousands, and nearly all are single addresses. */
const managedDestinations = perObject((rule: SecurityRule) => {
  const destinations = readManaged(rule)?.destinations;
  return destinations && new Set(destinations);
});

function inboundAt(rules: readonly SecurityRule[], destination: string): SecurityRule[] {
  const applies = (rule: SecurityRule) => {
    const managed = managedDestinations(rule);
    if (managed) return managed.has(destination) || managed.has("*");
    return destinationsOf(rule).some((prefix) => coverage(prefix, destination, destination) === "all");
  };
  const found =
    byDestination(rules).get(destination) ??
    rules
      .filter((rule) => same(rule.properties.direction, "Inbound") && applies(rule))
      .sort((a, b) => a.properties.priority - b.properties.priority);
  byDestination(rules).set(destination, found);
  return found;
}

/** The inbound rules for the flow's destination, protocol and port, in Azure's order. */
export function rulesFor(
  rules: readonly SecurityRule[],
  { destination, protocol, port }: Flow,
): SecurityRule[] {
  return inboundAt(rules, destination)
    .filter(({ properties }) => properties.protocol === "*" || same(properties.protocol, protocol))
    .filter((rule) => portsOf(rule).some((ports) => coversPort(ports, port)));
}

export function trace(rules: readonly SecurityRule[], flow: Flow): Trace {
  const partial: SecurityRule[] = [];
  for (const rule of rulesFor(rules, flow)) {
    const sources = sourcesOf(rule);
    const covered = sources.includes(flow.source)
      ? ["all"]
      : sources.map((prefix) => coverage(prefix, flow.source, flow.destination));
    // Clients choose their own ports, so a rule for some source ports never covers them all.
    const anyPort = ["*", "0-65535"].includes(
      rule.properties.sourcePortRange ?? rule.properties.sourcePortRanges?.join() ?? "*",
    );
    if (covered.includes("all") && anyPort) return { decider: rule, allowed: isAllow(rule), partial };
    if (covered.some((share) => share !== "none")) partial.push(rule);
  }
  const source = rangeOf(flow.source) ? tagOf(flow.source) : flow.source;
  return { decider: undefined, allowed: same(source, PROBE_SOURCE) || same(source, VNET_SOURCE), partial };
}
