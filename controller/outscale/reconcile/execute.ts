// Carries out one plan's writes, in order. A failure stops only those that depend on it.
import {
  isKind,
  isRefusal,
  NO_SUCH_GROUP,
  NO_SUCH_LOAD_BALANCER,
  type OutscaleError,
} from "../api/errors.ts";
import type { Listener } from "../api/resources.ts";
import { send, withNewGroup, type Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { Cache } from "./cache.ts";

/** With more refusals than this in one call, the fault is the load balancer's and not the VMs'. */
const MAX_REFUSED_VMS = 8;

type Registration = Extract<Write, { vmIds: readonly string[] }>;
type ListenerChange = Extract<Write, { call: `${string}Listeners` }>;

export interface Execution {
  readonly writes: readonly Write[];
  /** The UID of the Service that they are for. */
  readonly author?: string;
  /** Asked before each write. One that is held back counts as not made. */
  readonly proceed?: (write: Write) => boolean;
  readonly onDone: (write: Write, requestId: string | undefined) => void;
}

/** Otherwise it is something that the write names which is missing: a rule, a VM, a certificate. */
const isGone = (write: Write, { code }: OutscaleError) =>
  /^Delete(LoadBalancer|SecurityGroup)$/.test(write.call) ||
  ("group" in write ? code === NO_SUCH_GROUP : NO_SUCH_LOAD_BALANCER.includes(code));

/** Whether `write` has to wait because of an earlier one that was not made. */
function dependsOn(write: Write, earlier: Write): boolean {
  if (write.role === "close") return false;
  if ("createsPolicy" in earlier && earlier.createsPolicy && "createsPolicy" in write) return true;
  if ("healthCheck" in earlier && write.call === "CreateSecurityGroupRule")
    return write.rules.some(({ from }) => from === earlier.healthCheck.port);
  if (write.role !== "follow") return earlier.role === undefined || earlier.role === "close";
  return earlier.role === "follow" && "group" in write && "group" in earlier && write.group === earlier.group;
}

/** Whether `execute` would send anything. */
export function canProceed(writes: readonly Write[], proceed: (write: Write) => boolean): boolean {
  return writes.some(
    (write, at) => proceed(write) && !writes.slice(0, at).some((earlier) => dependsOn(write, earlier)),
  );
}

/** Returns the writes that failed, each with its error. */
export async function execute(
  { transport, clock }: OutscaleContext,
  cache: Cache,
  { writes, author = "", proceed = () => true, onDone }: Execution,
  signal: AbortSignal,
): Promise<Map<Write, unknown>> {
  let newGroup: string | undefined;

  async function make(write: Write): Promise<void> {
    let requestId: string | undefined;
    const whole = newGroup ? withNewGroup(write, newGroup) : write;
    const receipt = await send(transport, whole, signal, (id) => (requestId = id));
    newGroup ??= receipt.group?.id;
    cache.confirmed.record(receipt, author, clock.now());
    onDone(write, requestId);
  }

  /** One bad VM fails the whole call, so a refused call is halved until the culprits stand alone. */
  async function register(write: Registration): Promise<void> {
    const refused = new Map<string, string>();
    const attempt = async (vmIds: readonly string[]): Promise<void> => {
      // The search can be long, and a Service that is to be closed waits behind it.
      if (vmIds !== write.vmIds && !proceed(write)) return;
      try {
        await make({ ...write, vmIds });
      } catch (error) {
        if (!isKind(error, "invalid", "not-found") || isGone(write, error) || refused.size >= MAX_REFUSED_VMS)
          throw error;
        if (vmIds.length === 1) {
          refused.set(vmIds.join(), error.message);
          if (refused.size === write.vmIds.length && error.kind === "not-found") throw error;
          return;
        }
        await attempt(vmIds.slice(0, vmIds.length >> 1));
        await attempt(vmIds.slice(vmIds.length >> 1));
      }
    };
    await attempt(write.vmIds);
    cache.refuseVms(write.loadBalancer, refused);
  }

  /** A port's listener must go before its successor can come, so a refusal would leave the port dead. */
  async function createListeners(write: ListenerChange, deleted: readonly Listener[]): Promise<void> {
    const refused = new Map<Listener, string>();
    const attempt = async (listeners: readonly Listener[]): Promise<void> => {
      try {
        await make({ ...write, listeners });
      } catch (error) {
        const [only, another] = listeners;
        if (!isRefusal(error) || isGone(write, error) || !only) throw error;
        if (another) for (const listener of listeners) await attempt([listener]);
        else refused.set(only, error.message);
      }
    };
    await attempt(write.listeners);
    const [reason] = refused.values();
    if (reason === undefined) return;
    const message = `${reason} Load balancer ${write.loadBalancer} keeps its old listeners.`;
    cache.refuseListeners(write.loadBalancer, [...refused.keys()], message);
    const listeners = [...refused.keys()].flatMap(({ port, backendPort }) =>
      deleted.filter((old) => old.port === port).map((old) => ({ ...old, backendPort })),
    );
    if (listeners.length > 0) await make({ ...write, listeners });
    // The rest of this plan counts on the listeners that were refused.
    throw new Error(message);
  }

  const failures = new Map<Write, unknown>();
  const unmade: Write[] = [];
  for (const [at, write] of writes.entries()) {
    const previous = writes[at - 1];
    const deleted = previous?.call === "DeleteLoadBalancerListeners" ? previous.listeners : [];
    if (signal.aborted || unmade.some((earlier) => dependsOn(write, earlier)) || !proceed(write)) {
      unmade.push(write);
      continue;
    }
    try {
      if (write.call === "RegisterVmsInLoadBalancer") await register(write);
      else if (write.call === "CreateLoadBalancerListeners") await createListeners(write, deleted);
      else await cache.during(write, () => make(write));
    } catch (error) {
      if (isKind(error, "not-found")) cache.confirmed.refute(write, isGone(write, error));
      failures.set(write, error);
      unmade.push(write);
    }
  }
  return failures;
}
