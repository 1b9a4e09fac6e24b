import { test } from "vitest";
import { COMMAND } from "../../agent/azure/acr/main.ts";
import { azure, PROXY_COMMAND } from "../../agent/azure/cloud.ts";
import { agentFlags, dumpFlags } from "../../agent/options.ts";
import { AZURE } from "../../controller/azure/cloud.ts";
import { controllerFlags } from "../../controller/options/flags.ts";
import { LOG_FLAGS } from "../../shared/cli/common-flags.ts";
import { code, expectGenerated, flagList, ignoredFlags } from "./generated.ts";

const where = (flags, wanted: (name: string) => boolean) =>
  flagList(Object.fromEntries(Object.entries(flags).filter(([name]) => wanted(name))));

test("docs/credential-provider.md is current", () =>
  expectGenerated("docs/credential-provider.md", {
    flags: where(COMMAND.flags, (name) => !(name in LOG_FLAGS)),
  }));

test("docs/agent.md is current", () => {
  const flags = agentFlags(azure);
  const aboutNode = (name) => name in dumpFlags(azure) && !(name in LOG_FLAGS);
  // The page points to the controller's for those that are just the same.
  const shared = controllerFlags(AZURE);
  const isShared = (name) =>
    ["defaultValue", "help"].every((key) => flags[name][key] === shared[name]?.[key]);
  return expectGenerated("docs/agent.md", {
    "proxy-flags": where(PROXY_COMMAND.flags, (name) => !(name in LOG_FLAGS)),
    "node-flags": where(flags, aboutNode),
    "running-flags": where(flags, (name) => !aboutNode(name) && !isShared(name)),
    "shared-flags": `${Object.keys(flags)
      .filter((name) => !flags[name].ignored && !aboutNode(name) && isShared(name))
      .map((name) => code(`--${name}`))
      .join(", ")}.`,
    "ignored-flags": ignoredFlags(flags),
  });
});
