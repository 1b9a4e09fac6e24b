// The built commands between a real API server and the simulator.
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { GO_OSC_CONTROLLER_RULES, runCommand, startCluster, startCommand } from "../harness/index.ts";
import { watchServices } from "../harness/services.ts";
import { FAST, newSimulator } from "./client.ts";

export type World = Awaited<ReturnType<ReturnType<typeof useWorlds>>>;

const CONTROLLER = "osc-cloud-controller-manager";

/** One API server for the file. Each call of the result gives a test an empty cluster and a new account. */
export function useWorlds() {
  let cluster, kubeconfig;
  beforeAll(async () => {
    cluster = await startCluster();
    ({ kubeconfig } = await cluster.user("cloud-controller-manager", GO_OSC_CONTROLLER_RULES));
  });
  afterAll(() => cluster?.stop());

  return async function newWorld() {
    await cluster.reset();
    const cloud = await newSimulator();
    const running = [];
    const services = await watchServices(cluster, () => running.at(-1)?.log().slice(-3000) ?? "");
    const stopAll = () => Promise.all(running.splice(0).map((child) => child.stop()));
    onTestFinished(() => stopAll().then(services.stop));
    const track = (child) => (running.push(child), child);

    return {
      cluster,
      cloud,
      account: cloud.account,
      services,
      stopAll,

      /** Runs with the Go chart's permissions. */
      startController({ flags = [], env = {}, ...options } = {}) {
        const usual = [
          `--kubeconfig=${options.kubeconfig ?? kubeconfig}`,
          "--leader-elect=false",
          "--secure-port=0",
          "--cloud-resync-period=1s",
        ];
        return track(
          startCommand(CONTROLLER, [...usual, ...FAST, ...flags], { env: { ...cloud.env, ...env } }),
        );
      },

      startAgent(name: string, metadataUrl: string, flags = []) {
        const args = [
          `--kubeconfig=${cluster.kubeconfig}`,
          `--node-name=${name}`,
          "--secure-port=0",
          ...flags,
        ];
        return track(startCommand("osc-cloud-node-manager", args, { env: { IMDS_ENDPOINT: metadataUrl } }));
      },

      /** A subcommand, as from a laptop. */
      run: (args: string[], env = {}) =>
        runCommand(CONTROLLER, [...args, ...FAST], {
          env: { ...cloud.env, KUBECONFIG: cluster.kubeconfig, ...env },
        }),

      /** An initialised Node with a VM of its own. */
      async addNode(name: string, { labels = {}, providerID = undefined, ready = true, ...vmOptions } = {}) {
        const vm = cloud.account.addVm(vmOptions);
        await cluster.post("/api/v1/nodes", {
          metadata: { name, labels },
          spec: { providerID: providerID ?? `aws:///eu-west-2a/${vm.VmId}` },
          status: { conditions: [{ type: "Ready", status: ready ? "True" : "False" }] },
        });
        return vm;
      },

      /** Fails unless two further passes write nothing. */
      async expectQuiet() {
        const from = cloud.calls.length;
        const since = () => cloud.calls.slice(from);
        await services.waitFor(
          "two passes",
          () => since().filter(({ operation }) => operation === "ReadLoadBalancers").length > 2,
        );
        expect(since().filter(({ write }) => write)).toEqual([]);
      },
    };
  };
}
