// From what Services claim at an address to the rules there, and who is refused when the group is full.
import { describe, expect, test } from "vitest";
import { allowSpec, DENY, renderRules } from "../../../controller/azure/model/security-rules.ts";
import {
  compare,
  resolve,
  withoutAdditions,
} from "../../../controller/azure/plan/changes/security-differences.ts";
import { overLimit } from "../../../controller/azure/plan/changes/security-limits.ts";
import { GROUP_ID, Model, resource } from "./model.ts";
import { securityRule } from "./story.ts";

const IDENTITY = { config: new Model().config, clusterName: "k8s" };
const HERE = "10.0.5.5";
const allow = (sources, ...ports) => allowSpec("IPv4", "Tcp", sources.split(","), ports.map(String));
const keys = (ports = []) => new Set(ports.map((port) => `tcp ${port}`));
const use = (uid, wants, { forwarded, declared, ...more } = {}) => ({
  ...{ uid, requester: uid, wants, needsDeny: false, exclusive: false, earlier: keys() },
  ...{ forwarded: keys(forwarded), declared: keys(declared), ...more },
});
const groupOf = (securityRules) => resource(GROUP_ID, { securityRules });
const rulesOf = (specs) => renderRules([], new Map(Object.entries(specs)));
const differencesAt = (specs, uses) =>
  compare(IDENTITY, groupOf(rulesOf({ [HERE]: specs })), new Map([[HERE, uses]]));
const text = ({ allow: allows, sources, ports }) => (allows ? `${sources} ${ports}` : "deny");

describe("what is due at an address", () => {
  const UDP = allowSpec("IPv4", "Udp", ["A"], ["80"]);
  test.each([
    [
      "a port that is open for UDP is not open for TCP",
      [UDP],
      [use("a", [allow("B", 80)], { adds: "on open ports" })],
      [],
    ],
    [
      "an allow rule for every port is no deny rule",
      [allow("A", "*")],
      [use("a", [DENY.IPv4])],
      ["+deny for a"],
    ],
    [
      "a Service that must stay as it is removes nothing",
      [allow("A", 80)],
      [use("a", undefined, { exclusive: true, adds: "nothing" })],
      [],
    ],
    [
      "one Service that has the address alone makes every port ours",
      [allow("A", 80)],
      [use("a", [], { exclusive: true }), use("b", [])],
      ["-A 80 for a,b"],
    ],
    [
      "a deny rule goes if any Service accounts for the ports beside it",
      [allow("A", 80), DENY.IPv4],
      [use("a", [allow("A", 80)], { declared: [80] }), use("b", [])],
      ["-deny for a,b"],
    ],
    [
      "the Service that forwards a port closes it, although a waiting one asks for it",
      [allow("A", 80)],
      [use("a", [], { forwarded: [80] }), use("b", undefined, { declared: [80] })],
      ["-A 80 for a"],
    ],
  ])("%s", (_, specs, uses, expected) => {
    const lines = differencesAt(specs, uses).map(({ missing, excess }) =>
      [
        ...missing.map(({ ruleSpec, requester }) => `+${text(ruleSpec)} for ${requester}`),
        ...excess.map(({ rule, requesters }) => `-${text(rule)} for ${requesters}`),
      ].join(),
    );
    expect(lines).toEqual(expected);
  });
});

describe("a write for a alone", () => {
  const on80 = { declared: [80] };
  test.each([
    ["leaves an address where only b differs", [], [use("a", []), use("b", [allow("B", 81)])], undefined],
    [
      "adds nothing of b's",
      [],
      [use("a", [allow("A", 80)]), use("b", [allow("B", 81)]), use("c", undefined)],
      ["A 80"],
    ],
    [
      "removes nothing of b's",
      [allow("A", 80, 81)],
      [use("a", [], on80), use("b", [], { declared: [81] })],
      ["A 81"],
    ],
    ["removes what both have given up", [allow("A", 80)], [use("a", [], on80), use("b", [], on80)], []],
    [
      "keeps the port's other sources",
      [allow("A", 80), allow("B", 80)],
      [use("a", [], on80), use("b", [allow("B", 80)])],
      ["B 80"],
    ],
    [
      "keeps b's rule for a port that both want",
      [allow("A", 80)],
      [use("a", [allow("A", 80, 81)]), use("b", [allow("A", 80)])],
      ["A 80", "A 80,81"],
    ],
  ])("%s", (_, specs, uses, expected) => {
    const [difference] = differencesAt(specs, uses);
    expect(resolve(difference, new Set(["a"]))[0]?.[1].map(text)).toEqual(expected);
  });
});

