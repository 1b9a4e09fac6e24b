// Situations that random stories seldom reach.
import { expect, test } from "vitest";
import { toNode } from "../../../controller/cluster/node.ts";
import { Model, NETWORK, node, resource, SCALE_SETS, service, userIp } from "./model.ts";

const members = (model, name = "k8s") => {
  const [{ properties }] = model.cloud.find(`${NETWORK}/loadBalancers/${name}`).properties
    .backendAddressPools;
  return (
    properties.loadBalancerBackendAddresses?.map((member) => member.name) ??
    properties.backendIPConfigurations.map(({ id }) => id.split("/")[10])
  );
};

test("a Node without a provider ID joins by its name", () => {
  const model = new Model();
  const [, instance] = model.seeded.find(([id]) => id.endsWith("/set1/virtualmachines/3"));
  instance.properties.osProfile = { computerName: "SET1000003" };
  model.nodes = [
    node(0),
    toNode({ metadata: { name: "set1000003" } }),
    toNode({ metadata: { name: "nowhere" } }),
  ];
  model.put(service("web"));
  model.settle();
  expect(members(model).toSorted()).toEqual(["0", "3"]);
  expect(model.verdict("web").state).toBe("ready");
});

test("a deleted Node's VM leaves the pool, unless the Node is back", () => {
  const model = new Model();
  model.put(service("web"));
  model.settle();
  model.departed = [{ ...node(1), uid: "earlier" }];
  expect(model.settle()).toEqual([]);
  model.nodes = [node(0)];
  model.settle();
  expect(members(model)).toEqual(["0"]);
});

test("new rules take priorities by protocol, and then by family", () => {
  const model = new Model();
  const ports = ["UDP", "TCP"].map((protocol) => ({ protocol, port: 53, nodePort: 30053 }));
  model.put(service("dns", { ports, ipFamilies: ["IPv6", "IPv4"] }));
  model.settle({ pick: () => 0 });
  const order = model.securityRules.map(
    ({ name, properties }) => `${properties.priority} ${properties.protocol} ${name.split("_")[2]}`,
  );
  expect(order).toEqual(["500 Tcp IPv4", "501 Tcp IPv6", "502 Udp IPv4", "503 Udp IPv6"]);
});

test("a load balancer that comes or goes moves no node until they are spread anew", () => {
  const entries = [
    { name: "k8s", primaryVMSet: "set0" },
    { name: "edge", primaryVMSet: "set1" },
  ];
  const model = new Model({
    config: {
      loadBalancerBackendPoolConfigurationType: "nodeIP",
      multipleStandardLoadBalancerConfigurations: entries,
    },
  });
  for (const name of ["web", "cdn"]) model.put(service(name));
  model.settle();
  expect([members(model), members(model, "edge")]).toEqual([["node-0"], ["node-1"]]);
  const { spreadOver } = model.plan();
  model.remove("cdn");
  model.settle({ history: { spreadOver } });
  expect(members(model)).toEqual(["node-0"]);
  model.settle();
  expect(members(model)).toEqual(["node-0", "node-1"]);
});

test("a model that our own write left Failed is written again", () => {
  const model = new Model();
  model.put(service("web"));
  model.settle();
  const id = `${SCALE_SETS}/set0`;
  model.cloud.find(id).properties.provisioningState = "Failed";
  expect(model.plan().writes).toEqual([]);
  expect(model.plan({ failedNodeWrites: [id.toLowerCase()] }).writes.map((write) => write.id)).toEqual([id]);
});

const ports = (...numbers) => numbers.map((port) => ({ port, nodePort: 30000 + port }));
const on = (name, more = {}) => ({ "azure-pip-name": name, ...more });
const BAD = { "azure-allowed-ip-ranges": "everyone" };
const withIps = (config = {}, ...more) =>
  new Model({ config, resources: [userIp("x", "203.0.113.1"), userIp("y", "203.0.113.2"), ...more] });

function removeAll(model) {
  for (const { name } of model.services) model.remove(name);
  model.settle();
  return [model.services, model.list("loadBalancers"), model.securityRules].flat();
}

test("an IP in another group is not ours for its tags alone", () => {
  const tags = { "k8s-azure-service": "default/web", "k8s-azure-cluster-name": "k8s" };
  const theirs = resource(
    `${NETWORK.replace("/rg/", "/other/")}/publicIPAddresses/k8s-a1`,
    { ipAddress: "192.0.2.9" },
    { tags },
  );
  const model = new Model({ resources: [theirs] });
  const everywhere = "/subscriptions/sub/providers/microsoft.network/publicipaddresses";
  model.cloud.learn(
    new Map([[everywhere, { items: new Map([[theirs.id.toLowerCase(), theirs]]), asOf: 1 }]]),
  );
  model.put(service("web"));
  expect(model.settle().map(({ id }) => id)).not.toContain(theirs.id);

  model.services = [{ ...model.services[0], ingress: [{ ip: "192.0.2.9" }] }];
  expect(model.settle()).toMatchObject([{ method: "DELETE", id: theirs.id }]);
});

test("a Service that waits for a read does not stop the pass", () => {
  const model = withIps();
  model.put(service("a", { annotations: on("x") }));
  model.settle();
  model.put(service("a", { annotations: on("y") }));
  model.put(service("b", { annotations: on("y"), ports: ports(81) }));
  model.plan();
  const links = `${NETWORK}/privateLinkServices`.toLowerCase();
  for (const [key, listing] of model.cloud.observed) listing.asOf = key === links ? 1 : 9;
  const seenAt = (uid) => (uid === model.services[1].uid ? 5 : 0);
  expect(model.verdict("b", { seenAt }).state).toBe("waiting");
});

