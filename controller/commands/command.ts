// What the subcommands have in common.
import { flag, type FlagTable, type ParsedFlags } from "../../shared/cli/flags.ts";
import type { CloudDefinition } from "../cloud/provider.ts";
import type { Paint } from "./render.ts";

/** The command worked, and found a change, a broken link or an error. 1 and 2 mean that it did not work. */
export const FOUND = 3;

export const NAMESPACE_FLAG = { ...flag.string("", "The Services' namespace."), short: "n" };

export interface Invocation {
  readonly definition: CloudDefinition;
  readonly parsed: ParsedFlags<FlagTable>;
  readonly signal: AbortSignal;
}

export interface Report {
  readonly exitCode: number;
  readonly json: unknown;
  text(paint: Paint): readonly string[];
}

export interface Subcommand {
  /** It needs neither the cluster nor the cloud. */
  readonly offline?: boolean;
  readonly positionals?: readonly string[];
  readonly flags?: FlagTable;
  /** For --help: what exit code 3 means here. */
  readonly found?: string;
  run(invocation: Invocation): Promise<Report>;
}
