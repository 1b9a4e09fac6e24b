// The Lease through which AKS tooling and the Go controller take turns at the load balancers.
import type { KubeClient } from "../../../shared/kube/client.ts";
import { microTime, readLease, termEnd, writeLease } from "../../../shared/kube/lease.ts";
import type { Logger } from "../../../shared/log.ts";
import type { Clock } from "../../../shared/time.ts";
import { describeError } from "../../../shared/errors.ts";
import type { Blocker } from "../plan/builder.ts";

const LEASE = { namespace: "kube-system", name: "aks-managed-resource-locker" };
const HOLDER = "cloud-controller-manager";
const PREVIOUS_HOLDER = "aks-managed-resource-locker-previous-holder";
const DURATION_SECONDS = 900;

/** How long the Lease is kept after the last write, to span the gaps between stages. */
const LINGER_MS = 1000;
const RETRY_MS = 2000;

const LOCKER = `Lease ${LEASE.namespace}/${LEASE.name}`;

type Attempt =
  | { readonly taken: true; readonly afterAnother: boolean }
  | { readonly taken: false; readonly holder: string };

interface Context {
  readonly kube: KubeClient;
  readonly log: Logger;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Called when someone else has had the Lease, and so may have written. */
  readonly onHandover: () => void;
}

export class Locker {
  readonly #context: Context;
  readonly #kube: KubeClient;
  readonly #signal: AbortSignal;
  #takenAt: number | undefined;
  /** It starts out due, in case a predecessor was killed while it held the Lease. */
  #releaseAt = -Infinity;
  #running = false;
  #lockedOut: { blocker: Blocker; until: number } | undefined;

  constructor(context: Context) {
    this.#context = context;
    this.#kube = context.kube;
    this.#signal = context.signal;
  }

  /** A third of the term is left unused, so that a write begun now ends within it. */
  get held(): boolean {
    return (
      this.#takenAt !== undefined &&
      this.#context.clock.now() - this.#takenAt < (DURATION_SECONDS * 1000 * 2) / 3
    );
  }

  /** Why nothing can be written. */
  get blocker(): Blocker | undefined {
    return this.#lockedOut?.blocker;
  }

  /** Takes or releases the Lease if that is due. Returns when to plan and call this again, by the clock. */
  async follow({ due, running }: { due: boolean; running: boolean }): Promise<number> {
    const { clock } = this.#context;
    if (!due) this.#lockedOut = undefined;
    if (due && !this.held) {
      if ((this.#lockedOut?.until ?? -Infinity) > clock.now()) return this.#lockedOut?.until ?? Infinity;
      await this.#acquire();
      return clock.now();
    }
    const wasRunning = this.#running;
    this.#running = running && this.held;
    if (this.#running || wasRunning) this.#releaseAt = this.#running ? Infinity : clock.now() + LINGER_MS;
    else if (this.#releaseAt <= clock.now()) {
      this.#releaseAt = Infinity;
      await this.#release().catch((error: unknown) => {
        this.#context.log.debug(`Cannot release ${LOCKER}: ${describeError(error)}`);
        this.#releaseAt = clock.now() + 10 * RETRY_MS;
      });
    }
    return this.#releaseAt;
  }

  async #acquire(): Promise<void> {
    const { log, clock, onHandover } = this.#context;
    const lockOut = (blocker: Blocker) => {
      if (blocker.message !== this.blocker?.message)
        log.warn(`No load balancer can be written for now: ${blocker.message}`);
      this.#lockedOut = { blocker, until: clock.now() + RETRY_MS };
    };
    try {
      const attempt = await this.#take();
      if (!attempt.taken) {
        lockOut({ state: "waiting", message: `${attempt.holder} to release ${LOCKER}` });
        return;
      }
      if (attempt.afterAnother) onHandover();
      this.#lockedOut = undefined;
      this.#releaseAt = clock.now() + LINGER_MS;
    } catch (error) {
      if (!this.#signal.aborted)
        lockOut({ state: "failed", message: `Cannot take ${LOCKER}: ${describeError(error)}` });
    }
  }

  async #take(): Promise<Attempt> {
    const { clock } = this.#context;
    const lease = await readLease(this.#kube, LEASE, this.#signal);
    const holder = lease?.spec?.holderIdentity;
    const expiry = termEnd(lease ?? {}, DURATION_SECONDS * 1000);
    if (holder && holder !== HOLDER && expiry > clock.date().getTime()) return { taken: false, holder };

    const takenAt = clock.now();
    const time = microTime(clock.date());
    const spec = {
      ...lease?.spec,
      holderIdentity: HOLDER,
      leaseDurationSeconds: DURATION_SECONDS,
      acquireTime: time,
      renewTime: time,
    };
    await writeLease(this.#kube, LEASE, { ...lease, spec }, this.#signal);
    this.#takenAt = takenAt;
    return {
      taken: true,
      afterAnother: [holder, lease?.metadata?.annotations?.[PREVIOUS_HOLDER]].some(
        (name) => name && name !== HOLDER,
      ),
    };
  }

  /** Also frees a Lease that a predecessor was killed with. */
  async #release(): Promise<void> {
    this.#takenAt = undefined;
    const lease = await readLease(this.#kube, LEASE, this.#signal);
    if (lease?.spec?.holderIdentity !== HOLDER) return;
    const metadata = {
      ...lease.metadata,
      annotations: { ...lease.metadata?.annotations, [PREVIOUS_HOLDER]: HOLDER },
    };
    await writeLease(
      this.#kube,
      LEASE,
      { ...lease, metadata, spec: { ...lease.spec, holderIdentity: "" } },
      this.#signal,
    );
  }
}
