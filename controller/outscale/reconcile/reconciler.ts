// The load balancer loop. One reading of the cloud serves every Service, and their writes go side by side.
import { isDeepStrictEqual } from "node:util";
import { describeError } from "../../../shared/errors.ts";
import { backoff, Trigger, type Clock } from "../../../shared/time.ts";
import type { LoadBalancerHost } from "../../cloud/load-balancers.ts";
import { exclusionsOf, type Node } from "../../cluster/node.ts";
import type { ClusterState } from "../../cluster/state.ts";
import { CLUSTER_EXTRAS } from "../annotations/settings.ts";
import { isKind } from "../api/errors.ts";
import { Reads } from "../api/reads.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServicePlan } from "../plan/context.ts";
import { Cache } from "./cache.ts";
import { Collector } from "./collector.ts";
import { readCloud, type Reading } from "./observe.ts";
import { ServiceReconciler, type Dependencies, type Job } from "./service-reconciler.ts";

/** Enough to use up the rate limit, and few enough that the first Services of a burst finish early. */
const MAX_JOBS = 8;
/** How many Services have their attributes read again in each periodic pass. */
const AUDITS_PER_PASS = 4;
/** Lets the changes of one burst share a reading. */
const GATHER_MS = 50;
/** While there are writes to make, readings leave them most of the rate limit. */
const REST_PER_READING = 3;
const REST_MS = { min: 500, max: 10_000 };
/** A call that would wait longer for its next try fails instead, so that the Service is told and others go on. */
const PATIENCE_MS = 5000;
const NEEDS: readonly Job["need"][] = ["close", "change", "audit"];

export async function runLoadBalancers(
  context: OutscaleContext,
  host: LoadBalancerHost,
  signal: AbortSignal,
): Promise<void> {
  const transport = context.transport.withPatience(PATIENCE_MS);
  const outscale = { ...context, transport, reads: new Reads(transport) };
  await new Reconciler({ outscale, host, cache: new Cache(outscale), signal }).run();
}

interface Queued extends Job {
  readonly uid: string;
  readonly reconciler: ServiceReconciler;
}

