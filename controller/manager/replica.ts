// One replica's turn at work: stand by, lead, and hand over.
import { setMaxListeners } from "node:events";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Logger } from "../../shared/log.ts";
import { pause, type Clock } from "../../shared/time.ts";
import { measureNodes } from "../nodes/metrics.ts";
import type { ControllerOptions } from "../options/options.ts";
import type { LoopContext } from "../runtime/context.ts";
import type { LoopAccount } from "./accounts.ts";
import { Election } from "./leader-election.ts";
import { nodeInformer, runLoops } from "./loops.ts";
import { leaderStatus } from "./process-metrics.ts";
import type { LiveCloud } from "./reload.ts";
import { guardWrites } from "./write-guard.ts";

/** How long loops get to wind down before the Lease is released, which also ends their right to write. */
const WIND_DOWN_MS = 1000;

export interface ReplicaSetup {
  readonly kube: KubeClient;
  /** What each loop uses in place of `kube`. */
  readonly accounts?: Readonly<Record<LoopAccount, KubeClient>>;
  readonly options: ControllerOptions;
  readonly log: Logger;
  readonly clock: Clock;
  /** Its name in the Lease. Default: the host's, and a UUID. */
  readonly identity?: string;
}

export class Replica {
  readonly #setup: ReplicaSetup;
  readonly #election: Election | undefined;
  readonly #nodes: LoopContext["nodes"];
  #phase: "starting" | "standby" | "working" = "starting";

  constructor(setup: ReplicaSetup) {
    const { kube, options, log, clock, identity } = setup;
    this.#setup = setup;
    const elects = options.leaderElect && !options.dryRun;
    this.#election = elects ? new Election(kube.fork(), options.election, log, clock, identity) : undefined;
    this.#nodes = nodeInformer(kube, options, log, clock);
    measureNodes(this.#nodes);
  }

  readonly mayWrite = (): boolean => !this.#setup.options.dryRun && (this.#election?.isLeader() ?? true);

  readonly notReady = (): string | undefined => {
    if (this.#phase === "starting") return "starting";
    if (this.#phase === "standby")
      return this.#election?.failure && "the Lease cannot be read or written; see the log";
    if (this.#nodes.problem) return "Nodes cannot be watched; see the log";
    return this.#nodes.hasSynced ? undefined : "Nodes have not been listed yet";
  };

  /** Returns when `stop` aborts. Throws if the lead is lost or a loop fails. */
  async run(live: Pick<LiveCloud, "current">, stop: AbortSignal): Promise<void> {
    const { options, log, clock } = this.#setup;
    const election = this.#election;
    const ended = new AbortController();
    const signal = AbortSignal.any([stop, ended.signal]);
    setMaxListeners(0, signal);
    const status = leaderStatus.labels(options.election.name);
    let working = Promise.resolve();
    try {
      this.#phase = "standby";
      status.set(0);
      await election?.acquire(signal);
      if (signal.aborted) return;
      this.#phase = "working";
      status.set(options.dryRun ? 0 : 1);
      const { kube, accounts } = this.#setup;
      const kubeOf = (account: LoopAccount) => guardWrites(accounts?.[account] ?? kube, this.mayWrite);
      working = runLoops(live, { kubeOf, nodes: this.#nodes, log, clock, options }, signal);
      await Promise.race([working, election?.hold(signal) ?? pause(Infinity, signal, clock)]);
    } finally {
      ended.abort();
      const woundDown = new AbortController();
      void working.catch(() => undefined).then(() => woundDown.abort());
      await pause(WIND_DOWN_MS, woundDown.signal, clock);
      await election?.release();
    }
  }
}
