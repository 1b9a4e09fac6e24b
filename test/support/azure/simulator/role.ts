import { PERMISSIONS } from "../../../../controller/azure/commands/doctor/permissions.ts";

/** The custom role of the permissions page, which is generated from the same table. */
export const DOCUMENTED_ROLE: readonly string[] = [...new Set(PERMISSIONS.flatMap(({ actions }) => actions))];
