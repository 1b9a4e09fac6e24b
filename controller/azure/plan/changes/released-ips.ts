// Public IPs that Services have left: handing them on, retaining them, or deleting them.
import { collectionOf, keyOf, same } from "../../../../shared/azure/resource-id.ts";
import {
  LEGACY_TAGS,
  taggedServices,
  withTags,
  SERVICES_TAG,
  ownershipTag,
  DNS_TAG,
  CLAIM_TAG,
  CLUSTER_TAG,
  RETENTION_TAGS,
} from "../../model/tags.ts";
import { stateOf, type PublicIp } from "../../model/resources.ts";
import { userOf, markOf, retentionOf } from "../../model/ownership.ts";
import { listOf } from "../../model/read-targets.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { isMade, type ServiceModel } from "../desired/service.ts";
import { isRetainedFor } from "../desired/public-ip.ts";
import { UPKEEP } from "../types.ts";
import { isLeft, scopeOfIp, ipWrite } from "./public-ips.ts";

/** `unfinished` has the Services that still have something to change on a load balancer or the security group. */
export function planReleasedIps(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
  unfinished: ReadonlySet<string>,
): void {
  const leaving = models.flatMap((model) => {
    const left = model.mode === "unchanged" ? [] : model.ownIps.filter((ip) => isLeft(model, ip));
    const moved =
      model.mode === "release" || isMade(model) || model.desired?.frontends.some(({ ip }) => ip?.recreate);
    if (moved && !unfinished.has(model.uid)) return left.map((ip) => ({ model, ip }));
    for (const ip of left) builder.block(model.uid, builder.waitingFor("public IP", ip.id));
    return [];
  });
  const choosers = choosersOf(leaving.length > 0 ? models : []);
  for (const [ip, entries] of Map.groupBy(leaving, (entry) => entry.ip)) {
    const leavers = entries.map(({ model }) => model);
    const heirs = (choosers.get(ip) ?? [])
      .map(({ model }) => model)
      .filter((model) => !leavers.includes(model));
    for (const { uid } of release(builder, network, ip, leavers, heirs))
      builder.block(uid, builder.waitingFor("public IP", ip.id));
  }
}

const choosersOf = (models: readonly ServiceModel[]) =>
  Map.groupBy(
    models
      .filter(({ service }) => service.spec.intent === "ensure")
      .flatMap((model) => model.chosenIps.map((ip) => ({ model, ip }))),
    ({ ip }) => ip,
  );

const without = (...names: string[]) =>
  Object.fromEntries(
    names.flatMap((name) => [name, LEGACY_TAGS[name] ?? name]).map((name) => [name, undefined]),
  );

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
  if (leavers.length === 0 || builder.busy(ip, scopeOfIp(ip.id))) return leavers;

  let remaining = taggedServices(ip.tags).filter((key) => !isLeaving(key));
  if (remaining.length === 0 && heirs.length > 0) {
    const heir = heirs.find(({ service }) => service.hasFinalizer);
    if (!heir) return leavers;
    remaining = [heir.service.key];
  }
  if (remaining.length > 0) {
    const tags = withTags(ip.tags, {
      [SERVICES_TAG]: remaining.join(),
      ...(isLeaving(ownershipTag(ip.tags, DNS_TAG)) && without(DNS_TAG)),
    });
    builder.propose(ipWrite(ip.id, ip, { ...ip, tags }, requesters));
    return [];
  }

  const holder = network.frontendAt(ip.id);
  const user = userOf(ip);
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
  if (
    user &&
    builder.read(scopeOfIp(ip.id), builder.observed.get(keyOf(network.scopes.loadBalancers.id))?.asOf).blocker
  )
    return leavers;
  const keep = builder.retainAddressesMs > 0 && ip.properties.ipAddress && stateOf(ip) === "succeeded";
  const write = ipWrite(ip.id, ip, keep ? retained(builder, ip, leavers) : undefined, requesters);
  // The date in the tags would hide a repeat.
  builder.propose({ ...write, changes: new Map(requesters.map((uid) => [uid, "release"])) });
  return [];
}

function retained(builder: PlanBuilder, ip: PublicIp, leavers: readonly ServiceModel[]): PublicIp {
  const until = new Date(builder.date.getTime() + builder.retainAddressesMs);
  const tags = withTags(ip.tags, {
    ...without(SERVICES_TAG, DNS_TAG, CLAIM_TAG),
    [CLUSTER_TAG]: builder.clusterName,
    [RETENTION_TAGS.services]: leavers.map(({ service }) => service.key).join(),
    [RETENTION_TAGS.by]: markOf(builder),
    [RETENTION_TAGS.until]: until.toISOString(),
  });
  // The DNS label is kept with the address, unless the Service needs it for its new one.
  const moved = leavers.some(({ desired }) => desired?.frontends.some((frontend) => frontend.ip));
  return { ...ip, tags, properties: moved ? { ...ip.properties, dnsSettings: undefined } : ip.properties };
}

/** Deletes the retained IPs whose time is up, and returns when the next one's is. */
export function planRetainedIps(
  builder: PlanBuilder,
  network: Network,
  models: readonly ServiceModel[],
): Date | undefined {
  // Once its Service is gone, nothing else leads to an IP in another group.
  if (builder.retainAddressesMs > 0) builder.read(listOf(builder.ids.allPublicIps));
  const groups = new Set(
    network.indexes.flatMap((index) => index.retained).map(({ id }) => collectionOf(id)),
  );
  const ips = new Set([...groups].flatMap((collection) => network.ipsIn(collection).retained));
  const choosers = choosersOf(ips.size > 0 ? models : []);
  let next = Infinity;
  for (const ip of ips) {
    const until = retentionOf(ip, builder)?.until ?? NaN;
    const wanted = choosers.get(ip)?.some(({ model }) => isRetainedFor(builder, ip, model.service));
    if (Number.isNaN(until) || wanted || network.frontendAt(ip.id) || userOf(ip)) continue;
    if (until > builder.date.getTime()) next = Math.min(next, until);
    else if (!builder.busy(ip, scopeOfIp(ip.id))) builder.propose(ipWrite(ip.id, ip, undefined, [UPKEEP]));
  }
  return next < Infinity ? new Date(next) : undefined;
}
