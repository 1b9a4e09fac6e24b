// The agent's own Node: the latest version that we know of, and the writes to it.
import type { V1Node, V1NodeCondition } from "@kubernetes/client-node";
import { apiPath, type KubeClient } from "../shared/kube/client.ts";
import type { EventSubject } from "../shared/kube/events.ts";
import { Informer } from "../shared/kube/informer.ts";
import type { Logger } from "../shared/log.ts";
import type { Clock } from "../shared/time.ts";
import type { Address } from "./facts.ts";
import { UNINITIALISED_TAINT, type Changes, type NodeState } from "./plan.ts";

/** Longer than the controller's, because every node pays for each new watch. */
const WATCH_SILENCE_MS = 60_000;

export type Condition = Pick<V1NodeCondition, "type" | "status" | "reason" | "message">;

export interface NodeView extends NodeState {
  readonly uid: string;
  readonly version: number;
  readonly conditions: readonly Condition[];
}

export const WAITING_FOR_ROUTES: Condition = {
  type: "NetworkUnavailable",
  status: "True",
  reason: "NodeInitialization",
  message: "Waiting for cloud routes",
};

export class OwnNode {
  readonly name: string;
  readonly informer: Informer<V1Node, NodeView>;
  readonly #kube: KubeClient;
  readonly #clock: Clock;
  readonly #path: string;
  /** The last version that a request gave us. The watch may not have reached it yet. */
  #answered: NodeView | undefined;

  constructor(kube: KubeClient, name: string, log: Logger, clock: Clock) {
    this.#clock = clock;
    this.name = name;
    this.#kube = kube;
    this.#path = apiPath`/api/v1/nodes/${name}`;
    const query = { fieldSelector: `metadata.name=${name}` };
    const silenceMs = WATCH_SILENCE_MS;
    this.informer = new Informer({ kube, path: "/api/v1/nodes", query, project, log, silenceMs });
    this.informer.onChange((next, previous) => {
      // Versions run backwards when etcd is restored from a backup.
      if (!next || (previous && next.version < previous.version)) this.#answered = undefined;
    });
  }

  get current(): NodeView | undefined {
    const watched = this.informer.get(this.name);
    return watched && this.#answered && this.#answered.version > watched.version ? this.#answered : watched;
  }

  /** The kubelet also gives the name as the UID, which lets "kubectl describe" find the Event later. */
  get subject(): EventSubject {
    return { kind: "Node", name: this.name, uid: this.current?.uid ?? this.name };
  }

  async reread(signal: AbortSignal): Promise<NodeView> {
    return this.#note(await this.#kube.get(this.#path, signal));
  }

  /** At most two writes. The status goes first, so that the Node is never without both taint and addresses. */
  async apply(node: NodeView, changes: Changes, signal: AbortSignal): Promise<NodeView> {
    const { addresses, markNetworkUnavailable } = changes;
    let latest = node;
    if (addresses || markNetworkUnavailable) {
      const status = {
        addresses: addresses && [...addresses, { $patch: "replace" }],
        conditions: markNetworkUnavailable
          ? [stamped(WAITING_FOR_ROUTES, node, this.#clock.date())]
          : undefined,
      };
      latest = await this.#patchStatus(node, status, signal);
    }
    const operations = specOperations(node, latest, changes);
    if (operations.length === 0) return latest;
    return this.#note(await this.#kube.patch(this.#path, "json", operations, signal));
  }

  async setCondition(node: NodeView, condition: Condition, signal: AbortSignal): Promise<void> {
    await this.#patchStatus(node, { conditions: [stamped(condition, node, this.#clock.date())] }, signal);
  }

  /** The UID makes the write fail if the Node has been replaced by another of its name. */
  async #patchStatus({ uid }: NodeView, status: unknown, signal: AbortSignal): Promise<NodeView> {
    const patch = { metadata: { uid }, status };
    return this.#note(await this.#kube.patch(`${this.#path}/status`, "strategic", patch, signal));
  }

  #note(raw: V1Node): NodeView {
    const view = project(raw);
    if (view.version > (this.#answered?.version ?? 0)) this.#answered = view;
    return view;
  }
}

function project({ metadata, spec, status }: V1Node): NodeView {
  const conditions = (status?.conditions ?? []).map(({ type, status, reason, message }) => ({
    type,
    status,
    reason,
    message,
  }));
  return {
    uid: metadata?.uid ?? "",
    version: Number(metadata?.resourceVersion),
    providerId: spec?.providerID ?? "",
    labels: metadata?.labels ?? {},
    taintKeys: (spec?.taints ?? []).map(({ key }) => key),
    addresses: (status?.addresses ?? []) as Address[],
    providedIps: metadata?.annotations?.["alpha.kubernetes.io/provided-node-ip"] ?? "",
    networkUnavailable: conditions.some(
      ({ type, status }) => type === "NetworkUnavailable" && status === "True",
    ),
    conditions,
  };
}

function stamped(condition: Condition, node: NodeView, now: Date) {
  const before = node.conditions.find(({ type }) => type === condition.type);
  const lastTransitionTime = before?.status === condition.status ? undefined : now;
  return { ...condition, lastHeartbeatTime: now, lastTransitionTime };
}

/**
 * A JSON patch that tests only what it relies on. A resource version would make it conflict with the
 * kubelet and the node controllers, which all write to a new Node.
 */
function specOperations(planned: NodeView, latest: NodeView, changes: Changes): object[] {
  const { providerId, labels, liftTaint } = changes;
  const operations: object[] = [];
  if (providerId) operations.push({ op: "add", path: "/spec/providerID", value: providerId });
  if (Object.keys(labels).length > 0 && Object.keys(latest.labels).length === 0) {
    const path = "/metadata/labels";
    operations.push({ op: "test", path, value: null }, { op: "add", path, value: {} });
  }
  for (const [key, value] of Object.entries(labels)) {
    operations.push({ op: "add", path: `/metadata/labels/${key.replace("/", "~1")}`, value });
  }
  if (liftTaint) {
    operations.push({ op: "test", path: "/status/addresses", value: changes.addresses ?? planned.addresses });
    for (const [at, key] of [...latest.taintKeys.entries()].reverse()) {
      if (key !== UNINITIALISED_TAINT) continue;
      const path = `/spec/taints/${at}`;
      operations.push({ op: "test", path: `${path}/key`, value: key }, { op: "remove", path });
    }
  }
  return operations.length > 0
    ? [{ op: "test", path: "/metadata/uid", value: planned.uid }, ...operations]
    : [];
}
