import { isIP } from "node:net";
import { parseCidr } from "../../../../../shared/cidr.ts";
import { demand, demandAtMost, demandUnique, oneOf } from "../errors.ts";
import { lower } from "../ids.ts";
import { linksTo, showUsers } from "./common.ts";

export const virtualNetworks = {
  type: "virtualNetworks",
  children: ["subnets"],
  readOnly: () => ["ipConfigurations"],
  references: ({ properties }) =>
    properties.subnets.flatMap(({ id, properties: p }) => linksTo(id, p.networkSecurityGroup, p.routeTable)),

  prepare(next) {
    for (const { id, properties: p } of next.properties.subnets) {
      const valid = (p.addressPrefixes ?? [p.addressPrefix]).every((text) =>
        parseCidr(text ?? "", { strict: true }),
      );
      demand(valid, "InvalidAddressPrefixFormat", `${id} needs a valid address range.`);
      p.delegations ??= [];
      p.privateEndpointNetworkPolicies ??= "Disabled";
      p.privateLinkServiceNetworkPolicies ??= "Enabled";
    }
  },

  view(shown, store) {
    for (const subnet of shown.properties.subnets)
      showUsers(subnet, "ipConfigurations", store.users(subnet.id));
  },
};

const NEXT_HOPS = ["VirtualAppliance", "VirtualNetworkGateway", "VnetLocal", "Internet", "None"];

export const routeTables = {
  type: "routeTables",
  children: ["routes"],
  readOnly: () => ["subnets"],

  prepare({ properties }, previous, store) {
    properties.disableBgpRoutePropagation ??= false;
    demandAtMost(properties.routes.length, store.settings.limits.routes, "RouteCountLimitReached", "routes");
    for (const { id, properties: p } of properties.routes) {
      const valid =
        /^[a-z][\w.]+$/i.test(p.addressPrefix ?? "") || parseCidr(p.addressPrefix ?? "", { strict: true });
      demand(valid, "InvalidAddressPrefixFormat", `${id} needs a range or a service tag.`);
      p.nextHopType = oneOf(p.nextHopType, NEXT_HOPS, `The next hop type of ${id}`);
      const hop = p.nextHopType === "VirtualAppliance" ? isIP(p.nextHopIpAddress ?? "") : !p.nextHopIpAddress;
      demand(hop, "InvalidNextHopIpAddress", `The next hop of ${id} does not suit its type.`);
      const crossed = hop === (p.addressPrefix.includes(":") ? 4 : 6);
      demand(!crossed, "RouteMixesIpVersions", `The range and next hop of ${id} differ in IP version.`);
    }
    const prefixes = properties.routes.map((route) => lower(route.properties.addressPrefix));
    demandUnique(prefixes, "RouteConflict", "routes have the prefix");
  },

  view: (shown, store) => showUsers(shown, "subnets", store.users(shown.id)),
};
