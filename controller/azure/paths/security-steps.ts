// The security group's part in a Service's path.
import { same } from "../../../shared/azure/resource-id.ts";
import { summarise } from "../../../shared/text.ts";
import { NOT_YET_WRITTEN, type PathStep } from "../../cloud/inspector.ts";
import { readManaged, sourcesOf, type RuleSpec } from "../model/security-rules.ts";
import type { SecurityGroup, SecurityRule } from "../model/resources.ts";
import { isAllow, PROBE_SOURCE, rulesFor, trace, VNET_SOURCE, type Flow } from "./security-trace.ts";

export interface Traffic {
  /** The frontend's address, or with floating IP off each node's. */
  readonly destinations: readonly string[];
  readonly protocol: string;
  readonly port: number;
}

const describe = (rule: SecurityRule): string =>
  `${rule.name} (priority ${rule.properties.priority}, ${isAllow(rule) ? "allows" : "denies"} ${summarise(sourcesOf(rule))})`;

const isForeign = (rule: SecurityRule | undefined): rule is SecurityRule => !!rule && !readManaged(rule);

const moveOrNarrow = (rule: SecurityRule): string =>
  `Rule ${rule.name} is not the controller's. Narrow it, remove it, or give it a priority number above the controller's rule`;

/** Each of the Service's rule specs for this traffic, and whatever someone else's rules make of it. */
export function securityLinks(
  group: SecurityGroup,
  ruleSpecs: readonly RuleSpec[],
  traffic: Traffic,
  internal: boolean,
): PathStep[] {
  const { protocol, port } = traffic;
  const rules = group.properties.securityRules ?? [];
  const label = `Security rule in ${group.name}`;
  const allows = ruleSpecs.filter(
    (ruleSpec) =>
      ruleSpec.allow && same(ruleSpec.protocol, protocol) && ruleSpec.ports.includes(String(port)),
  );
  const denies = ruleSpecs.some((ruleSpec) => !ruleSpec.allow);
  // The rules are the same for all nodes unless something is wrong, so the worst destination speaks for them.
  const worst = (link: (destination: string) => PathStep): PathStep[] => {
    const links = traffic.destinations.map(link);
    const found =
      links.find(({ state }) => state === "broken") ??
      links.find(({ state }) => state === "note") ??
      links[0];
    return found ? [found] : [];
  };

  const admits =
    (sources: readonly string[], byDefault: boolean) =>
    (destination: string): PathStep => {
      const wanted = `allow ${protocol} ${port} from ${summarise(sources)} to ${destination}`;
      const traces = sources.map((source) => trace(rules, { source, destination, protocol, port }));
      const blocker = traces.find(({ allowed }) => !allowed);
      if (blocker) {
        const { decider } = blocker;
        const ours = rulesFor(rules, { source: "*", destination, protocol, port }).find(
          (rule) => readManaged(rule)?.allow,
        );
        if (isForeign(decider) && (ours ?? byDefault)) {
          const actual = `${ours ? `${ours.name} is shadowed` : "denied"} by ${describe(decider)}`;
          return { label, state: "broken", wanted, actual, remedy: moveOrNarrow(decider) };
        }
        return {
          label,
          state: "broken",
          wanted,
          actual: "no rule allows it",
          remedy: byDefault
            ? "Add a rule yourself: this Service asks the controller not to"
            : NOT_YET_WRITTEN,
        };
      }
      const dent = traces.flatMap(({ partial }) => partial).find((rule) => isForeign(rule) && !isAllow(rule));
      if (dent)
        return {
          label,
          state: "note",
          wanted,
          actual: `partly shadowed by ${describe(dent)}`,
          remedy: moveOrNarrow(dent),
        };
      const decider = traces[0]?.decider;
      const by = decider
        ? `${decider.name} (priority ${decider.properties.priority})`
        : "Azure's default rules";
      return { label: `${label}, ${by}`, state: "ok", wanted, actual: wanted };
    };

  /** For a Service that names its sources. */
  const excludes = (destination: string): PathStep => {
    const wanted = `nothing else to ${destination}`;
    const relevant = rulesFor(rules, { source: "*", destination, protocol, port });
    const blocker = relevant.findIndex((rule) => !isAllow(rule) && sourcesOf(rule).includes("*"));
    const asked = new Set(allows.flatMap(({ sources }) => sources));
    const wider = relevant
      .slice(0, blocker < 0 ? undefined : blocker)
      .find(
        (rule) =>
          isAllow(rule) &&
          sourcesOf(rule).some((source) => !asked.has(source) && !same(source, PROBE_SOURCE)),
      );
    if (wider) {
      const actual = `${describe(wider)} admits more${denies && blocker >= 0 ? `, and shadows ${relevant[blocker]?.name ?? ""}` : ""}`;
      const remedy = isForeign(wider) ? moveOrNarrow(wider) : NOT_YET_WRITTEN;
      return { label, state: denies || !isForeign(wider) ? "broken" : "note", wanted, actual, remedy };
    }
    if (denies && blocker < 0)
      return { label, state: "broken", wanted, actual: "no rule denies it", remedy: NOT_YET_WRITTEN };
    return { label, state: "ok", wanted, actual: wanted };
  };

  const limited = denies || allows.some(({ sources }) => !sources.includes("Internet"));
  return [
    ...allows.flatMap(({ sources }) => worst(admits(sources, false))),
    // With no rule of its own, a Service depends on the default rules or on the user's.
    ...(ruleSpecs.length === 0 ? worst(admits([internal ? VNET_SOURCE : "Internet"], true)) : []),
    ...(limited ? worst(excludes) : []),
  ];
}

/** Azure lets its probes in by default, but a rule that denies everything stops them too. */
export function probeBlock(
  group: SecurityGroup,
  { destinations, port }: Omit<Traffic, "protocol">,
): PathStep[] {
  for (const destination of destinations) {
    const flow: Flow = { source: PROBE_SOURCE, destination, protocol: "Tcp", port };
    const { allowed, decider } = trace(group.properties.securityRules ?? [], flow);
    if (allowed || !decider) continue;
    return [
      {
        label: `Security rule in ${group.name}`,
        state: "broken",
        wanted: `allow probes from ${PROBE_SOURCE} to ${destination} port ${port}`,
        actual: `denied by ${describe(decider)}`,
        remedy: `Add a rule that allows the source ${PROBE_SOURCE}, with a priority number below ${decider.properties.priority}`,
      },
    ];
  }
  return [];
}
