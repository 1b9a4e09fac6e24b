// The cluster as a cloud sees it.
import type { Service, ServiceKeys } from "./service.ts";
import type { Node } from "./node.ts";

/** The cluster as planners see it. Both lists are complete. */
export interface ClusterState {
  /** Oldest first, so that the earlier Service wins a conflict. */
  readonly services: readonly Service[];
  readonly nodes: readonly Node[];
  /** Nodes that were deleted lately, also while no controller ran. Present only if the cloud asked for it. */
  readonly departed?: readonly Node[];
  /** By Service key, the nodes that have an endpoint. Present only if the cloud asked for it. */
  readonly endpointNodes?: ReadonlyMap<string, ReadonlySet<string>>;
  /** Labels by namespace. Present only if the cloud asked for it. */
  readonly namespaceLabels?: ReadonlyMap<string, Readonly<Record<string, string>>>;
}

/** What a cloud reads of the cluster. */
export interface ClusterExtras extends ServiceKeys {
  /** These two cost a further watch. */
  readonly endpointNodes?: boolean;
  readonly namespaceLabels?: boolean;
  /** This costs a Lease, in which the Nodes are listed. */
  readonly departedNodes?: boolean;
  /** Only a change to a label that this accepts is a change to a Node. Unset, any is. */
  readonly nodeLabel?: (key: string) => boolean;
  /** In place of `nodeLabel` where that depends on the Services: the keys by which one selects Nodes. */
  readonly nodeLabelsOf?: (service: Service) => readonly string[];
}
