// What can happen to a cluster on any cloud.
import { manifest } from "../../support/harness/services.ts";
import { EXCLUDE } from "./checks/records.ts";
import { runCleanup } from "./product.ts";
import type { StepKinds } from "./scenario.ts";
import { MINUTE, SECOND } from "./time.ts";
import type { World } from "./world.ts";

const SERVICES = 8;
const MOST_VISITORS = 5;
/** For the Lease to run out, and a new leader to read everything. */
const TAKEOVER_MS = 30 * SECOND;
const RESYNC_MS = MINUTE;
/** A controller backs off for as long as its resync period. */
export const RECOVERY_MS = RESYNC_MS + 10 * SECOND;

const anyService = (random) => ({ service: `web-${random.below(SERVICES)}` });
const anyGroup = (random, layout, model) => ({ group: random.pick(model.machineGroups(layout)) });
const anyVisitor = (random) => ({ visitor: random.below(MOST_VISITORS) });
export const lasts = (random, least: number, most: number) => ({
  forMs: random.between(least, most) * SECOND,
});
const visitorOf = ({ visitors }: World, { visitor }) => visitors[visitor % visitors.length];

/** Changes a Service unless it is gone or going. */
function change(world: World, name: string, edit: (service) => object) {
  const service = world.api.get("services", `default/${name}`);
  if (service && !service.metadata.deletionTimestamp) world.api.update("services", `default/${name}`, edit);
}

/** With `only`, a Service that exists takes just that field of the spec from `fields`. */
function apply(world: World, { service: name, fields, only }) {
  const { metadata, spec } = manifest({ type: "LoadBalancer", ports: [80], ...fields });
  if (!world.api.get("services", `default/${name}`))
    return world.api.create("services", { metadata: { ...metadata, name, namespace: "default" }, spec });
  change(world, name, (old) => {
    if (only) return { ...old, spec: { ...old.spec, [only]: spec[only] } };
    return { ...old, metadata: { ...old.metadata, annotations: metadata.annotations }, spec };
  });
}

export function addNode(world: World, group: string): string {
  const { metadata } = world.api.create("nodes", world.cloud.addMachine(group));
  world.checker.cloudChanged({ byProduct: false });
  return metadata.name;
}

function removeNode(world: World, name: string | undefined, { keepsMachine = false } = {}) {
  if (!name) return;
  world.visitors.splice(world.visitors.indexOf(name), 1);
  if (world.api.get("nodes", name)) world.api.delete("nodes", name);
  if (keepsMachine) return;
  world.checker.nodes.get(name).machineExists = false;
  world.cloud.removeMachine(name);
  world.checker.cloudChanged({ byProduct: false });
}

function join(world: World, { group }) {
  if (!world.model.machineGroups(world.layout).includes(group)) return;
  if (world.visitors.length >= MOST_VISITORS) removeNode(world, world.visitors[0]);
  world.visitors.push(addNode(world, group));
  world.trace(`${world.visitors.at(-1)} joins`);
}

function repeat(world: World, everyMs: number, forMs: number, action: (count: number) => void) {
  let cancel;
  const again = (count: number) => {
    action(count);
    cancel = world.time.after(everyMs, () => again(count + 1));
  };
  again(0);
  world.lasting(forMs, () => cancel());
}

/** Someone has changed the cloud by hand. The controller finds out at its next resync. */
export function meddled(world: World) {
  world.unmeddled.stopFor(RESYNC_MS + TAKEOVER_MS + Math.max(-world.steady.since(), 0));
  world.disturb(RESYNC_MS + 10 * SECOND);
  world.checker.cloudChanged({ byProduct: false });
}

