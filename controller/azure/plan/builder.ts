import type { ArmResource } from "../../../shared/azure/arm/arm.ts";
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { keyOf, nameOf, collectionOf } from "../../../shared/azure/resource-id.ts";
import type { Notice } from "../../cloud/load-balancers.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { resourceIdsOf, type ResourceIds } from "../model/resource-ids.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import { stateOf, type Kind } from "../model/resources.ts";
import type {
  AwaitedResource,
  Plan,
  Observed,
  History,
  ReadRequest,
  Write,
  PlanInput,
  CacheEntry,
} from "./types.ts";

/** Why a requester is not done. `message` completes "Waiting for ..." in that state, and is a sentence otherwise. */
export interface Blocker {
  readonly state: "waiting" | "failed" | "held";
  readonly message: string;
  readonly awaited?: AwaitedResource;
  /** It only names a resource that has a change due, so any other reason says more. */
  readonly routine?: boolean;
}

/** Thrown within the planner to give up on one Service. It never leaves the planner. */
export class BlockedError extends Error {
  readonly blocker: Blocker;

  constructor(blocker: Blocker) {
    // Each waiting Service throws one in every plan, and a stack trace would be most of what that costs.
    const { stackTraceLimit } = Error;
    Error.stackTraceLimit = 0;
    super(blocker.message);
    Error.stackTraceLimit = stackTraceLimit;
    this.blocker = blocker;
  }
}

export const heldError = (message: string): BlockedError => new BlockedError({ state: "held", message });
export const waitError = (message: string): BlockedError => new BlockedError({ state: "waiting", message });

export type Attempt<T> =
  { readonly value: T; readonly blocker?: never } | { readonly value?: never; readonly blocker: Blocker };

export function attempt<T>(step: () => T): Attempt<T> {
  try {
    return { value: step() };
  } catch (error) {
    if (!(error instanceof BlockedError)) throw error;
    return { blocker: error.blocker };
  }
}

const gravityOf = ({ state, routine }: Blocker): number =>
  routine ? 0 : { waiting: 1, failed: 2, held: 3 }[state];

/** Among equals, the first. */
export function gravest(blockers: readonly (Blocker | undefined)[]): Blocker | undefined {
  return blockers.reduce((a, b) => (b && (!a || gravityOf(b) > gravityOf(a)) ? b : a), undefined);
}

export interface Reading<T> {
  readonly items: ReadonlyMap<string, T>;
  /** Set unless a recent enough read has succeeded. `items` is then whatever was known before. */
  readonly blocker: Blocker | undefined;
  /** The HTTP status, if the blocker is a refusal. */
  readonly status?: number;
}

/** All that the steps have found to read, to write and to say. */
export interface Findings extends Pick<Plan, "needs" | "writes" | "outstanding" | "timers"> {
  readonly blockers: ReadonlyMap<string, Blocker>;
  readonly holds: ReadonlyMap<string, readonly string[]>;
  readonly notices: ReadonlyMap<string, readonly Notice[]>;
}

const NOTHING = new Map<string, never>();

/** The input of one plan, and a place for its findings. No step can read those, so none depends on another through it. */
export class PlanBuilder {
  readonly config: AzureConfig;
  readonly clusterName: string;
  readonly retainAddressesMs: number;
  readonly date: Date;
  readonly cluster: ClusterState;
  readonly observed: Observed;
  readonly history: History;
  readonly ids: ResourceIds;

  readonly #needs = new Map<string, ReadRequest>();
  readonly #writes: Write[] = [];
  readonly #outstanding = new Map<string, Set<string>>();
  readonly #timers = new Map<string, number>();
  readonly #blockers = new Map<string, Blocker>();
  readonly #holds = new Map<string, string[]>();
  readonly #notices = new Map<string, Notice[]>();

  constructor(input: PlanInput) {
    this.config = input.config;
    this.clusterName = input.clusterName;
    this.retainAddressesMs = input.retainAddressesMs;
    this.date = input.date;
    this.cluster = input.cluster;
    this.observed = input.observed;
    this.history = input.history;
    this.ids = resourceIdsOf(input.config);
  }

