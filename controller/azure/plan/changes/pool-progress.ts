import type { Node, Exclusion } from "../../../cluster/node.ts";
import type { Blocker } from "../builder.ts";

/** How far a pool is from having its nodes. */
export interface PoolProgress {
  /** The nodes that are in it. */
  readonly present: Node[];
  /** The nodes that a planned write puts in. */
  readonly joining: Set<Node>;
  /** Wanted nodes that cannot join as things are. */
  readonly unable: Map<Node, Exclusion>;
  /** Whether a node is still on its way in. */
  pending: boolean;
  failure: Blocker | undefined;
}

export const newPoolProgress = (): PoolProgress => ({
  present: [],
  joining: new Set(),
  unable: new Map(),
  pending: false,
  failure: undefined,
});

export function note(progress: PoolProgress, blocker: Blocker): void {
  if (blocker.state === "waiting") progress.pending = true;
  else progress.failure ??= blocker;
}
