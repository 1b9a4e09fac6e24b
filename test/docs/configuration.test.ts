import { readFileSync } from "node:fs";
import { join } from "node:path";
import { format } from "prettier";
import { expect, test } from "vitest";
import { AZURE } from "../../controller/azure/cloud.ts";
import { PERMISSIONS } from "../../controller/azure/commands/doctor/permissions.ts";
import * as flags from "../../controller/options/flags.ts";
import * as keys from "../../shared/azure/config/keys.ts";
import { LOG_FLAGS, providerFlag } from "../../shared/cli/common-flags.ts";
import { ROOT } from "../support/harness/tools.ts";
import { code, entry, expectGenerated, flagList, ignoredFlags } from "./generated.ts";

const page = () => readFileSync(join(ROOT, "docs/configuration.md"), "utf8");

const keyList = (definitions) =>
  Object.entries(definitions)
    .map(([name, { type, defaultValue, help }]) =>
      entry(
        name,
        [type.replaceAll(", ", "|"), defaultValue && typeof defaultValue !== "object" && code(defaultValue)],
        help,
      ),
    )
    .join("\n");

test("docs/configuration.md is current", () =>
  expectGenerated("docs/configuration.md", {
    "loop-flags": flagList({ ...providerFlag("azure"), ...flags.LOOP_FLAGS }),
    "config-flags": flagList(flags.CONFIG_FLAGS),
    "election-flags": flagList(flags.ELECTION_FLAGS),
    "kube-flags": flagList(flags.KUBE_FLAGS),
    "serving-flags": flagList({ ...flags.SERVING_FLAGS, ...LOG_FLAGS }),
    "ignored-flags": ignoredFlags(flags.controllerFlags(AZURE)),
    "cluster-keys": keyList(keys.CLUSTER_KEYS),
    "network-keys": keyList(keys.NETWORK_KEYS),
    "load-balancer-keys": keyList(keys.LOAD_BALANCER_KEYS),
    "entry-keys": keyList(keys.LOAD_BALANCER_ENTRY_KEYS),
    "sign-in-keys": keyList(keys.SIGN_IN_KEYS),
    "vault-keys": keyList(keys.VAULT_KEYS),
    "endpoint-keys": keyList(keys.ENDPOINT_KEYS),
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
  const short = (actions) =>
    Array.from(
      Map.groupBy(actions, (action) => /^Microsoft\.(.*?)\/(\w+\/action|\w+)$/.exec(action)[1]),
      ([type, same]) => `${code(type)} ${same.map((action) => action.split(`${type}/`)[1]).join(", ")}`,
    );
  const lines = PERMISSIONS.map(
    ({ purpose, group, actions }) =>
      `- For ${purpose}, in ${group ? code(group) : "the group of each"}: ${short(actions).join("; ")}.`,
  );
  return expectGenerated("docs/azure-permissions.md", { actions: lines.join("\n") });
});

test("the custom role is current", async () => {
  const role = {
    Name: "Kubernetes cloud controller",
    Description: "Manages a Kubernetes cluster's load balancers and routes.",
    Actions: [...new Set(PERMISSIONS.flatMap(({ actions }) => actions))].toSorted(),
    AssignableScopes: ["/subscriptions/SUBSCRIPTION"],
  };
  const filepath = join(ROOT, "deploy/azure-role.json");
  await expect(await format(JSON.stringify(role, undefined, 2), { filepath })).toMatchFileSnapshot(filepath);
});
