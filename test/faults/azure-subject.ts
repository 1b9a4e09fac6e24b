import { EXCLUDE } from "../azure/e2e/lookups.ts";
import { baseOf, basesIn, asks, isInternal, isWanted, sendersTo } from "../azure/e2e/wanted.ts";
import { faults, type Machine } from "../azure/simulator/index.ts";
import { valuesOf } from "../azure/simulator/kinds/security-group.ts";
import { addressesOf } from "../harness/services.ts";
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

/** Wraps a world from `useWorlds`. It gets a scale set of `nodes` instances, and with `loneVm` a VM too. */
export async function azureSubject(world, { nodes = 1, loneVm = false } = {}): Promise<Subject> {
  const { azure, cluster, services } = world;
  const editor = foreignEditor(azure);
  const resident = [...azure.addScaleSet("pool", nodes), ...(loneVm ? [azure.addVm("lone")] : [])];
  await world.addNodes(resident);
  const visitors: Machine[] = [];
  const excluded = new Set<Machine>();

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
    start: world.startController,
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

    exposure: (internal) => ({ annotations: { "azure-load-balancer-internal": String(internal) } }),

    randomChange(random) {
      const ranges = random.pick([
        null,
        ["198.51.100.0/24"],
        ["203.0.113.0/24", "10.2.0.0/16"],
        ["10.3.0.0/16"],
      ]);
      return {
        ports: random.pick([[80], [443], [80, 443], [{ port: 53, protocol: "UDP" }, 8080]]),
        loadBalancerSourceRanges: ranges,
        sessionAffinity: random.pick(["None", "ClientIP"]),
        annotations: {
          "azure-deny-all-except-load-balancer-source-ranges": String(Boolean(ranges) && random.chance(0.5)),
        },
      };
    },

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
      return [...unserved(azure, wanted, members.sort()), ...leaks(azure, wanted)];
    },

    violations: async () => [...(await world.invariants.violations()), ...editor.losses()],
  };
}

function* unserved(azure, wanted, members: string[]) {
  if (azure.busy()) yield "an operation is running";
  const listeners = Map.groupBy(azure.listeners(), ({ name }) => name.slice(0, 32));
  const admits = azure.firewall();
  for (const service of wanted) {
    const own = listeners.get(baseOf(service)) ?? [];
    const actual = own.map(
      (l) => `${l.internal} ${l.address} ${l.protocol.toUpperCase()} ${l.port} ${l.backends}`,
    );
    const expected = service.spec.ports.map(
      ({ protocol, port }) => `${isInternal(service)} ${addressesOf(service)} ${protocol} ${port} ${members}`,
    );
    const { name } = service.metadata;
    if (String(actual.sort()) !== String(expected.sort())) yield `${name} has [${actual}], not [${expected}]`;
    for (const listener of own) {
      const wrong = sendersTo(listener).find(
        (from) => admits({ ...listener.target, from }) !== asks(service, listener, from),
      );
      if (wrong) yield `port ${listener.port} of ${name} treats ${wrong} wrongly`;
    }
  }
}

function* leaks(azure, wanted) {
  const ours = ({ name }) => name.startsWith("kubernetes");
  for (const resource of azure.list()) {
    const state = resource.properties.provisioningState;
    if (state !== "Succeeded") yield `${resource.name} is ${state}`;
  }
  for (const { name, properties } of [
    ...azure.list("loadBalancers"),
    ...azure.list("publicIPAddresses"),
  ].filter(ours)) {
    const owners = wanted.filter((service) => isInternal(service) === name.endsWith("-internal")).map(baseOf);
    const orphan = basesIn([name, properties]).find((base) => !owners.includes(base));
    if (orphan || owners.length === 0) yield `${name} is left over${orphan ? ` from ${orphan}` : ""}`;
  }
  const addresses = wanted.flatMap(addressesOf);
  for (const { name, properties } of azure.get("networkSecurityGroups/nsg").properties.securityRules) {
    const stray = valuesOf(properties, "destinationAddressPrefix").find(
      (address) => !addresses.includes(address),
    );
    if (stray && name.startsWith("k8s-azure-lb")) yield `${name} still has ${stray}`;
  }
}
