// The planner: from the cluster and what is known of Azure, the writes that are due and a verdict on each Service.
import { keyOf } from "../../../shared/azure/resource-id.ts";
import type { Verdict, Progress } from "../../cloud/load-balancers.ts";
import { NODES, type Plan, type PlanInput, type Trail } from "./types.ts";
import { Network } from "./current/network.ts";
import { isMade, type ServiceModel } from "./desired/service.ts";
import { Pools } from "./changes/backend-pools.ts";
import { PlanBuilder, type Blocker } from "./builder.ts";
import { zoneScope } from "./current/zones.ts";
import { buildModels } from "./desired/build.ts";
import { findWrongIdentity } from "./desired/identity.ts";
import { planWantedIps, planIpRepairs } from "./changes/public-ips.ts";
import { planSecurityGroup } from "./changes/security-group.ts";
import { planLoadBalancers } from "./changes/load-balancers.ts";
import { planPrivateLinks } from "./changes/private-links.ts";
import { planReleasedIps, planRetainedIps } from "./changes/released-ips.ts";
import { mayExpose } from "./desired/last-good.ts";
import { nextTrail } from "./desired/trail.ts";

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
  const wrongIdentity = input.allowIdentityChange ? undefined : findWrongIdentity(builder, network, models);
  const ips = planWantedIps(builder, models);
  const pools = new Pools(builder, network, models);
  const security = planSecurityGroup(builder, network, models, pools);
  const stuck = ips.stuck.union(security.stuck);
  const loadBalancers = planLoadBalancers({ builder, network, models, pools, security, stuck });
  planPrivateLinks(builder, models);
  planReleasedIps(builder, network, models, loadBalancers.unfinished.union(security.unsettled));
  planIpRepairs(builder, network, loadBalancers.failing, ips.changing);
  const dueAt = planRetainedIps(builder, network, models);
  pools.planWrites(security.unguarded, loadBalancers);
  for (const model of models) awaitAddresses(builder, network, pools, model);

  const { blockers, holds, notices, ...work } = builder.finish();
  const verdicts = new Map<string, Verdict>();
  const trails = new Map<string, Trail>();
  for (const model of models) {
    const { uid, service, settings } = model;
    const progress: Progress = wrongIdentity
      ? { state: "held", message: wrongIdentity }
      : progressOf(model, blockers.get(uid), holds.get(uid));
    const trail = nextTrail(network, model, {
      served: "ingress" in progress,
      // Reads do not show what a running write adds.
      secured: !security.unsettled.has(uid) && !input.history.writing(keyOf(builder.ids.securityGroup)),
    });
    trails.set(uid, trail);
    verdicts.set(uid, {
      ...progress,
      notices: [...(service.spec.intent === "ensure" ? settings.notices : []), ...(notices.get(uid) ?? [])],
      noBackends: pools.noBackends(model),
      overexposed: security.overexposed.has(uid),
      addressCause: trail.addressCause,
    });
  }
  return {
    ...work,
    writes: wrongIdentity ? [] : work.writes,
    verdicts,
    awaited: new Map(
      blockers.entries().flatMap(([uid, { awaited }]) => (awaited ? [[uid, awaited] as const] : [])),
    ),
    planned: new Set(
      models.filter(({ blocker }) => !blocker?.awaited && blocker?.state !== "waiting").map(({ uid }) => uid),
    ),
    trails,
    dueAt,
    wrongIdentity,
    poolsBusy: pools.busy || blockers.get(NODES)?.state === "waiting",
    spreadOver: pools.spreadOver,
    network,
    models,
    pools,
  };
}

function awaitAddresses(builder: PlanBuilder, network: Network, pools: Pools, model: ServiceModel): void {
  const { desired, uid } = model;
  if (!desired || (desired.frontends.every(({ address }) => address) && pools.hasArrived(model))) return;
  builder.block(uid, builder.waitingFor("load balancer", desired.loadBalancer.id));
  // Azure can show a new private address late. All else that is awaited has a read of its own coming.
  if (isMade(model) && pools.hasArrived(model)) builder.recheck(network.scopes.loadBalancers);
}

function progressOf(
  { desired, settings, service }: ServiceModel,
  blocker: Blocker | undefined,
  found: readonly string[] = [],
): Progress {
  if (blocker) return { state: blocker.state, message: blocker.message };
  if (!desired) return { state: "released" };
  const addresses = [...desired.frontends.flatMap(({ address }) => address ?? []), ...settings.additionalIps];
  const ingress = Array.from(new Set(addresses), (ip) => ({ ip }));
  const holds = [...settings.holds, ...found];
  if (holds.length === 0) return { state: "ready", ingress };
  // An earlier version may have got as far as a frontend. Nobody is told of it while it is unclear who may reach it.
  const withheld = mayExpose(settings) && service.ingress.length === 0;
  return { state: "held", message: holds.join(" "), ...(!withheld && { ingress }) };
}
