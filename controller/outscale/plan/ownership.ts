// "Is this ours?", answered with its evidence for the controller and for every command.
//
// Clusters made from one template share their ID, their Services' names and their annotations. So the cluster's
// tag and a name only make a candidate. Proof is a Service's UID, an address in its status, or one of our VMs.
import { quote } from "../../../shared/text.ts";
import type { Node } from "../../cluster/node.ts";
import type { Service } from "../../cluster/service.ts";
import { defaultNames, UID_STEM_LENGTH, type Settings } from "../annotations/settings.ts";
import type { Group, LoadBalancer, Vm } from "../api/resources.ts";
import { exists, indexVms, vmIdsOf } from "../node-vms.ts";
import * as tag from "../tags.ts";
import { byId, index, type Index, type Snapshot } from "./snapshot.ts";

export interface Evidence {
  readonly ours: boolean;
  /** Completes "because ...". */
  readonly reason: string;
  /** The account's VMs would decide, and have not been read. */
  readonly pending?: true;
}

export interface Requester {
  readonly service: Service;
  readonly settings: Settings;
}

/** A resource that looks like a Service's. It is that Service's only if the evidence says so. */
export interface Candidacy<Resource> {
  readonly resource: Resource;
  readonly service: Service;
  readonly evidence: Evidence;
}

/** v0 could cut a name short. With fewer characters of a UID than this, a match may be chance. */
const SHORTEST_UID_NAME = 8;
const V0_DESCRIPTION = "Security group for Kubernetes ELB ";

const proof = (reason: string): Evidence => ({ ours: true, reason });
const doubt = (reason: string): Evidence => ({ ours: false, reason });
const bareUid = ({ uid }: Service): string => uid.replaceAll("-", "");

export function isPublished({ ingress }: Service, { dnsName, publicIp, privateIp }: LoadBalancer): boolean {
  return ingress.some(({ hostname, ip }) =>
    hostname ? hostname === dnsName : !!ip && [publicIp, privateIp].includes(ip),
  );
}

export function hasUidOf(service: Service, { name, tags }: LoadBalancer): boolean {
  const stem = name.slice(0, UID_STEM_LENGTH);
  return (
    tags[tag.UID_TAG] === service.uid ||
    (stem.length >= SHORTEST_UID_NAME && bareUid(service).startsWith(stem))
  );
}

/** Whether a controller made the group. Killed at the wrong moment, it leaves one untagged. */
export function isMadeGroup(group: Group, ids: readonly string[]): boolean {
  const described = [tag.GROUP_DESCRIPTION, V0_DESCRIPTION].some((text) =>
    group.description.startsWith(text),
  );
  const untagged = tag.clusterIdsOf(group.tags).length === 0;
  return group.name.startsWith(tag.GROUP_PREFIX) && (untagged ? described : tag.inCluster(group, ids));
}

/** The Service that the tags name: v0 wrote "namespace/name", and v1 the name alone. */
export function serviceNamedBy({ tags }: LoadBalancer): { namespace?: string; name?: string } {
  const [namespace, name] = tags[tag.V0_SERVICE_TAG]?.split("/") ?? [];
  return { namespace: tags[tag.NAMESPACE_TAG] || namespace, name: tags[tag.SERVICE_TAG] || name };
}

export class Ownership {
  readonly #snapshot: Snapshot;
  readonly #ids: tag.ClusterIds;
  /** Undefined if the cluster is gone. */
  readonly #nodeVms: ReadonlySet<string> | undefined;
  /** The VMs that exist and are no Node of ours. */
  readonly #strangers: readonly Vm[] | undefined;
  /** Whether a load balancer with our ID has lost all its VMs. If the cluster is gone, live VMs are then a twin's. */
  readonly #hasLostMachines: boolean;
  readonly #attached: Index<LoadBalancer>;
  readonly #markers: Index<Group>;

