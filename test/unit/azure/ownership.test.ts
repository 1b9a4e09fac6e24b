// Only what is proven to be this cluster's is changed.
import { expect, test } from "vitest";
import { GROUP_ID, NETWORK, resource } from "./model.ts";
import {
  BY_ADDRESS,
  cluster,
  DENY,
  DIRECT,
  FRIENDS,
  gone,
  INTERNAL,
  ip,
  LB,
  on,
  play,
  prefixOf,
  securityRule,
  seedRules,
  svc,
} from "./story.ts";

const tagged = { "k8s-azure-service": "default/web", "k8s-azure-cluster-name": "k8s" };
const twinRule = (to, port) => securityRule(`k8s-azure-lb_allow_IPv4_${port}`, "Internet", to, port);
const twinDeny = (to) =>
  securityRule("k8s-azure-lb_deny-all_IPv4", "*", to, "*", { access: "Deny", protocol: "*" });
const pinned = { ...INTERNAL, "azure-load-balancer-ipv4": "10.0.5.5" };
const touched = (writes) => writes.map(({ id }) => id.split("/").at(-1));
const as = (model, flags, config = {}) =>
  Object.assign(model, {
    flags: { ...model.flags, ...flags },
    config: { ...model.config, ...config },
    trails: new Map(),
  });

test("a tag with a Service's name does not make an IP its own", () => {
  const resources = [
    ip("inventory", "203.0.113.7", { service: "default/web" }),
    ip(`k8s-${prefixOf("twin")}`, "203.0.113.8", tagged),
  ];
  const model = cluster({ resources });
  const life = (annotations) =>
    [svc("web", annotations), gone("web", annotations)].flatMap((item) => (model.put(item), model.settle()));
  expect(
    touched([...life({}), ...life(on("inventory"))]).filter((name) =>
      resources.some((item) => item.name === name),
    ),
  ).toEqual([]);
});

test("an IP with our tags is a Service's own if its status has the address, unless another load balancer has it now", () => {
  const twins = { ipConfiguration: { id: `${NETWORK}/loadBalancers/green/frontendIPConfigurations/theirs` } };
  const model = cluster({
    resources: [ip("lost", "203.0.113.7", tagged), ip("reissued", "203.0.113.8", tagged, twins)],
  });
  expect(play(model, gone("web", {}, { ingress: [{ ip: "203.0.113.7" }, { ip: "203.0.113.8" }] })))
    .toMatchInlineSnapshot(`
  1. DELETE public IP lost for web: - 203.0.113.7, for default/web
  web is released
`);
});

test("an inherited Service waits for the search for an address that its status shows", () => {
  const model = cluster();
  model.reads = { "sub/providers/Microsoft.Network/publicIPAddresses": "slow" };
  const lost = gone("web", {}, { ingress: [{ ip: "203.0.113.7" }] });
  expect(play(model, lost)).toMatchInlineSnapshot(
    `web is waiting: Azure to answer a read of publicIPAddresses`,
  );
  model.reads = { "sub/providers/Microsoft.Network/publicIPAddresses": 403 };
  expect(play(model)).toMatchInlineSnapshot(`web is released`);
});

test("an IP that a Service had before it was served is still released", () => {
  const model = cluster({ resources: [ip("shared", "203.0.113.7", tagged)] }, svc("resident"));
  model.put(svc("web", on("shared")));
  model.step().writes.forEach((write) => write.kind === "security group" && model.apply(write));
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix -203.0.113.7
  2. DELETE public IP shared for web: - 203.0.113.7, for default/web
  web is released
  resident is ready at 240.0.0.1
`);
});

test("another cluster's addresses stay in the security group, whatever their rules are called", () => {
  const model = cluster(
    {
      resources: [
        ip(`green-${prefixOf("twin")}`, "203.0.113.8", { ...tagged, "k8s-azure-cluster-name": "green" }),
      ],
    },
    svc("web"),
  );
  seedRules(model, [twinRule(["198.51.100.9", "203.0.113.8"], 80)]);
  model.restart();
  expect(play(model, { ...gone("other", {}, { ingress: [{ ip: "203.0.113.8" }] }) }, gone("web")))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 240.0.0.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  4. DELETE load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  5. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  other is released
  web is released
`);
});

