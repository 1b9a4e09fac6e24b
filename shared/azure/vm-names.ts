// How a Node's name leads to its VM.
import { same } from "./resource-id.ts";

/** A uniform instance's computer name is its scale set's prefix and, normally, its ID in this many base-36 digits. */
const INSTANCE_DIGITS = 6;

interface HasComputerName {
  readonly osProfile?: { readonly computerName?: string };
}

interface ScaleSetProperties {
  readonly orchestrationMode?: string;
  readonly virtualMachineProfile?: { readonly osProfile?: { readonly computerNamePrefix?: string } };
}

export function mayHoldInstance(setName: string, properties: ScaleSetProperties, nodeName: string): boolean {
  const prefix = properties.virtualMachineProfile?.osProfile?.computerNamePrefix ?? setName;
  return !same(properties.orchestrationMode, "Flexible") && same(prefix, nodeName.slice(0, -INSTANCE_DIGITS));
}

/** Undefined if no uniform instance has such a name. Only the computer name confirms it. */
export function likelyInstanceId(nodeName: string): number | undefined {
  const digits = nodeName.slice(1).slice(-INSTANCE_DIGITS);
  return digits.length === INSTANCE_DIGITS && /^[0-9a-z]+$/.test(digits) ? parseInt(digits, 36) : undefined;
}

/** A scale set's VM has a name that differs from its computer name. */
export function hasComputerName(properties: HasComputerName | undefined, nodeName: string): boolean {
  return same(properties?.osProfile?.computerName, nodeName);
}
