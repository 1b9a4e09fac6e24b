// Which nodes are in a pool, and who waits for them.
import { expect, test } from "vitest";
import { plan } from "../../../controller/azure/plan/plan.ts";
import { Model, NETWORK, nic, node, resource, SCALE_SETS, vm, vmNode, VMS, withVms } from "./model.ts";
import {
  BY_ADDRESS,
  cluster,
  DIRECT,
  DUAL,
  gone,
  instance,
  INTERNAL,
  LB,
  next,
  on,
  play,
  refusing,
  svc,
  uidOf,
} from "./story.ts";

const POOL = `${LB}/backendAddressPools/k8s`;
const EXCLUDED = { "node.kubernetes.io/exclude-from-external-load-balancers": "" };
const CONTROL_PLANE = { "node-role.kubernetes.io/control-plane": "" };
const web = () => svc("web", on("x"));
const late = (...uids) => ({ seenAt: (uid) => (uids.includes(uid) ? 1 : 0) });
const several = (first = {}, second = {}) => ({
  ...BY_ADDRESS,
  multipleStandardLoadBalancerConfigurations: [
    { name: "k8s", primaryVMSet: "set0", ...first },
    { name: "edge", primaryVMSet: "other", ...second },
  ],
});
const membersOf = (model, name) =>
  model
    .find(`${NETWORK}/loadBalancers/${name}`)
    .properties.backendAddressPools[0].properties.loadBalancerBackendAddresses?.map((member) => member.name)
    .toSorted();
/** The load balancer is made, and so are these writes to the machines. */
function filling(model, ...written) {
  model.put(web());
  model.settle({
    history: {
      selectBatch: (id, asking) =>
        id.includes("/virtualmachines/") && !written.some((item) => item.toLowerCase() === id) ? [] : asking,
      waitedMs: () => 0,
    },
  });
  return model;
}

test("each node that is left out has its reason", () => {
  const nodes = [
    node(0, CONTROL_PLANE),
    node(1, EXCLUDED),
    node(2, { "kubernetes.azure.com/managed": "false" }),
    node(3, { "kubernetes.azure.com/resource-group": "other" }),
    { ...node(4), providerId: "rke2://x" },
    { ...node(5), providerId: "" },
    node(6),
    vmNode(7),
    vmNode(8),
  ];
  expect(play(cluster({ nodes, resources: [resource(`${VMS}/vm8`)] }), web())).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  web is ready at 203.0.113.1
    node-0 is a control-plane node (set excludeMasterFromStandardLB: false in the cloud config)
    node-1 has the label node.kubernetes.io/exclude-from-external-load-balancers (remove the label (kubectl label node NODE node.kubernetes.io/exclude-from-external-load-balancers-))
    node-2 has the label kubernetes.azure.com/managed=false
    node-3 is in another resource group (label kubernetes.azure.com/resource-group)
    node-4 has the provider ID "rke2://x", which is not an Azure VM's
    node-5 has no provider ID yet (run the node agent on it)
    node-6 has no VM in Azure
    node-7 has no VM in Azure
    node-8 has no primary network interface
  rechecks virtualMachines, virtualMachineScaleSets/set0/virtualMachines/6
`);
  expect(
    play(
      cluster({ config: BY_ADDRESS, nodes: [...nodes.slice(0, 3), { ...node(9), internalIps: [] }] }),
      web(),
    ),
  ).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  web is ready at 203.0.113.1
    node-0 is a control-plane node (set excludeMasterFromStandardLB: false in the cloud config)
    node-1 has the label node.kubernetes.io/exclude-from-external-load-balancers (remove the label (kubectl label node NODE node.kubernetes.io/exclude-from-external-load-balancers-))
    node-2 has the label kubernetes.azure.com/managed=false
    node-9 has no IPv4 InternalIP
`);
});

test.each([{}, BY_ADDRESS])("control-plane nodes join if the config says so, with %j", (config) => {
  const joined = (excludeMasterFromStandardLB) =>
    !cluster(
      { config: { ...config, excludeMasterFromStandardLB }, nodes: [node(0, CONTROL_PLANE)] },
      web(),
    ).verdict("web").noBackends;
  expect([joined(true), joined(false)]).toEqual([false, true]);
});

