import { isDeepStrictEqual } from "node:util";
import { formatCidr, overlaps, parseCidr, type Cidr } from "../../shared/cidr.ts";
import { BlockTree } from "./block-tree.ts";
import type { Masks } from "../cloud/instances.ts";
import { allocations, releases, usage } from "./metrics.ts";
import { DEFAULT_MASKS, maskProblem, type PodRanges } from "../options/pod-ranges.ts";

/** Which node holds which pod ranges, whether its Node shows them yet or not. */
export class Allocator {
  readonly #pools: readonly { readonly tree: BlockTree; next: bigint }[];
  readonly #held = new Map<string, readonly Cidr[]>();
  /** RangeAllocator moves on instead of taking the lowest block, so a freed range rests before it is reused. */
  readonly #rotates: boolean;

  constructor({ cluster, services, allocator }: PodRanges) {
    this.#pools = cluster.map((range) => ({ tree: new BlockTree(range), next: range.first }));
    this.#rotates = allocator === "RangeAllocator";
    for (const { tree } of this.#pools) for (const range of services) tree.take(range);
  }

  heldBy(uid: string): string[] {
    return (this.#held.get(uid) ?? []).map(formatCidr);
  }

  /** Replaces what the node holds. */
  hold(uid: string, ranges: readonly string[]): void {
    const blocks = ranges.flatMap((text) => parseCidr(text) ?? []);
    const before = this.#held.get(uid) ?? [];
    if (isDeepStrictEqual(blocks, before)) return;
    for (const { tree } of this.#pools) {
      const labels = { clusterCIDR: formatCidr(tree.range) };
      for (const block of before.filter((item) => overlaps(item, tree.range))) {
        tree.release(block);
        releases.inc(labels);
      }
      for (const block of blocks.filter((item) => overlaps(item, tree.range))) {
        tree.take(block);
        allocations.inc(labels);
      }
      usage.set(labels, tree.taken);
    }
    if (blocks.length > 0) this.#held.set(uid, blocks);
    else this.#held.delete(uid);
  }

  /** Holds one block of each cluster range for the node, or none, and then says why. */
  allocate(uid: string, masks: Masks): string | undefined {
    const picks = [];
    for (const pool of this.#pools) {
      const { range } = pool.tree;
      const mask = masks[range.family] ?? DEFAULT_MASKS[range.family];
      const problem = maskProblem(range, mask);
      if (problem) return problem;
      const block = pool.tree.findFree(mask, pool.next);
      if (!block)
        return `${formatCidr(range)} has no free /${mask}. Remove unused Nodes, or widen --cluster-cidr`;
      picks.push({ pool, block });
    }
    if (this.#rotates) for (const { pool, block } of picks) pool.next = block.last + 1n;
    this.hold(
      uid,
      picks.map(({ block }) => formatCidr(block)),
    );
    return undefined;
  }
}
