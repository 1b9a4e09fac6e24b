// Which load balancers the config gives the cluster, and of what kind their pools are.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { same } from "../../../shared/azure/resource-id.ts";
import { INTERNAL_SUFFIX } from "./names.ts";
import type { LoadBalancer } from "./load-balancer.ts";

export function hasSeveralLoadBalancers(config: AzureConfig): boolean {
  return config.multipleStandardLoadBalancerConfigurations.length > 0;
}

/** Whether the config gives a load balancer of this name, public or internal, to the cluster. */
export function isConfiguredName(config: AzureConfig, clusterName: string, name: string): boolean {
  const names = hasSeveralLoadBalancers(config)
    ? config.multipleStandardLoadBalancerConfigurations.map((entry) => entry.name)
    : [config.loadBalancerName || clusterName];
  return names.some((ours) => same(ours, name) || same(ours + INTERNAL_SUFFIX, name));
}

export function isPreconfigured(
  { preConfiguredBackendPoolLoadBalancerTypes: types }: AzureConfig,
  { internal }: Pick<LoadBalancer, "internal">,
): boolean {
  return types === "all" || types === (internal ? "internal" : "external");
}

export const usesAddresses = (config: AzureConfig): boolean =>
  config.loadBalancerBackendPoolConfigurationType === "nodeIP";
