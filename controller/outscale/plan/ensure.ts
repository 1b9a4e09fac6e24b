// Everything between what a Service has and what it asks for, as one ordered list of writes.
import { summarise } from "../../../shared/text.ts";
import type { Notice, Progress } from "../../cloud/load-balancers.ts";
import { placement } from "../annotations/catalogue.ts";
import { DEFAULT_ATTRIBUTES, type LoadBalancer, type Group, type Rule } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { clusterTag, serviceTags, UID_TAG } from "../tags.ts";
import { withoutRefused, type Backends } from "./backends.ts";
import {
  listenerRefusal,
  planAttributes,
  planHealthCheck,
  planListeners,
  planMembers,
  planProxyProtocol,
} from "./load-balancer.ts";
import { managedGroup, type PlanContext, type ServicePlan } from "./context.ts";
import { isPublished, type ServiceModel } from "./ownership.ts";
import { choosePublicIp, chooseSubnet, isBlocker, provideGroup, type Blocker } from "./placement.ts";
import { planSpares } from "./release.ts";
import {
  chooseNodeGroup,
  insideOf,
  planClientRules,
  planNodeRules,
  ruleWrites,
  sharingConflict,
  type Guarded,
} from "./security.ts";
import { fixedSettingNotices, statusOf } from "./status.ts";

/** The load balancers of a Service as they will be once created, and the writes that make its group. */
interface Layout {
  readonly loadBalancers: readonly LoadBalancer[];
  readonly group: Group | undefined;
  readonly groupWrites: readonly Write[];
}

export function planEnsure(model: ServiceModel, context: PlanContext): ServicePlan {
  const { settings, instances } = model;
  const { snapshot } = context;
  const stop = (progress: Progress): ServicePlan => ({
    model,
    writes: [],
    verdict: { ...progress, notices: settings.notices },
  });

  const hold = settings.holds.join(" ") || model.conflict || whyNotAdopt(model);
  if (hold || !settings.nodeLabels) {
    return { ...stop({ state: "held", message: hold ?? "" }), writes: followNodes(model, context) };
  }
  const leaving = instances.find((loadBalancer) => loadBalancer?.deleting);
  if (leaving)
    return stop({ state: "waiting", message: `the old load balancer ${leaving.name} to be deleted` });

  const backends = context.backendsFor(settings.nodeLabels);
  const layout = layOut(model, backends, context);
  if (!isBlocker(layout)) return planChanges(model, layout, backends, context);
  if ("awaits" in layout) return stop({ state: "waiting", message: layout.awaits });
  if ("problem" in layout) return stop({ state: "failed", message: layout.problem });
  const message = snapshot.unreadable[layout.needs];
  return {
    ...stop(message ? { state: "failed", message } : { state: "waiting", message: "the cloud" }),
    needs: [layout.needs],
  };
}

/** A held Service keeps what it has. That includes a way to its nodes, as they are replaced. */
function followNodes(
  { service, settings, instances, loadBalancers }: ServiceModel,
  context: PlanContext,
): Write[] {
  const { nodeLabels } = settings;
  if (!nodeLabels || service.ingress.length === 0) return [];
  return loadBalancers
    .filter(
      (loadBalancer) =>
        !loadBalancer.deleting && (instances.includes(loadBalancer) || isPublished(service, loadBalancer)),
    )
    .flatMap((loadBalancer) =>
      planMembers(
        loadBalancer,
        context.backendsFor(nodeLabels).vmIds,
        context.snapshot.refusedVms.get(loadBalancer.name),
      ),
    );
}

function whyNotAdopt({ service, settings, instances }: ServiceModel): string | undefined {
  const published = service.ingress.length;
  if (published > 0 && published !== instances.length && instances.some(Boolean)) {
    return `The number of instances is fixed at ${published}. Set annotation ${placement.instances.key} back, or create the Service again.`;
  }
  const exposed = instances.find((item) => item && !item.internal && item.tags[UID_TAG] !== service.uid);
  if (!exposed || !settings.internal || published > 0) return undefined;
  return `The Service is internal, but load balancer ${exposed.name} already exists and is public. Delete it, or choose another name with annotation ${placement.name.key}.`;
}

