// The load balancer loop. One reading of the cloud serves every Service, and their writes go side by side.
import { isDeepStrictEqual } from "node:util";
import { describeError } from "../../../shared/errors.ts";
import { backoff, Trigger } from "../../../shared/time.ts";
import type { ClusterState, LoadBalancerHost } from "../../cloud/load-balancers.ts";
import { exclusionsOf, type Node } from "../../cluster/node.ts";
import { isKind } from "../api/errors.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServicePlan } from "../plan/context.ts";
import { Collector } from "./collector.ts";
import { Cache } from "./cache.ts";
import { readCloud, type Reading } from "./observe.ts";
import { ServiceReconciler, type Dependencies } from "./service-reconciler.ts";

/** Enough to use up the rate limit, and few enough that the first Services of a burst finish early. */
const MAX_JOBS = 8;
/** How many Services have their attributes read again in each periodic pass. */
const AUDITS_PER_PASS = 4;
/** Lets the changes of one burst share a reading. */
const GATHER_MS = 50;
/** While there are writes to make, readings leave them most of the rate limit. */
const REST_PER_READING = 3;
const MIN_REST_MS = 500;

export async function runLoadBalancers(
  outscale: OutscaleContext,
  host: LoadBalancerHost,
  signal: AbortSignal,
): Promise<void> {
  await new Reconciler({ outscale, host, cache: new Cache(outscale), signal }).run();
}

class Reconciler {
  readonly #dependencies: Dependencies;
  readonly #trigger = new Trigger();
  /** By Service UID. */
  readonly #services = new Map<string, ServiceReconciler>();
  readonly #jobs = new Set<Promise<void>>();
  /** The plans of the latest reading that have not been acted on. */
  #queue: ServicePlan[] = [];
  /** `from` is when it began. */
  #reading: (Reading & { readonly from: number }) | undefined;
  #cluster: ClusterState | undefined;
  #nodesChangedAt = 0;
  #jobEndedAt = 0;
  #readFrom = -Infinity;
  #readUntil = -Infinity;
  #readFailures = 0;
  #retryReadAt = 0;
  #resyncAt = 0;
  #auditCursor = 0;
  readonly #collector: Collector;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
    this.#collector = new Collector(dependencies);
  }

  async run(): Promise<void> {
    const { host, signal } = this.#dependencies;
    await host.watch(() => {
      this.#follow();
      this.#trigger.fire();
    });
    while (!signal.aborted) {
      this.#follow();
      const waitMs = this.#nextReadAt() - performance.now();
      if (waitMs > 0) await this.#trigger.wait(signal, waitMs);
      else await this.#read();
    }
  }

  /** Runs at every change, so that a job stops as soon as its Service asks for something else. */
  #follow(): ClusterState {
    const before = this.#cluster;
    const cluster = (this.#cluster = this.#dependencies.host.state());
    if (cluster.services !== before?.services) {
      for (const service of cluster.services) {
        const reconciler = this.#services.get(service.uid);
        if (reconciler) reconciler.update(service);
        else this.#services.set(service.uid, new ServiceReconciler(service, this.#dependencies));
      }
      const live = new Set(cluster.services.map(({ uid }) => uid));
      for (const uid of this.#services.keys()) if (!live.has(uid)) this.#services.delete(uid);
    }
    const noted = this.#nodesChangedAt > this.#readFrom;
    if (!noted && before && cluster.services.length > 0 && !sameBackends(before.nodes, cluster.nodes)) {
      this.#nodesChangedAt = performance.now();
    }
    return cluster;
  }

  #nextReadAt(): number {
    const asked = [
      ...this.#services.values().flatMap(({ busy, readAfter }) => (busy ? [] : [readAfter])),
      this.#nodesChangedAt,
    ].filter((at) => at >= this.#readFrom);
    const due = asked.reduce(
      (first, at) => Math.min(first, at + GATHER_MS),
      Math.min(this.#resyncAt, this.#collector.readAt),
    );
    if (this.#readFailures > 0) return this.#retryReadAt;
    const restMs = Math.max(MIN_REST_MS, REST_PER_READING * (this.#readUntil - this.#readFrom));
    return this.#jobs.size > 0 ? Math.max(due, this.#readUntil + Math.min(restMs, 10_000)) : due;
  }

  async #read(): Promise<void> {
    const { outscale, host, cache, signal } = this.#dependencies;
    const cluster = this.#follow();
    const from = performance.now();
    if (from >= this.#resyncAt) this.#beginPeriodicPass(from);
    this.#readFrom = from;
    try {
      const reading = await readCloud(outscale, cluster, cache, signal);
      if (this.#jobs.size === 0 && this.#jobEndedAt < from) cache.forgetAllBut(reading.snapshot);
      this.#reading = { ...reading, from };
      this.#readFailures = 0;
      // A Service with writes to make does not wait behind those that are only being checked.
      this.#queue = reading.plan.services.toSorted(
        (a, b) => Number(a.writes.length === 0) - Number(b.writes.length === 0),
      );
      const collection = this.#collector.consider(reading, from);
      if (collection) this.#start(collection);
      this.#dispatch();
    } catch (error) {
      if (signal.aborted) return;
      // Failed logins have a rate limit of their own.
      const firstMs = isKind(error, "denied") ? 5000 : 250;
      this.#retryReadAt =
        performance.now() + backoff(++this.#readFailures, firstMs, Math.max(host.resyncMs, firstMs));
      outscale.log.warn(`Cannot read the cloud, and will try again: ${describeError(error)}`);
      if (this.#readFailures > 1 || isKind(error, "denied"))
        for (const reconciler of this.#services.values()) reconciler.readingFailed(error);
    }
    this.#readUntil = performance.now();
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
    const reading = this.#reading;
    if (!reading || this.#dependencies.signal.aborted) return;
    this.#queue = this.#queue.filter((plan) => {
      const { uid } = plan.model.service;
      const reconciler = this.#services.get(uid);
      if (!reconciler || reconciler.busy || reconciler.readAfter >= reading.from) return false;
      const job = reconciler.consider(plan, reading.snapshot);
      if (!job) return false;
      if (this.#jobs.size >= MAX_JOBS) return true;
      reconciler.busy = true;
      this.#start(job, () => {
        reconciler.busy = false;
        // A lookup changes nothing in the cloud, so its answer needs no new reading.
        const informed = plan.writes.length === 0 && this.#reading?.plan.again(uid);
        if (informed) this.#queue.unshift(informed);
      });
      return false;
    });
  }

  #start(work: () => Promise<void>, onEnd?: () => void): void {
    const job = work().finally(() => {
      this.#jobs.delete(job);
      this.#jobEndedAt = performance.now();
      onEnd?.();
      this.#dispatch();
      this.#trigger.fire();
    });
    this.#jobs.add(job);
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
