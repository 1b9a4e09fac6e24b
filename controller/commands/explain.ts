import type { V1EndpointSlice } from "@kubernetes/client-node";
import { UsageError } from "../../shared/errors.ts";
import { flag } from "../../shared/cli/flags.ts";
import { apiPath, isStatus } from "../../shared/kube/client.ts";
import { listEach } from "../../shared/kube/list-watch.ts";
import { nearest } from "../../shared/spelling.ts";
import { plural, quote, summarise } from "../../shared/text.ts";
import type { Node } from "../cluster/node.ts";
import type { Service } from "../cluster/service.ts";
import { NOT_YET_WRITTEN, isBroken, type PathStep } from "../cloud/inspector.ts";
import { readTarget } from "./explain-target.ts";
import { FOUND, NAMESPACE_FLAG, type Subcommand } from "./command.ts";
import { previewRoutes, refusalOf, type Subject } from "./forecast.ts";
import { troublesOf } from "./node-checks.ts";
import { withFinalizers, type ClusterView } from "./read-cluster.ts";
import { renderTree } from "./render.ts";
import { Session } from "./session.ts";

export const explain: Subcommand = {
  positionals: ["[service|node]", "[[NAMESPACE/]NAME]"],
  found: "a link is broken",
  flags: {
    namespace: NAMESPACE_FLAG,
    "all-namespaces": {
      ...flag.bool(false, "With no name: every namespace, as without --namespace."),
      short: "A",
    },
  },

  async run(invocation) {
    const { flags, positionals } = invocation.parsed;
    const { kind, namespace, name } = readTarget(
      positionals,
      flags["all-namespaces"] ? "" : (flags.namespace as string),
    );
    const session = await Session.start(invocation);
    session.kube();
    const subject = await session.open();
    const cluster = withFinalizers(await session.readCluster(subject.cloud));
    const path =
      kind === "node"
        ? await explainNode(session, subject, cluster, name)
        : name
          ? await explainService(
              session,
              subject,
              cluster,
              keyOf(cluster, name, namespace, session.namespace),
            )
          : await explainAll(session, subject, cluster, namespace);
    const broken = isBroken(path);
    const tree: PathStep = broken && path.state === "ok" ? { ...path, state: "note" } : path;
    return {
      exitCode: broken ? FOUND : 0,
      json: { broken, tree },
      text: (paint) => renderTree(name ? tree : inBrief(tree), paint),
    };
  },
};

function notFound(kind: string, name: string, known: readonly string[]): UsageError {
  const bare = name.slice(name.indexOf("/"));
  const guess = known.find((key) => key.endsWith(bare) && bare.length > 1) ?? nearest(name, known);
  return new UsageError(
    `The cluster has no ${kind} ${quote(name)}.${guess ? ` Did you mean ${guess}?` : ""}`,
  );
}

/** With no namespace given, the context's is tried first, and then "default". */
function keyOf(cluster: ClusterView, name: string, given: string, ofContext: string | undefined): string {
  const keys = (given ? [given] : [ofContext ?? "default", "default"]).map(
    (namespace) => `${namespace}/${name}`,
  );
  const exists = (key: string) =>
    cluster.ignored.has(key) || cluster.services.some((item) => item.key === key);
  return keys.find(exists) ?? keys[0] ?? name;
}

async function trace(
  session: Session,
  { cloud: { inspector }, signal }: Subject,
  cluster: ClusterView,
  services: readonly Service[],
): Promise<PathStep[]> {
  const trees = await inspector.explainServices(cluster, services, signal);
  const paths: PathStep[] = [];
  for (const [at, service] of services.entries()) {
    const tree = trees[at];
    if (!tree) throw new Error(`Service ${service.key} was not traced`);
    const actual = refusalOf(service);
    const told = tree.children?.some((link) => link.actual === actual);
    const refusal: PathStep[] =
      actual && !told ? [{ label: "The controller reports", state: "broken", actual }] : [];
    paths.push({
      ...tree,
      children: [...refusal, ...(tree.children ?? []), ...(await endpointLinks(session, service))],
    });
  }
  return paths;
}

async function explainAll(
  session: Session,
  subject: Subject,
  cluster: ClusterView,
  namespace: string,
): Promise<PathStep> {
  const services = cluster.services
    .filter((service) => !namespace || service.namespace === namespace)
    .sort((a, b) => (a.key < b.key ? -1 : 1));
  const children = services.length > 0 ? await trace(session, subject, cluster, services) : [];
  const label = `${plural(services.length, "LoadBalancer Service")}${namespace && ` in namespace ${namespace}`}`;
  return { label, state: "ok", actual: `${children.filter(isBroken).length} broken`, children };
}

