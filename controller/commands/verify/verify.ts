import { flag } from "../../../shared/cli/flags.ts";
import { describeError, UsageError } from "../../../shared/errors.ts";
import { plural } from "../../../shared/text.ts";
import { systemClock } from "../../../shared/time.ts";
import { FOUND, type Subcommand } from "../command.ts";
import { withFinalizers } from "../read-cluster.ts";
import type { Paint } from "../render.ts";
import { Session } from "../session.ts";
import { takeOverInterruptions } from "./interruptions.ts";
import type { Exposure } from "./steps.ts";
import { Trial, type StepResult } from "./trial.ts";

const REMINDER_MS = 30_000;

export const verify: Subcommand = {
  found: "a step failed",
  flags: {
    yes: flag.bool(false, "Required: make real load balancers, which the cloud may charge for."),
    public: flag.bool(false, "Also try a Service with a public address."),
    timeout: flag.duration("10m", "How long each step may take.", { positive: true }),
  },

  async run({ definition, parsed, signal }) {
    const { yes, ...flags } = parsed.flags;
    const exposures: Exposure[] = flags.public ? ["internal", "public"] : ["internal"];
    if (!yes || flags["dry-run"]) {
      throw new UsageError(
        `verify creates, edits and deletes ${flags.public ? "an internal and a public" : "an internal"} LoadBalancer Service in a namespace of its own, ` +
          `which ${definition.title} may charge for. Nothing has changed; ${yes ? "leave out --dry-run" : "add --yes"} to go ahead.`,
      );
    }
    // The session keeps the cluster's config Secret from a command with --yes. This one only reads the cloud.
    const session = await Session.start({ definition, parsed: { ...parsed, flags }, signal });
    session.kube();
    const { cloud } = await session.open();
    // Nothing is made unless the steps can be checked.
    const cluster = withFinalizers(await session.readCluster(cloud));
    const { wrongIdentity } = await cloud.inspector.plan(cluster, signal);
    if (wrongIdentity) throw new UsageError(wrongIdentity);

    const interruptions = takeOverInterruptions(signal);
    interruptions.first.addEventListener("abort", () =>
      session.note(
        "Interrupted. Removing what was made, and waiting until it has gone, which can take minutes. " +
          "Press Ctrl-C again to leave at once.",
      ),
    );
    const trial = new Trial({
      session,
      cloud,
      definition,
      interruptions,
      timeoutMs: flags.timeout as number,
    });
    const { namespace, kept } = trial;
    const steps: StepResult[] = [];
    const takeSteps = async (): Promise<undefined> => {
      interruptions.first.throwIfAborted();
      await trial.open();
      session.progress((paint) => [paint(`Verifying in namespace ${namespace}.`)]);
      for (const exposure of exposures) {
        for await (const result of trial.steps(exposure)) {
          steps.push(result);
          session.progress((paint) => renderStep(result, paint));
          if (!result.ok) return;
        }
      }
    };
    const error = await takeSteps().catch((cause: unknown) =>
      interruptions.first.aborted ? "interrupted" : describeError(cause),
    );
    const failed = steps.find(({ ok }) => !ok);
    if ((error ?? failed) && !interruptions.first.aborted) session.note("Removing what was made.");
    const left = await trial.remove(reminder(session));
    const remedy = [
      "To remove it, with a controller at work:",
      `  kubectl delete namespace ${namespace} --ignore-not-found`,
      `  ${definition.provider}-cloud-controller-manager cleanup --orphans --cluster-name=${session.options.clusterName}`,
      "The second lists what is then still in the cloud. Give it this command's config, and --yes to remove that.",
    ];

    const passed = !error && !failed && left.length === 0;
    const nothingElse = kept.length > 0 ? "Nothing else is left." : "Nothing is left.";
    const outcome = failed
      ? `Failed at step ${failed.step} of the ${failed.service} Service.`
      : passed
        ? `Passed ${plural(steps.length, "step")}.`
        : `Stopped: ${error ?? "the removal failed"}.`;
    return {
      exitCode: passed ? 0 : failed ? FOUND : 1,
      json: { passed, namespace, steps, kept, left, error, ...(left.length > 0 && { remedy }) },
      text: (paint) => [
        ...kept.map((what) => paint(`= ${what}`, "dim")),
        ...left.map((what) => paint(`! ${what}`, "yellow")),
        "",
        paint(`${outcome} ${left.length === 0 ? nothingElse : "What is marked ! is left."}`),
        ...(left.length === 0 ? [] : remedy.map((line) => paint(line))),
      ],
    };
  },
};

/** Says what the removal waits for, at once and then now and again. */
function reminder(session: Session): (left: readonly string[]) => void {
  let due = -Infinity;
  return (left) => {
    if (systemClock.now() < due) return;
    due = systemClock.now() + REMINDER_MS;
    for (const what of left) session.note(`Waiting: ${what}`);
  };
}

function renderStep({ service, step, ok, seconds, problems }: StepResult, paint: Paint): string[] {
  const mark = ok ? paint("✓", "green") : paint("✗", "red");
  return [
    `${mark} ${service.padEnd(8)} ${step.padEnd(6)} ${seconds.toFixed(1).padStart(6)} s`,
    ...problems.map((problem) => `    ${paint(problem)}`),
  ];
}
