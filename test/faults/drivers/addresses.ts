import assert from "node:assert/strict";
import { addressesOf } from "../../support/harness/services.ts";
import type { Subject } from "./subject.ts";

/** Notices a Service's address changing or vanishing, other than after `release`. */
export function guardAddresses({ services }: Subject) {
  const released = new Set<string>();
  const changes: string[] = [];
  services.onChange((next, previous) => {
    if (!next || next.metadata.uid !== previous?.metadata.uid) return;
    const [before, after] = [previous, next].map((service) => addressesOf(service).sort().join());
    const excused = released.has(next.metadata.name) || next.metadata.deletionTimestamp;
    if (before && before !== after && !excused)
      changes.push(`${next.metadata.name}: ${before} became "${after}"`);
  });
  return {
    /** The address may change until the next `check`. */
    release: (name: string) => void released.add(name),
    check() {
      assert.deepEqual(changes, []);
      released.clear();
    },
  };
}
