// What can go wrong on Azure.
import { Refusal } from "../../support/azure/simulator/errors.ts";
import { faults } from "../../support/azure/simulator/faults.ts";
import { lower, within } from "../../support/azure/simulator/ids.ts";
import type { StepKinds } from "../harness/scenario.ts";
import { COMMON_STEPS, lasts, meddled, RECOVERY_MS } from "../harness/steps.ts";
import { MINUTE, SECOND } from "../harness/time.ts";
import type { World } from "../harness/world.ts";
import { freePriority, GROUP, securityRule } from "./neighbours.ts";

const ANY_REQUEST = [
  faults.serverError(500),
  faults.serverError(503),
  faults.lostReply(),
  faults.gatewayError(),
];
const FAULTS = {
  write: [
    ...ANY_REQUEST,
    ...[faults.locked(), faults.conflict(), faults.staleEtag(), faults.lostRequest(), faults.lostReply()],
    ...[faults.serverErrorAfterEffect(), faults.supersededOperation()],
    ...[faults.failedOperation(), faults.failedOperation({ notApplied: true })],
  ],
  read: [...ANY_REQUEST, faults.emptyPage(), faults.emptyPage()],
  poll: ANY_REQUEST,
};

const isManaged = ({ kind }) => kind !== "login";

function inject(world: World, forMs: number, match, fault) {
  const rule = world.cloud.azure.inject(match, fault);
  world.lasting(forMs, () => rule.clear());
}

/** One of our resources that nothing is happening to. */
function idle({ cloud }: World, type: string, which: number) {
  const all = cloud.judge.ours(type).filter(({ properties }) => properties.provisioningState === "Succeeded");
  return all[which % all.length];
}

/** Azure refuses a person too, for instance while one of a load balancer's addresses is updating. */
function byHand(change: () => unknown) {
  try {
    change();
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
  }
}

/** For `forMs`, the resource is in `state` and every write to it meets `fault`. */
function obstruct(world: World, resource, state: string, fault, forMs: number) {
  const { azure, obstructed } = world.cloud;
  if (!resource || obstructed.has(lower(resource.id))) return;
  const { id, name } = resource;
  world.trace(`${name} is ${state}`);
  azure.setState(id, state);
  obstructed.set(lower(id), { name, state, since: world.informed.now() });
  inject(world, forMs, (call) => call.kind === "write" && within(call.id, id), fault);
  world.lasting(forMs, () => {
    world.trace(`${name} can be written again`);
    obstructed.delete(lower(id));
    if (state === "Updating") azure.setState(id, "Succeeded");
    world.checker.cloudChanged({ byProduct: false });
  });
  world.checker.cloudChanged({ byProduct: false });
}

const removeOne = (list, which: number, matches = () => true) => {
  const candidates = list.filter(matches);
  if (candidates.length > 0) list.splice(list.indexOf(candidates[which % candidates.length]), 1);
};

/** By what is removed: the type of resource, and the edit. */
const DAMAGE = {
  rule: ["loadBalancers", ({ loadBalancingRules }, which) => removeOne(loadBalancingRules, which)],
  "security rule": [
    "networkSecurityGroups",
    ({ securityRules }, which, { addresses }) =>
      removeOne(securityRules, which, (rule) => {
        const text = JSON.stringify(rule);
        return (
          rule.name.startsWith("k8s-azure-lb_") && !addresses.some((address) => text.includes(`"${address}"`))
        );
      }),
  ],
  route: [
    "routeTables",
    ({ routes }, which) => removeOne(routes, which, ({ name }) => name.startsWith("pool")),
  ],
};

/** By type of resource, edits that leave `mark` in it. */
const ADDITIONS = {
  loadBalancers: ({ properties }, mark) =>
    properties.probes.push({ name: mark, properties: { protocol: "Tcp", port: 22 } }),
  networkSecurityGroups: ({ properties }, mark) =>
    properties.securityRules.push(securityRule(mark, freePriority(properties), "10.1.0.200")),
  publicIPAddresses: (resource, mark) => (resource.tags = { ...resource.tags, [mark]: "kept" }),
  routeTables: (resource, mark) => (resource.tags = { ...resource.tags, [mark]: "kept" }),
  virtualMachineScaleSets: ({ properties }, mark) => (properties[mark] = { unknown: true }),
  networkInterfaces: ({ properties }, mark) => (properties[mark] = { unknown: true }),
};

