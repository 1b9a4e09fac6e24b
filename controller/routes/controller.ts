// The route table's one writer. It wakes when a node's ranges or addresses change, and now and then for drift.
import { describeError } from "../../shared/errors.ts";
import { backoff, pause, Trigger, type Clock } from "../../shared/time.ts";
import type { Node } from "../cluster/node.ts";
import { eventSubject } from "../cluster/node-api.ts";
import type { LoopContext } from "../runtime/context.ts";
import { Batches } from "./batches.ts";
import { RouteConditions, type Report } from "./conditions.ts";
import { syncs, unroutable } from "./metrics.ts";
import { NextHopCache, routingIdentity } from "./next-hops.ts";
import { combine, planRoutes, type RoutePlan } from "./plan.ts";
import { RouteWriteError, type Route, type RouteTable, type TableSnapshot } from "../cloud/routes.ts";

/** Node changes wake the loop, so reading the table only serves to notice what others did to it. */
const DRIFT_MS = 30_000;

const signature = ({ name, prefix, nextHop }: Route): string => `${name} ${prefix} ${nextHop}`.toLowerCase();

export async function runRoutes(context: LoopContext): Promise<void> {
  if (context.cloud.routes) await new RouteController(context, context.cloud.routes).run();
}

class RouteController {
  readonly #context: LoopContext;
  readonly #table: RouteTable;
  readonly #periodMs: number;
  readonly #clock: Clock;
  readonly #trigger: Trigger;
  readonly #batches: Batches;
  readonly #hops: NextHopCache;
  readonly #conditions: RouteConditions;
  readonly #warn: (node: Node, message: string) => void;
  #snapshot: TableSnapshot | undefined;
  #readAt = 0;
  /** When each route was first seen in force. Nothing records that, so after a restart the wait starts over. */
  #seenAt = new Map<string, number>();
  /** By Node UID, the problem last announced. */
  #announced = new Map<string, string>();
  #failures = 0;

  constructor(context: LoopContext, table: RouteTable) {
    const events = context.events("route_controller");
    this.#context = context;
    this.#table = table;
    this.#clock = context.clock;
    this.#trigger = new Trigger(context.clock);
    this.#batches = new Batches(context.clock);
    this.#periodMs = Math.min(context.options.cloudResyncMs, DRIFT_MS);
    this.#hops = new NextHopCache(table, this.#trigger.fire, context.clock);
    this.#conditions = new RouteConditions(context);
    this.#warn = (node, message) =>
      events.record(eventSubject(node), "Warning", "FailedToCreateRoute", message);
  }

