// The controller loses sight of Kubernetes while Services change.
import { startProxy } from "../../support/harness/index.ts";
import { guardAddresses } from "./addresses.ts";
import { converge, type Subject } from "./subject.ts";

/** Each begins an outage, and resolves to the function that ends it. */
export const OUTAGES = {
  "a watch that goes silent": async (proxy) => {
    proxy.silenceOpen();
    return () => undefined;
  },
  "a connection reset": async (proxy) => {
    proxy.refuse();
    return proxy.restore;
  },
  // A new API server has no history from before its start, so it answers the old watches with 410.
  "an API server restart that expires the watches": async (proxy, { cluster, services }: Subject) => {
    proxy.refuse();
    return async () => {
      await cluster.restartApiserver();
      await services.watch();
      proxy.restore();
    };
  },
};

/** During the outage one Service is created, one changed, one deleted, and one deleted by force. */
export async function surviveOutage(subject: Subject, outage: keyof typeof OUTAGES) {
  const { cluster, services } = subject;
  const addresses = guardAddresses(subject);
  const proxy = await startProxy(cluster.url);
  try {
    const { token } = await cluster.user("behind-proxy");
    subject.start({ kubeconfig: cluster.writeKubeconfig({ token }, proxy.url) });
    await Promise.all(["changed", "deleted", "forced"].map((name) => services.create(name)));
    await converge(subject);

    const end = await OUTAGES[outage](proxy, subject);
    await services.create("created");
    await services.change("changed", { ports: [443] });
    await services.delete("deleted");
    await services.force("forced");
    await end();
    await converge(subject, 150_000);
    addresses.check();
    await subject.expectQuiet();
  } finally {
    await subject.kill();
    await proxy.stop();
  }
}
