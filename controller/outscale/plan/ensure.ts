// Everything between what a Service has and what it asks for, as one ordered list of writes.
import { summarise } from "../../../shared/text.ts";
import type { Notice, Progress } from "../../cloud/load-balancers.ts";
import { placement } from "../annotations/catalogue.ts";
import { DEFAULT_ATTRIBUTES, type Balancer, type Group, type Rule } from "../api/resources.ts";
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
import { managedGroup, type Context, type ServicePlan } from "./context.ts";
import { isPublished, type Holding } from "./ownership.ts";
import { choosePublicIp, chooseSubnet, isObstacle, provideGroup, type Obstacle } from "./placement.ts";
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
  readonly balancers: readonly Balancer[];
  readonly group: Group | undefined;
  readonly groupWrites: readonly Write[];
}

export function planEnsure(holding: Holding, context: Context): ServicePlan {
  const { settings, instances } = holding;
  const { snapshot } = context;
  const stop = (progress: Progress): ServicePlan => ({
    holding,
    writes: [],
    verdict: { ...progress, notices: settings.notices },
  });

  const hold = settings.holds.join(" ") || holding.conflict || whyNotAdopt(holding);
  if (hold || !settings.nodeLabels) {
    return { ...stop({ state: "held", message: hold ?? "" }), writes: followNodes(holding, context) };
  }
  const leaving = instances.find((balancer) => balancer?.deleting);
  if (leaving)
    return stop({ state: "waiting", message: `the old load balancer ${leaving.name} to be deleted` });

  const backends = context.backendsFor(settings.nodeLabels);
  const layout = layOut(holding, backends, context);
  if (!isObstacle(layout)) return planChanges(holding, layout, backends, context);
  if ("awaits" in layout) return stop({ state: "waiting", message: layout.awaits });
  if ("problem" in layout) return stop({ state: "failed", message: layout.problem });
  const message = snapshot.unreadable[layout.needs];
  return {
    ...stop(message ? { state: "failed", message } : { state: "waiting", message: "the cloud" }),
    needs: [layout.needs],
  };
}

/** A held Service keeps what it has. That includes a way to its nodes, as they are replaced. */
function followNodes({ service, settings, instances, balancers }: Holding, context: Context): Write[] {
  const { nodeLabels } = settings;
  if (!nodeLabels || service.ingress.length === 0) return [];
  return balancers
    .filter(
      (balancer) => !balancer.deleting && (instances.includes(balancer) || isPublished(service, balancer)),
    )
    .flatMap((balancer) =>
      planMembers(
        balancer,
        context.backendsFor(nodeLabels).vmIds,
        context.snapshot.refusedVms.get(balancer.name),
      ),
    );
}

function whyNotAdopt({ service, settings, instances }: Holding): string | undefined {
  const published = service.ingress.length;
  if (published > 0 && published !== instances.length && instances.some(Boolean)) {
    return `The number of instances is fixed at ${published}. Set annotation ${placement.instances.key} back, or create the Service again.`;
  }
  const exposed = instances.find((item) => item && !item.internal && item.tags[UID_TAG] !== service.uid);
  if (!exposed || !settings.internal || published > 0) return undefined;
  return `The Service is internal, but load balancer ${exposed.name} already exists and is public. Delete it, or choose another name with annotation ${placement.name.key}.`;
}

function layOut(holding: Holding, backends: Backends, context: Context): Layout | Obstacle {
  const { service, settings, instances } = holding;
  const { snapshot, home, takenIps } = context;
  const sibling = instances.find(Boolean);
  const named = sibling?.groupIds ?? [...new Set([...settings.groupIds, ...settings.extraGroupIds])];
  const groupId = sibling ? managedGroup(holding, sibling, snapshot) : settings.groupIds[0];
  let group = groupId === undefined ? undefined : snapshot.groups.get(groupId);
  let groupWrites: readonly Write[] = [];

  const absent = named.find((id) => !snapshot.groups.has(id));
  if (absent && !sibling)
    return {
      problem: `Security group ${absent}, which an annotation names, does not exist. Correct the annotation.`,
    };
  if (groupId && !group) return { awaits: `security group ${groupId} to be listed` };

  let netId = group?.netId || undefined;
  const balancers: Balancer[] = [];
  for (const [index, name] of settings.names.entries()) {
    const existing = instances[index];
    if (existing) {
      balancers.push(existing);
      continue;
    }
    const subnet = chooseSubnet(settings, index, netId, { snapshot, home, backends });
    if (isObstacle(subnet)) return subnet;
    const ip = choosePublicIp(holding, index, snapshot, takenIps);
    if (isObstacle(ip)) return ip;
    netId = subnet.netId;
    if (!group && !sibling) {
      const provided = provideGroup(holding, netId, context);
      if (isObstacle(provided)) return provided;
      ({ group, writes: groupWrites } = provided);
    }
    takenIps.add(ip.address);
    balancers.push({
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
      tags: { ...home.extraTags, ...settings.tags, ...clusterTag(home.clusterIds), ...serviceTags(service) },
    });
  }
  return { balancers, group, groupWrites };
}

