// A namespace of verify's own, and the life of each Service in it.
import { randomBytes } from "node:crypto";
import type { CoreV1Event, V1Service } from "@kubernetes/client-node";
import { describeError } from "../../../shared/errors.ts";
import { apiPath, isStatus } from "../../../shared/kube/client.ts";
import { backoff, pause, systemClock } from "../../../shared/time.ts";
import type { Cloud, CloudDefinition } from "../../cloud/provider.ts";
import { toService, type Service } from "../../cluster/service.ts";
import type { ClusterState } from "../../cluster/state.ts";
import type { Session } from "../session.ts";
import type { Interruptions } from "./interruptions.ts";
import { addressesOf, faultsOfServed, remainsOf } from "./judge.ts";
import { EDITS, manifestOf, type Exposure, type StepName } from "./steps.ts";

/** The first interruption does not cut a write short, or it could land after the removal. */
const WRITE_LIMIT_MS = 30_000;
/** Two Ctrl-Cs in quick succession must still let the deletions out. */
const LAST_WRITES_MS = 1000;
const MAX_POLL_MS = 5000;

export interface StepResult {
  readonly service: string;
  readonly step: StepName;
  readonly ok: boolean;
  readonly seconds: number;
  readonly problems: readonly string[];
}

type Check = (signal: AbortSignal) => Promise<string[]>;

interface Setup {
  readonly session: Session;
  readonly cloud: Cloud;
  readonly definition: CloudDefinition;
  readonly interruptions: Interruptions;
  readonly timeoutMs: number;
}

function unlessAbsent(error: unknown): undefined {
  if (!isStatus(error, 404)) throw error;
}

export class Trial {
  /** Chosen here, so that it is known even if the answer to its creation is lost. */
  readonly namespace = `cloud-verify-${randomBytes(4).toString("hex")}`;
  /** What the deleted Services have left on purpose. */
  readonly kept: string[] = [];
  readonly #path = apiPath`/api/v1/namespaces/${this.namespace}`;
  readonly #session: Session;
  readonly #cloud: Cloud;
  readonly #definition: CloudDefinition;
  readonly #interruptions: Interruptions;
  readonly #noMoreWrites = new AbortController();
  readonly #timeoutMs: number;
  /** By name, each Service that may exist or have left something, as it was last seen. */
  readonly #made = new Map<string, Service | undefined>();
  #opened = false;

