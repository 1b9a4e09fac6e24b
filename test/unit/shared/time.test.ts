import { getEventListeners } from "node:events";
import { expect, test } from "vitest";
import { pause, Trigger } from "../../../shared/time.ts";

const listeners = (signal) => getEventListeners(signal, "abort").length;

test("many waits share one listener, which goes with the last of them", async () => {
  const { signal } = new AbortController();
  const triggers = Array.from({ length: 100 }, () => new Trigger());
  const waits = triggers.map((trigger) => trigger.wait(signal));
  expect(listeners(signal)).toBe(1);
  for (const { fire } of triggers.slice(1)) fire();
  await Promise.all(waits.slice(1));
  expect(listeners(signal)).toBe(1);
  triggers[0].fire();
  await waits[0];
  expect(listeners(signal)).toBe(0);
});

test("an abort ends every wait, also after earlier ones have come and gone", async () => {
  const stop = new AbortController();
  await pause(0, stop.signal);
  const waits = Array.from({ length: 3 }, () => pause(Infinity, stop.signal));
  stop.abort();
  await Promise.all(waits);
  expect(listeners(stop.signal)).toBe(0);
});
