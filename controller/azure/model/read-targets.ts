// What one read of Azure covers.
import type { Query } from "../../../shared/azure/arm/arm.ts";

/** One read: a whole collection, or a single resource. */
export interface ReadTarget {
  readonly id: string;
  readonly list: boolean;
  readonly query?: Query;
  /** For a single resource of which many may be asked for together: one list can then answer for all. */
  readonly listable?: boolean;
}

export const listOf = (id: string, query?: Query): ReadTarget => ({ id, list: true, query });

export const single = (id: string): ReadTarget => ({ id, list: false });
