// Writes the files that azure.test.ts starts from, with a release's build:
//   COMMANDS=RELEASE/dist node test/e2e/upgrade/record-azure.ts 0.1.0
import { startWorld, type World } from "../../support/azure/world.ts";
import { isInitialised, registerNode } from "../../support/harness/nodes.ts";
import { conditionOf } from "../../support/harness/services.ts";
import { DENY_ALL, DUAL_STACK, INTERNAL, IP_POOLS } from "../azure/lookups.ts";
import { save, startAgents } from "./azure-release.ts";

const [release] = process.argv.slice(2);
if (!release || !process.env.COMMANDS)
  throw new Error("Name the release, and set COMMANDS to its dist folder.");

const FLAGS = [
  ...["--leader-elect=true", "--configure-cloud-routes=true", "--allocate-node-cidrs=true"],
  "--cluster-cidr=10.244.0.0/16,fd00:244::/56",
];

const SERVICES = {
  web: {
    ports: [80, 443],
    annotations: { "azure-dns-label-name": "web-label", "azure-pip-tags": "team=web" },
  },
  dual: DUAL_STACK,
  local: { externalTrafficPolicy: "Local" },
  narrow: {
    ports: [{ port: 53, protocol: "UDP" }],
    loadBalancerSourceRanges: ["198.51.100.0/24"],
    annotations: DENY_ALL,
  },
  "node-ports": { ports: [8080], annotations: { "azure-disable-load-balancer-floating-ip": "true" } },
  "shares-1": { ports: [81], annotations: { "azure-pip-name": "users" } },
  "shares-2": { ports: [82], annotations: { "azure-pip-name": "users" } },
  inner: { loadBalancerSourceRanges: ["10.2.0.0/16"], annotations: { ...INTERNAL, ...DENY_ALL } },
};

const CLUSTERS = {
  interfaces: {
    config: {},
    addMachines: (azure) => [
      ...azure.addScaleSet("pool", 2, { ipv6: true }),
      azure.addVm("vm", { availabilitySet: "vms", ipv6: true }),
    ],
    services: { ...SERVICES, linked: { annotations: { ...INTERNAL, "azure-pls-create": "true" } } },
  },
  addresses: {
    config: {
      ...IP_POOLS,
      multipleStandardLoadBalancerConfigurations: [
        { name: "kubernetes", primaryVMSet: "pool" },
        { name: "second", primaryVMSet: "second" },
      ],
    },
    addMachines: (azure) => ["pool", "second"].flatMap((name) => azure.addScaleSet(name, 1, { ipv6: true })),
    services: { ...SERVICES, placed: { annotations: { "azure-load-balancer-configurations": "second" } } },
  },
};

async function record(world: World, name: string) {
  const { azure, cluster, services } = world;
  const config = { tags: "environment=prod", routeUpdateWaitingInSeconds: 1, ...CLUSTERS[name].config };
  const machines = CLUSTERS[name].addMachines(azure);
  const everyNode = (holds) => async () => (await cluster.list("/api/v1/nodes")).every(holds);
  azure.addPublicIp("users");
  await Promise.all(machines.map((machine) => registerNode(cluster, machine.name)));
  const { stop } = await startAgents(world, machines);
  await world.waitFor("initialised Nodes", everyNode(isInitialised));
  await cluster.post("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", {
    metadata: { name: "local", labels: { "kubernetes.io/service-name": "local" } },
    addressType: "IPv4",
    endpoints: [{ addresses: ["10.244.0.5"], nodeName: machines[0].name }],
  });

  const controller = world.startController({ config, flags: FLAGS });
  for (const [service, fields] of Object.entries(CLUSTERS[name].services))
    await services.serve(service, fields);
  await world.waitFor(
    "routes",
    everyNode((node) => conditionOf(node, "NetworkUnavailable")?.status === "False"),
  );
  await world.converged();
  // Killed, so that the Lease still names it.
  controller.signal("SIGKILL");
  await stop();
  await save(`azure-${release}-${name}`, world, { config, flags: FLAGS, machines });
}

for (const name of Object.keys(CLUSTERS)) {
  const world = await startWorld();
  await record(world, name).finally(world.stop);
}
