// Each check stands alone as far as it can, so that one run shows all that is wrong.
import { describeError } from "../../shared/errors.ts";
import { plural, summarise } from "../../shared/text.ts";
import type { Node } from "../cluster/node.ts";
import type { Change, Finding } from "../cloud/inspector.ts";
import type { ClusterState } from "../cluster/state.ts";
import { findOrphans } from "./cleanup.ts";
import { FOUND, type Subcommand } from "./command.ts";
import { forecastRoutes, forecastServices, type Problem, type Subject } from "./forecast.ts";
import { liveLeader } from "./leader.ts";
import { troublesOf, type Circumstances } from "./node-checks.ts";
import { readCluster } from "./read-cluster.ts";
import { countChanges, renderFindings } from "./render.ts";
import { Session } from "./session.ts";

export const doctor: Subcommand = {
  found: "a check found an error",

  async run(invocation) {
    const session = await Session.start(invocation);
    const findings = await examine(session);
    session.noteMissingRoutes();
    return {
      exitCode: findings.some(({ severity }) => severity === "error") ? FOUND : 0,
      json: { findings },
      text: (paint) => renderFindings(findings, paint),
    };
  },
};

const ok = (check: string, message: string): Finding => ({ check, severity: "ok", message });

async function examine(session: Session): Promise<Finding[]> {
  const { log, options, signal } = session;
  const findings: Finding[] = [];
  /** A check that cannot be made is a finding too. */
  async function attempt<T>(check: string, remedy: string, work: () => Promise<T>): Promise<T | undefined> {
    try {
      return await work();
    } catch (error) {
      signal.throwIfAborted();
      findings.push({
        check,
        severity: "error",
        message: describeError(error).replace(/\s*\n\s*/g, " "),
        remedy,
      });
      return undefined;
    }
  }
  const add = async (check: string, work: () => Promise<Finding[]>): Promise<void> => {
    findings.push(...((await attempt(check, "Fix the errors above, and run doctor again", work)) ?? []));
  };

  const prepared = await attempt("config", "Correct the config, or pass --cloud-config FILE", () =>
    session.prepare(),
  );
  const remedy = "Correct that in the config or the controller's flags";
  const tell = (severity: Finding["severity"]) => (message: string) => ({
    check: "config",
    severity,
    message,
    remedy,
  });
  findings.push(
    ...(prepared?.problems ?? []).map(tell("error")),
    ...(prepared?.warnings ?? []).map(tell("warning")),
  );
  if (prepared?.disabled)
    findings.push(tell("warning")("The config switches the controller off, so no loop runs"));
  const usable = prepared?.problems.length === 0;
  if (usable) findings.push(ok("config", `Complete, for cluster ${options.clusterName}`));
  const opened = usable
    ? await attempt("config", "Check the cloud's name and endpoints, and any proxy", () =>
        prepared.open(signal),
      )
    : undefined;

  const cluster = await attempt(
    "cluster",
    "Pass --kubeconfig FILE, or run this in the controller's pod",
    () =>
      readCluster(
        { kube: session.kube(), log, signal },
        options.nodeFilter,
        opened?.cloud.inspector.extras ?? {},
      ),
  );
  if (cluster) {
    const counts = `${plural(cluster.nodes.length, "Node")} and ${plural(cluster.services.length, "LoadBalancer Service")}`;
    findings.push(ok("cluster", counts));
    await add("leader", () => checkLeader(session));
    findings.push(...checkNodes(cluster.nodes, session.circumstances()));
  }
  if (!opened) return findings;

  const subject = { cloud: opened.cloud, options, signal };
  await add("cloud", () => opened.cloud.inspector.doctor(cluster, signal, options.loops));
  const signedOut = findings.some(({ check, severity }) => check === "sign-in" && severity === "error");
  if (!cluster || signedOut) return findings;
  await add("machines", () => checkMachines(subject, cluster.nodes));
  if (options.loops.routes) await add("routes", () => checkRoutes(subject, cluster.nodes));
  if (options.loops.services) await add("services", () => checkServices(subject, cluster));
  await add("leaks", () => checkLeaks(session, subject));
  return findings;
}

async function checkLeader(session: Session): Promise<Finding[]> {
  const { election, leaderElect } = session.options;
  if (!leaderElect) return [];
  const holder = await liveLeader(session.kube(), election, session.signal);
  if (holder) return [ok("leader", `${holder} is at work`)];
  const message = `No controller holds the Lease ${election.namespace}/${election.name}`;
  const remedy = "Start the controller. If its pod exists, read its Events and log";
  return [{ check: "leader", severity: "warning", message, remedy }];
}

