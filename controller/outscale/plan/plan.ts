// The planner: from the cluster and one reading of the cloud to writes and verdicts. It is pure.
import type { ClusterState } from "../../cluster/state.ts";
import type { Write } from "../api/writes.ts";
import { PlanContext, type Observation, type ServicePlan } from "./context.ts";
import { planEnsure } from "./ensure.ts";
import { findMismatch } from "./identity.ts";
import type { ServiceModel } from "./models.ts";
import { planGarbage, planRelease } from "./release.ts";
import { index, type Extra } from "./snapshot.ts";

export interface Plan {
  /** In the order of the cluster's Services. Each can be carried out beside the others. */
  readonly services: readonly ServicePlan[];
  /** By the ID of the security group that they belong to. */
  readonly garbage: ReadonlyMap<string, readonly Write[]>;
  /** The extra lists that it depends on. Until each is read or known to be unreadable, it is only a draft. */
  readonly needs: ReadonlySet<Extra>;
  /** Why nothing may be written. */
  readonly wrongIdentity?: string;
  /** Plans one Service again, by UID, for when the snapshot's lookups have grown. */
  again(uid: string): ServicePlan | undefined;
}

export function planCloud(cluster: ClusterState, { snapshot, identity, policy }: Observation): Plan {
  const mismatch = findMismatch(cluster, snapshot, identity);
  const wrongIdentity = policy.allowIdentityChange ? undefined : mismatch?.message;
  const formerIds = policy.allowIdentityChange ? (mismatch?.formerIds ?? []) : [];
  const clusterIds = [...identity.clusterIds, ...formerIds] as const;
  const context = new PlanContext(cluster, { snapshot, policy, identity: { ...identity, clusterIds } });
  const outdated = snapshot.unreadable.loadBalancers;

  const planOf = (model: ServiceModel): ServicePlan => {
    if (wrongIdentity)
      return { model, writes: [], verdict: { state: "held", message: wrongIdentity, notices: [] } };
    const plan =
      model.service.spec.intent === "ensure" ? planEnsure(model, context) : planRelease(model, context);
    if (!outdated) return plan;
    // Narrowing needs only the security group.
    const narrows = plan.writes.some(({ role }) => role === "close");
    const writes = plan.writes.filter((write) => narrows && "rules" in write && write.role !== undefined);
    return { model, writes, verdict: { state: "failed", message: outdated, notices: [] } };
  };
  const services = context.models.map(planOf);
  const garbage = wrongIdentity || outdated ? undefined : planGarbage(context);
  const byUid = index(context.models, ({ service }) => [service.uid]);
  return {
    services,
    garbage: garbage?.writes ?? new Map(),
    needs: new Set([...services.flatMap(({ needs = [] }) => needs), ...(garbage?.needs ?? [])]),
    wrongIdentity,
    again: (uid) => byUid(uid).map(planOf)[0],
  };
}
