// When each Service and Node last changed in a way that calls for a new look at Azure.
import type { Clock } from "../../../shared/time.ts";
import type { Service } from "../../cluster/service.ts";
import type { Node } from "../../cluster/node.ts";
import type { ClusterState } from "../../cluster/state.ts";
import type { Plan } from "../plan/types.ts";

/** No read can prove that a write with an unknown outcome did not happen, so a finalizer waits this long for one to show it. */
const DOUBT_MS = 10_000;
/** So long after such a write, what it may have left is looked for again, even if its Service has gone. */
const LOOK_AGAIN_MS = [30_000, 120_000];

interface Version {
  service: Service;
  /** When this version came, as a tick and by the clock. */
  readonly changedAt: number;
  readonly changedAtMs: number;
  readonly inherited: boolean;
  /** When its step began. A version that comes while the step waits for its reads joins it, or none might ever be planned. */
  seenAt: number;
  /** When a plan first got past those reads. */
  plannedAt: number | undefined;
}

export class ClusterHistory {
  /** Whether anything has changed since the first look. */
  stirred = false;
  readonly #clock: Clock;
  readonly #tick: () => number;
  #versions = new Map<string, Version>();
  #nodes = new Map<string, { readonly node: Node; readonly seenAt: number }>();
  /** By UID, when a write for the Service may last have taken effect unseen. */
  readonly #unseenAt = new Map<string, number>();
  readonly #inDoubt = new Set<string>();
  /** Services that have gone, and when to look for what they may have left. */
  readonly #gone = new Map<string, { readonly service: Service; readonly looks: number[] }>();
  #last: ClusterState | undefined;

  constructor(clock: Clock, tick: () => number) {
    this.#clock = clock;
    this.#tick = tick;
  }