test("a machine that cannot join now is left out, and looked at again", () => {
  const model = cluster({ nodes: [node(0), node(1), node(2), vmNode(4)], resources: vm(4) });
  model.edit(
    instance(0),
    ({ properties }) => (properties.instanceView = { statuses: [{ code: "PowerState/deallocated" }] }),
  );
  model.edit(instance(1), ({ properties }) => (properties.provisioningState = "Deleting"));
  model.edit(instance(2), ({ properties }) =>
    properties.networkProfileConfiguration.networkInterfaceConfigurations[0].properties.ipConfigurations.shift(),
  );
  model.edit(nic(4), ({ properties }) => (properties.provisioningState = "Failed"));
  model.edit(`${SCALE_SETS}/set1`, ({ properties }) => (properties.provisioningState = "Deleting"));
  model.history = refusing(nic(4), "@nodes");
  expect(play(model, web())).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  web is ready at 203.0.113.1
    node-0 has a VM that is not running (start the VM)
    node-1 has a VM that is being deleted
    node-2 has no IPv4 address on its primary network interface
    node-4 has a network interface in the Failed state (repair interface nic4)
  rechecks virtualMachineScaleSets/set0/virtualMachines/0, virtualMachineScaleSets/set1/virtualMachines/1, virtualMachineScaleSets/set0/virtualMachines/2, networkInterfaces/nic4
`);
});

test("a Failed interface is repaired, and then joins", () => {
  const model = cluster({ nodes: [node(0), vmNode(4)], resources: vm(4) });
  model.edit(nic(4), ({ properties }) => (properties.provisioningState = "Failed"));
  expect(play(model, web()).story.match(/nic4.*/g)).toEqual([
    "nic4 for @nodes: as it is",
    "nic4 for @nodes: + backend pool k8s/k8s",
  ]);
});

test("an interface may be behind one public and one internal load balancer", () => {
  const other = (id, properties) =>
    resource(id, { frontendIPConfigurations: [{ name: "main", properties }] });
  const egress = other(`${NETWORK}/loadBalancers/egress`, {
    publicIPAddress: { id: `${NETWORK}/publicIPAddresses/y` },
  });
  const api = other(`${NETWORK.replace("/rg/", "/net/")}/loadBalancers/api`, { subnet: { id: "subnet" } });
  const behind = ({ id }) => ({ pools: [`${id}/backendAddressPools/theirs`] });
  const options = withVms({ resources: [egress, api, ...vm(0, behind(egress)), ...vm(1, behind(api))] });
  const joins = (model) => (
    model.put(web()),
    model.put(svc("inner", INTERNAL)),
    model
      .settle()
      .filter(({ kind }) => kind === "network interface")
      .map(
        ({ id, body }) =>
          `${id.at(-1)} ${body.properties.ipConfigurations[0].properties.loadBalancerBackendAddressPools.at(-1).id.split("/").at(-3)}`,
      )
  );
  expect(joins(cluster(options)).toSorted()).toEqual(["0 k8s-internal", "1 k8s"]);
  const blind = Object.assign(cluster(options), { reads: { api: 403 } });
  expect(joins(blind)).toEqual(["0 k8s-internal"]);
  expect(blind.verdict("web").noBackends).toEqual([
    {
      exclusions: [
        { reason: "is behind another load balancer, egress", remedy: "take it out of the pools of egress" },
      ],
      node: "node-0",
    },
    {
      exclusions: [
        { reason: "is behind another load balancer, api", remedy: "take it out of the pools of api" },
      ],
      node: "node-1",
    },
  ]);
  expect(Object.assign(blind, { reads: { api: "slow" } }).verdict("web").state).toBe("waiting");
});

test("the first Service waits for the nodes that were there, but not for later ones, and not for ever", () => {
  const model = filling(cluster(), instance(0));
  const after = (history) => model.verdict("web", history);
  expect(next(Object.assign(model, { history: { selectBatch: () => [] } }))).toMatchInlineSnapshot(`
  web is waiting: nodes to join backend pool k8s (node node-1: scale set instance 1)
  times stragglers loadBalancers/k8s/backendAddressPools/k8s: 15 s
  times slow loadBalancers/k8s/backendAddressPools/k8s 0: 300 s
`);
  expect([after(late("node-1")).state, after({ waitedMs: () => 14_999 }).state]).toEqual([
    "ready",
    "waiting",
  ]);
  expect(
    [after({ waitedMs: () => 15_000 }), after({ waitedMs: () => 300_000 })].map(({ state, notices }) => [
      state,
      ...notices.map(({ reason }) => reason),
    ]),
  ).toEqual([["ready"], ["ready", "SlowLoadBalancer"]]);
});

test("an empty pool is waited for, whenever its nodes came", () => {
  const model = filling(cluster());
  expect(model.verdict("web", { ...late("node-0", "node-1"), waitedMs: () => 1e6 })).toMatchObject({
    state: "waiting",
    noBackends: undefined,
  });
  const { poolsBusy, awaited } = model.plan();
  expect([poolsBusy, awaited.get(uidOf("web"))]).toEqual([true, { id: instance(0), readOnly: false }]);
});

test("later Services need only that the pool has members, and one Service is told of a node that fails", () => {
  const model = cluster({}, web());
  Object.assign(model, {
    nodes: [node(0), node(1), node(2), node(3)],
    history: refusing(instance(2), "@nodes"),
  });
  model.setState(instance(3), "Updating");
  expect(play(model, svc("later", on("y")))).toMatchInlineSnapshot(`
  1. PUT security group nsg for later: ~ rule destinationAddressPrefix +203.0.113.2
  1. PUT load balancer k8s for later
       + frontend <later>: public IP y
       + rule <later>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <later>-TCP-80: Tcp 30080 every 5 s
  web is ready at 203.0.113.1
    Warning UpdateLoadBalancerFailed: Azure refused.
  later is ready at 203.0.113.2
  rechecks virtualMachineScaleSets/set1/virtualMachines/3
  times slow loadBalancers/k8s/backendAddressPools/k8s 0: 300 s
`);
});

test("a pool whose only node fails fails its Services", () => {
  const model = cluster({ nodes: [node(0)] });
  model.history = refusing(instance(0), "@nodes");
  expect(play(model, web())).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  web is failed: Azure refused.
`);
});

