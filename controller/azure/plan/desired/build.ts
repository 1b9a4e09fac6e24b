// Works out each Service's claim, oldest first, so that the earlier Service wins whatever two of them want.
import { collectionOf, groupOf, keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import type { Service, ServiceSpec } from "../../../cluster/service.ts";
import { readSettings, type Settings } from "../../annotations/settings.ts";
import { baseName } from "../../model/names.ts";
import type { PublicIp } from "../../model/resources.ts";
import { targetOf } from "../../model/load-balancer.ts";
import { Bookings } from "./reservations.ts";
import type { Claim, Holding, Target } from "./service.ts";
import { internalFronts, publicFronts } from "./frontends.ts";
import { findIps, generatedIpId } from "./public-ip.ts";
import { listOf, Obstacle, single, type Pass } from "../builder.ts";
import { place } from "./placement.ts";
import { planRules } from "./rules.ts";
import type { Site } from "../current/network.ts";

/** Parsing is the dearest part of a pass, and a spec never changes. */
const parsed = {
  shared: new WeakMap<ServiceSpec, Settings>(),
  separate: new WeakMap<ServiceSpec, Settings>(),
};

function settingsOf(pass: Pass, spec: ServiceSpec): Settings {
  const shared = pass.config.clusterServiceLoadBalancerHealthProbeMode === "shared";
  const cache = shared ? parsed.shared : parsed.separate;
  const settings = cache.get(spec) ?? readSettings(spec, shared);
  cache.set(spec, settings);
  return settings;
}

export function makeClaims(pass: Pass, site: Site): Claim[] {
  const bookings = new Bookings(pass, site);
  const elsewhere = site.ipsElsewhere();
  return pass.cluster.services.map((service) => {
    const settings = settingsOf(pass, service.spec);
    const earlier = (elsewhere.get(keyOf(service.key)) ?? [])
      .map(({ ip }) => ip)
      .filter((ip) => wasUsedBy(service, ip));
    const { claim, groups } = survey(pass, site, service, settings, earlier);
    let target: Target | undefined;
    const releasing = service.spec.intent === "release";
    const clear = pass.attempt(service.uid, () => {
      if (!releasing && settings.holds.length > 0) throw new Obstacle("held", settings.holds.join(" "));
      if (!releasing && !service.hasFinalizer) throw new Obstacle("waiting", "the finalizer to be added");
      if (pass.history.overtaken(service.uid)) throw new Obstacle("waiting", "an earlier change to finish");
      requireFreshReads(pass, site, claim, groups);
      if (releasing) requireNoUnlistedIp(pass, claim);
      else target = aim(pass, site, claim, bookings);
    });
    return clear ? { ...claim, mode: releasing ? "release" : "ensure", target } : claim;
  });
}

/** Outside its own groups a tag proves nothing: clusters, like their Services, often have the same name. */
function wasUsedBy({ uid, ingress }: Service, { name, properties }: PublicIp): boolean {
  const address = properties.ipAddress && canonicalAddress(properties.ipAddress);
  return (
    keyOf(name).includes(baseName(uid)) || ingress.some(({ ip }) => ip && canonicalAddress(ip) === address)
  );
}

/** Finds what a Service has. It works from whatever is known and never fails, as frozen Services need it too. */
function survey(pass: Pass, site: Site, service: Service, settings: Settings, earlier: readonly PublicIp[]) {
  const base = baseName(service.uid);
  const chosenIps = settings.internal ? [] : findIps(pass, site, { service, settings, base });
  const pins = settings.internal
    ? service.spec.families.flatMap((family) => settings.address[family].pinned ?? [])
    : chosenIps.map(({ id }) => id);
  const holdings = site.existing.flatMap((balancer): Holding[] => {
    const { frontends, rules, probes } = balancer.namedFor(base);
    const carrying = rules.map(({ properties }) =>
      balancer.frontend(targetOf(properties.frontendIPConfiguration)),
    );
    const all = [...frontends, ...carrying, ...pins.map((pin) => balancer.frontendAt(pin))].filter(
      (item) => item !== undefined,
    );
    return all.length + probes.length > 0 ? [{ balancer, frontends: [...new Set(all)], rules, probes }] : [];
  });

  const attached = holdings.flatMap(({ frontends }) =>
    frontends.flatMap(({ properties }) => properties.publicIPAddress?.id ?? []),
  );
  const used = [pass.layout.publicIps(), ...attached.map(collectionOf)];
  const proven = [...used, ...earlier.map(({ id }) => collectionOf(id))];
  const annotated = settings.pipGroup ? [pass.layout.publicIps(settings.pipGroup)] : [];
  const collections = new Map([...annotated, ...proven].map((collection) => [keyOf(collection), collection]));
  const taggedIps = [...collections.values()].flatMap((collection) => {
    const tagged = site.ipsIn(collection).byService.get(keyOf(service.key)) ?? [];
    const own = [...used, ...annotated].some((other) => same(other, collection));
    return own ? tagged : tagged.filter((ip) => wasUsedBy(service, ip));
  });
  const claim: Claim = {
    service,
    uid: service.uid,
    base,
    settings,
    since: pass.history.seenAt(service.uid),
    holdings,
    taggedIps,
    chosenIps,
    mode: "frozen",
  };
  const groups = Array.from(collections.values(), (collection) => ({
    collection,
    proven: proven.some((other) => same(other, collection)),
  }));
  return { claim, groups };
}

/** Nothing is created or deleted on the word of a read that is older than the Service's last change. */
function requireFreshReads(
  pass: Pass,
  site: Site,
  claim: Claim,
  groups: readonly { collection: string; proven: boolean }[],
): void {
  const { since, service, uid } = claim;
  const releasing = service.spec.intent === "release";
  // All are asked for before any is required, so that they are fetched side by side.
  const stops = [site.scopes.balancers, site.scopes.securityGroup].map(
    (scope) => pass.read(scope, since).stop,
  );
  if (releasing) pass.read(listOf(pass.layout.privateLinks()), since);
  for (const { collection, proven } of groups) {
    const { stop, status } = pass.read(listOf(collection), since);
    // Azure answers 403 for a misspelt group, and a bad annotation must not block a deletion.
    const forgiven = status === 403 && !proven && (releasing || claim.settings.internal);
    if (!forgiven) stops.push(stop);
    else if (releasing) {
      pass.warn(
        uid,
        "ResourceGroupNotChecked",
        `No permission to look for a public IP of this Service in resource group ${groupOf(collection)}. No frontend uses one there.`,
      );
    }
  }
  const stop = stops.find((item) => item?.state === "failed") ?? stops.find((item) => item !== undefined);
  if (stop) throw new Obstacle(stop.state, stop.message);
  if (pass.history.inherited(uid)) searchForLostIp(pass, site, claim);
}

/** A predecessor may have stopped midway through a move between groups. The status is then the only trace. */
function searchForLostIp(pass: Pass, site: Site, claim: Claim): void {
  const found = new Set([
    ...claim.settings.additionalIps,
    ...claim.holdings.flatMap(({ frontends }) => frontends.map((frontend) => site.addressOf(frontend))),
    ...[...claim.taggedIps, ...claim.chosenIps].map(({ properties }) =>
      canonicalAddress(properties.ipAddress ?? ""),
    ),
  ]);
  if (claim.service.ingress.every(({ ip }) => !ip || found.has(canonicalAddress(ip)))) return;
  const { stop } = pass.read(listOf(pass.layout.allPublicIps));
  if (stop?.state === "waiting") throw new Obstacle(stop.state, stop.message);
}

/** A list can lag behind a creation, so an IP that it does not show is asked for by name. */
function requireNoUnlistedIp(pass: Pass, claim: Claim): void {
  const { service, settings, taggedIps, chosenIps, since } = claim;
  if (settings.internal || service.ingress.length > 0 || taggedIps.length + chosenIps.length > 0) return;
  const group = listOf(pass.layout.publicIps(settings.pipGroup));
  for (const family of service.spec.families) {
    const { items, stop, status } = pass.read<PublicIp>(single(generatedIpId(pass, claim, family)), since);
    if (stop && status !== 403 && status !== 400) throw new Obstacle(stop.state, stop.message);
    if (items.size === 0) continue;
    pass.recheck(group);
    pass.recheck(single(generatedIpId(pass, claim, family)));
    throw new Obstacle("waiting", "Azure to list a new public IP");
  }
}

function aim(pass: Pass, site: Site, claim: Claim, bookings: Bookings): Target {
  if (!site.securityGroup) {
    pass.recheck(site.scopes.securityGroup);
    throw new Obstacle(
      "failed",
      `Security group ${pass.layout.securityGroup} does not exist. Create it, or correct securityGroupName and securityGroupResourceGroup.`,
    );
  }
  const balancer = place(pass, site, claim, bookings);
  if (balancer.basic) {
    throw new Obstacle(
      "held",
      `Load balancer ${balancer.name} has the Basic SKU, which Azure has retired, and is left as it is. Upgrade it to Standard.`,
    );
  }
  const fronts = (claim.settings.internal ? internalFronts : publicFronts)({
    pass,
    site,
    claim,
    balancer,
    bookings,
  });
  const target = { balancer, fronts, ...planRules(pass, claim, balancer, fronts) };
  bookings.book(claim, target);
  return target;
}
