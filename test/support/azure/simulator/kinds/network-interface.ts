import { isIP } from "node:net";
import { demand, demandAtMost } from "../errors.ts";
import { clone, lower, parentOf, same } from "../ids.ts";
import { isIpBased } from "./backend-pool.ts";
import { addressClaims, assignAddresses, linksTo } from "./common.ts";
import { checkRulesPerInterface } from "./load-balancer-rules.ts";

const poolIds = ({ properties }) => (properties.loadBalancerBackendAddressPools ?? []).map(({ id }) => id);

/** The links of an IP configuration. Those to pools say what a pool needs to know of its members. */
export function configurationLinks(configuration) {
  const { id: from, properties: p } = configuration;
  const pools = poolIds(configuration);
  const member = { address: p.privateIPAddress, network: parentOf(p.subnet?.id ?? ""), pools };
  return [...linksTo(from, p.subnet, p.publicIPAddress), ...pools.map((to) => ({ from, to, ...member }))];
}

/** Azure's rules for the pools of one machine, or of a scale set's model. */
export function checkMembership(configurations, previous, store) {
  const known = new Set(previous.flatMap(poolIds).map(lower));
  const balancers = new Map();
  for (const configuration of configurations) {
    const { id, properties: p } = configuration;
    demand(p.subnet?.id, "SubnetIsRequired", `${id} needs a subnet.`);
    const ids = poolIds(configuration);
    demand(new Set(ids.map(lower)).size === ids.length, "DuplicateReference", `${id} names a pool twice.`);
    for (const poolId of ids) {
      const [frontend] = store.get(parentOf(poolId)).properties.frontendIPConfigurations;
      if (frontend) {
        const type = frontend.properties.subnet ? "internal" : "public";
        const alone = same(balancers.get(type) ?? parentOf(poolId), parentOf(poolId));
        demand(
          alone,
          "NetworkInterfaceUsesMultipleLoadBalancersOfSameType",
          `${id} is behind two ${type} ones.`,
        );
        balancers.set(type, parentOf(poolId));
      }
      if (known.has(lower(poolId))) continue;
      demand(!isIpBased(store.find(poolId)), "BackendPoolMixesNicsAndAddresses", `${poolId} is IP-based.`);
      const members = store.users(poolId).filter(({ address }) => address);
      const version = same(p.privateIPAddressVersion, "IPv6") ? 6 : 4;
      const matching = members.length === 0 || isIP(members[0].address) === version;
      demand(matching, "BackendPoolMixesIpVersions", `${poolId} has members of the other IP version.`);
      demandAtMost(
        members.length + 1,
        store.settings.limits.poolMembers,
        "BackendAddressCountLimitReached",
        "members",
      );
      checkRulesPerInterface(ids, store);
    }
  }
}

/** Several of these are in no schema, and have to survive a write all the same. */
const INTERFACE_DEFAULTS = {
  dnsSettings: { dnsServers: [], appliedDnsServers: [] },
  ...{ enableAcceleratedNetworking: false, enableIPForwarding: false, disableTcpStateTracking: false },
  ...{ vnetEncryptionSupported: false, defaultOutboundConnectivityEnabled: false, allowPort25Out: true },
  ...{ hostedWorkloads: [], tapConfigurations: [], nicType: "Standard" },
  ...{ auxiliaryMode: "None", auxiliarySku: "None" },
};

export const networkInterfaces = {
  type: "networkInterfaces",
  children: ["ipConfigurations"],
  readOnly: () => ["virtualMachine"],

  references: ({ id, properties: p }) => [
    ...linksTo(id, p.networkSecurityGroup),
    ...p.ipConfigurations.flatMap(configurationLinks),
  ],
  claims: ({ properties }) => properties.ipConfigurations.flatMap(addressClaims),

  prepare(next, previous, store) {
    const configurations = next.properties.ipConfigurations;
    const before = previous?.properties.ipConfigurations ?? [];
    demand(configurations.length > 0, "NetworkInterfaceMustHaveIpConfiguration", `${next.id} has none.`);
    checkMembership(configurations, before, store);
    assignAddresses(store, next.id, configurations, before);
    if (configurations.length === 1) configurations[0].properties.primary = true;
    next.kind = "Regular";
    next.properties = { ...clone(INTERFACE_DEFAULTS), ...next.properties };
  },

  view(shown, store) {
    const [machine] = store.users(shown.id);
    if (machine) shown.properties.virtualMachine = { id: machine.owner };
  },
};
