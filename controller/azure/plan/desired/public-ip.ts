// Which public IP a Service's settings stand for.
import { keyOf, nameOf, same } from "../../../../shared/azure/resource-id.ts";
import type { Family } from "../../../../shared/cidr.ts";
import { familySuffix, publicIpStem } from "../../model/names.ts";
import type { PublicIp } from "../../model/resources.ts";
import type { ServiceModel } from "./service.ts";
import type { PlanBuilder } from "../builder.ts";
import type { Network } from "../current/network.ts";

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

/** `id` is set when the controller may create the IP, or has. */
export function chooseIp(
  builder: PlanBuilder,
  network: Network,
  chooser: Chooser,
  family: Family,
): { id?: string; current?: PublicIp } {
  const { pipName, prefixId, pinned } = chooser.settings.address[family];
  const collection = builder.ids.publicIps(chooser.settings.pipGroup);
  const { byId, byAddress } = network.ipsIn(collection);
  if (pipName) return { current: byId.get(keyOf(`${collection}/${pipName}`)) };
  if (pinned && !prefixId) return { current: byAddress.get(pinned) };

  // An IP keeps its name, and so its address, when the Service gains or loses its other family.
  const usual = generatedIpId(builder, chooser, family);
  const stem = stemId(builder, chooser, family);
  const current = [usual, stem, `${stem}-${family}`]
    .map((id) => byId.get(keyOf(id)))
    .find((ip) => ip && familyOfIp(ip) === family);
  return { id: current?.id ?? (byId.has(keyOf(usual)) ? `${stem}-${family}` : usual), current };
}

export function findIps(builder: PlanBuilder, network: Network, chooser: Chooser): PublicIp[] {
  return chooser.service.spec.families.flatMap(
    (family) => chooseIp(builder, network, chooser, family).current ?? [],
  );
}
