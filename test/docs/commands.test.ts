import { expect, test } from "vitest";
import { AZURE } from "../../controller/azure/cloud.ts";
import { SUMMARIES } from "../../controller/commands/catalogue.ts";
import { check } from "../../controller/commands/check/check.ts";
import { cleanup } from "../../controller/commands/cleanup.ts";
import { doctor } from "../../controller/commands/doctor.ts";
import { explain } from "../../controller/commands/explain.ts";
import { plan } from "../../controller/commands/plan.ts";
import { verify } from "../../controller/commands/verify/verify.ts";
import { code, expectGenerated, flagList } from "./generated.ts";

const COMMANDS = { check, explain, plan, doctor, verify, cleanup };

test("docs/commands.md is current", () => {
  expect([...Object.keys(COMMANDS), "completion"]).toEqual(Object.keys(SUMMARIES));
  const blocks = Object.entries(COMMANDS).map(([name, { positionals = [], flags = {}, found }]) => [
    name,
    `${code([name, ...positionals].join(" "))}: ${SUMMARIES[name]} ${found ? `Exit code 3: ${found}.` : ""}\n\n${flagList(flags)}`,
  ]);
  return expectGenerated("docs/commands.md", {
    ...Object.fromEntries(blocks),
    "azure-flags": flagList(AZURE.commandFlags),
  });
});
