// What each setting puts into the bodies of a new Service's writes. Every row is compared whole.
import { expect, test } from "vitest";
import { catalogue, PREFIX } from "../../../controller/azure/annotations/catalogue.ts";
import { allowRuleName } from "../../../controller/azure/model/names.ts";
import { GROUP_ID, Model, NETWORK, resource, SCALE_SETS, userIp } from "./model.ts";
import {
  BY_ADDRESS,
  DENY,
  DIRECT,
  DUAL,
  FRIENDS,
  INTERNAL,
  instance,
  ports,
  prefixOf,
  svc,
} from "./story.ts";

const WEB = prefixOf("web");
const SUBNETS = `${NETWORK}/virtualNetworks/vnet/subnets`;
const IP_PREFIX = `${NETWORK}/publicIPPrefixes/block`;
const plain = (value) => JSON.parse(JSON.stringify(value));

function written(annotations = {}, spec = {}, config = {}) {
  const six = resource(`${NETWORK}/publicIPAddresses/six`, {
    ipAddress: "2001:db8::6",
    publicIPAddressVersion: "IPv6",
  });
  const model = new Model({ config, resources: [userIp("mine", "203.0.113.1"), six] });
  model.put(svc("web", annotations, spec));
  const writes = model.settle();
  expect(model.verdict("web")).toMatchObject({ state: "ready" });
  const last = new Map(writes.map(({ id, body }) => [id, plain(body)]));
  const ofKind = (kind) =>
    [...new Set(writes.filter((write) => write.kind === kind).map(({ id }) => id))].map((id) => [
      id,
      last.get(id),
    ]);
  return { model, writes, ofKind };
}

const publicIp = ({ name = `k8s-${WEB}`, group = NETWORK, tags = {}, ...properties } = {}, more = {}) => {
  const id = `${group}/publicIPAddresses/${name}`;
  const body = {
    ...{ id, name, location: "eastus", sku: { name: "Standard" }, zones: ["1", "2"] },
    tags: { "k8s-azure-service": "default/web", "k8s-azure-cluster-name": "k8s", ...tags },
    properties: { publicIPAllocationMethod: "Static", publicIPAddressVersion: "IPv4", ...properties },
  };
  return [id, plain({ ...body, ...more })];
};
const V6 = { publicIPAddressVersion: "IPv6" };

const IP_ROWS = [
  ["by default", {}, {}, {}, [publicIp()]],
  ["for an internal Service", INTERNAL, {}, {}, []],
  ["for IPv6", {}, { ipFamilies: ["IPv6"] }, {}, [publicIp(V6)]],
  ["for both families", {}, DUAL, {}, [publicIp(), publicIp({ name: `k8s-${WEB}-IPv6`, ...V6 })]],
  ["for a named IP", { "azure-pip-name": "mine", "azure-pip-tags": "a=b" }, {}, {}, []],
  ["for a named IPv6 IP", { "azure-pip-name-ipv6": "six" }, DUAL, {}, [publicIp()]],
  ["for a pinned address", { "azure-load-balancer-ipv4": "203.0.113.1" }, {}, {}, []],
  ["for a pinned IPv6 address", { "azure-load-balancer-ipv6": "2001:DB8:0::6" }, DUAL, {}, [publicIp()]],
  ["for spec.loadBalancerIP", {}, { loadBalancerIP: "203.0.113.1" }, {}, []],
  [
    "from a prefix",
    { "azure-pip-prefix-id": IP_PREFIX, "azure-load-balancer-ipv4": "203.0.113.1" },
    {},
    {},
    [publicIp({ name: `k8s-${WEB}-block`, publicIPPrefix: { id: IP_PREFIX } })],
  ],
  [
    "from an IPv6 prefix",
    { "azure-pip-prefix-id-ipv6": IP_PREFIX },
    DUAL,
    {},
    [publicIp(), publicIp({ name: `k8s-${WEB}-block-IPv6`, ...V6, publicIPPrefix: { id: IP_PREFIX } })],
  ],
  [
    "in another group",
    { "azure-load-balancer-resource-group": "ips" },
    {},
    {},
    [publicIp({ group: NETWORK.replace("/rg/", "/ips/") })],
  ],
  [
    "with a DNS label",
    { "azure-dns-label-name": "shop" },
    {},
    {},
    [
      publicIp({
        dnsSettings: { domainNameLabel: "shop" },
        tags: { "k8s-azure-dns-label-service": "default/web" },
      }),
    ],
  ],
  ["with a blank DNS label", { "azure-dns-label-name": "" }, {}, {}, [publicIp()]],
  [
    "with tags",
    { "azure-pip-tags": "team=shop, env=own" },
    {},
    { tags: "env=prod,cost=1" },
    [publicIp({ tags: { team: "shop", env: "own", cost: "1" } })],
  ],
  [
    "with IP tags",
    { "azure-pip-ip-tags": "RoutingPreference=Internet" },
    {},
    {},
    [publicIp({ ipTags: [{ ipTagType: "RoutingPreference", tag: "Internet" }] })],
  ],
  [
    "in a region without zones",
    {},
    {},
    { location: "northpole" },
    [publicIp({}, { location: "northpole", zones: undefined })],
  ],
  [
    "in an edge zone",
    {},
    {},
    { extendedLocationName: "la", extendedLocationType: "EdgeZone" },
    [publicIp({}, { zones: undefined, extendedLocation: { name: "la", type: "EdgeZone" } })],
  ],
];

