// Listing a cluster's leftovers, and removing them stage by stage.
import { ArmError } from "../../../../shared/azure/arm/arm.ts";
import { keyOf } from "../../../../shared/azure/resource-id.ts";
import { canonicalAddress } from "../../../../shared/cidr.ts";
import { backoff, pause } from "../../../../shared/time.ts";
import type { Node } from "../../../cluster/node.ts";
import type { Service } from "../../../cluster/service.ts";
import type { Change, Hints, Leftovers } from "../../../cloud/inspector.ts";
import type { AzureContext } from "../../context.ts";
import { namePrefixFor } from "../../model/names.ts";
import { addressesOf } from "../../plan/desired/nodes.ts";
import { readClusterResources } from "./cluster-resources.ts";
import { readMachines } from "./machines.ts";
import { planCleanup } from "./plan.ts";
import { checkNodesAreHere, checkSameCluster } from "./same-cluster.ts";
import type { Living, Step } from "./types.ts";

const WIDTH = 16;
/** Rounds in a row in which nothing succeeds. */
const MAX_FAILURES = 8;

export async function findLeftovers(
  azure: AzureContext,
  live: readonly Service[] | undefined,
  signal: AbortSignal,
  { podRanges, nodes = [] }: Hints = { podRanges: [] },
): Promise<Leftovers> {
  if (live) checkNodesAreHere(azure, nodes);
  const listed = new Set<string>();
  const approveAll = (token: string): boolean => listed.add(token).has(token);
  const resources = await readClusterResources(azure, signal);
  const { liveMachines, destinationOf } = live
    ? {}
    : await readMachines(azure, resources, { podRanges, nodes }, signal);
  const scope = {
    ...azure,
    date: azure.clock.date(),
    podRanges,
    destinationOf,
    nodeAddresses: addressesOf(nodes),
    living: live && livingOf(live, nodes),
  };
  const { stages, kept } = planCleanup({ ...scope, approved: approveAll }, resources);
  if (live && stages.flat().length > 0) checkSameCluster(azure, { services: live, nodes }, resources);

  async function remove(onDone: (change: Change) => void, signal: AbortSignal): Promise<void> {
    // A read can lag behind a write, and would then ask for it again.
    const done = new Set<string>();
    const identify = ({ write }: Step): string => keyOf(`${write.method} ${write.id} ${write.etag ?? ""}`);
    for (let failures = 0; ;) {
      const plan = planCleanup(
        { ...scope, approved: (token) => listed.has(token) },
        await readClusterResources(azure, signal),
      );
      const stage = plan.stages
        .map((steps) => steps.filter((step) => !done.has(identify(step))))
        .find((steps) => steps.length > 0);
      if (!stage) return;
      const errors: Error[] = [];
      const queue = stage.values();
      const work = async (): Promise<void> => {
        for (const step of queue) {
          const { action, kind, name } = step.change;
          try {
            await azure.arm.write(step.write, signal);
            done.add(identify(step));
            if (!step.unlisted) onDone(step.change);
          } catch (cause) {
            errors.push(new Error(`could not ${action} ${kind} ${name}`, { cause }));
          }
        }
      };
      await Promise.all(Array.from({ length: WIDTH }, work));
      signal.throwIfAborted();
      failures = errors.length < stage.length ? 0 : failures + 1;
      const fatal = errors.find(({ cause }) => failures >= (isPassing(cause) ? MAX_FAILURES : 2));
      if (fatal) throw fatal;
      if (errors.length > 0) await pause(backoff(failures, 250, 15_000), signal);
    }
  }

  const removals = stages.flat().flatMap(({ change, unlisted }) => (unlisted ? [] : change));
  return { removals, kept, liveMachines, remove };
}

/** Anything but a plain refusal may pass, as when Terraform is deleting the same machines. */
function isPassing(error: unknown): boolean {
  return !(error instanceof ArmError) || ![400, 401, 403].includes(error.status);
}

function livingOf(services: readonly Service[], nodes: readonly Node[]): Living {
  // Any annotation counts, misspelt or not: keeping too much is the safe mistake.
  const mentions = services.flatMap(({ ingress, spec }) => [
    ...ingress.flatMap(({ ip }) => ip ?? []),
    spec.loadBalancerIp,
    ...Object.values(spec.annotations).flatMap((value) => value.split(",")),
  ]);
  const texts = [...mentions, ...nodes.flatMap(({ internalIps }) => internalIps)].map((text) => text.trim());
  return {
    namePrefixes: new Set(services.map(({ uid }) => namePrefixFor(uid))),
    keys: new Set(services.map(({ key }) => keyOf(key))),
    mentions: new Set(texts.filter(Boolean).map((text) => keyOf(canonicalAddress(text)))),
  };
}
