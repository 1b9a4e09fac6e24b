// Who goes into each resource's next write. A rejected batch is split until the culprit is alone, and only it waits.
import { backoff, type Clock } from "../../../shared/time.ts";
import { CONTENT, forNodes } from "../plan/types.ts";
import { namePrefixFor } from "../model/names.ts";
import type { Failure } from "./failures.ts";

/** Failures in a row after which a race is worth reporting, and an unclear failure counts as a rejection. */
const PATIENCE = { race: 8, unclear: 3 };

/** So many failed bodies are remembered for each resource. */
const BODIES = 32;

interface Setback {
  readonly failure: Failure;
  readonly rejections: number;
  /** Unset if the requester was not to blame. */
  readonly retryAt: number | undefined;
}

/** A body that has failed lately. */
interface Attempts {
  readonly failure: Failure;
  readonly count: number;
  readonly retryAt: number;
}

interface State {
  /** Parts of a rejected batch, to be tried in this order before anything else. */
  trials: ReadonlySet<string>[];
  readonly setbacks: Map<string, Setback>;

  streak: number;
  lastWasRetry: boolean;
  unprovisioned: string | undefined;
  /** The failure of `CONTENT`. */
  unsound: Failure | undefined;
}

/** What Azure's message would call the requester's part: a Service's rule or frontend, or a node's address. */
const mentionOf = (requester: string): string =>
  requester.startsWith(forNodes("")) ? requester.slice(forNodes("").length) : namePrefixFor(requester);

export class Batches {
  readonly #states = new Map<string, State>();
  /** By resource and digest. They outlast requesters and other writes, which come and go while the body stays. */
  readonly #attempts = new Map<string, Map<string, Attempts>>();
  readonly #clock: Clock;
  readonly #longestWaitMs: number;

  constructor(clock: Clock, longestWaitMs: number) {
    this.#clock = clock;
    this.#longestWaitMs = longestWaitMs;
  }

  selectBatch(resource: string, requesters: readonly string[]): readonly string[] {
    const state = this.#states.get(resource);
    if (!state) return requesters;
    const trial = state.trials
      .map((group) => requesters.filter((requester) => group.has(requester)))
      .find(({ length }) => length > 0);
    if (trial) return trial;
    const now = this.#clock.now();
    const retryAt = (requester: string) => state.setbacks.get(requester)?.retryAt;
    const trusted = requesters.filter((requester) => retryAt(requester) === undefined);
    const due = requesters.filter((requester) => (retryAt(requester) ?? Infinity) <= now);
    // Known culprits never share a write with the others, and the two take turns.
    return trusted.length > 0 && (due.length === 0 || state.lastWasRetry) ? trusted : due;
  }

  failure(resource: string, requester: string): string | undefined {
    const state = this.#states.get(resource);
    const failure = requester === CONTENT ? state?.unsound : state?.setbacks.get(requester)?.failure;
    return failure && [failure.message, failure.trace ?? []].flat().join(" ");
  }

