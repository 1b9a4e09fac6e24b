// Staying inside Azure's rate limits, and keeping quiet once it says that we did not.
import { TokenBucket } from "../../http/rate-limit.ts";
import { pause } from "../../time.ts";
import { codesOf, retryAfterMs } from "./replies.ts";
import type { Target } from "./target.ts";
import type { HttpReply } from "../http.ts";

export type RequestKind = "read" | "write" | "delete";

const DEFAULT_WAIT_MS = 5000;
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

/** Writes and deletes share a gate, as they share Microsoft.Network's limit. */
function gatesOf(kind: RequestKind, { subscription, provider }: Target): [all: string, own: string] {
  const all = `${subscription} ${kind === "read" ? "read" : "write"}`;
  return [all, `${all} ${provider}`];
}

/** One for the process, so that a config reload forgets no wait. */
export class Throttle {
  readonly #buckets = new Map<string, TokenBucket>();
  readonly #closedUntil = new Map<string, number>();

  /** How long the gate for such a request stays closed. */
  closedForMs(kind: RequestKind, target: Target): number {
    const ends = gatesOf(kind, target).map((gate) => this.#closedUntil.get(gate) ?? 0);
    return Math.max(Math.max(...ends) - performance.now(), 0);
  }

  /** Waits for the gate and the buckets. The gate may have closed again by then. */
  async admit(kind: RequestKind, target: Target, signal: AbortSignal): Promise<void> {
    while (this.closedForMs(kind, target) > 0) {
      await pause(Math.ceil(this.closedForMs(kind, target)), signal);
      signal.throwIfAborted();
    }
    for (const [index, { size, perSecond, covers }] of LIMITS.entries()) {
      if (!covers(kind, target)) continue;
      const name = `${target.subscription} ${index}`;
      const bucket = this.#buckets.get(name) ?? new TokenBucket(perSecond, size * HEADROOM);
      this.#buckets.set(name, bucket);
      await bucket.take(signal);
    }
  }

  /** Closes the gate after a throttled reply, and returns for how long. */
  close(kind: RequestKind, target: Target, reply: HttpReply): number {
    const [all, own] = gatesOf(kind, target);
    // Compute's own limits are tight, and must not hold up load balancers.
    const byCompute =
      isCompute(target) &&
      ("x-ms-ratelimit-remaining-resource" in reply.headers ||
        codesOf(reply).includes("OperationNotAllowed"));
    const gate = byCompute ? own : all;
    const waitMs = retryAfterMs(reply) ?? DEFAULT_WAIT_MS;
    this.#closedUntil.set(gate, Math.max(this.#closedUntil.get(gate) ?? 0, performance.now() + waitMs));
    return waitMs;
  }
}
