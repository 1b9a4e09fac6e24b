// A VM's provider ID and topology labels, spelt as Azure's other Kubernetes tools expect them.
import { quote } from "../../shared/text.ts";
import { INSTANCE_TYPE_LABEL, REGION_LABEL, ZONE_LABEL, type Labels } from "../facts.ts";

const VM_ID =
  /^\/subscriptions\/([^/\s]+)\/resourceGroups\/([^/\s]+)\/providers\/Microsoft\.Compute\/(?:virtualMachineScaleSets\/([^/\s]+)\/)?virtualMachines\/([^/\s]+)$/i;

/** Only the subscription and the group are lower-cased. Others match the fixed words by case. */
export function providerIdOf(resourceId: string): string {
  const [, subscription, group, scaleSet, name] = VM_ID.exec(resourceId) ?? [];
  if (!subscription || !group || !name) {
    throw new Error(
      resourceId ? `${quote(resourceId)} is not a VM's resource ID` : "the VM has no resource ID",
    );
  }
  const scope = `/subscriptions/${subscription.toLowerCase()}/resourceGroups/${group.toLowerCase()}`;
  const parent = scaleSet ? `virtualMachineScaleSets/${scaleSet}/` : "";
  return `azure://${scope}/providers/Microsoft.Compute/${parent}virtualMachines/${name}`;
}

export function sameVm(a: string, b: string): boolean {
  // A scale set's instance may be written "{set}_{id}".
  const normal = (id: string) => id.toLowerCase().replace(/(scalesets\/[^/]+\/virtualmachines\/).*_/, "$1");
  return normal(a) === normal(b);
}

export interface Placement {
  readonly size: string;
  readonly location: string;
  readonly zone: string;
  readonly faultDomain: string;
}

/** Region and zone are written once, so an answer that lacks one is refused and asked for again. */
export function topologyLabels({ size, location, zone, faultDomain }: Placement): Labels {
  const region = location.toLowerCase().replaceAll(" ", "");
  if (!region) throw new Error("the VM has no location");
  if (!size) throw new Error("the VM has no size");
  if (!/^\d*$/.test(zone)) throw new Error(`the VM's zone ${quote(zone)} is not a number`);
  return withoutEmpty({
    [INSTANCE_TYPE_LABEL]: size,
    [REGION_LABEL]: region,
    [ZONE_LABEL]: zone ? `${region}-${Number(zone)}` : faultDomain,
  });
}

export function withoutEmpty(labels: Labels): Labels {
  return Object.fromEntries(Object.entries(labels).filter(([, value]) => value));
}
