// What no list shows, kept from one reading to the next.
import { DEFAULT_ATTRIBUTES, type Attributes, type Listener } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServiceModel } from "../plan/ownership.ts";
import type { Lookups, Snapshot } from "../plan/snapshot.ts";
import { namesToResolve } from "../plan/status.ts";

const MAX_LISTENER_WAIT_PASSES = 32;

export class Cache implements Lookups {
  readonly attributes = new Map<string, Attributes>();
  readonly addresses = new Map<string, readonly string[]>();
  readonly refusedVms = new Map<string, Map<string, string>>();
  readonly refusedListeners = new Map<
    string,
    { listeners: readonly Listener[]; reason: string; passes: number }
  >();
  /** By load balancer name, the number of periodic passes that its last refused listeners had to wait. */
  readonly #listenerWaits = new Map<string, number>();
  readonly #outscale: OutscaleContext;

  constructor(outscale: OutscaleContext) {
    this.#outscale = outscale;
  }

  lacksAttributes({ instances }: ServiceModel): boolean {
    return instances.some((loadBalancer) => loadBalancer && !this.attributes.has(loadBalancer.name));
  }

  lacksAddresses(model: ServiceModel): boolean {
    return namesToResolve(model).some((name) => !this.addresses.has(name));
  }

  async readAttributes({ instances }: ServiceModel, signal: AbortSignal): Promise<void> {
    for (const { name } of instances.filter((loadBalancer) => loadBalancer !== undefined)) {
      this.attributes.set(name, await this.#outscale.reads.attributes(name, signal));
    }
  }

  async readAddresses(model: ServiceModel): Promise<void> {
    for (const name of namesToResolve(model)) {
      const answers = await this.#outscale.resolve(name).catch((cause: unknown) => {
        throw new Error(`DNS has no address yet for ${name}. Check the controller's resolver if this lasts`, {
          cause,
        });
      });
      this.addresses.set(name, answers);
    }
  }

  refuseVms(loadBalancer: string, reasons: ReadonlyMap<string, string>): void {
    if (reasons.size > 0)
      this.refusedVms.set(loadBalancer, new Map([...(this.refusedVms.get(loadBalancer) ?? []), ...reasons]));
  }

  refuseListeners(loadBalancer: string, listeners: readonly Listener[], reason: string): void {
    const passes = Math.min(2 * (this.#listenerWaits.get(loadBalancer) ?? 1), MAX_LISTENER_WAIT_PASSES);
    this.#listenerWaits.set(loadBalancer, passes);
    this.refusedListeners.set(loadBalancer, { listeners, reason, passes });
  }

  forgetRefusedListeners(loadBalancer: string): void {
    this.refusedListeners.delete(loadBalancer);
    this.#listenerWaits.delete(loadBalancer);
  }

  /** At each periodic pass, so that what was refused is tried again. */
  ageRefusals(): void {
    this.refusedVms.clear();
    for (const [name, refusal] of this.refusedListeners)
      if (--refusal.passes <= 0) this.refusedListeners.delete(name);
  }

  /** Forgets what `write` is about to change, since it may take effect and still seem to fail. */
  async during(write: Write, send: () => Promise<void>): Promise<void> {
    if (write.call !== "CreateLoadBalancer" && write.call !== "ModifyLoadBalancerAttributes") return send();
    const before = this.attributes.get(write.loadBalancer);
    this.attributes.delete(write.loadBalancer);
    if (write.call === "CreateLoadBalancer") this.refusedVms.delete(write.loadBalancer);
    await send();
    if (write.call === "CreateLoadBalancer") this.attributes.set(write.loadBalancer, DEFAULT_ATTRIBUTES);
    else if (before) this.attributes.set(write.loadBalancer, { ...before, ...write.attributes });
  }

  /** Only while nothing is being created, or a new load balancer would be forgotten too. */
  forgetAllBut({ loadBalancers }: Snapshot): void {
    const dnsNames = new Set(loadBalancers.values().map(({ dnsName }) => dnsName));
    for (const name of this.attributes.keys()) if (!loadBalancers.has(name)) this.attributes.delete(name);
    for (const name of this.#listenerWaits.keys())
      if (!loadBalancers.has(name)) this.forgetRefusedListeners(name);
    for (const name of this.addresses.keys()) if (!dnsNames.has(name)) this.addresses.delete(name);
  }
}
