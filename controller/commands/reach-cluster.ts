// A command's way to the cluster, and the flags of the controller that runs there.
import { parseFlags, type FlagTable, type ParsedFlags } from "../../shared/cli/flags.ts";
import { VERSION } from "../../shared/cli/program.ts";
import { describeError, UsageError } from "../../shared/errors.ts";
import { findAccess, NoClusterError } from "../../shared/kube/access.ts";
import { KubeError, type KubeClient } from "../../shared/kube/client.ts";
import { createKubeClient, transportFor } from "../../shared/kube/connect.ts";
import { retryingReads } from "../../shared/kube/retry.ts";
import type { CloudDefinition } from "../cloud/provider.ts";
import { controllerFlags } from "../options/flags.ts";
import { note } from "./render.ts";
import { flagsOfController, flagsOfThisPod, type RunningFlags } from "./running-flags.ts";

export type Running = RunningFlags & ParsedFlags<FlagTable>;

export interface Reach {
  /** Or why there is none. Some commands can do without. */
  readonly kube: KubeClient | Error;
  readonly running?: Running;
  readonly namespace?: string;
  readonly declaredGone: boolean;
}

export async function reachCluster(
  definition: CloudDefinition,
  { flags }: ParsedFlags<FlagTable>,
  signal: AbortSignal,
): Promise<Reach> {
  const parse = (running: RunningFlags | undefined): Running | undefined => {
    try {
      return running && { ...running, ...parseFlags(controllerFlags(definition), running.argv) };
    } catch (error) {
      note(`The flags of ${running?.origin ?? ""} are not used: ${describeError(error)}`);
      return undefined;
    }
  };
  const pod = parse(flagsOfThisPod());
  // In a controller's pod, the cluster plainly exists.
  if (flags["cluster-is-gone"] && !pod) {
    return { kube: new NoClusterError("--cluster-is-gone was given"), declaredGone: true };
  }
  const text = (name: string) => (flags[name] || pod?.flags[name]) as string | undefined;
  const location = { kubeconfig: text("kubeconfig"), context: text("context"), master: text("master") };
  try {
    const access = await findAccess({ ...location, searchHome: true });
    const userAgent = `${definition.provider}-cloud-controller-manager/${VERSION}`;
    const kube = createKubeClient(retryingReads(await transportFor(access, { userAgent })), {
      qps: -1,
      burst: 1,
    });
    const reached = { namespace: access.namespace, declaredGone: false };
    if (pod) return { ...reached, kube, running: pod };
    return await flagsOfController(kube, signal).then(
      (found) => ({ ...reached, kube, running: parse(found) }),
      // A refusal shows that the cluster is there. After any other failure, asking again would only double the wait.
      (error: unknown) => ({ ...reached, kube: error instanceof KubeError ? kube : (error as Error) }),
    );
  } catch (error) {
    if (!(error instanceof UsageError) || location.kubeconfig) throw error;
    const declaredGone = error instanceof NoClusterError && process.env.KUBECONFIG === "none";
    return { kube: error, running: pod, declaredGone };
  }
}