  /** Without `nodes` the cluster is gone, and the user has named its ID. */
  constructor(nodes: readonly Node[] | undefined, snapshot: Snapshot, ids: tag.ClusterIds) {
    const candidatesOf = indexVms(snapshot.vms.filter(exists));
    const named = (nodes ?? []).map(candidatesOf).flatMap((vms) => (vms.length === 1 ? vms : []));
    const nodeVms = new Set([...vmIdsOf(nodes ?? []), ...named.map(({ id }) => id)]);
    this.#snapshot = snapshot;
    this.#ids = ids;
    this.#nodeVms = nodes && nodeVms;
    this.#strangers = snapshot.accountVms?.filter((vm) => exists(vm) && !nodeVms.has(vm.id)).sort(byId);
    const live = new Set(this.#strangers?.map(({ id }) => id));
    this.#hasLostMachines = snapshot.loadBalancers
      .values()
      .some(
        (item) => tag.inCluster(item, ids) && item.vmIds.length > 0 && !item.vmIds.some((id) => live.has(id)),
      );
    this.#attached = index(snapshot.loadBalancers.values(), ({ groupIds }) => groupIds);
    this.#markers = index(
      snapshot.groups.values().filter((group) => tag.inCluster(group, ids)),
      ({ tags }) => Object.entries(tags).map(([key, value]) => `${key}=${value}`),
    );
  }

  /** The group whose tags say that the load balancer is, or once was, kept for its address. */
  markerOf({ name, dnsName }: LoadBalancer): Group | undefined {
    return this.#markers(`${tag.RETAINED.loadBalancer}${name}=${dnsName}`)[0];
  }

  retainedUntil(loadBalancer: LoadBalancer): number | undefined {
    const marker = this.markerOf(loadBalancer);
    return marker && tag.retainedUntil(marker);
  }

  /** Whether a load balancer that has one of the cluster's IDs is this cluster's, and not a twin's. */
  ofLoadBalancer(loadBalancer: LoadBalancer): Evidence {
    const marker = this.markerOf(loadBalancer);
    const { vmIds } = loadBalancer;
    return this.#byMachines(loadBalancer, vmIds.length === 0 && marker ? keepersOf(marker) : vmIds);
  }

  /** The same for a security group. */
  ofGroup(group: Group): Evidence {
    const { groups, vms } = this.#snapshot;
    const [attached] = this.#attached(group.id);
    if (attached) return this.ofLoadBalancer(attached);
    if (tag.RETAINED.vms in group.tags) return this.#byMachines(group, keepersOf(group));
    const admits = (id: string) => groups.get(id)?.rules.some(({ source }) => source === group.id);
    const reached = (this.#snapshot.accountVms ?? vms).filter(({ groupIds }) => groupIds.some(admits));
    return this.#byMachines(
      group,
      reached.map(({ id }) => id),
    );
  }

