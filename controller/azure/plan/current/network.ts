// The network resources that every Service is planned against.
import { collectionOf, keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import type { Frontend, LoadBalancerResource, PublicIp, SecurityGroup } from "../../model/resources.ts";
import { isManagedIp, taggedServices } from "../../model/tags.ts";
import { LoadBalancer } from "../../model/load-balancer.ts";
import { listOf, single, type ReadTarget } from "../../model/read-targets.ts";
import { isConfiguredName } from "../../model/load-balancer-config.ts";
import type { PlanBuilder } from "../builder.ts";

/** The public IPs of one resource group. */
export interface IpIndex {
  readonly byId: ReadonlyMap<string, PublicIp>;
  readonly byAddress: ReadonlyMap<string, PublicIp>;
  /** This cluster's, by the lower-case key of each Service in the tag. */
  readonly byService: ReadonlyMap<string, readonly PublicIp[]>;
}

export class Network {
  readonly scopes: {
    readonly loadBalancers: ReadTarget;
    readonly securityGroup: ReadTarget;
    readonly ips: ReadTarget;
  };
  /** All that exist in the resource group, whoever made them. */
  readonly existing: readonly LoadBalancer[];
  readonly securityGroup: SecurityGroup | undefined;
  readonly #builder: PlanBuilder;
  readonly #loadBalancers = new Map<string, LoadBalancer>();
  readonly #ips = new Map<string, IpIndex>();

  constructor(builder: PlanBuilder) {
    const { ids } = builder;
    this.#builder = builder;
    this.scopes = {
      loadBalancers: listOf(ids.loadBalancers),
      securityGroup: single(ids.securityGroup),
      ips: listOf(ids.publicIps()),
    };
    for (const current of builder.read<LoadBalancerResource>(this.scopes.loadBalancers).items.values()) {
      this.#loadBalancers.set(
        keyOf(current.name),
        new LoadBalancer(`${ids.loadBalancers}/${current.name}`, current),
      );
    }
    this.existing = [...this.#loadBalancers.values()].sort((a, b) =>
      keyOf(a.name) < keyOf(b.name) ? -1 : 1,
    );
    [this.securityGroup] = builder.read<SecurityGroup>(this.scopes.securityGroup).items.values();
    this.ipsIn(ids.publicIps());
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

  /** Whether a frontend's ID is that of a load balancer in our group. */
  holds(frontendId: string): boolean {
    return same(frontendId.split("/").slice(0, -3).join("/"), this.#builder.ids.loadBalancers);
  }

  ipsIn(collection: string): IpIndex {
    const known = this.#ips.get(keyOf(collection));
    if (known) return known;
    const byId = this.#builder.read<PublicIp>(listOf(collection)).items;
    const byAddress = new Map<string, PublicIp>();
    const byService = new Map<string, PublicIp[]>();
    for (const ip of byId.values()) {
      if (ip.properties.ipAddress) byAddress.set(canonicalAddress(ip.properties.ipAddress), ip);
      for (const key of isManagedIp(ip.tags, this.#builder.clusterName)
        ? taggedServices(ip.tags).map(keyOf)
        : []) {
        byService.set(key, [...(byService.get(key) ?? []), ip]);
      }
    }
    const index = { byId, byAddress, byService };
    this.#ips.set(keyOf(collection), index);
    return index;
  }

  ip(id: string): PublicIp | undefined {
    return this.ipsIn(collectionOf(id)).byId.get(keyOf(id));
  }

  /** Managed IPs in other groups that happen to have been read, by the lower-case key of each Service in the tag. */
  ipsElsewhere(): Map<string, { service: string; ip: PublicIp }[]> {
    const { observed, clusterName } = this.#builder;
    const entries = Array.from(observed)
      .filter(([key]) => same(nameOf(key), "publicIPAddresses") && key !== keyOf(this.scopes.ips.id))
      .flatMap(([, { items }]) => [...(items?.values() ?? [])])
      .filter(({ tags }) => isManagedIp(tags, clusterName))
      .flatMap((ip) => taggedServices(ip.tags).map((service) => ({ service, ip })));
    return Map.groupBy(entries, ({ service }) => keyOf(service));
  }

  /** Whether a load balancer of ours has an operation failed or running. Rules that it no longer shows may still forward. */
  get inDoubt(): boolean {
    const { config, clusterName } = this.#builder;
    return this.existing.some(
      ({ name, confirmed }) => !confirmed && isConfiguredName(config, clusterName, name),
    );
  }

  addressOf({ properties }: Frontend): string | undefined {
    const address = properties.publicIPAddress
      ? this.ip(properties.publicIPAddress.id)?.properties.ipAddress
      : properties.privateIPAddress;
    return address && canonicalAddress(address);
  }

  /** The frontend that has a public IP (by ID) or a private address, on whichever load balancer. */
  frontendAt(ipOrAddress: string): { loadBalancer: LoadBalancer; frontend: Frontend } | undefined {
    for (const loadBalancer of this.existing) {
      const frontend = loadBalancer.frontendAt(ipOrAddress);
      if (frontend) return { loadBalancer, frontend };
    }
    return undefined;
  }
}
