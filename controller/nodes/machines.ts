import type { Node } from "../cluster/node.ts";

/** "gone" needs a fresh, definite answer. Any error, and any doubt, is "unknown". */
export type MachineState = "running" | "shutdown" | "gone" | "unknown";

/** What node lifecycle asks of a cloud. */
export interface Machines {
  /** The state of each node's machine, by node name, read now. A node left out is "unknown". */
  states(nodes: readonly Node[], signal: AbortSignal): Promise<ReadonlyMap<string, MachineState>>;
}
