// --retain-addresses. OUTSCALE's own address lives and dies with its load balancer, so that is what is kept.
import type { Group, LoadBalancer } from "../api/resources.ts";
import { NEW_GROUP, withRole, type Write } from "../api/writes.ts";
import * as tag from "../tags.ts";
import type { PlanContext } from "./context.ts";
import { planListeners, planMembers } from "./load-balancer.ts";
import { sparesOf, type ServiceModel } from "./models.ts";
import { leavesIpToCloud } from "./ownership.ts";

/** Their IDs have to fit into one tag. */
const MAX_KEEPERS = 10;

export interface Retention {
  readonly loadBalancers: readonly LoadBalancer[];
  /** The group that has or gets the tags. Undefined if one has to be made for them. */
  readonly marker: Group | undefined;
  readonly until: number;
  /** These mark the load balancers, and those close them. */
  readonly marks: readonly Write[];
  readonly closing: readonly Write[];
}

/** Undefined if all of a leaving Service's load balancers are to go. */
export function planRetention(model: ServiceModel, context: PlanContext): Retention | undefined {
  const { service, settings, groups } = model;
  const { snapshot, policy } = context;
  const spares = service.ingress.length > 0 ? sparesOf(model) : [];
  const isUsers = ({ publicIp }: LoadBalancer) =>
    snapshot.publicIps?.some(({ address }) => address === publicIp);
  const loadBalancers = model.loadBalancers.filter(
    (item) => !item.internal && !item.deleting && item.dnsName && !spares.includes(item) && !isUsers(item),
  );
  const [first] = loadBalancers;
  if (!first || policy.retainAddressesMs === 0 || !leavesIpToCloud({ ...settings, internal: false }))
    return undefined;
  const own = groups.filter(({ tags }) => !(tag.DELETE_TAG in tags));
  const marker =
    context.ownership.markerOf(first) ?? own.find(({ id }) => first.groupIds.includes(id)) ?? own[0];
  const marked = marker && tag.retainedUntil(marker);
  const until = marked ?? snapshot.takenAt + policy.retainAddressesMs;
  const isDoomed = groups.some(({ id, tags }) => tag.DELETE_TAG in tags && first.groupIds.includes(id));
  if (until <= snapshot.takenAt || isDoomed) return undefined;

  const keepers = [...context.backendsFor({}).vmIds, ...first.vmIds];
  const tags = {
    ...tag.clusterTag(context.identity.clusterIds),
    ...Object.fromEntries(
      loadBalancers.map(({ name, dnsName }) => [tag.RETAINED.loadBalancer + name, dnsName]),
    ),
    [tag.RETAINED.service]: service.key,
    [tag.RETAINED.until]: new Date(until).toISOString(),
    [tag.RETAINED.vms]: [...new Set(keepers)].slice(0, MAX_KEEPERS).join(" "),
    [tag.UID_TAG]: service.uid,
  };
  const fields = {
    name: `${tag.GROUP_PREFIX}${first.name}-retained`,
    description: tag.groupDescription(service),
  };
  const marks: Write[] = [
    ...(marker
      ? []
      : [{ call: "CreateSecurityGroup", group: NEW_GROUP, ...fields, netId: first.netId } as const]),
    { call: "CreateTags", group: marker?.id ?? NEW_GROUP, tags },
  ];
  const closing = loadBalancers.flatMap((item) => [
    ...planListeners(item, [], snapshot.backendPolicies?.get(item.name)),
    ...withRole("tune", planMembers(item, new Set())),
  ]);
  return { loadBalancers, marker, until, marks: marked ? [] : marks, closing };
}

/** Ends the retention of what a Service has got back, and names its new UID as the owner. */
export function planReturn({ service, groups }: ServiceModel): Write[] {
  const tags = { [tag.RETAINED.until]: "", [tag.UID_TAG]: service.uid };
  return groups
    .filter((group) => tag.retainedUntil(group) !== undefined)
    .map(({ id }) => ({ call: "CreateTags", group: id, tags }));
}
