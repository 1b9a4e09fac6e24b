// One Service's way through the readings: what to do of its plan, and what to tell it.
import { isDeepStrictEqual } from "node:util";
import { describeError } from "../../../shared/errors.ts";
import { summarise } from "../../../shared/text.ts";
import { backoff } from "../../../shared/time.ts";
import { pathOf } from "../../cloud/inspector.ts";
import type { LoadBalancerHost, Path, Progress } from "../../cloud/load-balancers.ts";
import { READY, type Service } from "../../cluster/service.ts";
import { isKind, isRefusal } from "../api/errors.ts";
import { DEFAULT_ATTRIBUTES, isRange, type LoadBalancer } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import { explainService } from "../paths.ts";
import type { ServicePlan } from "../plan/context.ts";
import { describeWrite, inOneLine } from "../plan/describe.ts";
import { lastingPortsOf } from "../plan/load-balancer.ts";
import { settingsOf } from "../plan/models.ts";
import { backendPortsOf } from "../plan/rules.ts";
import type { Snapshot } from "../plan/snapshot.ts";
import { namesToResolve } from "../plan/status.ts";
import type { Cache } from "./cache.ts";
import { canProceed, execute } from "./execute.ts";
import { differenceOf, MAX_POLL_MS, progressAfter, Setbacks } from "./setbacks.ts";

/** Lists can lag, so "nothing is left" has to be read twice, this far apart. */
const CONFIRM_GONE_MS = 500;
/** How long a creation that was never confirmed may take to turn up in the lists: the resync period, within these. */
const LIST_LAG_MS = { min: 10_000, max: 60_000 };
/** How long a call that hangs may keep an edit of who reaches what waiting. */
const OUTDATED_JOB_MS = 10_000;
const LOOKUP = "lookup";

export interface Dependencies {
  readonly outscale: OutscaleContext;
  readonly host: LoadBalancerHost;
  readonly cache: Cache;
  readonly signal: AbortSignal;
}

export interface Observed {
  readonly snapshot: Snapshot;
  /** When the reading began. */
  readonly from: number;
  /** The Service's confirmed writes that the lists do not show yet. */
  readonly unlisted: readonly Write[];
}

export interface Job {
  /** Closing comes first, and a check of what is thought to be right comes last. */
  readonly need: "close" | "change" | "audit";
  /** Never throws. */
  readonly run: () => Promise<void>;
}

export class ServiceReconciler {
  /** Whether a job of this Service is running. */
  busy = false;
  /** When it wants a reading to begin. */
  readAt = Infinity;
  /** When its last writes ended. Only a reading that began later shows which of them took effect. */
  wroteAt = -Infinity;
  /** Asks for the attributes, or the DNS answers, to be read again. */
  readonly audit = { attributes: false, addresses: false };

  #service: Service;
  readonly #dependencies: Dependencies;
  readonly #setbacks: Setbacks;
  #job: AbortController | undefined;
  readonly #inherited: boolean;
  /** A sound path is not reported before the first resync, so that a takeover writes nothing. */
  readonly #goodNewsAt: number;
  /** All that holds for one version of the spec only. */
  #version: Version;
  /** By name, what may have been created though no reply said so, and until when it may turn up. */
  readonly #unconfirmed = new Map<string, number>();
  /** Until when a rule for the nodes may turn up that no reply told of. */
  #rulesUnsureUntil = -Infinity;

  /** An `inherited` Service was there when this process took the lead. */
  constructor(service: Service, dependencies: Dependencies, inherited: boolean) {
    this.#service = service;
    this.#dependencies = dependencies;
    this.#inherited = inherited;
    this.#goodNewsAt = inherited ? dependencies.outscale.clock.now() + dependencies.host.resyncMs / 2 : 0;
    this.#setbacks = new Setbacks(dependencies.outscale.clock, dependencies.host.resyncMs);

    const said = service.conditions.find(({ type }) => type === READY);
    const wasUnderWay = said !== undefined && !["Held", "Ready"].includes(said.reason);
    const trusted = service.ingress.length > 0 && !wasUnderWay;
    const isCurrent = !said || (said.reason === "Ready" && said.observedGeneration === service.generation);
    this.#version = { polls: 0, trusted, stillReady: trusted && isCurrent };
    // The last leader may have been killed between a creation and the list that shows it.
    if (inherited && wasUnderWay && service.ingress.length === 0)
      for (const name of settingsOf(service).names) this.#unconfirmed.set(name, this.#listedBy());
    if (inherited && wasUnderWay) this.#rulesUnsureUntil = this.#listedBy();
    this.#askForReading();
  }

