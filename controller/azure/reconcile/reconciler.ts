// Observe, plan, apply, report: again whenever the cluster changes, a read returns or a write ends.
import { keyOf, nameOf } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import { Trigger, pause } from "../../../shared/time.ts";
import type { ClusterExtras, ClusterState, LoadBalancerHost, Verdict } from "../../cloud/load-balancers.ts";
import type { Service, ServiceSpec } from "../../cluster/service.ts";
import type { AzureContext } from "../context.ts";
import { unreadable, type Stop } from "../plan/builder.ts";
import { hasSeveralBalancers } from "../plan/desired/placement.ts";
import { plan } from "../plan/plan.ts";
import { NODES, type History, type Plan, type Scope, type Write } from "../plan/types.ts";
import { ClusterMemory } from "./history.ts";
import { Inventory } from "./cache.ts";
import { Locker, LOCKER } from "./locker.ts";
import { operationFailures, operationSeconds } from "../metrics.ts";
import { Writer } from "./writer.ts";

/** How long the locker Lease is kept after the last write, to span the gaps between stages. */
const LINGER_MS = 1000;
const LOCKER_RETRY_MS = 2000;
const IN_DOUBT: Stop = { state: "waiting", message: "Azure to show the outcome of an earlier write" };

export function extrasFor({ config }: Pick<AzureContext, "config">): ClusterExtras {
  return {
    endpointNodes: hasSeveralBalancers(config),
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
  await new Engine(azure, host, signal).run();
}

/** VMs and zones hardly change by themselves, and their lists are long. */
const isSlowToChange = ({ id }: Scope): boolean =>
  /\/Microsoft\.Compute(\/virtualMachines)?$|^\/subscriptions\/[^/]+\/providers\//i.test(id);

class Engine {
  readonly #azure: AzureContext;
  readonly #host: LoadBalancerHost;
  readonly #signal: AbortSignal;
  readonly #trigger = new Trigger();
  readonly #memory = new ClusterMemory();
  readonly #inventory: Inventory;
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
  #tidy = false;
  #resyncs = 0;
  #resyncAt = 0;
  /** It starts out due, in case a predecessor was killed while it held the Lease. */
  #releaseAt = 0;
  #lockedOut: { stop: Stop; until: number } | undefined;

  constructor(azure: AzureContext, host: LoadBalancerHost, signal: AbortSignal) {
    const context = { arm: azure.arm, log: host.log, signal, onChange: this.#trigger.fire };
    this.#azure = azure;
    this.#host = host;
    this.#signal = signal;
    this.#inventory = new Inventory(context);
    this.#writer = new Writer({ ...context, inventory: this.#inventory });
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
    const inventory = this.#inventory;
    const cluster = this.#host.state();
    if (this.#memory.observe(cluster, () => inventory.tick())) inventory.hurry();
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
      observed: inventory.observed,
      history: this.#history(now),
    });
    this.#spreadOver = next.spreadOver;
    this.#writer.retain(next.outstanding);
    const writes = this.#writer.select(next.writes);
    const { held } = this.#locker;
    if (held) for (const write of writes) void this.#apply(write, cluster);
    if (held && inventory.writes.length > 0) this.#releaseAt = now + LINGER_MS;
    if (writes.length === 0) this.#lockedOut = undefined;
    for (const key of inventory.changedByOthers)
      if (!next.outstanding.has(key)) inventory.changedByOthers.delete(key);
    this.#report(cluster, next);

    const lockerAt = writes.length > 0 && !held ? (this.#lockedOut?.until ?? now) : Infinity;
    const timers = [this.#resyncAt, this.#releaseAt, lockerAt, this.#memory.nextDoubtEndsAt].map(
      (at) => at - now,
    );
    return {
      wait: Math.min(inventory.satisfy(next.needs), this.#writer.batches.nextRetry(now), ...timers),
      wantsLocker: lockerAt <= now,
    };
  }

  #resync(now: number): void {
    const thorough = ++this.#resyncs % 30 === 0;
    this.#resyncAt = now + this.#host.resyncMs;
    this.#tidy = true;
    this.#spreadOver = undefined;
    this.#inventory.refresh((scope) => thorough || !isSlowToChange(scope));
  }

  #history(now: number): History {
    const [memory, { batches }] = [this.#memory, this.#writer];
    const running = this.#inventory.writes.flatMap((write) =>
      write.parties.map((party) => ({ party, write })),
    );
    const byParty = Map.groupBy(running, ({ party }) => party);
    const writesFor = (uid: string) => (byParty.get(uid) ?? []).map(({ write }) => write);
    return {
      seenAt: (uid) => memory.seenAt(uid),
      overtaken: (uid) => writesFor(uid).some((write) => this.#writer.plannedAt(write) < memory.seenAt(uid)),
      inherited: (uid) => memory.inherited(uid),
      writing: (resource) => this.#inventory.writing(resource),
      placedOn: (uid) =>
        writesFor(uid).find(({ kind, method }) => kind === "load balancer" && method === "PUT")?.id,
      admit: (resource, parties) => batches.admit(resource, parties, now),
      failure: (resource, party) => batches.failure(resource, party),
      filling: (pool) => this.#filling.has(pool),
      shaken: batches.failing(NODES),
      spreadOver: this.#spreadOver,
      departed: memory.departed,
      tidy: this.#tidy || memory.stirred,
    };
  }

  async #apply(write: Write, { services }: ClusterState): Promise<void> {
    const parties = new Set(write.parties);
    const concerned = services.filter(({ uid }) => parties.has(uid));
    const drifted = this.#inventory.changedByOthers.delete(keyOf(write.resource))
      ? concerned.filter(({ spec }) => this.#served.has(spec))
      : [];
    const up = parties.has(NODES) ? services.filter(({ spec }) => this.#served.has(spec)) : [];
    this.#tidy = true;
    for (const pool of write.createsPools ?? []) this.#filling.add(keyOf(pool));
    if (!(await this.#writer.run(write))) {
      if (drifted.length > 0) this.#inventory.changedByOthers.add(keyOf(write.resource));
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
    const obstacle = this.#lockedOut?.stop ?? this.#unreadResult();
    const quiet = !next.poolsBusy && this.#inventory.writes.length === 0;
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
  #unreadResult(): Stop | undefined {
    for (const {
      outdates: [scope],
      parties,
    } of this.#inventory.writes) {
      const error = this.#inventory.observed.get(keyOf(scope.id))?.error;
      if (error && !parties.includes(NODES)) return unreadable(scope, error.message);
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
    const lockOut = (stop: Stop) => {
      if (stop.message !== this.#lockedOut?.stop.message)
        this.#host.log.warn(`No load balancer can be written for now: ${stop.message}`);
      this.#lockedOut = { stop, until: Date.now() + LOCKER_RETRY_MS };
    };
    try {
      const attempt = await this.#locker.take();
      if (!attempt.taken) {
        lockOut({ state: "waiting", message: `${attempt.holder} to release ${LOCKER}` });
        return;
      }
      if (attempt.afterAnother) this.#inventory.refresh(() => true);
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
