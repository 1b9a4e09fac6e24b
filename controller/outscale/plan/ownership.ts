// Which load balancers and security groups belong to which Service.
import { quote } from "../../../shared/text.ts";
import type { Service } from "../../cluster/service.ts";
import { placement } from "../annotations/catalogue.ts";
import { defaultNames, readSettings, UID_STEM_LENGTH, type Settings } from "../annotations/settings.ts";
import type { LoadBalancer, Group } from "../api/resources.ts";
import * as tag from "../tags.ts";
import { byId, type Snapshot } from "./snapshot.ts";

export interface ServiceModel {
  readonly service: Service;
  readonly settings: Settings;
  /** By instance: the load balancer that serves it, if there is one yet. */
  readonly instances: readonly (LoadBalancer | undefined)[];
  /** All that it owns, including any that the Go provider left behind on a rename. */
  readonly loadBalancers: readonly LoadBalancer[];
  /** The security groups that were created for it. */
  readonly groups: readonly Group[];
  /** Why it cannot have a name that it still needs. */
  readonly conflict: string | undefined;
}

const uidStem = (name: string): string => name.slice(0, UID_STEM_LENGTH);
const stemOf = ({ uid }: Service): string => uidStem(uid.replaceAll("-", ""));

export function isPublished({ ingress }: Service, { dnsName, publicIp }: LoadBalancer): boolean {
  return ingress.some(({ hostname, ip }) => (hostname ? hostname === dnsName : !!ip && ip === publicIp));
}

export function hasUidOf(service: Service, { name, tags }: LoadBalancer): boolean {
  return tags[tag.UID_TAG] === service.uid || uidStem(name) === stemOf(service);
}

/**
 * Second load balancers that we made ourselves, when a lagging list hid the first across a change of name.
 * Beside one that Go made, ours is not a spare: its address has been in use.
 */
export function sparesOf({ service, instances, loadBalancers }: ServiceModel): LoadBalancer[] {
  const isOurs = ({ tags }: LoadBalancer) => tags[tag.UID_TAG] === service.uid;
  if (!instances.every((item) => item && isOurs(item))) return [];
  return loadBalancers.filter(
    (item) => isOurs(item) && !instances.includes(item) && !isPublished(service, item),
  );
}

/**
 * v0 wrote no Service tag, and v1 no namespace. Under our own ID, another UID is that of a Service that was
 * created again or restored. Under a further ID it may be a neighbouring cluster's live Service.
 */
function tagsAllow(service: Service, { tags }: LoadBalancer, [id]: tag.ClusterIds): boolean {
  return (
    ((tags[tag.UID_TAG] || service.uid) === service.uid || tag.inCluster({ tags }, [id])) &&
    (tags[tag.SERVICE_TAG] || service.name) === service.name &&
    (tags[tag.NAMESPACE_TAG] || service.namespace) === service.namespace
  );
}

/** One model for each Service, in order. The oldest must come first, because it wins a tie. */
export function buildModels(
  services: readonly Service[],
  snapshot: Snapshot,
  ids: tag.ClusterIds,
): ServiceModel[] {
  const requesters = services.map((service) => ({ service, settings: readSettings(service) }));
  const owners = assignLoadBalancers(requesters, snapshot, ids);
  const owned = Map.groupBy(owners.keys(), (loadBalancer) => owners.get(loadBalancer));
  /** Names that do not exist yet, with the Service that will create each. */
  const reserved = new Map<string, Service>();

  const models = requesters.map(({ service, settings }) => {
    const loadBalancers = (owned.get(service) ?? []).toSorted((a, b) => (a.name < b.name ? -1 : 1));
    const instances = assignInstances(service, settings.names, loadBalancers);
    const missing = settings.names.filter((_, at) => !instances[at]);
    const conflicts = missing.flatMap((name) => {
      const taken = snapshot.loadBalancers.get(name);
      const rival = taken ? owners.get(taken) : reserved.get(name);
      if (!taken && !rival) return [];
      const holder = rival ? `Service ${rival.key}` : describeHolder(taken, ids);
      return `The load balancer name ${name} belongs to ${holder}. Choose another with annotation ${placement.name.key}.`;
    });
    const creates = service.spec.intent === "ensure" && settings.holds.length + conflicts.length === 0;
    if (creates) for (const name of missing) reserved.set(name, service);
    return { service, settings, instances, loadBalancers, conflict: conflicts[0] };
  });

  const groups = assignGroups(models, snapshot, ids);
  return models.map((model) => ({ ...model, groups: groups.get(model.service) ?? [] }));
}

function describeHolder(loadBalancer: LoadBalancer | undefined, ids: tag.ClusterIds): string {
  const tags = loadBalancer?.tags ?? {};
  if (tag.inCluster({ tags }, tag.UID_TAG in tags ? [ids[0]] : ids)) {
    return `Service ${quote([tags[tag.NAMESPACE_TAG], tags[tag.SERVICE_TAG]].filter(Boolean).join("/"))}`;
  }
  const [other] = tag.clusterIdsOf(tags);
  return other === undefined ? "a load balancer that no cluster made" : `cluster ${quote(other)}`;
}

