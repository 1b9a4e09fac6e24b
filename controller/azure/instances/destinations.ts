// Whose machine a route leads to. Clusters from one template share node names and ranges, so neither is proof.
import { collectionId, groupOf, keyOf, type MachineRef } from "../../../shared/azure/resource-id.ts";
import { canonicalAddress, containsAddress, parseCidr } from "../../../shared/cidr.ts";
import type { Destination, Route } from "../../cloud/routes.ts";
import type { AzureContext } from "../context.ts";
import { resourceIdsOf } from "../model/resource-ids.ts";
import type { Ref, Subnet } from "../model/resources.ts";
import { addressesOf, unlessForbidden, type BatchReader, type Machine } from "./batch-reader.ts";
import { findAllByName } from "./locate.ts";

type UsedSubnet = Subnet & { readonly properties: { readonly ipConfigurations?: readonly Ref[] } };

/** `ours` are the cluster's machines. One that shares a scale set or availability set with them is its too. */
export function destinationFinder(
  { config }: AzureContext,
  reader: BatchReader,
  ours: readonly MachineRef[],
): (route: Route) => Promise<Destination> {
  const ownIds = new Set(ours.map(({ id }) => keyOf(id)));
  const computeIn = (group: string) => collectionId(config.subscriptionId, group, "Microsoft.Compute");

  async function setOf(machine: MachineRef): Promise<string | undefined> {
    if (machine.kind === "instance") return keyOf(machine.scaleSetId);
    const { virtualMachineScaleSet, availabilitySet } =
      (await reader.read<Machine>(machine.id))?.properties ?? {};
    return (virtualMachineScaleSet ?? availabilitySet)?.id.toLowerCase();
  }

  async function isOurs(machine: MachineRef): Promise<boolean> {
    if (ownIds.has(keyOf(machine.id))) return true;
    const set = await setOf(machine);
    const peers = ours.filter(
      ({ kind, group }) => kind === machine.kind && keyOf(group) === keyOf(machine.group),
    );
    return set !== undefined && (await Promise.all(peers.map(setOf))).includes(set);
  }

  return async ({ node, nextHop }) => {
    const neighbours = await neighboursOf(reader, config, nextHop);
    const groups = new Set(
      [config.resourceGroup, ...ours.map(({ group }) => group), ...neighbours.groups].map(keyOf),
    );
    const search = (compute: string) => findAllByName(reader, config, node, compute, true);
    const [inGroups, elsewhere] = await Promise.all([
      Promise.all(
        [...groups].map(async (group) => ({ group, found: await unlessForbidden(search(computeIn(group))) })),
      ),
      unlessForbidden(search(`/subscriptions/${config.subscriptionId}/providers/Microsoft.Compute`)),
    ]);
    const namesakes = [...inGroups.flatMap(({ found }) => found ?? []), ...(elsewhere ?? [])];
    for (const machine of new Map(namesakes.map((item) => [keyOf(item.id), item])).values()) {
      if (!addressesOf(await reader.primaryInterface(machine)).includes(canonicalAddress(nextHop))) continue;
      return (await isOurs(machine)) ? { owner: "us" } : { owner: "another", machine: machine.id };
    }
    const hidden = inGroups.find(({ found }) => !found)?.group ?? neighbours.abroad;
    return hidden
      ? { owner: "unknown", reason: `the machines of resource group ${hidden} cannot be read` }
      : { owner: "nobody" };
  };
}

/** The resource groups that have an interface on the address's subnet, be they readable or not. */
async function neighboursOf(reader: BatchReader, config: AzureContext["config"], address: string) {
  const holds = ({ properties: { addressPrefix = "", addressPrefixes = [] } }: Subnet) =>
    [addressPrefix, ...addressPrefixes].some((prefix) => {
      const range = parseCidr(prefix);
      return range !== undefined && containsAddress(range, address);
    });
  const users = interfacesOn((await readSubnets(reader, config)).filter(holds));
  const { here = [], abroad = [] } = Object.groupBy(users, (id) =>
    keyOf(id.split("/")[2] ?? "") === keyOf(config.subscriptionId) ? "here" : "abroad",
  );
  return { groups: here.map(groupOf), abroad: abroad[0] && groupOf(abroad[0]) };
}

/** None if the role does not cover them. */
export async function readSubnets(
  reader: BatchReader,
  config: AzureContext["config"],
): Promise<UsedSubnet[]> {
  if (!config.vnetName) return [];
  return (
    (await unlessForbidden(reader.list<UsedSubnet>(`${resourceIdsOf(config).virtualNetwork}/subnets`))) ?? []
  );
}

/** The IDs of the subnets' IP configurations that belong to network interfaces. */
export function interfacesOn(subnets: readonly UsedSubnet[]): string[] {
  return subnets
    .flatMap(({ properties }) => properties.ipConfigurations ?? [])
    .map(({ id }) => id)
    .filter((id) => /\/networkInterfaces\//i.test(id));
}