export const AZURE_STEPS: StepKinds = {
  "someone-adds": {
    is: "change",
    weight: 2,
    draw: (random) => ({ to: random.pick(Object.keys(ADDITIONS)), which: random.below(6) }),
    run(world, { to, which }) {
      const [resource, mark] = [idle(world, to, which), `foreign-${world.time.now()}`];
      if (resource)
        byHand(() => world.cloud.neighbours.edit(resource.id, mark, (body) => ADDITIONS[to](body, mark)));
      world.checker.cloudChanged({ byProduct: false });
    },
  },
  "twin-adds-a-service": {
    is: "change",
    weight: ({ neighbours }) => (neighbours ? 1 : 0),
    run(world) {
      const { azure, neighbours } = world.cloud;
      if (world.layout.neighbours && azure.get(GROUP).properties.provisioningState === "Succeeded")
        neighbours.addService();
      world.checker.cloudChanged({ byProduct: false });
    },
  },

  "load-balancer-sticks": {
    is: "trouble",
    weight: 2,
    draw: (random) => ({
      state: random.pick(["Updating", "Failed"]),
      which: random.below(4),
      ...lasts(random, 60, 420),
    }),
    run(world, { state, which, forMs }) {
      const fault = state === "Failed" ? faults.failedOperation() : faults.conflict();
      obstruct(world, idle(world, "loadBalancers", which), state, fault, forMs);
    },
  },
  "instance-fails": {
    is: "trouble",
    weight: ({ pools }) => (pools === "interfaces" ? 1 : 0),
    draw: (random) => ({ which: random.below(6), ...lasts(random, 60, 420) }),
    run(world, { which, forMs }) {
      const instance = idle(world, "virtualMachineScaleSets/virtualMachines", which);
      // The first machine is spared, so that a Service always has a backend to be ready with.
      if (instance?.instanceId === "0") return;
      obstruct(world, instance, "Failed", faults.failedOperation({ notApplied: true }), forMs);
    },
  },
  "policy-rewrites-tags": {
    is: "trouble",
    weight: 1,
    draw: (random) => ({ stamps: random.chance(0.5), ...lasts(random, 120, 360) }),
    run(world, { stamps, forMs }) {
      const remove = world.cloud.azure.beforeWrite(({ method, id, body }) => {
        if (method !== "PUT" || !/Microsoft\.Network\/\w+\/[^/]+$/.test(id) || !body.tags?.environment)
          return;
        body.tags = {
          ...body.tags,
          environment: "Production",
          ...(stamps && { lastModified: `${world.time.now()}` }),
        };
      });
      // The tags are put right only when the controller next tries.
      world.lasting(forMs, () => (remove(), world.lasting(2 * MINUTE, () => undefined)));
    },
  },

  "requests-fail": {
    is: "fault",
    weight: 5,
    draw: (random) => ({ rate: random.pick([0.1, 0.3, 0.6]), ...lasts(random, 15, 90) }),
    run(world, { rate, forMs }) {
      const random = world.random("Azure's faults");
      inject(world, forMs, isManaged, ({ kind }) => {
        if (!random.chance(kind === "write" ? rate : rate / 2)) return undefined;
        world.count("requests that met a fault");
        return random.pick(FAULTS[kind]);
      });
      // A 429 holds the next write back, for ten seconds if it names no time.
      world.disturb(forMs + RECOVERY_MS, { uninformed: forMs + 15 * SECOND });
    },
  },
  "reads-fail": {
    is: "fault",
    weight: 1.5,
    draw: (random) => ({
      of: random.pick(["loadBalancers", "publicIPAddresses", "networkSecurityGroups", "virtualMachine", ""]),
      status: random.pick([403, 500]),
      ...lasts(random, 30, 120),
    }),
    run(world, { of, status, forMs }) {
      const fault = status === 403 ? faults.refused(403, "AuthorizationFailed") : faults.serverError();
      inject(world, forMs, ({ kind, type }) => kind === "read" && type.startsWith(of), fault);
      world.disturb(forMs + RECOVERY_MS);
    },
  },
  "reads-lag": {
    is: "fault",
    weight: 3,
    draw: (random) => ({
      byMs: random.pick([2, 5, 20]) * SECOND,
      missesNew: random.chance(0.5),
      ...lasts(random, 30, 90),
    }),
    run(world, { byMs, missesNew, forMs }) {
      inject(world, forMs, { kind: "read" }, faults.staleRead(byMs, { missesNew }));
      world.readLag = { byMs, until: world.time.now() + forMs + SECOND };
      world.disturb(forMs + RECOVERY_MS);
    },
  },
  throttle: {
    is: "fault",
    weight: 2.5,
    draw: (random) => ({
      by: random.pick(["provider", "subscription"]),
      of: random.pick(["read", "write"]),
      seconds: random.pick([5, 20, 60]),
      ...lasts(random, 5, 40),
    }),
    run(world, { by, of, seconds, forMs }) {
      inject(
        world,
        forMs,
        { kind: of },
        by === "provider" ? faults.throttled(seconds) : faults.subscriptionThrottled(seconds),
      );
      const pausedMs = forMs + seconds * SECOND;
      world.disturb(pausedMs + 10 * SECOND, { uninformed: of === "write" ? pausedMs : 0 });
    },
  },
  "cleanup-and-reinstall": {
    ...COMMON_STEPS["cleanup-and-reinstall"],
    run(world, step) {
      if (world.commands.size === 0 && !world.checker.uninstalled) world.cloud.judge.noteUnproven();
      return COMMON_STEPS["cleanup-and-reinstall"].run(world, step);
    },
  },
  "tokens-expire": { is: "fault", weight: 0.5, run: (world) => world.cloud.azure.expireTokens() },
  "someone-removes": {
    is: "fault",
    weight: 2,
    draw: (random) => ({ a: random.pick(Object.keys(DAMAGE)), which: random.below(6) }),
    run(world, { a, which }) {
      const { azure, neighbours } = world.cloud;
      const [type, damage] = DAMAGE[a];
      const resource = idle(world, type, which);
      if (resource)
        byHand(() => azure.edit(resource.id, ({ properties }) => damage(properties, which, neighbours)));
      meddled(world);
    },
  },
};
