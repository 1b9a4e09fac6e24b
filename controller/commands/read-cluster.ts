// One complete look at the cluster, with only the permissions that the controller has.
import type { V1Node, V1Service } from "@kubernetes/client-node";
import type { KubeClient } from "../../shared/kube/client.ts";
import { listEach } from "../../shared/kube/list-watch.ts";
import type { Logger } from "../../shared/log.ts";
import { ExtraWatches } from "../cluster/extras.ts";
import { toNode, type Node } from "../cluster/node.ts";
import { oldestFirst, toService, type Service } from "../cluster/service.ts";
import { readDeparted } from "../cluster/departures.ts";
import type { ClusterState, ClusterExtras } from "../cluster/state.ts";

const EXTRAS_TIMEOUT_MS = 60_000;

export interface ClusterView extends ClusterState {
  /** By key, why each of the other Services is no concern of ours. */
  readonly ignored: ReadonlyMap<string, string>;
}

export async function readServices(kube: KubeClient, signal: AbortSignal) {
  const services: Service[] = [];
  const ignored = new Map<string, string>();
  const visit = (raw: V1Service): void => {
    const service = toService(raw);
    if (service) return void services.push(service);
    const loadBalancerClass = raw.spec?.loadBalancerClass;
    const reason = loadBalancerClass
      ? `has loadBalancerClass ${loadBalancerClass}, which hands it to another controller`
      : raw.metadata?.deletionTimestamp
        ? "is being deleted, and has no load balancer left"
        : `is of type ${raw.spec?.type ?? "ClusterIP"}, and only type LoadBalancer gets an address`;
    ignored.set(`${raw.metadata?.namespace ?? ""}/${raw.metadata?.name ?? ""}`, reason);
  };
  await listEach({ kube, path: "/api/v1/services" }, visit, signal);
  return { services: services.sort(oldestFirst), ignored };
}

export async function readNodes(
  kube: KubeClient,
  labelSelector: string,
  signal: AbortSignal,
): Promise<Node[]> {
  const nodes: Node[] = [];
  const query = labelSelector ? { labelSelector } : undefined;
  await listEach({ kube, path: "/api/v1/nodes", query }, (raw: V1Node) => nodes.push(toNode(raw)), signal);
  return nodes;
}

export async function readCluster(
  { kube, log, signal }: { kube: KubeClient; log: Logger; signal: AbortSignal },
  nodeFilter: string,
  wanted: ClusterExtras,
): Promise<ClusterView> {
  const [services, nodes] = await Promise.all([
    readServices(kube, signal),
    readNodes(kube, nodeFilter, signal),
  ]);
  const done = new AbortController();
  const limited = AbortSignal.any([signal, done.signal, AbortSignal.timeout(EXTRAS_TIMEOUT_MS)]);
  try {
    const extras = new ExtraWatches({ kube, log, signal: limited }, wanted, () => undefined);
    await extras.synced(limited).catch(() => {
      signal.throwIfAborted();
      throw new Error(
        "cannot list EndpointSlices or Namespaces, which this config needs; see the warning above",
      );
    });
    const departed = wanted.departedNodes ? await readDeparted({ kube, log, signal }, nodes) : undefined;
    return { ...services, nodes, departed, ...extras.state() };
  } finally {
    done.abort();
  }
}

/** The controller adds the finalizer before anything else, so a forecast starts from there. */
export function withFinalizers<State extends ClusterState>(cluster: State): State {
  return { ...cluster, services: cluster.services.map((service) => ({ ...service, hasFinalizer: true })) };
}