  constructor({ session, cloud, definition, interruptions, timeoutMs }: Setup) {
    interruptions.second.addEventListener("abort", () =>
      setTimeout(() => this.#noMoreWrites.abort(), LAST_WRITES_MS),
    );
    this.#definition = definition;
    this.#interruptions = interruptions;
    this.#session = session;
    this.#cloud = cloud;
    this.#timeoutMs = timeoutMs;
  }

  async open(): Promise<void> {
    const metadata = { name: this.namespace, labels: { "app.kubernetes.io/name": "cloud-verify" } };
    this.#opened = true;
    try {
      await this.#session.kube().create("/api/v1/namespaces", { metadata }, this.#writing());
    } catch (cause) {
      if (isStatus(cause, 400, 401, 403, 409, 422)) this.#opened = false;
      throw new Error(`cannot create namespace ${this.namespace}`, { cause });
    }
  }

  /** Each step is taken only when the caller asks for its result. */
  async *steps(name: Exposure): AsyncGenerator<StepResult> {
    const signal = this.#interruptions.first;
    const kube = this.#session.kube();
    const manifest = manifestOf(this.#definition.internalKey, name);
    const path = this.#pathOf(name);
    const take = async (step: StepName, write: () => Promise<unknown>, check: Check) => {
      signal.throwIfAborted();
      const start = systemClock.now();
      await write();
      const deadline = systemClock.now() + this.#timeoutMs;
      const faults = await this.#until(check, signal, () => deadline);
      const seconds = Math.round((systemClock.now() - start) / 100) / 10;
      const problems = faults.length > 0 ? [...faults, ...(await this.#warnings(name, signal))] : [];
      return { service: name, step, ok: faults.length === 0, seconds, problems };
    };

    const create = async () => {
      this.#made.set(name, undefined);
      this.#made.set(name, toService(await kube.create(`${this.#path}/services`, manifest, this.#writing())));
    };
    yield await take("create", create, this.#served(name, []));
    const addresses = addressesOf(this.#made.get(name) ?? { ingress: [] });
    for (const { step, spec } of EDITS)
      yield await take(
        step,
        () => kube.patch(path, "merge", { spec }, this.#writing()),
        this.#served(name, addresses),
      );
    yield await take("delete", () => kube.delete(path, {}, this.#writing()), this.#deleted(name));
  }

  /**
   * Deletes all that was made, and returns what is left. `onWait` is told what is still there. After an
   * interruption it waits for the controller without a limit, until the next one.
   */
  async remove(onWait: (left: readonly string[]) => void): Promise<string[]> {
    if (!this.#opened) return [];
    const names = [...this.#made.keys()];
    const paths = [...names.map((name) => this.#pathOf(name)), this.#path];
    const refusals = await Promise.all(
      paths.map((path) =>
        this.#session
          .kube()
          .delete(path, {}, this.#writing())
          .catch(unlessAbsent)
          .then(
            () => [],
            (error: unknown) => [`Could not delete ${path}: ${describeError(error)}`],
          ),
      ),
    );
    if (refusals.flat().length > 0) return refusals.flat();

    const { first, second } = this.#interruptions;
    const deadline = systemClock.now() + this.#timeoutMs;
    const about = (name: string, faults: readonly string[]) =>
      faults.map((fault) => `Service ${this.namespace}/${name}: ${fault}`);
    const left = names.map(async (name) => {
      let seen = ["Its deletion was asked for, but not seen to end."];
      const look: Check = async (signal) => {
        try {
          seen = await this.#deleted(name)(signal);
        } catch (error) {
          if (!signal.aborted) onWait(about(name, [`It cannot be checked: ${describeError(error)}`]));
          throw error;
        }
        if (seen.length > 0) onWait(about(name, seen));
        return seen;
      };
      const faults = await this.#until(look, second, () => (first.aborted ? Infinity : deadline)).catch(
        (error: unknown) =>
          second.aborted ? seen : [...seen, `The last look failed: ${describeError(error)}`],
      );
      return about(name, faults);
    });
    return (await Promise.all(left)).flat();
  }

  #writing(): AbortSignal {
    return AbortSignal.any([AbortSignal.timeout(WRITE_LIMIT_MS), this.#noMoreWrites.signal]);
  }

  #pathOf(name: string): string {
    return this.#path + apiPath`/services/${name}`;
  }

  #read(name: string, signal: AbortSignal): Promise<V1Service | undefined> {
    return this.#session.kube().get<V1Service>(this.#pathOf(name), signal).catch(unlessAbsent);
  }

  #served(name: string, before: readonly string[]): Check {
    return async (signal) => {
      const raw = await this.#read(name, signal);
      const service = raw && toService(raw);
      if (service?.spec.intent !== "ensure")
        return ["Someone else has deleted it, or changed its type or class."];
      this.#made.set(name, service);
      const addresses = addressesOf(service);
      if (addresses.length === 0)
        return ["It has no address. Run doctor to see whether a controller is at work."];
      const lost = before.filter((address) => !addresses.includes(address));
      if (lost.length > 0) return [`It has lost its address ${lost.join(", ")}.`];
      const cluster = await this.#session.readCluster(this.#cloud, signal);
      return faultsOfServed(this.#cloud.inspector, cluster, service, signal);
    };
  }

  #deleted(name: string): Check {
    return async (signal) => {
      const raw = await this.#read(name, signal);
      const waits = raw
        ? [`It still waits for its finalizer ${raw.metadata?.finalizers?.join(", ") ?? ""}.`]
        : [];
      const last = this.#made.get(name);
      if (!last) return waits;
      const cluster = await this.#session.readCluster(this.#cloud, signal);
      const subject = { last, collectsLater: this.#definition.collectsLater };
      const { faults, kept } = await remainsOf(this.#cloud.inspector, cluster, subject, signal);
      if (raw || faults.length > 0) return [...waits, ...faults];
      this.kept.push(...kept, ...(await this.#retained(last, cluster, signal)));
      this.#made.delete(name);
      return [];
    };
  }

  /** No plan shows a retained address, as nothing is to be written for it yet. */
  async #retained(
    { key }: Service,
    { services, nodes }: ClusterState,
    signal: AbortSignal,
  ): Promise<string[]> {
    const { retainAddressesMs, podRanges } = this.#session.options;
    if (retainAddressesMs === 0) return [];
    const hints = { podRanges: podRanges.cluster, nodes };
    const { kept } = await this.#cloud.inspector.leftovers(services, signal, hints);
    return kept.flatMap(({ id, reason, retained }) =>
      retained && reason.includes(key) ? `${id}: ${reason}` : [],
    );
  }

  /** The faults at the last look. A look that fails says nothing of the controller, so the last one throws. */
  async #until(check: Check, signal: AbortSignal, deadline: () => number): Promise<string[]> {
    const longestPauseMs = Math.min(MAX_POLL_MS, this.#timeoutMs / 40);
    for (let looks = 1; ; looks++) {
      const isLast = systemClock.now() >= deadline();
      try {
        const faults = await check(signal);
        if (faults.length === 0 || isLast) return faults;
      } catch (error) {
        if (isLast) throw error;
      }
      await pause(Math.min(backoff(looks, 200, longestPauseMs), deadline() - systemClock.now()), signal);
      signal.throwIfAborted();
    }
  }

  /** They go with the namespace, and often hold the cause. Without the right to list them, the faults suffice. */
  async #warnings(name: string, signal: AbortSignal): Promise<string[]> {
    const query = new URLSearchParams({ fieldSelector: `type=Warning,involvedObject.name=${name}` });
    const { items } = await this.#session
      .kube()
      .get<{ items: CoreV1Event[] }>(`${this.#path}/events?${query.toString()}`, signal)
      .catch(() => ({ items: [] }));
    return items.slice(-5).map(({ reason = "", message = "" }) => `Event ${reason}: ${message}`);
  }
}
