// A write that Azure has confirmed is a fact until a read shows it, or something newer.
import type { ArmResource } from "../../shared/azure/arm/arm.ts";
import type { Clock } from "../../shared/time.ts";

/** Absence has no version, so a table that is deleted before any read has shown it would be believed in for ever. */
const LONGEST_LAG_MS = 10 * 60_000;
const REMEMBERED = 200;

export class TableVersions<Table extends ArmResource> {
  readonly #clock: Clock;
  /** The etags of versions that our writes have replaced. */
  #replaced: string[] = [];
  /** `passing` is the etag that the table had while the write was under way. */
  #fact:
    | { readonly table: Table; readonly at: number; readonly passing?: string; readonly known: boolean }
    | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** `read`, unless that is older than our last write. */
  newest(read: Table | undefined): Table | undefined {
    const fact = this.#fact;
    if (!fact || this.#clock.now() - fact.at > LONGEST_LAG_MS) return read;
    if (!read) return fact.known ? read : fact.table;
    const unfinished = read.etag === fact.passing && read.properties.provisioningState === "Updating";
    if (unfinished || this.#replaced.includes(read.etag ?? "")) return fact.table;
    // Reads can fall behind again.
    this.#fact = { ...fact, table: read, known: true };
    return read;
  }

  /** False for a write's result whose etag no reply has shown: If-Match needs it. */
  canWriteOver(table: Table): boolean {
    return table !== this.#fact?.table || this.#fact.known || table.etag !== undefined;
  }

  /** `accepted` is the first reply to the write, and `final` one that showed its end. */
  confirm(before: Table | undefined, accepted: Table, final: Table | undefined): void {
    const older = [...this.#replaced, this.#fact?.passing, before?.etag];
    // A write that changed nothing may keep its etag.
    this.#replaced = older
      .filter((etag): etag is string => !!etag && etag !== (final ?? accepted).etag)
      .slice(-REMEMBERED);
    const properties = { ...accepted.properties, provisioningState: "Succeeded" };
    const table = final ?? { ...accepted, etag: undefined, properties };
    this.#fact = { table, at: this.#clock.now(), passing: accepted.etag, known: false };
  }
}
