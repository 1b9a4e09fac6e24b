// The frontend that a Service should have for each family: one that exists, another Service's, or a new one.
import { groupOf, keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import {
  canonicalAddress,
  containsAddress,
  familyOf,
  parseCidr,
  type Family,
} from "../../../../shared/cidr.ts";
import { baseOf, familySuffix, frontendStem, isValidName } from "../../model/names.ts";
import type { Frontend, IpTag, PublicIp } from "../../model/resources.ts";
import { isManagedIp, taggedServices } from "../../model/tags.ts";
import type { Balancer } from "../../model/load-balancer.ts";
import type { Bookings } from "./reservations.ts";
import type { Claim, Front, WantedIp } from "./service.ts";
import { chooseIp, familyOfIp } from "./public-ip.ts";
import { listOf, Obstacle, single, type Pass } from "../builder.ts";
import { linkOn } from "../changes/private-links.ts";
import { requireSubnet } from "../current/subnets.ts";
import type { Site } from "../current/network.ts";
import { regionZones } from "../current/zones.ts";

interface Context {
  readonly pass: Pass;
  readonly site: Site;
  readonly claim: Claim;
  readonly balancer: Balancer;
  readonly bookings: Bookings;
}

export function sameIpTags(a: readonly IpTag[] = [], b: readonly IpTag[] = []): boolean {
  const spell = (tags: readonly IpTag[]) =>
    [...new Set(tags.map(({ ipTagType, tag }) => `${ipTagType}=${tag}`))].sort().join();
  return same(spell(a), spell(b));
}

export function publicFronts(context: Context): Front[] {
  const { site, claim, balancer, bookings } = context;
  const wanted = claim.service.spec.families
    .toSorted()
    .map((family) => ({ family, ip: wantedIp(context, family) }));
  const kept = wanted.flatMap(({ ip }) => balancer.frontendAt(ip.id) ?? []);
  return wanted.map(({ family, ip }): Front => {
    const known = ip.recreate ? undefined : ip.current?.properties.ipAddress;
    const front = { family, ip, address: known && canonicalAddress(known) };
    const holder = site.frontendAt(ip.id);
    if (holder && (holder.balancer !== balancer || ip.recreate))
      requireMovable(context, holder.balancer, holder.frontend);
    if (holder?.balancer === balancer) return { ...front, name: holder.frontend.name, missing: undefined };
    const missing = bookings.frontendFor(ip.id) ?? {
      name: newName(context, family, kept),
      properties: { publicIPAddress: { id: ip.id } },
    };
    return { ...front, name: missing.name, missing, movingFrom: holder?.balancer };
  });
}

function wantedIp({ pass, site, claim }: Context, family: Family): WantedIp {
  const { settings } = claim;
  const { id, current } = chooseIp(pass, site, claim, family);
  const collection = pass.layout.publicIps(settings.pipGroup);
  const refuse = (message: string): never => {
    pass.recheck(listOf(collection));
    throw new Obstacle("held", message);
  };
  if (!current) {
    const { pipName, pinned } = settings.address[family];
    const what = pipName ? `is named ${pipName}` : `has the address ${pinned ?? ""}`;
    const missing = `No public IP in resource group ${groupOf(collection)} ${what}. Create it, or name its group in annotation azure-load-balancer-resource-group.`;
    if (id && !isValidName(nameOf(id)))
      refuse(
        `Azure does not allow the public IP name ${nameOf(id)}. Use a shorter --cluster-name or prefix name.`,
      );
    return { id: id ?? refuse(missing), current, recreate: false };
  }

  const user = current.properties.natGateway ?? current.properties.ipConfiguration;
  if (familyOfIp(current) !== family)
    refuse(`Public IP ${current.name} is ${familyOfIp(current)}, and the Service needs ${family} from it.`);
  if (same(current.sku?.name, "Basic"))
    refuse(`Public IP ${current.name} has the Basic SKU, which Azure has retired. Upgrade it to Standard.`);
  if (user && !site.holds(user.id))
    refuse(`Public IP ${current.name} is in use by ${user.id}. Detach it, or choose another.`);
  return { id: current.id, current, recreate: id !== undefined && needsRecreating(pass, claim, current) };
}

function needsRecreating({ config, clusterName }: Pass, { settings, service }: Claim, ip: PublicIp): boolean {
  if (!settings.ipTags || config.enableIPTagMutationForExistingPublicIP) return false;
  const alone =
    isManagedIp(ip.tags, clusterName) && taggedServices(ip.tags).every((key) => same(key, service.key));
  return alone && !sameIpTags(settings.ipTags, ip.properties.ipTags);
}

export function internalFronts(context: Context): Front[] {
  const { claim, balancer } = context;
  const families = claim.service.spec.families.toSorted();
  const kept = families.map((family) => keptInternalFrontend(context, family));
  return families.map((family, at): Front => {
    const frontend = kept[at];
    if (frontend)
      return { family, name: frontend.name, missing: undefined, address: context.site.addressOf(frontend) };
    const { missing, address } = newInternalFrontend(
      context,
      family,
      kept.filter((item) => item !== undefined),
    );
    const holder = address === undefined ? undefined : context.site.frontendAt(address);
    if (holder) requireMovable(context, holder.balancer, holder.frontend);
    return {
      family,
      name: missing.name,
      missing,
      address,
      movingFrom: holder?.balancer === balancer ? undefined : holder?.balancer,
    };
  });
}

function keptInternalFrontend({ claim, balancer }: Context, family: Family): Frontend | undefined {
  const { base, settings } = claim;
  const { pinned } = settings.address[family];
  const holder = pinned === undefined ? undefined : balancer.frontendAt(pinned);
  if (holder && baseOf(holder.name) !== base) return holder;
  const stem = frontendStem(base, settings.subnet);
  return [stem, `${stem}-${family}`]
    .map((name) => balancer.frontend(name))
    .find(
      (frontend) =>
        frontend !== undefined &&
        familyOfFrontend(frontend) === family &&
        (!pinned || frontend === holder) &&
        (!settings.subnet || same(nameOf(frontend.properties.subnet?.id ?? ""), settings.subnet)),
    );
}

function familyOfFrontend({ properties }: Frontend): Family {
  return (
    familyOf(properties.privateIPAddress ?? "") ??
    (same(properties.privateIPAddressVersion, "IPv6") ? "IPv6" : "IPv4")
  );
}

function newInternalFrontend(context: Context, family: Family, kept: readonly Frontend[]) {
  const { pass, site, claim, bookings } = context;
  const { pinned } = claim.settings.address[family];
  const booked = pinned === undefined ? undefined : bookings.frontendFor(pinned);
  if (booked) return { missing: booked, address: pinned };

  const name = claim.settings.subnet || pass.config.subnetName;
  const subnet = requireSubnet(pass, claim, name);
  const prefixes = [subnet.properties.addressPrefix ?? [], subnet.properties.addressPrefixes ?? []].flat();
  const ranges = prefixes
    .flatMap((prefix) => parseCidr(prefix) ?? [])
    .filter((range) => range.family === family);
  const inSubnet = (address: string) => ranges.some((range) => containsAddress(range, address));
  if (ranges.length === 0 || (pinned && !inSubnet(pinned))) {
    pass.recheck(single(pass.layout.subnet(name)));
    const problem =
      ranges.length === 0 ? `has no ${family} range` : `does not contain the address ${pinned ?? ""}`;
    throw new Obstacle(
      "held",
      `Subnet ${name} (${prefixes.join(", ")}) ${problem}. Name another in annotation azure-load-balancer-internal-subnet.`,
    );
  }

  const own = claim.holdings
    .flatMap(({ frontends }) => frontends)
    .filter(
      (item) =>
        baseOf(item.name) === claim.base &&
        !item.properties.publicIPAddress &&
        familyOfFrontend(item) === family,
    );
  const reported = claim.service.ingress
    .map(({ ip = "" }) => canonicalAddress(ip))
    .filter(
      (ip) => !claim.settings.additionalIps.includes(ip) && !site.frontendAt(ip) && !bookings.frontendFor(ip),
    );
  const address =
    pinned ?? [...own.flatMap((item) => site.addressOf(item) ?? []), ...reported].find(inSubnet);
  const zones = own[0] ? own[0].zones : regionZones(pass);
  const missing: Frontend = {
    name: newName(context, family, kept),
    ...(zones?.length && { zones }),
    properties: {
      subnet: { id: subnet.id },
      privateIPAllocationMethod: address ? "Static" : "Dynamic",
      ...(address && { privateIPAddress: address }),
      ...(family === "IPv6" && { privateIPAddressVersion: family }),
    },
  };
  return { missing, address };
}

/** The usual name, unless the Service's other family got it first. Taking a name replaces the frontend that has it. */
function newName(context: Context, family: Family, kept: readonly Frontend[]): string {
  const { claim, balancer } = context;
  const stem = frontendStem(claim.base, claim.settings.subnet);
  const usual = stem + familySuffix(claim.service.spec.families, family);
  const name = kept.some((frontend) => keyOf(frontend.name) === keyOf(usual)) ? `${stem}-${family}` : usual;
  const replaced = balancer.frontend(name);
  if (replaced) requireMovable(context, balancer, replaced);
  return name;
}

function requireMovable({ pass, claim }: Context, balancer: Balancer, frontend: Frontend): void {
  const link = linkOn(pass, claim, balancer, frontend);
  const user =
    balancer.otherUserOf(frontend.name, claim.base) ??
    (link?.ours === false ? link.resource.name : undefined);
  const holding = claim.holdings.find((item) => item.balancer === balancer);
  const ours =
    baseOf(frontend.name) === claim.base ||
    (baseOf(frontend.name) !== undefined && Boolean(holding?.rules.length));
  if (!user && ours) return;
  pass.recheck(listOf(pass.layout.loadBalancers));
  throw new Obstacle(
    "held",
    `Frontend ${frontend.name} of load balancer ${balancer.name} would have to go, but ${user ? `${user} uses it` : "it is not this Service's"}. ` +
      "Undo the change, or move the other user off it first.",
  );
}
