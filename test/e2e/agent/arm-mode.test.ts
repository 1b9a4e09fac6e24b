import { afterAll, beforeAll, describe, expect, test } from "vitest";
import {
  CLIENT_SECRET,
  faults,
  startAzure,
  SUBSCRIPTION,
  type Azure,
} from "../../support/azure/simulator/index.ts";
import { runCommand, startCluster, tempFile, type Cluster } from "../../support/harness/index.ts";
import { addressesOf, AGENT, agentRig, isTainted } from "./rig.ts";

let cluster: Cluster;
let azure: Azure;
beforeAll(async () => void ([cluster, azure] = await Promise.all([startCluster(), startAzure()])));
afterAll(() => Promise.all([cluster?.stop(), azure?.stop()]));

const armFlags = (settings = {}) => [
  "--use-instance-metadata=false",
  `--cloud-config=${tempFile("azure.json", { ...azure.config, ...settings })}`,
];

async function startInArmMode(context, name: string, settings = {}, flags = []) {
  const rig = await agentRig(cluster, context, name);
  await rig.register();
  return { rig, agent: rig.start([...armFlags(settings), ...flags], azure.env) };
}

describe("ARM mode", () => {
  test.for([
    ["a uniform scale set's instance", () => azure.addScaleSet("uniform", 12).at(-1), "vmss"],
    ["a flexible scale set's VM", () => azure.addScaleSet("flex", 2, { flexible: true })[1], "vmssflex"],
    ["a lone VM among scale sets", () => azure.addVm("lone-worker"), "vmss"],
    ["a VM of an availability set", () => azure.addVm("member", { availabilitySet: "set" }), "standard"],
  ])("initialises %s without IMDS", async ([, add, vmType], context) => {
    const machine = add();
    const { rig } = await startInArmMode(context, machine.name, { vmType });
    const node = await rig.initialised();
    expect(node.spec.providerID).toBe(machine.providerId);
    expect(addressesOf(node)).toEqual([`InternalIP ${machine.ip}`, `Hostname ${machine.name}`]);
    expect(node.metadata.labels).toMatchObject({
      "node.kubernetes.io/instance-type": "Standard_D2s_v5",
      "topology.kubernetes.io/region": "eastus",
      "topology.kubernetes.io/zone": "0",
    });
    expect([rig.imds.requests, azure.writes()]).toEqual([[], []]);
  });

  test("a group in capitals gives the same provider ID as from IMDS", async (context) => {
    const place = { group: "MC_PROD_WESTUS2" };
    azure.addGroup(place.group);
    const [machine] = azure.addScaleSet("Pool-A", 1, place);
    expect(machine.id).toContain("/MC_PROD_WESTUS2/");
    const { rig } = await startInArmMode(context, machine.name, { resourceGroup: place.group });
    expect((await rig.initialised()).spec.providerID).toBe(
      `azure:///subscriptions/${SUBSCRIPTION}/resourceGroups/mc_prod_westus2/providers/Microsoft.Compute/virtualMachineScaleSets/Pool-A/virtualMachines/0`,
    );
  });

  test("gives the zone and the public IP, and keeps that when it can't be read", async (context) => {
    const machine = azure.addVm("exposed");
    const publicIp = azure.addPublicIp("exposed-ip");
    azure.edit(machine.id, (vm) => (vm.zones = ["3"]));
    azure.edit(machine.nicId, ({ properties }) => {
      properties.ipConfigurations[0].properties.publicIPAddress = { id: publicIp.id };
    });
    const { rig, agent } = await startInArmMode(context, "exposed", {}, [
      "--node-status-update-frequency=1s",
    ]);
    const node = await rig.initialised();
    expect(node.metadata.labels["topology.kubernetes.io/zone"]).toBe("eastus-3");
    expect(addressesOf(node).at(-1)).toBe(`ExternalIP ${publicIp.properties.ipAddress}`);
    context.onTestFinished(azure.clearFaults);
    azure.inject({ type: "publicIPAddresses" }, faults.refused(403, "AuthorizationFailed"));
    await agent.waitForLog(/keeps any that it has.*AuthorizationFailed/);
    expect(addressesOf(await rig.node())).toEqual(addressesOf(node));
  });

  test("says when no VM has the Node's name, and goes on when one has", async (context) => {
    const { rig, agent } = await startInArmMode(context, "latecomer");
    await agent.waitForLog("resource group rg has no VM named latecomer");
    expect(isTainted(await rig.node())).toBe(true);
    azure.addVm("latecomer");
    await rig.initialised();
  });

  test("names a refused sign-in and not the secret", async (context) => {
    const { agent } = await startInArmMode(context, "refused", { aadClientSecret: `not-${CLIENT_SECRET}` });
    await agent.waitForLog(/stays tainted.*AADSTS/);
    expect(agent.log()).not.toContain(CLIENT_SECRET);
  });

  test("useInstanceMetadata in the file outranks the flag", async (context) => {
    azure.clearCalls();
    const { rig } = await startInArmMode(context, "imds-after-all", { useInstanceMetadata: true });
    expect(addressesOf(await rig.initialised())).toEqual(["Hostname imds-after-all", "InternalIP 10.0.0.4"]);
    expect(azure.calls).toEqual([]);
  });

  test("refuses an incomplete config at start, with every problem", async () => {
    const flags = armFlags({ subscriptionId: "", resourceGroup: "" });
    const { code, stderr } = await runCommand(
      AGENT,
      [`--kubeconfig=${cluster.kubeconfig}`, "--node-name=a", ...flags],
      {
        env: azure.env,
      },
    );
    expect(code).toBe(1);
    expect(stderr).toMatch(/subscriptionId is missing[^]*resourceGroup is missing/);
  });
});
