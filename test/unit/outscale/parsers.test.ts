// Annotations, provider IDs and label templates.
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { catalogue, PREFIX } from "../../../controller/outscale/annotations/catalogue.ts";
import { readSettings } from "../../../controller/outscale/annotations/settings.ts";
import { count, pairs } from "../../../controller/outscale/annotations/values.ts";
import { OUTSCALE } from "../../../controller/outscale/cloud.ts";
import { parseLabelTemplates } from "../../../shared/outscale/label-templates.ts";
import { initialLabels } from "../../../shared/outscale/node-labels.ts";
import { providerIdOf, vmIdOf } from "../../../shared/outscale/provider-id.ts";
import { makeService } from "../../support/outscale/objects.ts";
import { warningsOf } from "../../support/outscale/rig.ts";

const SEEDED = { seed: 6, numRuns: 300 };
const BETA = "service.beta.kubernetes.io/";
const read = (annotations, spec = {}) => readSettings(makeService({ annotations, ...spec }));
const readRaw = (annotations) => {
  const service = makeService();
  return readSettings({ ...service, spec: { ...service.spec, annotations } });
};
const all = catalogue.sections.flatMap(({ annotations }) => annotations);

describe("annotations", () => {
  test.each([
    `${BETA}aws-load-balancer-internal`,
    "osc-load-balancer-internal",
    "aws-load-balancer-internal",
    `${BETA}OSC-Load-Balancer-Internal`,
  ])("%s is a spelling of internal", (key) =>
    expect(readRaw({ [key]: "true" })).toMatchObject({ internal: true, notices: [] }),
  );

  test("every annotation has its aws- and -s3- spelling", () => {
    for (const { key } of all.filter((item) => item.key.startsWith(PREFIX))) {
      expect(catalogue.canonical(key.replace("/osc-", "/aws-").replace("-oos-", "-s3-"))).toBe(key);
    }
  });

  test("of two spellings the osc- one always wins, except over aws-...-security-groups", () => {
    const entries = [
      ["target-role", "a"],
      [`${BETA}aws-load-balancer-target-role`, "b"],
    ];
    for (const order of [entries, entries.toReversed()]) {
      expect(read(Object.fromEntries(order))).toMatchObject({
        role: "a",
        notices: [{ message: expect.stringContaining("disagrees") }],
      });
    }
    expect(
      read({ "security-group": "sg-a", [`${BETA}aws-load-balancer-security-groups`]: "sg-b, sg-c" }).groupIds,
    ).toEqual(["sg-b", "sg-c"]);
  });

  test.each([
    [{ interal: "true" }, {}, "Did you mean service.beta.kubernetes.io/osc-load-balancer-internal?"],
    [{ [`${BETA}aws-load-balancer-interal`]: "true" }, {}, "osc-load-balancer-internal?"],
    [{ [`${BETA}ocs-load-balancer-internal`]: "true" }, {}, "osc-load-balancer-internal?"],
    [{ internal: "yes" }, {}, 'Did you mean "true"?'],
    [{ [`${BETA}load-balancer-source-range`]: "10.0.0.0/8" }, {}, "load-balancer-source-ranges?"],
    [{ "source-ranges": "10.0.0.0/8" }, {}, `Did you mean ${BETA}load-balancer-source-ranges?`],
    [{ [`${BETA}load-balancer-source-ranges`]: "10.0.0.0/33" }, {}, "10.0.0.0/33"],
    [{ "backend-protocol": "htp" }, {}, 'Did you mean "http"?'],
    [{ "ingress-address": "IPs" }, {}, 'Did you mean "ip"?'],
    [{ "healthcheck-interval": "1" }, {}, "from 5 to 600"],
    [{ "additional-resource-tags": "a=b=c" }, {}, "key=value"],
    [{ name: "a_b" }, {}, "letters, digits and dashes"],
    [{}, { sessionAffinity: "ClientIP" }, "sessionAffinity: None"],
    [{}, { loadBalancerIP: "192.0.2.1" }, "ip-id"],
    [{}, { protocol: "UDP" }, "only TCP"],
    [{}, { ports: { 80: 0 } }, "no node port"],
    [{}, { ipFamilies: ["IPv6"] }, "no IPv6"],
  ])("%j %j holds that setting with one Warning", (annotations, spec, words) => {
    const settings = read(annotations, spec);
    expect([settings.holds, settings.notices.length]).toEqual([[expect.stringContaining(words)], 1]);
  });

  test.each([
    [{ "healthcheck-intervall": "5" }, "healthcheck-interval?"],
    [{ [`${BETA}aws-load-balancer-type`]: "nlb" }, "is not known"],
    [{ "proxy-protocol": "80" }, "Did you mean 8080"],
    [{ "healthcheck-path": "/x" }, "no effect without"],
    [{ "public-ip-id": "x" }, "Use ip-id"],
    [{ internal: "true", "ip-pool": "x" }, "no effect on an internal"],
  ])("%j only warns", (annotations, words) => {
    const settings = read(annotations);
    expect([settings.holds, settings.notices.length, warningsOf(settings)]).toEqual([
      [],
      1,
      expect.stringContaining(words),
    ]);
  });

  test("another cloud's annotations, blanks and zeros say nothing", () => {
    const blanks = Object.fromEntries(all.map(({ key }) => [key, ""]));
    expect(read({ ...blanks, instances: "0", [`${BETA}azure-load-balancer-internal`]: "true" })).toEqual(
      read({}),
    );
  });

  test("the spec's source ranges win, and IPv6 ones alone admit nobody", () => {
    const annotated = { [`${BETA}load-balancer-source-ranges`]: "10.0.0.0/8" };
    expect(read(annotated).sourceRanges).toEqual(["10.0.0.0/8"]);
    expect(read(annotated, { loadBalancerSourceRanges: [" 192.0.2.0/24"] }).sourceRanges).toEqual([
      "192.0.2.0/24",
    ]);
    expect(read({}, { loadBalancerSourceRanges: ["2001:db8::/32"] }).sourceRanges).toEqual([]);
  });

  test("no text throws, and unless creation is held its names are ones that the API takes", async () => {
    const value = fc.oneof(
      fc.string({ unit: "binary" }),
      fc.stringMatching(/^[a-c,-]{1,70}$/),
      fc.nat(3).map(String),
    );
    const key = fc.constantFrom("name", "name", "instances", ...all.map((item) => item.key));
    await fc.assert(
      fc.property(fc.dictionary(key, value, { maxKeys: 3 }), (annotations) => {
        const { mayCreate, names } = read(annotations);
        return (
          !mayCreate ||
          (new Set(names).size === names.length &&
            names.every((name) => /^(?!-)[a-z\d-]{1,32}(?<!-)$/i.test(name)))
        );
      }),
      SEEDED,
    );
  });

  test("one wrong letter in internal never gives a public load balancer", async () => {
    const key = `${PREFIX}internal`;
    await fc.assert(
      fc.property(fc.nat(key.length - 1), fc.stringMatching(/^[a-z.-]?$/), (at, letter) => {
        const { internal, mayCreate } = readRaw({ [key.slice(0, at) + letter + key.slice(at + 1)]: "true" });
        return internal || !mayCreate;
      }),
      SEEDED,
    );
  });

  test("numbers read in each of Go's bases, and pairs read back", async () => {
    const word = fc.stringMatching(/^[a-z/.]{1,8}$/);
    await fc.assert(
      fc.property(
        fc.integer({ min: 1, max: 65535 }),
        fc.dictionary(word, word, { noNullPrototype: true }),
        (number, map) => {
          for (const [prefix, base] of [
            ["", 10],
            ["0", 8],
            ["0o", 8],
            ["0x", 16],
            ["0b", 2],
          ]) {
            expect(count(1, 65535).parse(prefix + number.toString(base))).toEqual({
              ok: true,
              value: number,
            });
          }
          expect(
            pairs.parse(
              Object.entries(map)
                .map((pair) => pair.join("="))
                .join(", "),
            ).value,
          ).toEqual(map);
        },
      ),
      SEEDED,
    );
    expect(["09", "1e3", "-1", "1.5", "5s"].map((text) => count(1, 65535).parse(text).ok)).not.toContain(
      true,
    );
  });
});

