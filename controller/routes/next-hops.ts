import { describeError } from "../../shared/errors.ts";
import { Trigger, type Clock } from "../../shared/time.ts";
import type { Node } from "../cluster/node.ts";
import type { HopAnswer } from "./plan.ts";
import type { NextHops, RouteTable } from "../cloud/routes.ts";

/** How long a write waits for the rest of a lookup's answers. Nodes that join meanwhile share the next lookup. */
const GATHER_MS = 500;

interface Entry {
  readonly identity: string;
  answer?: HopAnswer;
  answeredAt: number;
  doubts: number;
  retryAt: number;
}

/** All that a node's routes depend on. Nothing else about a Node is worth a new plan. */
export function routingIdentity(node: Node, table: RouteTable): string {
  return [node.uid, node.providerId, table.manages(node), ...node.podCidrs, ...node.internalIps].join(" ");
}

export function needsHops(node: Node, table: RouteTable): boolean {
  return node.podCidrs.length > 0 && table.manages(node);
}

/** Each node's addresses as the cloud has them. They are read again only when there is a reason to. */
export class NextHopCache {
  readonly #table: RouteTable;
  readonly #onAnswer: () => void;
  #entries = new Map<string, Entry>();
  readonly #answered: Trigger;
  readonly #clock: Clock;
  #awaited = 0;
  #askedAt = 0;

  constructor(table: RouteTable, onAnswer: () => void, clock: Clock) {
    this.#clock = clock;
    this.#answered = new Trigger(clock);
    this.#table = table;
    this.#onAnswer = onAnswer;
  }

  /** Gives the latest lookup a moment to finish. */
  async gather(signal: AbortSignal): Promise<void> {
    const until = this.#askedAt + GATHER_MS;
    while (this.#awaited > 0 && this.#clock.now() < until && !signal.aborted) {
      await this.#answered.wait(signal, until - this.#clock.now());
    }
  }

  get(node: Node): HopAnswer | undefined {
    const entry = this.#entries.get(node.name);
    return entry?.identity === routingIdentity(node, this.#table) ? entry.answer : undefined;
  }

  /** Drops the named nodes' answers if they are old, and returns the other names. */
  expire(names: readonly string[], maxAgeMs: number): string[] {
    const limit = this.#clock.now() - maxAgeMs;
    const isOld = (name: string) => (this.#entries.get(name)?.answeredAt ?? Infinity) < limit;
    const { old = [], fresh = [] } = Object.groupBy(names, (name) => (isOld(name) ? "old" : "fresh"));
    for (const name of old) this.#entries.delete(name);
    return fresh;
  }

  /** Starts the lookups that are due, and returns when to be called again. */
  refresh(nodes: readonly Node[], signal: AbortSignal): number {
    const now = this.#clock.now();
    const entries = new Map<string, Entry>();
    const due = new Map<Node, Entry>();
    let next = Infinity;
    for (const node of nodes.filter((item) => needsHops(item, this.#table))) {
      const identity = routingIdentity(node, this.#table);
      const known = this.#entries.get(node.name);
      const entry =
        known?.identity === identity ? known : { identity, answeredAt: Infinity, doubts: 0, retryAt: 0 };
      entries.set(node.name, entry);
      if (entry.retryAt <= now) due.set(node, entry);
      else next = Math.min(next, entry.retryAt);
    }
    this.#entries = entries;
    if (due.size > 0) {
      this.#askedAt = now;
      const answers = this.#table.nextHops([...due.keys()], signal);
      for (const [node, entry] of due) void this.#receive(node, entry, answers.get(node.name));
    }
    return next;
  }

  async #receive(node: Node, entry: Entry, answer: Promise<NextHops> | undefined): Promise<void> {
    entry.retryAt = Infinity;
    this.#awaited++;
    let longestWaitMs = 0;
    try {
      const hops = (await answer) ?? {};
      entry.answer = { hops };
      // The agent reads the same interface. If the two disagree, the cloud's answer may have been stale.
      const addresses = Object.values(hops);
      const agreed = addresses.filter((address) => node.internalIps.includes(address)).length;
      if (agreed < Math.min(node.podCidrs.length, node.internalIps.length)) longestWaitMs = 3_600_000;
      if (addresses.length < node.podCidrs.length) longestWaitMs = 300_000;
    } catch (error) {
      if (!entry.answer || "problem" in entry.answer) entry.answer = { problem: describeError(error) };
      longestWaitMs = 300_000;
    }
    entry.answeredAt = this.#clock.now();
    if (longestWaitMs > 0) {
      // On a grid and without jitter, so that nodes in the same trouble keep sharing one list.
      const waitMs = Math.min(1000 * 2 ** entry.doubts++, longestWaitMs);
      entry.retryAt = Math.round(entry.answeredAt / waitMs + 1) * waitMs;
    }
    this.#awaited--;
    this.#answered.fire();
    this.#onAnswer();
  }
}
