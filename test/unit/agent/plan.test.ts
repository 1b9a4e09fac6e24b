// The agent's pure parts.
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { providerIdOf, sameVm } from "../../../agent/azure/identity.ts";
import { imdsFacts } from "../../../agent/azure/imds-facts.ts";
import { headerLength } from "../../../agent/azure/probe-proxy.ts";
import { conditionFor, noticesFor } from "../../../agent/azure/scheduled-events.ts";
import { NEW_NODE, planChanges, UNINITIALISED_TAINT } from "../../../agent/plan.ts";
import { instanceDocument, loneVm } from "../../support/azure/imds.ts";

const SEEDED = { seed: 20, numRuns: 300 };
const ZONE = "topology.kubernetes.io/zone";

const address = (text: string) => ({ type: text.split(" ")[0], address: text.split(" ")[1] });
const addresses = (...texts: string[]) => texts.map(address);
const plan = (node = {}, facts = {}, policy = {}) =>
  planChanges(
    { ...NEW_NODE, ...node },
    { providerId: "cloud://vm", labels: {}, addresses: addresses("InternalIP 10.0.0.4"), ...facts },
    { waitRoutes: false, betaLabels: "never", nodeIp: "check", ...policy },
  );

describe("planning", () => {
  const someAddresses = (minLength = 0) =>
    fc
      .shuffledSubarray(
        [
          "Hostname a",
          "InternalIP 10.0.0.4",
          "InternalIP 10.0.0.5",
          "InternalIP fd00::4",
          "ExternalIP 203.0.113.1",
          "ExternalIP 2001:db8::1",
          "InternalDNS a.internal",
        ],
        { minLength },
      )
      .map((texts) => addresses(...texts));
  const labels = (values) =>
    fc.dictionary(fc.constantFrom(ZONE, "team", "constructor", "a.example/b"), values);
  const offered = labels(fc.constantFrom("", "x", "y", "not valid"));
  const world = fc.tuple(
    fc.record({
      providerId: fc.constantFrom("", "cloud://preset"),
      labels: labels(fc.constantFrom("x", "z")),
      taintKeys: fc.subarray(["other", UNINITIALISED_TAINT]),
      addresses: someAddresses(),
      providedIps: fc.constantFrom("", "", "10.0.0.4", "FD00:0::4, 10.0.0.4", "nonsense"),
      networkUnavailable: fc.boolean(),
    }),
    fc.record({
      labels: offered,
      defaultLabels: offered,
      refreshedLabels: offered,
      addresses: someAddresses(1),
      secondaryIps: fc.subarray(["10.0.0.5", "fd00::4"]),
      unknownAddresses: fc.subarray([{ type: "ExternalIP", family: "IPv4" }, { type: "InternalDNS" }]),
    }),
    fc.record({
      waitRoutes: fc.boolean(),
      betaLabels: fc.constantFrom("never", "initially", "always"),
      nodeIp: fc.constantFrom("check", "prefer"),
    }),
  );

  test("a second plan changes nothing, and the taint never goes without addresses and a provider ID", () => {
    const property = fc.property(world, ([node, facts, policy]) => {
      const changes = plan(node, facts, policy);
      const after = {
        ...node,
        providerId: changes.providerId ?? node.providerId,
        labels: { ...node.labels, ...changes.labels },
        taintKeys: changes.liftTaint ? [] : node.taintKeys,
        addresses: changes.addresses ?? node.addresses,
      };
      if (changes.liftTaint) expect(after.addresses.length > 0 && after.providerId !== "").toBe(true);
      if (node.providerId) expect(after.providerId).toBe(node.providerId);
      expect(Object.values(after.labels)).not.toContain("not valid");
      const again = plan(after, facts, policy);
      expect([again.addresses, again.providerId, again.labels]).toEqual([undefined, undefined, {}]);
      expect(again.liftTaint || again.markNetworkUnavailable).toBe(false);
    });
    return fc.assert(property, SEEDED);
  });

  test("the three kinds of label overwrite, defer and persist", () => {
    const facts = {
      labels: { a: "new" },
      defaultLabels: { b: "new", role: "" },
      refreshedLabels: { c: "new" },
    };
    const old = { a: "old", b: "old", c: "old" };
    expect(plan({ labels: old }, facts).labels).toEqual({ a: "new", role: "", c: "new" });
    expect(plan({ labels: old, taintKeys: [] }, facts).labels).toEqual({ c: "new" });
  });

  test("beta labels follow the Node's stable ones, not the cloud's, once it is initialised", () => {
    const changes = plan(
      { labels: { [ZONE]: "0" }, taintKeys: [] },
      { labels: { [ZONE]: "2" } },
      { betaLabels: "always" },
    );
    expect(changes.labels).toEqual({ "failure-domain.beta.kubernetes.io/zone": "0" });
  });

  test.each([
    ["FD00:0:0::4 , 10.0.0.4", undefined],
    ["10.0.0.6", "is not an address of this VM"],
    ["worker", "is not an IP address"],
  ])("--node-ip %s", (providedIps, problem) => {
    const own = addresses("Hostname worker", "InternalIP 10.0.0.4", "InternalIP fd00::4");
    const changes = plan({ providedIps }, { addresses: own, secondaryIps: ["10.0.0.5"] });
    expect(changes).toMatchObject({
      nodeIpProblem: problem && expect.stringContaining(problem),
      liftTaint: !problem,
    });
    expect(changes.addresses).toEqual(problem ? undefined : own);
  });

  test.each([
    ["a second interface's --node-ip goes first", "10.2.0.4", "", "10.2.0.4 10.0.0.4 fd00::4"],
    ["an IPv6 --node-ip goes first", "FD00:0::4", "", "fd00::4 10.0.0.4"],
    ["a secondary IPv6 --node-ip goes first", "fd00:2::4", "", "fd00:2::4 10.0.0.4 fd00::4"],
    ["a --node-ip of :: chooses the family", "::", "", "fd00::4 10.0.0.4"],
    [
      "a dual-stack --node-ip has IPv4 first",
      "fd00:2::4,10.2.0.4",
      "",
      "10.2.0.4 10.0.0.4 fd00:2::4 fd00::4",
    ],
    ["unless the Node has the other first", "fd00::4,10.0.0.4", "fd00::4", "fd00::4 10.0.0.4"],
    ["the Node's first address stays first", "", "fd00::4", "fd00::4 10.0.0.4"],
    ["also on a second interface", "", "10.2.0.4", "10.2.0.4 10.0.0.4 fd00::4"],
    ["but only while the VM has it", "", "10.9.9.9 fd00::4", "10.0.0.4 fd00::4"],
    ["a changed --node-ip drops the old one", "10.0.0.4", "10.2.0.4 10.0.0.4 fd00::4", "10.0.0.4 fd00::4"],
    ["a changed --node-ip reorders", "fd00::4", "10.0.0.4 fd00::4", "fd00::4 10.0.0.4"],
  ])("%s", (_, providedIps, shown, wanted) => {
    const list = (ips) =>
      addresses("Hostname a", ...ips.split(" ").flatMap((ip) => (ip ? `InternalIP ${ip}` : [])));
    const facts = { addresses: list("10.0.0.4 fd00::4"), secondaryIps: ["10.2.0.4", "fd00:2::4"] };
    expect(plan({ providedIps, addresses: list(shown) }, facts)).toMatchObject({
      addresses: list(wanted),
      liftTaint: true,
    });
  });

  test("a resized VM's Node gets the new size in the labels that it has, and keeps its zone", () => {
    const [size, betaSize] = ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"];
    const changed = (labels) =>
      plan({ labels, taintKeys: [] }, { labels: { [size]: "Big", [ZONE]: "2" } }).labels;
    expect(changed({ [size]: "Small", [ZONE]: "1" })).toEqual({ [size]: "Big" });
    expect(changed({ [size]: "Small", [betaSize]: "Small" })).toEqual({ [size]: "Big", [betaSize]: "Big" });
    expect([changed({}), changed({ [size]: "big" })]).toEqual([{}, {}]);
  });

  test("a preferred --node-ip goes first, in place of the others of its type", () => {
    const facts = { addresses: addresses("Hostname a", "InternalIP 10.0.0.4", "InternalIP 10.0.0.5") };
    expect(plan({ providedIps: "10.0.0.5" }, facts, { nodeIp: "prefer" }).addresses).toEqual(
      addresses("InternalIP 10.0.0.5", "Hostname a"),
    );
  });
});

