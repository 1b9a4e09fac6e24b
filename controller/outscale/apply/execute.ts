// Carries out one plan's writes, in order.
import { isKind } from "../api/errors.ts";
import { WriteSender, type Write } from "../api/writes.ts";
import type { OutscaleContext } from "../context.ts";
import type { Memory } from "./memory.ts";

/** With more refusals than this in one call, the fault is the load balancer's and not the VMs'. */
const MAX_REFUSED_VMS = 8;

type Registration = Extract<Write, { vmIds: readonly string[] }>;

export interface Execution {
  readonly writes: readonly Write[];
  /** Asked before each write. False ends the run quietly. */
  readonly proceed?: (write: Write) => boolean;
  readonly onDone: (write: Write) => void;
}

/** Returns whether every write was made. */
export async function execute(
  { transport }: OutscaleContext,
  memory: Memory,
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
    for (const [id, reason] of refused) memory.refusedVms.set(id, reason);
    const vmIds = write.vmIds.filter((id) => !refused.has(id));
    if (vmIds.length > 0) onDone({ ...write, vmIds });
  }

  for (const write of writes) {
    if (proceed?.(write) === false) return false;
    if (write.call === "RegisterVmsInLoadBalancer") {
      await register(write);
    } else {
      await memory.during(write, () => sender.send(write, signal));
      onDone(write);
    }
  }
  return true;
}