test.each([
  ['"team=a,b",year=1', { team: "a,b", year: "1" }],
  ["team=a,b", { team: "a,b" }],
  ['"say=""hi""", sum=1+1=2,empty=', { say: '"hi"', sum: "1+1=2", empty: "" }],
  ["", {}],
  ["=x", undefined],
])("--extra-loadbalancer-tags=%s", (text, tags) =>
  expect(OUTSCALE.flags["extra-loadbalancer-tags"].parse(text)).toEqual(tags),
);

test("provider IDs", () => {
  const accepted = [
    "aws:///z/i-1",
    "aws://z/i-1",
    "osc:///z/i-1",
    "osc://i-1",
    "i-1",
    providerIdOf("eu-west-2a", "i-1"),
  ];
  expect(new Set(accepted.map(vmIdOf))).toEqual(new Set(["i-1"]));
  expect(new Set(["aws://i-1", "rke2://worker-1", "k3s://i-1", "aws:///z/worker", ""].map(vmIdOf))).toEqual(
    new Set([undefined]),
  );
});

describe("label templates", () => {
  const tags = { bar: "barbar", "a/b,c": "slash", spaced: "a b", "OscK8sRole/worker": "" };
  const vm = {
    id: "i-1",
    nodeName: "n",
    type: "tina",
    subregion: "eu-west-2a",
    netId: "net",
    subnetId: "sub",
    tags,
  };
  const labels = (text) => initialLabels(vm, parseLabelTemplates(text).templates);

  test("every field can be used", () => {
    const text =
      'a={{ .ID }}.{{.NodeName}}, b={{ .Region }}_{{ .SubRegion }},"c={{ index .Tags ""bar"" }}",d={{ index .Tags "a/b,c" }},e=x {{- .VmType -}} y,f={{ .NetID }}{{ .SubnetID }},g=';
    expect(labels(text).labels).toMatchObject({
      a: "i-1.n",
      b: "eu-west-2_eu-west-2a",
      c: "barbar",
      d: "slash",
      e: "xtinay",
      f: "netsub",
      g: "",
    });
  });

  test("an absent tag, a bad value and a reserved key are left out; Net and role win", () => {
    const result = labels(
      "a={{ .Tags.nope }},b={{ .Tags.spaced }},c={{ .Tags.constructor }},node.kubernetes.io/x=1,topology.outscale.com/net=x",
    );
    expect(result.labels).toEqual({ "topology.outscale.com/net": "net", "role.outscale.com/worker": "" });
    expect(result.warnings).toHaveLength(4);
  });

  test.each([
    ["a={{ .ID", "never closed"],
    ["a={{ .Subregion }}", "Did you mean .SubRegion?"],
    ["a={{ .ID | upper }}", "not supported"],
    ["a", "key=template"],
    ["a b=c", "label key"],
  ])("%s is refused", (text, words) =>
    expect(parseLabelTemplates(text).problems).toEqual([expect.stringContaining(words)]),
  );

  test("no text gives a label that Kubernetes would refuse", async () => {
    const piece = fc.constantFrom(
      "a",
      "=",
      "=",
      ",",
      "{{",
      "}}",
      " ",
      ".ID",
      ".Tags.spaced",
      "-",
      '"',
      "/",
      "é",
    );
    await fc.assert(
      fc.property(fc.array(piece, { maxLength: 12 }), (pieces) =>
        Object.values(labels(`k=${pieces.join("")}`).labels).every((value) =>
          /^(\w([\w.-]*\w)?)?$/.test(value),
        ),
      ),
      SEEDED,
    );
  });
});
