import { isStatus, type KubeClient } from "../../shared/kube/client.ts";
import type { Node } from "../cluster/node.ts";
import { nodePath } from "../cluster/node-api.ts";
import { NodeQueue } from "../runtime/work-queue.ts";
import type { LoopContext } from "../runtime/context.ts";

const ROUTED = { status: "False", reason: "RouteCreated", message: "RouteController created a route" };
const UNROUTED = {
  status: "True",
  reason: "NoRouteCreated",
  message: "RouteController failed to create a route",
};

/** What a Node's NetworkUnavailable condition should say, and from when. */
export interface Report {
  readonly uid: string;
  readonly routed: boolean;
  /** On the monotonic clock. */
  readonly from: number;
}

/** Keeps NetworkUnavailable in step with the reports. It runs beside the writer, so no wait holds up a route. */
export class RouteConditions {
  readonly #context: LoopContext;
  readonly #kube: KubeClient;
  readonly #queue: NodeQueue;
  #reports = new Map<string, Report>();

  constructor(context: LoopContext) {
    this.#context = context;
    this.#kube = context.kube.fork();
    this.#queue = new NodeQueue("route_conditions", context.clock);
  }

  run(): Promise<void> {
    const { log, signal } = this.#context;
    return this.#queue.run("set NetworkUnavailable", (name) => this.#write(name), log, signal);
  }

  /** Replaces all reports. A node that has none is left as it is. */
  update(reports: Map<string, Report>): void {
    const before = this.#reports;
    this.#reports = reports;
    for (const [name, { uid, routed, from }] of reports) {
      const old = before.get(name);
      if (old?.uid !== uid || old.routed !== routed || old.from !== from) this.check(name);
    }
  }

  /** For a node whose report was about other ranges or addresses than it now has. */
  withdraw(name: string): void {
    this.#reports.delete(name);
  }

  check(name: string): void {
    if (this.#unmet(this.#context.nodes.get(name))) this.#queue.add(name);
  }

  #unmet(node: Node | undefined): Report | undefined {
    const report = node && this.#reports.get(node.name);
    if (!report || report.uid !== node.uid) return undefined;
    const { status, reason } = report.routed ? ROUTED : UNROUTED;
    const met = node.networkUnavailable?.status === status && node.networkUnavailable.reason === reason;
    return met ? undefined : report;
  }

  async #write(name: string): Promise<void> {
    const { nodes, log, clock, signal } = this.#context;
    const node = nodes.get(name);
    const report = this.#unmet(node);
    if (!node || !report) return;
    const remainingMs = report.from - clock.now();
    if (remainingMs > 0) {
      this.#queue.add(name, Math.min(remainingMs, 3_600_000));
      return;
    }
    const wanted = report.routed ? ROUTED : UNROUTED;
    const now = clock.date().toISOString();
    const transition = node.networkUnavailable?.status === wanted.status ? {} : { lastTransitionTime: now };
    const condition = { type: "NetworkUnavailable", ...wanted, lastHeartbeatTime: now, ...transition };
    const patch = { metadata: { uid: node.uid }, status: { conditions: [condition] } };
    try {
      await this.#kube.patch(`${nodePath(node)}/status`, "strategic", patch, signal);
      log.info({ node: name }, `Set NetworkUnavailable to ${wanted.status}`);
    } catch (error) {
      if (!isStatus(error, 404)) throw error;
    }
  }
}
