// What can go wrong on OUTSCALE.
import { Refusal } from "../../support/outscale/simulator/account.ts";
import type { StepKinds } from "../harness/scenario.ts";
import { COMMON_STEPS, lasts, meddled, RECOVERY_MS } from "../harness/steps.ts";
import { SECOND } from "../harness/time.ts";
import type { World } from "../harness/world.ts";

const refusal =
  (status, code, retryAfter = undefined) =>
  () => {
    throw new Refusal(status, code, "Injected.", retryAfter);
  };
const ANY_CALL = [refusal(500, "2000"), refusal(503, "6"), () => "drop", () => "lose-reply"];
const FAULTS = {
  write: [...ANY_CALL, refusal(409, "6031"), refusal(409, "9000"), () => "lose-reply"],
  read: [...ANY_CALL, () => "empty-page"],
};

const anyBalancer = (random) => ({ which: random.below(8) });

function balancerOf({ cloud }: World, { which }) {
  const all = cloud.judge.balancers().filter(({ State }) => State === "active");
  return all[which % all.length];
}

function inject(world: World, forMs: number, fault) {
  world.cloud.faults.add(fault);
  world.lasting(forMs, () => world.cloud.faults.delete(fault));
}

const EDITS = {
  "opens the group": ({ account }, { SecurityGroups: [id], Listeners: [listener] }) => {
    const port = listener?.LoadBalancerPort;
    if (port && !account.rules(id).includes(`tcp ${port} 0.0.0.0/0`)) account.addRule(id, "0.0.0.0/0", port);
  },
  "removes the backends": (_, balancer) => (balancer.BackendVmIds = []),
  "changes the check": (_, balancer) =>
    (balancer.HealthCheck = { ...balancer.HealthCheck, CheckInterval: 300 }),
};

export const OUTSCALE_STEPS: StepKinds = {
  // It passes no Nodes while all VMs run, and then nothing tells a twin that has the same ID.
  "cleanup-and-reinstall": {
    ...COMMON_STEPS["cleanup-and-reinstall"],
    weight: ({ twin }) => (twin ? 0 : 0.7),
  },
  "calls-fail": {
    is: "fault",
    weight: 4,
    draw: (random) => ({ rate: random.pick([0.1, 0.3]), ...lasts(random, 10, 60) }),
    run(world, { rate, forMs }) {
      const random = world.random("OUTSCALE's faults");
      world.disturb(forMs + RECOVERY_MS, { uninformed: forMs });
      inject(world, forMs, ({ write }) =>
        random.chance(rate) ? random.pick(FAULTS[write ? "write" : "read"])() : undefined,
      );
    },
  },
  "calls-are-throttled": {
    is: "fault",
    weight: 2,
    draw: (random) => ({
      only: random.pick([undefined, "ReadVms", "CreateSecurityGroupRule"]),
      seconds: random.pick([1, 20]),
      ...lasts(random, 5, 40),
    }),
    run(world, { only, seconds, forMs }) {
      world.disturb(forMs + seconds * SECOND + RECOVERY_MS, { uninformed: forMs + seconds * SECOND });
      inject(world, forMs, ({ operation }) => {
        if (operation === (only ?? operation)) refusal(429, only ? "25" : "24", String(seconds))();
      });
    },
  },
  "lists-lag": {
    is: "fault",
    weight: 3,
    draw: (random) => ({ byMs: random.pick([2, 20]) * SECOND, ...lasts(random, 30, 120) }),
    run(world, { byMs, forMs }) {
      const { outscale } = world.cloud;
      outscale.lagMs = byMs;
      world.disturb(forMs + RECOVERY_MS);
      world.lasting(forMs, () => (outscale.lagMs = 0));
    },
  },
  "edit-by-hand": {
    is: "fault",
    weight: 2,
    draw: (random) => ({ ...anyBalancer(random), edit: random.pick(Object.keys(EDITS)) }),
    run(world, step) {
      const balancer = balancerOf(world, step);
      if (!balancer) return;
      EDITS[step.edit](world.cloud.outscale, balancer);
      meddled(world);
    },
  },
  "load-balancer-stays-busy": {
    is: "trouble",
    weight: 2,
    draw: (random) => ({ ...anyBalancer(random), ...lasts(random, 60, 240) }),
    run(world, step) {
      const { busyNames } = world.cloud;
      const name = balancerOf(world, step)?.LoadBalancerName;
      if (!name || busyNames.has(name)) return;
      world.trace(`${name} is busy`);
      busyNames.add(name);
      world.lasting(step.forMs, () => busyNames.delete(name));
      inject(world, step.forMs, ({ write, request }) => {
        if (write && request.LoadBalancerName === name) refusal(409, "6031")();
      });
    },
  },
};
