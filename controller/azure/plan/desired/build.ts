// Works out each Service's model, oldest first, so that the earlier Service wins whatever two of them want.
import { collectionOf, keyOf, same, parentOf, nameOf } from "../../../../shared/azure/resource-id.ts";
import type { ServiceSpec, Service } from "../../../cluster/service.ts";
import { readSettings, type Settings } from "../../annotations/settings.ts";
import { namePrefixFor } from "../../model/names.ts";
import { targetOf, type LoadBalancer } from "../../model/load-balancer.ts";
import { proveIp, userOf, isOurLoadBalancer, addressOfIp } from "../../model/ownership.ts";
import type { PublicIp } from "../../model/resources.ts";
import { waitError, BlockedError, attempt, heldError, type PlanBuilder } from "../builder.ts";
import type { Network, IpIndex } from "../current/network.ts";
import type { Trail } from "../types.ts";
import { wasInternal, withLastGood, standingFrontends, withStandingAddress, mayExpose } from "./last-good.ts";
import { isNamedOn, type ServiceModel, type Current, type Desired } from "./service.ts";
import { Reservations } from "./reservations.ts";
import { requireFreshReads } from "./fresh-reads.ts";
import { trailOf, reportedBy, looksPrivate } from "./trail.ts";
import { findIps } from "./public-ip.ts";
import { planRules } from "./rules.ts";
import { place } from "./placement.ts";
import { internalFrontends, publicFrontends } from "./frontends.ts";

/** Parsing is the dearest part of a plan, and a spec never changes. */
const parsed = {
  shared: new WeakMap<ServiceSpec, Settings>(),
  separate: new WeakMap<ServiceSpec, Settings>(),
};

function settingsOf(builder: PlanBuilder, network: Network, { spec, uid }: Service): Settings {
  const shared = builder.config.clusterServiceLoadBalancerHealthProbeMode === "shared";
  const cache = shared ? parsed.shared : parsed.separate;
  const settings = cache.get(spec) ?? readSettings(spec, shared);
  cache.set(spec, settings);
  if (!settings.held.internal || !wasInternal(network, namePrefixFor(uid))) return settings;
  const { notices, holds, held } = settings;
  return { ...readSettings(spec, shared, true), notices, holds, held };
}

export function buildModels(builder: PlanBuilder, network: Network): ServiceModel[] {
  const reservations = new Reservations(builder, network);
  const { indexes } = network;
  return builder.cluster.services.map((service) => {
    const { model: found, groups } = survey(builder, network, service, indexes);
    const model = { ...found, settings: withLastGood(builder, network, found) };
    const releasing = service.spec.intent === "release";
    const { value, blocker } = builder.attempt(service.uid, (): ServiceModel => {
      if (!releasing && !service.hasFinalizer) throw waitError("the finalizer to be added");
      // The reads are asked for first, so that they run beside an earlier write.
      requireFreshReads(builder, network, model, groups);
      if (builder.history.hasOlderWrite(service.uid)) throw waitError("an earlier change to finish");
      return releasing ? { ...model, mode: "release" } : aim(builder, network, model, reservations);
    });
    return value ?? { ...model, blocker };
  });
}

/** Finds what a Service has. It works from whatever is known and never fails, as unchanged Services need it too. */
function survey(builder: PlanBuilder, network: Network, service: Service, indexes: readonly IpIndex[]) {
  const namePrefix = namePrefixFor(service.uid);
  const settings = settingsOf(builder, network, service);
  const trail = trailOf(builder, service);
  const chosenIps = settings.internal ? [] : findIps(builder, network, { service, settings, namePrefix });
  const pins = settings.internal
    ? service.spec.families.flatMap((family) => settings.address[family].pinned ?? [])
    : chosenIps.map(({ id }) => id);
  const currents = network.existing.flatMap((loadBalancer): Current[] => {
    const { frontends, rules, probes } = loadBalancer.namedFor(namePrefix);
    const carrying = rules.map(({ properties }) =>
      loadBalancer.frontend(targetOf(properties.frontendIPConfiguration)),
    );
    const pinned = network.isOurs(loadBalancer) ? pins.map((pin) => loadBalancer.frontendAt(pin)) : [];
    const all = [...frontends, ...carrying, ...pinned].filter((item) => item !== undefined);
    return all.length + probes.length > 0
      ? [{ loadBalancer, frontends: [...new Set(all)], rules, probes }]
      : [];
  });

  const attached = currents.flatMap(({ frontends }) =>
    frontends.flatMap(({ properties }) => properties.publicIPAddress?.id ?? []),
  );
  const pointedAt = new Set([...attached, ...chosenIps.map(({ id }) => id)].map(keyOf));
  const had = new Set([...trail.addresses, ...reportedBy(service)]).difference(
    new Set(settings.additionalIps),
  );
  const ownIn = ({ byService }: IpIndex) =>
    (byService.get(keyOf(service.key)) ?? []).filter((ip) =>
      proveIp(
        ip,
        namePrefix,
        pointedAt.has(keyOf(ip.id)) || (had.has(addressOfIp(ip)) && !isAnothers(builder, ip)),
      ),
    );
  const proven = [
    builder.ids.publicIps(),
    ...[...attached, ...indexes.flatMap(ownIn).map(({ id }) => id)].map(collectionOf),
  ];
  const annotated = settings.pipGroup ? [builder.ids.publicIps(settings.pipGroup)] : [];
  const collections = [
    ...new Map([...annotated, ...proven].map((collection) => [keyOf(collection), collection])).values(),
  ];
  const model: ServiceModel = {
    service,
    uid: service.uid,
    namePrefix,
    settings,
    since: builder.history.seenAt(service.uid),
    currents,
    trail,
    doubted: network.existing.filter((loadBalancer) =>
      mayForward(network, loadBalancer, service, settings, trail),
    ),
    ownIps: collections.flatMap((collection) => ownIn(network.ipsIn(collection))),
    chosenIps,
    mode: "unchanged",
  };
  const groups = collections.map((collection) => ({
    collection,
    proven: proven.some((other) => same(other, collection)),
  }));
  return { model, groups };
}

