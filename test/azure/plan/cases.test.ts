// Situations that random stories seldom reach.
import { expect, test } from "vitest";
import { toNode } from "../../../controller/cluster/node.ts";
import { GROUP_ID, Model, NETWORK, node, resource, SCALE_SETS, service } from "./model.ts";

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
  const history = { departed: [{ ...node(1), uid: "earlier" }] };
  expect(model.settle({ history })).toEqual([]);
  model.nodes = [node(0)];
  model.settle({ history });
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

test("a stray address is left at a takeover and removed later, but another cluster's never is", () => {
  const properties = {
    priority: 500,
    access: "Allow",
    direction: "Inbound",
    protocol: "Tcp",
    sourcePortRange: "*",
    sourceAddressPrefix: "Internet",
  };
  const rule = {
    name: "k8s-azure-lb_allow_IPv4_x",
    properties: {
      ...properties,
      destinationPortRanges: ["80"],
      destinationAddressPrefixes: ["192.0.2.1", "192.0.2.2"],
    },
  };
  const theirs = resource(
    `${NETWORK}/publicIPAddresses/theirs`,
    { ipAddress: "192.0.2.2" },
    { tags: { "k8s-azure-cluster-name": "k8s-2" } },
  );
  const model = new Model({ resources: [resource(GROUP_ID, { securityRules: [rule] }), theirs] });
  expect(model.settle({ history: { tidy: false } })).toEqual([]);
  model.settle();
  expect(model.securityRules.map((item) => item.properties.destinationAddressPrefix)).toEqual(["192.0.2.2"]);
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
  expect(model.plan({ shaken: [id.toLowerCase()] }).writes.map((write) => write.id)).toEqual([id]);
});
