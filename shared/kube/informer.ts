import { isDeepStrictEqual } from "node:util";
import { describeError, errorCode } from "../errors.ts";
import type { Logger } from "../log.ts";
import { backoff, pause, systemClock, Trigger, type Clock } from "../time.ts";
import { isStatus, KubeError } from "./client.ts";
import { listEach, watchEach, type Collection, type KubeObject } from "./list-watch.ts";

/** A watch that ends sooner than this was not a healthy one. */
const STEADY_MS = 900;
/** A starting API server refuses everyone for a moment. A refusal that outlasts this is meant. */
const SETTLED_REFUSAL_MS = 30_000;

export interface InformerOptions<Raw, T> extends Collection {
  /** Keeps only what is needed. An object that gives undefined is treated as absent. */
  readonly project: (raw: Raw) => T | undefined;
  readonly log: Logger;
  /** A watch that is silent for this long is replaced. Default: 30 s. */
  readonly silenceMs?: number;
}

export type ChangeListener<T> = (next: T | undefined, previous: T | undefined) => void;

/** A cache of one collection, kept current by a list and then a watch. Keys are "name" or "namespace/name". */
export class Informer<Raw extends KubeObject, T> {
  readonly #options: InformerOptions<Raw, T>;
  readonly #clock: Clock;
  readonly #entries = new Map<string, { readonly uid: string | undefined; readonly value: T }>();
  readonly #listeners = new Set<ChangeListener<T>>();
  readonly #waiting = new Set<Trigger>();
  #synced = false;
  /** Where the next watch starts. Empty when a list must come first. */
  #resourceVersion = "";
  #trouble: { readonly text: string; readonly since: number } | undefined;

  constructor(options: InformerOptions<Raw, T>) {
    this.#options = options;
    this.#clock = options.clock ?? systemClock;
  }

  get(key: string): T | undefined {
    return this.#entries.get(key)?.value;
  }

  values(): T[] {
    return Array.from(this.#entries.values(), (entry) => entry.value);
  }

  /** Whether a whole list has been read. Until then, absence from the cache means nothing. */
  get hasSynced(): boolean {
    return this.#synced;
  }

  /** Why the cache may be out of date at this moment. */
  get problem(): string | undefined {
    return this.#trouble?.text;
  }

  /**
   * Calls `listener` whenever a projection changes, and returns what stops that. An object that was
   * replaced by another of the same name is a removal and then an addition.
   */
  onChange(listener: ChangeListener<T>): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** Waits for the first whole list. Rejects if `signal` aborts first. */
  async synced(signal: AbortSignal): Promise<void> {
    if (this.#synced) return;
    const trigger = new Trigger(this.#clock);
    this.#waiting.add(trigger);
    await trigger.wait(signal);
    this.#waiting.delete(trigger);
    signal.throwIfAborted();
  }

  /** Keeps the cache current through every failure, and returns when `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    for (let failures = 0; !signal.aborted;) {
      let watchedFrom = Infinity;
      let failure: unknown;
      try {
        if (!this.#resourceVersion) await this.#list(signal);
        await this.#watch(() => (watchedFrom = this.#clock.now()), signal);
      } catch (error) {
        failure = error;
        this.#failed(error, signal);
      }
      if (this.#clock.now() - watchedFrom > STEADY_MS) failures = 0;
      const routine = failure === undefined || isStatus(failure, 410);
      if (failures++ > 0 || !routine) await pause(this.#retryDelay(failures, failure), signal, this.#clock);
    }
  }

  /** Short, to be back within seconds of the API server, and spread, because every agent returns with us. */
  #retryDelay(failures: number, failure: unknown): number {
    const lastedMs = this.#clock.now() - (this.#trouble?.since ?? Infinity);
    const settled = isStatus(failure, 401, 403, 404, 429) && lastedMs > SETTLED_REFUSAL_MS;
    const ownMs =
      backoff(failures, 500, settled ? 10_000 : 2000, this.#clock) * (1 - this.#clock.random() / 2);
    return ownMs + ((failure instanceof KubeError && failure.retryAfterMs) || 0);
  }

  async #list(signal: AbortSignal): Promise<void> {
    const unseen = new Set(this.#entries.keys());
    const visit = (raw: KubeObject) => {
      unseen.delete(keyOf(raw));
      this.#store(raw as Raw);
    };
    this.#resourceVersion = await listEach(this.#options, visit, signal);
    for (const key of unseen) this.#remove(key);
    this.#synced = true;
    for (const trigger of this.#waiting) trigger.fire();
  }

  async #watch(opened: () => void, signal: AbortSignal): Promise<void> {
    const { log, path, silenceMs = 30_000 } = this.#options;
    await watchEach<Raw>(
      this.#options,
      {
        resourceVersion: this.#resourceVersion,
        silenceMs,
        opened: () => {
          opened();
          if (this.#trouble) log.info(`Watching ${path} again`);
          this.#trouble = undefined;
        },
        visit: ({ type, object }) => {
          if (type === "DELETED") this.#remove(keyOf(object));
          else if (type !== "BOOKMARK") this.#store(object);
          this.#resourceVersion = object.metadata?.resourceVersion ?? "";
        },
      },
      signal,
    );
  }

  #failed(error: unknown, signal: AbortSignal): void {
    // After a broken connection the server may be another, or restored: our version could mean nothing to it.
    const resumable = error instanceof KubeError && [401, 403, 429, 503].includes(error.status);
    if (!resumable) this.#resourceVersion = "";
    if (signal.aborted || isStatus(error, 410)) return;
    const silent = errorCode(error) === "UND_ERR_BODY_TIMEOUT";
    const text = silent ? "the connection to the API server went silent" : describeError(error);
    if (text === this.#trouble?.text) return;
    this.#trouble = { text, since: this.#clock.now() };
    this.#options.log.warn(`Cannot watch ${this.#options.path}, and will keep trying: ${text}`);
  }

  #store(raw: Raw): void {
    const key = keyOf(raw);
    const uid = raw.metadata?.uid;
    const value = this.#options.project(raw);
    if (value === undefined || this.#entries.get(key)?.uid !== uid) this.#remove(key);
    const previous = this.get(key);
    if (value === undefined || isDeepStrictEqual(value, previous)) return;
    this.#entries.set(key, { uid, value });
    this.#announce(value, previous);
  }

  #remove(key: string): void {
    const previous = this.get(key);
    if (this.#entries.delete(key)) this.#announce(undefined, previous);
  }

  #announce(next: T | undefined, previous: T | undefined): void {
    for (const listener of this.#listeners) {
      try {
        listener(next, previous);
      } catch (error) {
        this.#options.log.error(`A change in ${this.#options.path} was not handled: ${describeError(error)}`);
      }
    }
  }
}

function keyOf({ metadata }: KubeObject): string {
  if (!metadata?.name) throw new Error("the API server sent an object with no name");
  return metadata.namespace ? `${metadata.namespace}/${metadata.name}` : metadata.name;
}
