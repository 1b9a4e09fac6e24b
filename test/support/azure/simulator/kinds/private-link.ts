import { demand, demandAtMost, demandBetween } from "../errors.ts";
import { parentOf, same } from "../ids.ts";
import { addressClaims, assignAddresses, linksTo } from "./common.ts";

export const privateLinkServices = {
  type: "privateLinkServices",
  children: ["ipConfigurations", "privateEndpointConnections"],
  /** Consumers make connections, so a PUT of the service neither adds nor removes one. */
  keptChildren: ["privateEndpointConnections"],
  readOnly: () => ["alias"],

  references: ({ id, properties: p }) => [
    ...linksTo(id, p.loadBalancerFrontendIpConfigurations),
    ...p.ipConfigurations.flatMap((configuration) =>
      linksTo(configuration.id, configuration.properties.subnet),
    ),
  ],
  claims: ({ properties }) => properties.ipConfigurations.flatMap(addressClaims),

  prepare(next, previous, store) {
    const p = next.properties;
    p.enableProxyProtocol ??= false;
    p.fqdns ??= [];
    for (const list of ["visibility", "autoApproval"]) if (!p[list]?.subscriptions?.length) delete p[list];
    p.alias = `${next.name}.${next.location}.azure.privatelinkservice`;
    const frontends = p.loadBalancerFrontendIpConfigurations ?? [];
    demand(frontends.length > 0, "PrivateLinkServiceHasNoFrontend", `${next.id} needs a frontend.`);
    for (const { id } of frontends) checkFrontend(id, next, store);

    const configurations = p.ipConfigurations;
    demandBetween(
      configurations.length,
      1,
      8,
      "PrivateLinkServiceIpConfigurationCount",
      "The number of addresses",
    );
    const primaries = configurations.filter(({ properties }) => properties.primary);
    demand(
      primaries.length === 1,
      "PrivateLinkServiceNeedsOnePrimary",
      `${next.id} needs one primary address.`,
    );
    for (const { properties } of configurations) {
      const policy = store.find(properties.subnet?.id ?? "")?.properties.privateLinkServiceNetworkPolicies;
      demand(
        policy === "Disabled",
        "PrivateLinkServiceCannotBeCreatedInSubnetThatHasNetworkPoliciesEnabled",
        `${properties.subnet?.id} has private link service network policies enabled.`,
      );
    }
    assignAddresses(store, next.id, configurations, previous?.properties.ipConfigurations);
  },

  view({ properties }) {
    for (const { properties: p } of properties.ipConfigurations) {
      if (p.privateIPAllocationMethod === "Dynamic") delete p.privateIPAddress;
    }
  },

  checkRemoval(id, users, store) {
    const connections = store.get(id)?.properties.privateEndpointConnections ?? [];
    const code = "PrivateLinkServiceWithPrivateEndpointConnectionsCannotBeDeleted";
    demand(connections.length === 0, code, `${id} still has endpoint connections.`);
  },
};

function checkFrontend(id, service, store) {
  const { sku, properties } = store.get(parentOf(id));
  const othersOn = (frontendId) => store.users(frontendId).filter(({ owner }) => !same(owner, service.id));
  demand(sku.name === "Standard", "PrivateLinkServiceNeedsStandardLoadBalancer", `${id} is on a Basic one.`);
  demand(othersOn(id).length === 0, "FrontendAlreadyHasPrivateLinkService", `${id} already has one.`);
  const ipBased = properties.backendAddressPools.some(
    (pool) => pool.properties.loadBalancerBackendAddresses.length,
  );
  demand(!ipBased, "PrivateLinkServiceIsNotSupportedForIPBasedLoadBalancer", `${id} is on an IP-based one.`);
  demandAtMost(
    properties.frontendIPConfigurations.flatMap((frontend) => othersOn(frontend.id)).length + 1,
    store.settings.limits.privateLinksPerLoadBalancer,
    "PrivateLinkServicesPerLoadBalancerLimitReached",
    "private link services on the load balancer",
  );
}