test.each([
  [[allow("A", 80), DENY.IPv4], [DENY.IPv4]],
  [undefined, undefined],
])("taking back a failed write at a new address leaves only a deny rule: %#", (wants, left) => {
  expect(withoutAdditions(use("a", wants), undefined).wants).toEqual(left);
});

test.each([
  ["its new sources on a port that was open", [allow("B", 80, 81)], false, ["B 80"]],
  ["the sources that a new deny rule spares", [allow("B", 80, 81), DENY.IPv4], false, ["B 80", "deny"]],
  ["neither, if the group is rejected even so", [allow("B", 80, 81), DENY.IPv4], true, ["deny"]],
])("taking back a failed write leaves %s", (_, wants, wholly, left) => {
  const kept = withoutAdditions(use("a", wants, { forwarded: [80] }), [allow("A", 80)], wholly);
  expect(kept.wants.map(text)).toEqual(left);
});

describe("a group that is nearly full", () => {
  const at = (count, first) => Array.from({ length: count }, (_, index) => `10.0.${first}.${index}`);
  const filler = (sources, destinations) =>
    securityRule("theirs", undefined, Array(destinations).fill("x"), 1, {
      sourceAddressPrefixes: Array(sources).fill("x"),
    });

  /** Each Service is [what it has, at how many addresses, what it wants, at how many]. `room` is what is left of each limit. */
  function refusedOf({ sources = 100, destinations = 100, unforeseen = 0 }, services) {
    const entries = Object.entries(services).flatMap(([uid, [has, before, wants, count]], first) =>
      at(Math.max(before, count), first).map((address, index) => ({
        address,
        has: index < before ? [has] : [],
        uses: [use(uid, index < count ? [wants] : [], { exclusive: true })],
      })),
    );
    const ours = rulesOf(Object.fromEntries(entries.map(({ address, has }) => [address, has])));
    const specs = entries.flatMap(({ has }) => has);
    const used = [...new Set(specs)].flatMap((spec) => spec.sources).length;
    const current = [...ours, filler(4000 - used - sources, 4000 - specs.length - destinations)];
    const differences = compare(
      IDENTITY,
      groupOf(current),
      new Map(entries.map(({ address, uses }) => [address, uses])),
    );
    const render = (admitted) => [
      ...renderRules(current, new Map(differences.flatMap((item) => resolve(item, admitted)))),
      filler(0, unforeseen * admitted.size),
    ];
    return Object.fromEntries(overLimit(current, differences, Object.keys(services), render));
  }

  const [A, B, WIDE, TWO_PORTS] = [allow("A", 80), allow("B", 80), allow("C,D", 80), allow("E", 80, 81)];
  const needing = (count, spec = A) => [undefined, 0, spec, count];
  const [DESTINATIONS, SOURCES] = ["4000 destinations", "4000 source ranges"];
  test.each([
    [
      "takes an exchange even if it is past its limit",
      { destinations: -5 },
      { a: [A, 1, B, 1], b: needing(1) },
      { b: DESTINATIONS },
    ],
    [
      "gives a small Service the room that a larger, older one cannot use",
      { destinations: 3 },
      { a: needing(2), big: needing(2), small: needing(1) },
      { big: DESTINATIONS },
    ],
    [
      "counts what a leaving Service frees once",
      { destinations: 0 },
      { a: [A, 1, A, 0], big: needing(2), small: needing(1) },
      { big: DESTINATIONS },
    ],
    [
      "counts a rule of two ports as one entry",
      { destinations: 1 },
      { big: [TWO_PORTS, 1, A, 3], small: needing(1) },
      { big: DESTINATIONS },
    ],
    [
      "gets no sources back from a rule that another still has",
      { sources: 1 },
      { a: [WIDE, 1, WIDE, 1], big: [WIDE, 1, allow("F,G", 80), 1], small: needing(1) },
      { big: SOURCES },
    ],
    [
      "counts the sources of a shared rule once",
      { sources: 1 },
      { a: needing(1), b: needing(1), c: needing(1, B) },
      { c: SOURCES },
    ],
    [
      "refuses the youngest if the rules come out larger than estimated",
      { destinations: 4, unforeseen: 1 },
      { a: needing(1), b: needing(1), c: needing(1) },
      { c: DESTINATIONS },
    ],
  ])("%s", (_, room, services, refused) => {
    expect(refusedOf(room, services)).toEqual(refused);
  });
});
