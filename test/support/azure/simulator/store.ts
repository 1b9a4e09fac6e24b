import { isDeepStrictEqual } from "node:util";
import type { Clock } from "../../../../shared/time.ts";
import { clone, lower, memoised, parentOf, rootOf } from "./ids.ts";
import { kindOf } from "./kinds/index.ts";
import type { Settings } from "./settings.ts";

/** The longest lag that a read can be given. */
const HISTORY_MS = 600_000;

const keyOf = memoised(lower);
const contentOf = (resource) =>
  clone({ ...resource, etag: "", hidden: "", properties: { ...resource.properties, provisioningState: "" } });

/** Whether two versions differ in nothing that a write can set. */
export const sameContent = (a, b) => Boolean(a && b) && isDeepStrictEqual(contentOf(a), contentOf(b));

/**
 * Every resource, and who refers to what. A stored version is never changed, only replaced. It holds no
 * back-references, and keeps what ARM does not show under `hidden`.
 */
export class Store {
  settings: Settings;
  clock: Clock;
  /** Called after each change, with the versions before and after it. */
  listeners = new Set<(before, after) => void>();
  /** The tenant of each subscription. */
  subscriptions = new Map<string, string>();
  groups = new Set<string>();
  /** By collection, then by ID, in order of creation. Deleted ones stay, for stale reads. */
  #entries = new Map();
  #byId = new Map();
  #users = new Map();
  #counters = new Map();

  constructor(settings: Settings, clock: Clock) {
    this.settings = settings;
    this.clock = clock;
  }

  /** The time of day, in milliseconds. */
  time(): number {
    return this.clock.date().getTime();
  }

  uuid(): string {
    const hex = (digits: number) =>
      Math.floor(this.clock.random() * 16 ** digits)
        .toString(16)
        .padStart(digits, "0");
    return `${hex(8)}-${hex(4)}-4${hex(3)}-8${hex(3)}-${hex(6)}${hex(6)}`;
  }

  #entry(id: string) {
    return this.#byId.get(keyOf(id));
  }

  get(id: string) {
    return this.#entry(id)?.present;
  }

  /** The version that last provisioned successfully, which is the one that carries traffic. */
  live(id: string) {
    return this.#entry(id)?.live;
  }

  /** The resource or embedded child with this ID. */
  find(id: string) {
    const [collection, name] = lower(id).split("/").slice(-2);
    const parent = this.get(id) ? undefined : this.get(parentOf(id));
    if (!parent) return this.get(id);
    const key = kindOf(parent.id).children?.find((key) => lower(key) === collection);
    return parent.properties[key]?.find((child) => lower(child.name) === name);
  }

  /** What a replica that lags by `ageMs` holds. */
  past(id: string, ageMs: number) {
    const then = this.clock.now() - ageMs;
    return this.#entry(id)?.versions.findLast(({ at }) => at <= then)?.resource;
  }

  /** Every ID that the collection has ever held. A path with no group covers its whole subscription. */
  idsIn(collection: string): string[] {
    const path = keyOf(collection);
    if (path.includes("/resourcegroups/")) return [...(this.#entries.get(path)?.keys() ?? [])];
    return [...this.#entries]
      .filter(([key]) => key.replace(/\/resourcegroups\/[^/]+/, "") === path)
      .flatMap(([, entries]) => [...entries.keys()]);
  }

  list(collection: string) {
    return this.idsIn(collection).flatMap((id) => this.get(id) ?? []);
  }

  all(type?: string) {
    const wanted = lower(type);
    const found = [];
    for (const entry of this.#byId.values()) {
      if (entry.present && (!type || entry.type === wanted)) found.push(entry.present);
    }
    return found;
  }

  /** Who refers to an ID or holds a claim such as an address: `{from, owner, ...}` for each. */
  users(target: string) {
    return [...(this.#users.get(lower(target))?.values() ?? [])];
  }

  /** 0, 1, 2, ... for each name. */
  next(counter: string): number {
    const value = this.#counters.get(lower(counter)) ?? 0;
    this.#counters.set(lower(counter), value + 1);
    return value;
  }

  /** Stores a new version under a new etag, or deletes. What gains or loses a user gets a new etag too. */
  set(id: string, resource?) {
    const previous = this.get(id);
    const before = this.#links(previous);
    const after = this.#links(resource);
    const touched = new Set<string>();
    for (const [key, { to, from }] of before) {
      this.#users.get(lower(to)).delete(lower(from));
      if (!after.has(key)) touched.add(rootOf(to));
    }
    for (const [key, link] of after) {
      if (!this.#users.has(lower(link.to))) this.#users.set(lower(link.to), new Map());
      this.#users.get(lower(link.to)).set(lower(link.from), { ...link, owner: resource.id });
      if (before.has(key)) continue;
      touched.add(rootOf(link.to));
      if (link.pools && this.settings.joinTouchesMembersOn.includes(this.get(rootOf(link.to))?.sku.name))
        for (const { owner } of this.users(link.to)) if (owner !== resource.id) touched.add(owner);
    }
    for (const other of touched) {
      const target = this.get(other);
      if (target && !kindOf(target.id).compute) this.#record(other, target);
    }
    this.#record(id, resource);
    for (const listener of this.listeners) listener(previous, this.get(id));
  }

  setState(id: string, provisioningState: string) {
    const resource = this.get(id);
    if (!resource) return;
    this.#record(id, { ...resource, properties: { ...resource.properties, provisioningState } });
    for (const listener of this.listeners) listener(resource, this.get(id));
  }

  #links(resource) {
    const kind = resource && kindOf(resource.id);
    const links = [...(kind?.references?.(resource) ?? []), ...(kind?.claims?.(resource) ?? [])];
    return new Map(links.map((link) => [lower(`${link.from} ${link.to}`), link]));
  }

  #record(id: string, resource) {
    const key = keyOf(id);
    if (!this.#byId.has(key)) {
      const collection = key.slice(0, key.lastIndexOf("/"));
      this.#byId.set(key, { type: lower(kindOf(id).type), versions: [] });
      if (!this.#entries.has(collection)) this.#entries.set(collection, new Map());
      this.#entries.get(collection).set(key, this.#byId.get(key));
    }
    const entry = this.#byId.get(key);
    entry.present = resource && { ...resource, etag: this.#etag(id, resource, entry.present) };
    if (!resource || resource.properties.provisioningState === "Succeeded") entry.live = entry.present;
    const now = this.clock.now();
    entry.versions.push({ at: now, resource: entry.present });
    while (entry.versions[1]?.at < now - HISTORY_MS) entry.versions.shift();
  }

  /** Network's etag changes with every version, and Compute's only with the content. */
  #etag(id: string, resource, previous): string {
    if (!kindOf(id).compute) return `W/"${this.uuid()}"`;
    return sameContent(resource, previous) ? previous.etag : `"${this.next(id) + 1}"`;
  }
}
