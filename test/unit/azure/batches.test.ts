import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Batches } from "../../../controller/azure/reconcile/batches.ts";
import { namePrefixFor } from "../../../controller/azure/model/names.ts";

const time = { now: 0 };
function newBatches() {
  time.now = 0;
  return new Batches({ now: () => time.now, random: () => 0 }, 60_000);
}

const requestersOf = (count) =>
  Array.from({ length: count }, (_, at) => at.toString(16).padStart(8, "0").padEnd(32, "f"));

/** Writes until nobody is admitted. Time stands still, so no culprit is tried twice. */
function drain(batches, requesters, bad, message = () => "refused") {
  let [waiting, writes] = [requesters, 0];
  for (let batch; (batch = batches.selectBatch("lb", waiting)).length > 0; writes++) {
    if (batch.some((requester) => bad.includes(requester)))
      batches.failed("lb", batch, { kind: "rejection", message: message(batch) });
    else {
      batches.succeeded("lb", batch);
      waiting = waiting.filter((requester) => !batch.includes(requester));
    }
  }
  return { waiting, writes };
}

test("only the culprits of a rejected batch are left, after few writes", () =>
  fc.assert(
    fc.property(fc.subarray(requestersOf(64), { minLength: 1, maxLength: 4 }), (bad) => {
      const batches = newBatches();
      const { waiting, writes } = drain(batches, requestersOf(64), bad);
      expect(waiting).toEqual(bad);
      expect(writes).toBeLessThanOrEqual(1 + bad.length * 12);
      expect(requestersOf(64).filter((requester) => batches.failure("lb", requester))).toEqual(bad);
    }),
    { seed: 5 },
  ));

test("a culprit that Azure names is found without a search", () => {
  const requesters = requestersOf(64);
  const { waiting, writes } = drain(
    newBatches(),
    requesters,
    [requesters[9]],
    () => `Rule ${namePrefixFor(requesters[9])}-TCP-80 is invalid`,
  );
  expect({ waiting, writes }).toEqual({ waiting: [requesters[9]], writes: 3 });
});

test("a culprit is tried again apart from the others, and afresh once it has changed", () => {
  const batches = newBatches();
  batches.failed("lb", ["bad"], { kind: "rejection", message: "refused" });
  time.now = 60_000;
  expect(batches.selectBatch("lb", ["bad", "new"])).toEqual(["new"]);
  expect(batches.selectBatch("lb", ["bad"])).toEqual(["bad"]);
  batches.retain(new Map([["lb", new Set(["new"])]]));
  expect(batches.selectBatch("lb", ["bad", "new"])).toEqual(["bad", "new"]);
});

test("a body that keeps failing waits by itself, whoever asks for it", () => {
  const batches = newBatches();
  const isForegone = (requester, digest) => batches.isForegone("lb", [requester], () => digest);
  for (const requester of ["a", "b", "c"]) {
    expect(isForegone(requester, "same")).toBe(false);
    batches.failed("lb", [requester], { kind: "rejection", message: "refused" }, "same");
  }
  expect([isForegone("d", "same"), isForegone("e", "other")]).toEqual([true, false]);
  expect([batches.failure("lb", "d"), batches.selectBatch("lb", ["d"])]).toEqual(["refused", []]);
  time.now = 4000;
  expect([batches.selectBatch("lb", ["d"]), isForegone("d", "same")]).toEqual([["d"], false]);

  batches.failed("lb", ["d"], { kind: "rejection", message: "refused" }, "same");
  batches.succeeded("lb", ["e"], () => "other");
  batches.retain(new Map());
  expect(isForegone("a", "same")).toBe(true);
  batches.succeeded("lb", ["a"], () => "same");
  expect(isForegone("a", "same")).toBe(false);
});

test.each([
  [{ kind: "rejection", kept: true }, "no"],
  [{ kind: "rejection", kept: false }, undefined],
  [{ kind: "unclear", kept: true }, undefined],
])("what a resource holds is at fault only if Azure has rejected and kept it: %j", (failure, message) => {
  const batches = newBatches();
  batches.failed("lb", ["a", "b"], { ...failure, message: "no" });
  expect(batches.failure("lb", "@content")).toBe(message);
});

test("an outage blames nobody", () => {
  const batches = newBatches();
  for (let count = 0; count < 9; count++)
    expect(batches.failed("lb", ["a", "b"], { kind: "outage", message: "down" })).toBeGreaterThan(0);
  expect(batches.selectBatch("lb", ["a", "b"])).toEqual(["a", "b"]);
});
