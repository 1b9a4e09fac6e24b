import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Batches } from "../../../controller/azure/reconcile/batches.ts";
import { namePrefixFor } from "../../../controller/azure/model/names.ts";

const requestersOf = (count) =>
  Array.from({ length: count }, (_, at) => at.toString(16).padStart(8, "0").padEnd(32, "f"));

/** Writes until nobody is admitted. Time stands still, so no culprit is tried twice. */
function drain(batches, requesters, bad, message = () => "refused") {
  let [waiting, writes] = [requesters, 0];
  for (let batch; (batch = batches.selectBatch("lb", waiting, 0)).length > 0; writes++) {
    if (batch.some((requester) => bad.includes(requester)))
      batches.failed("lb", batch, "rejection", message(batch), 0);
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
      const batches = new Batches();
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
    new Batches(),
    requesters,
    [requesters[9]],
    () => `Rule ${namePrefixFor(requesters[9])}-TCP-80 is invalid`,
  );
  expect({ waiting, writes }).toEqual({ waiting: [requesters[9]], writes: 3 });
});

test("a culprit is tried again apart from the others, and afresh once it has changed", () => {
  const batches = new Batches();
  batches.failed("lb", ["bad"], "rejection", "refused", 0);
  expect(batches.selectBatch("lb", ["bad", "new"], 60_000)).toEqual(["new"]);
  expect(batches.selectBatch("lb", ["bad"], 60_000)).toEqual(["bad"]);
  batches.retain(new Map([["lb", new Set(["new"])]]));
  expect(batches.selectBatch("lb", ["bad", "new"], 0)).toEqual(["bad", "new"]);
});

test("an outage blames nobody", () => {
  const batches = new Batches();
  for (let count = 0; count < 9; count++)
    expect(batches.failed("lb", ["a", "b"], "outage", "down", 0)).toBeGreaterThan(0);
  expect(batches.selectBatch("lb", ["a", "b"], 0)).toEqual(["a", "b"]);
});