  /** Returns the cluster to plan for, and whether a node has become ready, which may mean that its VM has started. */
  observe(cluster: ClusterState): { cluster: ClusterState; nodeStarted: boolean } {
    const last = this.#last;
    // Nodes are stamped first, so that a Service waits for those that came with it.
    const nodeStarted = cluster.nodes !== last?.nodes && this.#observeNodes(cluster.nodes);
    if (cluster.services !== last?.services) this.#observeServices(cluster.services);
    if (!last) {
      // A predecessor may have stopped in the middle of a write, most likely for a Service without an address.
      for (const { uid } of cluster.services) this.#unseenAt.set(uid, this.#clock.now());
      this.doubt(cluster.services.filter(({ ingress }) => ingress.length === 0));
    }
    this.#last = cluster;
    this.#followClock();
    const gone = Array.from(this.#gone.values(), ({ service }) => service);
    return {
      cluster: gone.length > 0 ? { ...cluster, services: [...cluster.services, ...gone] } : cluster,
      nodeStarted,
    };
  }

  learn({ planned, verdicts }: Pick<Plan, "planned" | "verdicts">): void {
    for (const [uid, version] of this.#versions) if (planned.has(uid)) version.plannedAt ??= this.#tick();
    for (const [uid, { looks }] of this.#gone) {
      if (looks.length > 0 || verdicts.get(uid)?.state !== "released") continue;
      this.#gone.delete(uid);
      this.#versions.delete(uid);
    }
  }

  /** Notes that a write for these Services may have taken effect unseen. */
  doubt(services: readonly Service[]): void {
    for (const { uid } of services) {
      this.#unseenAt.set(uid, this.#clock.now());
      this.#inDoubt.add(uid);
    }
  }

  inDoubt(uid: string): boolean {
    return this.#inDoubt.has(uid);
  }

  /** When `observe` next has news of its own, by the clock. */
  get dueAt(): number {
    const doubts = Array.from(this.#inDoubt, (uid) => (this.#unseenAt.get(uid) ?? 0) + DOUBT_MS);
    return [...doubts, ...this.#gone.values().flatMap(({ looks }) => looks)].reduce(
      (a, b) => Math.min(a, b),
      Infinity,
    );
  }

  seenAt(uid: string): number {
    return (this.#versions.get(uid) ?? this.#nodes.get(uid))?.seenAt ?? 0;
  }

  changedAt(uid: string): number {
    return this.#versions.get(uid)?.changedAt ?? 0;
  }

  plannedAt(uid: string): number {
    return this.#versions.get(uid)?.plannedAt ?? Infinity;
  }

  inherited(uid: string): boolean {
    return this.#versions.get(uid)?.inherited ?? false;
  }

  secondsSinceChange(uid: string): number {
    const now = this.#clock.now();
    return (now - (this.#versions.get(uid)?.changedAtMs ?? now)) / 1000;
  }

  #stamp(): number {
    this.stirred ||= this.#last !== undefined;
    return this.#tick();
  }

  #observeNodes(nodes: readonly Node[]): boolean {
    const before = this.#nodes;
    this.#nodes = new Map(
      nodes.map((node) => {
        const known = before.get(node.uid);
        return [
          node.uid,
          { node, seenAt: known?.node.providerId === node.providerId ? known.seenAt : this.#stamp() },
        ];
      }),
    );
    return nodes.some(({ uid, ready }) => ready && before.get(uid)?.node.ready === false);
  }

  #observeServices(services: readonly Service[]): void {
    const before = this.#versions;
    this.#versions = new Map(
      services.map((service) => [service.uid, this.#versionOf(service, before.get(service.uid))]),
    );
    for (const uid of this.#versions.keys()) this.#gone.delete(uid);
    for (const [uid, version] of before) {
      if (this.#versions.has(uid)) continue;
      const unseenAt = this.#unseenAt.get(uid);
      if (unseenAt !== undefined && !this.#gone.has(uid)) {
        const looks = LOOK_AGAIN_MS.map((ms) => unseenAt + ms).filter((at) => at > this.#clock.now());
        this.#gone.set(uid, { service: remainsOf(version.service), looks });
      }
      const gone = this.#gone.get(uid);
      if (gone) this.#versions.set(uid, { ...version, service: gone.service });
    }
  }

  #versionOf(service: Service, known: Version | undefined): Version {
    if (known?.service.spec === service.spec) return Object.assign(known, { service });
    const changedAt = this.#stamp();
    const joins = known && known.plannedAt === undefined && known.service.spec.intent === service.spec.intent;
    const seenAt = joins ? known.seenAt : changedAt;
    return {
      service,
      changedAt,
      changedAtMs: this.#clock.now(),
      inherited: !this.#last,
      seenAt,
      plannedAt: undefined,
    };
  }

  /** A Service that is being released needs a new read once its doubt ends, and for each later look. */
  #followClock(): void {
    const now = this.#clock.now();
    const readAgain = (uid: string) => {
      const version = this.#versions.get(uid);
      if (version?.service.spec.intent === "release") version.seenAt = this.#tick();
    };
    for (const [uid, at] of this.#unseenAt) {
      if (now >= at + DOUBT_MS && this.#inDoubt.delete(uid)) readAgain(uid);
      if (now >= at + Math.max(...LOOK_AGAIN_MS)) this.#unseenAt.delete(uid);
    }
    for (const [uid, { looks }] of this.#gone) {
      while ((looks[0] ?? Infinity) <= now) {
        looks.shift();
        readAgain(uid);
      }
    }
  }
}

/** Its addresses and ports may be anyone's by now. Only what is named for its UID is still its own. */
function remainsOf(service: Service): Service {
  const annotations = Object.fromEntries(
    Object.entries(service.spec.annotations).filter(([key]) => key.endsWith("-resource-group")),
  );
  return {
    ...service,
    ingress: [],
    spec: { ...service.spec, intent: "release", annotations, ports: [], loadBalancerIp: "" },
  };
}
