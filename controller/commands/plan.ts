import { FOUND, type Subcommand } from "./command.ts";
import { forecast } from "./forecast.ts";
import { countChanges, renderChange } from "./render.ts";

export const plan: Subcommand = {
  summary: "Show what the controller would change now. Changes nothing.",
  found: "there are changes",

  async run(session) {
    session.kube();
    const subject = await session.open();
    const { changes, problems } = await forecast(subject, await session.readCluster(subject.cloud));
    session.noteMissingRoutes();
    return {
      exitCode: changes.length > 0 ? FOUND : 0,
      json: { changes, problems },
      text: (paint) => [
        ...changes.flatMap((change) => renderChange(change, paint)),
        ...problems.map(({ object, message }) => paint(`! ${object}: ${message}`, "yellow")),
        ...(changes.length + problems.length > 0 ? [""] : []),
        `Plan: ${changes.length > 0 ? countChanges(changes) : "no changes"}.`,
      ],
    };
  },
};
