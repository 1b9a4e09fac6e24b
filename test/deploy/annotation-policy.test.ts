// The policy that warns at "kubectl apply", held to the controller's own parsers on a real API server.
import { request } from "node:https";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { annotationsOf } from "../../controller/annotations/typos.ts";
import { catalogue as azure } from "../../controller/azure/annotations/catalogue.ts";
import { catalogue as osc } from "../../controller/outscale/annotations/catalogue.ts";
import { annotationChecks } from "../../deploy/annotation-checks.mjs";
import { startCluster, tempFile, until } from "../support/harness/index.ts";
import { CHART, render } from "./chart.ts";

const DOMAIN = "service.beta.kubernetes.io/";
const CLOUDS = {
  azure: {
    catalogue: azure,
    unknown: [
      `${DOMAIN}azure-load-balancer-interal`,
      "service.kubernetes.io/azure-load-balancer-internal",
      `${DOMAIN}port_80_no_rule`,
    ],
    others: [`${DOMAIN}aws-load-balancer-internal`, "example.com/internal"],
  },
  osc: {
    catalogue: osc,
    unknown: [`${DOMAIN}osc-load-balancer-interal`, `${DOMAIN}osc-lb-internal`],
    others: [
      `${DOMAIN}aws-load-balancer-internal`,
      `${DOMAIN}azure-load-balancer-internal`,
      "a/OSC-load-balancer-internal",
    ],
  },
};

/** For a type that the policy checks, it judges these as the controller does. */
const PLAIN = [
  "true",
  "false",
  "True",
  "tRuE",
  "yes",
  "t",
  "0",
  "1",
  "4",
  "59",
  "60",
  "100000",
  "-1",
  "30s",
  "HTTP",
  "ssl",
  "vip",
  "10.0.0.1",
  "10.0.0.256",
  "10.0.0.0/8",
  "10.0.0.0/33",
  "10.0.0.0/8, fd00::/8",
  "10.0.0.1 10.0.0.2",
  "10.0.0.1;10.0.0.2",
];
/** It may let these through, but never warns of one that the controller takes. */
const ODD = [
  " true ",
  "010",
  "0x10",
  "1_0",
  "+7",
  "0.0.0.0/0",
  "::ffff:10.0.0.1",
  "::",
  "10.0.0.0/8,",
  "10.0.0.1/8\n",
  "fd00:::1",
];

let cluster, token;
beforeAll(async () => {
  cluster = await startCluster({ workloads: true, version: "1.34" });
  ({ token } = await cluster.user("developer"));
});
afterAll(() => cluster?.stop());

function warningsFor(annotations, spec = {}) {
  const service = {
    metadata: { name: "web", annotations },
    spec: { type: "LoadBalancer", ports: [{ port: 80 }], ...spec },
  };
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  return new Promise((resolve, reject) => {
    const url = `${cluster.url}/api/v1/namespaces/default/services?dryRun=All`;
    request(url, { method: "POST", ca: cluster.tls.cert, headers }, (response) =>
      resolve({ status: response.resume().statusCode, text: response.headers.warning ?? "" }),
    )
      .on("error", reject)
      .end(JSON.stringify(service));
  });
}

test.each(Object.keys(CLOUDS))(
  "the chart's patterns for %s are current (make docs renews them)",
  async (cloud) => {
    const text = `${JSON.stringify(annotationChecks(CLOUDS[cloud].catalogue), null, 2)}\n`;
    await expect(text).toMatchFileSnapshot(join(CHART, `generated/annotations-${cloud}.json`));
  },
);

describe.each(Object.entries(CLOUDS))("on %s", (cloudProvider, { catalogue, unknown, others }) => {
  const annotations = annotationsOf(catalogue).map((item) => ({
    ...item,
    key: item.key.replace("{port}", "80"),
  }));

  beforeAll(async () => {
    const { objects } = await render({ cloudProvider, annotationPolicy: { enabled: true } });
    const items = objects.filter(({ metadata }) => metadata.name === "load-balancer-annotations");
    await cluster.kubectl([
      "apply",
      "-f",
      tempFile("policy.json", { apiVersion: "v1", kind: "List", items }),
    ]);
    await until("the policy", async () => (await warningsFor({ [unknown[0]]: "true" })).text);
  });

  test("an unknown key gets a warning, and the Service is admitted", async () => {
    for (const key of unknown) {
      expect(await warningsFor({ [key]: "true" })).toEqual({
        status: 201,
        text: expect.stringContaining(`Unknown annotation ${key}.`),
      });
    }
    expect((await warningsFor({ [unknown[0]]: "true" }, { type: "ClusterIP" })).text).toBe("");
    expect(
      (await warningsFor({ [unknown[0]]: "true" }, { loadBalancerClass: "example.com/other" })).text,
    ).toBe("");
  });

  test("known keys, other people's keys and blank values get none", async () => {
    const blanks = annotations
      .filter(({ key }) => !key.endsWith("/load-balancer-source-ranges"))
      .map(({ key }) => [key, ""]);
    const given = Object.fromEntries([...blanks, ...others.map((key) => [key, "true"])]);
    expect(await warningsFor(given)).toEqual({ status: 201, text: "" });
  });

  test("a value gets a warning as the controller's parser judges it", async () => {
    const patterns = annotationChecks(catalogue).values.map(({ allowed }) => allowed);
    // The API server refuses a bad value of this one itself.
    const distinct = new Map(
      annotations
        .filter(({ key }) => !key.endsWith("/load-balancer-source-ranges"))
        .map((item) => [item.type, item]),
    );
    const wrong = [];
    expect(patterns.length).toBeGreaterThan(8);
    for (const value of [...PLAIN, ...ODD]) {
      // A few at a time, because a reply's warnings are cut off at 4 KB.
      for (const few of Map.groupBy(distinct.values(), (_, index) => Math.floor(index / 8)).values()) {
        const { status, text } = await warningsFor(Object.fromEntries(few.map(({ key }) => [key, value])));
        expect(status).toBe(201);
        for (const { key, type } of few) {
          const warned = new RegExp(`Bad value in [^']*${key}[,.]`).test(text);
          const mustWarn = PLAIN.includes(value) && patterns.includes(type.allowed);
          if (type.parse(value).ok ? warned : mustWarn && !warned) wrong.push({ key, value, warned });
        }
      }
    }
    expect(wrong).toEqual([]);
  });
});
