import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { azureManifestRules } from "../../../controller/azure/commands/manifest-rules.ts";
import { asAnnotation } from "../../../controller/commands/check/check.ts";
import { Reviewer } from "../../../controller/commands/check/review.ts";
import { readTarget } from "../../../controller/commands/explain-target.ts";
import { outscaleManifestRules } from "../../../controller/outscale/commands/manifest-rules.ts";
import { readConfig } from "../../../shared/azure/config/config.ts";

const PREFIX = "service.beta.kubernetes.io/";
const TIMEOUT = "azure-load-balancer-tcp-idle-timeout";

const service = (name, annotations = {}, spec = {}) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: {
    name,
    annotations: Object.fromEntries(Object.entries(annotations).map(([key, value]) => [PREFIX + key, value])),
  },
  spec: { type: "LoadBalancer", ports: [{ port: 80 }], ...spec },
});
const yaml = (...objects) => objects.map((object) => stringify(object)).join("---\n");

/** Each problem with the text of the line that it points at. */
function review(text, rules = azureManifestRules(undefined)) {
  const reviewer = new Reviewer(rules, "default");
  reviewer.addFile("f", text);
  return reviewer.problems.map((problem) => ({ ...problem, at: text.split("\n")[problem.line - 1].trim() }));
}
const problem = (severity, at, message) => ({
  severity,
  at: expect.stringContaining(at),
  message: expect.stringContaining(message),
});

const bad = service("web", { [TIMEOUT]: "500" });
const other = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: "c" }, data: { a: "[[{{ x }}" } };
const json = (value) => JSON.stringify(value, undefined, "\t");

test.each([
  ["YAML documents, empty ones among them", `---\n# Source: a\n---\n${yaml(other, bad)}---\n`],
  ["JSON with tabs", json(bad)],
  ["JSON objects in a row", `${json(other)}\n${json(bad)}\n`],
  ["a List in a List", yaml({ kind: "List", items: [other, { kind: "List", items: [bad] }] })],
  [
    "a ServiceList, whose items have no kind",
    json({ kind: "ServiceList", items: [{ ...bad, kind: undefined }] }),
  ],
  ["an alias", yaml({ kind: "List", items: [{ ...other, metadata: bad.metadata }, bad] })],
])("a bad value is found at its line in %s", (_, text) => {
  expect(review(text)).toMatchObject([
    { ...problem("error", TIMEOUT, "from 4 to 100"), service: "default/web" },
  ]);
});

test.each([
  [
    "a sound Service whose node ports are yet to be chosen",
    service("web", { "azure-disable-load-balancer-floating-ip": "true" }, { externalTrafficPolicy: "Local" }),
  ],
  ["a ClusterIP", { ...bad, spec: {} }],
  ["another class", service("web", { [TIMEOUT]: "500" }, { loadBalancerClass: "metallb" })],
  ["Knative's Service", { ...bad, apiVersion: "serving.knative.dev/v1" }],
  ["a blank value", service("web", { [TIMEOUT]: null })],
])("%s has no problem", (_, object) => expect(review(yaml(object))).toEqual([]));

test.each([
  [{ "azure-load-balancer-internl": "true" }, {}, problem("error", "internl", "Did you mean")],
  [{ "azure-made-up-entirely": "1" }, {}, problem("warning", "made-up", "not known")],
  [{ "azure-load-balancer-internal": true }, {}, problem("error", "internal: true", "in quotes")],
  [{ "azure-load-balancer-internal": "yes" }, {}, problem("error", "internal: yes", "in quotes")],
  [
    {},
    { loadBalancerSourceRanges: ["10.0.0.0/8", "10.0.0.0/33"] },
    problem("error", "/33", "a range such as"),
  ],
  [{}, { ports: [{ port: 8 }, { port: 80, protocol: "SCTP" }] }, problem("error", "port: 80", "SCTP")],
  [{}, { ports: [{ port: "80" }] }, problem("error", "port:", "whole number")],
  [{}, { type: "loadbalancer" }, problem("error", "type:", "or LoadBalancer")],
  [{}, { allocateLoadBalancerNodePorts: false }, problem("error", "port: 80", "no node port")],
])("%j with %j is reported", (annotations, spec, wanted) => {
  expect(review(yaml(service("web", annotations, spec)))).toMatchObject([wanted]);
});

test.each([
  [{ kind: "service" }, "kind must be Service"],
  [{ spec: { type: "LoadBalncer" } }, "spec.type must be"],
  [{ metadata: {} }, "metadata.name is missing"],
])("a Service with %j is refused, not passed over", (fields, message) => {
  expect(review(yaml({ ...service("web"), ...fields }))).toMatchObject([problem("error", "", message)]);
});

