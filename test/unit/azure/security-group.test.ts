// Who is admitted, and in which order that changes.
import { expect, test } from "vitest";
import { GROUP_ID, Model, node } from "./model.ts";
import {
  BY_ADDRESS,
  cluster,
  DENY,
  DIRECT,
  FRIENDS,
  gone,
  INTERNAL,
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
  upTo,
  LB,
  access,
  after,
} from "./story.ts";

const rangesOf = (count, first = 11) => ({
  loadBalancerSourceRanges: Array.from(
    { length: count },
    (_, at) => `${first}.${at >> 7}.${(at & 127) * 2}.0/24`,
  ),
});
const waited = { waitedMs: () => 1000 };
const WEB = "240.0.0.1";

test("narrowing is one write of the security group, and the Service is overexposed until then", () => {
  const model = cluster({}, svc("web"));
  expect(next(model, svc("web", {}, FRIENDS))).toMatchInlineSnapshot(`
  web is waiting, overexposed: security group nsg
  1. PUT security group nsg for web
       - rule Allow Tcp 80 from Internet to 240.0.0.1
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
`);
  expect(next(model)).toMatchInlineSnapshot(`web is ready at 240.0.0.1`);
});

test("a new port is forwarded only once the old sources are gone", () => {
  expect(
    play(
      cluster({}, svc("web", {}, ports(80, 81)), svc("other")),
      svc("web", { port_80_no_lb_rule: "true" }, { ...FRIENDS, ...ports(80, 81, 82) }),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule Allow Tcp 80, 81 from Internet to 240.0.0.1
       + rule Allow Tcp 80, 81, 82 from 192.0.2.0/24 to 240.0.0.1
  2. PUT load balancer k8s for web
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <web>-TCP-82: Tcp 82 to port 82 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       + probe <web>-TCP-82: Tcp 30082 every 5 s
  web is ready at 240.0.0.1
  other is ready at 240.0.0.2
`);
});

test("a deny rule is there before traffic is forwarded, and until it no longer is", () => {
  const model = cluster({}, svc("resident", INTERNAL));
  expect(play(model, svc("web", { ...INTERNAL, ...DENY }, { ...FRIENDS, ...ports(80, 81) })))
    .toMatchInlineSnapshot(`
      1. PUT load balancer k8s-internal for web: + frontend <web>: 240.0.0.2 in subnet nodes
      2. PUT security group nsg for web: + rule Deny * * from * to 240.0.0.2
      3. PUT load balancer k8s-internal for web
           + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
           + rule <web>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
           + probe <web>-TCP-80: Tcp 30080 every 5 s
           + probe <web>-TCP-81: Tcp 30081 every 5 s
      4. PUT security group nsg for web: + rule Allow Tcp 80, 81 from 192.0.2.0/24 to 240.0.0.2
      resident is ready at 240.0.0.1
      web is ready at 240.0.0.2
    `);
  expect(play(model, svc("web", INTERNAL, FRIENDS))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule Allow Tcp 80, 81 from 192.0.2.0/24 to 240.0.0.2
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.2
  2. PUT load balancer k8s-internal for web
       - rule <web>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - probe <web>-TCP-81: Tcp 30081 every 5 s
  3. PUT security group nsg for web: - rule Deny * * from * to 240.0.0.2
  resident is ready at 240.0.0.1
  web is ready at 240.0.0.2
`);
  model.put(svc("web", { ...INTERNAL, ...DENY }, FRIENDS));
  expect(next(model)).toMatchInlineSnapshot(`
  resident is ready at 240.0.0.1
  web is waiting, overexposed: security group nsg
  1. PUT security group nsg for web: + rule Deny * * from * to 240.0.0.2
`);
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
    1. PUT security group nsg for web: - rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.2
    2. PUT load balancer k8s-internal for web
         - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         - probe <web>-TCP-80: Tcp 30080 every 5 s
    3. PUT security group nsg for web: - rule Deny * * from * to 240.0.0.2
    4. PUT load balancer k8s-internal for web: - frontend <web>: 240.0.0.2 in subnet nodes
    web is released
    resident is ready at 240.0.0.1
  `);
});

test("narrowing waits a moment for reads, and then for nothing", () => {
  const model = cluster({}, svc("web", {}, ports(80, 81)));
  model.reads = { loadBalancers: "slow" };
  expect(next(model, svc("web", DENY, { ...FRIENDS, ...ports(80, 82) }))).toMatchInlineSnapshot(`
  web is waiting, overexposed: Azure to answer a read of loadBalancers
  times narrow web: 1 s
`);
  model.history = waited;
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule Allow Tcp 80, 81 from Internet to 240.0.0.1
       + rule Deny * * from * to 240.0.0.1
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
  web is waiting: Azure to answer a read of loadBalancers
`);
});

