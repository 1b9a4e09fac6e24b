// The running controller's command line, so that nobody has to type it again.
import { readFileSync } from "node:fs";
import type { V1Deployment } from "@kubernetes/client-node";
import type { KubeClient } from "../../shared/kube/client.ts";
import { listEach } from "../../shared/kube/list-watch.ts";

const PROGRAM = /cloud-controller-manager$/;

export interface RunningFlags {
  readonly origin: string;
  readonly argv: readonly string[];
  /** Whether the files that it names are on this machine. */
  readonly local: boolean;
}

/** What follows the controller's name, unless the words are another program's or a subcommand's. */
function flagsIn(words: readonly string[]): string[] | undefined {
  const at = words.findIndex((word) => !/^-|\s/.test(word) && PROGRAM.test(word));
  const argv = words.slice(at + 1);
  return at >= 0 && argv[0]?.startsWith("-") ? argv : undefined;
}

/** In its pod, the controller is process 1. */
export function flagsOfThisPod(): RunningFlags | undefined {
  try {
    const argv = flagsIn(readFileSync("/proc/1/cmdline", "utf8").split("\0").slice(0, -1));
    return argv && { origin: "the controller in this pod", argv, local: true };
  } catch {
    return undefined;
  }
}

/** Finds the Go controller too, which is what `plan` needs before a migration. */
export async function flagsOfController(
  kube: KubeClient,
  signal: AbortSignal,
): Promise<RunningFlags | undefined> {
  const found: RunningFlags[] = [];
  for (const kind of ["Deployment", "DaemonSet"]) {
    const visit = ({ metadata, spec }: Pick<V1Deployment, "metadata" | "spec">): void => {
      for (const { name, command, args = [] } of spec?.template.spec?.containers ?? []) {
        // Only the kubelet can fill in a $(VARIABLE).
        const argv = flagsIn([...(command ?? [name]), ...args])?.filter((word) => !/^--.*=.*\$\(/.test(word));
        if (argv) found.push({ origin: `${kind} kube-system/${metadata?.name ?? ""}`, argv, local: false });
      }
    };
    const path = `/apis/apps/v1/namespaces/kube-system/${kind.toLowerCase()}s`;
    if (found.length === 0) await listEach({ kube, path }, visit, signal);
  }
  // During a migration there may be two. They have to agree on the cluster for either to be believed.
  const identities = found.map(({ argv }) =>
    argv
      .filter((word) => word.startsWith("--cluster-"))
      .sort()
      .join(),
  );
  return new Set(identities).size === 1 ? found[0] : undefined;
}
