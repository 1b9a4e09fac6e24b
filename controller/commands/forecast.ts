// All that the enabled loops would change now, from the planners that they use.
import { describeError } from "../../shared/errors.ts";
import type { Verdict } from "../cloud/load-balancers.ts";
import type { Cloud } from "../cloud/provider.ts";
import type { Node } from "../cluster/node.ts";
import type { Service } from "../cluster/service.ts";
import { planTaints } from "../nodes/taints.ts";
import type { ControllerOptions } from "../options/options.ts";
import { needsHops } from "../routes/next-hops.ts";
import { combine, describeUnproven, planRoutes, type HopAnswer, type RoutePlan } from "../routes/plan.ts";
import type { Destination, NextHops, Route, RouteTable, TableSnapshot } from "../cloud/routes.ts";
import { describeNoBackends } from "../cloud/no-backends.ts";
import { READY } from "../services/status.ts";
import type { Change } from "../cloud/inspector.ts";
import type { ClusterState } from "../cluster/state.ts";
import { orUnknown, describeRoute } from "../cloud/route-proof.ts";
import { withFinalizers } from "./read-cluster.ts";

/** Something that would still be wrong after the changes. */
export interface Problem {
  /** Such as "service NAMESPACE/NAME" or "node NAME". */
  readonly object: string;
  readonly reason: string;
  readonly message: string;
}

export interface Forecast {
  readonly changes: readonly Change[];
  readonly problems: readonly Problem[];
}

export interface Subject {
  readonly cloud: Cloud;
  readonly options: ControllerOptions;
  readonly signal: AbortSignal;
}

const NOTHING: Forecast = { changes: [], problems: [] };

export async function forecast(subject: Subject, cluster: ClusterState): Promise<Forecast> {
  const parts = await Promise.all([
    forecastServices(subject, cluster),
    forecastRoutes(subject, cluster.nodes),
    forecastNodes(subject, cluster.nodes),
  ]);
  return { changes: parts.flatMap((part) => part.changes), problems: parts.flatMap((part) => part.problems) };
}

export async function forecastServices(
  { cloud, options, signal }: Subject,
  cluster: ClusterState,
): Promise<Forecast> {
  if (!options.loops.services) return NOTHING;
  const { changes, verdicts, wrongIdentity } = await cloud.inspector.plan(withFinalizers(cluster), signal);
  if (wrongIdentity) {
    const object = `cluster ${options.clusterName}`;
    return { changes, problems: [{ object, reason: "WrongIdentity", message: wrongIdentity }] };
  }
  const problems = [...verdicts].flatMap(([key, verdict]) =>
    problemsIn(verdict).map((problem) => ({ object: `service ${key}`, ...problem })),
  );
  const refusals = cluster.services.flatMap((service) => {
    const message = verdicts.get(service.key)?.state === "failed" ? undefined : refusalOf(service);
    return message ? [{ object: `service ${service.key}`, reason: "Failed", message }] : [];
  });
  return { changes, problems: [...problems, ...refusals] };
}

/** No planner can foresee a write that the cloud refuses, but the controller has recorded it on the Service. */
export function refusalOf({ conditions }: Service): string | undefined {
  return conditions.find(({ type, reason }) => type === READY && reason === "CloudError")?.message;
}

function problemsIn(verdict: Verdict): Omit<Problem, "object">[] {
  const stop = verdict.state === "held" || verdict.state === "failed" ? verdict.message : undefined;
  const warnings = verdict.notices.filter(
    ({ type, message }) => type === "Warning" && !stop?.includes(message),
  );
  return [
    ...(stop ? [{ reason: verdict.state === "held" ? "Held" : "Failed", message: stop }] : []),
    // Every write has been played, so this waits for something that no write of ours would end.
    ...(verdict.state === "waiting"
      ? [{ reason: "Waiting", message: `Waiting for ${verdict.message}.` }]
      : []),
    ...(verdict.noBackends
      ? [{ reason: "NoBackends", message: describeNoBackends(verdict.noBackends) }]
      : []),
    ...(verdict.path?.broken && !verdict.noBackends
      ? [{ reason: "BrokenPath", message: verdict.path.broken }]
      : []),
    ...warnings.map(({ reason, message }) => ({ reason, message })),
  ];
}