test("a Service is narrowed while the write that first forwards to it is running", () => {
  const model = upTo(LB, cluster(), svc("web", on("x")));
  model.history = { ...waited, hasOlderWrite: () => true, placedOn: () => LB };
  expect(access(after(model, svc("web", on("x"), FRIENDS)))).toEqual([
    "Allow Tcp 80 from 192.0.2.0/24 to 203.0.113.1",
  ]);
});

test("opening waits for the reads, however long they take", () => {
  const model = cluster({}, svc("web", {}, FRIENDS));
  Object.assign(model, { reads: { loadBalancers: "slow" }, history: waited });
  expect(play(model, svc("web", {}, { ...FRIENDS, ...ports(80, 81) }))).toMatchInlineSnapshot(
    `web is waiting: Azure to answer a read of loadBalancers`,
  );
});

test("narrowing does not wait for an earlier write", () => {
  const model = cluster({}, svc("web"), svc("direct", DIRECT));
  model.history = { ...waited, hasOlderWrite: () => true };
  expect(play(model, svc("web", {}, FRIENDS), svc("direct", { ...DIRECT, ...DENY }, FRIENDS)))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for web direct
       - rule Allow Tcp 80 from Internet to 240.0.0.1
       - rule Allow Tcp 30080 from Internet to 10.0.0.4, 10.0.0.5
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
       + rule Allow Tcp 30080 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
       + rule Deny * * from * to 10.0.0.4, 10.0.0.5
  web is waiting: an earlier change to finish
  direct is waiting: an earlier change to finish
`);
  expect(play(model, gone("web"), gone("direct", DIRECT))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web direct
       - rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
       - rule Allow Tcp 30080 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
  web is waiting: an earlier change to finish
  direct is waiting: an earlier change to finish
`);
});

test("a new leader narrows by the status alone if it cannot read the load balancers", () => {
  const before = cluster(
    {},
    svc("a", on("x")),
    svc("b", on("x"), ports(81)),
    svc("inner", INTERNAL, FRIENDS),
  );
  const model = new Model({ resources: [before.find(GROUP_ID)] });
  Object.assign(model, { services: before.services, reads: { loadBalancers: 500, publicIPAddresses: 500 } });
  expect(model.settle()).toEqual([]);
  expect(play(model, svc("a", { ...on("x"), ...DENY }, { ...FRIENDS, ...ports(80, 81) }), svc("inner")))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for a
       - rule Allow Tcp 80 from Internet to 203.0.113.1
       ~ rule destinationAddressPrefix +203.0.113.1
       + rule Deny * * from * to 203.0.113.1
  a is failed: Cannot read loadBalancers: HTTP 500
  b is failed: Cannot read loadBalancers: HTTP 500
  inner is failed: Cannot read loadBalancers: HTTP 500
`);
});

test("a Service that turns internal is closed at once, even if it cannot have its new address", () => {
  const model = cluster({}, svc("web"), svc("lost"), svc("resident"));
  expect(
    next(
      model,
      svc("web", INTERNAL),
      svc("lost", { ...INTERNAL, "azure-load-balancer-internal-subnet": "none" }),
    ),
  ).toMatchInlineSnapshot(`
  web is waiting, overexposed: security group nsg
    its address changes because it now asks to be internal
  lost is held, overexposed: Virtual network vnet in resource group rg has no subnet none. Create it, or correct the name.
  resident is ready at 240.0.0.3
  1. PUT security group nsg for web lost: ~ rule destinationAddressPrefix -240.0.0.1, -240.0.0.2
  rechecks virtualNetworks/vnet/subnets/none
`);
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT load balancer k8s-internal for web
       + frontend <web>: 240.0.0.4 in subnet nodes
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set set0 for @nodes: + backend pool k8s-internal/k8s
  2. PUT scale set set1 for @nodes: + backend pool k8s-internal/k8s
  3. PUT scale set instance 0 for @nodes: + backend pool k8s-internal/k8s
  3. PUT scale set instance 1 for @nodes: + backend pool k8s-internal/k8s
  4. PUT load balancer k8s for web
       - frontend <web>: public IP k8s-<web>
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  5. DELETE public IP k8s-<web> for web: - 240.0.0.1, for default/web
  web is ready at 240.0.0.4
    its address changes because it now asks to be internal
  lost is held: Virtual network vnet in resource group rg has no subnet none. Create it, or correct the name.
  resident is ready at 240.0.0.3
  rechecks virtualNetworks/vnet/subnets/none
`);
});

