// Listing and removing what a cluster left in the account.
import { setTimeout as sleep } from "node:timers/promises";
import { UsageError } from "../../../shared/errors.ts";
import { quote } from "../../../shared/text.ts";
import { backoff } from "../../../shared/time.ts";
import type { Node } from "../../cluster/node.ts";
import type { Service } from "../../cluster/service.ts";
import type { Change, Leftovers } from "../../cloud/inspector.ts";
import { isKind } from "../api/errors.ts";
import type { LoadBalancer } from "../api/resources.ts";
import { NetworkError } from "../api/transport.ts";
import type { Write } from "../api/writes.ts";
import { execute } from "../reconcile/execute.ts";
import { Cache } from "../reconcile/cache.ts";
import { readCloud } from "../reconcile/observe.ts";
import type { OutscaleContext } from "../context.ts";
import { describeWrite, mergeChanges } from "../plan/describe.ts";
import { isSameCluster, planLeftovers } from "../plan/leftovers.ts";
import type { ClusterIdentity } from "../plan/snapshot.ts";
import { UID_TAG } from "../tags.ts";

/** About five minutes, for deleted load balancers to let go of their security groups. */
const MAX_ROUNDS = 40;
const DEFAULT_CLUSTER_NAME = "kubernetes";

export interface ClusterNames {
  /** OSC_CLUSTER_ID, or empty. */
  readonly clusterId: string;
  readonly clusterName: string;
}

/** Only from what the user typed: the VM that runs the command may belong to another cluster. */
function namedIdentity({ clusterId, clusterName }: ClusterNames): ClusterIdentity {
  if (clusterId && ![clusterId, DEFAULT_CLUSTER_NAME].includes(clusterName)) {
    throw new UsageError(
      `--cluster-name is ${quote(clusterName)}, but OSC_CLUSTER_ID is ${quote(clusterId)}. On OUTSCALE, give cleanup the cluster ID in both, or unset the variable.`,
    );
  }
  return { clusterIds: [clusterId || clusterName], region: "", netId: undefined, extraTags: {} };
}

/** A name can be taken again, by a Service that is created while we wait for the groups. */
const identityOf = ({ dnsName, tags }: LoadBalancer) => [dnsName, tags[UID_TAG]].join();

export async function findLeftovers(
  outscale: OutscaleContext,
  names: ClusterNames,
  live: { readonly services: readonly Service[]; readonly nodes: readonly Node[] } | undefined,
  signal: AbortSignal,
): Promise<Leftovers> {
  const identity = live ? await outscale.identity(signal) : namedIdentity(names);
  const cache = new Cache(outscale);
  const read = async (readSignal: AbortSignal) => {
    const located = { ...outscale, identity: () => Promise.resolve(identity) };
    const { snapshot } = await readCloud(located, { services: [], nodes: [] }, cache, readSignal);
    // Every VM, since the cluster may be gone and a group that is on any of them must stay.
    return { ...snapshot, vms: await outscale.reads.vms(undefined, readSignal) };
  };
  const services = live?.services ?? [];
  const first = { ...(await read(signal)), publicIps: await outscale.reads.publicIps(signal) };
  const { writes: listed, kept } = planLeftovers(services, first, identity);
  // With another cluster's Services, all of this one's load balancers would look like orphans.
  if (live && listed.length > 0 && !isSameCluster(live, first, identity)) {
    throw new UsageError(
      `The Nodes of the kubeconfig's cluster are not VMs of cluster ${quote(identity.clusterIds[0])}, and its Services have none of that cluster's load balancers, so orphans cannot be told. Check the kubeconfig and OSC_CLUSTER_ID, or leave out --orphans if the cluster is gone.`,
    );
  }
  const removals = mergeChanges(listed.map((write) => describeWrite(write, listed, first)));
  const only = new Set(removals.filter(({ action }) => action === "delete").map(({ id }) => id));

  async function remove(onChange: (change: Change) => void, removing: AbortSignal): Promise<void> {
    const deleted = new Set<string>();
    const isRepeat = (write: Write) => write.call === "DeleteLoadBalancer" && deleted.has(write.loadBalancer);
    for (let round = 1; ; round++) {
      const snapshot = await read(removing);
      for (const [name, loadBalancer] of first.loadBalancers) {
        const now = snapshot.loadBalancers.get(name);
        const same = now && (now.deleting || identityOf(now) === identityOf(loadBalancer));
        if (!same) only.delete(name);
      }
      const { writes } = planLeftovers(services, snapshot, identity, only);
      if (writes.length === 0) return;
      if (round > MAX_ROUNDS)
        throw new Error(`OUTSCALE still lists ${describeWrite(writes[0] as Write, writes, snapshot).id}`);
      const onDone = (write: Write) => {
        if (write.call === "DeleteLoadBalancer") deleted.add(write.loadBalancer);
        onChange(describeWrite(write, writes, snapshot));
      };
      for (const write of writes.filter((item) => !isRepeat(item))) {
        await execute(outscale, cache, { writes: [write], onDone }, removing).catch((error: unknown) => {
          const passing =
            isKind(error, "conflict", "not-found", "unavailable") || error instanceof NetworkError;
          if (!passing || round === MAX_ROUNDS) throw error;
        });
      }
      await sleep(backoff(round, 250, 10_000), undefined, { signal: removing });
    }
  }
  // A group's deletion comes last, after the rules that cite it.
  const rank = ({ kind, action }: Change) => (kind === "load balancer" ? 0 : action === "update" ? 1 : 2);
  return { removals: removals.toSorted((a, b) => rank(a) - rank(b)), kept, remove };
}
