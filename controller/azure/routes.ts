// The route table in Azure.
import { ArmError } from "../../shared/azure/arm/arm.ts";
import { collectionId, keyOf, same } from "../../shared/azure/resource-id.ts";
import { familyOf } from "../../shared/cidr.ts";
import type { Node } from "../cluster/node.ts";
import {
  RouteWriteError,
  type NextHops,
  type Route,
  type RouteEdit,
  type RouteTable,
  type TableSnapshot,
} from "../cloud/routes.ts";
import { operationFailures, operationSeconds } from "./metrics.ts";
import type { AzureContext } from "./context.ts";
import { locate } from "./instances/locate.ts";
import { BatchReader } from "./instances/batch-reader.ts";
import { isValidName } from "./model/names.ts";
import { isManaged } from "./model/node-vms.ts";
import { stateOf, type Child, type Ref, type Resource } from "./model/resources.ts";
import { withClusterTags } from "./model/tags.ts";

const SEPARATOR = "____";
const APPLIANCE = "VirtualAppliance";

type ArmRoute = Child<{ addressPrefix?: string; nextHopType?: string; nextHopIpAddress?: string }>;

export type ArmRouteTable = Resource<{ routes?: readonly ArmRoute[]; subnets?: readonly Ref[] }>;

export const routeName = (node: string, prefix: string): string =>
  node + SEPARATOR + prefix.replace(/[.:/]/g, "");

export function routeTableId({ config }: AzureContext): string {
  const { networkResourceSubscriptionID, routeTableResourceGroup, routeTableName } = config;
  const tables = collectionId(
    networkResourceSubscriptionID,
    routeTableResourceGroup,
    "Microsoft.Network/routeTables",
  );
  return `${tables}/${routeTableName}`;
}

export function toRoute({ name, properties }: ArmRoute): Route {
  return {
    name,
    // Older controllers named a route after its node alone.
    node: keyOf(name.split(SEPARATOR)[0] ?? ""),
    prefix: properties.addressPrefix ?? "",
    nextHop: same(properties.nextHopType, APPLIANCE) ? (properties.nextHopIpAddress ?? "") : "",
  };
}

export function azureRoutes(azure: AzureContext): RouteTable {
  const id = routeTableId(azure);
  return {
    id,
    name: azure.config.routeTableName,
    propagationMs: azure.config.routeUpdateWaitingInSeconds * 1000,
    manages: isManaged,
    routeName,
    nameProblem: (name) =>
      isValidName(name)
        ? undefined
        : `Azure allows 80 characters in a route's name, and ${name} has ${name.length}. Give the node a shorter name`,
    read: async (signal) => snapshotOf(azure, id, await azure.arm.get<ArmRouteTable>(id, signal)),
    nextHops(nodes, signal) {
      const reader = new BatchReader(azure.arm, signal, azure.clock);
      return new Map(nodes.map((node) => [node.name, nextHopsOf(azure, reader, node)]));
    },
  };
}

async function nextHopsOf({ config }: AzureContext, reader: BatchReader, node: Node): Promise<NextHops> {
  const machine = await locate(reader, config, node);
  const nic = await reader.primaryInterface(machine);
  if (!nic)
    throw new Error(
      `Azure has no primary network interface for ${machine.id}. If the VM is gone, delete the Node`,
    );
  // With Azure CNI a NIC also holds pods' addresses, which must not be chosen over the node's.
  const addresses = (nic.properties.ipConfigurations ?? [])
    .toSorted((a, b) => Number(b.properties.primary ?? false) - Number(a.properties.primary ?? false))
    .flatMap(({ properties }) => properties.privateIPAddress ?? []);
  return Object.fromEntries(addresses.reverse().map((address) => [familyOf(address) ?? "", address]));
}

function snapshotOf(
  { arm, config }: AzureContext,
  id: string,
  table: ArmRouteTable | undefined,
): TableSnapshot {
  // A table in another group may serve more than this cluster, so its tags are not ours to set.
  const tagged = same(config.routeTableResourceGroup, config.resourceGroup);
  const before = table?.tags ?? {};
  const tags = tagged ? withClusterTags(config, before) : before;
  const state = table ? stateOf(table) : "absent";
  const present = table?.properties.routes ?? [];

  async function write({ remove, put }: RouteEdit, signal: AbortSignal): Promise<void> {
    const routes = new Map(present.map((route) => [keyOf(route.name), route]));
    for (const { name } of remove) routes.delete(keyOf(name));
    for (const { name, prefix, nextHop } of put) {
      const old = routes.get(keyOf(name));
      const properties = {
        ...old?.properties,
        addressPrefix: prefix,
        nextHopType: APPLIANCE,
        nextHopIpAddress: nextHop,
      };
      routes.set(keyOf(name), { ...old, name, properties });
    }
    const body = {
      location: config.location,
      ...table,
      ...(tags === before ? {} : { tags }),
      properties: { ...table?.properties, routes: [...routes.values()] },
    };
    const labels = {
      request: put.length > 0 ? "routes_create_route" : "routes_delete_route",
      resource_group: config.resourceGroup,
      subscription_id: config.subscriptionId,
      source: "",
    };
    const finish = operationSeconds.startTimer(labels);
    try {
      await arm.write({ method: "PUT", id, body, etag: table?.etag, create: !table }, signal);
      finish();
    } catch (error) {
      operationFailures.inc(labels);
      throw classify(error);
    }
  }

  return {
    state: state === "succeeded" ? "settled" : state,
    routes: present.map(toRoute),
    upkeep: [
      ...(state === "failed" ? ["~ write it again, because its last update failed"] : []),
      ...Object.keys(before).flatMap((key) => (key in tags ? [] : [`- tag ${key}`])),
      ...Object.entries(tags).flatMap(([key, value]) =>
        before[key] === value ? [] : [`+ tag ${key}=${value}`],
      ),
    ],
    write,
  };
}

function classify(error: unknown): unknown {
  if (!(error instanceof ArmError)) return error;
  const has = (pattern: RegExp): boolean => error.codes.some((code) => pattern.test(code));
  if (error.status === 412 || has(/AnotherOperation/) || error.status === 429) {
    return new RouteWriteError("conflict", error);
  }
  if (error.status !== 400) return error;
  // The limit on routes differs between clouds and subscriptions, so it is learnt from the refusal.
  return new RouteWriteError(has(/Limit|Quota|TooMany|Exceed/i) ? "full" : "refused", error);
}
