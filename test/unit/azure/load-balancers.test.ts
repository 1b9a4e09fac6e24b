// Frontends, rules and probes, and which load balancer they are on.
import { expect, test } from "vitest";
import { Model, NETWORK, node, resource } from "./model.ts";
import {
  BY_ADDRESS,
  cluster,
  due,
  DENY,
  DIRECT,
  DUAL,
  FRIENDS,
  gone,
  ILB,
  INTERNAL,
  ip,
  ipOf,
  LB,
  next,
  on,
  play,
  ports,
  prefixOf,
  refusing,
  securityRule,
  seedRules,
  svc,
  uidOf,
} from "./story.ts";

const pinned = (address) => ({ ...INTERNAL, "azure-load-balancer-ipv4": address });
const inSubnet = (name) => ({ ...INTERNAL, "azure-load-balancer-internal-subnet": name });
const frontendId = (lb, name) => ({ id: `${lb}/frontendIPConfigurations/${name}` });
const LOCAL = { externalTrafficPolicy: "Local", healthCheckNodePort: 32000 };
const several = (first = {}, second = {}) => ({
  config: {
    ...BY_ADDRESS,
    multipleStandardLoadBalancerConfigurations: [
      { name: "k8s", primaryVMSet: "set0", ...first },
      { name: "edge", primaryVMSet: "set1", ...second },
    ],
  },
});
const placesOf = (model) =>
  Object.fromEntries(
    model
      .plan()
      .models.map(({ service, desired }) => [
        service.name,
        desired?.loadBalancer.name ?? model.verdict(service.name).message,
      ]),
  );
test.each([
  ["loadBalancingRules", { protocol: "Udp" }],
  ["loadBalancingRules", { frontendPort: 1 }],
  ["loadBalancingRules", { backendPort: 1 }],
  ["loadBalancingRules", { frontendIPConfiguration: frontendId(LB, "other") }],
  ["loadBalancingRules", { backendAddressPool: { id: `${LB}/backendAddressPools/other` } }],
  ["loadBalancingRules", { probe: undefined }],
  ["loadBalancingRules", { loadDistribution: "SourceIP" }],
  ["loadBalancingRules", { enableFloatingIP: undefined }],
  ["loadBalancingRules", { disableOutboundSnat: true }],
  ["loadBalancingRules", { enableTcpReset: undefined }],
  ["loadBalancingRules", { idleTimeoutInMinutes: 9 }],
  ["probes", { protocol: "Http" }],
  ["probes", { port: 1 }],
  ["probes", { requestPath: "/" }],
  ["probes", { intervalInSeconds: 9 }],
  ["probes", { probeThreshold: 9 }],
])("one of %s that is changed to %j is put back, and keeps what we do not know", (part, change) => {
  const model = cluster({ config: BY_ADDRESS }, svc("web"));
  const [before] = model.find(LB).properties[part];
  model.edit(LB, ({ properties }) => Object.assign(properties[part][0].properties, change, { novel: 1 }));
  model.settle();
  expect(model.find(LB).properties[part]).toEqual([
    { ...before, properties: { ...before.properties, novel: 1 } },
  ]);
});

test("what Azure leaves out or spells otherwise is no difference", () => {
  const model = cluster(
    {},
    svc("web", { "azure-load-balancer-disable-tcp-reset": "true" }),
    svc("dns", DIRECT, { ports: [{ port: 53, nodePort: 30053, protocol: "UDP" }] }),
  );
  model.edit(
    LB,
    ({
      properties: {
        loadBalancingRules: [tcp, udp],
        probes: [probe],
      },
    }) => {
      const [backendAddressPools, name] = [[tcp.properties.backendAddressPool], tcp.name.toUpperCase()];
      Object.assign(tcp, { name }).properties = {
        ...tcp.properties,
        protocol: "tcp",
        backendAddressPool: undefined,
        backendAddressPools,
        loadDistribution: undefined,
        disableOutboundSnat: undefined,
        enableTcpReset: undefined,
        idleTimeoutInMinutes: undefined,
      };
      Object.assign(udp.properties, { enableTcpReset: true, enableFloatingIP: undefined });
      delete probe.properties.probeThreshold;
    },
  );
  expect(model.settle()).toEqual([]);
});

