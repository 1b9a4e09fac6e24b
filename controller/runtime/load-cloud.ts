// Reading the config and building a cloud from it: at start, at a reload, and for the subcommands.
import { describeError, UsageError } from "../../shared/errors.ts";

import { configSource, type ConfigFlags, type ConfigSource } from "./config-source.ts";
import type { CloudContext, CloudDefinition, ConfigText, Prepared } from "../cloud/provider.ts";

export interface CloudSetup extends Omit<CloudContext, "config"> {
  readonly definition: CloudDefinition;
}

export interface LoadedCloud extends Prepared {
  readonly config: ConfigText | undefined;
  /** It could not even be checked. */
  readonly unreadable?: boolean;
}

/** Undefined for a cloud that has no config. */
export function sourceOf({ definition, flags, kube, log }: CloudSetup): ConfigSource | undefined {
  return definition.readsConfig ? configSource(flags as ConfigFlags, kube, log) : undefined;
}

/** A config that is missing or unreadable is one more of the `problems`. */
export async function loadCloud(setup: CloudSetup, signal: AbortSignal): Promise<LoadedCloud> {
  let config: ConfigText | undefined;
  try {
    config = await sourceOf(setup)?.read(signal);
    const prepared = await setup.definition.prepare({ ...setup, config });
    return { ...prepared, open: (signal) => prepared.open(signal), config };
  } catch (error) {
    signal.throwIfAborted();
    const problem = problemOf(error);
    const open = () => Promise.reject(new UsageError(problem));
    return { problems: [problem], warnings: [], config, unreadable: true, open };
  }
}

/** A UsageError has already put its cause into words. */
export function problemOf(error: unknown): string {
  return error instanceof UsageError ? error.message : describeError(error);
}
