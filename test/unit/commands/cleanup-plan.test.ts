import * as fc from "fast-check";
import { expect, test } from "vitest";
import { planCleanup } from "../../../controller/azure/commands/cleanup/plan.ts";
import { checkSameCluster } from "../../../controller/azure/commands/cleanup/same-cluster.ts";
import { readConfig } from "../../../shared/azure/config/config.ts";

const { config } = readConfig({ subscriptionId: "s", resourceGroup: "rg" });
const NETWORK = "/subscriptions/s/resourceGroups/rg/providers/Microsoft.Network";
const BALANCER = `${NETWORK}/loadBalancers/prod`;

const services = fc.array(
  fc.record({
    cluster: fc.constantFrom("prod", "prod", "prod-2", "pro"),
    address: fc.constantFrom("managed", "user's", "private"),
    alive: fc.boolean(),
  }),
  { minLength: 1, maxLength: 6 },
);

/** One load balancer and one security rule that all the Services share. */
function resourcesOf(all) {
  const ref = (part, name) => ({ id: `${BALANCER}/${part}/${name}` });
  const tagsOf = ({ cluster, namePrefix }) => ({
    "k8s-azure-service": `default/${namePrefix}`,
    "k8s-azure-cluster-name": cluster,
  });
  const publicIps = all
    .filter(({ address }) => address !== "private")
    .map((item) => ({
      id: `${NETWORK}/publicIPAddresses/${item.cluster}-${item.namePrefix}`,
      name: `${item.cluster}-${item.namePrefix}`,
      tags: item.address === "managed" ? tagsOf(item) : {},
      properties: { ipAddress: item.ip, ipConfiguration: ref("frontendIPConfigurations", item.namePrefix) },
    }));
  const properties = {
    frontendIPConfigurations: all.map(({ namePrefix, ip }) => {
      const id = publicIps.find(({ name }) => name.endsWith(namePrefix))?.id;
      return { name: namePrefix, properties: id ? { publicIPAddress: { id } } : { privateIPAddress: ip } };
    }),
    loadBalancingRules: all.map(({ namePrefix, cluster }) => ({
      name: `${namePrefix}-TCP-80`,
      properties: {
        ...{ protocol: "Tcp", frontendPort: 80, backendPort: 80, enableFloatingIP: true },
        frontendIPConfiguration: ref("frontendIPConfigurations", namePrefix),
        backendAddressPool: ref("backendAddressPools", cluster),
      },
    })),
    backendAddressPools: [...new Set(all.map(({ cluster }) => cluster))].map((name) => ({
      name,
      properties: {},
    })),
  };
  const rule = {
    priority: 500,
    access: "Allow",
    protocol: "Tcp",
    destinationPortRanges: ["80"],
    destinationAddressPrefixes: all.map(({ ip }) => ip),
  };
  return {
    ...{ publicIps, links: [], scaleSets: [], instances: [], interfaces: [] },
    loadBalancers: [{ id: BALANCER, name: "prod", properties }],
    securityGroup: {
      id: "nsg",
      name: "nsg",
      properties: { securityRules: [{ name: "k8s-azure-lb_allow", properties: rule }] },
    },
  };
}

test("exactly the cluster's dead Services go, whoever shares the load balancer and security group", async () => {
  await fc.assert(
    fc.property(services, fc.boolean(), (given, orphans) => {
      const all = given.map((item, at) => ({
        ...item,
        namePrefix: `a${String(at).repeat(31)}`,
        ip: `20.0.0.${at}`,
      }));
      const alive = all.filter((item) => orphans && item.alive && item.cluster === "prod");
      const living = {
        namePrefixes: new Set(alive.map(({ namePrefix }) => namePrefix)),
        keys: new Set(),
        mentions: new Set(),
      };
      const cleanupScope = {
        config,
        clusterName: "prod",
        podRanges: [],
        approved: () => true,
        living: orphans ? living : undefined,
      };
      const resources = resourcesOf(all);
      const writes = planCleanup(cleanupScope, resources)
        .stages.flat()
        .map(({ write }) => write);
      const after = (resource) => {
        const write = writes.findLast(({ id }) => id === resource.id);
        return write ? write.body?.properties : resource.properties;
      };

      const staying = all.filter((item) => item.cluster !== "prod" || alive.includes(item));
      const loadBalancer = after(resources.loadBalancers[0]);
      expect(loadBalancer?.frontendIPConfigurations.map(({ name }) => name)).toEqual(
        staying.length > 0 ? staying.map(({ namePrefix }) => namePrefix) : undefined,
      );
      expect(loadBalancer?.loadBalancingRules.length ?? 0).toBe(staying.length);
      const admitted = after(resources.securityGroup).securityRules.flatMap(
        ({ properties }) => properties.destinationAddressPrefixes ?? properties.destinationAddressPrefix,
      );
      expect(admitted).toEqual(staying.map(({ ip }) => ip));
      expect(
        resources.publicIps.filter((ip) => !after(ip)).map(({ properties }) => properties.ipAddress),
      ).toEqual(
        all.filter((item) => item.address === "managed" && !staying.includes(item)).map(({ ip }) => ip),
      );
    }),
    { seed: 5, numRuns: 100 },
  );
});

test("orphans are told only for a cluster that a Service or a Node ties to the load balancer", () => {
  const [ours, theirs] = ["1", "2"].map((digit) => digit.repeat(32));
  const resources = resourcesOf([
    { cluster: "prod", address: "managed", namePrefix: `a${ours.slice(1)}`, ip: "20.0.0.1" },
    { cluster: "prod-2", address: "managed", namePrefix: `a${theirs.slice(1)}`, ip: "20.0.0.2" },
  ]);
  resources.loadBalancers[0].properties.backendAddressPools[0].properties.loadBalancerBackendAddresses = [
    { properties: { ipAddress: "10.0.0.4" } },
  ];
  const providerId =
    "azure:///subscriptions/s/resourceGroups/rg/providers/Microsoft.Compute/virtualMachines/vm";
  const check = (cluster) => () =>
    checkSameCluster({ config, clusterName: "prod" }, { services: [], nodes: [], ...cluster }, resources);

  for (const stranger of [
    {},
    { services: [{ uid: theirs }] },
    { nodes: [{ providerId: "", internalIps: ["10.0.0.4"] }] },
    { nodes: [{ providerId, internalIps: ["10.0.9.9"] }] },
  ])
    expect(check(stranger)).toThrow("orphans cannot be told");
  expect(check({ services: [{ uid: ours }] })).not.toThrow();
  expect(check({ nodes: [{ providerId, internalIps: ["10.0.0.4"] }] })).not.toThrow();
});
