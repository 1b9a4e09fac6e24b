import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Allocator } from "../../../controller/nodes/allocator.ts";
import { BlockTree } from "../../../controller/nodes/block-tree.ts";
import { checkPodRanges } from "../../../controller/options/pod-ranges.ts";
import { cidrAt, overlaps, parseCidr } from "../../../shared/cidr.ts";

const check = (flags) =>
  checkPodRanges({
    routes: true,
    allocate: true,
    clusterCidr: "10.244.0.0/16",
    serviceClusterIpRange: "",
    allocatorType: "RangeAllocator",
    maskSize: 24,
    maskSizeIpv4: 0,
    maskSizeIpv6: 0,
    ...flags,
  });

function allocatorWith(flags, ...taken) {
  const allocator = new Allocator(check(flags).podRanges);
  for (const range of taken) allocator.hold(range, [range]);
  const next = (uid, masks = {}) => allocator.allocate(uid, masks) ?? allocator.heldBy(uid).join();
  return { allocator, next };
}

test("RangeAllocator goes round, so a freed range is reused last", () => {
  const { allocator, next } = allocatorWith(
    { clusterCidr: "10.244.0.0/22" },
    "10.244.2.0/25",
    "192.168.0.0/24",
  );
  expect([next("a"), next("b")]).toEqual(["10.244.0.0/24", "10.244.1.0/24"]);
  allocator.hold("a", []);
  expect([next("c"), next("d")]).toEqual(["10.244.3.0/24", "10.244.0.0/24"]);
  expect(next("e")).toContain("10.244.0.0/22 has no free /24");
});

test("CloudAllocator takes the lowest aligned block, and never forgets the Service range", () => {
  const { next } = allocatorWith({ allocatorType: "CloudAllocator", serviceClusterIpRange: "10.244.0.0/24" });
  expect([25, 23, 26].map((mask) => next(`n${mask}`, { IPv4: mask }))).toEqual([
    "10.244.1.0/25",
    "10.244.2.0/23",
    "10.244.1.128/26",
  ]);
  expect(next("wide", { IPv4: 8 })).toContain("between /16 and /32, not /8");
});

test("a node gets a block of each family in the flag's order, or none", () => {
  const { allocator, next } = allocatorWith({ clusterCidr: "fd00::/56, 10.244.0.0/24" });
  expect(next("a")).toBe("fd00::/64,10.244.0.0/24");
  expect(next("b")).toContain("no free /24");
  allocator.hold("a", []);
  expect(next("b")).toBe("fd00:0:0:1::/64,10.244.0.0/24");
});

test("the tree finds what trying every block finds", async () => {
  const range = parseCidr("0.0.0.64/26");
  const block = fc
    .tuple(fc.bigInt(0n, 160n), fc.integer({ min: 25, max: 32 }))
    .map((at) => cidrAt("IPv4", ...at));
  const blocks = fc.array(block, { maxLength: 8 });
  await fc.assert(
    fc.property(
      blocks,
      blocks,
      fc.integer({ min: 26, max: 32 }),
      fc.bigInt(64n, 128n),
      (kept, freed, length, from) => {
        const tree = new BlockTree(range);
        for (const item of [...freed, ...kept]) tree.take(item);
        for (const item of freed) tree.release(item);
        const free = Array.from({ length: 64 }, (_, at) => cidrAt("IPv4", 64n + BigInt(at), length)).filter(
          (item) => !kept.some((taken) => overlaps(taken, item)),
        );
        expect(tree.findFree(length, from)).toEqual(free.find(({ first }) => first >= from) ?? free[0]);
      },
    ),
    { seed: 3, numRuns: 250 },
  );
});

test.each([
  [{ clusterCidr: "" }, "--cluster-cidr is missing"],
  [{ clusterCidr: "10.244.0.0" }, '"10.244.0.0" is not an address range'],
  [{ clusterCidr: "10.1.0.0/16,10.2.0.0/16" }, "one IPv4 and one IPv6"],
  [
    { maskSizeIpv4: 12 },
    "--node-cidr-mask-size-ipv4: a pod range of 10.244.0.0/16 must be between /16 and /32",
  ],
  [{ clusterCidr: "fd00::/32" }, "between /32 and /48, not /64"],
  [{ allocatorType: "CloudAlocator" }, "Did you mean CloudAllocator?"],
])("%j is refused, but only by a loop that would use it", (flags, text) => {
  expect(check(flags).problems).toEqual([expect.stringContaining(text)]);
  expect(check({ ...flags, routes: false, allocate: false }).problems).toEqual([]);
});

test("flags that have no effect warn", () => {
  const { podRanges, problems, warnings } = check({ maskSize: 26, serviceClusterIpRange: "nonsense" });
  expect([podRanges.masks.IPv4, problems]).toEqual([24, []]);
  expect(warnings).toEqual([expect.stringContaining("is ignored"), expect.stringContaining("has no effect")]);
});
