// What the node loops ask of a cloud.
import type { Family } from "../../shared/cidr.ts";
import type { Node } from "../cluster/node.ts";

/** "gone" needs a fresh, definite answer. Any error, and any doubt, is "unknown". */
export type InstanceState = "running" | "shutdown" | "gone" | "unknown";

/** The prefix length of a node's pod range. A family left out gets the default. */
export type Masks = Readonly<Partial<Record<Family, number>>>;

/** What the cloud's API knows about a machine and its agent may be unable to read. */
export interface NodeFacts {
  /** Added where the Node lacks the key. */
  readonly labels: Readonly<Record<string, string>>;
  /** Added where the Node has no address of the type. */
  readonly addresses: readonly { readonly type: string; readonly address: string }[];
}

export interface Instances {
  /** The state of each node's machine, by node name, read now. A node left out is "unknown". */
  states(nodes: readonly Node[], signal: AbortSignal): Promise<ReadonlyMap<string, InstanceState>>;
  /**
   * If set, a node that is shut down also gets the out-of-service taint, which frees its pods and volumes.
   * A Ready node loses that taint if we set it ("own"), or whoever set it ("any").
   */
  readonly liftsOutOfService?: "own" | "any";
  /** For --cidr-allocator-type=CloudAllocator. The node has a provider ID. */
  masks?(node: Node, signal: AbortSignal): Promise<Masks>;
  /** By node name, for initialised nodes. A node left out is asked for again later. */
  facts?(nodes: readonly Node[], signal: AbortSignal): Promise<ReadonlyMap<string, NodeFacts>>;
}
