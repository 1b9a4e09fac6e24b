// Everything between what a Service has and what it asks for, as one ordered list of writes.
import { summarise } from "../../../shared/text.ts";
import type { Progress } from "../../cloud/load-balancers.ts";
import { placement } from "../annotations/catalogue.ts";
import { DEFAULT_ATTRIBUTES, type LoadBalancer, type Group } from "../api/resources.ts";
import { NEW_GROUP, withRole, type Write } from "../api/writes.ts";
import { withoutRefused, type Backends } from "./backends.ts";
import { groupWarning, planClientRules, sharingConflicts, type Guarded } from "./client-rules.ts";
import type { PlanContext, ServicePlan } from "./context.ts";
import { desiredOf, type Desired } from "./holding.ts";
import { layOut, type Layout } from "./layout.ts";
import {
  backendPorts,
  planAttributes,
  planHealthCheck,
  planListeners,
  planMembers,
  planProxyProtocol,
} from "./load-balancer.ts";
import type { ServiceModel } from "./models.ts";
import { chooseNodeGroups, planNodeRules, type NodeRules } from "./node-rules.ts";
import { planSpares } from "./release.ts";
import { planReturn } from "./retention.ts";
import { insideOf } from "./rules.ts";
import type { Snapshot } from "./snapshot.ts";
import { addressCauseOf, fixedSettingNotices, lossNotices, statusOf } from "./status.ts";

export function planEnsure(model: ServiceModel, context: PlanContext): ServicePlan {
  const { service, settings } = model;
  const { snapshot } = context;
  const backends = backendsOf(model, context);
  const layout = layOut(model, backends, context);
  const { existing, group } = layout;
  const guarded = group && guard(model, group, existing, context);
  const conflicts = guarded ? sharingConflicts(guarded) : new Map<number, string>();
  const fixed = fixedSettingNotices(model);
  const staysPublic = settings.internal && existing.some(({ internal }) => !internal);
  const exposure = staysPublic ? fixed.filter(({ message }) => message.includes(placement.internal.key)) : [];
  const holds = [...settings.holds, ...conflicts.values(), ...exposure.map(({ message }) => message)].join(
    " ",
  );
  const held = { state: "held", message: holds } as const;
  const stop = layout.stop ?? (existing.length === 0 && conflicts.size > 0 ? held : undefined);
  const needs = [...layout.needs, ...(existing.length > 0 ? (["backendPolicies"] as const) : [])];
  const told = [...settings.notices, ...lossNotices(model, stop)];
  if (stop && existing.length === 0) return { model, writes: [], verdict: { ...stop, notices: told }, needs };

  const desired = desiredOf(model, { group, closedPorts: new Set(conflicts.keys()) }, snapshot);
  const rules = guarded
    ? planRules({ ...guarded, settings: desired }, layout, backends, context)
    : unguarded(desired, existing);
  const following = existing.flatMap((item) =>
    planMembers(item, backends.vmIds, snapshot.refusedVms.get(item.name)),
  );
  const blind = snapshot.unreadable.machines;
  // A rule is added after its listener and removed before it. So whenever we are killed, the listeners
  // still say which rules are ours, and a new listener never meets a rule that is too wide for it.
  const due = [
    ...layout.groupWrites,
    ...rules.before,
    ...withRole("follow", blind ? [] : following),
    ...planReturn(model),
    ...existing.flatMap((item) =>
      planListeners(item, desired.listeners, snapshot.backendPolicies?.get(item.name)),
    ),
    ...(existing.length > 0 ? rules.after : []),
    ...existing.flatMap((item) => planTuning(item, desired, snapshot)),
    ...layout.fresh.map((item) => creationOf(item, desired)),
    ...(existing.length > 0 ? [] : rules.after),
    ...layout.fresh.flatMap((item) => [
      ...planTuning(item, desired, undefined),
      ...planMembers(item, backends.vmIds),
    ]),
    ...rules.afterCheck,
  ];

  const { accepted, problem } = withoutRefused(backends, existing, snapshot);
  const progressOf = (): Progress => {
    const failure = desired.refusal ?? problem;
    if (stop) return stop;
    if (failure) return { state: "failed", message: failure };
    if (blind && (following.length > 0 || backends.unseen || due.length > 0))
      return { state: "waiting", message: `the nodes' VMs and subnets to be listed. ${blind}` };
    if (settings.unclear && service.ingress.length === 0) return held;
    const status = statusOf(model, desired, snapshot);
    return holds && status.state === "ready" ? { ...status, ...held } : status;
  };
  const progress = progressOf();
  const removesSpares = due.length === 0 && progress.state === "ready";
  return {
    model,
    writes: removesSpares ? planSpares(model, context) : due,
    removesSpares,
    verdict: {
      ...progress,
      notices: [...told, ...fixed, ...accepted.notices, ...rules.notices],
      noBackends: accepted.vmIds.size === 0 && !blind ? accepted.excluded : undefined,
      overexposed: rules.overexposed || staysPublic,
      addressCause: addressCauseOf(model, progress),
    },
    needs,
    serving: { desired, backends: accepted, group, nodeGroups: rules.nodeGroups },
  };
}

