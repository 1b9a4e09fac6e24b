import { OUT_OF_SERVICE_TAINT, type Taint } from "../cluster/node.ts";
import type { Instances } from "../cloud/instances.ts";

export const SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown";

const SHUTDOWN: Taint = { key: SHUTDOWN_TAINT, effect: "NoSchedule" };
const OUT_OF_SERVICE: Taint = { key: OUT_OF_SERVICE_TAINT, effect: "NoExecute" };

const matches = (a: Taint, b: Taint): boolean => a.key === b.key && a.effect === b.effect;

/** The taints that a node should have, or undefined if it has them. Others are passed through as they are. */
export function planTaints(
  taints: readonly Taint[],
  { ready, shutdown }: { readonly ready: boolean; readonly shutdown: boolean },
  lifts: Instances["liftsOutOfService"],
): Taint[] | undefined {
  const has = (wanted: Taint): boolean => taints.some((taint) => matches(taint, wanted));
  if (!ready) {
    const wanted = shutdown || has(SHUTDOWN) ? [SHUTDOWN, ...(lifts ? [OUT_OF_SERVICE] : [])] : [];
    const missing = wanted.filter((taint) => !has(taint));
    return missing.length > 0 ? [...taints, ...missing] : undefined;
  }
  // Ours has no value, and comes and goes with the shutdown taint.
  const lifted = (taint: Taint): boolean =>
    matches(taint, SHUTDOWN) ||
    (matches(taint, OUT_OF_SERVICE) &&
      (lifts === "any" || (lifts === "own" && has(SHUTDOWN) && !taint.value)));
  return taints.some(lifted) ? taints.filter((taint) => !lifted(taint)) : undefined;
}
