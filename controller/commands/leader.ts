// Whether a controller is at work in the cluster.
import type { V1Lease } from "@kubernetes/client-node";
import { errorCode } from "../../shared/errors.ts";
import { apiPath, isStatus, type KubeClient } from "../../shared/kube/client.ts";
import { pause } from "../../shared/time.ts";
import type { ElectionOptions } from "../manager/leader-election.ts";

const ANSWER_MS = 10_000;

const NO_ANSWER =
  /^(ECONN(REFUSED|RESET)|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|ETIMEDOUT|UND_ERR_(CONNECT_TIMEOUT|SOCKET))$/;

/** Nothing is there. A refused token or a wrong certificate is not that: something answered. */
export function isUnreachable(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  return (
    error.name === "TimeoutError" || NO_ANSWER.test(errorCode(error) ?? "") || isUnreachable(error.cause)
  );
}

/** The holder of the Lease, if it is alive. */
export async function liveLeader(
  kube: KubeClient,
  { namespace, name, leaseMs, retryMs }: ElectionOptions,
  signal: AbortSignal,
): Promise<string | undefined> {
  const path = apiPath`/apis/coordination.k8s.io/v1/namespaces/${namespace}/leases/${name}`;
  const read = async () => {
    try {
      return (await kube.get<V1Lease>(path, AbortSignal.any([signal, AbortSignal.timeout(ANSWER_MS)]))).spec;
    } catch (error) {
      if (isStatus(error, 404)) return undefined;
      throw error;
    }
  };
  const first = await read();
  if (!first?.holderIdentity) return undefined;
  const termMs = first.leaseDurationSeconds ? first.leaseDurationSeconds * 1000 : leaseMs;
  if (Date.now() - new Date(first.renewTime ?? 0).getTime() < termMs) return first.holderIdentity;
  // It looks expired, but this machine's clock may be ahead. A live leader renews meanwhile.
  await pause(retryMs * 1.5, signal);
  const second = await read();
  return second?.holderIdentity && second.renewTime !== first.renewTime ? second.holderIdentity : undefined;
}
