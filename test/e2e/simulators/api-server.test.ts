// The simulation's API server has to answer the controller's kinds of request as the real one does.
import { json } from "node:stream/consumers";
import { afterAll, beforeAll, expect, test } from "vitest";
import { systemClock } from "../../../shared/time.ts";
import { ApiServer } from "../../simulation/harness/api-server.ts";
import { seededRandom } from "../../simulation/harness/random.ts";
import { startCluster } from "../../support/harness/index.ts";
import { FINALIZER } from "../../support/harness/services.ts";

const SERVICES = "/api/v1/namespaces/default/services";
const LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const MERGE = "application/merge-patch+json";
const STRATEGIC = "application/strategic-merge-patch+json";

const create = (name: string) => [
  "POST",
  SERVICES,
  { metadata: { name }, spec: { type: "LoadBalancer", ports: [{ name: "a", port: 80 }] } },
];
const report = (name: string, metadata = {}, status = {}) => [
  "PATCH",
  `${SERVICES}/${name}/status`,
  { metadata, status },
  STRATEGIC,
];
const condition = (type: string, status: string) => ({
  type,
  status,
  reason: "Test",
  message: "",
  lastTransitionTime: "2030-01-01T00:00:00Z",
});
const ADDRESS = { loadBalancer: { ingress: [{ ip: "20.0.0.4" }] } };
const RELEASE = { "$deleteFromPrimitiveList/finalizers": [FINALIZER] };

const STORIES = {
  "conditions and addresses": [
    create("a"),
    report(
      "a",
      { finalizers: [FINALIZER] },
      { conditions: [condition("One", "False"), condition("Two", "False")] },
    ),
    report("a", { finalizers: [FINALIZER] }, { ...ADDRESS, conditions: [{ type: "One", status: "True" }] }),
    report("a", {}, { loadBalancer: { ingress: null }, conditions: [{ type: "Two", $patch: "delete" }] }),
    report("a", { uid: "00000000-0000-0000-0000-000000000000" }, ADDRESS),
    create("a"),
  ],
  "a deletion that a finalizer holds": [
    create("b"),
    report("b", { finalizers: [FINALIZER] }),
    ["DELETE", `${SERVICES}/b`],
    report("b", { finalizers: ["example.com/late"] }),
    report("b", RELEASE),
    report("b", {}, ADDRESS),
  ],
  "a change of type": [
    create("c"),
    report("c", {}, ADDRESS),
    ["PATCH", `${SERVICES}/c`, { spec: { type: "ClusterIP" } }, MERGE],
    report("c", {}, ADDRESS),
  ],
  "two claims on a Lease": [
    ["GET", `${LEASES}/d`],
    ["POST", LEASES, { metadata: { name: "d" }, spec: { holderIdentity: "first" } }],
    ["POST", LEASES, { metadata: { name: "d" }, spec: { holderIdentity: "second" } }],
    [
      "PUT",
      `${LEASES}/d`,
      { metadata: { name: "d", resourceVersion: "1" }, spec: { holderIdentity: "second" } },
    ],
  ],
};

const summary = ({ metadata, spec, status }) => ({
  finalizers: metadata.finalizers,
  deleting: "deletionTimestamp" in metadata,
  holder: spec.holderIdentity,
  nodePorts: spec.ports?.map(({ nodePort }) => nodePort > 0),
  addresses: status?.loadBalancer.ingress?.map(({ ip }) => ip),
  conditions: status?.conditions?.map(({ type, status, reason }) => `${type} ${status} ${reason}`),
});

/** How each request ends, and what the story's object is like after it. */
async function play(requests, send) {
  const [, collection, { metadata }] = requests.find(([method]) => method === "POST");
  const seen = [];
  for (const request of requests) {
    seen.push(
      await send(...request).then(
        () => "done",
        ({ status }) => status,
      ),
    );
    seen.push(await send("GET", `${collection}/${metadata.name}`).then(summary, ({ status }) => status));
  }
  return seen;
}

let cluster;
beforeAll(async () => void (cluster = await startCluster()));
afterAll(() => cluster?.stop());

test.each(Object.keys(STORIES))("the API server in memory is like the real one in %s", async (name) => {
  const api = new ApiServer(systemClock, seededRandom(1));
  const send = async (method, path, body, contentType) =>
    json(api.answer({ method, path, contentType, body: JSON.stringify(body) }));
  expect(await play(STORIES[name], send)).toEqual(await play(STORIES[name], cluster.request));
});