test("a model that is refused or unreadable keeps no instance out, and a slow read of it is waited for", () => {
  const model = cluster();
  model.history = refusing(`${SCALE_SETS}/set0`, "@nodes");
  expect(play(model, web())).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  2. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  2. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  3. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is ready at 203.0.113.1
    Warning UpdateLoadBalancerFailed: Azure refused.
`);
  const blind = Object.assign(cluster(), { reads: { virtualMachineScaleSets: "slow" } });
  expect(play(blind, web())).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  web is waiting: nodes to join backend pool k8s (node node-0: scale set instance 0)
`);
  blind.reads = { virtualMachineScaleSets: 403 };
  expect(play(blind)).toMatchInlineSnapshot(`
  1. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  1. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is ready at 203.0.113.1
    Warning UpdateLoadBalancerFailed: Cannot read virtualMachineScaleSets: HTTP 403
`);
});

test("a machine that cannot be read is not taken to be absent", () => {
  const model = cluster(withVms());
  model.reads = { virtualMachines: 500 };
  expect(play(model, svc("web", { ...on("x"), ...DIRECT }))).toMatchInlineSnapshot(`
    1. PUT load balancer k8s for web
         + frontend <web>: public IP x
         + rule <web>-TCP-80: Tcp 80 to port 30080 of pool k8s
         + probe <web>-TCP-80: Tcp 30080 every 5 s
         + backend pool k8s
    2. PUT security group nsg for web: + rule Allow Tcp 30080 from Internet to 10.0.0.4, 10.0.0.5
    web is failed: Cannot read virtualMachines: HTTP 500
  `);
  model.reads = { nic0: 500, nic1: "slow" };
  expect(play(model)).toMatchInlineSnapshot(`
  web is waiting: nodes to join backend pool k8s (node node-1: Azure to answer a read of nic1)
    Warning UpdateLoadBalancerFailed: Cannot read networkInterfaces/nic0: HTTP 500
`);
});

