import { kubeFlags, LOG_FLAGS, providerFlag } from "../../shared/cli/common-flags.ts";
import { flag, type FlagValues, type FlagTable } from "../../shared/cli/flags.ts";
import { servingFlags } from "../../shared/serving/flags.ts";

/** What of a cloud decides which flags there are. */
export interface CloudTraits<Table extends FlagTable = FlagTable> {
  /** The value of --cloud-provider, and the start of the command's name. */
  readonly provider: string;
  /** The cloud's name in messages. */
  readonly title: string;
  /** Beside the controller's own. */
  readonly flags: Table;
  /** Further flags that only the subcommands take. */
  readonly commandFlags?: FlagTable;
  /** Whether it takes --cloud-config and the flags for a Secret and for reloading. */
  readonly readsConfig: boolean;
  readonly hasRoutes: boolean;
  /** Whether `instances.masks` exists, which --cidr-allocator-type=CloudAllocator needs. */
  readonly hasMasks: boolean;
}

const period = (defaultValue: string, help: string) => flag.duration(defaultValue, help, { positive: true });

export const CONFIG_FLAGS = {
  "cloud-config": flag.string("", "Path of the cloud config. It wins over a Secret."),
  "cloud-config-secret-name": flag.string("", "Secret that holds the cloud config. It is always watched."),
  "cloud-config-secret-namespace": flag.string("kube-system", "Namespace of that Secret."),
  "cloud-config-key": flag.string("cloud-config", "Key of the config in that Secret."),
  "enable-dynamic-reloading": flag.bool(false, "Apply changes to --cloud-config without a restart."),
};

export const LOOP_FLAGS = {
  "cluster-name": flag.string("kubernetes", "Part of cloud resources' names and tags. Never change it."),
  controllers: flag.list(
    "service,route,node-ipam",
    "Loops to run: service, route, node-ipam, cloud-node-lifecycle. * is all, and -NAME leaves one out.",
  ),
  "dry-run": flag.bool(false, "Log what would change, continuously. Takes no Lease and writes nothing."),
  "cloud-resync-period": period("1m", "How often to look for changes that others made in the cloud."),
  "retain-addresses": flag.duration(
    "0s",
    "How long a released public address is kept, closed, for a Service of the same namespace and name.",
  ),
  "allow-identity-change": flag.bool(
    false,
    "Go on although the Services' addresses belong to another cluster name or load balancer. They will change.",
  ),
  "node-filter-requirements": flag.string("", "Label selector. Other Nodes get no route and no traffic."),
  "node-monitor-period": period("5s", "How often the machines of Nodes that are not Ready are looked up."),
  "configure-cloud-routes": flag.bool(true, "Give each Node's pod range a route."),
  "route-reconciliation-period": period(
    "10s",
    "The longest wait before a failed read or write of the route table is tried again.",
  ),
  "cluster-cidr": flag.string("", "The pod range, or one for each IP family, separated by a comma."),
  "allocate-node-cidrs": flag.bool(false, "Give each Node a part of --cluster-cidr."),
  "cidr-allocator-type": flag.string(
    "RangeAllocator",
    "RangeAllocator, or CloudAllocator to take mask sizes from the machines' tags.",
  ),
  "service-cluster-ip-range": flag.string("", "Ranges that are never given to a Node."),
  "node-cidr-mask-size-ipv4": flag.int(0, "Prefix length of a Node's IPv4 range. 0 means 24."),
  "node-cidr-mask-size-ipv6": flag.int(0, "Prefix length of a Node's IPv6 range. 0 means 64."),
  "node-cidr-mask-size": { ...flag.int(24, ""), ignored: true },
};

export const ELECTION_FLAGS = {
  "leader-elect": flag.bool(true, "Work only while holding the Lease. Needed with more than one replica."),
  "leader-elect-lease-duration": period("15s", "How long standbys wait for a silent leader."),
  "leader-elect-renew-deadline": period("10s", "A leader that cannot renew for this long stops and exits."),
  "leader-elect-retry-period": period("2s", "How often the leader renews."),
  "leader-elect-resource-lock": flag.choice(["leases"], "The kind of lock."),
  "leader-elect-resource-name": flag.string("cloud-controller-manager", "Name of the Lease."),
  "leader-elect-resource-namespace": flag.string("kube-system", "Namespace of the Lease."),
};

/** Far above Go's 20 and 30: each new Service needs several writes, and a burst should not wait for them. */
export const KUBE_FLAGS = {
  ...kubeFlags(200, 400),
  "use-service-account-credentials": flag.bool(false, "Each loop writes as its own account in kube-system."),
};

export const SERVING_FLAGS = servingFlags(10258);

const IGNORED_FLAGS = {
  ...flag.ignored("int", "concurrent-service-syncs", "concurrent-node-syncs"),
  ...flag.ignored(
    "bool",
    "allow-untagged-cloud",
    "contention-profiling",
    "enable-leader-migration",
    "profiling",
  ),
  ...flag.ignored(
    "duration",
    "controller-start-interval",
    "node-status-update-frequency",
    "node-sync-period",
  ),
  ...flag.ignored("string", "external-cloud-volume-plugin", "feature-gates", "leader-migration-config"),
};

const COMMON_FLAGS = {
  ...LOOP_FLAGS,
  ...ELECTION_FLAGS,
  ...KUBE_FLAGS,
  ...SERVING_FLAGS,
  ...LOG_FLAGS,
  ...IGNORED_FLAGS,
};

export type ControllerFlagTable = typeof COMMON_FLAGS;
export type ControllerFlags = FlagValues<ControllerFlagTable>;

/** Every flag of one cloud's controller. */
export function controllerFlags(definition: CloudTraits): ControllerFlagTable {
  return {
    ...providerFlag(definition.provider),
    ...(definition.readsConfig ? CONFIG_FLAGS : {}),
    ...COMMON_FLAGS,
    "configure-cloud-routes": {
      ...LOOP_FLAGS["configure-cloud-routes"],
      defaultValue: String(definition.hasRoutes),
    },
    ...definition.flags,
  };
}
