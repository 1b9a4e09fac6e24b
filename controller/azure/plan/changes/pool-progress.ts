import type { Exclusion, Node } from "../../../cluster/node.ts";
import type { Blocker, PlanBuilder } from "../builder.ts";

/** How far a pool is from having its nodes. */
export interface PoolProgress {
  /** The nodes that are in it. */
  readonly present: Node[];
  /** The nodes that a planned write puts in. */
  readonly joining: Set<Node>;
  /** Wanted nodes that cannot join as things are. */
  readonly unable: Map<Node, Exclusion>;
  /** Of all that is still on its way, what has been wanted for longest. `since` is as in `History.seenAt`. */
  pending: { readonly blocker: Blocker; readonly since: number } | undefined;
  failure: Blocker | undefined;
}

export const newPoolProgress = (): PoolProgress => ({
  present: [],
  joining: new Set(),
  unable: new Map(),
  pending: undefined,
  failure: undefined,
});

export function note(progress: PoolProgress, blocker: Blocker, since = 0): void {
  if (blocker.state !== "waiting") progress.failure ??= blocker;
  else if (since < (progress.pending?.since ?? Infinity)) progress.pending = { blocker, since };
}

export function noteNode(
  { history }: PlanBuilder,
  progress: PoolProgress,
  node: Node,
  blocker: Blocker,
): void {
  const message = blocker.state === "waiting" ? `node ${node.name}: ${blocker.message}` : blocker.message;
  note(progress, { ...blocker, message }, history.seenAt(node.uid));
}
