import type { ClusterState } from "../../cloud/load-balancers.ts";
import { Cache } from "../reconcile/cache.ts";
import { readCloud, type Reading } from "../reconcile/observe.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServiceModel } from "../plan/ownership.ts";
import { planCloud } from "../plan/plan.ts";

/** A reading with every lookup made for the Services that `matters` picks, so that their plans are whole. */
export async function readInFull(
  outscale: OutscaleContext,
  cluster: ClusterState,
  matters: (model: ServiceModel) => boolean,
  signal: AbortSignal,
): Promise<Reading> {
  const cache = new Cache(outscale);
  const reading = await readCloud(outscale, cluster, cache, signal);
  const { snapshot, identity } = reading;
  const [unreadable] = Object.values(snapshot.unreadable);
  // "No changes" must not rest on a list that could not be read.
  if (unreadable) throw new Error(unreadable);
  for (const { model, backends } of reading.plan.services) {
    if (!backends || !matters(model)) continue;
    await cache.readAttributes(model, signal);
    // Off the cluster's network the name may not resolve, and the status is then the best that we know.
    await cache.readAddresses(model).catch(() => {
      for (const [at, loadBalancer] of model.instances.entries()) {
        const ip = model.service.ingress[at]?.ip;
        if (loadBalancer && ip) cache.addresses.set(loadBalancer.dnsName, [ip]);
      }
    });
  }
  return { ...reading, plan: planCloud(cluster, snapshot, identity) };
}