test("the shared probe comes with its first rule and goes with its last", () => {
  const model = cluster(
    { config: { clusterServiceLoadBalancerHealthProbeMode: "shared" } },
    svc("local", {}, LOCAL),
    svc("a"),
  );
  expect(play(model, svc("b", on("x")), gone("a"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for a b: ~ rule destinationAddressPrefix -240.0.0.2, +203.0.113.1
  1. PUT load balancer k8s for b
       + frontend <b>: public IP x
       + rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
  2. PUT load balancer k8s for a
       - frontend <a>: public IP k8s-<a>
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
  3. DELETE public IP k8s-<a> for a: - 240.0.0.2, for default/a
  a is released
  local is ready at 240.0.0.1
  b is ready at 203.0.113.1
`);
  expect(play(model, gone("b", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for b: ~ rule destinationAddressPrefix -203.0.113.1
  2. PUT load balancer k8s for b
       - frontend <b>: public IP x
       - rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe cluster-service-shared-health-probe: Http 10256 /healthz every 5 s
  b is released
  local is ready at 240.0.0.1
`);
});

test("a private address stays when it is no longer pinned, or its subnet is named, or its frontend is lost", () => {
  const model = cluster({}, svc("web", pinned("10.0.5.5")), svc("resident", INTERNAL));
  expect(play(model, svc("web", INTERNAL))).toMatchInlineSnapshot(`
  web is ready at 10.0.5.5
  resident is ready at 240.0.0.1
`);
  expect(play(model, svc("web", inSubnet("nodes")))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       - frontend <web>: 10.0.5.5 in subnet nodes
       + frontend <web>-nodes: 10.0.5.5 in subnet nodes
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <web>-nodes-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       + probe <web>-nodes-TCP-80: Tcp 30080 every 5 s
  web is ready at 10.0.5.5
  resident is ready at 240.0.0.1
`);
  model.edit(ILB, ({ properties }) => {
    for (const part of ["frontendIPConfigurations", "loadBalancingRules", "probes"])
      properties[part] = properties[part].filter(({ name }) => !name.startsWith(prefixOf("web")));
  });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       + frontend <web>-nodes: 10.0.5.5 in subnet nodes
       + rule <web>-nodes-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-nodes-TCP-80: Tcp 30080 every 5 s
  web is ready at 10.0.5.5
  resident is ready at 240.0.0.1
`);
});

test("a private address changes with its pin or its subnet, and its frontend keeps its zones", () => {
  const model = cluster({}, svc("web", pinned("10.0.5.5")));
  model.edit(ILB, ({ properties }) => (properties.frontendIPConfigurations[0].zones = ["3"]));
  expect(play(model, svc("web", pinned("10.0.5.6")))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web: ~ frontend <web>: privateIPAddress 10.0.5.5 -> 10.0.5.6
  web is ready at 10.0.5.6
    its address changes because its settings now choose another address, subnet, prefix or resource group
`);
  expect(play(model, svc("web", inSubnet("other")))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       - frontend <web>: 10.0.5.6 in subnet nodes
       + frontend <web>-other: 240.0.0.1 in subnet other
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <web>-other-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       + probe <web>-other-TCP-80: Tcp 30080 every 5 s
  web is ready at 240.0.0.1
    its address changes because its settings now choose another address, subnet, prefix or resource group
`);
  expect(model.find(ILB).properties.frontendIPConfigurations).toMatchObject([{ zones: ["3"] }]);
});

test("an internal Service keeps its first address when it gains the other family", () => {
  const model = cluster({}, svc("web", INTERNAL, { ipFamilies: ["IPv6"] }));
  expect(play(model, svc("web", INTERNAL, DUAL))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       + frontend <web>-IPv4: 240.0.0.2 in subnet nodes
       ~ rule <web>-TCP-80: backendPort 30080 -> 80; enableFloatingIP false -> true; frontendIPConfiguration <web> -> <web>-IPv4; backendAddressPool k8s-IPv6 -> k8s
       + rule <web>-TCP-80-IPv6: Tcp 80 to port 30080 of pool k8s-IPv6
       + probe <web>-TCP-80-IPv6: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set set0 for @nodes: + backend pool k8s-internal/k8s
  2. PUT scale set set1 for @nodes: + backend pool k8s-internal/k8s
  3. PUT scale set instance 0 for @nodes: + backend pool k8s-internal/k8s
  3. PUT scale set instance 1 for @nodes: + backend pool k8s-internal/k8s
  web is ready at 240.0.0.2 100::1
`);
  expect(model.settle()).toEqual([]);
});

test("Services that pin one private address share a frontend, which outlasts its maker", () => {
  const model = cluster({}, svc("resident", INTERNAL));
  expect(
    play(
      model,
      svc("a", pinned("10.0.5.5")),
      svc("b", pinned("10.0.5.5"), ports(81)),
      svc("c", pinned("10.0.5.5")),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for a b
       + frontend <a>: 10.0.5.5 in subnet nodes
       + rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       + probe <a>-TCP-80: Tcp 30080 every 5 s
       + probe <b>-TCP-81: Tcp 30081 every 5 s
  resident is ready at 240.0.0.1
  a is ready at 10.0.5.5
  b is ready at 10.0.5.5
  c is held: Port 80/TCP of this address is in use by Service default/a. Use another port or address.
`);
  expect(play(model, gone("a", pinned("10.0.5.5")))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for a
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
  2. PUT load balancer k8s-internal for c
       + rule <c>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <c>-TCP-80: Tcp 30080 every 5 s
  a is released
  resident is ready at 240.0.0.1
  b is ready at 10.0.5.5
  c is ready at 10.0.5.5
`);
  expect(play(model, gone("b", pinned("10.0.5.5")), gone("c", pinned("10.0.5.5")))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for b c
       - frontend <a>: 10.0.5.5 in subnet nodes
       - rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - rule <c>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <b>-TCP-81: Tcp 30081 every 5 s
       - probe <c>-TCP-80: Tcp 30080 every 5 s
  b is released
  c is released
  resident is ready at 240.0.0.1
`);
});

test("a subnet that cannot give the address is named", () => {
  const four = resource(`${NETWORK}/virtualNetworks/vnet/subnets/four`, { addressPrefix: "10.2.0.0/24" });
  expect(
    play(
      cluster({ resources: [four] }),
      svc("a", inSubnet("none")),
      svc("b", inSubnet("four"), DUAL),
      svc("c", pinned("10.9.0.1")),
    ),
  ).toMatchInlineSnapshot(`
  a is held: Virtual network vnet in resource group rg has no subnet none. Create it, or correct the name.
  b is held: Subnet four (10.2.0.0/24) has no IPv6 range. Name another in annotation azure-load-balancer-internal-subnet.
  c is held: Subnet nodes (10.0.0.0/16, fd00::/64) does not contain the address 10.9.0.1. Name another in annotation azure-load-balancer-internal-subnet.
  rechecks virtualNetworks/vnet/subnets/none, virtualNetworks/vnet/subnets/four, virtualNetworks/vnet/subnets/nodes
`);
  expect(play(cluster({ config: { subnetName: "" } }), svc("a", INTERNAL))).toMatchInlineSnapshot(
    `a is held: This Service needs a subnet. Set vnetName and subnetName in the cloud config.`,
  );
  expect(play(cluster({ config: { vnetName: "" } }), svc("a", INTERNAL))).toMatchInlineSnapshot(
    `a is held: This Service needs a subnet. Set vnetName and subnetName in the cloud config.`,
  );
});

test("a port that another rule has is refused by its holder's name", () => {
  const model = cluster({}, svc("a", on("x")));
  const at = { frontendIPConfiguration: frontendId(LB, prefixOf("a")), protocol: "Tcp" };
  model.edit(LB, ({ properties }) =>
    Object.assign(properties, {
      inboundNatRules: [{ name: "ssh", properties: { ...at, frontendPort: 22 } }],
      inboundNatPools: [
        { name: "range", properties: { ...at, frontendPortRangeStart: 500, frontendPortRangeEnd: 502 } },
      ],
    }),
  );
  const tries = [80, 22, 499, 500, 502, 503].map((port) => svc(`p${port}`, on("x"), ports(port)));
  expect(
    play(model, ...tries, svc("udp", on("x"), { ports: [{ port: 80, nodePort: 31080, protocol: "UDP" }] })),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for p499 p503 udp
       + rule Allow Tcp 499 from Internet to 203.0.113.1
       + rule Allow Tcp 503 from Internet to 203.0.113.1
       + rule Allow Udp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for p499 p503 udp
       + rule <p499>-TCP-499: Tcp 499 to port 499 of pool k8s, floating IP
       + rule <p503>-TCP-503: Tcp 503 to port 503 of pool k8s, floating IP
       + rule <udp>-UDP-80: Udp 80 to port 80 of pool k8s, floating IP
       + probe <p499>-TCP-499: Tcp 30499 every 5 s
       + probe <p503>-TCP-503: Tcp 30503 every 5 s
  a is ready at 203.0.113.1
  p80 is held: Port 80/TCP of this address is in use by Service default/a. Use another port or address.
  p22 is held: Port 22/TCP of this address is in use by rule ssh. Use another port or address.
  p499 is ready at 203.0.113.1
  p500 is held: Port 500/TCP of this address is in use by rule range. Use another port or address.
  p502 is held: Port 502/TCP of this address is in use by rule range. Use another port or address.
  p503 is ready at 203.0.113.1
  udp is ready at 203.0.113.1
  rechecks loadBalancers
`);
});

test("a port is waited for while its Service is being deleted", () => {
  expect(next(cluster({}, svc("a", on("x"))), gone("a", on("x")), svc("b", on("x")))).toMatchInlineSnapshot(`
  a is waiting, overexposed: security group nsg
  b is waiting: Service default/a to give up port 80
  1. PUT security group nsg for a: - rule Allow Tcp 80 from Internet to 203.0.113.1
`);
});

test("a frontend that others use is not replaced", () => {
  const model = cluster({}, svc("a", on("x")), svc("b", on("x"), ports(81)));
  expect(play(model, svc("a", on("y")))).toMatchInlineSnapshot(`
  a is held at 203.0.113.1: Frontend <a> of load balancer k8s would have to go, but <b>-TCP-81 uses it. Undo the change, or move the other user off it first.
  b is ready at 203.0.113.1
  rechecks loadBalancers
`);
});

test("a frontend that someone else made is used, and left", () => {
  const theirs = {
    name: "theirs",
    properties: { publicIPAddress: { id: `${NETWORK}/publicIPAddresses/x` } },
  };
  const model = cluster({
    config: BY_ADDRESS,
    resources: [resource(LB, { frontendIPConfigurations: [theirs] })],
  });
  expect(play(model, svc("web", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT backend pool k8s for @nodes/10.0.0.4 @nodes/10.0.0.5
       + member 10.0.0.4 of pool k8s: node-0
       + member 10.0.0.5 of pool k8s: node-1
  web is ready at 203.0.113.1
`);
  expect(play(model, gone("web", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT load balancer k8s for web
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
`);
});

test("a frontend stays for a rule of another cluster's Service", () => {
  const model = cluster({}, svc("web", on("x")));
  model.edit(LB, ({ properties: { loadBalancingRules: rules } }) =>
    rules.push({
      name: `${prefixOf("twin")}-TCP-81`,
      properties: { ...rules[0].properties, probe: undefined, frontendPort: 81 },
    }),
  );
  seedRules(model, [securityRule("k8s-azure-lb_twin", "Internet", "203.0.113.1", 81)]);
  expect(play(model, gone("web", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT load balancer k8s for web
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
    Warning DeletingFrontendIPConfiguration: Frontend <web> is kept, because <twin>-TCP-81 still uses it.
`);
});

test("a load balancer stays if it is preconfigured, or has members in a pool that is not ours", () => {
  const kept = cluster(
    { config: { preConfiguredBackendPoolLoadBalancerTypes: "external" } },
    svc("web", on("x")),
  );
  expect(play(kept, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
`);
  const model = cluster({}, svc("web", on("x")));
  model.edit(LB, ({ properties }) =>
    properties.backendAddressPools.push({
      name: "theirs",
      properties: { loadBalancerBackendAddresses: [{ name: "vm", properties: { ipAddress: "10.0.9.9" } }] },
    }),
  );
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
`);
});

test("a Basic load balancer is left as it is", () => {
  const model = cluster({}, svc("web", on("x")), svc("old", on("y")));
  model.edit(LB, (item) => (item.sku = { name: "Basic" }));
  Object.assign(model, { config: { ...model.config, tags: "a=b" }, nodes: [node(0), node(1), node(2)] });
  expect(play(model, gone("old"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for old @upkeep
       ~ rule destinationAddressPrefix -203.0.113.2
       + tag a: b
  2. PUT load balancer k8s for old
       - frontend <old>: public IP y
       - rule <old>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <old>-TCP-80: Tcp 30080 every 5 s
  old is released
  web is held: Load balancer k8s has the Basic SKU, which Azure has retired, and is left as it is. Upgrade it to Standard.
`);
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  web is released
`);
});

test("the last Service's load balancer waits a while for a successor, but not for one that has failed", () => {
  const model = cluster({ config: BY_ADDRESS, resources: [ip("blank", undefined)] }, svc("old", on("x")));
  expect(play(model, gone("old"), svc("new", on("blank")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for old: - rule Allow Tcp 80 from Internet to 203.0.113.1
  old is waiting: load balancer k8s
  new is waiting: public IP blank
  rechecks publicIPAddresses
  times successor loadBalancers/k8s: 30 s
`);
  model.history = { waitedMs: () => 30_000 };
  expect(play(model)).toMatchInlineSnapshot(`
  1. DELETE load balancer k8s for old
       - frontend <old>: public IP x
       - rule <old>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <old>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
       - member 10.0.0.4 of pool k8s: node-0
       - member 10.0.0.5 of pool k8s: node-1
  old is released
  new is waiting: public IP blank
  rechecks publicIPAddresses
`);
  const failing = cluster({ config: BY_ADDRESS }, svc("old", on("x")));
  failing.history = refusing(ipOf("new"), uidOf("new"));
  expect(
    play(failing, gone("old"), svc("new"), svc("held", on("none")), {
      ...svc("inner", INTERNAL),
      hasFinalizer: false,
    }),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for old: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. DELETE load balancer k8s for old
       - frontend <old>: public IP x
       - rule <old>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <old>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
       - member 10.0.0.4 of pool k8s: node-0
       - member 10.0.0.5 of pool k8s: node-1
  old is released
  new is failed: Azure refused.
  held is held: No public IP in resource group rg is named none. Create it, or name its group in annotation azure-load-balancer-resource-group.
  inner is waiting: the finalizer to be added
  rechecks publicIPAddresses
`);
  const reading = cluster({ config: BY_ADDRESS }, svc("old", on("x")));
  expect(play(reading, gone("old"), { ...svc("new"), hasFinalizer: false })).toMatchInlineSnapshot(`
  1. PUT security group nsg for old: - rule Allow Tcp 80 from Internet to 203.0.113.1
  old is waiting: load balancer k8s
  new is waiting: the finalizer to be added
  times successor loadBalancers/k8s: 30 s
`);
});

test("an Updating load balancer is named, and its Services' addresses and deny rules stay", () => {
  const model = cluster({}, svc("web", DENY, FRIENDS), svc("other"), svc("inner", INTERNAL));
  model.setState(LB, "Updating");
  expect(play(model, gone("web"), svc("new", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web new
       - rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
       ~ rule destinationAddressPrefix +203.0.113.1
  web is waiting: load balancer k8s, which is in the Updating state
  other is waiting: load balancer k8s, which is in the Updating state
  inner is ready at 240.0.0.3
  new is waiting: load balancer k8s, which is in the Updating state
  rechecks loadBalancers
`);
});

test("a Failed load balancer holds up only the Services that it may forward to", () => {
  const model = cluster(
    {},
    svc("web"),
    svc("other"),
    svc("inner", INTERNAL),
    svc("resident", pinned("10.0.5.5")),
  );
  model.put(gone("web"));
  model.step().writes.forEach((write) => model.apply(write));
  model.step().writes.forEach((write) => model.apply(write));
  model.setState(LB, "Failed", { seen: false });
  model.history = refusing(LB, "@repair", uidOf("web"));
  expect(play(model, gone("inner", INTERNAL))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for inner
       - frontend <inner>: 240.0.0.3 in subnet nodes
       - rule <inner>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <inner>-TCP-80: Tcp 30080 every 5 s
  inner is released
  web is failed: Azure refused.
  other is waiting: load balancer k8s, which is in the Failed state
    Warning UpdateLoadBalancerFailed: Azure refused.
  resident is ready at 10.0.5.5
`);
  model.restart();
  expect(play(model, gone("resident", INTERNAL))).toMatchInlineSnapshot(`
  1. PUT scale set set0 for @nodes: - backend pool k8s-internal/k8s
  1. PUT scale set set1 for @nodes: - backend pool k8s-internal/k8s
  2. PUT scale set instance 0 for @nodes: - backend pool k8s-internal/k8s
  2. PUT scale set instance 1 for @nodes: - backend pool k8s-internal/k8s
  3. DELETE load balancer k8s-internal for resident
       - frontend <resident>: 10.0.5.5 in subnet nodes
       - rule <resident>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <resident>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  resident is released
  web is failed: Azure refused.
  other is waiting: load balancer k8s, which is in the Failed state
    Warning UpdateLoadBalancerFailed: Azure refused.
`);
  model.history = {};
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web @repair: as it is
  2. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  web is released
  other is ready at 240.0.0.2
`);
});

test("a Service is not released from a Failed load balancer that only its condition still names", () => {
  const model = cluster({}, svc("resident", INTERNAL));
  model.setState(ILB, "Failed", { seen: false });
  const message = "Waiting for load balancer k8s-internal, which is in the Failed state.";
  model.put({ ...gone("web"), conditions: [{ type: "LoadBalancerReady", status: "False", message }] });
  model.restart();
  expect(model.verdict("web").message).toBe("load balancer k8s-internal, which is in the Failed state");
});

test("a node port that only a failed write forwards is not opened", () => {
  const model = failedAfter(cluster({}, svc("web", DIRECT)), svc("web", DIRECT, ports(80, 666)));
  expect(due(model)).not.toContainEqual(expect.stringContaining("nsg"));
});

test("a Service that was Ready under the last leader cannot be on a Failed load balancer that does not show it", () => {
  const model = cluster(several(), svc("a"), svc("b", on("x")));
  model.setState(LB, "Failed", { seen: false });
  model.services = model.services.map((item) => ({
    ...item,
    conditions: [{ type: "LoadBalancerReady", status: "True" }],
  }));
  model.restart();
  model.history = refusing(LB, "@repair");
  model.step();
  expect(play(model, gone("b", on("x")))).toMatchInlineSnapshot(`
    1. PUT security group nsg for b: ~ rule destinationAddressPrefix -203.0.113.1
    2. DELETE load balancer edge for b
         - frontend <b>: public IP x
         - rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         - probe <b>-TCP-80: Tcp 30080 every 5 s
         - backend pool k8s
         - member 10.0.0.5 of pool k8s: node-1
    b is released
    a is waiting: load balancer k8s, which is in the Failed state
      Warning UpdateLoadBalancerFailed: Azure refused.
    times slow loadBalancers/k8s/backendAddressPools/k8s 0: 300 s
  `);
});

function failedAfter(model, ...changes) {
  const before = model.find(
    model.services[0].spec.annotations["service.beta.kubernetes.io/azure-load-balancer-internal"] ? ILB : LB,
  );
  for (const change of changes) model.put(change);
  model.apply(model.step().writes.find(({ id }) => id === before.id));
  model.setState(before.id, "Failed", { before });
  model.history = refusing(before.id, ...changes.map(({ uid }) => uid));
  return model;
}

test("the part of a failed write that may have caused it is taken out again", () => {
  const model = cluster({}, svc("edited", {}, ports(80, 81)), svc("moved", on("x")), svc("innocent"));
  const edit = {
    "azure-load-balancer-tcp-idle-timeout": "9",
    "azure-load-balancer-health-probe-protocol": "http",
  };
  expect(play(failedAfter(model, svc("edited", edit, ports(80, 666)), svc("moved", on("y")))))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for edited moved
       - rule Allow Tcp 80, 81 from Internet to 240.0.0.1
       ~ rule destinationAddressPrefix +203.0.113.2
       + rule Allow Tcp 666, 80 from Internet to 240.0.0.1
  1. PUT load balancer k8s for @repair
       ~ frontend <moved>: publicIPAddress y -> x
       - rule <edited>-TCP-666: Tcp 666 to port 666 of pool k8s, floating IP
       ~ rule <edited>-TCP-80: idleTimeoutInMinutes 9 -> 4
       - probe <edited>-TCP-666: Http 30666 / every 5 s
       ~ probe <edited>-TCP-80: protocol Http -> Tcp; requestPath / -> unset
  edited is failed: Azure refused.
  moved is failed: Azure refused.
    its address changes because its settings now choose another address, subnet, prefix or resource group
  innocent is ready at 240.0.0.2
`);
});

test("a new Service is taken out whole, and a node port that was given up does not come back", () => {
  const model = cluster({}, svc("direct", { ...INTERNAL, ...DIRECT }), svc("pinned", pinned("10.0.5.5")));
  expect(
    play(
      failedAfter(
        model,
        svc("direct", { ...INTERNAL, ...DIRECT }, { ports: [{ port: 80, nodePort: 31000 }] }),
        svc("pinned", pinned("10.0.5.6")),
        svc("new", INTERNAL),
      ),
    ),
  ).toMatchInlineSnapshot(`
    1. PUT load balancer k8s-internal for @repair
         - frontend <new>: 240.0.0.2 in subnet nodes
         ~ frontend <pinned>: privateIPAddress 10.0.5.6 -> 10.0.5.5
         - rule <new>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         - probe <new>-TCP-80: Tcp 30080 every 5 s
         ~ probe <direct>-TCP-80: port 31000 -> 30080
    direct is failed: Azure refused.
    pinned is failed: Azure refused.
      its address changes because its settings now choose another address, subnet, prefix or resource group
    new is failed: Azure refused.
  `);
});

test("without the version from before a failure, no served Service loses anything", () => {
  const model = failedAfter(
    cluster({}, svc("edited")),
    svc("edited", {}, ports(80, 666)),
    svc("new", on("x")),
  );
  model.setState(LB, "Failed", { seen: false });
  expect(next(model)).toMatchInlineSnapshot(`
  edited is failed: Azure refused.
  new is failed: Azure refused.
  1. PUT security group nsg for edited new
       ~ rule destinationAddressPrefix 240.0.0.1 -> 203.0.113.1
       + rule Allow Tcp 666, 80 from Internet to 240.0.0.1
  1. PUT load balancer k8s for @repair
       - frontend <new>: public IP x
       - rule <new>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <new>-TCP-80: Tcp 30080 every 5 s
`);
});

test("unless Azure rejects the load balancer as it stands: its newest rule then goes", () => {
  const model = failedAfter(cluster({}, svc("edited")), svc("edited", {}, ports(80, 666)));
  model.setState(LB, "Failed", { seen: false });
  model.history = refusing(LB, uidOf("edited"), "@content");
  expect(next(model).story.match(/PUT load balancer.*/s)[0]).toBe(
    "PUT load balancer k8s for @repair: - rule <edited>-TCP-666: Tcp 666 to port 666 of pool k8s, floating IP",
  );
});

test("a load balancer takes no more than Azure's limits allow", () => {
  const crowded = (frontends, rules) => ({
    resources: [
      resource(LB, {
        frontendIPConfigurations: Array.from({ length: frontends }, (_, at) => ({
          name: `f${at}`,
          properties: {},
        })),
        loadBalancingRules: Array.from({ length: rules }, (_, at) => ({ name: `r${at}`, properties: {} })),
      }),
    ],
  });
  const told = (model, ...names) =>
    names
      .map((name) => model.verdict(name))
      .map(({ state, message, notices }) => [
        state,
        message,
        ...notices.map((item) => `${item.reason}: ${item.message}`),
      ]);
  const two = () => [svc("a", on("x")), svc("b", on("y"))];
  expect(told(cluster(crowded(599, 0), ...two(), svc("c", on("x"), ports(81))), "a", "b", "c")).toEqual([
    ["ready", undefined],
    [
      "held",
      "Load balancer k8s has no room: Azure's limit is 600 frontends. Share addresses between Services, or add a load balancer with multipleStandardLoadBalancerConfigurations.",
    ],
    ["ready", undefined],
  ]);
  expect(told(cluster(crowded(0, 1499), ...two()), "a", "b")).toEqual([
    ["ready", undefined],
    [
      "held",
      "Load balancer k8s has no room: Azure's limit is 1500 rules. Share addresses between Services, or add a load balancer with multipleStandardLoadBalancerConfigurations.",
    ],
  ]);
  const warned = cluster(crowded(0, 299));
  for (const item of two()) warned.put(item);
  expect(told(warned, "a", "b")).toEqual([
    ["waiting", "security group nsg"],
    [
      "waiting",
      "security group nsg",
      "LoadBalancerLimit: Load balancer k8s would have over 300 rules, Azure's published limit for each node. If Azure refuses, spread Services with multipleStandardLoadBalancerConfigurations.",
    ],
  ]);
  const wide = (name, count) =>
    svc(name, on("x"), ports(...Array.from({ length: count }, (_, at) => at + 1)));
  expect(told(cluster({ config: BY_ADDRESS }, wide("a", 301), wide("b", 300)), "a", "b")).toEqual([
    [
      "held",
      "The Service needs 301 load balancing rules, and Azure allows 300 for each node. Use fewer ports, or HA ports on an internal Service.",
    ],
    ["ready", undefined],
  ]);
});

test("with several load balancers, a Service goes to the one with the fewest rules, and stays there", () => {
  const model = cluster(
    several(),
    svc("a", {}, ports(80, 81)),
    svc("b"),
    svc("c"),
    svc("d"),
    svc("e", INTERNAL),
  );
  const places = { a: "k8s", b: "edge", c: "edge", d: "edge", e: "k8s-internal" };
  expect(placesOf(model)).toEqual(places);
  model.put(svc("b", {}, ports(1, 2, 3)));
  model.put(svc("f"));
  model.settle();
  expect(placesOf(model)).toEqual({ ...places, f: "k8s" });
});

test("a Service stays with the write that is placing it", () => {
  const model = cluster(several());
  model.history = { placedOn: () => `${NETWORK}/loadBalancers/edge` };
  model.put(svc("a"));
  expect(placesOf(model)).toEqual({ a: "edge" });
});

test("selectors, the annotation and a pinned address say which load balancers take a Service", () => {
  const model = cluster(several({}, { serviceLabelSelector: { matchLabels: { tier: "edge" } } }));
  const edge = { labels: { tier: "edge" } };
  const among = (names) => ({ "azure-load-balancer-configurations": names });
  for (const item of [
    svc("plain"),
    svc("plain2"),
    svc("labelled", on("x"), edge),
    svc("sharer", on("x"), { ...edge, ...ports(81) }),
    svc("outsider", on("x"), ports(82)),
    svc("named", among("k8s"), edge),
    svc("unfit", among("edge")),
    svc("both", { ...among("k8s"), ...on("y") }),
    svc("typo", among("edgy")),
    svc("partly", among("k8s,zzzzzz")),
  ])
    model.put(item);
  expect(placesOf(model)).toEqual({
    both: "Annotation service.beta.kubernetes.io/azure-load-balancer-configurations cannot be used with a pinned address or public IP name. Remove one.",
    labelled: "edge",
    named: "k8s",
    outsider:
      "The pinned address is on load balancer edge, which does not take this Service. Change its labels, or the address.",
    partly: "k8s",
    plain: "k8s",
    plain2: "k8s",
    sharer: "edge",
    typo: 'Annotation service.beta.kubernetes.io/azure-load-balancer-configurations has the bad value "edgy". Allowed: k8s, edge. Did you mean "edge"?',
    unfit:
      "No load balancer takes this Service: each of edge has allowServicePlacement off or a selector that does not match.",
  });
  const unsettled = placesOf(model);
  model.settle();
  expect(placesOf(model)).toEqual(unsettled);
  expect(["typo", "partly"].flatMap((name) => model.verdict(name).notices)).toEqual([
    {
      message:
        'Annotation service.beta.kubernetes.io/azure-load-balancer-configurations has the bad value "edgy". Allowed: k8s, edge. Did you mean "edge"?',
      reason: "InvalidAnnotation",
      type: "Warning",
    },
    {
      message:
        'Annotation service.beta.kubernetes.io/azure-load-balancer-configurations has the bad value "zzzzzz". Allowed: k8s, edge.',
      reason: "InvalidAnnotation",
      type: "Warning",
    },
  ]);
});

test("a load balancer that takes no new Services keeps those that it has", () => {
  const model = cluster(several(), svc("a"), svc("b"));
  model.config = new Model(several({}, { allowServicePlacement: false })).config;
  model.put(svc("c"));
  model.put(svc("d"));
  expect(placesOf(model)).toEqual({ a: "k8s", b: "edge", c: "k8s", d: "k8s" });
});

test("a namespace selector waits for the namespace's labels", () => {
  const model = cluster(several({}, { serviceNamespaceSelector: { matchLabels: { team: "a" } } }));
  model.put(svc("web"));
  const given = (namespaceLabels) =>
    model.plan({}, { services: model.services, nodes: model.nodes, namespaceLabels });
  expect(given(undefined).verdicts.get(uidOf("web"))).toMatchObject({
    state: "waiting",
    message: "the labels of namespace default",
  });
  const placed = (labels) => given(new Map([["default", labels]])).models[0].desired.loadBalancer.name;
  expect([placed({ team: "a" }), placed({})]).toEqual(["edge", "k8s"]);
});

test("an address leaves one load balancer before it comes to another", () => {
  const model = cluster(
    several({}, { serviceLabelSelector: { matchLabels: { tier: "edge" } } }),
    svc("web"),
    svc("a"),
    svc("inner", INTERNAL),
    svc("b", INTERNAL),
  );
  model.edit(
    ILB,
    ({ properties }) => (properties.frontendIPConfigurations[0].properties.privateIPAddress = "10.0.5.5"),
  );
  model.settle();
  expect(
    play(
      model,
      svc("web", {}, { labels: { tier: "edge" } }),
      svc("inner", INTERNAL, { labels: { tier: "edge" } }),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  1. PUT load balancer k8s-internal for inner
       - frontend <inner>: 10.0.5.5 in subnet nodes
       - rule <inner>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <inner>-TCP-80: Tcp 30080 every 5 s
  2. PUT load balancer edge for web
       + frontend <web>: public IP k8s-<web>
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT load balancer edge-internal for inner
       + frontend <inner>: 10.0.5.5 in subnet nodes
       + rule <inner>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <inner>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  3. PUT backend pool k8s for @nodes/10.0.0.5: + member 10.0.0.5 of pool k8s: node-1
  3. PUT backend pool k8s for @nodes: - member 10.0.0.5 of pool k8s: node-1
  3. PUT backend pool k8s for @nodes/10.0.0.5: + member 10.0.0.5 of pool k8s: node-1
  3. PUT backend pool k8s for @nodes: - member 10.0.0.5 of pool k8s: node-1
  web is ready at 240.0.0.1
  a is ready at 240.0.0.2
  inner is ready at 10.0.5.5
  b is ready at 240.0.0.4
`);
});

test("a Local Service's own pool follows its endpoints, and goes with its use", () => {
  const model = cluster(several({}, { allowServicePlacement: false }), svc("resident"));
  const plan = model.plan.bind(model);
  const endpointsOn = (...nodes) =>
    (model.plan = (history) =>
      plan(history, {
        services: model.services,
        nodes: model.nodes,
        endpointNodes: new Map([["default/web", new Set(nodes)]]),
      }));
  endpointsOn("node-1");
  expect(play(model, svc("web", on("x"), LOCAL))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix +203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool default-web, floating IP
       + probe <web>-TCP-32000: Http 32000 /healthz every 5 s
       + backend pool default-web
  2. PUT backend pool default-web for @nodes/10.0.0.5: + member 10.0.0.5 of pool default-web: node-1
  resident is ready at 240.0.0.1
  web is ready at 203.0.113.1
`);
  endpointsOn();
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT backend pool default-web for @nodes: - member 10.0.0.5 of pool default-web: node-1
  resident is ready at 240.0.0.1
  web is ready at 203.0.113.1
    node-0 has no endpoint of this Service (run one of the Service's pods on it)
    node-1 has no endpoint of this Service (run one of the Service's pods on it)
`);
  expect(play(model, svc("web", on("x")))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web
       ~ rule <web>-TCP-80: backendAddressPool default-web -> k8s; probe <web>-TCP-32000 -> <web>-TCP-80
       - probe <web>-TCP-32000: Http 32000 /healthz every 5 s
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool default-web
  resident is ready at 240.0.0.1
  web is ready at 203.0.113.1
`);
  expect(play(model, svc("n".repeat(80), {}, { ...LOCAL, uid: "long" }))).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is ready at 203.0.113.1
  nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn is held: A Local Service's backend pool is named after it, and default-nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn is over 80 characters or is the cluster's own pool. Rename the Service.
`);
});

test("a Local Service's pool stays while something else uses it", () => {
  const model = cluster(
    several({}, { allowServicePlacement: false }),
    svc("resident"),
    ...["a", "b", "c", "d"].map((name) => svc(name, {}, LOCAL)),
  );
  const pool = (name) => ({ id: `${LB}/backendAddressPools/default-${name}` });
  model.edit(LB, ({ properties }) => {
    properties.outboundRules = [{ name: "out", properties: { backendAddressPool: pool("a") } }];
    properties.loadBalancingRules.push({ name: "theirs", properties: { backendAddressPool: pool("b") } });
    properties.backendAddressPools.find(
      ({ name }) => name === "default-c",
    ).properties.backendIPConfigurations = [{ id: `${NETWORK}/networkInterfaces/vm/ipConfigurations/main` }];
    properties.backendAddressPools.push({ name: "default-resident", properties: {} });
  });
  const pools = () => model.find(LB).properties.backendAddressPools.map(({ name }) => name);
  for (const name of ["a", "b", "c", "d"]) model.put(gone(name));
  model.settle({ history: { removeOrphans: false } });
  expect(pools()).toEqual(["k8s", "default-a", "default-b", "default-c", "default-resident"]);
  model.settle();
  expect(pools()).not.toContain("default-resident");
});
