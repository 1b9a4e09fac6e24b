import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { AZURE } from "../../controller/azure/cloud.ts";
import { PERMISSIONS } from "../../controller/azure/commands/doctor/permissions.ts";
import * as flags from "../../controller/options/flags.ts";
import * as keys from "../../shared/azure/config/keys.ts";
import { LOG_FLAGS, providerFlag } from "../../shared/cli/common-flags.ts";
import { ROOT } from "../support/harness/tools.ts";
import { code, expectGenerated, flagTable, ignoredFlags, table } from "./generated.ts";

const page = () => readFileSync(join(ROOT, "docs/configuration.md"), "utf8");

function keyTable(definitions) {
  const rows = Object.entries(definitions).map(([name, { type, defaultValue, help }]) => [
    code(name),
    type,
    defaultValue && typeof defaultValue !== "object" ? code(defaultValue) : "",
    help,
  ]);
  return table(["Key", "Value", "Default", "Meaning"], rows);
}

test("docs/configuration.md is current", () =>
  expectGenerated("docs/configuration.md", {
    "loop-flags": flagTable({ ...providerFlag("azure"), ...flags.LOOP_FLAGS }),
    "config-flags": flagTable(flags.CONFIG_FLAGS),
    "election-flags": flagTable(flags.ELECTION_FLAGS),
    "kube-flags": flagTable(flags.KUBE_FLAGS),
    "serving-flags": flagTable({ ...flags.SERVING_FLAGS, ...LOG_FLAGS }),
    "ignored-flags": ignoredFlags(flags.controllerFlags(AZURE)),
    "cluster-keys": keyTable(keys.CLUSTER_KEYS),
    "network-keys": keyTable(keys.NETWORK_KEYS),
    "load-balancer-keys": keyTable(keys.LOAD_BALANCER_KEYS),
    "entry-keys": keyTable(keys.LOAD_BALANCER_ENTRY_KEYS),
    "sign-in-keys": keyTable(keys.SIGN_IN_KEYS),
    "vault-keys": keyTable(keys.VAULT_KEYS),
    "endpoint-keys": keyTable(keys.ENDPOINT_KEYS),
    "ignored-keys": `${Object.keys(keys.IGNORED_KEYS).toSorted().map(code).join(", ")}.`,
  }));

test("the page's example config is complete", async () => {
  const [, text] = /```json\n([^`]+)```/.exec(page());
  const options = { clusterName: "kubernetes", loops: { services: true, routes: true } };
  expect(await AZURE.prepare({ config: { origin: "the example", text }, options, flags: {} })).toMatchObject({
    problems: [],
    warnings: [],
  });
});

test("docs/azure-permissions.md is current", () => {
  const rows = PERMISSIONS.map(({ purpose, group, actions }) => [
    purpose,
    group ? code(group) : "That of each",
    actions.map(code).join("<br>"),
  ]);
  const role = {
    Name: "Kubernetes cloud controller",
    Description: "Manages a Kubernetes cluster's load balancers and routes.",
    Actions: [...new Set(PERMISSIONS.flatMap(({ actions }) => actions))].toSorted(),
    AssignableScopes: ["/subscriptions/SUBSCRIPTION"],
  };
  return expectGenerated("docs/azure-permissions.md", {
    actions: table(["Needed for", "Resource group", "Actions"], rows),
    role: ["```json", JSON.stringify(role, undefined, 2), "```"].join("\n"),
  });
});