type Requester = Pick<ServiceModel, "service" | "settings">;

function assignLoadBalancers(requesters: readonly Requester[], snapshot: Snapshot, ids: tag.ClusterIds) {
  const ours = [...snapshot.loadBalancers.values()].filter((loadBalancer) =>
    tag.inCluster(loadBalancer, ids),
  );
  const index = (keyOf: (loadBalancer: LoadBalancer) => string | undefined) => {
    const groups = Map.groupBy(ours, keyOf);
    return (key: string | undefined) => (key ? (groups.get(key) ?? []) : []);
  };
  const byUid = index(({ tags }) => tags[tag.UID_TAG]);
  const byStem = index(({ name }) => uidStem(name));
  const byHostname = index(({ dnsName }) => dnsName);
  const byIp = index(({ publicIp }) => publicIp);
  const byName = index(({ name }) => name);
  const byService = index(({ tags }) => (tag.UID_TAG in tags ? undefined : tags[tag.SERVICE_TAG]));

  const owners = new Map<LoadBalancer, Service>();
  const served = new Set<Service>();
  // From the strongest evidence to the weakest.
  const evidence: ((requester: Requester) => readonly LoadBalancer[])[] = [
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
        (loadBalancer) =>
          !owners.has(loadBalancer) &&
          tag.clusterIdsOf(loadBalancer.tags).every((id) => id === ids[0]) &&
          !requesters.some(
            ({ service: other, settings }) =>
              other !== service &&
              (other.name === service.name ||
                settings.names.includes(loadBalancer.name) ||
                isPublished(other, loadBalancer)),
          ),
      );
    },
  ];
  for (const candidatesOf of evidence) {
    for (const requester of requesters) {
      for (const loadBalancer of candidatesOf(requester)) {
        if (owners.has(loadBalancer) || !tagsAllow(requester.service, loadBalancer, ids)) continue;
        owners.set(loadBalancer, requester.service);
        served.add(requester.service);
      }
    }
  }
  return owners;
}

/** A load balancer whose address is in use goes on serving, whatever the name annotation says now. */
function assignInstances(service: Service, names: readonly string[], loadBalancers: readonly LoadBalancer[]) {
  const rank = (loadBalancer: LoadBalancer) =>
    isPublished(service, loadBalancer) ? 0 : names.includes(loadBalancer.name) ? 1 : 2;
  const serving = loadBalancers.toSorted((a, b) => rank(a) - rank(b)).slice(0, names.length);
  const renamed = serving.filter(({ name }) => !names.includes(name));
  return names.map((name) => serving.find((loadBalancer) => loadBalancer.name === name) ?? renamed.shift());
}

/** Whether a controller of this cluster made the group. Killed at the wrong moment, it leaves one untagged. */
export function isMadeGroup(group: Group, ids: readonly string[]): boolean {
  const untagged = tag.clusterIdsOf(group.tags).length === 0;
  return (
    group.name.startsWith(tag.GROUP_PREFIX) &&
    (untagged ? group.description.startsWith(tag.GROUP_DESCRIPTION) : tag.inCluster(group, ids))
  );
}

function assignGroups(
  models: readonly Omit<ServiceModel, "groups">[],
  snapshot: Snapshot,
  ids: tag.ClusterIds,
) {
  const byUid = new Map(models.map((model) => [model.service.uid, model]));
  const byName = new Map<string, Omit<ServiceModel, "groups">>();
  for (const model of models.toReversed()) {
    const { service, settings, conflict } = model;
    const defaults = [1, 2].flatMap((count) => defaultNames(service.uid, count));
    for (const name of [...defaults, ...(conflict ? [] : settings.names)]) {
      if (!snapshot.loadBalancers.has(name)) byName.set(tag.GROUP_PREFIX + name, model);
    }
  }
  for (const model of models) {
    for (const { name } of model.loadBalancers) byName.set(tag.GROUP_PREFIX + name, model);
  }

  const ownerOf = (group: Group) => {
    if (!isMadeGroup(group, ids)) return undefined;
    const uid = tag.ownerOfGroup(group);
    const named = byName.get(group.name);
    // By name alone, an untagged group might be one that another cluster is creating right now.
    const trusted =
      tag.inCluster(group, ids) || group.description === tag.GROUP_DESCRIPTION + (named?.service.name ?? "");
    const model = byUid.get(uid ?? "") ?? (trusted ? named : undefined);
    if (!model) return undefined;
    const { service, settings, loadBalancers } = model;
    if ([...settings.groupIds, ...settings.extraGroupIds].includes(group.id)) return undefined;
    // A marked group is on its way out, and a new load balancer must not come to depend on it.
    const abandoned =
      tag.DELETE_TAG in group.tags && !loadBalancers.some(({ groupIds }) => groupIds.includes(group.id));
    return abandoned && service.spec.intent === "ensure" ? undefined : service;
  };
  return Map.groupBy([...snapshot.groups.values()].sort(byId), ownerOf);
}
