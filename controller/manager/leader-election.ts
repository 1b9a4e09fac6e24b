// Leader election on a Lease, with only get, create and update, and compatible with client-go's.
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { describeError } from "../../shared/errors.ts";
import { isStatus, type KubeClient } from "../../shared/kube/client.ts";
import { microTime, readLease, termMs, writeLease, type Lease } from "../../shared/kube/lease.ts";
import type { Logger } from "../../shared/log.ts";
import { pause, systemClock, type Clock } from "../../shared/time.ts";
import { withTimeout } from "../../shared/timeout.ts";
import type { ElectionOptions } from "../options/options.ts";

/** A standby may not watch the Lease, so this bounds how long a released one lies free. */
const STANDBY_POLL_MS = 1000;
const RELEASE_TIMEOUT_MS = 2000;

export class Election {
  readonly #identity: string;
  readonly #clock: Clock;
  readonly #kube: KubeClient;
  readonly #options: ElectionOptions;
  readonly #log: Logger;
  /** On the monotonic clock, as are all times here: the replicas' wall clocks may differ. */
  #deadline = -Infinity;
  #seen: { readonly record: string; readonly at: number } | undefined;
  #held: Lease | undefined;
  /** Why the Lease could not be read or written at the last attempt. */
  failure: string | undefined;

  constructor(
    kube: KubeClient,
    options: ElectionOptions,
    log: Logger,
    clock = systemClock,
    identity = `${hostname()}_${randomUUID()}`,
  ) {
    this.#identity = identity;
    this.#clock = clock;
    this.#kube = kube;
    this.#options = options;
    this.#log = log.child({ lease: `${options.namespace}/${options.name}` });
  }

  /** Reads the clock and waits for no timer, so it is right at once after the process was paused. */
  readonly isLeader = (): boolean => this.#clock.now() < this.#deadline;

  /** Returns as the leader, or when `signal` aborts. */
  async acquire(signal: AbortSignal): Promise<void> {
    let announced: string | undefined;
    while (!signal.aborted) {
      const holder = await this.#attempt(this.#options.renewDeadlineMs, signal);
      if (this.isLeader()) {
        this.#log.info({ identity: this.#identity }, "Became the leader");
        return;
      }
      if (holder && holder !== announced) this.#log.info({ leader: holder }, "Standing by");
      announced = holder ?? announced;
      await pause(Math.min(this.#options.retryMs, STANDBY_POLL_MS), signal, this.#clock);
    }
  }

  /** Renews until `signal` aborts. Throws if the lead is lost. */
  async hold(signal: AbortSignal): Promise<void> {
    const { retryMs, renewDeadlineMs } = this.#options;
    const left = () => this.#deadline - this.#clock.now();
    for (;;) {
      await pause(Math.min(this.failure ? retryMs / 4 : retryMs, left()), signal, this.#clock);
      if (signal.aborted) return;
      if (!this.isLeader()) {
        const cause = this.failure ?? "the process was paused or starved of CPU";
        throw new Error(`lost the lead: the Lease was not renewed for ${renewDeadlineMs / 1000}s: ${cause}`);
      }
      // Half the time at most, so that one dead connection does not use up every chance.
      const holder = await this.#attempt(Math.min(left(), renewDeadlineMs / 2), signal);
      if (holder !== undefined && holder !== this.#identity) {
        this.#deadline = -Infinity;
        throw new Error(`lost the lead: the Lease is now held by ${holder}`);
      }
    }
  }

  /** Lets a standby take over at once. Call it only after the loops have stopped. */
  async release(): Promise<void> {
    if (this.#deadline === -Infinity) return;
    this.#deadline = -Infinity;
    const release = async (signal: AbortSignal) => {
      // Read afresh: a renewal that was cut short may have landed.
      const lease = await readLease(this.#kube, this.#options, signal);
      if (lease?.spec?.holderIdentity !== this.#identity) return;
      const spec = {
        ...lease.spec,
        holderIdentity: "",
        leaseDurationSeconds: 1,
        renewTime: microTime(this.#clock.date()),
      };
      await writeLease(this.#kube, this.#options, { ...lease, spec }, signal);
      this.#log.info("Released the Lease");
    };
    // That renewal can also land between the read and the write.
    const insist = (signal: AbortSignal) =>
      release(signal).catch((error: unknown) => {
        if (!isStatus(error, 409)) throw error;
        return release(signal);
      });
    await withTimeout(RELEASE_TIMEOUT_MS, this.#clock, insist).catch((error: unknown) => {
      this.#log.warn(`Could not release the Lease, so it has to expire: ${describeError(error)}`);
    });
  }

  /** Takes or renews the Lease if it may. Resolves to its holder, or undefined if that is unknown. */
  #attempt(timeoutMs: number, stop: AbortSignal): Promise<string | undefined> {
    return withTimeout(Math.max(timeoutMs, 1), this.#clock, (signal) => this.#contend(signal, stop), stop);
  }

  async #contend(signal: AbortSignal, stop: AbortSignal): Promise<string | undefined> {
    // Standbys count from when they see the write, which is never earlier than this.
    const started = this.#clock.now();
    const wasLeader = this.isLeader();
    try {
      const lease = this.#held ?? (await readLease(this.#kube, this.#options, signal));
      this.#held = undefined;
      const rival = lease && this.#rivalIn(lease);
      if (!rival) {
        this.#held = await this.#claim(lease, signal);
        // A lead that has lapsed stays lapsed, even if a late reply says that it was renewed.
        if (!wasLeader || this.isLeader()) this.#deadline = started + this.#options.renewDeadlineMs;
      }
      this.failure = undefined;
      return rival ?? this.#identity;
    } catch (error) {
      if (stop.aborted || isStatus(error, 409)) return undefined;
      const failure = describeError(error);
      if (failure !== this.failure) this.#log.warn(`Cannot take or renew the Lease: ${failure}`);
      this.failure = failure;
      return undefined;
    }
  }

  /** The other holder, while its term lasts. */
  #rivalIn(lease: Lease): string | undefined {
    const { spec } = lease;
    const record = JSON.stringify(spec ?? {});
    if (this.#seen?.record !== record) this.#seen = { record, at: this.#clock.now() };
    if (!spec?.holderIdentity || spec.holderIdentity === this.#identity) return undefined;
    return this.#clock.now() - this.#seen.at < termMs(lease, this.#options.leaseMs)
      ? spec.holderIdentity
      : undefined;
  }

  #claim(lease: Lease | undefined, signal: AbortSignal): Promise<Lease> {
    const now = microTime(this.#clock.date());
    const transitions = lease ? (lease.spec?.leaseTransitions ?? 0) + 1 : 0;
    const spec = {
      ...lease?.spec,
      ...(lease?.spec?.holderIdentity !== this.#identity && {
        acquireTime: now,
        leaseTransitions: transitions,
      }),
      holderIdentity: this.#identity,
      leaseDurationSeconds: Math.ceil(this.#options.leaseMs / 1000),
      renewTime: now,
    };
    return writeLease(this.#kube, this.#options, { ...lease, spec }, signal);
  }
}
