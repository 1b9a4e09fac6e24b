// A cluster on a simulated Azure, with the built controller.
import assert from "node:assert/strict";
import { startCluster, startCommand, tempFile, type Cluster, type Process } from "../harness/index.ts";
import { watchServices } from "../harness/services.ts";
import { nodeOf } from "./nodes.ts";
import { startAzure, type Machine } from "./simulator/index.ts";
import type { Settings } from "./simulator/settings.ts";

export { nodeOf };

export const CONTROLLER = "azure-cloud-controller-manager";

export type World = Awaited<ReturnType<typeof startWorld>>;

export type ControllerOptions = {
  /** Laid over the simulator's azure.json. */
  config?: object;
  /** Come last, so they override the defaults. */
  flags?: string[];
  kubeconfig?: string;
  env?: Record<string, string>;
};

export type WorldOptions = ControllerOptions & {
  /** A cluster to use and, at `stop`, to empty. Without one the world has its own. */
  cluster?: Cluster;
  settings?: Partial<Settings>;
};

const FLAGS = [
  "--cloud-provider=azure",
  "--cluster-name=kubernetes",
  "--leader-elect=false",
  "--configure-cloud-routes=false",
  "--secure-port=0",
  "--cloud-resync-period=300ms",
  "--v=2",
];

/** The controller reads 200 times as often as by default, so Azure's budgets refill faster too. */
const REFILL_SPEED = 30;

/** Three passes can take 600 ms, while the next write still waits a second for a read or a Retry-After. */
const QUIET_MS = 1500;

/** The labels and taints that can keep traffic off a Node. */
const MAY_EXCLUDE = /exclude-from|node-role|kubernetes\.azure\.com|ToBeDeleted/;

/** Starts with the simulator's network, and with no machine, Node or controller. */
export async function startWorld({ cluster: shared, settings, ...defaults }: WorldOptions = {}) {
  const cluster = shared ?? (await startCluster());
  const azure = await startAzure({ refillSpeed: REFILL_SPEED, ...settings });
  const controllers: Process[] = [];
  const services = await watchServices(cluster, explain);
  const { waitFor } = services;

  /** By name, each Node that should get traffic, and since when. */
  const eligible = new Map<string, { since: number; addresses: string[] }>();
  const stopWatchingNodes = await cluster.watch("/api/v1/nodes", (type, { metadata, spec, status }) => {
    if (type === "ERROR") return;
    const keys = [...Object.keys(metadata.labels ?? {}), ...(spec.taints ?? []).map(({ key }) => key)];
    const marked = keys.some((key) => MAY_EXCLUDE.test(key));
    if (type === "DELETED" || marked || metadata.deletionTimestamp)
      return void eligible.delete(metadata.name);
    const addresses = status.addresses?.map(({ address }) => address) ?? [];
    eligible.set(metadata.name, { since: eligible.get(metadata.name)?.since ?? Date.now(), addresses });
  });

  function explain() {
    const writes = azure.writes().slice(-12).map(describeWrite);
    return ["Last writes:", ...writes, "Controller:", controllers.at(-1)?.log().slice(-3000)].join("\n");
  }

  const configFile = (config = {}) =>
    tempFile("azure.json", { ...azure.config, ...defaults.config, ...config });

  function startController({ config, flags = [], kubeconfig, env }: ControllerOptions = {}) {
    const files = [
      `--cloud-config=${configFile(config)}`,
      `--kubeconfig=${kubeconfig ?? defaults.kubeconfig ?? cluster.kubeconfig}`,
    ];
    const args = [...FLAGS, ...files, ...(defaults.flags ?? []), ...flags];
    controllers.push(startCommand(CONTROLLER, args, { env: { ...azure.env, ...defaults.env, ...env } }));
    return controllers.at(-1);
  }

  const stopControllers = () => Promise.all(controllers.map((controller) => controller.stop()));

  async function addNodes(machines: Machine[], fields = {}) {
    await Promise.all(machines.map((machine) => cluster.post("/api/v1/nodes", nodeOf(machine, fields))));
    return machines;
  }

  /** The looks that the controller has taken at the load balancers since the call with this index. */
  const passesSince = (index: number) =>
    azure.calls
      .slice(index)
      .filter(({ kind, id, query }) => kind === "read" && /\/loadBalancers$/i.test(id) && !query.page);

  /** Waits until the controller has looked at Azure again and again without writing. */
  async function settle() {
    let since = azure.calls.length;
    await waitFor("the writes to end", () => {
      const writing = azure.busy() || azure.writes().some(({ status }) => status === undefined);
      if (writing || azure.calls.slice(since).some(({ kind }) => kind === "write" || kind === "poll"))
        since = azure.calls.length;
      const passes = passesSince(since);
      return passes.length >= 3 && passes.at(-1).at - passes[0].at >= QUIET_MS;
    });
  }

  /** Fails if the controller writes between the start of `action` and some passes after its end. */
  async function expectNoWrite(action: () => unknown = () => undefined) {
    const before = azure.writes().length;
    await action();
    const since = azure.calls.length;
    await waitFor("further passes", () => passesSince(since).length >= 3 || azure.writes().length > before);
    assert.deepEqual(azure.writes().slice(before).map(describeWrite), []);
  }

  return {
    cluster,
    azure,
    services,
    waitFor,
    configFile,
    startController,
    /** The one started last. */
    controller: () => controllers.at(-1),
    stopControllers,
    restartController: (options?: ControllerOptions) =>
      stopControllers().then(() => startController(options)),
    addNodes,
    /** The addresses of the Nodes that should have got traffic ever since `time`. */
    nodeAddressesSince: (time: number) =>
      [...eligible.values()].flatMap(({ since, addresses }) => (since <= time ? addresses : [])),
    /** A scale set with a Node for each machine. `options` are the simulator's, and `node` for `nodeOf`. */
    addScaleSet: (name = "pool", count = 3, options = {}) =>
      addNodes(azure.addScaleSet(name, count, options), options.node),
    settle,
    expectNoWrite,
    /** The end of a test: the writes end, and a further pass writes nothing. */
    converged: () => settle().then(() => expectNoWrite()),

    async stop() {
      services.stop();
      stopWatchingNodes();
      await stopControllers();
      await (shared ? cluster.reset() : cluster.stop());
      await azure.stop();
    },
  };
}

export function describeWrite({ method, id, status, code, message, outcome }) {
  const words = [method, id.split("/").slice(7).join("/"), status, code ?? outcome, message];
  return words.filter((word) => word !== undefined).join(" ");
}
