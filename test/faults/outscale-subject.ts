// OUTSCALE for the fault drivers: what should exist, what must never happen, and how the cloud misbehaves.
import { FINALIZER } from "../support/harness/services.ts";
import type { Subject } from "./drivers/subject.ts";
import { addGoBalancer, annotationsOf, listenersOf } from "../support/outscale/objects.ts";
import { Refusal, tagsOf } from "../support/outscale/simulator/index.ts";
import type { World } from "../support/outscale/world.ts";

const EXCLUDE = "node.kubernetes.io/exclude-from-external-load-balancers";

const refusal = (status, code) => () => Promise.reject(new Refusal(status, code, "Injected."));
const ANY_CALL = [
  refusal(429, "24"),
  refusal(503, "6"),
  refusal(500, "2000"),
  () => "drop",
  () => "lose-reply",
];
const WRITE_FAULTS = [...ANY_CALL, refusal(409, "6031"), refusal(409, "9000"), () => "lose-reply"];
const READ_FAULTS = [...ANY_CALL, ...Array(4).fill(() => "stale"), ...Array(2).fill(() => "empty-page")];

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
  const nodes = new Map([["resident", await world.addNode("resident")]]);
  const excluded = new Set();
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
  cloud.intercept = async (call) =>
    call.write && (await hooks.before?.(label(call))) ? "drop" : hooks.fault?.(call);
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
    const members = [...nodes].flatMap(([name, { VmId }]) => (excluded.has(name) ? [] : VmId)).sort();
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

    // A load balancer's type is fixed, so the switch must change nothing. The timeout gives it a write to cut off.
    exposure: (internal) => ({
      annotations: annotationsOf({
        internal: String(internal),
        "connection-idle-timeout": internal ? "120" : "90",
      }),
    }),

    randomChange: (random) => ({
      ports: random.pick([[80], [443], [80, 443], [8080, 80]]),
      loadBalancerSourceRanges: random.pick([null, ["198.51.100.0/24"], ["203.0.113.0/24", "10.2.0.0/16"]]),
      annotations: annotationsOf({
        "proxy-protocol": random.pick(["*", ""]),
        name: random.pick(["", `lb-${account.nextNumber()}`]),
      }),
    }),

    async changeNodes(random) {
      const name = random.pick([...nodes.keys()]);
      const path = `/api/v1/nodes/${name}`;
      if (name === "resident") {
        const visitor = `node-${account.nextNumber()}`;
        return nodes.set(visitor, await world.addNode(visitor));
      }
      if (random.chance(0.5)) {
        nodes.get(name).State = "terminated";
        nodes.delete(name);
        return cluster.delete(path);
      }
      const out = !excluded.delete(name) && excluded.add(name);
      return cluster.patch(path, { metadata: { labels: { [EXCLUDE]: out ? "true" : null } } });
    },

    startFaults(random) {
      Object.assign(account.delays, { addressMs: random.below(500), releaseMs: random.below(1000) });
      cloud.pageSize = random.pick([4, 1000]);
      hooks.fault = ({ write }) =>
        random.chance(write ? 0.2 : 0.12) ? random.pick(write ? WRITE_FAULTS : READ_FAULTS)() : undefined;
      return () => void (hooks.fault = undefined);
    },

    meddle(random) {
      const balancer = random.pick(ours());
      if (balancer && random.chance(0.5)) {
        return random
          .pick([account.group(balancer.SecurityGroups[0]).InboundRules, balancer.BackendVmIds])
          .pop();
      }
      const port = account.nextNumber();
      account.addRule("sg-worker", "10.9.0.0/16", port);
      foreignRules.add(`tcp ${port} 10.9.0.0/16`);
    },
  };
}
