// The rules that admit a load balancer to the nodes.
import { ROLE_TAG } from "../../../shared/outscale/node-labels.ts";
import { summarise } from "../../../shared/text.ts";
import type { Notice } from "../../cloud/load-balancers.ts";
import { traffic } from "../annotations/catalogue.ts";
import type { Group, Rule, Vm } from "../api/resources.ts";
import { withRole, type Write } from "../api/writes.ts";
import { isFromV0, MAIN_GROUP_TAG } from "../tags.ts";
import type { NodePool } from "./backends.ts";
import { groupWarning, type Guarded } from "./client-rules.ts";
import { lastingPortsOf } from "./load-balancer.ts";
import { backendPortsOf, insideOf, isSinglePort, opens, removals, ruleWrites, tcp } from "./rules.ts";
import type { Snapshot } from "./snapshot.ts";

const roleCount = ({ tags }: Group): number =>
  Object.keys(tags).filter((key) => key.startsWith(ROLE_TAG)).length;
const isMain = ({ tags }: Group): boolean => Object.keys(tags).some((key) => key.startsWith(MAIN_GROUP_TAG));
const cites = ({ rules }: Group, id: string): boolean => rules.some(({ source }) => source === id);

export interface NodeGroups {
  /** The groups to open, the best first, each with the pools that it is for. */
  readonly chosen: ReadonlyMap<Group, readonly NodePool[]>;
  /** Pools of workers that none is opened for. */
  readonly leftOut: readonly NodePool[];
}

/**
 * The best of all the backends' groups, and one more for each pool of workers that lacks it, unless that pool
 * has another role. Among equals the one that cites `source` wins, so that nodes coming and going move nothing.
 */
export function chooseNodeGroups(
  pools: readonly NodePool[],
  { role, source, clusterIds }: { role: string; source: string; clusterIds: readonly string[] },
  { groups }: Snapshot,
): NodeGroups {
  const groupsOf = ({ groupIds }: NodePool) => groupIds.flatMap((id) => groups.get(id) ?? []);
  const hasRole = (group: Group) => ROLE_TAG + role in group.tags;
  const rank = (group: Group) => {
    if (hasRole(group)) return roleCount(group);
    return clusterIds.some((id) => MAIN_GROUP_TAG + id in group.tags) ? 1000 : 1001;
  };
  const best = (candidates: readonly Group[]) =>
    candidates.toSorted(
      (a, b) => rank(a) - rank(b) || Number(cites(b, source)) - Number(cites(a, source)),
    )[0];

  const first = best(
    pools.toSorted((a, b) => Number(a.controlPlane) - Number(b.controlPlane)).flatMap(groupsOf),
  );
  const chosen = new Map<Group, NodePool[]>(first ? [[first, []]] : []);
  const leftOut: NodePool[] = [];
  for (const pool of pools) {
    const own = groupsOf(pool);
    const shared = chosen.keys().find((group) => own.includes(group));
    const isElsewhere = (group: Group) => roleCount(group) > 0 && !hasRole(group);
    const hasOtherRole = first !== undefined && hasRole(first) && own.some(isElsewhere);
    const group = shared ?? (pool.controlPlane || hasOtherRole ? undefined : best(own));
    if (group) chosen.set(group, [...(chosen.get(group) ?? []), pool]);
    else if (!pool.controlPlane && !own.some((item) => ROLE_TAG + "controlplane" in item.tags))
      leftOut.push(pool);
  }
  return { chosen, leftOut };
}

/** Whether any rule of a VM lets the load balancer in on `port`, by its group or by the range of its subnets. */
export function admitsLoadBalancer(
  { groupIds }: Pick<Vm, "groupIds">,
  port: number,
  from: { groupIds: readonly string[]; subnetIds: readonly string[] },
  snapshot: Snapshot,
): boolean {
  const sources = groupIds
    .flatMap((id) => snapshot.groups.get(id)?.rules ?? [])
    .filter((rule) => opens(rule, port))
    .map(({ source }) => source);
  if (sources.some((source) => from.groupIds.includes(source))) return true;
  const inside = insideOf(sources);
  const subnets = snapshot.subnets.filter(({ id }) => from.subnetIds.includes(id));
  return subnets.length > 0 && subnets.every(({ range }) => inside(range));
}

export interface NodeRules {
  /** To come before any listener changes, and after that. */
  readonly before: readonly Write[];
  readonly after: readonly Write[];
  /** To come after the health check has changed. */
  readonly afterCheck: readonly Write[];
  readonly notices: readonly Notice[];
}

