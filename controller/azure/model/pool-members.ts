// Reading and writing the three kinds of resource that hold pool memberships.
import type { AzureConfig } from "../../../shared/azure/config/config.ts";
import { collectionOf, keyOf, parentOf, same } from "../../../shared/azure/resource-id.ts";
import type { ArmWrite } from "../../../shared/azure/arm/arm.ts";
import type { Exclusion } from "../../cluster/node.ts";
import type { Instance, InterfaceProperties, NetworkInterface, ScaleSet, Kind } from "./resources.ts";
import { tagValue } from "./tags.ts";
import { listOf, type ReadTarget } from "./read-targets.ts";
import {
  interfacesOf,
  primaryInterfaceOf,
  withMemberships,
  profileWithMemberships,
  type MembershipChange,
} from "./memberships.ts";

export type PoolMember = Instance & NetworkInterface & ScaleSet;

type PoolMemberKind = Extract<Kind, "scale set" | "scale set instance" | "network interface">;

const STOPPED = /^PowerState\/(stopped|stopping|deallocated|deallocating|unknown)$/i;

export function kindOf(id: string): PoolMemberKind {
  if (!/\/virtualMachineScaleSets\//i.test(id)) return "network interface";
  return /\/virtualMachines\/[^/]+$/i.test(id) ? "scale set instance" : "scale set";
}

export function instancesOf(config: AzureConfig, scaleSetId: string): ReadTarget {
  return listOf(
    `${scaleSetId}/virtualMachines`,
    config.listVmssVirtualMachinesWithoutInstanceView ? undefined : { $expand: "instanceView" },
  );
}

/** Machines are read one by one, because Azure allows only a few lists of a scale set's instances a minute. */
export function scopeOf(config: AzureConfig, id: string): ReadTarget {
  if (kindOf(id) === "scale set") return listOf(collectionOf(id));
  const query = kindOf(id) === "scale set instance" ? instancesOf(config, parentOf(id)).query : undefined;
  return { id, list: false, listable: true, query };
}

const profileOf = ({ properties }: PoolMember) =>
  properties.networkProfileConfiguration ?? properties.virtualMachineProfile?.networkProfile;

export function interfacesIn(poolMember: PoolMember): InterfaceProperties[] {
  return kindOf(poolMember.id) === "network interface"
    ? [poolMember.properties]
    : interfacesOf(profileOf(poolMember));
}

export function primaryInterfaceIn(poolMember: PoolMember): InterfaceProperties | undefined {
  return kindOf(poolMember.id) === "network interface"
    ? poolMember.properties
    : primaryInterfaceOf(profileOf(poolMember));
}

export const isDeleting = ({ properties }: PoolMember): boolean =>
  same(properties.provisioningState, "Deleting");

/** Why a write to the machine would fail, or would start a stopped VM. No word on its power counts as running. */
export function unfitness(poolMember: PoolMember): Exclusion | undefined {
  const { provisioningState, instanceView } = poolMember.properties;
  if (isDeleting(poolMember)) return { reason: "has a VM that is being deleted" };
  if (instanceView?.statuses?.some(({ code = "" }) => STOPPED.test(code)))
    return { reason: "has a VM that is not running", remedy: "start the VM" };
  if (same(provisioningState, "Unknown")) return { reason: "has a VM in an unknown state" };
  return undefined;
}

/** Windows Server 2019 images lose their network when the model gains an IPv6 pool. */
export function breaksWithIpv6({ properties }: ScaleSet): boolean {
  return /\/windows-2019-containerd\/versions\/17763\.\d+\.\d+$/i.test(
    properties.virtualMachineProfile?.storageProfile?.imageReference?.id ?? "",
  );
}

/** Undefined if nothing changes. Compute keeps what a PUT leaves out, and much of what it returns cannot be sent back. */
export function bodyOf(poolMember: PoolMember, change: MembershipChange, { again = false } = {}): unknown {
  const { location, tags, extendedLocation, properties } = poolMember;
  if (kindOf(poolMember.id) === "network interface") {
    const changed = withMemberships(properties, change);
    return changed === properties && !again ? undefined : { ...poolMember, properties: changed };
  }
  const profile = profileOf(poolMember);
  const changed = profile && profileWithMemberships(profile, change);
  if (!changed || (changed === profile && !again)) return undefined;
  if (kindOf(poolMember.id) === "scale set instance") {
    return {
      location,
      tags,
      properties: { hardwareProfile: properties.hardwareProfile, networkProfileConfiguration: changed },
    };
  }
  const networkProfile = same(properties.orchestrationMode, "Flexible")
    ? { networkApiVersion: "2020-11-01", ...changed }
    : changed;
  return { location, tags, extendedLocation, properties: { virtualMachineProfile: { networkProfile } } };
}

/** A scale set takes its instances' requests one at a time, unless it is tagged to coordinate them. */
export function laneOf(config: AzureConfig, id: string, scaleSet: ScaleSet | undefined): ArmWrite["lane"] {
  if (kindOf(id) !== "scale set instance") return undefined;
  const coordinated = tagValue(scaleSet?.tags, "aks-managed-coordination") !== undefined;
  return { name: keyOf(parentOf(id)), width: coordinated ? config.putVMSSVMBatchSize : 1 };
}
