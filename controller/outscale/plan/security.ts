// The rules that admit clients to a load balancer, and the load balancer to the nodes.
import { aggregate, parseCidr } from "../../../shared/cidr.ts";
import { ROLE_TAG } from "../../../shared/outscale/node-labels.ts";
import { summarise } from "../../../shared/text.ts";
import type { Settings } from "../annotations/settings.ts";
import { isRange, type LoadBalancer, type Group, type Rule, type Vm } from "../api/resources.ts";
import type { Write } from "../api/writes.ts";
import { MAIN_GROUP_TAG } from "../tags.ts";
import type { Snapshot } from "./snapshot.ts";

/** Another load balancer, present or planned, that has the same security group. */
export interface Sharer {
  readonly label: string;
  readonly ports: ReadonlySet<number>;
  readonly backendPorts: ReadonlySet<number>;
  /** Undefined if we cannot know what it is meant to admit. */
  readonly ranges: readonly string[] | undefined;
}

export interface Guarded {
  readonly settings: Settings;
  readonly loadBalancers: readonly LoadBalancer[];
  readonly group: Group;
  /** Whether every rule in the group is ours. In any other, only the Service's own ports are. */
  readonly exclusive: boolean;
  readonly sharers: readonly Sharer[];
}

const tcp = (port: number, source: string): Rule => ({ protocol: "tcp", from: port, to: port, source });

const isSinglePort = ({ protocol, from, to }: Rule): boolean => protocol === "tcp" && from === to;

export const opens = ({ protocol, from, to }: Rule, port: number): boolean =>
  protocol === "-1" || (protocol === "tcp" && from <= port && port <= to);

/** Returns a test of whether a range lies wholly inside `ranges`. */
export function insideOf(ranges: readonly string[]): (range: string) => boolean {
  const exact = new Set(ranges);
  const merged = aggregate(ranges.flatMap((text) => parseCidr(text) ?? []));
  return (range) => {
    if (exact.has(range)) return true;
    const inner = parseCidr(range);
    return merged.some(
      ({ family, first, last }) => inner?.family === family && first <= inner.first && inner.last <= last,
    );
  };
}

export function backendPortsOf({
  listeners,
  healthCheck,
}: Pick<LoadBalancer | Settings, "listeners" | "healthCheck">) {
  return [
    ...new Set([
      ...listeners.map(({ backendPort }) => backendPort),
      ...(healthCheck ? [healthCheck.port] : []),
    ]),
  ];
}

export function ruleWrites(
  call: "CreateSecurityGroupRule" | "DeleteSecurityGroupRule",
  { id }: Group,
  rules: readonly Rule[],
): Write[] {
  return rules.length > 0 ? [{ call, group: id, rules }] : [];
}

/** The ranges that the group lets in on a port. */
const admittedOn = ({ rules }: Group, port: number): string[] =>
  rules.filter((rule) => isRange(rule.source) && opens(rule, port)).map(({ source }) => source);

/** `beyond` is what the group goes on admitting, on the Service's ports, that the Service does not ask for. */
export function planClientRules({ settings, loadBalancers, group, exclusive, sharers }: Guarded) {
  const ports = new Set(settings.listeners.map(({ port }) => port));
  const listening = new Set(loadBalancers.flatMap(({ listeners }) => listeners.map(({ port }) => port)));
  const asked = insideOf(settings.sourceRanges);
  const others = sharers.map((sharer) => ({ ...sharer, asks: sharer.ranges && insideOf(sharer.ranges) }));
  const on = (port: number) => others.filter((sharer) => sharer.ports.has(port));

  // A rule is for every load balancer that has the group, so it may admit only whom all of them want.
  const wanted = [...ports].flatMap((port) => settings.sourceRanges.map((range) => tcp(port, range)));
  // One whose wishes are unknown is taken to want no more than it has.
  const permitted = wanted.filter(({ from, source }) =>
    on(from).every(({ asks }) => (asks ?? insideOf(admittedOn(group, from)))(source)),
  );
  const keyOf = ({ protocol, from, to, source }: Rule) => [protocol, from, to, source].join();
  const wantedKeys = new Set(wanted.map(keyOf));
  const present = new Set(group.rules.map(keyOf));

  const isStale = (rule: Rule): boolean => {
    // ICMP stays even in our own group: v0 opens it for path MTU discovery.
    if (exclusive) return ["tcp", "-1"].includes(rule.protocol) && !wantedKeys.has(keyOf(rule));
    if (!isSinglePort(rule) || on(rule.from).some(({ asks }) => asks?.(rule.source) ?? true)) return false;
    return ports.has(rule.from) ? !wantedKeys.has(keyOf(rule)) : listening.has(rule.from);
  };
  const fromClients = group.rules.filter(({ source }) => isRange(source));
  const beyond = fromClients.filter(
    (rule) => !isStale(rule) && !asked(rule.source) && ports.values().some((port) => opens(rule, port)),
  );
  const withheld = new Set(wanted).difference(new Set(permitted));
  const { tooWide = [], superseded = [] } = Object.groupBy(fromClients.filter(isStale), (rule) =>
    isSinglePort(rule) && ports.has(rule.from) && asked(rule.source) ? "superseded" : "tooWide",
  );
  return {
    add: permitted.filter((rule) => !present.has(keyOf(rule))),
    tooWide,
    superseded,
    beyond,
    withheld: [...withheld].filter((rule) => !present.has(keyOf(rule))),
    listening,
  };
}

