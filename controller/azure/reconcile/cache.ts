// What we know of Azure. It fetches what the plan needs, and shows our own writes only once a read has.
import { isDeepStrictEqual } from "node:util";
import type { Arm, ArmResource } from "../../../shared/azure/arm/arm.ts";
import type { Logger } from "../../../shared/log.ts";
import type { Clock } from "../../../shared/time.ts";
import { keyOf, same } from "../../../shared/azure/resource-id.ts";
import type { Write, CacheEntry, Observed, ReadRequest } from "../plan/types.ts";
import { single, type ReadTarget } from "../model/read-targets.ts";
import { stateOf } from "../model/resources.ts";
import { ReadSchedule, type ReadOutcome } from "./read-schedule.ts";
import { WriteFacts, isDeletion } from "./stale-reads.ts";
import { Fetcher, readError } from "./fetch.ts";

/** While a list lags, so many of our writes are asked for by name with each read after the first. */
const NAMES_WHILE_BEHIND = 5;

const PAGE_SIZE = 100;
/** Writes that end within this of each other share a read. */
const TOGETHER_MS = 5;

/** A Retry-After begins and ends inside the client, so it is looked for this often. */
export const THROTTLE_POLL_MS = 1000;

type Items = Map<string, ArmResource>;

/** A resource that is being written. Reads keep showing it as it was. */
interface PendingWrite {
  readonly write: Write;
  readonly before: ArmResource | undefined;
  /** Set once the write has ended. A read that begins after this tick should show the result. */
  endedAt?: number;
  /** Whether such a read did not. */
  unseen?: boolean;
  /** When Azure accepted it, if it creates the resource. Any later version is then its result; of a change, no etag says so. */
  acceptedAt?: number;
  /** Aborts once a read has shown that result. */
  readonly shown: AbortController;
}

export interface CacheContext {
  readonly arm: Arm;
  readonly log: Logger;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Called when a plan could come out otherwise. Most reads show what was known, and are no reason to plan. */
  readonly onChange: () => void;
}

export class Cache {
  /** Resources that changed without a write of ours. The reconciler clears what it has dealt with. */
  readonly changedByOthers = new Set<string>();
  readonly #entries = new Map<string, CacheEntry>();
  readonly #schedules = new Map<string, ReadSchedule>();
  readonly #pending = new Map<string, PendingWrite>();
  readonly #facts: WriteFacts;
  readonly #fetcher: Fetcher;
  readonly #context: CacheContext;
  #ticks = 0;
  /** By scope, what the last plan asked for. */
  #needs = new Map<string, ReadRequest>();
  #cancelTimer: (() => void) | undefined;