test.each(IP_ROWS)("the public IP %s", (_, annotations, spec, config, want) => {
  expect(written(annotations, spec, config).ofKind("public IP")).toEqual(want);
});

/** `rules` has what differs in each rule from that of TCP port 80. */
function loadBalancer({ name = "k8s", frontends, rules = [{}], probes = [{}], pools = ["k8s"], tags } = {}) {
  const id = `${NETWORK}/loadBalancers/${name}`;
  const ref = (part, item) => item && { id: `${id}/${part}/${item}` };
  const properties = {
    frontendIPConfigurations: frontends ?? [
      { name: WEB, properties: { publicIPAddress: { id: publicIp()[0] } } },
    ],
    loadBalancingRules: rules.map(
      ({ named = "TCP-80", frontend = WEB, pool = "k8s", probe = `${WEB}-${named}`, ...more }) => ({
        name: `${WEB}-${named}`,
        properties: {
          ...{
            protocol: "Tcp",
            frontendPort: 80,
            backendPort: 80,
            enableFloatingIP: true,
            loadDistribution: "Default",
          },
          ...{ idleTimeoutInMinutes: 4, enableTcpReset: true, disableOutboundSnat: false },
          frontendIPConfiguration: ref("frontendIPConfigurations", frontend),
          backendAddressPool: ref("backendAddressPools", pool),
          probe: ref("probes", probe) || undefined,
          ...more,
        },
      }),
    ),
    probes: probes.map(({ name = `${WEB}-TCP-80`, ...more }) => ({
      name,
      properties: { protocol: "Tcp", port: 30080, intervalInSeconds: 5, probeThreshold: 2, ...more },
    })),
    backendAddressPools: pools.map((pool) => ({ name: pool, properties: {} })),
  };
  return [id, plain({ location: "eastus", sku: { name: "Standard" }, tags, properties })];
}

const inside = (properties = {}, name = WEB) => ({
  name,
  zones: ["1", "2"],
  properties: { subnet: { id: `${SUBNETS}/nodes` }, privateIPAllocationMethod: "Dynamic", ...properties },
});
const internal = (more = {}) => ({ name: "k8s-internal", frontends: [inside()], ...more });
const probed = (probe) => ({ probes: [probe] });
const PROBE = "azure-load-balancer-health-probe";
const HA = { ...INTERNAL, "azure-load-balancer-enable-high-availability-ports": "true" };
const ALL = { protocol: "All", frontendPort: 0, backendPort: 0 };
const LOCAL = { externalTrafficPolicy: "Local", healthCheckNodePort: 32000 };
const HEALTHZ = { name: `${WEB}-TCP-32000`, protocol: "Http", port: 32000, requestPath: "/healthz" };
const SHARED = "cluster-service-shared-health-probe";
const udp = { ports: [{ port: 80, nodePort: 30080, protocol: "UDP" }] };
const UDP = { named: "UDP-80", protocol: "Udp", enableTcpReset: undefined };
const v6 = { named: "TCP-80-IPv6", frontend: `${WEB}-IPv6`, pool: "k8s-IPv6" };
const SEVERAL = {
  ...BY_ADDRESS,
  multipleStandardLoadBalancerConfigurations: [
    { name: "k8s", primaryVMSet: "set0" },
    { name: "edge", primaryVMSet: "set1" },
  ],
};

