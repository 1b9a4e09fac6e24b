import type { V1Node } from "@kubernetes/client-node";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { EventRecorder } from "../../shared/kube/events.ts";
import type { Informer } from "../../shared/kube/informer.ts";
import type { Logger } from "../../shared/log.ts";
import type { Cloud } from "../cloud/provider.ts";
import type { Clock } from "../../shared/time.ts";
import type { Node } from "../cluster/node.ts";
import type { ControllerOptions } from "../options/options.ts";

/** What every loop is given. */
export interface LoopContext {
  readonly cloud: Cloud;
  /** Refuses to write once this process may no longer lead. */
  readonly kube: KubeClient;
  /** Already synced. It outlives a config reload, so a loop removes its listeners when it ends. */
  readonly nodes: Informer<V1Node, Node>;
  readonly events: (component: string) => EventRecorder;
  readonly log: Logger;
  readonly clock: Clock;
  readonly options: ControllerOptions;
  /** Aborts on shutdown, lost leadership or a config reload. */
  readonly signal: AbortSignal;
}

/** Runs until its signal aborts. A loop that throws before then ends the process. */
export type Loop = (context: LoopContext) => Promise<void>;
