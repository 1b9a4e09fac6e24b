// Pools of node addresses. Azure takes their members through the pool's own endpoint.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { hasTaint, OUT_OF_SERVICE_TAINT, type Node } from "../../../cluster/node.ts";
import { LIMITS } from "../../model/limits.ts";
import type { BackendAddress, BackendPool } from "../../model/resources.ts";
import { addressMembers, membersByAddress, type Pool } from "../../model/backend-pool.ts";
import { hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
import { listOf } from "../../model/read-targets.ts";
import { addressOfNode } from "../desired/nodes.ts";
import type { PlanBuilder, Blocker } from "../builder.ts";
import { NODES, forNodes, type Write } from "../types.ts";
import { note, noteNode, type PoolProgress } from "./pool-progress.ts";

const isLeaving = (node: Node): boolean =>
  hasTaint(node, OUT_OF_SERVICE_TAINT) ||
  node.scheduledEvent === "Preempt" ||
  node.scheduledEvent === "Terminate";

/** The members that a pool should have. */
export interface AddressChange {
  readonly pool: Pool;
  readonly current: BackendPool;
  readonly kept: readonly BackendAddress[];
  readonly added: readonly BackendAddress[];
}

/** Each new address asks for itself, so that one that Azure refuses keeps no other out. */
const requesterOf = ({ properties }: BackendAddress): string => forNodes(properties.ipAddress ?? "");

export function surveyAddresses(
  builder: PlanBuilder,
  pool: Pool,
  current: BackendPool,
  progress: PoolProgress,
): AddressChange | undefined {
  const present = membersByAddress(current);
  // An empty pool may cut the nodes off from the internet, so the last members stay.
  if (pool.wanted.length === 0 && !hasSeveralLoadBalancers(builder.config)) return undefined;

  const byAddress = new Map(pool.wanted.map((node) => [addressOfNode(node, pool.family) ?? "", node]));
  const { staying = [], joining = [] } = Object.groupBy(byAddress, ([address]) =>
    present.has(address) ? "staying" : "joining",
  );
  const room = Math.max(LIMITS.poolMembers - staying.length, 0);
  for (const [, node] of joining.sort(([a], [b]) => (a < b ? -1 : 1)).splice(room)) {
    progress.unable.set(node, {
      reason: `does not fit: Azure's limit is ${LIMITS.poolMembers} pool members`,
    });
  }

  const kept = staying.map(([address, node]) =>
    withAdminState(builder, node, present.get(address) as BackendAddress),
  );
  const leaving = builder.history.failure(keyOf(pool.id), NODES) ? [...present.values()] : [];
  const taken = new Set(joining.length > 0 ? [...kept, ...leaving].map(({ name }) => keyOf(name)) : []);
  const added = joining.map(([ipAddress, node]) => {
    progress.joining.add(node);
    const failure = builder.history.failure(keyOf(pool.id), forNodes(ipAddress));
    noteNode(
      builder,
      progress,
      node,
      failure
        ? { state: "failed", message: failure }
        : builder.waitingFor("load balancer", pool.loadBalancer.id),
    );
    // Another node may have had this name's address before, and an entry keeps its name.
    const name = taken.has(node.name) ? ipAddress.replaceAll(":", "-") : node.name;
    return withAdminState(builder, node, { name, properties: { ipAddress } });
  });
  const failure = builder.history.failure(keyOf(pool.id), NODES);
  if (failure) note(progress, { state: "failed", message: failure });
  return { pool, current, kept, added };
}

/** `unguarded` addresses do not join yet. */
export function writeAddresses(
  builder: PlanBuilder,
  { pool, current, kept, added }: AddressChange,
  unguarded: ReadonlySet<string>,
): void {
  const present = addressMembers(current);
  const edited = kept.length !== present.length || !new Set(kept).isSubsetOf(new Set(present));
  const joining = added.filter(({ properties }) => !unguarded.has(properties.ipAddress ?? ""));
  const admitted = request(builder, pool, pool.id, [...(edited ? [NODES] : []), ...joining.map(requesterOf)]);
  const members = [
    ...(edited && !admitted.has(NODES) ? present : kept),
    ...joining.filter((member) => admitted.has(requesterOf(member))),
  ];
  if (admitted.size === 0) return;

  const virtualNetwork = current.properties.virtualNetwork ??
    present.find(({ properties }) => properties.virtualNetwork)?.properties.virtualNetwork ?? {
      id: builder.ids.virtualNetwork,
    };
  // Azure refuses a virtual network that is named both on the pool and on a member.
  const loadBalancerBackendAddresses = members.map((member) =>
    member.properties.virtualNetwork
      ? { ...member, properties: { ...member.properties, virtualNetwork: undefined } }
      : member,
  );
  const body = {
    ...current,
    properties: { ...current.properties, virtualNetwork, loadBalancerBackendAddresses },
  };
  builder.write(writeOf(builder, pool, "PUT", pool.id, body, admitted));
}

function withAdminState({ config }: PlanBuilder, node: Node, member: BackendAddress): BackendAddress {
  if (!config.drainNodesWithAdminState || isLeaving(node) === same(member.properties.adminState, "Down"))
    return member;
  return { ...member, properties: { ...member.properties, adminState: isLeaving(node) ? "Down" : "None" } };
}

/** The first step back to a pool of interfaces: Azure does not allow both kinds of member. */
export function clearAddresses(
  builder: PlanBuilder,
  pool: Pool,
  current: BackendPool,
  progress: PoolProgress,
): void {
  const properties = { ...current.properties, virtualNetwork: undefined, loadBalancerBackendAddresses: [] };
  note(progress, propose(builder, pool, "PUT", pool.id, { ...current, properties }));
}

/** Has Azure turn interface members into addresses, with no break in traffic. */
export function convertInPlace(builder: PlanBuilder, pool: Pool, progress: PoolProgress): void {
  note(
    progress,
    propose(builder, pool, "POST", `${pool.loadBalancer.id}/migrateToIpBased`, { pools: [pool.name] }),
  );
}

function propose(
  builder: PlanBuilder,
  pool: Pool,
  method: "PUT" | "POST",
  id: string,
  body: unknown,
): Blocker {
  const admitted = request(builder, pool, id, [NODES]);
  if (admitted.size > 0) builder.write(writeOf(builder, pool, method, id, body, admitted));
  return builder.progressOf("backend pool", id, NODES);
}

function request(
  builder: PlanBuilder,
  { loadBalancer }: Pool,
  id: string,
  requesters: readonly string[],
): ReadonlySet<string> {
  const admitted = builder.request("backend pool", id, requesters);
  return admitted.size > 0 && builder.busy(loadBalancer.current, listOf(builder.ids.loadBalancers))
    ? new Set()
    : admitted;
}

function writeOf(
  { ids }: PlanBuilder,
  { loadBalancer }: Pool,
  method: "PUT" | "POST",
  id: string,
  body: unknown,
  admitted: ReadonlySet<string>,
): Write {
  const etag = method === "PUT" ? loadBalancer.current?.etag : undefined;
  return {
    kind: "backend pool",
    method,
    id,
    resource: loadBalancer.id,
    etag,
    body,
    requesters: [...admitted],
    outdates: [listOf(ids.loadBalancers)],
  };
}
