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
import { isMade, type Claim, type WantedIp } from "../desired/service.ts";
import { sameIpTags } from "../desired/frontends.ts";
import { listOf, Obstacle, waitingFor, type Pass } from "../builder.ts";
import type { Site } from "../current/network.ts";
import { UPKEEP, type Write } from "../types.ts";
import { placeOf, regionZones } from "../current/zones.ts";

interface User {
  readonly claim: Claim;
  readonly family: Family;
  readonly ip: WantedIp;
}

const scopeOf = (id: string) => listOf(collectionOf(id));
const isListed = (ip: PublicIp, { service }: Claim) =>
  taggedServices(ip.tags).some((key) => same(key, service.key));

function writeOf(
  id: string,
  current: PublicIp | undefined,
  body: PublicIp | undefined,
  parties: readonly string[],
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
    parties,
    outdates: [scopeOf(id)],
  };
}

/** Whether a frontend of this Service may point at the IP yet. The tag comes first, so that no sharer deletes it. */
export function isUsable(pass: Pass, claim: Claim, { current, recreate }: WantedIp): boolean {
  if (!current?.properties.ipAddress || recreate || stateOf(current) !== "succeeded") return false;
  return (
    !pass.history.writing(keyOf(current.id)) &&
    (!isManagedIp(current.tags, pass.clusterName) || isListed(current, claim))
  );
}

export function planWantedIps(pass: Pass, claims: readonly Claim[]): void {
  const users = claims.flatMap((claim) =>
    (claim.target?.fronts ?? []).flatMap(({ family, ip }): User[] =>
      ip && !ip.recreate ? [{ claim, family, ip }] : [],
    ),
  );
  for (const sharers of Map.groupBy(users, ({ ip }) => keyOf(ip.id)).values()) {
    const { id, current } = (sharers[0] as User).ip;
    if (!pass.busy(current, scopeOf(id))) planWantedIp(pass, id, current, sharers);
    if (current && stateOf(current) === "succeeded" && !current.properties.ipAddress)
      pass.recheck(scopeOf(id));
    for (const { claim, ip } of sharers)
      if (!isUsable(pass, claim, ip)) pass.stop(claim.uid, waitingFor("public IP", id));
  }
}

function planWantedIp(pass: Pass, id: string, current: PublicIp | undefined, sharers: readonly User[]): void {
  const failed = current !== undefined && stateOf(current) === "failed";
  const changed = sharers.filter((user) => {
    const { uid } = user.claim;
    if (failed)
      pass.warn(
        uid,
        "CreateOrUpdatePublicIPAddress",
        `Public IP ${nameOf(id)} is in the Failed state, so it is being written again.`,
      );
    let shaped = current;
    return (
      pass.attempt(uid, () => (shaped = shape(pass, current, user, sharers))) &&
      (shaped !== current || failed)
    );
  });
  const admitted = pass.request(
    "public IP",
    id,
    changed.map(({ claim }) => claim.uid),
  );
  let body = current;
  const parties = changed
    .filter(
      (user) =>
        admitted.has(user.claim.uid) &&
        pass.attempt(user.claim.uid, () => (body = shape(pass, body, user, sharers))),
    )
    .map(({ claim }) => claim.uid);
  if (parties.length > 0) pass.writes.push(writeOf(id, current, body, parties));
}

function blankIp(pass: Pass, { claim, family, ip }: User): PublicIp {
  const zones = regionZones(pass);
  const { prefixId } = claim.settings.address[family];
  const properties = {
    publicIPAllocationMethod: "Static",
    publicIPAddressVersion: family,
    ...(prefixId && { publicIPPrefix: { id: prefixId } }),
    ...(claim.settings.ipTags && { ipTags: claim.settings.ipTags }),
  };
  const tags = { [SERVICES_TAG]: claim.service.key, [CLUSTER_TAG]: pass.clusterName };
  return {
    id: ip.id,
    name: nameOf(ip.id),
    ...placeOf(pass.config),
    sku: { name: "Standard" },
    ...(zones.length > 0 && { zones }),
    tags,
    properties,
  };
}

/** The IP with one Service's wishes applied; the same object if it has none. */
function shape(pass: Pass, current: PublicIp | undefined, user: User, sharers: readonly User[]): PublicIp {
  const ip = current ?? blankIp(pass, user);
  const { dnsLabel, ipTags } = user.claim.settings;
  const managed = isManagedIp(ip.tags, pass.clusterName);
  let { properties } = ip;
  if (dnsLabel !== undefined && !same(dnsLabel, properties.dnsSettings?.domainNameLabel ?? "")) {
    const { fqdn: derived, ...others } = { fqdn: undefined, ...properties.dnsSettings };
    properties = {
      ...properties,
      dnsSettings: dnsLabel ? { ...others, domainNameLabel: dnsLabel } : undefined,
    };
  }
  const decider = sharers.find(({ claim }) => claim.settings.ipTags);
  if (
    managed &&
    user === decider &&
    pass.config.enableIPTagMutationForExistingPublicIP &&
    !sameIpTags(ipTags, properties.ipTags)
  ) {
    properties = { ...properties, ipTags };
  }
  const tags = managed ? managedTags(pass, ip, user.claim, sharers) : ip.tags;
  return tags === ip.tags && properties === ip.properties ? ip : { ...ip, tags, properties };
}

