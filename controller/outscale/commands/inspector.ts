// OUTSCALE's answers to the explain, plan, doctor and cleanup commands.
import { pathOf, type Answers } from "../../cloud/inspector.ts";

import type { OutscaleContext } from "../context.ts";
import { vmIdsOf } from "../node-vms.ts";
import { describeWrite, mergeChanges } from "../plan/describe.ts";
import { findLeftovers, type ClusterNames } from "./cleanup.ts";
import { doctor } from "./doctor.ts";
import { explainNode, explainService } from "../paths.ts";
import { readInFull } from "./read-in-full.ts";
import { risksOf } from "./risks.ts";

export function outscaleInspector(outscale: OutscaleContext, names: ClusterNames): Answers {
  const { reads } = outscale;
  return {
    async plan(cluster, signal) {
      const { plan, snapshot } = await readInFull(outscale, cluster, () => true, signal);
      const lists = [
        ...plan.services.map(({ writes, model }) => ({ writes, services: [model.service.key] })),
        ...plan.garbage.values().map((writes) => ({ writes, services: [] })),
      ];
      return {
        changes: mergeChanges(
          lists.flatMap(({ writes, services }) =>
            writes.map((write) => ({
              ...describeWrite(write, writes, snapshot),
              services,
              risks: services.length > 0 ? risksOf(write, snapshot) : [],
            })),
          ),
        ),
        verdicts: new Map(
          plan.services.map((own) => [
            own.model.service.key,
            own.verdict.state === "ready"
              ? { ...own.verdict, path: pathOf(explainService(own, snapshot)) }
              : own.verdict,
          ]),
        ),
        wrongIdentity: plan.wrongIdentity,
      };
    },

    async explainServices(cluster, services, signal) {
      const uids = new Set(services.map(({ uid }) => uid));
      const { plan, snapshot } = await readInFull(
        outscale,
        cluster,
        ({ service }) => uids.has(service.uid),
        signal,
      );
      return services.map(({ uid, key }) => {
        const own = plan.services.find(({ model }) => model.service.uid === uid);
        if (!own) throw new Error(`Service ${key} is not among the cluster's Services`);
        return explainService(own, snapshot);
      });
    },

    async explainNode(cluster, node, signal) {
      const { plan, snapshot } = await readInFull(outscale, cluster, () => false, signal);
      const vms = node.providerId
        ? (await reads.vmsById(vmIdsOf([node]), signal)).vms
        : await reads.vms(undefined, signal);
      return explainNode(node, vms, plan, snapshot);
    },

    doctor: (cluster, signal) => doctor(outscale, cluster, signal),

    leftovers: (services, signal, hints) =>
      findLeftovers(outscale, names, { services, nodes: hints?.nodes ?? (services && []) }, signal),
  };
}
