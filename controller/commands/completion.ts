// Completion in a shell, by yargs.
import yargs from "yargs";
import { CommandLineError, type FlagTable } from "../../shared/cli/flags.ts";
import { SUMMARIES } from "./catalogue.ts";

/** `flags` are those of the command among `words`, or else the controller's. */
export async function complete(
  words: readonly string[],
  flags: FlagTable,
  hasCommand: boolean,
): Promise<string[]> {
  const parser = yargs([])
    .detectLocale(false)
    .parserConfiguration({ "camel-case-expansion": false, "boolean-negation": false });
  for (const [name, { type, help, ignored, choices }] of Object.entries(flags)) {
    if (!ignored)
      parser.option(name, { type: type === "bool" ? "boolean" : "string", describe: help, choices });
  }
  for (const [name, summary] of hasCommand ? [] : Object.entries(SUMMARIES)) parser.command(name, summary);
  return [...(await parser.getCompletion([...words]))];
}

export function printCompletionScript(program: string, shell: string | undefined): void {
  if (shell !== undefined && shell !== "bash" && shell !== "zsh") {
    throw new CommandLineError(['say which shell: "completion bash" or "completion zsh"']);
  }
  // yargs has no other way to be told.
  if (shell) Object.assign(process.env, { SHELL: shell, ZSH_NAME: "" });
  yargs([]).scriptName(program).showCompletionScript();
}
