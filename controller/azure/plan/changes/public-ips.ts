// Public IPs: making and keeping those that Services want.
import { collectionOf, keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import { listOf, type ReadTarget } from "../../model/read-targets.ts";
import { stateOf, type PublicIp } from "../../model/resources.ts";
import {
  taggedServices,
  SERVICES_TAG,
  CLUSTER_TAG,
  CLAIM_TAG,
  withTags,
  ownershipTag,
  DNS_TAG,
  RETENTION_TAGS,
  tagValue,
  clusterTags,
  withOnlyTags,
  LEGACY_TAGS,
  tagProblem,
  type Tags,
} from "../../model/tags.ts";
import { retentionOf, isManagedIp } from "../../model/ownership.ts";
import { LIMITS } from "../../model/limits.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";
import { isMade, type ServiceModel, type WantedIp } from "../desired/service.ts";
import { UPKEEP, REPAIR, type Write } from "../types.ts";
import { heldError, type PlanBuilder } from "../builder.ts";
import { regionZones, placeOf } from "../current/zones.ts";
import { usualIds, sameIpTags } from "../desired/public-ip.ts";
import type { Network } from "../current/network.ts";

interface User {
  readonly model: ServiceModel;
  readonly family: Family;
  readonly ip: WantedIp;
}

export const scopeOfIp = (id: string): ReadTarget => listOf(collectionOf(id));

const isListed = (ip: PublicIp, { service }: ServiceModel) =>
  taggedServices(ip.tags).some((key) => same(key, service.key));

/** Without a body, a deletion. */
export function ipWrite(
  id: string,
  current: PublicIp | undefined,
  body: PublicIp | undefined,
  requesters: readonly string[],
): Write {
  const method = body ? "PUT" : "DELETE";
  return {
    kind: "public IP",
    method,
    id,
    resource: id,
    body,
    etag: current?.etag,
    create: !current,
    requesters,
    outdates: [scopeOfIp(id)],
  };
}

/** Whether a frontend of this Service may point at the IP yet. The tag comes first, so that no sharer deletes it. */
export function isUsable(builder: PlanBuilder, model: ServiceModel, ip: WantedIp): boolean {
  return isFit(builder, model, ip) && !builder.history.writing(keyOf(ip.id));
}

function isFit(builder: PlanBuilder, model: ServiceModel, { current, recreate }: WantedIp): boolean {
  if (!current?.properties.ipAddress || recreate || stateOf(current) !== "succeeded") return false;
  return (
    !retentionOf(current, builder) && (!isManagedIp(current, builder.clusterName) || isListed(current, model))
  );
}

/** Returns the IPs that are to be written, by lower-case ID, and the Services that cannot have theirs. */
export function planWantedIps(
  builder: PlanBuilder,
  models: readonly ServiceModel[],
): { changing: Set<string>; stuck: Set<string> } {
  const users = models.flatMap((model) =>
    (model.desired?.frontends ?? []).flatMap(({ family, ip }): User[] =>
      ip && !ip.recreate ? [{ model, family, ip }] : [],
    ),
  );
  const result = { changing: new Set<string>(), stuck: new Set<string>() };
  for (const [key, sharers] of Map.groupBy(users, ({ ip }) => keyOf(ip.id))) {
    const { id, current } = (sharers[0] as User).ip;
    const asking = builder.busy(current, scopeOfIp(id)) ? [] : planWantedIp(builder, id, current, sharers);
    if (asking.length > 0) result.changing.add(key);
    if (current && stateOf(current) === "succeeded" && !current.properties.ipAddress)
      builder.recheck(scopeOfIp(id));
    for (const { model, ip } of sharers) {
      if (builder.history.failure(key, model.uid)) result.stuck.add(model.uid);
      if (!(isMade(model) ? isFit : isUsable)(builder, model, ip))
        builder.block(model.uid, builder.waitingFor("public IP", id));
    }
  }
  return result;
}

/** Returns who wants the IP written. */
function planWantedIp(
  builder: PlanBuilder,
  id: string,
  current: PublicIp | undefined,
  sharers: readonly User[],
): string[] {
  const failed = current !== undefined && stateOf(current) === "failed";
  const changed = sharers.flatMap((user) => {
    const { uid } = user.model;
    if (failed)
      builder.warn(
        uid,
        "CreateOrUpdatePublicIPAddress",
        `Public IP ${nameOf(id)} is in the Failed state, so it is being written again.`,
      );
    const { value } = builder.attempt(uid, () => shape(builder, current, user, sharers));
    return value && (value !== current || failed) ? { user, alone: value } : [];
  });
  const asking = changed.map(({ user }) => user.model.uid);
  // Tags never hold an address: they wait until it serves, and then no Service waits for them.
  const retag = current && asking.length === 0 && sharers.every(({ model }) => isMade(model));
  if (retag && withUserTags(builder, current, sharers) !== current) asking.push(UPKEEP);

  const admitted = builder.request("public IP", id, asking);
  builder.warnOfFailure(sharers[0]?.model.uid, id, UPKEEP);
  let body = current;
  for (const { user, alone } of changed.filter(({ user }) => admitted.has(user.model.uid))) {
    const onTop = () => shape(builder, body, user, sharers);
    body = body === current ? alone : (builder.attempt(user.model.uid, onTop).value ?? body);
  }
  const refused = [...asking, UPKEEP].some((requester) => builder.history.failure(keyOf(id), requester));
  if (body && admitted.size > 0) {
    const tagged = refused && current && !admitted.has(UPKEEP) ? body : withUserTags(builder, body, sharers);
    const precedes = sharers[0]?.model.desired?.loadBalancer.current?.id;
    builder.write({ ...ipWrite(id, current, tagged, [...admitted]), precedes });
  }
  return asking;
}

function blankIp(builder: PlanBuilder, { model, family, ip }: User): PublicIp {
  const zones = regionZones(builder);
  const { prefixId } = model.settings.address[family];
  const properties = {
    publicIPAllocationMethod: "Static",
    publicIPAddressVersion: family,
    ...(prefixId && { publicIPPrefix: { id: prefixId } }),
    ...(model.settings.ipTags && { ipTags: model.settings.ipTags }),
  };
  const usual = usualIds(builder, model, family).includes(ip.id);
  return {
    id: ip.id,
    name: nameOf(ip.id),
    ...placeOf(builder.config),
    sku: { name: "Standard" },
    ...(zones.length > 0 && { zones }),
    tags: {
      [SERVICES_TAG]: model.service.key,
      [CLUSTER_TAG]: builder.clusterName,
      ...(!usual && { [CLAIM_TAG]: model.namePrefix }),
    },
    properties,
  };
}

/** The IP as one Service needs it; the same object if it is so already. */
function shape(
  builder: PlanBuilder,
  current: PublicIp | undefined,
  user: User,
  sharers: readonly User[],
): PublicIp {
  const { model } = user;
  const ip = current ? reclaimed(builder, current, model) : blankIp(builder, user);
  const { dnsLabel, ipTags } = model.settings;
  const managed = isManagedIp(ip, builder.clusterName);
  let { properties, tags } = ip;
  // A label is unique in its region, so it has to leave the Service's old address first.
  const elsewhere =
    dnsLabel &&
    model.ownIps.some(
      (old) => isLeft(model, old) && same(old.properties.dnsSettings?.domainNameLabel, dnsLabel),
    );
  if (
    dnsLabel !== undefined &&
    !elsewhere &&
    !same(dnsLabel, properties.dnsSettings?.domainNameLabel ?? "")
  ) {
    const { fqdn: derived, ...others } = { fqdn: undefined, ...properties.dnsSettings };
    properties = {
      ...properties,
      dnsSettings: dnsLabel ? { ...others, domainNameLabel: dnsLabel } : undefined,
    };
  }
  const decider = sharers.find((sharer) => sharer.model.settings.ipTags);
  if (
    managed &&
    user === decider &&
    builder.config.enableIPTagMutationForExistingPublicIP &&
    !sameIpTags(ipTags, properties.ipTags)
  )
    properties = { ...properties, ipTags };
  if (managed && !isListed(ip, model))
    tags = withTags(tags, { [SERVICES_TAG]: [...taggedServices(tags), model.service.key].join() });
  if (managed && dnsLabel && !ownershipTag(tags, DNS_TAG))
    tags = withTags(tags, { [DNS_TAG]: model.service.key });
  const problem = tags === ip.tags ? undefined : tagsProblem(tags);
  if (problem)
    throw heldError(
      `Public IP ${ip.name} cannot be tagged: ${problem}. Share the address among fewer Services.`,
    );
  return tags === ip.tags && properties === ip.properties ? ip : { ...ip, tags, properties };
}

export const isLeft = ({ desired }: ServiceModel, { id }: PublicIp): boolean =>
  !desired?.frontends.some(({ ip }) => same(ip?.id, id) && !ip?.recreate);

/** A retained IP keeps its name, which has an earlier Service's UID, so a tag says whose it is now. */
function reclaimed(builder: PlanBuilder, ip: PublicIp, { service, namePrefix }: ServiceModel): PublicIp {
  if (!retentionOf(ip, builder)) return ip;
  const cleared = Object.fromEntries(Object.values(RETENTION_TAGS).map((name) => [name, undefined]));
  return {
    ...ip,
    tags: withTags(ip.tags, { ...cleared, [SERVICES_TAG]: service.key, [CLAIM_TAG]: namePrefix }),
  };
}

/** With the config's tags and the Services' own; the same object if it has them, or is not ours to tag. */
function withUserTags(builder: PlanBuilder, ip: PublicIp, sharers: readonly User[]): PublicIp {
  if (!isManagedIp(ip, builder.clusterName)) return ip;
  // Where sharers disagree, the value that is there stays; failing that, the oldest Service's wins.
  const asked = sharers.flatMap(({ model }) => Object.entries(model.settings.pipTags)).reverse();
  const standing = asked.filter(([name, value]) => same(tagValue(ip.tags, name), value));
  const wanted = [...asked, ...standing].reduce(
    (all, [name, value]) => withTags(all, { [name]: value }),
    clusterTags(builder.config),
  );
  // A sharer that is unchanged, or whose tags are held, has wishes that are not known here.
  const allHeard = taggedServices(ip.tags).every((key) =>
    sharers.some(({ model }) => same(model.service.key, key) && !model.settings.held.pipTags),
  );
  const certain = Object.entries(wanted).filter(
    ([name]) => asked.some(([other]) => same(other, name)) || !tagValue(ip.tags, name),
  );
  let tags = allHeard
    ? withOnlyTags(builder.config, ip.tags, wanted)
    : withTags(ip.tags, Object.fromEntries(certain));
  if (tags !== ip.tags || builder.history.removeOrphans)
    tags = withTags(
      tags,
      Object.fromEntries(Object.keys(LEGACY_TAGS).map((name) => [name, ownershipTag(tags, name)])),
    );
  if (tags === ip.tags) return ip;

  const problem = tagsProblem(tags);
  if (!problem) return { ...ip, tags };
  for (const { model } of sharers)
    builder.hold(model.uid, `Public IP ${ip.name} cannot be tagged: ${problem}. Use fewer tags.`);
  return ip;
}

function tagsProblem(tags: Tags = {}): string | undefined {
  const tooMany =
    Object.keys(tags).length > LIMITS.tags ? `it would have over ${LIMITS.tags} tags` : undefined;
  return (
    Object.entries(tags)
      .map(([name, value]) => tagProblem(name, value))
      .find(Boolean) ?? tooMany
  );
}

/** One failed IP makes Azure refuse every write to its load balancer, until the IP is written again. */
export function planIpRepairs(
  builder: PlanBuilder,
  network: Network,
  failing: readonly LoadBalancer[],
  changing: ReadonlySet<string>,
): void {
  for (const { properties } of failing.flatMap(({ frontends }) => frontends)) {
    const ip = properties.publicIPAddress && network.ip(properties.publicIPAddress.id);
    if (ip && stateOf(ip) === "failed" && !changing.has(keyOf(ip.id)))
      builder.propose(ipWrite(ip.id, ip, ip, [REPAIR]));
  }
}
