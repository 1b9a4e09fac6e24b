import { cidrAt, overlaps, type Cidr } from "../../shared/cidr.ts";

/** A block that is at least partly taken. One that is wholly free has no branch. */
interface Branch {
  readonly holders: number;
  readonly halves: readonly (Branch | undefined)[];
  /** The prefix length of the largest free block inside. */
  readonly room: number;
  /** The share of it that is taken. */
  readonly taken: number;
}

/** Which parts of a range are taken. Every operation costs one walk down the prefix, however full it is. */
export class BlockTree {
  readonly range: Cidr;
  #root: Branch | undefined;

  constructor(range: Cidr) {
    this.range = range;
  }

  get taken(): number {
    return this.#root?.taken ?? 0;
  }

  /** Blocks may overlap, repeat or lie outside the range. Each `take` is undone by one `release`. */
  take(block: Cidr): void {
    this.#root = adjust(this.#root, this.range, block, 1);
  }

  release(block: Cidr): void {
    this.#root = adjust(this.#root, this.range, block, -1);
  }

  /** The first free block of this size that starts at `from` or later, wrapping around. */
  findFree(length: number, from = this.range.first): Cidr | undefined {
    return search(this.#root, this.range, length, from) ?? search(this.#root, this.range, length, 0n);
  }
}

function halvesOf({ family, first, last, length }: Cidr): Cidr[] {
  return [cidrAt(family, first, length + 1), cidrAt(family, last, length + 1)];
}

function adjust(branch: Branch | undefined, span: Cidr, block: Cidr, change: number): Branch | undefined {
  if (!overlaps(span, block)) return branch;
  let { holders, halves } = branch ?? { holders: 0, halves: [undefined, undefined] };
  if (block.length <= span.length) holders += change;
  else halves = halvesOf(span).map((half, at) => adjust(branch?.halves[at], half, block, change));
  if (holders === 0 && halves.every((half) => !half)) return undefined;
  const room = holders > 0 ? Infinity : Math.min(...halves.map((half) => half?.room ?? span.length + 1));
  const taken = holders > 0 ? 1 : halves.reduce((sum, half) => sum + (half?.taken ?? 0) / 2, 0);
  return { holders, halves, room, taken };
}

function search(branch: Branch | undefined, span: Cidr, length: number, from: bigint): Cidr | undefined {
  if (span.last < from || (branch?.room ?? span.length) > length) return undefined;
  if (span.length === length) return span.first >= from ? span : undefined;
  for (const [at, half] of halvesOf(span).entries()) {
    const found = search(branch?.halves[at], half, length, from);
    if (found) return found;
  }
  return undefined;
}