const LOAD_BALANCER_ROWS = [
  ["by default", {}, {}, {}, {}],
  [
    "with annotations that have no effect",
    { "azure-load-balancer-mode": "auto", "azure-shared-securityrule": "true" },
    {},
    {},
    {},
  ],
  [
    "under its own name, with tags",
    {},
    {},
    { loadBalancerName: "blue", tags: "a=b" },
    { name: "blue", tags: { a: "b" } },
  ],
  ["that is asked for", { "azure-load-balancer-configurations": "edge" }, {}, SEVERAL, { name: "edge" }],
  ["of an internal Service", INTERNAL, {}, {}, internal()],
  [
    "in another subnet",
    { ...INTERNAL, "azure-load-balancer-internal-subnet": "other" },
    {},
    {},
    internal({
      frontends: [inside({ subnet: { id: `${SUBNETS}/other` } }, `${WEB}-other`)],
      rules: [{ named: "other-TCP-80", frontend: `${WEB}-other` }],
      probes: [{ name: `${WEB}-other-TCP-80` }],
    }),
  ],
  [
    "at a pinned private address",
    { ...INTERNAL, "azure-load-balancer-ipv4": "10.0.5.5" },
    {},
    {},
    internal({ frontends: [inside({ privateIPAllocationMethod: "Static", privateIPAddress: "10.0.5.5" })] }),
  ],
  [
    "for internal IPv6, which cannot float",
    INTERNAL,
    { ipFamilies: ["IPv6"] },
    {},
    internal({
      frontends: [inside({ privateIPAddressVersion: "IPv6" })],
      rules: [{ pool: "k8s-IPv6", backendPort: 30080, enableFloatingIP: false }],
      pools: ["k8s-IPv6"],
    }),
  ],
  [
    "for both families",
    {},
    { ipFamilies: ["IPv6", "IPv4"] },
    {},
    {
      frontends: ["", "-IPv6"].map((end) => ({
        name: WEB + end,
        properties: { publicIPAddress: { id: publicIp()[0] + end } },
      })),
      rules: [{}, v6],
      probes: [{}, { name: `${WEB}-TCP-80-IPv6` }],
      pools: ["k8s", "k8s-IPv6"],
    },
  ],
  [
    "with session affinity",
    {},
    { sessionAffinity: "ClientIP" },
    {},
    { rules: [{ loadDistribution: "SourceIP" }] },
  ],
  [
    "with an idle timeout",
    { "azure-load-balancer-tcp-idle-timeout": "30" },
    {},
    {},
    { rules: [{ idleTimeoutInMinutes: 30 }] },
  ],
  [
    "without TCP reset",
    { "azure-load-balancer-disable-tcp-reset": "true" },
    {},
    {},
    { rules: [{ enableTcpReset: false }] },
  ],
  [
    "without outbound SNAT",
    {},
    {},
    { disableOutboundSNAT: true },
    { rules: [{ disableOutboundSnat: true }] },
  ],
  ["without floating IP", DIRECT, {}, {}, { rules: [{ backendPort: 30080, enableFloatingIP: false }] }],
  ["for UDP", {}, udp, {}, { rules: [{ ...UDP, probe: "" }], probes: [] }],
  [
    "for SCTP",
    INTERNAL,
    { ports: [{ port: 80, nodePort: 30080, protocol: "SCTP" }] },
    {},
    internal({
      rules: [{ named: "SCTP-80", protocol: "All", enableTcpReset: undefined, probe: "" }],
      probes: [],
    }),
  ],
  [
    "with HA ports",
    HA,
    { ports: [...udp.ports, ...ports(81).ports] },
    {},
    internal({ rules: [{ named: "UDP-80", ...ALL }], probes: [{ name: `${WEB}-UDP-80`, port: 30081 }] }),
  ],
  [
    "with HA ports for IPv6",
    HA,
    { ipFamilies: ["IPv6"] },
    {},
    internal({
      frontends: [inside({ privateIPAddressVersion: "IPv6" })],
      rules: [{ ...ALL, pool: "k8s-IPv6", enableFloatingIP: false }],
      pools: ["k8s-IPv6"],
    }),
  ],
  ["with a port that has no rule", { port_81_no_lb_rule: "true" }, ports(80, 81), {}, {}],
  [
    "with a port that has no probe",
    { port_80_no_probe_rule: "true" },
    {},
    {},
    { rules: [{ probe: "" }], probes: [] },
  ],
  [
    "of a Local Service",
    {},
    { ...LOCAL, ...udp },
    {},
    { rules: [{ ...UDP, probe: HEALTHZ.name }], probes: [HEALTHZ] },
  ],
  [
    "of a Local Service among several",
    {},
    LOCAL,
    SEVERAL,
    { rules: [{ probe: HEALTHZ.name, pool: "default-web" }], probes: [HEALTHZ], pools: ["default-web"] },
  ],
  [
    "with the shared probe",
    {},
    {},
    { clusterServiceLoadBalancerHealthProbeMode: "shared" },
    { rules: [{ probe: SHARED }], probes: [{ ...HEALTHZ, name: SHARED, port: 10256 }] },
  ],
  [
    "with an HTTP probe",
    { [`${PROBE}-protocol`]: "http", [`${PROBE}-request-path`]: "/up" },
    {},
    {},
    probed({ protocol: "Http", requestPath: "/up" }),
  ],
  [
    "with a probe from appProtocol",
    {},
    { ports: [{ port: 80, nodePort: 30080, appProtocol: "https" }] },
    {},
    probed({ protocol: "Https", requestPath: "/" }),
  ],
  [
    "with a slower probe",
    { [`${PROBE}-interval`]: "10", [`${PROBE}-num-of-probe`]: "3" },
    {},
    {},
    probed({ intervalInSeconds: 10, probeThreshold: 3 }),
  ],
  [
    "with a port's own probe",
    {
      [`${PROBE}-interval`]: "10",
      "port_80_health-probe_protocol": "https",
      "port_80_health-probe_request-path": "/own",
      "port_80_health-probe_interval": "7",
      "port_80_health-probe_num-of-probe": "4",
      "port_80_health-probe_port": "9000",
    },
    {},
    {},
    probed({ protocol: "Https", requestPath: "/own", intervalInSeconds: 7, probeThreshold: 4, port: 9000 }),
  ],
];

