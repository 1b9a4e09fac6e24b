// The planner: from the cluster and what is known of Azure, the writes that are due and a verdict on each Service.
import type { Verdict } from "../../cloud/load-balancers.ts";
import { planLoadBalancers } from "./changes/load-balancers.ts";
import type { ServiceModel } from "./desired/service.ts";
import { buildModels } from "./desired/build.ts";
import { planIpRepairs, planReleasedIps, planWantedIps } from "./changes/public-ips.ts";
import { PlanBuilder, waitingFor } from "./builder.ts";
import { Pools } from "./changes/backend-pools.ts";
import { planPrivateLinks } from "./changes/private-links.ts";
import { planSecurityGroup } from "./changes/security-group.ts";
import { Network } from "./current/network.ts";
import { NODES, type Plan, type PlanInput } from "./types.ts";
import { zoneScope } from "./current/zones.ts";

/** A plan with its working, for commands that explain it. */
export interface WorkedPlan extends Plan {
  readonly network: Network;
  readonly models: readonly ServiceModel[];
  readonly pools: Pools;
}

export function plan(input: PlanInput): WorkedPlan {
  const builder = new PlanBuilder(input);
  const network = new Network(builder);
  // Read ahead, so that no new Service waits for it.
  const zones = zoneScope(builder);
  if (zones) builder.read(zones);

  const models = buildModels(builder, network);
  planWantedIps(builder, models);
  const pools = new Pools(builder, network, models);
  const security = planSecurityGroup(builder, network, models, pools);
  const unfinished = planLoadBalancers({ builder, network, models, pools, security });
  planPrivateLinks(builder, models);
  planReleasedIps(builder, network, models, unfinished.union(security.unsettled));
  planIpRepairs(builder, network);
  pools.flush(security.exposed);

  const verdicts = new Map(models.map((model) => [model.uid, verdictOn(builder, pools, model)]));
  const { writes, outstanding } = builder;
  const poolsBusy = pools.busy || builder.blockers.get(NODES)?.state === "waiting";
  return {
    needs: [...builder.needs.values()],
    writes,
    outstanding,
    verdicts,
    poolsBusy,
    spreadOver: pools.spreadOver,
    network,
    models,
    pools,
  };
}

function verdictOn(builder: PlanBuilder, pools: Pools, model: ServiceModel): Verdict {
  const { uid, service, settings, desired } = model;
  const ensuring = service.spec.intent === "ensure";
  const common = {
    notices: [...(ensuring ? settings.notices : []), ...(builder.notices.get(uid) ?? [])],
    noBackends: pools.noBackends(model),
  };
  const blocker = builder.blockers.get(uid);
  if (blocker) return { ...blocker, ...common };
  if (!desired) return { state: "released", ...common };
  const addresses = desired.frontends.flatMap(({ address }) => address ?? []);
  if (addresses.length < desired.frontends.length || !pools.hasArrived(model)) {
    builder.recheck({ id: builder.ids.loadBalancers, list: true });
    return { ...waitingFor("load balancer", desired.loadBalancer.id), ...common };
  }
  return {
    state: "ready",
    ingress: [...new Set([...addresses, ...settings.additionalIps])].map((ip) => ({ ip })),
    ...common,
  };
}
