// Observe, plan, apply, report: again whenever the cluster changes, a read has news or a write ends.
import { Trigger, pause } from "../../../shared/time.ts";
import type { LoadBalancerHost } from "../../cloud/load-balancers.ts";
import type { Service } from "../../cluster/service.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { leaks } from "../../metrics.ts";
import type { AzureContext } from "../context.ts";
import { loadBalancerOf } from "../model/load-balancer.ts";
import { namePrefixFor } from "../model/names.ts";
import { isNamedOn } from "../plan/desired/service.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import type { LoadBalancerResource } from "../model/resources.ts";
import { plan } from "../plan/plan.ts";
import { forNodes, NODES, type History, type Write } from "../plan/types.ts";
import { countLeaks } from "../plan/current/leaks.ts";
import { Cache } from "./cache.ts";
import { ClusterHistory } from "./history.ts";
import { Pacing } from "./pacing.ts";
import { PlanMemory } from "./plan-memory.ts";
import { Writer } from "./writer.ts";
import { Locker } from "./locker.ts";
import { Reports } from "./reports.ts";
import { extrasFor } from "./extras.ts";
import { PathChecks } from "./path-checks.ts";

/** However short the resync period is. */
const MIN_LONGEST_WAIT_MS = 30_000;

export async function runLoadBalancers(
  azure: AzureContext,
  host: LoadBalancerHost,
  signal: AbortSignal,
): Promise<void> {
  await new Reconciler(azure, host, signal).run();
}

/** VMs and zones hardly change by themselves, and their lists are long. */
const isSlowToChange = ({ id }: ReadTarget): boolean =>
  /\/Microsoft\.Compute(\/virtualMachines)?$|^\/subscriptions\/[^/]+\/providers\//i.test(id);

/** A Service also asks for writes that take it off a load balancer, or that only repair one. */
const places = ({ kind, id, body }: Write, uid: string): boolean =>
  kind === "load balancer" &&
  body !== undefined &&
  isNamedOn(loadBalancerOf(id, body as LoadBalancerResource), namePrefixFor(uid));

class Reconciler {
  readonly #azure: AzureContext;
  readonly #host: LoadBalancerHost;
  readonly #signal: AbortSignal;
  readonly #trigger: Trigger;
  readonly #cache: Cache;
  readonly #history: ClusterHistory;
  readonly #memory: PlanMemory;
  readonly #writer: Writer;
  readonly #locker: Locker;
  readonly #reports: Reports;
  readonly #pacing: Pacing;
  readonly #paths = new PathChecks();

  #nodes: ClusterState["nodes"] | undefined;
  #hasWritten = false;
  /** When the plan that the latest news calls for is due. */
  #newsAt = 0;
  readonly #onChange = ({ echo } = { echo: false }): void => {
    const at = this.#azure.clock.now() + (echo ? this.#pacing.echoMs : 0);
    if (at >= this.#newsAt) return;
    this.#newsAt = at;
    this.#trigger.fire();
  };
  #resync = { count: 0, at: Infinity };