class Reconciler {
  readonly #dependencies: Dependencies;
  readonly #clock: Clock;
  readonly #trigger: Trigger;
  readonly #collector: Collector;
  /** By Service UID. */
  readonly #services = new Map<string, ServiceReconciler>();
  #running = 0;
  /** The work from the latest reading that has not begun. */
  #queue: Queued[] = [];
  /** The last that succeeded. `from` is when it began. */
  #reading: (Reading & { readonly from: number }) | undefined;
  /** The last that was tried. */
  #attempt = { from: -Infinity, until: -Infinity, failures: 0, retryAt: -Infinity, denied: false };
  #cluster: ClusterState | undefined;
  /** When the first change of backends that no reading has covered came. */
  #nodesChangedAt = Infinity;
  /** As they were at the last whole reading. */
  #nodesRead: readonly Node[] | undefined;
  #servicesChangedAt = -Infinity;
  #resyncAt = -Infinity;
  #auditCursor = 0;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
    this.#clock = dependencies.outscale.clock;
    this.#trigger = new Trigger(this.#clock);
    this.#collector = new Collector(dependencies);
  }

  async run(): Promise<void> {
    const { host, signal } = this.#dependencies;
    await host.watch(() => {
      this.#follow();
      this.#trigger.fire();
    }, CLUSTER_EXTRAS);
    while (!signal.aborted) {
      this.#follow();
      const waitMs = this.#nextReadAt() - this.#clock.now();
      if (waitMs > 0) await this.#trigger.wait(signal, Math.ceil(waitMs));
      else await this.#read();
    }
  }

  /** Runs at every change, so that a job stops as soon as its Service asks for something else. */
  #follow(): ClusterState {
    const before = this.#cluster;
    const cluster = (this.#cluster = this.#dependencies.host.state());
    if (cluster.services !== before?.services) {
      this.#servicesChangedAt = this.#clock.now();
      for (const service of cluster.services) {
        const reconciler = this.#services.get(service.uid);
        if (reconciler) reconciler.update(service);
        else this.#services.set(service.uid, new ServiceReconciler(service, this.#dependencies, !before));
      }
      const live = new Set(cluster.services.map(({ uid }) => uid));
      for (const uid of this.#services.keys()) if (!live.has(uid)) this.#services.delete(uid);
    }
    const matters = before && cluster.services.length > 0 && this.#nodesChangedAt === Infinity;
    if (matters && !sameBackends(before.nodes, cluster.nodes)) this.#nodesChangedAt = this.#clock.now();
    return cluster;
  }

  #nextReadAt(): number {
    const { from, until, failures, retryAt, denied } = this.#attempt;
    const restMs = Math.min(Math.max(REST_MS.min, REST_PER_READING * (until - from)), REST_MS.max);
    // An edit may be one that narrows, and that needs only some of the lists.
    if (failures > 0)
      return !denied && this.#servicesChangedAt > from ? Math.min(retryAt, until + restMs) : retryAt;
    const asked = this.#services
      .values()
      .reduce((first, { busy, readAt }) => (busy ? first : Math.min(first, readAt)), this.#nodesChangedAt);
    const due = Math.min(asked + GATHER_MS, this.#resyncAt, this.#collector.readAt);
    return this.#running > 0 ? Math.max(due, until + restMs) : due;
  }

  async #read(): Promise<void> {
    const { outscale, host, cache, signal } = this.#dependencies;
    const { nodes } = this.#follow();
    const from = this.#clock.now();
    if (from >= this.#resyncAt) this.#beginPeriodicPass(from);
    this.#nodesChangedAt = Infinity;
    const isLeaving = (uid: string) => this.#services.get(uid)?.isLeaving === true;
    // Only a reading that could have shown a write speaks against it.
    for (const { author, write } of cache.confirmed.doubt(
      (this.#reading?.from ?? from) - host.resyncMs,
      isLeaving,
    ))
      this.#services.get(author)?.undone(write);
    const request = {
      nodes,
      services: () => this.#follow().services,
      fallback: this.#reading?.listed ?? {},
      // The other extras are seldom needed twice in a row.
      expected: [...(this.#reading?.plan.needs ?? [])].filter((extra) => extra === "backendPolicies"),
    };
    let failure: { error: unknown } | undefined;
    try {
      const reading = await readCloud(outscale, request, cache, signal);
      const outdated = reading.snapshot.unreadable.loadBalancers;
      if (outdated) failure = { error: new Error(outdated) };
      else this.#nodesRead = nodes;
      this.#adopt({ ...reading, from });
    } catch (error) {
      failure = { error };
    }
    const until = this.#clock.now();
    const failures = failure ? this.#attempt.failures + 1 : 0;
    const denied = isKind(failure?.error, "denied");
    // Failed logins have a rate limit of their own.
    const firstMs = denied ? 5000 : 250;
    const retryAt = until + backoff(failures, firstMs, Math.max(host.resyncMs, firstMs), this.#clock);
    this.#attempt = { from, until, failures, retryAt, denied };
    if (!failure || signal.aborted) return;
    outscale.log.warn(`Cannot read the cloud, and will try again: ${describeError(failure.error)}`);
    const nodesChanged = !sameBackends(this.#nodesRead ?? nodes, nodes);
    for (const reconciler of this.#services.values())
      reconciler.readingFailed(failure.error, failures, nodesChanged);
  }

  #adopt(reading: Reading & { readonly from: number }): void {
    const { outscale, cache } = this.#dependencies;
    const { plan, snapshot, listed, from } = reading;
    if (plan.wrongIdentity && plan.wrongIdentity !== this.#reading?.plan.wrongIdentity)
      outscale.log.error(plan.wrongIdentity);
    for (const [id, reason] of snapshot.badVmIds)
      if (!this.#reading?.snapshot.badVmIds.has(id))
        outscale.log.warn(`Leaving out the Node of VM ${id}: ${reason}`);
    this.#reading = reading;
    cache.confirmed.settle(listed, from);
    if (this.#running === 0) cache.forgetAllBut(cache.confirmed.overlay(listed));
    const unlisted = cache.confirmed.unlisted();
    // Within one need, whoever wrote longest ago is next, so that no Service starves behind busier ones.
    this.#queue = plan.services
      .flatMap((item) => this.#consider(item, unlisted))
      .sort(
        (a, b) =>
          NEEDS.indexOf(a.need) - NEEDS.indexOf(b.need) ||
          Math.sign(a.reconciler.wroteAt - b.reconciler.wroteAt) ||
          0,
      );
    const collection = this.#collector.consider(reading, from);
    if (collection) this.#start(collection);
    this.#dispatch();
  }

  #consider(plan: ServicePlan, unlisted = this.#dependencies.cache.confirmed.unlisted()): Queued[] {
    const { uid } = plan.model.service;
    const reconciler = this.#services.get(uid);
    const reading = this.#reading;
    if (!reading || !reconciler?.canUse(plan, reading.from)) return [];
    const job = reconciler.consider(plan, {
      ...reading,
      unlisted: unlisted.get(uid)?.map(({ write }) => write) ?? [],
    });
    return job ? [{ ...job, uid, reconciler }] : [];
  }

  #beginPeriodicPass(now: number): void {
    const { host, cache } = this.#dependencies;
    const services = [...this.#services.values()];
    this.#resyncAt = now + host.resyncMs;
    cache.ageRefusals();
    for (const reconciler of services) reconciler.audit.addresses = cache.addresses.size > 0;
    for (let count = 0; count < AUDITS_PER_PASS; count++) {
      const reconciler = services[this.#auditCursor++ % services.length];
      if (reconciler) reconciler.audit.attributes = true;
    }
  }

  #dispatch(): void {
    // Closing has slots of its own, so that it never waits for writes that hang.
    const hasSlot = ({ need }: Job) => this.#running < (need === "close" ? 2 * MAX_JOBS : MAX_JOBS);
    for (
      let job = this.#queue[0];
      job && hasSlot(job) && !this.#dependencies.signal.aborted;
      job = this.#queue[0]
    ) {
      const { uid, reconciler, run } = job;
      const { wroteAt } = reconciler;
      this.#queue.shift();
      reconciler.busy = true;
      this.#start(async () => {
        await run();
        reconciler.busy = false;
        // A lookup changes nothing in the cloud, so its answer needs no new reading.
        const informed = reconciler.wroteAt === wroteAt && this.#reading?.plan.again(uid);
        if (informed) this.#queue.unshift(...this.#consider(informed));
      });
    }
  }

  #start(work: () => Promise<void>): void {
    this.#running++;
    void work().finally(() => {
      this.#running--;
      this.#dispatch();
      this.#trigger.fire();
    });
  }
}

/** Readiness and most taints do not decide who is a backend, so they are no reason to read the cloud. */
function sameBackends(before: readonly Node[], after: readonly Node[]): boolean {
  if (before === after) return true;
  const relevant = (node: Node | undefined) =>
    node && [node.name, node.providerId, node.labels, exclusionsOf(node)];
  return (
    before.length === after.length &&
    after.every((node, at) => node === before[at] || isDeepStrictEqual(relevant(node), relevant(before[at])))
  );
}
