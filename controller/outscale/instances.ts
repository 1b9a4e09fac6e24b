// What the node loops need to know about VMs.
import type { LabelTemplates } from "../../shared/outscale/label-templates.ts";
import { initialLabels } from "../../shared/outscale/node-labels.ts";
import type { Node } from "../cluster/node.ts";
import type { Instances, InstanceState, NodeFacts } from "../cloud/instances.ts";
import type { Vm } from "./api/resources.ts";
import type { OutscaleContext } from "./context.ts";
import { exists, indexVms, vmIdsOf } from "./node-vms.ts";
import { inCluster } from "./tags.ts";

export function outscaleInstances(
  { reads, identity, log }: OutscaleContext,
  templates: LabelTemplates,
): Instances {
  return {
    async states(nodes, signal) {
      const { clusterIds } = await identity(signal);
      // Every VM, not only the tagged: one that lacks the tag is not therefore gone.
      const unnamed = nodes.some(({ providerId }) => !providerId);
      const { vms, refused } = unnamed
        ? { vms: await reads.vms(undefined, signal), refused: new Map<string, string>() }
        : await reads.vmsById(vmIdsOf(nodes), signal);
      const candidatesOf = indexVms(vms);
      // Only a lookup of the ID itself shows that it is OUTSCALE's and that its VM is gone.
      const absent = unnamed ? vmIdsOf(nodes.filter((node) => candidatesOf(node).length === 0)) : [];
      const doubted = new Map([...refused, ...(await reads.vmsById(absent, signal)).refused]);
      const isDoubted = (node: Node) => vmIdsOf([node]).some((id) => doubted.has(id));
      return new Map(
        nodes.map((node) => [
          node.name,
          isDoubted(node) ? "unknown" : stateOf(node, candidatesOf(node), clusterIds),
        ]),
      );
    },

    async facts(nodes, signal) {
      const { vms, refused } = await reads.vmsById(vmIdsOf(nodes), signal);
      const candidatesOf = indexVms(vms);
      const facts = new Map<string, NodeFacts>();
      for (const node of nodes) {
        const [vm] = candidatesOf(node);
        if (vmIdsOf([node]).every((id) => refused.has(id)))
          facts.set(node.name, { labels: {}, addresses: [] });
        if (!vm) continue;
        const { labels, warnings } = initialLabels({ ...vm, nodeName: node.name }, templates);
        for (const warning of warnings) log.warn({ node: node.name }, warning);
        const addresses = [
          { type: "ExternalIP", address: vm.publicIp },
          { type: "ExternalDNS", address: vm.publicDnsName },
        ];
        facts.set(node.name, { labels, addresses: addresses.filter(({ address }) => address !== "") });
      }
      return facts;
    },
  };
}

function stateOf(node: Node, candidates: readonly Vm[], clusterIds: readonly string[]): InstanceState {
  const [vm, another] = candidates.filter(exists);
  // A name is weak evidence: only a VM of this cluster can speak for a Node that has no provider ID.
  const certain = node.providerId
    ? vmIdsOf([node]).length > 0
    : inCluster(vm ?? candidates[0] ?? { tags: {} }, clusterIds);
  if (!certain || another) return "unknown";
  if (!vm) return "gone";
  return vm.state === "stopped" ? "shutdown" : "running";
}
