// Tests that rely on the simulator prove little if it accepts anything, so its strictness is tested too.
import { request } from "node:https";
import { text } from "node:stream/consumers";
import { afterEach, beforeEach, expect, test } from "vitest";
import {
  CLIENT_ID,
  CLIENT_SECRET,
  faults,
  startAzure,
  SUBSCRIPTION,
  TENANT,
} from "../../support/azure/simulator/index.ts";

let azure;
let token;

async function send(method, url, payload = "", headers = {}) {
  const response = await new Promise((resolve, reject) => {
    request(url, { method, ca: azure.ca, headers }, resolve).on("error", reject).end(payload);
  });
  const body = JSON.parse((await text(response)) || "null");
  return { status: response.statusCode, headers: response.headers, body, code: body?.error?.code };
}

const arm = (method, path, body?, headers = {}) =>
  send(
    method,
    path.startsWith("https:") ? path : `${azure.url}${azure.id(path)}?api-version=2025-05-01`,
    body && JSON.stringify(body),
    { authorization: `Bearer ${token}`, ...headers },
  );

async function outcome({ headers }) {
  await expect.poll(() => azure.busy(), { interval: 5 }).toBe(false);
  return (await arm("GET", headers["azure-asyncoperation"])).body;
}

beforeEach(async () => {
  azure = await startAzure();
  const form = new URLSearchParams({
    client_id: CLIENT_ID,
    client_secret: CLIENT_SECRET,
    scope: `${azure.url}/.default`,
  });
  token = (await send("POST", `${azure.url}/${TENANT}/oauth2/v2.0/token`, String(form))).body.access_token;
});
afterEach(() => azure.stop());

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
  azure.inject({ kind: "read" }, faults.staleRead(600_000));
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
  await expect(arm("PUT", "publicIPAddresses/a", IP)).rejects.toThrow("socket hang up");
  await expect.poll(() => azure.live("publicIPAddresses/a")).toBeDefined();
});

test("tokens expire, scopes are denied and listed as such, and buckets run dry", async () => {
  const group = `/subscriptions/${SUBSCRIPTION}/resourceGroups/rg`;
  azure.deny(group, ["Microsoft.Network/routeTables/*"]);
  expect((await arm("GET", "routeTables/routes")).code).toBe("AuthorizationFailed");
  expect((await arm("GET", `${group}/providers/Microsoft.Authorization/permissions`)).body.value).toEqual([
    { actions: ["*"], notActions: ["Microsoft.Network/routeTables/*"] },
  ]);

  azure.settings.rateLimits = true;
  const { id } = azure.addVm("vm");
  let reply;
  while ((reply = await arm("GET", id)).status === 200);
  expect(azure.reads({ type: "virtualMachines", status: 200 }).length).toBeGreaterThanOrEqual(36);
  expect([reply.status, Number(reply.headers["retry-after"]) > 0]).toEqual([429, true]);

  azure.expireTokens();
  expect((await arm("GET", id)).code).toBe("ExpiredAuthenticationToken");
});
