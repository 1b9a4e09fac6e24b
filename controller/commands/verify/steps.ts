// What verify does to a Service, as a user would write it.
import { UsageError } from "../../../shared/errors.ts";

export type Exposure = "internal" | "public";

export interface Habits {
  /** The annotation that asks for an internal load balancer. */
  readonly internalKey: string;
  /** Go's controller only marks a deleted Service's security group, and collects it some time later. */
  readonly collectsLater: boolean;
}

const HABITS: Readonly<Record<string, Habits>> = {
  azure: { internalKey: "service.beta.kubernetes.io/azure-load-balancer-internal", collectsLater: false },
  osc: { internalKey: "service.beta.kubernetes.io/osc-load-balancer-internal", collectsLater: true },
};

export function habitsOf(provider: string): Habits {
  const habits = HABITS[provider];
  if (!habits) throw new UsageError(`verify cannot ask for an internal load balancer on ${provider}.`);
  return habits;
}

/** Reserved for documentation, so that even the public Service is never open to the Internet. */
const RANGES = ["198.51.100.0/24", "203.0.113.0/24"];

const portsOf = (...numbers: number[]) => numbers.map((port) => ({ name: `tcp-${port}`, port }));

export const EDITS = [
  { step: "edit", spec: { ports: portsOf(80, 8081) } },
  { step: "narrow", spec: { loadBalancerSourceRanges: RANGES.slice(0, 1) } },
] as const;

export type StepName = "create" | (typeof EDITS)[number]["step"] | "delete";

/** It has no selector, so it leads to no pod. */
export function manifestOf({ internalKey }: Habits, exposure: Exposure) {
  return {
    metadata: { name: exposure, annotations: exposure === "internal" ? { [internalKey]: "true" } : {} },
    spec: { type: "LoadBalancer", ports: portsOf(80, 8080), loadBalancerSourceRanges: RANGES },
  };
}
