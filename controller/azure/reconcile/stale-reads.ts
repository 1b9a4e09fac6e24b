// A write that Azure has confirmed is a fact. This recognises the reads that are older than one.
import type { ArmResource } from "../../../shared/azure/arm/arm.ts";
import type { Clock } from "../../../shared/time.ts";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import type { Write } from "../plan/types.ts";

/** Someone may delete what we made before any read shows it, so no fact can be held for ever. */
const MEMORY_MS = 10 * 60_000;
/** For so long a new resource that one read has shown may be missing from the next. */
const SPREADING_MS = 30_000;
const VERSIONS = 64;

interface Fact {
  readonly at: number;
  readonly deleted: boolean;
  /** Unset once reads may be believed that lack it. */
  createdAt: number | undefined;
  /** Etags that our writes have replaced, and the GUIDs of what they have deleted. */
  readonly replaced: readonly string[];
}

const guidOf = ({ properties }: ArmResource) => (properties as { resourceGuid?: string }).resourceGuid;

export class WriteFacts {
  readonly #facts = new Map<string, Fact>();
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** `replaced` is the version that the write is known to have left behind. */
  wrote(write: Write, replaced: ArmResource | undefined): void {
    const key = keyOf(write.resource);
    const now = this.#clock.now();
    const earlier = this.#recent(key);
    const deleted = isDeletion(write);
    const versions = [replaced?.etag, replaced && deleted ? guidOf(replaced) : undefined].filter(
      (item) => item !== undefined,
    );
    // Kept in order of age, so that the old ones are at the front.
    this.#facts.delete(key);
    this.#facts.set(key, {
      at: now,
      deleted,
      createdAt: write.create ? now : deleted ? undefined : earlier?.createdAt,
      replaced: [...(earlier?.replaced ?? []), ...versions].slice(-VERSIONS),
    });
    for (const oldest of this.#facts.keys()) {
      if (this.#recent(oldest)) break;
      this.#facts.delete(oldest);
    }
  }

  isOutdated(item: ArmResource): boolean {
    const fact = this.#recent(keyOf(item.id));
    if (fact?.deleted && same(item.properties.provisioningState, "Deleting")) return true;
    return [item.etag, guidOf(item)].some(
      (version) => version !== undefined && fact?.replaced.includes(version),
    );
  }

  /** Whether a read that lacks the resource is behind. `shown` says that an earlier one had it. */
  exists(key: string, shown: boolean): boolean {
    const fact = this.#recent(key);
    if (fact?.createdAt === undefined) return false;
    // It has come and gone, and a later read must not make it a fact again.
    if (shown && this.#clock.now() - fact.createdAt >= SPREADING_MS) fact.createdAt = undefined;
    return fact.createdAt !== undefined;
  }

  deleted(key: string): boolean {
    return this.#recent(key)?.deleted ?? false;
  }

  #recent(key: string): Fact | undefined {
    const fact = this.#facts.get(key);
    return fact && this.#clock.now() - fact.at < MEMORY_MS ? fact : undefined;
  }
}

/** Of the resource itself, rather than of a part. */
export const isDeletion = ({ method, id, resource }: Pick<Write, "method" | "id" | "resource">): boolean =>
  method === "DELETE" && same(id, resource);
