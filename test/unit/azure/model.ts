// The planner against an Azure held in memory, so that thousands of cases run in seconds.
import { BlockList, isIP } from "node:net";
import { Simulation } from "../../../controller/azure/commands/preview/simulation.ts";
import { plan } from "../../../controller/azure/plan/plan.ts";
import { NO_HISTORY } from "../../../controller/azure/plan/types.ts";
import { toNode } from "../../../controller/cluster/node.ts";
import { FINALIZER, toService } from "../../../controller/cluster/service.ts";
import { readConfig } from "../../../shared/azure/config/config.ts";

const PROVIDERS = "/subscriptions/sub/resourceGroups/rg/providers";
export const NETWORK = `${PROVIDERS}/Microsoft.Network`;
export const SCALE_SETS = `${PROVIDERS}/Microsoft.Compute/virtualMachineScaleSets`;
export const GROUP_ID = `${NETWORK}/networkSecurityGroups/nsg`;

export const resource = (id, properties = {}, more = {}) => ({
  id,
  name: id.split("/").at(-1),
  etag: "v0",
  properties,
  ...more,
});

export const userIp = (name, ipAddress) =>
  resource(`${NETWORK}/publicIPAddresses/${name}`, { ipAddress }, { tags: { owner: "me" } });

/** `annotations` are given without their common prefix. */
export function service(
  name,
  { annotations = {}, uid = name, labels = {}, deleting = false, ingress = [], ...spec } = {},
) {
  const entries = Object.entries(annotations).filter(([, value]) => value !== undefined);
  return toService({
    metadata: {
      namespace: "default",
      name,
      uid: Buffer.from(uid).toString("hex").padEnd(32, "0"),
      labels,
      finalizers: [FINALIZER],
      deletionTimestamp: deleting ? new Date(0) : undefined,
      annotations: Object.fromEntries(
        entries.map(([key, value]) => [key.includes("/") ? key : `service.beta.kubernetes.io/${key}`, value]),
      ),
    },
    spec: { type: "LoadBalancer", ports: [{ port: 80, nodePort: 30080 }], ...spec },
    status: { loadBalancer: { ingress } },
  });
}

export const node = (index, labels = {}) =>
  toNode({
    metadata: { name: `node-${index}`, uid: `node-${index}`, labels },
    spec: { providerID: `azure://${SCALE_SETS}/set${index % 2}/virtualMachines/${index}` },
    status: {
      addresses: [`10.0.0.${index + 4}`, `fd00::${index + 4}`].map((address) => ({
        type: "InternalIP",
        address,
      })),
      conditions: [{ type: "Ready", status: "True" }],
    },
  });

export const VMS = SCALE_SETS.replace("virtualMachineScaleSets", "virtualMachines");
export const nic = (at) => `${NETWORK}/networkInterfaces/nic${at}`;
export const vmNode = (at, labels) => ({ ...node(at, labels), providerId: `azure://${VMS}/vm${at}` });
export const vm = (at, { pools = [], ...properties } = {}) => [
  resource(`${VMS}/vm${at}`, { networkProfile: { networkInterfaces: [{ id: nic(at) }] }, ...properties }),
  resource(nic(at), {
    ipConfigurations: [
      {
        name: "main",
        properties: {
          privateIPAddress: `10.0.0.${at + 4}`,
          loadBalancerBackendAddressPools: pools.map((id) => ({ id })),
        },
      },
    ],
  }),
];
export const withVms = (more = {}) => ({
  nodes: [vmNode(0), vmNode(1)],
  resources: [...vm(0), ...vm(1)],
  ...more,
});

function baseResources() {
  const ipConfigurations = ["IPv4", "IPv6"].map((name) => ({
    name,
    properties: { privateIPAddressVersion: name },
  }));
  const profile = { networkInterfaceConfigurations: [{ name: "nic", properties: { ipConfigurations } }] };
  return [
    resource(GROUP_ID),
    resource(
      "/subscriptions/sub/providers/Microsoft.Compute",
      {},
      {
        resourceTypes: [
          { resourceType: "disks", zoneMappings: [{ location: "East US", zones: ["9"] }] },
          {
            resourceType: "virtualMachines",
            zoneMappings: [
              { location: "West US", zones: ["8"] },
              { location: "East US", zones: ["2", "1"] },
            ],
          },
        ],
      },
    ),
    resource(`${NETWORK}/virtualNetworks/vnet/subnets/nodes`, {
      addressPrefixes: ["10.0.0.0/16", "fd00::/64"],
    }),
    resource(`${NETWORK}/virtualNetworks/vnet/subnets/other`, {
      addressPrefixes: ["10.1.0.0/24", "fd01::/64"],
    }),
    ...[0, 1].map((set) =>
      resource(`${SCALE_SETS}/set${set}`, { virtualMachineProfile: { networkProfile: profile } }),
    ),
    ...[0, 1, 2, 3].map((at) =>
      resource(`${SCALE_SETS}/set${at % 2}/virtualMachines/${at}`, { networkProfileConfiguration: profile }),
    ),
  ];
}

