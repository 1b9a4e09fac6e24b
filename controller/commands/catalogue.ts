// The subcommands' names. The controller shows them in its help, and loads no more of them than this.
import { basename } from "node:path";

export const SUMMARIES = {
  check: "Check manifests' Services, with no cluster and no cloud.",
  explain: "Trace the path of a Service's or a node's traffic, and mark where it breaks. Changes nothing.",
  plan: "Show what the controller would change now. Changes nothing.",
  doctor: "Check the config, the cloud and the cluster, and give a remedy for each fault. Changes nothing.",
  verify: "Create, edit and delete a real Service, and check each step in the cloud. Needs --yes.",
  cleanup: "List all that a cluster made in the cloud, and with --yes remove it. The cluster may be gone.",
  completion: "Print a script that completes commands and flags in bash or zsh.",
};

export type CommandName = keyof typeof SUMMARIES;

export const COMMANDS_HELP = [
  "Commands, each with its own --help:",
  ...Object.entries(SUMMARIES).map(([name, summary]) => `  ${name.padEnd(10)} ${summary}`),
].join("\n");

/** The name under which the program was started. */
export const startedAs = (): string => basename(process.argv[1] ?? "").replace(/\.exe$/i, "");

/** As a kubectl plugin, it never runs the controller. */
export function isCommand(argv: readonly string[]): boolean {
  return (
    argv[0]?.startsWith("-") === false ||
    argv[0] === "--get-yargs-completions" ||
    startedAs().startsWith("kubectl")
  );
}
