// What a Service has in Azure. It works from whatever is known and never fails, as unchanged Services need it too.
import { collectionOf, keyOf, same, parentOf, nameOf } from "../../../../shared/azure/resource-id.ts";
import type { Service } from "../../../cluster/service.ts";
import { readSettings, type Settings } from "../../annotations/settings.ts";
import { namePrefixFor } from "../../model/names.ts";
import { targetOf, type LoadBalancer } from "../../model/load-balancer.ts";
import { proveIp, userOf, isOurLoadBalancer, addressOfIp } from "../../model/ownership.ts";
import type { PublicIp } from "../../model/resources.ts";
import { Reuse } from "../../model/reuse.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network, IpIndex } from "../current/network.ts";
import type { Trail } from "../types.ts";
import { wasInternal } from "./last-good.ts";
import { isNamedOn, type ServiceModel, type Current } from "./service.ts";
import { trailOf, reportedBy, looksPrivate } from "./trail.ts";
import { findIps } from "./public-ip.ts";

const parsed = new Reuse<Settings>();
const found = new Reuse<ReturnType<typeof find>>();

function settingsOf(builder: PlanBuilder, network: Network, { spec, uid }: Service): Settings {
  const shared = builder.config.clusterServiceLoadBalancerHealthProbeMode === "shared";
  const settings = parsed.get(spec, [shared], () => readSettings(spec, shared));
  if (!settings.held.internal || !wasInternal(network, namePrefixFor(uid))) return settings;
  const { notices, holds, held } = settings;
  return { ...readSettings(spec, shared, true), notices, holds, held };
}

/** `groups` are the collections in which the Service may have a public IP. */
export function survey(
  builder: PlanBuilder,
  network: Network,
  service: Service,
  indexes: readonly IpIndex[],
) {
  const { uid } = service;
  const namePrefix = namePrefixFor(uid);
  const settings = settingsOf(builder, network, service);
  const trail = trailOf(builder, service);
  const chosenIps = settings.internal ? [] : findIps(builder, network, { service, settings, namePrefix });
  const pins = settings.internal
    ? service.spec.families.flatMap((family) => settings.address[family].pinned ?? [])
    : chosenIps.map(({ id }) => id);
  // Only these can matter to it, so that a write to any other leaves what was found as it is.
  const near = new Set(network.holdersFor(namePrefix));
  for (const pin of pins) for (const holder of network.holdersOf(pin)) near.add(holder);
  const subject = { service, namePrefix, settings, trail, chosenIps, pins, near };
  const inputs: unknown[] = [builder.config, builder.clusterName, settings, trail.blind];
  inputs.push(...trail.addresses, 0, ...trail.loadBalancers, 0, ...near, 0, ...chosenIps, 0);
  for (const item of network.unconfirmed) inputs.push(item, network.lastConfirmed(item.id));
  for (const { byService } of indexes) inputs.push(...(byService.get(keyOf(service.key)) ?? []));
  const { currents, doubted, ownIps, groups } = found.get(service, inputs, () =>
    find(builder, network, subject, indexes),
  );
  // Looking is asking, also when the answer is known.
  for (const { collection } of groups) network.ipsIn(collection);
  const since = builder.history.seenAt(uid);
  const model: ServiceModel = {
    service,
    uid,
    namePrefix,
    settings,
    since,
    currents,
    trail,
    doubted,
    ownIps,
    chosenIps,
    mode: "unchanged",
  };
  return { model, groups };
}

interface Subject extends Pick<ServiceModel, "service" | "namePrefix" | "settings" | "trail" | "chosenIps"> {
  /** The public IPs, by ID, or the private addresses that its settings point at. */
  readonly pins: readonly string[];
  /** The load balancers with one of those, or with anything that is named for it. */
  readonly near: ReadonlySet<LoadBalancer>;
}

function find(builder: PlanBuilder, network: Network, subject: Subject, indexes: readonly IpIndex[]) {
  const { service, namePrefix, settings, trail, chosenIps, pins, near } = subject;
  const currents = network.existing.flatMap((loadBalancer): Current[] => {
    if (!near.has(loadBalancer)) return [];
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
  return {
    currents,
    doubted: network.unconfirmed.filter((loadBalancer) =>
      mayForward(network, loadBalancer, service, settings, trail),
    ),
    ownIps: collections.flatMap((collection) => ownIn(network.ipsIn(collection))),
    groups: collections.map((collection) => ({
      collection,
      proven: proven.some((other) => same(other, collection)),
    })),
  };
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
