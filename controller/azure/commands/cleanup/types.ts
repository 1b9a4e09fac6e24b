import type { ArmResource, ArmWrite } from "../../../../shared/azure/arm/arm.ts";
import type { Cidr } from "../../../../shared/cidr.ts";
import type { Change, Leftovers } from "../../../cloud/inspector.ts";
import type { Destination, Route } from "../../../cloud/routes.ts";
import type { ClusterIdentity } from "../../model/ownership.ts";

export interface Step {
  readonly change: Change;
  readonly write: ArmWrite;
  /** It only prepares a removal that is listed. */
  readonly unlisted?: boolean;
}

export type Kept = Leftovers["kept"][number];

/** What the Services that are still alive hold. All in lower case. */
export interface Living {
  readonly namePrefixes: ReadonlySet<string>;
  readonly keys: ReadonlySet<string>;
  /** Every address or name that one of them has, or mentions. */
  readonly mentions: ReadonlySet<string>;
}

export interface CleanupScope extends ClusterIdentity {
  /** Set when only orphans are to go. */
  readonly living: Living | undefined;
  /** Those of the cluster's Nodes, if it answers. A node port is opened at a node before that is in any pool. */
  readonly nodeAddresses?: readonly string[];
  readonly date: Date;
  readonly podRanges: readonly Cidr[];
  /** Where a route in those ranges leads. Undefined if the cloud was not asked. */
  readonly destinationOf?: (route: Route) => Destination | undefined;
  /** False for anything that was not there when the user was shown the list. */
  approved(token: string): boolean;
}

export function deletion(
  kind: string,
  { id, name, etag }: ArmResource,
  details: readonly string[] = [],
): Step {
  return { change: { action: "delete", kind, name, id, details }, write: { method: "DELETE", id, etag } };
}

export function update(
  kind: string,
  { id, name, etag }: ArmResource,
  details: readonly string[],
  body: unknown,
): Step {
  return { change: { action: "update", kind, name, id, details }, write: { method: "PUT", id, etag, body } };
}

export interface TableEdit {
  readonly steps: readonly Step[];
  readonly kept: readonly Kept[];
}
