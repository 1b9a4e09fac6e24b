// Public IPs: making and keeping those that Services want, and giving up those that they have left.
import { collectionOf, keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import { LIMITS } from "../../model/limits.ts";
import { stateOf, type PublicIp } from "../../model/resources.ts";
import * as tagging from "../../model/tags.ts";
import {
  CLUSTER_TAG,
  DNS_TAG,
  isManagedIp,
  ownershipTag,
  SERVICES_TAG,
  taggedServices,
  withTags,
  type Tags,
} from "../../model/tags.ts";
import { listOf } from "../../model/read-targets.ts";
import { isMade, type ServiceModel, type WantedIp } from "../desired/service.ts";
import { sameIpTags } from "../desired/frontends.ts";
import { BlockedError, waitingFor, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { UPKEEP, type Write } from "../types.ts";
import { placeOf, regionZones } from "../current/zones.ts";

interface User {
  readonly model: ServiceModel;
  readonly family: Family;
  readonly ip: WantedIp;
}

const scopeOf = (id: string) => listOf(collectionOf(id));
const isListed = (ip: PublicIp, { service }: ServiceModel) =>
  taggedServices(ip.tags).some((key) => same(key, service.key));

function writeOf(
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
    outdates: [scopeOf(id)],
  };
}

/** Whether a frontend of this Service may point at the IP yet. The tag comes first, so that no sharer deletes it. */
export function isUsable(
  builder: PlanBuilder,
  model: ServiceModel,
  { current, recreate }: WantedIp,
): boolean {
  if (!current?.properties.ipAddress || recreate || stateOf(current) !== "succeeded") return false;
  return (
    !builder.history.writing(keyOf(current.id)) &&
    (!isManagedIp(current.tags, builder.clusterName) || isListed(current, model))
  );
}

export function planWantedIps(builder: PlanBuilder, models: readonly ServiceModel[]): void {
  const users = models.flatMap((model) =>
    (model.desired?.frontends ?? []).flatMap(({ family, ip }): User[] =>
      ip && !ip.recreate ? [{ model, family, ip }] : [],
    ),
  );
  for (const sharers of Map.groupBy(users, ({ ip }) => keyOf(ip.id)).values()) {
    const { id, current } = (sharers[0] as User).ip;
    if (!builder.busy(current, scopeOf(id))) planWantedIp(builder, id, current, sharers);
    if (current && stateOf(current) === "succeeded" && !current.properties.ipAddress)
      builder.recheck(scopeOf(id));
    for (const { model, ip } of sharers)
      if (!isUsable(builder, model, ip)) builder.block(model.uid, waitingFor("public IP", id));
  }
}

function planWantedIp(
  builder: PlanBuilder,
  id: string,
  current: PublicIp | undefined,
  sharers: readonly User[],
): void {
  const failed = current !== undefined && stateOf(current) === "failed";
  const changed = sharers.filter((user) => {
    const { uid } = user.model;
    if (failed)
      builder.warn(
        uid,
        "CreateOrUpdatePublicIPAddress",
        `Public IP ${nameOf(id)} is in the Failed state, so it is being written again.`,
      );
    let shaped = current;
    return (
      builder.attempt(uid, () => (shaped = shape(builder, current, user, sharers))) &&
      (shaped !== current || failed)
    );
  });
  const admitted = builder.request(
    "public IP",
    id,
    changed.map(({ model }) => model.uid),
  );
  let body = current;
  const requesters = changed
    .filter(
      (user) =>
        admitted.has(user.model.uid) &&
        builder.attempt(user.model.uid, () => (body = shape(builder, body, user, sharers))),
    )
    .map(({ model }) => model.uid);
  if (requesters.length > 0) builder.writes.push(writeOf(id, current, body, requesters));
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
  const tags = { [SERVICES_TAG]: model.service.key, [CLUSTER_TAG]: builder.clusterName };
  return {
    id: ip.id,
    name: nameOf(ip.id),
    ...placeOf(builder.config),
    sku: { name: "Standard" },
    ...(zones.length > 0 && { zones }),
    tags,
    properties,
  };
}

/** The IP with one Service's wishes applied; the same object if it has none. */
function shape(
  builder: PlanBuilder,
  current: PublicIp | undefined,
  user: User,
  sharers: readonly User[],
): PublicIp {
  const ip = current ?? blankIp(builder, user);
  const { dnsLabel, ipTags } = user.model.settings;
  const managed = isManagedIp(ip.tags, builder.clusterName);
  let { properties } = ip;
  if (dnsLabel !== undefined && !same(dnsLabel, properties.dnsSettings?.domainNameLabel ?? "")) {
    const { fqdn: derived, ...others } = { fqdn: undefined, ...properties.dnsSettings };
    properties = {
      ...properties,
      dnsSettings: dnsLabel ? { ...others, domainNameLabel: dnsLabel } : undefined,
    };
  }
  const decider = sharers.find(({ model }) => model.settings.ipTags);
  if (
    managed &&
    user === decider &&
    builder.config.enableIPTagMutationForExistingPublicIP &&
    !sameIpTags(ipTags, properties.ipTags)
  ) {
    properties = { ...properties, ipTags };
  }
  const tags = managed ? managedTags(builder, ip, user.model, sharers) : ip.tags;
  return tags === ip.tags && properties === ip.properties ? ip : { ...ip, tags, properties };
}

function managedTags(
  builder: PlanBuilder,
  ip: PublicIp,
  model: ServiceModel,
  sharers: readonly User[],
): Tags | undefined {
  const services = taggedServices(ip.tags);
  let tags = ip.tags;
  if (!isListed(ip, model))
    tags = withTags(tags, { [SERVICES_TAG]: [...services, model.service.key].join() });
  if (model.settings.dnsLabel && !ownershipTag(tags, DNS_TAG))
    tags = withTags(tags, { [DNS_TAG]: model.service.key });

  // Where sharers disagree, the value that is there stays; failing that, the oldest Service's wins.
  const asked = sharers.flatMap((user) => Object.entries(user.model.settings.pipTags)).reverse();
  const standing = asked.filter(([name, value]) => same(tagging.tagValue(ip.tags, name), value));
  const wanted = [...asked, ...standing].reduce(
    (all, [name, value]) => withTags(all, { [name]: value }),
    tagging.clusterTags(builder.config),
  );
  // A sharer that is unchanged still has wishes, and they are not known here.
  const allHeard = services.every((key) => sharers.some((user) => same(user.model.service.key, key)));
  const own = Object.entries(wanted).filter(
    ([name]) => tagging.tagValue(model.settings.pipTags, name) ?? !tagging.tagValue(tags, name),
  );
  tags = allHeard
    ? tagging.withOnlyTags(builder.config, tags, wanted)
    : withTags(tags, Object.fromEntries(own));

  if (tags !== ip.tags || builder.history.removeOrphans) {
    const carried = Object.keys(tagging.LEGACY_TAGS).map((name) => [name, ownershipTag(tags, name)] as const);
    tags = withTags(tags, Object.fromEntries(carried));
  }
  const tooLong = Object.entries(tags ?? {})
    .map(([name, value]) => tagging.tagProblem(name, value))
    .find(Boolean);
  const problem =
    tooLong ??
    (Object.keys(tags ?? {}).length > LIMITS.tags ? `it would have over ${LIMITS.tags} tags` : undefined);
  if (problem && tags !== ip.tags) {
    throw new BlockedError(
      "held",
      `Public IP ${ip.name} cannot be tagged: ${problem}. Use fewer tags, or share the address among fewer Services.`,
    );
  }
  return tags;
}

/** `blocked` has the Services that still have something to change on a load balancer or the security group. */
export function planReleasedIps(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
  blocked: ReadonlySet<string>,
): void {
  const leaving = models.flatMap((model) => {
    const frontends = model.desired?.frontends ?? [];
    const left =
      model.mode === "unchanged"
        ? []
        : model.taggedIps.filter(({ id }) => !frontends.some(({ ip }) => same(ip?.id, id) && !ip?.recreate));
    const moved = model.mode === "release" || isMade(model) || frontends.some(({ ip }) => ip?.recreate);
    if (moved && !blocked.has(model.uid)) return left.map((ip) => ({ model, ip }));
    for (const ip of left) builder.block(model.uid, waitingFor("public IP", ip.id));
    return [];
  });
  for (const [ip, entries] of Map.groupBy(leaving, (entry) => entry.ip)) {
    const leavers = entries.map(({ model }) => model);
    const heirs = models.filter(
      (model) =>
        model.service.spec.intent === "ensure" && !leavers.includes(model) && model.chosenIps.includes(ip),
    );
    for (const { uid } of release(builder, network, ip, leavers, heirs))
      builder.block(uid, waitingFor("public IP", ip.id));
  }
}

/** Returns the Services that must wait. `heirs` are the others that have chosen the IP. */
function release(
  builder: PlanBuilder,
  network: Network,
  ip: PublicIp,
  all: readonly ServiceModel[],
  heirs: readonly ServiceModel[],
): readonly ServiceModel[] {
  // A Service that was made again under the same name inherits the entry.
  const leavers = all.filter(({ service }) => !heirs.some((heir) => heir.service.key === service.key));
  const isLeaving = (key: string | undefined) => leavers.some(({ service }) => same(service.key, key));
  const requesters = leavers.map(({ uid }) => uid);
  if (leavers.length === 0 || builder.busy(ip, scopeOf(ip.id))) return leavers;

  let remaining = taggedServices(ip.tags).filter((key) => !isLeaving(key));
  if (remaining.length === 0 && heirs.length > 0) {
    remaining = heirs
      .filter(({ service }) => service.hasFinalizer)
      .slice(0, 1)
      .map(({ service }) => service.key);
    if (remaining.length === 0) return leavers;
  }
  if (remaining.length > 0) {
    const dns = isLeaving(ownershipTag(ip.tags, DNS_TAG)) && {
      [DNS_TAG]: undefined,
      [tagging.LEGACY_TAGS[DNS_TAG] ?? ""]: undefined,
    };
    builder.propose(
      writeOf(
        ip.id,
        ip,
        { ...ip, tags: withTags(ip.tags, { [SERVICES_TAG]: remaining.join(), ...dns }) },
        requesters,
      ),
    );
    return [];
  }

  const holder = network.frontendAt(ip.id);
  const user = (ip.properties.natGateway ?? ip.properties.ipConfiguration)?.id;
  const keeper = holder
    ? `frontend ${holder.frontend.name} of load balancer ${holder.loadBalancer.name}`
    : user && !network.holds(user) && user;
  if (keeper) {
    for (const uid of requesters)
      builder.warn(
        uid,
        "DeletePublicIPAddress",
        `Public IP ${ip.name} is kept, because ${keeper} still uses it.`,
      );
    return [];
  }
  // Losing its frontend changed the IP's etag, so it has to be read after the load balancer.
  const blocker =
    user &&
    builder.read(scopeOf(ip.id), builder.observed.get(keyOf(network.scopes.loadBalancers.id))?.asOf).blocker;
  if (blocker) return leavers;
  builder.propose(writeOf(ip.id, ip, undefined, requesters));
  return [];
}

/** One failed IP makes Azure refuse every write to its load balancer, until the IP is written again. */
export function planIpRepairs(builder: PlanBuilder, network: Network): void {
  for (const loadBalancer of network.existing) {
    const key = keyOf(loadBalancer.id);
    if (
      ![...(builder.outstanding.get(key) ?? [])].some((requester) => builder.history.failure(key, requester))
    )
      continue;
    for (const id of loadBalancer.frontends.flatMap(
      ({ properties }) => properties.publicIPAddress?.id ?? [],
    )) {
      const ip = network.ip(id);
      if (ip && stateOf(ip) === "failed" && !builder.outstanding.has(keyOf(id)))
        builder.propose(writeOf(id, ip, ip, [UPKEEP]));
    }
  }
}
