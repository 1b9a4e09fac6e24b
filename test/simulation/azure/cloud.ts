// Azure in the simulation.
import { loadInspector, azureDefinition } from "../../../controller/azure/cloud.ts";
import { createAzure, type SimulatedAzure } from "../../support/azure/simulator/azure.ts";
import { faults } from "../../support/azure/simulator/faults.ts";
import { lower, rootOf } from "../../support/azure/simulator/ids.ts";
import { recordedTiming } from "../../support/azure/simulator/timing.ts";
import { nodeOf } from "../../support/azure/nodes.ts";
import type { ServiceRecord } from "../harness/checks/records.ts";
import type { CloudModel, Layout, SimulatedCloud } from "../harness/cloud.ts";
import { MINUTE, SECOND } from "../harness/time.ts";
import type { World } from "../harness/world.ts";
import { Judge, type Machines } from "./judge.ts";
import { Neighbours } from "./neighbours.ts";
import { attempted, checkPrecondition, connect, labelOf, noteContent, pathOf } from "./requests.ts";
import { AZURE_STEPS } from "./steps.ts";
import {
  PAIRS,
  PLAIN_LAYOUT,
  POISONED_PORT,
  randomLayout,
  randomService,
  whileUnclear,
  wishOf,
} from "./workload.ts";

await loadInspector();

const BOUNDS = {
  quick: { closeMs: 30 * SECOND, closeWrites: 3, settleMs: 3 * MINUTE, settleWrites: 30 },
  recorded: { closeMs: 90 * SECOND, closeWrites: 3, settleMs: 20 * MINUTE, settleWrites: 120 },
};

const POISON = {
  refused: faults.refused(400, "RequestDisallowedByPolicy"),
  failed: faults.failedOperation({ code: "InvalidRequestFormat" }),
};

function configOf({ pools, machines }: Layout) {
  const entries = Object.entries(PAIRS).map(([primaryVMSet, name]) => ({ name, primaryVMSet }));
  return {
    tags: "environment=prod",
    enableVmssFlexNodes: machines.includes("flex"),
    ...(pools !== "interfaces" && { loadBalancerBackendPoolConfigurationType: "nodeIP" }),
    ...(pools === "several" && { multipleStandardLoadBalancerConfigurations: entries }),
  };
}

function flagsOf({ routes, dualStack }: Layout): string[] {
  const ranges = `10.240.0.0/12${dualStack ? ",fd00:244::/48" : ""}`;
  return [
    "--controllers=*,-cloud-node",
    ...(routes
      ? ["--allocate-node-cidrs=true", `--cluster-cidr=${ranges}`]
      : ["--configure-cloud-routes=false"]),
  ];
}

/** Every Service has one endpoint, on the first Node. Only a controller with several load balancers asks. */
function addEndpoints({ api }: World, machines: Machines) {
  api.listeners.add(({ kind, next }) => {
    if (kind !== "services" || !next || api.get("endpointslices", `default/${next.metadata.name}`)) return;
    const { name, namespace } = next.metadata;
    const metadata = { name, namespace, labels: { "kubernetes.io/service-name": name } };
    api.create("endpointslices", { metadata, endpoints: [{ nodeName: machines.keys().next().value }] });
  });
}

function followWrites(world: World, azure: SimulatedAzure, judge: Judge, neighbours: Neighbours) {
  const { checker } = world;
  const ownersIn = (value) =>
    [...new Set(JSON.stringify(value ?? "").match(/\ba[0-9a-f]{31}\b/g))].flatMap(
      (base) => judge.ownerOf(base)?.uid ?? [],
    );
  azure.beforeWrite((call) => checkPrecondition(world, azure, call));
  azure.beforeWrite((call) => noteContent(azure, call));
  azure.afterWrite((call) => {
    world.trace(`${call.caller.name} ${labelOf(call)}: accepted${summaryOf(call, judge)}`);
    world.count("writes to the cloud");
    const owners = call.method === "PUT" ? ownersIn([call.id, call.body]) : [];
    checker.accepted(pathOf(call.id), { firewall: call.type === "networkSecurityGroups", owners });
    attempted(world, call);
    neighbours.check(call, labelOf(call));
    checker.cloudChanged({ byProduct: true });
  });
  azure.afterOperation((call) => {
    world.trace(`Azure ends ${labelOf(call)}: ${call.outcome}`);
    checker.cloudChanged({ byProduct: true });
  });
}

