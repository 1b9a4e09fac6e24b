import type { ClusterState } from "../../cloud/load-balancers.ts";
import type { Node } from "../../cluster/node.ts";
import type { Service, ServiceSpec } from "../../cluster/service.ts";

/** Long enough to take a deleted Node's VM out of its pools, even through an outage. */
const DEPARTED_MS = 60 * 60_000;

/** How long a read may still miss a write whose outcome we have not seen. */
const LAG_MS = 3000;

/** When each Service and Node last changed in a way that calls for a new look at Azure. */
export class ClusterHistory {
  /** Whether anything has changed since the first look. */
  stirred = false;
  departed: readonly Node[] = [];
  #services = new Map<
    string,
    { spec: ServiceSpec; seenAt: number; changedAtMs: number; inherited: boolean }
  >();
  #nodes = new Map<string, { node: Node; seenAt: number }>();
  readonly #departedAt = new WeakMap<Node, number>();
  /** By UID, until when Azure may hold more for a Service than it shows. */
  readonly #doubts = new Map<string, number>();
  #last: ClusterState | undefined;

  /** Returns whether a node has become ready, which may mean that its VM has started. */
  observe(cluster: ClusterState, tick: () => number): boolean {
    const last = this.#last;
    const stamp = () => {
      this.stirred ||= last !== undefined;
      return tick();
    };
    this.#last = cluster;
    if (cluster.services !== last?.services) {
      const entries = cluster.services.map(({ uid, spec }) => {
        const known = this.#services.get(uid);
        return [
          uid,
          known?.spec === spec ? known : { spec, seenAt: stamp(), changedAtMs: Date.now(), inherited: !last },
        ] as const;
      });
      this.#services = new Map(entries);
    }
    // A predecessor may have stopped in the middle of a write for those without an address.
    if (!last) this.doubt(cluster.services.filter(({ ingress }) => ingress.length === 0));
    this.#endDoubts(tick);
    if (cluster.nodes === last?.nodes) return false;

    const before = this.#nodes;
    const entries = cluster.nodes.map((node) => {
      const known = before.get(node.uid);
      return [
        node.uid,
        { node, seenAt: known?.node.providerId === node.providerId ? known.seenAt : stamp() },
      ] as const;
    });
    this.#nodes = new Map(entries);
    const gone = [...before.values()].map(({ node }) => node).filter(({ uid }) => !this.#nodes.has(uid));
    for (const node of gone) this.#departedAt.set(node, Date.now());
    this.departed = [...this.departed, ...gone].filter(
      (node) => Date.now() - (this.#departedAt.get(node) ?? 0) < DEPARTED_MS,
    );
    return cluster.nodes.some(({ uid, ready }) => ready && before.get(uid)?.node.ready === false);
  }

  /** Notes that a write for these Services may have taken effect unseen. */
  doubt(services: readonly Service[]): void {
    for (const { uid } of services) this.#doubts.set(uid, Date.now() + LAG_MS);
  }

  inDoubt(uid: string): boolean {
    return this.#doubts.has(uid);
  }

  get nextDoubtEndsAt(): number {
    return this.#doubts.values().reduce((a, b) => Math.min(a, b), Infinity);
  }

  /** A Service that is to be released then needs a new read. */
  #endDoubts(tick: () => number): void {
    for (const [uid, until] of this.#doubts) {
      if (until > Date.now()) continue;
      this.#doubts.delete(uid);
      const known = this.#services.get(uid);
      if (known?.spec.intent === "release") known.seenAt = tick();
    }
  }

  seenAt(uid: string): number {
    return (this.#services.get(uid) ?? this.#nodes.get(uid))?.seenAt ?? 0;
  }

  inherited(uid: string): boolean {
    return this.#services.get(uid)?.inherited ?? false;
  }

  secondsSinceChange(uid: string): number {
    return (Date.now() - (this.#services.get(uid)?.changedAtMs ?? Date.now())) / 1000;
  }
}
