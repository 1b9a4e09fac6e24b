// The route table in Azure.
import { ArmError } from "../../shared/azure/arm/arm.ts";
import { collectionId, keyOf, parseProviderId, same } from "../../shared/azure/resource-id.ts";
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
import { destinationFinder } from "./instances/destinations.ts";
import { locate } from "./instances/locate.ts";
import { BatchReader } from "./instances/batch-reader.ts";
import { isValidName } from "./model/names.ts";
import { isManaged } from "./model/node-vms.ts";
import { stateOf, type Child, type Ref, type Resource } from "./model/resources.ts";
import { TableVersions } from "./route-table-versions.ts";
import { withClusterTags } from "./model/tags.ts";

const SEPARATOR = "____";
const APPLIANCE = "VirtualAppliance";

type ArmRoute = Child<{ addressPrefix?: string; nextHopType?: string; nextHopIpAddress?: string }>;

export type ArmRouteTable = Resource<{ routes?: readonly ArmRoute[]; subnets?: readonly Ref[] }>;

export const routeName = (node: string, prefix: string): string =>
  node + SEPARATOR + prefix.replace(/[.:/]/g, "");

export const isNodeRoute = (name: string): boolean => name.includes(SEPARATOR);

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
  const versions = new TableVersions<ArmRouteTable>(azure.clock);
  return {
    id,
    name: azure.config.routeTableName,
    propagationMs: azure.config.routeUpdateWaitingInSeconds * 1000,
    manages: isManaged,
    routeName,
    isNodeRoute,
    nameProblem: (name) =>
      isValidName(name)
        ? undefined
        : `Azure allows 80 characters in a route's name, and ${name} has ${name.length}. Give the node a shorter name`,
    async read(signal) {
      return snapshotOf(azure, id, versions.newest(await azure.arm.get<ArmRouteTable>(id, signal)), versions);
    },
    destinations(nodes, signal) {
      const ours = nodes.flatMap(
        ({ providerId }) => parseProviderId(providerId, azure.config.subscriptionId) ?? [],
      );
      return destinationFinder(azure, new BatchReader(azure.arm, signal, azure.clock), ours);
    },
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
  versions: TableVersions<ArmRouteTable>,
): TableSnapshot {
  // A table in another group may serve more than this cluster, so its tags are not ours to set.
  const tagged = same(config.routeTableResourceGroup, config.resourceGroup);
  const before = table?.tags ?? {};
  const tags = tagged ? withClusterTags(config, before) : before;
  const state = table ? stateOf(table) : "absent";
  const present = table?.properties.routes ?? [];

  async function write(
    { remove, put, upkeep }: RouteEdit & { upkeep: boolean },
    signal: AbortSignal,
  ): Promise<void> {
    if (table && !versions.canWriteOver(table)) {
      throw new RouteWriteError("conflict", new Error("Azure's reads do not show the last write yet"));
    }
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
      ...(upkeep && tags !== before && { tags }),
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
      let accepted: ArmRouteTable | undefined;
      const onAccepted = (reply: ArmRouteTable) => (accepted = reply);
      const request = { method: "PUT", id, body, etag: table?.etag, create: !table, onAccepted } as const;
      const { resource } = await arm.write(request, signal);
      versions.confirm(table, accepted ?? { id, name: config.routeTableName, ...body }, resource);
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
  // Nothing in the edit is at fault. A failed operation or a server's error is worth a warning all the same.
  const busy = error.nature !== "refused" && error.status >= 400 && error.status < 500;
  if (busy) return new RouteWriteError("conflict", error);
  if (error.nature !== "refused" || !(error.status === 400 || has(/DisallowedByPolicy/))) return error;
  // The limit on routes differs between clouds and subscriptions, so it is learnt from the refusal.
  return new RouteWriteError(has(/Limit|Quota|TooMany|Exceed/i) ? "full" : "refused", error);
}
