// Says what keeps the Node from being right: in the log, as an Event, and to /readyz.
import { isUninitialised } from "./plan.ts";
import type { AgentContext } from "./cloud.ts";

/** How often a lasting problem is said again. Events expire, and logs rotate. */
const REMINDER_MS = 5 * 60_000;

export interface Problem {
  /** The Event's reason. */
  readonly reason: "NodeNotFound" | "NodeIPMismatch" | "MetadataUnavailable" | "NodeUpdateFailed";
  readonly message: string;
}

/** What often passes by itself becomes an Event, and fails readiness, only when it has lasted this long. */
export const GRACE_MS = 5000;

export class Health {
  readonly #context: AgentContext;
  readonly #warned = new Set<string>();
  #problem: (Problem & { readonly lasting: boolean }) | undefined;
  #since = 0;
  #logged = { message: "", at: 0 };
  #recorded = { message: "", at: 0 };
  #settled = false;

  constructor(context: AgentContext) {
    this.#context = context;
  }

  /** Undefined when ready. */
  readonly whyNotReady = (): string | undefined => {
    const { node } = this.#context;
    if (node.informer.problem) return `Cannot watch Node ${node.name}: ${node.informer.problem}`;
    if (!node.informer.hasSynced) return "Waiting for the API server";
    const { current } = node;
    if (this.#problem && (this.#problem.lasting || !this.#settled)) return this.#problem.message;
    if (!current) return `Node ${node.name} does not exist yet. If it never appears, check --node-name.`;
    return isUninitialised(current) && !this.#settled
      ? `Node ${node.name} is not initialised yet`
      : undefined;
  };

  /** The agent has work to do before the Node may be used. */
  unsettle(): void {
    this.#settled = false;
  }

  /** The Node needs nothing from the agent, for now. */
  settle(): void {
    this.#settled = true;
  }

  fail(problem: Problem): void {
    const { node, events, log, clock } = this.#context;
    const { reason, message } = problem;
    const now = clock.now();
    if (!this.#problem) this.#since = now;
    const definite = reason === "NodeIPMismatch" || reason === "NodeNotFound";
    this.#problem = { ...problem, lasting: definite || now - this.#since >= GRACE_MS };
    const due = (last: { message: string; at: number }) =>
      last.message !== message || now - last.at > REMINDER_MS;
    if (due(this.#logged)) {
      this.#logged = { message, at: now };
      log.warn(message);
    }
    if (this.#problem.lasting && due(this.#recorded)) {
      this.#recorded = { message, at: now };
      events.record(node.subject, "Warning", reason, message);
    }
  }

  recover(): void {
    if (this.#problem) this.#context.log.info({ reason: this.#problem.reason }, "The problem has cleared");
    this.#problem = undefined;
    this.#logged = this.#recorded = { message: "", at: 0 };
  }

  /** For what the agent works around. With a reason, it is also an Event. */
  warnOnce(message: string, reason?: string): void {
    const { node, events, log } = this.#context;
    if (this.#warned.has(message)) return;
    if (this.#warned.size >= 100) this.#warned.clear();
    this.#warned.add(message);
    log.warn(message);
    if (reason) events.record(node.subject, "Warning", reason, message);
  }
}
