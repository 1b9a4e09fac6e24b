// `dump`: what the cloud says about this VM and what the agent would set. It needs no cluster.
import pRetry from "p-retry";
import { describeError, UsageError } from "../shared/errors.ts";
import { readCommandLine } from "../shared/cli/program.ts";
import { printable } from "../shared/text.ts";
import { HIDDEN, type AgentCloud, type Machine } from "./cloud.ts";
import type { Address, Labels } from "./facts.ts";
import { MetadataError } from "./metadata-client.ts";
import { dumpFlags, setupFrom } from "./options.ts";
import { WAITING_FOR_ROUTES, type Condition } from "./own-node.ts";
import { NEW_NODE, planChanges } from "./plan.ts";

interface Report {
  /** Null when the metadata is not enough to initialise a Node. */
  readonly node: {
    readonly name: string;
    readonly providerID: string;
    readonly labels: Labels;
    readonly addresses: readonly Address[];
    readonly conditions: readonly Condition[];
  } | null;
  readonly problems: readonly string[];
  readonly metadata: unknown;
}

export async function runDump(cloud: AgentCloud, name: string, argv: readonly string[], signal: AbortSignal) {
  const summary = "Prints what the cloud says about this VM, and what the agent would set on a new Node.";
  const details = "Exit codes: 0 the Node could be initialised, 1 it could not, 2 bad command line.";
  const line = await readCommandLine({ name, summary, details, flags: dumpFlags(cloud) }, argv);
  if (!line) return 0;
  const { flags } = line;
  const setup = setupFrom(flags, signal);
  const machine = await cloud.open(setup);
  const raw = await fetchBriefly(machine, cloud.title, signal);
  const report: Report = {
    ...assess(machine, raw, setup.nodeName, flags["wait-routes"]),
    metadata: flags["show-sensitive"] ? raw : machine.source.redact(raw),
  };
  const lines =
    flags.output === "json" ? JSON.stringify(report, null, 2).split("\n") : asText(report, machine);
  process.stdout.write(`${lines.map(printable).join("\n")}\n`);
  if (!report.node) throw new UsageError(report.problems.join(" "));
  return 0;
}

async function fetchBriefly({ source }: Machine, title: string, signal: AbortSignal): Promise<unknown> {
  const busy = (error: unknown) =>
    error instanceof MetadataError && [410, 429, 500, 503].includes(error.status ?? 0);
  try {
    const retry = { retries: 2, minTimeout: 500, signal };
    return await pRetry(() => source.fetch(signal), { ...retry, shouldRetry: ({ error }) => busy(error) });
  } catch (error) {
    const hint = busy(error)
      ? " Try again in a minute."
      : error instanceof MetadataError
        ? ` This is not a VM on ${title}, or the service is blocked here. Run dump on the node itself, or in a pod with hostNetwork.`
        : "";
    throw new UsageError(`cannot read ${source.origin}: ${describeError(error)}.${hint}`);
  }
}

function assess(machine: Machine, raw: unknown, name: string, waitRoutes: boolean): Omit<Report, "metadata"> {
  try {
    const facts = machine.source.facts(raw);
    const changes = planChanges(NEW_NODE, facts, { ...machine.policy, waitRoutes });
    const { labels, addresses = [] } = changes;
    const conditions = changes.markNetworkUnavailable ? [WAITING_FOR_ROUTES] : [];
    return {
      node: { name, providerID: facts.providerId, labels, addresses, conditions },
      problems: [...changes.warnings, ...(facts.incomplete ? [facts.incomplete] : [])],
    };
  } catch (error) {
    return { node: null, problems: [`The Node would stay tainted: ${describeError(error)}.`] };
  }
}

type Row = readonly [string, string];

function asText({ node, problems, metadata }: Report, { source }: Machine): string[] {
  const fields = leaves(metadata, "");
  const lines = [`From ${source.origin}:`, ...table(fields)];
  if (fields.some(([, value]) => value === HIDDEN))
    lines.push("  Add --show-sensitive to see hidden fields.");
  if (!node) return lines;
  const rows: Row[] = [
    ["providerID", node.providerID],
    ...Object.entries(node.labels).map(([key, value]): Row => ["label", `${key}=${value}`]),
    ...node.addresses.map(({ type, address }): Row => [type, address]),
    ...node.conditions.map(({ type, status }): Row => ["condition", `${type}=${status}`]),
  ];
  lines.push("", `The agent would set on Node ${node.name}:`, ...table(rows));
  return problems.length > 0 ? [...lines, "", "Warnings:", ...problems.map((text) => `  ${text}`)] : lines;
}

/** Empty values are left out: most of a metadata document is empty. */
function leaves(value: unknown, path: string): Row[] {
  if (value === undefined || value === null || value === "") return [];
  if (typeof value !== "object") return [[path, typeof value === "string" ? value : JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, child]) =>
    leaves(child, Array.isArray(value) ? `${path}[${key}]` : path ? `${path}.${key}` : key),
  );
}

function table(rows: readonly Row[]): string[] {
  const width = rows.reduce((widest, [key]) => Math.min(64, Math.max(widest, key.length)), 0);
  return rows.map(([key, value]) => `  ${key.padEnd(width)}  ${value}`);
}
