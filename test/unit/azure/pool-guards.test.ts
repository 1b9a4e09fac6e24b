// Who is taken out of a pool, who is not, and for which nodes a Service's node ports are opened.
import { describe, expect, test } from "vitest";
import { NETWORK, node, resource, SCALE_SETS, vm, vmNode, withVms } from "./model.ts";
import {
  access,
  after,
  BY_ADDRESS,
  cluster,
  DIRECT,
  DUAL,
  due,
  FRIENDS,
  gone,
  instance,
  INTERNAL,
  LB,
  on,
  ports,
  refusing,
  standing,
  svc,
  uidOf,
  upTo,
  waiting,
} from "./story.ts";

const POOL = `${LB}/backendAddressPools/k8s`;
const EXCLUDED = { "node.kubernetes.io/exclude-from-external-load-balancers": "" };
const UNMANAGED = { "kubernetes.azure.com/managed": "false" };
const LOCAL = { externalTrafficPolicy: "Local", healthCheckNodePort: 32000 };
const SEVERAL = {
  ...BY_ADDRESS,
  multipleStandardLoadBalancerConfigurations: [{ name: "k8s", primaryVMSet: "set0" }],
};
const FAR = SCALE_SETS.replace("/rg/", "/far/");
const [WEB, GONE] = [svc("web", on("x")), gone("web", on("x"))];
const unready = (item) => ({ ...item, ready: false });
const configure = (model, config) => Object.assign(model, { config: { ...model.config, ...config } });
const changePool = (model, change, at = 0) => (
  model.edit(LB, ({ properties }) => void change(properties.backendAddressPools[at].properties)),
  model
);
const reads = (model) =>
  model
    .plan()
    .needs.map(({ scope }) => scope.id.split("Microsoft.Compute/")[1])
    .filter(Boolean)
    .sort();
/** A history in which it is never the turn of a write to these. */
const holdingBack = (...ids) => ({
  selectBatch: (id, asking) => (ids.some((item) => item.toLowerCase() === id) ? [] : asking),
});

describe("node ports are opened for", () => {
  function backends(model, ...nodes) {
    model.nodes = nodes;
    const { pools, models } = model.plan();
    return pools.backendsOf(models[0]).map(({ name }) => name);
  }

  test.each([{}, BY_ADDRESS])("members and nodes that are about to join, ready or not, with %j", (config) => {
    const model = cluster({ config, nodes: [node(0)] }, WEB);
    expect(backends(model, unready(node(0)), unready(node(2)), node(3, EXCLUDED))).toEqual([
      "node-0",
      "node-2",
    ]);
  });

  test("no node that cannot join", () => {
    const model = cluster({ nodes: [node(0)] }, WEB);
    model.edit(instance(1), ({ properties }) => (properties.provisioningState = "Deleting"));
    expect(backends(model, node(0), node(1))).toEqual(["node-0"]);
  });

  test("only the members of a preconfigured pool", () => {
    const model = configure(cluster({ nodes: [node(0)] }, WEB), {
      preConfiguredBackendPoolLoadBalancerTypes: "all",
    });
    expect(backends(model, node(0), node(1))).toEqual(["node-0"]);
  });

  test.each([
    ["slow", { state: "waiting", message: "the list of VMs" }],
    [500, { state: "failed", message: expect.stringContaining("virtualMachines: HTTP 500") }],
  ])("no new node while the read of the VMs is %s", (status, verdict) => {
    const model = changePool(
      cluster({ nodes: [node(0)] }, svc("web", DIRECT, DUAL)),
      (pool) => (pool.backendIPConfigurations = []),
      1,
    );
    model.reads = { "Microsoft.Compute/virtualMachines": status };
    model.nodes.push(vmNode(4));
    expect([due(model), model.verdict("web")]).toMatchObject([[], verdict]);
  });
});

test("only a Service with rules at the nodes waits for the list of VMs", () => {
  const model = cluster({ nodes: [node(0)] }, WEB, svc("inner", { ...INTERNAL, ...DIRECT }));
  model.reads = { "Microsoft.Compute/virtualMachines": "slow" };
  model.nodes.push(vmNode(4));
  model.put(svc("new", { ...DIRECT, ...on("y") }, ports(81)));
  expect(["inner", "new"].map((name) => standing(model, name))).toEqual(["ready 240.0.0.1", "waiting"]);
});

