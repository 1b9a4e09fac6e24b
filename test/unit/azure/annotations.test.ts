import * as fc from "fast-check";
import { expect, test } from "vitest";
import { catalogue, PREFIX } from "../../../controller/azure/annotations/catalogue.ts";
import { readSettings } from "../../../controller/azure/annotations/settings.ts";
import { renderReference } from "../../../controller/annotations/reference.ts";
import { expectGenerated } from "../../docs/generated.ts";
import { service } from "./model.ts";

const read = (annotations, spec = {}) => readSettings(service("web", { annotations, ...spec }).spec, false);
const all = catalogue.sections.flatMap(({ annotations }) => annotations);

test("the reference page is current", () =>
  expectGenerated("docs/annotations-azure.md", { annotations: renderReference(catalogue, PREFIX) }));

test.each([
  ["azure-load-balancer-interal", "true", "azure-load-balancer-internal"],
  ["load-balancer-internal", "true", "azure-load-balancer-internal"],
  ["allowed-ip-ranges", "192.0.2.0/24", "azure-allowed-ip-ranges"],
  ["azure-internal-load-balancer", "true", "azure-load-balancer-internal"],
  ["Azure-Load-Balancer-Internal", "true", "azure-load-balancer-internal"],
  ["service.kubernetes.io/azure-load-balancer-internal", "true", `${PREFIX}azure-load-balancer-internal`],
  ["azure-load-balancer-internal", "yes", 'Did you mean "true"'],
  ["azure-load-balancer-internal", "True", 'Did you mean "true"'],
  ["azure-load-balancer-external", "false", "azure-load-balancer-internal"],
  ["azure-allowed-ip-range", "192.0.2.0/24", "azure-allowed-ip-ranges"],
  ["load-balancer-source-range", "192.0.2.0/24", "load-balancer-source-ranges"],
  ["azure-allowed-service-tag", "AzureCloud", "azure-allowed-service-tags"],

  ["azure-allowed-ip-ranges", "10.0.0.0/33", "192.0.2.0/24"],
  ["azure-allowed-ip-ranges", ",", "a range"],
  ["port_80_no_lb_rul", "true", "port_80_no_lb_rule"],
  ["port_80_no_lb_rule", "on", 'Did you mean "true"'],
  ["port_80_health-probe_port", "web", "1 to 65535"],
  ["azure-load-balancer-tcp-idle-timeout", "3", "4 to 100"],
  ["azure-load-balancer-ipv4", "10.0.0.9", "not a public address"],
  ["azure-load-balancer-ipv4", "2001:db8::1", "an IPv4 address"],
  ["azure-pip-name", "../other", "an Azure name"],
  ["azure-load-balancer-resource-group", "a/b?c", "resource group"],
  ["azure-pip-ip-tags", "RoutingPreference", "type=tag"],
])("%s: %j holds the Service, with one Warning", (key, value, advice) => {
  const { holds, notices } = read({ [key]: value });
  expect(notices).toEqual([{ type: "Warning", reason: expect.any(String), message: holds[0] }]);
  for (const part of [key, JSON.stringify(value), advice]) expect(holds[0]).toContain(part);
});

test.each([
  ["azure-load-balancer-health-probe-protocol", "htp", 'Did you mean "http"'],
  ["azure-load-balancer-tcp-idle-timout", "9", "azure-load-balancer-tcp-idle-timeout"],
  ["azure-load-balancer-disable-tcp-reset", "yes", "read as false"],
  ["azure-load-balancer-external", "true", "not known"],
  ["azure-load-balancer-interal", "false", "azure-load-balancer-internal"],
  ["azure-allowed-ip-range", "", "azure-allowed-ip-ranges"],
  ["azure-allowed-ip-ranges", "10.0.0.5/24", "read as 10.0.0.5/32. Write 10.0.0.0/24 or 10.0.0.5/32"],
  ["azure-allowed-ip-ranges", "10.0.0.5", "Write 10.0.0.5/32"],
  ["azure-something-new", "1", "not known"],
  ["port_81_no_probe_rule", "true", "ports are 80"],
  ["azure-pip-tags", "a=b,k8s-azure-service=other/web", "left out"],
])("%s: %j gives one Warning, and the Service goes on", (key, value, advice) => {
  const { holds, notices, pipTags } = read({ [key]: value });
  expect(holds).toEqual([]);
  expect(pipTags).not.toHaveProperty("k8s-azure-service");
  expect(notices).toHaveLength(1);
  for (const part of [key, JSON.stringify(value), advice]) expect(notices[0].message).toContain(part);
});

