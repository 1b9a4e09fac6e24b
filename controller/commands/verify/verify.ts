import { flag } from "../../../shared/cli/flags.ts";
import { describeError, UsageError } from "../../../shared/errors.ts";
import { plural } from "../../../shared/text.ts";
import { FOUND, type Subcommand } from "../command.ts";
import { withFinalizers } from "../read-cluster.ts";
import type { Paint } from "../render.ts";
import { Session } from "../session.ts";
import { habitsOf, type Exposure } from "./steps.ts";
import { Trial, type StepResult } from "./trial.ts";

/** The program is ended ten seconds after a signal, and the report must be out by then. */
const GRACE_MS = 8000;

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
    const habits = habitsOf(definition.provider);
    // The session keeps the cluster's config Secret from a command with --yes. This one only reads the cloud.
    const session = await Session.start({ definition, parsed: { ...parsed, flags }, signal });
    session.kube();
    const { cloud } = await session.open();
    // Nothing is made unless the steps can be checked.
    const cluster = withFinalizers(await session.readCluster(cloud));
    const { wrongIdentity } = await cloud.inspector.plan(cluster, signal);
    if (wrongIdentity) throw new UsageError(wrongIdentity);

    const trial = new Trial(session, cloud, habits, flags.timeout as number);
    const { namespace, kept } = trial;
    const graceOver = new AbortController();
    signal.addEventListener("abort", () => setTimeout(() => graceOver.abort(), GRACE_MS));
    const steps: StepResult[] = [];
    const takeSteps = async (): Promise<undefined> => {
      signal.throwIfAborted();
      await trial.open();
      session.progress((paint) => [paint(`Verifying in namespace ${namespace}.`)]);
      for (const exposure of exposures) {
        for await (const result of trial.steps(exposure, signal)) {
          steps.push(result);
          session.progress((paint) => renderStep(result, paint));
          if (!result.ok) return;
        }
      }
    };
    const error = await takeSteps().catch((cause: unknown) =>
      signal.aborted ? "interrupted" : describeError(cause),
    );
    const failed = steps.find(({ ok }) => !ok);
    if (error ?? failed) session.note("Removing what was made.");
    const left = await trial.remove(graceOver.signal);

    const passed = !error && !failed && left.length === 0;
    const nothingElse = kept.length > 0 ? "Nothing else is left." : "Nothing is left.";
    const outcome = failed
      ? `Failed at step ${failed.step} of the ${failed.service} Service.`
      : passed
        ? `Passed ${plural(steps.length, "step")}.`
        : `Stopped: ${error ?? "the removal failed"}.`;
    return {
      exitCode: passed ? 0 : failed ? FOUND : 1,
      json: { passed, namespace, steps, kept, left, error },
      text: (paint) => [
        ...kept.map((what) => paint(`= ${what}`, "dim")),
        ...left.map((what) => paint(`! ${what}`, "yellow")),
        "",
        paint(
          `${outcome} ${left.length === 0 ? nothingElse : `Check that namespace ${namespace} goes, and then run cleanup --orphans.`}`,
        ),
      ],
    };
  },
};

function renderStep({ service, step, ok, seconds, problems }: StepResult, paint: Paint): string[] {
  const mark = ok ? paint("✓", "green") : paint("✗", "red");
  return [
    `${mark} ${service.padEnd(8)} ${step.padEnd(6)} ${seconds.toFixed(1).padStart(6)} s`,
    ...problems.map((problem) => `    ${paint(problem)}`),
  ];
}
