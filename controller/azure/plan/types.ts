// What the planner takes and gives. All of it is data, or a lookup in data.
import type { ArmResource, ArmWrite } from "../../../shared/azure/arm/arm.ts";
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import type { ClusterState, Verdict } from "../../cloud/load-balancers.ts";
import type { Node } from "../../cluster/node.ts";
import type { Kind } from "../model/resources.ts";
import type { ReadTarget } from "../model/read-targets.ts";

/** Times here are ticks of a counter. They only say what happened before what. */
export interface CacheEntry {
  /** By lower-case ID. Undefined until a read has succeeded; a later failure leaves it as it was. */
  readonly items: ReadonlyMap<string, ArmResource> | undefined;
  /** When the read that gave `items` began. */
  readonly asOf: number;
  readonly error?: { readonly asOf: number; readonly status: number | undefined; readonly message: string };
}

/** By the lower-case ID of the scope. */
export type Observed = ReadonlyMap<string, CacheEntry>;

/** Who a change is for: a Service's UID, or one of these. */
export const NODES = "@nodes";
export const UPKEEP = "@upkeep";

/** What only a running reconciler knows. */
export interface History {
  /** When this Service or Node last changed. Nothing is concluded about it from an earlier read. */
  seenAt(uid: string): number;
  /** Whether a write for an earlier version of the Service is still running. */
  hasOlderWrite(uid: string): boolean;
  /** Whether the Service is as it was when we started, so that a predecessor may have left it half done. */
  inherited(uid: string): boolean;
  writing(resource: string): boolean;
  /** The load balancer that a running write puts the Service on. */
  placedOn(uid: string): string | undefined;
  /** Which of the requesters that want to change a resource may be in its next write. */
  selectBatch(resource: string, requesters: readonly string[]): readonly string[];
  /** Why the requester's last write to the resource failed. */
  failure(resource: string, requester: string): string | undefined;
  /** Resources whose last write for `NODES` failed, and that are worth another try. */
  readonly failedNodeWrites: readonly string[];
  /** The entries, by lower-case name, that nodes stay spread over until it is time to spread them anew. */
  readonly spreadOver: ReadonlySet<string> | undefined;
  /** Whether we made this pool and have yet to fill it. */
  isFilling(pool: string): boolean;
  /** Nodes that were deleted while we ran. */
  readonly departed: readonly Node[];
  /** Whether to clear away harmless leftovers. Not at first, so that a takeover writes nothing. */
  readonly removeOrphans: boolean;
}

/** For a single look at the cloud, with no reconciler. */
export const NO_HISTORY: History = {
  seenAt: () => 0,
  hasOlderWrite: () => false,
  inherited: () => true,
  writing: () => false,
  placedOn: () => undefined,
  selectBatch: (_, requesters) => requesters,
  failure: () => undefined,
  isFilling: () => false,
  failedNodeWrites: [],
  spreadOver: undefined,
  departed: [],
  removeOrphans: false,
};

export interface PlanInput {
  readonly config: AzureConfig;
  readonly clusterName: string;
  readonly cluster: ClusterState;
  readonly observed: Observed;
  readonly history: History;
}

export interface Write extends ArmWrite {
  readonly kind: Kind;
  /** What the write occupies: `id`, or the parent of a child. It has one write at a time. */
  readonly resource: string;
  readonly requesters: readonly string[];
  /** The reads that it outdates. The first shows the resource itself. */
  readonly outdates: readonly [ReadTarget, ...ReadTarget[]];
  readonly createsPools?: readonly string[];
}

export interface ReadRequest {
  readonly scope: ReadTarget;
  /** The read must have begun after this. */
  readonly since: number;
  /** The plan waits for someone else to change what is there, so it should be read again now and then. */
  readonly recheck: boolean;
}

/** The next step. Planning again once its writes are confirmed gives the one after. */
export interface Plan {
  readonly needs: readonly ReadRequest[];
  /** None of them depends on another. */
  readonly writes: readonly Write[];
  /** By lower-case resource ID, all who want it changed, whether or not they were admitted. */
  readonly outstanding: ReadonlyMap<string, ReadonlySet<string>>;
  /** By Service UID. */
  readonly verdicts: ReadonlyMap<string, Verdict>;
  /** Whether any pool still lacks, or has yet to lose, a member. */
  readonly poolsBusy: boolean;
  /** With several load balancers, the entries that nodes were spread over. */
  readonly spreadOver: ReadonlySet<string> | undefined;
}
