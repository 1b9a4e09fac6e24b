// Traces each served Service through what has been read, to notice what others have put in its way.
import { hash } from "node:crypto";
import type { Path } from "../../cloud/load-balancers.ts";
import type { ServiceSpec } from "../../cluster/service.ts";
import type { Node } from "../../cluster/node.ts";
import { pathOf } from "../../cloud/inspector.ts";
import type { SecurityGroup } from "../model/resources.ts";
import type { WorkedPlan } from "../plan/plan.ts";
import type { Plan } from "../plan/types.ts";
import { ServicePaths } from "../paths/service-path.ts";
import { readManaged } from "../model/security-rules.ts";

/** Each rule is tried at so many nodes, as the same rules apply to nearly all. */
const SAMPLED_NODES = 20;

export class PathChecks {
  readonly #known = new WeakMap<ServiceSpec, { readonly basis: string; readonly path: Path }>();
  readonly #signatures = new WeakMap<SecurityGroup, string>();

  /** The plan's verdicts, each with its Service's path. One is traced anew at a resync, or when others' rules change. */
  add(
    plan: WorkedPlan,
    nodes: readonly Node[],
    resyncs: number,
    inherited: (uid: string) => boolean,
  ): Plan["verdicts"] {
    const group = plan.network.securityGroup;
    const common = `${resyncs} ${group ? this.#signatureOf(group) : ""}`;
    const verdicts = new Map(plan.verdicts);
    let paths: ServicePaths | undefined;
    for (const { uid, service } of plan.models) {
      const verdict = verdicts.get(uid);
      if (!verdict || !("ingress" in verdict)) continue;
      const basis = `${common} ${verdict.noBackends?.length ?? ""}`;
      let known = this.#known.get(service.spec);
      if (known?.basis !== basis) {
        paths ??= new ServicePaths({ actual: plan, wanted: plan }, nodes, {
          shown: [],
          sampled: SAMPLED_NODES,
        });
        known = { basis, path: pathOf(paths.of(service)) };
        this.#known.set(service.spec, known);
      }
      // Good news waits for the first resync, so that a takeover writes nothing.
      const news = known.path.broken ?? (resyncs > 0 || !inherited(uid));
      if (news) verdicts.set(uid, { ...verdict, path: known.path });
    }
    return verdicts;
  }

  #signatureOf(group: SecurityGroup): string {
    const rules = group.properties.securityRules ?? [];
    const signature =
      this.#signatures.get(group) ??
      hash(
        "sha256",
        JSON.stringify(
          rules.filter((rule) => !readManaged(rule)?.allow).map(({ name, properties }) => [name, properties]),
        ),
      );
    this.#signatures.set(group, signature);
    return signature;
  }
}
