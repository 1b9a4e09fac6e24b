import { expect, test } from "vitest";
import { MetadataClient } from "../../../agent/metadata-client.ts";
import { factsOf } from "../../../agent/outscale/facts.ts";
import { readMetadata } from "../../../agent/outscale/metadata.ts";
import { parseLabelTemplates } from "../../../shared/outscale/label-templates.ts";
import { newSimulator } from "../../support/outscale/client.ts";

const NODE_NAME = "10.0.0.10.eu-west-2.compute.internal";
const { signal } = new AbortController();

test("a VM's metadata gives the Node that the Go provider would", async () => {
  const cloud = await newSimulator();
  const vm = cloud.account.addVm({ id: "i-foo", ip: "10.0.0.10", dnsName: NODE_NAME });
  vm.Nics[0].NetId = "net-bar";
  vm.Tags.push({ Key: "bar", Value: "barbar" });
  const metadata = await readMetadata(
    new MetadataClient({ endpoint: (await cloud.metadata(vm)).url }),
    signal,
  );
  expect(
    factsOf(metadata, NODE_NAME, parseLabelTemplates("foo={{ .Tags.bar }}").templates, false),
  ).toMatchObject({
    providerId: "aws:///eu-west-2a/i-foo",
    labels: {
      "topology.kubernetes.io/region": "eu-west-2",
      "topology.kubernetes.io/zone": "eu-west-2a",
      "node.kubernetes.io/instance-type": "tinav3.c1r1p1",
    },
    defaultLabels: { "topology.outscale.com/net": "net-bar", "role.outscale.com/worker": "", foo: "barbar" },
    addresses: [
      { type: "InternalIP", address: "10.0.0.10" },
      { type: "InternalDNS", address: NODE_NAME },
      { type: "Hostname", address: NODE_NAME },
    ],
  });
});
