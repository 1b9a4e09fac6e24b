import { describeError } from "../../shared/errors.ts";
import { backoff, systemClock, type Clock } from "../../shared/time.ts";
import type { RoutePlan } from "./plan.ts";
import { RouteWriteError } from "../cloud/routes.ts";

const FULL_REMEDY = "Delete unused routes, or use a network plugin that needs none";
const UNDONE =
  "Its route was written, and something has changed it again. Look for a policy or another controller that writes the route table";

interface Setback {
  readonly problem: string;
  /** How often the cloud has refused this node alone. */
  readonly refusals: number;
  readonly retryAt: number;
}

/** Chooses the nodes for each write: all that wait, until the cloud refuses; then halves, to find the culprit. */
export class Batches {
  #limit = Infinity;
  #culpritsTurn = false;
  readonly #setbacks = new Map<string, Setback>();
  #full: { readonly size: number; readonly problem: string; readonly until: number } | undefined;
  readonly #clock: Clock;

  constructor(clock = systemClock) {
    this.#clock = clock;
  }

  /** Why a node that is waiting for its routes has not got them. */
  problemOf(name: string): string | undefined {
    return this.#setbacks.get(name)?.problem;
  }

  /** The nodes to write now, given a table of `size` routes, and when those held back are due. */
  choose(
    plan: Pick<RoutePlan, "stale" | "edits" | "verdicts">,
    size: number,
    now: number,
  ): { names: string[]; retryAt: number } {
    for (const name of this.#setbacks.keys()) {
      if (plan.verdicts.get(name)?.state !== "pending" && !plan.edits.has(name)) this.#setbacks.delete(name);
    }
    const full = this.#full && now < this.#full.until ? this.#full : undefined;
    let room = full ? full.size - size + plan.stale.length : Infinity;
    let retryAt = Infinity;
    const [fresh, refused]: [string[], string[]] = [[], []];
    for (const [name, { added }] of plan.edits) {
      const setback = this.#setbacks.get(name);
      if (setback && setback.retryAt > now) {
        retryAt = Math.min(retryAt, setback.retryAt);
      } else if (full && added > Math.max(room, 0)) {
        this.#setbacks.set(name, { refusals: setback?.refusals ?? 0, retryAt: 0, problem: full.problem });
        retryAt = Math.min(retryAt, full.until);
      } else {
        room -= added;
        (setback?.refusals ? refused : fresh).push(name);
      }
    }
    // A full table is later probed with one node, not with all that wait.
    if (fresh.length === 0) this.#limit = full ? 1 : Infinity;
    // A known culprit goes alone. It takes turns with the others, so that nodes which keep joining don't starve it.
    const dueAt = (name: string) => this.#setbacks.get(name)?.retryAt ?? 0;
    const culprit = refused.sort((a, b) => dueAt(a) - dueAt(b)).slice(0, 1);
    const alone = fresh.length === 0 || (this.#culpritsTurn && culprit.length > 0);
    return { names: alone ? culprit : fresh.slice(0, this.#limit), retryAt };
  }

  succeeded(names: readonly string[]): void {
    this.#passTurn(names);
    this.#limit *= 2;
  }

  /** The cloud accepted the node's routes, and the table does not have them. */
  undone(name: string, now: number): void {
    const refusals = (this.#setbacks.get(name)?.refusals ?? 0) + 1;
    const retryAt = now + backoff(refusals, 2000, 300_000, this.#clock);
    this.#setbacks.set(name, { problem: UNDONE, refusals, retryAt });
  }

  #passTurn(names: readonly string[]): void {
    this.#culpritsTurn = !names.some((name) => this.#setbacks.get(name)?.refusals);
  }

  /** Returns true if this narrowed things down, so that the next write need not wait. */
  failed(names: readonly string[], error: unknown, size: number, now: number): boolean {
    const kind = error instanceof RouteWriteError ? error.kind : undefined;
    if (kind === "conflict") return false;
    this.#passTurn(names);
    if (kind && names.length > 1) {
      this.#limit = Math.ceil(names.length / 2);
      return true;
    }
    const reason = describeError(error).replace(/\.$/, "");
    const problem =
      kind === "full"
        ? `The route table is full at ${size} routes (${reason}). ${FULL_REMEDY}`
        : `The route table could not be written: ${reason}`;
    for (const name of names) {
      const refusals = (this.#setbacks.get(name)?.refusals ?? 0) + (kind ? 1 : 0);
      const retryAt = kind ? now + backoff(refusals, 2000, 300_000, this.#clock) : 0;
      this.#setbacks.set(name, { problem, refusals, retryAt });
    }
    if (kind === "full") this.#full = { size, problem, until: now + 300_000 };
    return false;
  }
}