function planChanges(holding: Holding, layout: Layout, backends: Backends, context: Context): ServicePlan {
  const { settings, instances } = holding;
  const { snapshot } = context;
  const { balancers, group } = layout;
  const existing = instances.filter((balancer) => balancer !== undefined);
  const fresh = balancers.filter((balancer) => !existing.includes(balancer));

  const guarded = group && guard(holding, group, existing, context);
  const conflict = guarded && sharingConflict(guarded);
  if (conflict)
    return {
      holding,
      writes: followNodes(holding, context),
      verdict: { state: "held", message: conflict, notices: settings.notices },
    };
  const rules = guarded && planRules(guarded, balancers, backends, context);

  const proxyProtocol = (balancer: Balancer) => {
    if (fresh.includes(balancer)) return planProxyProtocol(balancer.name, new Map(), settings.proxyPorts);
    const actual = snapshot.backendPolicies?.get(balancer.name);
    return actual ? planProxyProtocol(balancer.name, actual, settings.proxyPorts) : [];
  };
  const attributes = (balancer: Balancer) => {
    const actual = fresh.includes(balancer) ? DEFAULT_ATTRIBUTES : snapshot.attributes.get(balancer.name);
    return actual ? planAttributes(balancer.name, actual, settings.attributes) : [];
  };

  const members = (balancer: Balancer) =>
    planMembers(balancer, backends.vmIds, snapshot.refusedVms.get(balancer.name));
  const listeners = existing.flatMap((balancer) => planListeners(balancer, settings.listeners));
  const { accepted, problem } = withoutRefused(backends, existing, snapshot);
  const refusal = listenerRefusal(listeners, snapshot);

  // A rule is added after its listener and removed before it. So whenever we are killed, the listeners
  // still say which rules are ours, and a new listener never meets a rule that is too wide for it.
  const upkeep = [...layout.groupWrites, ...(rules?.before ?? []), ...existing.flatMap(members).map(urgent)];
  const changes = [
    ...listeners,
    ...fresh.map(creationOf),
    ...balancers.flatMap(proxyProtocol),
    ...(rules?.after ?? []),
    ...balancers.flatMap((balancer) => planHealthCheck(balancer, settings)),
    ...fresh.flatMap((balancer) => planMembers(balancer, backends.vmIds)),
    ...balancers.flatMap(attributes),
  ];
  const due = refusal ? upkeep : [...upkeep, ...changes];
  const tidying = due.length === 0;
  const writes = tidying ? planSpares(holding, context) : due;
  const message = refusal ?? problem;
  const verdict = {
    ...(message ? ({ state: "failed", message } as const) : statusOf(holding, balancers, snapshot)),
    notices: [
      ...settings.notices,
      ...fixedSettingNotices(holding),
      ...accepted.notices,
      ...(rules?.notices ?? unguardedNotices(holding)),
    ],
    noBackends: accepted.vmIds.size === 0 ? accepted.excluded : undefined,
  };
  const needs = existing.length > 0 ? (["backendPolicies"] as const) : [];
  return { holding, writes, tidying, verdict, needs, backends: accepted, group, nodeGroup: rules?.nodeGroup };
}

const urgent = (write: Write): Write => ({ ...write, urgent: true });

/** For load balancers that have no security group for us to manage, which only creation can give them. */
function unguardedNotices({ settings, instances }: Holding): Notice[] {
  if (insideOf(settings.sourceRanges)("0.0.0.0/0")) return [];
  const names = summarise(instances.flatMap((balancer) => balancer?.name ?? []));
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
}: Balancer): Write {
  return {
    call: "CreateLoadBalancer",
    balancer: name,
    internal,
    subnetId,
    groupIds,
    publicIp,
    listeners,
    tags,
  };
}

function guard(holding: Holding, group: Group, balancers: readonly Balancer[], context: Context): Guarded {
  const { settings, groups } = holding;
  const sharers = context.sharersOf(group, holding);
  const made = groups.includes(group) || (balancers.length === 0 && settings.groupIds.length === 0);
  return { settings, balancers, group, sharers, exclusive: made && sharers.length === 0 };
}

function planRules(guarded: Guarded, balancers: readonly Balancer[], backends: Backends, context: Context) {
  const { settings, group } = guarded;
  const { snapshot, home } = context;
  const vms = backends.kinds.filter(
    ({ netId }) => netId === group.netId || !backends.kinds.some((vm) => vm.netId === group.netId),
  );
  const nodeGroup = chooseNodeGroup(vms, settings.role, group.id, snapshot, home.clusterIds);
  const subnetIds = balancers.flatMap((balancer) => balancer.subnetIds);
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