test("at a private address only our own ports are ours, and a deny rule that a twin may need stays", () => {
  const model = cluster(
    {},
    svc("inner", { ...pinned, ...DENY }, FRIENDS),
    svc("direct", DIRECT),
    svc("a"),
    svc("b", INTERNAL),
  );
  seedRules(model, [twinRule("10.0.5.5", 443), twinRule("10.0.0.4", 31443)]);
  model.restart();
  expect(model.settle()).toEqual([]);
  expect(play(model, gone("inner", pinned), gone("direct", DIRECT))).toMatchInlineSnapshot(`
    1. PUT security group nsg for inner direct
         - rule Allow Tcp 80 from 192.0.2.0/24 to 10.0.5.5
         - rule Allow Tcp 30080 from Internet to 10.0.0.4, 10.0.0.5
    2. PUT load balancer k8s for direct
         - frontend <direct>: public IP k8s-<direct>
         - rule <direct>-TCP-80: Tcp 80 to port 30080 of pool k8s
         - probe <direct>-TCP-80: Tcp 30080 every 5 s
    2. PUT load balancer k8s-internal for inner
         - rule <inner>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         - probe <inner>-TCP-80: Tcp 30080 every 5 s
    3. PUT load balancer k8s-internal for inner: - frontend <inner>: 10.0.5.5 in subnet nodes
    3. DELETE public IP k8s-<direct> for direct: - 240.0.0.1, for default/direct
    inner is released
    direct is released
    a is ready at 240.0.0.2
    b is ready at 240.0.0.3
  `);
});

test("a deny rule at a private address stays if the group also serves another network", () => {
  const left = (network) => {
    const model = cluster({}, svc("inner", { ...pinned, ...DENY }, FRIENDS));
    model.edit(
      GROUP_ID,
      ({ properties }) =>
        (properties.subnets = [{ id: `${NETWORK}/virtualNetworks/${network}/subnets/nodes` }]),
    );
    model.put(gone("inner", pinned));
    model.settle();
    return model.securityRules.map(({ name }) => name);
  };
  expect([left("vnet"), left("twin")]).toEqual([[], ["k8s-azure-lb_deny-all_IPv4"]]);
});

test("a Service with floating IP has no say in the rules at the nodes, or on other ports of an additional address", () => {
  const additional = { "azure-additional-public-ips": "203.0.113.2" };
  const model = cluster({}, svc("web", additional));
  seedRules(model, [twinDeny("10.0.0.4"), twinRule("203.0.113.2", 443)]);
  model.restart();
  expect(play(model, gone("web", additional))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.2, 240.0.0.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  4. DELETE load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  5. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  web is released
`);
});

test("a namesake's load balancer is neither written nor waited for, even at the same private address", () => {
  const frontend = {
    name: prefixOf("twin"),
    properties: {
      privateIPAddress: "10.0.5.5",
      subnet: { id: `${NETWORK}/virtualNetworks/twin/subnets/nodes` },
    },
  };
  const theirs = resource(`${NETWORK}/loadBalancers/green-internal`, {
    provisioningState: "Failed",
    frontendIPConfigurations: [frontend],
    backendAddressPools: [{ name: "k8s", properties: {} }],
  });
  const model = cluster({ config: BY_ADDRESS, resources: [theirs] });
  expect(play(model, svc("web", pinned))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       + frontend <web>: 10.0.5.5 in subnet nodes
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT backend pool k8s for @nodes/10.0.0.4 @nodes/10.0.0.5
       + member 10.0.0.4 of pool k8s: node-0
       + member 10.0.0.5 of pool k8s: node-1
  web is ready at 10.0.5.5
`);
  expect(play(model, gone("web", pinned))).toMatchInlineSnapshot(`
  1. DELETE load balancer k8s-internal for web
       - frontend <web>: 10.0.5.5 in subnet nodes
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
       - member 10.0.0.4 of pool k8s: node-0
       - member 10.0.0.5 of pool k8s: node-1
  web is released
`);
  model.edit(
    theirs.id,
    ({ properties }) =>
      (properties.frontendIPConfigurations[0].properties.subnet.id = `${NETWORK}/virtualNetworks/vnet/subnets/nodes`),
  );
  expect(play(model, svc("web", pinned))).toMatchInlineSnapshot(`
  web is held: Frontend <twin> of load balancer green-internal would have to go, but it is not this Service's. Undo the change, or move the other user off it first.
  rechecks loadBalancers
`);
});