  /** The resources on which the requester has failed, short of those where trying again has not helped. */
  failing(requester: string): string[] {
    const hopeful = ({ setbacks }: State) =>
      (setbacks.get(requester)?.rejections ?? Infinity) < PATIENCE.unclear;
    return [...this.#states].filter(([, state]) => hopeful(state)).map(([resource]) => resource);
  }

  get unprovisioned(): string[] {
    return [...this.#states.values()].flatMap(({ unprovisioned }) => unprovisioned ?? []);
  }

  succeeded(resource: string, requesters: readonly string[], digest: () => string = () => ""): void {
    this.#attempts.get(resource)?.delete(digest());
    const state = this.#states.get(resource);
    if (!state) return;
    Object.assign(state, { streak: 0, lastWasRetry: false, unprovisioned: undefined, unsound: undefined });

    this.#forget(state, requesters);
  }

  /**
   * Whether this very body has failed too often to be sent yet. Its requesters then wait for its next turn: on a
   * Failed resource all ask for the same body, and their retries must not add up.
   */
  isForegone(resource: string, requesters: readonly string[], digest: () => string): boolean {
    const known = this.#attempts.get(resource)?.get(digest());
    if (!known || known.count < PATIENCE.unclear || known.retryAt <= this.#clock.now()) return false;
    this.blame(resource, requesters, known.failure, known.retryAt);
    return true;
  }

  /** Returns how long to leave the whole resource alone. */
  failed(resource: string, requesters: readonly string[], failure: Failure, digest = ""): number {
    const { kind, message } = failure;
    const state = this.#stateOf(resource);
    if (kind === "throttled") return backoff(1, 400, 400, this.#clock);
    state.streak++;
    state.unprovisioned = failure.unprovisioned;
    state.unsound = kind === "rejection" && failure.kept ? failure : undefined;
    if (kind !== "race" && kind !== "outage") this.#count(resource, digest, failure);

    const suspected =
      requesters.every((requester) => state.setbacks.get(requester)?.rejections) || state.trials.length > 0;
    if (
      kind === "race" ||
      kind === "outage" ||
      (kind === "unclear" && state.streak < PATIENCE.unclear && !suspected)
    ) {
      if (kind !== "race" || state.streak >= PATIENCE.race)
        for (const requester of requesters) this.#record(state, requester, failure, false);
      if (kind === "race" && failure.dear) return backoff(state.streak, 500, 60_000, this.#clock);
      return kind === "race"
        ? backoff(state.streak, 20, 10_000, this.#clock)
        : backoff(state.streak, 400, 15_000, this.#clock);
    }
    if (kind === "forbidden" || requesters.length === 1) {
      this.blame(resource, requesters, failure);
      return 0;
    }
    // Azure's message often names the part at fault, which saves the search.
    const words = message.toLowerCase();
    const named = requesters.filter((requester) => words.includes(mentionOf(requester)));
    const suspects = new Set(
      named.length > 0 && named.length < requesters.length
        ? named
        : requesters.slice(Math.ceil(requesters.length / 2)),
    );
    // A failed operation keeps its content, so the next write has to know whose part to take out.
    if (kind === "unclear" || failure.kept)
      for (const requester of requesters) this.#record(state, requester, failure, false);
    this.#leaveTrials(state, requesters);
    state.trials.unshift(new Set(requesters).difference(suspects), suspects);
    return 0;
  }

  blame(resource: string, requesters: readonly string[], failure: Failure, retryAt?: number): void {
    const state = this.#stateOf(resource);
    this.#leaveTrials(state, requesters);
    for (const requester of requesters) this.#record(state, requester, failure, true, retryAt);
    state.lastWasRetry = true;
  }

  /**
   * Forgets the requesters that no longer want anything, so that a corrected Service starts afresh. One that is
   * `undecided` only waits for a read, and will want the same again.
   */
  retain(
    outstanding: ReadonlyMap<string, ReadonlySet<string>>,
    undecided: (requester: string) => boolean = () => false,
  ): void {
    for (const [resource, state] of this.#states) {
      const wanting = outstanding.get(resource);
      const known = [...state.setbacks.keys(), ...state.trials.flatMap((group) => [...group])];
      const done = known.filter((requester) => !wanting?.has(requester) && !undecided(requester));
      if (wanting ?? done.length < known.length) this.#forget(state, done);
      else this.#states.delete(resource);
    }
    const stale = this.#clock.now() - 2 * this.#longestWaitMs;
    for (const [resource, attempts] of this.#attempts) {
      for (const [digest, { retryAt }] of attempts) if (retryAt < stale) attempts.delete(digest);
      if (attempts.size === 0) this.#attempts.delete(resource);
    }
  }

  /** When the next requester's wait ends, by the clock. */
  get nextRetryAt(): number {
    const now = this.#clock.now();
    return this.#states
      .values()
      .flatMap(({ setbacks }) => setbacks.values())
      .reduce((first, { retryAt = now }) => (retryAt > now ? Math.min(first, retryAt) : first), Infinity);
  }

  #stateOf(resource: string): State {
    const state = this.#states.get(resource) ?? {
      trials: [],
      setbacks: new Map(),

      streak: 0,
      lastWasRetry: false,
      unprovisioned: undefined,
      unsound: undefined,
    };
    this.#states.set(resource, state);
    return state;
  }

  #retryAt(failures: number): number {
    return this.#clock.now() + backoff(failures, 2000, this.#longestWaitMs, this.#clock);
  }

  #count(resource: string, digest: string, failure: Failure): void {
    const attempts = this.#attempts.get(resource) ?? new Map<string, Attempts>();
    this.#attempts.set(resource, attempts);
    const count = (attempts.get(digest)?.count ?? 0) + 1;
    attempts.delete(digest);
    attempts.set(digest, { failure, count, retryAt: this.#retryAt(count - 1) });
    if (attempts.size > BODIES) attempts.delete(attempts.keys().next().value ?? "");
  }

  #record({ setbacks }: State, requester: string, failure: Failure, blamed: boolean, retryAt?: number): void {
    const earlier = setbacks.get(requester);
    const rejections = (earlier?.rejections ?? 0) + Number(blamed);
    setbacks.set(requester, {
      // New request IDs alone would make a new Event of every attempt.
      failure: earlier?.failure.message === failure.message ? earlier.failure : failure,
      rejections,
      retryAt: blamed ? (retryAt ?? this.#retryAt(rejections)) : earlier?.retryAt,
    });
  }

  #forget(state: State, requesters: readonly string[]): void {
    this.#leaveTrials(state, requesters);
    for (const requester of requesters) state.setbacks.delete(requester);
  }

  #leaveTrials(state: State, requesters: readonly string[]): void {
    const leaving = new Set(requesters);
    state.trials = state.trials.map((group) => group.difference(leaving)).filter(({ size }) => size > 0);
  }
}