describe("between Services", () => {
  const pair = (first, second, spec = {}) => yaml(service("a", first), service("b", second, spec));
  const ip = { "azure-pip-name": "shared" };
  const https = { ports: [{ port: 443 }] };
  const label = (value) => ({ "azure-dns-label-name": value });

  test.each([
    ["one port of one IP", pair(ip, { "azure-pip-name": "SHARED" }), "Port 80/TCP of public IP"],
    [
      "one port of one address",
      pair({ "azure-load-balancer-ipv4": "20.0.0.1" }, {}, { loadBalancerIP: "20.0.0.1" }),
      "20.0.0.1",
    ],
    ["one DNS label for two addresses", pair(label("shop"), label("shop")), 'label "shop"'],
    [
      "two DNS labels for one address",
      pair({ ...ip, ...label("one") }, { ...ip, ...label("two") }, https),
      "one label",
    ],
  ])("%s is a clash, which the later one loses", (_, text, message) => {
    expect(review(text)).toMatchObject([
      { service: "default/b", severity: "error", message: expect.stringContaining(message) },
    ]);
    expect(review(text)[0].message).toContain("Service default/a (f:4)");
  });

  test.each([
    [
      "other ports of one IP, with one label",
      pair({ ...ip, ...label("shop") }, { ...ip, ...label("shop") }, https),
    ],
    ["another protocol", pair(ip, ip, { ports: [{ port: 80, protocol: "UDP" }] })],
    ["one Service in two overlays", yaml(service("a", ip), service("a", ip))],
  ])("%s is none", (_, text) => expect(review(text)).toEqual([]));

  test("on OUTSCALE, one name is a clash", () => {
    const name = { "osc-load-balancer-name": "shop" };
    expect(review(pair(name, name), outscaleManifestRules)).toMatchObject([
      problem("error", "balancer-name", "default/a"),
    ]);
  });
});

test("a node port that was made up is not shown", () => {
  const [{ message }] = review(
    yaml(service("web", { "osc-load-balancer-proxy-protocol": "80" })),
    outscaleManifestRules,
  );
  expect(message).toContain("Did you mean (not yet assigned)");
});

test("with a config, a load balancer that it lacks is an error", () => {
  const { config } = readConfig({
    multipleStandardLoadBalancerConfigurations: [{ name: "kubernetes", primaryVMSet: "a" }],
  });
  const text = yaml(service("web", { "azure-load-balancer-configurations": "second" }));
  expect(review(text)).toEqual([]);
  expect(review(text, azureManifestRules(config))).toMatchObject([
    problem("error", "second", "Allowed: kubernetes"),
  ]);
});

const bomb = Array.from(
  { length: 9 },
  (_, at) => `k${at + 1}: &k${at + 1} [${Array(9).fill(`*k${at}`)}]`,
).join("\n");

test.each([
  ["a tab", "kind: Secret\ndata:\n\tkey: hunter2\n", 3, "not valid YAML"],
  ["a template", "kind: Service\n{{- if .Values.x }}\nspec: {}\n", 2, "helm template"],
  ["deep brackets", `a: 1\nb: ${"[".repeat(100_000)}`, 2, "limit of 100 levels"],
  ["deep lists", "- ".repeat(100_000), 1, "limit of 100 levels"],
  ["aliases that multiply", `k0: &k0 [x]\n${bomb}`, 1, "repeated too often"],
  ["a List that holds itself", "&a { kind: List, items: [*a] }", 1, "refers to itself"],
])("a file with %s is refused at its line", (_, text, line, message) => {
  expect(review(text)).toMatchObject([
    { reason: "Unreadable", line, message: expect.stringContaining(message) },
  ]);
  expect(review(text)[0].message).not.toContain("hunter2");
});

test("no name or message can start another workflow command", () => {
  expect(
    asAnnotation({
      file: "a,b:c",
      line: 3,
      severity: "error",
      reason: "R",
      message: "5%\n::stop-commands::x",
    }),
  ).toBe("::error file=a%2Cb%3Ac,line=3,title=R::5%25%0A::stop-commands::x");
});

describe("what explain is asked about", () => {
  const read = (line, namespace = "") =>
    Object.values(readTarget(line.split(" ").filter(Boolean), namespace)).join();

  test.each([
    ["", "", "service,,"],
    ["services", "shop", "service,shop,"],
    ["svc/web", "shop", "service,shop,web"],
    ["service shop/web", "", "service,shop,web"],
    ["node/a", "shop", "node,,a"],
  ])("%j with -n %j", (line, namespace, wanted) => expect(read(line, namespace)).toBe(wanted));

  test.each(["node", "pod/web", "svc/", "svc a/b/c"])("%j is refused", (line) =>
    expect(() => read(line)).toThrow("say what"),
  );
  test("two namespaces are refused", () => expect(() => read("svc a/web", "b")).toThrow("--namespace"));
});
