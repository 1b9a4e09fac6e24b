// What a verdict means for a Service's finalizer, addresses and conditions, as one patch of services/status.
import { isDeepStrictEqual } from "node:util";
import { truncate } from "../../shared/text.ts";
import type { Verdict } from "../cloud/load-balancers.ts";
import { FINALIZER, READY, type Ingress, type Service, type ServiceCondition } from "../cluster/service.ts";
import { describeNoBackends } from "../cloud/no-backends.ts";

export { READY };
export const BACKENDS = "LoadBalancerBackends";
export const PATH = "LoadBalancerPath";

export interface StatusChange {
  readonly finalizer?: "add" | "remove";
  readonly ingress?: readonly Ingress[];
  readonly set: readonly ServiceCondition[];
  readonly clear: readonly string[];
}

const condition = (type: string, holds: boolean, reason: string, message: string): ServiceCondition => ({
  type,
  status: holds ? "True" : "False",
  reason,
  message: truncate(message, 4096),
});

/** Undefined when the Service already says all of it. */
export function planStatus(service: Service, verdict: Verdict | undefined): StatusChange | undefined {
  if (verdict?.state === "released") {
    // Another class's addresses are its own controller's to clear.
    const ingress = service.leaving === "class" ? undefined : [];
    return { finalizer: "remove", ingress, set: [], clear: [READY, BACKENDS, PATH] };
  }
  const current = (type: string) => service.conditions.find((item) => item.type === type);
  const firstWord = current(READY) || service.hasFinalizer ? [] : [waitingFor("the cloud")];
  const set = (verdict ? [...conditionsOf(verdict), ...pathCondition(verdict)] : firstWord)
    .map((item) => ({ ...item, observedGeneration: service.generation }))
    .filter((item) => !isDeepStrictEqual(item, { observedGeneration: undefined, ...current(item.type) }));
  const ingress = verdict?.state === "ready" || verdict?.state === "held" ? verdict.ingress : undefined;
  const change: StatusChange = {
    finalizer: service.hasFinalizer ? undefined : "add",
    ingress: ingress && !sameIngress(service.ingress, ingress) ? ingress : undefined,
    set,
    clear: ingress && !verdict?.noBackends && current(BACKENDS) ? [BACKENDS] : [],
  };
  return change.finalizer || change.ingress || set.length + change.clear.length > 0 ? change : undefined;
}

const waitingFor = (what: string, reason = "Waiting") =>
  condition(READY, false, reason, `Waiting for ${what}.`);

function pathCondition({ path }: Verdict): ServiceCondition[] {
  if (!path) return [];
  const sound = "Nothing that the controller can see is in the traffic's way.";
  return [
    path.broken ? condition(PATH, false, "BrokenPath", path.broken) : condition(PATH, true, "Traced", sound),
  ];
}

function conditionsOf(verdict: Exclude<Verdict, { state: "released" }>): ServiceCondition[] {
  const empty = verdict.noBackends && describeNoBackends(verdict.noBackends);
  const backends = empty ? [condition(BACKENDS, false, "NoBackends", empty)] : [];
  switch (verdict.state) {
    case "ready":
      if (verdict.overexposed) return [waitingFor("the cloud to stop admitting more than the Service asks")];
      return empty
        ? [condition(READY, false, "NoBackends", "Waiting for a node to join the backend pool."), ...backends]
        : [condition(READY, true, "Ready", "The load balancer is ready.")];
    case "waiting":
      return [waitingFor(verdict.message, verdict.reason), ...backends];
    case "held":
      return [condition(READY, false, "Held", verdict.message), ...backends];
    case "failed":
      return [condition(READY, false, "CloudError", verdict.message), ...backends];
  }
}

/** Order is ignored, so that a takeover does not reshuffle addresses. The API server fills in ipMode. */
function sameIngress(a: readonly Ingress[], b: readonly Ingress[]): boolean {
  const spell = (list: readonly Ingress[]) =>
    list
      .map(({ ip = "", hostname = "", ipMode = ip && "VIP" }) => `${ip} ${hostname} ${ipMode}`)
      .sort()
      .join();
  return spell(a) === spell(b);
}

/** A strategic merge patch. The UID keeps it from landing on a new Service of the same name. */
export function statusPatch(service: Service, change: StatusChange, now: Date): unknown {
  const lastTransitionTime = now.toISOString().replace(/\.\d+/, "");
  const conditions = [
    ...change.set.map((item) =>
      service.conditions.some(({ type, status }) => type === item.type && status === item.status)
        ? item
        : { ...item, lastTransitionTime },
    ),
    ...change.clear
      .filter((type) => service.conditions.some((item) => item.type === type))
      .map((type) => ({ type, $patch: "delete" })),
  ];
  return {
    metadata: {
      uid: service.uid,
      ...(change.finalizer === "add" && { finalizers: [FINALIZER] }),
      ...(change.finalizer === "remove" && { "$deleteFromPrimitiveList/finalizers": [FINALIZER] }),
    },
    status: {
      ...(change.ingress && { loadBalancer: { ingress: change.ingress.length > 0 ? change.ingress : null } }),
      ...(conditions.length > 0 && { conditions }),
    },
  };
}
