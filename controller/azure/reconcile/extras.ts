import type { LabelSelector } from "../../../shared/azure/config/keys.ts";
import { concerns } from "../../annotations/typos.ts";
import type { ClusterExtras } from "../../cluster/state.ts";
import type { AzureContext } from "../context.ts";
import { MANAGED_LABEL, GROUP_LABEL } from "../model/node-vms.ts";
import { catalogue } from "../annotations/catalogue.ts";
import { hasSeveralLoadBalancers } from "../model/load-balancer-config.ts";

const keysOf = (selector: LabelSelector | undefined): string[] => [
  ...Object.keys(selector?.matchLabels ?? {}),
  ...(selector?.matchExpressions ?? []).map(({ key }) => key),
];

/** What the planner reads of the cluster. A change to anything else begins no work, and interrupts none. */
export function extrasFor({ config }: Pick<AzureContext, "config">): ClusterExtras {
  const entries = config.multipleStandardLoadBalancerConfigurations;
  const serviceLabels = new Set(entries.flatMap((entry) => keysOf(entry.serviceLabelSelector)));
  const nodeLabels = new Set([
    MANAGED_LABEL,
    GROUP_LABEL,
    ...entries.flatMap((entry) => keysOf(entry.nodeSelector)),
  ]);
  const isOurs = concerns(catalogue);
  return {
    endpointNodes: hasSeveralLoadBalancers(config),
    namespaceLabels: entries.some((entry) => entry.serviceNamespaceSelector),
    departedNodes: true,
    serviceAnnotation: isOurs,
    serviceLabel: (key) => serviceLabels.has(key) || isOurs(key),
    nodeLabel: (key) => nodeLabels.has(key),
  };
}
