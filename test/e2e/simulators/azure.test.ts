// Tests that rely on the simulator prove little if it accepts anything, so its strictness is tested too.
import { beforeEach, expect, test } from "vitest";
import { rawAzure } from "../../support/azure/raw-client.ts";
import { faults } from "../../support/azure/simulator/faults.ts";
import { SUBSCRIPTION } from "../../support/azure/simulator/settings.ts";

let azure, arm, outcome, timers;
beforeEach(async () => {
  ({ azure, send: arm, outcome, timers } = await rawAzure({ actions: ["*"] }));
  return azure.stop;
});

const IP = {
  location: "eastus",
  sku: { name: "Standard" },
  properties: { publicIPAllocationMethod: "Static" },
};
const POOL = "loadBalancers/lb/backendAddressPools/pool";

function addBalancer() {
  const frontend = { name: "front", properties: { publicIPAddress: { id: azure.addPublicIp("ip").id } } };
  const properties = { frontendIPConfigurations: [frontend], backendAddressPools: [{ name: "pool" }] };
  return azure.put("loadBalancers/lb", { sku: { name: "Standard" }, properties });
}

const join = ({ properties }) => (properties.loadBalancerBackendAddressPools = [{ id: azure.id(POOL) }]);
const joinInstance = ({ id }) =>
  azure.edit(id, ({ properties }) =>
    join(
      properties.networkProfileConfiguration.networkInterfaceConfigurations[0].properties.ipConfigurations[0],
    ),
  );

test("an address exists only once its operation has ended, and the resource is busy until then", async () => {
  azure.settings.latencyMs = 60_000;
  const created = await arm("PUT", "publicIPAddresses/slow", IP);
  expect(created).toMatchObject({ status: 201, body: { properties: { provisioningState: "Updating" } } });
  expect(azure.get("publicIPAddresses/slow").properties.ipAddress).toBeUndefined();
  expect((await arm("PUT", "publicIPAddresses/slow", IP)).code).toBe("AnotherOperationInProgress");

  Object.assign(azure.settings, { latencyMs: 0, whenBusy: "supersede" });
  expect(await outcome(await arm("PUT", "publicIPAddresses/slow", IP))).toEqual({ status: "Succeeded" });
  expect((await outcome(created)).status).toBe("Canceled");
  expect(azure.get("publicIPAddresses/SLOW").properties.ipAddress).toMatch(/^20\./);
});

test("preconditions hold, and a PUT replaces while keeping unknown properties", async () => {
  const group = azure.edit("networkSecurityGroups/nsg", (group) => (group.tags = { a: "b" }));
  const body = { location: "eastus", properties: { novel: 1 } };
  expect((await arm("PUT", group.id, body, { "if-match": 'W/"old"' })).status).toBe(412);
  expect((await arm("PUT", group.id, body, { "if-none-match": "*" })).status).toBe(412);
  await outcome(await arm("PUT", group.id, body, { "if-match": group.etag }));
  expect(azure.get(group.id).properties.novel).toBe(1);
  expect(azure.get(group.id).tags).toBeUndefined();
});

test("back-references follow their users, and protect what is in use", async () => {
  addBalancer();
  const [instance] = azure.addScaleSet("set", 1);
  const vm = azure.addVm("vm");
  joinInstance(instance);
  azure.edit(vm.nicId, (nic) => join(nic.properties.ipConfigurations[0]));
  expect(azure.get(POOL).properties.backendIPConfigurations).toHaveLength(2);
  expect(azure.get("publicIPAddresses/ip").properties.ipConfiguration.id).toMatch(/\/front$/);
  expect((await arm("DELETE", "publicIPAddresses/ip")).code).toBe("PublicIPAddressCannotBeDeleted");
  expect((await arm("DELETE", "loadBalancers/lb")).code).toBe("LoadBalancerInUseByVirtualMachineScaleSet");

  azure.upgradeToModel("set");
  await outcome(await arm("DELETE", "loadBalancers/lb"));
  expect(JSON.stringify(azure.get(vm.nicId))).not.toContain("loadBalancers/lb");
  expect(azure.get("publicIPAddresses/ip").properties.ipConfiguration).toBeUndefined();
});

test("a pool holds NICs or addresses, and migrates from one to the other", async () => {
  addBalancer();
  const [instance] = azure.addScaleSet("set", 1);
  joinInstance(instance);
  const properties = {
    virtualNetwork: { id: azure.id("virtualNetworks/vnet") },
    loadBalancerBackendAddresses: [{ name: "a", properties: { ipAddress: "10.0.0.99" } }],
  };
  expect((await arm("PUT", POOL, { properties })).code).toBe("BackendPoolMixesNicsAndAddresses");
  await arm("POST", "loadBalancers/lb/migrateToIpBased", { pools: ["pool"] });
  expect(azure.get(POOL).properties.backendIPConfigurations).toBeUndefined();
  expect(azure.poolAddresses(POOL)).toEqual([instance.ip]);
  await outcome(await arm("PUT", POOL, { properties }));
  expect(azure.poolAddresses(POOL)).toEqual(["10.0.0.99"]);
});

