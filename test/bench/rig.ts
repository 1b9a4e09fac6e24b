// A simulated Azure with slow writes, and a controller on it with all of its timers at their defaults.
import { createHash } from "node:crypto";
import pLimit from "p-limit";
import { nodeOf, startWorld } from "../support/azure/world.ts";
import { freePort, sleep } from "../support/harness/index.ts";
import { secondsFor } from "./subject.ts";

const LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cloud-controller-manager";
const PATIENCE = { timeoutMs: 3_600_000, intervalMs: 10 };

const AT_ONCE = 50;
/** Each port needs a security rule, of which Azure allows 1,000. It allows 800 public IPs in a resource group. */
const PORTS = 50;
const IPS_PER_GROUP = 700;
const GROUP_ANNOTATION = "service.beta.kubernetes.io/azure-load-balancer-resource-group";

// A kubelet lists up to 50 images, which make up most of a real Node's 8 KB.
const IMAGES = Array.from({ length: 42 }, (_, index) => {
  const name = `registry.example/team/image-${index}`;
  const digest = createHash("sha256").update(name).digest("hex");
  return { names: [`${name}@sha256:${digest}`, `${name}:v1.2.3`], sizeBytes: 100_000_000 + index };
});

export async function startRig(cluster, subject, { latencyMs }) {
  const world = await startWorld({ cluster, settings: { latencyMs, retryAfterSeconds: 1, refillSpeed: 1 } });
  const { azure, services } = world;
  let controller;
  let nodes = 0;

  const waitFor = (what, probe) => controller.waitFor(what, probe, PATIENCE);

  /** Registers the machines, each with a pod range, which is returned. */
  async function addNodes(machines) {
    return pLimit(AT_ONCE).map(machines, async (machine) => {
      const index = nodes++;
      const podCIDR = `10.${128 + (index >> 8)}.${index & 255}.0/24`;
      const node = nodeOf(machine, { podCIDR });
      await cluster.post("/api/v1/nodes", { ...node, status: { ...node.status, images: IMAGES } });
      return podCIDR;
    });
  }

  /** Only flags that cloud-provider-azure has too. */
  async function launch({ config = {}, routes = false, elect = false } = {}) {
    const args = [
      "--cloud-provider=azure",
      "--controllers=*,-cloud-node",
      `--leader-elect=${elect}`,
      "--bind-address=127.0.0.1",
      "--cluster-cidr=10.128.0.0/9",
      `--configure-cloud-routes=${routes}`,
      `--secure-port=${await freePort()}`,
      `--cloud-config=${world.configFile(config)}`,
      `--kubeconfig=${cluster.kubeconfig}`,
    ];
    controller = subject(args, azure.env);
  }

  async function start(options = {}) {
    await controller?.stop();
    await launch(options);
  }

  /** Starts a standby, ends the leader, and returns the seconds until the standby holds the Lease. */
  async function handOver() {
    const holder = async () => (await cluster.get(LEASE)).spec.holderIdentity;
    const [leader, before] = [controller, await holder()];
    await launch({ elect: true });
    await sleep(3000 + Math.random() * 1000);
    return secondsFor(() =>
      Promise.all([
        leader.stop("SIGTERM"),
        waitFor("a new leader", async () => ![before, ""].includes(await holder())),
      ]),
    );
  }

  /** Waits until Azure has seen no write for a while. */
  async function settle() {
    const lastWrite = () => azure.calls.findLast(({ kind }) => kind === "write")?.at ?? 0;
    await waitFor(
      "end to the writes",
      () => !azure.busy() && Date.now() - lastWrite() > 2 * latencyMs + 1500,
    );
  }

  return {
    azure,
    addNodes,
    start,
    handOver,
    waitFor,
    settle,
    usage: () => controller.usage(),

    /** Creates the Services at once, and waits for every address. */
    async serve(names: string[], firstPort = 80) {
      const create = (name, index) => {
        const group = index >= IPS_PER_GROUP && `addresses-${Math.floor(index / IPS_PER_GROUP)}`;
        if (group) azure.addGroup(group);
        return cluster.post("/api/v1/namespaces/default/services", {
          metadata: { name, ...(group && { annotations: { [GROUP_ANNOTATION]: group } }) },
          spec: { type: "LoadBalancer", ports: [{ port: firstPort + (index % PORTS) }] },
        });
      };
      await pLimit(AT_ONCE).map(names, create);
      await waitFor("addresses", () => names.every((name) => services.addresses(name).length > 0));
    },

    async remove(names: string[]) {
      await pLimit(AT_ONCE).map(names, (name) => services.delete(name));
      await waitFor("deletions", () => !names.some(services.get));
    },

    /** The time that `action` takes, and the calls to Azure until they have ended. Polls are not reads. */
    async cost(action: () => Promise<unknown>) {
      azure.clearCalls();
      const seconds = await secondsFor(action);
      await settle();
      return { seconds, writes: azure.writes().length, reads: azure.reads().length };
    },

    async stop() {
      await controller?.stop();
      await world.stop();
    },
  };
}