/** A sound Service gets only a line. */
function inBrief(all: PathStep): PathStep {
  return {
    ...all,
    children: all.children?.map((tree) => (isBroken(tree) ? tree : { ...tree, children: [] })),
  };
}

async function explainService(
  session: Session,
  subject: Subject,
  cluster: ClusterView,
  key: string,
): Promise<PathStep> {
  const named = cluster.services.filter((item) => item.key === key);
  const [tree] = named.length > 0 ? await trace(session, subject, cluster, named) : [];
  if (tree) return tree;
  const reason = cluster.ignored.get(key);
  if (reason) return { label: `Service ${key}`, state: "note", actual: reason };
  throw notFound("Service", key, [...cluster.services.map((item) => item.key), ...cluster.ignored.keys()]);
}

/** The path ends at pods. They are not the controller's business, so having none is only a remark. */
async function endpointLinks(session: Session, { namespace, name, spec }: Service): Promise<PathStep[]> {
  const path = apiPath`/apis/discovery.k8s.io/v1/namespaces/${namespace}/endpointslices`;
  const query = { labelSelector: `kubernetes.io/service-name=${name}` };
  const nodes = new Set<string>();
  const visit = ({ endpoints }: Partial<V1EndpointSlice>): void => {
    for (const { conditions, nodeName = "no node" } of endpoints ?? [])
      if (conditions?.ready !== false) nodes.add(nodeName);
  };
  const label = "Ready endpoints";
  try {
    await listEach({ kube: session.kube(), path, query }, visit, session.signal);
  } catch (error) {
    if (isStatus(error, 403)) return [];
    throw error;
  }
  if (nodes.size === 0)
    return [
      {
        label,
        state: "note",
        actual: "none, so nothing answers",
        remedy: "Check the Service's selector and its pods",
      },
    ];
  const local = spec.local ? "; with externalTrafficPolicy Local, only these pass the probe" : "";
  return [{ label, state: "ok", actual: `on ${summarise([...nodes].sort())}${local}` }];
}

async function explainNode(
  session: Session,
  subject: Subject,
  cluster: ClusterView,
  name: string,
): Promise<PathStep> {
  const node = cluster.nodes.find((item) => item.name === name);
  if (!node)
    throw notFound(
      "Node",
      name,
      cluster.nodes.map((item) => item.name),
    );
  session.noteMissingRoutes();
  const [tree, routes] = await Promise.all([
    subject.cloud.inspector.explainNode(cluster, node, subject.signal),
    routeLinks(subject, cluster.nodes, node),
  ]);
  const troubles = troublesOf(node, session.circumstances()).map(({ what, remedy }): PathStep => ({
    label: `It ${what}`,
    state: "broken",
    remedy: remedy.replace("NODE", name),
  }));
  const readiness: PathStep[] = node.ready
    ? []
    : [{ label: "It is not Ready, so its probes may fail", state: "note" }];
  return { ...tree, children: [...troubles, ...readiness, ...routes, ...(tree.children ?? [])] };
}

async function routeLinks(subject: Subject, nodes: readonly Node[], node: Node): Promise<PathStep[]> {
  const table = subject.cloud.routes;
  if (!table || !subject.options.loops.routes || node.podCidrs.length === 0) return [];
  const label = `Route table ${table.name}`;
  if (!table.manages(node)) return [{ label, state: "note", actual: "an unmanaged node gets no route" }];
  const { snapshot, plan } = await previewRoutes(subject, table, nodes, [node]);
  const verdict = plan.verdicts.get(node.name);
  const own = snapshot.routes.filter((route) => route.node === node.name);
  const edits = plan.edits.get(node.name)?.put ?? [];
  const children = node.podCidrs.map((prefix): PathStep => {
    const present = own.find((route) => route.prefix.toLowerCase() === prefix);
    const wanted = edits.find((route) => route.prefix.toLowerCase() === prefix);
    const actual = present && `via ${present.nextHop || "nothing"}`;
    const link = { label: `Route for ${prefix}`, actual };
    if (wanted) return { ...link, state: "broken", wanted: `via ${wanted.nextHop}`, remedy: NOT_YET_WRITTEN };
    if (present) return { ...link, state: verdict?.state === "routed" ? "ok" : "note", wanted: actual };
    return {
      ...link,
      state: "broken",
      wanted: "a route",
      remedy: verdict?.state === "unroutable" ? verdict.problem : undefined,
    };
  });
  if (snapshot.state === "absent") return [{ label, state: "broken", actual: "does not exist", children }];
  if (snapshot.state !== "failed") return [{ label, state: "ok", children }];
  return [{ label, state: "broken", actual: "its last update failed", remedy: NOT_YET_WRITTEN, children }];
}