  #byMachines(resource: LoadBalancer | Group, served: readonly string[]): Evidence {
    const own = served.find((id) => this.#nodeVms?.has(id));
    if (own) return proof(`it serves VM ${own}, which is a Node of this cluster`);
    if (!this.#strangers) {
      const problem = this.#snapshot.unreadable.accountVms ?? "";
      return { ...doubt(`the account's VMs have not been read. ${problem}`.trim()), pending: true };
    }
    const others = this.#strangers.filter(({ id }) => served.includes(id));
    if (!this.#nodeVms) {
      const vm = others.find(
        (item) => tag.clusterIdsOf(item.tags).length > 0 && !tag.inCluster(item, this.#ids),
      );
      if (vm) return doubt(`it serves VM ${vm.id} of cluster ${quote(tag.clusterIdsOf(vm.tags).join())}`);
      if (!this.#hasLostMachines) return proof("it has the ID of the cluster that is gone");
      if (served.length > 0 && !others[0]) return proof("the VMs that it served are gone");
    }
    if (others[0]) return doubt(`it serves VM ${others[0].id}, which is no Node of this cluster`);
    const ids = tag.clusterIdsOf(resource.tags);
    const twin = this.#strangers.find(
      (vm) => vm.netId === resource.netId && tag.inCluster(vm, ids.length > 0 ? ids : this.#ids),
    );
    return twin
      ? doubt(`it serves no Node of this cluster, and VM ${twin.id} has the same cluster ID but is no Node`)
      : proof("only this cluster's VMs have its cluster ID in its Net");
  }

  /** Each load balancer has at most one candidacy that is `ours`. The oldest Service must come first. */
  assignLoadBalancers(requesters: readonly Requester[]): Candidacy<LoadBalancer>[] {
    const all = [...this.#snapshot.loadBalancers.values()].filter((item) => tag.inCluster(item, this.#ids));
    const owners = new Map<LoadBalancer, Service>();
    const served = new Set<Service>();
    const candidacies: Candidacy<LoadBalancer>[] = [];
    const byUid = index(all, (item) => [
      item.tags[tag.UID_TAG],
      item.name.slice(0, SHORTEST_UID_NAME),
      this.#snapshot.owners.get(item.dnsName),
      this.#markedUid(item),
    ]);
    const byAddress = index(all, ({ dnsName, publicIp, privateIp }) => [dnsName, publicIp, privateIp]);
    const byName = index(all, ({ name }) => [name]);
    const byService = index(all, (item) => [serviceNamedBy(item).name]);
    const byMarker = index(all, (item) => [this.markerOf(item)?.tags[tag.RETAINED.service]]);
    const withUid = (service: Service) => [
      ...byUid(service.uid),
      ...byUid(bareUid(service).slice(0, SHORTEST_UID_NAME)),
    ];
    const published = ({ ingress }: Service) =>
      ingress.flatMap(({ hostname, ip }) => byAddress(hostname ?? ip));

    /** Without `reason`, the VMs have to prove it. */
    const round = (
      candidatesOf: (requester: Requester) => readonly LoadBalancer[],
      { reason = "", retained = false } = {},
    ) => {
      for (const requester of requesters) {
        const { service } = requester;
        for (const resource of candidatesOf(requester)) {
          const isRetained = this.retainedUntil(resource) !== undefined;
          // Only the Service that is leaving it, or one that it is kept for, gets a retained load balancer.
          if (isRetained !== retained && !(reason && service.spec.intent === "release")) continue;
          if (owners.has(resource) || !this.#tagsAllow(service, resource)) continue;
          const evidence = reason ? proof(reason) : this.#adoption(requester, resource);
          candidacies.push({ resource, service, evidence });
          if (!evidence.ours) continue;
          owners.set(resource, service);
          served.add(service);
        }
      }
    };

    // From the strongest evidence to the weakest.
    round(
      ({ service }) =>
        withUid(service).filter((item) => hasUidOf(service, item) || this.#markedUid(item) === service.uid),
      { reason: "it carries the Service's UID" },
    );
    round(
      ({ service }) =>
        published(service).filter(
          ({ dnsName, tags }) =>
            !tags[tag.UID_TAG] && service.ingress.some((item) => item.hostname === dnsName),
        ),
      { reason: "the Service's status has its DNS name" },
    );
    round(
      ({ service }) =>
        byUid(service.uid).filter(({ dnsName }) => this.#snapshot.owners.get(dnsName) === service.uid),
      { reason: "it was seen to serve the Service" },
    );
    // An IP can move to another load balancer, and a status can be copied to another cluster.
    round(({ service }) => published(service));
    round(
      ({ service, settings }) =>
        service.spec.intent === "ensure" &&
        !served.has(service) &&
        settings.mayCreate &&
        leavesIpToCloud(settings)
          ? byMarker(service.key).filter(({ deleting }) => !deleting)
          : [],
      { retained: true },
    );
    round(({ settings }) => settings.names.flatMap(byName));
    // Where the list shows no private IP, after a rename only the tag is left.
    round(({ service }) => {
      if (served.has(service) || service.ingress.some(({ hostname }) => hostname)) return [];
      const tagged = byService(service.name).filter((item) => item.internal && !owners.has(item));
      return tagged.length === service.ingress.length ? tagged : [];
    });
    // A change of type wipes the status and may take the annotations with it, and a rename under Go leaves
    // a load balancer that only its tag names.
    for (const { service } of requesters.filter((item) => item.service.spec.intent === "release")) {
      const namesake = requesters.find(
        (other) => other.service !== service && other.service.name === service.name,
      );
      for (const resource of byService(service.name)) {
        const isFree = !owners.has(resource) && this.retainedUntil(resource) === undefined;
        if (!isFree || !this.#tagsAllow(service, resource)) continue;
        const evidence = this.#leftBehind(resource, namesake?.service);
        candidacies.push({ resource, service, evidence });
        if (evidence.ours) owners.set(resource, service);
      }
    }
    return candidacies.filter(({ resource, evidence }) => evidence.ours || !owners.has(resource));
  }

  /** The UID that a release or a return wrote on the load balancer's own group. */
  #markedUid(loadBalancer: LoadBalancer): string | undefined {
    const own = loadBalancer.groupIds
      .map((id) => this.#snapshot.groups.get(id))
      .find((group) => group?.name === tag.GROUP_PREFIX + loadBalancer.name);
    return (this.markerOf(loadBalancer) ?? own)?.tags[tag.UID_TAG];
  }

  /** Under our own ID, another UID may be that of a restored Service. Under a further ID it is a neighbour's. */
  #tagsAllow(service: Service, loadBalancer: LoadBalancer): boolean {
    const { namespace = service.namespace, name = service.name } = serviceNamedBy(loadBalancer);
    const uid = loadBalancer.tags[tag.UID_TAG] ?? service.uid;
    return (
      namespace === service.namespace &&
      name === service.name &&
      (uid === service.uid || tag.inCluster(loadBalancer, [this.#ids[0]]))
    );
  }

  #adoption({ service, settings }: Requester, loadBalancer: LoadBalancer): Evidence {
    const exposes = settings.internal && !loadBalancer.internal && !isPublished(service, loadBalancer);
    return exposes ? doubt("it is public, and the Service is internal") : this.ofLoadBalancer(loadBalancer);
  }

  #leftBehind(loadBalancer: LoadBalancer, namesake: Service | undefined): Evidence {
    const other = tag.clusterIdsOf(loadBalancer.tags).find((id) => id !== this.#ids[0]);
    if (other !== undefined) return doubt(`it has the tag of cluster ${quote(other)}`);
    if (namesake && this.#tagsAllow(namesake, loadBalancer))
      return doubt(`its tags fit Service ${namesake.key} just as well`);
    return this.ofLoadBalancer(loadBalancer);
  }

  /** The groups that were created for each Service, given the load balancers that are its own. */
  assignGroups(
    owners: readonly (Requester & { readonly loadBalancers: readonly LoadBalancer[] })[],
  ): Candidacy<Group>[] {
    const { groups, loadBalancers } = this.#snapshot;
    const byUid = index(owners, ({ service }) => [service.uid]);
    const byOwned = index(owners, (owner) =>
      owner.loadBalancers.flatMap((item) => [tag.GROUP_PREFIX + item.name, this.markerOf(item)?.id]),
    );
    const byUnmade = index(owners, ({ service, settings }) =>
      [...[1, 2].flatMap((count) => defaultNames(service.uid, count)), ...settings.names]
        .filter((name) => !loadBalancers.has(name))
        .map((name) => tag.GROUP_PREFIX + name),
    );

    const candidacyOf = (group: Group) => {
      const [keeper] = byOwned(group.id);
      if (keeper) return { ...keeper, evidence: proof("it marks the Service's load balancer") };
      const uid = tag.ownerOfGroup(group);
      const [maker] = byUid(uid);
      const isRetained = tag.retainedUntil(group) !== undefined;
      if (maker && !isRetained) return { ...maker, evidence: proof("it carries the Service's UID") };
      // By name alone, an untagged group might be one that another cluster is creating right now.
      const fits = ({ service }: Requester) =>
        isRetained
          ? group.tags[tag.RETAINED.service] === service.key
          : tag.inCluster(group, this.#ids) || group.description === tag.GROUP_DESCRIPTION + service.name;
      const user = byOwned(group.name).find(fits);
      if (user) {
        const isAttached = user.loadBalancers.some(({ groupIds }) => groupIds.includes(group.id));
        // v0 made a group even where the Service brought its own. A name is unique only within a Net.
        const isBeside = user.loadBalancers.some(({ netId }) => netId === group.netId);
        return isAttached || isBeside
          ? { ...user, evidence: proof("it is named for its load balancer") }
          : undefined;
      }
      const heir = byUnmade(group.name).find(fits);
      const hasUid = heir && group.name.includes(bareUid(heir.service).slice(0, UID_STEM_LENGTH));
      return (
        heir && {
          ...heir,
          evidence: hasUid ? proof("it is named for the Service's UID") : this.ofGroup(group),
        }
      );
    };

    return [...groups.values()].sort(byId).flatMap((group) => {
      const found = isMadeGroup(group, this.#ids) && candidacyOf(group);
      if (!found) return [];
      const { service, settings, evidence } = found;
      if ([...settings.groupIds, ...settings.extraGroupIds].includes(group.id)) return [];
      // A marked group is on its way out, and a new load balancer must not come to depend on it.
      const abandoned =
        tag.DELETE_TAG in group.tags &&
        !found.loadBalancers.some(({ groupIds }) => groupIds.includes(group.id));
      return abandoned && service.spec.intent === "ensure" ? [] : { resource: group, service, evidence };
    });
  }
}

const keepersOf = ({ tags }: Group): string[] => tags[tag.RETAINED.vms]?.split(" ") ?? [];

/** Whether the Service takes whichever public address OUTSCALE gives it. */
export const leavesIpToCloud = ({ internal, ips, ipPool }: Settings): boolean =>
  !internal && ips.length === 0 && ipPool === undefined;
