// What the explain, plan, doctor and cleanup commands ask of a cloud. Answers are data; the commands print them.
import type { Cidr } from "../../shared/cidr.ts";
import type { Node } from "../cluster/node.ts";
import type { Service } from "../cluster/service.ts";
import type { Loops } from "../options/options.ts";
import type { ClusterExtras, ClusterState } from "../cluster/state.ts";
import type { Verdict, Path } from "./load-balancers.ts";

export interface Inspector {
  readonly extras: ClusterExtras;
  /** Everything the load balancer engine would write from now until it is done. */
  plan(cluster: ClusterState, signal: AbortSignal): Promise<Preview>;
  /** A tree for each, in their order, from one reading of the cloud. */
  explainServices(
    cluster: ClusterState,
    services: readonly Service[],
    signal: AbortSignal,
  ): Promise<PathStep[]>;
  explainNode(cluster: ClusterState, node: Node, signal: AbortSignal): Promise<PathStep>;
  /** The cloud's own checks. `cluster` is undefined when the API server cannot be reached. */
  doctor(cluster: ClusterState | undefined, signal: AbortSignal, loops?: Loops): Promise<Finding[]>;
  /** What this cluster made. With `live`, only what none of those Services owns. */
  leftovers(live: readonly Service[] | undefined, signal: AbortSignal, hints?: Hints): Promise<Leftovers>;
}

export type Answers = Omit<Inspector, "extras">;

/** Keeps the code that answers out of the controller, which asks nothing. */
export function loadedOnDemand(extras: ClusterExtras, load: () => Promise<Answers>): Inspector {
  return {
    extras,
    plan: async (...args) => (await load()).plan(...args),
    explainServices: async (...args) => (await load()).explainServices(...args),
    explainNode: async (...args) => (await load()).explainNode(...args),
    doctor: async (...args) => (await load()).doctor(...args),
    leftovers: async (...args) => (await load()).leftovers(...args),
  };
}

/** What else is known of the cluster, for telling its resources from another's. */
export interface Hints {
  /** Empty if --cluster-cidr is not known. */
  readonly podRanges: readonly Cidr[];
  /** Given with `live`, and whenever the cluster answers. */
  readonly nodes?: readonly Node[];
}

export const RISKS = ["address-loss", "exposure", "interruption"] as const;

export type Risk = (typeof RISKS)[number];

export interface Change {
  readonly action: "create" | "update" | "delete";
  /** Such as "load balancer". */
  readonly kind: string;
  readonly name: string;
  readonly id: string;
  /** Lines that start with "+ ", "- " or "~ ". */
  readonly details: readonly string[];
  /** In a plan, the keys of the Services that it is for. */
  readonly services?: readonly string[];
  readonly risks?: readonly Risk[];
}

export interface Preview {
  readonly changes: readonly Change[];
  /** By Service key: how each would end up. */
  readonly verdicts: ReadonlyMap<string, Verdict>;
  /** Set if the cloud shows these Services under another cluster name or load balancer. Nothing is written then. */
  readonly wrongIdentity?: string;
}

/** One step on the path that traffic takes. */
export interface PathStep {
  readonly label: string;
  readonly state: "ok" | "broken" | "note";
  readonly wanted?: string;
  readonly actual?: string;
  readonly remedy?: string;
  readonly children?: readonly PathStep[];
}

/** The remedy for a link that the controller would repair by itself. */
export const NOT_YET_WRITTEN =
  "The controller writes this by itself. If it does not, read the Events and its log, or run doctor";

export interface Finding {
  /** A stable kebab-case name, for scripts. */
  readonly check: string;
  readonly severity: "ok" | "warning" | "error";
  readonly message: string;
  readonly remedy?: string;
}

export interface Leftovers {
  /** In dependency order. */
  readonly removals: readonly Change[];
  /** What is not proven to be this cluster's or is still in use, and addresses that it has `retained`. */
  readonly kept: readonly { readonly id: string; readonly reason: string; readonly retained?: boolean }[];
  /** The cluster's machines that the cloud still shows. Empty proves the cluster gone; unset proves nothing. */
  readonly liveMachines?: readonly string[];
  /** Makes the removals, reading afresh as it goes but adding none, and calls `onDone` after each write. */
  remove(onDone: (change: Change) => void, signal: AbortSignal): Promise<void>;
}

export function isBroken(link: PathStep): boolean {
  return link.state === "broken" || (link.children ?? []).some(isBroken);
}

/** The first broken link of a Service's tree, apart from those that its verdict or the controller's next write covers. */
export function pathOf(tree: PathStep): Path {
  const brokenIn = (step: PathStep): PathStep[] => [
    ...(step.state === "broken" && step.remedy !== undefined && step.remedy !== NOT_YET_WRITTEN
      ? [step]
      : []),
    ...(step.children ?? []).flatMap(brokenIn),
  ];
  const [link] = brokenIn(tree);
  if (!link) return {};
  const found = [link.wanted && `wanted ${link.wanted}`, link.actual].filter(Boolean).join("; ");
  return { broken: `${link.label}: ${found}. ${link.remedy?.replace(/\.$/, "") ?? ""}.` };
}
