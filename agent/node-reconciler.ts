// The agent's loop: initialise the Node when it is tainted, and refresh it periodically afterwards.
import pRetry from "p-retry";
import { describeError } from "../shared/errors.ts";
import { isStatus } from "../shared/kube/client.ts";
import { backoff, Trigger } from "../shared/time.ts";
import type { Facts } from "./facts.ts";
import { GRACE_MS, type Health } from "./health.ts";
import type { NodeView } from "./own-node.ts";
import { isUninitialised, planChanges, type Changes, type Policy } from "./plan.ts";
import type { AgentContext, Machine } from "./cloud.ts";

/** Pods wait for an uninitialised Node, so it is retried often. */
const URGENT_RETRY_MS = { first: 250, max: 1250 };
const RELAXED_RETRY_MS = 15_000;
/** After a read of metadata this slow, the Node is read again too. */
const STALE_MS = 2000;

export interface ReconcilerOptions {
  readonly machine: Machine;
  readonly policy: Policy;
  readonly refreshMs: number;
  readonly health: Health;
}

export class NodeReconciler {
  readonly #context: AgentContext;
  readonly #options: ReconcilerOptions;
  #failures = 0;
  #incompleteReads = 0;

  constructor(context: AgentContext, options: ReconcilerOptions) {
    this.#context = context;
    this.#options = options;
  }

  /** Returns when the context's signal aborts. */
  async run(): Promise<void> {
    const { node, clock, signal } = this.#context;
    const trigger = new Trigger(clock);
    node.informer.onChange(trigger.fire);
    await node.informer.synced(signal).catch(() => undefined);
    let handled: string | undefined;
    let dueAt = 0;
    while (!signal.aborted) {
      const situation = this.#situation(node.current);
      if (situation !== handled || clock.now() >= dueAt) {
        if (situation !== handled) this.#failures = 0;
        const { waitMs, left } = await this.#reconcile(node.current, situation !== handled);
        // Our own write is not news.
        handled = left ? this.#situation(left) : situation;
        dueAt = clock.now() + waitMs;
      } else {
        await trigger.wait(signal, dueAt - clock.now());
      }
    }
  }