  async run(): Promise<void> {
    const stop = this.#context.nodes.onChange((node, previous) => {
      const name = (node ?? previous)?.name ?? "";
      if (node && previous && routingIdentity(node, this.#table) === routingIdentity(previous, this.#table)) {
        this.#conditions.check(name);
      } else {
        this.#conditions.withdraw(name);
        this.#trigger.fire();
      }
    });
    await Promise.all([this.#loop(), this.#conditions.run()]).finally(stop);
    unroutable.set(0);
  }

  async #loop(): Promise<void> {
    const { log, options, signal } = this.#context;
    const retry = async (error: unknown): Promise<void> => {
      if (signal.aborted) return;
      const conflict = error instanceof RouteWriteError && error.kind === "conflict";
      log[conflict ? "info" : "warn"](
        { error: describeError(error) },
        "Could not update the routes; will retry",
      );
      await pause(backoff(++this.#failures, 200, options.routePeriodMs, this.#clock), signal, this.#clock);
    };
    while (!signal.aborted) {
      await this.#pass().then((wakeAt) => this.#trigger.wait(signal, wakeAt - this.#clock.now()), retry);
    }
  }

  /** Returns when the next pass is due. */
  async #pass(): Promise<number> {
    const { nodes, options, signal } = this.#context;
    // The lookups run while the table is read.
    this.#hops.refresh(nodes.values(), signal);
    const snapshot = await this.#read();
    // One write for all beats one for the first answer and another for the rest.
    await this.#hops.gather(signal);
    const current = nodes.values();
    const lookupAt = this.#hops.refresh(current, signal);

    const plan = planRoutes({
      nodes: current,
      routes: snapshot.routes,
      clusterRanges: options.podRanges.cluster,
      naming: this.#table,
      hopsOf: (node) => this.#hops.get(node),
    });
    syncs.inc();
    const { names, retryAt } = this.#batches.choose(plan, snapshot.routes.length, this.#clock.now());
    this.#report(current, plan);

    if (snapshot.state === "busy") {
      this.#snapshot = undefined;
      return this.#clock.now() + backoff(++this.#failures, 500, DRIFT_MS, this.#clock);
    }
    const upkeep = snapshot.state !== "absent" && snapshot.upkeep.length > 0;
    if (names.length === 0 && plan.stale.length === 0 && !upkeep) {
      this.#failures = 0;
      return Math.min(lookupAt, retryAt, this.#readAt + this.#periodMs);
    }
    // Someone may have corrected a route by hand; don't undo that on the strength of an old answer.
    if (!this.#hops.expire(names, DRIFT_MS)) await this.#write(snapshot, plan, names);
    return 0;
  }

  async #read(): Promise<TableSnapshot> {
    const { nodes, signal } = this.#context;
    if (this.#snapshot && this.#clock.now() < this.#readAt + this.#periodMs) return this.#snapshot;
    const snapshot = await this.#table.read(signal).catch((error: unknown) => {
      const message = `The route table could not be read: ${describeError(error)}`;
      const waiting = nodes.values().filter((node) => node.networkUnavailable?.status === "True");
      for (const node of signal.aborted ? [] : waiting) this.#announce(node, message, this.#announced);
      throw error;
    });
    this.#readAt = this.#clock.now();
    const first = snapshot.state === "settled" ? this.#readAt : Infinity;
    const seen = snapshot.routes.map(signature);
    this.#seenAt = new Map(seen.map((key) => [key, Math.min(this.#seenAt.get(key) ?? Infinity, first)]));
    return (this.#snapshot = snapshot);
  }

  async #write(snapshot: TableSnapshot, plan: RoutePlan, names: readonly string[]): Promise<void> {
    const { log, signal } = this.#context;
    const edit = combine(plan, names);
    this.#snapshot = undefined;
    try {
      await snapshot.write(edit, signal);
    } catch (error) {
      const size = snapshot.routes.length - plan.stale.length;
      if (this.#batches.failed(names, error, size, this.#clock.now())) return;
      throw error;
    }
    this.#batches.succeeded();
    this.#failures = 0;
    for (const { name, prefix, nextHop } of edit.remove)
      log.info({ name, prefix, nextHop }, "Deleted a route");
    for (const { name, prefix, nextHop } of edit.put) log.info({ name, prefix, nextHop }, "Wrote a route");
  }

  #report(nodes: readonly Node[], plan: RoutePlan): void {
    const reports = new Map<string, Report>();
    const announced = new Map<string, string>();
    for (const node of nodes) {
      const { name, uid } = node;
      const verdict = plan.verdicts.get(name);
      const problem = verdict?.state === "unroutable" ? verdict.problem : this.#batches.problemOf(name);
      if (verdict?.state === "routed") {
        const since = verdict.routes.map((route) => this.#seenAt.get(signature(route)) ?? Infinity);
        const from = Math.max(0, ...since.map((time) => time + this.#table.propagationMs));
        if (from < Infinity) reports.set(name, { uid, routed: true, from });
      } else if (problem !== undefined || verdict?.state === "rangeless") {
        reports.set(name, { uid, routed: false, from: 0 });
        if (problem) this.#announce(node, problem, announced);
      }
    }
    this.#announced = announced;
    unroutable.set(announced.size);
    this.#conditions.update(reports);
  }

  #announce(node: Node, problem: string, announced: Map<string, string>): void {
    if (this.#announced.get(node.uid) !== problem) {
      this.#context.log.warn({ node: node.name, problem }, "A node has no route");
      this.#warn(node, problem);
    }
    announced.set(node.uid, problem);
  }
}
