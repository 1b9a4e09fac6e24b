// Where the routes lead that no Node accounts for. The cloud is asked only when nothing else shows it.
import type { Clock } from "../../shared/time.ts";
import type { Destination, Route, RouteTable } from "../cloud/routes.ts";
import type { Node } from "../cluster/node.ts";
import { signature, orUnknown } from "../cloud/route-proof.ts";

/** An answer that allows a removal is good for this long. */
const FRESH_MS = 30_000;
const SLOWEST_MS = 30 * 60_000;
/** For a route that keeps a node from having its own. */
const SLOWEST_BLOCKING_MS = 60_000;

interface Entry {
  answer?: Destination;
  answeredAt: number;
  answers: number;
  waitMs: number;
}

export class DestinationCache {
  readonly #table: RouteTable;
  readonly #onAnswer: () => void;
  readonly #clock: Clock;
  #entries = new Map<string, Entry>();
  /** The routes in the table that have been seen to serve one of our Nodes. */
  #served = new Set<string>();

  constructor(table: RouteTable, onAnswer: () => void, clock: Clock) {
    this.#table = table;
    this.#onAnswer = onAnswer;
    this.#clock = clock;
  }

  get(route: Route): Destination | undefined {
    if (this.#served.has(signature(route))) return { owner: "us" };
    const { answer, answeredAt = 0 } = this.#entries.get(signature(route)) ?? {};
    const allowsRemoval = answer?.owner === "us" || answer?.owner === "nobody";
    return allowsRemoval && this.#clock.now() - answeredAt >= FRESH_MS ? undefined : answer;
  }

  /** Notes routes as ours, and forgets those that are no longer among `present`. */
  remember(serving: readonly Route[], present?: readonly Route[]): void {
    if (present) this.#served = this.#served.intersection(new Set(present.map(signature)));
    for (const route of serving) this.#served.add(signature(route));
  }

  /** Starts the lookups that are due, and returns when to be called again. */
  refresh(
    asked: ReadonlyMap<Route, { blocking: boolean }>,
    nodes: readonly Node[],
    signal: AbortSignal,
  ): number {
    const entries = new Map<string, Entry>();
    const due = new Map<Route, Entry>();
    let next = Infinity;
    for (const [route, { blocking }] of asked) {
      const key = signature(route);
      if (this.#served.has(key)) continue;
      const entry = this.#entries.get(key) ?? { answeredAt: -Infinity, answers: 0, waitMs: 0 };
      entries.set(key, entry);
      const waitMs = Math.min(entry.waitMs, blocking ? SLOWEST_BLOCKING_MS : Infinity);
      if (entry.answeredAt + waitMs <= this.#clock.now()) due.set(route, entry);
      else next = Math.min(next, entry.answeredAt + waitMs);
    }
    this.#entries = entries;
    if (due.size === 0) return next;
    const find = this.#table.destinations(nodes, signal);
    for (const [route, entry] of due) void this.#receive(entry, find(route));
    return next;
  }

  async #receive(entry: Entry, lookup: Promise<Destination>): Promise<void> {
    if (entry.answer?.owner === "us" || entry.answer?.owner === "nobody") entry.answer = undefined;
    entry.answeredAt = Infinity;
    const answer = await orUnknown(lookup);
    const firstMs = answer.owner === "unknown" ? 2000 : FRESH_MS;
    const stays = answer.owner === "another" || answer.owner === "unknown";
    // Without jitter, so that routes which were asked about together keep sharing their lists.
    entry.waitMs = stays ? Math.min(firstMs * 4 ** entry.answers++, SLOWEST_MS) : FRESH_MS;
    entry.answer = answer;
    entry.answeredAt = this.#clock.now();
    this.#onAnswer();
  }
}
