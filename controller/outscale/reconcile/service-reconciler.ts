// One Service's way through the readings: when to act on its plan, and what to tell it.
import { isDeepStrictEqual } from "node:util";
import { describeError } from "../../../shared/errors.ts";
import { summarise } from "../../../shared/text.ts";
import { backoff } from "../../../shared/time.ts";
import type { LoadBalancerHost, Progress } from "../../cloud/load-balancers.ts";
import type { Service } from "../../cluster/service.ts";
import { GROUP_IN_USE, isKind, isRefusal, OutscaleError } from "../api/errors.ts";
import { DEFAULT_ATTRIBUTES } from "../api/resources.ts";
import { NetworkError } from "../api/transport.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { ServicePlan } from "../plan/context.ts";
import { describeWrite, inOneLine } from "../plan/describe.ts";
import type { Snapshot } from "../plan/snapshot.ts";
import { execute } from "./execute.ts";
import type { Cache } from "./cache.ts";

const MAX_BACKOFF_MS = 60_000;
const MAX_POLL_MS = 10_000;
/** A race or a lost reply is usually settled by the next reading, and is not worth a Warning. */
const QUIET_FAILURES = 3;
/** A deleted load balancer holds its security group for a while: about two minutes of polls. */
const PATIENCE_FOR_GROUP = 16;
/** Lists can lag, so "nothing is left" has to be read twice, this far apart. */
const CONFIRM_GONE_MS = 500;
/** How long something that we may have created is expected to turn up in the lists. */
const LIST_LAG_MS = 10_000;

export interface Dependencies {
  readonly outscale: OutscaleContext;
  readonly host: LoadBalancerHost;
  readonly cache: Cache;
  readonly signal: AbortSignal;
}

export class ServiceReconciler {
  /** Whether a job of this Service is running. */
  busy = false;
  /** A reading serves only if it began after this moment, and so shows all that we did or were told. */
  readAfter = Infinity;
  /** Asks for the attributes, or the DNS answers, to be read again. */
  readonly audit = { attributes: false, addresses: false };

  #service: Service;
  readonly #dependencies: Dependencies;
  #setbacks = 0;
  #failing = false;
  #seenGone = false;
  /** Attributes cost a call each, so a Service that was served before we started may wait its turn. */
  #trusted: boolean;
  /** The backends with which this spec was last complete. Any write for the same again repairs drift. */
  #settled: ReadonlySet<string> | undefined;
  #lastWrites: readonly Write[] | undefined;
  readonly #unlisted = new Map<string, number>();

  constructor(service: Service, dependencies: Dependencies) {
    this.#service = service;
    this.#dependencies = dependencies;
    this.#trusted = service.ingress.length > 0;
    this.#again(0);
  }

  update(service: Service): void {
    const before = this.#service;
    this.#service = service;
    if (service.spec === before.spec && service.hasFinalizer === before.hasFinalizer) return;
    this.#trusted = this.#failing = this.#seenGone = false;
    this.#settled = this.#lastWrites = undefined;
    this.#setbacks = 0;
    this.#again(0);
  }