/** `citing` are the groups that have a rule from the load balancer's, and `subnetIds` is where it is or will be. */
export function planNodeRules(
  { settings, loadBalancers, group, exclusive, sharers }: Guarded,
  {
    chosen,
    leftOut,
    citing,
    subnetIds,
  }: NodeGroups & { citing: readonly Group[]; subnetIds: readonly string[] },
  snapshot: Snapshot,
): NodeRules {
  const wanted = settings.listeners.length > 0 ? backendPortsOf(settings) : [];
  const former = loadBalancers.flatMap(backendPortsOf);
  const isShared = (port: number) => sharers.some(({ backendPorts }) => backendPorts.has(port));
  // Where the source is not the Service's alone, only the load balancer's ports say which rules are ours.
  // So a rule does not outlast its listener even if that is being replaced, and a check comes before its rule.
  const lasting = exclusive
    ? former
    : loadBalancers.flatMap((item) => lastingPortsOf(item, settings.listeners));
  const lapsing = wanted.filter(
    (port) => former.includes(port) && !lasting.includes(port) && !isShared(port),
  );
  const lapses = (rule: Rule, other: Group) =>
    lapsing.includes(rule.from) && rule.source === group.id && isSinglePort(rule) && chosen.has(other);
  const [first] = chosen.keys();
  const isOtherRole = (other: Group) => !chosen.has(other) && roleCount(other) > 0 && !isMain(other);
  const attached = loadBalancers.flatMap(({ groupIds }) => groupIds);
  // v0 opens every port with one rule, from the last of the load balancer's groups.
  const sources = loadBalancers.some(isFromV0) ? attached : [group.id];

  // v1 may have put its rules in the main group. They work as they are.
  const isOpen = ({ groupIds }: NodePool, port: number) =>
    groupIds
      .flatMap((id) => snapshot.groups.get(id) ?? [])
      .some((other) =>
        other.rules.some(
          (rule) =>
            sources.includes(rule.source) &&
            opens(rule, port) &&
            !(isSinglePort(rule) && isOtherRole(other)) &&
            !lapses(rule, other),
        ),
      );
  const isReachable = (pool: NodePool, port: number, groupIds = settings.extraGroupIds) =>
    admitsLoadBalancer(pool, port, { groupIds, subnetIds }, snapshot);
  // The Go provider opens only the listeners' ports, and only in the first group. Any rule will do for the rest.
  const isGoRule = (target: Group, port: number) =>
    target === first && settings.listeners.some(({ backendPort }) => backendPort === port);
  const missingIn = (target: Group) =>
    wanted.filter((port) =>
      chosen
        .get(target)
        ?.some((pool) => !isOpen(pool, port) && (isGoRule(target, port) || !isReachable(pool, port))),
    );
  const stageOf = (port: number) => {
    if (lasting.includes(port)) return "before";
    return exclusive || settings.listeners.some(({ backendPort }) => backendPort === port)
      ? "after"
      : "afterCheck";
  };
  const additions = (stage: ReturnType<typeof stageOf>) =>
    [...chosen.keys()].flatMap((target) =>
      ruleWrites(
        "CreateSecurityGroupRule",
        target,
        missingIn(target)
          .filter((port) => stageOf(port) === stage)
          .map((port) => tcp(port, group.id)),
      ),
    );

  const roleChanged = first !== undefined && missingIn(first).length > 0 && !cites(first, group.id);
  const stale = removals(citing, (rule, other) => {
    const port = rule.from;
    if (rule.source !== group.id || !isSinglePort(rule)) return false;
    if (isShared(port)) return false;
    if (wanted.includes(port)) return roleChanged && isOtherRole(other);
    return former.includes(port) || (exclusive && chosen.has(other));
  });
  const closed = leftOut.filter((pool) =>
    wanted.some((port) => !isReachable(pool, port, [group.id, ...attached])),
  );
  const message = `The load balancer cannot reach node ${summarise(closed.flatMap(({ nodes }) => nodes))}. Give the VM a security group with the tag ${ROLE_TAG}${settings.role} and none of another role, or leave the node out with annotation ${traffic.nodeLabels.key}.`;
  return {
    before: [
      ...withRole("follow", additions("before")),
      ...withRole("close", stale),
      ...removals(citing, lapses),
    ],
    after: additions("after"),
    afterCheck: additions("afterCheck"),
    notices: closed.length > 0 ? [groupWarning(message)] : [],
  };
}
