// What passes between the controller and a cloud's load balancer reconciler.
import type { Logger } from "../../shared/log.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Clock } from "../../shared/time.ts";
import type { Exclusion } from "../cluster/node.ts";
import type { Ingress, Service } from "../cluster/service.ts";
import type { ClusterExtras, ClusterState } from "../cluster/state.ts";

/** What the controller does for a cloud's load balancer reconciler: watches, finalizers, status and Events. */
export interface LoadBalancerHost {
  /**
   * Resolves once the caches are complete. `onChange` is then called whenever `state()` changes. An `echo` is the
   * result of a verdict, such as a Service's new address, so nothing waits for a plan that knows of it.
   */
  watch(onChange: (change?: { echo: boolean }) => void, extras?: ClusterExtras): Promise<void>;
  state(): ClusterState;
  /** Cheap to repeat. A verdict on a `service.spec` that has since been replaced is ignored. */
  report(service: Service, verdict: Verdict): void;
  /** A single Event, for something that happened rather than a state. */
  announce(service: Service, notice: Notice): void;
  /** How often to look for changes that others made in the cloud. */
  readonly resyncMs: number;
  readonly kube: KubeClient;
  readonly log: Logger;
  readonly clock: Clock;
}

/** Becomes an Event, once for as long as it holds. */
export interface Notice {
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly message: string;
}

export type Progress =
  /** The cloud has confirmed everything. */
  | { readonly state: "ready"; readonly ingress: readonly Ingress[] }
  /** Work is under way. `message` completes "Waiting for ...", and names the resource or node and its state. */
  | { readonly state: "waiting"; readonly message: string; readonly reason?: "Throttled" }
  /** A setting of the Service's own is not applied. With `ingress`, the cloud has confirmed all the others. */
  | { readonly state: "held"; readonly message: string; readonly ingress?: readonly Ingress[] }
  /** The cloud refused or failed, and we will try again. */
  | { readonly state: "failed"; readonly message: string }
  /** All that it owned is confirmed gone, so the finalizer may come off. */
  | { readonly state: "released" };

/** What following a served Service's traffic through the cloud has shown. */
export interface Path {
  /** The broken link and its remedy, as sentences. */
  readonly broken?: string;
}

export type Verdict = Progress & {
  readonly notices: readonly Notice[];
  /** The cloud admits more than the Service asks for, so it is not Ready even if it was. */
  readonly overexposed?: boolean;
  /** Why the Service's addresses differ from those in its status. It completes "because ...". */
  readonly addressCause?: string;
  /** Unset, what the Service says about its path stays. */
  readonly path?: Path;
  /** Set when no node gets this Service's traffic: each node with its reasons. */
  readonly noBackends?: readonly ExcludedNode[];
};

export interface ExcludedNode {
  readonly node: string;
  readonly exclusions: readonly Exclusion[];
}
