// Whether the controller was started for the cluster that Azure shows. Under another name it would move every address.
import { quote } from "../../../../shared/text.ts";
import { same } from "../../../../shared/azure/resource-id.ts";
import { FAMILIES } from "../../../../shared/cidr.ts";
import { hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
import { pairName, clusterPoolName, localPoolName } from "../../model/names.ts";
import { namedFor, makerOf } from "../../model/ownership.ts";
import { poolsOf } from "../../model/load-balancer.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { isNamedOn, type ServiceModel, type Current } from "./service.ts";

/** Only what is named for a Service's UID counts, as no other cluster can have made that. */
export function findWrongIdentity(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
): string | undefined {
  const { config, clusterName } = builder;
  for (const model of models) {
    const own = model.currents.filter(({ loadBalancer }) => isNamedOn(loadBalancer, model.namePrefix));
    const cluster = own.map((current) => clusterShownBy(builder, network, model, current)).find(Boolean);
    // An entry that is taken out of a list of load balancers is meant to lose its Services.
    const misplaced =
      !hasSeveralLoadBalancers(config) && !own.some(({ loadBalancer }) => network.isOurs(loadBalancer));
    const found = misplaced && own[0] ? pairName(own[0].loadBalancer.name) : undefined;
    const remedies = [
      ...(cluster ? [`start the controller with --cluster-name=${cluster}`] : []),
      ...(found && !same(found, config.loadBalancerName || (cluster ?? clusterName))
        ? [`set loadBalancerName to ${quote(found)} in the cloud config`]
        : []),
    ];
    if (remedies.length === 0) continue;
    const owner = cluster
      ? `cluster ${quote(cluster)}, not ${quote(clusterName)}`
      : `load balancer ${found ?? ""}, which the config does not name`;
    return (
      `Nothing is written: the address of Service ${model.service.key} belongs to ${owner}. ` +
      `To keep the addresses, ${remedies.join(" and ")}. To move the Services all the same, pass --allow-identity-change.`
    );
  }
  return undefined;
}

/** The other cluster name that a Service's pools or public IP have. */
function clusterShownBy(
  { clusterName }: PlanBuilder,
  network: Network,
  { service, namePrefix, chosenIps }: ServiceModel,
  { loadBalancer, frontends, rules }: Current,
): string | undefined {
  const maker = frontends
    .flatMap(
      ({ properties }) => (properties.publicIPAddress && network.ip(properties.publicIPAddress.id)) ?? [],
    )
    .filter((ip) => namedFor(ip) === namePrefix && !chosenIps.includes(ip))
    .map(makerOf)
    .find((name) => name && !same(name, clusterName));
  if (maker) return maker;
  // Beside our own pool, a rule that points elsewhere is an edit by hand.
  if (FAMILIES.some((family) => loadBalancer.pool(clusterPoolName(clusterName, family)))) return undefined;
  const pool = rules
    .flatMap(poolsOf)
    .find((name) => !FAMILIES.some((family) => name === localPoolName(service, family)));
  return pool && loadBalancer.pool(pool)?.name.replace(/-IPv6$/i, "");
}
