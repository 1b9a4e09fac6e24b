// Names of Azure resources. They are the Go controller's, and are how either one recognises the other's work.
import { createHash } from "node:crypto";
import type { Family } from "../../../shared/cidr.ts";
import { perText } from "../../../shared/memo.ts";
import type { Service } from "../../cluster/service.ts";

/** Azure allows 80, and "-IPv6" may follow. */
const MAX_LENGTH = 75;

export const SHARED_PROBE = "cluster-service-shared-health-probe";
export const INTERNAL_SUFFIX = "-internal";

/** Starts the name of everything that a Service owns on a load balancer. */
export const namePrefixFor = perText((uid) => `a${uid.replaceAll("-", "")}`.slice(0, 32).toLowerCase());

/** The base name that a frontend, rule or probe starts with, if it is some Service's. */
export function namePrefixOf(name: string): string | undefined {
  return /^a[0-9a-f]{31}/i.exec(name)?.[0].toLowerCase();
}

export function isValidName(name: string): boolean {
  return /^[a-z0-9]([\w.-]{0,78}\w)?$/i.test(name);
}

export const isInternalName = (name: string): boolean => name.toLowerCase().endsWith(INTERNAL_SUFFIX);

/** The name that a public load balancer and its internal twin share. */
export function pairName(name: string): string {
  return (isInternalName(name) ? name.slice(0, -INTERNAL_SUFFIX.length) : name).toLowerCase();
}

export function familySuffix(families: readonly Family[], family: Family): string {
  return families.length > 1 && family === "IPv6" ? "-IPv6" : "";
}

export function frontendStem(namePrefix: string, subnet: string): string {
  const name = subnet ? `${namePrefix}-${subnet}` : namePrefix;
  return name.length > MAX_LENGTH ? name.slice(0, MAX_LENGTH).replace(/[^a-z_]$/i, "_") : name;
}

export function ruleStem(namePrefix: string, subnet: string, protocol: string, port: number): string {
  const tail = `-${protocol}-${port}`;
  return subnet ? `${namePrefix}-${subnet}`.slice(0, MAX_LENGTH - tail.length) + tail : namePrefix + tail;
}

export function publicIpStem(cluster: string, namePrefix: string, prefixName: string): string {
  return [cluster, namePrefix, ...(prefixName ? [prefixName] : [])].join("-").slice(0, MAX_LENGTH);
}

export function clusterPoolName(cluster: string, family: Family): string {
  return family === "IPv6" ? `${cluster}-IPv6` : cluster;
}

export function localPoolName({ namespace, name }: Service, family: Family): string {
  return `${namespace}-${name}${family === "IPv6" ? "-ipv6" : ""}`.toLowerCase();
}

export function allowRuleName(
  family: Family,
  protocol: string,
  sources: readonly string[],
  ports: readonly string[],
): string {
  const content = [protocol, sources.toSorted().join(), ports.toSorted().join()].join("_");
  return `k8s-azure-lb_allow_${family}_${createHash("md5").update(content).digest("hex")}`;
}

export const denyRuleName = (family: Family): string => `k8s-azure-lb_deny-all_${family}`;

/** What `cleanup` renames a deny rule to, for as long as nothing else may show that it is this cluster's. */
export const markedDenyRuleName = (family: Family, mark: string): string =>
  `${denyRuleName(family)}_cleanup_${createHash("sha256").update(mark.toLowerCase()).digest("hex").slice(0, 16)}`;

export function privateLinkAddressName(subnet: string, link: string, tail: string): string {
  return `${subnet}-${link}`.slice(0, 79 - tail.length) + `-${tail}`;
}