  finish(): Findings {
    return {
      needs: [...this.#needs.values()],
      writes: this.#writes,
      outstanding: this.#outstanding,
      timers: this.#timers,
      blockers: this.#blockers,
      holds: this.#holds,
      notices: this.#notices,
    };
  }

  /** Looking is asking: whatever a plan reads is what the reconciler fetches and keeps. */
  read<T extends ArmResource>(scope: ReadTarget, since = 0): Reading<T> {
    const key = keyOf(scope.id);
    const need = this.#needs.get(key);
    if (!need || need.since < since) this.#needs.set(key, { scope, since, recheck: need?.recheck ?? false });
    const entry: Partial<CacheEntry> = this.observed.get(key) ?? {};
    const items = (entry.items ?? NOTHING) as ReadonlyMap<string, T>;
    if (entry.items && (entry.asOf ?? 0) > since) return { items, blocker: undefined };
    if (!entry.error || entry.error.asOf <= since) {
      const message = `Azure to answer a read of ${nameOf(scope.id)}`;
      return { items, blocker: { state: "waiting", message, awaited: { id: scope.id, readOnly: true } } };
    }
    return { items, blocker: unreadable(scope, entry.error.message), status: entry.error.status };
  }

  /** Like `read`, for a Service that cannot go on without the answer. */
  require<T extends ArmResource>(scope: ReadTarget, since = 0): ReadonlyMap<string, T> {
    const { items, blocker } = this.read<T>(scope, since);
    if (blocker) throw new BlockedError(blocker);
    return items;
  }

  recheck(scope: ReadTarget): void {
    const key = keyOf(scope.id);
    this.#needs.set(key, { scope, since: this.#needs.get(key)?.since ?? 0, recheck: true });
  }

  /** Whether an operation is running on the resource. It cannot be written meanwhile. */
  busy(resource: ArmResource | undefined, scope: ReadTarget): boolean {
    if (!resource || stateOf(resource) !== "busy") return false;
    // The end of our own needs no looking for.
    if (!this.history.writing(keyOf(resource.id))) this.recheck(scope);
    return true;
  }

  /** For a wait that must not go on for ever. The timer runs for as long as every plan asks. */
  hasWaited(timer: string, ms: number): boolean {
    this.#timers.set(timer, ms);
    return this.history.waitedMs(timer) >= ms;
  }

  /** Names the resource, and its state if that is unusual. */
  waitingFor(kind: Kind, id: string): Blocker {
    const key = keyOf(id);
    const entry = this.observed.get(key) ?? this.observed.get(collectionOf(key));
    const resource = entry?.items?.get(key);
    const state = resource && stateOf(resource) !== "succeeded" && resource.properties.provisioningState;
    const message = `${kind} ${nameOf(id)}${state ? `, which is in the ${state} state` : ""}`;
    return { state: "waiting", message, awaited: { id, readOnly: false }, routine: !state };
  }

  /** How a requester's change to a resource stands. */
  progressOf(kind: Kind, id: string, requester: string): Blocker {
    const failure = this.history.failure(keyOf(id), requester);
    return failure ? { state: "failed", message: failure } : this.waitingFor(kind, id);
  }

  /** Records that the requesters need the resource changed, and returns those whose changes may be written now. */
  request(kind: Kind, resource: string, requesters: Iterable<string>): ReadonlySet<string> {
    const key = keyOf(resource);
    const asking = new Set(requesters);
    if (asking.size === 0) return asking;
    this.#outstanding.set(key, asking.union(this.#outstanding.get(key) ?? new Set()));
    for (const requester of asking) this.block(requester, this.progressOf(kind, resource, requester));
    return new Set(this.history.selectBatch(key, [...asking]));
  }

  /** For a write whose requesters `request` has admitted. */
  write(write: Write): void {
    this.#writes.push(write);
  }

  /** `request` and `write`, for a change that is not divided among its requesters. */
  propose(write: Write): void {
    const requesters = [...this.request(write.kind, write.id, write.requesters)];
    if (requesters.length > 0) this.write({ ...write, requesters });
  }

  block(requester: string, blocker: Blocker): void {
    this.#blockers.set(requester, gravest([this.#blockers.get(requester), blocker]) ?? blocker);
  }

  /** Runs a step for one requester, which is blocked if the step is. */
  attempt<T>(requester: string, step: () => T): Attempt<T> {
    const result = attempt(step);
    if (result.blocker) this.block(requester, result.blocker);
    return result;
  }

  /** For a setting that is not applied, while the others are. */
  hold(uid: string, message: string): void {
    this.#holds.set(uid, [...(this.#holds.get(uid) ?? []), message]);
  }

  warn(uid: string, reason: string, message: string): void {
    this.#notices.set(uid, [...(this.#notices.get(uid) ?? []), { type: "Warning", reason, message }]);
  }

  /** No Service waits for such a requester, so one that uses the resource is told when it fails. */
  warnOfFailure(uid: string | undefined, resource: string, requester: string): void {
    const failure = this.history.failure(keyOf(resource), requester);
    if (uid && failure && this.#outstanding.get(keyOf(resource))?.has(requester))
      this.warn(uid, "UpdateLoadBalancerFailed", failure);
  }
}

export function unreadable(scope: ReadTarget, reason: string): Blocker {
  return { state: "failed", message: `Cannot read ${scope.id}: ${reason}` };
}
