// What a cloud's entry file hands to the controller.
import type { FlagTable, FlagValues } from "../../shared/cli/flags.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Logger } from "../../shared/log.ts";
import type { Clock } from "../../shared/time.ts";
import type { ControllerOptions } from "../options/options.ts";
import type { CloudTraits } from "../options/flags.ts";
import type { Inspector } from "./inspector.ts";
import type { Instances } from "./instances.ts";
import type { LoadBalancerHost } from "./load-balancers.ts";
import type { ManifestRules } from "./manifest-rules.ts";
import type { RouteTable } from "./routes.ts";

/** A cloud with its config read and checked. A reload makes a new one. */
export interface Cloud {
  /** Reconciles until `signal` aborts, and writes nothing after that. */
  runLoadBalancers(host: LoadBalancerHost, signal: AbortSignal): Promise<void>;
  /** Absent on a cloud that has no routes. */
  readonly routes?: RouteTable;
  readonly instances: Instances;
  readonly inspector: Inspector;
}

export interface CloudDefinition<Table extends FlagTable = FlagTable> extends CloudTraits<Table> {
  /** The annotation that, set to "true", asks for an internal load balancer. */
  readonly internalKey: string;
  /** Go's controller only marks some of what a deleted Service had, and collects it some time later. */
  readonly collectsLater: boolean;
  /** Checks all that can be checked without the network. Called again for each changed config. */
  prepare(context: CloudContext<Table>): Prepared | Promise<Prepared>;
  /** For the check command, and loaded only by it. `config` is given if the user named one that can be read. */
  manifestRules(config: ConfigText | undefined): Promise<ManifestRules>;
}

export interface CloudContext<Table extends FlagTable = FlagTable> {
  readonly flags: FlagValues<Table>;
  readonly options: ControllerOptions;
  /** Present if the definition `readsConfig`. */
  readonly config: ConfigText | undefined;
  /** For reading. Absent when a subcommand runs without a cluster. */
  readonly kube: KubeClient | undefined;
  readonly log: Logger;
  readonly clock: Clock;
  /**
   * False in a dry run, on a standby and past the lease's renew deadline. It reads the clock, so it is
   * right even after the process was paused. Ask it immediately before sending each write.
   */
  readonly mayWrite: () => boolean;
}

export interface ConfigText {
  /** Where it came from, for messages. */
  readonly origin: string;
  readonly text: string;
}

export interface Prepared {
  /** Any of these stops the start, or the reload. Each names its cause and remedy. */
  readonly problems: readonly string[];
  readonly warnings: readonly string[];
  /** The config asks that no loop runs. */
  readonly disabled?: boolean;
  /** Called only if there are no problems. */
  open(signal: AbortSignal): Promise<OpenCloud>;
}

export interface OpenCloud {
  readonly cloud: Cloud;
  /** Tries the credentials. A UsageError stops the start or the reload; any other error is only logged. */
  readonly verify?: (signal: AbortSignal) => Promise<void>;
}