/** What a write leaves in a load balancer or the security group, in short. */
function summaryOf({ type, body }, judge: Judge): string {
  if (type.includes("/")) return "";
  const { loadBalancingRules, securityRules } = body?.properties ?? {};
  const rules = loadBalancingRules?.map(
    ({ name, properties }) => `${judge.ownerOf(name)?.name}:${properties.frontendPort}`,
  );
  const security = securityRules?.map(({ properties: p }) => {
    const [from, to, ports] = ["sourceAddressPrefix", "destinationAddressPrefix", "destinationPortRange"].map(
      (field) => p[field] || (p[`${field}es`] ?? p[`${field}s`]),
    );
    return `${p.access === "Deny" ? "deny " : ""}${from}>${to}:${ports}`;
  });
  return (rules ?? security) ? ` [${(rules ?? security).join(" ")}]` : "";
}

function create(world: World): SimulatedCloud {
  const { layout, time } = world;
  const random = world.random("Azure");
  const timing =
    layout.timing === "recorded"
      ? recordedTiming(random.fraction)
      : { latencyMs: () => random.between(300, 4000) };
  const { whenBusy, whenDependencyIsBusy, pageSize, varyCase } = layout;
  const settings = { ...timing, whenBusy, whenDependencyIsBusy, pageSize, varyCase };
  const azure = createAzure(settings, { ...time, random: world.random("etags").fraction });
  const machines: Machines = new Map();
  const judge = new Judge(world, azure, machines);
  const neighbours = new Neighbours(world, azure, judge.foreign);
  /** By ID, the resources that cannot be written for now. */
  const obstructed = new Map<string, { name: string; state: string; since: number }>();
  let vms = 0;

  for (const group of layout.machines.filter((name) => name !== "vms"))
    azure.addScaleSet(group, 0, { flexible: group === "flex", ipv6: layout.dualStack });
  const isPoisoned = ({ properties }) => properties?.frontendPort === POISONED_PORT;
  // A write of a pool provisions its whole load balancer.
  const written = ({ id, method, type, body }) =>
    method === "PUT" && type.startsWith("loadBalancers/") ? azure.store.get(rootOf(id)) : body;
  azure.inject(
    (call) => written(call)?.properties?.loadBalancingRules?.some(isPoisoned),
    POISON[layout.poison],
  );
  followWrites(world, azure, judge, neighbours);
  if (layout.pools === "several") addEndpoints(world, machines);

  function obstacle(service: ServiceRecord) {
    const { wish } = service.version;
    if (wish?.ports.some(({ port }) => port === POISONED_PORT)) return {};
    const names: string[] = [];
    let excused = false;
    for (const [id, { name, state, since }] of obstructed) {
      if (!id.includes("/loadbalancers/")) {
        // A load balancer cannot go with its last Service while an instance cannot leave its pool.
        if (names.length === 0 && judge.isLastOnItsLoadBalancer(service)) return {};
        continue;
      }
      const isBoundFor = ({ wish }) => wish?.internal === name.endsWith("-internal");
      const needsIt = isBoundFor(service.version) || judge.hasPartsOn(service, name);
      if (needsIt) names.push(`${name}.*(${state}|fail|in progress|Azure refused|Azure could not finish)`);
      // What an unconfirmed write may have put there cannot be confirmed gone either.
      const meanwhile = service.versions.filter(({ ended = Infinity }) => ended >= since);
      excused ||= needsIt || [...service.sinceServed(), ...meanwhile].some(isBoundFor);
    }
    if (names.length > 0 && layout.pools !== "several") return { named: new RegExp(names.join("|"), "i") };
    return excused ? {} : undefined;
  }

  return {
    ...{ azure, judge, neighbours, obstructed },
    flags: flagsOf(layout),
    config: { origin: "the simulation", text: JSON.stringify({ ...azure.config, ...configOf(layout) }) },
    definition: (process) =>
      azureDefinition({ env: {}, http: connect(world, azure, process), signInInstead: azure.signIn }),

    addMachine(group) {
      const options = { availabilitySet: group, ipv6: layout.dualStack };
      const machine = group === "vms" ? azure.addVm(`vm-${vms++}`, options) : azure.addInstance(group);
      machines.set(machine.name, { ...machine, group });
      return nodeOf(machine);
    },
    removeMachine: (name) => azure.removeMachine(machines.get(name)),

    wishOf,
    whileUnclear,
    obstacle,
    openings: () => judge.openings(),
    missing: (...args) => judge.missing(...args),
    surplus: (service, wish) => judge.surplus(service, wish),
    nodeFacts: (nodes, served) =>
      judge.nodeFacts(nodes, served, (id) => obstructed.has(lower(id)) || obstructed.has(lower(rootOf(id)))),
    leaks: () => judge.leaks(neighbours.addresses),
    busy: () => azure.busy(),
    stop: () => azure.stop(),
  };
}

export default {
  randomLayout,
  plainLayout: PLAIN_LAYOUT,
  bounds: ({ timing }) => BOUNDS[timing],
  machineGroups: ({ machines }) => machines,
  randomService,
  steps: AZURE_STEPS,
  create,
} satisfies CloudModel;
