// Which Services a write is for, and what it costs them.
import { keyOf, same } from "../../../../shared/azure/resource-id.ts";
import { forNodes, type Write } from "../../plan/types.ts";
import type { WorkedPlan } from "../../plan/plan.ts";
import { targetOf, poolsOf } from "../../model/load-balancer.ts";
import { hasMembers } from "../../model/backend-pool.ts";
import { portKey, isDeny } from "../../model/security-rules.ts";
import { ownFrontends, type ServiceModel } from "../../plan/desired/service.ts";
import { addressOfIp } from "../../model/ownership.ts";
import { addressesOf } from "../../plan/desired/nodes.ts";
import { VNET_SOURCE, coverage } from "../../paths/security-trace.ts";
import { INTERNET } from "../../annotations/access.ts";

/** The Services that asked for a write. For the nodes' sake or for upkeep, those that use what it changes. */
export function servicesOf(write: Write, { models, pools }: WorkedPlan): string[] {
  const asking = models.filter(
    ({ uid }) => write.requesters.includes(uid) || write.requesters.includes(forNodes(uid)),
  );
  if (asking.length > 0) return asking.map(({ service }) => service.key);
  const body = keyOf(JSON.stringify([write.id, write.kind === "load balancer" ? "" : write.body]));
  const inPool = pools
    .describe()
    .flatMap(({ pool, users }) => (body.includes(`${keyOf(pool.id)}"`) ? users : []));
  const using = models.filter(({ currents, ownIps }) =>
    [...currents.map(({ loadBalancer }) => loadBalancer), ...ownIps].some(({ id }) => same(id, write.id)),
  );
  return [...inPool, ...using].map(({ service }) => service.key);
}

/** What is forwarded to a pool that has members, each as text. */
function flowsOf({ network, models }: WorkedPlan): Map<string, { uid: string; loadBalancer: string }> {
  const flows = models.flatMap(({ uid, currents }) =>
    currents.flatMap(({ loadBalancer, rules }) =>
      rules.flatMap((rule) => {
        const { protocol, frontendPort, backendPort, frontendIPConfiguration } = rule.properties;
        const frontend = loadBalancer.frontend(targetOf(frontendIPConfiguration));
        const pool = poolsOf(rule)[0] ?? "";
        if (!frontend || !hasMembers(loadBalancer.pool(pool))) return [];
        const flow = [uid, network.addressOf(frontend), portKey(protocol, frontendPort), backendPort].join(
          " ",
        );
        return [[flow, { uid, loadBalancer: keyOf(loadBalancer.id) }] as const];
      }),
    ),
  );
  return new Map(flows);
}

/** Notes, stage by stage, which resources' writes end traffic that flowed at the start. */
export class Interruptions {
  readonly resources = new Set<string>();
  readonly #flowing: ReturnType<typeof flowsOf>;

  constructor(first: WorkedPlan) {
    this.#flowing = flowsOf(first);
  }

  after(writes: readonly Write[], plan: WorkedPlan): void {
    const flows = flowsOf(plan);
    for (const [flow, { uid, loadBalancer }] of this.#flowing) {
      if (flows.has(flow)) continue;
      this.#flowing.delete(flow);
      this.resources.add(loadBalancer);
      // A pool of interfaces is emptied by writes to its machines, and the load balancer may have none.
      const direct = writes.some(({ resource }) => keyOf(resource) === loadBalancer);
      for (const { resource, kind, requesters } of direct ? [] : writes)
        if (requesters.includes(uid) || kind === "scale set instance" || kind === "network interface")
          this.resources.add(keyOf(resource));
    }
  }
}

/** The resources whose change takes an address from a Service. */
export function losingAddresses(before: WorkedPlan, after: WorkedPlan): Set<string> {
  const later = new Map(after.models.map((model) => [model.uid, model]));
  const resources = before.models.flatMap((model) => {
    const next = later.get(model.uid);
    const kept = next
      ? ownFrontends(next)
          .filter(({ serving }) => serving || next.desired)
          .map(({ frontend }) => after.network.addressOf(frontend))
      : [];
    const lost = ownFrontends(model).filter(
      ({ frontend }) => !kept.includes(before.network.addressOf(frontend)),
    );
    const ips = model.ownIps.filter((ip) => !kept.includes(addressOfIp(ip)));
    return [...lost.map(({ loadBalancer }) => loadBalancer.id), ...ips.map(({ id }) => id)];
  });
  return new Set(resources.map(keyOf));
}

/** One way in: a source that gets through to a port. */
interface Opening {
  readonly port: string;
  readonly internal: boolean;
  readonly source: string;
  readonly address: string;
}

function openingsOf({ network, pools }: WorkedPlan, model: ServiceModel): Opening[] {
  return model.currents.flatMap(({ loadBalancer, rules }) =>
    rules.flatMap(({ properties: rule }) => {
      const frontend = loadBalancer.frontend(targetOf(rule.frontendIPConfiguration));
      const address = (frontend && network.addressOf(frontend)) ?? "";
      const atNodes = addressesOf(
        rule.enableFloatingIP
          ? []
          : pools.describe().flatMap(({ users, members = [] }) => (users.includes(model) ? members : [])),
      );
      const here = [
        ...new Set([address, ...atNodes].flatMap((destination) => network.rulesAt.get(destination) ?? [])),
      ];
      const keys = [rule.frontendPort, rule.backendPort ?? 0].map((port) => portKey(rule.protocol, port));
      const allows = here.filter(
        ({ allow, protocol, ports }) =>
          allow && (rule.frontendPort === 0 || ports.some((port) => keys.includes(portKey(protocol, port)))),
      );
      const sources = [
        ...allows.flatMap((allow) => allow.sources),
        ...(here.some(isDeny) ? [] : [VNET_SOURCE]),
      ];
      const { internal } = loadBalancer;
      return sources.map((source) => ({
        port: portKey(rule.protocol, rule.frontendPort),
        internal,
        source,
        address,
      }));
    }),
  );
}

/** The keys of the Services that someone can reach who could not before. The virtual network alone counts only if it was shut out. */
export function widened(before: WorkedPlan, after: WorkedPlan): Set<string> {
  const earlier = new Map(before.models.map((model) => [model.uid, model]));
  const wider = after.models.filter((model) => {
    const old = earlier.get(model.uid);
    const had = old ? openingsOf(before, old) : [];
    const wasShut = had.length > 0 && !had.some(({ source }) => source === VNET_SOURCE);
    return openingsOf(after, model).some(({ port, internal, source, address }) => {
      if (
        source === VNET_SOURCE ||
        (internal && coverage(VNET_SOURCE, source, address) === "all" && !wasShut)
      )
        return wasShut && source === VNET_SOURCE;
      const admits = (opening: Opening) =>
        opening.source === INTERNET || coverage(opening.source, source, address) === "all";
      return !had.some(
        (opening) => opening.port === port && (internal || !opening.internal) && admits(opening),
      );
    });
  });
  return new Set(wider.map(({ service }) => service.key));
}
