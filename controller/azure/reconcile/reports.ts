// Passes a plan's verdicts on, with what only the reconciler knows: throttling, lagging reads and doubt.
import { keyOf, nameOf, collectionOf } from "../../../shared/azure/resource-id.ts";
import type { LoadBalancerHost, Verdict, Progress } from "../../cloud/load-balancers.ts";
import type { ServiceSpec, Service } from "../../cluster/service.ts";
import type { AzureContext } from "../context.ts";
import { NODES, type Plan, type Write, type AwaitedResource } from "../plan/types.ts";
import { operationSeconds, operationFailures } from "../metrics.ts";
import { unreadable } from "../plan/builder.ts";
import { single } from "../model/read-targets.ts";
import type { Cache } from "./cache.ts";
import type { ClusterHistory } from "./history.ts";
import type { Locker } from "./locker.ts";
import type { Writer } from "./writer.ts";

const IN_DOUBT = { state: "waiting", message: "Azure to show the outcome of an earlier write" } as const;

interface Sources {
  readonly azure: AzureContext;
  readonly host: LoadBalancerHost;
  readonly cache: Cache;
  readonly history: ClusterHistory;
  readonly locker: Locker;
  readonly writer: Writer;
}

export class Reports {
  readonly #sources: Sources;
  /** The version of each Service that was last seen through. */
  readonly #served = new WeakSet<ServiceSpec>();
  /** Services that were up when a pool last began to change. */
  readonly #awaitingNodes = new Set<ServiceSpec>();
  #wrongIdentity: string | undefined;

  constructor(sources: Sources) {
    this.#sources = sources;
  }

  isServed({ spec }: Service): boolean {
    return this.#served.has(spec);
  }

  /** `quiet` says that no pool is changing and nothing is being written. */
  send(services: readonly Service[], plan: Plan, quiet: boolean): void {
    const { host, history } = this.#sources;
    if (plan.wrongIdentity && plan.wrongIdentity !== this.#wrongIdentity) host.log.error(plan.wrongIdentity);
    this.#wrongIdentity = plan.wrongIdentity;
    for (const service of services) {
      const planned = plan.verdicts.get(service.uid);
      if (!planned) continue;
      const verdict = {
        ...planned,
        ...this.#correction(service, planned, plan.awaited.get(service.uid)),
      };
      host.report(service, verdict);
      if (!("ingress" in verdict) && verdict.state !== "released") continue;
      if (!this.isServed(service))
        operationSeconds.observe(this.#labels(service), history.secondsSinceChange(service.uid));
      this.#served.add(service.spec);
      if (quiet && this.#awaitingNodes.has(service.spec))
        host.announce(service, {
          type: "Normal",
          reason: "UpdatedLoadBalancer",
          message: "Updated load balancer with new hosts",
        });
    }
    if (quiet) this.#awaitingNodes.clear();
  }

  /** Call it as a write begins, and what it returns once that has ended. */
  follow(write: Write, concerned: readonly Service[], all: readonly Service[]): (succeeded: boolean) => void {
    const { cache, host } = this.#sources;
    const key = keyOf(write.resource);
    const drifted = cache.changedByOthers.delete(key)
      ? concerned.filter((service) => this.isServed(service))
      : [];
    const movesNodes =
      write.kind !== "security group" && write.requesters.some((requester) => requester.startsWith(NODES));
    const up = movesNodes ? all.filter((service) => this.isServed(service)) : [];
    return (succeeded) => {
      if (!succeeded) {
        if (drifted.length > 0) cache.changedByOthers.add(key);
        operationFailures.inc(this.#labels(concerned[0]));
        return;
      }
      const message = `Something else changed ${write.kind} ${nameOf(write.resource)}. This Service's part of it has been put back.`;
      for (const service of drifted)
        host.announce(service, { type: "Warning", reason: "DriftRepaired", message });
      for (const { spec } of up) this.#awaitingNodes.add(spec);
    };
  }

  #correction(
    service: Service,
    planned: Verdict,
    awaited: AwaitedResource | undefined,
  ): Progress | undefined {
    const { azure, cache, history, locker, writer } = this.#sources;
    if (planned.state === "released") return history.inDoubt(service.uid) ? IN_DOUBT : undefined;
    if (planned.state !== "waiting") return undefined;
    const methods = awaited?.readOnly ? (["GET"] as const) : (["PUT", "DELETE", "GET"] as const);
    const until = awaited && methods.map((method) => azure.arm.pausedUntil(method, awaited.id)).find(Boolean);
    if (until) {
      const time = new Date(Math.round(until.getTime() / 1000) * 1000).toISOString().replace(".000", "");
      return {
        state: "waiting",
        reason: "Throttled",
        message: `${planned.message}: Azure has throttled our requests until ${time}`,
      };
    }
    if (this.isServed(service)) return undefined;
    if (locker.blocker) return locker.blocker;
    if (awaited && writer.isQueued(awaited.id))
      return {
        state: "waiting",
        message: `${planned.message}: others are ahead of it in Azure's write budget`,
      };
    if (!awaited || awaited.readOnly || !cache.writing(awaited.id)) return undefined;
    const scope = cache.observed.has(keyOf(awaited.id)) ? awaited.id : collectionOf(awaited.id);
    const error = cache.observed.get(keyOf(scope))?.error;
    if (error) return unreadable(single(scope), error.message);
    return cache.lags(awaited.id)
      ? { state: "waiting", message: `${planned.message}: Azure's reads do not show our last write yet` }
      : undefined;
  }

  #labels(service: Service | undefined) {
    const { resourceGroup, networkResourceSubscriptionID } = this.#sources.azure.config;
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
}
