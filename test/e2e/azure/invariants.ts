// The design's invariants, checked from outside at every write and every change of a Service.
import { addressesOf, FINALIZER } from "../../support/harness/services.ts";
import { describeWrite, type World } from "../../support/azure/world.ts";
import { annotationOf, asks, baseOf, basesIn, deniesOthers, sendersTo, summaryOf } from "./wanted.ts";

const hasFinalizer = (service) => service?.metadata.finalizers?.includes(FINALIZER) ?? false;

/** `exposure: false` leaves out the checks that evaluate traffic, which are too slow for hundreds of Services. */
export function watchInvariants(world: World, { exposure = true } = {}) {
  const { azure, cluster, services } = world;
  const broken = new Set<string>();
  /** By base name, every version of a Service that the controller may still be acting on. */
  const versions = new Map<string, object[]>();
  const notedAt = new WeakMap<object, number>();
  const finalized = new Set<string>();
  const confirmed = new Set<string>();
  const doubts: Promise<unknown>[] = [];

  function note(service) {
    const known = versions.get(baseOf(service)) ?? [];
    versions.set(baseOf(service), [...known, service]);
    notedAt.set(service, Date.now());
    if (hasFinalizer(service)) finalized.add(baseOf(service));
  }
  services.all().forEach(note);

  /** Our watch may lag behind the controller's, so a suspicion is checked against the API server. */
  function demand(holds: () => boolean, problem: string) {
    if (holds()) return undefined;
    const verdict = cluster.list("/api/v1/services").then((all) => {
      all.forEach(note);
      if (!holds()) broken.add(problem);
    });
    doubts.push(verdict);
    return verdict;
  }

  azure.beforeWrite(async (call) => {
    const target = call.method !== "POST" && azure.get(call.id);
    const guarded = call.ifMatch || call.ifNoneMatch;
    const shared = call.method === "PUT" ? target : call.type === "loadBalancers" && target;
    if (shared && !guarded) broken.add(`No If-Match on ${describeWrite(call)}`);
    const old = basesIn(target);
    for (const base of call.method === "PUT" ? basesIn([call.id, call.body]) : []) {
      if (!old.includes(base))
        await demand(() => finalized.has(base), `${base} had no finalizer at ${describeWrite(call)}`);
    }
  });

  function checkTraffic(call?) {
    if (!exposure || (call && !/^(loadBalancers|networkSecurityGroups)/i.test(call.type))) return;
    const firewalls = [azure.firewall("live"), azure.firewall("get")];
    const live = azure.listeners("live");
    for (const listener of [...live, ...azure.listeners("get")]) {
      const base = listener.name.slice(0, 32);
      if (!versions.has(base)) continue;
      for (const from of sendersTo(listener)) {
        if (!firewalls.some((admits) => admits({ ...listener.target, from }))) continue;
        const route = `${listener.address}:${listener.port} -> ${listener.target.to}:${listener.target.port}`;
        const asked = new Set(versions.get(base).map(summaryOf));
        const problem = `${from} got through ${route} after ${call ? describeWrite(call) : "an edit"}, but the Service asked for ${[...asked].join(", then ")}`;
        demand(() => versions.get(base).some((service) => asks(service, listener, from)), problem);
      }
    }
    for (const listener of live) {
      const base = listener.name.slice(0, 32);
      const { target, address, backends } = listener;
      const open = (service) => {
        if (annotationOf(service, "azure-disable-load-balancer-nsg-rule") === "true") return true;
        // A backend whose Node is leaving, or came after the Service, rightly has no rule yet.
        const steady = world.nodeAddressesSince(notedAt.get(service) ?? Date.now());
        const destinations = target.to === address ? [address] : backends.filter((to) => steady.includes(to));
        // A deny rule covers a whole address, so a sharer's takes the virtual network's default away here too.
        const shut = live.some(
          (other) => other.address === address && versions.get(other.name.slice(0, 32))?.some(deniesOthers),
        );
        const wanted = sendersTo(listener).filter((from) => asks(service, listener, from, shut));
        return wanted.every((from) => destinations.every((to) => firewalls[0]({ ...target, to, from })));
      };
      if (versions.get(base)?.some(open)) confirmed.add(`${base} ${listener.address}`);
    }
  }
  azure.afterWrite(checkTraffic);
  azure.afterOperation(checkTraffic);

  function checkStatus(next, previous) {
    const extra = annotationOf(next, "azure-additional-public-ips") ?? "";
    for (const address of addressesOf(next)) {
      if (!exposure || addressesOf(previous).includes(address) || extra.includes(address)) continue;
      checkTraffic();
      if (!confirmed.has(`${baseOf(next)} ${address}`))
        broken.add(`${next.metadata.name} showed ${address} too early`);
    }
  }

  function checkReleased(service) {
    const names = [
      ...azure
        .list("loadBalancers")
        .flatMap(({ id }) => [azure.get(id), azure.live(id)])
        .flatMap(ownNames),
      ...azure
        .list("publicIPAddresses")
        .filter(({ tags }) => tags?.["k8s-azure-cluster-name"] === "kubernetes")
        .flatMap(({ tags }) => tags["k8s-azure-service"]?.split(",") ?? []),
    ];
    const key = `${service.metadata.namespace}/${service.metadata.name}`;
    const left = names.find(
      (name) => name.startsWith(baseOf(service)) || (name === key && !services.get(key)),
    );
    if (left) broken.add(`${key} lost its finalizer while Azure still had ${left}`);
  }

  const stop = services.onChange((next, previous) => {
    if (next) note(next);
    if (next && previous) checkStatus(next, previous);
    if (exposure && hasFinalizer(previous) && !hasFinalizer(next) && !services.wasForced(previous))
      checkReleased(previous);
  });

  return {
    stop,
    /** Call it after changing Azure by hand. */
    checkTraffic,
    /** What was broken since the last call. From here on, Azure is held to the Services' present versions. */
    async violations(): Promise<string[]> {
      await Promise.all(doubts.splice(0));
      const found = [...broken];
      broken.clear();
      for (const service of services.all()) versions.set(baseOf(service), [service]);
      return found;
    },
  };
}

/** Frontends are left out, as a shared one outlives the Service whose name it has. */
function ownNames(balancer): string[] {
  const { loadBalancingRules = [], probes = [] } = balancer?.properties ?? {};
  return [...loadBalancingRules, ...probes].map(({ name }) => name);
}
