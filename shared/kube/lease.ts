// Leases, as the election, the commands and a cloud's locks read them.
import { apiPath, isStatus, type KubeClient } from "./client.ts";

export interface Lease {
  readonly metadata?: { readonly name?: string; readonly annotations?: Readonly<Record<string, string>> };
  readonly spec?: {
    readonly holderIdentity?: string;
    readonly leaseDurationSeconds?: number;
    readonly acquireTime?: string;
    readonly renewTime?: string;
    readonly leaseTransitions?: number;
  };
}

export interface LeaseName {
  readonly namespace: string;
  readonly name: string;
}

const collectionOf = (namespace: string) =>
  apiPath`/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases`;
const pathOf = ({ namespace, name }: LeaseName) => collectionOf(namespace) + apiPath`/${name}`;

/** Undefined if there is none. */
export function readLease(kube: KubeClient, at: LeaseName, signal: AbortSignal): Promise<Lease | undefined> {
  return kube.get<Lease>(pathOf(at), signal).catch((error: unknown) => {
    if (isStatus(error, 404)) return undefined;
    throw error;
  });
}

/** Replaces a Lease that was read, and creates one that has no metadata. Fails with 409 if another wrote first. */
export function writeLease(
  kube: KubeClient,
  at: LeaseName,
  lease: Lease,
  signal: AbortSignal,
): Promise<Lease> {
  if (lease.metadata) return kube.replace(pathOf(at), lease, signal);
  const body = { apiVersion: "coordination.k8s.io/v1", kind: "Lease", metadata: { name: at.name }, ...lease };
  return kube.create(collectionOf(at.namespace), body, signal);
}

/** How long the holder's term lasts. */
export function termMs({ spec }: Lease, defaultMs: number): number {
  return spec?.leaseDurationSeconds ? spec.leaseDurationSeconds * 1000 : defaultMs;
}

/** By the holder's clock, which may differ from ours. */
export function termEnd(lease: Lease, defaultMs: number): number {
  return new Date(lease.spec?.renewTime ?? lease.spec?.acquireTime ?? 0).getTime() + termMs(lease, defaultMs);
}

/** A Lease's times have six decimals. */
export const microTime = (date: Date): string => date.toISOString().replace("Z", "000Z");