test("under another cluster name nothing is written, and the right one is named", () => {
  const model = cluster({}, svc("inner", INTERNAL), svc("web"));
  expect(play(as(model, { clusterName: "kubernetes" }), svc("new"))).toMatchInlineSnapshot(`
  inner is held: Nothing is written: the address of Service default/inner belongs to cluster "k8s", not "kubernetes". To keep the addresses, start the controller with --cluster-name=k8s. To move the Services all the same, pass --allow-identity-change.
    its address changes because its settings now choose another address, subnet, prefix or resource group
  web is held: Nothing is written: the address of Service default/inner belongs to cluster "k8s", not "kubernetes". To keep the addresses, start the controller with --cluster-name=k8s. To move the Services all the same, pass --allow-identity-change.
    its address changes because its settings now choose another address, subnet, prefix or resource group
  new is held: Nothing is written: the address of Service default/inner belongs to cluster "k8s", not "kubernetes". To keep the addresses, start the controller with --cluster-name=k8s. To move the Services all the same, pass --allow-identity-change.
`);
  model.services = model.services.slice(1);
  expect(model.plan().wrongIdentity).toEqual(
    'Nothing is written: the address of Service default/web belongs to cluster "k8s", not "kubernetes". To keep the addresses, start the controller with --cluster-name=k8s. To move the Services all the same, pass --allow-identity-change.',
  );
  expect(as(model, {}, { loadBalancerName: "k8s" }).plan().wrongIdentity).toEqual(
    'Nothing is written: the address of Service default/web belongs to cluster "k8s", not "kubernetes". To keep the addresses, start the controller with --cluster-name=k8s. To move the Services all the same, pass --allow-identity-change.',
  );
  expect(as(model, {}, { loadBalancerName: "blue" }).plan().wrongIdentity).toEqual(
    'Nothing is written: the address of Service default/web belongs to cluster "k8s", not "kubernetes". To keep the addresses, start the controller with --cluster-name=k8s and set loadBalancerName to "k8s" in the cloud config. To move the Services all the same, pass --allow-identity-change.',
  );
});

test("under another load balancer name nothing is written, until the user insists", () => {
  const model = cluster(
    { config: { ...BY_ADDRESS, loadBalancerName: "blue" } },
    svc("web", {}, { ipFamilies: ["IPv6"] }),
  );
  expect(play(as(model, {}, { loadBalancerName: "" }))).toMatchInlineSnapshot(
    `web is held: Nothing is written: the address of Service default/web belongs to load balancer blue, which the config does not name. To keep the addresses, set loadBalancerName to "blue" in the cloud config. To move the Services all the same, pass --allow-identity-change.`,
  );
  expect(play(as(model, { allowIdentityChange: true }))).toMatchInlineSnapshot(`
  1. DELETE load balancer blue for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s-IPv6, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s-IPv6
       - member fd00::4 of pool k8s-IPv6: node-0
       - member fd00::5 of pool k8s-IPv6: node-1
  2. PUT load balancer k8s for web
       + frontend <web>: public IP k8s-<web>
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s-IPv6, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s-IPv6
  3. PUT backend pool k8s-IPv6 for @nodes/fd00::4 @nodes/fd00::5
       + member fd00::4 of pool k8s-IPv6: node-0
       + member fd00::5 of pool k8s-IPv6: node-1
  web is ready at 100::1
`);
});

test("an edit by hand, or a pinned IP from before a renaming, is no wrong identity", () => {
  const renamed = ip(`old-${prefixOf("kept")}`, "203.0.113.7", {
    "k8s-azure-service": "default/kept",
    "k8s-azure-cluster-name": "old",
  });
  const model = cluster({ resources: [renamed] }, svc("kept", on(renamed.name)), svc("web"));
  model.edit(LB, ({ properties }) => {
    properties.backendAddressPools.push({ name: "other", properties: {} });
    properties.loadBalancingRules.at(-1).properties.backendAddressPool.id = `${LB}/backendAddressPools/other`;
  });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web: ~ rule <web>-TCP-80: backendAddressPool other -> k8s
  kept is ready at 203.0.113.7
  web is ready at 240.0.0.1
`);
});
