// Deletes the Nodes whose machines are gone, and taints the others while their machines are shut down.
import { describeError } from "../../shared/errors.ts";
import { isStatus } from "../../shared/kube/client.ts";
import { pause } from "../../shared/time.ts";
import { toNode, type Node } from "../cluster/node.ts";
import type { LoopContext } from "../runtime/context.ts";
import type { InstanceState } from "../cloud/instances.ts";
import { eventSubject, nodePath, readNode } from "../cluster/node-api.ts";
import { NodeQueue } from "../runtime/work-queue.ts";
import { planTaints } from "./taints.ts";

// Clouds limit reads per machine, so a node that stays down is asked about less often.
const EAGER_ROUNDS = 12;
const SLOW_EVERY = 4;

interface Answer {
  /** The Node as it was before the cloud was asked. */
  readonly node: Node;
  readonly state: InstanceState;
}

export async function runLifecycle(context: LoopContext): Promise<void> {
  const { nodes, log, clock, options, signal } = context;
  const { instances } = context.cloud;
  const kube = context.kube.fork();
  const events = context.events("cloud-node-lifecycle-controller");
  const queue = new NodeQueue("node_lifecycle", context.clock);
  const answers = new Map<string, Answer>();
  /** By UID, how many rounds each node has been down. */
  let rounds = new Map<string, number>();

  const taintsFor = (node: Node, state?: InstanceState, taints = node.taints) =>
    planTaints(taints, { ready: node.ready, state }, instances.liftsOutOfService);

  function track(node: Node | undefined): void {
    if (!node) return;
    if (node.ready) rounds.delete(node.uid);
    if (taintsFor(node)) queue.add(node.name);
  }

  async function checkMachines(round: number): Promise<void> {
    const down = nodes.values().filter((node) => !node.ready);
    rounds = new Map(down.map(({ uid }) => [uid, (rounds.get(uid) ?? 0) + 1]));
    const due = down.filter(({ uid }) => round % SLOW_EVERY === 0 || (rounds.get(uid) ?? 0) <= EAGER_ROUNDS);
    if (due.length === 0) return;
    const states = await instances.states(due, signal);
    for (const node of due) {
      const state = states.get(node.name) ?? "unknown";
      if (state === "gone" ? node.deleting : !taintsFor(node, state)) continue;
      answers.set(node.name, { node, state });
      queue.add(node.name);
    }
  }

  async function act(name: string): Promise<void> {
    // An answer is used once. If acting on it fails, the next round brings a fresh one.
    const answer = answers.get(name);
    answers.delete(name);
    const cached = nodes.get(name);
    const raw = cached && (await readNode(kube, cached, signal));
    if (!raw) return;
    const node = toNode(raw);
    const current = answer?.node.uid === node.uid && answer.node.providerId === node.providerId;
    const state = current ? answer.state : undefined;
    if (state === "gone" && !node.ready) return remove(node);
    const taints = taintsFor(node, state, raw.spec?.taints);
    if (!taints) return;
    const patch = { metadata: { resourceVersion: raw.metadata?.resourceVersion }, spec: { taints } };
    await kube.patch(nodePath(node), "merge", patch, signal);
    log.info(
      { node: name },
      node.ready || state === "running"
        ? "Untainted a node that is back"
        : "Tainted a node that is shut down",
    );
  }

  async function remove(node: Node): Promise<void> {
    const subject = eventSubject(node);
    events.record(
      subject,
      "Normal",
      "DeletingNode",
      `Deleting node ${node.name}: its machine no longer exists.`,
    );
    try {
      await kube.delete(nodePath(node), { preconditions: { uid: node.uid } }, signal);
      log.info({ node: node.name, providerID: node.providerId }, "Deleted a Node whose machine is gone");
    } catch (error) {
      if (isStatus(error, 404, 409) || signal.aborted) return;
      events.record(subject, "Warning", "DeletingNodeFailed", `Could not delete it: ${describeError(error)}`);
      throw error;
    }
  }

  async function monitor(): Promise<void> {
    for (let round = 0; !signal.aborted; round++) {
      await checkMachines(round).catch((error: unknown) => {
        if (!signal.aborted)
          log.warn({ error: describeError(error) }, "Could not check on nodes that are not ready");
      });
      await pause(options.nodeMonitorPeriodMs, signal, clock);
    }
  }

  for (const node of nodes.values()) track(node);
  const stop = nodes.onChange(track);
  await Promise.all([monitor(), queue.run("update a Node from its machine", act, log, signal)]).finally(stop);
}