test("a port without a rule cannot open a sharer's port", () => {
  const model = withIps();
  model.put(service("a", { annotations: on("x"), loadBalancerSourceRanges: ["192.0.2.0/24"] }));
  model.put(service("b", { annotations: on("x", { port_80_no_lb_rule: "true" }), ports: ports(80, 443) }));
  model.settle();
  expect(model.verdict("b")).toMatchObject({ state: "held", message: expect.stringContaining("default/a") });
  expect(model.admits("198.51.100.1", "203.0.113.1", "Tcp", 80)).toBe(false);
});

test("a held Service's rules on node ports follow the nodes", () => {
  const model = new Model();
  const annotations = {
    "azure-disable-load-balancer-floating-ip": "true",
    "azure-deny-all-except-load-balancer-source-ranges": "true",
  };
  model.put(service("web", { annotations, loadBalancerSourceRanges: ["192.0.2.0/24"] }));
  model.settle();
  model.put(service("web", { annotations, loadBalancerSourceRanges: ["192.0.2.0/33"] }));
  expect(model.settle()).toEqual([]);
  model.nodes = [...model.nodes, node(2)];
  expect(model.settle().map(({ kind }) => kind)).toEqual(["security group", "scale set instance"]);
  const admitted = ["192.0.2.1", "198.51.100.1", "10.0.8.1"].map((source) =>
    model.admits(source, "10.0.0.6", "Tcp", 30080),
  );
  expect(admitted).toEqual([true, false, false]);
});

test.each(["Updating", "Failed"])(
  "a new address on node ports is not shown before they are open, while the old load balancer is %s",
  (provisioningState) => {
    const model = new Model();
    const annotations = { "azure-disable-load-balancer-floating-ip": "true" };
    const internal = { "azure-load-balancer-internal": "true" };
    model.put(service("web", { annotations: { ...annotations, ...internal } }));
    model.settle();
    const changeOld = (change) =>
      model.edit(`${NETWORK}/loadBalancers/k8s-internal`, ({ properties }) => change(properties));
    changeOld((old) =>
      old.frontendIPConfigurations.push({ name: "theirs", properties: { privateIPAddress: "10.0.9.9" } }),
    );
    const seen = new Set();
    const look = () =>
      seen.add(`${model.verdict("web").state}, open: ${model.admits("192.0.2.1", "10.0.0.4", "Tcp", 30080)}`);

    let disturbed = false;
    model.put(service("web", { annotations }));
    model.settle({
      afterWrite({ id }) {
        if (id.endsWith("/k8s-internal") && !disturbed) {
          disturbed = true;
          changeOld((old) => (old.provisioningState = provisioningState));
        }
        look();
      },
    });
    // A failed operation is for the controller to repair.
    if (provisioningState === "Updating") changeOld((old) => (old.provisioningState = "Succeeded"));
    model.settle({ afterWrite: look });
    expect([disturbed, ...seen]).toEqual([true, "waiting, open: false", "ready, open: true"]);
  },
);

/** As when a rejected load balancer batch is split, to find the culprit. */
const keepingOut = ({ uid }) => ({
  selectBatch: (id, requesters) =>
    requesters.filter((requester) => requester !== uid || !id.includes("/loadbalancers/")),
});

test("the last Service can leave a load balancer while its successor is kept out of the write", () => {
  const model = withIps();
  model.put(service("old", { annotations: on("x") }));
  model.settle();
  const successor = service("new", { annotations: on("y") });
  model.put(successor);
  model.remove("old");
  model.settle({ history: keepingOut(successor) });
  expect(model.services.map(({ name }) => name)).toEqual(["new"]);
  model.settle();
  expect(model.verdict("new").state).toBe("ready");
});

test("a frontend is not left behind for a Service that wants it, and then goes elsewhere", () => {
  const model = withIps();
  model.put(service("stays", { annotations: on("y") }));
  model.put(service("old", { annotations: on("x") }));
  model.settle();
  const successor = service("new", { annotations: on("x"), ports: ports(81) });
  model.put(successor);
  model.remove("old");
  model.settle({ history: keepingOut(successor) });
  model.put(service("new"));
  model.settle();
  expect(removeAll(model)).toEqual([]);
});

test("a shared frontend goes when its last users move away together", () => {
  const model = withIps();
  const putAll = (names, ip) =>
    names.forEach((name) =>
      model.put(service(name, { annotations: on(ip), ports: ports(name.charCodeAt(0)) })),
    );
  putAll(["a", "b", "c"], "x");
  model.settle();
  model.remove("a");
  model.settle();
  putAll(["b", "c"], "y");
  model.settle();
  expect(removeAll(model)).toEqual([]);
});

test("a held Service that only pins an address keeps no frontend alive", () => {
  const model = withIps();
  model.put(service("a", { annotations: on("x") }));
  model.put(service("b", { annotations: on("x", BAD), ports: ports(81) }));
  model.settle();
  model.remove("a");
  model.settle();
  model.put(service("b"));
  model.settle();
  expect(removeAll(model)).toEqual([]);
});

test("naming an IP on someone else's load balancer never writes to that one", () => {
  const frontend = {
    name: "theirs",
    properties: { publicIPAddress: { id: `${NETWORK}/publicIPAddresses/x` } },
  };
  const theirs = resource(`${NETWORK}/loadBalancers/theirs`, { frontendIPConfigurations: [frontend] });
  const model = withIps({ tags: "env=test" }, theirs);
  model.put(service("web", { annotations: on("x") }));
  expect(model.verdict("web").state).toBe("held");
  expect(removeAll(model)).toEqual([theirs]);
});