/** While the choice of nodes cannot be read, those that are backends stay so, as long as any of them is left. */
function backendsOf({ settings, instances }: ServiceModel, context: PlanContext): Backends {
  const members = instances.flatMap((item) => item?.vmIds ?? []);
  const kept = settings.held.has("nodeLabels") ? context.backendsFor({}, members) : undefined;
  return kept?.vmIds.size ? kept : context.backendsFor(settings.nodeLabels);
}

/** Without `snapshot`, the load balancer is about to be created. */
function planTuning(loadBalancer: LoadBalancer, desired: Desired, snapshot: Snapshot | undefined): Write[] {
  const { name } = loadBalancer;
  const policies = snapshot ? snapshot.backendPolicies?.get(name) : new Map<number, string[]>();
  const attributes = snapshot ? snapshot.attributes.get(name) : DEFAULT_ATTRIBUTES;
  return [
    ...(policies
      ? planProxyProtocol(name, policies, desired.proxyPorts, backendPorts(desired.listeners))
      : []),
    ...planHealthCheck(loadBalancer, desired.healthCheck),
    ...(attributes ? planAttributes(name, attributes, desired.attributes) : []),
  ];
}

function creationOf(loadBalancer: LoadBalancer, { listeners }: Desired): Write {
  const { name, internal, subnetIds, groupIds, publicIp, tags } = loadBalancer;
  const fields = { internal, subnetId: subnetIds.join(), groupIds, publicIp, listeners, tags };
  return { call: "CreateLoadBalancer", loadBalancer: name, ...fields };
}

function guard(
  model: ServiceModel,
  group: Group,
  loadBalancers: readonly LoadBalancer[],
  context: PlanContext,
): Guarded {
  const { settings, groups } = model;
  const sharers = context.sharersOf(group, model);
  return {
    settings,
    loadBalancers,
    group,
    sharers,
    exclusive: (groups.includes(group) || group.id === NEW_GROUP) && sharers.length === 0,
  };
}

interface Rules extends NodeRules {
  readonly overexposed: boolean;
  readonly nodeGroups: readonly Group[];
}

function planRules(
  guarded: Guarded,
  { existing, fresh }: Layout,
  backends: Backends,
  context: PlanContext,
): Rules {
  const { settings, group } = guarded;
  const { snapshot, identity } = context;
  const near = backends.pools.filter(({ netId }) => netId === group.netId);
  const choice = { role: settings.role, source: group.id, clusterIds: identity.clusterIds };
  const nodeGroups = chooseNodeGroups(near.length > 0 ? near : backends.pools, choice, snapshot);
  const subnetIds = [...existing, ...fresh].flatMap((item) => item.subnetIds);
  const nodes = planNodeRules(guarded, { ...nodeGroups, subnetIds, citing: context.citing(group) }, snapshot);
  const clients = planClientRules(guarded);
  return {
    before: [...clients.before, ...nodes.before],
    after: [...clients.after, ...nodes.after],
    afterCheck: nodes.afterCheck,
    notices: [...clients.notices, ...nodes.notices],
    overexposed: clients.overexposed,
    nodeGroups: [...nodeGroups.chosen.keys()],
  };
}

/** For load balancers that have no security group for us to manage, which only creation can give them. */
function unguarded({ sourceRanges }: Desired, existing: readonly LoadBalancer[]): Rules {
  const overexposed = !insideOf(sourceRanges)("0.0.0.0/0");
  const names = summarise(existing.map(({ name }) => name));
  const message = `The source ranges are not enforced, because load balancer ${names} has no security group for the controller to manage. Delete the Service and create it again, which changes its address.`;
  return {
    before: [],
    after: [],
    afterCheck: [],
    notices: overexposed ? [groupWarning(message)] : [],
    overexposed,
    nodeGroups: [],
  };
}
