// What Azure would show once a write has succeeded. It lets a plan be played to its end without writing.
import type { ArmResource } from "../../../../shared/azure/arm/arm.ts";
import { keyOf, nameOf, parentOf, same } from "../../../../shared/azure/resource-id.ts";
import type {
  BackendPool,
  Frontend,
  LoadBalancerResource,
  PrivateLink,
  PublicIp,
  ScaleSet,
} from "../../model/resources.ts";
import { interfacesIn, type PoolMember } from "../../model/pool-members.ts";
import type { Observed, Write } from "../../plan/types.ts";
import { poolsHeldBy } from "../../model/memberships.ts";

const profileOf = (scaleSet: ScaleSet | undefined) => scaleSet?.properties.virtualMachineProfile;

export class Simulation {
  readonly #observed: Map<string, NonNullable<ReturnType<Observed["get"]>>>;
  #addresses = 0;

  constructor(observed: Observed) {
    this.#observed = new Map(observed);
  }

  get observed(): Observed {
    return this.#observed;
  }

  /** Takes in the reads that it does not have yet. */
  learn(observed: Observed): void {
    for (const [key, entry] of observed) if (!this.#observed.has(key)) this.#observed.set(key, entry);
  }

  find(id: string): ArmResource | undefined {
    return this.#observed
      .values()
      .map(({ items }) => items?.get(keyOf(id)))
      .find((item) => item !== undefined);
  }

  apply(write: Write): void {
    const { kind, resource: id } = write;
    const before = this.find(id);
    const body = JSON.parse(JSON.stringify(write.body ?? {})) as ArmResource;
    if (write.method === "DELETE" && same(write.id, id)) this.#store(write, undefined);
    else if (write.method === "DELETE") {
      const { properties } = before as PrivateLink;
      const privateEndpointConnections = properties.privateEndpointConnections?.filter(
        (item) => !same(item.id, write.id),
      );
      this.#store(write, {
        ...before,
        properties: { ...properties, privateEndpointConnections },
      } as PrivateLink);
    } else if (kind === "backend pool") {
      // A conversion ends with the same addresses as the writes that follow an emptied pool.
      const converted = (write.body as { pools?: string[] }).pools;
      this.#changePools(id, (pool) => {
        if (converted?.some((name) => same(name, pool.name))) return { name: pool.name, properties: {} };
        return !converted && same(pool.name, nameOf(write.id)) ? (body as BackendPool) : pool;
      });
    } else {
      const partial = kind === "scale set" || kind === "scale set instance";
      const properties = {
        ...(partial && before?.properties),
        ...body.properties,
        ...(kind === "scale set" && { virtualMachineProfile: { ...profileOf(before), ...profileOf(body) } }),
        provisioningState: "Succeeded",
      };
      this.#store(
        write,
        this.#withAddresses(kind, { ...before, ...body, id, name: before?.name ?? nameOf(id), properties }),
      );
    }
    if (kind === "load balancer") this.#detachIps(before);
    if (kind === "scale set instance" || kind === "network interface")
      this.#mirror(before as PoolMember, this.find(id) as PoolMember);
  }

  #store(
    { resource, outdates }: Pick<Write, "resource"> & Partial<Write>,
    value: ArmResource | undefined,
  ): void {
    for (const [key, entry] of this.#observed) {
      if (!entry.items?.has(keyOf(resource)) && !same(key, outdates?.[0].id)) continue;
      const items = new Map(entry.items);
      if (value) items.set(keyOf(resource), value);
      else items.delete(keyOf(resource));
      this.#observed.set(key, { ...entry, items });
    }
  }

  #standIn(version: string | undefined): string {
    const number = ++this.#addresses;
    return same(version, "IPv6") ? `100::${number.toString(16)}` : `240.0.${number >> 8}.${number & 255}`;
  }

  #withAddresses(kind: Write["kind"], resource: ArmResource): ArmResource {
    if (kind === "public IP") {
      const { properties } = resource as PublicIp;
      return {
        ...resource,
        properties: {
          ...properties,
          ipAddress: properties.ipAddress ?? this.#standIn(properties.publicIPAddressVersion),
        },
      } as PublicIp;
    }
    if (kind !== "load balancer") return resource;
    const { properties } = resource as LoadBalancerResource;
    const frontendIPConfigurations = properties.frontendIPConfigurations?.map(
      ({ properties: frontend, ...rest }): Frontend => {
        const privateIPAddress =
          frontend.subnet && (frontend.privateIPAddress ?? this.#standIn(frontend.privateIPAddressVersion));
        return { ...rest, properties: { ...frontend, ...(privateIPAddress && { privateIPAddress }) } };
      },
    );
    return { ...resource, properties: { ...properties, frontendIPConfigurations } } as LoadBalancerResource;
  }

  /** The planner tells from the load balancers which of their IPs are attached, so it is enough to forget. */
  #detachIps(loadBalancer: LoadBalancerResource | undefined): void {
    for (const { properties } of loadBalancer?.properties.frontendIPConfigurations ?? []) {
      const ip: PublicIp | undefined = properties.publicIPAddress && this.find(properties.publicIPAddress.id);
      if (!ip?.properties.ipConfiguration) continue;
      this.#store({ resource: ip.id }, {
        ...ip,
        properties: { ...ip.properties, ipConfiguration: undefined },
      } as PublicIp);
    }
  }

  #changePools(loadBalancerId: string, change: (pool: BackendPool) => BackendPool): void {
    const loadBalancer: LoadBalancerResource | undefined = this.find(loadBalancerId);
    const backendAddressPools = loadBalancer?.properties.backendAddressPools?.map(change);
    if (loadBalancer)
      this.#store({ resource: loadBalancerId }, {
        ...loadBalancer,
        properties: { ...loadBalancer.properties, backendAddressPools },
      } as LoadBalancerResource);
  }

  /** A load balancer lists the machines that have joined its pools. */
  #mirror(before: PoolMember, after: PoolMember): void {
    const held = poolsHeldBy(interfacesIn(after));
    const prefix = `${keyOf(after.id)}/`;
    const member = {
      id: `${after.id}${after.properties.ipConfigurations ? "" : "/networkInterfaces/primary"}/ipConfigurations/primary`,
    };
    for (const poolId of held.union(poolsHeldBy(interfacesIn(before)))) {
      this.#changePools(parentOf(poolId), (pool) => {
        if (!same(pool.name, nameOf(poolId))) return pool;
        const others = (pool.properties.backendIPConfigurations ?? []).filter(
          ({ id }) => !keyOf(id).startsWith(prefix),
        );
        return {
          ...pool,
          properties: {
            ...pool.properties,
            backendIPConfigurations: held.has(poolId) ? [...others, member] : others,
          },
        };
      });
    }
  }
}
