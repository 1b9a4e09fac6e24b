import { FOUND, type Subcommand } from "./command.ts";
import { forecast } from "./forecast.ts";
import { countChanges, renderChange } from "./render.ts";
import { Session } from "./session.ts";

export const plan: Subcommand = {
  found: "there are changes",

  async run(invocation) {
    const session = await Session.start(invocation);
    session.kube();
    const subject = await session.open();
    const { changes, problems } = await forecast(subject, await session.readCluster(subject.cloud));
    session.noteMissingRoutes();
    // "No changes" would pass for leave to go ahead.
    const stopped = problems.some(({ reason }) => reason === "WrongIdentity");
    const outcome = changes.length > 0 ? countChanges(changes) : "no changes";
    return {
      exitCode: changes.length > 0 || stopped ? FOUND : 0,
      json: { changes, problems },
      text: (paint) => [
        ...changes.flatMap((change) => renderChange(change, paint)),
        ...problems.map(({ object, message }) => paint(`! ${object}: ${message}`, "yellow")),
        ...(changes.length + problems.length > 0 ? [""] : []),
        stopped
          ? "Plan: with these flags and this config, no load balancer would be served."
          : `Plan: ${outcome}.`,
      ],
    };
  },
};
