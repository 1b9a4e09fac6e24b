// The parts of Azure's resources, each in a line, for the log, `plan` and `explain`.
import { nameOf, same } from "../../../shared/azure/resource-id.ts";
import { summarise } from "../../../shared/text.ts";
import { destinationsOf, portsOf, sourcesOf } from "../model/security-rules.ts";
import type { Frontend, Probe, Rule, SecurityRule } from "../model/resources.ts";

export function describeFrontend({ properties }: Frontend): string {
  const { publicIPAddress, privateIPAddress = "an address", subnet } = properties;
  return publicIPAddress
    ? `public IP ${nameOf(publicIPAddress.id)}`
    : `${privateIPAddress} in subnet ${nameOf(subnet?.id ?? "")}`;
}

export function describeRule({ properties: rule }: Rule): string {
  const pool = rule.backendAddressPool ?? rule.backendAddressPools?.[0];
  const ports =
    rule.frontendPort === 0
      ? "all ports"
      : `${rule.protocol} ${rule.frontendPort} to port ${rule.backendPort ?? rule.frontendPort}`;
  return `${ports} of pool ${nameOf(pool?.id ?? "none")}${rule.enableFloatingIP ? ", floating IP" : ""}`;
}

export function describeProbe({ properties: probe }: Probe): string {
  const path = same(probe.protocol, "Tcp") ? "" : ` ${probe.requestPath ?? ""}`;
  return `${probe.protocol} ${probe.port}${path} every ${probe.intervalInSeconds ?? "?"} s`;
}

export function describeSecurityRule(rule: SecurityRule): string {
  const { access, protocol } = rule.properties;
  return `${access} ${protocol} ${summarise(portsOf(rule))} from ${summarise(sourcesOf(rule))} to ${summarise(destinationsOf(rule))}`;
}

/** Azure keeps these itself. A frontend or probe lists the rules that use it. */
const BOOKKEEPING = new Set(["provisioningState", "etag", "type", "resourceGuid", "loadBalancingRules"]);

/** Every value by its path. A list is a set, and a reference is the name that it points at. */
function flatten(value: unknown, path = "", into = new Map<string, Set<string>>()): Map<string, Set<string>> {
  if (Array.isArray(value)) {
    for (const item of value) flatten(item, path, into);
  } else if (typeof value === "object" && value !== null) {
    for (const [key, item] of Object.entries(value as Record<string, unknown>)) {
      if (BOOKKEEPING.has(key) || (key === "id" && ("name" in value || typeof item !== "string"))) continue;
      // Azure has a singular and a plural field for the same thing.
      const step = key.replace(/(Prefix)es$|(PortRange|AddressPool)s$/, "$1$2");
      if (key === "id") flatten(nameOf(item as string), path, into);
      else flatten(item, key === "properties" ? path : [path, step].filter(Boolean).join("."), into);
    }
  } else if (typeof value === "string" || typeof value === "number" || typeof value === "boolean") {
    into.set(path, (into.get(path) ?? new Set()).add(String(value)));
  }
  return into;
}

/** Such as "idleTimeoutInMinutes 4 -> 10" and "sourceAddressPrefix +10.0.0.0/8". */
export function differences(before: unknown, after: unknown): string[] {
  const [old, next] = [flatten(before), flatten(after)];
  return [...new Set([...old.keys(), ...next.keys()])].flatMap((path) => {
    const [was = new Set<string>(), is = new Set<string>()] = [old.get(path), next.get(path)];
    const [gone, added] = [[...was.difference(is)], [...is.difference(was)]];
    if (gone.join().toLowerCase() === added.join().toLowerCase()) return [];
    if (was.size <= 1 && is.size <= 1) return `${path} ${gone[0] ?? "unset"} -> ${added[0] ?? "unset"}`;
    return `${path} ${summarise([...gone.map((item) => `-${item}`), ...added.map((item) => `+${item}`)], 10)}`;
  });
}

/** Stand-ins for addresses that Azure has yet to choose, from ranges that are reserved. */
const STAND_IN_ADDRESS = /\b(?:240(?:\.\d+){3}|100::[\da-f]+)\b/g;

export const hideStandIns = (text: string): string => text.replace(STAND_IN_ADDRESS, "(new address)");
