// What no list shows, kept from one reading to the next.
import { DEFAULT_ATTRIBUTES, type Attributes } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { Holding } from "../plan/ownership.ts";
import type { Lookups, Snapshot } from "../plan/snapshot.ts";
import { namesToResolve } from "../plan/status.ts";

export class Memory implements Lookups {
  readonly attributes = new Map<string, Attributes>();
  readonly addresses = new Map<string, readonly string[]>();
  readonly refusedVms = new Map<string, string>();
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

  /** Forgets what `write` is about to change, since it may take effect and still seem to fail. */
  async during(write: Write, send: () => Promise<void>): Promise<void> {
    if (write.call !== "CreateLoadBalancer" && write.call !== "ModifyLoadBalancerAttributes") return send();
    const before = this.attributes.get(write.balancer);
    this.attributes.delete(write.balancer);
    await send();
    if (write.call === "CreateLoadBalancer") this.attributes.set(write.balancer, DEFAULT_ATTRIBUTES);
    else if (before) this.attributes.set(write.balancer, { ...before, ...write.attributes });
  }

  /** Only while nothing is being created, or a new load balancer would be forgotten too. */
  forgetAllBut({ balancers }: Snapshot): void {
    const dnsNames = new Set(balancers.values().map(({ dnsName }) => dnsName));
    for (const name of this.attributes.keys()) if (!balancers.has(name)) this.attributes.delete(name);
    for (const name of this.addresses.keys()) if (!dnsNames.has(name)) this.addresses.delete(name);
  }
}