/** Plans for all `nodes`, but looks up the addresses of `lookUp` only. The others stay pending. */
export async function previewRoutes(
  { options, signal }: Subject,
  table: RouteTable,
  nodes: readonly Node[],
  lookUp = nodes,
): Promise<{ snapshot: TableSnapshot; plan: RoutePlan }> {
  const lookups = table.nextHops(
    lookUp.filter((node) => needsHops(node, table)),
    signal,
  );
  const answer = async ([name, lookup]: [string, Promise<NextHops>]): Promise<[string, HopAnswer]> => [
    name,
    await lookup.then(
      (hops) => ({ hops }),
      (error: unknown) => ({ problem: describeError(error) }),
    ),
  ];
  const [snapshot, answers] = await Promise.all([
    table.read(signal),
    Promise.all(Array.from(lookups, answer)),
  ]);
  const hops = new Map(answers);
  const planWith = (destinations: ReadonlyMap<Route, Destination>) =>
    planRoutes({
      nodes,
      routes: snapshot.routes,
      clusterRanges: options.podRanges.cluster,
      naming: table,
      hopsOf: (node) => hops.get(node.name),
      destinationOf: (route) => destinations.get(route),
    });
  const find = table.destinations(nodes, signal);
  const asked = [...planWith(new Map()).asked.keys()];
  const found = await Promise.all(asked.map(async (route) => [route, await orUnknown(find(route))] as const));
  return { snapshot, plan: planWith(new Map(found)) };
}

export async function forecastRoutes(subject: Subject, nodes: readonly Node[]): Promise<Forecast> {
  const table = subject.cloud.routes;
  if (!table || !subject.options.loops.routes) return NOTHING;
  const { snapshot, plan } = await previewRoutes(subject, table, nodes);
  const { remove, put } = combine(plan);
  const before = new Map(snapshot.routes.map((route) => [route.name, route]));
  const absent = snapshot.state === "absent";
  const details = [
    ...remove.map((route) => `- ${describeRoute(route)}`),
    ...put.map((route) => {
      const old = before.get(route.name);
      return old
        ? `~ ${describeRoute(route)} (was via ${old.nextHop || "nothing"})`
        : `+ ${describeRoute(route)}`;
    }),
    ...(absent && put.length === 0 ? [] : snapshot.upkeep),
  ];
  const action = absent ? "create" : "update";
  return {
    changes:
      details.length > 0 ? [{ action, kind: "route table", name: table.name, id: table.id, details }] : [],
    problems: [
      ...[...plan.verdicts].flatMap(([name, verdict]) =>
        verdict.state === "unroutable"
          ? [{ object: `node ${name}`, reason: "FailedToCreateRoute", message: verdict.problem }]
          : [],
      ),
      ...Array.from(plan.unproven, ([route, doubt]) => ({
        object: `route table ${table.name}`,
        reason: "UnprovenRoute",
        message: describeUnproven(route, doubt),
      })),
    ],
  };
}

async function forecastNodes({ cloud, options, signal }: Subject, nodes: readonly Node[]): Promise<Forecast> {
  const { lifecycle, ipam } = options.loops;
  const down = lifecycle ? nodes.filter((node) => !node.ready) : [];
  const states = down.length > 0 ? await cloud.instances.states(down, signal) : undefined;
  const changes = nodes.flatMap((node): Change[] => {
    const subject = { kind: "Node", name: node.name, id: node.name };
    const state = states?.get(node.name);
    if (state === "gone")
      return [{ action: "delete", ...subject, details: ["- its machine no longer exists"] }];
    const condition = { ready: node.ready, shutdown: state === "shutdown" };
    const taints =
      (lifecycle ? planTaints(node.taints, condition, cloud.instances.liftsOutOfService) : undefined) ??
      node.taints;
    const details = [
      ...node.taints.filter((taint) => !taints.includes(taint)).map(({ key }) => `- taint ${key}`),
      ...taints.filter((taint) => !node.taints.includes(taint)).map(({ key }) => `+ taint ${key}`),
      ...(ipam && node.podCidrs.length === 0 && !node.deleting ? ["+ a pod range"] : []),
    ];
    return details.length > 0 ? [{ action: "update", ...subject, details }] : [];
  });
  return { changes, problems: [] };
}