describe("IMDS's documents", () => {
  const dualStack = () => instanceDocument({ ...loneVm("vm"), ipv6: "fd00::4" });

  test("one empty family keeps that family's addresses", () => {
    const instance = dualStack();
    instance.network.interface[0].ipv4.ipAddress[0].privateIpAddress = "";
    const facts = imdsFacts({ instance }, "vm");
    expect(facts.incomplete).toContain("IPv4");
    expect(
      plan({ addresses: addresses("InternalIP 10.0.0.4", "InternalIP fd00::9") }, facts).addresses,
    ).toEqual(addresses("Hostname vm", "InternalIP 10.0.0.4", "InternalIP fd00::4"));
  });

  test("any value in any place gives usable facts or a plain error", () => {
    const paths = (value, path = []) =>
      Object.entries(typeof value === "object" ? value : {}).flatMap(([key, child]) => [
        [...path, key],
        ...paths(child, [...path, key]),
      ]);
    const whole = () => ({
      instance: dualStack(),
      loadbalancer: {
        loadbalancer: {
          publicIpAddresses: [{ privateIpAddress: "[fd00::4]", frontendIpAddress: "[2001:db8::1]" }],
        },
      },
    });
    const property = fc.property(
      fc.constantFrom(...paths(whole())),
      fc.jsonValue({ maxDepth: 2 }),
      (path, value) => {
        const answer = whole();
        path.slice(0, -1).reduce((parent, key) => parent[key], answer)[path.at(-1)] = value;
        let facts;
        try {
          facts = imdsFacts(answer, "vm");
        } catch (error) {
          expect(error.constructor).toBe(Error);
          return;
        }
        expect(facts.providerId).toMatch(/virtualMachines\/vm$/);
        const ips = facts.addresses.slice(1).map((entry) => entry.address);
        expect(ips).not.toEqual([]);
        expect(["10.0.0.4", "fd00::4", "2001:db8::1"]).toEqual(expect.arrayContaining(ips));
      },
    );
    return fc.assert(property, SEEDED);
  });

  test("provider IDs have the fixed words in their usual case, and compare loosely", () => {
    const id = providerIdOf(
      "/SUBSCRIPTIONS/AB/resourcegroups/Prod/providers/microsoft.compute/virtualmachinescalesets/Prod/virtualmachines/3",
    );
    expect(id).toBe(
      "azure:///subscriptions/ab/resourceGroups/prod/providers/Microsoft.Compute/virtualMachineScaleSets/Prod/virtualMachines/3",
    );
    expect(sameVm(id, id.toUpperCase().replace(/3$/, "Prod_3"))).toBe(true);
    expect(sameVm(id, id.replace(/3$/, "4"))).toBe(false);
  });

  test("scheduled events are ranked, and only this VM's count", () => {
    const event = (EventType, fields = {}) => ({ EventType, EventId: "1", Resources: ["POOL_1"], ...fields });
    const Events = [
      event("Novel"),
      event("Freeze"),
      event("Preempt", { Resources: ["pool_10"] }),
      event("Reboot", { EventStatus: "Started", NotBefore: "" }),
      null,
    ];
    const notices = noticesFor("pool_1", { Events });
    expect(notices.map(({ type }) => type)).toEqual(["Reboot", "Freeze", "Novel"]);
    expect(conditionFor(notices)).toMatchObject({
      reason: "Reboot",
      message: expect.stringMatching(/^Reboot of this VM has started/),
    });
    expect(() => noticesFor("pool_1", {})).toThrow("Events");
  });
});

test("a PROXY header is found wherever the stream is cut", () => {
  const v2 = fc
    .uint8Array({ maxLength: 300 })
    .map((body) =>
      Buffer.concat([
        Buffer.from("\r\n\r\n\0\r\nQUIT\n\x21\x11"),
        Buffer.from([body.length >> 8, body.length & 255]),
        body,
      ]),
    );
  const headers = fc.oneof(
    v2,
    fc.constantFrom("", "PROXY UNKNOWN\r\n", "PROXY TCP6 ::1 ::1 1 2\r\n").map((text) => Buffer.from(text)),
  );
  const property = fc.property(
    headers,
    fc.constantFrom("GET / ", "PROPFIND / "),
    fc.nat(),
    (header, request, cut) => {
      const stream = Buffer.concat([header, Buffer.from(request)]);
      expect(headerLength(stream)).toBe(header.length);
      expect(["incomplete", header.length]).toContain(headerLength(stream.subarray(0, cut % stream.length)));
    },
  );
  return fc.assert(property, SEEDED);
});
