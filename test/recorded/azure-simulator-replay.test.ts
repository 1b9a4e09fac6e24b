// The requests that real Azure was sent, sent to the simulator: it has to answer as Azure did.
import { expect, test } from "vitest";
import { rawAzure } from "../support/azure/raw-client.ts";
import { SUBSCRIPTION } from "../support/azure/simulator/settings.ts";
import { exchangesOf } from "./azure-simulator-recordings.ts";

const network = (name: string, subnet?: string) => (azure) => {
  const properties = { addressPrefix: "10.0.0.0/24", privateLinkServiceNetworkPolicies: "Disabled" };
  azure.put(`virtualNetworks/${name}`, {
    properties: { subnets: subnet ? [{ name: subnet, properties }] : [] },
  });
};
const address = (azure) => azure.addPublicIp("pip1");
const loadBalancer = (name: string) => (azure) => {
  const frontend = { name: "frontendConfig1", properties: { publicIPAddress: { id: address(azure).id } } };
  azure.put(`loadBalancers/${name}`, {
    sku: { name: "Standard" },
    properties: { frontendIPConfigurations: [frontend] },
  });
};
function networkInterface(azure) {
  const subnet = { id: azure.id("virtualNetworks/vnet/subnets/nodes") };
  azure.put("networkInterfaces/nic1", {
    properties: { ipConfigurations: [{ name: "a", properties: { subnet } }] },
  });
}

/** What each recording had made before it began. */
const SET_UP = {
  "load-balancer": [address],
  "china-load-balancer": [address],
  "backend-pool": [loadBalancer("testParentResource")],
  "public-ip": [],
  "security-group": [],
  "route-table": [],
  interface: [network("testVnet", "testSubnet")],
  "private-link": [network("vnet1", "subnet1"), loadBalancer("lb1")],
  subnet: [network("testParentResource")],
  "scale-set": [network("vnet1", "subnet1")],
  "scale-set-instance": [network("vnet1", "subnet1")],
  "china-scale-set-instance": [network("vnet1", "subnet1")],
  "compute-budgets": [network("vnet1", "subnet1")],
  vm: [networkInterface],
};

const isPoll = ({ url }) => /\/locations\/[^/]+\/operation/.test(url);
const codesOf = (error) => error && [error.code, ...(error.details ?? []).map(({ code }) => code)];

function summary({ method, url }, { status, headers = {}, body }) {
  // Nothing here writes a plain VM, and Azure finished a repeated PUT of one without an operation.
  const plainVm = /Compute\/virtualMachines\//.test(url);
  return {
    status,
    codes: codesOf(body?.error),
    state: body?.properties?.provisioningState,
    operation: plainVm ? undefined : "azure-asyncoperation" in headers,
    location: method === "DELETE" && "location" in headers,
  };
}

/** The path and JSON type of every value. */
function fieldsOf(value, path = ""): string[] {
  if (typeof value !== "object" || value === null) return [`${path}: ${typeof value}`];
  return Object.entries(value).flatMap(([key, part]) =>
    fieldsOf(part, Array.isArray(value) ? `${path}[]` : `${path}.${key}`),
  );
}

test.each(Object.keys(SET_UP))("the simulator answers %s as Azure did", async (name) => {
  const { azure, timers, send } = await rawAzure({ actions: ["*"] });
  for (const step of SET_UP[name]) step(azure);
  const here = (text: string) =>
    text
      .replace(/https:\/\/management\.[^/]+/g, azure.config.resourceManagerEndpoint)
      .replace(/\/subscriptions\/[^/]+/g, `/subscriptions/${SUBSCRIPTION}`)
      .replace(/\/resourceGroups\/([^/]+)/gi, (all, group) =>
        /notfound$/i.test(group) ? all : "/resourceGroups/rg",
      );

  const exchanges = exchangesOf(name).filter(({ request }) => !isPoll(request));
  expect(exchanges.length).toBeGreaterThan(5);
  for (const { entry, request, reply } of exchanges) {
    const body = request.body && JSON.parse(here(JSON.stringify(request.body)));
    const answer = await send(request.method, here(request.url), body, request.headers);
    timers.runAll();
    expect.soft(summary(request, answer), `entry ${entry}`).toEqual(summary(request, reply));

    const madeSet = request.method === "PUT" && /ScaleSets\/testParentResource\?/.test(request.url);
    if (madeSet) azure.addInstance("testParentResource");
    // Compute's replies are mostly about disks and images, which are not simulated.
    if (request.method !== "GET" || !reply.body?.properties || !/Microsoft\.Network/.test(request.url))
      continue;
    const real = new Set(fieldsOf(reply.body));
    const invented = fieldsOf(answer.body).filter((field) => !real.has(field));
    expect.soft(invented, `fields that entry ${entry} lacks`).toEqual([]);
  }
  azure.stop();
});
