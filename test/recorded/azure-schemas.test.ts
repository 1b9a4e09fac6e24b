// Every PUT that the tests sent to the simulated Azure, against Azure's schema for its API version.
import { createReadStream, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import Ajv from "ajv-draft-04";
import { expect, test } from "vitest";
import { recorded } from "./azure-simulator-recordings.ts";

/** What the controller writes. A run of the tests that sent none of one has not checked it. */
const WRITTEN = [
  ...["loadBalancers", "loadBalancers/backendAddressPools", "publicIPAddresses", "networkSecurityGroups"],
  ...["routeTables", "networkInterfaces", "privateLinkServices", "virtualNetworks/subnets"],
  ...["virtualMachineScaleSets", "virtualMachineScaleSets/virtualMachines"],
].map((type) => type.toLowerCase());

const ajv = new Ajv({ strict: false, validateFormats: false });
const validators = new Map();

function validatorFor({ id, type, apiVersion }) {
  const file = `${/\/Microsoft\.Compute\//i.test(id) ? "compute" : "network"}-${apiVersion}.json`;
  const key = `${file} ${type.toLowerCase()}`;
  if (!validators.has(key)) {
    const { resources, definitions } = recorded("schemas", file);
    // The schema's list of VM sizes is out of date.
    if (definitions.HardwareProfile) definitions.HardwareProfile.properties.vmSize = { type: "string" };
    const name = Object.keys(resources).find((name) => name.toLowerCase() === type.toLowerCase());
    validators.set(key, name && ajv.compile({ ...resources[name], definitions }));
  }
  return validators.get(key);
}

function problemOf(put, body): string | undefined {
  const validate = validatorFor(put);
  const subject = `${put.type} at ${put.apiVersion}`;
  if (!validate) return `${subject} has no schema`;
  return validate(body)
    ? undefined
    : `${subject}: ${ajv.errorsText(validate.errors).replace(/\/\d+\//g, "/N/")}`;
}

test("a body that breaks the schema is noticed", () => {
  const put = { id: "", type: "loadBalancers", apiVersion: "2025-05-01" };
  const probe = (port) => ({
    properties: { probes: [{ name: "a", properties: { protocol: "Tcp", port } }] },
  });
  expect(problemOf(put, probe(80))).toBeUndefined();
  expect(problemOf(put, probe("80"))).toMatch(/port must be integer/);
});

test("every PUT that the tests sent fits the schema", { timeout: 600_000 }, async () => {
  const folder = process.env.REQUEST_LOG_DIR;
  expect(
    existsSync(folder),
    `${folder} is missing. Run make test first, which leaves its requests there`,
  ).toBe(true);
  const problems = new Set<string>();
  const seen = new Set<string>();
  for (const file of readdirSync(folder).filter((name) => name.startsWith("azure-"))) {
    for await (const line of createInterface(createReadStream(join(folder, file)))) {
      const [put, body] = line.split("\t").map((part) => JSON.parse(part));
      seen.add(put.type.toLowerCase());
      const problem = problemOf(put, body);
      if (problem) problems.add(problem);
    }
  }
  expect([...problems]).toEqual([]);
  expect(
    WRITTEN.filter((type) => !seen.has(type)),
    "types of which no PUT was logged",
  ).toEqual([]);
});
