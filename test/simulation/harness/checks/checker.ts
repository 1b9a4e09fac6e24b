// Follows every change to the cluster and the cloud, and holds each to the invariants.
import { gunzipSync } from "node:zlib";
import { conditionOf } from "../../../support/harness/services.ts";
import type { Change } from "../api-server.ts";
import type { NodeFact, Opening } from "../cloud.ts";
import type { Process } from "../process.ts";
import { MINUTE, SECOND } from "../time.ts";
import type { World } from "../world.ts";
import { Progress } from "./progress.ts";
import { hasFinalizer, isUnclear, NodeRecord, ServiceRecord, type Version } from "./records.ts";
import { checkNodeWrite, checkServiceWrite } from "./status.ts";

const RENEW_DEADLINE_MS = 10 * SECOND;
/** Doubling from a second up to the resync period gives ten in five minutes. */
const REPEATS = { most: 15, withinMs: 5 * MINUTE };
/** A write for a Node may queue behind the cloud's own rate limits for this long. */
const NODE_REACTION_MS = 30 * SECOND;

export class Checker {
  /** By UID. */
  services = new Map<string, ServiceRecord>();
  /** By name. */
  nodes = new Map<string, NodeRecord>();
  progress: Progress;
  /** When the product last changed the cloud, a Service or a Node. */
  lastWriteAt = 0;
  /** When the leader last changed or a write lost its reply, so that an outcome went unseen. */
  outcomeUnseenAt = -Infinity;
  /** While set, any such change is a fault. */
  atRest = false;
  /** While set, no controller runs, and the user has asked for all that is ours to be removed. */
  uninstalled = false;
  /** Called when the cloud has accepted a write. */
  onWrite = new Set<() => void>();
  #world: World;
  #openings: Opening[] = [];
  #facts: NodeFact[] = [];
  #differences = new Map<ServiceRecord, { missing: string[]; surplus: string[] }>();
  #stale = true;
  #renewedAt = new Map<string, number>();
  #repeats = new Map<string, number[]>();
  #obstructedAt = -Infinity;

  constructor(world: World) {
    this.#world = world;
    this.progress = new Progress(world);
    world.api.listeners.add((change) => this.#clusterChanged(change));
  }

  /** A write is leaving a process, for the cloud or the API server. */
  sending(process: Process, what: string) {
    const ageMs = this.#world.time.now() - (this.#renewedAt.get(process.name) ?? -Infinity);
    if (process.alive && process.needsLease && ageMs > RENEW_DEADLINE_MS)
      this.#world.violate(
        "write-without-lead",
        `${process.name} sent ${what} ${ageMs} ms after its last renewal`,
      );
  }

  /** The cloud has taken on a write. `owners` are the UIDs of the Services that it makes something for. */
  accepted(resource: string, { firewall = false, owners = [] as string[] } = {}) {
    this.#wrote(resource);
    this.progress.wrote(resource, firewall);
    for (const { name, hadFinalizer } of owners.map((uid) => this.services.get(uid)))
      if (!hadFinalizer) this.#world.violate("write-before-finalizer", `${resource} was written for ${name}`);
    for (const listener of this.onWrite) listener();
  }