  /** The cloud could not be read. That takes nothing from a Service that is already served. */
  readingFailed(error: unknown): void {
    if (this.#settled || this.#trusted || this.#seenGone || this.busy) return;
    this.#dependencies.host.report(this.#service, {
      state: "failed",
      message: describeError(error),
      notices: [],
    });
  }

  /** Reports what can be reported, and returns the work that is left, if any. The work never throws. */
  consider(plan: ServicePlan, snapshot: Snapshot): (() => Promise<void>) | undefined {
    const { verdict, writes } = plan;
    this.#forgetListed(snapshot);
    if (writes.length > 0) {
      this.#seenGone = false;
      return () => this.#write(plan, snapshot);
    }
    this.#lastWrites = undefined;
    if (verdict.state === "released") {
      this.#release(plan);
      return undefined;
    }
    const lookup = plan.backends && this.#lookupFor(plan);
    if (lookup) return lookup;

    this.#failing = verdict.state === "failed";
    this.#report(plan, verdict);
    if (verdict.state === "waiting" || verdict.state === "failed") {
      this.#setBack(verdict.state === "waiting" ? MAX_POLL_MS : MAX_BACKOFF_MS);
    } else {
      this.#setbacks = 0;
      this.#settled = plan.backends?.vmIds;
    }
    return undefined;
  }

  #release(plan: ServicePlan): void {
    if (this.#seenGone && this.#unlisted.size === 0) return this.#report(plan, plan.verdict);
    this.#seenGone = true;
    this.#again(CONFIRM_GONE_MS);
  }

  #lookupFor(plan: ServicePlan): (() => Promise<void>) | undefined {
    const { model } = plan;
    const { cache, signal, outscale } = this.#dependencies;
    const plain = isDeepStrictEqual(model.settings.attributes, DEFAULT_ATTRIBUTES);
    const needed = (cache.lacksAttributes(model) && !(this.#trusted && plain)) || cache.lacksAddresses(model);
    const { attributes, addresses } = this.audit;
    if (!needed && !attributes && !addresses) return undefined;
    return async () => {
      this.audit.attributes = this.audit.addresses = false;
      try {
        if (addresses || cache.lacksAddresses(model)) await cache.readAddresses(model);
        if (attributes || (needed && cache.lacksAttributes(model))) await cache.readAttributes(model, signal);
      } catch (error) {
        if (needed) this.#fail(plan, error);
        else if (!signal.aborted) outscale.log.warn({ service: model.service.key }, describeError(error));
      }
    };
  }

  async #write(plan: ServicePlan, snapshot: Snapshot): Promise<void> {
    const { writes, model, backends } = plan;
    const { outscale, host, cache, signal } = this.#dependencies;
    const { key, spec } = model.service;
    const drifted =
      !plan.removesSpares && this.#settled !== undefined && isDeepStrictEqual(this.#settled, backends?.vmIds);
    const made: string[] = [];
    if (plan.verdict.state === "held") this.#report(plan, plan.verdict);
    else if (!this.#failing)
      this.#report(plan, { state: "waiting", message: "OUTSCALE to make the changes" });

    let creating: string | undefined;
    const proceed = (write: Write) => {
      if (this.#service.spec !== spec) return false;
      creating = nameCreatedBy(write);
      if (creating) this.#unlisted.set(creating, Infinity);
      return true;
    };
    const onDone = (write: Write) => {
      const change = inOneLine(describeWrite(write, writes, snapshot));
      made.push(change);
      outscale.log.info({ service: key }, `Done: ${change}`);
    };

    try {
      await execute(outscale, cache, { writes, proceed, onDone }, signal);
      this.#afterWrites(plan);
    } catch (error) {
      // A plain refusal created nothing, so there is nothing to look out for.
      if (creating && isRefusal(error)) this.#unlisted.delete(creating);
      this.#fail(plan, error);
    }
    for (const [name, until] of this.#unlisted)
      this.#unlisted.set(name, Math.min(until, performance.now() + LIST_LAG_MS));
    if (drifted && made.length > 0 && this.#service.spec === spec) {
      const message = `Put back what was changed in the cloud: ${summarise(made)}.`;
      host.announce(this.#service, { type: "Warning", reason: "DriftRepaired", message });
    }
  }

  /** Writes that succeed and never show would otherwise be sent as fast as we can read. */
  #afterWrites(plan: ServicePlan): void {
    const repeated = isDeepStrictEqual(plan.writes, this.#lastWrites);
    this.#lastWrites = plan.writes;
    if (!repeated) return this.#again(0);
    const calls = summarise(plan.writes.map(({ call }) => call));
    this.#fail(
      plan,
      new NetworkError(
        `OUTSCALE accepts ${calls}, but the change does not show. Check whether something else undoes it.`,
      ),
    );
  }

  #fail(plan: ServicePlan, error: unknown): void {
    const { outscale, signal } = this.#dependencies;
    const { key, spec } = plan.model.service;
    if (signal.aborted || this.#service.spec !== spec) return this.#again(0);
    const inUse = error instanceof OutscaleError && error.code === GROUP_IN_USE;
    const message =
      describeError(error) +
      (inUse ? " Detach it from the VMs, network interfaces and outbound rules that use it." : "");
    this.#setBack(inUse ? MAX_POLL_MS : MAX_BACKOFF_MS);
    outscale.log.debug({ service: key }, message);
    if (inUse && this.#setbacks <= PATIENCE_FOR_GROUP) {
      return this.#report(plan, {
        state: "waiting",
        message: "the deleted load balancer to let go of its security group",
      });
    }
    if (this.#setbacks <= QUIET_FAILURES && !isKind(error, "denied", "invalid", "quota")) return;
    this.#failing = true;
    this.#report(plan, { state: "failed", message });
  }

  #report({ model, verdict: { notices, noBackends } }: ServicePlan, progress: Progress): void {
    this.#dependencies.host.report(model.service, { ...progress, notices, noBackends });
  }

  #setBack(maxMs: number): void {
    this.#again(backoff(++this.#setbacks, 250, Math.min(maxMs, this.#dependencies.host.resyncMs)));
  }

  #again(delayMs: number): void {
    const { spec, hasFinalizer } = this.#service;
    // Nothing may be created before the finalizer is on, so until then no reading serves.
    this.readAfter = hasFinalizer || spec.intent === "release" ? performance.now() + delayMs : Infinity;
  }

  #forgetListed({ loadBalancers, groups }: Snapshot): void {
    for (const [name, until] of this.#unlisted) {
      const listed = loadBalancers.has(name) || groups.values().some((group) => group.name === name);
      if (listed || until < performance.now()) this.#unlisted.delete(name);
    }
  }
}

function nameCreatedBy(write: Write): string | undefined {
  if (write.call === "CreateLoadBalancer") return write.loadBalancer;
  return write.call === "CreateSecurityGroup" ? write.name : undefined;
}
