// A stateful Azure Resource Manager and Entra, with no socket. It follows Azure's documentation and
// recordings of its traffic (test/recorded); codes that neither shows are made up.
import type { Http } from "../../../../shared/azure/http.ts";
import { systemClock, type Clock } from "../../../../shared/time.ts";
import { estate } from "./estate.ts";
import { matcher, type Fault, type Match } from "./faults.ts";
import { fixtures } from "./fixtures.ts";
import { Frontend, type Call } from "./frontend.ts";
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

export type SimulatedAzure = ReturnType<typeof createAzure>;

/** Nothing listens here, so a client that is not given `http` reaches nothing. */
const NOWHERE = "https://127.0.0.1:1";

/** Starts with one subscription, the group "rg", and in it the network that `addNetwork` describes. */
export function createAzure(options: Partial<Settings> = {}, clock: Clock = systemClock) {
  const defaults = defaultSettings();
  const settings = { ...defaults, ...options, limits: { ...defaults.limits, ...options.limits } };
  const store = new Store(settings, clock);
  const frontend = new Frontend(store);
  const resources = estate(store, (id) => frontend.writes.busy(id));
  const machines = fixtures(store, resources);
  resources.addSubscription(SUBSCRIPTION);
  resources.addGroup(GROUP);
  machines.addNetwork();

  const http: Http = async (request, signal) => {
    signal.throwIfAborted();
    request.beforeSend?.();
    const reply = await frontend.answer(request);
    signal.throwIfAborted();
    if (!reply) throw new Error(`no reply from ${request.url.host}`);
    return reply;
  };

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
    settings,
    /** The stored versions themselves, for checks that run too often to copy them. */
    store,
    /** The ARM client's transport. */
    http,
    /** Takes the place of the sign-in library, which costs more than all the rest of a short run. */
    signIn: ({ tenant }) => Promise.resolve(frontend.entra.issue(tenant, NOWHERE)),
    /** The reply to a request. Undefined resets the connection. */
    answer: frontend.answer.bind(frontend),
    /** The content of azure.json. */
    config: {
      resourceManagerEndpoint: NOWHERE,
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
    /** Adds actions to the identity's role. */
    grant: (...actions: string[]) => void (settings.actions = [...settings.actions, ...actions]),
    /** Answers 403 to these actions in a scope, until the returned function is called. */
    deny: (scope: string, actions = ["*"]) => frontend.access.deny(scope && resources.id(scope), actions),

    /** Throws if a hook or the simulator itself has thrown. */
    stop() {
      frontend.writes.stop();
      if (frontend.crashes.length > 0) throw frontend.crashes[0];
    },
  };
}
