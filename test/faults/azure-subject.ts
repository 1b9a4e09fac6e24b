import { computeWrites, EXCLUDE, exposure, IP_POOLS } from "../e2e/azure/lookups.ts";
import { isWanted } from "../e2e/azure/wanted.ts";
import { faults, type Machine } from "../support/azure/simulator/index.ts";
import { leaks, unserved } from "./azure-differences.ts";
import { foreignEditor } from "./azure-foreign-editor.ts";
import type { Random } from "./drivers/seeds.ts";
import type { Subject } from "./drivers/subject.ts";

const ANY_REQUEST = [
  faults.throttled(1),
  faults.serverError(500),
  faults.serverError(503),
  faults.lostReply(),
];
const FAULTS = {
  write: [
    ...ANY_REQUEST,
    ...[faults.locked(), faults.conflict(), faults.staleEtag(), faults.lostRequest()],
    ...[faults.serverErrorAfterEffect(), faults.supersededOperation()],
    ...[faults.failedOperation(), faults.failedOperation({ notApplied: true })],
  ],
  read: [...ANY_REQUEST, ...Array(6).fill(faults.staleRead(500)), ...Array(4).fill(faults.emptyPage())],
  poll: ANY_REQUEST,
  login: [faults.serverError(503)],
};
const FAULT_RATE = { write: 0.25, read: 0.1, poll: 0.05, login: 0.05 };

/** The azure.json of each layout that the controller can be tried in. */
export const LAYOUTS = {
  "NIC pools": {},
  "address pools": IP_POOLS,
  "two load balancers": {
    ...IP_POOLS,
    loadBalancerBackendPoolUpdateIntervalInSeconds: 1,
    multipleStandardLoadBalancerConfigurations: [
      { name: "kubernetes", primaryVMSet: "pool" },
      { name: "kubernetes-2", primaryVMSet: "vms" },
    ],
  },
};

/** `newWorld` is from `useWorlds`. There is one scale set instance, and with `more` another and a VM. */
export async function azureSubject(
  newWorld,
  { layout = "NIC pools", latencyMs = 0, more = false } = {},
): Promise<Subject> {
  const world = await newWorld({ config: LAYOUTS[layout], settings: { latencyMs } });
  const { azure, cluster, services } = world;
  const spread = layout === "two load balancers";
  const editor = foreignEditor(azure);
  azure.addPublicIp("shared");
  const resident = azure.addScaleSet("pool", more ? 2 : 1);
  if (more) resident.push(azure.addVm("vm", { availabilitySet: "vms" }));
  await world.addNodes(resident);
  const visitors: Machine[] = [];
  const excluded = new Set<Machine>();
  let startedAt = 0;

  /** The controller repairs only the Failed machines that it knows it broke. The others are an operator's job. */
  function repairInheritedFailures() {
    for (const { id, at, outcome } of computeWrites(azure)) {
      const failed = azure.get(id)?.properties.provisioningState === "Failed";
      if (failed && outcome === "Failed" && at < startedAt) azure.setState(id, "Succeeded");
    }
  }

  async function changeNodes(random: Random) {
    if (visitors.length === 0 || random.chance(0.4)) {
      return visitors.push(...(await world.addNodes([azure.addInstance("pool")])));
    }
    const machine = random.pick(visitors);
    const path = `/api/v1/nodes/${machine.name}`;
    if (random.chance(0.5)) {
      visitors.splice(visitors.indexOf(machine), 1);
      azure.removeMachine(machine);
      return cluster.delete(path);
    }
    const out = !excluded.delete(machine) && excluded.add(machine);
    return cluster.patch(path, { metadata: { labels: { [EXCLUDE]: out ? "true" : null } } });
  }

  return {
    cluster,
    services,
    start(options) {
      startedAt = Date.now();
      return world.startController(options);
    },
    kill: world.stopControllers,
    expectQuiet: world.converged,
    changeNodes,

    onWrite(before, after) {
      const label = ({ method, id }) => `${method} ${id}`.toLowerCase();
      const undo = [
        azure.beforeWrite(async (call) => ((await before(label(call))) ? faults.lostRequest() : undefined)),
        azure.afterWrite((call) => after(label(call))),
      ];
      return () => undo.forEach((remove) => remove());
    },

    exposure,

    randomChange: (random, name) => randomChange(random, Number(/\d+/.exec(name)), spread),

    startFaults(random) {
      const before = { ...azure.settings };
      Object.assign(azure.settings, {
        latencyMs: () => random.below(150),
        whenBusy: random.pick(["conflict", "locked", "supersede"]),
        pageSize: random.pick([2, 100]),
        varyCase: random.chance(0.5),
      });
      const rule = azure.inject({}, ({ kind }) => {
        if (random.chance(0.005)) azure.expireTokens();
        return random.chance(FAULT_RATE[kind]) ? random.pick(FAULTS[kind]) : undefined;
      });
      return () => {
        rule.clear();
        repairInheritedFailures();
        Object.assign(azure.settings, before);
      };
    },

    meddle(random) {
      editor.edit(random);
      world.invariants.checkTraffic();
    },

    differences() {
      const members = [...resident, ...visitors.filter((machine) => !excluded.has(machine))].map(
        ({ ip }) => ip,
      );
      const wanted = services.all().filter(isWanted);
      return [...unserved(azure, wanted, members.sort(), spread), ...leaks(azure, wanted, members)];
    },

    violations: async () => [...(await world.invariants.violations()), ...editor.losses()],
  };
}

/** Every fourth Service is on the address "shared", with ports of its own. */
function randomChange(random: Random, number: number, spread: boolean) {
  const shares = number % 4 === 3;
  const ranges = random.pick([null, ["198.51.100.0/24"], ["203.0.113.0/24", "10.2.0.0/16"], ["10.3.0.0/16"]]);
  const floating = random.chance(0.8);
  const ports = random.pick([[[80]], [[443]], [[80], [443]], [[53, "UDP"], [8080]]]);
  // A deny rule covers a whole address, and so other Services on a shared one or on the nodes'.
  const denies = ranges !== null && floating && !shares && random.chance(0.5);
  return {
    ports: ports.map(([port, protocol]) => ({ port: port + (shares ? number : 0), protocol })),
    loadBalancerSourceRanges: ranges,
    externalTrafficPolicy: random.pick(["Cluster", "Cluster", "Local"]),
    annotations: {
      "azure-deny-all-except-load-balancer-source-ranges": String(denies),
      "azure-disable-load-balancer-floating-ip": String(!floating),
      ...(shares && { "azure-pip-name": "shared" }),
      ...(spread &&
        !shares && { "azure-load-balancer-configurations": random.pick(["kubernetes", "kubernetes-2"]) }),
    },
  };
}
