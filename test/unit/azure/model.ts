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

function baseResources() {
  const ipConfigurations = ["IPv4", "IPv6"].map((name) => ({
    name,
    properties: { privateIPAddressVersion: name },
  }));
  const profile = { networkInterfaceConfigurations: [{ name: "nic", properties: { ipConfigurations } }] };
  return [
    resource(GROUP_ID),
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
  nodes = [node(0), node(1)];
  departed = [];
  date = new Date("2030-01-01T00:00:00Z");
  trails = new Map();

  constructor({ config = {}, resources = [], flags = {} } = {}) {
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

  plan(history = {}, cluster = { services: this.services, nodes: this.nodes, departed: this.departed }) {
    for (;;) {
      const { observed } = this.cloud;
      const result = plan({
        config: this.config,
        clusterName: "k8s",
        date: this.date,
        ...this.flags,
        cluster,
        observed,
        history: { ...NO_HISTORY, removeOrphans: true, trails: this.trails, ...history },
      });
      const unread = result.needs
        .map(({ scope }) => scope.id.toLowerCase())
        .filter((id) => !observed.has(id));
      if (unread.length === 0) return result;
      const within = (scope) =>
        this.seeded.filter(([id]) => id === scope || id.slice(0, id.lastIndexOf("/")) === scope);
      this.cloud.learn(new Map(unread.map((scope) => [scope, { items: new Map(within(scope)), asOf: 1 }])));
    }
  }

  /** Makes one write at a time, chosen by `pick`, and reports as the controller would. Returns the writes. */
  settle({ pick = () => 0, afterWrite = () => {}, history = {} } = {}) {
    const done = [];
    for (;;) {
      const { writes, verdicts, trails } = this.plan(history);
      this.trails = trails;
      const before = this.services;
      this.services = before.flatMap((item) => {
        const { state, ingress } = verdicts.get(item.uid);
        return state === "released" ? [] : [ingress ? { ...item, ingress } : item];
      });
      if (writes.length === 0 && this.services.length === before.length) return done;
      if (done.length > 500) throw new Error(`never settles: ${JSON.stringify(done.at(-1))}`);
      if (writes.length === 0) continue;
      const write = writes[pick(writes.length)];
      this.cloud.apply(write);
      done.push(write);
      afterWrite(write);
    }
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
