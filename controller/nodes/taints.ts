import { OUT_OF_SERVICE_TAINT, type Taint } from "../cluster/node.ts";
import type { Instances, InstanceState } from "../cloud/instances.ts";

export const SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown";

const SHUTDOWN: Taint = { key: SHUTDOWN_TAINT, effect: "NoSchedule" };
const OUT_OF_SERVICE: Taint = { key: OUT_OF_SERVICE_TAINT, effect: "NoExecute" };

const matches = (a: Taint, b: Taint): boolean => a.key === b.key && a.effect === b.effect;

/** The taints that a node should have, or undefined if it has them. Others are passed through as they are. */
export function planTaints(
  taints: readonly Taint[],
  { ready, state }: { readonly ready: boolean; readonly state?: InstanceState },
  lifts: Instances["liftsOutOfService"],
): Taint[] | undefined {
  const has = (wanted: Taint): boolean => taints.some((taint) => matches(taint, wanted));
  // A Node whose machine runs again may need pods to become Ready, and the taints keep them off.
  if (!ready && state !== "running") {
    const wanted =
      state === "shutdown" || has(SHUTDOWN) ? [SHUTDOWN, ...(lifts ? [OUT_OF_SERVICE] : [])] : [];
    const missing = wanted.filter((taint) => !has(taint));
    return missing.length > 0 ? [...taints, ...missing] : undefined;
  }
  // Ours has no value, and comes and goes with the shutdown taint.
  const isOurs = (taint: Taint): boolean => lifts !== undefined && has(SHUTDOWN) && !taint.value;
  const lifted = (taint: Taint): boolean =>
    matches(taint, SHUTDOWN) ||
    (matches(taint, OUT_OF_SERVICE) && (isOurs(taint) || (ready && lifts === "any")));
  return taints.some(lifted) ? taints.filter((taint) => !lifted(taint)) : undefined;
}
