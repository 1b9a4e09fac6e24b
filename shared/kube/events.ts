// Kubernetes Events. They are a courtesy: recording one never blocks, fails or floods.
import { describeError } from "../errors.ts";
import type { Logger } from "../log.ts";
import { truncate } from "../text.ts";
import { backoff, pause, systemClock, type Clock } from "../time.ts";
import { apiPath, isStatus, KubeError, type KubeClient } from "./client.ts";
import { TokenBucket } from "../http/rate-limit.ts";

const MAX_QUEUED = 2000;
const MAX_REMEMBERED = 4096;
const MAX_MESSAGE_LENGTH = 1024;
const MAX_ATTEMPTS = 8;
/** Writes for one object and reason: a burst, then one a minute. A noisy reason can't crowd out another. */
const BURST = 25;
const REFILL_PER_SECOND = 1 / 60;
/** How long to send nothing to a namespace that has forbidden Events. */
const FORBIDDEN_MS = 60_000;

export interface EventSubject {
  readonly kind: string;
  readonly name: string;
  readonly namespace?: string;
  readonly uid: string;
}

export type EventType = "Normal" | "Warning";

export interface EventRecorderOptions {
  readonly kube: KubeClient;
  readonly component: string;
  /** The Node that the reporter runs on, if that matters. */
  readonly host?: string;
  readonly log: Logger;
  readonly clock?: Clock;
  readonly signal: AbortSignal;
}

/** Every occurrence of one message about one object. */
interface Series {
  readonly subject: EventSubject;
  readonly type: EventType;
  readonly reason: string;
  readonly message: string;
  readonly name: string;
  readonly first: Date;
  last: Date;
  count: number;
  created: boolean;
}

export class EventRecorder {
  readonly #options: EventRecorderOptions;
  readonly #clock: Clock;
  readonly #series = new Map<string, Series>();
  readonly #buckets = new Map<string, TokenBucket>();
  readonly #forbiddenUntil = new Map<string, number>();
  readonly #queue = new Set<Series>();
  #sending: Promise<void> | undefined;
  #lastProblem = "";
  #sequence: number;

  constructor(options: EventRecorderOptions) {
    this.#options = { ...options, kube: options.kube.fork() };
    this.#clock = options.clock ?? systemClock;
    this.#sequence = Math.floor(this.#clock.random() * 0x8000);
  }

  /** A repeat raises the count of the Event that is already there. */
  record(subject: EventSubject, type: EventType, reason: string, text: string): void {
    const { kind, name, namespace, uid } = subject;
    const message = truncate(text, MAX_MESSAGE_LENGTH);
    const topic = JSON.stringify([kind, namespace, name, uid, type, reason]);
    const now = this.#clock.date();
    const series = remember(this.#series, topic + message, () => ({
      subject: { kind, name, namespace, uid },
      type,
      reason,
      message,
      name: eventName(name, now, this.#sequence++),
      first: now,
      last: now,
      count: 0,
      created: false,
    }));
    series.count++;
    series.last = now;
    if (this.#queue.has(series) || this.#queue.size >= MAX_QUEUED) return;
    if (
      !remember(this.#buckets, topic, () => new TokenBucket(REFILL_PER_SECOND, BURST, this.#clock)).tryTake()
    )
      return;
    this.#queue.add(series);
    this.#sending ??= this.#drain();
  }

  /** Resolves when all that was recorded has been sent or given up, or the recorder's signal aborts. */
  async flush(): Promise<void> {
    await this.#sending;
  }

  async #drain(): Promise<void> {
    // A Set's iterator also visits what is added on the way.
    for (const series of this.#queue) {
      this.#queue.delete(series);
      await this.#deliver(series);
    }
    this.#sending = undefined;
  }

  async #deliver(series: Series): Promise<void> {
    const { log, signal } = this.#options;
    const namespace = series.subject.namespace ?? "default";
    if (this.#clock.now() < (this.#forbiddenUntil.get(namespace) ?? 0)) return;
    this.#forbiddenUntil.delete(namespace);
    for (let attempt = 1; attempt <= MAX_ATTEMPTS; attempt++) {
      try {
        await this.#write(series, namespace);
        return;
      } catch (error) {
        if (signal.aborted) return;
        const forbidden = isStatus(error, 403);
        if (forbidden) this.#forbiddenUntil.set(namespace, this.#clock.now() + FORBIDDEN_MS);
        const problem = error instanceof KubeError ? `${error.status} ${namespace}` : describeError(error);
        if (problem !== this.#lastProblem) {
          log[forbidden ? "info" : "warn"](`Carrying on without an Event: ${describeError(error)}`);
        }
        this.#lastProblem = problem;
        if (error instanceof KubeError && error.status < 500 && error.status !== 429) return;
        await pause(backoff(attempt, 500, 10_000, this.#clock), signal, this.#clock);
      }
    }
  }

  async #write(series: Series, namespace: string): Promise<void> {
    const { kube, component, host, signal } = this.#options;
    const { subject, type, reason, message, name, count } = series;
    const collection = apiPath`/api/v1/namespaces/${namespace}/events`;
    const progress = { count, lastTimestamp: series.last };
    if (series.created) {
      try {
        await kube.patch(collection + apiPath`/${name}`, "merge", progress, signal);
        return;
      } catch (error) {
        // Events expire after an hour.
        if (!isStatus(error, 404)) throw error;
      }
    }
    const event = {
      metadata: { name, namespace },
      involvedObject: { apiVersion: "v1", ...subject },
      type,
      reason,
      message,
      source: { component, host },
      reportingComponent: component,
      reportingInstance: host,
      firstTimestamp: series.first,
      ...progress,
    };
    await kube.create(collection, event, signal).catch((error: unknown) => {
      // An earlier attempt got through, and its reply was lost.
      if (!isStatus(error, 409)) throw error;
    });
    series.created = true;
  }
}

/** Names sort in the order of recording, which is how kubectl lists Events of the same second. */
function eventName(subject: string, now: Date, sequence: number): string {
  const suffix = now.getTime().toString(16) + (sequence % 0x10000).toString(16).padStart(4, "0");
  return `${subject.slice(0, 230).replace(/[.-]+$/, "")}.${suffix}`;
}

/** Gets or creates an entry, and drops the least recently used one when there are too many. */
function remember<T>(entries: Map<string, T>, key: string, create: () => T): T {
  const entry = entries.get(key) ?? create();
  entries.delete(key);
  entries.set(key, entry);
  if (entries.size > MAX_REMEMBERED) entries.delete(entries.keys().next().value ?? key);
  return entry;
}