test("the instances of a scale set that is newer than the list wait for its model", () => {
  const model = cluster({ nodes: [node(0)] }, web());
  model.nodes = [node(0), node(1)];
  model.plan({ seenAt: (uid) => (uid === "node-1" ? 2 : 0) });
  const key = SCALE_SETS.toLowerCase();
  const items = new Map(model.input.observed.get(key).items);
  items.delete(`${key}/set1`);
  const written = (asOf) =>
    plan({ ...model.input, observed: new Map(model.input.observed).set(key, { items, asOf }) }).writes.map(
      ({ id }) => id,
    );
  expect(written(1)).toEqual([]);
  // A newer list that still lacks it holds nothing up.
  expect(written(3)).toEqual([instance(1)]);
});

test("a flexible scale set's model goes before its interfaces, unless it is in another group or vmType is standard", () => {
  const flexible = (id) => [
    ...vm(0, { virtualMachineScaleSet: { id } }),
    resource(id, { ...new Model().find(`${SCALE_SETS}/set0`).properties, orchestrationMode: "Flexible" }),
  ];
  const order = (id, config) => {
    const model = cluster({ config, nodes: [vmNode(0)], resources: flexible(id) });
    model.put(web());
    return model
      .settle({ pick: (count) => count - 1 })
      .map(({ kind }) => kind)
      .filter((kind) => !/load|security/.test(kind));
  };
  expect(order(`${SCALE_SETS}/flex`)).toEqual(["scale set", "network interface"]);
  expect([
    order(`${SCALE_SETS.replace("/rg/", "/other/")}/flex`),
    order(`${SCALE_SETS}/flex`, { vmType: "standard" }),
  ]).toEqual([["network interface"], ["network interface"]]);
});

test("a Windows Server 2019 model gets no IPv6 pool", () => {
  const model = cluster({ nodes: [node(0)] });
  model.edit(
    `${SCALE_SETS}/set0`,
    ({ properties }) =>
      (properties.virtualMachineProfile.storageProfile = {
        imageReference: { id: "/images/windows-2019-containerd/versions/17763.1.2" },
      }),
  );
  expect(play(model, svc("web", {}, DUAL))).toMatchInlineSnapshot(`
  1. PUT public IP k8s-<web> for web: + 240.0.0.1, for default/web
  1. PUT public IP k8s-<web>-IPv6 for web: + 100::2, for default/web
  2. PUT security group nsg for web
       + rule Allow Tcp 80 from Internet to 240.0.0.1
       + rule Allow Tcp 80 from Internet to 100::2
  2. PUT load balancer k8s for web
       + frontend <web>: public IP k8s-<web>
       + frontend <web>-IPv6: public IP k8s-<web>-IPv6
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + rule <web>-TCP-80-IPv6: Tcp 80 to port 80 of pool k8s-IPv6, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + probe <web>-TCP-80-IPv6: Tcp 30080 every 5 s
       + backend pool k8s
       + backend pool k8s-IPv6
  3. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  4. PUT scale set instance 0 for @nodes
       + backend pool k8s/k8s
       + backend pool k8s/k8s-ipv6
  web is ready at 240.0.0.1 100::2
`);
});

test("a machine that has joined is not written again while the load balancer has yet to show it", () => {
  const model = cluster({}, web());
  model.edit(
    LB,
    ({ properties }) => (properties.backendAddressPools[0].properties.backendIPConfigurations = []),
  );
  expect(play(model)).toMatchInlineSnapshot(`
  web is ready at 203.0.113.1
  rechecks loadBalancers, virtualMachineScaleSets/set0/virtualMachines/0, virtualMachineScaleSets/set1/virtualMachines/1
`);
  model.setState(instance(0), "Updating");
  model.setState(instance(1), "Failed");
  expect(next(model)).toMatchInlineSnapshot(`
  web is waiting: nodes to join backend pool k8s (node node-0: scale set instance 0, which is in the Updating state)
  1. PUT scale set instance 1 for @nodes: as it is
  rechecks loadBalancers, virtualMachineScaleSets/set0/virtualMachines/0
`);
});

