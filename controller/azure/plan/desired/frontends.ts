// The frontend that a Service should have for each family: one that exists, another Service's, or a new one.
import { groupOf, keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import {
  canonicalAddress,
  containsAddress,
  familyOf,
  parseCidr,
  type Family,
} from "../../../../shared/cidr.ts";
import { namePrefixOf, familySuffix, frontendStem, isValidName } from "../../model/names.ts";
import { stateOf, type Frontend, type PublicIp } from "../../model/resources.ts";
import { taggedServices, RETENTION_TAGS } from "../../model/tags.ts";
import type { LoadBalancer } from "../../model/load-balancer.ts";
import { listOf, single } from "../../model/read-targets.ts";
import { userOf, retentionOf, isManagedIp } from "../../model/ownership.ts";
import { heldError, waitError, type PlanBuilder } from "../builder.ts";
import { requireSubnet } from "../current/subnets.ts";
import type { Network } from "../current/network.ts";
import { regionZones } from "../current/zones.ts";
import { privateLinkOn } from "../current/private-link.ts";
import type { Reservations } from "./reservations.ts";
import type { ServiceModel, DesiredFrontend, WantedIp } from "./service.ts";
import { reportedBy } from "./trail.ts";
import { chooseIp, familyOfIp, isRetainedFor, sameIpTags } from "./public-ip.ts";

interface Context {
  readonly builder: PlanBuilder;
  readonly network: Network;
  readonly model: ServiceModel;
  readonly loadBalancer: LoadBalancer;
  readonly reservations: Reservations;
}

export function publicFrontends(context: Context): DesiredFrontend[] {
  const { network, model, loadBalancer, reservations } = context;
  const wanted = model.service.spec.families
    .toSorted()
    .map((family) => ({ family, ip: wantedIp(context, family) }));
  const kept = wanted.flatMap(({ ip }) => loadBalancer.frontendAt(ip.id) ?? []);
  return wanted.map(({ family, ip }): DesiredFrontend => {
    const known = ip.recreate ? undefined : ip.current?.properties.ipAddress;
    const desiredFrontend = { family, ip, address: known && canonicalAddress(known) };
    const holder = network.frontendAt(ip.id);
    if (holder && (holder.loadBalancer !== loadBalancer || ip.recreate))
      requireMovable(context, holder.loadBalancer, holder.frontend);
    if (holder?.loadBalancer === loadBalancer)
      return { ...desiredFrontend, name: holder.frontend.name, missing: undefined };
    const missing = reservations.frontendFor(ip.id) ?? {
      name: newName(context, family, kept),
      properties: { publicIPAddress: { id: ip.id } },
    };
    return { ...desiredFrontend, name: missing.name, missing, movingFrom: holder?.loadBalancer };
  });
}

function wantedIp({ builder, network, model }: Context, family: Family): WantedIp {
  const { settings } = model;
  const { id, current } = chooseIp(builder, network, model, family);
  const collection = builder.ids.publicIps(settings.pipGroup);
  const refuse = (message: string): never => {
    builder.recheck(listOf(collection));
    throw heldError(message);
  };
  // An IP that a frontend has is there and has its address, so one of the two reads is behind.
  const isBlank = !current || (!current.properties.ipAddress && stateOf(current) === "busy");
  if (id && isBlank && network.frontendAt(id)?.loadBalancer.confirmed) {
    for (const scope of [listOf(collection), network.scopes.loadBalancers]) builder.recheck(scope);
    throw waitError(`Azure to show public IP ${nameOf(id)}`);
  }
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

  const user = userOf(current);
  const retention = retentionOf(current, builder);
  if (retention && !isRetainedFor(builder, current, model.service)) {
    refuse(
      `Public IP ${current.name} is retained for Service ${retention.services.join(", ")}${retention.ours ? "" : " of another cluster"}. ` +
        `Choose another, or remove its tag ${RETENTION_TAGS.services} to make it your own.`,
    );
  }
  if (familyOfIp(current) !== family)
    refuse(`Public IP ${current.name} is ${familyOfIp(current)}, and the Service needs ${family} from it.`);
  if (same(current.sku?.name, "Basic"))
    refuse(`Public IP ${current.name} has the Basic SKU, which Azure has retired. Upgrade it to Standard.`);
  if (user && !network.holds(user))
    refuse(`Public IP ${current.name} is in use by ${user}. Detach it, or choose another.`);
  return { id: current.id, current, recreate: id !== undefined && needsRecreating(builder, model, current) };
}

function needsRecreating(
  { config, clusterName }: PlanBuilder,
  { settings, service }: ServiceModel,
  ip: PublicIp,
): boolean {
  if (!settings.ipTags || config.enableIPTagMutationForExistingPublicIP) return false;
  const alone =
    isManagedIp(ip, clusterName) && taggedServices(ip.tags).every((key) => same(key, service.key));
  return alone && !sameIpTags(settings.ipTags, ip.properties.ipTags);
}

export function internalFrontends(context: Context): DesiredFrontend[] {
  const { model, loadBalancer } = context;
  const families = model.service.spec.families.toSorted();
  const kept = families.map((family) => keptInternalFrontend(context, family));
  return families.map((family, at): DesiredFrontend => {
    const frontend = kept[at];
    if (frontend)
      return { family, name: frontend.name, missing: undefined, address: settledAddress(context, frontend) };
    const { missing, address } = newInternalFrontend(
      context,
      family,
      kept.filter((item) => item !== undefined),
    );
    const holder = address === undefined ? undefined : context.network.frontendAt(address);
    if (holder) requireMovable(context, holder.loadBalancer, holder.frontend);
    return {
      family,
      name: missing.name,
      missing,
      address,
      movingFrom: holder?.loadBalancer === loadBalancer ? undefined : holder?.loadBalancer,
    };
  });
}

/** A frontend from a write that is not confirmed may be taken out again. A deny rule for its address would be left. */
function settledAddress({ model, loadBalancer, network }: Context, frontend: Frontend): string | undefined {
  const address = network.addressOf(frontend);
  const isBare = !loadBalancer.confirmed && loadBalancer.rulesOn(frontend.name).length === 0;
  const isKnown = address !== undefined && network.rulesAt.has(address);
  return model.settings.access.denyOthers && isBare && !isKnown ? undefined : address;
}

function keptInternalFrontend({ model, loadBalancer }: Context, family: Family): Frontend | undefined {
  const { namePrefix, settings } = model;
  const { pinned } = settings.address[family];
  const holder = pinned === undefined ? undefined : loadBalancer.frontendAt(pinned);
  if (holder && namePrefixOf(holder.name) !== namePrefix) return holder;
  const stem = frontendStem(namePrefix, settings.subnet);
  return [stem, `${stem}-${family}`]
    .map((name) => loadBalancer.frontend(name))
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
  const { builder, network, model, reservations } = context;
  const { pinned } = model.settings.address[family];
  const reserved = pinned === undefined ? undefined : reservations.frontendFor(pinned);
  if (reserved) return { missing: reserved, address: pinned };

  const name = model.settings.subnet || builder.config.subnetName;
  const subnet = requireSubnet(builder, model, name);
  const prefixes = [subnet.properties.addressPrefix ?? [], subnet.properties.addressPrefixes ?? []].flat();
  const ranges = prefixes
    .flatMap((prefix) => parseCidr(prefix) ?? [])
    .filter((range) => range.family === family);
  const inSubnet = (address: string) => ranges.some((range) => containsAddress(range, address));
  if (ranges.length === 0 || (pinned && !inSubnet(pinned))) {
    builder.recheck(single(builder.ids.subnet(name)));
    const problem =
      ranges.length === 0 ? `has no ${family} range` : `does not contain the address ${pinned ?? ""}`;
    throw heldError(
      `Subnet ${name} (${prefixes.join(", ")}) ${problem}. Name another in annotation azure-load-balancer-internal-subnet.`,
    );
  }

  const own = model.currents
    .flatMap(({ frontends }) => frontends)
    .filter(
      (item) =>
        namePrefixOf(item.name) === model.namePrefix &&
        !item.properties.publicIPAddress &&
        familyOfFrontend(item) === family,
    );
  // An address that nobody was told of is not worth moving, and nothing would remember it between two writes.
  const reported = reportedBy(model.service).filter(
    (ip) =>
      own.some((item) => network.addressOf(item) === ip) ||
      (!model.settings.additionalIps.includes(ip) &&
        !network.frontendAt(ip) &&
        !reservations.frontendFor(ip)),
  );
  const address = pinned ?? reported.find(inSubnet);
  const zones = own[0] ? own[0].zones : regionZones(builder);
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
  const { model, loadBalancer } = context;
  const stem = frontendStem(model.namePrefix, model.settings.subnet);
  const usual = stem + familySuffix(model.service.spec.families, family);
  const name = kept.some((frontend) => keyOf(frontend.name) === keyOf(usual)) ? `${stem}-${family}` : usual;
  const replaced = loadBalancer.frontend(name);
  if (replaced) requireMovable(context, loadBalancer, replaced);
  return name;
}

function requireMovable({ builder, model }: Context, loadBalancer: LoadBalancer, frontend: Frontend): void {
  const link = privateLinkOn(builder, model, loadBalancer, frontend);
  const user =
    loadBalancer.otherUserOf(frontend.name, model.namePrefix) ??
    (link?.ours === false ? link.resource.name : undefined);
  const current = model.currents.find((item) => item.loadBalancer === loadBalancer);
  const ours =
    namePrefixOf(frontend.name) === model.namePrefix ||
    (namePrefixOf(frontend.name) !== undefined && Boolean(current?.rules.length));
  if (!user && ours) return;
  builder.recheck(listOf(builder.ids.loadBalancers));
  throw heldError(
    `Frontend ${frontend.name} of load balancer ${loadBalancer.name} would have to go, but ${user ? `${user} uses it` : "it is not this Service's"}. ` +
      "Undo the change, or move the other user off it first.",
  );
}
