import type { Logger } from "../../shared/log.ts";
import type { Reads } from "./api/reads.ts";
import type { Transport } from "./api/transport.ts";
import type { ClusterIdentity } from "./plan/snapshot.ts";

/** What the reconciler, the node loops and the commands are given. */
export interface OutscaleContext {
  readonly transport: Transport;
  readonly reads: Reads;
  /** Found on first use, and then kept. */
  readonly identity: (signal: AbortSignal) => Promise<ClusterIdentity>;
  /** The IPv4 addresses of a DNS name. */
  readonly resolve: (name: string) => Promise<string[]>;
  readonly log: Logger;
}
