import { PERMISSIONS } from "../../../../controller/azure/commands/doctor/permissions.ts";

/** Azure demands these, and the table does not list them yet. */
const UNLISTED = [
  "networkSecurityGroups/join/action",
  "routeTables/join/action",
  "publicIPPrefixes/join/action",
  "loadBalancers/inboundNatRules/join/action",
  "loadBalancers/migrateToIpBased/action",
].map((action) => `Microsoft.Network/${action}`);

/** The custom role of the permissions page, which is generated from the same table. */
export const DOCUMENTED_ROLE: readonly string[] = [
  ...new Set([...PERMISSIONS.flatMap(({ actions }) => actions), ...UNLISTED]),
];
