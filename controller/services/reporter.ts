import { isDeepStrictEqual } from "node:util";
import { describeError } from "../../shared/errors.ts";
import { apiPath, isStatus, type KubeClient } from "../../shared/kube/client.ts";
import type { EventRecorder } from "../../shared/kube/events.ts";
import type { Logger } from "../../shared/log.ts";
import { backoff, Trigger, pause, type Clock } from "../../shared/time.ts";
import type { Notice, Verdict } from "../cloud/load-balancers.ts";
import { describeNoBackends } from "../cloud/no-backends.ts";
import { READY, type Ingress, type Service, type ServiceSpec } from "../cluster/service.ts";
import { describeLoss } from "./addresses.ts";
import { syncs, timeToAddress, driftRepairs } from "./metrics.ts";
import { planStatus, statusPatch, type StatusChange } from "./status.ts";

/** A Service that is served as it asks stays Ready through a wait this short, such as a new leader's first read. */
const GRACE_MS = 30_000;
const WAITS = ["Waiting", "Throttled"];
const SLOW_WAIT_MS = 2 * 60_000;
/** Events expire after an hour, so a Warning that still holds is repeated. */
const REPEAT_WARNING_MS = 30 * 60_000;

export interface ReporterContext {
  readonly kube: KubeClient;
  /** For patches that only say what is awaited. Those must never keep an address waiting. */
  readonly asides: { readonly kube: KubeClient; nextTurn(): number };
  readonly events: EventRecorder;
  readonly log: Logger;
  readonly clock: Clock;
  readonly signal: AbortSignal;
}

/** Keeps one Service's finalizer, status and Events in step with the latest verdict on it. */
export class Reporter {
  #service: Service;
  #verdict: Verdict | undefined;
  /** The version last known to be served. */
  #servedSpec: ServiceSpec | undefined;
  /** The version whose condition gives an outcome. A short wait does not replace that. */
  #settledSpec: ServiceSpec | undefined;
  /** The last addresses. The API server clears them itself when the type changes. */
  #ingress: readonly Ingress[];
  #waitingSince: number | undefined;
  #cancelSlowWarning: (() => void) | undefined;
  #withoutAddressSince: number | undefined;
  /** Whether a change is under way that has been announced. */
  #announced = false;
  #vanished = false;
  #writing = false;
  #written: { service: Service; change: string } | undefined;
  readonly #told = new Map<string, number>();
  readonly #changed: Trigger;
  readonly #context: ReporterContext;

