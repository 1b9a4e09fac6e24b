// The controller's flags, checked against each other.
import type { ParsedFlags } from "../../shared/cli/flags.ts";
import { nearest } from "../../shared/spelling.ts";
import { quote } from "../../shared/text.ts";
import type { ControllerFlags, ControllerFlagTable, CloudTraits } from "./flags.ts";
import { checkPodRanges, type PodRanges } from "./pod-ranges.ts";

export interface ElectionOptions {
  readonly namespace: string;
  readonly name: string;
  readonly leaseMs: number;
  readonly renewDeadlineMs: number;
  readonly retryMs: number;
}

export interface Loops {
  readonly services: boolean;
  readonly routes: boolean;
  readonly ipam: boolean;
  readonly lifecycle: boolean;
}

export interface ControllerOptions {
  readonly clusterName: string;
  readonly loops: Loops;
  readonly dryRun: boolean;
  /** A label selector, or empty. */
  readonly nodeFilter: string;
  readonly podRanges: PodRanges;
  readonly routePeriodMs: number;
  readonly nodeMonitorPeriodMs: number;
  readonly cloudResyncMs: number;
  /** 0 releases an address at once. */
  readonly retainAddressesMs: number;
  readonly allowIdentityChange: boolean;
  readonly leaderElect: boolean;
  readonly election: ElectionOptions;
}

export interface CheckedOptions {
  readonly options: ControllerOptions;
  readonly problems: readonly string[];
  readonly warnings: readonly string[];
}

const CONTROLLERS = new Map([
  ["service", "service-lb-controller"],
  ["route", "node-route-controller"],
  ["node-ipam", "node-ipam-controller"],
  ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"],
  ["cloud-node", "cloud-node-controller"],
]);

const DNS_NAME = /^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/;

export function checkOptions(
  definition: CloudTraits,
  { flags, given }: Pick<ParsedFlags<ControllerFlagTable>, "flags" | "given">,
): CheckedOptions {
  const { enabled, problems } = readControllers(flags.controllers);
  const warnings: string[] = [];
  const wantsRoutes = enabled("route") && flags["configure-cloud-routes"];
  const loops = {
    services: enabled("service"),
    routes: wantsRoutes && definition.hasRoutes,
    ipam: enabled("node-ipam") && flags["allocate-node-cidrs"],
    lifecycle: enabled("cloud-node-lifecycle"),
  };
  const ranges = checkPodRanges({
    routes: loops.routes,
    allocate: loops.ipam,
    clusterCidr: flags["cluster-cidr"],
    serviceClusterIpRange: flags["service-cluster-ip-range"],
    allocatorType: flags["cidr-allocator-type"],
    maskSize: flags["node-cidr-mask-size"],
    maskSizeIpv4: flags["node-cidr-mask-size-ipv4"],
    maskSizeIpv6: flags["node-cidr-mask-size-ipv6"],
  });
  problems.push(...ranges.problems, ...electionProblems(flags));
  warnings.push(...ranges.warnings);

  if (wantsRoutes && !definition.hasRoutes) {
    problems.push(
      `${definition.title} has no cloud routes. Pass --configure-cloud-routes=false, ` +
        "and use a network plugin that carries pod traffic itself",
    );
  }
  if (loops.ipam && ranges.podRanges.allocator === "CloudAllocator" && !definition.hasMasks) {
    problems.push(`${definition.title} has no CloudAllocator. Pass --cidr-allocator-type=RangeAllocator`);
  }
  if (flags["cluster-name"].trim() === "") problems.push("--cluster-name is empty. Give the cluster's name");
  if (enabled("cloud-node")) {
    warnings.push(
      `The cloud-node controller does not run here: the agent, ${definition.provider}-cloud-node-manager, ` +
        "initialises each Node. Add -cloud-node to --controllers to silence this",
    );
  }
  if (given.has("controllers") && !Object.values(loops).includes(true)) {
    warnings.push("--controllers leaves no loop to run. To leave out only one, start with *, as in *,-route");
  }
  if (loops.ipam && flags["node-filter-requirements"] !== "") {
    warnings.push("Pod ranges of Nodes that --node-filter-requirements hides may be handed out again");
  }

  const options = {
    clusterName: flags["cluster-name"],
    loops,
    dryRun: flags["dry-run"],
    nodeFilter: flags["node-filter-requirements"].trim(),
    podRanges: ranges.podRanges,
    routePeriodMs: flags["route-reconciliation-period"],
    nodeMonitorPeriodMs: flags["node-monitor-period"],
    cloudResyncMs: flags["cloud-resync-period"],
    retainAddressesMs: flags["retain-addresses"],
    allowIdentityChange: flags["allow-identity-change"],
    leaderElect: flags["leader-elect"],
    election: {
      namespace: flags["leader-elect-resource-namespace"],
      name: flags["leader-elect-resource-name"],
      leaseMs: flags["leader-elect-lease-duration"],
      renewDeadlineMs: flags["leader-elect-renew-deadline"],
      retryMs: flags["leader-elect-retry-period"],
    },
  };
  return { options, problems, warnings };
}

function readControllers(items: readonly string[]) {
  const spellings = [...CONTROLLERS].flat();
  const bare = (item: string) => item.replace(/^-/, "");
  const problems = items
    .filter((item) => item !== "*" && !spellings.includes(bare(item)))
    .map((item) => {
      const guess = nearest(bare(item), spellings);
      const advice = guess ? `Did you mean ${guess}?` : `There are ${[...CONTROLLERS.keys()].join(", ")}`;
      return `--controllers: no controller is named ${quote(bare(item))}. ${advice}`;
    });
  const enabled = (name: string) => {
    const first = items.find((item) => bare(item) === name || bare(item) === CONTROLLERS.get(name));
    return first === undefined ? items.includes("*") : !first.startsWith("-");
  };
  return { enabled, problems };
}

function electionProblems(flags: ControllerFlags): string[] {
  if (!flags["leader-elect"]) return [];
  const problems = (["leader-elect-resource-name", "leader-elect-resource-namespace"] as const)
    .filter((name) => !DNS_NAME.test(flags[name]))
    .map((name) => `--${name} is ${quote(flags[name])}, but must be a lower-case Kubernetes name`);
  if (flags["leader-elect-lease-duration"] <= flags["leader-elect-renew-deadline"]) {
    problems.push("--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline");
  }
  if (flags["leader-elect-renew-deadline"] <= flags["leader-elect-retry-period"]) {
    problems.push("--leader-elect-renew-deadline must be longer than --leader-elect-retry-period");
  }
  return problems;
}