  /** Whether a plan from a reading that began at `from` is one to act on. */
  canUse({ model }: ServicePlan, from: number): boolean {
    return this.#mayAct && !this.busy && this.wroteAt < from && model.service.spec === this.#service.spec;
  }

  /** Nothing may be created before the finalizer is on. */
  get #mayAct(): boolean {
    return this.#service.hasFinalizer || this.isLeaving;
  }

  get isLeaving(): boolean {
    return this.#service.spec.intent === "release";
  }

  update(service: Service): void {
    const before = this.#service;
    this.#service = service;
    if (service.spec === before.spec && service.hasFinalizer === before.hasFinalizer) return;
    this.#version = { polls: 0 };
    this.#setbacks.keepOnly(new Set());
    const job = this.#job;
    if (job && !sameExposure(before, service)) {
      const giveUp = () => job.abort(new Error("The call was given up for a newer version of the Service"));
      this.#dependencies.outscale.clock.after(OUTDATED_JOB_MS, giveUp);
      this.#dependencies.host.report(service, {
        state: "waiting",
        message: "an earlier change to finish",
        notices: [],
      });
    }
    this.#askForReading();
  }

  /** The cloud could not be read. That takes nothing from a Service that is served, unless its nodes have changed. */
  readingFailed(error: unknown, failures: number, nodesChanged: boolean): void {
    const { settled, trusted, goneAt } = this.#version;
    const isServed = settled !== undefined || trusted;
    if ((isServed && !nodesChanged) || goneAt !== undefined || this.busy) return;
    this.#version.stillReady = false;
    // Only a wait leaves a Service that is served Ready for a while.
    const progress = isServed
      ? ({
          state: "waiting",
          message: `the account to be read. ${describeError(error).replace(/\.$/, "")}`,
        } as const)
      : progressAfter(error, failures, "reading the account");
    this.#dependencies.host.report(this.#service, { ...progress, notices: [] });
  }

  /** No list showed a confirmed write for a whole resync period. */
  undone(write: Write): void {
    if (!followsNodes(write)) this.#version.undone = write.call;
  }

  /** Tells the Service how things stand, and returns the work that can be done now. */
  consider(plan: ServicePlan, observed: Observed): Job | undefined {
    const { writes, model, verdict } = plan;
    const { snapshot, from, unlisted } = observed;
    const { host, cache } = this.#dependencies;
    const isOutdated = snapshot.unreadable.loadBalancers !== undefined;
    const lookup = isOutdated ? undefined : this.#lookupFor(plan);
    if (!isOutdated) {
      // A plan that lacks a list or a lookup may leave out a difference that is still there.
      const isWhole = !lookup?.needed && Object.keys(snapshot.unreadable).length === 0;
      if (isWhole) this.#setbacks.keepOnly(new Set(writes.map(differenceOf)));
      cache.rememberOwner(model);
      this.#forgetListed(plan, observed);
      const progress = this.#progressOf(plan, observed, lookup?.needed === true);
      // Catching up with the nodes at the start is a wait too short to show.
      const catchesUp = this.wroteAt === -Infinity && writes.length > 0 && writes.every(followsNodes);
      if (progress.state !== (catchesUp ? "waiting" : "ready")) this.#version.stillReady = false;
      const overexposed =
        verdict.overexposed === true ||
        [...writes, ...unlisted].some(closesToClients) ||
        writes.some(({ call }) => call === "DeleteLoadBalancerListeners");
      const { notices, noBackends, addressCause } = verdict;
      const path = progress.state === "ready" && isWhole ? this.#pathIn(plan, snapshot) : undefined;
      host.report(model.service, { ...progress, notices, noBackends, addressCause, overexposed, path });
      this.#scheduleAfter(progress, from, unlisted.length > 0);
    }

    const isDue = (write: Write) =>
      !this.#awaitsRules(write, plan, from) && this.#setbacks.isDue(differenceOf(write));
    const writing = canProceed(writes, isDue);
    const looking = lookup && this.#setbacks.isDue(LOOKUP) ? lookup : undefined;
    if (!writing && !looking) return undefined;
    const closes = writing && writes.some(closesToClients);
    return {
      need: closes ? "close" : writing || looking?.needed ? "change" : "audit",
      run: async () => {
        this.#job = new AbortController();
        const signal = AbortSignal.any([this.#dependencies.signal, this.#job.signal]);
        if (writing) await this.#write(plan, snapshot, isDue, signal);
        if (!signal.aborted) await looking?.run(signal);
        this.#job = undefined;
      },
    };
  }

  /** A rule from a group of the user's is known as ours only by its port, so the port stays until the rule can be seen. */
  #awaitsRules(write: Write, { model, serving }: ServicePlan, from: number): boolean {
    if (from >= this.#rulesUnsureUntil || write.role === "close" || write.role === "follow") return false;
    const { listeners = [], healthCheck } = serving?.desired ?? {};
    const wanted = backendPortsOf({ listeners, healthCheck });
    const keeps = (item: LoadBalancer, port: number) =>
      wanted.includes(port) && lastingPortsOf(item, listeners).includes(port);
    return model.loadBalancers.some(
      (item) =>
        !model.groups.some(({ id }) => item.groupIds.includes(id)) &&
        !backendPortsOf(item).every((port) => keeps(item, port)),
    );
  }

  #progressOf(plan: ServicePlan, { snapshot, from, unlisted }: Observed, lacksLookup: boolean): Progress {
    const { writes, model, verdict, serving } = plan;
    const version = this.#version;
    const describe = (write: Write) => describeWrite(write, writes, snapshot);
    const subjectOf = (write: Write) => {
      const { kind, name } = describe(write);
      return `${kind} ${name}`;
    };
    if (verdict.state === "failed" || (verdict.state === "held" && !verdict.ingress)) return verdict;

    // Nodes may never stop coming and going. Once a plan has been carried out whole, later ones are the next step.
    const hasBackends = model.instances.every((item) => item?.vmIds.length !== 0);
    const matters = (write: Write) => !(version.carriedOut && hasBackends && followsNodes(write));
    const troubles = writes.flatMap(
      (write) => this.#setbacks.progressOf(differenceOf(write), subjectOf(write)) ?? [],
    );
    const trouble =
      troubles.find(({ state }) => state === "failed") ??
      troubles[0] ??
      this.#setbacks.progressOf(LOOKUP, "its settings");
    const pending = writes.filter(matters);
    const [unseen] = unlisted.filter((write) => !followsNodes(write) && !this.isLeaving);
    if (trouble) {
      // A setting that the cloud refuses does not keep a new Service from its address.
      const isServed = "ingress" in verdict && !unseen && pending.every(({ role }) => role === "tune");
      const isNew = isServed && trouble.state === "failed" && model.service.ingress.length === 0;
      return isNew ? { state: "held", message: trouble.message, ingress: verdict.ingress } : trouble;
    }
    if (version.undone && (pending[0] ?? unseen)) {
      const message = `OUTSCALE accepts ${version.undone}, but the change does not show. Check whether something else undoes it.`;
      return { state: "failed", message };
    }
    if (pending[0] && this.#awaitsRules(pending[0], plan, from))
      return { state: "waiting", message: "OUTSCALE's lists to show which of the nodes' rules were created" };
    if (pending[0])
      return {
        state: "waiting",
        message: `OUTSCALE to ${describe(pending[0]).action} ${subjectOf(pending[0])}`,
      };
    if (unseen) return { state: "waiting", message: `OUTSCALE to list the changes to ${subjectOf(unseen)}` };
    if (lacksLookup)
      return { state: "waiting", message: "the load balancer's settings and address to be read" };
    version.undone = undefined;
    if (verdict.state === "released") return this.#release(from, unlisted);
    if (verdict.state !== "waiting") {
      version.carriedOut = true;
      if (writes.length === 0) version.settled = serving?.backends.vmIds;
    }
    return verdict;
  }

  #release(from: number, unlisted: readonly Write[]): Progress {
    const version = this.#version;
    const [name] = this.#unconfirmed.keys();
    version.goneAt ??= this.#dependencies.outscale.clock.now();
    if (name) return { state: "waiting", message: `OUTSCALE's lists to show whether ${name} was created` };
    // A retention's tags are all that the next Service of this name can go by.
    const isFinal =
      from >= version.goneAt + CONFIRM_GONE_MS && !unlisted.some(({ call }) => call === "CreateTags");
    return isFinal
      ? { state: "released" }
      : { state: "waiting", message: "OUTSCALE's lists to confirm that nothing is left" };
  }

  #scheduleAfter({ state }: Progress, from: number, hasUnlisted: boolean): void {
    const { host, outscale } = this.#dependencies;
    const version = this.#version;
    const isOpen = state === "waiting" || state === "failed" || hasUnlisted;
    // Readings that others asked for do not lengthen this Service's wait.
    if (!isOpen) version.polls = 0;
    else if (this.readAt <= from) version.polls++;
    const maxMs = Math.min(state === "failed" ? Infinity : MAX_POLL_MS, host.resyncMs);
    const pollAt = isOpen
      ? outscale.clock.now() + backoff(version.polls, 250, maxMs, outscale.clock)
      : Infinity;
    this.readAt = Math.min(pollAt, this.#setbacks.nextRetryAt());
  }

  /** Attributes and DNS answers take a request each, so they are read when they are missing and then now and again. */
  #lookupFor({
    model,
    serving,
  }: ServicePlan): { needed: boolean; run(signal: AbortSignal): Promise<void> } | undefined {
    const { cache, outscale } = this.#dependencies;
    if (!serving) return undefined;
    const { attributes, addresses } = this.audit;
    const plain = Object.entries(serving.desired.attributes).every(
      ([name, value]) => DEFAULT_ATTRIBUTES[name] === value,
    );
    const names = model.instances.flatMap((item) => (item && !item.deleting ? item.name : []));
    const dnsNames = namesToResolve(model, serving.desired);
    // A Service that asks for nothing special can wait its turn, as long as we need not call it Ready anew.
    const unread =
      this.#version.stillReady && plain ? [] : names.filter((name) => !cache.attributes.has(name));
    const unresolved = dnsNames.filter((name) => !cache.addresses.has(name));
    const needed = unread.length + unresolved.length > 0;
    if (!needed && !attributes && !addresses) return undefined;
    const run = async (signal: AbortSignal) => {
      this.audit.attributes = this.audit.addresses = false;
      try {
        await cache.readAddresses(addresses ? dnsNames : unresolved);
        await cache.readAttributes(attributes ? names : unread, signal);
        this.#setbacks.forget(LOOKUP);
      } catch (error) {
        if (needed) this.#setbacks.note(LOOKUP, error);
        else if (!signal.aborted) outscale.log.warn({ service: model.service.key }, describeError(error));
      }
    };
    return { needed, run };
  }

  async #write(
    plan: ServicePlan,
    snapshot: Snapshot,
    isDue: (write: Write) => boolean,
    signal: AbortSignal,
  ): Promise<void> {
    const { writes, model, serving } = plan;
    const { outscale, host, cache } = this.#dependencies;
    const { key, uid, spec } = model.service;
    const version: Version = this.#service.spec === spec ? this.#version : { polls: 0 };
    const { settled } = version;
    const drifted =
      !plan.removesSpares && settled !== undefined && isDeepStrictEqual(settled, serving?.backends.vmIds);
    const made: string[] = [];
    let skipped = 0;
    const proceed = (write: Write) => {
      // An edit that leaves alone who reaches what is for the next plan. Any other stops all but closing.
      const isWanted = write.role === "close" || sameExposure(this.#service, model.service);
      if (isWanted && isDue(write)) return true;
      skipped++;
      return false;
    };
    const onDone = (write: Write, requestId?: string) => {
      const change = inOneLine(describeWrite(write, writes, snapshot));
      made.push(change);
      outscale.log.info({ service: key, requestId }, `Done: ${change}`);
      this.#setbacks.forget(differenceOf(write));
    };

    version.goneAt = undefined;

    if (!writes.every(followsNodes)) version.trusted = false;
    const failures = await execute(outscale, cache, { writes, author: uid, proceed, onDone }, signal);
    for (const [write, error] of failures) {
      outscale.log.debug({ service: key }, describeError(error));
      this.#setbacks.note(differenceOf(write), error);
      if (isRefusal(error) || isKind(error, "throttled", "conflict")) continue;
      const name = nameCreatedBy(write);
      if (name) this.#unconfirmed.set(name, this.#listedBy());
      if (write.call === "CreateSecurityGroupRule" && !isForClients(write))
        this.#rulesUnsureUntil = this.#listedBy();
    }
    // A plan that did not see the machines lacks their rules.
    version.carriedOut ||= failures.size + skipped === 0 && !signal.aborted && !snapshot.unreadable.machines;
    this.wroteAt = outscale.clock.now();
    this.#askForReading();
    if (drifted && made.length > 0 && this.#service.spec === spec) {
      const message = `Put back what was changed in the cloud: ${summarise(made)}.`;
      host.announce(this.#service, { type: "Warning", reason: "DriftRepaired", message });
    }
  }

  #pathIn(plan: ServicePlan, snapshot: Snapshot): Path | undefined {
    const path = pathOf(explainService(plan, snapshot));
    return path.broken || this.#dependencies.outscale.clock.now() >= this.#goodNewsAt ? path : undefined;
  }

  #askForReading(): void {
    this.readAt = this.#mayAct ? this.#dependencies.outscale.clock.now() : Infinity;
  }

  /** When the lists will show all that has been done so far. */
  #listedBy(): number {
    const { outscale, host } = this.#dependencies;
    return outscale.clock.now() + Math.min(Math.max(host.resyncMs, LIST_LAG_MS.min), LIST_LAG_MS.max);
  }

  #forgetListed({ model }: ServicePlan, { snapshot: { loadBalancers, groups }, from }: Observed): void {
    for (const [name, until] of this.#unconfirmed) {
      const listed = loadBalancers.has(name) || groups.values().some((group) => group.name === name);
      // The name may only be a guess, if the annotation has gone since.
      const isAccountedFor = this.isLeaving && model.loadBalancers.length >= model.instances.length;
      if (listed || (isAccountedFor && this.#inherited) || until < from) this.#unconfirmed.delete(name);
    }
  }
}

