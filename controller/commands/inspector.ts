// What the explain, plan, doctor and cleanup commands ask of a cloud. Answers are data; the commands print them.
import type { ClusterExtras, ClusterState, Verdict } from "../cloud.ts";
import type { Node } from "../cluster/node.ts";
import type { Service } from "../cluster/service.ts";

export interface Inspector {
  readonly extras: ClusterExtras;
  /** Everything the load balancer engine would write from now until it is done. */
  plan(cluster: ClusterState, signal: AbortSignal): Promise<Preview>;
  explainService(cluster: ClusterState, service: Service, signal: AbortSignal): Promise<Link>;
  explainNode(cluster: ClusterState, node: Node, signal: AbortSignal): Promise<Link>;
  /** The cloud's own checks. `cluster` is undefined when the API server cannot be reached. */
  doctor(cluster: ClusterState | undefined, signal: AbortSignal): Promise<Finding[]>;
  /** What this cluster made. With `live`, only what none of those Services owns. */
  leftovers(live: readonly Service[] | undefined, signal: AbortSignal): Promise<Leftovers>;
}

export interface Change {
  readonly action: "create" | "update" | "delete";
  /** Such as "load balancer". */
  readonly kind: string;
  readonly name: string;
  readonly id: string;
  /** Lines that start with "+ ", "- " or "~ ". */
  readonly details: readonly string[];
}

export interface Preview {
  readonly changes: readonly Change[];
  /** By Service key: how each would end up. */
  readonly verdicts: ReadonlyMap<string, Verdict>;
}

/** One step on the path that traffic takes. */
export interface Link {
  readonly label: string;
  readonly state: "ok" | "broken" | "note";
  readonly wanted?: string;
  readonly actual?: string;
  readonly remedy?: string;
  readonly children?: readonly Link[];
}

export interface Finding {
  readonly check: string;
  readonly severity: "ok" | "warning" | "error";
  readonly message: string;
  readonly remedy?: string;
}

export interface Leftovers {
  /** In dependency order. */
  readonly removals: readonly Change[];
  readonly kept: readonly { readonly id: string; readonly reason: string }[];
  /** Makes the removals, reading afresh as it goes, and calls `onDone` after each write. */
  remove(onDone: (change: Change) => void, signal: AbortSignal): Promise<void>;
}
