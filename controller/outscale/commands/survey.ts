import type { ClusterState } from "../../cloud/load-balancers.ts";
import { Memory } from "../reconcile/cache.ts";
import { readCloud, type Reading } from "../reconcile/observe.ts";
import type { OutscaleContext } from "../context.ts";
import type { Holding } from "../plan/ownership.ts";
import { planCloud } from "../plan/plan.ts";

/** A reading with every lookup made for the Services that `matters` picks, so that their plans are whole. */
export async function survey(
  outscale: OutscaleContext,
  cluster: ClusterState,
  matters: (holding: Holding) => boolean,
  signal: AbortSignal,
): Promise<Reading> {
  const memory = new Memory(outscale);
  const reading = await readCloud(outscale, cluster, memory, signal);
  const { snapshot, home } = reading;
  const [unreadable] = Object.values(snapshot.unreadable);
  // "No changes" must not rest on a list that could not be read.
  if (unreadable) throw new Error(unreadable);
  for (const { holding, backends } of reading.plan.services) {
    if (!backends || !matters(holding)) continue;
    await memory.readAttributes(holding, signal);
    // Off the cluster's network the name may not resolve, and the status is then the best that we know.
    await memory.readAddresses(holding).catch(() => {
      for (const [at, balancer] of holding.instances.entries()) {
        const ip = holding.service.ingress[at]?.ip;
        if (balancer && ip) memory.addresses.set(balancer.dnsName, [ip]);
      }
    });
  }
  return { ...reading, plan: planCloud(cluster, snapshot, home) };
}
