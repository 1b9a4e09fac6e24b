import { CommandLineError, flag } from "../../shared/cli/flags.ts";
import { nearest } from "../../shared/spelling.ts";
import { quote } from "../../shared/text.ts";
import { RISKS } from "../cloud/inspector.ts";
import { NAMESPACE_FLAG, FOUND, type Subcommand } from "./command.ts";
import { Session } from "./session.ts";
import { readServiceManifests, overlay } from "./overlay.ts";
import { forecast } from "./forecast.ts";
import { countChanges, renderChange } from "./render.ts";

const FAILURES = [...RISKS, "held"];

export const plan: Subcommand = {
  found: "there are changes; with --fail-on, one of those is present",
  flags: {
    filename: {
      ...flag.list("", "Plan as if these manifests were applied: files, folders, or - for standard input."),
      short: "f",
    },
    recursive: { ...flag.bool(false, ""), ignored: true, short: "R" },
    namespace: { ...NAMESPACE_FLAG, help: "The namespace of manifests that name none." },
    "fail-on": flag.list("", `Exit with 3 only for these: ${FAILURES.join(", ")}.`),
  },

  async run(invocation) {
    const { flags, given } = invocation.parsed;
    const failOn = given.has("fail-on") ? checkFailures(flags["fail-on"] as readonly string[]) : undefined;
    const paths = flags.filename as readonly string[];
    if (given.has("filename") && paths.length === 0)
      throw new CommandLineError(["-f needs a file, a folder or -"]);
    const session = await Session.start(invocation);
    const namespace = (flags.namespace as string) || (session.namespace ?? "default");
    const manifests = await readServiceManifests(paths, namespace, invocation.signal);
    session.kube();
    const subject = await session.open();
    const { cluster, conceal } = overlay(await session.readCluster(subject.cloud), manifests, namespace);
    const found = await forecast(subject, cluster);
    session.noteMissingRoutes();
    const changes = found.changes.map((change) => ({
      services: [],
      risks: [],
      ...change,
      details: change.details.map(conceal),
    }));
    const problems = found.problems.map((problem) => ({ ...problem, message: conceal(problem.message) }));

    // "No changes" would pass for leave to go ahead.
    const stopped = problems.some(({ reason }) => reason === "WrongIdentity");
    const present: string[] = [
      ...changes.flatMap(({ risks }) => risks),
      ...problems.flatMap(({ reason }) => (reason === "Held" ? "held" : [])),
    ];
    const failed = failOn?.filter((name) => present.includes(name));
    const outcome = changes.length > 0 ? countChanges(changes) : "no changes";
    return {
      exitCode: (failed ?? changes).length > 0 || stopped ? FOUND : 0,
      json: { changes, problems },
      text: (paint) => [
        ...changes.flatMap((change) => renderChange(change, paint)),
        ...problems.map(({ object, message }) => paint(`! ${object}: ${message}`, "yellow")),
        ...(changes.length + problems.length > 0 ? [""] : []),
        stopped
          ? "Plan: with these flags and this config, no load balancer would be served."
          : `Plan: ${outcome}.`,
        ...(failed?.length ? [paint(`Failed on: ${failed.join(", ")}.`, "red")] : []),
      ],
    };
  },
};

/** A misspelt or empty list would be a gate that never closes. */
function checkFailures(names: readonly string[]): readonly string[] {
  const unknown = names.find((name) => !FAILURES.includes(name));
  if (names.length > 0 && unknown === undefined) return names;
  const meant = unknown && nearest(unknown, FAILURES);
  throw new CommandLineError([
    `--fail-on takes any of ${FAILURES.join(", ")}, not ${quote(unknown ?? "")}${meant ? `. Did you mean ${meant}?` : ""}`,
  ]);
}
