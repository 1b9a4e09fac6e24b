// Who goes into each resource's next write. A rejected batch is split until the culprit is alone, and only it waits.
import { backoff } from "../../../shared/time.ts";
import { namePrefixFor } from "../model/names.ts";
import type { FailureKind } from "./failures.ts";

/** Failures in a row after which a race is worth reporting, and an unclear failure counts as a rejection. */
const PATIENCE = { race: 8, unclear: 3 };

interface Failure {
  readonly message: string;
  readonly rejections: number;
  /** Unset if the requester was not to blame. */
  readonly retryAt: number | undefined;
}

interface State {
  /** Parts of a rejected batch, to be tried in this order before anything else. */
  trials: string[][];
  readonly failures: Map<string, Failure>;
  streak: number;
  lastWasRetry: boolean;
}

export class Batches {
  readonly #states = new Map<string, State>();

  selectBatch(resource: string, requesters: readonly string[], now: number): readonly string[] {
    const state = this.#states.get(resource);
    if (!state) return requesters;
    const trial = state.trials
      .map((group) => group.filter((requester) => requesters.includes(requester)))
      .find(({ length }) => length > 0);
    if (trial) return trial;
    const retryAt = (requester: string) => state.failures.get(requester)?.retryAt;
    const trusted = requesters.filter((requester) => retryAt(requester) === undefined);
    const due = requesters.filter((requester) => (retryAt(requester) ?? Infinity) <= now);
    // Known culprits never share a write with the others, and the two take turns.
    return trusted.length > 0 && (due.length === 0 || state.lastWasRetry) ? trusted : due;
  }

  failure(resource: string, requester: string): string | undefined {
    return this.#states.get(resource)?.failures.get(requester)?.message;
  }

  /** The resources on which the requester has failed, short of those where trying again has not helped. */
  failing(requester: string): string[] {
    const hopeful = ({ failures }: State) =>
      (failures.get(requester)?.rejections ?? Infinity) < PATIENCE.unclear;
    return [...this.#states].filter(([, state]) => hopeful(state)).map(([resource]) => resource);
  }

  succeeded(resource: string, requesters: readonly string[]): void {
    const state = this.#states.get(resource);
    if (!state) return;
    state.streak = 0;
    state.lastWasRetry = false;
    this.#leaveTrials(state, requesters);
    for (const requester of requesters) state.failures.delete(requester);
  }

  /** Returns how long to leave the whole resource alone. */
  failed(
    resource: string,
    requesters: readonly string[],
    kind: FailureKind,
    message: string,
    now: number,
  ): number {
    const state = this.#states.get(resource) ?? {
      trials: [],
      failures: new Map<string, Failure>(),
      streak: 0,
      lastWasRetry: false,
    };
    this.#states.set(resource, state);
    state.streak++;
    const record = (requester: string, blamed: boolean) => {
      const earlier = state.failures.get(requester);
      const rejections = (earlier?.rejections ?? 0) + Number(blamed);
      state.failures.set(requester, {
        message,
        rejections,
        retryAt: blamed ? now + backoff(rejections, 2000, 300_000) : earlier?.retryAt,
      });
    };

    if (kind === "race" || kind === "outage" || (kind === "unclear" && state.streak < PATIENCE.unclear)) {
      if (kind !== "race" || state.streak >= PATIENCE.race)
        for (const requester of requesters) record(requester, false);
      return kind === "race" ? backoff(state.streak, 20, 10_000) : backoff(state.streak, 400, 15_000);
    }
    this.#leaveTrials(state, requesters);
    if (kind === "forbidden" || requesters.length === 1) {
      for (const requester of requesters) record(requester, true);
      state.lastWasRetry = true;
      return 0;
    }
    // Azure's message often names the rule or frontend at fault, which saves the search.
    const named = requesters.filter((requester) => message.toLowerCase().includes(namePrefixFor(requester)));
    const suspects =
      named.length > 0 && named.length < requesters.length
        ? named
        : requesters.slice(Math.ceil(requesters.length / 2));
    state.trials.unshift(
      requesters.filter((requester) => !suspects.includes(requester)),
      suspects,
    );
    return 0;
  }

  /** Forgets the requesters that no longer want anything, so that a corrected Service starts afresh. */
  retain(outstanding: ReadonlyMap<string, ReadonlySet<string>>): void {
    for (const [resource, state] of this.#states) {
      const wanting = outstanding.get(resource);
      const gone = [...state.failures.keys(), ...state.trials.flat()].filter(
        (requester) => !wanting?.has(requester),
      );
      this.#leaveTrials(state, gone);
      for (const requester of gone) state.failures.delete(requester);
      if (!wanting) this.#states.delete(resource);
    }
  }

  /** The time until a requester's wait ends. */
  nextRetry(now: number): number {
    const waits = this.#states
      .values()
      .flatMap(({ failures }) => failures.values())
      .map(({ retryAt = 0 }) => retryAt - now);
    return waits.filter((wait) => wait > 0).reduce((a, b) => Math.min(a, b), Infinity);
  }

  #leaveTrials(state: State, requesters: readonly string[]): void {
    state.trials = state.trials
      .map((group) => group.filter((requester) => !requesters.includes(requester)))
      .filter(({ length }) => length > 0);
  }
}
