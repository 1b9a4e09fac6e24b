// What we know of Azure. It fetches what the plan needs, and shows our own writes only once they have ended.
import type { Arm, ArmResource } from "../../../shared/azure/arm/arm.ts";
import { collectionOf, keyOf, same } from "../../../shared/azure/resource-id.ts";
import type { Logger } from "../../../shared/log.ts";
import { backoff, pause } from "../../../shared/time.ts";
import type { CacheEntry, ReadRequest, Observed, Write } from "../plan/types.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import { fetchScope, readError } from "./fetch.ts";
import { Staleness } from "./stale-reads.ts";

const RECHECK_MS = { first: 500, max: 60_000 };

interface Reader {
  readonly scope: ReadTarget;
  /** A read that began after this tick is wanted. */
  since: number;
  /** When the last read began, whether or not it succeeded. */
  tried: number;
  reading: boolean;
  failures: number;
  notBefore: number;
  lastReadAt: number;
  /** Reads in quick succession. Each lengthens the gap, so that a burst of writes shares them. */
  streak: number;
  recheckingSince: number | undefined;
}

/** A resource that is being written. Reads keep showing it as it was. */
interface PendingWrite {
  readonly write: Write;
  /** Set once the write has ended: the first read to begin after this shows the result. */
  ended?: { readonly at: number; readonly succeeded: boolean };
}

export class Cache {
  /** Resources that changed without a write of ours. The reconciler clears what it has dealt with. */
  readonly changedByOthers = new Set<string>();
  readonly #entries = new Map<string, CacheEntry>();
  readonly #readers = new Map<string, Reader>();
  readonly #pending = new Map<string, PendingWrite>();
  readonly #staleness = new Staleness();
  readonly #context: { arm: Arm; log: Logger; signal: AbortSignal; onChange: () => void };
  #clock = 0;

  constructor(context: { arm: Arm; log: Logger; signal: AbortSignal; onChange: () => void }) {
    this.#context = context;
  }

  get observed(): Observed {
    return this.#entries;
  }

