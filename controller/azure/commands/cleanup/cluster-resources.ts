// Everything in Azure that a cluster could have made or changed, read in one go.
import { ArmError, type ArmResource } from "../../../../shared/azure/arm/arm.ts";
import {
  collectionId,
  collectionOf,
  groupOf,
  keyOf,
  parentOf,
} from "../../../../shared/azure/resource-id.ts";
import type { AzureContext } from "../../context.ts";
import { resourceIdsOf } from "../../model/resource-ids.ts";
import { BatchReader } from "../../instances/batch-reader.ts";
import type {
  Instance,
  LoadBalancerResource,
  NetworkInterface,
  PrivateLink,
  PublicIp,
  ScaleSet,
  SecurityGroup,
} from "../../model/resources.ts";
import { routeTableId, type ArmRouteTable } from "../../routes.ts";
import { clusterPools } from "../../model/ownership.ts";

export interface ClusterResources {
  readonly loadBalancers: readonly LoadBalancerResource[];
  readonly publicIps: readonly PublicIp[];
  readonly links: readonly PrivateLink[];
  readonly securityGroup: SecurityGroup | undefined;
  readonly routeTable: ArmRouteTable | undefined;
  readonly scaleSets: readonly ScaleSet[];
  /** The machines in pools that have the cluster's name. */
  readonly instances: readonly Instance[];
  readonly interfaces: readonly NetworkInterface[];
}

export async function readClusterResources(
  azure: AzureContext,
  signal: AbortSignal,
): Promise<ClusterResources> {
  const { arm, config } = azure;
  const ids = resourceIdsOf(config);
  const reader = new BatchReader(arm, signal);
  const list = async <T>(collection: string): Promise<T[]> => (await reader.list<T>(collection)) ?? [];
  /** For places that the controller's role need not cover. What is hidden there can't be removed anyway. */
  const listIfAllowed = <T>(collection: string): Promise<T[]> =>
    list<T>(collection).catch((error: unknown) => {
      if (error instanceof ArmError && error.status === 403) return [];
      throw error;
    });
  const everywhere = (subscription: string, type: string) =>
    `/subscriptions/${subscription}/providers/${type}`;

  const [loadBalancers, securityGroup, routeTable] = await Promise.all([
    list<LoadBalancerResource>(ids.loadBalancers),
    config.securityGroupName ? arm.get<SecurityGroup>(ids.securityGroup, signal) : undefined,
    config.routeTableName ? arm.get<ArmRouteTable>(routeTableId(azure), signal) : undefined,
  ]);
  const frontends = loadBalancers.flatMap(({ properties }) => properties.frontendIPConfigurations ?? []);
  const attachedIn = frontends
    .flatMap(({ properties }) => properties.publicIPAddress ?? [])
    .map(({ id }) => collectionOf(id));
  const members = loadBalancers
    .flatMap((loadBalancer) => clusterPools(loadBalancer, azure.clusterName))
    .flatMap(({ properties }) => properties.backendIPConfigurations ?? [])
    .map(({ id }) => parentOf(id));
  const nicIds = [...new Map(members.map((id) => [keyOf(id), id])).values()];
  const instanceIds = nicIds.filter(isInstanceInterface).map(parentOf);
  const setsIn = (id: string) => collectionId(config.subscriptionId, groupOf(id), SCALE_SETS);

  // A group's list comes after the subscription's, which can lag, and so wins over it.
  const [publicIps, links, scaleSets, instances, interfaces] = await Promise.all([
    merge<PublicIp>([
      ...[ids.allPublicIps, ...attachedIn].map(listIfAllowed<PublicIp>),
      list(ids.publicIps()),
    ]),
    merge<PrivateLink>(
      [
        everywhere(config.networkResourceSubscriptionID, "Microsoft.Network/privateLinkServices"),
        ids.privateLinks(),
      ].map(listIfAllowed<PrivateLink>),
    ),
    merge<ScaleSet>([
      listIfAllowed(everywhere(config.subscriptionId, SCALE_SETS)),
      ...[ids.scaleSets(), ...nicIds.map(setsIn)].map(listIfAllowed<ScaleSet>),
    ]),
    Promise.all(instanceIds.map((id) => reader.read<Instance>(id))),
    Promise.all(
      nicIds.map(async (id) => {
        if (!isInstanceInterface(id)) return reader.read<NetworkInterface>(id);
        const [instance, scaleSetId] = [parentOf(id), parentOf(parentOf(id))];
        return reader.primaryInterface({ kind: "instance", id: instance, group: groupOf(id), scaleSetId });
      }),
    ),
  ]);
  return {
    ...{ loadBalancers, securityGroup, routeTable, publicIps, links, scaleSets },
    instances: instances.filter((item) => item !== undefined),
    interfaces: interfaces.filter((item) => item !== undefined),
  };
}

const SCALE_SETS = "Microsoft.Compute/virtualMachineScaleSets";

/** Such a NIC can only be read. It is changed through its instance. */
export const isInstanceInterface = (id: string): boolean => keyOf(id).includes("/virtualmachinescalesets/");

async function merge<T extends ArmResource>(lists: readonly Promise<T[]>[]): Promise<T[]> {
  const items = (await Promise.all(new Set(lists))).flat();
  return [...new Map(items.map((item) => [keyOf(item.id), item])).values()];
}