test("a Service that turns public keeps its private address until the public one serves", () => {
  expect(play(cluster({}, svc("web", { ...INTERNAL, ...DENY }, FRIENDS)), svc("web"))).toMatchInlineSnapshot(`
    1. PUT public IP k8s-<web> for web: + 240.0.0.2, for default/web
    2. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 240.0.0.2
    2. PUT load balancer k8s for web
         + frontend <web>: public IP k8s-<web>
         + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         + probe <web>-TCP-80: Tcp 30080 every 5 s
         + backend pool k8s
    3. PUT scale set set0 for @nodes: + backend pool k8s/k8s
    3. PUT scale set set1 for @nodes: + backend pool k8s/k8s
    4. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
    4. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
    5. PUT security group nsg for web: - rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
    6. PUT load balancer k8s-internal for web
         - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         - probe <web>-TCP-80: Tcp 30080 every 5 s
    7. PUT security group nsg for web: - rule Deny * * from * to 240.0.0.1
    8. PUT scale set set0 for @nodes: - backend pool k8s-internal/k8s
    8. PUT scale set set1 for @nodes: - backend pool k8s-internal/k8s
    9. PUT scale set instance 0 for @nodes: - backend pool k8s-internal/k8s
    9. PUT scale set instance 1 for @nodes: - backend pool k8s-internal/k8s
    10. DELETE load balancer k8s-internal for web
         - frontend <web>: 240.0.0.1 in subnet nodes
         - backend pool k8s
    web is ready at 240.0.0.2
      its address changes because it now asks to be public
  `);
});

