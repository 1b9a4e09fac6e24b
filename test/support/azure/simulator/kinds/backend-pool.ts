import { isIP } from "node:net";
import { demand, demandAtMost, demandUnique, oneOf } from "../errors.ts";
import { clone, lower, same } from "../ids.ts";
import { demandName, showUsers } from "./common.ts";

/** The IP configurations of NICs and scale set instances in a pool. A scale set's model is not one. */
export const interfaceMembers = (poolId: string, store) =>
  store.users(poolId).filter(({ address }) => address);

export const isIpBased = ({ properties: p }) =>
  Boolean(p.virtualNetwork || p.loadBalancerBackendAddresses?.length);

export function checkPool(pool, store) {
  const p = pool.properties;
  // Entries that mirror NIC members are read-only.
  const entries = (p.loadBalancerBackendAddresses ?? []).filter(
    (e) => !e.properties?.networkInterfaceIPConfiguration,
  );
  p.loadBalancerBackendAddresses = entries;
  const networks = new Set(p.virtualNetwork ? [p.virtualNetwork.id] : []);
  for (const { name, properties: entry = {} } of entries) {
    demandName(name);
    demand(
      isIP(entry.ipAddress ?? ""),
      "InvalidBackendAddress",
      `${name} in ${pool.id} has no valid address.`,
    );
    const network = entry.virtualNetwork ?? p.virtualNetwork;
    demand(network, "BackendAddressHasNoVirtualNetwork", `${name} in ${pool.id} needs a virtual network.`);
    networks.add(network.id);
    entry.adminState = oneOf(
      entry.adminState ?? "None",
      ["None", "Up", "Down"],
      `The admin state of ${name}`,
    );
  }
  for (const id of networks) {
    demand(store.get(id), "InvalidResourceReference", `${id}, which ${pool.id} refers to, was not found.`);
  }
  const addresses = entries.map(({ properties }) => properties.ipAddress);
  demandUnique(addresses, "DuplicateBackendAddress", "members have the address");
  demandUnique(
    entries.map(({ name }) => lower(name)),
    "DuplicateResourceName",
    "members have the name",
  );
  demandAtMost(
    entries.length,
    store.settings.limits.poolMembers,
    "BackendAddressCountLimitReached",
    "members",
  );
  demand(
    new Set(addresses.map(isIP)).size <= 1,
    "BackendPoolMixesIpVersions",
    `${pool.id} has both versions.`,
  );
  const mixed = entries.length > 0 && interfaceMembers(pool.id, store).length > 0;
  demand(!mixed, "BackendPoolMixesNicsAndAddresses", `${pool.id} still has NIC members.`);
}

const entryName = ({ from }) =>
  from
    .split("/")
    .filter((_, at) => at >= 8 && at % 2 === 0)
    .join("_")
    .slice(-80);

export function showPool(pool, store) {
  const members = interfaceMembers(pool.id, store);
  showUsers(pool, "backendIPConfigurations", members);
  pool.properties.loadBalancerBackendAddresses = [
    ...pool.properties.loadBalancerBackendAddresses,
    ...members.map((member) => ({
      name: entryName(member),
      properties: { networkInterfaceIPConfiguration: { id: member.from } },
    })),
  ];
}

/** Takes every NIC and scale set instance out of a pool. */
export function detachInterfaces(poolId: string, store) {
  for (const { owner } of interfaceMembers(poolId, store)) {
    const detached = JSON.parse(JSON.stringify(store.get(owner)), (key, value) =>
      key === "loadBalancerBackendAddressPools" ? value.filter(({ id }) => !same(id, poolId)) : value,
    );
    store.set(owner, detached);
  }
}

/** Turns the NIC members of the named pools into addresses, with no gap. Scale set models stay as they are. */
export function migrateToIpBased(balancerId: string, names: string[], store) {
  const balancer = clone(store.get(balancerId));
  const pools = names.map((name) =>
    balancer.properties.backendAddressPools.find((pool) => same(pool.name, name)),
  );
  demand(pools.every(Boolean), "InvalidResourceReference", `${balancerId} lacks one of the pools ${names}.`);
  for (const pool of pools) {
    for (const member of interfaceMembers(pool.id, store)) {
      pool.properties.loadBalancerBackendAddresses.push({
        name: entryName(member),
        properties: { ipAddress: member.address, virtualNetwork: { id: member.network }, adminState: "None" },
      });
    }
    detachInterfaces(pool.id, store);
  }
  store.set(balancerId, balancer);
}
