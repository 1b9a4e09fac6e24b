// Which load balancers and security groups belong to which Service.
import { quote } from "../../../shared/text.ts";
import type { Service } from "../../cluster/service.ts";
import { placement } from "../annotations/catalogue.ts";
import { defaultNames, readSettings, UID_STEM_LENGTH, type Settings } from "../annotations/settings.ts";
import type { Balancer, Group } from "../api/resources.ts";
import * as tag from "../tags.ts";
import { byId, type Snapshot } from "./snapshot.ts";

export interface Holding {
  readonly service: Service;
  readonly settings: Settings;
  /** By instance: the load balancer that serves it, if there is one yet. */
  readonly instances: readonly (Balancer | undefined)[];
  /** All that it owns, including any that the Go provider left behind on a rename. */
  readonly balancers: readonly Balancer[];
  /** The security groups that were created for it. */
  readonly groups: readonly Group[];
  /** Why it cannot have a name that it still needs. */
  readonly conflict: string | undefined;
}

const uidStem = (name: string): string => name.slice(0, UID_STEM_LENGTH);
const stemOf = ({ uid }: Service): string => uidStem(uid.replaceAll("-", ""));

export function isPublished({ ingress }: Service, { dnsName, publicIp }: Balancer): boolean {
  return ingress.some(({ hostname, ip }) => (hostname ? hostname === dnsName : !!ip && ip === publicIp));
}

export function hasUidOf(service: Service, { name, tags }: Balancer): boolean {
  return tags[tag.UID_TAG] === service.uid || uidStem(name) === stemOf(service);
}

/**
 * Second load balancers that we made ourselves, when a lagging list hid the first across a change of name.
 * Beside one that Go made, ours is not a spare: its address has been in use.
 */
export function sparesOf({ service, instances, balancers }: Holding): Balancer[] {
  const isOurs = ({ tags }: Balancer) => tags[tag.UID_TAG] === service.uid;
  if (!instances.every((item) => item && isOurs(item))) return [];
  return balancers.filter((item) => isOurs(item) && !instances.includes(item) && !isPublished(service, item));
}

/**
 * v0 wrote no Service tag, and v1 no namespace. Under our own ID, another UID is that of a Service that was
 * created again or restored. Under a further ID it may be a neighbouring cluster's live Service.
 */
function tagsAllow(service: Service, { tags }: Balancer, [id]: tag.ClusterIds): boolean {
  return (
    ((tags[tag.UID_TAG] || service.uid) === service.uid || tag.inCluster({ tags }, [id])) &&
    (tags[tag.SERVICE_TAG] || service.name) === service.name &&
    (tags[tag.NAMESPACE_TAG] || service.namespace) === service.namespace
  );
}

/** One holding for each Service, in order. The oldest must come first, because it wins a tie. */
export function findHoldings(
  services: readonly Service[],
  snapshot: Snapshot,
  ids: tag.ClusterIds,
): Holding[] {
  const claimants = services.map((service) => ({ service, settings: readSettings(service) }));
  const owners = assignBalancers(claimants, snapshot, ids);
  const owned = Map.groupBy(owners.keys(), (balancer) => owners.get(balancer));
  /** Names that do not exist yet, with the Service that will create each. */
  const reserved = new Map<string, Service>();

  const holdings = claimants.map(({ service, settings }) => {
    const balancers = (owned.get(service) ?? []).toSorted((a, b) => (a.name < b.name ? -1 : 1));
    const instances = assignInstances(service, settings.names, balancers);
    const missing = settings.names.filter((_, at) => !instances[at]);
    const conflicts = missing.flatMap((name) => {
      const taken = snapshot.balancers.get(name);
      const rival = taken ? owners.get(taken) : reserved.get(name);
      if (!taken && !rival) return [];
      const holder = rival ? `Service ${rival.key}` : describeHolder(taken, ids);
      return `The load balancer name ${name} belongs to ${holder}. Choose another with annotation ${placement.name.key}.`;
    });
    const creates = service.spec.intent === "ensure" && settings.holds.length + conflicts.length === 0;
    if (creates) for (const name of missing) reserved.set(name, service);
    return { service, settings, instances, balancers, conflict: conflicts[0] };
  });

  const groups = assignGroups(holdings, snapshot, ids);
  return holdings.map((holding) => ({ ...holding, groups: groups.get(holding.service) ?? [] }));
}

function describeHolder(balancer: Balancer | undefined, ids: tag.ClusterIds): string {
  const tags = balancer?.tags ?? {};
  if (tag.inCluster({ tags }, tag.UID_TAG in tags ? [ids[0]] : ids)) {
    return `Service ${quote([tags[tag.NAMESPACE_TAG], tags[tag.SERVICE_TAG]].filter(Boolean).join("/"))}`;
  }
  const [other] = tag.clusterIdsOf(tags);
  return other === undefined ? "a load balancer that no cluster made" : `cluster ${quote(other)}`;
}

type Claimant = Pick<Holding, "service" | "settings">;

