// Which parts of a load balancer are provably this cluster's. A name that merely looks like ours proves nothing.
import type { AzureConfig } from "../../../../shared/azure/config/config.ts";
import { nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { namePrefixOf, clusterPoolName } from "../../model/names.ts";
import type {
  BackendPool,
  ForeignRule,
  Frontend,
  LoadBalancerResource,
  PublicIp,
  Rule,
} from "../../model/resources.ts";
import { CLUSTER_TAG, ownershipTag, taggedServices } from "../../model/tags.ts";
import { isConfiguredName, hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";

export interface Identity {
  readonly config: AzureConfig;
  readonly clusterName: string;
}

export const isOurName = ({ config, clusterName }: Identity, name: string): boolean =>
  isConfiguredName(config, clusterName, name);

export function clusterPools({ properties }: LoadBalancerResource, clusterName: string): BackendPool[] {
  const names = [clusterPoolName(clusterName, "IPv4"), clusterPoolName(clusterName, "IPv6")];
  return (properties.backendAddressPools ?? []).filter((pool) => names.some((name) => same(name, pool.name)));
}

export function poolsOf({ properties }: Rule | ForeignRule): string[] {
  const plural = "backendAddressPools" in properties ? (properties.backendAddressPools ?? []) : [];
  return [properties.backendAddressPool ?? [], plural].flat().map(({ id }) => nameOf(id));
}

export function frontendsOf({ properties }: Rule | ForeignRule): string[] {
  const plural = "frontendIPConfigurations" in properties ? (properties.frontendIPConfigurations ?? []) : [];
  return [properties.frontendIPConfiguration ?? [], plural].flat().map(({ id }) => nameOf(id));
}

/** The cluster whose controller made this IP. Undefined for a user's own. */
export function makerOf({ name, tags }: PublicIp): string | undefined {
  if (taggedServices(tags).length === 0) return undefined;
  // The oldest have no cluster tag, but are named CLUSTER-BASE.
  return ownershipTag(tags, CLUSTER_TAG) ?? /^(.+)-a[0-9a-f]{31}/i.exec(name)?.[1];
}

/**
 * The base names of this cluster's Services, on a load balancer that has one of our names. Clusters can
 * share one, and "prod-internal" is both cluster prod's internal one and another cluster's public one.
 */
export function ourPrefixes(
  identity: Identity,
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