test.each([
  ["a node's address", (model) => model.nodes.push(node(2)), "node node-2: load balancer k8s"],
  [
    "being cleared",
    (model) => configure(model, { loadBalancerBackendPoolConfigurationType: "nodeIPConfiguration" }),
    "backend pool k8s",
  ],
  [
    "its load balancer",
    (model) => model.setState(LB, "Deleting"),
    "load balancer k8s, which is in the Deleting state",
  ],
])("a pool that has long waited for %s says so", (_, change, cause) => {
  const model = cluster({ config: BY_ADDRESS }, WEB);
  change(model);
  expect(model.verdict("web", { waitedMs: () => Infinity }).notices).toMatchObject([
    { message: `Still waiting for nodes to join backend pool k8s (${cause}).` },
  ]);
});

describe("a new node does not join", () => {
  const withNewNode = (model, ...changes) => (model.nodes.push(node(2)), due(model, ...changes));
  const pointAt = (model, name) =>
    model.edit(LB, ({ properties }) => {
      properties.backendAddressPools.push({ name: "theirs", properties: {} });
      properties.loadBalancingRules[0].properties.backendAddressPool.id = `${LB}/backendAddressPools/${name}`;
    });

  test("for a Service that is leaving", () => {
    const model = upTo(LB, cluster({ config: BY_ADDRESS }, WEB), GONE);
    model.history = { hasOlderWrite: () => true };
    expect(withNewNode(model)).toEqual([]);
  });

  test.each(["theirs", "missing"])(
    "the pool %s that someone has pointed a failed Service's rule at",
    (name) => {
      const model = cluster({ config: BY_ADDRESS }, svc("web", DIRECT, LOCAL));
      pointAt(model, name);
      model.reads = { publicIPAddresses: 500 };
      expect(withNewNode(model).filter((line) => !line.includes("nsg"))).toEqual([]);
    },
  );

  test("a load balancer that is being deleted", () => {
    const model = cluster({}, WEB);
    model.setState(LB, "Deleting");
    expect([withNewNode(model), model.plan().poolsBusy]).toEqual([[], true]);
  });

  test("or is about to be", () => {
    const model = upTo(LB, cluster({ config: BY_ADDRESS }, WEB), GONE);
    model.history = { waitedMs: () => Infinity };
    expect(withNewNode(model, svc("new"))).toEqual(["PUT k8s-<new> for new", "DELETE k8s for web"]);
  });
});

test("a waiting Local Service that has no slice yet gets every node in its own pool, in its own family", () => {
  const model = cluster({ config: SEVERAL, nodes: [node(0)] }, svc("ipv6-app", {}, LOCAL));
  model.nodes.push(node(2));
  expect(due(model, waiting("ipv6-app", {}, LOCAL))).toEqual(["PUT default-ipv6-app for @nodes/10.0.0.6"]);
});

test("a Service that moves keeps its old address open until every node is behind the new one, whoever else is coming", () => {
  const model = cluster({}, svc("web", INTERNAL, FRIENDS));
  const { selectBatch } = holdingBack(instance(1));
  model.history = {
    selectBatch: (id, asking) => selectBatch(id, asking).filter((uid) => uid !== uidOf("new")),
  };
  after(model, svc("web", on("x"), FRIENDS), svc("new", on("y")));
  expect(access(model)).toEqual(["Allow Tcp 80 from 192.0.2.0/24 to 203.0.113.1,240.0.0.1"]);
});

describe("a pool is good enough to serve from", () => {
  test("once a machine has joined, although the load balancer has yet to show it", () => {
    const model = changePool(
      cluster({ nodes: [node(0)] }, WEB),
      (pool) => (pool.backendIPConfigurations = []),
    );
    model.nodes.push(node(2));
    expect(standing(model, "web")).toBe("ready 203.0.113.1");
  });

  test("once any address of any Service is served from it", () => {
    const model = cluster({ nodes: [node(0)] }, WEB, svc("dual", {}, DUAL));
    model.services = model.services.map((item, at) => ({ ...item, ingress: item.ingress.slice(0, at) }));
    model.nodes.push(node(2));
    expect(standing(model, "web")).toBe("ready 203.0.113.1");
  });
});