test("on node ports, new sources wait until the old frontend has gone", () => {
  expect(
    play(
      cluster({}, svc("web", { ...INTERNAL, ...DIRECT }, FRIENDS), svc("a"), svc("b", INTERNAL)),
      svc("web", DIRECT),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web: + 240.0.0.4, for default/web
  1. PUT security group nsg for web: - rule Allow Tcp 30080 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
  2. PUT load balancer k8s for web
       + frontend <web>: public IP k8s-<web>
       + rule <web>-TCP-80: Tcp 80 to port 30080 of pool k8s
       + probe <web>-TCP-80: Tcp 30080 every 5 s
  3. PUT load balancer k8s-internal for web
       - frontend <web>: 240.0.0.2 in subnet nodes
       - rule <web>-TCP-80: Tcp 80 to port 30080 of pool k8s
       - probe <web>-TCP-80: Tcp 30080 every 5 s
  4. PUT security group nsg for web: + rule Allow Tcp 30080 from Internet to 10.0.0.4, 10.0.0.5
  web is ready at 240.0.0.4
    its address changes because it now asks to be public
  a is ready at 240.0.0.1
  b is ready at 240.0.0.3
`);
});

test("turning floating IP off and on moves the rules, and the deny rule outlasts the old forwarding", () => {
  const model = cluster({}, svc("web", DENY, FRIENDS));
  expect(play(model, svc("web", { ...DENY, ...DIRECT }, FRIENDS))).toMatchInlineSnapshot(`
    1. PUT security group nsg for web
         - rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
         ~ rule destinationAddressPrefix +10.0.0.4, +10.0.0.5
    2. PUT load balancer k8s for web: ~ rule <web>-TCP-80: backendPort 80 -> 30080; enableFloatingIP true -> false
    3. PUT security group nsg for web
         ~ rule destinationAddressPrefix -240.0.0.1
         + rule Allow Tcp 30080 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
    web is ready at 240.0.0.1
  `);
  expect(play(model, svc("web", DENY, FRIENDS))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule Allow Tcp 30080 from 192.0.2.0/24 to 10.0.0.4, 10.0.0.5
       ~ rule destinationAddressPrefix +240.0.0.1
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
  2. PUT load balancer k8s for web: ~ rule <web>-TCP-80: backendPort 30080 -> 80; enableFloatingIP false -> true
  3. PUT security group nsg for web: ~ rule destinationAddressPrefix -10.0.0.4, -10.0.0.5
  web is ready at 240.0.0.1
`);
});

test("a node port is closed before its rule changes, unless the security group is stuck", () => {
  const model = cluster({}, svc("web", DIRECT));
  expect(play(model, svc("web", DIRECT, { ports: [{ port: 80, nodePort: 31000 }] }))).toMatchInlineSnapshot(`
    1. PUT security group nsg for web: - rule Allow Tcp 30080 from Internet to 10.0.0.4, 10.0.0.5
    2. PUT load balancer k8s for web
         ~ rule <web>-TCP-80: backendPort 30080 -> 31000
         ~ probe <web>-TCP-80: port 30080 -> 31000
    3. PUT security group nsg for web: + rule Allow Tcp 31000 from Internet to 10.0.0.4, 10.0.0.5
    web is ready at 240.0.0.1
  `);
  model.history = { ...refusing(GROUP_ID, uidOf("web")), waitedMs: () => 120_000 };
  expect(play(model, svc("web", DIRECT, { ports: [{ port: 80, nodePort: 32000 }] }))).toMatchInlineSnapshot(`
  1. PUT load balancer k8s for web
       ~ rule <web>-TCP-80: backendPort 31000 -> 32000
       ~ probe <web>-TCP-80: port 31000 -> 32000
  web is failed: Azure refused.
`);
  model.history = {};
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule Allow Tcp 31000 from Internet to 10.0.0.4, 10.0.0.5
       + rule Allow Tcp 32000 from Internet to 10.0.0.4, 10.0.0.5
  web is ready at 240.0.0.1
`);
});

test("a Service does not wait for nodes that came after it, and they join only behind its deny rule", () => {
  const model = cluster({ config: BY_ADDRESS }, svc("web", { ...DIRECT, ...DENY }, FRIENDS));
  Object.assign(model, {
    nodes: [node(1), node(2)],
    departed: [node(0)],
    history: { seenAt: (uid) => (uid === "node-2" ? 1 : 0) },
  });
  expect(next(model)).toMatchInlineSnapshot(`
  web is ready at 240.0.0.1
  1. PUT security group nsg for @nodes/web
       ~ rule destinationAddressPrefix -10.0.0.4, +10.0.0.6
       ~ rule destinationAddressPrefix -10.0.0.4, +10.0.0.6
  1. PUT backend pool k8s for @nodes: - member 10.0.0.4 of pool k8s: node-0
  times slow loadBalancers/k8s/backendAddressPools/k8s 1: 300 s
`);
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes/10.0.0.6: + member 10.0.0.6 of pool k8s: node-2
  web is ready at 240.0.0.1
`);
});

