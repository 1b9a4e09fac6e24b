// The network resources that every Service is planned against.
import { collectionOf, keyOf, same, parentOf } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import type { ArmResource } from "../../../../shared/azure/arm/arm.ts";
import type { Frontend, LoadBalancerResource, PublicIp, SecurityGroup } from "../../model/resources.ts";
import { taggedServices } from "../../model/tags.ts";
import { LoadBalancer, loadBalancerOf } from "../../model/load-balancer.ts";
import { listOf, single, type ReadTarget } from "../../model/read-targets.ts";
import { rulesByAddress, type PlacedRule } from "../../model/security-rules.ts";
import type { LoadBalancerEntry } from "../../../../shared/azure/config/config.ts";
import { INTERNAL_SUFFIX, namePrefixFor } from "../../model/names.ts";
import { Reuse } from "../../model/reuse.ts";
import {
  isOurLoadBalancer,
  isManagedIp,
  claimedBy,
  retentionOf,
  addressOfIp,
  type ClusterIdentity,
} from "../../model/ownership.ts";
import type { PlanBuilder } from "../builder.ts";

/** The public IPs of one resource group. */
export interface IpIndex {
  readonly byId: ReadonlyMap<string, PublicIp>;
  readonly byAddress: ReadonlyMap<string, PublicIp>;
  /** Those with this cluster's name, by the lower-case key of each Service in the tag. */
  readonly byService: ReadonlyMap<string, readonly PublicIp[]>;
  readonly byClaim: ReadonlyMap<string | undefined, readonly PublicIp[]>;
  /** By this cluster. */
  readonly retained: readonly PublicIp[];
}

export class Network {
  readonly scopes: {
    readonly loadBalancers: ReadTarget;
    readonly securityGroup: ReadTarget;
    readonly ips: ReadTarget;
  };
  /** All that exist in the resource group, whoever made them. */
  readonly existing: readonly LoadBalancer[];
  readonly unconfirmed: readonly LoadBalancer[];
  readonly securityGroup: SecurityGroup | undefined;
  /** Its managed rules, by destination. */
  readonly rulesAt: ReadonlyMap<string, readonly PlacedRule[]>;
  /** Those of this cluster's Services. */
  readonly namePrefixes: ReadonlySet<string>;
  readonly #builder: PlanBuilder;
  readonly #loadBalancers = new Map<string, LoadBalancer>();
  readonly #holders: ReturnType<typeof indexHolders>;
  readonly #configured: Record<string, ReadonlyMap<LoadBalancerEntry, LoadBalancer>> = {};
  readonly #ips = new Map<string, IpIndex>();
  readonly #usualIps: IpIndex | undefined;

