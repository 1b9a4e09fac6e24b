import { test } from "vitest";
import { COMMAND } from "../../agent/azure/acr/main.ts";
import { azure, PROXY_COMMAND } from "../../agent/azure/cloud.ts";
import { agentFlags, dumpFlags } from "../../agent/options.ts";
import { LOG_FLAGS } from "../../shared/cli/common-flags.ts";
import { servingFlags } from "../../shared/serving/flags.ts";
import { expectGenerated, flagTable, ignoredFlags } from "./generated.ts";

const where = (flags, wanted: (name: string) => boolean) =>
  flagTable(Object.fromEntries(Object.entries(flags).filter(([name]) => wanted(name))));

test("docs/credential-provider.md is current", () =>
  expectGenerated("docs/credential-provider.md", {
    flags: where(COMMAND.flags, (name) => !(name in LOG_FLAGS)),
  }));

test("docs/agent.md is current", () => {
  const flags = agentFlags(azure);
  const aboutNode = (name) => name in dumpFlags(azure) && !(name in LOG_FLAGS);
  const aboutTls = (name) => name in servingFlags(0) && name !== "secure-port" && name !== "bind-address";
  return expectGenerated("docs/agent.md", {
    "proxy-flags": where(PROXY_COMMAND.flags, (name) => !(name in LOG_FLAGS)),
    "node-flags": where(flags, aboutNode),
    "running-flags": where(flags, (name) => !aboutNode(name) && !aboutTls(name)),
    "ignored-flags": ignoredFlags(flags),
  });
});
