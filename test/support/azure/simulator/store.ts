import { randomUUID } from "node:crypto";
import { lower, parentOf, rootOf } from "./ids.ts";
import { kindOf } from "./kinds/index.ts";
import type { Settings } from "./settings.ts";

const VERSIONS_KEPT = 16;

/**
 * Every resource, and who refers to what. A stored version is never changed, only replaced. It holds no
 * back-references, and keeps what ARM does not show under `hidden`.
 */
export class Store {
  settings: Settings;
  /** The tenant of each subscription. */
  subscriptions = new Map<string, string>();
  groups = new Set<string>();
  /** By collection, then by ID, in order of creation. Deleted ones stay, for stale reads. */
  #entries = new Map();
  #users = new Map();
  #counters = new Map();

  constructor(settings: Settings) {
    this.settings = settings;
  }

  #entry(id: string) {
    const key = lower(id);
    return this.#entries.get(key.slice(0, key.lastIndexOf("/")))?.get(key);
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
    const then = performance.now() - ageMs;
    return this.#entry(id)?.versions.findLast(({ at }) => at <= then)?.resource;
  }

  /** Every ID that the collection has ever held. A path with no group covers its whole subscription. */
  idsIn(collection: string): string[] {
    const path = lower(collection);
    return [...this.#entries]
      .filter(([key]) => key === path || key.replace(/\/resourcegroups\/[^/]+/, "") === path)
      .flatMap(([, entries]) => [...entries.keys()]);
  }

  list(collection: string) {
    return this.idsIn(collection).flatMap((id) => this.get(id) ?? []);
  }

  all(type?: string) {
    return [...this.#entries]
      .filter(([key]) => !type || lower(kindOf(`${key}/any`).type) === lower(type))
      .flatMap(([, entries]) => [...entries.values()].flatMap(({ present }) => present ?? []));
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
    const before = this.#links(this.get(id));
    const after = this.#links(resource);
    const touched = new Set<string>();
    for (const [key, { to, from }] of before) {
      this.#users.get(lower(to)).delete(lower(from));
      if (!after.has(key)) touched.add(rootOf(to));
    }
    for (const [key, link] of after) {
      if (!this.#users.has(lower(link.to))) this.#users.set(lower(link.to), new Map());
      this.#users.get(lower(link.to)).set(lower(link.from), { ...link, owner: resource.id });
      if (!before.has(key)) touched.add(rootOf(link.to));
    }
    for (const other of touched) {
      const target = this.get(other);
      if (target && !kindOf(target.id).compute) this.#record(other, target);
    }
    this.#record(id, resource);
  }

  setState(id: string, provisioningState: string) {
    const resource = this.get(id);
    if (resource)
      this.#record(id, { ...resource, properties: { ...resource.properties, provisioningState } });
  }

  #links(resource) {
    const kind = resource && kindOf(resource.id);
    const links = [...(kind?.references?.(resource) ?? []), ...(kind?.claims?.(resource) ?? [])];
    return new Map(links.map((link) => [lower(`${link.from} ${link.to}`), link]));
  }

  #record(id: string, resource) {
    const key = lower(id);
    const collection = key.slice(0, key.lastIndexOf("/"));
    if (!this.#entries.has(collection)) this.#entries.set(collection, new Map());
    if (!this.#entry(id)) this.#entries.get(collection).set(key, { versions: [] });
    const entry = this.#entry(id);
    const etag = kindOf(id).compute ? `"${this.next(id) + 1}"` : `W/"${randomUUID()}"`;
    entry.present = resource && { ...resource, etag };
    if (!resource || resource.properties.provisioningState === "Succeeded") entry.live = entry.present;
    entry.versions.push({ at: performance.now(), resource: entry.present });
    // The oldest stays, so that an old resource is never taken for a new one.
    if (entry.versions.length > VERSIONS_KEPT) entry.versions.splice(1, 1);
  }
}
