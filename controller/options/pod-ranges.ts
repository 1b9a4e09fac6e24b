// The flags that routes and pod range allocation share, checked together at start.
import { BITS, formatCidr, parseCidr, type Cidr, type Family } from "../../shared/cidr.ts";
import { nearest } from "../../shared/spelling.ts";
import { quote } from "../../shared/text.ts";

const ALLOCATORS = ["RangeAllocator", "CloudAllocator"] as const;

export const DEFAULT_MASKS = { IPv4: 24, IPv6: 64 } as const;

export interface PodRangeFlags {
  /** Whether each loop will run. A flag that neither uses is not checked. */
  readonly routes: boolean;
  readonly allocate: boolean;
  readonly clusterCidr: string;
  readonly serviceClusterIpRange: string;
  readonly allocatorType: string;
  readonly maskSize: number;
  /** 0 for the default. */
  readonly maskSizeIpv4: number;
  readonly maskSizeIpv6: number;
}

export interface PodRanges {
  /** In the order of a Node's podCIDRs. */
  readonly cluster: readonly Cidr[];
  /** Never handed out. */
  readonly services: readonly Cidr[];
  readonly allocator: (typeof ALLOCATORS)[number];
  readonly masks: Readonly<Record<Family, number>>;
}

/** Why blocks of this size cannot be cut from `range`, if they cannot. */
export function maskProblem(range: Cidr, mask: number): string | undefined {
  const longest = range.family === "IPv6" ? Math.min(range.length + 16, BITS.IPv6) : BITS.IPv4;
  return Number.isInteger(mask) && mask >= range.length && mask <= longest
    ? undefined
    : `a pod range of ${formatCidr(range)} must be between /${range.length} and /${longest}, not /${mask}`;
}

export function checkPodRanges(flags: PodRangeFlags): {
  podRanges: PodRanges;
  problems: string[];
  warnings: string[];
} {
  const cluster = parseRanges("--cluster-cidr", flags.clusterCidr);
  const services = parseRanges("--service-cluster-ip-range", flags.serviceClusterIpRange);
  const allocator = ALLOCATORS.find((name) => name === flags.allocatorType);
  const masks = {
    IPv4: flags.maskSizeIpv4 || DEFAULT_MASKS.IPv4,
    IPv6: flags.maskSizeIpv6 || DEFAULT_MASKS.IPv6,
  };
  const problems: string[] = [];
  const warnings: string[] = [];

  if (flags.routes || flags.allocate) {
    problems.push(...cluster.unreadable, ...cluster.tooMany);
    if (flags.clusterCidr.trim() === "") {
      const off = [
        ...(flags.routes ? ["--configure-cloud-routes=false"] : []),
        ...(flags.allocate ? ["--allocate-node-cidrs=false"] : []),
      ];
      problems.push(
        `--cluster-cidr is missing. Set it to the cluster's pod range, such as 10.244.0.0/16, or pass ${off.join(" and ")}`,
      );
    }
  }
  if (flags.allocate) {
    problems.push(...services.tooMany);
    // Only a warning, because clusters have been running with such a value.
    warnings.push(
      ...services.unreadable.map((text) => `${text}. It is ignored, so pod ranges may overlap it`),
    );
    if (!allocator) {
      const guess = nearest(flags.allocatorType, ALLOCATORS);
      problems.push(
        `--cidr-allocator-type is ${quote(flags.allocatorType)}, but must be ${ALLOCATORS.join(" or ")}` +
          (guess ? `. Did you mean ${guess}?` : ""),
      );
    }
    for (const range of allocator === "RangeAllocator" ? cluster.ranges : []) {
      const problem = maskProblem(range, masks[range.family]);
      if (problem) problems.push(`--node-cidr-mask-size-${range.family.toLowerCase()}: ${problem}`);
    }
    if (flags.maskSize !== 0 && flags.maskSize !== DEFAULT_MASKS.IPv4) {
      warnings.push(
        "--node-cidr-mask-size has no effect. Use --node-cidr-mask-size-ipv4 or --node-cidr-mask-size-ipv6",
      );
    }
  }
  const podRanges = {
    cluster: cluster.ranges,
    services: services.ranges,
    allocator: allocator ?? ALLOCATORS[0],
    masks,
  };
  return { podRanges, problems, warnings };
}

function parseRanges(flag: string, value: string) {
  const items = value.trim() === "" ? [] : value.split(",").map((item) => item.trim());
  const ranges = items.flatMap((item) => parseCidr(item) ?? []);
  const families = new Set(ranges.map(({ family }) => family));
  return {
    ranges,
    unreadable: items
      .filter((item) => !parseCidr(item))
      .map((item) => `${flag}: ${quote(item)} is not an address range such as 10.244.0.0/16`),
    tooMany:
      families.size < ranges.length
        ? [`${flag} takes one range, or one IPv4 and one IPv6 range, not ${quote(value)}`]
        : [],
  };
}
