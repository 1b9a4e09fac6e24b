// When a batch of new Services leaves. The addresses of a burst come close together, and a write that left with the
// first would make all the others sit through it.
import { keyOf } from "../../../shared/azure/resource-id.ts";
import type { Write } from "../plan/types.ts";

const isNewAddress = ({ kind, create }: Write): boolean => kind === "public IP" && create === true;

export class Gathering {
  /** When the next wait runs out, by the clock. */
  dueAt = Infinity;
  /** When each address that is being made was begun. */
  #begun = new Map<Write, number>();
  /** How long the last one took. Waiting longer than that gains nothing. */
  #tookMs = 0;
  /** By resource. Addresses that are begun during a wait belong to the next write. */
  #waits = new Map<string, { readonly for: readonly Write[]; readonly until: number }>();

  /** Of the writes that could start, those that should. Only one that is for new Services alone ever waits. */
  pass(
    ready: readonly Write[],
    running: readonly Write[],
    isNew: (uid: string) => boolean,
    now: number,
  ): Write[] {
    const [begun, waits] = [this.#begun, this.#waits];
    this.#begun = new Map(
      [...running, ...ready].filter(isNewAddress).map((write) => [write, begun.get(write) ?? now]),
    );
    for (const [write, at] of begun) if (!this.#begun.has(write)) this.#tookMs = now - at;
    this.#waits = new Map();
    this.dueAt = Infinity;
    return ready.filter(({ kind, id, requesters }) => {
      if ((kind !== "load balancer" && kind !== "security group") || !requesters.every(isNew)) return true;
      const wait = waits.get(keyOf(id)) ?? { for: [...this.#begun.keys()], until: now + this.#tookMs };
      if (now >= wait.until || !wait.for.some((write) => this.#begun.has(write))) return true;
      this.#waits.set(keyOf(id), wait);
      this.dueAt = Math.min(this.dueAt, wait.until);
      return false;
    });
  }
}
