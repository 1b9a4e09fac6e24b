import { expect, test } from "vitest";
import { planTaints } from "../../../controller/nodes/taints.ts";

const shutdown = { key: "node.cloudprovider.kubernetes.io/shutdown", effect: "NoSchedule" };
const outOfService = { key: "node.kubernetes.io/out-of-service", effect: "NoExecute" };
const byAdmin = { ...outOfService, value: "nodeshutdown" };
const other = { key: "gpu", effect: "NoExecute", timeAdded: "2026-01-01T00:00:00Z" };
const [ready, down, off] = [{ ready: true }, { ready: false }, { ready: false, state: "shutdown" }];
const started = { ready: false, state: "running" };

test.each([
  ["a stopped machine gets both taints", [other], off, "any", [other, shutdown, outOfService]],
  ["a cloud may ask for the shutdown taint alone", [], off, undefined, [shutdown]],
  ["a node that is merely not ready gets none", [], down, "any", undefined],
  ["the taints stay while the machine's state is unknown", [shutdown, outOfService], down, "any", undefined],
  [
    "they go when it runs, before the node is Ready",
    [shutdown, other, outOfService],
    started,
    "any",
    [other],
  ],
  ["a running machine keeps an administrator's taint", [shutdown, byAdmin], started, "any", [byAdmin]],
  ["and one that came without the shutdown taint", [outOfService], started, "any", undefined],
  ["an administrator's taint is not doubled", [byAdmin], off, "any", [byAdmin, shutdown]],
  ["Ready lifts both", [shutdown, other, outOfService], ready, "own", [other]],
  ["Ready lifts an administrator's taint too", [byAdmin], ready, "any", []],
  ["unless that taint is how traffic is drained", [outOfService], ready, "own", undefined],
])("%s", (_, taints, state, lifts, wanted) => {
  expect(planTaints(taints, state, lifts)).toEqual(wanted);
});
