import { plural, summarise } from "../../shared/text.ts";
import type { ExcludedNode } from "./load-balancers.ts";

const MAX_GROUPS = 5;
/** Many Services share one list of thousands of nodes. */
const described = new WeakMap<readonly ExcludedNode[], string>();

/** Says why a pool is empty and how to fill it. Nodes with the same reasons are told together. */
export function describeNoBackends(nodes: readonly ExcludedNode[]): string {
  const text = described.get(nodes) ?? describe(nodes);
  described.set(nodes, text);
  return text;
}

function describe(nodes: readonly ExcludedNode[]): string {
  const lead = "No node is in the backend pool, so this Service gets no traffic.";
  if (nodes.length === 0) return `${lead} The cluster has no nodes. Add a worker node.`;
  const sorted = nodes.toSorted((a, b) => (a.node < b.node ? -1 : 1));
  const groups = [
    ...Map.groupBy(sorted, ({ exclusions }) => exclusions.map(({ reason }) => reason).join(" and ")),
  ];
  const told = groups.slice(0, MAX_GROUPS).map(([reasons, members]) => {
    const names = members.map(({ node }) => node);
    const only = names.length === 1 ? names[0] : undefined;
    const subject = only ? `Node ${only}` : `Each of ${names.length} nodes (${summarise(names)})`;
    const remedies = members[0]?.exclusions.map(({ remedy }) => remedy) ?? [];
    // Half a remedy would mislead: every reason has to go before the node joins.
    const curable = remedies.length > 0 && remedies.every((remedy) => remedy !== undefined);
    const cure = curable ? `; to use it, ${remedies.join(" and ").replaceAll("NODE", only ?? "NODE")}` : "";
    return `${subject} ${reasons}${cure}.`;
  });
  const untold = groups.slice(MAX_GROUPS).flatMap(([, members]) => members).length;
  const rest = untold > 0 ? [`Other reasons keep out ${plural(untold, "more node")}.`] : [];
  return [lead, ...told, ...rest, "A new worker node would join by itself."].join(" ");
}
