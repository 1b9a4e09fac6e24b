import type { ArmResource } from "../../../shared/azure/arm/arm.ts";
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { keyOf, nameOf } from "../../../shared/azure/resource-id.ts";
import type { ClusterState, Notice } from "../../cloud/load-balancers.ts";
import { resourceIdsOf, type ResourceIds } from "../model/resource-ids.ts";
import { stateOf, type Kind } from "../model/resources.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import type { History, CacheEntry, ReadRequest, Observed, PlanInput, Write } from "./types.ts";

/** Why a requester is not done. `message` completes "Waiting for ..." in that state, and is a sentence otherwise. */
export interface Blocker {
  readonly state: "waiting" | "failed" | "held";
  readonly message: string;
}

/** Thrown within the planner to give up on one Service. It never leaves the planner. */
export class BlockedError extends Error implements Blocker {
  readonly state: Blocker["state"];

  constructor(state: Blocker["state"], message: string) {
    super(message);
    this.state = state;
  }
}

export interface Reading<T> {
  readonly items: ReadonlyMap<string, T>;
  /** Set unless a recent enough read has succeeded. `items` is then whatever was known before. */
  readonly blocker: Blocker | undefined;
  /** The HTTP status, if the blocker is a refusal. */
  readonly status?: number;
}

const NOTHING = new Map<string, never>();
const GRAVITY = { waiting: 0, failed: 1, held: 2 };

/** One planning pass: its input, and what it has found to read, to write and to say so far. */
export class PlanBuilder {
  readonly config: AzureConfig;
  readonly clusterName: string;
  readonly cluster: ClusterState;
  readonly observed: Observed;
  readonly history: History;
  readonly ids: ResourceIds;

  readonly needs = new Map<string, ReadRequest>();
  readonly writes: Write[] = [];
  readonly outstanding = new Map<string, Set<string>>();
  readonly blockers = new Map<string, Blocker>();
  readonly notices = new Map<string, Notice[]>();

  constructor({ config, clusterName, cluster, observed, history }: PlanInput) {
    this.config = config;
    this.clusterName = clusterName;
    this.cluster = cluster;
    this.observed = observed;
    this.history = history;
    this.ids = resourceIdsOf(config);
  }

  /** Looking is asking: whatever a pass reads is what the reconciler fetches and keeps. */
  read<T extends ArmResource>(scope: ReadTarget, since = 0): Reading<T> {
    const key = keyOf(scope.id);
    const need = this.needs.get(key);
    if (!need || need.since < since) this.needs.set(key, { scope, since, recheck: need?.recheck ?? false });
    const entry: Partial<CacheEntry> = this.observed.get(key) ?? {};
    const items = (entry.items ?? NOTHING) as ReadonlyMap<string, T>;
    if (entry.items && (entry.asOf ?? 0) > since) return { items, blocker: undefined };
    if (!entry.error || entry.error.asOf <= since) {
      return { items, blocker: { state: "waiting", message: "an answer from Azure" } };
    }
    return { items, blocker: unreadable(scope, entry.error.message), status: entry.error.status };
  }

  /** Like `read`, for a Service that cannot go on without the answer. */
  require<T extends ArmResource>(scope: ReadTarget, since = 0): ReadonlyMap<string, T> {
    const { items, blocker } = this.read<T>(scope, since);
    if (blocker) throw new BlockedError(blocker.state, blocker.message);
    return items;
  }

  recheck(scope: ReadTarget): void {
    const key = keyOf(scope.id);
    this.needs.set(key, { scope, since: this.needs.get(key)?.since ?? 0, recheck: true });
  }

  /** Whether an operation that is not ours is running on the resource. It cannot be written meanwhile. */
  busy(resource: ArmResource | undefined, scope: ReadTarget): boolean {
    if (!resource || stateOf(resource) !== "busy") return false;
    this.recheck(scope);
    return true;
  }

  /** Records that the requesters need the resource changed, and returns those whose changes may be written now. */
  request(kind: Kind, resource: string, requesters: Iterable<string>): ReadonlySet<string> {
    const key = keyOf(resource);
    const asking = [...new Set(requesters)];
    if (asking.length === 0) return new Set();
    this.outstanding.set(key, new Set([...(this.outstanding.get(key) ?? []), ...asking]));
    for (const requester of asking) {
      const failure = this.history.failure(key, requester);
      this.block(requester, failure ? { state: "failed", message: failure } : waitingFor(kind, resource));
    }
    return new Set(this.history.selectBatch(key, asking));
  }

  /** `request`, and the write if it is admitted, for a change that is not divided among its requesters. */
  propose(write: Write): void {
    const requesters = [...this.request(write.kind, write.id, write.requesters)];
    if (requesters.length > 0) this.writes.push({ ...write, requesters });
  }

  /** Puts off a write that was proposed. The change stays outstanding. */
  withdraw(id: string): void {
    const at = this.writes.findIndex((write) => write.id === id);
    if (at >= 0) this.writes.splice(at, 1);
  }

  /** The gravest blocker is the one reported; among equals, the first. */
  block(requester: string, { state, message }: Blocker): void {
    const earlier = this.blockers.get(requester);
    if (!earlier || GRAVITY[state] > GRAVITY[earlier.state]) this.blockers.set(requester, { state, message });
  }

  /** Runs a step for one requester, and returns whether it got through. */
  attempt(requester: string, step: () => void): boolean {
    try {
      step();
      return true;
    } catch (error) {
      if (!(error instanceof BlockedError)) throw error;
      this.block(requester, error);
      return false;
    }
  }

  warn(requester: string, reason: string, message: string): void {
    this.notices.set(requester, [
      ...(this.notices.get(requester) ?? []),
      { type: "Warning", reason, message },
    ]);
  }
}

export function waitingFor(kind: Kind, id: string): Blocker {
  return { state: "waiting", message: `${kind} ${nameOf(id)}` };
}

export function unreadable(scope: ReadTarget, reason: string): Blocker {
  return { state: "failed", message: `Cannot read ${scope.id}: ${reason}` };
}
