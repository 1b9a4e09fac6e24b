// Whether a controller is at work in the cluster.
import type { KubeClient } from "../../shared/kube/client.ts";
import { readLease, termEnd } from "../../shared/kube/lease.ts";
import { pause } from "../../shared/time.ts";
import type { ElectionOptions } from "../options/options.ts";

/** The holder of the Lease, if it is alive. */
export async function liveLeader(
  kube: KubeClient,
  election: ElectionOptions,
  signal: AbortSignal,
): Promise<string | undefined> {
  const first = await readLease(kube, election, signal);
  if (!first?.spec?.holderIdentity) return undefined;
  if (Date.now() < termEnd(first, election.leaseMs)) return first.spec.holderIdentity;
  // It looks expired, but this machine's clock may be ahead. A live leader renews meanwhile.
  await pause(election.retryMs * 1.5, signal);
  const second = (await readLease(kube, election, signal))?.spec;
  return second?.holderIdentity && second.renewTime !== first.spec.renewTime
    ? second.holderIdentity
    : undefined;
}
