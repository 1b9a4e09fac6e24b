// Where a new load balancer goes: its subnet, its public IP and its security group.
import { crc32 } from "node:zlib";
import { ROLE_TAG } from "../../../shared/outscale/node-labels.ts";
import { quote } from "../../../shared/text.ts";
import { placement } from "../annotations/catalogue.ts";
import { instanceLetter, type Settings } from "../annotations/settings.ts";
import type { Group, Subnet } from "../api/resources.ts";
import { NEW_GROUP, type Write } from "../api/writes.ts";
import * as tag from "../tags.ts";
import type { Backends } from "./backends.ts";
import type { PlanContext } from "./context.ts";
import type { ServiceModel } from "./models.ts";
import { byId, byText, type Extra, type ClusterIdentity, type Snapshot } from "./snapshot.ts";

/** Why a load balancer cannot be placed: a list that has not been read, a wait, or a problem in the cloud. */
export type Blocker = { readonly needs: Extra } | { readonly awaits: string } | { readonly problem: string };

export const isBlocker = (value: object): value is Blocker =>
  "needs" in value || "awaits" in value || "problem" in value;

const SERVICE_ROLES = [`${ROLE_TAG}service`, `${ROLE_TAG}loadbalancer`];
const PUBLIC_ROLES = ["kubernetes.io/role/elb", ...SERVICE_ROLES];
const INTERNAL_ROLES = ["kubernetes.io/role/internal-elb", `${ROLE_TAG}service.internal`, ...SERVICE_ROLES];

/** The cluster's subnets. The nodes decide the Net, since the controller may run in another. */
export function candidateSubnets(
  { subnets }: Snapshot,
  identity: ClusterIdentity,
  nodeNets: readonly string[],
): Subnet[] {
  const tagged = subnets.filter((subnet) => tag.inCluster(subnet, identity.clusterIds));
  const within = (list: readonly Subnet[], nets: readonly (string | undefined)[]) =>
    list.filter(({ netId }) => nets.includes(netId));
  const choices = [
    within(tagged, nodeNets),
    tagged,
    within(subnets, nodeNets),
    within(subnets, [identity.netId]),
  ];
  return (choices.find((list) => list.length > 0) ?? []).toSorted(byId);
}

export function discoverSubnet(
  candidates: readonly Subnet[],
  { internal, subregion }: { internal: boolean; subregion: string },
  { routeTables }: Snapshot,
): Subnet | Blocker {
  const roles = internal ? INTERNAL_ROLES : PUBLIC_ROLES;
  const role = roles.find((key) => candidates.some(({ tags }) => key in tags));
  let fitting = candidates.filter(({ tags }) => role !== undefined && role in tags);
  if (role === undefined && candidates.length > 0) {
    if (!routeTables) return { needs: "routeTables" };
    const isPublic = ({ id, netId }: Subnet) =>
      (
        routeTables.find(({ subnetIds }) => subnetIds.includes(id)) ??
        routeTables.find((table) => table.main && table.netId === netId)
      )?.reachesInternet === true;
    fitting = candidates
      .filter((subnet) => isPublic(subnet) !== internal)
      .sort(byText(({ tags }) => tags.Name ?? ""));
  }
  const lacking =
    candidates.length === 0
      ? "No subnet has the cluster's tag, and no node is in a Net"
      : `None of the cluster's subnets is ${internal ? "private" : "routed to an internet service"}`;
  return (
    fitting.find((subnet) => subnet.subregion === subregion) ??
    fitting[0] ?? {
      problem: `${lacking}. Give a subnet the cluster's tag and the tag ${roles[1] ?? ""}, or name one in annotation ${placement.subnets.key}.`,
    }
  );
}

/** `netId` is set once a security group or another instance has fixed the Net. */
export function chooseSubnet(
  settings: Settings,
  index: number,
  netId: string | undefined,
  { snapshot, identity, backends }: { snapshot: Snapshot; identity: ClusterIdentity; backends: Backends },
): Subnet | Blocker {
  const id = settings.subnetIds[index];
  if (id !== undefined) {
    const subnet = snapshot.subnets.find((item) => item.id === id);
    const subject = `Subnet ${id}, which annotation ${placement.subnets.key} names,`;
    if (!subnet) return { problem: `${subject} does not exist. Correct the annotation.` };
    if (subnet.netId === (netId ?? subnet.netId)) return subnet;
    return {
      problem: `${subject} is in ${subnet.netId}, but the Service's security group or other subnets are in ${netId ?? ""}.`,
    };
  }
  const nets = netId === undefined ? backends.pools.map((pool) => pool.netId) : [netId];
  const candidates = candidateSubnets(snapshot, identity, nets).filter(
    (item) => item.netId === (netId ?? item.netId),
  );
  const subregion = settings.subregions[index] ?? identity.region + instanceLetter(index);
  return discoverSubnet(candidates, { internal: settings.internal, subregion }, snapshot);
}