/** Why a port that has no listener yet cannot get one: a sharer or the Service would get clients that it did not ask for. */
export function sharingConflict({ settings, loadBalancers, group, sharers }: Guarded): string | undefined {
  const asked = insideOf(settings.sourceRanges);
  const listening = new Set(loadBalancers.flatMap(({ listeners }) => listeners.map(({ port }) => port)));
  for (const { port } of settings.listeners.filter((listener) => !listening.has(listener.port))) {
    for (const sharer of sharers.filter(({ ports }) => ports.has(port))) {
      const ranges = sharer.ranges ?? admittedOn(group, port);
      if (ranges.every(asked) && settings.sourceRanges.every(insideOf(ranges))) continue;
      return `${sharer.label} also uses port ${port} of security group ${group.id}, with other source ranges (${summarise(ranges) || "none"}). Give both the same ranges, or each its own security group.`;
    }
  }
  return undefined;
}

const roleCount = ({ tags }: Group): number =>
  Object.keys(tags).filter((key) => key.startsWith(ROLE_TAG)).length;
const isMain = ({ tags }: Group): boolean => Object.keys(tags).some((key) => key.startsWith(MAIN_GROUP_TAG));
const cites = ({ rules }: Group, id: string): boolean => rules.some(({ source }) => source === id);

/** Among equals the one that already has our rules wins, so that nodes coming and going move nothing. */
export function chooseNodeGroup(
  vms: readonly Vm[],
  role: string,
  source: string,
  { groups }: Snapshot,
  clusterIds: readonly string[],
): Group | undefined {
  const candidates = [...new Set(vms.flatMap(({ groupIds }) => groupIds))].flatMap(
    (id) => groups.get(id) ?? [],
  );
  const rank = (group: Group) => {
    if (ROLE_TAG + role in group.tags) return roleCount(group);
    return clusterIds.some((id) => MAIN_GROUP_TAG + id in group.tags) ? 1000 : 1001;
  };
  return candidates.sort(
    (a, b) => rank(a) - rank(b) || Number(cites(b, source)) - Number(cites(a, source)),
  )[0];
}

/** Whether any rule of a VM lets the load balancer in on `port`, by its group or by the range of its subnets. */
export function admitsLoadBalancer(
  vm: Vm,
  port: number,
  from: { groupIds: readonly string[]; subnetIds: readonly string[] },
  snapshot: Snapshot,
): boolean {
  const sources = vm.groupIds
    .flatMap((id) => snapshot.groups.get(id)?.rules ?? [])
    .filter((rule) => opens(rule, port))
    .map(({ source }) => source);
  const inside = insideOf(sources);
  const subnets = snapshot.subnets.filter(({ id }) => from.subnetIds.includes(id));
  return (
    sources.some((source) => from.groupIds.includes(source)) ||
    (subnets.length > 0 && subnets.every(({ range }) => inside(range)))
  );
}

/** Our rules from `source` on these ports, wherever they are. */
export function nodeRuleRemovals(
  source: string,
  groups: Iterable<Group>,
  isStale: (port: number, group: Group) => boolean,
): Write[] {
  return [...groups].flatMap((group) =>
    ruleWrites(
      "DeleteSecurityGroupRule",
      group,
      group.rules.filter((rule) => rule.source === source && isSinglePort(rule) && isStale(rule.from, group)),
    ),
  );
}

export function planNodeRules(
  { settings, loadBalancers, group, exclusive, sharers }: Guarded,
  {
    nodeGroup,
    vms,
    subnetIds,
    citing,
  }: {
    nodeGroup: Group | undefined;
    vms: readonly Vm[];
    subnetIds: readonly string[];
    citing: readonly Group[];
  },
  snapshot: Snapshot,
): { add: Write[]; remove: Write[] } {
  const wanted = backendPortsOf(settings);
  const former = loadBalancers.flatMap(backendPortsOf);
  const targets = vms.filter(({ groupIds }) => nodeGroup && groupIds.includes(nodeGroup.id));
  const isOtherRole = (other: Group) => other !== nodeGroup && roleCount(other) > 0 && !isMain(other);

  // v0 opens every port with one rule, and v1 may have put its rules in the main group. Both work as they are.
  const isOpen = (port: number) =>
    targets.every(({ groupIds }) =>
      citing.some(
        (other) =>
          groupIds.includes(other.id) &&
          other.rules.some(
            (rule) =>
              rule.source === group.id && opens(rule, port) && !(isSinglePort(rule) && isOtherRole(other)),
          ),
      ),
    );
  const isCheckOnly = (port: number) => !settings.listeners.some(({ backendPort }) => backendPort === port);
  const reachable = (port: number) =>
    targets.every((vm) =>
      admitsLoadBalancer(vm, port, { groupIds: settings.extraGroupIds, subnetIds }, snapshot),
    );
  const missing = wanted.filter((port) => !isOpen(port) && !(isCheckOnly(port) && reachable(port)));
  const roleChanged = nodeGroup !== undefined && missing.length > 0 && !cites(nodeGroup, group.id);

  const remove = nodeRuleRemovals(group.id, citing, (port, other) => {
    if (sharers.some(({ backendPorts }) => backendPorts.has(port))) return false;
    if (wanted.includes(port)) return roleChanged && isOtherRole(other);
    return former.includes(port) || (exclusive && other === nodeGroup);
  });
  const add = nodeGroup
    ? ruleWrites(
        "CreateSecurityGroupRule",
        nodeGroup,
        missing.map((port) => tcp(port, group.id)),
      )
    : [];
  return { add, remove };
}