test.each(LOAD_BALANCER_ROWS)("the load balancer %s", (_, annotations, spec, config, want) => {
  expect(written(annotations, spec, config).ofKind("load balancer")).toEqual([loadBalancer(want)]);
});

const field = (name, plural, values) =>
  values.length === 1 ? { [name]: values[0] } : { [name + plural]: values };
const rule = (name, priority, access, protocol, from, to, more) => ({
  name,
  properties: {
    ...{ priority, access, protocol, direction: "Inbound", sourcePortRange: "*", ...more },
    ...field("sourceAddressPrefix", "es", from),
    ...field("destinationAddressPrefix", "es", to),
  },
});
const ADDRESS = ["240.0.0.1"];
const NODES = ["10.0.0.4", "10.0.0.5"];
const allow = (from, { to = ADDRESS, at = ["80"], protocol = "Tcp", priority = 500, family = "IPv4" } = {}) =>
  rule(allowRuleName(family, protocol, from, at), priority, "Allow", protocol, from, to, {
    destinationPortRanges: at,
  });
const deny = (to = ADDRESS) =>
  rule("k8s-azure-lb_deny-all_IPv4", 4095, "Deny", "*", ["*"], to, { destinationPortRange: "*" });

const SECURITY_ROWS = [
  ["by default", {}, {}, [allow(["Internet"])]],
  ["of an internal Service", INTERNAL, {}, undefined],
  ["that the user writes", { "azure-disable-load-balancer-nsg-rule": "true" }, FRIENDS, undefined],
  [
    "for several ports",
    { port_443_no_lb_rule: "true" },
    ports(80, 443),
    [allow(["Internet"], { at: ["443", "80"] })],
  ],
  ["for UDP", {}, udp, [allow(["Internet"], { protocol: "Udp" })]],
  ["for source ranges", {}, FRIENDS, [allow(["192.0.2.0/24"])]],
  [
    "for annotated ranges",
    {
      "azure-allowed-ip-ranges": "192.0.2.0/25, 198.51.100.0/24",
      "load-balancer-source-ranges": "192.0.2.128/25",
    },
    {},
    [allow(["192.0.2.0/24", "198.51.100.0/24"])],
  ],
  [
    "for service tags",
    { "azure-allowed-service-tags": "AzureCloud", "azure-allowed-ip-ranges": "192.0.2.0/24" },
    {},
    [allow(["AzureCloud"]), allow(["192.0.2.0/24"], { priority: 501 })],
  ],
  ["that shut out the virtual network", DENY, FRIENDS, [allow(["192.0.2.0/24"]), deny()]],
  [
    "for additional addresses",
    { "azure-additional-public-ips": "198.51.100.7" },
    {},
    [allow(["Internet"], { to: ["198.51.100.7", ...ADDRESS] })],
  ],
  [
    "without floating IP",
    { ...DIRECT, ...DENY },
    FRIENDS,
    [deny(NODES), allow(["192.0.2.0/24"], { to: NODES, at: ["30080"] })],
  ],
  [
    "for both families",
    {},
    DUAL,
    [allow(["Internet"]), allow(["Internet"], { to: ["100::2"], family: "IPv6", priority: 501 })],
  ],
  ["for ranges of one family only", {}, { ...DUAL, ...FRIENDS }, [allow(["192.0.2.0/24"])]],
];

