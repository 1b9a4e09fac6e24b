// The Lease through which AKS tooling and the Go controller take turns at the load balancers.
import { isStatus, type KubeClient } from "../../../shared/kube/client.ts";

const NAME = "aks-managed-resource-locker";
const LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const HOLDER = "cloud-controller-manager";
const PREVIOUS_HOLDER = "aks-managed-resource-locker-previous-holder";
const DURATION_SECONDS = 900;

export const LOCKER = `Lease kube-system/${NAME}`;

interface Lease {
  readonly metadata?: { readonly annotations?: Readonly<Record<string, string>> };
  readonly spec?: {
    readonly holderIdentity?: string;
    readonly acquireTime?: string;
    readonly renewTime?: string;
    readonly leaseDurationSeconds?: number;
  };
}

export type Attempt =
  | { readonly taken: true; readonly afterAnother: boolean }
  | { readonly taken: false; readonly holder: string };

export class Locker {
  readonly #kube: KubeClient;
  readonly #signal: AbortSignal;
  #takenAt: number | undefined;

  constructor(kube: KubeClient, signal: AbortSignal) {
    this.#kube = kube;
    this.#signal = signal;
  }

  /** A third of the term is left unused, so that a write begun now ends within it. */
  get held(): boolean {
    return this.#takenAt !== undefined && Date.now() - this.#takenAt < (DURATION_SECONDS * 1000 * 2) / 3;
  }

  async take(): Promise<Attempt> {
    const lease = await this.#read();
    const {
      holderIdentity: holder,
      renewTime,
      acquireTime,
      leaseDurationSeconds = DURATION_SECONDS,
    } = lease?.spec ?? {};
    const expiry = new Date(renewTime ?? acquireTime ?? 0).getTime() + leaseDurationSeconds * 1000;
    if (holder && holder !== HOLDER && expiry > Date.now()) return { taken: false, holder };

    const takenAt = Date.now();
    const time = new Date(takenAt).toISOString().replace("Z", "000Z");
    const spec = {
      ...lease?.spec,
      holderIdentity: HOLDER,
      leaseDurationSeconds: DURATION_SECONDS,
      acquireTime: time,
      renewTime: time,
    };
    if (lease) await this.#kube.replace(`${LEASES}/${NAME}`, { ...lease, spec }, this.#signal);
    else await this.#kube.create(LEASES, { metadata: { name: NAME }, spec }, this.#signal);
    this.#takenAt = takenAt;
    return {
      taken: true,
      afterAnother: [holder, lease?.metadata?.annotations?.[PREVIOUS_HOLDER]].some(
        (name) => name && name !== HOLDER,
      ),
    };
  }

  /** Also frees a Lease that a predecessor was killed with. */
  async release(): Promise<void> {
    this.#takenAt = undefined;
    const lease = await this.#read();
    if (lease?.spec?.holderIdentity !== HOLDER) return;
    const metadata = {
      ...lease.metadata,
      annotations: { ...lease.metadata?.annotations, [PREVIOUS_HOLDER]: HOLDER },
    };
    await this.#kube.replace(
      `${LEASES}/${NAME}`,
      { ...lease, metadata, spec: { ...lease.spec, holderIdentity: "" } },
      this.#signal,
    );
  }

  async #read(): Promise<Lease | undefined> {
    return this.#kube.get<Lease>(`${LEASES}/${NAME}`, this.#signal).catch((error: unknown) => {
      if (isStatus(error, 404)) return undefined;
      throw error;
    });
  }
}
