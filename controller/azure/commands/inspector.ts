// Azure's answers to explain, plan, doctor and cleanup.
import { parseProviderId } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import type { Node } from "../../cluster/node.ts";
import { isBroken, pathOf, type Answers, type PathStep } from "../../cloud/inspector.ts";
import type { AzureContext } from "../context.ts";
import { isManaged } from "../model/node-vms.ts";
import { machineStates } from "../instances/states.ts";
import { poolExclusions } from "../plan/desired/nodes.ts";

import { ServicePaths } from "../paths/service-path.ts";
import { hideStandIns } from "../model/wording.ts";
import { previewLoadBalancers, toChange, type LoadBalancerPreview } from "./preview/preview.ts";
import { checkSecurityGroup, readAttachments } from "./doctor/attachments.ts";
import { findLeftovers } from "./cleanup/leftovers.ts";
import { examine } from "./doctor/doctor.ts";

/** With more Services than this, a node's tree gives a sound one only a line. */
const MAX_FULL_PATHS = 3;

const DEFAULT_LOOPS = { services: true, routes: false, ipam: false, lifecycle: false };

const plansOf = ({ actual, wanted }: LoadBalancerPreview) => ({ actual: actual.plan, wanted: wanted.plan });

export function azureInspector(azure: AzureContext): Answers {
  return {
    async plan(cluster, signal) {
      const { changes, wanted } = await previewLoadBalancers(azure, cluster, signal);
      const paths = new ServicePaths({ actual: wanted.plan, wanted: wanted.plan }, cluster.nodes, {
        shown: [],
      });
      const verdicts = cluster.services.flatMap((service) => {
        const verdict = wanted.plan.verdicts.get(service.uid);
        const broken = verdict && "ingress" in verdict ? pathOf(paths.of(service)).broken : undefined;
        return verdict
          ? [[service.key, { ...verdict, path: { broken: broken && hideStandIns(broken) } }] as const]
          : [];
      });
      return {
        changes: changes.filter(({ before, after }) => before ?? after).map(toChange),
        verdicts: new Map(verdicts),
        wrongIdentity: wanted.plan.wrongIdentity,
      };
    },

    async explainServices(cluster, services, signal) {
      const [preview, attachment] = await Promise.all([
        previewLoadBalancers(azure, cluster, signal),
        attachmentLinks(azure, cluster.nodes, signal),
      ]);
      const paths = new ServicePaths(plansOf(preview), cluster.nodes);
      return services.map((service) => {
        const tree = paths.of(service);
        return { ...tree, children: [...(tree.children ?? []), ...attachment] };
      });
    },

    async explainNode(cluster, node, signal) {
      const services = cluster.services.filter(({ spec }) => spec.intent === "ensure");
      const [preview, machine, attachment] = await Promise.all([
        previewLoadBalancers(azure, cluster, signal),
        machineLink(azure, node, signal),
        services.length > 0 ? attachmentLinks(azure, [node], signal) : [],
      ]);
      const paths = new ServicePaths(plansOf(preview), cluster.nodes, { shown: [node] });
      const trees = services.map((service) => paths.of(service));
      const brief = (tree: PathStep): PathStep =>
        trees.length > MAX_FULL_PATHS && !isBroken(tree) ? { ...tree, children: [] } : tree;
      const reasons = poolExclusions(azure.config, node, "IPv4").map(({ reason }) => reason);
      const leftOut: PathStep[] =
        reasons.length > 0
          ? [{ label: "Load balancers leave it out", state: "note", actual: `it ${reasons.join(" and ")}` }]
          : [];
      return {
        label: `Node ${node.name}`,
        state: "ok",
        children: [machine, ...leftOut, ...attachment, ...trees.map(brief)],
      };
    },

    doctor: (cluster, signal, loops = DEFAULT_LOOPS) => examine(azure, cluster, loops, signal),

    leftovers: (live, signal, hints) => findLeftovers(azure, live, signal, hints),
  };
}

async function machineLink(azure: AzureContext, node: Node, signal: AbortSignal): Promise<PathStep> {
  if (!isManaged(node))
    return { label: "Machine", state: "note", actual: "unmanaged, so it is not looked for in Azure" };
  const id = parseProviderId(node.providerId, azure.config.subscriptionId)?.id;
  const label = `Machine ${id?.split("/Microsoft.Compute/")[1] ?? node.name}`;
  const state = (await machineStates(azure, [node], signal)).get(node.name) ?? "unknown";
  if (state === "unknown") return { label, state: "note", actual: "its state could not be found out" };
  if (state === "running") return { label, state: "ok", actual: state };
  const [actual, remedy] =
    state === "gone" ? ["does not exist", "Delete the Node"] : ["shut down", "Start the VM"];
  return { label, state: "broken", wanted: "running", actual, remedy };
}

/** Rules count only if their group is attached, and a second group can undo them. */
async function attachmentLinks(
  azure: AzureContext,
  nodes: readonly Node[],
  signal: AbortSignal,
): Promise<PathStep[]> {
  const label = "Security groups on the way";
  try {
    const attachments = await readAttachments(azure, nodes, signal);
    return (attachments.length > 0 ? checkSecurityGroup(azure, attachments) : [])
      .filter(({ severity }) => severity !== "ok")
      .map(({ severity, message, remedy }) => ({
        label,
        state: severity === "error" ? "broken" : "note",
        actual: message,
        remedy,
      }));
  } catch (error) {
    signal.throwIfAborted();
    return [{ label, state: "note", actual: `could not be checked: ${describeError(error)}` }];
  }
}