export class Model {
  services = [];
  departed = [];
  date = new Date("2030-01-01T00:00:00Z");
  trails = new Map();

  constructor({ config = {}, resources = [], flags = {}, nodes = [node(0), node(1)] } = {}) {
    this.nodes = nodes;
    this.flags = { retainAddressesMs: 0, allowIdentityChange: false, ...flags };
    const network = { vnetName: "vnet", subnetName: "nodes", securityGroupName: "nsg" };
    this.config = readConfig({
      subscriptionId: "sub",
      resourceGroup: "rg",
      location: "eastus",
      ...network,
      ...config,
    }).config;
    this.seeded = [
      ...new Map([...baseResources(), ...resources].map((item) => [item.id.toLowerCase(), item])),
    ];
    this.cloud = new Simulation(new Map());
  }

  /** What the reconciler would know. Tests set parts of it for good. */
  history = {};
  /** By the lower-case end of a scope's ID: an HTTP status for a read that fails, or "slow" for one that never returns. */
  reads = {};
  /** That of the last plan. */
  input;
  #versions = 0;

  plan(history = {}, cluster = { services: this.services, nodes: [...this.nodes], departed: this.departed }) {
    const faultOf = (key) => Object.entries(this.reads).find(([end]) => key.endsWith(end.toLowerCase()))?.[1];
    for (;;) {
      const observed = new Map(this.cloud.observed);
      for (const [key, entry] of observed) {
        const status = faultOf(key);
        const error = status === "slow" ? undefined : { asOf: Infinity, status, message: `HTTP ${status}` };
        if (status)
          observed.set(key, { ...entry, items: entry.neverRead ? undefined : entry.items, asOf: 0, error });
      }
      this.input = {
        config: this.config,
        clusterName: "k8s",
        date: this.date,
        ...this.flags,
        cluster,
        observed,
        history: { ...NO_HISTORY, removeOrphans: true, trails: this.trails, ...this.history, ...history },
      };
      const result = plan(this.input);
      const unread = result.needs
        .map(({ scope }) => scope.id.toLowerCase())
        .filter((id) => !observed.has(id));
      if (unread.length === 0) return result;
      const entryOf = (scope) => ({
        items: new Map(this.#within(scope)),
        asOf: Infinity,
        neverRead: Boolean(faultOf(scope)),
      });
      this.cloud.learn(new Map(unread.map((scope) => [scope, entryOf(scope)])));
    }
  }

  #within(scope) {
    const everywhere = scope === "/subscriptions/sub/providers/microsoft.network/publicipaddresses";
    const all = new Map([
      ...this.seeded,
      ...[...this.cloud.observed.values()].flatMap(({ items = [] }) => [...items]),
    ]);
    return [...all].filter(
      ([id]) =>
        id === scope ||
        id.slice(0, id.lastIndexOf("/")) === scope ||
        (everywhere && id.includes("/publicipaddresses/")),
    );
  }

  /** Changes a resource behind the controller's back. `change` gets a copy; if it returns null, the resource goes. */
  edit(id, change) {
    const key = id.toLowerCase();
    const copy = structuredClone(this.find(id));
    const next = change(copy) === null ? undefined : { ...copy, etag: `v${++this.#versions}` };
    this.seeded = [...this.seeded.filter(([other]) => other !== key), ...(next ? [[key, next]] : [])];
    for (const entry of this.cloud.observed.values()) {
      if (!entry.items?.has(key)) continue;
      entry.items = new Map(entry.items);
      if (next) entry.items.set(key, next);
      else entry.items.delete(key);
    }
  }

  /** As the cache does, it keeps the version that was confirmed before, unless `seen` is false. */
  setState(id, provisioningState, { before = this.find(id), seen = true } = {}) {
    this.edit(id, (item) => void (item.properties.provisioningState = provisioningState));
    for (const entry of this.cloud.observed.values())
      if (entry.items?.has(id.toLowerCase()))
        entry.lastConfirmed = new Map(seen ? [[id.toLowerCase(), before]] : []);
  }

  find(id) {
    return this.cloud.find(id) ?? this.seeded.find(([key]) => key === id.toLowerCase())?.[1];
  }

