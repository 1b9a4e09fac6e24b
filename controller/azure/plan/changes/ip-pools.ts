// Pools of node addresses. Azure takes their members through the pool's own endpoint.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { hasTaint, OUT_OF_SERVICE_TAINT, type Node } from "../../../cluster/node.ts";
import { LIMITS } from "../../model/limits.ts";
import type { BackendAddress, BackendPool } from "../../model/resources.ts";
import { addressMembers, type Pool } from "../../model/backend-pool.ts";
import { hasSeveralLoadBalancers } from "../../model/load-balancer-config.ts";
import { listOf } from "../../model/read-targets.ts";
import { addressOfNode } from "../desired/nodes.ts";
import type { PlanBuilder } from "../builder.ts";
import { NODES } from "../types.ts";
import { note, type PoolProgress } from "./pool-progress.ts";

const isLeaving = (node: Node): boolean =>
  hasTaint(node, OUT_OF_SERVICE_TAINT) ||
  node.scheduledEvent === "Preempt" ||
  node.scheduledEvent === "Terminate";

export function fillWithAddresses(
  builder: PlanBuilder,
  pool: Pool,
  current: BackendPool,
  progress: PoolProgress,
): void {
  const present = new Map(
    addressMembers(current).map((member) => [canonicalAddress(member.properties.ipAddress ?? ""), member]),
  );
  // An empty pool may cut the nodes off from the internet, so the last members stay.
  if (pool.wanted.length === 0 && !hasSeveralLoadBalancers(builder.config)) return;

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
  const taken = new Set(joining.length > 0 ? kept.map(({ name }) => keyOf(name)) : []);
  const added = joining.map(([ipAddress, node]) => {
    progress.joining.add(node);
    // Another node may have had this name's address before, and an entry keeps its name.
    const name = taken.has(node.name) ? ipAddress.replaceAll(":", "-") : node.name;
    return withAdminState(builder, node, { name, properties: { ipAddress } });
  });
  const unchanged = new Set(present.values());
  if (added.length === 0 && kept.length === present.size && kept.every((member) => unchanged.has(member)))
    return;

  const virtualNetwork = current.properties.virtualNetwork ??
    [...present.values()].find(({ properties }) => properties.virtualNetwork)?.properties.virtualNetwork ?? {
      id: builder.ids.virtualNetwork,
    };
  // Azure refuses a virtual network that is named both on the pool and on a member.
  const members = [...kept, ...added].map((member) =>
    member.properties.virtualNetwork
      ? { ...member, properties: { ...member.properties, virtualNetwork: undefined } }
      : member,
  );
  const failure = writePool(builder, pool, {
    ...current,
    properties: { ...current.properties, virtualNetwork, loadBalancerBackendAddresses: members },
  });
  if (failure) note(progress, { state: "failed", message: failure });
  else if (added.length > 0) progress.pending = true;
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
  const failure = writePool(builder, pool, {
    ...current,
    properties: { ...current.properties, virtualNetwork: undefined, loadBalancerBackendAddresses: [] },
  });
  note(progress, { state: failure ? "failed" : "waiting", message: failure ?? pool.name });
}

/** Has Azure turn interface members into addresses, with no break in traffic. */
export function convertInPlace(builder: PlanBuilder, pool: Pool, progress: PoolProgress): void {
  const failure = propose(builder, pool, "POST", `${pool.loadBalancer.id}/migrateToIpBased`, {
    pools: [pool.name],
  });
  note(progress, { state: failure ? "failed" : "waiting", message: failure ?? pool.name });
}

const writePool = (builder: PlanBuilder, pool: Pool, body: BackendPool) =>
  propose(builder, pool, "PUT", pool.id, body);

/** Returns why the last attempt failed, if it did. */
function propose(
  builder: PlanBuilder,
  { loadBalancer }: Pool,
  method: "PUT" | "POST",
  id: string,
  body: unknown,
): string | undefined {
  const scope = listOf(builder.ids.loadBalancers);
  const etag = method === "PUT" ? loadBalancer.current?.etag : undefined;
  if (!builder.busy(loadBalancer.current, scope)) {
    builder.propose({
      kind: "backend pool",
      method,
      id,
      resource: loadBalancer.id,
      etag,
      body,
      requesters: [NODES],
      outdates: [scope],
    });
  }
  return builder.history.failure(keyOf(id), NODES);
}
