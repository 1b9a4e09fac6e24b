// One agent with its own Node name and IMDS, in a cluster that the tests of a file share.
import { get } from "node:https";
import { text } from "node:stream/consumers";
import { UNINITIALISED_TAINT } from "../../../agent/plan.ts";
import { loneVm, startImds } from "../../support/azure/imds.ts";
import { freePort, GO_AGENT_RULES, rule, startCommand, type Cluster } from "../../support/harness/index.ts";

export const AGENT = "azure-cloud-node-manager";
export const TAINT = { key: UNINITIALISED_TAINT, value: "true", effect: "NoSchedule" };

export const isTainted = (node) => (node.spec.taints ?? []).some(({ key }) => key === TAINT.key);
export const addressesOf = (node) => (node.status.addresses ?? []).map((a) => `${a.type} ${a.address}`);
export const conditionOf = (node, type) => node.status.conditions?.find((entry) => entry.type === type);

const WITH_EVENTS = [...GO_AGENT_RULES, rule("events", "create patch")];

/** `context` is the running test's, so that everything stops with it. */
export async function agentRig(cluster: Cluster, context, name: string, options = {}) {
  const { machine = loneVm(name), compute, rules = WITH_EVENTS } = options;
  const path = `/api/v1/nodes/${name}`;
  const [imds, user, port] = await Promise.all([
    startImds({ machine, compute }),
    cluster.user(name, rules),
    freePort(),
  ]);
  const versions = [];
  const unwatch = await cluster.watch(`/api/v1/nodes?fieldSelector=metadata.name=${name}`, (_, node) =>
    versions.push(node),
  );
  let agent;
  context.onTestFinished(() => Promise.all([unwatch(), agent?.stop(), imds.stop()]));

  const node = () => cluster.get(path);
  const nodeWhere = (what: string, test) =>
    agent.waitFor(what, () => node().then((found) => test(found) && found));

  return {
    imds,
    user,
    path,
    /** Every version of the Node so far. */
    versions,
    node,
    nodeWhere,
    initialised: () => nodeWhere("initialised Node", (found) => !isTainted(found)),
    register: ({ metadata = {}, spec = {}, status = {} } = {}) =>
      cluster.post("/api/v1/nodes", {
        metadata: { name, labels: { "kubernetes.io/hostname": name }, ...metadata },
        spec: { taints: [TAINT], ...spec },
        status,
      }),
    start(flags: string[] = [], env = {}) {
      const standard = [`--kubeconfig=${user.kubeconfig}`, `--node-name=${name}`];
      return (agent = startCommand(AGENT, [...standard, ...flags], {
        env: { IMDS_ENDPOINT: imds.url, ...env },
      }));
    },
    /** Waits until IMDS has had this many more requests: a clock that slows down with the machine. */
    moreRequests(count: number) {
      const wanted = imds.requests.length + count;
      return agent.waitFor(`${count} IMDS requests`, () => imds.requests.length >= wanted);
    },
    writes: () => cluster.audit(name).filter(({ write }) => write),
    events: () => cluster.list(`/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=${name}`),
    securePort: [`--secure-port=${port}`, "--bind-address=127.0.0.1"],
    /** The status and text of a path on the secure port. */
    ask: (route: string, headers = {}) =>
      new Promise<string>((resolve, reject) => {
        get(
          `https://127.0.0.1:${port}${route}`,
          { rejectUnauthorized: false, agent: false, headers },
          (response) => resolve(text(response).then((body) => `${response.statusCode} ${body}`)),
        ).on("error", reject);
      }),
  };
}