/** "Node a" or "Each of 7 nodes (a, b, c and 4 more)". */
function nameNodes(names: readonly string[]): string {
  return names.length === 1 ? `Node ${names.join()}` : `Each of ${names.length} nodes (${summarise(names)})`;
}

function checkNodes(nodes: readonly Node[], circumstances: Circumstances): Finding[] {
  const found = nodes.flatMap((node) =>
    troublesOf(node, circumstances).map((trouble) => ({ node, trouble })),
  );
  if (found.length === 0) return [ok("nodes", "None is stuck tainted or waiting for routes")];
  return [...Map.groupBy(found, ({ trouble }) => JSON.stringify(trouble)).values()].flatMap((group) => {
    const names = group.map(({ node }) => node.name);
    return group.slice(0, 1).map(({ trouble: { check, what, remedy, early } }) => ({
      check,
      severity: early ? "warning" : "error",
      message: `${nameNodes(names)} ${what}${early ? ". It is new, so this may yet pass" : ""}`,
      remedy: names.length === 1 ? remedy.replace("NODE", names.join()) : remedy,
    }));
  });
}

async function checkMachines(
  { cloud, options, signal }: Subject,
  nodes: readonly Node[],
): Promise<Finding[]> {
  const down = nodes.filter((node) => !node.ready);
  if (down.length === 0 || options.loops.lifecycle) return [];
  const states = await cloud.instances.states(down, signal);
  const gone = down.map(({ name }) => name).filter((name) => states.get(name) === "gone");
  if (gone.length === 0) return [];
  const message = `${nameNodes(gone)} has no machine any more, and node lifecycle is off`;
  const remedy = "Delete the Node, or add cloud-node-lifecycle to --controllers";
  return [{ check: "machines", severity: "warning", message, remedy }];
}

const FAULTS = new Set([
  "Held",
  "Failed",
  "NoBackends",
  "BrokenPath",
  "FailedToCreateRoute",
  "WrongIdentity",
]);

/** Objects with the same problem share a finding. The planners' messages carry their own remedies. */
function toFindings(check: string, problems: readonly Problem[]): Finding[] {
  return [...Map.groupBy(problems, ({ message }) => message)].map(([message, group]) => {
    const { object = "", reason = "" } = group[0] ?? {};
    return {
      check: reason === "NoBackends" ? "empty-pool" : check,
      severity: FAULTS.has(reason) ? "error" : "warning",
      message: `${summarise(group.map((problem) => problem.object))}: ${message}`,
      remedy: `Do as it says, then check with: ${/^(service|node) /.test(object) ? `explain ${object}` : "plan"}`,
    };
  });
}

function pendingWork(check: string, changes: readonly Change[]): Finding[] {
  if (changes.length === 0) return [];
  const message = `The cloud is not yet as it should be: ${countChanges(changes)}`;
  const remedy = "Run plan to see what differs. If that lasts, read the Events and the controller's log";
  return [{ check, severity: "warning", message, remedy }];
}

async function checkRoutes(subject: Subject, nodes: readonly Node[]): Promise<Finding[]> {
  const { changes, problems } = await forecastRoutes(subject, nodes);
  const findings = [...toFindings("routes", problems), ...pendingWork("routes", changes)];
  return findings.length > 0 ? findings : [ok("routes", "Every pod range has its route")];
}

async function checkServices(subject: Subject, cluster: ClusterState): Promise<Finding[]> {
  const { changes, problems } = await forecastServices(subject, cluster);
  const findings = [...toFindings("services", problems), ...pendingWork("services", changes)];
  return findings.length > 0
    ? findings
    : [ok("services", "Each is as it asks to be, and has nodes to send to")];
}

async function checkLeaks(session: Session, { cloud, options }: Subject): Promise<Finding[]> {
  const { removals, kept } = await findOrphans(session, cloud);
  const left = kept.map(({ id, reason, retained }): Finding => {
    const message = `${id}: ${reason}`;
    if (retained) return ok("retained", message);
    return {
      check: "unproven",
      severity: "warning",
      message,
      remedy: "It is left as it is. Remove it yourself if it is this cluster's",
    };
  });
  if (removals.length === 0) return [ok("leaks", "Nothing is left of Services that are gone"), ...left];
  const deleted = removals.filter(({ action }) => action === "delete");
  const names = (deleted.length > 0 ? deleted : removals).map(
    ({ action, kind, name }) => `${action === "delete" ? "" : "parts of "}${kind} ${name}`,
  );
  return [
    {
      check: "leaks",
      severity: "warning",
      message: `Leaked, with no Service to own it: ${summarise(names, 5)}`,
      remedy: `Run cleanup --orphans --cluster-name ${options.clusterName} to list it, and add --yes to remove it`,
    },
    ...left,
  ];
}