describe("before a load balancer is deleted", () => {
  /** Set 0 has the one node. The Service's security rule has gone. */
  function closed(options = {}) {
    const model = cluster({ nodes: [node(0)], ...options }, WEB);
    model.history = holdingBack(LB);
    after(model, GONE).history = {};
    return model;
  }
  const join = (model, at) =>
    model.edit(instance(at), (item) => (item.properties = model.find(instance(0)).properties));
  const unreported = (model) => changePool(model, (pool) => (pool.backendIPConfigurations = []));
  const written = (model) => model.settle().map(({ method, id }) => `${method} ${id.split("/").at(-1)}`);
  /** What one read shows, while the others show what is so. */
  const outdate = (model, scope, ...items) =>
    (model.cloud.observed.get(scope.toLowerCase()).items = new Map(
      items.map((item) => [item.id.toLowerCase(), item]),
    ));
  const USUAL = ["PUT set0", "PUT 0", "DELETE k8s"];

  test("only the instances of suspect scale sets are listed, and only those that hold the pool are read", () => {
    expect(reads(closed())).toEqual([
      "virtualMachineScaleSets",
      "virtualMachineScaleSets/set0/virtualMachines",
      "virtualMachineScaleSets/set0/virtualMachines/0",
    ]);
  });

  test("a flexible scale set is not asked for instances", () => {
    const model = closed();
    model.edit(`${SCALE_SETS}/set0`, ({ properties }) => (properties.orchestrationMode = "Flexible"));
    expect(reads(model)).not.toContain("virtualMachineScaleSets/set0/virtualMachines");
  });

  test.each([
    ["a pool of addresses", { config: BY_ADDRESS }],
    ["plain VMs", withVms({ config: { vmType: "standard" } })],
  ])("no scale set is read for %s", (_, options) => {
    expect(reads(closed(options))).toEqual([]);
  });

  test("an instance that is not reported is found by a Node in its scale set, even one that names another subscription", () => {
    const model = cluster({ nodes: [node(0)] }, WEB);
    join(model, 3);
    model.nodes.push({ ...node(1), providerId: node(1).providerId.replace("/sub/", "/other/") });
    model.put(GONE);
    expect(written(model)).toContain("PUT 3");
  });

  test("or by its model", () => {
    const model = unreported(cluster({ nodes: [node(0)] }, WEB));
    model.nodes = [];
    model.put(GONE);
    expect(written(model)).toEqual(["PUT nsg", ...USUAL]);
  });

  test.each([BY_ADDRESS, { vmType: "standard" }])(
    "scale sets leave although the config has become %j",
    (config) => {
      expect(written(configure(closed(), config))).toEqual(USUAL);
    },
  );

  test("an instance that its list lacks leaves because it is reported", () => {
    const model = configure(closed(), { vmType: "standard" });
    model.plan();
    outdate(model, `${SCALE_SETS}/set0/virtualMachines`);
    expect(written(model)).toEqual(USUAL);
  });

  test.each(["has left", "has gone"])("an instance that %s since it was listed is not waited for", (what) => {
    const model = closed();
    const left = model.find(instance(2));
    join(model, 2);
    model.plan();
    outdate(model, instance(2), ...(what === "has left" ? [left] : []));
    expect(written(model)).toEqual(USUAL);
  });

  test("the list of instances is waited for", () => {
    const model = closed();
    model.reads = { "set0/virtualMachines": "slow" };
    expect(written(model)).toEqual(["PUT set0", "PUT 0"]);
  });

  test("the group of a reported instance is searched too", () => {
    const member = { id: `${FAR}/far/virtualMachines/0/networkInterfaces/nic/ipConfigurations/main` };
    const model = changePool(closed(), (pool) => pool.backendIPConfigurations.push(member));
    expect(model.plan().needs.map(({ scope }) => scope.id)).toContain(FAR);
  });
});

describe("on the way from interfaces to addresses", () => {
  const REPORTED = [{ id: `${instance(0)}/networkInterfaces/nic/ipConfigurations/main` }];

  test("plain interfaces leave too", () => {
    expect(due(configure(cluster(withVms(), WEB), BY_ADDRESS))).toEqual([
      "PUT nic0 for @nodes",
      "PUT nic1 for @nodes",
    ]);
  });

  test("a machine that cannot leave is reported", () => {
    const model = configure(cluster({ nodes: [node(0)] }, WEB), BY_ADDRESS);
    model.history = refusing(instance(0), "@nodes");
    expect(model.verdict("web").notices).toMatchObject([{ message: "Azure refused." }]);
  });

  test.each([
    ["no address joins while the pool still shows an interface", 0, []],
    ["unless it has addresses already", 1, ["PUT k8s for @nodes/10.0.0.5"]],
  ])("%s", (_, addresses, writes) => {
    const model = changePool(cluster({ config: BY_ADDRESS }, WEB), (pool) => {
      pool.backendIPConfigurations = REPORTED;
      pool.loadBalancerBackendAddresses.length = addresses;
    });
    expect([due(model), model.plan().poolsBusy]).toEqual([writes, true]);
  });

  test.each([
    [false, []],
    [true, ["virtualMachineScaleSets"]],
  ])(
    "once there, with conversion in place %s, %j is read",
    (enableMigrateToIPBasedBackendPoolAPI, scopes) => {
      const model = cluster({ config: { ...BY_ADDRESS, enableMigrateToIPBasedBackendPoolAPI } }, WEB);
      expect([reads(model), model.plan().poolsBusy]).toEqual([scopes, false]);
    },
  );
});

