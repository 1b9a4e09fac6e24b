// Listing and removing what a cluster left in the account.
import { isDeepStrictEqual } from "node:util";
import type { V1Service } from "@kubernetes/client-node";
import { UsageError } from "../../../shared/errors.ts";
import type { KubeClient } from "../../../shared/kube/client.ts";
import { listEach } from "../../../shared/kube/list-watch.ts";
import { quote } from "../../../shared/text.ts";
import { backoff, pause } from "../../../shared/time.ts";
import type { Change, Leftovers } from "../../cloud/inspector.ts";
import { oldestFirst, toService, type Service } from "../../cluster/service.ts";
import { isKind, NetworkError } from "../api/errors.ts";
import type { LoadBalancer } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { Observation } from "../plan/context.ts";
import { describeWrite, mergeChanges } from "../plan/describe.ts";
import { findMismatch } from "../plan/identity.ts";
import { isSameCluster, liveMachines, planLeftovers, type CleanupScope } from "../plan/leftovers.ts";
import type { ClusterIdentity } from "../plan/snapshot.ts";
import { Cache } from "../reconcile/cache.ts";
import { execute } from "../reconcile/execute.ts";
import { observe } from "../reconcile/observe.ts";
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
  return { clusterIds: [clusterId || clusterName], region: "", netId: undefined };
}

/** A name can be taken again, by a Service that is created while we wait for the groups. */
const identityOf = ({ dnsName, tags }: LoadBalancer) => [dnsName, tags[UID_TAG]].join();

/** With every VM, since the cluster may be gone and a group that is on any of them must stay. */
export async function observeAccount(
  outscale: OutscaleContext,
  { nodes = [] }: CleanupScope,
  cache: Cache,
  signal: AbortSignal,
): Promise<Observation> {
  const observation = await observe(outscale, { nodes }, cache, signal);
  const accountVms = await outscale.reads.accountVms(signal);
  return { ...observation, snapshot: cache.confirmed.overlay({ ...observation.snapshot, accountVms }) };
}

async function readServices(kube: KubeClient, signal: AbortSignal): Promise<Service[]> {
  const services: (Service | undefined)[] = [];
  await listEach(
    { kube, path: "/api/v1/services" },
    (raw: V1Service) => services.push(toService(raw)),
    signal,
  );
  return services.filter((service) => service !== undefined).sort(oldestFirst);
}

export async function findLeftovers(
  context: OutscaleContext,
  names: ClusterNames,
  scope: CleanupScope,
  signal: AbortSignal,
): Promise<Leftovers> {
  const { services, nodes = [] } = scope;
  const identity = services ? await context.identity(signal) : namedIdentity(names);
  const outscale = { ...context, identity: () => Promise.resolve(identity) };
  const seen = await observeAccount(outscale, scope, new Cache(outscale), signal);
  const first = {
    ...seen,
    snapshot: { ...seen.snapshot, publicIps: await outscale.reads.publicIps(signal) },
  };
  const { writes, kept } = planLeftovers(scope, first);
  // With another cluster's Services, all of this one's load balancers would look like orphans.
  const isInDoubt = writes.length > 0 || kept.some(({ kind }) => kind === "unproven");
  if (
    services &&
    isInDoubt &&
    liveMachines(first).length + writes.length > 0 &&
    !isSameCluster({ services, nodes }, first)
  ) {
    const mismatch = findMismatch({ services, nodes }, first.snapshot, identity);
    throw new UsageError(
      `The Nodes of the kubeconfig's cluster are not VMs of cluster ${quote(identity.clusterIds[0])}, and its Services have none of that cluster's load balancers, so orphans cannot be told. Check the kubeconfig and OSC_CLUSTER_ID${mismatch?.formerIds[0] ? `, which for those Services is ${quote(mismatch.formerIds[0])}` : ""}, or leave out --orphans if the cluster is gone.`,
    );
  }
  const removals = mergeChanges(writes.map((write) => describeWrite(write, writes, first.snapshot)));
  // A group's deletion comes last, after the rules that cite it.
  const rank = ({ kind, action }: Change) => (kind === "load balancer" ? 0 : action === "update" ? 1 : 2);
  const only = new Set(removals.filter(({ action }) => action === "delete").map(({ id }) => id));
  return {
    removals: removals.toSorted((a, b) => rank(a) - rank(b)),
    kept: kept.map(({ id, reason, kind }) => ({
      id,
      reason,
      ...(kind === "retained" && { retained: true }),
    })),
    liveMachines: liveMachines(first),
    remove: (onChange, removing) => remove(outscale, { ...scope, only }, first, onChange, removing),
  };
}

async function remove(
  outscale: OutscaleContext,
  listed: CleanupScope & { readonly only: Set<string> },
  first: Observation,
  onChange: (change: Change) => void,
  signal: AbortSignal,
): Promise<void> {
  const { kube, clock } = outscale;
  const cache = new Cache(outscale);
  let scope: CleanupScope = listed;
  /** A running controller may be about to adopt an orphan, for a Service that has been created since the listing. */
  const isStillDue = async (write: Write, observation: Observation) => {
    if (!scope.services || !kube) return true;
    scope = { ...scope, services: await readServices(kube, signal) };
    return planLeftovers(scope, observation).writes.some((other) => isDeepStrictEqual(other, write));
  };

  for (let round = 1; ; round++) {
    const observation = await observeAccount(outscale, scope, cache, signal);
    const { snapshot } = observation;
    for (const [name, loadBalancer] of first.snapshot.loadBalancers) {
      const now = snapshot.loadBalancers.get(name);
      if (!now || (!now.deleting && identityOf(now) !== identityOf(loadBalancer))) listed.only.delete(name);
    }
    const { writes } = planLeftovers(scope, observation);
    if (!writes[0]) return;
    if (round > MAX_ROUNDS)
      throw new Error(`OUTSCALE still lists ${describeWrite(writes[0], writes, snapshot).id}`);
    const onDone = (write: Write) => onChange(describeWrite(write, writes, snapshot));
    for (const write of writes) {
      if (!(await isStillDue(write, observation))) continue;
      for (const error of (await execute(outscale, cache, { writes: [write], onDone }, signal)).values()) {
        const passing =
          isKind(error, "conflict", "not-found", "unavailable") || error instanceof NetworkError;
        if (!passing || round === MAX_ROUNDS) throw error;
      }
    }
    await pause(backoff(round, 250, 10_000, clock), signal, clock);
    signal.throwIfAborted();
  }
}