test("a refused rule for a later node is told, and keeps that node out of nothing", () => {
  const model = cluster({}, svc("web", { ...DIRECT, ...DENY }, FRIENDS));
  Object.assign(model, {
    nodes: [...model.nodes, node(2)],
    history: { seenAt: (uid) => (uid === "node-2" ? 1 : 0), ...refusing(GROUP_ID, `@nodes/${uidOf("web")}`) },
  });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set instance 2 for @nodes: + backend pool k8s/k8s
  web is ready at 240.0.0.1
    Warning UpdateLoadBalancerFailed: Azure refused.
`);
});

test("a deny rule that was given up while no controller ran leaves the nodes", () => {
  const model = cluster({}, svc("web", { ...DIRECT, ...DENY }, FRIENDS));
  model.restart();
  expect(play(model, svc("web", DIRECT, FRIENDS))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Deny * * from * to 10.0.0.4, 10.0.0.5
  web is ready at 240.0.0.1
`);
});

test("the rules of a Service that cannot be planned follow the nodes all the same", () => {
  const model = cluster({}, svc("web", DIRECT, FRIENDS));
  Object.assign(model, { nodes: [...model.nodes, node(2)], reads: { publicIPAddresses: 500 } });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: ~ rule destinationAddressPrefix +10.0.0.6
  1. PUT scale set instance 2 for @nodes: + backend pool k8s/k8s
  web is failed: Cannot read publicIPAddresses: HTTP 500
`);
});

test("sharers keep each other's ports and deny rule", () => {
  const model = cluster(
    {},
    svc("a", { ...on("x"), ...DENY }, { ...FRIENDS, ...ports(80, 81) }),
    svc("b", { ...on("x"), ...DENY }, { ...FRIENDS, ...ports(82) }),
  );
  model.put({ ...svc("b", { ...on("x"), ...DENY }, { ...FRIENDS, ...ports(82) }), hasFinalizer: false });
  expect(play(model, gone("a", on("x")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for a: - rule Allow Tcp 80, 81 from 192.0.2.0/24 to 203.0.113.1
  2. PUT load balancer k8s for a
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - rule <a>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
       - probe <a>-TCP-81: Tcp 30081 every 5 s
  a is released
  b is waiting: the finalizer to be added
`);
});

test("a sharer that is edited before it is served keeps its rules, and waits for a write that did not know of it", () => {
  const model = cluster({}, svc("a", on("x")));
  const b = () => svc("b", { ...on("x"), ...DENY }, { ...FRIENDS, ...ports(81) });
  next(model, b());
  model.history = { hasOlderWrite: (uid) => uid === uidOf("b") };
  expect(play(model, b())).toMatchInlineSnapshot(`
    a is ready at 203.0.113.1
    b is waiting: an earlier change to finish
  `);
  model.history = { predates: (id, uid) => id === GROUP_ID.toLowerCase() && uid === uidOf("b") };
  expect(play(model)).toMatchInlineSnapshot(`
    a is ready at 203.0.113.1
    b is waiting: security group nsg
  `);
});

