import { expect, test } from "vitest";
import { planTaints } from "../../../controller/nodes/taints.ts";

const shutdown = { key: "node.cloudprovider.kubernetes.io/shutdown", effect: "NoSchedule" };
const outOfService = { key: "node.kubernetes.io/out-of-service", effect: "NoExecute" };
const byAdmin = { ...outOfService, value: "nodeshutdown" };
const other = { key: "gpu", effect: "NoExecute", timeAdded: "2026-01-01T00:00:00Z" };
const [ready, down, off] = [{ ready: true }, { ready: false }, { ready: false, shutdown: true }];

test.each([
  ["a stopped machine gets both taints", [other], off, "any", [other, shutdown, outOfService]],
  ["a cloud may ask for the shutdown taint alone", [], off, undefined, [shutdown]],
  ["a node that is merely not ready gets none", [], down, "any", undefined],
  ["the taints stay until the node is Ready", [shutdown, outOfService], down, "any", undefined],
  ["an administrator's taint is not doubled", [byAdmin], off, "any", [byAdmin, shutdown]],
  ["Ready lifts both", [shutdown, other, outOfService], ready, "own", [other]],
  ["Ready lifts an administrator's taint too", [byAdmin], ready, "any", []],
  ["F33: unless that taint is how traffic is drained", [outOfService], ready, "own", undefined],
])("%s", (_, taints, state, lifts, wanted) => {
  expect(planTaints(taints, state, lifts)).toEqual(wanted);
});
