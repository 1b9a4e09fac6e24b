// A stateful Azure Resource Manager and Entra on one loopback port. It is written from Azure's
// documentation and has never run beside the real service: codes that are not documented are made up.
import { once } from "node:events";
import { createServer } from "node:https";
import { makeCertificate } from "../../harness/certificates.ts";
import { tempFile } from "../../harness/reaper.ts";
import { estate } from "./estate.ts";
import { matcher, type Fault, type Match } from "./faults.ts";
import { fixtures } from "./fixtures.ts";
import { Frontend, type Call } from "./server.ts";
import {
  CLIENT_ID,
  CLIENT_SECRET,
  defaultSettings,
  GROUP,
  LOCATION,
  SUBSCRIPTION,
  TENANT,
} from "./settings.ts";
import type { Settings } from "./settings.ts";
import { Store } from "./store.ts";
import { traffic } from "./traffic.ts";

export { faults } from "./faults.ts";
export { CLIENT_ID, CLIENT_SECRET, GROUP, LOCATION, SUBSCRIPTION, TENANT };
export type { Machine } from "./fixtures.ts";
export type Azure = Awaited<ReturnType<typeof startAzure>>;

let certificate;

/** Starts with one subscription, the group "rg", and in it the network that `addNetwork` describes. */
export async function startAzure(options: Partial<Settings> = {}) {
  const defaults = defaultSettings();
  const settings = { ...defaults, ...options, limits: { ...defaults.limits, ...options.limits } };
  const store = new Store(settings);
  const frontend = new Frontend(store);
  const resources = estate(store, (id) => frontend.writes.busy(id));
  const machines = fixtures(store, resources);
  resources.addSubscription(SUBSCRIPTION);
  resources.addGroup(GROUP);
  machines.addNetwork();

  const { cert, key, certFile } = (certificate ??= makeCertificate());
  const server = createServer(
    { cert, key, keepAliveTimeout: 120_000 },
    (...args) => void frontend.serve(...args),
  );
  await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 4096 }), "listening");
  const url = `https://127.0.0.1:${server.address().port}`;
  const endpoints = { resourceManagerEndpoint: url, activeDirectoryEndpoint: url, tokenAudience: url };

  const logOf = (kind: string) => (match?: Match) =>
    frontend.calls.filter((call) => call.kind === kind).filter(matcher(match));
  const hook = (name: string) => (listener: (call: Call) => unknown) => {
    frontend.hooks[name].add(listener);
    return () => void frontend.hooks[name].delete(listener);
  };

  return {
    ...resources,
    ...machines,
    ...traffic(resources),
    url,
    ca: cert,
    settings,
    /** With `config`, this points a program at the simulator. */
    env: {
      AZURE_ENVIRONMENT_FILEPATH: tempFile("environment.json", { name: "AzureStackCloud", ...endpoints }),
      NODE_EXTRA_CA_CERTS: certFile,
      SSL_CERT_FILE: certFile,
    },
    /** The content of azure.json. */
    config: {
      ...{ cloud: "AzureStackCloud", disableAzureStackCloud: true, useInstanceMetadata: false },
      ...{
        tenantId: TENANT,
        subscriptionId: SUBSCRIPTION,
        aadClientId: CLIENT_ID,
        aadClientSecret: CLIENT_SECRET,
      },
      ...{ location: LOCATION, resourceGroup: GROUP, vmType: "vmss", loadBalancerSku: "standard" },
      ...{ vnetName: "vnet", subnetName: "nodes", securityGroupName: "nsg", routeTableName: "routes" },
    },

    /** Every request since the start or `clearCalls`, refused ones too. */
    calls: frontend.calls,
    reads: logOf("read"),
    writes: logOf("write"),
    clearCalls: () => void (frontend.calls.length = 0),
    /** Whether an operation is running on a resource, or on any. */
    busy: (path?: string) => frontend.writes.busy(path && resources.id(path)),

    // Each hook returns a function that removes it.
    /** Awaited when a write arrives. It may return a fault for that write. */
    beforeWrite: hook("beforeWrite") as (
      listener: (call: Call) => Fault | void | Promise<Fault | void>,
    ) => () => void,
    /** Awaited when a write has been accepted, before its reply is sent. */
    afterWrite: hook("afterWrite"),
    /** Called when a write's operation has ended. */
    afterOperation: hook("afterOperation"),

    inject: frontend.faults.inject.bind(frontend.faults),
    clearFaults: () => frontend.faults.clear(),
    expireTokens: () => frontend.entra.expireTokens(),
    /** Answers 403 to these actions in a scope, until the returned function is called. */
    deny: (scope: string, actions = ["*"]) => frontend.access.deny(scope && resources.id(scope), actions),

    /** Throws if a hook or the simulator itself has thrown. */
    async stop() {
      frontend.writes.stop();
      server.close().closeAllConnections();
      await once(server, "close");
      if (frontend.crashes.length > 0) throw frontend.crashes[0];
    },
  };
}
