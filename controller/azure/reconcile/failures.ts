// What a failed write tells us.
import { ArmError } from "../../../shared/azure/arm/arm.ts";
import { nameOf } from "../../../shared/azure/resource-id.ts";
import { describeError } from "../../../shared/errors.ts";
import type { Write } from "../plan/types.ts";

export type FailureKind =
  /** Azure asks us to wait, and the client does. */
  | "throttled"
  /** Someone else got there first, or a neighbour is busy. Reading and planning again is all it takes. */
  | "race"
  /** Azure, the network or another resource has failed. Nothing in the request is to blame. */
  | "outage"
  /** An operation failed and gave no reason. Only repetition tells an outage from a rejection. */
  | "unclear"
  /** Something in the request is at fault. */
  | "rejection"
  /** We may not write this resource, whatever the request holds. */
  | "forbidden";

export interface Failure {
  readonly kind: FailureKind;
  readonly message: string;
  /** Azure's IDs for the request, as a sentence. */
  readonly trace?: string;
  /** Set if an operation ran and failed, so that the resource keeps the content. */
  readonly kept?: boolean;
  /** Set if that is too dear to repeat soon. Closing a port is worth that. */
  readonly dear?: boolean;
  /** The lower-case ID of a resource whose state Azure gave as the reason. */
  readonly unprovisioned?: string;
}

const FORBIDDEN = [
  "AuthorizationFailed",
  "ScopeLocked",
  "ReadOnlyDisabledSubscription",
  "ResourceGroupNotFound",
];
const UNPROVISIONED = "ReferencedResourceNotProvisioned";

function classify(error: unknown): FailureKind {
  if (!(error instanceof ArmError)) return "outage";
  const { status, codes, nature } = error;
  if (nature === "throttled") return "throttled";
  if (status >= 500 || status === 408 || status === 401) return "outage";
  if (codes.some((code) => FORBIDDEN.includes(code))) return "forbidden";
  if (nature === "refused")
    return codes.includes(UNPROVISIONED) ? "outage" : status === 404 ? "race" : "rejection";
  if (status === 0 && codes.some((code) => code.startsWith("Internal"))) return "unclear";
  return codes.includes(UNPROVISIONED) && status === 400 ? "outage" : "race";
}

/** Whether the write may have changed the resource all the same. */
export const mayHaveEffect = (error: unknown): boolean =>
  !(error instanceof ArmError) || error.status === 0 || error.status === 408 || error.status >= 500;

export function failureOf(write: Write, error: unknown): Failure {
  const arm = error instanceof ArmError ? error : undefined;
  const { requestId, correlationId } = arm?.requestIds ?? {};
  const ids = [
    requestId && `request ID ${requestId}`,
    correlationId && `correlation ID ${correlationId}`,
  ].filter(Boolean);
  return {
    kind: classify(error),
    kept: arm?.status === 0,
    dear: arm?.status === 0 && write.kind !== "security group",
    message: describeFailure(write, error),
    trace: ids.length > 0 ? `Azure's ${ids.join(", ")}.` : undefined,
    unprovisioned: arm?.codes.includes(UNPROVISIONED)
      ? /resource (\/subscriptions\/\S+)/i.exec(arm.message)?.[1]?.toLowerCase()
      : undefined,
  };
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

function describeFailure({ kind, resource, method }: Write, error: unknown): string {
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
