// The planner: from the cluster and one reading of the cloud to writes and verdicts. It is pure.
import type { ClusterState } from "../../cloud.ts";
import type { Write } from "../api/writes.ts";
import { Context, type ServicePlan } from "./context.ts";
import { planEnsure } from "./ensure.ts";
import { planGarbage, planRelease } from "./release.ts";
import type { Home, Snapshot } from "./snapshot.ts";

export interface Plan {
  /** In the order of the cluster's Services. Each can be carried out beside the others. */
  readonly services: readonly ServicePlan[];
  /** By the ID of the security group that they remove. */
  readonly garbage: ReadonlyMap<string, readonly Write[]>;
}

export function planCloud(cluster: ClusterState, snapshot: Snapshot, home: Home): Plan {
  const context = new Context(cluster, snapshot, home);
  return {
    services: context.holdings.map((holding) =>
      holding.service.spec.intent === "ensure" ? planEnsure(holding, context) : planRelease(holding, context),
    ),
    garbage: planGarbage(context),
  };
}