interface Version {
  /** Readings in a row that left it waiting. */
  polls: number;
  /** It was served, with no change under way, before we started. */
  trusted?: boolean;
  /** It has been Ready ever since, for this generation. */
  stillReady?: boolean;
  /** A plan for it has been carried out whole. */
  carriedOut?: boolean;
  /** The backends with which it was last complete. Any write for the same again repairs drift. */
  settled?: ReadonlySet<string> | undefined;
  /** A call that was confirmed and never showed. */
  undone?: string | undefined;
  /** When a reading first showed nothing left of it. */
  goneAt?: number | undefined;
}

const isForClients = (write: Write): boolean =>
  "rules" in write && write.rules.some(({ source }) => isRange(source));

const closesToClients = (write: Write): boolean => write.role === "close" && isForClients(write);

const followsNodes = (write: Write): boolean =>
  "vmIds" in write || (write.role === "follow" && !isForClients(write));

function sameExposure(a: Service, b: Service): boolean {
  const view = (service: Service) => {
    const { names, internal, subnetIds, ips, ipPool, groupIds, sourceRanges, listeners, mayCreate } =
      settingsOf(service);
    return [
      service.spec.intent,
      names,
      internal,
      subnetIds,
      ips,
      ipPool,
      groupIds,
      sourceRanges,
      listeners,
      mayCreate,
    ];
  };
  return a.spec === b.spec || isDeepStrictEqual(view(a), view(b));
}

function nameCreatedBy(write: Write): string | undefined {
  if (write.call === "CreateLoadBalancer") return write.loadBalancer;
  return write.call === "CreateSecurityGroup" ? write.name : undefined;
}
