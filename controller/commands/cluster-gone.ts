// Whether all of a cluster's resources may be removed. Silence from an API server proves nothing.
import { describeError, UsageError } from "../../shared/errors.ts";
import { NoClusterError } from "../../shared/kube/connect.ts";
import { KubeError } from "../../shared/kube/client.ts";
import { plural, summarise } from "../../shared/text.ts";
import type { Node } from "../cluster/node.ts";
import { liveLeader } from "./leader.ts";
import { readNodes } from "./read-cluster.ts";
import type { Session } from "./session.ts";

/** What is known of the cluster before the cloud is read. */
export type Presence =
  | { readonly state: "declared gone" }
  | { readonly state: "led"; readonly leader: string }
  /** It answers, and no controller is at work. */
  | { readonly state: "idle"; readonly nodes: readonly Node[] }
  /** It answers, and refuses to say. */
  | { readonly state: "unreadable"; readonly reason: string }
  | { readonly state: "silent"; readonly reason: string };

const OTHERWISE = "If the cluster is gone, pass --cluster-is-gone or set KUBECONFIG=none.";

/** Throws if a kubeconfig cannot be used. */
export async function findPresence(session: Session): Promise<Presence> {
  if (session.declaredGone) return { state: "declared gone" };
  const { options, signal } = session;
  try {
    const kube = session.kube();
    const leader = await liveLeader(kube, options.election, signal);
    return leader ? { state: "led", leader } : { state: "idle", nodes: await readNodes(kube, "", signal) };
  } catch (error) {
    signal.throwIfAborted();
    if (error instanceof UsageError && !(error instanceof NoClusterError)) {
      throw new UsageError(`${error.message}\n${OTHERWISE}`);
    }
    // A proxy's or a load balancer's error page stands for a server that did not answer.
    const answered = error instanceof KubeError && error.status < 500;
    return { state: answered ? "unreadable" : "silent", reason: describeError(error).replace(/\.$/, "") };
  }
}

/** Why nothing may be removed. `liveMachines` is what the cloud shows, and undefined if it cannot tell. */
export function refusalFor(
  presence: Presence,
  liveMachines: readonly string[] | undefined,
): string | undefined {
  const running = (machines: readonly string[]) =>
    `${plural(machines.length, "machine")} (${summarise(machines.map((id) => id.replace(/^.*\/providers\/[^/]+\//, "")))})`;
  switch (presence.state) {
    case "declared gone":
      return undefined;
    case "led":
      // It would put everything back, under new addresses.
      return (
        `The cluster has a live leader, ${presence.leader}. Uninstall the controller or scale it to 0 first, ` +
        `or pass --orphans to remove only what no Service owns. The kubeconfig may also lead to another cluster. ${OTHERWISE}`
      );
    case "unreadable":
      return `Cannot tell whether a controller is running: ${presence.reason}. ${OTHERWISE}`;
    case "idle": {
      const { nodes } = presence;
      const isNode = (machine: string) => nodes.some((node) => isMachineOf(node, machine));
      if (!liveMachines?.length || liveMachines.some(isNode)) return undefined;
      return `The kubeconfig seems to lead to another cluster: none of its Nodes is among this one's ${running(liveMachines)}. Pass the right --kubeconfig or --context. ${OTHERWISE}`;
    }
    case "silent": {
      if (liveMachines?.length === 0) return undefined;
      const shown = liveMachines
        ? `still shows ${running(liveMachines)}`
        : "does not show that its machines are gone";
      return `The cluster may be running: the cloud ${shown}, and it could not be asked (${presence.reason}). ${OTHERWISE}`;
    }
  }
}

function isMachineOf({ name, providerId }: Node, machine: string): boolean {
  const id = machine.toLowerCase().replace(/^\//, "");
  return providerId.toLowerCase().endsWith(`/${id}`) || name === id;
}
