import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Batches } from "../../../controller/azure/reconcile/batches.ts";
import { baseName } from "../../../controller/azure/model/names.ts";

const partiesOf = (count) =>
  Array.from({ length: count }, (_, at) => at.toString(16).padStart(8, "0").padEnd(32, "f"));

/** Writes until nobody is admitted. Time stands still, so no culprit is tried twice. */
function drain(batches, parties, bad, message = () => "refused") {
  let [waiting, writes] = [parties, 0];
  for (let batch; (batch = batches.admit("lb", waiting, 0)).length > 0; writes++) {
    if (batch.some((party) => bad.includes(party)))
      batches.failed("lb", batch, "rejection", message(batch), 0);
    else {
      batches.succeeded("lb", batch);
      waiting = waiting.filter((party) => !batch.includes(party));
    }
  }
  return { waiting, writes };
}

test("only the culprits of a rejected batch are left, after few writes", () =>
  fc.assert(
    fc.property(fc.subarray(partiesOf(64), { minLength: 1, maxLength: 4 }), (bad) => {
      const batches = new Batches();
      const { waiting, writes } = drain(batches, partiesOf(64), bad);
      expect(waiting).toEqual(bad);
      expect(writes).toBeLessThanOrEqual(1 + bad.length * 12);
      expect(partiesOf(64).filter((party) => batches.failure("lb", party))).toEqual(bad);
    }),
    { seed: 5 },
  ));

test("a culprit that Azure names is found without a search", () => {
  const parties = partiesOf(64);
  const { waiting, writes } = drain(
    new Batches(),
    parties,
    [parties[9]],
    () => `Rule ${baseName(parties[9])}-TCP-80 is invalid`,
  );
  expect({ waiting, writes }).toEqual({ waiting: [parties[9]], writes: 3 });
});

test("a culprit is tried again apart from the others, and afresh once it has changed", () => {
  const batches = new Batches();
  batches.failed("lb", ["bad"], "rejection", "refused", 0);
  expect(batches.admit("lb", ["bad", "new"], 60_000)).toEqual(["new"]);
  expect(batches.admit("lb", ["bad"], 60_000)).toEqual(["bad"]);
  batches.retain(new Map([["lb", new Set(["new"])]]));
  expect(batches.admit("lb", ["bad", "new"], 0)).toEqual(["bad", "new"]);
});

test("an outage blames nobody", () => {
  const batches = new Batches();
  for (let count = 0; count < 9; count++)
    expect(batches.failed("lb", ["a", "b"], "outage", "down", 0)).toBeGreaterThan(0);
  expect(batches.admit("lb", ["a", "b"], 0)).toEqual(["a", "b"]);
});