  /** What calls for work at once when it changes. Anything else waits for the refresh. */
  #situation(node: NodeView | undefined): string {
    if (!node) return "absent";
    const exempt = this.#options.machine.exemption?.(node.labels);
    return JSON.stringify([node.uid, isUninitialised(node), node.providedIps, exempt]);
  }

  async #reconcile(
    node: NodeView | undefined,
    isNews: boolean,
  ): Promise<{ waitMs: number; left?: NodeView }> {
    const { clock } = this.#context;
    const { machine, health } = this.#options;
    if (!node) return { waitMs: this.#awaitRegistration(isNews) };
    const exemption = machine.exemption?.(node.labels);
    if (exemption) {
      this.#context.log.info(`Leaving Node ${this.#context.node.name} alone: ${exemption}`);
      health.recover();
      health.settle();
      return { waitMs: Infinity };
    }
    if (isUninitialised(node)) health.unsettle();
    else health.settle();

    const startedAt = clock.now();
    const facts = await this.#readFacts(node);
    if (!facts) return { waitMs: this.#retryDelay(isUninitialised(node)) };
    const doubtful = this.#failures > 0 || clock.now() - startedAt > STALE_MS;
    try {
      return await this.#update(facts, doubtful);
    } catch (error) {
      if (!this.#context.signal.aborted && !isStatus(error, 404)) this.#updateFailed(error);
      return { waitMs: this.#retryDelay(isUninitialised(node) && !isStatus(error, 403, 422)) };
    }
  }

  #awaitRegistration(isNews: boolean): number {
    const { node, log, signal } = this.#context;
    const { machine, health } = this.#options;
    if (!isNews) {
      const message = `Node ${node.name} does not exist. Check that the kubelet is running, and that --node-name is the name under which it registers.`;
      health.fail({ reason: "NodeNotFound", message });
      return 60_000;
    }
    health.unsettle();
    log.info(`Waiting for Node ${node.name} to be registered`);
    // A rehearsal, so that code and connections are warm when the Node appears. The answers would be stale.
    const facts = machine.source.fetch(signal).then((raw) => machine.source.facts(raw));
    void Promise.allSettled([facts, node.reread(signal)]);
    return GRACE_MS;
  }

  async #readFacts(node: NodeView): Promise<Facts | undefined> {
    const { signal } = this.#context;
    const { machine, health } = this.#options;
    try {
      return machine.source.facts(await machine.source.fetch(signal));
    } catch (error) {
      if (signal.aborted) return undefined;
      const effect = isUninitialised(node) ? "stays tainted" : "keeps its addresses";
      const message = `Node ${this.#context.node.name} ${effect} until ${machine.source.origin} describes this VM: ${describeError(error)}`;
      health.fail({ reason: "MetadataUnavailable", message });
      return undefined;
    }
  }

  async #update(facts: Facts, doubtful: boolean): Promise<{ waitMs: number; left?: NodeView }> {
    const { node, clock, signal } = this.#context;
    const { machine, policy, health, refreshMs } = this.#options;
    const outcome = await pRetry(
      async (attempt) => {
        const plan = (view: NodeView | undefined) =>
          view && !machine.exemption?.(view.labels)
            ? { view, changes: planChanges(view, facts, policy) }
            : undefined;
        let planned = attempt > 1 ? plan(await node.reread(signal)) : plan(node.current);
        // Were the Node initialised by now, marking its network unavailable would take it out of service.
        if (attempt === 1 && doubtful && planned?.changes.markNetworkUnavailable) {
          planned = plan(await node.reread(signal));
        }
        return planned && { ...planned, left: await node.apply(planned.view, planned.changes, signal) };
      },
      // A failed test in a JSON patch is a 422.
      { retries: 3, minTimeout: 10, signal, shouldRetry: ({ error }) => isStatus(error, 409, 422) },
    );
    if (!outcome) return { waitMs: 0 };
    const { view, changes, left } = outcome;
    this.#describe(view, changes, facts);
    if (changes.nodeIpProblem) {
      const effect = isUninitialised(view) ? "stays tainted" : "keeps its addresses";
      health.fail({
        reason: "NodeIPMismatch",
        message: `Node ${node.name} ${effect}. ${changes.nodeIpProblem}`,
      });
      return { waitMs: this.#retryDelay(false) };
    }
    health.recover();
    health.settle();
    this.#failures = 0;
    this.#incompleteReads = facts.incomplete ? this.#incompleteReads + 1 : 0;
    const waitMs = facts.incomplete ? backoff(this.#incompleteReads, 1000, refreshMs, clock) : refreshMs;
    // If the taint is back already, that is news.
    return { waitMs, left: { ...view, taintKeys: changes.liftTaint ? left.taintKeys : view.taintKeys } };
  }

  #describe(view: NodeView, changes: Changes, facts: Facts): void {
    const { node, log } = this.#context;
    const { machine, health } = this.#options;
    const { providerId: providerID, labels } = changes;
    const addresses = changes.addresses?.map(({ type, address }) => `${type} ${address}`);
    if (changes.liftTaint) log.info({ providerID, labels, addresses }, `Initialised Node ${node.name}`);
    else if (addresses || Object.keys(labels).length > 0)
      log.info({ labels, addresses }, `Updated Node ${node.name}`);
    else log.debug(`Nothing to change on Node ${node.name}`);
    for (const warning of changes.warnings) health.warnOnce(warning);
    if (facts.incomplete) health.warnOnce(facts.incomplete);
    if (view.providerId && !machine.sameMachine(view.providerId, facts.providerId)) {
      health.warnOnce(
        `Node ${node.name} has provider ID ${view.providerId}, but the agent runs on ${facts.providerId}. Check --node-name. If the VM was replaced, delete the Node and restart the kubelet.`,
        "ProviderIDMismatch",
      );
    }
  }

  #updateFailed(error: unknown): void {
    const remedy = isStatus(error, 403) ? ". The agent needs the patch verb on nodes and nodes/status." : "";
    const message = `Cannot update Node ${this.#context.node.name}: ${describeError(error)}${remedy}`;
    this.#options.health.fail({ reason: "NodeUpdateFailed", message });
  }

  #retryDelay(urgent: boolean): number {
    const { machine, refreshMs } = this.#options;
    const { first, max } = machine.source.retryMs ?? URGENT_RETRY_MS;
    const maxMs = urgent ? max : Math.min(refreshMs, Math.max(RELAXED_RETRY_MS, max));
    return backoff(++this.#failures, first, maxMs, this.#context.clock);
  }
}
