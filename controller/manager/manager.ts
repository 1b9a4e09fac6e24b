// The controller's life: check everything, serve health, win the election, run the loops, hand over.
import { loggerFor } from "../../shared/cli/common-flags.ts";
import { UsageError } from "../../shared/errors.ts";
import type { ParsedFlags } from "../../shared/cli/flags.ts";
import { isStatus, type KubeClient } from "../../shared/kube/client.ts";
import { findAccess } from "../../shared/kube/access.ts";
import type { Logger } from "../../shared/log.ts";
import { connectKube } from "../../shared/kube/connect.ts";
import { VERSION } from "../../shared/cli/program.ts";
import { serve } from "../../shared/serving/server.ts";
import { systemClock as clock } from "../../shared/time.ts";
import type { ControllerFlags, ControllerFlagTable } from "../options/flags.ts";
import { checkOptions } from "../options/options.ts";
import type { CloudDefinition } from "../cloud/provider.ts";
import { LiveCloud } from "./reload.ts";
import { loadCloud, problemOf } from "../runtime/load-cloud.ts";
import { registry } from "../metrics.ts";
import { connectAccounts } from "./accounts.ts";
import { recordKubeExchange } from "./process-metrics.ts";
import { Replica, type ReplicaSetup } from "./replica.ts";

const PROGRAM = "cloud-controller-manager";

export async function runManager(
  definition: CloudDefinition,
  parsed: ParsedFlags<ControllerFlagTable>,
  stop: AbortSignal,
): Promise<void> {
  const { flags } = parsed;
  const log = loggerFor(flags);
  const { options, ...checked } = checkOptions(definition, parsed);
  const problems = [...checked.problems];
  const { kube, accounts } = await connect(definition, flags, log).catch(
    (error: unknown): Partial<Clients> => {
      problems.push(problemOf(error));
      return {};
    },
  );

  const replica = kube && new Replica({ kube, accounts, options, log, clock });
  const mayWrite = replica?.mayWrite ?? (() => false);
  const setup = { definition, flags, options, kube, log, clock, mayWrite };
  const loaded = await loadCloud(setup, stop);
  problems.push(...loaded.problems, ...(await filterProblems(kube, options.nodeFilter, stop)));
  for (const warning of [...checked.warnings, ...loaded.warnings]) log.warn(warning);
  if (!kube || !replica || problems.length > 0) throw UsageError.listing("cannot start", problems);

  const { notReady } = replica;
  const metrics = () => registry.metrics();
  const trustsClusterCa = !flags["authentication-skip-lookup"];
  await serve({ flags, program: PROGRAM, kube, log, notReady, metrics, trustsClusterCa }, stop);
  const live = new LiveCloud(setup);
  await live.adopt(loaded, stop);
  void live.follow(stop);
  const loops = Object.entries(options.loops).flatMap(([name, enabled]) => (enabled ? name : []));
  log.info({ version: VERSION, cluster: options.clusterName, loops, dryRun: options.dryRun }, "Started");

  await replica.run(live, stop);
  log.info("Stopped");
}

type Clients = Pick<ReplicaSetup, "kube" | "accounts">;

async function connect({ provider }: CloudDefinition, flags: ControllerFlags, log: Logger): Promise<Clients> {
  const { kubeconfig, master, "kube-api-qps": qps, "kube-api-burst": burst } = flags;
  const client = {
    qps,
    burst,
    userAgent: `${provider}-${PROGRAM}/${VERSION}`,
    onExchange: recordKubeExchange,
  };
  if (!flags["use-service-account-credentials"])
    return { kube: await connectKube({ kubeconfig, master, ...client }) };
  return connectAccounts({ ...client, access: await findAccess({ kubeconfig, master }), provider, log });
}

/** Only the API server knows the selector syntax exactly. If it cannot be asked, the Node watch will complain. */
async function filterProblems(
  kube: KubeClient | undefined,
  selector: string,
  stop: AbortSignal,
): Promise<string[]> {
  if (!kube || !selector) return [];
  const query = new URLSearchParams({ labelSelector: selector, limit: "1" });
  return kube.get(`/api/v1/nodes?${query.toString()}`, stop).then(
    () => [],
    (error: unknown) =>
      isStatus(error, 400) ? [`--node-filter-requirements is not a label selector: ${problemOf(error)}`] : [],
  );
}
