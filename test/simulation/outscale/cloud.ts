// OUTSCALE in the simulation.
import { loadInspector, outscaleDefinition } from "../../../controller/outscale/cloud.ts";
import { addGoBalancer } from "../../support/outscale/objects.ts";
import { tagsOf } from "../../support/outscale/simulator/account.ts";
import { createCloud, type Cloud } from "../../support/outscale/simulator/cloud.ts";
import type { ServiceRecord } from "../harness/checks/records.ts";
import type { CloudModel, SimulatedCloud } from "../harness/cloud.ts";
import type { Process } from "../harness/process.ts";
import { MINUTE, SECOND } from "../harness/time.ts";
import type { World } from "../harness/world.ts";
import { Judge } from "./judge.ts";
import { OUTSCALE_STEPS } from "./steps.ts";
import { PLAIN_LAYOUT, randomLayout, randomService, whileUnclear, wishOf } from "./workload.ts";

await loadInspector();

/** Nodes may join once a second, each with a write, through the minute that a deletion can take. */
const BOUNDS = { closeMs: 30 * SECOND, closeWrites: 4, settleMs: 4 * MINUTE, settleWrites: 90 };

/** For the call that follows a refused one, with its retries. */
const NEXT_CALL_SECONDS = 10;

const resourceOf = ({ request }) =>
  request.LoadBalancerName ??
  request.SecurityGroupId ??
  request.SecurityGroupName ??
  request.ResourceIds?.[0];

/** The way from a process to the cloud, which holds each request to its Lease and to Retry-After. */
function connect(world: World, outscale: Cloud, process: Process) {
  const { time, checker } = world;
  /** By operation, or "" for all of them. */
  const pauses = new Map<string, { from: number; until: number; body: string }>();
  // A process that wakes up gets all its replies and timers at once, so another call can cross the refusal.
  const forbids = (pause, body: string) =>
    pause?.until > time.now() && (pause.from < time.now() || pause.body === body);
  const connection = {
    hostOf: () => "outscale.test",
    async send(message, mayGo, signal) {
      const { operation, body } = message;
      const write = !/^(Read|Describe)/.test(operation);
      const beforeSend = () => {
        mayGo();
        if (write) checker.sending(process, operation);
        if (["", operation].some((scope) => forbids(pauses.get(scope), body)))
          world.violate(
            "retry-too-early",
            `${process.name} sent ${operation} before the end of a Retry-After`,
          );
      };
      const latencyMs = world.random("OUTSCALE's latency").between(20, 100);
      const reply = await process.carry({ signal, write, latencyMs, beforeSend }, () => {
        outscale.calls.length = 0;
        return outscale.answer(message);
      });
      if (reply?.status !== 200)
        world.trace(`${process.name} ${operation} ${body}: ${reply?.body ?? "no reply"}`);
      if (operation === "CreateSecurityGroupRule" && reply?.status !== 200) {
        const until = time.now() + (Number(reply?.retryAfter ?? 0) + NEXT_CALL_SECONDS) * SECOND;
        world.cloud.judge.rulesRefusedUntil = Math.max(world.cloud.judge.rulesRefusedUntil, until);
      }
      if (!reply) throw new Error("the connection was reset");
      if (write && [200, 400].includes(reply.status)) checker.attempted(process, operation, body);
      if (reply.retryAfter) {
        const pause = { from: time.now(), until: time.now() + reply.retryAfter * SECOND, body };
        pauses.set(/Code\W+25\b/.test(reply.body) ? operation : "", pause);
      }
      return reply;
    },
  };
  return world.plant.cloud?.(connection, world) ?? connection;
}

/** A cluster with our ID that shares our nodes' group, and has a load balancer for a Service that we have too. */
function addTwin(outscale: Cloud) {
  const { account } = outscale;
  const tags = { ...account.clusterTag, OscK8sService: "web-2" };
  addGoBalancer(outscale, {
    name: "twins",
    group: "sg-twins",
    nodeGroup: "sg-first",
    tags,
    vmIds: [account.addVm({ groups: ["sg-first"] }).VmId],
  });
}

