import * as fc from "fast-check";
import { expect, test } from "vitest";
import { aggregate, canonicalAddress, containsAddress, formatCidr, parseCidr } from "../../../shared/cidr.ts";

test.each([
  "10.0.0.0",
  "10.0.0.0/33",
  "010.0.0.0/8",
  "10.0/8",
  "10.0.0.0/08",
  "10.0.0.0/",
  "fe80::%eth0/64",
  "::/129",
  "",
])("%j is not a range", (text) => expect(parseCidr(text)).toBeUndefined());

test("there is one spelling of each range and address", () => {
  expect(formatCidr(parseCidr("2001:DB8:0:0:1::/80"))).toBe("2001:db8:0:0:1::/80");
  expect(formatCidr(parseCidr("10.0.0.5/24"))).toBe("10.0.0.0/24");
  expect(parseCidr("10.0.0.5/24", { strict: true })).toBeUndefined();
  expect(canonicalAddress("FD00:0::04")).toBe("fd00::4");
});

test("aggregating covers the same addresses, with no two ranges left to merge", () => {
  const range = fc
    .tuple(fc.nat(63), fc.integer({ min: 26, max: 32 }))
    .map(([host, length]) => parseCidr(`10.0.0.${host}/${length}`));
  const covered = (ranges) =>
    Array.from({ length: 65 }, (_, host) => ranges.some((item) => containsAddress(item, `10.0.0.${host}`)));
  return fc.assert(
    fc.property(fc.array(range), (ranges) => {
      const result = aggregate(ranges);
      const single = covered(ranges).flatMap((inside, host) =>
        inside ? [parseCidr(`10.0.0.${host}/32`)] : [],
      );
      expect(covered(result)).toEqual(covered(ranges));
      expect(result).toEqual(aggregate(single));
    }),
    { seed: 7, numRuns: 40 },
  );
});