  constructor(azure: AzureContext, host: LoadBalancerHost, signal: AbortSignal) {
    const { arm, clock } = azure;
    this.#azure = azure;
    this.#host = host;
    this.#signal = signal;
    this.#trigger = new Trigger(clock);
    this.#pacing = new Pacing(clock);
    const context = { arm, log: host.log, clock, signal, onChange: this.#onChange };
    const cache = (this.#cache = new Cache(context));
    const history = (this.#history = new ClusterHistory(clock, () => cache.tick()));
    const locker = (this.#locker = new Locker({
      ...context,
      kube: host.kube.fork(),
      onHandover: () => cache.refresh(() => true),
    }));
    this.#memory = new PlanMemory(clock);
    this.#writer = new Writer(context, cache, Math.max(host.resyncMs, MIN_LONGEST_WAIT_MS));
    this.#reports = new Reports({ azure, host, cache, history, locker, writer: this.#writer });
  }

  async run(): Promise<void> {
    const { clock } = this.#azure;
    await this.#host.watch(this.#onChange, extrasFor(this.#azure));
    this.#resync.at = clock.now() + this.#host.resyncMs;
    const pacing = this.#pacing;
    let [dueAt, writesDue] = [0, false];
    const followLocker = (due: boolean) =>
      this.#locker.follow({ due, running: this.#cache.writes.length > 0 });
    while (!this.#signal.aborted) {
      // Or a whole plan would be spent on finding that it needs the Lease.
      if (this.#writer.isRoundDue) await followLocker(true);
      if (writesDue || clock.now() >= Math.min(dueAt, this.#newsAt))
        ({ dueAt, writesDue } = pacing.time((now) => this.#step(now)));
      const lockerAt = await followLocker(writesDue);
      await this.#trigger.wait(this.#signal, Math.min(dueAt, this.#newsAt, lockerAt) - clock.now());
      await pause(pacing.waitMs(), this.#signal, clock);
    }
  }

  /** `writesDue` says that writes wait for the Lease. */
  #step(now: number): { dueAt: number; writesDue: boolean } {
    const [cache, history, memory, writer] = [this.#cache, this.#history, this.#memory, this.#writer];
    this.#newsAt = Infinity;
    const { cluster, nodeStarted } = history.observe(this.#host.state());
    if (nodeStarted) cache.hurry();
    const resyncs = now >= this.#resync.at;
    if (resyncs) {
      this.#resync = { count: this.#resync.count + 1, at: now + this.#host.resyncMs };
      cache.refresh((scope) => this.#resync.count % 30 === 0 || !isSlowToChange(scope));
    }
    const syncing = cluster.services.some(
      (service) =>
        service.spec.intent === "ensure" && !service.spec.local && !this.#reports.isServed(service),
    );
    if (resyncs || syncing || cluster.nodes !== this.#nodes) memory.spreadOver = undefined;
    this.#nodes = cluster.nodes;

    const next = plan({
      ...this.#azure,
      date: this.#azure.clock.date(),
      cluster,
      observed: cache.observed,
      history: this.#recall(now),
    });
    history.learn(next);
    writer.retain(next.outstanding, (uid) => !next.planned.has(uid) && history.plannedAt(uid) < Infinity);
    const { ready, dueAt: writeAt } = writer.select(next.writes);
    const byUid = new Map(ready.length > 0 ? cluster.services.map((service) => [service.uid, service]) : []);
    const started = this.#locker.held ? ready : [];
    for (const write of started)
      void this.#apply(
        write,
        write.requesters.flatMap((uid) => byUid.get(uid) ?? []),
        cluster,
      );
    for (const key of cache.changedByOthers)
      if (!next.outstanding.has(key)) cache.changedByOthers.delete(key);

    const quiet = !next.poolsBusy && cache.writes.length === 0;

    memory.learn(next, now, started, quiet);
    const verdicts = this.#paths.add(next, cluster.nodes, this.#resync.count, (uid) =>
      history.inherited(uid),
    );
    this.#reports.send(cluster.services, { ...next, verdicts }, quiet);
    if (quiet && next.network.complete) leaks.set(countLeaks(next.network));
    cache.satisfy(next.needs);
    return {
      dueAt: Math.min(writeAt, this.#resync.at, history.dueAt, memory.dueAt),
      writesDue: ready.length > started.length,
    };
  }

  #recall(now: number): History {
    const [history, memory, writer] = [this.#history, this.#memory, this.#writer];
    const { batches } = writer;
    const running = this.#cache.writes.flatMap((write) =>
      write.requesters.map((requester) => ({ requester, write })),
    );
    const byRequester = Map.groupBy(running, ({ requester }) => requester);
    const writesFor = (uid: string) =>
      [uid, forNodes(uid)].flatMap((requester) => byRequester.get(requester) ?? []).map(({ write }) => write);
    return {
      seenAt: (uid) => history.seenAt(uid),
      hasOlderWrite: (uid) =>
        writesFor(uid).some((write) => writer.plannedAt(write) < history.changedAt(uid)),
      predates: (resource, uid) => {
        const write = this.#cache.writeTo(resource);
        return write !== undefined && writer.plannedAt(write) < history.plannedAt(uid);
      },
      inherited: (uid) => history.inherited(uid),
      writing: (resource) => this.#cache.writing(resource),
      bodyFor: (resource) => this.#cache.writeTo(resource)?.body,
      placedOn: (uid) => writesFor(uid).find((write) => places(write, uid))?.id,
      selectBatch: (resource, requesters) => batches.selectBatch(resource, requesters),
      failure: (resource, requester) => batches.failure(resource, requester),
      failedNodeWrites: batches.failing(NODES),
      unprovisioned: batches.unprovisioned,
      isFilling: (pool) => memory.isFilling(pool),
      waitedMs: (timer) => memory.waitedMs(timer, now),
      spreadOver: memory.spreadOver,
      trails: memory.trails,
      removeOrphans: this.#hasWritten || this.#resync.count > 0 || history.stirred,
    };
  }

  async #apply(write: Write, concerned: readonly Service[], { services }: ClusterState): Promise<void> {
    this.#hasWritten = true;
    const ended = this.#reports.follow(write, concerned, services);
    const outcome = await this.#writer.run(
      write,
      concerned.map(({ key }) => key),
    );
    if (outcome === "lost") this.#history.doubt(concerned.filter(({ spec }) => spec.intent === "ensure"));
    ended(outcome === "succeeded");
  }
}
