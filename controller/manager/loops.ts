// Running the loops, and starting them again with each new config.
import { setMaxListeners } from "node:events";
import type { V1Node } from "@kubernetes/client-node";
import type { KubeClient } from "../../shared/kube/client.ts";
import { EventRecorder } from "../../shared/kube/events.ts";
import { Informer } from "../../shared/kube/informer.ts";
import type { Logger } from "../../shared/log.ts";
import { Trigger, type Clock } from "../../shared/time.ts";
import { toNode, type Node } from "../cluster/node.ts";
import { runDryRun } from "./dry-run.ts";
import { runFacts } from "../nodes/facts.ts";
import { runIpam } from "../nodes/ipam.ts";
import { runLifecycle } from "../nodes/lifecycle.ts";
import type { ControllerOptions } from "../options/options.ts";
import { runRoutes } from "../routes/controller.ts";
import { runServices } from "../services/controller.ts";
import type { Loop, LoopContext } from "../runtime/context.ts";
import type { LiveCloud } from "./reload.ts";

function loopsOf({ loops, dryRun }: ControllerOptions): [name: string, run: Loop][] {
  if (dryRun) return [["dry-run", runDryRun]];
  const all: [string, Loop, boolean][] = [
    ["service", runServices, loops.services],
    ["route", runRoutes, loops.routes],
    ["node-ipam", runIpam, loops.ipam],
    ["cloud-node-lifecycle", runLifecycle, loops.lifecycle],
    ["node-facts", runFacts, true],
  ];
  return all.filter(([, , enabled]) => enabled).map(([name, run]) => [name, run]);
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
  shared: Pick<LoopContext, "kube" | "nodes" | "log" | "clock" | "options">,
  stop: AbortSignal,
): Promise<void> {
  const { kube, nodes, log, clock, options } = shared;
  const recorders = new Map<string, EventRecorder>();
  const events = (component: string) => {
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
    const start = async (name: string, run: Loop) => {
      try {
        if (cloud) await run({ ...shared, cloud, events, signal });
      } catch (cause) {
        if (signal.aborted) return;
        log.debug({ err: cause }, `The ${name} controller threw`);
        throw new Error(`the ${name} controller stopped`, { cause });
      }
    };
    // All of the old loops end before any new one starts, so that no resource ever has two writers.
    await Promise.all([
      ...loopsOf(options).map(([name, run]) => start(name, run)),
      new Trigger(clock).wait(signal),
    ]);
  }
}