test("a member's Failed interface is written again when Azure names it, and nobody else's", () => {
  const model = cluster(withVms({ resources: [...vm(0), ...vm(1), ...vm(10)] }), web());
  for (const at of [1, 10]) model.setState(nic(at), "Failed");
  const named = (at) =>
    model
      .plan({ unprovisioned: [`${nic(at)}/ipConfigurations/main`.toLowerCase()] })
      .writes.map(({ id }) => id);
  expect([named(0), named(1), named(10)]).toEqual([[], [nic(1)], []]);
});

test("excluded and deleted nodes leave, but not the last members, a stopped machine, or one that was never a Node", () => {
  const model = cluster({ nodes: [0, 1, 2, 3].map((at) => node(at)) }, web());
  model.edit(
    instance(2),
    ({ properties }) => (properties.instanceView = { statuses: [{ code: "PowerState/stopped" }] }),
  );
  model.nodes = [0, 1, 2, 3].map((at) => node(at, EXCLUDED));
  expect(model.settle()).toEqual([]);
  Object.assign(model, {
    nodes: [node(0, { "kubernetes.azure.com/resource-group": "other" }), node(2, EXCLUDED)],
    departed: [node(1)],
  });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  1. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  web is ready at 203.0.113.1
`);
});

test("a scale set whose nodes are all excluded leaves as a whole, if the config says so", () => {
  const nodes = (...labels) => labels.map((item, at) => node(at, item));
  const model = cluster(
    { config: { removeExcludedScaleSetsFromPools: true }, nodes: nodes({}, {}, {}, {}) },
    web(),
  );
  model.nodes = nodes(EXCLUDED, EXCLUDED, EXCLUDED, EXCLUDED);
  expect(model.settle()).toEqual([]);
  model.nodes = nodes(EXCLUDED, EXCLUDED, {}, EXCLUDED);
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  1. PUT scale set set1 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 1 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 3 for @nodes: - backend pool k8s/k8s
  web is ready at 203.0.113.1
`);
});

test("a load balancer is deleted only once no model or machine has its pool", () => {
  const model = cluster({ nodes: [node(0), vmNode(4)], resources: vm(4) }, web());
  const { networkProfileConfiguration } = model.find(instance(0)).properties;
  model.edit(instance(2), ({ properties }) => Object.assign(properties, { networkProfileConfiguration }));
  model.history = refusing(instance(2), "@nodes");
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT network interface nic4 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  web is failed: Azure refused.
`);
  model.history = {};
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set instance 2 for @nodes: - backend pool k8s/k8s
  2. DELETE load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  web is released
`);
  expect(play(cluster(withVms({ config: { vmType: "standard" } }), web()), gone("web")))
    .toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. DELETE load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  web is released
`);
});

test("a load balancer is not deleted while its machines cannot be read, or one is still leaving", () => {
  const model = cluster({ nodes: [node(0)] }, web());
  model.reads = { virtualMachineScaleSets: 500, "virtualMachines/0": "slow" };
  expect(play(model, gone("web"))).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: - rule Allow Tcp 80 from Internet to 203.0.113.1
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  web is failed: Cannot read virtualMachineScaleSets: HTTP 500
`);
  model.reads = {};
  const { networkProfileConfiguration } = model.find(instance(2)).properties;
  model.edit(instance(0), ({ properties }) =>
    Object.assign(properties, { networkProfileConfiguration, provisioningState: "Updating" }),
  );
  expect(play(model)).toMatchInlineSnapshot(`
  web is waiting: scale set instance 0, which is in the Updating state
  rechecks loadBalancers, virtualMachineScaleSets/set0/virtualMachines/0
`);
  model.setState(instance(0), "Failed");
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set instance 0 for @nodes: as it is
  2. DELETE load balancer k8s for web
       - frontend <web>: public IP x
       - rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       - probe <web>-TCP-80: Tcp 30080 every 5 s
       - backend pool k8s
  web is released
