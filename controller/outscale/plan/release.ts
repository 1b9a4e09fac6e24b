// Taking things away, in the order that the cloud allows.
import type { Notice, Progress } from "../../cloud/load-balancers.ts";
import { isRange, type LoadBalancer, type Group } from "../api/resources.ts";
import { withRole, type Write } from "../api/writes.ts";
import * as tag from "../tags.ts";
import { managedGroup, type PlanContext, type ServicePlan } from "./context.ts";
import { planMembers } from "./load-balancer.ts";
import { sparesOf, type ServiceModel } from "./models.ts";
import { isPublished } from "./ownership.ts";
import { planRetention, type Retention } from "./retention.ts";
import { backendPortsOf, isSinglePort, removals } from "./rules.ts";
import type { Extra } from "./snapshot.ts";

type Test = (loadBalancer: LoadBalancer) => boolean;

export const deletionOf = ({ name }: LoadBalancer): Write => ({
  call: "DeleteLoadBalancer",
  loadBalancer: name,
});

const emptyAndDelete = (loadBalancer: LoadBalancer): Write[] => [
  ...withRole("tune", planMembers(loadBalancer, new Set())),
  deletionOf(loadBalancer),
];

/** No setting is checked here: whatever the annotations say, a Service can be deleted. */
export function planRelease(model: ServiceModel, context: PlanContext): ServicePlan {
  const { service, loadBalancers, unproven } = model;
  const { snapshot, policy } = context;
  const retention = planRetention(model, context);
  const kept = retention?.loadBalancers ?? [];
  const live = loadBalancers.filter(({ deleting }) => !deleting);
  const isLeaving: Test = (item) => context.ownerOf(item)?.service.spec.intent === "release";
  const isKept = (group: Group) =>
    group === retention?.marker || kept.some(({ groupIds }) => groupIds.includes(group.id));
  const groups = model.groups.filter((group) => !isKept(group));
  const unused = groups.filter((group) => context.userOf(group, isLeaving) === undefined);
  const exclusive = model.groups.filter(
    (group) => isKept(group) && !context.userOf(group, (item) => kept.includes(item)),
  );
  // Once the load balancer is gone, only these tags still tie the group to the Service.
  const tags = {
    ...tag.clusterTag(context.identity.clusterIds),
    [tag.DELETE_TAG]: "",
    [tag.UID_TAG]: service.uid,
  };
  const marks = groups
    .filter((group) => !(tag.DELETE_TAG in group.tags && group.tags[tag.UID_TAG] === service.uid))
    .map((group): Write => ({ call: "CreateTags", group: group.id, tags }));
  const dying = loadBalancers.find(({ deleting }) => deleting);

  const needsVms =
    unproven.some(({ evidence }) => evidence.pending) ||
    live.some((item) => v0SourceOf(item, model, unused, context) !== undefined);
  const needs: Extra[] = [
    ...(needsVms ? (["accountVms"] as const) : []),
    ...(policy.retainAddressesMs > 0 && live.length > 0 ? (["publicIps", "backendPolicies"] as const) : []),
  ];
  const notices = [...unprovenNotices(model), ...retentionNotices(retention)];
  if (needsVms && !snapshot.accountVms) {
    const message = snapshot.unreadable.accountVms ?? "";
    return { model, writes: [], verdict: { state: "failed", message, notices: [] }, needs };
  }

  const writes = [
    ...withRole(
      "close",
      removals(exclusive, ({ source }) => isRange(source)),
    ),
    ...(retention?.marks ?? []),
    ...marks,
    ...closeNodePorts(live, model, unused, isLeaving, context),
    ...(retention?.closing ?? []),
    ...live.filter((item) => !kept.includes(item)).flatMap(emptyAndDelete),
    ...(dying ? [] : unused.flatMap((group) => removeGroup(group, context))),
  ];
  const progress: Progress = dying
    ? { state: "waiting", message: `load balancer ${dying.name}, which is deleting, to go` }
    : { state: "released" };
  return { model, writes, verdict: { ...progress, notices }, needs };
}

function unprovenNotices({ unproven }: ServiceModel): Notice[] {
  const messages = unproven.map(
    ({ resource, evidence }) =>
      `${"id" in resource ? "Security group" : "Load balancer"} ${resource.name} looks like this Service's but is left, because ${evidence.reason}. Delete it if it is unused.`,
  );
  return [...new Set(messages)].map((message) => ({ type: "Warning", reason: "UnprovenResource", message }));
}

function retentionNotices(retention: Retention | undefined): Notice[] {
  if (!retention || retention.marks.length > 0) return [];
  const until = new Date(retention.until).toISOString();
  return retention.loadBalancers.map(({ name, dnsName, publicIp }) => ({
    type: "Normal",
    reason: "AddressRetained",
    message: `Load balancer ${name} (${dnsName}, ${publicIp}) is closed, and kept until ${until} for a Service of this namespace and name.`,
  }));
}

/** Once the status names the load balancers that serve, removes the spares and marks their groups for collection. */
export function planSpares(model: ServiceModel, context: PlanContext): Write[] {
  const { service, instances, groups } = model;
  if (!instances.every((item) => item && isPublished(service, item))) return [];
  const spares = sparesOf(model);
  const live = spares.filter(({ deleting }) => !deleting);
  const isSpare: Test = (item) => spares.includes(item);
  const unused = groups.filter(
    (group) =>
      tag.ownerOfGroup(group) === service.uid &&
      !(tag.RETAINED.service in group.tags) &&
      context.userOf(group, isSpare) === undefined,
  );
  const tags = { ...tag.clusterTag(context.identity.clusterIds), [tag.DELETE_TAG]: "" };
  return [
    ...unused
      .filter((group) => !(tag.DELETE_TAG in group.tags))
      .map((group): Write => ({ call: "CreateTags", group: group.id, tags })),
    ...closeNodePorts(live, model, unused, isSpare, context),
    ...live.flatMap(emptyAndDelete),
  ];
}

