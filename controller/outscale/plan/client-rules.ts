// The rules that admit clients to a load balancer.
import { summarise } from "../../../shared/text.ts";
import type { Notice } from "../../cloud/load-balancers.ts";
import type { Settings } from "../annotations/settings.ts";
import { isRange, keyOfRule, type Group, type LoadBalancer, type Rule } from "../api/resources.ts";
import { withRole, type Write } from "../api/writes.ts";
import { admittedOn, frontPortsOf, insideOf, isSinglePort, opens, ruleWrites, tcp } from "./rules.ts";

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
  /** Those that exist. */
  readonly loadBalancers: readonly LoadBalancer[];
  readonly group: Group;
  /** Whether every rule in the group is ours. In any other, only the Service's own ports are. */
  readonly exclusive: boolean;
  readonly sharers: readonly Sharer[];
}

export interface ClientRules {
  /** To come before any listener changes, and after that. */
  readonly before: readonly Write[];
  readonly after: readonly Write[];
  readonly notices: readonly Notice[];
  /** The group admits more than the Service asks for, even once the writes are made. */
  readonly overexposed: boolean;
}

export function planClientRules({
  settings,
  loadBalancers,
  group,
  exclusive,
  sharers,
}: Guarded): ClientRules {
  const ports = frontPortsOf(settings);
  const listening = new Set(loadBalancers.flatMap(frontPortsOf));
  const asked = insideOf(settings.sourceRanges);
  const others = sharers.map((sharer) => ({ ...sharer, asks: sharer.ranges && insideOf(sharer.ranges) }));
  const on = (port: number) => others.filter((sharer) => sharer.ports.has(port));

  const wanted = ports.flatMap((port) => settings.sourceRanges.map((range) => tcp(port, range)));
  const wantedKeys = new Set(wanted.map(keyOfRule));
  const present = new Set(group.rules.map(keyOfRule));
  // A rule is for every load balancer that has the group, so it may admit only whom all of them want.
  // One whose wishes are unknown is taken to want no more than it has.
  const { missing = [], withheld = [] } = Object.groupBy(
    wanted.filter((rule) => !present.has(keyOfRule(rule))),
    ({ from, source }) =>
      on(from).every(({ asks }) => (asks ?? insideOf(admittedOn(group, from)))(source))
        ? "missing"
        : "withheld",
  );

  const isStale = (rule: Rule): boolean => {
    if (wantedKeys.has(keyOfRule(rule))) return false;
    // ICMP stays even in our own group: v0 opens it for path MTU discovery.
    if (exclusive) return ["tcp", "-1"].includes(rule.protocol);
    if (!isSinglePort(rule) || on(rule.from).some(({ asks }) => asks?.(rule.source) ?? true)) return false;
    return ports.includes(rule.from) || listening.has(rule.from);
  };
  const kindOf = (rule: Rule) => {
    if (!isStale(rule))
      return !asked(rule.source) && ports.some((port) => opens(rule, port)) ? "beyond" : "fine";
    return isSinglePort(rule) && ports.includes(rule.from) && asked(rule.source) ? "superseded" : "tooWide";
  };
  const {
    tooWide = [],
    superseded = [],
    beyond = [],
  } = Object.groupBy(
    group.rules.filter(({ source }) => isRange(source)),
    kindOf,
  );

  const sources = (list: readonly Rule[]) => summarise([...new Set(list.map(({ source }) => source))]);
  const labels = summarise([...new Set(sharers.map(({ label }) => label))]);
  const remedy = labels
    ? `It is shared with ${labels}: give all the same source ranges.`
    : "Narrow or remove its rule.";
  const problems = [
    beyond.length > 0 && `also admits ${sources(beyond)}, which is outside the Service's source ranges`,
    withheld.length > 0 && `is not opened to ${sources(withheld)}`,
  ];
  // A listener that is about to be replaced may forward to a node port that is another Service's by now.
  const isLive = (port: number) =>
    listening.has(port) &&
    loadBalancers
      .flatMap(({ listeners }) => listeners.filter((item) => item.port === port))
      .every((old) =>
        settings.listeners.some((item) => item.port === port && item.backendPort === old.backendPort),
      );
  const additions = (live: boolean) =>
    ruleWrites(
      "CreateSecurityGroupRule",
      group,
      missing.filter(({ from }) => isLive(from) === live),
    );
  return {
    // New ranges come before old ones go, so that clients in both are not cut off. If the new ones are
    // refused, only the rules that admit too much still go.
    before: [
      ...withRole("follow", additions(true)),
      ...withRole("close", ruleWrites("DeleteSecurityGroupRule", group, tooWide)),
      ...withRole("follow", ruleWrites("DeleteSecurityGroupRule", group, superseded)),
    ],
    after: additions(false),
    notices: problems
      .filter((problem) => problem !== false)
      .map((problem) => groupWarning(`Security group ${group.id} ${problem}. ${remedy}`)),
    overexposed: beyond.length > 0,
  };
}

export const groupWarning = (message: string): Notice => ({
  type: "Warning",
  reason: "SecurityGroupConflict",
  message,
});

/** By port that has no listener yet, why it cannot get one: a sharer or the Service would get clients that it did not ask for. */
export function sharingConflicts({ settings, loadBalancers, group, sharers }: Guarded): Map<number, string> {
  const asked = insideOf(settings.sourceRanges);
  const listening = new Set(loadBalancers.flatMap(frontPortsOf));
  const conflicts = new Map<number, string>();
  for (const port of frontPortsOf(settings).filter((item) => !listening.has(item))) {
    for (const sharer of sharers.filter(({ ports }) => ports.has(port))) {
      const ranges = sharer.ranges ?? admittedOn(group, port);
      if (ranges.every(asked) && settings.sourceRanges.every(insideOf(ranges))) continue;
      conflicts.set(
        port,
        `${sharer.label} also uses port ${port} of security group ${group.id}, with other source ranges (${summarise(ranges) || "none"}). Give both the same ranges, or each its own security group.`,
      );
    }
  }
  return conflicts;
}