`);
});

test("a preconfigured pool is filled only if we made it", () => {
  const config = { preConfiguredBackendPoolLoadBalancerTypes: "all" };
  const model = cluster({ config });
  expect(play(model, web())).toMatchInlineSnapshot(`
  1. PUT security group nsg for web: + rule Allow Tcp 80 from Internet to 203.0.113.1
  1. PUT load balancer k8s for web
       + frontend <web>: public IP x
       + rule <web>-TCP-80: Tcp 80 to port 80 of pool k8s, floating IP
       + probe <web>-TCP-80: Tcp 30080 every 5 s
       + backend pool k8s
  web is ready at 203.0.113.1
    node-0 is not added, as preConfiguredBackendPoolLoadBalancerTypes is set (add it to pool k8s yourself)
    node-1 is not added, as preConfiguredBackendPoolLoadBalancerTypes is set (add it to pool k8s yourself)
`);
  model.history = { isFilling: (id) => id === POOL.toLowerCase() };
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  1. PUT scale set set1 for @nodes: + backend pool k8s/k8s
  2. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  2. PUT scale set instance 1 for @nodes: + backend pool k8s/k8s
  web is ready at 203.0.113.1
`);
});

test("a pool of addresses follows the nodes, but is never emptied", () => {
  const model = cluster({ config: BY_ADDRESS }, web());
  model.edit(LB, ({ properties }) => {
    const [pool] = properties.backendAddressPools;
    pool.properties = {
      loadBalancerBackendAddresses: pool.properties.loadBalancerBackendAddresses.map((member) => ({
        ...member,
        properties: { ...member.properties, virtualNetwork: { id: "theirs" } },
      })),
    };
  });
  model.nodes = [
    { ...node(0), name: "renamed" },
    { ...node(2), name: "node-0" },
  ];
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes @nodes/10.0.0.6
       - member 10.0.0.5 of pool k8s: node-1
       + member 10.0.0.6 of pool k8s: 10.0.0.6
  web is ready at 203.0.113.1
`);
  expect(model.find(LB).properties.backendAddressPools[0].properties).toEqual({
    loadBalancerBackendAddresses: [
      { name: "node-0", properties: { ipAddress: "10.0.0.4" } },
      { name: "10.0.0.6", properties: { ipAddress: "10.0.0.6" } },
    ],
    virtualNetwork: { id: "theirs" },
  });
  model.nodes = [];
  expect(model.settle()).toEqual([]);
});

test("an address that Azure refuses keeps no other node out, and a refused removal none", () => {
  const model = cluster({ config: BY_ADDRESS }, web());
  Object.assign(model, {
    nodes: [node(1), node(2), { ...node(3), name: "node-0" }],
    history: refusing(POOL, "@nodes/10.0.0.6", "@nodes"),
  });
  expect(play(model)).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes/10.0.0.7: + member 10.0.0.7 of pool k8s: 10.0.0.7
  web is ready at 203.0.113.1
    Warning UpdateLoadBalancerFailed: Azure refused.
`);
});

test("a pool of addresses is not written while its load balancer is busy", () => {
  const model = cluster({ config: BY_ADDRESS }, web());
  model.nodes = [node(0), node(2)];
  model.setState(LB, "Updating");
  expect(play(model)).toMatchInlineSnapshot(`
  web is waiting: load balancer k8s, which is in the Updating state
  rechecks loadBalancers
  times slow loadBalancers/k8s/backendAddressPools/k8s 0: 300 s
`);
});

test("a pool of addresses holds 5,000 nodes", () => {
  const nodes = Array.from({ length: 5001 }, (_, at) => ({
    ...node(0),
    name: `n${at}`,
    internalIps: [`10.${100 + Math.floor(at / 100)}.${100 + (at % 100)}.1`],
  }));
  const model = cluster({ config: BY_ADDRESS, nodes: [nodes[5000]] }, web());
  model.nodes = nodes.toReversed();
  const { writes, pools } = model.plan();
  expect(writes[0].body.properties.loadBalancerBackendAddresses).toHaveLength(5000);
  expect(pools.describe()[0].exclusions(nodes[4999])).toEqual([
    { reason: "does not fit: Azure's limit is 5000 pool members" },
  ]);
});

