import * as fc from "fast-check";
import { expect, test } from "vitest";
import { toNode } from "../../../controller/cluster/node.ts";
import { Batches } from "../../../controller/routes/batches.ts";
import { combine, planRoutes } from "../../../controller/routes/plan.ts";
import { RouteWriteError } from "../../../controller/cloud/routes.ts";
import { parseCidr } from "../../../shared/cidr.ts";

const naming = {
  manages: (node) => node.labels.managed !== "false",
  routeName: (node, prefix) => `${node}____${prefix.replace(/[.:/]/g, "")}`,
  isNodeRoute: (name) => name.includes("____"),
  nameProblem: (name) => (name.length > 80 ? "too long" : undefined),
};

const node = (name, podCidrs, ip, more = {}) => ({
  ...toNode({ metadata: { name, uid: name } }),
  podCidrs,
  internalIps: [ip],
  ...more,
});
const route = (name, prefix, nextHop = "") => ({ name, node: name.split("____")[0], prefix, nextHop });

/** The first digits of a next hop say whose machine has it. */
function destinationOf({ nextHop }) {
  if (nextHop.startsWith("10.0.0.")) return { owner: "us" };
  if (nextHop.startsWith("10.7.")) return { owner: "another", machine: "twin" };
  if (nextHop.startsWith("10.8.")) return { owner: "unknown", reason: "403" };
  return nextHop.startsWith("10.9.") ? { owner: "nobody" } : undefined;
}

function plan(nodes, routes, hopsOf = (item) => ({ hops: { IPv4: item.internalIps[0] } })) {
  return planRoutes({
    nodes,
    routes,
    hopsOf,
    destinationOf,
    naming,
    clusterRanges: [parseCidr("10.244.0.0/16")],
  });
}

function apply(routes, { remove, put }) {
  const gone = new Set([...remove, ...put].map(({ name }) => name));
  return [...routes.filter(({ name }) => !gone.has(name)), ...put];
}

const a = node("node-1", ["10.244.1.0/24"], "10.0.0.1");
const routeA = route("node-1____102441024", "10.244.1.0/24", "10.0.0.1");
const ten = node("node-10", ["10.244.10.0/24"], "10.0.0.10");
const routeTen = route("node-10____1024410024", "10.244.10.0/24", "10.0.0.10");
const legacy = { ...routeA, name: "node-1" };
const outside = [route("default", "0.0.0.0/0"), route("wide", "10.244.0.0/14"), route("tag", "AzureCloud")];
const byHand = route("vpn", "10.244.1.0/24", "10.9.9.9");

test.each([
  ["adds a missing route", [a], [], [routeA]],
  ["removing node-1 leaves node-10 alone", [ten], [routeA, routeTen], [routeTen]],
  ["repairs a next hop", [a], [{ ...routeA, nextHop: "10.0.0.9" }], [routeA]],
  ["a correct route under the old name stays through other writes", [a, ten], [legacy], [legacy, routeTen]],
  ["a route under the old name goes with its node", [], [legacy], []],
  [
    "hands a range from a dead node to a new one in one write",
    [a],
    [{ ...byHand, name: "old____1" }],
    [routeA],
  ],
  ["leaves routes that are not inside the cluster's range", [], outside, outside],
  [
    "leaves a hand-made route to an unmanaged node",
    [{ ...a, labels: { managed: "false" } }],
    [byHand],
    [byHand],
  ],
  ["removes a node's route that leads nowhere", [], [{ ...routeA, nextHop: "10.9.0.1" }], []],
  ["repairs a route under the old name", [a], [{ ...legacy, nextHop: "10.9.0.1" }], [legacy]],
])("%s", (_, nodes, before, after) => {
  expect(apply(before, combine(plan(nodes, before)))).toEqual(after);
});

test.each([
  ["another cluster's machine", { ...routeA, nextHop: "10.7.0.1" }, "leads to twin"],
  ["a machine that cannot be read", { ...routeA, nextHop: "10.8.0.1" }, "403"],
  ["an appliance", byHand, "made by hand"],
  ["no address", route("blackhole", routeA.prefix), "made by hand"],
])("a route to %s stays, whether or not a node wants its range", (_, other, reason) => {
  const [idle, wanted] = [plan([], [other]), plan([a], [other])];
  for (const each of [idle, wanted]) expect(combine(each)).toEqual({ remove: [], put: [] });
  expect(idle.unproven.get(other)).toContain(reason);
  expect(wanted.verdicts.get("node-1").problem).toContain(reason);
});

test("a route whose destination is still awaited stays, and holds up no other node", () => {
  const awaited = { ...routeA, nextHop: "10.6.0.1" };
  const next = plan([a, ten], [awaited]);
  expect(combine(next)).toEqual({ remove: [], put: [routeTen] });
  expect([...next.asked]).toEqual([[awaited, { blocking: true }]]);
});

test("a user's route that already leads to the node counts, and is not renamed", () => {
  const users = { ...byHand, nextHop: "10.0.0.1" };
  expect(plan([a], [users]).verdicts.get("node-1")).toEqual({ state: "routed", routes: [users] });
});