test.each(["", "  "])("a value of %j is the same as none, wherever it has no meaning of its own", (blank) => {
  const meaningful = /dns-label|ip-tags/;
  for (const { key } of all.filter(({ key }) => !meaningful.test(key))) {
    const settings = read({ [key.replace("{port}", "80")]: blank });
    expect({ ...settings, notices: [] }, key).toEqual(read({}));
  }
});

test("a misspelt key beside the right one holds nothing", () => {
  const { holds, notices } = read({
    "azure-load-balancer-interal": "true",
    "azure-load-balancer-internal": "false",
  });
  expect(holds).toEqual([]);
  expect(notices).toHaveLength(1);
});

test("other clouds' and tools' annotations are none of our business", () => {
  const others = [
    "aws-load-balancer-internal",
    "oci-load-balancer-internal",
    "osc-load-balancer-internal",
    "example.com/internal",
  ];
  expect(read(Object.fromEntries(others.map((key) => [key, "yes"]))).notices).toEqual([]);
});

test("an exposure limit that was put among the labels holds the Service", () => {
  const labels = { [`${PREFIX}azure-load-balancer-internal`]: "true" };
  expect(read({}, { labels }).holds).toEqual([expect.stringContaining("metadata.annotations")]);
  expect(read(labels, { labels }).holds).toEqual([]);
});

test("ranges are joined and merged, and never widen to the other family", () => {
  const { access } = read({
    "azure-allowed-ip-ranges": " 10.0.1.0/24 , 10.0.0.0/24",
    "load-balancer-source-ranges": "10.0.0.128/25",
  });
  expect(access.sources).toEqual({ IPv4: [["10.0.0.0/23"]], IPv6: [] });
});

test("any one slip in the key of an exposure limit holds the Service", () => {
  const guarded = all
    .filter(({ limitsExposure }) => limitsExposure)
    .map(({ key }) => key.replace("{port}", "80"));
  const slips = [
    (key, at) => key.slice(0, at) + key.slice(at + 1),
    (key, at) => `${key.slice(0, at)}x${key.slice(at)}`,
  ];
  for (const key of guarded) {
    const typos = slips.flatMap((slip) =>
      Array.from(key, (char, at) => (/\d/.test(char + key[at - 1]) ? key : slip(key, at))),
    );
    // A deny rule narrows only a Service with ranges, and a list of sources only one without.
    const spec = { ...service("web").spec, sourceRanges: key.includes("deny") ? ["192.0.2.0/24"] : [] };
    const unnoticed = typos.filter(
      (typo) =>
        typo !== key && !readSettings({ ...spec, annotations: { [typo]: "true" } }, false).held.unclear,
    );
    expect(unnoticed).toEqual([]);
  }
});

test("no value of any annotation throws, or puts a control character in a message", () =>
  fc.assert(
    fc.property(
      fc.dictionary(
        fc.constantFrom(...all.map(({ key }) => key.replace("{port}", "80"))),
        fc.string({ unit: "binary-ascii" }),
      ),
      (annotations) => {
        for (const { message } of read(annotations).notices) expect(message).not.toMatch(/\p{Cc}/u);
      },
    ),
    { seed: 3, numRuns: 300 },
  ));
