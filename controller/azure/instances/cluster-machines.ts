// The machines that a cluster may still have, for when the cluster itself cannot be asked.
import {
  collectionId,
  groupOf,
  keyOf,
  parentOf,
  same,
  type MachineRef,
} from "../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../shared/cidr.ts";
import type { AzureContext } from "../context.ts";
import { resourceIdsOf } from "../model/resource-ids.ts";
import type { BackendPool, NetworkInterface, ScaleSet } from "../model/resources.ts";
import { addressesOf, unlessForbidden, type BatchReader, type Machine } from "./batch-reader.ts";
import { interfacesOn, readSubnets } from "./destinations.ts";
import { refOf } from "./locate.ts";

export interface ClusterMachines {
  /** In one of the cluster's pools. */
  readonly members: readonly MachineRef[];
  /** In its resource group and on its subnet, and in nobody's pool, as a control-plane node is. */
  readonly possible: readonly MachineRef[];
}

/** Undefined if the cluster's resource group cannot be read. A stopped machine counts: it may start again. */
export async function findClusterMachines(
  { config }: AzureContext,
  reader: BatchReader,
  pools: { readonly ours: readonly BackendPool[]; readonly others: readonly BackendPool[] },
): Promise<ClusterMachines | undefined> {
  const home = keyOf(config.resourceGroup);
  const byAddress = pools.ours.some(({ properties }) => properties.loadBalancerBackendAddresses?.length);
  const interfaces = [
    ...interfacesIn(pools.ours),
    ...(byAddress ? interfacesOn(await readSubnets(reader, config)) : []),
  ];
  const groups = [...new Set([home, ...interfaces.map((id) => keyOf(groupOf(id)))])];
  const lists = await Promise.all(groups.map((group) => unlessForbidden(machinesIn(reader, config, group))));
  if (!lists[0]) return undefined;

  const [isMember, isOthers] = [memberTest(pools.ours), memberTest(pools.others)];
  const subnet = config.subnetName && resourceIdsOf(config).subnet(config.subnetName);
  const isOnSubnet = (nic: NetworkInterface) =>
    !subnet ||
    (nic.properties.ipConfigurations ?? []).some(({ properties }) => same(properties.subnet?.id, subnet));
  const machines = lists.flatMap((list) => list ?? []);
  const { members = [], possible = [] } = Object.groupBy(machines, ({ machine, nic }) => {
    if (nic && isMember(nic)) return "members";
    return same(machine.group, home) && (!nic || (isOnSubnet(nic) && !isOthers(nic))) ? "possible" : "others";
  });
  return { members: members.map(({ machine }) => machine), possible: possible.map(({ machine }) => machine) };
}

async function machinesIn(reader: BatchReader, config: AzureContext["config"], group: string) {
  const compute = collectionId(config.subscriptionId, group, "Microsoft.Compute");
  const sets = (await reader.list<ScaleSet>(`${compute}/virtualMachineScaleSets`)) ?? [];
  const uniform = sets.filter(({ properties }) => !same(properties.orchestrationMode, "Flexible"));
  const lists = await Promise.all(
    [compute, ...uniform.map(({ id }) => id)].map((id) => reader.list<Machine>(`${id}/virtualMachines`)),
  );
  const machines = lists
    .flatMap((list) => list ?? [])
    .filter(({ properties }) => !same(properties.provisioningState, "Deleting"))
    .flatMap((machine) => refOf(machine, config) ?? []);
  return Promise.all(
    machines.map(async (machine) => ({ machine, nic: await reader.primaryInterface(machine) })),
  );
}

function interfacesIn(pools: readonly BackendPool[]): string[] {
  return pools
    .flatMap(({ properties }) => properties.backendIPConfigurations ?? [])
    .map(({ id }) => keyOf(parentOf(id)));
}

function memberTest(pools: readonly BackendPool[]): (nic: NetworkInterface) => boolean {
  const interfaces = new Set(interfacesIn(pools));
  const addresses = new Set(
    pools
      .flatMap(({ properties }) => properties.loadBalancerBackendAddresses ?? [])
      .map(({ properties }) => canonicalAddress(properties.ipAddress ?? "")),
  );
  return (nic) => interfaces.has(keyOf(nic.id)) || addressesOf(nic).some((address) => addresses.has(address));
}
