import yargs from "yargs";
import type { FlagTable } from "./flags.ts";

export interface Command<Table extends FlagTable = FlagTable> {
  /** As typed, with any subcommand: "azure-cloud-node-manager dump". */
  readonly name: string;
  readonly summary: string;
  readonly flags: Table;
  /** Placeholders such as "NAME". No more arguments than these are accepted, unless the last has "...". */
  readonly positionals?: readonly string[];
  /** Printed after the summary: subcommands, exit codes. */
  readonly details?: string;
}

export function renderHelp({ name, summary, flags, positionals = [], details }: Command): Promise<string> {
  const usage = [["Usage:", name, ...positionals, "[flags]"].join(" "), summary, details?.trimEnd() ?? []];
  const page = yargs([])
    .detectLocale(false)
    .help(false)
    .version(false)
    .wrap(Math.min(process.stdout.columns || 110, 110))
    .updateStrings({ "Options:": "Flags:" });
  const entries = Object.entries(flags);
  for (const [key, { type, defaultValue, help, short }] of entries.filter(([, { ignored }]) => !ignored)) {
    const label = type === "bool" ? key : `${key} ${type}`;
    const hasDefault = defaultValue !== "" && defaultValue !== "false";
    page.option(label, { alias: short, describe: hasDefault ? `${help} Default: ${defaultValue}` : help });
  }
  page.describe("help", "Print this page.").describe("version", "Print the version.");
  const ignored = entries.filter(([, { ignored }]) => ignored).map(([key]) => `--${key}`);
  if (ignored.length > 0) page.epilogue(`Accepted without effect: ${ignored.join(", ")}`);
  return page.getHelp().then((text) => [...usage.flat(), text].join("\n\n"));
}
