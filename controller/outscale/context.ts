import type { KubeClient } from "../../shared/kube/client.ts";
import type { Logger } from "../../shared/log.ts";
import type { Clock } from "../../shared/time.ts";
import type { Reads } from "./api/reads.ts";
import type { Transport } from "./api/transport.ts";
import type { ClusterIdentity, Policy } from "./plan/snapshot.ts";

/** What the reconciler, the node loops and the commands are given. */
export interface OutscaleContext {
  readonly transport: Transport;
  readonly reads: Reads;
  /** Found on first use, and then kept. */
  readonly identity: (signal: AbortSignal) => Promise<ClusterIdentity>;
  readonly policy: Policy;
  /** Absent when a command runs without a cluster. */
  readonly kube: KubeClient | undefined;
  /** The IPv4 addresses of a DNS name. */
  readonly resolve: (name: string) => Promise<string[]>;
  readonly log: Logger;
  readonly clock: Clock;
}
