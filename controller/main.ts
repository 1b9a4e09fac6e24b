// The controller's command line. Each cloud's entry file calls `runController`.
import { loggerFor } from "../shared/cli/common-flags.ts";
import { readCommandLine, runProgram } from "../shared/cli/program.ts";
import { COMMANDS_HELP, isCommand } from "./commands/catalogue.ts";
import { controllerFlags } from "./options/flags.ts";
import type { CloudDefinition } from "./cloud/provider.ts";
import { problemOf } from "./runtime/load-cloud.ts";
import { runManager } from "./manager/manager.ts";

export function runController(definition: CloudDefinition): void {
  const name = `${definition.provider}-cloud-controller-manager`;
  runProgram(name, async (argv, signal) => {
    if (isCommand(argv)) return (await import("./commands/main.ts")).runCommand(definition, argv, signal);
    const duties = definition.hasRoutes ? "load balancers, and Nodes their routes," : "load balancers";
    const summary = `Gives Kubernetes Services their ${duties} on ${definition.title}.`;
    const command = { name, summary, details: COMMANDS_HELP, flags: controllerFlags(definition) };
    const parsed = await readCommandLine(command, argv);
    if (!parsed) return 0;
    try {
      await runManager(definition, parsed, signal);
      return 0;
    } catch (error) {
      // A log collector must be able to read the last line too.
      if (parsed.flags["log-format"] !== "json" || signal.aborted) throw error;
      loggerFor(parsed.flags).error(problemOf(error));
      return 1;
    }
  });
}
