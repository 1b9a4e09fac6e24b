// A write that failed counts against that difference alone, which backs off while the others go on.
import { describeError } from "../../../shared/errors.ts";
import { backoff, type Clock } from "../../../shared/time.ts";
import type { Progress } from "../../cloud/load-balancers.ts";
import { GROUP_IN_USE, isKind, LOAD_BALANCER_BUSY, OutscaleError } from "../api/errors.ts";
import type { Write } from "../api/writes.ts";

export const MAX_POLL_MS = 10_000;
/** A race or a lost reply is usually settled by the next reading, and is not worth a Warning. */
const QUIET_FAILURES = 3;
/** A deleted load balancer holds its security group for a while: about five minutes of polls. */
const PATIENCE_FOR_GROUP = 36;

/** The same for all writes that mend one difference, whichever VMs or rules it takes by now. */
export function differenceOf(write: Write): string {
  const resource = "group" in write ? write.group : write.loadBalancer;
  const part = "port" in write ? write.port : "attributes" in write ? Object.keys(write.attributes)[0] : "";
  return [write.call, write.role, resource, part].join();
}

interface Setback {
  readonly error: unknown;
  readonly count: number;
  readonly retryAt: number;
}

export class Setbacks {
  readonly #byKey = new Map<string, Setback>();
  readonly #clock: Clock;
  readonly #maxMs: number;

  constructor(clock: Clock, maxMs: number) {
    this.#clock = clock;
    this.#maxMs = maxMs;
  }

  note(key: string, error: unknown): void {
    const last = this.#byKey.get(key);
    const count = (last?.count ?? 0) + 1;
    // A new request ID alone would make a new Event of every attempt.
    const told = last && describeError(last.error) === describeError(error) ? last.error : error;
    const passes = hasCode(error, GROUP_IN_USE) || hasCode(error, LOAD_BALANCER_BUSY);
    const waitMs = backoff(count, 250, Math.min(passes ? MAX_POLL_MS : Infinity, this.#maxMs), this.#clock);
    this.#byKey.set(key, { error: told, count, retryAt: this.#clock.now() + waitMs });
  }

  keepOnly(keys: ReadonlySet<string>): void {
    for (const key of this.#byKey.keys()) if (!keys.has(key)) this.forget(key);
  }

  forget(key: string): void {
    this.#byKey.delete(key);
  }

  isDue(key: string): boolean {
    return (this.#byKey.get(key)?.retryAt ?? -Infinity) <= this.#clock.now();
  }

  /** The next moment at which one of them becomes due. */
  nextRetryAt(): number {
    const now = this.#clock.now();
    return Math.min(...this.#byKey.values().map(({ retryAt }) => (retryAt > now ? retryAt : Infinity)));
  }

  /** What to tell the Service, if this has failed. `subject` is like "load balancer web". */
  progressOf(key: string, subject: string): Progress | undefined {
    const setback = this.#byKey.get(key);
    if (!setback) return undefined;
    const { error, count } = setback;
    const progress = progressAfter(error, count, subject);
    return progress.state === "failed" && error instanceof OutscaleError && error.requestId
      ? { ...progress, message: `${progress.message} OUTSCALE's request ID ${error.requestId}.` }
      : progress;
  }
}

const hasCode = (error: unknown, code: string) => error instanceof OutscaleError && error.code === code;

export function progressAfter(error: unknown, count: number, subject: string): Progress {
  const said = describeError(error);
  const waiting = (message: string) => ({ state: "waiting", message: message.replace(/\.$/, "") }) as const;
  if (isKind(error, "throttled"))
    return { ...waiting(`OUTSCALE to take calls again. ${said}`), reason: "Throttled" };
  if (hasCode(error, LOAD_BALANCER_BUSY)) return waiting(`${subject}, which is busy`);
  if (hasCode(error, GROUP_IN_USE)) {
    if (count <= PATIENCE_FOR_GROUP) return waiting(`the deleted load balancer to let go of ${subject}`);
    return {
      state: "failed",
      message: `${said} Detach ${subject} from the VMs, network interfaces and outbound rules that use it.`,
    };
  }
  const mayPass = count <= QUIET_FAILURES && !isKind(error, "denied", "invalid", "quota");
  return mayPass ? waiting(`another try at ${subject}. ${said}`) : { state: "failed", message: said };
}
