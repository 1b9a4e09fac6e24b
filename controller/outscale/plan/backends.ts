// Which VMs get a Service's traffic, and why the other nodes get none.
import { vmIdOf } from "../../../shared/outscale/provider-id.ts";
import { quote, summarise } from "../../../shared/text.ts";
import type { ExcludedNode, Notice } from "../../cloud/load-balancers.ts";
import { exclusionsOf, type Exclusion, type Node } from "../../cluster/node.ts";
import type { LoadBalancer, Tags, Vm } from "../api/resources.ts";
import { exists, indexVms } from "../node-vms.ts";
import { inCluster, NODE_NAME_TAG } from "../tags.ts";
import { byId, type ClusterIdentity, type Snapshot } from "./snapshot.ts";

export interface Backends {
  /** By node name. */
  readonly vms: ReadonlyMap<string, Vm>;
  readonly vmIds: ReadonlySet<string>;
  /** One VM for each distinct Net and set of security groups, which is all that rules depend on. */
  readonly kinds: readonly Vm[];
  readonly excluded: readonly ExcludedNode[];
  readonly notices: readonly Notice[];
}

const isForeign = ({ providerId }: Node): boolean => providerId !== "" && !vmIdOf(providerId);

/** Returns a function from target node labels to backends. Services with the same labels share the answer. */
export function backendFinder(
  nodes: readonly Node[],
  snapshot: Snapshot,
  identity: ClusterIdentity,
): (labels: Tags) => Backends {
  const candidatesOf = indexVms(snapshot.vms);
  const machines = nodes
    .toSorted((a, b) => (a.name < b.name ? -1 : 1))
    .map((node) => {
      const found = candidatesOf(node).filter(
        (vm) => exists(vm) && (node.providerId !== "" || inCluster(vm, identity.clusterIds)),
      );
      const vm = found.length === 1 ? found[0] : undefined;
      return { node, vm, problem: vm ? undefined : whyNoVm(node) };
    });

  function find(labels: Tags): Backends {
    const vms = new Map<string, Vm>();
    const excluded: ExcludedNode[] = [];
    const troubled: string[] = [];
    for (const { node, vm, problem } of machines) {
      const unwanted = [...exclusionsOf(node), ...missingLabels(node, labels)];
      if (vm && unwanted.length === 0) vms.set(node.name, vm);
      else excluded.push({ node: node.name, exclusions: problem ? [...unwanted, problem] : unwanted });
      // A VM that is gone, or a Node that awaits its agent, is ordinary and passes by itself.
      if (problem && unwanted.length === 0 && isForeign(node))
        troubled.push(`${node.name} ${problem.reason}`);
    }
    const sorted = [...vms.values()].sort(byId);
    return {
      vms,
      vmIds: new Set(sorted.map(({ id }) => id)),
      kinds: [...new Map(sorted.map((vm) => [[vm.netId, ...vm.groupIds].join(), vm])).values()],
      excluded,
      notices: leftOut(troubled),
    };
  }

  const answers = new Map<string, Backends>();
  return (labels) => {
    const key = JSON.stringify(labels);
    const backends = answers.get(key) ?? find(labels);
    answers.set(key, backends);
    return backends;
  };
}

function leftOut(troubled: readonly string[]): Notice[] {
  const message = `Left out of the load balancer: node ${summarise(troubled)}.`;
  return troubled.length > 0 ? [{ type: "Warning", reason: "UnusableNode", message }] : [];
}

/** The backends less those that one of these load balancers refused. `problem` is set if that leaves one with none. */
export function withoutRefused(
  backends: Backends,
  loadBalancers: readonly LoadBalancer[],
  { refusedVms }: Snapshot,
): { readonly accepted: Backends; readonly problem?: string } {
  const refused = new Map<string, string>();
  let problem: string | undefined;
  for (const { name, vmIds } of loadBalancers) {
    const reasons = refusedVms.get(name);
    if (!reasons) continue;
    const outside = [...backends.vmIds.difference(new Set(vmIds))];
    const own = outside.filter((id) => reasons.has(id));
    for (const id of own) refused.set(id, reasons.get(id) ?? "");
    if (own[0] && own.length === backends.vmIds.size)
      problem ??= `Load balancer ${name} takes none of the nodes as a backend. Check that its subnet is in their Net. ${reasons.get(own[0]) ?? ""}`;
  }
  if (refused.size === 0) return { accepted: backends };
  const lost = [...backends.vms].flatMap(([node, { id }]) =>
    refused.has(id) ? [{ node, reason: `was refused as a backend (${refused.get(id) ?? ""})` }] : [],
  );
  const accepted = {
    ...backends,
    vms: new Map([...backends.vms].filter(([, { id }]) => !refused.has(id))),
    vmIds: backends.vmIds.difference(refused),
    excluded: [...backends.excluded, ...lost.map(({ node, reason }) => ({ node, exclusions: [{ reason }] }))],
    notices: [...backends.notices, ...leftOut(lost.map(({ node, reason }) => `${node} ${reason}`))],
  };
  return { accepted, problem };
}

function missingLabels(node: Node, labels: Tags): Exclusion[] {
  return Object.entries(labels)
    .filter(([key, value]) => node.labels[key] !== value)
    .map(([key, value]) => ({
      reason: `lacks the label ${key}=${value} that target-node-labels asks for`,
      remedy: `label it (kubectl label --overwrite node NODE ${key}=${value})`,
    }));
}

function whyNoVm(node: Node): Exclusion {
  if (isForeign(node)) {
    return {
      reason: `has the provider ID ${quote(node.providerId)}, which is not an OUTSCALE VM's`,
      remedy: "delete the Node and let it register again with --cloud-provider=external and no provider ID",
    };
  }
  if (node.providerId) return { reason: "is a VM that is terminated, or not in this account and region" };
  return {
    reason: "has no provider ID, and its name identifies no VM with the cluster's tag",
    remedy: `run osc-cloud-node-manager on it, or give its VM the cluster's tag and ${NODE_NAME_TAG}=NODE`,
  };
}