function assignBalancers(claimants: readonly Claimant[], snapshot: Snapshot, ids: tag.ClusterIds) {
  const ours = [...snapshot.balancers.values()].filter((balancer) => tag.inCluster(balancer, ids));
  const index = (keyOf: (balancer: Balancer) => string | undefined) => {
    const groups = Map.groupBy(ours, keyOf);
    return (key: string | undefined) => (key ? (groups.get(key) ?? []) : []);
  };
  const byUid = index(({ tags }) => tags[tag.UID_TAG]);
  const byStem = index(({ name }) => uidStem(name));
  const byHostname = index(({ dnsName }) => dnsName);
  const byIp = index(({ publicIp }) => publicIp);
  const byName = index(({ name }) => name);
  const byService = index(({ tags }) => (tag.UID_TAG in tags ? undefined : tags[tag.SERVICE_TAG]));

  const owners = new Map<Balancer, Service>();
  const served = new Set<Service>();
  // From the strongest evidence to the weakest.
  const evidence: ((claimant: Claimant) => readonly Balancer[])[] = [
    ({ service }) => [...byUid(service.uid), ...byStem(stemOf(service))],
    ({ service }) =>
      service.ingress.flatMap(({ hostname, ip }) => (hostname ? byHostname(hostname) : byIp(ip))),
    ({ settings }) => settings.names.flatMap(byName),
    // A private IP in the status leads to no load balancer, so after a rename only the tag is left.
    ({ service }) => {
      if (served.has(service) || service.ingress.some(({ hostname }) => hostname)) return [];
      const tagged = byService(service.name).filter((item) => item.internal && !owners.has(item));
      return tagged.length === service.ingress.length ? tagged : [];
    },
    // A change of type wipes the status and may take the annotations with it, and a rename under Go leaves
    // a load balancer that only its tag names. That tag has no namespace, so a namesake makes it worthless.
    ({ service }) => {
      const tagged = service.spec.intent === "release" ? byService(service.name) : [];
      return tagged.filter(
        (balancer) =>
          !owners.has(balancer) &&
          tag.clusterIdsOf(balancer.tags).every((id) => id === ids[0]) &&
          !claimants.some(
            ({ service: other, settings }) =>
              other !== service &&
              (other.name === service.name ||
                settings.names.includes(balancer.name) ||
                isPublished(other, balancer)),
          ),
      );
    },
  ];
  for (const candidatesOf of evidence) {
    for (const claimant of claimants) {
      for (const balancer of candidatesOf(claimant)) {
        if (owners.has(balancer) || !tagsAllow(claimant.service, balancer, ids)) continue;
        owners.set(balancer, claimant.service);
        served.add(claimant.service);
      }
    }
  }
  return owners;
}

/** A load balancer whose address is in use goes on serving, whatever the name annotation says now. */
function assignInstances(service: Service, names: readonly string[], balancers: readonly Balancer[]) {
  const rank = (balancer: Balancer) =>
    isPublished(service, balancer) ? 0 : names.includes(balancer.name) ? 1 : 2;
  const serving = balancers.toSorted((a, b) => rank(a) - rank(b)).slice(0, names.length);
  const renamed = serving.filter(({ name }) => !names.includes(name));
  return names.map((name) => serving.find((balancer) => balancer.name === name) ?? renamed.shift());
}

/** Whether a controller of this cluster made the group. Killed at the wrong moment, it leaves one untagged. */
export function isMadeGroup(group: Group, ids: readonly string[]): boolean {
  const untagged = tag.clusterIdsOf(group.tags).length === 0;
  return (
    group.name.startsWith(tag.GROUP_PREFIX) &&
    (untagged ? group.description.startsWith(tag.GROUP_DESCRIPTION) : tag.inCluster(group, ids))
  );
}

function assignGroups(holdings: readonly Omit<Holding, "groups">[], snapshot: Snapshot, ids: tag.ClusterIds) {
  const byUid = new Map(holdings.map((holding) => [holding.service.uid, holding]));
  const byName = new Map<string, Omit<Holding, "groups">>();
  for (const holding of holdings.toReversed()) {
    const { service, settings, conflict } = holding;
    const defaults = [1, 2].flatMap((count) => defaultNames(service.uid, count));
    for (const name of [...defaults, ...(conflict ? [] : settings.names)]) {
      if (!snapshot.balancers.has(name)) byName.set(tag.GROUP_PREFIX + name, holding);
    }
  }
  for (const holding of holdings) {
    for (const { name } of holding.balancers) byName.set(tag.GROUP_PREFIX + name, holding);
  }

  const ownerOf = (group: Group) => {
    if (!isMadeGroup(group, ids)) return undefined;
    const uid = tag.ownerOfGroup(group);
    const named = byName.get(group.name);
    // By name alone, an untagged group might be one that another cluster is creating right now.
    const trusted =
      tag.inCluster(group, ids) || group.description === tag.GROUP_DESCRIPTION + (named?.service.name ?? "");
    const holding = byUid.get(uid ?? "") ?? (trusted ? named : undefined);
    if (!holding) return undefined;
    const { service, settings, balancers } = holding;
    if ([...settings.groupIds, ...settings.extraGroupIds].includes(group.id)) return undefined;
    // A marked group is on its way out, and a new load balancer must not come to depend on it.
    const abandoned =
      tag.DELETE_TAG in group.tags && !balancers.some(({ groupIds }) => groupIds.includes(group.id));
    return abandoned && service.spec.intent === "ensure" ? undefined : service;
  };
  return Map.groupBy([...snapshot.groups.values()].sort(byId), ownerOf);
}