/** The group that v0's one rule for all node ports cites, if it outlives the load balancer. */
function v0SourceOf(
  loadBalancer: LoadBalancer,
  owner: ServiceModel | undefined,
  doomed: readonly Group[],
  context: PlanContext,
): Group | undefined {
  const { groupIds } = loadBalancer;
  // The annotations have the order that v0 gave, which the cloud need not keep.
  const given = owner ? [...owner.settings.groupIds, ...owner.settings.extraGroupIds] : [];
  const last = [...groupIds, ...given].findLast((id) => groupIds.includes(id));
  const group = context.snapshot.groups.get(last ?? "");
  return group && tag.isFromV0(loadBalancer) && !doomed.includes(group) ? group : undefined;
}

/** For groups that outlive their load balancers: the rules that let those reach the nodes. */
export function closeNodePorts(
  loadBalancers: readonly LoadBalancer[],
  owner: ServiceModel | undefined,
  doomed: readonly Group[],
  isLeaving: Test,
  context: PlanContext,
): Write[] {
  const { snapshot, identity } = context;
  const stayingOn = (group: Group) => context.attachedTo(group).filter((item) => !isLeaving(item));
  const groupOf = (item: LoadBalancer) => (owner ? managedGroup(owner, item, snapshot) : item.groupIds[0]);
  const single = [...Map.groupBy(loadBalancers, groupOf)].flatMap(([id, users]) => {
    const group = snapshot.groups.get(id ?? "");
    if (!group || doomed.includes(group)) return [];
    const ports = new Set(users.flatMap(backendPortsOf)).difference(
      new Set(stayingOn(group).flatMap(backendPortsOf)),
    );
    return removals(
      context.citing(group),
      (rule) => rule.source === id && isSinglePort(rule) && ports.has(rule.from),
    );
  });
  // The rule is v0's only if it is in a group of the cluster's and serves nothing but this load balancer.
  const sources = new Set(loadBalancers.flatMap((item) => v0SourceOf(item, owner, doomed, context) ?? []));
  const isClusters = (group: Group) =>
    tag.inCluster(group, identity.clusterIds) ||
    context.vmsIn(group).some(({ id }) => loadBalancers.some(({ vmIds }) => vmIds.includes(id)));
  const whole = [...sources]
    .filter((group) => context.userOf(group, isLeaving) === undefined)
    .flatMap((group) =>
      removals(
        context.citing(group).filter((other) => other !== group && isClusters(other)),
        ({ source, protocol }) => source === group.id && protocol === "-1",
      ),
    );
  return [...single, ...whole];
}

/** A rule that cites the group would keep it alive, and means nothing without it, whoever's group holds it. */
export function removeGroup(group: Group, context: PlanContext): Write[] {
  const others = context.citing(group).filter((other) => other !== group);
  return [
    ...removals(others, ({ source }) => source === group.id),
    { call: "DeleteSecurityGroup", group: group.id },
  ];
}

export interface Garbage {
  /** By the ID of the security group that they belong to. */
  readonly writes: ReadonlyMap<string, readonly Write[]>;
  readonly needs: readonly Extra[];
}

/** What no Service waits for: groups that are marked for deletion, and load balancers whose retention is over. */
export function planGarbage(context: PlanContext): Garbage {
  const { snapshot, identity, models, ownership } = context;
  const spokenFor = new Set(models.flatMap(({ groups }) => groups));
  const loadBalancers = Map.groupBy(snapshot.loadBalancers.values(), (item) => ownership.markerOf(item));
  const keptBy = (group: Group) => loadBalancers.get(group) ?? [];
  const isOver = (group: Group) => (tag.retainedUntil(group) ?? Infinity) <= snapshot.takenAt;
  const candidates = [...snapshot.groups.values()].filter(
    (group) =>
      (tag.DELETE_TAG in group.tags || isOver(group)) &&
      tag.inCluster(group, identity.clusterIds) &&
      !spokenFor.has(group) &&
      ((isOver(group) && keptBy(group).length > 0) || context.userOf(group) === undefined),
  );
  // A Service that is a LoadBalancer again still has the UID with which it marked its old group.
  const uids = new Set(models.map(({ service }) => service.uid));
  // A mark with no UID says that nobody waits for the group, so it does not matter which twin collects it.
  const isOurs = (group: Group) => {
    const uid = group.tags[tag.UID_TAG];
    const isShown = uid === undefined ? tag.inCluster(group, [identity.clusterIds[0]]) : uids.has(uid);
    return isShown || ownership.ofGroup(group).ours;
  };
  const writesFor = (group: Group) =>
    keptBy(group).length === 0
      ? removeGroup(group, context)
      : keptBy(group)
          .filter(({ deleting }) => !deleting)
          .map(deletionOf);
  // Only the whole account's VMs show that a group is on none.
  const proven = snapshot.accountVms ? candidates.filter(isOurs) : [];
  return {
    writes: new Map(proven.map((group) => [group.id, writesFor(group)])),
    needs: candidates.length > 0 ? ["accountVms"] : [],
  };
}
