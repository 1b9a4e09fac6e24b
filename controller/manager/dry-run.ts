// --dry-run: `plan`, again at every change, into the log.
import { isDeepStrictEqual } from "node:util";
import type { V1Service } from "@kubernetes/client-node";
import { describeError } from "../../shared/errors.ts";
import { Informer } from "../../shared/kube/informer.ts";
import { backoff, Trigger, pause } from "../../shared/time.ts";
import { ExtraWatches } from "../cluster/extras.ts";
import { differsForLoadBalancers } from "../cluster/node.ts";
import { oldestFirst, toService, type Service } from "../cluster/service.ts";
import type { LoopContext } from "../runtime/context.ts";
import { forecast, type Forecast } from "../commands/forecast.ts";
import { countChanges } from "../commands/render.ts";
import { dryRunWrites } from "./process-metrics.ts";

/** Each round reads the whole cloud, and spends the same quota as the controller that is really at work. */
const REST_MS = 3000;

export async function runDryRun(context: LoopContext): Promise<void> {
  const { cloud, kube, nodes, log, clock, options, signal } = context;
  const trigger = new Trigger(clock);
  const services = new Informer<V1Service, Service>({
    kube,
    log,
    clock,
    path: "/api/v1/services",
    project: (raw) => toService(raw, cloud.inspector.extras),
  });
  const extras = new ExtraWatches(context, cloud.inspector.extras, (key) => {
    if (key === undefined || services.get(key)) trigger.fire();
  });
  let told: Set<string> | undefined;

  /** Logs only what the last round did not. */
  function tell({ changes, problems }: Forecast): void {
    const now = new Set([...changes, ...problems].map((item) => JSON.stringify(item)));
    const isNew = (item: unknown): boolean => !told?.has(JSON.stringify(item));
    for (const { action, kind, name, details } of changes.filter(isNew)) {
      log.info({ details }, `Dry run: would ${action} ${kind} ${name}`);
    }
    for (const { object, reason, message } of problems.filter(isNew)) {
      log.warn({ reason }, `Dry run: ${object}: ${message}`);
    }
    if (told?.symmetricDifference(now).size !== 0) {
      log.info(`Dry run: ${changes.length > 0 ? countChanges(changes) : "no changes"}`);
    }
    told = now;
    for (const action of ["create", "update", "delete"])
      dryRunWrites.set({ action }, changes.filter((change) => change.action === action).length);
  }

  const watching = services.run(signal);
  await Promise.all([services.synced(signal), extras.synced(signal)]).catch(() => undefined);
  // The controller at work keeps writing conditions, which no plan depends on.
  const inputsOf = (service: Service | undefined) => service && [service.uid, service.spec, service.ingress];
  services.onChange((next, previous) => {
    if (!isDeepStrictEqual(inputsOf(next), inputsOf(previous))) trigger.fire();
  });
  const { nodeLabel, nodeLabelsOf } = cloud.inspector.extras;
  /** As of the last round. A Service that has changed since has already asked for another. */
  let selectedBy = new Set<string>();
  const matters = nodeLabelsOf ? (key: string) => selectedBy.has(key) : nodeLabel;
  const stop = nodes.onChange((next, previous) => {
    if (differsForLoadBalancers(next, previous, matters)) trigger.fire();
  });
  for (let failures = 0; !signal.aborted;) {
    const cluster = {
      services: services.values().sort(oldestFirst),
      nodes: nodes.values(),
      ...extras.state(),
    };
    selectedBy = new Set(cluster.services.flatMap((service) => nodeLabelsOf?.(service) ?? []));
    failures = await forecast(context, cluster).then(
      (result) => (tell(result), 0),
      (error: unknown) => {
        if (!signal.aborted) log.warn(`Dry run: cannot plan, and will try again: ${describeError(error)}`);
        return failures + 1;
      },
    );
    const restMs = Math.min(REST_MS, options.cloudResyncMs);
    await pause(restMs, signal, clock);
    await trigger.wait(
      signal,
      failures > 0 ? backoff(failures, 1000, options.cloudResyncMs, clock) : options.cloudResyncMs - restMs,
    );
  }
  stop();
  await watching;
}
