// Carries out one plan's writes, in order.
import { isKind, isRefusal } from "../api/errors.ts";
import { WriteSender, type Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { Cache } from "./cache.ts";

/** With more refusals than this in one call, the fault is the load balancer's and not the VMs'. */
const MAX_REFUSED_VMS = 8;

type Registration = Extract<Write, { vmIds: readonly string[] }>;
type ListenerChange = Extract<Write, { call: `${string}Listeners` }>;

export interface Execution {
  readonly writes: readonly Write[];
  /** Asked before each write. False ends the run quietly. */
  readonly proceed?: (write: Write) => boolean;
  readonly onDone: (write: Write) => void;
}

/** Returns whether every write was made. */
export async function execute(
  { transport }: OutscaleContext,
  cache: Cache,
  { writes, proceed, onDone }: Execution,
  signal: AbortSignal,
): Promise<boolean> {
  const sender = new WriteSender(transport);

  /** One bad VM fails the whole call, so a refused call is halved until the culprits stand alone. */
  async function register(write: Registration): Promise<void> {
    const refused = new Map<string, string>();
    const attempt = async (vmIds: readonly string[]): Promise<void> => {
      try {
        await sender.send({ ...write, vmIds }, signal);
      } catch (error) {
        if (!isKind(error, "invalid", "not-found") || refused.size >= MAX_REFUSED_VMS) throw error;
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
    const vmIds = write.vmIds.filter((id) => !refused.has(id));
    if (vmIds.length > 0) onDone({ ...write, vmIds });
  }

  /** A port's listener must go before its successor can come, so a refusal would leave the port dead. */
  async function createListeners(write: ListenerChange, previous: Write | undefined): Promise<void> {
    const { loadBalancer } = write;
    try {
      await sender.send(write, signal);
    } catch (error) {
      const deleted =
        previous?.call === "DeleteLoadBalancerListeners" && previous.loadBalancer === loadBalancer
          ? previous.listeners
          : [];
      const listeners = deleted.filter(({ port }) => write.listeners.some((other) => other.port === port));
      if (!isRefusal(error) || listeners.length === 0) throw error;
      await sender.send({ ...write, listeners }, signal);
      onDone({ ...write, listeners });
      cache.refuseListeners(loadBalancer, write.listeners, error.message);
      throw error;
    }
    cache.forgetRefusedListeners(loadBalancer);
    onDone(write);
  }

  async function make(write: Write, previous: Write | undefined): Promise<void> {
    if (write.call === "RegisterVmsInLoadBalancer") return register(write);
    if (write.call === "CreateLoadBalancerListeners") return createListeners(write, previous);
    await cache.during(write, () => sender.send(write, signal));
    onDone(write);
  }

  let failure: { readonly error: unknown } | undefined;
  for (const [at, write] of writes.entries()) {
    // After a failure that may pass, the old rules stay a little longer rather than cut off wanted clients.
    if (failure && !(write.urgent && ("vmIds" in write || isRefusal(failure.error)))) continue;
    if (proceed?.(write) === false) return false;
    try {
      await make(write, writes[at - 1]);
    } catch (error) {
      failure ??= { error };
      if (!("rules" in write) || signal.aborted) break;
    }
  }
  if (failure) throw failure.error;
  return true;
}
