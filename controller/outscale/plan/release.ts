// Taking things away, in the order that the cloud allows.
import type { LoadBalancer, Group } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { clusterTag, DELETE_TAG, inCluster, ownerOfGroup, UID_TAG } from "../tags.ts";
import { planMembers } from "./load-balancer.ts";
import { managedGroup, type PlanContext, type ServicePlan } from "./context.ts";
import { isPublished, sparesOf, type ServiceModel } from "./ownership.ts";
import { backendPortsOf, nodeRuleRemovals, ruleWrites } from "./security.ts";

/** No setting is checked here: whatever the annotations say, a Service can be deleted. */
export function planRelease(model: ServiceModel, context: PlanContext): ServicePlan {
  const { service, loadBalancers, groups } = model;
  const live = loadBalancers.filter(({ deleting }) => !deleting);
  const isLeaving = (loadBalancer: LoadBalancer) =>
    context.ownerOf(loadBalancer)?.service.spec.intent === "release";
  const unshared = groups.filter(
    (group) => context.naming(group).length === 0 && context.attachedTo(group).every(isLeaving),
  );
  // Once the load balancer is gone, only these tags still tie the group to the Service.
  const tags = { [DELETE_TAG]: "", [UID_TAG]: service.uid };
  const marks = groups
    .filter((group) => !(DELETE_TAG in group.tags && group.tags[UID_TAG] === service.uid))
    .map((group): Write => ({ call: "CreateTags", group: group.id, tags }));

  const writes = [
    ...live.flatMap((loadBalancer) => planMembers(loadBalancer, new Set())),
    ...marks,
    ...closeNodePorts(
      live,
      (loadBalancer) => managedGroup(model, loadBalancer, context.snapshot),
      unshared,
      isLeaving,
      context,
    ),
    ...live.map(({ name }): Write => ({ call: "DeleteLoadBalancer", loadBalancer: name })),
    ...(live.length === loadBalancers.length ? unshared.flatMap((group) => removeGroup(group, context)) : []),
  ];
  const verdict =
    live.length === loadBalancers.length
      ? ({ state: "released" } as const)
      : ({ state: "waiting", message: "the load balancer to be deleted" } as const);
  return { model, writes, verdict: { ...verdict, notices: [] } };
}

/** Once the status names the load balancers that serve, removes the spares and marks their groups for collection. */
export function planSpares(model: ServiceModel, context: PlanContext): Write[] {
  const { service, instances, groups } = model;
  if (!instances.every((item) => item && isPublished(service, item))) return [];
  const spares = sparesOf(model);
  const live = spares.filter(({ deleting }) => !deleting);
  const isSpare = (loadBalancer: LoadBalancer) => spares.includes(loadBalancer);
  const unused = groups.filter(
    (group) => ownerOfGroup(group) === service.uid && context.userOf(group, isSpare) === undefined,
  );
  const tags = { ...clusterTag(context.identity.clusterIds), [DELETE_TAG]: "" };
  const groupOf = (loadBalancer: LoadBalancer) => managedGroup(model, loadBalancer, context.snapshot);
  return [
    ...live.flatMap((loadBalancer) => planMembers(loadBalancer, new Set())),
    ...unused
      .filter((group) => !(DELETE_TAG in group.tags))
      .map((group): Write => ({ call: "CreateTags", group: group.id, tags })),
    ...closeNodePorts(live, groupOf, unused, isSpare, context),
    ...live.map(({ name }): Write => ({ call: "DeleteLoadBalancer", loadBalancer: name })),
  ];
}

/** For groups that outlive their load balancers: the rules that let those reach the nodes. */
export function closeNodePorts(
  loadBalancers: readonly LoadBalancer[],
  groupOf: (loadBalancer: LoadBalancer) => string | undefined,
  doomed: readonly Group[],
  isLeaving: (loadBalancer: LoadBalancer) => boolean,
  context: PlanContext,
): Write[] {
  return [...Map.groupBy(loadBalancers, groupOf)].flatMap(([id, users]) => {
    const group = context.snapshot.groups.get(id ?? "");
    if (!group || doomed.includes(group)) return [];
    const staying = context.attachedTo(group).filter((loadBalancer) => !isLeaving(loadBalancer));
    const ports = new Set(users.flatMap(backendPortsOf)).difference(new Set(staying.flatMap(backendPortsOf)));
    return nodeRuleRemovals(group.id, context.citing(group), (port) => ports.has(port));
  });
}

/** A rule that cites the group would keep it alive, and means nothing without it, whoever's group holds it. */
export function removeGroup(group: Group, context: PlanContext): Write[] {
  const citations = context
    .citing(group)
    .filter((other) => other !== group)
    .flatMap((other) =>
      ruleWrites(
        "DeleteSecurityGroupRule",
        other,
        other.rules.filter(({ source }) => source === group.id),
      ),
    );
  return [...citations, { call: "DeleteSecurityGroup", group: group.id }];
}

/** By group ID: marked groups that nothing uses and no Service waits for, such as those that Go left. */
export function planGarbage(context: PlanContext): Map<string, Write[]> {
  const { snapshot, identity, models } = context;
  const held = new Set(models.flatMap(({ groups }) => groups));
  const garbage = snapshot.groups
    .values()
    .filter((group) => DELETE_TAG in group.tags && inCluster(group, identity.clusterIds) && !held.has(group))
    .filter((group) => context.userOf(group) === undefined);
  return new Map(garbage.map((group) => [group.id, removeGroup(group, context)]));
}
