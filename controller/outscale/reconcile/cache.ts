// What no list shows, kept from one reading to the next.
import { DEFAULT_ATTRIBUTES, type Attributes, type Listener } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { Holding } from "../plan/ownership.ts";
import type { Lookups, Snapshot } from "../plan/snapshot.ts";
import { namesToResolve } from "../plan/status.ts";

const MAX_LISTENER_WAIT_PASSES = 32;

export class Memory implements Lookups {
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

  lacksAttributes({ instances }: Holding): boolean {
    return instances.some((balancer) => balancer && !this.attributes.has(balancer.name));
  }

  lacksAddresses(holding: Holding): boolean {
    return namesToResolve(holding).some((name) => !this.addresses.has(name));
  }

  async readAttributes({ instances }: Holding, signal: AbortSignal): Promise<void> {
    for (const { name } of instances.filter((balancer) => balancer !== undefined)) {
      this.attributes.set(name, await this.#outscale.reads.attributes(name, signal));
    }
  }

  async readAddresses(holding: Holding): Promise<void> {
    for (const name of namesToResolve(holding)) {
      const answers = await this.#outscale.resolve(name).catch((cause: unknown) => {
        throw new Error(`DNS has no address yet for ${name}. Check the controller's resolver if this lasts`, {
          cause,
        });
      });
      this.addresses.set(name, answers);
    }
  }

  refuseVms(balancer: string, reasons: ReadonlyMap<string, string>): void {
    if (reasons.size > 0)
      this.refusedVms.set(balancer, new Map([...(this.refusedVms.get(balancer) ?? []), ...reasons]));
  }

  refuseListeners(balancer: string, listeners: readonly Listener[], reason: string): void {
    const passes = Math.min(2 * (this.#listenerWaits.get(balancer) ?? 1), MAX_LISTENER_WAIT_PASSES);
    this.#listenerWaits.set(balancer, passes);
    this.refusedListeners.set(balancer, { listeners, reason, passes });
  }

  forgetRefusedListeners(balancer: string): void {
    this.refusedListeners.delete(balancer);
    this.#listenerWaits.delete(balancer);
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
    const before = this.attributes.get(write.balancer);
    this.attributes.delete(write.balancer);
    if (write.call === "CreateLoadBalancer") this.refusedVms.delete(write.balancer);
    await send();
    if (write.call === "CreateLoadBalancer") this.attributes.set(write.balancer, DEFAULT_ATTRIBUTES);
    else if (before) this.attributes.set(write.balancer, { ...before, ...write.attributes });
  }

  /** Only while nothing is being created, or a new load balancer would be forgotten too. */
  forgetAllBut({ balancers }: Snapshot): void {
    const dnsNames = new Set(balancers.values().map(({ dnsName }) => dnsName));
    for (const name of this.attributes.keys()) if (!balancers.has(name)) this.attributes.delete(name);
    for (const name of this.#listenerWaits.keys())
      if (!balancers.has(name)) this.forgetRefusedListeners(name);
    for (const name of this.addresses.keys()) if (!dnsNames.has(name)) this.addresses.delete(name);
  }
}