  /** The writes that are running, or whose result has yet to be read. */
  get writes(): Write[] {
    return Array.from(this.#pending.values(), ({ write }) => write);
  }

  tick(): number {
    return ++this.#clock;
  }

  writing(resource: string): boolean {
    return this.#pending.has(keyOf(resource));
  }

  /** Starts the reads that are due and forgets what is no longer needed. Returns the time until it is due again. */
  satisfy(needs: readonly ReadRequest[]): number {
    const now = Date.now();
    const needed = new Set(this.writes.map(({ outdates }) => keyOf(outdates[0].id)));
    for (const { scope, since, recheck } of needs) {
      const reader = this.#readerOf(scope);
      needed.add(keyOf(scope.id));
      reader.recheckingSince = recheck
        ? since > reader.since
          ? now
          : (reader.recheckingSince ?? now)
        : undefined;
      reader.since = Math.max(reader.since, since);
    }
    let next = Infinity;
    for (const [key, reader] of this.#readers) {
      if (reader.reading) continue;
      if (!needed.has(key)) {
        this.#readers.delete(key);
        this.#entries.delete(key);
      } else if (this.#dueAt(reader) <= now) void this.#read(key, reader);
      else next = Math.min(next, this.#dueAt(reader) - now);
    }
    return next;
  }

  /** Has the scopes that match read again. What is known stays in use meanwhile. */
  refresh(matches: (scope: ReadTarget) => boolean): void {
    for (const reader of this.#readers.values()) {
      if (matches(reader.scope)) Object.assign(reader, { since: this.tick(), streak: 0 });
    }
  }

  /** Makes rechecks frequent again, when there is reason to think that something has changed. */
  hurry(): void {
    for (const reader of this.#readers.values()) reader.recheckingSince &&= Date.now();
  }

  begin(write: Write): void {
    const key = keyOf(write.resource);
    const scopeKey = keyOf(write.outdates[0].id);
    const entry = this.#entries.get(scopeKey);
    const current = entry?.items?.get(key);
    this.#pending.set(key, { write });
    if (write.create) this.#staleness.forget(key);
    if (!entry || !current || write.method !== "DELETE" || !same(write.id, write.resource)) return;
    // So that nothing is planned onto a resource that is on its way out.
    const deleting = { ...current, properties: { ...current.properties, provisioningState: "Deleting" } };
    this.#entries.set(scopeKey, { ...entry, items: new Map(entry.items).set(key, deleting) });
  }

  end(write: Write, succeeded: boolean): void {
    const pending = this.#pending.get(keyOf(write.resource));
    if (pending) pending.ended = { at: this.tick(), succeeded };
    if (succeeded) this.#staleness.wrote(write);
    this.#readerOf(write.outdates[0]);
    for (const reader of write.outdates.flatMap(({ id }) => this.#readers.get(keyOf(id)) ?? [])) {
      reader.since = this.tick();
      reader.recheckingSince &&= Date.now();
    }
  }

  #readerOf(scope: ReadTarget): Reader {
    const reader = this.#readers.get(keyOf(scope.id)) ?? {
      scope,
      since: 0,
      tried: 0,
      reading: false,
      failures: 0,
      notBefore: 0,
      lastReadAt: 0,
      streak: 0,
      recheckingSince: undefined,
    };
    this.#readers.set(keyOf(scope.id), reader);
    return reader;
  }

  #dueAt({ since, tried, failures, notBefore, lastReadAt, streak, recheckingSince }: Reader): number {
    const gap = lastReadAt + Math.min(failures > 0 ? 1000 : streak * 20, 1000);
    if (tried <= since) return gap;
    if (failures > 0) return notBefore;
    if (recheckingSince === undefined) return Infinity;
    return (
      lastReadAt + Math.min(Math.max((lastReadAt - recheckingSince) / 2, RECHECK_MS.first), RECHECK_MS.max)
    );
  }

  async #read(key: string, reader: Reader): Promise<void> {
    const { log, signal, onChange } = this.#context;
    const asOf = (reader.tried = this.tick());
    reader.streak =
      Date.now() - reader.lastReadAt < Math.min(reader.streak * 20, 1000) + 200 ? reader.streak + 1 : 1;
    reader.reading = true;
    try {
      const items = await this.#fetch(key, reader.scope, asOf);
      this.#store(key, reader, items, asOf);
      reader.failures = 0;
    } catch (cause) {
      if (signal.aborted) return;
      const error = readError(cause, asOf);
      const known = this.#entries.get(key);
      if (error?.message !== known?.error?.message)
        log.warn({ resource: reader.scope.id }, `Cannot read from Azure: ${error?.message ?? ""}`);
      this.#entries.set(key, { items: known?.items, asOf: known?.asOf ?? 0, error });
      reader.notBefore = Date.now() + backoff(++reader.failures, 1000, 60_000);
    }
    reader.lastReadAt = Date.now();
    reader.reading = false;
    onChange();
  }

  /** Azure's lists can lag. Where one contradicts what we know, the resource itself is asked. */
  async #fetch(key: string, scope: ReadTarget, asOf: number): Promise<Map<string, ArmResource>> {
    const { arm, signal } = this.#context;
    if (!scope.list && this.#staleness.deleted(key) && !this.#pending.has(key)) return new Map();
    const items = await fetchScope(arm, scope, signal);
    if (!/\/Microsoft\.Network\/(?!networkInterfaces)/i.test(scope.id)) return items;

    const expected = new Map(
      this.#entries
        .get(key)
        ?.items?.entries()
        .map(([id, item]) => [id, item.id]),
    );
    for (const [id, { write, ended }] of this.#pending) {
      if (!same(write.outdates[0].id, key)) continue;
      if (!ended || ended.at > asOf || this.#staleness.deleted(id)) expected.delete(id);
      else if (ended.succeeded || write.create) expected.set(id, write.resource);
    }
    const doubtful = new Map([
      ...expected.entries().filter(([id]) => !items.has(id) && (scope.list || this.#pending.has(id))),
      ...items
        .entries()
        .filter(([, item]) => this.#staleness.isOutdated(item))
        .map(([id, item]) => [id, item.id] as const),
    ]);
    const confirm = async (id: string, path: string) => {
      for (let tries = 0; ; tries++) {
        const item = (await fetchScope(arm, { id: path, list: false }, signal)).get(id);
        const behind = item ? this.#staleness.isOutdated(item) : this.#staleness.justCreated(id);
        if (behind && tries < 4) await pause(250 * 2 ** tries, signal);
        else {
          if (behind) this.#staleness.forget(id);
          return item ? items.set(id, item) : items.delete(id);
        }
      }
    };
    await Promise.all(Array.from(doubtful, ([id, path]) => confirm(id, path)));
    return items;
  }

  #store(key: string, { scope }: Reader, items: Map<string, ArmResource>, asOf: number): void {
    const before = this.#entries.get(key)?.items;
    const ours = new Set<string>();
    for (const [id, { write, ended }] of this.#pending) {
      if (!same(scope.list ? collectionOf(id) : id, key) || !same(write.outdates[0].id, key)) continue;
      ours.add(id);
      const shown = before?.get(id);
      if (ended && ended.at < asOf) this.#pending.delete(id);
      else if (shown) items.set(id, shown);
      else items.delete(id);
    }
    for (const [id, old] of before ?? []) {
      const now = items.get(id);
      if (!ours.has(id) && now?.etag !== old.etag) this.changedByOthers.add(id);
    }
    this.#entries.set(key, { items, asOf });
  }
}
