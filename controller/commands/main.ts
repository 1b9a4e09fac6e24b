// The controller's subcommands: their command line and their output.
import { CommandLineError, flag, type FlagTable } from "../../shared/cli/flags.ts";
import { readCommandLine } from "../../shared/cli/program.ts";
import { nearest } from "../../shared/spelling.ts";
import { printable, quote } from "../../shared/text.ts";
import { controllerFlags } from "../options/flags.ts";
import type { CloudDefinition } from "../cloud/provider.ts";
import { cleanup } from "./cleanup.ts";
import { FOUND, type Subcommand } from "./command.ts";
import { doctor } from "./doctor.ts";
import { explain } from "./explain.ts";
import { plan } from "./plan.ts";
import { painter } from "./render.ts";
import { CLUSTER_FLAGS, SECRET_FLAGS, Session } from "./session.ts";

const SUBCOMMANDS = new Map(Object.entries({ explain, plan, doctor, cleanup }));

export const COMMANDS_HELP = [
  "Commands, each with its own --help:",
  ...Array.from(SUBCOMMANDS, ([name, { summary }]) => `  ${name.padEnd(8)} ${summary}`),
].join("\n");

export const isCommand = (argv: readonly string[]): boolean => argv[0]?.startsWith("-") === false;

export async function runCommand(
  definition: CloudDefinition,
  [name = "", ...rest]: readonly string[],
  signal: AbortSignal,
): Promise<number> {
  const subcommand = SUBCOMMANDS.get(name);
  if (!subcommand) {
    const guess = nearest(name, SUBCOMMANDS.keys());
    const advice = guess ? `Did you mean ${guess}?` : `There are ${[...SUBCOMMANDS.keys()].join(", ")}`;
    throw new CommandLineError([`unknown command ${quote(name)}. ${advice}`]);
  }
  const command = {
    name: `${definition.provider}-cloud-controller-manager ${name}`,
    summary: subcommand.summary,
    positionals: subcommand.positionals,
    flags: flagsOf(
      definition,
      subcommand,
      rest.some((word) => /^(-h|--?help(=true)?)$/.test(word)),
    ),
    details:
      "Every flag of the controller is accepted. Those left out are taken from the running controller.\n" +
      `Exit codes: 0 done, 1 failed, 2 bad command line${subcommand.found ? `, ${FOUND} ${subcommand.found}` : ""}.`,
  };
  const parsed = await readCommandLine(command, rest);
  if (!parsed) return 0;

  const report = await Session.start(definition, parsed, signal)
    .then((session) => subcommand.run(session))
    .catch((error: unknown) => {
      // A script must not take an interrupted check for a passed one.
      throw signal.aborted ? new Error("interrupted") : error;
    });
  const lines =
    parsed.flags.output === "json"
      ? JSON.stringify(report.json, undefined, 2).split("\n").map(printable)
      : report.text(painter(process.stdout));
  process.stdout.write(`${lines.join("\n")}\n`);
  return report.exitCode;
}

/** All are accepted, so that a command can go in front of the controller's command line. Help shows those that matter. */
function flagsOf(definition: CloudDefinition, subcommand: Subcommand, forHelp: boolean): FlagTable {
  const useful = new Set([
    ...CLUSTER_FLAGS,
    ...SECRET_FLAGS,
    ...Object.keys(definition.flags),
    "cloud-config",
    "v",
  ]);
  const inherited = Object.entries(controllerFlags(definition)).filter(
    ([name]) => !forHelp || useful.has(name),
  );
  return {
    ...Object.fromEntries(inherited),
    kubeconfig: flag.string(
      "",
      "Path of a kubeconfig. Otherwise KUBECONFIG, ~/.kube/config or the pod's account.",
    ),
    context: flag.string("", "The kubeconfig's context, in place of the current one."),
    output: { ...flag.choice(["text", "json"], "The format of the report."), short: "o" },
    ...definition.commandFlags,
    ...subcommand.flags,
  };
}