/** Azure hands out a released address again, perhaps to a namesake's Service of the same name. */
function isAnothers({ ids, config, clusterName }: PlanBuilder, ip: PublicIp): boolean {
  const loadBalancer = parentOf(userOf(ip) ?? "");
  const ours =
    same(collectionOf(loadBalancer), ids.loadBalancers) &&
    isOurLoadBalancer({ config, clusterName }, nameOf(loadBalancer));
  return userOf(ip) !== undefined && !ours;
}

/** With an operation failed or still running, what a load balancer shows is not yet so. */
function mayForward(
  network: Network,
  loadBalancer: LoadBalancer,
  service: Service,
  settings: Settings,
  trail: Trail,
): boolean {
  if (loadBalancer.confirmed) return false;
  if (
    isNamedOn(loadBalancer, namePrefixFor(service.uid)) ||
    trail.loadBalancers.has(keyOf(loadBalancer.name))
  )
    return true;
  // A predecessor's last write may be the one that took the Service off.
  const sides = [settings.internal, ...reportedBy(service).map(looksPrivate)];
  return (
    trail.blind &&
    network.isOurs(loadBalancer) &&
    !network.lastConfirmed(loadBalancer.id) &&
    sides.includes(loadBalancer.internal)
  );
}

/** What the Service should have. If it cannot have the address or a port that it asks for, it keeps what it has. */
function aim(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  reservations: Reservations,
): ServiceModel {
  const { settings, uid } = model;
  const { held, holds } = settings;
  if (!network.securityGroup) {
    builder.recheck(network.scopes.securityGroup);
    const message = `Security group ${builder.ids.securityGroup} does not exist. Create it, or correct securityGroupName and securityGroupResourceGroup.`;
    throw new BlockedError({ state: "failed", message });
  }
  const complete = (
    chosen: ServiceModel,
    { loadBalancer, frontends }: Pick<Desired, "loadBalancer" | "frontends">,
  ): ServiceModel => {
    const desired = { loadBalancer, frontends, ...planRules(builder, chosen, loadBalancer, frontends) };
    reservations.book(chosen, desired);
    return { ...chosen, mode: "ensure", desired };
  };
  const mayMove = !mayExpose(settings) && settings.ports.length > 0;
  const standing = () => standingFrontends(network, model);
  const asked =
    mayMove && !(held.address && standing())
      ? attempt(() => complete(model, chooseFrontends(builder, network, model, reservations)))
      : undefined;
  if (asked?.value) return asked.value;

  const kept = asked?.blocker.state === "waiting" ? undefined : standing();
  if (!kept) throw new BlockedError(asked?.blocker ?? { state: "held", message: holds.join(" ") });
  const keeping = { ...model, settings: withStandingAddress(model, kept) };
  const result = complete({ ...keeping, settings: reservations.withoutClashes(keeping, kept) }, kept);
  if (asked) builder.hold(uid, asked.blocker.message);
  return result;
}

function chooseFrontends(
  builder: PlanBuilder,
  network: Network,
  model: ServiceModel,
  reservations: Reservations,
) {
  const loadBalancer = place(builder, network, model, reservations);
  if (loadBalancer.basic) {
    throw heldError(
      `Load balancer ${loadBalancer.name} has the Basic SKU, which Azure has retired, and is left as it is. Upgrade it to Standard.`,
    );
  }
  const context = { builder, network, model, loadBalancer, reservations };
  return {
    loadBalancer,
    frontends: model.settings.internal ? internalFrontends(context) : publicFrontends(context),
  };
}