test.each([
  ["SecurityRuleParametersUnsupportedForPortRanges", { destinationPortRanges: ["80"] }],
  ["OverlappingSubnetsNotPermittedInSecurityRule", { sourceAddressPrefixes: ["10.0.0.0/8", "10.1.0.0/16"] }],
  ["SecurityRuleInvalidAddressPrefix", { sourceAddressPrefixes: ["Internet", "10.1.0.0/16"] }],
  ["SecurityRuleParametersMissing", { destinationAddressPrefix: undefined }],
  ["SecurityRuleInvalidPriority", { priority: 4097 }],
])("a security rule is refused with %s", async (code, change) => {
  const properties = {
    ...{ access: "Allow", direction: "Inbound", protocol: "Tcp", priority: 100, sourcePortRange: "*" },
    ...{
      sourceAddressPrefixes: ["10.0.0.0/8"],
      destinationAddressPrefix: "20.0.0.1",
      destinationPortRange: "80",
    },
  };
  const path = "networkSecurityGroups/nsg/securityRules/rule";
  expect((await arm("PUT", path, { properties: { ...properties, ...change } })).code).toBe(code);
  expect((await arm("PUT", path, { properties })).status).toBe(201);
});

test("lists come in pages, of a group or a subscription, and can be empty or stale", async () => {
  azure.settings.pageSize = 2;
  azure.addGroup("second");
  for (const name of ["a", "b", azure.id("publicIPAddresses/c", { group: "second" })])
    azure.addPublicIp(name);
  azure.inject({ kind: "read" }, faults.emptyPage(), { times: 1 });
  const pages = [];
  for (let link = `/subscriptions/${SUBSCRIPTION}/providers/Microsoft.Network/publicIPAddresses`; link;) {
    const { body } = await arm("GET", link);
    pages.push(body.value.map(({ name }) => name));
    link = body.nextLink;
  }
  expect(pages).toEqual([[], ["a", "b"], ["c"]]);
  azure.inject({ kind: "read" }, faults.staleRead(1000));
  expect((await arm("GET", "publicIPAddresses")).body.value).toEqual([]);
  expect((await arm("GET", azure.id("publicIPAddresses", { group: "none" }))).code).toBe(
    "ResourceGroupNotFound",
  );
});

test("a failed write shows but is not live, and a lost reply has had its effect", async () => {
  azure.inject({ method: "PUT" }, faults.failedOperation(), { times: 1 });
  azure.inject({ method: "PUT" }, faults.lostReply(), { times: 1 });
  expect((await outcome(await arm("PUT", "publicIPAddresses/a", IP))).status).toBe("Failed");
  expect(azure.get("publicIPAddresses/a").properties.provisioningState).toBe("Failed");
  expect(azure.live("publicIPAddresses/a")).toBeUndefined();
  await expect(arm("PUT", "publicIPAddresses/a", IP)).rejects.toThrow("no reply");
  timers.runAll();
  expect(azure.live("publicIPAddresses/a")).toBeDefined();
});

test("tokens expire, scopes are denied and listed as such, and buckets run dry", async () => {
  const group = `/subscriptions/${SUBSCRIPTION}/resourceGroups/rg`;
  azure.deny(group, ["Microsoft.Network/routeTables/*"]);
  expect((await arm("GET", "routeTables/routes")).code).toBe("AuthorizationFailed");
  expect((await arm("GET", `${group}/providers/Microsoft.Authorization/permissions`)).body.value).toEqual([
    { actions: ["*"], notActions: ["Microsoft.Network/routeTables/*"] },
  ]);

  const { id } = azure.addVm("vm");
  let reply;
  while ((reply = await arm("GET", id)).status === 200);
  expect(azure.reads({ type: "virtualMachines", status: 200 }).length).toBe(36);
  expect([reply.status, Number(reply.headers["retry-after"]) > 0]).toEqual([429, true]);

  azure.expireTokens();
  expect((await arm("GET", id)).code).toBe("ExpiredAuthenticationToken");
});

test("by default the identity has the documented role, and a write needs to join all that it names", async () => {
  const { azure, send } = await rawAzure();
  expect((await send("DELETE", "networkSecurityGroups/nsg")).code).toBe("AuthorizationFailed");
  const subnet = "virtualNetworks/vnet/subnets/nodes";
  azure.deny("routeTables/routes", ["*/join/action"]);
  expect((await send("PUT", subnet, azure.get(subnet))).code).toBe("LinkedAuthorizationFailed");
});

test("a lagging read by name shows the old version, and misses a new resource only if told to", async () => {
  timers.tick(5000);
  const { id } = azure.addPublicIp("new");
  azure.edit("routeTables/routes", (table) => (table.tags = { a: "b" }));
  azure.inject({}, faults.staleRead(1000), { times: 2 });
  expect((await arm("GET", "routeTables/routes")).body.tags).toBeUndefined();
  expect((await arm("GET", id)).status).toBe(200);
  azure.inject({}, faults.staleRead(1000, { missesNew: true }));
  expect((await arm("GET", id)).status).toBe(404);
});
