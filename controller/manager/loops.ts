// Running the loops, and starting them again with each new config.
import { setMaxListeners } from "node:events";
import type { V1Node } from "@kubernetes/client-node";
import type { KubeClient } from "../../shared/kube/client.ts";
import { EventRecorder } from "../../shared/kube/events.ts";
import { Informer } from "../../shared/kube/informer.ts";
import type { Logger } from "../../shared/log.ts";
import { Trigger, type Clock } from "../../shared/time.ts";
import { toNode, type Node } from "../cluster/node.ts";
import type { LoopAccount } from "./accounts.ts";
import { runFacts } from "../nodes/facts.ts";
import { runIpam } from "../nodes/ipam.ts";
import { runLifecycle } from "../nodes/lifecycle.ts";
import type { ControllerOptions } from "../options/options.ts";
import { runRoutes } from "../routes/controller.ts";
import { runServices } from "../services/controller.ts";
import type { Loop, LoopContext } from "../runtime/context.ts";
import type { LiveCloud } from "./reload.ts";

const runDryRun: Loop = async (context) => (await import("./dry-run.ts")).runDryRun(context);

type LoopEntry = readonly [name: string, run: Loop, account: LoopAccount];

function loopsOf({ loops, dryRun }: ControllerOptions): LoopEntry[] {
  if (dryRun) return [["dry-run", runDryRun, "service-controller"]];
  const all: [LoopEntry, boolean][] = [
    [["service", runServices, "service-controller"], loops.services],
    [["route", runRoutes, "route-controller"], loops.routes],
    [["node-ipam", runIpam, "node-controller"], loops.ipam],
    [["cloud-node-lifecycle", runLifecycle, "node-controller"], loops.lifecycle],
    [["node-facts", runFacts, "node-controller"], true],
  ];
  return all.filter(([, enabled]) => enabled).map(([entry]) => entry);
}

export function nodeInformer(
  kube: KubeClient,
  options: ControllerOptions,
  log: Logger,
  clock?: Clock,
): Informer<V1Node, Node> {
  const query = options.nodeFilter ? { labelSelector: options.nodeFilter } : undefined;
  return new Informer({ kube, path: "/api/v1/nodes", query, project: toNode, log, clock });
}

/** Returns when `stop` aborts and every loop has ended. Throws if a loop does. */
export async function runLoops(
  live: Pick<LiveCloud, "current">,
  {
    kubeOf,
    ...shared
  }: Pick<LoopContext, "nodes" | "log" | "clock" | "options"> & {
    kubeOf: (account: LoopAccount) => KubeClient;
  },
  stop: AbortSignal,
): Promise<void> {
  const { nodes, log, clock, options } = shared;
  const recorders = new Map<string, EventRecorder>();
  const eventsOf = (kube: KubeClient) => (component: string) => {
    const recorder =
      recorders.get(component) ?? new EventRecorder({ kube, component, log, clock, signal: stop });
    recorders.set(component, recorder);
    return recorder;
  };
  void nodes.run(stop);
  await nodes.synced(stop).catch(() => undefined);

  while (!stop.aborted) {
    const { cloud, replaced } = live.current;
    const signal = AbortSignal.any([stop, replaced]);
    setMaxListeners(0, signal);
    const start = async ([name, run, account]: LoopEntry) => {
      const kube = kubeOf(account);
      try {
        if (cloud) await run({ ...shared, cloud, kube, events: eventsOf(kube), signal });
      } catch (cause) {
        if (signal.aborted) return;
        log.debug({ err: cause }, `The ${name} controller threw`);
        throw new Error(`the ${name} controller stopped`, { cause });
      }
    };
    // All of the old loops end before any new one starts, so that no resource ever has two writers.
    await Promise.all([...loopsOf(options).map(start), new Trigger(clock).wait(signal)]);
  }
}
