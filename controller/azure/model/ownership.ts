// Whose a resource is, for the controller and every command. Clusters made from one template share their name,
// their Services' names and their private addresses, so none of those proves anything alone.
import { keyOf, parentOf, same } from "../../../shared/azure/resource-id.ts";
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { canonicalAddress } from "../../../shared/cidr.ts";
import type { PublicIp, SecurityGroup, LoadBalancerResource, BackendPool, Frontend } from "./resources.ts";
import {
  tagValue,
  CLAIM_TAG,
  taggedServices,
  ownershipTag,
  CLUSTER_TAG,
  SERVICES_TAG,
  RETENTION_TAGS,
} from "./tags.ts";
import { isConfiguredName, hasSeveralLoadBalancers } from "./load-balancer-config.ts";
import { portKey, type RuleSpec } from "./security-rules.ts";
import { resourceIdsOf } from "./resource-ids.ts";
import { clusterPoolName, namePrefixOf } from "./names.ts";
import { poolsOf } from "./load-balancer.ts";

export interface ClusterIdentity {
  readonly config: AzureConfig;
  readonly clusterName: string;
}

export type Evidence =
  "its name has the Service's UID" | "it is tagged with the Service's UID" | "the Service points at it";

const GENERATED_NAME = /^(.+)-(a[0-9a-f]{31})/i;

/** The name prefix of the Service that the IP was made for. */
export const namedFor = ({ name }: PublicIp): string | undefined =>
  GENERATED_NAME.exec(name)?.[2]?.toLowerCase();

export const claimedBy = ({ tags }: PublicIp): string | undefined => tagValue(tags, CLAIM_TAG)?.toLowerCase();

/** The name of the cluster whose controller made the IP. The oldest IPs have it only in their own name. */
export function makerOf({ name, tags }: PublicIp): string | undefined {
  if (taggedServices(tags).length === 0) return undefined;
  return ownershipTag(tags, CLUSTER_TAG) ?? GENERATED_NAME.exec(name)?.[1];
}

/** Whether a cluster of this name made the IP. Inventories use the tag "service" too, so that one is not enough. */
export function isManagedIp(ip: PublicIp, clusterName: string): boolean {
  const maker = makerOf(ip);
  return maker === undefined ? Boolean(tagValue(ip.tags, SERVICES_TAG)?.trim()) : same(maker, clusterName);
}

/** For a managed IP that lists a Service's name: what shows that it is that very Service. */
export function proveIp(ip: PublicIp, namePrefix: string, pointedAt: boolean): Evidence | undefined {
  if (keyOf(ip.name).includes(namePrefix)) return "its name has the Service's UID";
  if (claimedBy(ip) === namePrefix) return "it is tagged with the Service's UID";
  return pointedAt ? "the Service points at it" : undefined;
}

/** The ID of the frontend, interface or gateway that has the IP. */
export const userOf = ({ properties }: PublicIp): string | undefined =>
  (properties.natGateway ?? properties.ipConfiguration)?.id;

export const isOurLoadBalancer = ({ config, clusterName }: ClusterIdentity, name: string): boolean =>
  isConfiguredName(config, clusterName, name);

/** Namesakes cannot have the same load balancer, so it tells this cluster from them, also once it is rebuilt. */
export const markOf = ({ config, clusterName }: ClusterIdentity): string =>
  `${config.loadBalancerResourceGroup}/${config.loadBalancerName || clusterName}`;

export interface Retention {
  readonly services: readonly string[];
  /** Milliseconds since 1970. NaN if someone has spoilt the tag, and the IP is then never released. */
  readonly until: number;
  readonly ours: boolean;
}

/** Set for an IP that some cluster keeps for a Service that gave it up. */
export function retentionOf({ tags }: PublicIp, identity: ClusterIdentity): Retention | undefined {
  const services = tagValue(tags, RETENTION_TAGS.services);
  if (!services) return undefined;
  return {
    services: services.split(","),
    until: Date.parse(tagValue(tags, RETENTION_TAGS.until) ?? ""),
    ours:
      same(tagValue(tags, RETENTION_TAGS.by), markOf(identity)) &&
      same(ownershipTag(tags, CLUSTER_TAG), identity.clusterName),
  };
}

/**
 * Whether a deny rule at a private address may be another network's. Allow rules there are told apart by their
 * ports, but a deny rule has none. `accounted` says whether one of our Services has such a port.
 */
export function isContested(
  { config }: ClusterIdentity,
  group: SecurityGroup,
  rules: readonly RuleSpec[],
  accounted: (port: string) => boolean,
): boolean {
  const { virtualNetwork } = resourceIdsOf(config);
  const elsewhere =
    config.vnetName !== "" && group.properties.subnets?.some(({ id }) => !same(parentOf(id), virtualNetwork));
  return (
    elsewhere === true ||
    rules.some(
      ({ allow, protocol, ports }) => allow && ports.some((port) => !accounted(portKey(protocol, port))),
    )
  );
}

export function clusterPools({ properties }: LoadBalancerResource, clusterName: string): BackendPool[] {
  const names = [clusterPoolName(clusterName, "IPv4"), clusterPoolName(clusterName, "IPv6")];
  return (properties.backendAddressPools ?? []).filter((pool) => names.some((name) => same(name, pool.name)));
}

/**
 * The name prefixes of this cluster's Services, on a load balancer that has one of our names. Clusters can
 * share one, and "prod-internal" is both cluster prod's internal one and another cluster's public one.
 */
export function ourPrefixes(
  identity: ClusterIdentity,
  loadBalancer: LoadBalancerResource,
  ipOf: (frontend: Frontend) => PublicIp | undefined,
): Set<string> {
  const { loadBalancingRules = [], frontendIPConfigurations = [], probes = [] } = loadBalancer.properties;
  const pools = clusterPools(loadBalancer, identity.clusterName);
  const rules = Map.groupBy(loadBalancingRules, ({ name }) => namePrefixOf(name));
  const frontends = Map.groupBy(frontendIPConfigurations, ({ name }) => namePrefixOf(name));

  function isOurs(namePrefix: string): boolean | undefined {
    const targets = (rules.get(namePrefix) ?? []).flatMap(poolsOf);
    if (targets.some((target) => pools.some(({ name }) => same(name, target)))) return true;
    const [maker] = (frontends.get(namePrefix) ?? []).flatMap((frontend) => {
      const ip = ipOf(frontend);
      return (ip && makerOf(ip)) ?? [];
    });
    if (maker !== undefined) return same(maker, identity.clusterName);
    if (targets.length === 0) return undefined;
    // With several load balancers, a Local Service has a pool of its own.
    return (
      hasSeveralLoadBalancers(identity.config) && !targets.some((target) => same(target, loadBalancer.name))
    );
  }

  const namePrefixes = new Set(
    [...loadBalancingRules, ...frontendIPConfigurations, ...probes].flatMap(
      ({ name }) => namePrefixOf(name) ?? [],
    ),
  );
  const verdicts = Array.from(namePrefixes, (namePrefix) => ({ namePrefix, ours: isOurs(namePrefix) }));
  const alone = pools.length > 0 && verdicts.every(({ ours }) => ours !== false);
  return new Set(verdicts.filter(({ ours }) => ours ?? alone).map(({ namePrefix }) => namePrefix));
}

/** Empty until Azure has chosen it. */
export const addressOfIp = ({ properties }: PublicIp): string => canonicalAddress(properties.ipAddress ?? "");