test("a node that is going is drained, if the config says so", () => {
  const going = [
    { ...node(0), taints: [{ key: "node.kubernetes.io/out-of-service" }] },
    { ...node(1), scheduledEvent: "Preempt" },
    { ...node(2), scheduledEvent: "Terminate" },
    { ...node(3), scheduledEvent: "Reboot" },
  ];
  const well = going.map((_, at) => node(at));
  expect(
    Object.assign(cluster({ config: BY_ADDRESS, nodes: well }, web()), { nodes: going }).settle(),
  ).toEqual([]);
  const model = cluster({ config: { ...BY_ADDRESS, drainNodesWithAdminState: true }, nodes: well }, web());
  expect(play(Object.assign(model, { nodes: going }))).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes
       ~ member 10.0.0.4 of pool k8s: adminState None -> Down
       ~ member 10.0.0.5 of pool k8s: adminState None -> Down
       ~ member 10.0.0.6 of pool k8s: adminState None -> Down
  web is ready at 203.0.113.1
`);
  expect(play(Object.assign(model, { nodes: well }))).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes
       ~ member 10.0.0.4 of pool k8s: adminState Down -> None
       ~ member 10.0.0.5 of pool k8s: adminState Down -> None
       ~ member 10.0.0.6 of pool k8s: adminState Down -> None
  web is ready at 203.0.113.1
`);
});

test("a pool changes its kind of member, in either direction", () => {
  const model = cluster({ nodes: [node(0)] }, web());
  const using = (config) => Object.assign(model, { config: new Model({ config }).config });
  expect(play(using(BY_ADDRESS))).toMatchInlineSnapshot(`
  1. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  2. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  3. PUT backend pool k8s for @nodes/10.0.0.4: + member 10.0.0.4 of pool k8s: node-0
  web is ready at 203.0.113.1
`);
  expect(play(using({}))).toMatchInlineSnapshot(`
  1. PUT backend pool k8s for @nodes: - member 10.0.0.4 of pool k8s: node-0
  2. PUT scale set set0 for @nodes: + backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: + backend pool k8s/k8s
  web is ready at 203.0.113.1
`);
  expect(using(several()).settle()).toEqual([]);
  expect(play(using({ ...BY_ADDRESS, enableMigrateToIPBasedBackendPoolAPI: true }))).toMatchInlineSnapshot(`
  1. POST backend pool migrateToIpBased for @nodes: as it is
  2. PUT backend pool k8s for @nodes/10.0.0.4: + member 10.0.0.4 of pool k8s: node-0
  2. PUT scale set set0 for @nodes: - backend pool k8s/k8s
  3. PUT scale set instance 0 for @nodes: - backend pool k8s/k8s
  web is ready at 203.0.113.1
`);
});

test("a conversion in place is waited for until every interface has its address", () => {
  const model = cluster({}, web());
  model.config = new Model({ config: { ...BY_ADDRESS, enableMigrateToIPBasedBackendPoolAPI: true } }).config;
  expect(model.plan().writes).toMatchObject([
    { method: "POST", id: `${LB}/migrateToIpBased`, body: { pools: ["k8s"] }, etag: undefined },
  ]);
  model.edit(
    LB,
    ({ properties }) =>
      (properties.backendAddressPools[0].properties.loadBalancerBackendAddresses = [
        { name: "node-0", properties: { ipAddress: "10.0.0.4" } },
      ]),
  );
  expect(play(model)).toMatchInlineSnapshot(`
  web is ready at 203.0.113.1
  rechecks loadBalancers
  times slow loadBalancers/k8s/backendAddressPools/k8s 0: 300 s
`);
});

