import type { ClusterState } from "../../cluster/state.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServiceModel } from "../plan/models.ts";
import { planCloud } from "../plan/plan.ts";
import { namesToResolve } from "../plan/status.ts";
import { Cache } from "../reconcile/cache.ts";
import { readCloud, type Reading } from "../reconcile/observe.ts";

/** A reading with every lookup made for the Services that `matters` picks, so that their plans are whole. */
export async function readInFull(
  outscale: OutscaleContext,
  cluster: ClusterState,
  matters: (model: ServiceModel) => boolean,
  signal: AbortSignal,
): Promise<Reading> {
  const cache = new Cache(outscale);
  const reading = await readCloud(outscale, { ...cluster, services: () => cluster.services }, cache, signal);
  const [unreadable] = Object.values(reading.snapshot.unreadable);
  // "No changes" must not rest on a list that could not be read.
  if (unreadable) throw new Error(unreadable);
  for (const { model, serving } of reading.plan.services) {
    if (!serving || !matters(model)) continue;
    await cache.readAttributes(
      model.instances.flatMap((item) => item?.name ?? []),
      signal,
    );
    // Off the cluster's network the name may not resolve, and the status is then the best that we know.
    await cache.readAddresses(namesToResolve(model, serving.desired)).catch(() => {
      for (const [at, loadBalancer] of model.instances.entries()) {
        const ip = model.service.ingress[at]?.ip;
        if (loadBalancer && ip) cache.addresses.set(loadBalancer.dnsName, [ip]);
      }
    });
  }
  return { ...reading, plan: planCloud(cluster, reading) };
}
