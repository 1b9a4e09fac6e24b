import { CommandLineError, flag } from "../../../shared/cli/flags.ts";
import { UsageError } from "../../../shared/errors.ts";
import { createLogger } from "../../../shared/log.ts";
import { plural, printable } from "../../../shared/text.ts";
import { systemClock } from "../../../shared/time.ts";
import type { ConfigText } from "../../cloud/provider.ts";
import type { ControllerFlags } from "../../options/flags.ts";
import { checkOptions } from "../../options/options.ts";
import { loadCloud } from "../../runtime/load-cloud.ts";
import { FOUND, NAMESPACE_FLAG, type Invocation, type Subcommand } from "../command.ts";
import type { Paint } from "../render.ts";
import { Reviewer, UNREADABLE, type Problem } from "./review.ts";
import { listFiles, readSource, STDIN } from "./sources.ts";

export const check: Subcommand = {
  positionals: ["[PATH...]"],
  offline: true,
  found: "a setting would be held",
  flags: {
    filename: { ...flag.list("", "Files or folders of manifests, or - for standard input."), short: "f" },
    recursive: { ...flag.bool(false, ""), ignored: true, short: "R" },
    namespace: { ...NAMESPACE_FLAG, help: "The namespace of manifests that name none." },
    output: { ...flag.choice(["text", "json", "github"], "The format of the report."), short: "o" },
  },

  async run(invocation) {
    const { definition, parsed, signal } = invocation;
    const paths = [...(parsed.flags.filename as readonly string[]), ...parsed.positionals];
    const configPath = parsed.flags["cloud-config"] as string;
    if (paths.length === 0 && !configPath) {
      throw new CommandLineError([
        'say what to check: "-f FILE", "-f FOLDER", "-f -" or "--cloud-config FILE"',
      ]);
    }
    const { config, problems: ofConfig } = configPath
      ? await checkConfig(invocation, configPath)
      : { problems: [] };
    const reviewer = new Reviewer(
      await definition.manifestRules(config),
      (parsed.flags.namespace as string) || "default",
    );
    for (const path of listFiles(paths)) {
      const file = path === STDIN ? "<stdin>" : path;
      const text = await readSource(path, signal).catch((error: unknown) => {
        if (!(error instanceof UsageError)) throw error;
        reviewer.problems.push({ file, severity: "error", reason: UNREADABLE, message: error.message });
      });
      // Most likely the step before failed, or the path is wrong.
      if (text !== undefined && reviewer.addFile(file, text) === 0 && paths.includes(path)) {
        reviewer.problems.push({
          file,
          severity: "warning",
          reason: "NoObjects",
          message: "It holds no Kubernetes object.",
        });
      }
    }

    const problems = [...ofConfig, ...reviewer.problems];
    const count = (wanted: Problem["severity"]) =>
      problems.filter(({ severity }) => severity === wanted).length;
    const counts =
      problems.length > 0
        ? `${plural(count("error"), "error")}, ${plural(count("warning"), "warning")}`
        : "no problems";
    const render = parsed.flags.output === "github" ? asAnnotation : asLine;
    return {
      exitCode: problems.some(({ reason }) => reason === UNREADABLE) ? 1 : count("error") > 0 ? FOUND : 0,
      json: { services: reviewer.services, problems },
      text: (paint) => [
        ...problems.map((problem) => render(problem, paint)),
        `Checked ${plural(reviewer.services, "LoadBalancer Service")}: ${counts}.`,
      ],
    };
  },
};

/** The checks that the controller makes at start, before its first request. */
async function checkConfig(
  { definition, parsed, signal }: Invocation,
  file: string,
): Promise<{ config?: ConfigText; problems: Problem[] }> {
  const { given } = parsed;
  const routesKnown = given.has("configure-cloud-routes") || given.has("cluster-cidr");
  const flags = routesKnown ? parsed.flags : { ...parsed.flags, "configure-cloud-routes": false };
  const checked = checkOptions(definition, { flags: flags as ControllerFlags, given });
  const log = createLogger({ format: "text", verbosity: 0 });
  const setup = { definition, flags, options: checked.options, kube: undefined, log, clock: systemClock };
  const loaded = await loadCloud({ ...setup, mayWrite: () => false }, signal);
  const reason = loaded.unreadable ? UNREADABLE : "InvalidConfig";
  const tell = (severity: Problem["severity"]) => (message: string) => ({ file, severity, reason, message });
  return {
    config: loaded.unreadable ? undefined : loaded.config,
    problems: [
      ...[...checked.problems, ...loaded.problems].map(tell("error")),
      ...[...checked.warnings, ...loaded.warnings].map(tell("warning")),
    ],
  };
}

function asLine({ file, line, severity, service, message }: Problem, paint: Paint): string {
  const subject = service ? `Service ${service}: ` : "";
  const mark = paint(severity, severity === "error" ? "red" : "yellow");
  return `${paint(line ? `${file}:${line}` : file, "bold")}: ${mark}: ${paint(subject + message)}`;
}

/** A workflow command of GitHub Actions. */
export function asAnnotation({ file, line, severity, service, reason, message }: Problem): string {
  const escape = (text: string, special: RegExp) => printable(text.replace(special, encodeURIComponent));
  const property = (text: string) => escape(text, /[%\r\n:,]/g);
  const title = property(service ? `${reason} in Service ${service}` : reason);
  return `::${severity} file=${property(file)}${line ? `,line=${line}` : ""},title=${title}::${escape(message, /[%\r\n]/g)}`;
}