test("a failed lookup removes nothing, and vouches only for a route to the node's own address", () => {
  const failing = () => ({ problem: "403" });
  const moved = { ...a, internalIps: ["10.0.0.7"] };
  expect(combine(plan([moved], [routeA], failing))).toEqual({ remove: [], put: [] });
  expect(plan([moved], [routeA], failing).verdicts.get("node-1").state).toBe("pending");
  expect(plan([a], [routeA], failing).verdicts.get("node-1").state).toBe("routed");
  expect(plan([a], [], failing).verdicts.get("node-1").problem).toBe("No route for 10.244.1.0/24: 403");
});

test("of two nodes with one range, the one that has the route keeps it", () => {
  const older = node("older", a.podCidrs, "10.0.0.2", { createdAt: -1 });
  const { edits, verdicts } = plan([older, a], [routeA]);
  expect(edits.size).toBe(0);
  expect(verdicts.get("older").problem).toContain("node node-1 has the same pod range");
});

const index = fc.integer({ min: 0, max: 5 });
const prefix = fc.tuple(fc.constantFrom(244, 244, 245), index).map(([x, y]) => `10.${x}.${y}.0/24`);
const nodes = fc.uniqueArray(
  fc
    .tuple(index, fc.array(prefix, { maxLength: 1 }), index, fc.constantFrom("true", "true", "false"))
    .map(([id, ranges, createdAt, managed]) =>
      node(`n${id}`, ranges, `10.0.0.${id}`, { createdAt, labels: { managed } }),
    ),
  { selector: ({ name }) => name },
);
const routes = fc
  .uniqueArray(
    fc
      .tuple(index, prefix, index, fc.boolean())
      .map(([id, range, hop, old]) =>
        route(old ? `n${id}` : naming.routeName(`n${id}`, range), range, `10.0.0.${hop}`),
      ),
    { selector: (item) => item.prefix },
  )
  .filter((items) => new Set(items.map(({ name }) => name)).size === items.length);

test("any table converges in one write, whatever the order, with one route per range", async () => {
  await fc.assert(
    fc.property(nodes, routes, (cluster, before) => {
      const edit = combine(plan(cluster, before));
      const after = apply(before, edit);
      const again = plan(cluster, after);
      expect(combine(again)).toEqual({ remove: [], put: [] });
      expect(new Set(after.map((item) => item.prefix)).size).toBe(after.length);
      expect(new Set(apply(before, combine(plan(cluster.toReversed(), before.toReversed()))))).toEqual(
        new Set(after),
      );
      for (const item of before.filter((one) => one.prefix.startsWith("10.245"))) {
        const owned = cluster.some(({ name, podCidrs }) => name === item.node && podCidrs[0] === item.prefix);
        if (!owned) expect(after).toContain(item);
      }
      for (const { name, podCidrs, internalIps } of cluster.filter(naming.manages)) {
        if (again.verdicts.get(name)?.state !== "routed") continue;
        expect(after.find((item) => item.prefix === podCidrs[0]).nextHop).toBe(internalIps[0]);
      }
    }),
    { seed: 1, numRuns: 150 },
  );
});

/** Plays the writer against a table that refuses `bad` nodes and more than `capacity` routes. */
function play(count, bad, capacity) {
  const cluster = Array.from({ length: count }, (_, at) =>
    node(`n${at}`, [`10.244.${at}.0/24`], `10.0.0.${at}`),
  );
  const batches = new Batches();
  let table = [];
  for (let writes = 0; writes < 500; writes++) {
    const next = plan(cluster, table);
    const { names } = batches.choose(next, table.length, 0);
    if (names.length === 0) return { table, writes, batches };
    const after = apply(table, combine(next, names));
    const kind = names.some((name) => bad.includes(name)) ? "refused" : after.length > capacity && "full";
    if (kind) batches.failed(names, new RouteWriteError(kind, new Error("no")), table.length, 0);
    else {
      batches.succeeded(names);
      table = after;
    }
  }
  throw new Error("the writer never came to rest");
}

test("refused nodes are found, and all others get their routes", async () => {
  await fc.assert(
    fc.property(fc.uniqueArray(fc.integer({ min: 0, max: 39 }), { maxLength: 4 }), (ids) => {
      const bad = ids.map((id) => `n${id}`);
      const { table, writes, batches } = play(40, bad, Infinity);
      expect(table).toHaveLength(40 - bad.length);
      expect(writes).toBeLessThanOrEqual(1 + 20 * bad.length);
      for (const name of bad) expect(batches.problemOf(name)).toContain("could not be written");
    }),
    { seed: 2, numRuns: 10 },
  );
});

test("a table is filled to its limit in few writes, and the rest are told why", () => {
  const { table, writes, batches } = play(250, [], 100);
  expect(table).toHaveLength(100);
  expect(writes).toBeLessThan(25);
  const left = Array.from({ length: 250 }, (_, at) => batches.problemOf(`n${at}`)).filter(Boolean);
  expect(left).toHaveLength(150);
  expect(left.at(-1)).toContain("full at 100 routes");
});

test("a node that was refused once gets its turn while others keep joining", () => {
  const batches = new Batches();
  batches.failed(["node-1"], new RouteWriteError("refused", new Error("no")), 0, 0);
  const writes = [2, 3, 4].map((id) => {
    const { names } = batches.choose(
      plan([a, node(`n${id}`, [`10.244.${id}.0/24`], "10.0.0.2")], []),
      0,
      60_000,
    );
    batches.succeeded(names);
    return names;
  });
  expect(writes).toEqual([["node-1"], ["n3"], ["node-1"]]);
});
