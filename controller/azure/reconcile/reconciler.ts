// Observe, plan, apply, report: again whenever the cluster changes, a read returns or a write ends.
import { keyOf, nameOf } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import { Trigger, pause } from "../../../shared/time.ts";
import type { ClusterExtras, ClusterState, LoadBalancerHost, Verdict } from "../../cloud/load-balancers.ts";
import type { Service, ServiceSpec } from "../../cluster/service.ts";
import type { AzureContext } from "../context.ts";
import { unreadable, type Blocker } from "../plan/builder.ts";
import { plan } from "../plan/plan.ts";
import { NODES, type History, type Plan, type Write } from "../plan/types.ts";
import { operationFailures, operationSeconds } from "../metrics.ts";
import { hasSeveralLoadBalancers } from "../model/load-balancer-config.ts";
import type { ReadTarget } from "../model/read-targets.ts";
import { ClusterHistory } from "./history.ts";
import { Cache } from "./cache.ts";
import { Locker, LOCKER } from "./locker.ts";
import { Writer } from "./writer.ts";

/** How long the locker Lease is kept after the last write, to span the gaps between stages. */
const LINGER_MS = 1000;
const LOCKER_RETRY_MS = 2000;
const IN_DOUBT: Blocker = { state: "waiting", message: "Azure to show the outcome of an earlier write" };

export function extrasFor({ config }: Pick<AzureContext, "config">): ClusterExtras {
  return {
    endpointNodes: hasSeveralLoadBalancers(config),
    namespaceLabels: config.multipleStandardLoadBalancerConfigurations.some(
      (entry) => entry.serviceNamespaceSelector,
    ),
  };
}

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

class Reconciler {
  readonly #azure: AzureContext;
  readonly #host: LoadBalancerHost;
  readonly #signal: AbortSignal;
  readonly #trigger = new Trigger();
  readonly #memory = new ClusterHistory();
  readonly #cache: Cache;
  readonly #writer: Writer;
  readonly #locker: Locker;
  /** The version of each Service that was last seen through. */
  readonly #served = new WeakSet<ServiceSpec>();
  readonly #filling = new Set<string>();
  /** Services that were up when a pool last began to change. */
  readonly #awaitingNodes = new Set<ServiceSpec>();
  /** A load balancer that comes or goes moves no node by itself: it may be about to be undone. */
  #spreadOver: ReadonlySet<string> | undefined;
  #nodes: ClusterState["nodes"] | undefined;
  #removeOrphans = false;
  #resyncs = 0;
  #resyncAt = 0;
  /** It starts out due, in case a predecessor was killed while it held the Lease. */
  #releaseAt = 0;
  #lockedOut: { blocker: Blocker; until: number } | undefined;

