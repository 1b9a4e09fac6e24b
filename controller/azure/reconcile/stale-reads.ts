import type { ArmResource } from "../../../shared/azure/arm/arm.ts";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import type { Write } from "../plan/types.ts";

/** Far longer than Azure's replicas are known to lag. */
const MEMORY_MS = 5 * 60_000;

interface Outcome {
  readonly at: number;
  readonly outcome: "created" | "changed" | "deleted";
  /** Versions that our writes have replaced. */
  readonly replaced: readonly string[];
}

/** Remembers our recent writes, to recognise a read that is older than they are. */
export class Staleness {
  readonly #records = new Map<string, Outcome>();

  wrote({ id, resource, method, etag, create }: Write): void {
    const key = keyOf(resource);
    const replaced = [...(this.#records.get(key)?.replaced.slice(-15) ?? []), ...(etag ? [etag] : [])];
    const outcome = method === "DELETE" && same(id, resource) ? "deleted" : create ? "created" : "changed";
    // Kept in order of age, so that the old ones are at the front.
    this.#records.delete(key);
    this.#records.set(key, { at: Date.now(), outcome, replaced });
    for (const [oldest, { at }] of this.#records) {
      if (Date.now() - at < MEMORY_MS) break;
      this.#records.delete(oldest);
    }
  }

  isOutdated({ id, etag, properties }: ArmResource): boolean {
    const record = this.#recent(keyOf(id));
    if (record?.outcome === "deleted" && same(properties.provisioningState, "Deleting")) return true;
    return etag !== undefined && (record?.replaced.includes(etag) ?? false);
  }

  justCreated(key: string): boolean {
    const record = this.#recent(key);
    return record?.outcome === "created" && Date.now() - record.at < 10_000;
  }

  deleted(key: string): boolean {
    return this.#recent(key)?.outcome === "deleted";
  }

  /** For when Azure insists, or the resource is about to be made again. */
  forget(key: string): void {
    this.#records.delete(key);
  }

  #recent(key: string): Outcome | undefined {
    const record = this.#records.get(key);
    return record && Date.now() - record.at < MEMORY_MS ? record : undefined;
  }
}
