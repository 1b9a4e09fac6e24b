// What the checks remember of each Service and Node, deleted ones included.
import { addressesOf, FINALIZER } from "../../../support/harness/services.ts";
import type { Wish } from "../cloud.ts";
import { SECOND } from "../time.ts";
import type { World } from "../world.ts";

export const EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers";

/** How long a controller that nothing hinders may still act on a version that has been replaced. */
const REACTION_MS = 5 * SECOND;

export type Version = {
  /** Unset once the Service is being deleted or is no LoadBalancer. */
  wish: Wish | undefined;
  /** Whose traffic may be admitted: `wish`, or if that is unclear, what follows from earlier ones. */
  admits: Wish[];
  generations: Set<number>;
  at: number;
  /** On the `informed` clock. */
  began: number;
  ended?: number;
  wasServed?: boolean;
};

export const hasFinalizer = (service) => service?.metadata.finalizers?.includes(FINALIZER) ?? false;
export const isUnclear = (wish?: Wish) => Boolean(wish?.problem?.unclear);

export class ServiceRecord {
  uid: string;
  name: string;
  /** Unset once it is gone. */
  object;
  versions: Version[] = [];
  hadFinalizer = false;
  /** Every address that it has shown. */
  everShown = new Set<string>();
  /** The oldest version that its addresses can be for. Unset if they were released on purpose. */
  addressedFrom: number | undefined;
  /** The version that the cloud is known to serve. */
  served: Version | undefined;
  warnings: { at: number; text: string }[] = [];
  #world: World;

  constructor(world: World, { metadata }) {
    this.#world = world;
    this.uid = metadata.uid;
    this.name = metadata.name;
  }

  get version(): Version {
    return this.versions.at(-1);
  }

  get addresses(): string[] {
    return addressesOf(this.object);
  }

  /** The versions that the controller may be acting on. */
  inPlay(): Version[] {
    const from = this.#world.informed.now() - REACTION_MS;
    return this.versions.filter(({ ended = Infinity }) => ended >= from);
  }

  update(object) {
    const { cloud, time, informed } = this.#world;
    const wanted = object?.spec.type === "LoadBalancer" && !object.metadata.deletionTimestamp;
    const wish = wanted ? cloud.wishOf(object) : undefined;
    const last = this.version;
    if (!last || JSON.stringify(wish) !== JSON.stringify(last.wish)) {
      if (last) last.ended = informed.now();
      const admits = !wish ? [] : isUnclear(wish) ? this.#whileUnclear(wish) : [wish];
      this.versions.push({ wish, admits, generations: new Set(), at: time.now(), began: informed.now() });
      this.served = undefined;
    }
    this.version.generations.add(object?.metadata.generation);
    this.object = object;
    this.hadFinalizer ||= hasFinalizer(object);
    for (const address of this.addresses) this.everShown.add(address);
  }

  /** The cloud may be in the state of any of these: the last version that it is known to have served, and later ones. */
  sinceServed(): Version[] {
    return this.versions.slice(
      Math.max(
        this.versions.findLastIndex(({ wasServed }) => wasServed),
        0,
      ),
    );
  }

  #whileUnclear(wish: Wish): Wish[] {
    const earlier = this.sinceServed().flatMap(({ wish }) => (!wish || isUnclear(wish) ? [] : wish));
    return earlier.flatMap((last) => [last, ...(this.#world.cloud.whileUnclear?.(wish, last) ?? [])]);
  }
}

export class NodeRecord {
  name: string;
  /** Its last version. */
  object;
  exists = true;
  machineExists = true;
  /** Whether it should get traffic, and since when: in time, and on the `informed` clock. */
  eligible: boolean;
  at: number;
  began: number;
  /** Whether a leader has stored it in its list of Nodes. */
  listed = false;
  #fleeting = false;
  #world: World;
  /** On the `steady` clock. */
  #registered: number;

  constructor(world: World, { metadata }) {
    this.#world = world;
    this.#registered = world.steady.now();
    this.name = metadata.name;
  }

  update(object) {
    const eligible = Boolean(object) && !object.metadata.labels?.[EXCLUDE];
    if (eligible !== this.eligible || !object) {
      this.at = this.#world.time.now();
      this.began = this.#world.informed.now();
    }
    this.eligible = eligible;
    this.exists = Boolean(object);
    this.#fleeting = !object && this.#world.steady.now() - this.#registered < SECOND;
    this.object = object ?? this.object;
  }

  /** It came and went before any leader could list it, so its machine looks like one that has yet to register. */
  get unnoticed(): boolean {
    return this.#fleeting && !this.listed;
  }

  /** Whether the controller knew that it should get traffic by the time of `version`. */
  precedes(version: Version): boolean {
    return this.eligible && this.machineExists && this.began + REACTION_MS < version.began;
  }
}