function layOut(model: ServiceModel, backends: Backends, context: PlanContext): Layout | Blocker {
  const { service, settings, instances } = model;
  const { snapshot, identity, takenIps } = context;
  const sibling = instances.find(Boolean);
  const named = sibling?.groupIds ?? [...new Set([...settings.groupIds, ...settings.extraGroupIds])];
  const groupId = sibling ? managedGroup(model, sibling, snapshot) : settings.groupIds[0];
  let group = groupId === undefined ? undefined : snapshot.groups.get(groupId);
  let groupWrites: readonly Write[] = [];

  const absent = named.find((id) => !snapshot.groups.has(id));
  if (absent && !sibling)
    return {
      problem: `Security group ${absent}, which an annotation names, does not exist. Correct the annotation.`,
    };
  if (groupId && !group) return { awaits: `security group ${groupId} to be listed` };

  let netId = group?.netId || undefined;
  const loadBalancers: LoadBalancer[] = [];
  for (const [index, name] of settings.names.entries()) {
    const existing = instances[index];
    if (existing) {
      loadBalancers.push(existing);
      continue;
    }
    const subnet = chooseSubnet(settings, index, netId, { snapshot, identity, backends });
    if (isBlocker(subnet)) return subnet;
    const ip = choosePublicIp(model, index, snapshot, takenIps);
    if (isBlocker(ip)) return ip;
    netId = subnet.netId;
    if (!group && !sibling) {
      const provided = provideGroup(model, netId, context);
      if (isBlocker(provided)) return provided;
      ({ group, writes: groupWrites } = provided);
    }
    takenIps.add(ip.address);
    loadBalancers.push({
      name,
      internal: settings.internal,
      deleting: false,
      dnsName: "",
      publicIp: ip.address,
      subnetIds: [subnet.id],
      groupIds: [...new Set([...(group ? [group.id] : []), ...named])],
      listeners: settings.listeners,
      healthCheck: undefined,
      vmIds: [],
      tags: {
        ...identity.extraTags,
        ...settings.tags,
        ...clusterTag(identity.clusterIds),
        ...serviceTags(service),
      },
    });
  }
  return { loadBalancers, group, groupWrites };
}

function planChanges(
  model: ServiceModel,
  layout: Layout,
  backends: Backends,
  context: PlanContext,
): ServicePlan {
  const { settings, instances } = model;
  const { snapshot } = context;
  const { loadBalancers, group } = layout;
  const existing = instances.filter((loadBalancer) => loadBalancer !== undefined);
  const fresh = loadBalancers.filter((loadBalancer) => !existing.includes(loadBalancer));

  const guarded = group && guard(model, group, existing, context);
  const conflict = guarded && sharingConflict(guarded);
  if (conflict)
    return {
      model,
      writes: followNodes(model, context),
      verdict: { state: "held", message: conflict, notices: settings.notices },
    };
  const rules = guarded && planRules(guarded, loadBalancers, backends, context);

  const proxyProtocol = (loadBalancer: LoadBalancer) => {
    if (fresh.includes(loadBalancer))
      return planProxyProtocol(loadBalancer.name, new Map(), settings.proxyPorts);
    const actual = snapshot.backendPolicies?.get(loadBalancer.name);
    return actual ? planProxyProtocol(loadBalancer.name, actual, settings.proxyPorts) : [];
  };
  const attributes = (loadBalancer: LoadBalancer) => {
    const actual = fresh.includes(loadBalancer)
      ? DEFAULT_ATTRIBUTES
      : snapshot.attributes.get(loadBalancer.name);
    return actual ? planAttributes(loadBalancer.name, actual, settings.attributes) : [];
  };

  const members = (loadBalancer: LoadBalancer) =>
    planMembers(loadBalancer, backends.vmIds, snapshot.refusedVms.get(loadBalancer.name));
  const listeners = existing.flatMap((loadBalancer) => planListeners(loadBalancer, settings.listeners));
  const { accepted, problem } = withoutRefused(backends, existing, snapshot);
  const refusal = listenerRefusal(listeners, snapshot);

  // A rule is added after its listener and removed before it. So whenever we are killed, the listeners
  // still say which rules are ours, and a new listener never meets a rule that is too wide for it.
  const upkeep = [...layout.groupWrites, ...(rules?.before ?? []), ...existing.flatMap(members).map(urgent)];
  const changes = [
    ...listeners,
    ...fresh.map(creationOf),
    ...loadBalancers.flatMap(proxyProtocol),
    ...(rules?.after ?? []),
    ...loadBalancers.flatMap((loadBalancer) => planHealthCheck(loadBalancer, settings)),
    ...fresh.flatMap((loadBalancer) => planMembers(loadBalancer, backends.vmIds)),
    ...loadBalancers.flatMap(attributes),
  ];
  const due = refusal ? upkeep : [...upkeep, ...changes];
  const removesSpares = due.length === 0;
  const writes = removesSpares ? planSpares(model, context) : due;
  const message = refusal ?? problem;
  const verdict = {
    ...(message ? ({ state: "failed", message } as const) : statusOf(model, loadBalancers, snapshot)),
    notices: [
      ...settings.notices,
      ...fixedSettingNotices(model),
      ...accepted.notices,
      ...(rules?.notices ?? unguardedNotices(model)),
    ],
    noBackends: accepted.vmIds.size === 0 ? accepted.excluded : undefined,
  };
  const needs = existing.length > 0 ? (["backendPolicies"] as const) : [];
  return {
    model,
    writes,
    removesSpares,
    verdict,
    needs,
    backends: accepted,
    group,
    nodeGroup: rules?.nodeGroup,
  };
}