test("a rule that was edited by hand is put right", () => {
  const model = cluster({}, svc("a"), svc("b", DENY, { ...FRIENDS, ...ports(81) }));
  model.edit(
    GROUP_ID,
    ({
      properties: {
        securityRules: [a, b, deny],
      },
    }) => {
      a.properties.destinationPortRanges.push("22");
      b.properties.direction = "Outbound";
      deny.properties.protocol = "Udp";
    },
  );
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for a b
       ~ rule destinationPortRange -22
       ~ rule direction Outbound -> Inbound
       ~ rule protocol Udp -> *
  a is ready at 240.0.0.1
  b is ready at 240.0.0.2
`);
});

test("a missing security group fails every Service, and blocks no deletion", () => {
  const model = cluster({}, svc("old"));
  model.edit(GROUP_ID, () => null);
  expect(play(model, svc("new", INTERNAL), gone("old"))).toMatchInlineSnapshot(`
  1. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  1. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  3. DELETE load balancer k8s for old
       - frontend <old>: public IP k8s-<old>
       - rule <old>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <old>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  4. DELETE public IP k8s-<old> for old: - 240.0.0.1, for default/old
  old is released
  new is failed: Security group networkSecurityGroups/nsg does not exist. Create it, or correct securityGroupName and securityGroupResourceGroup.
  rechecks networkSecurityGroups/nsg
`);
});

test("a busy security group holds back the Services that have rules, and no other", () => {
  const model = cluster(
    {},
    svc("web"),
    svc("inner", INTERNAL),
    svc("guarded", { ...INTERNAL, ...DENY }, FRIENDS),
  );
  model.setState(GROUP_ID, "Updating");
  expect(
    play(
      model,
      svc("inner", INTERNAL, ports(81)),
      svc("guarded", { ...INTERNAL, ...DENY }, { ...FRIENDS, ...ports(81) }),
    ),
  ).toMatchInlineSnapshot(`
    1. PUT load balancer k8s-internal for inner
         - rule <inner>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
         + rule <inner>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
         - probe <inner>-TCP-80: Tcp 30080 every 5 s
         + probe <inner>-TCP-81: Tcp 30081 every 5 s
    web is waiting: security group nsg, which is in the Updating state
    inner is ready at 240.0.0.2
    guarded is waiting, overexposed: security group nsg, which is in the Updating state
    rechecks networkSecurityGroups/nsg
    times close guarded: 120 s
  `);
});

test("a Failed security group is written again, without what its culprit added", () => {
  const model = cluster({}, svc("good"), svc("bad", {}, FRIENDS));
  const before = model.find(GROUP_ID);
  model.put(svc("bad", {}, { ...FRIENDS, ...ports(80, 666) }));
  model.settle();
  model.setState(GROUP_ID, "Failed", { before });
  model.history = refusing(GROUP_ID, uidOf("bad"));
  expect(next(model, svc("new", on("x")))).toMatchInlineSnapshot(`
  good is waiting: security group nsg, which is in the Failed state
  bad is failed: Azure refused.
  new is waiting: security group nsg, which is in the Failed state
  1. PUT security group nsg for new @repair
       - rule Allow Tcp 666, 80 from 192.0.2.0/24 to 240.0.0.2
       ~ rule destinationAddressPrefix +203.0.113.1
       + rule Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.2
  1. PUT load balancer k8s for new
       + frontend <new>: public IP x
       + rule <new>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <new>-TCP-80: Tcp 30080 every 5 s
`);
  expect(play(model)).toMatchInlineSnapshot(`
  good is ready at 240.0.0.1
  bad is failed: Azure refused.
  new is ready at 203.0.113.1
`);
});

test("a Failed security group keeps the finalizer on until it is repaired", () => {
  const model = cluster({}, svc("web"), svc("other"));
  model.setState(GROUP_ID, "Failed");
  model.history = refusing(GROUP_ID, "@repair", uidOf("web"));
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  web is failed, overexposed: Azure refused.
    Warning UpdateLoadBalancerFailed
  other is waiting: security group nsg, which is in the Failed state
`);
});

test("the cluster's tags go on the security group and the load balancer, and a refusal is told once", () => {
  const model = cluster({}, svc("a"), svc("b"));
  model.config = { ...model.config, tags: "env=test" };
  const refused = (id, requester) => !id.includes("publicip") && requester === "@upkeep";
  model.history = {
    failure: (id, requester) => (refused(id, requester) ? `No tags on ${id.split("/").at(-1)}.` : undefined),
    selectBatch: (id, asking) => asking.filter((requester) => !refused(id, requester)),
  };
  expect(play(model, svc("b", {}, ports(81)))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<a> for @upkeep: + tag env: test
  1. PUT public IP k8s-<b> for @upkeep: + tag env: test
  1. PUT security group nsg for b
       ~ rule destinationAddressPrefix -240.0.0.2
       + rule Allow Tcp 81 from Internet to 240.0.0.2
  1. PUT load balancer k8s for b
       - rule <b>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - probe <b>-TCP-80: Tcp 30080 every 5 s
       + probe <b>-TCP-81: Tcp 30081 every 5 s
  a is ready at 240.0.0.1
    Warning UpdateLoadBalancerFailed: No tags on nsg.
    Warning UpdateLoadBalancerFailed: No tags on k8s.
  b is ready at 240.0.0.2
`);
  model.history = {};
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for @upkeep: + tag env: test
  1. PUT load balancer k8s for @upkeep: + tag env: test
  a is ready at 240.0.0.1
  b is ready at 240.0.0.2
`);
});

