import { describeError, UsageError } from "../../shared/errors.ts";
import { CommandLineError, flag } from "../../shared/cli/flags.ts";
import { plural, quote } from "../../shared/text.ts";
import type { Cloud } from "../cloud/provider.ts";
import type { Subcommand } from "./command.ts";
import type { Change, Leftovers } from "../cloud/inspector.ts";
import { findPresence, refusalFor } from "./cluster-gone.ts";
import { readNodes, readServices } from "./read-cluster.ts";
import { countChanges, renderChange } from "./render.ts";
import { Session } from "./session.ts";

const MAX_LISTINGS = 5;

export const cleanup: Subcommand = {
  flags: {
    "cluster-name": flag.string("", "Required: the value that the controller ran with."),
    yes: flag.bool(false, "Remove what is listed. Without it, nothing changes."),
    "cluster-is-gone": flag.bool(
      false,
      "Take your word for it that the cluster is gone, and read no kubeconfig.",
    ),
    orphans: flag.bool(
      false,
      "Only what no live Service owns. Needs the cluster, and is safe while it runs.",
    ),
  },

  async run(invocation) {
    const session = await Session.start(invocation);
    const { options, signal } = session;
    const yes = session.isOn("yes") && !options.dryRun;
    const orphans = session.isOn("orphans");
    if (!session.typed.has("cluster-name")) {
      throw new CommandLineError([
        "cleanup needs --cluster-name, with the value that the controller ran with",
      ]);
    }
    if (orphans && session.isOn("cluster-is-gone")) {
      throw new CommandLineError(["--orphans needs the cluster, so it cannot go with --cluster-is-gone"]);
    }
    if (orphans) checkSameCluster(session);
    const presence = orphans ? undefined : await findPresence(session);
    const obey = (refusal: string | undefined) => {
      if (refusal && yes) throw new UsageError(`Refusing to remove anything. ${refusal}`);
      return refusal;
    };
    // What even a cloud with no machines could not outweigh is said before the cloud is read.
    obey(presence && refusalFor(presence, []));

    const { cloud } = await session.open({ writable: yes, loops: false });
    const leftovers = orphans
      ? await findOrphans(session, cloud)
      : await cloud.inspector.leftovers(undefined, signal, {
          podRanges: options.loops.routes ? options.podRanges.cluster : [],
          nodes: presence?.state === "idle" ? presence.nodes : undefined,
        });
    const { removals, kept, liveMachines } = leftovers;
    const refusal = removals.length > 0 ? obey(presence && refusalFor(presence, liveMachines)) : undefined;
    if (refusal) session.note(`With --yes, this would be refused. ${refusal}`);
    else if (presence?.state === "silent" && liveMachines?.length === 0) {
      session.note("The cluster is gone: it does not answer, and the cloud shows none of its machines.");
    }
    const removed: Change[] = [];
    let error: string | undefined;
    if (yes && removals.length > 0) {
      session.progress((paint) => [
        paint(`Cleaning up after cluster ${options.clusterName}: ${countChanges(removals)}.`),
      ]);
      await leftovers
        .remove((change) => {
          removed.push(change);
          session.progress((paint) => renderChange(change, paint));
        }, signal)
        .catch((cause: unknown) => (error = signal.aborted ? "interrupted" : describeError(cause)));
      if (error) session.note(`Cleanup stopped: ${error}. Run the same command again to carry on.`);
    }

    const outcome = (): string => {
      if (removals.length === 0) return `Nothing to remove for cluster ${options.clusterName}.`;
      if (!yes)
        return `Cleanup: ${countChanges(removals)}. Nothing has changed; ${options.dryRun ? "this is a dry run" : "add --yes to go ahead"}.`;
      return `${error ? "Stopped" : "Done"} after ${plural(removed.length, "change")}.`;
    };
    return {
      exitCode: error ? 1 : 0,
      json: { removals, removed, kept, error },
      text: (paint) => [
        ...(yes ? [] : removals.flatMap((change) => renderChange(change, paint))),
        ...kept.flatMap(({ id, reason }) => [paint(`= keep ${id}`, "dim"), `    ${paint(reason)}`]),
        ...(removals.length + kept.length > 0 ? [""] : []),
        paint(outcome()),
      ],
    };
  },
};

/** With another cluster's Services, all of this one's would look like orphans. */
function checkSameCluster({ options, runningClusterName }: Session): void {
  if (
    runningClusterName === undefined ||
    runningClusterName.toLowerCase() === options.clusterName.toLowerCase()
  )
    return;
  throw new UsageError(
    `The kubeconfig leads to cluster ${quote(runningClusterName)}, not ${quote(options.clusterName)}. ` +
      "Pass the right --kubeconfig, or leave out --orphans if that cluster is gone.",
  );
}

export async function findOrphans(session: Session, cloud: Cloud): Promise<Leftovers> {
  const { options, signal } = session;
  const kube = session.kube();
  const hints = { podRanges: options.podRanges.cluster, nodes: await readNodes(kube, "", signal) };
  let { services } = await readServices(kube, signal);
  for (let listings = 0; listings < MAX_LISTINGS; listings++) {
    const leftovers = await cloud.inspector.leftovers(services, signal, hints);
    // A Service made while the cloud was being read would have been taken for a dead one.
    const known = new Set(services.map(({ uid }) => uid));
    ({ services } = await readServices(kube, signal));
    if (leftovers.removals.length === 0 || services.every(({ uid }) => known.has(uid))) return leftovers;
  }
  throw new UsageError("Services keep being created, so orphans cannot be told from them. Try again later.");
}
