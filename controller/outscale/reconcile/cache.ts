// What no list shows, kept from one reading to the next.
import { isRefusal } from "../api/errors.ts";
import { DEFAULT_ATTRIBUTES, type Attributes, type Listener } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServiceModel } from "../plan/models.ts";
import type { Lookups, Snapshot } from "../plan/snapshot.ts";
import { ConfirmedWrites } from "./confirmed.ts";

const MAX_LISTENER_WAIT_PASSES = 32;

export class Cache implements Lookups {
  readonly attributes = new Map<string, Attributes>();
  readonly addresses = new Map<string, readonly string[]>();
  readonly owners = new Map<string, string>();
  readonly refusedVms = new Map<string, Map<string, string>>();
  readonly refusedListeners = new Map<
    string,
    { listeners: readonly Listener[]; reason: string; passes: number }
  >();
  readonly confirmed = new ConfirmedWrites();
  /** By load balancer name, the number of periodic passes that its last refused listeners had to wait. */
  readonly #listenerWaits = new Map<string, number>();
  readonly #outscale: OutscaleContext;

  constructor(outscale: OutscaleContext) {
    this.#outscale = outscale;
  }

  async readAttributes(loadBalancers: readonly string[], signal: AbortSignal): Promise<void> {
    for (const name of loadBalancers)
      this.attributes.set(name, await this.#outscale.reads.attributes(name, signal));
  }

  async readAddresses(dnsNames: readonly string[]): Promise<void> {
    for (const name of dnsNames) {
      const answers = await this.#outscale.resolve(name).catch((cause: unknown) => {
        throw new Error(`DNS has no address yet for ${name}. Check the controller's resolver if this lasts`, {
          cause,
        });
      });
      this.addresses.set(name, answers);
    }
  }

  /** What Go made has no UID tag, and one edit can take away both the status and the name that lead to it. */
  rememberOwner({ service, loadBalancers }: ServiceModel): void {
    for (const { dnsName } of loadBalancers) if (dnsName) this.owners.set(dnsName, service.uid);
  }

  refuseVms(loadBalancer: string, reasons: ReadonlyMap<string, string>): void {
    if (reasons.size > 0)
      this.refusedVms.set(loadBalancer, new Map([...(this.refusedVms.get(loadBalancer) ?? []), ...reasons]));
  }

  refuseListeners(loadBalancer: string, refused: readonly Listener[], reason: string): void {
    const passes = Math.min(2 * (this.#listenerWaits.get(loadBalancer) ?? 1), MAX_LISTENER_WAIT_PASSES);
    const earlier = this.refusedListeners.get(loadBalancer)?.listeners ?? [];
    const others = earlier.filter(({ port }) => !refused.some((item) => item.port === port));
    this.#listenerWaits.set(loadBalancer, passes);
    this.refusedListeners.set(loadBalancer, { listeners: [...others, ...refused], reason, passes });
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
    await send().catch((error: unknown) => {
      if (before && isRefusal(error)) this.attributes.set(write.loadBalancer, before);
      throw error;
    });
    if (write.call === "CreateLoadBalancer") this.attributes.set(write.loadBalancer, DEFAULT_ATTRIBUTES);
    else if (before) this.attributes.set(write.loadBalancer, { ...before, ...write.attributes });
  }

  forgetAllBut({ loadBalancers }: Snapshot): void {
    const dnsNames = new Set(loadBalancers.values().map(({ dnsName }) => dnsName));
    for (const map of [this.attributes, this.refusedListeners, this.#listenerWaits])
      for (const name of map.keys()) if (!loadBalancers.has(name)) map.delete(name);
    for (const map of [this.addresses, this.owners])
      for (const name of map.keys()) if (!dnsNames.has(name)) map.delete(name);
  }
}