  /** The cloud has taken on a write or refused it for good. Writes with the same `content` are one difference. */
  attempted(process: Process, resource: string, content: string) {
    const world = this.#world;
    const key = `${process.name} ${resource} ${content}`;
    const now = world.time.now();
    const times = [...(this.#repeats.get(key) ?? []).filter((at) => now - at < REPEATS.withinMs), now];
    this.#repeats.set(key, times);
    if (times.length > REPEATS.most)
      world.violate("endless-writes", `${resource} got the same write ${times.length} times in five minutes`);
  }

  /** Call it after each change of the cloud. What someone else did is no fault of the product's. */
  cloudChanged({ byProduct }: { byProduct: boolean }) {
    const world = this.#world;
    const before = new Map(this.#openings.map((opening) => [opening.text, opening]));
    const held = new Set(
      this.#facts.flatMap(({ node, text, holds }) => (holds ? `${node.name} ${text}` : [])),
    );
    for (const service of this.services.values()) {
      // A Node may join a pool before the firewall has it. What holds for each Node is checked below.
      const { served, addresses } = service;
      const [lost] = served ? world.cloud.missing(service, served.wish, addresses, []) : [];
      if (!lost) continue;
      service.served = undefined;
      if (byProduct && !this.uninstalled)
        world.violate("service-broken", `${service.name} has not changed, but now lacks ${lost}`);
    }
    this.#look();
    if (!byProduct) return;
    // The end of a long operation is still news to act on.
    this.lastWriteAt = world.time.now();
    for (const opening of this.#openings) if (!before.has(opening.text)) this.#checkOpened(opening);
    if (this.uninstalled) return;
    for (const { text } of this.#openings) before.delete(text);
    for (const opening of before.values()) this.#checkClosed(opening);
    for (const { node, text, holds, mayLapse } of this.#facts) {
      const unchanged = world.informed.now() - node.began > NODE_REACTION_MS;
      if (!holds && !mayLapse && unchanged && held.has(`${node.name} ${text}`))
        world.violate("node-dropped", `${node.name} has not changed and should ${text}, but that was undone`);
    }
  }

  /** Call it every second or so. */
  tick() {
    const { cloud, time } = this.#world;
    if (this.uninstalled) return this.#world.disturb(2 * SECOND);
    if (this.#stale) this.#look();
    const active = [...this.#differences.keys()];
    for (const service of active) {
      if (cloud.obstacle(service)) this.#obstructedAt = time.now();
      const { version, served } = service;
      if (served || !version.wish || isUnclear(version.wish) || service.inPlay().length > 1) continue;
      if (this.differencesOf(service).missing.length > 0 || this.#missing(service, true).length > 0) continue;
      service.served = version;
      version.wasServed = true;
      this.#stale = true;
    }
    this.progress.check(active, this.#openings, this.#facts);
  }

  /** Addresses may differ from those that were shown before. */
  reinstalled() {
    this.uninstalled = false;
    for (const service of this.services.values()) service.addressedFrom = undefined;
  }

  differencesOf(service: ServiceRecord) {
    return this.#differences.get(service);
  }

  nodesBefore(version: Version): NodeRecord[] {
    return [...this.nodes.values()].filter((node) => node.precedes(version));
  }

  hadObstacleSince(time: number): boolean {
    return this.#obstructedAt >= time;
  }

  #missing(service: ServiceRecord, pending = false): string[] {
    const { version, addresses } = service;
    if (!version.wish) return [];
    return this.#world.cloud.missing(service, version.wish, addresses, this.nodesBefore(version), pending);
  }

  #look() {
    const { cloud } = this.#world;
    const services = [...this.services.values()];
    this.#stale = false;
    this.#openings = cloud.openings();
    this.#facts = cloud.nodeFacts(
      [...this.nodes.values()],
      services.filter(({ served }) => served),
    );
    this.#differences.clear();
    for (const service of services) {
      const surplus = cloud.surplus(service, service.version.wish);
      if (service.object || surplus.length > 0)
        this.#differences.set(service, { missing: this.#missing(service), surplus });
    }
  }

  #checkOpened({ uid, text, isAsked }: Opening) {
    const service = this.services.get(uid);
    if (service.inPlay().some(({ admits }) => admits.some(isAsked))) return;
    const rule = service.version.wish?.problem?.kind === "typo" ? "typo-exposed" : "exposed";
    this.#world.violate(rule, `now ${text}, which ${service.name} does not ask for`);
  }

  /** An edit interrupts nothing that it leaves as it was. */
  #checkClosed({ uid, text, isKept }: Opening) {
    const service = this.services.get(uid);
    const versions = service.sinceServed();
    const stays = ({ wish }: Version) => wish?.address === versions[0].wish.address && isKept?.(wish);
    if (versions[0].wasServed && versions.every(stays))
      this.#world.violate(
        "service-broken",
        `${service.name} has always asked that ${text}, but that has ended`,
      );
  }

  #wrote(what: string) {
    this.lastWriteAt = this.#world.time.now();
    if (this.atRest) this.#world.violate("write-at-rest", `${what} was written, though nothing had changed`);
  }

  #clusterChanged({ kind, next, previous, by }: Change) {
    const world = this.#world;
    const object = next ?? previous;
    const { uid, name } = object.metadata;
    if (kind === "leases" && name === "cloud-controller-manager" && by?.name === object.spec.holderIdentity) {
      this.#renewedAt.set(by.name, world.time.now());
      if (previous?.spec.holderIdentity !== by.name) this.outcomeUnseenAt = world.time.now();
    }
    const packed = kind === "leases" && object.metadata.annotations?.["cloud-controller-manager/nodes"];
    if (packed) {
      const list = gunzipSync(Buffer.from(packed, "base64")).toString();
      for (const node of this.nodes.values())
        node.listed ||= list.includes(`${node.object.spec.providerID} `);
    }
    if (kind === "events" && object.type === "Warning") {
      const warning = { at: world.time.now(), text: `${object.reason}: ${object.message}` };
      this.services.get(object.involvedObject.uid)?.warnings.push(warning);
    }
    if (kind !== "services" && kind !== "nodes") return;

    const [records, key, Record] =
      kind === "services" ? [this.services, uid, ServiceRecord] : [this.nodes, name, NodeRecord];
    if (!records.has(key)) records.set(key, new Record(world, object));
    const record = records.get(key);
    const version = record.version;
    record.update(next);
    this.#stale ||= Boolean(by) || kind === "nodes" || !next || record.version !== version;
    if (!by) return;
    world.trace(
      `${by.name} writes ${name}: ${kind === "services" ? summary(record) : next ? "Node" : "deleted"}`,
    );
    this.#wrote(name);
    (kind === "services" ? checkServiceWrite : checkNodeWrite)(world, record, previous);
  }
}

function summary({ object, addresses }: ServiceRecord): string {
  if (!hasFinalizer(object)) return "no finalizer";
  const { reason = "no condition", message = "" } = conditionOf(object) ?? {};
  return `[${addresses}] ${reason}: ${message}`;
}
