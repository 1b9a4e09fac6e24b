import { loneVm, startImds } from "../support/azure/imds.ts";
import { sleep } from "../support/harness/index.ts";
import { isInitialised, registerNode } from "../support/harness/nodes.ts";
import { about, medians, secondsFor } from "./subject.ts";

// Long enough for an agent to open its watch, or to finish its last request.
const SETTLE_MS = 2000;

let machines = 0;

/** Gives `measure` a machine of its own, with no Node and no running agent yet. */
async function onMachine(cluster, subject, measure) {
  const name = `worker-${machines++}`;
  const path = `/api/v1/nodes/${name}`;
  const imds = await startImds({ machine: loneVm(name) });
  const { kubeconfig } = await cluster.user(name);
  let agent;

  /** The time from the start of `trigger` until a watch shows the Node initialised. */
  async function timeInitialisation(trigger) {
    const { promise, resolve } = Promise.withResolvers();
    const stopWatch = await cluster.watch(
      `/api/v1/nodes?fieldSelector=metadata.name=${name}`,
      (type, node) => {
        if (type === "MODIFIED" && isInitialised(node)) resolve(true);
      },
    );
    try {
      return await secondsFor(async () => {
        await trigger();
        const ended = agent.exited.then(() => false);
        if (!(await Promise.race([promise, ended, sleep(300_000, false, { ref: false })]))) {
          throw new Error(`The agent did not initialise its Node:\n${agent.log().slice(-2000)}`);
        }
      });
    } finally {
      stopWatch();
    }
  }

  function start() {
    const args = [`--node-name=${name}`, "--wait-routes=true", `--kubeconfig=${kubeconfig}`];
    agent = subject(args, { IMDS_ENDPOINT: imds.url, NODE_NAME: name });
  }

  try {
    return await measure({
      path,
      imds,
      start,
      timeInitialisation,
      register: () => registerNode(cluster, name),
      requests: () => cluster.audit(name),
      usage: () => agent.usage(),
    });
  } finally {
    await Promise.all([agent?.stop(), imds.stop()]);
  }
}

async function start(machine) {
  await machine.register();
  const seconds = await machine.timeInitialisation(machine.start);
  await sleep(SETTLE_MS);
  const requests = machine.requests();
  return about("Process start, until initialised", {
    ms: seconds * 1000,
    "API requests": requests.length,
    "API writes": requests.filter(({ write }) => write).length,
  });
}

async function registration(machine) {
  machine.start();
  await sleep(SETTLE_MS);
  return {
    "Node registered, until initialised: ms": (await machine.timeInitialisation(machine.register)) * 1000,
  };
}

async function footprint(machine, { idleSeconds }, cluster) {
  const memory = () => ({ "RSS MiB": machine.usage().rssMiB, "anonymous MiB": machine.usage().anonymousMiB });
  await machine.register();
  await machine.timeInitialisation(machine.start);
  await sleep(idleSeconds * 1000);
  const idle = memory();
  for (let update = 0; update < 500; update++) {
    await cluster.patch(`${machine.path}/status`, { status: { allocatable: { pods: String(update) } } });
  }
  await sleep(SETTLE_MS);
  return { ...about(`Idle for ${idleSeconds} s`, idle), ...about("After 500 Node updates", memory()) };
}

async function metadataOutage({ imds, register, start, timeInitialisation }, { outageSeconds }) {
  imds.fail(500);
  await register();
  start();
  await sleep(outageSeconds * 1000);
  const seconds = await timeInitialisation(imds.recover);
  const throttled = imds.requests.filter(({ status }) => status === 429).length;
  return about(`Recovery from a ${outageSeconds} s IMDS outage`, {
    seconds,
    "requests throttled": throttled,
  });
}

async function apiOutage(machine, { outageSeconds }, cluster) {
  machine.start();
  await sleep(SETTLE_MS);
  await cluster.stopApiserver();
  await sleep(outageSeconds * 1000);
  await cluster.startApiserver();
  return {
    "Recovery from an API server restart: seconds": await machine.timeInitialisation(machine.register),
  };
}

const once = (measure) => (cluster, subject, sizes) =>
  onMachine(cluster, subject, (machine) => measure(machine, sizes, cluster));
const repeated = (measure) => (cluster, subject, sizes) =>
  medians(sizes.runs, () => once(measure)(cluster, subject, sizes));

export const AGENT_BENCHMARKS = {
  start: repeated(start),
  registration: repeated(registration),
  footprint: once(footprint),
  "imds-outage": repeated(metadataOutage),
  "api-outage": repeated(apiOutage),
};
