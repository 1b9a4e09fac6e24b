// What verify does to a Service, as a user would write it.

export type Exposure = "internal" | "public";

/** Reserved for documentation, so that even the public Service is never open to the Internet. */
const RANGES = ["198.51.100.0/24", "203.0.113.0/24"];

const portsOf = (...numbers: number[]) => numbers.map((port) => ({ name: `tcp-${port}`, port }));

export const EDITS = [
  { step: "edit", spec: { ports: portsOf(80, 8081) } },
  { step: "narrow", spec: { loadBalancerSourceRanges: RANGES.slice(0, 1) } },
] as const;

export type StepName = "create" | (typeof EDITS)[number]["step"] | "delete";

/** It has no selector, so it leads to no pod. */
export function manifestOf(internalKey: string, exposure: Exposure) {
  return {
    metadata: { name: exposure, annotations: exposure === "internal" ? { [internalKey]: "true" } : {} },
    spec: { type: "LoadBalancer", ports: portsOf(80, 8080), loadBalancerSourceRanges: RANGES },
  };
}