  constructor(azure: AzureContext, host: LoadBalancerHost, signal: AbortSignal) {
    const context = { arm: azure.arm, log: host.log, signal, onChange: this.#trigger.fire };
    this.#azure = azure;
    this.#host = host;
    this.#signal = signal;
    this.#cache = new Cache(context);
    this.#writer = new Writer({ ...context, cache: this.#cache });
    this.#locker = new Locker(host.kube.fork(), signal);
  }

  async run(): Promise<void> {
    await this.#host.watch(this.#trigger.fire, extrasFor(this.#azure));
    this.#resyncAt = Date.now() + this.#host.resyncMs;
    while (!this.#signal.aborted) {
      const began = Date.now();
      const { wait, wantsLocker } = this.#step(began);
      const spent = Date.now() - began;
      if (wantsLocker) await this.#takeLocker();
      else if (this.#releaseAt <= began) await this.#releaseLocker();
      await this.#trigger.wait(this.#signal, wait - (Date.now() - began));
      // Lets changes that come together be planned together. The dearer a pass, the more should share it.
      await pause(Math.max(spent, 5, 5 * (spent - 40)), this.#signal);
    }
  }

  #step(now: number): { wait: number; wantsLocker: boolean } {
    const cache = this.#cache;
    const cluster = this.#host.state();
    if (this.#memory.observe(cluster, () => cache.tick())) cache.hurry();
    if (now >= this.#resyncAt) this.#resync(now);
    const syncing = cluster.services.some(
      ({ spec }) => spec.intent === "ensure" && !spec.local && !this.#served.has(spec),
    );
    if (syncing || cluster.nodes !== this.#nodes) this.#spreadOver = undefined;
    this.#nodes = cluster.nodes;

    const { config, clusterName } = this.#azure;
    const next = plan({
      config,
      clusterName,
      cluster,
      observed: cache.observed,
      history: this.#history(now),
    });
    this.#spreadOver = next.spreadOver;
    this.#writer.retain(next.outstanding);
    const writes = this.#writer.select(next.writes);
    const { held } = this.#locker;
    if (held) for (const write of writes) void this.#apply(write, cluster);
    if (held && cache.writes.length > 0) this.#releaseAt = now + LINGER_MS;
    if (writes.length === 0) this.#lockedOut = undefined;
    for (const key of cache.changedByOthers)
      if (!next.outstanding.has(key)) cache.changedByOthers.delete(key);
    this.#report(cluster, next);

    const lockerAt = writes.length > 0 && !held ? (this.#lockedOut?.until ?? now) : Infinity;
    const timers = [this.#resyncAt, this.#releaseAt, lockerAt, this.#memory.nextDoubtEndsAt].map(
      (at) => at - now,
    );
    return {
      wait: Math.min(cache.satisfy(next.needs), this.#writer.batches.nextRetry(now), ...timers),
      wantsLocker: lockerAt <= now,
    };
  }

  #resync(now: number): void {
    const thorough = ++this.#resyncs % 30 === 0;
    this.#resyncAt = now + this.#host.resyncMs;
    this.#removeOrphans = true;
    this.#spreadOver = undefined;
    this.#cache.refresh((scope) => thorough || !isSlowToChange(scope));
  }

  #history(now: number): History {
    const [memory, { batches }] = [this.#memory, this.#writer];
    const running = this.#cache.writes.flatMap((write) =>
      write.requesters.map((requester) => ({ requester, write })),
    );
    const byRequester = Map.groupBy(running, ({ requester }) => requester);
    const writesFor = (uid: string) => (byRequester.get(uid) ?? []).map(({ write }) => write);
    return {
      seenAt: (uid) => memory.seenAt(uid),
      hasOlderWrite: (uid) =>
        writesFor(uid).some((write) => this.#writer.plannedAt(write) < memory.seenAt(uid)),
      inherited: (uid) => memory.inherited(uid),
      writing: (resource) => this.#cache.writing(resource),
      placedOn: (uid) =>
        writesFor(uid).find(({ kind, method }) => kind === "load balancer" && method === "PUT")?.id,
      selectBatch: (resource, requesters) => batches.selectBatch(resource, requesters, now),
      failure: (resource, requester) => batches.failure(resource, requester),
      isFilling: (pool) => this.#filling.has(pool),
      failedNodeWrites: batches.failing(NODES),
      spreadOver: this.#spreadOver,
      departed: memory.departed,
      removeOrphans: this.#removeOrphans || memory.stirred,
    };
  }

  async #apply(write: Write, { services }: ClusterState): Promise<void> {
    const requesters = new Set(write.requesters);
    const concerned = services.filter(({ uid }) => requesters.has(uid));
    const drifted = this.#cache.changedByOthers.delete(keyOf(write.resource))
      ? concerned.filter(({ spec }) => this.#served.has(spec))
      : [];
    const up = requesters.has(NODES) ? services.filter(({ spec }) => this.#served.has(spec)) : [];
    this.#removeOrphans = true;
    for (const pool of write.createsPools ?? []) this.#filling.add(keyOf(pool));
    if (!(await this.#writer.run(write))) {
      if (drifted.length > 0) this.#cache.changedByOthers.add(keyOf(write.resource));
      this.#memory.doubt(concerned.filter(({ spec }) => spec.intent === "ensure"));
      operationFailures.inc(this.#labels(concerned[0]));
      return;
    }
    const message = `Something else changed ${write.kind} ${nameOf(write.resource)}. This Service's part of it has been put back.`;
    for (const service of drifted)
      this.#host.announce(service, { type: "Warning", reason: "DriftRepaired", message });
    for (const { spec } of up) this.#awaitingNodes.add(spec);
  }

  #report({ services }: ClusterState, next: Plan): void {
    const obstacle = this.#lockedOut?.blocker ?? this.#unreadResult();
    const quiet = !next.poolsBusy && this.#cache.writes.length === 0;
    for (const service of services) {
      const planned = next.verdicts.get(service.uid);
      if (!planned) continue;
      let verdict: Verdict = planned;
      if (planned.state === "released" && this.#memory.inDoubt(service.uid))
        verdict = { ...planned, ...IN_DOUBT };
      else if (planned.state === "waiting" && obstacle && !this.#served.has(service.spec))
        verdict = { ...planned, ...obstacle };
      this.#host.report(service, verdict);
      if (verdict.state !== "ready" && verdict.state !== "released") continue;
      if (!this.#served.has(service.spec))
        operationSeconds.observe(this.#labels(service), this.#memory.secondsSinceChange(service.uid));
      this.#served.add(service.spec);
      if (quiet && this.#awaitingNodes.has(service.spec)) {
        this.#host.announce(service, {
          type: "Normal",
          reason: "UpdatedLoadBalancer",
          message: "Updated load balancer with new hosts",
        });
      }
    }
    if (!quiet) return;
    this.#awaitingNodes.clear();
    this.#filling.clear();
  }

  /** Why a write that has ended cannot be confirmed. */
  #unreadResult(): Blocker | undefined {
    for (const {
      outdates: [scope],
      requesters,
    } of this.#cache.writes) {
      const error = this.#cache.observed.get(keyOf(scope.id))?.error;
      if (error && !requesters.includes(NODES)) return unreadable(scope, error.message);
    }
    return undefined;
  }

  #labels(service: Service | undefined) {
    const { resourceGroup, networkResourceSubscriptionID } = this.#azure.config;
    const change = service
      ? { ensure: "ensure_loadbalancer", release: "ensure_loadbalancer_deleted" }[service.spec.intent]
      : "update_loadbalancer";
    return {
      request: `services_${change}`,
      resource_group: resourceGroup,
      subscription_id: networkResourceSubscriptionID,
      source: "",
    };
  }

  async #takeLocker(): Promise<void> {
    const lockOut = (blocker: Blocker) => {
      if (blocker.message !== this.#lockedOut?.blocker.message)
        this.#host.log.warn(`No load balancer can be written for now: ${blocker.message}`);
      this.#lockedOut = { blocker, until: Date.now() + LOCKER_RETRY_MS };
    };
    try {
      const attempt = await this.#locker.take();
      if (!attempt.taken) {
        lockOut({ state: "waiting", message: `${attempt.holder} to release ${LOCKER}` });
        return;
      }
      if (attempt.afterAnother) this.#cache.refresh(() => true);
      this.#lockedOut = undefined;
      this.#releaseAt = Date.now() + LINGER_MS;
    } catch (error) {
      if (!this.#signal.aborted)
        lockOut({ state: "failed", message: `Cannot take ${LOCKER}: ${describeError(error)}` });
    }
  }

  async #releaseLocker(): Promise<void> {
    this.#releaseAt = Infinity;
    await this.#locker.release().catch((error: unknown) => {
      this.#host.log.debug(`Cannot release ${LOCKER}: ${describeError(error)}`);
      this.#releaseAt = Date.now() + 10 * LOCKER_RETRY_MS;
    });
  }
}
