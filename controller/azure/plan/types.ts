// What the planner takes and gives. All of it is data, or a lookup in data.
import type { ArmResource, ArmWrite } from "../../../shared/azure/arm/arm.ts";
import type { Verdict } from "../../cloud/load-balancers.ts";
import type { ClusterState } from "../../cluster/state.ts";
import type { Kind } from "../model/resources.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import type { AzureContext } from "../context.ts";
import type { Access } from "../annotations/access.ts";

/** Times here are ticks of a counter. They only say what happened before what. */
export interface CacheEntry {
  /** By lower-case ID. Undefined until a read has succeeded; a later failure leaves it as it was. */
  readonly items: ReadonlyMap<string, ArmResource> | undefined;
  /** When the read that gave `items` began. */
  readonly asOf: number;
  /** For items whose operation runs or has failed, the last version that Azure confirmed, if we saw it. */
  readonly lastConfirmed?: ReadonlyMap<string, ArmResource>;
  readonly error?: { readonly asOf: number; readonly status: number | undefined; readonly message: string };
}

/** By the lower-case ID of the scope. */
export type Observed = ReadonlyMap<string, CacheEntry>;

/** Who a change is for: a Service's UID, or one of these, for which no Service waits. */
export const NODES = "@nodes";
export const UPKEEP = "@upkeep";
export const REPAIR = "@repair";
/** What a Failed resource already holds. It asks for nothing, and fails when Azure keeps what it has rejected. */
export const CONTENT = "@content";
/** A part of the nodes' work that can fail alone: one node's address, or one Service's rules at later nodes. */
export const forNodes = (part: string): string => `${NODES}/${part}`;

/** What a Service has had since it was last served. Azure no longer shows all of it, and it is proof of ownership. */
export interface Trail {
  /** Whether an earlier leader may have left a change half done. */
  readonly blind: boolean;
  /** Lower-case names of the load balancers that may forward its traffic. */
  readonly loadBalancers: ReadonlySet<string>;
  /** The name of the one that it is bound for. */
  readonly boundFor: string | undefined;
  /** Those of its frontends and public IPs. */
  readonly addresses: ReadonlySet<string>;
  /** Where the security group may have rules for it, apart from nodes, and on which ports. */
  readonly destinations: ReadonlySet<string>;
  readonly ports: ReadonlySet<string>;
  readonly nodePorts: ReadonlySet<string>;
  /** Whether a deny rule at the nodes may be there for its sake. Unset while that has yet to be looked into. */
  readonly denyAtNodes: boolean | undefined;
  /** Who was to reach it, and on which side, when that was last clear. */
  readonly access: (Access & { readonly internal: boolean }) | undefined;
  readonly addressCause: string | undefined;
}

/** What only a running reconciler knows. */
export interface History {
  /** When the present step for this Service or Node began. Nothing is concluded about it from an earlier read. */
  seenAt(uid: string): number;
  /** Whether a write for an earlier version of the Service is still running. */
  hasOlderWrite(uid: string): boolean;
  /** Whether a running write to the resource was planned before this version of the Service was. */
  predates(resource: string, uid: string): boolean;
  /** Whether the Service is as it was when we started, so that a predecessor may have left it half done. */
  inherited(uid: string): boolean;
  writing(resource: string): boolean;
  /** The body of the write to the resource that is running, or that no read has shown yet. */
  bodyFor(resource: string): unknown;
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
  /** By lower-case ID, the resources for whose state Azure has refused a write that is still due. */
  readonly unprovisioned: readonly string[];

  /** For how long every plan has had this timer. */
  waitedMs(timer: string): number;
  /** From the last plan. */
  readonly trails: Plan["trails"];
  /** Whether to clear away harmless leftovers. Not at first, so that a takeover writes nothing. */
  readonly removeOrphans: boolean;
}

/** For a single look at the cloud, with no reconciler. */
export const NO_HISTORY: History = {
  seenAt: () => 0,
  hasOlderWrite: () => false,
  predates: () => false,
  inherited: () => true,
  writing: () => false,
  bodyFor: () => undefined,
  placedOn: () => undefined,
  selectBatch: (_, requesters) => requesters,
  failure: () => undefined,
  isFilling: () => false,
  failedNodeWrites: [],
  spreadOver: undefined,
  unprovisioned: [],
  waitedMs: () => 0,
  trails: new Map(),
  removeOrphans: false,
};

export interface PlanInput extends Pick<
  AzureContext,
  "config" | "clusterName" | "retainAddressesMs" | "allowIdentityChange"
> {
  readonly date: Date;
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
  /** By requester, the same text for the same change, to notice one that Azure does not keep. Unset, the body tells. */
  readonly changes?: ReadonlyMap<string, string>;
  readonly createsPools?: readonly string[];
  /** The existing load balancer that is written next because of it. */
  readonly precedes?: string;
}

export interface ReadRequest {
  readonly scope: ReadTarget;
  /** The read must have begun after this. */
  readonly since: number;
  /** The plan waits for someone else to change what is there, so it should be read again now and then. */
  readonly recheck: boolean;
}

export interface AwaitedResource {
  readonly id: string;
  readonly readOnly: boolean;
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
  /** By Service UID, the resource that a waiting verdict is about. */
  readonly awaited: ReadonlyMap<string, AwaitedResource>;
  /** The Services whose reads were fresh enough to plan for. */
  readonly planned: ReadonlySet<string>;
  readonly trails: ReadonlyMap<string, Trail>;
  /** The plan changes once a timer has run for this many milliseconds, or at `dueAt`. */
  readonly timers: ReadonlyMap<string, number>;
  readonly dueAt: Date | undefined;
  /** Set if Azure shows the Services under another cluster name or load balancer. There are no writes then. */
  readonly wrongIdentity: string | undefined;
  /** Whether any pool still lacks, or has yet to lose, a member. */
  readonly poolsBusy: boolean;
  /** With several load balancers, the entries that nodes were spread over. */
  readonly spreadOver: ReadonlySet<string> | undefined;
}