describe("a pool of addresses", () => {
  const served = (...services) => cluster({ config: BY_ADDRESS }, ...services);

  test("is cleared for interfaces by a write that keeps all else", () => {
    const model = changePool(served(WEB), (pool) => (pool.novel = 1));
    expect(
      configure(model, { loadBalancerBackendPoolConfigurationType: "nodeIPConfiguration" }).plan().writes,
    ).toMatchObject([
      {
        id: POOL,
        body: { properties: { novel: 1, loadBalancerBackendAddresses: [] } },
        outdates: [{ id: `${NETWORK}/loadBalancers` }],
      },
    ]);
    model.history = refusing(POOL, "@nodes");
    expect(due(model)).toEqual([]);
  });

  test.each([
    ["@nodes", "waiting"],
    ["@nodes/10.0.0.4", "failed"],
  ])("that is empty and refuses %s leaves its Service %s, with the reason", (requester, expected) => {
    const model = changePool(served(WEB), (pool) => (pool.loadBalancerBackendAddresses = []));
    model.nodes = [node(0)];
    model.history = refusing(POOL, requester);
    const { state, message, notices } = model.verdict("web");
    expect([state, notices[0]?.message ?? message]).toEqual([expected, "Azure refused."]);
  });

  test("names a member by its IPv6 address while a refused removal keeps the node's name", () => {
    const model = served(svc("web", {}, { ipFamilies: ["IPv6"], ...ports(80) }));
    model.nodes = [{ ...node(0), internalIps: ["fd00::9"] }];
    model.history = refusing(`${POOL}-IPv6`, "@nodes");
    expect(model.plan().writes[0].body.properties.loadBalancerBackendAddresses.at(-1).name).toBe("fd00--9");
  });
});

describe("a machine", () => {
  const BY_NAME = { ...vmNode(1), name: "vm1", providerId: "" };
  test.each([
    ["leaves when its Node is no longer managed", [vmNode(1, UNMANAGED)], [], ["PUT nic1 for @nodes"]],
    ["stays when an unmanaged Node only has its name", [{ ...BY_NAME, labels: UNMANAGED }], [], []],
    ["stays when a deleted Node only had its name", [], [BY_NAME], []],
  ])("%s", (_, nodes, departed, writes) => {
    const model = Object.assign(cluster(withVms(), WEB), { nodes: [vmNode(0), ...nodes], departed });
    expect(due(model)).toEqual(writes);
  });
});

describe("the model of a scale set whose nodes are all excluded stays", () => {
  const REMOVING = { removeExcludedScaleSetsFromPools: true };
  const excluding = (model, excluded) => due(Object.assign(model, { nodes: [node(0), excluded] }));

  test("unless the config says otherwise", () => {
    expect(excluding(cluster({}, WEB), node(1, EXCLUDED))).toEqual(["PUT 1 for @nodes"]);
  });

  test("if it has gone meanwhile", () => {
    const model = cluster({ config: REMOVING }, WEB);
    model.edit(`${SCALE_SETS}/set1`, () => null);
    expect(excluding(model, node(1, EXCLUDED))).toEqual(["PUT 1 for @nodes"]);
  });

  test("if it is in another resource group", () => {
    const holding = cluster({}, WEB).find(`${SCALE_SETS}/set0`).properties;
    const resources = [
      resource(`${FAR}/far`, holding),
      ...vm(4, { virtualMachineScaleSet: { id: `${FAR}/far` } }),
    ];
    const model = cluster({ config: REMOVING, nodes: [node(0), vmNode(4)], resources }, WEB);
    expect(excluding(model, vmNode(4, EXCLUDED))).toEqual(["PUT nic4 for @nodes"]);
  });
});
