// Which of a Service's load balancers exist, and how those that are missing would be made.
import type { Progress } from "../../cloud/load-balancers.ts";
import type { Group, LoadBalancer } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { clusterTag, serviceTags } from "../tags.ts";
import type { Backends } from "./backends.ts";
import { managedGroup, type PlanContext } from "./context.ts";
import type { ServiceModel } from "./models.ts";
import { choosePublicIp, chooseSubnet, isBlocker, provideGroup, type Blocker } from "./placement.ts";
import type { Extra } from "./snapshot.ts";

export interface Layout {
  readonly existing: readonly LoadBalancer[];
  /** As they will be once created, apart from their listeners. */
  readonly fresh: readonly LoadBalancer[];
  /** Has the rules for clients. */
  readonly group: Group | undefined;
  /** These make the group. */
  readonly groupWrites: readonly Write[];
  /** Why the missing load balancers cannot be made. Those that exist are kept up all the same. */
  readonly stop?: Progress;
  readonly needs: readonly Extra[];
}

export function layOut(model: ServiceModel, backends: Backends, context: PlanContext): Layout {
  const { settings, instances, unproven, conflict } = model;
  const { snapshot } = context;
  const existing = instances.filter((item) => item !== undefined).filter(({ deleting }) => !deleting);
  const groupId = existing[0] ? managedGroup(model, existing[0], snapshot) : settings.groupIds[0];
  const group = snapshot.groups.get(groupId ?? "");
  const present: Layout = { existing, fresh: [], group, groupWrites: [], needs: [] };
  const stop = (state: "waiting" | "held" | "failed", message: string) => ({
    ...present,
    stop: { state, message },
  });
  const blocked = (blocker: Blocker): Layout => {
    if ("awaits" in blocker) return stop("waiting", blocker.awaits);
    if ("problem" in blocker) return stop("failed", blocker.problem);
    return { ...stop("failed", snapshot.unreadable[blocker.needs] ?? ""), needs: [blocker.needs] };
  };

  // A listener must not be changed behind rules that we cannot see.
  if (existing[0] && groupId && !group)
    return { ...stop("waiting", `security group ${groupId} to be listed`), existing: [] };
  if (existing.length === instances.length) return present;
  if (!settings.mayCreate) return stop("held", settings.holds.join(" "));
  const leaving = settings.names
    .map((name, at) => instances[at] ?? snapshot.loadBalancers.get(name))
    .find((item) => item?.deleting);
  if (leaving) return stop("waiting", `the old load balancer ${leaving.name} to be deleted`);
  if (unproven.some(({ evidence }) => evidence.pending)) return blocked({ needs: "accountVms" });
  if (conflict) return stop("held", conflict);
  if (snapshot.unreadable.machines) return stop("failed", snapshot.unreadable.machines);
  const layout = place(model, present, backends, context);
  return "existing" in layout ? layout : blocked(layout);
}

function place(
  model: ServiceModel,
  present: Layout,
  backends: Backends,
  context: PlanContext,
): Layout | Blocker {
  const { service, settings, instances } = model;
  const { snapshot, identity, policy, takenIps } = context;
  const [sibling] = present.existing;
  const named = sibling?.groupIds ?? [...settings.groupIds, ...settings.extraGroupIds];
  const absent = named.find((id) => !snapshot.groups.has(id));
  if (absent) {
    return {
      problem: `Security group ${absent}, which an annotation names, does not exist. Correct the annotation.`,
    };
  }

  let { group, groupWrites } = present;
  const fresh: LoadBalancer[] = [];
  for (const [index, name] of settings.names.entries()) {
    if (instances[index]) continue;
    const subnet = chooseSubnet(settings, index, group?.netId || undefined, { snapshot, identity, backends });
    if (isBlocker(subnet)) return subnet;
    const ip = choosePublicIp(model, index, snapshot, takenIps);
    if (isBlocker(ip)) return ip;
    if (!group && !sibling) {
      const provided = provideGroup(model, subnet.netId, context);
      if (isBlocker(provided)) return provided;
      ({ group, writes: groupWrites } = provided);
    }
    takenIps.add(ip.address);
    fresh.push({
      ...UNMADE,
      name,
      internal: settings.internal,
      publicIp: ip.address,
      netId: subnet.netId,
      subnetIds: [subnet.id],
      groupIds: [...new Set(group ? [group.id, ...named] : named)],
      tags: {
        ...policy.extraTags,
        ...settings.tags,
        ...clusterTag(identity.clusterIds),
        ...serviceTags(service),
      },
    });
  }
  return { ...present, fresh, group, groupWrites };
}

const UNMADE = {
  state: "",
  deleting: false,
  dnsName: "",
  privateIp: "",
  listeners: [],
  healthCheck: undefined,
  vmIds: [],
};
