// What a failed write tells us.
import { ArmError } from "../../../shared/azure/arm/arm.ts";
import { nameOf } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import type { Write } from "../plan/types.ts";

export type FailureKind =
  /** Someone else got there first, or Azure asks us to wait. Reading and planning again is all it takes. */
  | "race"
  /** Azure or the network failed. Nothing in the request is to blame. */
  | "outage"
  /** It may be either an outage or a rejection; only repetition tells. */
  | "unclear"
  /** Something in the request is at fault. */
  | "rejection"
  /** We may not write this resource, whatever the request holds. */
  | "forbidden";

const RACES = [
  "AnotherOperationInProgress",
  "RetryableErrorDueToAnotherOperation",
  "CanceledAndSupersededDueToAnotherOperation",
  "OperationPreempted",
  "Canceled",
];
const UNCLEAR = [
  "ReferencedResourceNotProvisioned",
  "InternalServerError",
  "InternalOperationError",
  "InternalExecutionError",
];
const FORBIDDEN = [
  "AuthorizationFailed",
  "ScopeLocked",
  "ReadOnlyDisabledSubscription",
  "ResourceGroupNotFound",
];

export function classify(error: unknown): FailureKind {
  if (!(error instanceof ArmError) || error.status >= 500 || error.status === 408 || error.status === 401)
    return "outage";
  const has = (codes: readonly string[]) => error.codes.some((code) => codes.includes(code));
  if (has(FORBIDDEN)) return "forbidden";
  if (has(UNCLEAR)) return "unclear";
  return has(RACES) || [404, 412, 429].includes(error.status) ? "race" : "rejection";
}

const REMEDIES: readonly (readonly [RegExp, string])[] = [
  [/AuthorizationFailed$/, "Give the controller's identity that permission."],
  [/^ScopeLocked$/, "Remove the resource lock."],
  [/^ResourceGroupNotFound$/, "Create the resource group, or correct its name."],
  [/PublicIPCountLimitReached|QuotaExceeded/, "Release what is unused, or raise the quota."],
  [/^DnsRecord(InUse|IsReserved)$/, "Choose another DNS label."],
  [/^PrivateIPAddress(InUse|IsAllocated|InReservedRange)$/, "Choose another address."],
  [/^SubnetIsFull$/, "Free an address, or choose another subnet."],
];

export function describeFailure({ kind, resource, method }: Write, error: unknown): string {
  const codes = error instanceof ArmError ? error.codes : [];
  const remedy = REMEDIES.find(([pattern]) => codes.some((code) => pattern.test(code)))?.[1];
  const cause = describeError(error).replace(/\.?$/, ".");
  return [
    `Cannot ${method === "DELETE" ? "delete" : "write"} ${kind} ${nameOf(resource)}: ${cause}`,
    remedy ?? [],
    "The controller will try again.",
  ]
    .flat()
    .join(" ");
}
