// The controller's subcommands: their command line and their output.
import { CommandLineError, flag, type FlagTable } from "../../shared/cli/flags.ts";
import { asksForHelp, readCommandLine } from "../../shared/cli/program.ts";
import { nearest } from "../../shared/spelling.ts";
import { printable, quote } from "../../shared/text.ts";
import type { CloudDefinition } from "../cloud/provider.ts";
import { controllerFlags } from "../options/flags.ts";
import { COMMANDS_HELP, startedAs, SUMMARIES, type CommandName } from "./catalogue.ts";
import { FOUND, type Subcommand } from "./command.ts";
import { painter } from "./render.ts";
import { CLUSTER_FLAGS, SECRET_FLAGS } from "./session.ts";

const SUBCOMMANDS: Record<Exclude<CommandName, "completion">, () => Promise<Subcommand>> = {
  check: async () => (await import("./check/check.ts")).check,
  explain: async () => (await import("./explain.ts")).explain,
  plan: async () => (await import("./plan.ts")).plan,
  doctor: async () => (await import("./doctor.ts")).doctor,
  verify: async () => (await import("./verify/verify.ts")).verify,
  cleanup: async () => (await import("./cleanup.ts")).cleanup,
};

const NAMES = Object.keys(SUMMARIES);
const isName = (word: string): word is CommandName => NAMES.includes(word);

export async function runCommand(
  definition: CloudDefinition,
  argv: readonly string[],
  signal: AbortSignal,
): Promise<number> {
  if (startedAs().startsWith("kubectl_complete-")) {
    // Under zsh, yargs adds a description after a colon. kubectl wants the words that fit, and then ":0" for "also files".
    const words = (await completions(definition, argv)).map((word) => word.replace(/:.*/, ""));
    return print([...words.filter((word) => word.startsWith(argv.at(-1) ?? "")), ":0"]);
  }
  if (argv[0] === "--get-yargs-completions") return print(await completions(definition, argv.slice(2)));

  const plugin = /^kubectl-(.+)/.exec(startedAs())?.[1]?.replaceAll("-", " ").replaceAll("_", "-");
  const program = plugin ? `kubectl ${plugin}` : `${definition.provider}-cloud-controller-manager`;
  // kubectl's users put flags on either side of the verb.
  const at = argv[0]?.startsWith("-") === false ? 0 : argv.findIndex(isName);
  const [name, rest] = [argv[at], argv.filter((_, index) => index !== at)];
  if (name === undefined) {
    const summary = `Inspects a cluster's load balancers and routes on ${definition.title}.`;
    const overview = { name: program, summary, details: COMMANDS_HELP, positionals: ["COMMAND"], flags: {} };
    await readCommandLine(overview, rest.length > 0 ? rest : ["--help"]);
    return 0;
  }
  if (!isName(name)) {
    const guess = nearest(name, NAMES);
    const advice = guess ? `Did you mean ${guess}?` : `There are ${NAMES.join(", ")}`;
    throw new CommandLineError([`unknown command ${quote(name)}. ${advice}`]);
  }
  const heading = { name: `${program} ${name}`, summary: SUMMARIES[name] };
  if (name === "completion") {
    const parsed = await readCommandLine({ ...heading, positionals: ["[bash|zsh]"], flags: {} }, rest);
    if (parsed) (await import("./completion.ts")).printCompletionScript(startedAs(), parsed.positionals[0]);
    return 0;
  }

  const subcommand = await SUBCOMMANDS[name]();
  const { positionals, found, offline } = subcommand;
  const details =
    `Every flag of the controller is accepted.${offline ? "" : " Those left out are taken from the running controller."}\n` +
    `Exit codes: 0 done, 1 failed, 2 bad command line${found ? `, ${FOUND} ${found}` : ""}.`;
  const flags = flagsOf(definition, subcommand, asksForHelp(rest));
  const parsed = await readCommandLine({ ...heading, positionals, flags, details }, rest);
  if (!parsed) return 0;

  const report = await subcommand.run({ definition, parsed, signal }).catch((error: unknown) => {
    // A script must not take an interrupted check for a passed one.
    throw signal.aborted ? new Error("interrupted") : error;
  });
  const asJson = () => JSON.stringify(report.json, undefined, 2).split("\n").map(printable);
  print(parsed.flags.output === "json" ? asJson() : report.text(painter(process.stdout)));
  return report.exitCode;
}

function print(lines: readonly string[]): 0 {
  process.stdout.write(`${lines.join("\n")}\n`);
  return 0;
}

async function completions(definition: CloudDefinition, words: readonly string[]): Promise<string[]> {
  const name = words.slice(0, -1).find(isName);
  if (name === "completion") return ["bash", "zsh"];
  const flags = name ? flagsOf(definition, await SUBCOMMANDS[name](), true) : controllerFlags(definition);
  return (await import("./completion.ts")).complete(words, flags, name !== undefined);
}

/** All are accepted, so that a command can go in front of the controller's command line. Help shows those that matter. */
function flagsOf(definition: CloudDefinition, { flags, offline }: Subcommand, forHelp: boolean): FlagTable {
  const useful = new Set([
    ...(offline ? [] : [...CLUSTER_FLAGS, ...SECRET_FLAGS, ...Object.keys(definition.flags), "v"]),
    "cloud-config",
  ]);
  const inherited = Object.entries(controllerFlags(definition)).filter(
    ([name]) => !forHelp || useful.has(name),
  );
  const access = {
    kubeconfig: flag.string(
      "",
      "Path of a kubeconfig. Otherwise KUBECONFIG, ~/.kube/config or the pod's account.",
    ),
    context: flag.string("", "The kubeconfig's context, in place of the current one."),
  };
  return {
    ...Object.fromEntries(inherited),
    ...(offline && forHelp ? {} : access),
    output: { ...flag.choice(["text", "json"], "The format of the report."), short: "o" },
    ...definition.commandFlags,
    ...flags,
  };
}