  /** Refuses a write that could replace what the plan has not seen. */
  apply(write) {
    const before = this.cloud.find(write.resource);
    const guarded =
      write.method === "POST" ||
      write.id.includes("/privateEndpointConnections/") ||
      write.etag === before?.etag;
    if (!guarded || Boolean(write.create) !== (!before && write.method === "PUT"))
      throw new Error(`unguarded write of ${write.id}`);
    this.cloud.apply(write);
    this.seeded = this.seeded.filter(([key]) => key !== write.resource.toLowerCase());
    const after = this.cloud.find(write.resource);
    if (after) after.etag = `v${++this.#versions}`;
    for (const { name, properties } of write.kind === "load balancer"
      ? (after?.properties.frontendIPConfigurations ?? [])
      : []) {
      const ip = properties.publicIPAddress && this.cloud.find(properties.publicIPAddress.id);
      if (ip?.tags?.["k8s-azure-service"])
        ip.properties.ipConfiguration = { id: `${after.id}/frontendIPConfigurations/${name}` };
    }
  }

  /** Plans, and reports as the controller would. */
  step(history = {}) {
    const result = this.plan(history);
    this.trails = result.trails;
    this.services = this.services.flatMap((item) => {
      const { state, ingress } = result.verdicts.get(item.uid);
      return state === "released" ? [] : [ingress ? { ...item, ingress } : item];
    });
    return result;
  }

  /** Makes one write at a time, chosen by `pick`, until there is none. Returns the writes. */
  settle({ pick = () => 0, afterWrite = () => {}, history = {} } = {}) {
    const done = [];
    for (;;) {
      const before = this.services.length;
      const { writes } = this.step(history);
      if (writes.length === 0 && this.services.length === before) return done;
      if (done.length > 500) throw new Error(`never settles: ${JSON.stringify(done.at(-1))}`);
      if (writes.length === 0) continue;
      const write = writes[pick(writes.length)];
      this.apply(write);
      done.push(write);
      afterWrite(write);
    }
  }

  /** A new leader knows only what Azure and the cluster show. */
  restart() {
    this.trails = new Map();
  }

  /** Replaces a Service's spec as an update would: its status stays. */
  put(next) {
    const old = this.services.find(({ uid }) => uid === next.uid);
    this.services = old
      ? this.services.map((item) => (item === old ? { ...next, ingress: old.ingress } : item))
      : [...this.services, next];
  }

  remove(name) {
    this.services = this.services.map((item) =>
      item.name === name ? { ...item, spec: { ...item.spec, intent: "release" } } : item,
    );
  }

  verdict(name, history = {}) {
    return this.plan(history).verdicts.get(this.services.find((item) => item.name === name).uid);
  }

  list(type) {
    return [...(this.cloud.observed.get(`${NETWORK}/${type}`.toLowerCase())?.items.values() ?? [])];
  }

  get securityRules() {
    return this.cloud.find(GROUP_ID).properties.securityRules ?? [];
  }

  /** What every load balancing rule forwards, and the destinations that the security group then sees. */
  flows() {
    const named = (items, ref) =>
      items.find(({ name }) => name.toLowerCase() === ref.id.split("/").at(-1).toLowerCase());
    return this.list("loadBalancers").flatMap(({ properties: lb }) =>
      lb.loadBalancingRules.map(({ name, properties: rule }) => {
        const frontend = named(lb.frontendIPConfigurations, rule.frontendIPConfiguration).properties;
        const address =
          frontend.privateIPAddress ?? this.cloud.find(frontend.publicIPAddress.id).properties.ipAddress;
        return {
          name,
          address,
          internal: !frontend.publicIPAddress,
          ...rule,
          pool: named(lb.backendAddressPools, rule.backendAddressPool),
        };
      }),
    );
  }

  /** Evaluates the group as Azure does, its default rules included. */
  admits(source, destination, protocol, port) {
    const either = (rule, one, many) => [rule[one] ?? [], rule[many] ?? []].flat();
    const rule = this.securityRules
      .map(({ properties }) => properties)
      .toSorted((a, b) => a.priority - b.priority)
      .find(
        (item) =>
          ["*", protocol].includes(item.protocol) &&
          either(item, "sourceAddressPrefix", "sourceAddressPrefixes").some((prefix) =>
            covers(prefix, source),
          ) &&
          either(item, "destinationAddressPrefix", "destinationAddressPrefixes").some((prefix) =>
            covers(prefix, destination),
          ) &&
          either(item, "destinationPortRange", "destinationPortRanges").some(
            (range) => range === "*" || range === String(port),
          ),
      );
    return rule ? rule.access === "Allow" : isPrivate(source);
  }
}

export const isPrivate = (address) => /^(10\.|fd0)/.test(address);

export function covers(prefix, address) {
  if (prefix === "*" || prefix === "Internet") return prefix === "*" || !isPrivate(address);
  const [first, length] = prefix.split("/");
  if (!length || isIP(first) !== isIP(address)) return prefix === address;
  const list = new BlockList();
  list.addSubnet(first, Number(length), `ipv${isIP(first)}`);
  return list.check(address, `ipv${isIP(first)}`);
}
