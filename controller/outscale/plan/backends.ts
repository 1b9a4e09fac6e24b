// Which VMs get a Service's traffic, and why the other nodes get none.
import { vmIdOf } from "../../../shared/outscale/provider-id.ts";
import { quote, summarise } from "../../../shared/text.ts";
import type { ExcludedNode, Notice } from "../../cloud/load-balancers.ts";
import { exclusionsOf, isControlPlane, type Exclusion, type Node } from "../../cluster/node.ts";
import type { LoadBalancer, Tags, Vm } from "../api/resources.ts";
import { exists, indexVms } from "../node-vms.ts";
import { inCluster, NODE_NAME_TAG } from "../tags.ts";
import { byId, byName, type ClusterIdentity, type Snapshot } from "./snapshot.ts";

/** Nodes that rules cannot tell apart. */
export interface NodePool {
  readonly netId: string;
  readonly groupIds: readonly string[];
  readonly controlPlane: boolean;
  readonly nodes: readonly string[];
}

export interface Backends {
  /** By node name. */
  readonly vms: ReadonlyMap<string, Vm>;
  readonly vmIds: ReadonlySet<string>;
  readonly pools: readonly NodePool[];
  readonly excluded: readonly ExcludedNode[];
  /** Whether a node would be a backend if its VM had been found. */
  readonly unseen: boolean;
  readonly notices: readonly Notice[];
}

/** Gives the nodes that have `labels`, and with `among` only those that are one of these VMs. */
export type BackendFinder = (labels: Tags, among?: readonly string[]) => Backends;

const NOT_A_MEMBER: Exclusion = { reason: "was no backend when target-node-labels could last be read" };

/** Services that ask the same share the answer. */
export function backendFinder(
  nodes: readonly Node[],
  snapshot: Snapshot,
  identity: ClusterIdentity,
): BackendFinder {
  const candidatesOf = indexVms(snapshot.vms);
  const machines = nodes.toSorted(byName).map((node) => {
    const found = candidatesOf(node).filter(
      (vm) => exists(vm) && (node.providerId !== "" || inCluster(vm, identity.clusterIds)),
    );
    return { node, vm: found.length === 1 ? found[0] : undefined };
  });

  function find(labels: Tags, among: readonly string[] | undefined): Backends {
    const members: { node: Node; vm: Vm }[] = [];
    const excluded: ExcludedNode[] = [];
    const troubled: string[] = [];
    let unseen = false;
    for (const { node, vm } of machines) {
      const unwanted = [...exclusionsOf(node), ...missingLabels(node, labels)];
      if (vm) {
        if (among?.includes(vm.id) === false) unwanted.push(NOT_A_MEMBER);
        if (unwanted.length === 0) members.push({ node, vm });
        else excluded.push({ node: node.name, exclusions: unwanted });
        continue;
      }
      // A VM that is gone, or a Node that awaits its agent, is ordinary and passes by itself.
      const fault = badProviderId(node, snapshot);
      excluded.push({ node: node.name, exclusions: [...unwanted, fault ?? whyNoVm(node)] });
      if (fault && (unwanted.length === 0 || vmIdOf(node.providerId)))
        troubled.push(`${node.name} ${fault.reason}`);
      unseen ||= !fault && unwanted.length === 0;
    }
    const sorted = members.toSorted((a, b) => byId(a.vm, b.vm));
    const alike = Map.groupBy(sorted, ({ node, vm }) =>
      [vm.netId, isControlPlane(node), ...vm.groupIds].join(),
    );
    const pools = [...alike.values()].flatMap((same) =>
      same.slice(0, 1).map(({ node, vm: { netId, groupIds } }) => {
        return {
          netId,
          groupIds,
          controlPlane: isControlPlane(node),
          nodes: same.map((item) => item.node.name),
        };
      }),
    );
    return {
      vms: new Map(members.map(({ node, vm }) => [node.name, vm])),
      vmIds: new Set(sorted.map(({ vm }) => vm.id)),
      pools,
      excluded,
      unseen,
      notices: leftOut(troubled),
    };
  }

  const answers = new Map<string, Backends>();
  return (labels, among) => {
    const key = JSON.stringify([labels, among]);
    const backends = answers.get(key) ?? find(labels, among);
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

function badProviderId({ providerId }: Node, { badVmIds }: Snapshot): Exclusion | undefined {
  const id = vmIdOf(providerId);
  if (id ? !badVmIds.has(id) : providerId === "") return undefined;
  return {
    reason: `has the provider ID ${quote(providerId)}, which is not an OUTSCALE VM's`,
    remedy: "delete the Node and let it register again with --cloud-provider=external and no provider ID",
  };
}

function whyNoVm(node: Node): Exclusion {
  if (node.providerId) return { reason: "is a VM that is terminated, or not in this account and region" };
  return {
    reason: "has no provider ID, and its name identifies no VM with the cluster's tag",
    remedy: `run osc-cloud-node-manager on it, or give its VM the cluster's tag and ${NODE_NAME_TAG}=NODE`,
  };
}