function create(world: World): SimulatedCloud {
  const { layout, time, checker } = world;
  const outscale = createCloud({ now: time.now });
  const { account } = outscale;
  const judge = new Judge(world, account);
  const { machines } = judge;
  const [faults, busyNames] = [new Set<(call) => unknown>(), new Set<string>()];
  outscale.pageSize = layout.pageSize;
  if (layout.slow)
    Object.assign(account.delays, { addressMs: 20 * SECOND, deleteMs: 30 * SECOND, releaseMs: 20 * SECOND });
  for (const pool of layout.pools) account.addGroup(`sg-${pool}`, { tags: { "OscK8sMainSG/foo": "True" } });
  account.addGroup("sg-users");
  account.addRule("sg-users", "10.0.0.0/8", 22);
  account.addRule("sg-first", "sg-users", 22);
  if (layout.twin) addTwin(outscale);

  const rulesNow = () =>
    account.groups.flatMap(({ SecurityGroupId: id }) => account.rules(id).map((rule) => `${id} ${rule}`));
  const foreign = { rules: rulesNow(), resources: [...account.balancers, ...account.groups] };
  const foreignRules = account.groups.flatMap((group) => group.InboundRules.map((rule) => ({ group, rule })));
  const foreignState = () =>
    JSON.stringify([
      foreign.resources.map(
        (item) =>
          (account.balancers.includes(item) || account.groups.includes(item)) && {
            ...item,
            InboundRules: [],
          },
      ),
      foreignRules.filter(({ group, rule }) => group.InboundRules.includes(rule)).map(({ rule }) => rule),
    ]);
  const before = foreignState();

  outscale.intercept = (call) => {
    for (const inject of faults) {
      const fault = inject(call);
      if (fault) return fault;
    }
  };
  outscale.afterWrite = (call) => {
    const { operation, request } = call;
    const text = JSON.stringify(request);
    world.trace(`OUTSCALE accepts ${operation} ${text}`);
    world.count("writes to the cloud");
    const owners = operation.startsWith("Create")
      ? [...checker.services.keys()].filter((uid) => text.includes(uid))
      : [];
    const isOwnFirewall = operation.endsWith("Rule") && text.includes("IpRanges");
    checker.accepted(resourceOf(call), { firewall: isOwnFirewall, owners });
    if (foreignState() !== before) world.violate("foreign-changed", `${operation} ${text}`);
    checker.cloudChanged({ byProduct: true });
    if (operation !== "DeleteLoadBalancer") return;
    time.after(account.delays.deleteMs, () => {
      account.finishDeletions();
      checker.cloudChanged({ byProduct: true });
    });
  };

  function obstacle({ uid }: ServiceRecord) {
    const own = judge.balancers(uid).find(({ LoadBalancerName }) => busyNames.has(LoadBalancerName));
    return own && { named: /load balancer \S+, which is busy/ };
  }

  return {
    ...{ outscale, judge, faults, busyNames },
    flags: ["--controllers=*,-cloud-node", "--cluster-name=foo"],
    definition: (process) =>
      outscaleDefinition({
        env: { HOME: "/nonexistent", ...outscale.env },
        resolve: () => Promise.reject(new Error("The simulation has no DNS")),
        connection: connect(world, outscale, process),
      }),

    addMachine(pool) {
      const vm = account.addVm({ groups: [`sg-${pool}`] });
      const name = `${pool}-${machines.size}`;
      machines.set(name, vm);
      const status = { conditions: [{ type: "Ready", status: "True" }] };
      return { metadata: { name }, spec: { providerID: `aws:///eu-west-2a/${vm.VmId}` }, status };
    },
    removeMachine: (name) => void (machines.get(name).State = "terminated"),

    wishOf,
    whileUnclear,
    obstacle,
    openings: () => judge.openings(),
    missing: (service, wish, addresses, nodes) => judge.missing(service, wish, addresses, nodes),
    surplus: (service, wish) => judge.surplus(service, wish),
    nodeFacts: (nodes, served) => judge.nodeFacts(nodes, served, (name) => busyNames.has(name)),
    // The ranges in a user's group stay when its Service goes.
    leaks: () => [
      ...[...account.balancers, ...account.groups]
        .filter((item) => !foreign.resources.includes(item))
        .map((item) => JSON.stringify(tagsOf(item))),
      ...rulesNow().filter((rule) => !foreign.rules.includes(rule) && !rule.startsWith("sg-users")),
    ],
    busy: () => account.balancers.some(({ State }) => State === "deleting"),
    stop() {
      if (outscale.violations.length > 0) throw new Error(outscale.violations[0]);
    },
  };
}

export default {
  randomLayout,
  plainLayout: PLAIN_LAYOUT,
  bounds: () => BOUNDS,
  machineGroups: ({ pools }) => pools,
  randomService,
  steps: OUTSCALE_STEPS,
  create,
} satisfies CloudModel;
