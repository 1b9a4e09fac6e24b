import { writeFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { checkForLoops } from "../../../controller/azure/config-checks.ts";
import { checkAccess } from "../../../shared/azure/config/checks.ts";
import { KEYS } from "../../../shared/azure/config/keys.ts";
import { parseConfig, readConfig } from "../../../shared/azure/config/config.ts";
import { UsageError } from "../../../shared/errors.ts";
import { readUserFile } from "../../../shared/user-file.ts";
import { tempDir, tempFile } from "../../support/harness/index.ts";

const GOOD = {
  ...{ tenantId: "tenant", aadClientId: "app", aadClientSecret: "hunter2//#", subscriptionId: "sub" },
  ...{
    resourceGroup: "rg",
    location: "eastus",
    vnetName: "vnet",
    subnetName: "nodes",
    securityGroupName: "nsg",
  },
  ...{
    routeTableName: "routes",
    excludeMasterFromStandardLB: false,
    putVMSSVMBatchSize: 5,
    tagsMap: { Café: "0123" },
  },
};
const JSON_TEXT = JSON.stringify(GOOD, undefined, 2);
const path = tempFile("azure.json", "");

async function read(content) {
  writeFileSync(path, content);
  return parseConfig(readUserFile(path, "the config"), "the config", {});
}

function check(changes, loops = { services: true, routes: true }) {
  const { config, ...own } = readConfig({ ...GOOD, ...changes });
  const all = [own, checkAccess(config, {}), checkForLoops(config, { loops, clusterName: "kubernetes" })];
  return { problems: all.flatMap((each) => each.problems), warnings: all.flatMap((each) => each.warnings) };
}
const containing = (...texts) => texts.map((text) => expect.stringContaining(text));

describe("as people save it", () => {
  test.each([
    ["a BOM and CRLF", `\uFEFF${JSON_TEXT}`.replaceAll("\n", "\r\n")],
    ["UTF-16", Buffer.from(`\uFEFF${JSON_TEXT}`, "utf16le")],
    ["UTF-16, big-endian", Buffer.from(`\uFEFF${JSON_TEXT}`, "utf16le").swap16()],
    ["comments and trailing commas", `// top\n${JSON_TEXT.replace(/\n}$/, ", /* last */\n}")}`],
    ["# comments", `# top\n${JSON_TEXT.replace(",\n", ", # note\n")}`],
    ["tabs", JSON.stringify(GOOD, undefined, "\t")],
    ["quoted switches and numbers", JSON_TEXT.replace("false", '"False"').replace(": 5", ': "5"')],
    [
      "Go's spelling of keys",
      JSON_TEXT.replace("tenantId", "tenantID").replace("aadClientId", "AADClientID"),
    ],
    ["YAML", `---\n${stringify(GOOD)}`],
    ["YAML with no-break spaces", stringify(GOOD).replaceAll(" ", "\u00a0")],
    ["YAML with no quotes", stringify(GOOD).replace('"0123"', "0123").replace("false", "no") + "cloud:\n"],
    [
      "Go's cache and rate keys",
      JSON.stringify({ ...GOOD, cloudProviderRatelimit: true, nsgCacheTTLInSeconds: 1 }),
    ],
  ])("%s reads the same as clean JSON", async (_, content) => {
    expect(await read(content)).toEqual({ config: readConfig(GOOD).config, problems: [], warnings: [] });
  });

  test("any secret survives JSON and YAML", async () => {
    const secrets = fc.oneof(
      fc.constantFrom("1e5", "0x10", "null", "no", "~a", "*a"),
      fc.string({ minLength: 1 }),
    );
    const property = fc.asyncProperty(secrets, async (aadClientCertPassword) => {
      for (const write of [JSON.stringify, stringify]) {
        const { config } = await parseConfig(write({ aadClientCertPassword }), "", {});
        expect(config.aadClientCertPassword).toBe(aadClientCertPassword);
      }
    });
    await fc.assert(property, { seed: 1 });
  });

  test.each([
    ['{\n  "aadClientSecret": "hunter2"\n  "location": "x"\n}', "line 3, column 3"],
    ['{\n  "aadClientSecret": "hunter2,\n  "location": "x"\n}', "line 2, column 31"],
    ["{\n  “aadClientSecret”: “hunter2”\n}", "line 2, column 3"],
    ['{"aadClientSecret": "hunter2"', "line 1, column 30"],
    ["aadClientSecret: hunter2\n  location: x\n", "line 1, column 18"],
    ["location: x\naadClientSecret: *hunter2\n", "line 2, column 18"],
    ["hunter2", "must be a JSON or YAML object"],
    [Buffer.from(JSON_TEXT).toString("base64"), "base64"],
    [" \n", "is empty"],
    [Buffer.from([1, 2, 0, 4]), "Save it as UTF-8"],
    [Buffer.from(JSON_TEXT, "utf16le"), "not UTF-8 text, at line 1. Save it as UTF-8"],
    [Buffer.from(JSON_TEXT, "latin1"), "not UTF-8 text, at line 15. Save it as UTF-8"],
    ["[".repeat(100_000), "limit of 32 levels"],
    ["- ".repeat(100_000), "limit of 32 levels"],
    [Array.from({ length: 1000 }, (_, at) => `${" ".repeat(at)}a:\n`).join(""), "limit of 32 levels"],
    [`{"a": "${"x".repeat(1024 * 1024)}"}`, "limit of 1 MiB"],
  ])("a broken file is refused with its place and no secret (%#)", async (content, message) => {
    const error = await read(content).catch((error) => error);
    expect(error).toBeInstanceOf(UsageError);
    expect(error.message).toContain(message);
    expect(error.message).not.toContain("hunter2");
  });

  test("no damage to a file crashes the reader or shows the secret", async () => {
    const texts = fc.constantFrom(JSON_TEXT, stringify(GOOD));
    const property = fc.asyncProperty(
      texts,
      fc.nat(120),
      fc.nat(3),
      fc.constantFrom("", ...'"\n:,{[#&!'),
      async (text, at, cut, put) => {
        const said = await parseConfig(text.slice(0, at) + put + text.slice(at + cut), "", {}).then(
          ({ problems, warnings }) => [...problems, ...warnings].join(),
          (error) => (error instanceof UsageError ? error.message : Promise.reject(error)),
        );
        expect(said).not.toContain("unter");
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test("any value of any key is read or reported", () => {
    const property = fc.property(
      fc.constantFrom(...Object.keys(KEYS)),
      fc.jsonValue({ maxDepth: 3 }),
      (name, value) => {
        for (const problem of check({ [name]: value }).problems)
          expect(problem).not.toMatch(/undefined|\[object/);
      },
    );
    return fc.assert(property, { seed: 1, numRuns: 500 });
  });

  test("a file that cannot be read says why", () => {
    expect(() => readUserFile(`${path}.absent`, "the config")).toThrow("no such file");
    expect(() => readUserFile(tempDir(), "the config")).toThrow("is a directory");
  });
});

describe("values", () => {
  test("defaults and fallbacks are filled in", () => {
    const { config } = readConfig({
      ...{ resourceGroup: "MC_Prod", subscriptionId: "s", vnetResourceGroup: "Net", location: "East US" },
      ...{ loadBalancerBackendPoolConfigurationType: "NODEIP", routeUpdateWaitingInSeconds: 0 },
      multipleStandardLoadBalancerConfigurations: [{ NAME: "a", NodeSelector: {} }],
    });
    expect(config).toMatchObject({
      ...{ resourceGroup: "mc_prod", loadBalancerResourceGroup: "mc_prod", vnetResourceGroup: "Net" },
      ...{
        networkResourceSubscriptionID: "s",
        location: "eastus",
        vmType: "vmss",
        loadBalancerSku: "standard",
      },
      ...{ loadBalancerBackendPoolConfigurationType: "nodeIP", routeUpdateWaitingInSeconds: 30 },
      excludeMasterFromStandardLB: true,
      multipleStandardLoadBalancerConfigurations: [
        {
          name: "a",
          allowServicePlacement: true,
          nodeSelector: { matchLabels: {} },
          serviceLabelSelector: undefined,
        },
      ],
    });
  });

  test.each([
    [{ routeTabelName: "x" }, "Did you mean routeTableName?"],
    [{ vmType: "vms" }, "It is taken as standard. Did you mean vmss?"],
    [{ cloud: "AzurePublic" }, "taken as AzurePublicCloud"],
    [{ tags: "a=b,c" }, '"c" is not name=value'],
    [{ LOCATION: "westus" }, "location is given twice"],
    [{ subnetName: "" }, "need vnetName and subnetName"],
  ])("%j warns", (changes, message) =>
    expect(check(changes)).toEqual({ problems: [], warnings: containing(message) }),
  );

  const entries = (...list) => ({
    loadBalancerBackendPoolConfigurationType: "nodeIP",
    multipleStandardLoadBalancerConfigurations: list,
  });
  const first = { name: "kubernetes", primaryVMSet: "a" };

  test.each([
    [{ loadBalancerSku: "Basic" }, "basic is not supported: Azure has retired"],
    [{ serviceGatewayEnabled: true }, "service gateway is not supported (serviceGatewayEnabled)"],
    [{ loadBalancerSku: "service" }, "service gateway"],
    [{ loadBalancerBackendPoolConfigurationType: "podIP" }, "service gateway"],
    [{ loadBalancerSku: "standrad" }, "Did you mean standard?"],
    [{ excludeMasterFromStandardLB: "maybe" }, 'must be true or false, not "maybe"'],
    [{ putVMSSVMBatchSize: -1 }, "a whole number"],
    [{ cloud: "AzureChinaClod" }, "Did you mean AzureChinaCloud?"],
    [{ cloud: "AzureGermanCloud" }, "is not supported"],
    [{ cloud: "AzureStackCloud" }, "needs resourceManagerEndpoint or AZURE_ENVIRONMENT_FILEPATH"],
    [{ resourceManagerEndpoint: "http://arm.test" }, "https://"],
    [{ resourceGroup: "../other" }, "must be a plain name"],
    [{ subscriptionId: "<subscription>" }, "must be a plain name"],
    [{ aadClientSecret: "" }, "there are no credentials"],
    [
      { aadClientSecret: "", aadMSIDataPlaneIdentityPath: "/p" },
      "aadMSIDataPlaneIdentityPath is not supported",
    ],
    [{ useFederatedWorkloadIdentityExtension: true }, "aadFederatedTokenFile is missing"],
    [{ useManagedIdentityExtension: true, networkResourceTenantID: "other" }, "Set auxiliaryTokenProvider"],
    [{ vmType: "standard", disableAvailabilitySetNodes: true }, "needs vmType vmss"],
    [{ loadBalancerName: "a-internal" }, "must not end in -internal"],
    [{ tags: `a=${"x".repeat(257)}` }, "256"],
    [{ tags: "k8s-azure-service=x" }, "sets k8s-azure-service itself"],
    [{ tags: Array.from({ length: 47 }, (_, at) => `t${at}=x`).join() }, "48 tags"],
    [
      { multipleStandardLoadBalancerConfigurations: [first] },
      "needs loadBalancerBackendPoolConfigurationType nodeIP",
    ],
    [entries({ ...first, name: "other" }), "an entry named after --cluster-name"],
    [entries(first, { name: "b", primaryVMSet: "A" }), '[1].primaryVMSet "A" is already used'],
    [entries(first, { name: "b" }), "[1].primaryVMSet is missing"],
    [
      entries({ ...first, nodeSelector: { matchExpressions: [{ key: "k", operator: "In" }] } }),
      "In needs values",
    ],
    [entries({ ...first, nodeSelector: { tier: "edge" } }), "nodeSelector.tier"],
  ])("a bad setting is refused (%#)", (changes, message) =>
    expect(check(changes).problems).toEqual(containing(message)),
  );

  test("what is required depends on the loops, and all of it is named at once", () => {
    const bare = {
      tenantId: "",
      subscriptionId: "",
      location: "",
      securityGroupName: "",
      routeTableName: "",
    };
    const missing = (loops) => check(bare, loops).problems.map((text) => text.split(" ")[0]);
    expect(missing({})).toEqual(["subscriptionId", "tenantId"]);
    expect(missing({ routes: true })).toEqual(["subscriptionId", "tenantId", "location", "routeTableName"]);
    expect(missing({ services: true })).toEqual([
      "subscriptionId",
      "tenantId",
      "location",
      "securityGroupName",
    ]);
  });
});
