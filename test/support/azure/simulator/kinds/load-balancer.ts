import { demand, demandAtMost, demandUnique, oneOf } from "../errors.ts";
import { lower, rootOf, same } from "../ids.ts";
import { checkPool, detachInterfaces, showPool } from "./backend-pool.ts";
import { addressClaims, assignAddresses, linksTo, showUsers } from "./common.ts";
import { checkRules, RULE_LISTS, ruleTargets } from "./load-balancer-rules.ts";

export const loadBalancers = {
  type: "loadBalancers",
  children: ["frontendIPConfigurations", "backendAddressPools", "probes", ...RULE_LISTS],
  readOnly: (top) => (top ? [] : [...RULE_LISTS, "backendIPConfigurations"]),

  references: ({ properties }) =>
    properties.frontendIPConfigurations.flatMap(({ id, properties: p }) =>
      linksTo(id, p.publicIPAddress, p.subnet),
    ),
  claims: ({ properties }) => properties.frontendIPConfigurations.flatMap(addressClaims),

  prepare(next, previous, store) {
    next.sku = {
      tier: "Regional",
      ...next.sku,
      name: oneOf(next.sku?.name, ["Basic", "Standard"], "The SKU"),
    };
    demand(
      !previous || previous.sku.name === next.sku.name,
      "SkuCannotBeChangedOnUpdate",
      "The SKU is fixed.",
    );
    checkFrontends(next, previous, store);
    for (const pool of next.properties.backendAddressPools) checkPool(pool, store);
    checkRules(next, store);
  },

  checkRemoval(id, users) {
    const scaleSet = users.find(({ owner }) => /\/virtualMachineScaleSets\//i.test(owner));
    demand(
      !scaleSet,
      "LoadBalancerInUseByVirtualMachineScaleSet",
      `Cannot remove ${id} since it is in use by virtual machine scale set ${rootOf(scaleSet?.owner ?? "")}.`,
    );
    const link = users.find(({ owner }) => /\/privateLinkServices\//i.test(owner));
    demand(!link, "LoadBalancerFrontendInUseByPrivateLinkService", `${id} is in use by ${link?.owner}.`);
  },

  removed: detachInterfaces,

  view({ properties: p }, store) {
    const parts = [...p.frontendIPConfigurations, ...p.backendAddressPools, ...p.probes];
    for (const key of RULE_LISTS) {
      const links = p[key].flatMap((rule) => linksTo(rule.id, ruleTargets(rule)));
      const users = Map.groupBy(links, ({ to }) => lower(to));
      for (const part of parts) showUsers(part, key, users.get(lower(part.id)) ?? []);
    }
    for (const pool of p.backendAddressPools) showPool(pool, store);
  },
};

function checkFrontends(next, previous, store) {
  const frontends = next.properties.frontendIPConfigurations;
  const before = previous?.properties.frontendIPConfigurations ?? [];
  const code = "LoadBalancerFrontendIPConfigurationCountLimitReached";
  demandAtMost(frontends.length, store.settings.limits.frontends, code, "frontends");

  for (const { id, zones = [], properties: p } of frontends) {
    demand(
      !p.subnet !== !p.publicIPAddress,
      "FrontendIPConfigHasNoSubnetOrPublicIP",
      `${id} needs just one of the two.`,
    );
    const possible = p.subnet && !next.extendedLocation ? store.settings.zones : [];
    const zoned = zones.every((zone) => possible.includes(zone));
    demand(zoned, "InvalidAvailabilityZone", `${id} cannot be in the zones ${zones}.`);
    const old = before.find((frontend) => same(frontend.id, id));
    const moved = old && String(old.zones?.toSorted() ?? []) !== String(zones.toSorted());
    demand(!moved, "ResourceAvailabilityZonesCannotBeModified", `The zones of ${id} are fixed.`);
  }
  const internal = frontends.filter(({ properties }) => properties.subnet);
  const external = frontends.filter(({ properties }) => properties.publicIPAddress);
  demand(
    !internal.length || !external.length,
    "LoadBalancerMixesPublicAndPrivateFrontends",
    `${next.id} has both.`,
  );
  assignAddresses(store, next.id, internal, before);

  const ipIds = external.map(({ properties }) => lower(properties.publicIPAddress.id));
  demandUnique(ipIds, "PublicIPReferencedByMultipleIPConfigs", "frontends refer to");
  for (const { properties } of external) {
    properties.privateIPAllocationMethod = "Dynamic";
    checkPublicIp(store.get(properties.publicIPAddress.id), next, store);
  }
}

function checkPublicIp(ip, balancer, store) {
  const other = store.users(ip.id).find(({ owner }) => !same(owner, balancer.id));
  demand(!other, "PublicIPAddressInUse", `${ip.id} is in use by ${other?.from}.`);
  demand(
    ip.sku.name === balancer.sku.name,
    "DifferentSkuLoadBalancersAndPublicIPAddressNotAllowed",
    `${ip.id} is ${ip.sku.name}, but the load balancer is ${balancer.sku.name}.`,
  );
}
