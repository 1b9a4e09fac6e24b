import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import type { PrivateLink, Frontend } from "../../model/resources.ts";
import type { Settings } from "../../annotations/settings.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";
import { listOf } from "../../model/read-targets.ts";
import { tagValue, CLUSTER_TAG } from "../../model/tags.ts";
import { BlockedError, type PlanBuilder } from "../builder.ts";

export const linkedFrontends = ({ properties }: PrivateLink) =>
  (properties.loadBalancerFrontendIpConfigurations ?? []).map(({ id }) => keyOf(id));

/** If the links cannot be read, none is assumed: Azure itself refuses to remove a frontend that has one. */
export function privateLinkOn(
  builder: PlanBuilder,
  model: { readonly settings: Settings; readonly since: number },
  loadBalancer: LoadBalancer,
  frontend: Frontend,
): { resource: PrivateLink; ours: boolean } | undefined {
  const id = keyOf(loadBalancer.idOf("frontendIPConfigurations", frontend.name));
  const readings = [...new Set([model.settings.privateLinkGroup, undefined])].map((group) =>
    builder.read<PrivateLink>(listOf(builder.ids.privateLinks(group)), model.since),
  );
  const pending = readings.find(({ blocker }) => blocker?.state === "waiting")?.blocker;
  if (pending) throw new BlockedError(pending);
  const resource = readings
    .flatMap(({ items }) => [...items.values()])
    .find((link) => linkedFrontends(link).includes(id));
  return resource && { resource, ours: same(tagValue(resource.tags, CLUSTER_TAG), builder.clusterName) };
}