test("the oldest Services get the room that the group has, and narrowing always fits", () => {
  const model = cluster({}, svc("a", {}, rangesOf(3000)));
  for (const item of [svc("b", on("x"), rangesOf(1001, 12)), svc("c", on("y"), rangesOf(1000, 13))])
    model.put(item);
  model.settle();
  const states = () => model.services.map(({ name }) => model.verdict(name).state);
  expect(states()).toEqual(["ready", "held", "ready"]);
  expect(model.verdict("b").message).toBe(
    "Security group nsg has no room for this Service: Azure's limit is 4000 source ranges. Use fewer or wider source ranges, or remove other rules.",
  );
  expect(model.flows().map(({ address }) => address)).toEqual([WEB, "203.0.113.2"]);
  model.put(svc("a", {}, rangesOf(2999, 14)));
  expect(model.settle().map(({ requesters }) => requesters)).toEqual([[uidOf("a")]]);
  expect(states()).toEqual(["ready", "held", "ready"]);
});

test("a group with 1,000 rules takes no more, but a Service may share one or exchange its own", () => {
  const model = cluster({}, svc("a"), svc("b", {}, ports(81)));
  seedRules(
    model,
    Array.from({ length: 998 }, (_, at) => securityRule(`theirs-${at}`, "*", "*", 22)),
  );
  expect(play(model, svc("b", {}, ports(82)), svc("c", on("x"), ports(83)), svc("d", on("y"))))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for b d
       - rule Allow Tcp 81 from Internet to 240.0.0.2
       ~ rule destinationAddressPrefix +203.0.113.2
       + rule Allow Tcp 82 from Internet to 240.0.0.2
  1. PUT load balancer k8s for b d
       + frontend <d>: public IP y
       - rule <b>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       + rule <b>-TCP-82: Tcp 82 to port 82 of pool k8s, floating IP
       + rule <d>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <b>-TCP-81: Tcp 30081 every 5 s
       + probe <b>-TCP-82: Tcp 30082 every 5 s
       + probe <d>-TCP-80: Tcp 30080 every 5 s
  a is ready at 240.0.0.1
  b is ready at 240.0.0.2
  c is held: Security group nsg has no room for this Service: Azure's limit is 1000 rules. Use fewer or wider source ranges, or remove other rules.
  d is ready at 203.0.113.2
`);
});

test("Services on node ports that cannot all fit are refused without being worked out", () => {
  const model = cluster({ config: BY_ADDRESS });
  seedRules(model, [
    securityRule(
      "k8s-azure-lb_theirs",
      "*",
      Array.from({ length: 3997 }, (_, at) => `172.16.${at >> 8}.${at & 255}`),
      22,
    ),
  ]);
  for (const item of [svc("a", DIRECT, ports(81)), svc("b", DIRECT, ports(82))]) model.put(item);
  model.settle();
  expect(play(model)).toMatchInlineSnapshot(`
  a is ready at 240.0.0.1
  b is held: Security group nsg has no room for this Service: Azure's limit is 4000 destinations. Use fewer or wider source ranges, or remove other rules.
`);
  Object.assign(model, {
    nodes: [0, 1, 2, 3].map((at) => node(at)),
    history: { seenAt: (uid) => (/node-[23]/.test(uid) ? 1 : 0) },
  });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes/10.0.0.6 @nodes/10.0.0.7
       + member 10.0.0.6 of pool k8s: node-2
       + member 10.0.0.7 of pool k8s: node-3
  a is held at 240.0.0.1: Security group nsg has no room for this Service: Azure's limit is 4000 destinations. Use fewer or wider source ranges, or remove other rules.
  b is held: Security group nsg has no room for this Service: Azure's limit is 4000 destinations. Use fewer or wider source ranges, or remove other rules.
`);
});

