import { expect, test } from "vitest";
import { factsOf } from "../../../agent/outscale/facts.ts";
import { NEW_NODE, planChanges } from "../../../agent/plan.ts";
import { parseLabelTemplates } from "../../../shared/outscale/label-templates.ts";

const METADATA = {
  "instance-id": "i-1",
  "instance-type": "tinav5.c1r1p2",
  "placement/availability-zone": "eu-west-2a",
  "placement/cluster": "",
  "placement/server": "",
  "local-ipv4": "10.0.0.4",
  "local-hostname": "",
  "public-ipv4": "",
  "public-hostname": "",
  interfaces: [],
  tags: {},
  unreadable: [],
};
const NEW_NAME = "ows-192-0-2-2.eu-west-2.compute.outscale.com";

test.each([
  ["was removed while no agent ran", {}, []],
  ["was replaced", { "public-ipv4": "192.0.2.2" }, ["192.0.2.2", "old.example"]],
  ["was replaced, and only its name shows", { "public-hostname": NEW_NAME }, ["192.0.2.2", NEW_NAME]],
  ["shows only as a name that spells no address", { "public-hostname": "a.b" }, ["a.b", "192.0.2.1"]],
  ["cannot be read", { unreadable: ["public-hostname"] }, ["192.0.2.1", "old.example"]],
])("when the public IP %s", (_, metadata, external) => {
  const addresses = [
    { type: "InternalIP", address: "10.0.0.4" },
    { type: "ExternalIP", address: "192.0.2.1" },
    { type: "ExternalDNS", address: "old.example" },
  ];
  const facts = factsOf({ ...METADATA, ...metadata }, "node", parseLabelTemplates("").templates);
  const changes = planChanges({ ...NEW_NODE, taintKeys: [], addresses }, facts, { nodeIp: "prefer" });
  expect((changes.addresses ?? addresses).map(({ address }) => address)).toEqual(["10.0.0.4", ...external]);
});
