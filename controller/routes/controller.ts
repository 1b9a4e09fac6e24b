// The route table's one writer. It wakes when a node's ranges or addresses change, and now and then for drift.
import { describeError } from "../../shared/errors.ts";
import { backoff, pause, Trigger, type Clock } from "../../shared/time.ts";
import type { Node } from "../cluster/node.ts";
import { eventSubject } from "../cluster/node-api.ts";
import type { LoopContext } from "../runtime/context.ts";
import { RouteWriteError, type RouteEdit, type RouteTable, type TableSnapshot } from "../cloud/routes.ts";
import { signature } from "../cloud/route-proof.ts";
import { Batches } from "./batches.ts";
import { Chores, type Chore } from "./chores.ts";
import { DestinationCache } from "./destinations.ts";
import { RouteConditions, type Report } from "./conditions.ts";
import { syncs, unroutable } from "./metrics.ts";
import { NextHopCache, routingIdentity } from "./next-hops.ts";
import { combine, describeUnproven, planRoutes, type RoutePlan } from "./plan.ts";

/** Node changes wake the loop, so reading the table only serves to notice what others did to it. */
const DRIFT_MS = 30_000;

/** Tags that are put back this often are no accident. */
const UPKEEPS_BEFORE_WARNING = 3;

interface Write extends RouteEdit {
  /** The nodes whose edits it holds. */
  readonly names: readonly string[];
  readonly chores: readonly Chore[];
}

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
  readonly #chores: Chores;
  readonly #hops: NextHopCache;
  readonly #destinations: DestinationCache;
  readonly #conditions: RouteConditions;
  readonly #warn: (node: Node, message: string) => void;
  #snapshot: TableSnapshot | undefined;
  #readAt = 0;
  /** When each route was first seen in force. Nothing records that, so after a restart the wait starts over. */
  #seenAt = new Map<string, number>();
  /** By Node UID, the problem last announced. */
  #announced = new Map<string, string>();
  /** The last write, until a read has shown what came of it. */
  #written: Write | undefined;
  #unproven = new Set<string>();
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
    this.#destinations = new DestinationCache(table, this.#trigger.fire, context.clock);
    this.#chores = new Chores(context.clock);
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
      destinationOf: (route) => this.#destinations.get(route),
    });
    syncs.inc();
    const served = [...plan.verdicts.values()].flatMap((item) =>
      item.state === "routed" ? item.routes : [],
    );
    // A route of the user's own stays the user's, even while it serves a node.
    const own = served.filter((route) => nodes.get(route.node));
    this.#destinations.remember(own, snapshot.state === "busy" ? undefined : snapshot.routes);
    const askAt = this.#destinations.refresh(plan.asked, current, signal);
    if (snapshot.state === "settled") this.#review(snapshot);

    const now = this.#clock.now();
    const wanted = this.#wantedChores(snapshot, plan);
    const due = wanted.filter((chore) => this.#chores.dueAt(chore) <= now);
    const stale = due.includes("removals") ? plan.stale : [];
    const { names, retryAt } = this.#batches.choose({ ...plan, stale }, snapshot.routes.length, now);
    this.#report(current, plan);

    if (snapshot.state === "busy") {
      this.#snapshot = undefined;
      return now + backoff(++this.#failures, 500, DRIFT_MS, this.#clock);
    }
    if (names.length === 0 && due.length === 0) {
      this.#failures = 0;
      const choresAt = wanted.map((chore) => this.#chores.dueAt(chore));
      return Math.min(lookupAt, askAt, retryAt, this.#readAt + this.#periodMs, ...choresAt);
    }
    // A chore that has gone wrong goes alone, so that it spoils no node's write.
    const suspect = due.find((chore) => this.#chores.isSuspect(chore));
    const chores = suspect ? [suspect] : due;
    // Someone may have corrected a route by hand; don't undo that on the strength of an old answer.
    const ready = suspect ? [] : this.#hops.expire(names, DRIFT_MS);
    if (ready.length + chores.length === 0) return 0;
    const edit = combine({ ...plan, stale: chores.includes("removals") ? stale : [] }, ready);
    await this.#write(snapshot, { ...edit, names: ready, chores });
    return 0;
  }

  #wantedChores({ state, upkeep }: TableSnapshot, plan: RoutePlan): Chore[] {
    if (state === "settled" && upkeep.length === 0) this.#chores.done("upkeep");
    if (state === "settled" && plan.stale.length === 0 && plan.asked.size === plan.unproven.size)
      this.#chores.done("removals");
    return [
      ...(plan.stale.length > 0 ? (["removals"] as const) : []),
      ...(state !== "absent" && upkeep.length > 0 ? (["upkeep"] as const) : []),
    ];
  }

  /** Counts what the last write did not achieve against that difference. */
  #review({ routes, upkeep }: TableSnapshot): void {
    const { log } = this.#context;
    const written = this.#written;
    this.#written = undefined;
    if (!written) return;
    const present = new Set(routes.map(signature));
    const lost = written.put.filter((route) => !present.has(signature(route)));
    for (const name of new Set(lost.map(({ node }) => node))) this.#batches.undone(name, this.#clock.now());
    const back = written.remove.filter((route) => present.has(signature(route))).map(({ name }) => name);
    if (written.chores.includes("removals") && back.length > 0) {
      this.#chores.setBack("removals");
      log.warn({ routes: back }, "Something has put deleted routes back; will retry");
    }
    const undone = written.chores.includes("upkeep") && upkeep.length > 0;
    if (undone && this.#chores.setBack("upkeep") === UPKEEPS_BEFORE_WARNING) {
      log.warn(
        { table: this.#table.name, differences: upkeep },
        "Something keeps changing the route table's tags, so they are written ever less often. Make the config and the policy agree",
      );
    }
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

  async #write(snapshot: TableSnapshot, write: Write): Promise<void> {
    const { log, signal } = this.#context;
    const { names, chores, remove, put } = write;
    this.#snapshot = undefined;
    this.#destinations.remember(put);
    try {
      await snapshot.write(
        { remove, put, upkeep: chores.includes("upkeep") || snapshot.state === "absent" },
        signal,
      );
    } catch (error) {
      if (error instanceof RouteWriteError && error.kind === "conflict") throw error;
      for (const chore of chores) this.#chores.setBack(chore);
      // No node is blamed until it has been tried without the chores.
      if (chores.length > 0 && names.length > 0) return;
      const size = snapshot.routes.length - remove.length;
      if (names.length > 0 && this.#batches.failed(names, error, size, this.#clock.now())) return;
      throw error;
    }
    this.#written = write;
    this.#batches.succeeded(names);
    this.#failures = 0;
    for (const { name, prefix, nextHop } of remove) log.info({ name, prefix, nextHop }, "Deleted a route");
    for (const { name, prefix, nextHop } of put) log.info({ name, prefix, nextHop }, "Wrote a route");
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
    for (const [route, doubt] of plan.unproven) {
      if (!this.#unproven.has(signature(route))) this.#context.log.warn(describeUnproven(route, doubt));
    }
    this.#unproven = new Set(Array.from(plan.unproven.keys(), signature));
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