const old = (owner, source, to = WEB, port = 80) =>
  securityRule(
    `${owner}-TCP-${port}-${source.replace("/", "_")}`,
    source === "deny_all" ? "*" : source,
    to,
    port,
    source === "deny_all" ? { access: "Deny" } : {},
  );
const HALVES = ["192.0.2.0/25", "192.0.2.128/25"];

test("rules as old Go releases named them stay while they are right, and are replaced in one write", () => {
  const model = cluster({}, svc("web", DENY, FRIENDS), svc("a"), svc("b"));
  seedRules(
    model,
    [
      ...[...HALVES, "deny_all"].map((source) => old(prefixOf("web"), source)),
      old("shared", "Internet", ["240.0.0.2", "240.0.0.3"]),
    ],
    { replace: true },
  );
  expect(model.settle()).toEqual([]);
  expect(play(model, svc("web", DENY, { ...FRIENDS, ...ports(80, 81) }), gone("a"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web a
       - rule <web>-TCP-80-192.0.2.0_25: Allow Tcp 80 from 192.0.2.0/25 to 240.0.0.1
       - rule <web>-TCP-80-192.0.2.128_25: Allow Tcp 80 from 192.0.2.128/25 to 240.0.0.1
       - rule <web>-TCP-80-deny_all: Deny Tcp 80 from * to 240.0.0.1
       ~ rule shared-TCP-80-Internet: destinationAddressPrefix -240.0.0.2
       + rule Allow Tcp 80, 81 from 192.0.2.0/24 to 240.0.0.1
       + rule Deny * * from * to 240.0.0.1
  2. PUT load balancer k8s for web a
       - frontend <a>: public IP k8s-<a>
       - rule <a>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <web>-TCP-81: Tcp 81 to port 81 of pool k8s, floating IP
       - probe <a>-TCP-80: Tcp 30080 every 5 s
       + probe <web>-TCP-81: Tcp 30081 every 5 s
  3. DELETE public IP k8s-<a> for a: - 240.0.0.2, for default/a
  a is released
  web is ready at 240.0.0.1
  b is ready at 240.0.0.3
`);
});

test("an old deny rule that covers only some ports is completed", () => {
  const model = cluster({}, svc("web", DENY, { ...FRIENDS, ...ports(80, 81) }));
  seedRules(
    model,
    [
      old(prefixOf("web"), "192.0.2.0/24"),
      old(prefixOf("web"), "192.0.2.0/24", WEB, 81),
      old(prefixOf("web"), "deny_all"),
    ],
    { replace: true },
  );
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule <web>-TCP-80-192.0.2.0_24: Allow Tcp 80 from 192.0.2.0/24 to 240.0.0.1
       - rule <web>-TCP-81-192.0.2.0_24: Allow Tcp 81 from 192.0.2.0/24 to 240.0.0.1
       - rule <web>-TCP-80-deny_all: Deny Tcp 80 from * to 240.0.0.1
       + rule Allow Tcp 80, 81 from 192.0.2.0/24 to 240.0.0.1
       + rule Deny * * from * to 240.0.0.1
  web is ready at 240.0.0.1
`);
});

test("an old rule for any destination is narrowed to its own Service's", () => {
  const model = cluster({}, svc("web"));
  seedRules(
    model,
    [
      securityRule(`${prefixOf("web")}-80-Internet`, "Internet", "*", 80),
      securityRule("shared-TCP-22-admins", "192.0.2.0/24", WEB, 22),
      old(prefixOf("twin"), "Internet", "198.51.100.9"),
    ],
    { replace: true },
  );
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT security group nsg for web
       - rule <web>-80-Internet: Allow Tcp 80 from Internet to *
       + rule Allow Tcp 80 from Internet to 240.0.0.1
  web is ready at 240.0.0.1
`);
});
