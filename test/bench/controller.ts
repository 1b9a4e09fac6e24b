import { sleep } from "../support/harness/index.ts";
import { startRig } from "./rig.ts";
import { about, medians, secondsFor } from "./subject.ts";

const names = (count) => Array.from({ length: count }, (_, index) => `service-${index}`);
const memoryOf = ({ rssMiB, peakMiB }) => ({ "RSS MiB": rssMiB, "peak RSS MiB": peakMiB });

/** A running controller with one Service, so that the load balancer and its pool exist. */
async function warmUp(rig, nodes, options = {}) {
  await rig.addNodes(rig.azure.addScaleSet("pool", nodes));
  await rig.start(options);
  await rig.serve(["resident"]);
  await rig.settle();
}

async function burst(rig, { services, nodes }) {
  await warmUp(rig, nodes);
  const created = await rig.cost(() => rig.serve(names(services), 1000));
  const restarted = await rig.cost(() => rig.start().then(() => rig.serve(["newcomer"], 81)));
  const deleted = await rig.cost(() => rig.remove(names(services)));
  return {
    ...about(`${services} new Services`, created),
    ...about("Restart, then one new", restarted),
    ...about("Deleting them", deleted),
  };
}

async function single(rig, { runs }) {
  await warmUp(rig, 3);
  const oneMore = (run) => rig.cost(() => rig.serve([`service-${run}`], 1000 + run));
  return about("One more Service", await medians(runs, oneMore));
}

async function route(rig, { runs }) {
  const isRouted = (range) =>
    rig.azure.live("routeTables/routes").properties.routes?.some((r) => r.properties.addressPrefix === range);
  async function oneMore() {
    const seconds = await secondsFor(async () => {
      const [range] = await rig.addNodes([rig.azure.addInstance("pool")]);
      await rig.waitFor("route", () => isRouted(range));
    });
    await rig.settle();
    return { seconds };
  }
  await warmUp(rig, 3, { routes: true });
  await oneMore();
  return about("A new Node's route", await medians(runs, oneMore));
}

async function handover(rig, { runs }) {
  await warmUp(rig, 3, { elect: true });
  return about("Handover on SIGTERM", await medians(runs, async () => ({ seconds: await rig.handOver() })));
}

async function idle(rig, { idleSeconds }) {
  await warmUp(rig, 3, { routes: true });
  await rig.waitFor("routes", () => rig.azure.live("routeTables/routes").properties.routes?.length === 3);
  const before = rig.usage();
  const { writes, reads } = await rig.cost(() => sleep(idleSeconds * 1000));
  const { rssMiB, cpuSeconds } = rig.usage();
  const figures = { writes, reads, "CPU seconds": cpuSeconds - before.cpuSeconds, "RSS MiB": rssMiB };
  return about(`Idle for ${idleSeconds} s`, figures);
}

/** The Nodes in scale sets of up to 1,000, which is Azure's limit. Returns the names of the sets. */
async function addFleet(rig, nodes) {
  const count = Math.max(5, Math.ceil(nodes / 1000));
  const sets = Array.from({ length: count }, (_, index) => `set${index}x`);
  for (const [index, set] of sets.entries()) {
    await rig.addNodes(rig.azure.addScaleSet(set, Math.floor((nodes + index) / count)));
  }
  return sets;
}

const BY_ADDRESS = { loadBalancerBackendPoolConfigurationType: "nodeIP" };

async function memory(rig, { largeNodes, idleSeconds }) {
  await addFleet(rig, largeNodes);
  await rig.start({ config: BY_ADDRESS });
  await rig.serve(["resident"]);
  await sleep(Math.min(idleSeconds, 10) * 1000);
  return about(`${largeNodes} Nodes`, memoryOf(rig.usage()));
}

/** Services spread over one load balancer for each scale set, from a cold start and then after a restart. */
async function scale(rig, services, nodes) {
  const sets = await addFleet(rig, nodes);
  const balancers = sets.map((set, index) => ({ name: index ? set : "kubernetes", primaryVMSet: set }));
  const options = { config: { ...BY_ADDRESS, multipleStandardLoadBalancerConfigurations: balancers } };
  const created = await rig.cost(() => rig.start(options).then(() => rig.serve(names(services), 1000)));
  const usage = rig.usage();
  const restarted = await rig.cost(() => rig.start(options).then(() => rig.serve(["newcomer"])));
  const size = `${services} Services, ${nodes} Nodes`;
  return {
    ...about(size, { ...created, "CPU seconds": usage.cpuSeconds, ...memoryOf(usage) }),
    ...about(`${size}, restart and one new`, restarted),
  };
}

/** Each measurement gets a cloud of its own. */
function withRigs(...measurements) {
  return async (cluster, subject, sizes) => {
    const figures = {};
    for (const measure of measurements) {
      const rig = await startRig(cluster, subject, sizes);
      try {
        Object.assign(figures, await measure(rig, sizes));
      } finally {
        await rig.stop();
      }
    }
    return figures;
  };
}

export const CONTROLLER_BENCHMARKS = {
  burst: withRigs(burst),
  single: withRigs(single),
  route: withRigs(route),
  handover: withRigs(handover),
  idle: withRigs(idle),
  memory: withRigs(memory),
  scale: withRigs(
    (rig, { services, largeNodes }) => scale(rig, services, Math.ceil(largeNodes / 10)),
    (rig, { services, largeNodes }) => scale(rig, services * 10, largeNodes),
  ),
};