test.each(SECURITY_ROWS)("the security rules %s", (_, annotations, spec, want) => {
  const group = {
    id: GROUP_ID,
    name: "nsg",
    etag: expect.any(String),
    properties: expect.objectContaining({ securityRules: want }),
  };
  expect(written(annotations, spec).ofKind("security group")).toEqual(want ? [[GROUP_ID, group]] : []);
});

function link({
  name = `pls-${WEB}`,
  group = NETWORK,
  subnet = "nodes",
  addresses = [undefined],
  ...more
} = {}) {
  const ipConfigurations = addresses.map((address, at) => ({
    name: `${subnet}-${name}-${address ? `static-${address}` : `dynamic-${at - addresses.filter(Boolean).length}`}`,
    properties: {
      ...{ subnet: { id: `${SUBNETS}/${subnet}` }, primary: at === 0, privateIPAddressVersion: "IPv4" },
      ...{ privateIPAllocationMethod: address ? "Static" : "Dynamic", privateIPAddress: address },
    },
  }));
  const properties = {
    loadBalancerFrontendIpConfigurations: [
      { id: `${NETWORK}/loadBalancers/k8s-internal/frontendIPConfigurations/${WEB}` },
    ],
    ...{
      ipConfigurations,
      enableProxyProtocol: false,
      fqdns: [],
      visibility: { subscriptions: [] },
      autoApproval: { subscriptions: [] },
      ...more,
    },
  };
  const tags = { "k8s-azure-cluster-name": "k8s", "k8s-azure-owner-service": "default/web" };
  return [`${group}/privateLinkServices/${name}`, plain({ location: "eastus", tags, properties })];
}

const LINK_ROWS = [
  ["by default", { "azure-pls-create": "true" }, {}],
  [
    "by name, in another group",
    { "azure-pls-name": "door", "azure-pls-resource-group": "links" },
    { name: "door", group: NETWORK.replace("/rg/", "/links/") },
  ],
  ["in another subnet", { "azure-pls-ip-configuration-subnet": "other" }, { subnet: "other" }],
  [
    "with several addresses",
    {
      "azure-pls-ip-configuration-ip-address-count": "3",
      "azure-pls-ip-configuration-ip-address": "10.0.7.1",
    },
    { addresses: ["10.0.7.1", undefined, undefined] },
  ],
  [
    "with its options",
    {
      "azure-pls-fqdns": "a.example b.example",
      "azure-pls-proxy-protocol": "true",
      "azure-pls-visibility": "s1 s2",
      "azure-pls-auto-approval": "s1",
    },
    {
      fqdns: ["a.example", "b.example"],
      enableProxyProtocol: true,
      visibility: { subscriptions: ["s1", "s2"] },
      autoApproval: { subscriptions: ["s1"] },
    },
  ],
];

