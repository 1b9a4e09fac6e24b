import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { catalogue } from "../../controller/outscale/annotations/catalogue.ts";
import { OUTSCALE } from "../../controller/outscale/cloud.ts";
import { OAPI_PROBES } from "../../controller/outscale/commands/doctor.ts";
import { renderReference } from "../../controller/annotations/reference.ts";
import { expectGenerated, flagList } from "./generated.ts";
import { ROOT } from "../support/harness/tools.ts";
import { newSimulator } from "../support/outscale/client.ts";

test("the annotation reference is current", () =>
  expectGenerated("docs/annotations-outscale.md", {
    annotations: renderReference(catalogue, "service.beta.kubernetes.io/"),
  }));

test("the flag list is current", () =>
  expectGenerated("docs/outscale-reference.md", { flags: flagList(OUTSCALE.flags) }));

// The simulator refuses any other call, so every test runs under this policy.
test("the access policy, and what doctor checks, are exactly the simulator's calls", async () => {
  const { oapi, elb } = await newSimulator();
  const [, policy] = /## Access policy\s+```json([^`]*)/.exec(
    readFileSync(join(ROOT, "docs/outscale.md"), "utf8"),
  );
  const actions = (service, calls) => Object.keys(calls).map((name) => `${service}:${name}`);
  expect(JSON.parse(policy).Statement[0].Action.sort()).toEqual(
    [...actions("api", oapi), ...actions("elasticloadbalancing", elb)].sort(),
  );
  expect(Object.keys(OAPI_PROBES).sort()).toEqual(Object.keys(oapi).sort());
});
