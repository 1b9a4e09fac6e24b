// Which public IP a Service's settings stand for.
import { keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import type { Service } from "../../../cluster/service.ts";
import { familySuffix, publicIpStem } from "../../model/names.ts";
import type { PublicIp, IpTag } from "../../model/resources.ts";
import { retentionOf, type ClusterIdentity } from "../../model/ownership.ts";
import type { PlanBuilder } from "../builder.ts";
import { Reuse } from "../../model/reuse.ts";
import type { IpIndex, Network } from "../current/network.ts";
import type { ServiceModel } from "./service.ts";

type Chooser = Pick<ServiceModel, "service" | "settings" | "namePrefix">;

export const familyOfIp = ({ properties }: PublicIp): Family =>
  same(properties.publicIPAddressVersion, "IPv6") ? "IPv6" : "IPv4";

function stemId(builder: PlanBuilder, { settings, namePrefix }: Chooser, family: Family): string {
  const stem = publicIpStem(builder.clusterName, namePrefix, nameOf(settings.address[family].prefixId ?? ""));
  return `${builder.ids.publicIps(settings.pipGroup)}/${stem}`;
}

export function generatedIpId(builder: PlanBuilder, chooser: Chooser, family: Family): string {
  return stemId(builder, chooser, family) + familySuffix(chooser.service.spec.families, family);
}

/** An IP keeps its name, and so its address, when the Service gains or loses its other family. */
export function usualIds(builder: PlanBuilder, chooser: Chooser, family: Family): string[] {
  const stem = stemId(builder, chooser, family);
  return [generatedIpId(builder, chooser, family), stem, `${stem}-${family}`];
}

export function isRetainedFor(identity: ClusterIdentity, ip: PublicIp, { key }: Service): boolean {
  const retention = retentionOf(ip, identity);
  return retention?.ours === true && retention.services.includes(key);
}

interface Choice {
  /** Set when the controller may create the IP, or has. */
  readonly id?: string;
  readonly current?: PublicIp;
}

const choices = { IPv4: new Reuse<Choice>(), IPv6: new Reuse<Choice>() };

export function chooseIp(builder: PlanBuilder, network: Network, chooser: Chooser, family: Family): Choice {
  const { service, settings } = chooser;
  const index = network.ipsIn(builder.ids.publicIps(settings.pipGroup));
  return choices[family].get(service, [index, settings, builder.config, builder.clusterName], () =>
    chooseIn(index, builder, chooser, family),
  );
}

function chooseIn(
  { byId, byAddress, byClaim, retained }: IpIndex,
  builder: PlanBuilder,
  chooser: Chooser,
  family: Family,
): Choice {
  const { pipName, prefixId, pinned } = chooser.settings.address[family];
  const collection = builder.ids.publicIps(chooser.settings.pipGroup);
  if (pipName) return { current: byId.get(keyOf(`${collection}/${pipName}`)) };
  if (pinned && !prefixId) return { current: byAddress.get(pinned) };

  const { ipTags } = chooser.settings;
  const fits = (ip: PublicIp) =>
    familyOfIp(ip) === family && same(ip.properties.publicIPPrefix?.id ?? "", prefixId ?? "");
  const hasIpTags = ({ properties }: PublicIp) =>
    !ipTags || builder.config.enableIPTagMutationForExistingPublicIP || sameIpTags(ipTags, properties.ipTags);
  const usual = usualIds(builder, chooser, family);
  const current =
    [
      ...usual.flatMap((id) => byId.get(keyOf(id)) ?? []),
      ...(byClaim.get(chooser.namePrefix) ?? []).filter(fits),
    ].find((ip) => familyOfIp(ip) === family && !retentionOf(ip, builder)) ??
    retained.find((ip) => isRetainedFor(builder, ip, chooser.service) && fits(ip) && hasIpTags(ip));
  if (current) return { id: current.id, current };

  const stem = stemId(builder, chooser, family);
  let id = generatedIpId(builder, chooser, family);
  for (let taken = 1; byId.has(keyOf(id)); taken++)
    id = `${stem}-${taken === 1 ? family : `${family.slice(2)}${taken}`}`;
  return { id };
}

export function findIps(builder: PlanBuilder, network: Network, chooser: Chooser): PublicIp[] {
  return chooser.service.spec.families.flatMap(
    (family) => chooseIp(builder, network, chooser, family).current ?? [],
  );
}

export function sameIpTags(a: readonly IpTag[] = [], b: readonly IpTag[] = []): boolean {
  const spell = (tags: readonly IpTag[]) =>
    [...new Set(tags.map(({ ipTagType, tag }) => `${ipTagType}=${tag}`))].sort().join();
  return same(spell(a), spell(b));
}
