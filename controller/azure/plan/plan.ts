// The planner: from the cluster and what is known of Azure, the writes that are due and a verdict on each Service.
import type { Verdict } from "../../cloud/load-balancers.ts";
import { planBalancers } from "./changes/load-balancers.ts";
import type { Claim } from "./desired/service.ts";
import { makeClaims } from "./desired/build.ts";
import { planIpRepairs, planReleasedIps, planWantedIps } from "./changes/public-ips.ts";
import { Pass, waitingFor } from "./builder.ts";
import { Pools } from "./changes/backend-pools.ts";
import { planPrivateLinks } from "./changes/private-links.ts";
import { planSecurityGroup } from "./changes/security-group.ts";
import { Site } from "./current/network.ts";
import { NODES, type Plan, type PlanInput } from "./types.ts";
import { zoneScope } from "./current/zones.ts";

/** A plan with its working, for commands that explain it. */
export interface WorkedPlan extends Plan {
  readonly site: Site;
  readonly claims: readonly Claim[];
  readonly pools: Pools;
}

export function plan(input: PlanInput): WorkedPlan {
  const pass = new Pass(input);
  const site = new Site(pass);
  // Read ahead, so that no new Service waits for it.
  const zones = zoneScope(pass);
  if (zones) pass.read(zones);

  const claims = makeClaims(pass, site);
  planWantedIps(pass, claims);
  const pools = new Pools(pass, site, claims);
  const security = planSecurityGroup(pass, site, claims, pools);
  const unfinished = planBalancers({ pass, site, claims, pools, security });
  planPrivateLinks(pass, claims);
  planReleasedIps(pass, site, claims, unfinished.union(security.unsettled));
  planIpRepairs(pass, site);
  pools.flush(security.exposed);

  const verdicts = new Map(claims.map((claim) => [claim.uid, verdictOn(pass, pools, claim)]));
  const { writes, outstanding } = pass;
  const poolsBusy = pools.busy || pass.stops.get(NODES)?.state === "waiting";
  return {
    needs: [...pass.needs.values()],
    writes,
    outstanding,
    verdicts,
    poolsBusy,
    spreadOver: pools.spreadOver,
    site,
    claims,
    pools,
  };
}

function verdictOn(pass: Pass, pools: Pools, claim: Claim): Verdict {
  const { uid, service, settings, target } = claim;
  const ensuring = service.spec.intent === "ensure";
  const common = {
    notices: [...(ensuring ? settings.notices : []), ...(pass.notices.get(uid) ?? [])],
    noBackends: pools.noBackends(claim),
  };
  const stop = pass.stops.get(uid);
  if (stop) return { ...stop, ...common };
  if (!target) return { state: "released", ...common };
  const addresses = target.fronts.flatMap(({ address }) => address ?? []);
  if (addresses.length < target.fronts.length || !pools.hasArrived(claim)) {
    pass.recheck({ id: pass.layout.loadBalancers, list: true });
    return { ...waitingFor("load balancer", target.balancer.id), ...common };
  }
  return {
    state: "ready",
    ingress: [...new Set([...addresses, ...settings.additionalIps])].map((ip) => ({ ip })),
    ...common,
  };
}