  constructor(context: CacheContext) {
    this.#context = context;
    this.#facts = new WriteFacts(context.clock);
    this.#fetcher = new Fetcher(context, context.signal);
    context.signal.addEventListener("abort", () => this.#cancelTimer?.(), { once: true });
  }

  get observed(): Observed {
    return this.#entries;
  }

  /** The writes that are running, or whose result has yet to be read. */
  get writes(): Write[] {
    return Array.from(this.#pending.values(), ({ write }) => write);
  }

  tick(): number {
    return ++this.#ticks;
  }

  writing(resource: string): boolean {
    return this.#pending.has(keyOf(resource));
  }

  writeTo(resource: string): Write | undefined {
    return this.#pending.get(keyOf(resource))?.write;
  }

  /** Whether Azure has confirmed a write that its reads do not show yet. */
  lags(resource: string): boolean {
    return this.#pending.get(keyOf(resource))?.unseen ?? false;
  }

  /** The resource that a write is about to change. */
  find({ resource, outdates: [scope] }: Write): ArmResource | undefined {
    return this.#entries.get(keyOf(scope.id))?.items?.get(keyOf(resource));
  }

  /** Keeps these read, each when it is due, and forgets what is no longer needed. */
  satisfy(needs: readonly ReadRequest[]): void {
    this.#needs = new Map(needs.map((need) => [keyOf(need.scope.id), need]));
    for (const need of needs) this.#scheduleOf(need.scope).need(need);
    this.#readDue();
  }

  /** Has the scopes that match read again. What is known stays in use meanwhile. */
  refresh(matches: (scope: ReadTarget) => boolean): void {
    for (const schedule of this.#schedules.values())
      if (matches(schedule.scope)) schedule.resync(this.tick());
  }

  hurry(): void {
    for (const schedule of this.#schedules.values()) schedule.hurry();
  }

  /** `shown` aborts if a read shows the write's result while it is still awaited. */
  begin(write: Write): { shown: AbortSignal; accepted: () => void } {
    const current = this.find(write);
    const pending: PendingWrite = { write, before: current, shown: new AbortController() };
    this.#pending.set(keyOf(write.resource), pending);
    // So that nothing is planned onto a resource that is on its way out.
    if (current && isDeletion(write))
      this.#show(write, { ...current, properties: { ...current.properties, provisioningState: "Deleting" } });
    const accepted = () => {
      if (write.create) pending.acceptedAt = this.tick();
    };
    return { shown: pending.shown.signal, accepted };
  }

  /** `newVersion` is false for a write that may have changed nothing, and so kept the etag. */
  end(write: Write, outcome: { succeeded: boolean; newVersion: boolean }): void {
    const key = keyOf(write.resource);
    const pending = this.#pending.get(key);
    if (!pending) return;
    pending.endedAt = this.tick();
    const replaced = outcome.newVersion ? pending.before : undefined;
    // An operation that fails has replaced the version before it all the same.
    if (outcome.succeeded || (replaced && !isDeletion(write))) this.#facts.wrote(write, replaced);
    const gone = outcome.succeeded && isDeletion(write);
    const known = gone || (outcome.succeeded && pending.shown.signal.aborted);
    if (known) this.#pending.delete(key);
    else this.#scheduleOf(write.outdates[0]).written();
    if (gone) this.#show(write, undefined);
    for (const { id } of write.outdates.slice(1)) {
      this.#schedules.get(keyOf(id))?.outdate(this.tick());
      this.#schedules.get(keyOf(id))?.hurry();
    }
    // A success changes no plan until a read shows it.
    if (outcome.succeeded && !known) this.#wakeIn(TOGETHER_MS);
    else this.#context.onChange();
  }

  #show({ resource, outdates: [scope] }: Write, item: ArmResource | undefined): void {
    const entry = this.#entries.get(keyOf(scope.id));
    if (!entry?.items) return;
    const items = new Map(entry.items);
    if (item) items.set(keyOf(resource), item);
    else items.delete(keyOf(resource));
    this.#entries.set(keyOf(scope.id), { ...entry, items, lastConfirmed: lastConfirmed(entry, items) });
  }

  #scheduleOf(scope: ReadTarget): ReadSchedule {
    const schedule = this.#schedules.get(keyOf(scope.id)) ?? new ReadSchedule(scope, this.#context.clock);
    this.#schedules.set(keyOf(scope.id), schedule);
    return schedule;
  }

  #pendingIn(scopeKey: string): [string, PendingWrite][] {
    const own = this.#pending.get(scopeKey);
    return (own ? [[scopeKey, own] as [string, PendingWrite]] : [...this.#pending]).filter(([, { write }]) =>
      same(write.outdates[0].id, scopeKey),
    );
  }

  #readDue(): void {
    const { clock, signal } = this.#context;
    if (signal.aborted) return;
    const now = clock.now();
    const written = new Set(this.writes.map(({ outdates }) => keyOf(outdates[0].id)));
    let next = Infinity;
    for (const [key, schedule] of this.#schedules) {
      if (!schedule.reading && !this.#needs.has(key) && !written.has(key)) {
        this.#schedules.delete(key);
        this.#entries.delete(key);
        continue;
      }
      if (!schedule.reading && schedule.dueAt <= now) void this.#read(key, schedule);
      next = Math.min(next, schedule.reading ? now + THROTTLE_POLL_MS : schedule.dueAt);
    }
    this.#wakeIn(next - now);
  }

  #wakeIn(ms: number): void {
    const { arm, clock, onChange } = this.#context;
    const wake = () => {
      if (this.#schedules.values().some(({ reading, scope }) => reading && arm.pausedUntil("GET", scope.id)))
        onChange();
      this.#readDue();
    };
    this.#cancelTimer?.();
    this.#cancelTimer = ms < Infinity ? clock.after(ms, wake) : undefined;
  }

  async #read(key: string, schedule: ReadSchedule): Promise<void> {
    const { log, signal, onChange } = this.#context;
    const { scope } = schedule;
    const asOf = this.tick();
    const entry = this.#entries.get(key);
    const ended = this.#pendingIn(key).flatMap(([, { write, endedAt }]) => (endedAt ? write : []));
    // An operation has told us which public IP changed, and asking for a few costs less than their list.
    const few = ended.length <= schedule.pages && ended.every(({ kind }) => kind === "public IP");
    const part = schedule.isForWritesAlone && few ? entry?.items : undefined;
    schedule.begin(part ? undefined : asOf);
    try {
      const items = new Map(part ?? (await this.#fetcher.read(scope)));
      if (part)
        await this.#readInto(
          items,
          ended.map(({ resource }) => resource),
        );
      else if (scope.list && /\/Microsoft\.Network\//i.test(scope.id))
        await this.#readInto(items, this.#contradicted(key, items, asOf, schedule.setbacks === 0));
      schedule.pages = Math.ceil(items.size / PAGE_SIZE) || 1;
      const known = this.#entries.get(key);
      const isAwaited = !known || known.error || known.asOf <= (this.#needs.get(key)?.since ?? 0);
      schedule.end(this.#store(key, items, asOf, part ? (entry?.asOf ?? 0) : asOf));
      const isNews = isAwaited || ended.length > 0 || this.#entries.get(key)?.items !== known.items;
      if (!isNews) {
        this.#readDue();
        return;
      }
    } catch (cause) {
      if (signal.aborted) return;
      const error = readError(cause, asOf);
      const known = this.#entries.get(key);
      if (error.message !== known?.error?.message)
        log.warn({ resource: scope.id }, `Cannot read from Azure: ${error.message}`);
      this.#entries.set(key, { items: undefined, asOf: 0, ...known, error });
      schedule.end("failed");
    }
    onChange();
  }

  /** Azure's lists lag more than its resources do. Where one contradicts what we know, the resource itself is asked. */
  #contradicted(key: string, items: Items, asOf: number, all: boolean): string[] {
    const vanished = [...(this.#entries.get(key)?.items ?? [])]
      .filter(([id]) => !items.has(id) && !this.#pending.has(id))
      .map(([, { id }]) => id);
    const unshown = this.#pendingIn(key)
      .filter(([id, { endedAt = Infinity }]) => {
        const item = items.get(id);
        return endedAt < asOf && (!item || this.#facts.isOutdated(item));
      })
      .sort(([, a], [, b]) => Number(a.unseen ?? false) - Number(b.unseen ?? false))
      .filter(([, { unseen }], at) => all || !unseen || at < NAMES_WHILE_BEHIND)
      .map(([, { write }]) => write.resource);
    return [...vanished, ...unshown];
  }

  async #readInto(items: Items, ids: readonly string[]): Promise<void> {
    const ask = async (id: string) => {
      const item = (await this.#fetcher.read(single(id))).get(keyOf(id));
      if (item) items.set(keyOf(id), item);
      else items.delete(keyOf(id));
    };
    await Promise.all(ids.map(ask));
  }

  /** `wholeAsOf` is when the scope was last read whole. */
  #store(key: string, items: Items, asOf: number, wholeAsOf: number): ReadOutcome {
    const entry = this.#entries.get(key);
    const before = entry?.items;
    const pending = new Map(this.#pendingIn(key));
    const keep = (id: string) => {
      const shown = before?.get(id);
      if (shown) items.set(id, shown);
      else items.delete(id);
    };
    let outcome: ReadOutcome = "fresh";
    for (const id of new Set([...items.keys(), ...(before?.keys() ?? []), ...pending.keys()])) {
      const [item, old, write] = [items.get(id), before?.get(id), pending.get(id)];
      // Whatever was worked out from a version holds for as long as it is the same object.
      if (item?.etag === old?.etag && isDeepStrictEqual(item, old)) keep(id);
      const behind = item ? this.#facts.isOutdated(item) : this.#facts.exists(id, old !== undefined);
      if (write && (write.endedAt ?? Infinity) > asOf) {
        const made =
          (write.acceptedAt ?? Infinity) < asOf && item && stateOf(item) === "succeeded" && !behind;
        if (made) write.shown.abort();
        else keep(id);
      } else if (behind && this.#facts.deleted(id)) keep(id);
      else if (behind && (write ?? old)) {
        keep(id);
        if (write) write.unseen = true;
        outcome = "behind";
      } else if (write) {
        this.#pending.delete(id);
        // Its reply may have been lost, and the next read may lack it again.
        if (item && write.write.create && !this.#facts.exists(id, false))
          this.#facts.wrote(write.write, undefined);
      } else if (old && item?.etag !== old.etag) this.changedByOthers.add(id);
    }
    const isSame =
      before?.size === items.size && items.entries().every(([id, item]) => before.get(id) === item);
    this.#entries.set(key, {
      items: isSame ? before : items,
      asOf: wholeAsOf,
      lastConfirmed: lastConfirmed(entry, items),
    });
    return outcome;
  }
}

/** One that was known not to exist counts as having been empty. */
function lastConfirmed(entry: CacheEntry | undefined, items: Items): Items {
  const confirmed: Items = new Map();
  for (const [key, item] of entry?.items ? items : []) {
    if (stateOf(item) === "succeeded") continue;
    const old = entry?.items?.get(key) ?? { id: item.id, name: item.name, properties: {} };
    const last = stateOf(old) === "succeeded" ? old : entry?.lastConfirmed?.get(key);
    if (last) confirmed.set(key, last);
  }
  return confirmed;
}