  constructor(builder: PlanBuilder) {
    const { ids } = builder;
    this.#builder = builder;
    this.namePrefixes = new Set(builder.cluster.services.map(({ uid }) => namePrefixFor(uid)));
    this.scopes = {
      loadBalancers: listOf(ids.loadBalancers),
      securityGroup: single(ids.securityGroup),
      ips: listOf(ids.publicIps()),
    };
    for (const current of builder.read<LoadBalancerResource>(this.scopes.loadBalancers).items.values()) {
      this.#loadBalancers.set(
        keyOf(current.name),
        loadBalancerOf(`${ids.loadBalancers}/${current.name}`, current),
      );
    }
    this.existing = [...this.#loadBalancers.values()].sort((a, b) =>
      keyOf(a.name) < keyOf(b.name) ? -1 : 1,
    );
    this.#holders = holders.get(ids, this.existing, () => indexHolders(this.existing));
    this.unconfirmed = this.existing.filter(({ confirmed }) => !confirmed);
    [this.securityGroup] = builder.read<SecurityGroup>(this.scopes.securityGroup).items.values();
    this.rulesAt = this.securityGroup ? rulesByAddress(this.securityGroup) : new Map();
    this.#usualIps = this.ipsIn(ids.publicIps());
  }

  /** Whether the load balancers and IPs have been read, and every further group of IPs at least tried. */
  get complete(): boolean {
    const { observed } = this.#builder;
    const read = [this.scopes.loadBalancers, this.scopes.ips].every(
      ({ id }) => observed.get(keyOf(id))?.items,
    );
    return read && this.#ips.keys().every((key) => observed.has(key));
  }

  loadBalancer(name: string): LoadBalancer {
    const found =
      this.#loadBalancers.get(keyOf(name)) ?? new LoadBalancer(`${this.#builder.ids.loadBalancers}/${name}`);
    this.#loadBalancers.set(keyOf(name), found);
    return found;
  }

  /** The public or the internal load balancer of each entry of the config. */
  configured(internal: boolean): ReadonlyMap<LoadBalancerEntry, LoadBalancer> {
    const suffix = internal ? INTERNAL_SUFFIX : "";
    const entries = this.#builder.config.multipleStandardLoadBalancerConfigurations;
    return (this.#configured[suffix] ??= new Map(
      entries.map((entry) => [entry, this.loadBalancer(entry.name + suffix)]),
    ));
  }

  /** Whether the config names it. A pool with the cluster's name proves nothing. */
  isOurs({ name }: LoadBalancer): boolean {
    return isOurLoadBalancer(this.#builder, name);
  }

  /** A load balancer or the security group as it was before the operation that runs or has failed. */
  lastConfirmed(id: string): ArmResource | undefined {
    const scope = same(id, this.scopes.securityGroup.id) ? id : collectionOf(id);
    return this.#builder.observed.get(keyOf(scope))?.lastConfirmed?.get(keyOf(id));
  }

  /** Whether a frontend's ID is that of a load balancer in our group. */
  holds(frontendId: string): boolean {
    return same(frontendId.split("/").slice(0, -3).join("/"), this.#builder.ids.loadBalancers);
  }

  ipsIn(collection: string): IpIndex {
    if (this.#usualIps && collection === this.scopes.ips.id) return this.#usualIps;
    const known = this.#ips.get(keyOf(collection));
    if (known) return known;
    const byId = this.#builder.read<PublicIp>(listOf(collection)).items;
    const index = indexIps(this.#builder, byId);
    this.#ips.set(keyOf(collection), index);
    return index;
  }

  ip(id: string): PublicIp | undefined {
    const key = keyOf(id);
    return this.#usualIps?.byId.get(key) ?? this.ipsIn(collectionOf(id)).byId.get(key);
  }

  /** The IPs of every list that happens to have been read, the subscription's included. */
  get indexes(): IpIndex[] {
    return Array.from(this.#builder.observed)
      .filter(([key]) => key.endsWith("/publicipaddresses"))
      .flatMap(([, { items }]) => (items ? indexIps(this.#builder, items) : []));
  }

  addressOf({ properties }: Frontend): string | undefined {
    const address = properties.publicIPAddress
      ? this.ip(properties.publicIPAddress.id)?.properties.ipAddress
      : properties.privateIPAddress;
    return address && canonicalAddress(address);
  }

  /** The load balancers with a frontend at a public IP (by ID) or a private address. */
  holdersOf(ipOrAddress: string): readonly LoadBalancer[] {
    return this.#holders.byAddress.get(keyOf(ipOrAddress)) ?? [];
  }

  /** The load balancers with anything that is named for a Service. */
  holdersFor(namePrefix: string): readonly LoadBalancer[] {
    return this.#holders.byOwner.get(namePrefix) ?? [];
  }

  /** The frontend that has a public IP (by ID) or a private address. Another network may have the same private one. */
  frontendAt(ipOrAddress: string): { loadBalancer: LoadBalancer; frontend: Frontend } | undefined {
    for (const loadBalancer of this.holdersOf(ipOrAddress)) {
      const frontend = loadBalancer.frontendAt(ipOrAddress);
      const subnet = frontend?.properties.subnet;
      const near =
        !subnet || this.isOurs(loadBalancer) || same(parentOf(subnet.id), this.#builder.ids.virtualNetwork);
      if (frontend && near) return { loadBalancer, frontend };
    }
    return undefined;
  }
}

const holders = new Reuse<ReturnType<typeof indexHolders>>();

function indexHolders(loadBalancers: readonly LoadBalancer[]) {
  const by = <K>(keysOf: (loadBalancer: LoadBalancer) => Iterable<K>) => {
    const index = new Map<K, readonly LoadBalancer[]>();
    for (const loadBalancer of loadBalancers)
      for (const key of keysOf(loadBalancer)) index.set(key, [...(index.get(key) ?? []), loadBalancer]);
    return index;
  };
  return { byAddress: by(({ addresses }) => addresses), byOwner: by(({ owners }) => owners) };
}

const ipIndexes = new Reuse<IpIndex>();

const indexIps = (identity: ClusterIdentity, byId: ReadonlyMap<string, PublicIp>): IpIndex =>
  ipIndexes.get(byId, [identity.clusterName, identity.config], () => newIndex(identity, byId));

function newIndex(identity: ClusterIdentity, byId: ReadonlyMap<string, PublicIp>): IpIndex {
  const ips = [...byId.values()];
  const managed = ips.filter((ip) => isManagedIp(ip, identity.clusterName));
  const byService = new Map<string, PublicIp[]>();
  for (const ip of managed)
    for (const key of taggedServices(ip.tags).map(keyOf))
      byService.set(key, [...(byService.get(key) ?? []), ip]);
  return {
    byId,
    byAddress: new Map(
      ips.flatMap((ip) => (ip.properties.ipAddress ? [[addressOfIp(ip), ip] as const] : [])),
    ),
    byService,
    byClaim: Map.groupBy(managed, claimedBy),
    retained: ips.filter((ip) => retentionOf(ip, identity)?.ours),
  };
}