export const COMMON_STEPS: StepKinds = {
  apply: {
    is: "change",
    weight: 12,
    draw: (random, layout, model, service = anyService(random).service) => ({
      service,
      fields: model.randomService(random, layout, Number(service.slice(4))),
      only: random.pick([undefined, undefined, "loadBalancerSourceRanges", "ports"]),
    }),
    run: apply,
  },
  delete: {
    is: "change",
    weight: 3,
    draw: anyService,
    run: ({ api }, { service }) =>
      api.get("services", `default/${service}`) && api.delete("services", `default/${service}`),
  },
  "make-cluster-ip": {
    is: "change",
    weight: 0.5,
    draw: anyService,
    run: (world, { service }) =>
      change(world, service, (old) => ({ ...old, spec: { ...old.spec, type: "ClusterIP" } })),
  },
  "add-node": { is: "change", weight: 3, draw: anyGroup, run: join },
  "remove-node": {
    is: "change",
    weight: 2,
    draw: (random) => ({ ...anyVisitor(random), keepsMachine: random.chance(0.4) }),
    run: (world, step) => removeNode(world, visitorOf(world, step), step),
  },
  "toggle-exclusion": {
    is: "change",
    weight: 1.5,
    draw: anyVisitor,
    run(world, step) {
      const node = world.api.get("nodes", visitorOf(world, step));
      const labels = { [EXCLUDE]: node?.metadata.labels?.[EXCLUDE] ? null : "true" };
      if (node) world.api.patch("nodes", node.metadata.name, { metadata: { labels } });
    },
  },
  "node-not-ready": {
    is: "change",
    weight: 0.5,
    draw: (random) => ({ ...anyVisitor(random), ...lasts(random, 10, 120) }),
    run(world, step) {
      const name = visitorOf(world, step);
      const setReady = (status: string) =>
        world.api.get("nodes", name) &&
        world.api.update("nodes", name, (node) => {
          const conditions = node.status.conditions.map((item) =>
            item.type === "Ready" ? { ...item, status } : item,
          );
          return { ...node, status: { ...node.status, conditions } };
        });
      setReady("False");
      world.lasting(step.forMs, () => setReady("True"));
    },
  },
  "cleanup-orphans": {
    is: "change",
    weight: 0.4,
    run: (world) => world.commands.size === 0 && !world.checker.uninstalled && runCleanup(world, true),
  },

  "nodes-keep-joining": {
    is: "trouble",
    weight: 2,
    draw: (random, layout, model) => ({ ...anyGroup(random, layout, model), ...lasts(random, 45, 120) }),
    // One during each write, so that no write leaves the cloud up to date.
    run(world, step) {
      let last = -Infinity;
      const onWrite = () => {
        if (world.time.now() - last < SECOND / 4) return;
        last = world.time.now();
        world.time.after(1, () => join(world, step));
      };
      world.checker.onWrite.add(onWrite);
      world.lasting(step.forMs, () => world.checker.onWrite.delete(onWrite));
    },
  },
  "operator-keeps-annotating": {
    is: "trouble",
    weight: 1,
    draw: (random) => ({ ...anyService(random), ...lasts(random, 35, 60) }),
    // Faster than the cloud answers a read.
    run: (world, { service, forMs }) =>
      repeat(world, 60, forMs, (count) =>
        change(world, service, (old) => {
          const annotations = { ...old.metadata.annotations, "example.com/heartbeat": String(count) };
          return { ...old, metadata: { ...old.metadata, annotations } };
        }),
      ),
  },
  "service-keeps-changing": {
    is: "trouble",
    weight: 1,
    draw: (random) => ({ everyMs: random.pick([1500, 4000]), ...lasts(random, 60, 240) }),
    run: (world, { everyMs, forMs }) =>
      repeat(world, everyMs, forMs, (count) =>
        apply(world, { service: "restless", fields: { ports: [9000 + count] } }),
      ),
  },

  kill: {
    is: "fault",
    weight: 5,
    draw: (random) => ({ atWrite: random.below(8), side: random.pick(["before", "after", "after"]) }),
    run(world, { atWrite, side }) {
      const leader = world.controllers.leader();
      if (!leader) return;
      let left = atWrite;
      leader.diesAt = (here) => {
        if (here !== side || left-- > 0) return false;
        world.disturb(TAKEOVER_MS);
        return true;
      };
      world.lasting(MINUTE, () => (leader.diesAt = undefined));
    },
  },
  restart: {
    is: "fault",
    weight: 1,
    run(world) {
      world.disturb(TAKEOVER_MS);
      world.controllers.leader()?.stopping.abort();
    },
  },
  "pause-leader": {
    is: "fault",
    weight: 2,
    draw: (random) => ({ ...lasts(random, 3, 40), atWrite: random.below(3) }),
    // In the middle of its work, so that it wakes up with a plan.
    run(world, { forMs, atWrite }) {
      const leader = world.controllers.leader();
      if (!leader) return;
      let left = atWrite;
      leader.diesAt = (side) => {
        if (side !== "after" || left-- !== 0) return false;
        world.disturb(forMs + TAKEOVER_MS, { uninformed: forMs });
        leader.pause(forMs);
        return false;
      };
      world.lasting(MINUTE, () => (leader.diesAt = undefined));
    },
  },
  "cut-off-leader": {
    is: "fault",
    weight: 1.5,
    draw: (random) => lasts(random, 3, 40),
    run(world, { forMs }) {
      const leader = world.controllers.leader();
      if (leader) leader.cutOffUntil = world.time.now() + forMs;
      world.disturb(forMs + TAKEOVER_MS, { uninformed: forMs + 5 * SECOND });
    },
  },
  // The standby then leads at once, and the old leader until its next renewal.
  "delete-lease": {
    is: "fault",
    weight: 1,
    run(world) {
      world.disturb(TAKEOVER_MS);
      if (world.controllers.leader()) world.api.delete("leases", "kube-system/cloud-controller-manager");
    },
  },
  "clock-jumps": {
    is: "fault",
    weight: 1,
    draw: (random) => ({ byMs: random.pick([-120, -10, 10, 120]) * MINUTE }),
    run(world, { byMs }) {
      for (const process of world.controllers.processes) process.skewMs += byMs;
    },
  },
  "watches-lag": {
    is: "fault",
    weight: 1.5,
    draw: (random) => ({ byMs: random.pick([1, 5, 20]) * SECOND, ...lasts(random, 20, 60) }),
    run(world, { byMs, forMs }) {
      world.api.watchLagMs = byMs;
      world.disturb(forMs + byMs, { uninformed: forMs + byMs });
      world.lasting(forMs, () => (world.api.watchLagMs = 0));
    },
  },
  "api-server-falters": {
    is: "fault",
    weight: 1.5,
    draw: (random) => ({ rate: random.pick([0.1, 0.3, 1]), ...lasts(random, 5, 45) }),
    run(world, { rate, forMs }) {
      const random = world.random("API faults");
      const faults = rate === 1 ? ["unreachable"] : ["unreachable", "error", "lost reply"];
      world.apiFault = () => (random.chance(rate) ? random.pick(faults) : undefined);
      world.api.forgetHistory();
      world.disturb(forMs + TAKEOVER_MS, { uninformed: forMs + 10 * SECOND });
      world.lasting(forMs, () => (world.apiFault = undefined));
    },
  },
  "cleanup-and-reinstall": {
    is: "fault",
    weight: 0.7,
    async run(world) {
      if (world.commands.size > 0 || world.checker.uninstalled) return;
      world.checker.uninstalled = true;
      await world.controllers.scale(0);
      await runCleanup(world, false);
      world.checker.reinstalled();
      world.disturb(TAKEOVER_MS);
      await world.controllers.scale(world.layout.replicas);
    },
  },
};
