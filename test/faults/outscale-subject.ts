// OUTSCALE for the fault drivers: what should exist, and what must never happen.
import { FINALIZER } from "../support/harness/services.ts";
import type { Subject } from "./drivers/subject.ts";
import { addGoBalancer, annotationsOf, listenersOf } from "../support/outscale/objects.ts";
import { tagsOf } from "../support/outscale/simulator/index.ts";
import type { World } from "../support/outscale/world.ts";

const isWanted = ({ metadata, spec }) => spec.type === "LoadBalancer" && !metadata.deletionTimestamp;
const rangesOf = ({ spec }) => spec.loadBalancerSourceRanges ?? ["0.0.0.0/0"];
const annotated = ({ metadata }, suffix) =>
  metadata.annotations?.[Object.keys(annotationsOf({ [suffix]: "" }))[0]];
const rulesOf = (service) =>
  service.spec.ports.flatMap(({ port }) => rangesOf(service).map((range) => `tcp ${port} ${range}`));
const uidOf = (balancer) => tagsOf(balancer).OscK8sServiceUID;
const ownerOf = (group) => /\((.*)\)/.exec(group.Description)?.[1];

export async function outscaleSubject(world: World): Promise<Subject> {
  const { cluster, cloud, account, services } = world;
  const members = [(await world.addNode("resident")).VmId];
  const hooks = {};
  const broken = [];
  /** By UID: each version of a Service since the cloud last converged. */
  const versions = new Map();
  /** What each load balancer admitted after each write since then. */
  const states = new Map();
  /** UIDs that existed then. */
  const settled = new Set();

  const neighbour = addGoBalancer(cloud, { tags: { "OscK8sClusterID/bar": "owned" } });
  const neighbourBefore = JSON.stringify(neighbour);
  const foreignRules = new Set(account.rules("sg-worker"));
  const ours = () => account.balancers.filter(uidOf);

  services.onChange((next, previous) => {
    if (next) versions.set(next.metadata.uid, [...(versions.get(next.metadata.uid) ?? []), next]);
    if (!previous?.metadata.finalizers || next?.metadata.finalizers || services.wasForced(previous)) return;
    const { uid, name } = previous.metadata;
    if ([...ours().map(uidOf), ...account.groups.map(ownerOf)].includes(uid))
      broken.push(`${name} was released too early`);
  });

  const label = ({ operation, request }) => `${operation} ${JSON.stringify(request)}`;
  cloud.intercept = async (call) => (call.write && (await hooks.before?.(label(call))) ? "drop" : undefined);
  cloud.afterWrite = async (call) => {
    // Our watch may be behind the controller's, so each state is judged later against every version.
    for (const balancer of ours()) {
      const open = account.rules(balancer.SecurityGroups[0]);
      states.set(`${uidOf(balancer)} ${open}`, {
        uid: uidOf(balancer),
        open,
        type: balancer.LoadBalancerType,
      });
    }
    if (call.operation === "CreateSecurityGroup") await checkFinalizer(call.request.Description);
    for (const rule of foreignRules.difference(new Set(account.rules("sg-worker"))))
      broken.push(`${call.operation} lost ${rule}`);
    await hooks.after?.(label(call));
  };

  async function checkFinalizer(description) {
    const [, name, uid] = /(\S+) \((.*)\)/.exec(description);
    const service = await cluster.find(services.path(name)).catch(() => undefined);
    if (service?.metadata.uid === uid && !service.metadata.finalizers?.includes(FINALIZER))
      broken.push(`${name} had no finalizer`);
  }

  function* differences() {
    const wanted = services.all().filter(isWanted);
    const nodeRules = [...foreignRules];
    for (const service of wanted) {
      const { metadata, spec, status } = service;
      const [balancer, second] = ours().filter((item) => uidOf(item) === metadata.uid);
      if (!balancer || second) return yield `${metadata.name} does not have exactly one load balancer`;
      const [group] = balancer.SecurityGroups;
      const { attributes, backendPolicies } = account.extras[balancer.LoadBalancerName];
      const nodePorts = spec.ports.map(({ nodePort }) => nodePort);
      nodeRules.push(...nodePorts.map((port) => `tcp ${port} ${group}`));
      const pairs = [
        [listenersOf(balancer), spec.ports.map(({ port, nodePort }) => `TCP ${port} TCP ${nodePort}`).sort()],
        [account.rules(group), rulesOf(service).sort()],
        [balancer.BackendVmIds.toSorted(), members],
        [
          [balancer.HealthCheck.Port, balancer.HealthCheck.CheckInterval],
          [nodePorts[0], 10],
        ],
        [Object.keys(backendPolicies), annotated(service, "proxy-protocol") ? nodePorts.toSorted() : []],
        [attributes.ConnectionSettings.IdleTimeout, annotated(service, "connection-idle-timeout") ?? "60"],
        [balancer.DnsName, status.loadBalancer.ingress?.[0].hostname],
      ];
      for (const [actual, expected] of pairs)
        if (String(actual) !== String(expected)) yield `${metadata.name} has [${actual}], not [${expected}]`;
    }
    if (String(account.rules("sg-worker")) !== String(nodeRules.sort()))
      yield `the node rules are [${account.rules("sg-worker")}]`;
    if (ours().length !== wanted.length || account.groups.filter(ownerOf).length !== wanted.length)
      yield "something has leaked";
  }

  function violations() {
    for (const { uid, open, type } of states.values()) {
      const known = versions.get(uid) ?? [];
      for (const rule of new Set(open).difference(new Set(known.flatMap(rulesOf))))
        broken.push(`${uid} admitted ${rule}`);
      const first = !settled.has(uid) && type !== "internal";
      if (first && known.every((service) => annotated(service, "internal") === "true"))
        broken.push(`${uid} was public`);
    }
    if (JSON.stringify(account.balancer("lb-foo")) !== neighbourBefore)
      broken.push("another cluster's load balancer changed");
    states.clear();
    for (const [uid, known] of versions) {
      settled.add(uid);
      versions.set(uid, known.slice(-1));
    }
    return broken.splice(0);
  }

  return {
    cluster,
    services,
    start: world.startController,
    kill: world.stopAll,
    expectQuiet: world.expectQuiet,
    differences: () => [...differences()],
    violations,

    onWrite(before, after) {
      Object.assign(hooks, { before, after });
      return () => void (hooks.before = hooks.after = undefined);
    },

    // A load balancer's type is fixed, and one that stays public is never Ready as internal. So its sources narrow.
    exposure: (internal) => ({ loadBalancerSourceRanges: [internal ? "10.0.0.0/8" : "0.0.0.0/0"] }),
  };
}
