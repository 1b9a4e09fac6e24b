import { expect, test } from "vitest";
import { LABELLED_OUT } from "../../../controller/cluster/node.ts";
import { describeNoBackends } from "../../../controller/cloud/no-backends.ts";
import { BACKENDS, planStatus, READY } from "../../../controller/services/status.ts";

const ready = { state: "ready", ingress: [{ ip: "192.0.2.1" }, { ip: "2001:db8::1" }], notices: [] };
const serviceWith = (more) => ({ hasFinalizer: true, ingress: [], conditions: [], ...more });

test("addresses in another order, with the API server's ipMode, need no write", () => {
  const { set } = planStatus(serviceWith({}), ready);
  const ingress = ready.ingress.toReversed().map((item) => ({ ...item, ipMode: "VIP" }));
  expect(planStatus(serviceWith({ ingress, conditions: set }), ready)).toBeUndefined();
});

test.each(["waiting", "held", "failed"])("a %s Service keeps its address", (state) => {
  const change = planStatus(serviceWith({ ingress: ready.ingress }), { state, message: "why", notices: [] });
  expect(change.ingress).toBeUndefined();
  expect(change.set).toMatchObject([
    { type: READY, status: "False", message: expect.stringContaining("why") },
  ]);
});

test("the condition about an empty pool clears by itself", () => {
  const { set } = planStatus(serviceWith({}), { ...ready, noBackends: [] });
  expect(set.map(({ type, status }) => [type, status])).toEqual([
    [READY, "False"],
    [BACKENDS, "False"],
  ]);
  expect(planStatus(serviceWith({ conditions: set }), ready)).toMatchObject({
    clear: [BACKENDS],
    set: [{ status: "True" }],
  });
});

test("many nodes are summarised, and a remedy is given only when it is the whole cure", () => {
  const labelled = Array.from({ length: 5000 }, (_, at) => ({ node: `n${at}`, exclusions: [LABELLED_OUT] }));
  const text = describeNoBackends([
    ...labelled,
    { node: "x", exclusions: [{ reason: "is being deleted" }, LABELLED_OUT] },
  ]);
  expect(text).toContain("Each of 5000 nodes (n0, n1, n10 and 4997 more)");
  expect(text.match(/kubectl label node/g)).toHaveLength(1);
  expect(text.length).toBeLessThan(1024);
});