test("with several load balancers, a node goes by its set, then by selectors, then to the smallest pool, and stays", () => {
  const nodes = [0, 1, 3, 5, 7].map((at) => node(at));
  const model = cluster({ config: several(), nodes }, svc("a"), svc("b"));
  const spread = () => [membersOf(model, "k8s"), membersOf(model, "edge")];
  expect(spread()).toEqual([
    ["node-0", "node-3", "node-7"],
    ["node-1", "node-5"],
  ]);
  model.nodes = [node(1), node(3), node(5), node(7), node(9), node(2)];
  model.settle();
  expect(spread()).toEqual([
    ["node-2", "node-3", "node-7"],
    ["node-1", "node-5", "node-9"],
  ]);
  model.config = new Model({
    config: several({}, { nodeSelector: { matchLabels: { tier: "edge" } } }),
  }).config;
  model.nodes = [node(1), node(3, { tier: "edge" }), node(2, { tier: "edge" })];
  model.settle();
  expect(spread()).toEqual([["node-1", "node-2"], ["node-3"]]);
});

test("a node that no load balancer takes is named, and one whose VM cannot be read stays where it is", () => {
  const selecting = (tier) => ({ nodeSelector: { matchLabels: { tier } } });
  const model = cluster(
    {
      config: several(selecting("a"), selecting("b")),
      nodes: [vmNode(0, { tier: "a" }), vmNode(2), vmNode(1)],
      resources: [...vm(0), ...vm(1), ...vm(2)],
    },
    svc("a"),
    svc("b"),
  );
  expect(play(model)).toMatchInlineSnapshot(`
  a is ready at 240.0.0.1
    Warning FailedToFindLoadBalancerForNode: No load balancer takes node node-1, node-2. Check each entry's nodeSelector and primaryVMSet.
  b is ready at 240.0.0.2
    Warning FailedToFindLoadBalancerForNode: No load balancer takes node node-1, node-2. Check each entry's nodeSelector and primaryVMSet.
    node-0 is not assigned to this load balancer (give this one's primaryVMSet or nodeSelector a match for it)
    node-2 is not assigned to this load balancer (give this one's primaryVMSet or nodeSelector a match for it)
    node-1 is not assigned to this load balancer (give this one's primaryVMSet or nodeSelector a match for it)
`);
  model.config = new Model({ config: several(selecting("a"), { primaryVMSet: "avset" }) }).config;
  model.edit(
    `${VMS}/vm0`,
    ({ properties }) => (properties.availabilitySet = { id: "/availabilitySets/avset" }),
  );
  model.settle();
  expect([membersOf(model, "k8s"), membersOf(model, "edge")]).toEqual([[], ["node-0", "node-1", "node-2"]]);
  Object.assign(model, { reads: { virtualMachines: 500 }, nodes: [...model.nodes, vmNode(3)] });
  expect(play(model)).toMatchInlineSnapshot(`
  a is failed: Cannot read virtualMachines: HTTP 500
  b is ready at 240.0.0.2
    Warning UpdateLoadBalancerFailed: Cannot read virtualMachines: HTTP 500
`);
});

test("a node also leaves a pool that no Service uses", () => {
  const idle = resource(`${NETWORK}/loadBalancers/edge`, {
    backendAddressPools: [
      {
        name: "k8s",
        properties: {
          loadBalancerBackendAddresses: [{ name: "node-0", properties: { ipAddress: "10.0.0.4" } }],
        },
      },
    ],
  });
  const model = cluster({
    config: several({}, { allowServicePlacement: false }),
    resources: [idle, { ...idle, id: `${NETWORK}/loadBalancers/theirs`, name: "theirs" }],
  });
  expect(membersOf(model, "edge")).toEqual(["node-0"]);
  model.put(web());
  model.settle();
  expect(["k8s", "edge", "theirs"].map((name) => membersOf(model, name))).toEqual([
    ["node-0"],
    ["node-1"],
    ["node-0"],
  ]);
});

test("a Service that waits for its public IP stays bound for its load balancer, while that takes it", () => {
  const model = cluster({ config: several() }, svc("a"), svc("b"));
  const boundFor = (name) =>
    model.step().models.find(({ service }) => service.name === name).desired.loadBalancer.name;
  for (const name of ["c", "d"]) model.put(svc(name));
  expect(["c", "d"].map(boundFor)).toEqual(["edge", "k8s"]);
  // A new choice would now give it the other one.
  model.remove("c");
  expect(boundFor("d")).toBe("k8s");
  model.put(svc("d", { "azure-load-balancer-configurations": "edge" }));
  expect(boundFor("d")).toBe("edge");
});
