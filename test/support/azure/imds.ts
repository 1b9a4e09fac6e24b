// One VM's Instance Metadata Service on loopback. It is written from Azure's documentation and has never run
// beside the real service.
import { once } from "node:events";
import { createServer } from "node:http";
import { freePort } from "../harness/ports.ts";
import { GROUP, LOCATION, SUBSCRIPTION } from "./simulator/settings.ts";

const REQUESTS_PER_SECOND = 5;
const OLDEST_VERSIONS = { instance: "2019-06-04", loadbalancer: "2020-10-01", scheduledevents: "2019-01-01" };

export type ImdsMachine = { name: string; id: string; ip: string; ipv6?: string };

/** A status, a 200 with this body, a connection that hangs or is reset, or an answer that comes late. */
export type ImdsFault = number | { body: string } | "hang" | "reset" | { delayMs: number };

export function loneVm(name: string, ip = "10.0.0.4"): ImdsMachine {
  const group = `/subscriptions/${SUBSCRIPTION}/resourceGroups/${GROUP}`;
  return { name, ip, id: `${group}/providers/Microsoft.Compute/virtualMachines/${name}` };
}

export function instanceDocument({ name, id, ip, ipv6 }: ImdsMachine, compute = {}) {
  const [, , subscriptionId, , resourceGroupName, , , , resource, , instanceId] = id.split("/");
  const entries = (address) => (address ? [{ privateIpAddress: address, publicIpAddress: "" }] : []);
  return {
    compute: {
      azEnvironment: "AzurePublicCloud",
      location: LOCATION,
      name: instanceId ? `${resource}_${instanceId}` : resource,
      osProfile: { adminUsername: "vm-admin", computerName: name },
      osType: "Linux",
      platformFaultDomain: "0",
      platformSubFaultDomain: "",
      publicKeys: [{ keyData: "ssh-ed25519 AAAA-vm-key", path: "/home/vm-admin/.ssh/authorized_keys" }],
      resourceGroupName,
      resourceId: id,
      subscriptionId,
      tags: "",
      tagsList: [],
      userData: "",
      vmScaleSetName: instanceId ? resource : "",
      vmSize: "Standard_D2s_v5",
      zone: "1",
      ...compute,
    },
    network: {
      interface: [
        { ipv4: { ipAddress: entries(ip) }, ipv6: { ipAddress: entries(ipv6) }, macAddress: "000D3A1B2C3D" },
      ],
    },
  };
}

/** `compute` is laid over that part of the instance document. The documents may be changed in place later. */
export async function startImds({ machine = loneVm("worker"), compute = {} } = {}) {
  const documents = {
    instance: instanceDocument(machine, compute),
    /** Answers 404 while undefined. */
    loadbalancer: undefined,
    scheduledevents: { DocumentIncarnation: 0, Events: [] },
  };
  const requests: { at: number; method: string; path: string; status?: number }[] = [];
  const faults = new Map<string, ImdsFault>();

  function answer(request, url: URL): [status: number, body: unknown] {
    const [, root, category, ...path] = url.pathname.split("/");
    if (request.headers.metadata?.toLowerCase() !== "true" || request.headers["x-forwarded-for"]) {
      return [400, { error: "Bad request. The Metadata header is required, and proxies are not allowed." }];
    }
    if (root !== "metadata" || !OLDEST_VERSIONS[category]) return [404, { error: "Not found" }];
    if ((url.searchParams.get("api-version") ?? "") < OLDEST_VERSIONS[category]) {
      return [400, { error: "Bad request. api-version is invalid or was not specified." }];
    }
    if (request.method !== "GET") return [405, { error: "Method not allowed" }];
    const value = path.reduce((parent, key) => parent?.[key], documents[category]);
    return value === undefined ? [404, { error: "Not found" }] : [200, value];
  }

  const server = createServer((request, response) => {
    const url = new URL(request.url, "http://imds");
    const entry = { at: performance.now(), method: request.method, path: url.pathname };
    const admitted = requests.filter(({ at, status }) => entry.at - at < 1000 && status !== 429);
    requests.push(entry);
    const reply = (status: number, body: string) => {
      entry.status = status;
      response.writeHead(status, { "content-type": "application/json; charset=utf-8" }).end(body);
    };
    const fault =
      admitted.length >= REQUESTS_PER_SECOND
        ? 429
        : [...faults].find(([prefix]) => url.pathname.startsWith(prefix))?.[1];
    if (fault === "hang") return;
    if (fault === "reset") return void request.socket.resetAndDestroy();
    if (typeof fault === "number") return reply(fault, JSON.stringify({ error: "Try again later." }));
    if (fault?.body !== undefined) return reply(200, fault.body);
    const [status, body] = answer(request, url);
    if (fault) setTimeout(reply, fault.delayMs, status, JSON.stringify(body)).unref();
    else reply(status, JSON.stringify(body));
  });
  const port = await freePort();
  const listen = () => once(server.listen(port, "127.0.0.1"), "listening");
  await listen();

  return {
    url: `http://127.0.0.1:${port}`,
    documents,
    /** Every request so far. One that hangs or was reset has no status. */
    requests,
    /** Applies to every path that starts with `prefix`, until `recover`. */
    fail: (fault: ImdsFault, prefix = "/") => void faults.set(prefix, fault),
    recover: () => faults.clear(),

    /** Announces an event such as "Preempt", and returns it. By default it is for this VM. */
    schedule(EventType: string, fields = {}) {
      const event = {
        EventId: crypto.randomUUID().toUpperCase(),
        EventType,
        EventStatus: "Scheduled",
        EventSource: "Platform",
        ResourceType: "VirtualMachine",
        Resources: [documents.instance.compute.name],
        NotBefore: new Date(Date.now() + 30_000).toUTCString(),
        Description: "",
        ...fields,
      };
      documents.scheduledevents.Events.push(event);
      documents.scheduledevents.DocumentIncarnation++;
      return event;
    },
    clearEvents() {
      documents.scheduledevents.Events = [];
      documents.scheduledevents.DocumentIncarnation++;
    },

    /** Connections are refused until `resume`. */
    async stop() {
      if (!server.listening) return;
      server.close().closeAllConnections();
      await once(server, "close");
    },
    resume: listen,
  };
}
