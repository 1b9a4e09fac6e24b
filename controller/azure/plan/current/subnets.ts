import type { Subnet } from "../../model/resources.ts";
import type { Claim } from "../desired/service.ts";
import { Obstacle, single, type Pass } from "../builder.ts";

export function requireSubnet(pass: Pass, { since }: Claim, name: string): Subnet {
  const { vnetName, vnetResourceGroup } = pass.config;
  if (!vnetName || !name)
    throw new Obstacle(
      "held",
      "This Service needs a subnet. Set vnetName and subnetName in the cloud config.",
    );
  const scope = single(pass.layout.subnet(name));
  const [subnet] = pass.require<Subnet>(scope, since).values();
  if (subnet) return subnet;
  pass.recheck(scope);
  throw new Obstacle(
    "held",
    `Virtual network ${vnetName} in resource group ${vnetResourceGroup} has no subnet ${name}. Create it, or correct the name.`,
  );
}
