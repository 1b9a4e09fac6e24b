// The part of Service handling that is the same on every cloud.
import { isDeepStrictEqual } from "node:util";
import type { V1Service } from "@kubernetes/client-node";
import { Informer } from "../../shared/kube/informer.ts";
import type { KubeClient } from "../../shared/kube/client.ts";
import type { Logger } from "../../shared/log.ts";
import type { Clock } from "../../shared/time.ts";
import type { LoadBalancerHost, Notice, Verdict } from "../cloud/load-balancers.ts";
import { ExtraWatches } from "../cluster/extras.ts";
import { differsForLoadBalancers } from "../cluster/node.ts";
import { oldestFirst, toService, type Service } from "../cluster/service.ts";
import type { LoopContext } from "../runtime/context.ts";
import { Departures } from "../cluster/departures.ts";
import type { ClusterState, ClusterExtras } from "../cluster/state.ts";
import { emptyPools, servicesByState, setWaiting, brokenPaths } from "./metrics.ts";
import { Reporter, type ReporterContext } from "./reporter.ts";

/** In a burst, what each Service waits for is written no faster than this. */
const ASIDE_GAP_MS = 100;

type OnChange = Parameters<LoadBalancerHost["watch"]>[0];

export async function runServices(context: LoopContext): Promise<void> {
  await context.cloud.runLoadBalancers(new ServiceHost(context), context.signal);
}

class ServiceHost implements LoadBalancerHost {
  readonly resyncMs: number;
  readonly kube: KubeClient;
  readonly log: Logger;
  readonly clock: Clock;
  readonly #context: LoopContext;
  readonly #reporterContext: ReporterContext;
  readonly #reporters = new Map<string, Reporter>();
  #extras: ExtraWatches | undefined;
  #departures: Departures | undefined;
  #services: readonly Service[] | undefined;
  #nodes: ClusterState["nodes"] | undefined;
  #onChange: OnChange | undefined;
  #counting = false;

  constructor(context: LoopContext) {
    const { kube, log, clock, signal } = context;
    this.#context = context;
    let lastTurn = -Infinity;
    const nextTurn = () => (lastTurn = Math.max(clock.now(), lastTurn + ASIDE_GAP_MS));
    const events = context.events("service-controller");
    this.#reporterContext = { kube, log, clock, signal, events, asides: { kube: kube.fork(), nextTurn } };
    this.resyncMs = context.options.cloudResyncMs;
    this.kube = kube;
    this.log = log;
    this.clock = context.clock;
  }

  async watch(onChange: OnChange, extras: ClusterExtras = {}): Promise<void> {
    const { kube, log, nodes, signal } = this.#context;
    const services = new Informer<V1Service, Service>({
      kube,
      log,
      path: "/api/v1/services",
      project: (raw) => toService(raw, extras),
    });
    services.onChange((next, previous) => this.#serviceChanged(next, previous));
    void services.run(signal);
    const stopWatchingNodes = nodes.onChange((next, previous) => {
      if (!differsForLoadBalancers(next, previous, extras.nodeLabel)) return;
      this.#nodes = undefined;
      this.#onChange?.();
    });
    const stop = () => {
      stopWatchingNodes();
      for (const reporter of this.#reporters.values()) reporter.stop();
      this.#reporters.clear();
      this.#recount();
    };
    // Node keeps a combined signal, and all that its listeners hold, for as long as it has one.
    signal.addEventListener("abort", stop, { once: true });
    this.#extras = new ExtraWatches({ kube, log, signal }, extras, (serviceKey) => {
      if (serviceKey === undefined || services.get(serviceKey)?.spec.local) this.#onChange?.();
    });
    if (extras.departedNodes) this.#departures = new Departures({ kube, log, clock: this.clock, signal });
    await Promise.all([services.synced(signal), this.#extras.synced(signal), this.#departures?.start()]);
    this.#onChange = onChange;
  }

  state(): ClusterState {
    this.#services ??= Array.from(this.#reporters.values(), ({ service }) => service).sort(oldestFirst);
    this.#nodes ??= this.#context.nodes.values();
    const departed = this.#departures?.among(this.#nodes, this.#services.length > 0);
    return { services: this.#services, nodes: this.#nodes, departed, ...this.#extras?.state() };
  }

  report(service: Service, verdict: Verdict): void {
    const reporter = this.#reporters.get(service.uid);
    if (reporter?.service.spec !== service.spec) return;
    reporter.report(verdict);
    if (reporter.finished) this.#forget(service.uid);
    this.#recount();
  }

  announce(service: Service, notice: Notice): void {
    this.#reporters.get(service.uid)?.announce(notice);
  }

  #serviceChanged(next: Service | undefined, previous: Service | undefined): void {
    let echo = false;
    if (previous && previous.uid !== next?.uid) {
      const reporter = this.#reporters.get(previous.uid);
      reporter?.vanish();
      if (reporter?.finished) this.#forget(previous.uid);
      echo = !next && reporter?.finished === true;
    }
    if (next) {
      const reporter = this.#reporters.get(next.uid);
      const before = reporter?.service;
      const same = before !== undefined && isDeepStrictEqual(before.spec, next.spec);
      if (reporter) reporter.update(same ? { ...next, spec: before.spec } : next);
      else this.#reporters.set(next.uid, new Reporter(next, this.#reporterContext));
      echo = same && before.hasFinalizer === next.hasFinalizer;
      // No cloud reads the conditions, and most changes are our own writes of them.
      if (echo && isDeepStrictEqual(before?.ingress, next.ingress)) return;
    }
    this.#services = undefined;
    this.#onChange?.({ echo });
  }

  #forget(uid: string): void {
    this.#reporters.delete(uid);
    this.#services = undefined;
    this.#recount();
  }

  /** Verdicts come in bursts, so the gauges are set once after each. */
  #recount(): void {
    if (this.#counting) return;
    this.#counting = true;
    queueMicrotask(() => {
      this.#counting = false;
      const verdicts = Array.from(this.#reporters.values(), ({ verdict }) => verdict);
      for (const state of ["ready", "waiting", "held", "failed"]) {
        servicesByState.set(
          { state },
          verdicts.filter((item) => (item?.state ?? "waiting") === state).length,
        );
      }
      const unfinished = [...this.#reporters].filter(
        ([, { verdict }]) => !/^(ready|held)$/.test(verdict?.state ?? ""),
      );
      setWaiting(unfinished.map(([uid]) => uid));
      brokenPaths.set(verdicts.filter((item) => item?.path?.broken).length);
      emptyPools.set(verdicts.filter((item) => item?.noBackends).length);
    });
  }
}
