// Which public IP a Service's settings stand for.
import { keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import { familySuffix, publicIpStem } from "../../model/names.ts";
import type { PublicIp } from "../../model/resources.ts";
import type { Claim } from "./service.ts";
import type { Pass } from "../builder.ts";
import type { Site } from "../current/network.ts";

type Chooser = Pick<Claim, "service" | "settings" | "base">;

export const familyOfIp = ({ properties }: PublicIp): Family =>
  same(properties.publicIPAddressVersion, "IPv6") ? "IPv6" : "IPv4";

function stemId(pass: Pass, { settings, base }: Chooser, family: Family): string {
  const stem = publicIpStem(pass.clusterName, base, nameOf(settings.address[family].prefixId ?? ""));
  return `${pass.layout.publicIps(settings.pipGroup)}/${stem}`;
}

export function generatedIpId(pass: Pass, chooser: Chooser, family: Family): string {
  return stemId(pass, chooser, family) + familySuffix(chooser.service.spec.families, family);
}

/** `id` is set when the controller may create the IP, or has. */
export function chooseIp(
  pass: Pass,
  site: Site,
  chooser: Chooser,
  family: Family,
): { id?: string; current?: PublicIp } {
  const { pipName, prefixId, pinned } = chooser.settings.address[family];
  const collection = pass.layout.publicIps(chooser.settings.pipGroup);
  const { byId, byAddress } = site.ipsIn(collection);
  if (pipName) return { current: byId.get(keyOf(`${collection}/${pipName}`)) };
  if (pinned && !prefixId) return { current: byAddress.get(pinned) };

  // An IP keeps its name, and so its address, when the Service gains or loses its other family.
  const usual = generatedIpId(pass, chooser, family);
  const stem = stemId(pass, chooser, family);
  const current = [usual, stem, `${stem}-${family}`]
    .map((id) => byId.get(keyOf(id)))
    .find((ip) => ip && familyOfIp(ip) === family);
  return { id: current?.id ?? (byId.has(keyOf(usual)) ? `${stem}-${family}` : usual), current };
}

export function findIps(pass: Pass, site: Site, chooser: Chooser): PublicIp[] {
  return chooser.service.spec.families.flatMap(
    (family) => chooseIp(pass, site, chooser, family).current ?? [],
  );
}
