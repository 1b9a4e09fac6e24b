import type { Subnet } from "../../model/resources.ts";
import { single } from "../../model/read-targets.ts";
import { heldError, type PlanBuilder } from "../builder.ts";

export function requireSubnet(builder: PlanBuilder, { since }: { since: number }, name: string): Subnet {
  const { vnetName, vnetResourceGroup } = builder.config;
  if (!vnetName || !name)
    throw heldError("This Service needs a subnet. Set vnetName and subnetName in the cloud config.");
  const scope = single(builder.ids.subnet(name));
  const [subnet] = builder.require<Subnet>(scope, since).values();
  if (subnet) return subnet;
  builder.recheck(scope);
  throw heldError(
    `Virtual network ${vnetName} in resource group ${vnetResourceGroup} has no subnet ${name}. Create it, or correct the name.`,
  );
}