/** An empty address leaves the choice to the cloud. `taken` holds addresses and IDs that are spoken for. */
export function choosePublicIp(
  { service, settings }: ServiceModel,
  index: number,
  { publicIps }: Snapshot,
  taken: ReadonlySet<string>,
): { readonly address: string } | Blocker {
  const named = settings.ips[index];
  const pool = settings.ipPool;
  if (named === undefined ? pool === undefined : !named.includes("ipalloc-")) return { address: named ?? "" };
  if (!publicIps) return { needs: "publicIps" };
  if (named !== undefined) {
    const ip = publicIps.find(({ id }) => id === named);
    const subject = `Public IP ${named}, which annotation ${placement.ips.key} names,`;
    if (!ip) return { problem: `${subject} does not exist. Correct the annotation.` };
    return ip.linked ? { problem: `${subject} is in use. Unlink it, or name another.` } : ip;
  }
  const members = publicIps.filter(({ tags }) => tags[tag.IP_POOL_TAG] === pool).sort(byId);
  // Each Service starts elsewhere, so that clusters that share the pool seldom reach for the same address.
  const start = crc32(service.uid) % Math.max(members.length, 1);
  return (
    [...members.slice(start), ...members.slice(0, start)].find(
      ({ id, address, linked }) => !linked && !taken.has(address) && !taken.has(id),
    ) ?? {
      problem: `None of the ${members.length} public IPs of pool ${quote(pool ?? "")} is free. Give a free one the tag ${tag.IP_POOL_TAG} with that value.`,
    }
  );
}

/** The security group to make for a Service that names none, or the one that an earlier attempt left. */
export function provideGroup(
  { service, settings, groups, unproven }: ServiceModel,
  netId: string,
  context: PlanContext,
): { readonly group: Group; readonly writes: readonly Write[] } | Blocker {
  const { snapshot, identity } = context;
  const name = tag.GROUP_PREFIX + (settings.names[0] ?? "");
  const tags = tag.clusterTag(identity.clusterIds);
  const own = groups.find(
    (item) => item.netId === netId && !(tag.RETAINED.service in item.tags && item.name !== name),
  );
  const group = own ?? snapshot.groups.values().find((item) => item.name === name && item.netId === netId);
  if (!group) {
    const fields = { name, description: tag.groupDescription(service), netId };
    return {
      group: { id: NEW_GROUP, ...fields, rules: [], tags },
      writes: [
        { call: "CreateSecurityGroup", group: NEW_GROUP, ...fields },
        { call: "CreateTags", group: NEW_GROUP, tags },
      ],
    };
  }
  const [cluster] = tag.clusterIdsOf(group.tags);
  if (own)
    return { group, writes: cluster === undefined ? [{ call: "CreateTags", group: group.id, tags }] : [] };
  if (tag.inCluster(group, identity.clusterIds) && tag.DELETE_TAG in group.tags) {
    const old = `the old security group ${name} (${group.id})`;
    const user = context.userOf(
      group,
      (loadBalancer) =>
        loadBalancer.deleting || context.ownerOf(loadBalancer)?.service.spec.intent === "release",
    );
    if (user === undefined) return { awaits: `${old} to be deleted` };
    return {
      problem: `${user} still uses ${old}. Take the group off it, or choose another name with annotation ${placement.name.key}.`,
    };
  }
  const doubt = unproven.find(({ resource }) => resource === group)?.evidence.reason;
  const holder =
    cluster === undefined
      ? "no cluster"
      : tag.inCluster(group, identity.clusterIds)
        ? "another Service"
        : `cluster ${quote(cluster)}`;
  const fault = doubt ? `may be another cluster's, because ${doubt}` : `belongs to ${holder}`;
  return {
    problem: `Security group ${name} (${group.id}) ${fault}. Delete it if it is unused, or choose another name with annotation ${placement.name.key}.`,
  };
}