  constructor(service: Service, context: ReporterContext) {
    this.#service = service;
    this.#context = context;
    this.#changed = new Trigger(context.clock);
    this.#ingress = service.ingress;
    if (service.ingress.length === 0) this.#withoutAddressSince = context.clock.now();
    const unready = service.conditions.some(({ type, status }) => type === READY && status !== "True");
    if (service.ingress.length > 0 && !unready && service.spec.intent === "ensure")
      this.#servedSpec = service.spec;
    const outcome = service.conditions.some(({ type, reason }) => type === READY && !WAITS.includes(reason));
    if (service.spec.intent === "ensure" && (outcome || this.#servedSpec)) this.#settledSpec = service.spec;
    this.#flush();
  }

  get service(): Service {
    return this.#service;
  }

  get verdict(): Verdict | undefined {
    return this.#verdict;
  }

  /** By the clock. Unset unless the last verdict was to wait. */
  get waitingSince(): number | undefined {
    return this.#waitingSince;
  }

  /** True once the object is gone and the cloud holds nothing of it. */
  get finished(): boolean {
    return this.#vanished && this.#verdict?.state === "released";
  }

  update(service: Service): void {
    if (service.spec !== this.#service.spec) {
      this.#verdict = undefined;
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
    this.#timeWait(verdict.state === "waiting");
    const saysReady = this.#servedSpec !== undefined || isReady(this.#service);
    if (verdict.overexposed) this.#servedSpec = undefined;
    if (verdict.state !== "waiting")
      this.#settledSpec = verdict.state === "failed" ? undefined : this.#service.spec;
    else if (verdict.overexposed && saysReady) this.#settledSpec = undefined;
    this.#announceProgress(verdict, before);
    if (verdict.state !== "waiting")
      this.#servedSpec = verdict.state === "ready" ? this.#service.spec : undefined;
    this.#announceNotices(verdict);
    if (!isDeepStrictEqual(verdict, before)) this.#flush();
  }

  /** Ends its timer, once the Service is no longer this reporter's. */
  stop(): void {
    this.#timeWait(false);
  }

  announce({ type, reason, message }: Notice): void {
    const { namespace, name, uid, key } = this.#service;
    if (reason === "DriftRepaired") driftRepairs.inc();
    this.#context.events.record({ kind: "Service", namespace, name, uid }, type, reason, message);
    this.#context.log[type === "Warning" ? "warn" : "info"]({ service: key, reason }, message);
  }

  #timeWait(waiting: boolean): void {
    const { clock } = this.#context;
    if (waiting === (this.#waitingSince !== undefined)) return;
    this.#cancelSlowWarning?.();
    const since = (this.#waitingSince = waiting ? clock.now() : undefined);
    if (since === undefined) return;
    const warn = (): void => {
      const what = this.#verdict?.state === "waiting" ? this.#verdict.message : "the cloud";
      const minutes = Math.round((clock.now() - since) / 60_000);
      const message = `Still waiting after ${minutes} minutes, now for ${what}.`;
      this.announce({ type: "Warning", reason: "SlowLoadBalancer", message });
      this.#cancelSlowWarning = clock.after(REPEAT_WARNING_MS, warn);
    };
    this.#cancelSlowWarning = clock.after(SLOW_WAIT_MS, warn);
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
    else if (verdict.path?.broken) warn("BrokenPath", verdict.path.broken);

    for (const notice of notices) this.#announceOnce(notice);
    // A verdict on work in progress is partial, so what it leaves out may still hold.
    if (verdict.state === "waiting") return;
    for (const message of this.#told.keys()) {
      if (!notices.some((notice) => notice.message === message)) this.#told.delete(message);
    }
  }

  #announceOnce(notice: Notice): void {
    const now = this.#context.clock.now();
    const toldAt = this.#told.get(notice.message);
    if (toldAt !== undefined && (notice.type !== "Warning" || now - toldAt <= REPEAT_WARNING_MS)) return;
    this.#told.set(notice.message, now);
    this.announce(notice);
  }

  #flush(): void {
    this.#changed.fire();
    if (this.#writing) return;
    this.#writing = true;
    void this.#writeUntilCurrent();
  }

  async #writeUntilCurrent(): Promise<void> {
    const { kube, asides, clock, signal } = this.#context;
    await Promise.resolve();
    let turn: number | undefined;
    for (let failures = 0; !signal.aborted && !this.#vanished;) {
      const [service, verdict] = [this.#service, this.#verdict];
      const change = planStatus(service, verdict);
      // The watch lags behind our own writes.
      if (!change || (this.#written?.service === service && this.#written.change === JSON.stringify(change)))
        break;
      const since = verdict?.state === "waiting" && !change.finalizer ? this.#waitingSince : undefined;
      const served = this.#settledSpec === service.spec;
      const aside = since !== undefined && (served || !isReady(service));
      const due = !aside ? 0 : served ? since + GRACE_MS : (turn ??= asides.nextTurn());
      if (aside && due > clock.now()) {
        await this.#changed.wait(signal, due - clock.now());
        continue;
      }
      turn = undefined;
      try {
        await this.#write(aside ? asides.kube : kube, service, change, verdict);
        failures = 0;
      } catch (error) {
        if (!isStatus(error, 404)) {
          this.#failed(error, ++failures);
          await pause(backoff(failures, 200, isRefusal(error) ? 30_000 : 5000, clock), signal, clock);
          continue;
        }
      }
      this.#written = { service, change: JSON.stringify(change) };
    }
    this.#writing = false;
  }

  async #write(kube: KubeClient, service: Service, change: StatusChange, verdict?: Verdict): Promise<void> {
    const { clock, signal } = this.#context;
    const path = apiPath`/api/v1/namespaces/${service.namespace}/services/${service.name}/status`;
    await kube.patch(path, "strategic", statusPatch(service, change, clock.date()), signal);
    if (!verdict || (!change.ingress && change.finalizer !== "remove")) return;
    const loss = describeLoss(service, this.#ingress, verdict);
    if (loss) this.announce(loss);
    this.#ingress = change.ingress ?? [];
    if (this.#ingress.length > 0 && this.#withoutAddressSince !== undefined) {
      timeToAddress.observe((clock.now() - this.#withoutAddressSince) / 1000);
      this.#withoutAddressSince = undefined;
    }
  }

  #failed(error: unknown, failures: number): void {
    const problem = `Cannot update the Service's status: ${describeError(error)}`;
    // One failure is usually a race with a change that the watch is about to bring.
    if (failures > 1 && isRefusal(error)) {
      const message = `${problem}. Its finalizer and address are written there, so let the controller patch services/status.`;
      this.#announceOnce({ type: "Warning", reason: "StatusRefused", message });
    } else this.#context.log[failures > 1 ? "warn" : "debug"]({ service: this.#service.key }, problem);
  }
}

const isRefusal = (error: unknown): boolean => isStatus(error, 400, 403, 422);

const isReady = ({ conditions }: Service): boolean =>
  conditions.some(({ type, status }) => type === READY && status === "True");
