// Works out each Service's model, oldest first, so that the earlier Service wins whatever two of them want.
import { collectionOf, groupOf, keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import type { Service, ServiceSpec } from "../../../cluster/service.ts";
import { readSettings, type Settings } from "../../annotations/settings.ts";
import { namePrefixFor } from "../../model/names.ts";
import type { PublicIp } from "../../model/resources.ts";
import { targetOf } from "../../model/load-balancer.ts";
import { listOf, single } from "../../model/read-targets.ts";
import { BlockedError, type PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";
import { Reservations } from "./reservations.ts";
import type { ServiceModel, Current, Desired } from "./service.ts";
import { internalFrontends, publicFrontends } from "./frontends.ts";
import { findIps, generatedIpId } from "./public-ip.ts";
import { place } from "./placement.ts";
import { planRules } from "./rules.ts";

/** Parsing is the dearest part of a pass, and a spec never changes. */
const parsed = {
  shared: new WeakMap<ServiceSpec, Settings>(),
  separate: new WeakMap<ServiceSpec, Settings>(),
};

function settingsOf(builder: PlanBuilder, spec: ServiceSpec): Settings {
  const shared = builder.config.clusterServiceLoadBalancerHealthProbeMode === "shared";
  const cache = shared ? parsed.shared : parsed.separate;
  const settings = cache.get(spec) ?? readSettings(spec, shared);
  cache.set(spec, settings);
  return settings;
}

export function buildModels(builder: PlanBuilder, network: Network): ServiceModel[] {
  const reservations = new Reservations(builder, network);
  const elsewhere = network.ipsElsewhere();
  return builder.cluster.services.map((service) => {
    const settings = settingsOf(builder, service.spec);
    const earlier = (elsewhere.get(keyOf(service.key)) ?? [])
      .map(({ ip }) => ip)
      .filter((ip) => wasUsedBy(service, ip));
    const { model, groups } = survey(builder, network, service, settings, earlier);
    let desired: Desired | undefined;
    const releasing = service.spec.intent === "release";
    const clear = builder.attempt(service.uid, () => {
      if (!releasing && settings.holds.length > 0) throw new BlockedError("held", settings.holds.join(" "));
      if (!releasing && !service.hasFinalizer) throw new BlockedError("waiting", "the finalizer to be added");
      if (builder.history.hasOlderWrite(service.uid))
        throw new BlockedError("waiting", "an earlier change to finish");
      requireFreshReads(builder, network, model, groups);
      if (releasing) requireNoUnlistedIp(builder, model);
      else desired = aim(builder, network, model, reservations);
    });
    return clear ? { ...model, mode: releasing ? "release" : "ensure", desired } : model;
  });
}

/** Outside its own groups a tag proves nothing: clusters, like their Services, often have the same name. */
function wasUsedBy({ uid, ingress }: Service, { name, properties }: PublicIp): boolean {
  const address = properties.ipAddress && canonicalAddress(properties.ipAddress);
  return (
    keyOf(name).includes(namePrefixFor(uid)) ||
    ingress.some(({ ip }) => ip && canonicalAddress(ip) === address)
  );
}

/** Finds what a Service has. It works from whatever is known and never fails, as unchanged Services need it too. */
function survey(
  builder: PlanBuilder,
  network: Network,
  service: Service,
  settings: Settings,
  earlier: readonly PublicIp[],
) {
  const namePrefix = namePrefixFor(service.uid);
  const chosenIps = settings.internal ? [] : findIps(builder, network, { service, settings, namePrefix });
  const pins = settings.internal
    ? service.spec.families.flatMap((family) => settings.address[family].pinned ?? [])
    : chosenIps.map(({ id }) => id);
  const currents = network.existing.flatMap((loadBalancer): Current[] => {
    const { frontends, rules, probes } = loadBalancer.namedFor(namePrefix);
    const carrying = rules.map(({ properties }) =>
      loadBalancer.frontend(targetOf(properties.frontendIPConfiguration)),
    );
    const all = [...frontends, ...carrying, ...pins.map((pin) => loadBalancer.frontendAt(pin))].filter(
      (item) => item !== undefined,
    );
    return all.length + probes.length > 0
      ? [{ loadBalancer, frontends: [...new Set(all)], rules, probes }]
      : [];
  });

  const attached = currents.flatMap(({ frontends }) =>
    frontends.flatMap(({ properties }) => properties.publicIPAddress?.id ?? []),
  );
  const used = [builder.ids.publicIps(), ...attached.map(collectionOf)];
  const proven = [...used, ...earlier.map(({ id }) => collectionOf(id))];
  const annotated = settings.pipGroup ? [builder.ids.publicIps(settings.pipGroup)] : [];
  const collections = new Map([...annotated, ...proven].map((collection) => [keyOf(collection), collection]));
  const taggedIps = [...collections.values()].flatMap((collection) => {
    const tagged = network.ipsIn(collection).byService.get(keyOf(service.key)) ?? [];
    const own = [...used, ...annotated].some((other) => same(other, collection));
    return own ? tagged : tagged.filter((ip) => wasUsedBy(service, ip));
  });
  const model: ServiceModel = {
    service,
    uid: service.uid,
    namePrefix,
    settings,
    since: builder.history.seenAt(service.uid),
    currents,
    taggedIps,
    chosenIps,
    mode: "unchanged",
  };
  const groups = Array.from(collections.values(), (collection) => ({
    collection,
    proven: proven.some((other) => same(other, collection)),
  }));
  return { model, groups };
}

/** Nothing is created or deleted on the word of a read that is older than the Service's last change. */
function requireFreshReads(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  groups: readonly { collection: string; proven: boolean }[],
): void {
  const { since, service, uid } = model;
  const releasing = service.spec.intent === "release";
  // All are asked for before any is required, so that they are fetched side by side.
  const blockers = [network.scopes.loadBalancers, network.scopes.securityGroup].map(
    (scope) => builder.read(scope, since).blocker,
  );
  if (releasing) builder.read(listOf(builder.ids.privateLinks()), since);
  for (const { collection, proven } of groups) {
    const { blocker, status } = builder.read(listOf(collection), since);
    // Azure answers 403 for a misspelt group, and a bad annotation must not block a deletion.
    const forgiven = status === 403 && !proven && (releasing || model.settings.internal);
    if (!forgiven) blockers.push(blocker);
    else if (releasing) {
      builder.warn(
        uid,
        "ResourceGroupNotChecked",
        `No permission to look for a public IP of this Service in resource group ${groupOf(collection)}. No frontend uses one there.`,
      );
    }
  }
  const blocker =
    blockers.find((item) => item?.state === "failed") ?? blockers.find((item) => item !== undefined);
  if (blocker) throw new BlockedError(blocker.state, blocker.message);
  if (builder.history.inherited(uid)) searchForLostIp(builder, network, model);
}

/** A predecessor may have stopped midway through a move between groups. The status is then the only trace. */
function searchForLostIp(builder: PlanBuilder, network: Network, model: ServiceModel): void {
  const found = new Set([
    ...model.settings.additionalIps,
    ...model.currents.flatMap(({ frontends }) => frontends.map((frontend) => network.addressOf(frontend))),
    ...[...model.taggedIps, ...model.chosenIps].map(({ properties }) =>
      canonicalAddress(properties.ipAddress ?? ""),
    ),
  ]);
  if (model.service.ingress.every(({ ip }) => !ip || found.has(canonicalAddress(ip)))) return;
  const { blocker } = builder.read(listOf(builder.ids.allPublicIps));
  if (blocker?.state === "waiting") throw new BlockedError(blocker.state, blocker.message);
}

/** A list can lag behind a creation, so an IP that it does not show is asked for by name. */
function requireNoUnlistedIp(builder: PlanBuilder, model: ServiceModel): void {
  const { service, settings, taggedIps, chosenIps, since } = model;
  if (settings.internal || service.ingress.length > 0 || taggedIps.length + chosenIps.length > 0) return;
  const group = listOf(builder.ids.publicIps(settings.pipGroup));
  for (const family of service.spec.families) {
    const { items, blocker, status } = builder.read<PublicIp>(
      single(generatedIpId(builder, model, family)),
      since,
    );
    if (blocker && status !== 403 && status !== 400) throw new BlockedError(blocker.state, blocker.message);
    if (items.size === 0) continue;
    builder.recheck(group);
    builder.recheck(single(generatedIpId(builder, model, family)));
    throw new BlockedError("waiting", "Azure to list a new public IP");
  }
}

function aim(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  reservations: Reservations,
): Desired {
  if (!network.securityGroup) {
    builder.recheck(network.scopes.securityGroup);
    throw new BlockedError(
      "failed",
      `Security group ${builder.ids.securityGroup} does not exist. Create it, or correct securityGroupName and securityGroupResourceGroup.`,
    );
  }
  const loadBalancer = place(builder, network, model, reservations);
  if (loadBalancer.basic) {
    throw new BlockedError(
      "held",
      `Load balancer ${loadBalancer.name} has the Basic SKU, which Azure has retired, and is left as it is. Upgrade it to Standard.`,
    );
  }
  const frontends = (model.settings.internal ? internalFrontends : publicFrontends)({
    builder,
    network,
    model,
    loadBalancer,
    reservations,
  });
  const desired = { loadBalancer, frontends, ...planRules(builder, model, loadBalancer, frontends) };
  reservations.book(model, desired);
  return desired;
}
