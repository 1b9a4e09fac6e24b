import { sleep } from "../support/harness/index.ts";
import { seededRandom } from "../simulation/harness/random.ts";
import { recordedTiming } from "../support/azure/simulator/timing.ts";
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

/** Operations take as long, and name the same Retry-Afters, as in recordings of real Azure. */
async function recorded(rig, { services }) {
  await warmUp(rig, 3);
  Object.assign(rig.azure.settings, recordedTiming(seededRandom(1, "pace").fraction));
  return about(
    `${services} new Services at the recorded pace`,
    await rig.cost(() => rig.serve(names(services), 1000)),
  );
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

/** The Nodes in scale sets of up to `size`. Returns the names of the sets. */
async function addFleet(rig, nodes, size) {
  const count = Math.ceil(nodes / size);
  const sets = Array.from({ length: count }, (_, index) => `set${index}x`);
  for (const [index, set] of sets.entries()) {
    await rig.addNodes(rig.azure.addScaleSet(set, Math.floor((nodes + index) / count)));
  }
  return sets;
}

const BY_ADDRESS = { loadBalancerBackendPoolConfigurationType: "nodeIP" };

async function memory(rig, { largeNodes, idleSeconds }) {
  await addFleet(rig, largeNodes, 1000);
  await rig.start({ config: BY_ADDRESS });
  await rig.serve(["resident"]);
  await sleep(Math.min(idleSeconds, 10) * 1000);
  return about(`${largeNodes} Nodes`, memoryOf(rig.usage()));
}

/**
 * Services spread over one load balancer for each scale set, from a cold start and then after a restart. With larger
 * sets, frontends times pool members would pass Azure's limit of 500,000.
 */
async function scale(rig, services, nodes) {
  const sets = await addFleet(rig, nodes, 200);
  const balancers = sets.map((set, index) => ({ name: index ? set : "kubernetes", primaryVMSet: set }));
  const options = { config: { ...BY_ADDRESS, multipleStandardLoadBalancerConfigurations: balancers } };
  const created = await rig.cost(() => rig.start(options).then(() => rig.serve(names(services), 1000)));
  const usage = rig.usage();
  const restarted = await rig.cost(() => rig.start(options).then(() => rig.serve(["newcomer"])));
  const size = `${services} Services, ${nodes} Nodes`;
  return {
    ...about(size, { ...created, "CPU seconds": usage.cpuSeconds, ...memoryOf(usage) }),
    ...about(`${size}, restart and one new`, { ...restarted, "CPU seconds": rig.usage().cpuSeconds }),
  };
}

/** Each measurement gets a cloud of its own. */
const withRig = (measure) => async (cluster, subject, sizes) => {
  const rig = await startRig(cluster, subject, sizes);
  try {
    return await measure(rig, sizes);
  } finally {
    await rig.stop();
  }
};

export const CONTROLLER_BENCHMARKS = {
  burst: withRig(burst),
  recorded: withRig(recorded),
  single: withRig(single),
  route: withRig(route),
  handover: withRig(handover),
  idle: withRig(idle),
  memory: withRig(memory),
  tenth: withRig((rig, { largeServices, largeNodes }) =>
    scale(rig, Math.ceil(largeServices / 10), Math.ceil(largeNodes / 10)),
  ),
  scale: withRig((rig, { largeServices, largeNodes }) => scale(rig, largeServices, largeNodes)),
};
