import { describeError } from "../../shared/errors.ts";
import { apiPath, isStatus, type KubeClient } from "../../shared/kube/client.ts";
import type { EventRecorder } from "../../shared/kube/events.ts";
import type { Logger } from "../../shared/log.ts";
import { backoff, Trigger, pause } from "../../shared/time.ts";
import type { Notice, Verdict } from "../cloud/load-balancers.ts";
import type { Service, ServiceSpec } from "../cluster/service.ts";
import { syncs, timeToAddress } from "./metrics.ts";
import { describeNoBackends } from "../cloud/no-backends.ts";
import { planStatus, READY, statusPatch } from "./status.ts";

/** Most waits are over sooner than this, and are not worth a write. */
const WAIT_SHOWN_AFTER_MS = 3000;
/** Events expire after an hour, so a Warning that still holds is repeated. */
const REPEAT_WARNING_MS = 30 * 60_000;

export interface ReporterContext {
  readonly kube: KubeClient;
  readonly events: EventRecorder;
  readonly log: Logger;
  readonly signal: AbortSignal;
}

/** Keeps one Service's finalizer, status and Events in step with the latest verdict on it. */
export class Reporter {
  #service: Service;
  #verdict: Verdict | undefined;
  /** The version last known to be served. Waiting on others' changes does not make it unready. */
  #servedSpec: ServiceSpec | undefined;
  #waitingSince: number | undefined;
  #withoutAddressSince: number | undefined;
  /** Whether a change is under way that has been announced. */
  #announced = false;
  #vanished = false;
  #writing = false;
  #written: { service: Service; change: string } | undefined;
  readonly #told = new Map<string, number>();
  readonly #changed = new Trigger();
  readonly #context: ReporterContext;

  constructor(service: Service, context: ReporterContext) {
    this.#service = service;
    this.#context = context;
    if (service.ingress.length === 0) this.#withoutAddressSince = Date.now();
    const unready = service.conditions.some(({ type, status }) => type === READY && status !== "True");
    if (service.ingress.length > 0 && !unready && service.spec.intent === "ensure")
      this.#servedSpec = service.spec;
    this.#flush();
  }

  get service(): Service {
    return this.#service;
  }

  get verdict(): Verdict | undefined {
    return this.#verdict;
  }

  /** True once the object is gone and the cloud holds nothing of it. */
  get finished(): boolean {
    return this.#vanished && this.#verdict?.state === "released";
  }

  update(service: Service): void {
    if (service.spec !== this.#service.spec) {
      this.#verdict = this.#waitingSince = undefined;
      this.#announced = false;
    }
    this.#service = service;
    this.#vanished = false;
    this.#flush();
  }

  /** Someone may have forced the finalizer off, and what the Service owned must go all the same. */
  vanish(): void {
    const { spec } = this.#service;
    this.#vanished = true;
    if (spec.intent === "release") return;
    this.update({ ...this.#service, spec: { ...spec, intent: "release" } });
    this.#vanished = true;
  }

  report(verdict: Verdict): void {
    const before = this.#verdict;
    this.#verdict = verdict;
    this.#waitingSince = verdict.state === "waiting" ? (this.#waitingSince ?? Date.now()) : undefined;
    this.#announceProgress(verdict, before);
    if (verdict.state !== "waiting")
      this.#servedSpec = verdict.state === "ready" ? this.#service.spec : undefined;
    this.#announceNotices(verdict);
    this.#flush();
  }

  announce({ type, reason, message }: Notice): void {
    const { namespace, name, uid, key } = this.#service;
    this.#context.events.record({ kind: "Service", namespace, name, uid }, type, reason, message);
    this.#context.log[type === "Warning" ? "warn" : "info"]({ service: key, reason }, message);
  }

  #announceProgress(verdict: Verdict, before: Verdict | undefined): void {
    const { spec } = this.#service;
    const say = (reason: string, message: string) => this.announce({ type: "Normal", reason, message });
    const done = verdict.state === "ready" || verdict.state === "released";
    if (!this.#announced && !done && verdict.state !== "held" && spec !== this.#servedSpec) {
      this.#announced = true;
      if (spec.intent === "ensure") say("EnsuringLoadBalancer", "Ensuring load balancer");
      else say("DeletingLoadBalancer", "Deleting load balancer");
    }
    if (verdict.state === "ready" && this.#announced) say("EnsuredLoadBalancer", "Ensured load balancer");
    if (verdict.state === "released" && before?.state !== "released")
      say("DeletedLoadBalancer", "Deleted load balancer");
    if (done && this.#announced) syncs.inc();
    if (done) this.#announced = false;
  }

  #announceNotices(verdict: Verdict): void {
    const notices = [...verdict.notices];
    const warn = (reason: string, message: string) => notices.push({ type: "Warning", reason, message });
    if (verdict.state === "held" || verdict.state === "failed") {
      const told = notices.some(({ message }) => verdict.message.includes(message));
      if (!told) warn("SyncLoadBalancerFailed", verdict.message);
    }
    if (verdict.noBackends) warn("UnAvailableLoadBalancer", describeNoBackends(verdict.noBackends));

    for (const notice of notices) {
      const toldAt = this.#told.get(notice.message);
      const due =
        toldAt === undefined || (notice.type === "Warning" && Date.now() - toldAt > REPEAT_WARNING_MS);
      if (!due) continue;
      this.#told.set(notice.message, Date.now());
      this.announce(notice);
    }
    // A verdict on work in progress is partial, so what it leaves out may still hold.
    if (verdict.state === "waiting") return;
    for (const message of this.#told.keys()) {
      if (!notices.some((notice) => notice.message === message)) this.#told.delete(message);
    }
  }

  #flush(): void {
    this.#changed.fire();
    if (this.#writing) return;
    this.#writing = true;
    void this.#writeUntilCurrent();
  }

  async #writeUntilCurrent(): Promise<void> {
    const { kube, log, signal } = this.#context;
    await Promise.resolve();
    for (let failures = 0; !signal.aborted && !this.#vanished;) {
      const service = this.#service;
      const delay = this.#delayBeforeShowing();
      const change = planStatus(service, delay === 0 ? this.#verdict : undefined);
      // The watch lags behind our own writes.
      const fresh = this.#written?.service !== service || this.#written.change !== JSON.stringify(change);
      if (!change || !fresh) {
        if (delay === 0 || delay === Infinity) break;
        await this.#changed.wait(signal, delay);
        continue;
      }
      try {
        const path = apiPath`/api/v1/namespaces/${service.namespace}/services/${service.name}/status`;
        await kube.patch(path, "strategic", statusPatch(service, change, new Date()), signal);
        if (change.ingress?.length && this.#withoutAddressSince !== undefined) {
          timeToAddress.observe((Date.now() - this.#withoutAddressSince) / 1000);
          this.#withoutAddressSince = undefined;
        }
        failures = 0;
      } catch (error) {
        if (!isStatus(error, 404)) {
          // One failure is usually a race with a change that the watch is about to bring.
          const level = ++failures > 1 ? "warn" : "debug";
          log[level]({ service: service.key }, `Cannot update the Service's status: ${describeError(error)}`);
          await pause(backoff(failures, 200, 5000), signal);
          continue;
        }
      }
      this.#written = { service, change: JSON.stringify(change) };
    }
    this.#writing = false;
  }

  #delayBeforeShowing(): number {
    if (this.#waitingSince === undefined) return 0;
    if (this.#servedSpec === this.#service.spec) return Infinity;
    return Math.max(this.#waitingSince + WAIT_SHOWN_AFTER_MS - Date.now(), 0);
  }
}
