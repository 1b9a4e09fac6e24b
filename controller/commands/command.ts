// What the subcommands have in common.
import type { FlagTable } from "../../shared/cli/flags.ts";
import type { Paint } from "./render.ts";
import type { Session } from "./session.ts";

/** The command worked, and found a change, a broken link or an error. 1 and 2 mean that it did not work. */
export const FOUND = 3;

export interface Report {
  readonly exitCode: number;
  readonly json: unknown;
  text(paint: Paint): readonly string[];
}

export interface Subcommand {
  readonly summary: string;
  readonly positionals?: readonly string[];
  readonly flags?: FlagTable;
  /** For --help: what exit code 3 means here. */
  readonly found?: string;
  run(session: Session): Promise<Report>;
}
