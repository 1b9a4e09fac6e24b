// Either simulated cloud, as the demo and the install tests need it.
import { startImds } from "../support/azure/imds.ts";
import { startAzure } from "../support/azure/simulator/index.ts";
import { sleep, tempFile } from "../support/harness/index.ts";
import { startOutscale } from "../support/outscale/simulator/index.ts";

async function azure({ latencyMs = 0 } = {}) {
  const cloud = await startAzure({ latencyMs });
  const config = { ...cloud.config, routeUpdateWaitingInSeconds: 1 };
  const metadataServices = [];
  return {
    title: "Azure",
    hasRoutes: true,
    typo: "azure-load-balancer-interal",
    config,
    env: cloud.env,
    controllerArgs: [
      `--cloud-config=${tempFile("azure.json", config)}`,
      "--allocate-node-cidrs=true",
      "--cluster-cidr=10.244.0.0/16",
    ],
    /** Each with its Node's name, its address and its agent's environment. */
    addMachines: (count: number) =>
      Promise.all(
        cloud.addScaleSet("pool", count).map(async (machine) => {
          const imds = await startImds({ machine });
          metadataServices.push(imds);
          return { name: machine.name, ip: machine.ip, env: { IMDS_ENDPOINT: imds.url } };
        }),
      ),
    routes: () =>
      (cloud.live("routeTables/routes").properties.routes ?? []).map(
        ({ properties }) => `${properties.addressPrefix} via ${properties.nextHopIpAddress}`,
      ),
    /** Returns a function that ends the listening. */
    onWrite: (listener: (write: string) => void) =>
      cloud.afterWrite(({ method, id }) => listener(`${method} ${id.split("/").slice(7).join("/")}`)),
    stop: () => Promise.all([cloud, ...metadataServices].map((server) => server.stop())),
  };
}

async function osc({ latencyMs = 0 } = {}) {
  const cloud = await startOutscale();
  cloud.intercept = async ({ write }) => void (write && (await sleep(latencyMs)));
  return {
    title: "OUTSCALE",
    hasRoutes: false,
    typo: "osc-load-balancer-interal",
    env: cloud.env,
    controllerArgs: [],
    addMachines: (count: number) =>
      Promise.all(
        Array.from({ length: count }, async () => {
          const vm = cloud.account.addVm();
          const { url } = await cloud.metadata(vm);
          return { name: vm.PrivateDnsName, ip: vm.PrivateIp, env: { IMDS_ENDPOINT: url } };
        }),
      ),
    onWrite(listener: (write: string) => void) {
      cloud.afterWrite = ({ operation }) => listener(operation);
      return () => void (cloud.afterWrite = undefined);
    },
    stop: cloud.stop,
  };
}

export const CLOUDS = { azure, osc };