const urgent = (write: Write): Write => ({ ...write, urgent: true });

/** For load balancers that have no security group for us to manage, which only creation can give them. */
function unguardedNotices({ settings, instances }: ServiceModel): Notice[] {
  if (insideOf(settings.sourceRanges)("0.0.0.0/0")) return [];
  const names = summarise(instances.flatMap((loadBalancer) => loadBalancer?.name ?? []));
  const message = `The source ranges are not enforced, because load balancer ${names} has no security group for the controller to manage. Delete the Service and create it again, which changes its address.`;
  return [{ type: "Warning", reason: "SecurityGroupConflict", message }];
}

function creationOf({
  name,
  internal,
  subnetIds: [subnetId = ""],
  groupIds,
  publicIp,
  listeners,
  tags,
}: LoadBalancer): Write {
  return {
    call: "CreateLoadBalancer",
    loadBalancer: name,
    internal,
    subnetId,
    groupIds,
    publicIp,
    listeners,
    tags,
  };
}

function guard(
  model: ServiceModel,
  group: Group,
  loadBalancers: readonly LoadBalancer[],
  context: PlanContext,
): Guarded {
  const { settings, groups } = model;
  const sharers = context.sharersOf(group, model);
  const made = groups.includes(group) || (loadBalancers.length === 0 && settings.groupIds.length === 0);
  return { settings, loadBalancers, group, sharers, exclusive: made && sharers.length === 0 };
}

function planRules(
  guarded: Guarded,
  loadBalancers: readonly LoadBalancer[],
  backends: Backends,
  context: PlanContext,
) {
  const { settings, group } = guarded;
  const { snapshot, identity } = context;
  const vms = backends.kinds.filter(
    ({ netId }) => netId === group.netId || !backends.kinds.some((vm) => vm.netId === group.netId),
  );
  const nodeGroup = chooseNodeGroup(vms, settings.role, group.id, snapshot, identity.clusterIds);
  const subnetIds = loadBalancers.flatMap((loadBalancer) => loadBalancer.subnetIds);
  const nodes = planNodeRules(
    guarded,
    { nodeGroup, vms, subnetIds, citing: context.citing(group) },
    snapshot,
  );
  const clients = planClientRules(guarded);
  const additions = (live: boolean) =>
    ruleWrites(
      "CreateSecurityGroupRule",
      group,
      clients.add.filter(({ from }) => clients.listening.has(from) === live),
    );

  const notices: Notice[] = [];
  const warn = (message: string) =>
    notices.push({ type: "Warning", reason: "SecurityGroupConflict", message });
  const sources = (list: readonly Rule[]) => summarise([...new Set(list.map(({ source }) => source))]);
  const others = summarise([...new Set(guarded.sharers.map(({ label }) => label))]);
  const remedy = others
    ? `It is shared with ${others}: give all the same source ranges.`
    : "Narrow or remove its rule.";
  if (clients.beyond.length > 0) {
    warn(
      `Security group ${group.id} also admits ${sources(clients.beyond)}, which is outside the Service's source ranges. ${remedy}`,
    );
  }
  if (clients.withheld.length > 0)
    warn(`Security group ${group.id} is not opened to ${sources(clients.withheld)}. ${remedy}`);
  if (!nodeGroup && vms.length > 0)
    warn("The nodes have no security group in which to admit the load balancer. Attach one to their VMs.");

  return {
    // New ranges come before old ones go, so that clients in both are never cut off. If the new ones are
    // refused, only the rules that admit too much still go.
    before: [
      ...additions(true),
      ...ruleWrites("DeleteSecurityGroupRule", group, clients.tooWide).map(urgent),
      ...ruleWrites("DeleteSecurityGroupRule", group, clients.superseded),
      ...nodes.remove,
    ],
    after: [...additions(false), ...nodes.add],
    notices,
    nodeGroup,
  };
}
