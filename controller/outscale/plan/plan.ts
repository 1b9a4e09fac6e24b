// The planner: from the cluster and one reading of the cloud to writes and verdicts. It is pure.
import type { ClusterState } from "../../cloud/load-balancers.ts";
import type { Write } from "../api/writes.ts";
import { PlanContext, type ServicePlan } from "./context.ts";
import { planEnsure } from "./ensure.ts";
import type { ServiceModel } from "./ownership.ts";
import { planGarbage, planRelease } from "./release.ts";
import type { ClusterIdentity, Snapshot } from "./snapshot.ts";

export interface Plan {
  /** In the order of the cluster's Services. Each can be carried out beside the others. */
  readonly services: readonly ServicePlan[];
  /** By the ID of the security group that they remove. */
  readonly garbage: ReadonlyMap<string, readonly Write[]>;
  /** Plans one Service again, by UID, for when the snapshot's lookups have grown. */
  again(uid: string): ServicePlan | undefined;
}

export function planCloud(cluster: ClusterState, snapshot: Snapshot, identity: ClusterIdentity): Plan {
  const context = new PlanContext(cluster, snapshot, identity);
  const planOf = (model: ServiceModel) =>
    model.service.spec.intent === "ensure" ? planEnsure(model, context) : planRelease(model, context);
  return {
    services: context.models.map(planOf),
    garbage: planGarbage(context),
    again(uid) {
      const model = context.models.find(({ service }) => service.uid === uid);
      return model && planOf(model);
    },
  };
}