test.each(LINK_ROWS)("the Private Link service %s", (_, annotations, want) => {
  const { ofKind } = written({ ...INTERNAL, "azure-pls-create": "true", ...annotations });
  expect(ofKind("Private Link service")).toEqual([link(want)]);
  expect(
    ofKind("subnet").map(([id, { properties }]) => [
      id,
      properties.privateLinkServiceNetworkPolicies,
      properties.addressPrefixes.length,
    ]),
  ).toEqual([[`${SUBNETS}/${want.subnet ?? "nodes"}`, "Disabled", 2]]);
});

test("every annotation is in one of these tables", () => {
  const used = [IP_ROWS, LOAD_BALANCER_ROWS, SECURITY_ROWS, LINK_ROWS]
    .flat()
    .flatMap(([, annotations]) => Object.keys(annotations));
  const keys = catalogue.sections
    .flatMap(({ annotations }) => annotations)
    .map(({ key }) => key.slice(PREFIX.length));
  expect(
    new Set(keys).difference(new Set(used.map((key) => key.replace(/(?<=port_)\d+/, "{port}")))),
  ).toEqual(new Set());
});

test("a scale set's model and then its instances get the pool, and no other field", () => {
  const { writes } = written();
  const joined = {
    name: "IPv4",
    properties: {
      privateIPAddressVersion: "IPv4",
      loadBalancerBackendAddressPools: [{ id: `${NETWORK}/loadBalancers/k8s/backendAddressPools/k8s` }],
    },
  };
  const ipConfigurations = [joined, { name: "IPv6", properties: { privateIPAddressVersion: "IPv6" } }];
  const profile = { networkInterfaceConfigurations: [{ name: "nic", properties: { ipConfigurations } }] };
  const ofSet = writes.filter(({ id }) => id.startsWith(`${SCALE_SETS}/set0`));
  expect(plain(ofSet.map(({ id, body, lane, outdates }) => ({ id, body, lane, outdates })))).toEqual([
    {
      id: `${SCALE_SETS}/set0`,
      body: { properties: { virtualMachineProfile: { networkProfile: profile } } },
      outdates: [
        { id: SCALE_SETS, list: true },
        { id: `${NETWORK}/loadBalancers`, list: true },
      ],
    },
    {
      id: instance(0),
      body: { properties: { networkProfileConfiguration: profile } },
      lane: { name: `${SCALE_SETS}/set0`.toLowerCase(), width: 1 },
      outdates: [
        { id: instance(0), list: false, listable: true, query: { $expand: "instanceView" } },
        { id: `${NETWORK}/loadBalancers`, list: true },
      ],
    },
  ]);
});

test("a pool of addresses names its virtual network and its nodes", () => {
  const loadBalancerBackendAddresses = NODES.map((ipAddress, at) => ({
    name: `node-${at}`,
    properties: { ipAddress },
  }));
  expect(written({}, {}, BY_ADDRESS).ofKind("backend pool")).toEqual([
    [
      `${NETWORK}/loadBalancers/k8s/backendAddressPools/k8s`,
      {
        name: "k8s",
        properties: {
          virtualNetwork: { id: `${NETWORK}/virtualNetworks/vnet` },
          loadBalancerBackendAddresses,
        },
      },
    ],
  ]);
});

test("each write has its own resource read again, and whatever else it changes", () => {
  const { writes } = written({ ...DIRECT, "azure-pls-create": "true" });
  const short = ({ id }) => id.split("/").at(-1);
  expect(
    Object.fromEntries(
      writes
        .filter(({ kind }) => !kind.startsWith("scale set"))
        .map(({ kind, outdates }) => [kind, outdates.map(short)]),
    ),
  ).toEqual({
    "public IP": ["publicIPAddresses"],
    "load balancer": ["loadBalancers"],
    "security group": ["nsg"],
    subnet: ["nodes"],
    "Private Link service": ["privateLinkServices", "loadBalancers"],
  });
  expect(writes.flatMap(({ createsPools = [] }) => createsPools)).toEqual([
    `${NETWORK}/loadBalancers/k8s/backendAddressPools/k8s`,
  ]);
});

test("public IPs are read again after a write that takes one off its frontend", () => {
  const model = new Model();
  model.services = [svc("stays"), svc("goes")];
  model.settle();
  model.remove("goes");
  const { outdates } = model.settle().find(({ kind }) => kind === "load balancer");
  expect(outdates.map(({ id }) => id.split("/").at(-1))).toEqual(["loadBalancers", "publicIPAddresses"]);
});
