// Staying inside Azure's rate limits, and keeping quiet once it says that we did not.
import { TokenBucket } from "../../http/rate-limit.ts";
import { pause, systemClock, type Clock } from "../../time.ts";
import type { ArmMethod } from "./arm.ts";
import { scopesOf, type Scope } from "./scopes.ts";
import type { Target } from "./target.ts";

type RequestKind = "read" | "write" | "delete";

/** Requests bunch up on their way, so a little of each bucket is left unused. */
const HEADROOM = 0.95;

interface Limit {
  readonly size: number;
  readonly perSecond: number;
  readonly covers: (kind: RequestKind, target: Target) => boolean;
}

const isNetwork = (target: Target) => target.provider === "microsoft.network";
const isCompute = (target: Target) => target.provider === "microsoft.compute";

/** Azure's documented limits for a subscription, slowest first. Those for one resource show as 429s. */
const LIMITS: readonly Limit[] = [
  { size: 1000, perSecond: 1000 / 300, covers: (kind, to) => kind !== "read" && isNetwork(to) },
  { size: 900, perSecond: 300 / 60, covers: (kind, to) => kind === "read" && isCompute(to) && isTopList(to) },
  { size: 1500, perSecond: 500 / 60, covers: (kind, to) => kind !== "read" && isCompute(to) },
  { size: 200, perSecond: 10, covers: (kind) => kind === "write" },
  { size: 200, perSecond: 10, covers: (kind) => kind === "delete" },
  { size: 250, perSecond: 25, covers: (kind) => kind === "read" },
];

function isTopList({ isCollection, type }: Target): boolean {
  return isCollection && !type.includes("/");
}

/** One for the process, so that a config reload forgets no wait. */
export class Throttle {
  readonly #clock: Clock;
  /** By subscription, one for each limit. */
  readonly #buckets = new Map<string, readonly TokenBucket[]>();
  readonly #pauses = new Map<string, { readonly until: number; readonly date: Date }>();

  constructor(clock = systemClock) {
    this.#clock = clock;
  }

  /** When the last pause that covers such a request ends. */
  pausedUntil(method: ArmMethod, target: Target): Date | undefined {
    return this.#pauseOf(method, target)?.date;
  }

  /** Waits for the pauses and the buckets. Another pause may have begun by then. */
  async admit(method: ArmMethod, target: Target, signal: AbortSignal): Promise<void> {
    const clock = this.#clock;
    for (let paused; (paused = this.#pauseOf(method, target));) {
      await pause(Math.ceil(paused.until - clock.now()), signal, clock);
      signal.throwIfAborted();
    }
    for (const bucket of this.#bucketsOf(method, target)) await bucket.take(signal);
  }

  /** How long until the buckets would admit so many such requests at once. */
  msUntilRoom(method: ArmMethod, target: Target, count: number): number {
    return Math.max(0, ...this.#bucketsOf(method, target).map((bucket) => bucket.msUntil(count)));
  }

  /** Holds back what shares `scope` with such a request. Returns false if that was paused already. */
  pause(method: ArmMethod, target: Target, scope: Scope, waitMs: number): boolean {
    const now = this.#clock.now();
    for (const [key, { until }] of this.#pauses) if (until <= now) this.#pauses.delete(key);
    const key = scopesOf(method, target)[scope];
    const earlier = this.#pauses.get(key);
    // The date is fixed here, so that a message which quotes it stays the same.
    const date = new Date(this.#clock.date().getTime() + waitMs);
    if (!earlier || earlier.until < now + waitMs) this.#pauses.set(key, { until: now + waitMs, date });
    return !earlier;
  }

  #bucketsOf(method: ArmMethod, target: Target): TokenBucket[] {
    const kind = method === "GET" ? "read" : method === "DELETE" ? "delete" : "write";
    const all =
      this.#buckets.get(target.subscription) ??
      LIMITS.map(({ size, perSecond }) => new TokenBucket(perSecond, size * HEADROOM, this.#clock));
    this.#buckets.set(target.subscription, all);
    return all.filter((_, at) => LIMITS[at]?.covers(kind, target));
  }

  #pauseOf(method: ArmMethod, target: Target) {
    if (this.#pauses.size === 0) return undefined;
    return Object.values(scopesOf(method, target))
      .flatMap((key) => this.#pauses.get(key) ?? [])
      .filter(({ until }) => until > this.#clock.now())
      .sort((a, b) => b.until - a.until)[0];
  }
}