function managedTags(pass: Pass, ip: PublicIp, claim: Claim, sharers: readonly User[]): Tags | undefined {
  const services = taggedServices(ip.tags);
  let tags = ip.tags;
  if (!isListed(ip, claim))
    tags = withTags(tags, { [SERVICES_TAG]: [...services, claim.service.key].join() });
  if (claim.settings.dnsLabel && !ownershipTag(tags, DNS_TAG))
    tags = withTags(tags, { [DNS_TAG]: claim.service.key });

  // Where sharers disagree, the value that is there stays; failing that, the oldest Service's wins.
  const asked = sharers.flatMap((user) => Object.entries(user.claim.settings.pipTags)).reverse();
  const standing = asked.filter(([name, value]) => same(tagging.tagValue(ip.tags, name), value));
  const wanted = [...asked, ...standing].reduce(
    (all, [name, value]) => withTags(all, { [name]: value }),
    tagging.clusterTags(pass.config),
  );
  // A sharer that is frozen still has wishes, and they are not known here.
  const allHeard = services.every((key) => sharers.some((user) => same(user.claim.service.key, key)));
  const own = Object.entries(wanted).filter(
    ([name]) => tagging.tagValue(claim.settings.pipTags, name) ?? !tagging.tagValue(tags, name),
  );
  tags = allHeard ? tagging.withOnlyTags(pass.config, tags, wanted) : withTags(tags, Object.fromEntries(own));

  if (tags !== ip.tags || pass.history.tidy) {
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
    throw new Obstacle(
      "held",
      `Public IP ${ip.name} cannot be tagged: ${problem}. Use fewer tags, or share the address among fewer Services.`,
    );
  }
  return tags;
}

/** `blocked` has the Services that still have something to change on a load balancer or the security group. */
export function planReleasedIps(
  pass: Pass,
  site: Site,
  claims: readonly Claim[],
  blocked: ReadonlySet<string>,
): void {
  const leaving = claims.flatMap((claim) => {
    const fronts = claim.target?.fronts ?? [];
    const left =
      claim.mode === "frozen"
        ? []
        : claim.taggedIps.filter(({ id }) => !fronts.some(({ ip }) => same(ip?.id, id) && !ip?.recreate));
    const moved = claim.mode === "release" || isMade(claim) || fronts.some(({ ip }) => ip?.recreate);
    if (moved && !blocked.has(claim.uid)) return left.map((ip) => ({ claim, ip }));
    for (const ip of left) pass.stop(claim.uid, waitingFor("public IP", ip.id));
    return [];
  });
  for (const [ip, entries] of Map.groupBy(leaving, (entry) => entry.ip)) {
    const leavers = entries.map(({ claim }) => claim);
    const heirs = claims.filter(
      (claim) =>
        claim.service.spec.intent === "ensure" && !leavers.includes(claim) && claim.chosenIps.includes(ip),
    );
    for (const { uid } of release(pass, site, ip, leavers, heirs))
      pass.stop(uid, waitingFor("public IP", ip.id));
  }
}

/** Returns the Services that must wait. `heirs` are the others that have chosen the IP. */
function release(
  pass: Pass,
  site: Site,
  ip: PublicIp,
  all: readonly Claim[],
  heirs: readonly Claim[],
): readonly Claim[] {
  // A Service that was made again under the same name inherits the entry.
  const leavers = all.filter(({ service }) => !heirs.some((heir) => heir.service.key === service.key));
  const isLeaving = (key: string | undefined) => leavers.some(({ service }) => same(service.key, key));
  const parties = leavers.map(({ uid }) => uid);
  if (leavers.length === 0 || pass.busy(ip, scopeOf(ip.id))) return leavers;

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
    pass.propose(
      writeOf(
        ip.id,
        ip,
        { ...ip, tags: withTags(ip.tags, { [SERVICES_TAG]: remaining.join(), ...dns }) },
        parties,
      ),
    );
    return [];
  }

  const holder = site.frontendAt(ip.id);
  const user = (ip.properties.natGateway ?? ip.properties.ipConfiguration)?.id;
  const keeper = holder
    ? `frontend ${holder.frontend.name} of load balancer ${holder.balancer.name}`
    : user && !site.holds(user) && user;
  if (keeper) {
    for (const uid of parties)
      pass.warn(
        uid,
        "DeletePublicIPAddress",
        `Public IP ${ip.name} is kept, because ${keeper} still uses it.`,
      );
    return [];
  }
  // Losing its frontend changed the IP's etag, so it has to be read after the load balancer.
  const stop =
    user && pass.read(scopeOf(ip.id), pass.observed.get(keyOf(site.scopes.balancers.id))?.asOf).stop;
  if (stop) return leavers;
  pass.propose(writeOf(ip.id, ip, undefined, parties));
  return [];
}

/** One failed IP makes Azure refuse every write to its load balancer, until the IP is written again. */
export function planIpRepairs(pass: Pass, site: Site): void {
  for (const balancer of site.existing) {
    const key = keyOf(balancer.id);
    if (![...(pass.outstanding.get(key) ?? [])].some((party) => pass.history.failure(key, party))) continue;
    for (const id of balancer.frontends.flatMap(({ properties }) => properties.publicIPAddress?.id ?? [])) {
      const ip = site.ip(id);
      if (ip && stateOf(ip) === "failed" && !pass.outstanding.has(keyOf(id)))
        pass.propose(writeOf(id, ip, ip, [UPKEEP]));
    }
  }
}
