// Gives each Node that has no pod range one block of each cluster range.
import { describeError } from "../../shared/errors.ts";
import { isStatus } from "../../shared/kube/client.ts";
import type { Node } from "../cluster/node.ts";
import type { LoopContext } from "../runtime/context.ts";
import { Allocator } from "./allocator.ts";
import { eventSubject, nodePath, oldestFirst } from "../cluster/node-api.ts";
import { NodeQueue } from "../runtime/work-queue.ts";

const RETRY_EXHAUSTED_MS = 60_000;

export async function runIpam(context: LoopContext): Promise<void> {
  const { cloud, nodes, log, options, signal } = context;
  const { podRanges } = options;
  const kube = context.kube.fork();
  const events = context.events("cidrAllocator");
  const allocator = new Allocator(podRanges);
  const queue = new NodeQueue("node_ipam", context.clock);
  const fromCloud = podRanges.allocator === "CloudAllocator";
  const unserved = new Set<string>();

  const needsRange = (node: Node | undefined): node is Node =>
    node?.podCidrs.length === 0 && !node.deleting && (!fromCloud || node.providerId !== "");

  function track(node: Node | undefined, previous?: Node): void {
    if (previous && !node) {
      allocator.hold(previous.uid, []);
      for (const name of unserved) queue.add(name);
    }
    if (node?.podCidrs.length) allocator.hold(node.uid, node.podCidrs);
    else if (needsRange(node)) queue.add(node.name);
  }

  async function reserve(node: Node): Promise<void> {
    const masks = fromCloud ? await cloud.instances.masks?.(node, signal) : podRanges.masks;
    const current = nodes.get(node.name);
    if (current?.uid !== node.uid || !needsRange(current)) return;
    const problem = allocator.allocate(node.uid, masks ?? {});
    if (!problem) return;
    log.warn({ node: node.name, problem }, "No pod range is available");
    events.record(
      eventSubject(node),
      "Normal",
      "CIDRNotAvailable",
      `No pod range for this node: ${problem}.`,
    );
    unserved.add(node.name);
    queue.add(node.name, RETRY_EXHAUSTED_MS);
  }

  async function assign(name: string): Promise<void> {
    unserved.delete(name);
    const node = nodes.get(name);
    if (!needsRange(node)) return;
    try {
      // A patch that failed may still have been applied, so its blocks stay held and are sent again.
      if (allocator.heldBy(node.uid).length === 0) await reserve(node);
      const podCIDRs = allocator.heldBy(node.uid);
      if (podCIDRs.length === 0 || !needsRange(nodes.get(name))) return;
      const patch = { metadata: { uid: node.uid }, spec: { podCIDR: podCIDRs[0], podCIDRs } };
      await kube.patch(nodePath(node), "merge", patch, signal);
      log.info({ node: name, podCIDRs }, "Assigned pod ranges");
    } catch (error) {
      if (isStatus(error, 404) || signal.aborted) return;
      const message = `Could not assign a pod range, and will retry: ${describeError(error)}`;
      events.record(eventSubject(node), "Normal", "CIDRAssignmentFailed", message);
      throw error;
    }
  }

  for (const node of nodes.values().toSorted(oldestFirst)) track(node);
  const stop = nodes.onChange(track);
  await queue.run("assign a pod range", assign, log, signal).finally(stop);
}
